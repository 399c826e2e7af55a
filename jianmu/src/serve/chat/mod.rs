//! Conversations for chat front ends.
//!
//! A [`thread`] is one caller's conversation. [`follow`] turns what its store holds into updates, and [`ag_ui`] and
//! [`ai_sdk`] put those in the words of their protocols.

mod ag_ui;
mod ai_sdk;
mod client;
mod draft;
mod follow;
mod input;
mod routes;
mod thread;
mod transcript;
mod ui_parts;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Server, run_id};
use crate::agent::{Chat, Conversation};
use crate::core::encoding::codec::decode;
use crate::host::worker::{EncodedState, encode_state};

type FirstState = dyn Fn(&str) -> EncodedState + Send + Sync;
type Show<S> = dyn Fn(&S) -> Value + Send + Sync;
type ShowsTool = dyn Fn(&str) -> bool + Send + Sync;
type ReadState = dyn Fn(&[u8]) -> serde_json::Result<(Chat, Option<Value>)> + Send + Sync;

/// The conversations of one tree, from [`Server::chats`]. Call [`ag_ui`](Self::ag_ui) or
/// [`ai_sdk`](Self::ai_sdk) to get an axum router for them. A caller may have any number of conversations,
/// under ids that it chooses.
#[must_use]
pub struct Chats<S> {
    server: Server,
    tree: String,
    chat: fn(&S) -> &Chat,
    first_state: Option<Arc<FirstState>>,
    show: Option<Arc<Show<S>>>,
    shows_tool: Arc<ShowsTool>,
    shows_reasoning: bool,
}

/// The settings of a [`Chats`], with the type of the state erased.
struct Service {
    server: Server,
    tree: String,
    first_state: Option<Arc<FirstState>>,
    /// Gives the chat in a stored state, and what callers see of that state.
    read_state: Box<ReadState>,
    shows_tool: Arc<ShowsTool>,
    shows_reasoning: bool,
}

impl Server {
    /// Serves the worker's `tree`, which has a [`conversation`](crate::agent::conversation). `chat` gives that
    /// conversation's chat. Callers see their own messages, the text of the replies, and the names of the tools that the
    /// model calls.
    pub fn chats<S>(&self, tree: &str, chat: fn(&S) -> &Chat) -> Chats<S> {
        Chats {
            server: self.clone(),
            tree: tree.to_owned(),
            chat,
            first_state: None,
            show: None,
            shows_tool: Arc::new(|_| false),
            shows_reasoning: false,
        }
    }
}

impl<S: Serialize + DeserializeOwned + 'static> Chats<S> {
    /// Gives a new conversation the state that `first_state` makes from its caller's name. By default it has the state
    /// of the tree's runner.
    pub fn opening_with(self, first_state: impl Fn(&str) -> S + Send + Sync + 'static) -> Self {
        Self {
            first_state: Some(Arc::new(move |caller| encode_state(&first_state(caller)))),
            ..self
        }
    }

    /// Sends callers what `show` picks from the state, whenever that changes. By default they get none of it.
    pub fn showing(self, show: impl Fn(&S) -> Value + Send + Sync + 'static) -> Self {
        Self { show: Some(Arc::new(show)), ..self }
    }

    /// Sends callers the arguments and the results of each tool whose name `shows_tool` accepts. By default they learn
    /// only a call's name and how it ended, because a result can hold more than the model should pass on.
    pub fn showing_tools(self, shows_tool: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { shows_tool: Arc::new(shows_tool), ..self }
    }

    /// Streams the model's reasoning to callers. By default they get none, because reasoning quotes instructions and
    /// tool results, and no [`ModelHook`](crate::agent::ModelHook) checks it.
    pub fn showing_reasoning(self) -> Self {
        Self { shows_reasoning: true, ..self }
    }

    /// The conversation that `caller` knows as `id`, for your own code.
    pub fn conversation(&self, caller: &str, id: &str) -> Conversation {
        self.service().conversation(caller, id)
    }

    /// The routes for [AG-UI](https://docs.ag-ui.com), to `nest` under a path.
    ///
    /// | Route | |
    /// |---|---|
    /// | `POST /` | Says the last message, if it is the user's; gives the answers in `resume`; and streams the turn |
    /// | `GET /{thread}` | The `messages`, the ids of those that are `queued`, the `requests`, the `state`, whether it `isBusy`, and the last turn's `failure` |
    /// | `POST /{thread}/stop` | Stops the present turn, or that of `?message=ID` |
    pub fn ag_ui<T: Clone + Send + Sync + 'static>(&self) -> Router<T> {
        self.server.guarded(ag_ui::routes(self.service()))
    }

    /// The routes for the UI message stream of [the AI SDK](https://ai-sdk.dev), to `nest` under a path.
    ///
    /// | Route | |
    /// |---|---|
    /// | `POST /` | Says the last message, if it is the user's; gives the answers in the messages; and streams the turn |
    /// | `GET /{id}/stream` | Streams the latest reply again from its start, for `resumeStream` |
    /// | `GET /{id}` | As for AG-UI. Its `messages` are the first ones for `useChat` |
    /// | `POST /{id}/stop` | As for AG-UI |
    pub fn ai_sdk<T: Clone + Send + Sync + 'static>(&self) -> Router<T> {
        self.server.guarded(ai_sdk::routes(self.service()))
    }

    fn service(&self) -> Arc<Service> {
        let (chat, show) = (self.chat, self.show.clone());
        let read_state = move |bytes: &[u8]| {
            let state: S = decode(bytes)?;
            Ok((chat(&state).clone(), show.as_ref().map(|show| show(&state))))
        };
        Arc::new(Service {
            server: self.server.clone(),
            tree: self.tree.clone(),
            first_state: self.first_state.clone(),
            read_state: Box::new(read_state),
            shows_tool: self.shows_tool.clone(),
            shows_reasoning: self.shows_reasoning,
        })
    }
}

impl Service {
    fn conversation(&self, caller: &str, id: &str) -> Conversation {
        let conversation =
            self.server.worker.conversation(&self.tree, run_id(&self.tree, caller, id));
        conversation
            .opening_encoded(self.first_state.as_ref().map(|first_state| first_state(caller)))
    }
}

impl<S> fmt::Debug for Chats<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chats").field("tree", &self.tree).finish_non_exhaustive()
    }
}

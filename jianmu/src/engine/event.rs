//! What a run tells its listeners.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use super::journal::request::Request;
use super::node::Status;

/// How many events a reader may fall behind before it misses some.
const BACKLOG: usize = 4096;

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    path: String,
    #[serde(flatten)]
    kind: EventKind,
}

impl Event {
    pub(crate) fn new(path: String, kind: EventKind) -> Self {
        Self { path, kind }
    }

    /// The path of the node that it happened in.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }
}

/// What an [`Event`] reports. In JSON, the variant is the field `type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A model call began.
    #[non_exhaustive]
    ModelStarted {
        /// The model's name.
        model: String,
        /// How many messages it was sent.
        messages: usize,
        /// How many tools it was offered.
        tools: usize,
    },
    /// A piece of a model's answer.
    #[non_exhaustive]
    Text {
        /// The piece.
        text: String,
    },
    /// A piece of a model's reasoning.
    #[non_exhaustive]
    Reasoning {
        /// The piece.
        text: String,
    },
    /// The text and reasoning since this node's last `ModelStarted` are void, and it is trying again.
    #[non_exhaustive]
    Discard {},
    /// A model call gave its reply.
    #[non_exhaustive]
    ModelFinished {
        /// The whole answer.
        text: String,
        /// How many tool calls it asks for.
        calls: usize,
        /// The tokens read, if the server said.
        input_tokens: Option<u64>,
        /// The tokens written, if the server said.
        output_tokens: Option<u64>,
    },
    /// A model call failed, so its text and reasoning are void.
    #[non_exhaustive]
    ModelFailed {
        /// Why.
        error: String,
    },
    /// A tool call began.
    #[non_exhaustive]
    ToolStarted {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// Its arguments.
        arguments: Value,
    },
    /// A tool call ended.
    #[non_exhaustive]
    ToolFinished {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// What the model is told.
        result: String,
        /// Whether that is an error.
        is_error: bool,
    },
    /// The run needs an answer from its host. With a store, the request is already in it.
    #[non_exhaustive]
    Requested {
        /// What it asks.
        request: Request,
    },
    /// A `log` node ran.
    #[non_exhaustive]
    Log {
        /// Its message.
        message: String,
    },
    /// A leaf failed, or an async node, a `for_each` or a subtree finished. A sync node's success is not
    /// told: guards succeed on every tick.
    #[non_exhaustive]
    NodeFinished {
        /// How.
        status: Status,
    },
    /// The run ended.
    #[non_exhaustive]
    RunFinished {
        /// How.
        status: Status,
    },
    /// This reader fell behind.
    #[non_exhaustive]
    Missed {
        /// How many events it will not see.
        count: u64,
    },
}

/// The sending side.
#[derive(Debug, Default)]
pub(crate) struct Hub(OnceLock<broadcast::Sender<Event>>);

impl Hub {
    pub fn subscribe(&self) -> Events {
        Events(self.0.get_or_init(|| broadcast::Sender::new(BACKLOG)).subscribe())
    }

    pub fn send(&self, event: impl FnOnce() -> Event) {
        if let Some(sender) = self.0.get().filter(|sender| sender.receiver_count() > 0) {
            // The last reader may have left since the check.
            let _ = sender.send(event());
        }
    }
}

/// A reader of a runner's events, from [`Runner::events`](crate::Runner::events).
///
/// The run never waits for it. If it falls more than 4,096 events behind, it gets
/// [`EventKind::Missed`] in place of the oldest.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    /// Waits for the next event. Gives `None` once the runner is dropped and all are read.
    pub async fn recv(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(missed(count)),
            Err(RecvError::Closed) => None,
        }
    }

    /// The next event, if one has already happened.
    pub fn try_recv(&mut self) -> Option<Event> {
        match self.0.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Lagged(count)) => Some(missed(count)),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        }
    }
}

fn missed(count: u64) -> Event {
    Event::new(String::new(), EventKind::Missed { count })
}

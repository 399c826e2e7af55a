//! Serves conversations and tools to the front ends and clients that people already use.
//!
//! A [`Server`] makes axum routers: for [AG-UI](Chats::ag_ui), for [the AI SDK](Chats::ai_sdk) and for [MCP](Server::mcp).
//! They keep nothing of a run in memory. Any [`Worker`] on the same store runs the runs, in this process or in another.
//!
//! ```no_run
//! use jianmu::agent::{conversation, respond};
//! use jianmu::prelude::*;
//! use jianmu::serve::{Server, axum::Router, listen, local_user};
//! use jianmu::{Worker, store::Memory};
//!
//! #[derive(State, Default, serde::Serialize, serde::Deserialize)]
//! struct Talk { chat: Chat }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
//! # let agent = Agent::new(jianmu::model::Scripted::new());
//! let worker = Worker::new(Memory::new()).tree("talk", move || {
//!     let tree = tree! { <Talk> conversation(&mut chat) { respond(&mut chat, agent = agent.clone()) -> _ } };
//!     Runner::new(tree, Talk::default())
//! });
//! let chats = Server::new(worker.clone(), local_user).chats("talk", |talk: &Talk| &talk.chat);
//! let app = Router::new().nest("/chat", chats.ai_sdk());
//! worker.run(listen(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app)).await?;
//! # Ok(()) }
//! ```

mod chat;
mod guard;
mod limits;
mod mcp;
mod refusal;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

/// The version of axum that the routers are made with.
pub use axum;
use axum::Router;
use axum::http::request::Parts;
use axum::serve::ListenerExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpListener;

pub use self::chat::Chats;
pub use self::guard::local_user;
use self::limits::{Limits, Usage};
pub use self::mcp::{InputNotAnObject, McpTools};
use crate::agent::turns::turn::BUSY;
use crate::core::future::Boxed;
use crate::core::request::{Request, RequestKind};
use crate::host::worker::Worker;

type Identify = dyn Fn(Parts) -> Boxed<'static, Option<String>> + Send + Sync;
type MayAnswer = dyn Fn(&str, &Request) -> bool + Send + Sync;

/// Who may call, and what callers may do. It makes the routers, which share its limits.
///
/// A caller reaches only its own runs, because its name is a part of their ids.
#[derive(Clone)]
#[must_use]
pub struct Server {
    worker: Worker,
    identify: Arc<Identify>,
    may_answer: Arc<MayAnswer>,
    origins: Vec<String>,
    shows_failures: bool,
    limits: Limits,
    usage: Arc<Usage>,
}

impl Server {
    /// A server of the trees of `worker`, which need not be running in this process.
    ///
    /// `caller` gets the head of each request. It gives a lasting name of whoever has sent that, such as a user's id, or
    /// `None` to refuse the request. [`local_user`] is such a function.
    pub fn new<F>(worker: Worker, caller: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        Self {
            worker,
            identify: Arc::new(move |request| Box::pin(caller(request))),
            may_answer: Arc::new(|_, _| false),
            origins: Vec::new(),
            shows_failures: false,
            limits: Limits::default(),
            usage: Arc::default(),
        }
    }

    /// Lets a caller answer those approvals and questions of its own runs for which `may_answer(caller, request)` holds.
    ///
    /// By default a caller answers none, so that no customer approves their own refund. The other requests, and all
    /// unknown outcomes, decisions and failed undos, wait for an operator.
    pub fn callers_answer(
        self,
        may_answer: impl Fn(&str, &Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { may_answer: Arc::new(may_answer), ..self }
    }

    /// Takes requests from the pages of another origin too, such as `https://shop.example`. A browser also needs the
    /// CORS headers, which a layer such as tower-http's adds.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.origins.push(origin.trim_end_matches('/').to_owned());
        self
    }

    /// Tells callers why a turn, an offered tree, a model or the store has failed. By default that is only logged, since it can name your systems.
    pub fn show_failures(self) -> Self {
        Self { shows_failures: true, ..self }
    }

    /// Sets how many requests one caller may make in a minute. The default is 1,200; 0 means 1.
    pub fn max_requests_per_minute(mut self, requests: u32) -> Self {
        self.limits.requests_per_minute = requests.max(1);
        self
    }

    /// Sets how many responses one caller may have open, and how many MCP sessions. The default is 100; 0 means 1.
    pub fn max_streams(mut self, streams: usize) -> Self {
        self.limits.streams = streams.max(1);
        self
    }

    fn is_for_caller(&self, caller: &str, request: &Request) -> bool {
        matches!(request.kind(), RequestKind::Approval | RequestKind::Question)
            && (self.may_answer)(caller, request)
    }

    /// Logs a failure whose cause is on the server's side, and gives what a caller is told of it.
    fn failure(&self, what: &str, cause: &dyn fmt::Display) -> String {
        tracing::warn!(%cause, "{what}");
        self.told(what, cause)
    }

    /// What a caller is told of a message that the conversation has refused. The routes have checked the message's
    /// form, so the cause is a busy conversation, or else an error in the words of the model's server.
    fn why_refused(&self, cause: &str) -> String {
        if cause == BUSY {
            return cause.to_owned();
        }
        self.told("the message is too long for the model", &cause)
    }

    /// What a caller is told of a failure: `what` has failed, and the `cause` only if the server shows failures.
    fn told(&self, what: &str, cause: &dyn fmt::Display) -> String {
        if self.shows_failures { format!("{what}: {cause}") } else { what.to_owned() }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("worker", &self.worker).finish_non_exhaustive()
    }
}

/// Serves `app` for ever. Unlike plain `axum::serve`, it sends each small piece of a stream at once, and tells
/// [`local_user`] where a request has come from.
///
/// # Errors
///
/// As `axum::serve`.
pub async fn listen(listener: TcpListener, app: Router) -> std::io::Result<()> {
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
}

/// The id of a caller's run. No two sets of names give the same id.
fn run_id(tree: &str, caller: &str, name: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');
    [tree, caller, name].map(|part| utf8_percent_encode(part, ESCAPED).to_string()).join("/")
}

//! Behaviour trees for LLM agents, checked at compile time.
//!
//! Mark functions with [`#[node]`](macro@node), wire them to a [`State`](derive@State) with
//! [`tree!`](macro@tree), and give the tree to a [`Runner`].
//!
//! ```
//! use jianmu::prelude::*;
//!
//! #[derive(State, Default)]
//! struct Order { text: String, quantity: Option<u32>, total: u32 }
//!
//! #[node]
//! fn parse(text: &str) -> Result<u32, std::num::ParseIntError> { text.parse() }
//!
//! #[node]
//! fn charge(quantity: u32, price: u32, total: &mut u32) { *total += quantity * price; }
//!
//! let tree = tree! { <Order>
//!     sequence {
//!         parse(text) -> quantity,
//!         charge(quantity, price = 5, &mut total),
//!     }
//! };
//! let mut runner = Runner::new(tree, Order { text: "3".into(), ..Order::default() });
//! assert_eq!(runner.tick(), Status::Success);
//! assert_eq!(runner.state().total, 15);
//! ```
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `agent` | yes | Messages, providers, tools and agents |
//! | `builtin` | yes | `tool::builtin`: file tools and a sandboxed shell |
//! | `calculator` | no | `tool::builtin::calculator` |
//! | `cli` | no | The program `jianmu`, which looks after stored runs |
//! | `http` | yes | Clients for model servers, and `Model::from_env` |
//! | `local` | no | `model::Local`, a model that runs in this process |
//! | `mcp` | no | `tool::mcp`: tools from MCP servers |
//! | `nats` | no | `store::Nats`, which keeps mail on NATS JetStream |
//! | `postgres` | no | `store::Postgres`, for runs that several machines share |
//! | `progress` | yes | `ProgressView`, which shows a run on the terminal |
//! | `serve` | no | `serve`: routers for AG-UI, the AI SDK and MCP |
//! | `skill` | yes | `skill`: SKILL.md files, catalogs and tree skills |
//! | `sqlite` | yes | `store::Sqlite`, with SQLite compiled in |
//! | `studio` | no | `studio`: a page that shows and steers runs |
//! | `swarm` | yes | `swarm`: roles, mail and supervision |
//! | `testing` | yes | `testing`: the explorer, and stand-ins for a model |
//!
//! # Stability
//!
//! - A trait gains only methods that have defaults, so a wrapper should forward every method.
//! - `serde`, `serde_json`, `schemars`, `async_trait` and, in `serve`, `axum` are the only other crates in the API.
//! - The text of errors, `Debug` output and names that start with `__` are not API.
//! - `agent` turns on `serde_json/preserve_order` for the whole build, because a model writes a
//!   schema's properties in the order in which it is given them.
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// The lower floors know nothing of features, so they hold code that only an upper floor calls.
#![cfg_attr(
    not(all(
        feature = "cli",
        feature = "mcp",
        feature = "serve",
        feature = "skill",
        feature = "studio",
        feature = "swarm",
        feature = "testing"
    )),
    allow(dead_code, unused_imports)
)]

// Lets the macros name this crate the same way inside it as outside.
extern crate self as jianmu;

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(feature = "agent")]
mod budget;
mod carry;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod core;
pub mod deploy;
mod host;
mod journal;
#[doc(hidden)]
pub mod macro_support;
mod macros;
#[cfg(feature = "swarm")]
mod mail;
#[cfg(feature = "agent")]
pub mod model;
#[cfg(any(feature = "http", feature = "mcp"))]
mod net;
pub mod nodes;
#[cfg(feature = "progress")]
mod progress;
#[cfg(any(feature = "http", feature = "mcp"))]
mod redact;
mod run;
#[cfg(feature = "serve")]
pub mod serve;
#[cfg(feature = "skill")]
pub mod skill;
pub mod store;
#[cfg(feature = "studio")]
pub mod studio;
#[cfg(feature = "swarm")]
pub mod swarm;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod tick;
#[cfg(feature = "agent")]
pub mod tool;
pub mod tree;
mod wiring;

pub use crate::core::BoxError;
pub use crate::core::clock::{Clock, ManualClock};
pub use crate::core::description::nodes::{
    NodeDescription, PortDescription, SourcePosition, TreeDescription,
};
pub use crate::core::description::status::NodeStatus;
pub use crate::core::event::{Event, EventKind, TurnEnding};
pub use crate::core::failure::{Failure, FailureKind, Fatal, MayHaveActed};
pub use crate::core::failure::{StepError, StepFailure};
pub use crate::core::hub::Events;
pub use crate::core::list::List;
pub use crate::core::outline::{NodeId, NodeInfo, Outline};
pub use crate::core::request::{Answer, AnswerError, Request, RequestKind};
pub use crate::core::signal::{Asked, Signal, SignalError};
pub use crate::core::state::State;
pub use crate::core::status::Status;
/// For implementing this crate's async traits.
pub use async_trait::async_trait;
pub use host::follow::StoredEvents;
pub use host::handle::RunHandle;
pub use host::worker::Worker;
pub use journal::ctx::Ctx;
pub use journal::step::Step;
pub use macros::*;
#[cfg(feature = "progress")]
pub use progress::ProgressView;
pub use run::handle::Handle;
pub use run::outcome::{Outcome, RunError};
pub use run::runner::Runner;
/// The derive names this crate, so it must be in scope too; the prelude has both.
#[cfg(feature = "agent")]
pub use schemars::{self, JsonSchema};
/// The JSON types in this crate's signatures.
pub use serde_json;
pub use tick::Tick;
pub use tick::node::{BoxNode, Node};
pub use tick::progress::Progress;
pub use tick::watch::spans::TraceContent;

/// What most programs need.
pub mod prelude {
    #[cfg(feature = "agent")]
    pub use crate::agent::{Agent, Chat, ask, react};
    pub use crate::core::signal::{Asked, Signal};
    pub use crate::core::state::State;
    pub use crate::macros::*;
    #[cfg(feature = "agent")]
    pub use crate::model::Model;
    pub use crate::store::Store;
    #[cfg(feature = "swarm")]
    pub use crate::swarm::Swarm;
    pub use crate::{Answer, BoxNode, Ctx, Node, Outcome, Runner, Status};
    #[cfg(feature = "agent")]
    pub use crate::{JsonSchema, schemars};
}

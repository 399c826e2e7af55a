//! Agents: a model with instructions and tools, and the nodes that run one.
//!
//! [`ask`](struct@ask) is one model call, and [`react`] is the tool loop. `react` is an ordinary
//! subtree of the other nodes here, so a loop of your own can use them too.
//!
//! ```
//! use jianmu::model::Scripted;
//! use jianmu::prelude::*;
//!
//! #[derive(State, Default)]
//! struct Sum { chat: Chat, answer: Option<String> }
//!
//! /// Adds two numbers.
//! #[tool]
//! fn add(a: i64, b: i64) -> i64 { a + b }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::RunError> {
//! let script = Scripted::new().call("add", serde_json::json!({ "a": 2, "b": 3 })).text("It is 5.");
//! let adder = Agent::new(script).instructions("Use the tools.").tools(tools![add]);
//! let tree = tree! { <Sum> react(&mut chat, prompt = "What is 2 + 3?", agent = adder) -> answer };
//!
//! let mut runner = Runner::new(tree, Sum::default());
//! assert!(matches!(runner.run().await?, Outcome::Succeeded));
//! assert_eq!(runner.state().answer.as_deref(), Some("It is 5."));
//! assert_eq!(runner.state().chat.messages()[2].text(), "5");
//! # Ok(()) }
//! ```

mod as_tool;
mod batch;
mod call_checks;
mod chat;
pub(crate) mod config;
mod context;
pub(crate) mod converse;
mod error;
mod executor;
mod memories;
mod model_call;
mod model_record;
mod model_request;
mod nodes;
pub(crate) mod output;
mod plan;
mod presets;
mod prompt;
mod review;
mod stream;
mod team;
pub(crate) mod tool_call;
mod tool_choice;
pub(crate) mod turns;
mod unbilled;

pub use chat::Chat;
pub use config::Agent;
pub use error::AgentError;
pub use executor::run_tools;
pub use memories::Memories;
pub use nodes::{ask, begin_turn, call_model, call_model_for, take_answer};
pub use output::Output;
pub use plan::{Crew, follow_plan, plan_execute};
pub use presets::{react, respond};
pub use prompt::{ModelHook, Prompt};
pub use review::{Best, Evaluation, evaluate, give_feedback, keep_best, last_reply, transcript};
pub use team::{Team, TeamMember, respond_as_team};
pub use turns::{Conversation, OnMessage, Say, Stop, Turn, conversation, on_message};

pub use crate::budget::{Budget, BudgetSpent};

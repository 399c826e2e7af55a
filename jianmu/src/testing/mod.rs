//! Tries a tree under every crash, pre-emption and answer, up to a bound.
//!
//! [`explore`] runs the real engine, journal and commit protocol on a simulated clock. It makes a choice
//! wherever the outside world could act, and tries each series of choices: a *schedule*.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use jianmu::prelude::*;
//! use serde::{Deserialize, Serialize};
//!
//! /// The outside world. It outlives a schedule's crashes.
//! #[derive(Clone, Default)]
//! struct Bank(Arc<Mutex<u32>>);
//!
//! #[derive(State, Default, Serialize, Deserialize)]
//! struct Order {}
//!
//! /// The mistake: this is no `cx.step`, so a resume does it again.
//! #[node]
//! async fn charge(bank: &Bank) {
//!     *bank.0.lock().unwrap() += 1;
//! }
//!
//! let found = jianmu::testing::explore(|bank: &Bank| {
//!     Runner::new(tree! { <Order> charge(bank = bank.clone()) }, Order::default())
//! })
//! .always("never charged twice", |bank, _| *bank.0.lock().unwrap() <= 1)
//! .run();
//! assert!(found.unwrap_err().to_string().contains("the process is killed"));
//! ```

#[cfg(feature = "agent")]
mod any_model;
mod choices;
mod explorer;
mod host;
mod ledger;
mod one_run;
mod order;
mod processes;
#[cfg(feature = "agent")]
mod recording;
mod report;
#[cfg(feature = "agent")]
mod sample;
mod search;
mod storage;
mod story;
mod world;

#[cfg(feature = "agent")]
pub use any_model::AnyModel;
pub use choices::Disturbance;
pub use explorer::{Explorer, explore};
pub use order::Happening;
pub use processes::{ProcessExplorer, SimulatedStore, explore_processes};
#[cfg(feature = "agent")]
pub use recording::Recording;
pub use report::{Counterexample, Fault, Report};

//! Where runs are kept: see [`Runner::attach`](crate::Runner::attach).
//!
//! ```
//! use jianmu::prelude::*;
//! use jianmu::store::{Memory, RunStatus};
//!
//! #[derive(State, Default, serde::Serialize, serde::Deserialize)]
//! struct Counter { count: u32 }
//!
//! #[node]
//! fn add(count: &mut u32) { *count += 1; }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
//! let store = Memory::new();
//! for _ in 0..2 {
//!     let runner = Runner::new(tree! { <Counter> add(&mut count) }, Counter::default());
//!     assert!(matches!(runner.attach(store.clone(), "counter").await?.run().await?, Outcome::Succeeded));
//! }
//! // The second runner found the run finished.
//! assert_eq!(store.state_at("counter", None).await?["count"], 1);
//! assert_eq!(store.runs().await?[0].status, RunStatus::Succeeded);
//! # Ok(()) }
//! ```

#[cfg(feature = "swarm")]
mod mail;
mod memory;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sealed;
#[cfg(feature = "sqlite")]
mod sqlite;
mod subscribers;

#[cfg(feature = "swarm")]
pub use self::mail::{Appended, MailStore};
pub use self::memory::Memory;
#[cfg(feature = "nats")]
pub use self::nats::{Nats, NatsBuilder};
#[cfg(feature = "postgres")]
pub use self::postgres::{Postgres, PostgresBuilder};
#[cfg(feature = "sqlite")]
pub use self::sqlite::Sqlite;
pub use crate::core::encoding::document::Step;
pub use crate::core::store_error::StoreError;
pub use crate::run::delivery::{Delivered, Delivery, EventBatch, Subscription, Topic};
pub use crate::run::queue::{Claim, Release};
pub use crate::run::store::{Commit, Hold, RunInfo, RunStatus, StepInfo, Store, Swap};

/// How often a store on this machine is asked whether a timer is due.
const LOCAL_WORK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// A number as a database holds it.
#[cfg(any(feature = "nats", feature = "postgres", feature = "sqlite"))]
fn at_most(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

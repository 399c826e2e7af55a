//! Swarms: agents that are spawned from roles, send each other mail, and are supervised.
//!
//! Each agent is a [`Runner`](crate::Runner). Inside one, [`Ctx`](crate::Ctx) sends, receives and spawns.
//!
//! ```
//! use jianmu::prelude::*;
//! use jianmu::swarm::SwarmError;
//!
//! /// Answers every number with a multiple of it.
//! #[role]
//! async fn multiplier(factor: u32, cx: &Ctx) -> Result<(), jianmu::BoxError> {
//!     loop {
//!         let mail = cx.receive().await?;
//!         cx.reply(&mail, mail.payload::<u32>()? * factor).await?;
//!     }
//! }
//!
//! #[role]
//! async fn lead(number: u32, cx: &Ctx) -> Result<u32, SwarmError> {
//!     let helper = cx.spawn("multiplier", 6).await?;
//!     cx.request(helper.id(), number).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), SwarmError> {
//! let swarm = Swarm::builder().roles(roles![lead, multiplier]).start().await?;
//! let product: u32 = swarm.spawn("lead", 7).await?.join().await?;
//! assert_eq!(product, 42);
//! # Ok(()) }
//! ```

mod builder;
mod core;
mod ctx;
mod error;
mod facade;
mod handle;
#[cfg(feature = "studio")]
pub(crate) mod inspect;
mod limits;
mod manual;
mod monitor;
mod nodes;
mod profile;
mod providers;
mod retry;
pub(crate) mod roles;
mod roster;
mod routing;
mod snapshot;
mod supervision;
mod tools;
mod view;
mod weak_map;

pub use self::builder::SwarmBuilder;
pub use self::error::{Limit, SwarmError};
pub use self::facade::Swarm;
pub use self::handle::AgentHandle;
pub use self::monitor::{Awaited, Wait};
pub use self::nodes::{
    join_agent, receive_mail, reply_to, request_reply, send_mail, spawn_agent, spawn_with,
    wait_for_mail,
};
pub use self::profile::{GroupProfile, Profile, Spawn};
pub use self::providers::ToolOrigin;
pub use self::roles::restart::Restart;
pub use self::roles::typed::{Inbox, NoInbox, Received, RoleHandle, TypedRole};
pub use self::roles::{Role, RoleSet};
pub use self::tools::tools;
pub use crate::mail::{Address, DeadLetter, Ending, Mail, MailId};

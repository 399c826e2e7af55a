//! Hosting runs: claiming them from a store's queues, parking them while they wait, and handing them over.
//!
//! A [`Worker`](worker::Worker) and a swarm both stand on [`Host`]. The swarm reaches a run only through the names
//! that this module exports.

mod alarms;
mod claims;
pub(crate) mod follow;
mod function;
pub(crate) mod handle;
mod held;
mod hosted;
mod link;
mod listener;
pub(crate) mod retention;
mod stuck;
pub(crate) mod worker;

pub(crate) use self::claims::{Host, HostLimits};
pub(crate) use self::function::function_runner;
pub(crate) use self::held::{HeldRun, Stop};
pub(crate) use self::hosted::HostedRun;
pub(crate) use self::link::{RunLink, WeakRunLink, stored_state};
pub(crate) use self::listener::Listener;
pub(crate) use crate::journal::handover::{Handover, WorkValue};
pub(crate) use crate::journal::lasting::StoredLasting;
pub(crate) use crate::journal::recorder::{Action, Operation, Recorder, Variables};
pub(crate) use crate::journal::restart::WorkMark;
pub(crate) use crate::journal::verdict::Verdict;
pub(crate) use crate::run::drive::Drive;
pub(crate) use crate::tick::watch::spans::SpawnedIn;

//! Supervision: starting agents, giving them orders, restarting them, and winding them up.

mod attached_child;
mod cluster;
mod ending;
mod hosting;
mod leaf_child;
pub(super) mod local;
pub(super) mod news;
mod orders;
mod restarts;
pub(super) mod spawning;
mod stuck;
mod supervisor;
pub(super) mod takeover;

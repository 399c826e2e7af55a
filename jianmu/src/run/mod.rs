//! The [`Runner`](runner::Runner): it drives one tree, and commits it to a store.

pub(crate) mod archive;
mod arrivals;
pub(crate) mod attach;
pub(crate) mod attachment;
mod capture;
mod carrying;
pub(crate) mod delivery;
pub(crate) mod drive;
pub(crate) mod handle;
mod header;
pub(crate) mod home;
mod lookout;
mod nested;
pub(crate) mod outcome;
pub(crate) mod picture;
mod publish;
pub(crate) mod queue;
mod resume;
pub(crate) mod runner;
pub(crate) mod sending;
mod shared_store;
mod skipped;
mod state;
mod step;
pub(crate) mod store;
pub(crate) mod supervised;

//! The [`Runner`](runner::Runner): it drives one tree, and commits it to a store.

pub(crate) mod archive;
pub(crate) mod attach;
pub(crate) mod attachment;
pub(crate) mod drive;
pub(crate) mod handle;
pub(crate) mod header;
pub(crate) mod home;
pub(crate) mod nested;
pub(crate) mod outcome;
pub(crate) mod picture;
pub(crate) mod publish;
pub(crate) mod queue;
pub(crate) mod runner;
pub(crate) mod state;
pub(crate) mod step;
pub(crate) mod store;

//! Hosting stored runs.

pub(crate) mod worker;

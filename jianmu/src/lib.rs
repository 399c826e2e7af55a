//! Behaviour trees for LLM agents.
#![forbid(unsafe_code)]

#[cfg(feature = "agent")]
pub mod model;

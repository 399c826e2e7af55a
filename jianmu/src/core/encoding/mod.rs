//! Values as stored JSON, and a run as a document of them.
//!
//! A run is a [`document::Document`] of named parts: the state, each running node's progress, and
//! each journal record. A commit stores what changed in it, so all three always agree.

pub(crate) mod codec;
mod diff;
pub(crate) mod document;
pub(crate) mod json;
pub(crate) mod somes;
mod survey;

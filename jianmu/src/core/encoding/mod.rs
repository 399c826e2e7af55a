//! Values as stored JSON, and a run as a document of them.
//!
//! A run is a [`document::Document`] of named parts: the state, each running node's progress, and
//! each journal record. A commit stores what changed in it, so all three always agree.

pub(crate) mod codec;
mod diff;
pub(crate) mod document;
mod fields;
pub(crate) mod growth;
pub(crate) mod json;
mod part;
pub(crate) mod somes;
pub(crate) mod sorted_sets;
pub(crate) mod state;
mod survey;

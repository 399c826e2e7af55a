//! A skill's `tree.yaml`.
//!
//! `yaml` reads the file, and `parse` turns it into the types of `ast`. `check` and `calls` look for
//! mistakes. `build` then makes real nodes, whose leaves are those that the host has registered.

pub(super) mod ast;
pub(super) mod build;
pub(super) mod calls;
pub(super) mod check;
pub(super) mod given;
pub(super) mod keys;
pub(crate) mod leaf;
mod lower;
pub(super) mod mistake;
pub(super) mod parse;
pub(crate) mod ports;
mod scalars;
#[cfg(test)]
mod tests;
mod wiring;
mod yaml;

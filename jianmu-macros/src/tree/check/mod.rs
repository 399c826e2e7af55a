//! The checks on a tree's wiring.
//!
//! The macro sees only tokens. What it can decide from them it reports itself. What depends on a
//! node's signature becomes a `const` item over that node's `Meta`, and what depends on a key's type
//! becomes a trait bound. All three show in `cargo check`.

mod calls;
#[cfg(test)]
mod cases;
mod conflicts;
mod flow;
mod lower;
#[cfg(test)]
mod soundness;
pub mod waiting;

use std::collections::{HashMap, HashSet};

use proc_macro2::TokenStream;

use self::lower::Lowered;
use super::aliases::Aliases;
use super::ast::{Key, Kind, Node};
use super::scope::Scope;
use crate::errors::Errors;

/// What the checks hand on to the expansion.
#[derive(Default)]
pub struct Findings {
    /// Checks that rustc is to finish.
    pub items: TokenStream,
    /// For each use of a key: which of its prefixes are certainly written, shortest first.
    written: HashMap<*const Key, Vec<bool>>,
    /// Nodes that have been reported, and are left out.
    refused: HashSet<*const Node>,
}

impl Findings {
    pub fn is_written(&self, key: &Key, depth: usize) -> bool {
        self.written.get(&std::ptr::from_ref(key)).is_some_and(|written| written[depth])
    }

    pub fn is_refused(&self, node: &Node) -> bool {
        matches!(node.kind, Kind::Invalid) || self.refused.contains(&std::ptr::from_ref(node))
    }
}

struct Checker<'a> {
    scope: &'a Scope<'a>,
    aliases: &'a Aliases,
    errors: &'a Errors,
    findings: Findings,
}

pub fn check(root: &Node, scope: &Scope<'_>, aliases: &Aliases, errors: &Errors) -> Findings {
    let mut checker = Checker { scope, aliases, errors, findings: Findings::default() };
    checker.names(root);
    let mut tree = Lowered::new(root);
    for (lowered, node) in tree.outline.nodes.iter_mut().zip(&tree.nodes) {
        lowered.refused = checker.findings.is_refused(node);
    }
    checker.flow(&mut tree);
    checker.conflicts(&tree);
    checker.findings
}

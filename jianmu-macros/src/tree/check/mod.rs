//! The checks on a tree's wiring.
//!
//! The macro sees only tokens. What it can decide from them it reports itself. What depends on a
//! node's signature becomes a `const` item over that node's `Meta`, and what depends on a key's type
//! becomes a trait bound. All three show in `cargo check`.

mod calls;
mod flow;
mod guards;
mod races;
#[cfg(test)]
mod soundness;
pub mod waiting;

use std::collections::{HashMap, HashSet};

use proc_macro2::TokenStream;

use super::aliases::Aliases;
use super::ast::{Key, Kind, Node, Use};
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
    checker.flow(root);
    checker.conflicts(root, &[]);
    checker.findings
}

impl Checker<'_> {
    /// Checks each composite's children against each other. `#[shared]` holds for all below it.
    fn conflicts(&mut self, node: &Node, outer: &[&Key]) {
        let shared: Vec<_> = outer.iter().copied().chain(&node.shared).collect();
        match &node.kind {
            Kind::Composite(composite, children) if composite.is_reactive() => {
                self.async_guards(*composite, children);
                self.lost_writes(*composite, children, &shared);
            }
            Kind::Composite(composite, children) if composite.goes_on_success().is_none() => {
                self.races(*composite, children, &shared)
            }
            _ => {}
        }
        for child in node.children() {
            self.conflicts(child, &shared);
        }
    }

    /// The uses in `node` that `#[shared]` does not cover.
    fn unshared_uses<'n>(&self, node: &'n Node, shared: &[&Key]) -> Vec<Use<'n>> {
        let mut uses = node.uses();
        uses.retain(|used| {
            !self.findings.is_refused(used.node) && !shared.iter().any(|key| key.contains(used.key))
        });
        uses
    }
}

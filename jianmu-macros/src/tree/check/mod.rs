//! The checks on a tree's wiring.
//!
//! The macro sees only tokens. What it can decide from them it reports itself. For the rest it writes the tree
//! down as a constant, and rustc applies the rules of `jianmu-rules` to that. What then still depends on a key's
//! type becomes a trait bound. All three show in `cargo check`.

mod calls;
mod lower;
mod shape;

use std::collections::{HashMap, HashSet};

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use self::lower::Lowered;
pub use self::shape::{findings_item, shape_item};
use super::aliases::Aliases;
use super::ast::{Key, Kind, Node};
use super::scope::Scope;
use crate::errors::Errors;

/// What the checks hand on to the expansion.
#[derive(Default)]
pub struct Findings {
    /// Checks that rustc is to finish.
    pub items: TokenStream,
    uses: HashMap<*const Key, KeyUse>,
    /// The keys that lie in no other, in order.
    pub roots: Vec<RootKey>,
    /// The type that has each bound port, once that is known to be bound in the right way.
    ports: HashMap<*const Ident, Ident>,
    /// Nodes that have been reported, and are left out.
    refused: HashSet<*const Node>,
}

/// One use of a key, and what could be wrong with it if the key is an `Option`.
#[derive(Clone, Copy)]
pub struct KeyUse {
    number: usize,
    /// The depth of the shortest of its prefixes that some node can write, if any.
    pub written_from: Option<usize>,
    /// Whether it is in a loop that can write its key.
    pub may_be_stale: bool,
}

impl KeyUse {
    /// A constant expression of its `UseFinding`.
    pub fn finding(self) -> TokenStream {
        let (findings, number) = (findings_item(), self.number);
        quote!(#findings.uses[#number])
    }
}

pub struct RootKey {
    /// Its first write, or else its first use.
    pub ident: Ident,
    number: usize,
}

impl RootKey {
    /// A constant expression of its `KeyFinding`.
    pub fn finding(&self) -> TokenStream {
        let (findings, number) = (findings_item(), self.number);
        quote!(#findings.keys[#number])
    }
}

impl Findings {
    pub fn of(&self, key: &Key) -> Option<KeyUse> {
        self.uses.get(&std::ptr::from_ref(key)).copied()
    }

    pub fn port_type(&self, port: &Ident) -> Ident {
        let name = self.ports.get(&std::ptr::from_ref(port)).cloned();
        let mut name = name.unwrap_or_else(|| format_ident!("unknown_port"));
        name.set_span(crate::tokens::at(port.span()));
        name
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
    /// The name of the item that checks each way of binding a port, and the calls whose ports have been counted.
    bindings: HashMap<String, Ident>,
    counted: HashSet<String>,
}

pub fn check(root: &Node, scope: &Scope<'_>, aliases: &Aliases, errors: &Errors) -> Findings {
    let (findings, bindings, counted) = Default::default();
    let mut checker = Checker { scope, aliases, errors, findings, bindings, counted };
    checker.names(root);
    let tree = Lowered::new(root, &checker.findings);
    checker.apply_rules(&tree);
    checker.findings
}

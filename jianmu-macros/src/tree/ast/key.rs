//! A key, as a tree names it.

use std::fmt;

use proc_macro2::{Ident, Span};
use syn::Member;

use crate::tokens::name;

/// A field of the state, or of a field.
#[derive(Clone)]
pub struct Key {
    pub root: Ident,
    pub fields: Vec<Member>,
    /// It has one if it is a key of a node, and not of the state or of a subtree.
    pub slot: Option<Slot>,
}

/// Where the closures of a tree find a key that belongs to one of its nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub number: usize,
    pub kind: SlotKind,
    /// Whether it is that of a `let` with a value.
    pub has_first_value: bool,
}

/// As the engine's `LocalKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKind {
    Let,
    Result,
    Binding,
    Port,
    Item,
}

impl Key {
    pub fn new(root: Ident) -> Self {
        Self { root, fields: Vec::new(), slot: None }
    }

    pub fn span(&self) -> Span {
        self.root.span()
    }

    /// The key made of the root and the first `depth` fields, as text.
    pub fn prefix(&self, depth: usize) -> String {
        self.fields.iter().take(depth).fold(name(&self.root), |text, field| match field {
            Member::Named(ident) => format!("{text}.{}", name(ident)),
            Member::Unnamed(index) => format!("{text}.{}", index.index),
        })
    }

    /// As `prefix`, but different for two keys of one name.
    pub fn identity(&self, depth: usize) -> String {
        let prefix = self.prefix(depth);
        self.slot.map_or(prefix.clone(), |slot| format!("{} {prefix}", slot.number))
    }

    /// Its name in descriptions and in a store.
    pub fn stored_name(&self) -> String {
        match self.slot.map(|slot| slot.kind) {
            None => self.to_string(),
            Some(SlotKind::Port) => format!("${self}#"),
            Some(_) => format!("${self}"),
        }
    }

    pub fn has_slot(&self, kind: SlotKind) -> bool {
        self.slot.is_some_and(|slot| slot.kind == kind)
    }

    /// Whether `other` is this key, or lies inside it.
    pub fn contains(&self, other: &Self) -> bool {
        self.slot == other.slot
            && self.fields.len() <= other.fields.len()
            && self.to_string() == other.prefix(self.fields.len())
    }

    /// The key, short of its first tuple field.
    pub fn named_prefix(&self) -> String {
        if self.slot.is_some() {
            return self.stored_name();
        }
        self.prefix(
            self.fields.iter().take_while(|field| matches!(field, Member::Named(_))).count(),
        )
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.prefix(self.fields.len()))
    }
}

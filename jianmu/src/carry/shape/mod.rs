//! A tree without its code: its nodes, and how they are wired.

mod parse;
mod print;
mod v1;

use std::collections::HashMap;
use std::fmt::Write;

use jianmu_rules::{Composite, Count, Decorator, Mode};
use serde::Deserialize;

pub use self::parse::ShapeError;
use crate::core::description::binding::{Binding, KeyUse, Name, Source};
use crate::core::description::{CHILD, Description, UNDO, own_lineage};
use crate::core::local_key::{LocalKind, SIGIL};
use crate::core::outline::Limit;
use crate::core::store_error::StoreError;

/// The nodes of a tree, subtrees included, and how they are wired. [`Runner::shape`](crate::Runner::shape) gives
/// it.
///
/// It displays as text with a line for each node, and `parse` reads that back. Commit that text, and
/// [`deploy::check`](crate::deploy::check) can hold the next release against it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Depth first, so that a node's id is its index. There is at least one.
    pub(crate) nodes: Vec<ShapeNode>,
    /// Version 1 of the stored format has no ports' names, constants, arms or marks.
    pub(crate) is_v1: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ShapeNode {
    /// Its `#[id]`, or else its kind.
    pub name: Name,
    pub kind: Name,
    pub is_function: bool,
    /// The pattern of the arm that it is; `then`, `else` or `undo`; or empty.
    pub arm: Name,
    pub bindings: Vec<Binding>,
    pub marks: Marks,
    /// The keys that are its own, beside a subtree's private ones.
    pub locals: Vec<(Name, LocalKind)>,
    pub parent: Option<usize>,
    /// The first id after those of the nodes below it.
    pub end: usize,
    /// Counts from 1 among the siblings of the same name.
    ordinal: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// It is a leaf that can be running.
    pub waits: bool,
    /// It is a leaf that takes a `Ctx`.
    pub has_effects: bool,
    /// It is such a leaf, and has a chat. The journal does not know a model's finished calls again.
    pub has_chat: bool,
    /// It is an arm that is entered only if the key is set.
    pub proves_key: bool,
    /// It is a `repeat(0)`.
    pub has_no_rounds: bool,
    /// It is a `retry(n, afresh)`.
    pub tries_afresh: bool,
}

/// How a node keeps its progress, and goes through its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// It runs one child at a time, and goes on to the next after a success, or else after a failure.
    InTurn {
        composite: Composite,
        goes_on_success: bool,
    },
    SideBySide(Composite),
    Match,
    Loop(Decorator),
    Decorator(Decorator),
    Subtree,
    ForEach,
    Leaf,
    /// `has` or `check`, which may be asked any number of times.
    Condition,
    /// It has children, and nothing is known of how it runs them.
    HandWritten,
}

/// What a key of some node stands for, once it has been followed out through the ports of subtrees.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FullKey {
    /// The subtree or the other node whose own key it is, or `None` for the state.
    pub subtree: Option<usize>,
    pub name: String,
}

impl FullKey {
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut pairs = self.name.split('.').zip(other.name.split('.'));
        self.subtree == other.subtree && pairs.all(|(one, other)| one == other)
    }
}

/// The first name of a key, and the rest with its dot.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.find('.').unwrap_or(key.len()))
}

impl ShapeNode {
    pub fn key_uses(&self) -> impl Iterator<Item = &KeyUse> {
        self.bindings.iter().filter_map(Binding::key_use)
    }

    pub fn has_id(&self) -> bool {
        self.name != self.kind
    }
}

impl Shape {
    pub(crate) fn of(tree: &Description) -> Self {
        let mut arms_seen = HashMap::new();
        let nodes = tree.entries().iter().zip(1..).map(|(entry, next)| {
            let loaded_parent =
                entry.parent.and_then(|id| Some((id, tree.get(id)?.loaded.as_ref()?)));
            let loaded_arm = loaded_parent.and_then(|(id, parent)| {
                parent.arms.get(*arms_seen.entry(id).and_modify(|seen| *seen += 1).or_insert(0))
            });
            let is_leaf = entry.end == next;
            let marks = Marks {
                waits: is_leaf && entry.info.can_run_on,
                has_effects: is_leaf && entry.info.uses_ctx,
                tries_afresh: entry.info.tries_afresh,
                has_chat: is_leaf
                    && entry.info.uses_ctx
                    && entry.info.ports.iter().any(|port| port.merges),
                proves_key: entry.in_parent.is_some_and(|written| written.proves_key),
                has_no_rounds: entry.info.kind == "repeat"
                    && matches!(entry.info.limit, Some(Limit::Rounds(0))),
            };
            ShapeNode {
                name: entry.name.clone(),
                kind: entry.info.kind.into(),
                is_function: entry.info.is_function,
                arm: loaded_arm.map_or_else(|| entry.arm().into(), |arm| arm.clone().into()),
                bindings: entry.bindings(),
                marks,
                locals: entry.locals.iter().map(|local| (local.name.into(), local.kind)).collect(),
                parent: entry.parent.map(|parent| parent as usize),
                end: entry.end as usize,
                ordinal: entry.ordinal as usize,
            }
        });
        let mut shape = Self { nodes: nodes.collect(), is_v1: false };
        if shape.nodes.is_empty() {
            // A hand-written root need not describe itself.
            shape = Self::linked(vec![ShapeNode::default()], false);
        }
        for id in 0..shape.nodes.len() {
            shape.nodes[id].marks.waits &= shape.form(id) == Form::Leaf;
        }
        shape
    }

    /// Completes nodes that know only their parents.
    fn linked(mut nodes: Vec<ShapeNode>, is_v1: bool) -> Self {
        let mut seen = HashMap::new();
        for (node, next) in nodes.iter_mut().zip(1..) {
            let count = seen.entry((node.parent, node.name.clone())).or_insert(0);
            *count += 1;
            (node.ordinal, node.end) = (*count, next);
        }
        for id in (0..nodes.len()).rev() {
            if let Some(parent) = nodes[id].parent {
                nodes[parent].end = nodes[parent].end.max(nodes[id].end);
            }
        }
        Self { nodes, is_v1 }
    }

    /// As a run stores it: its text, as a JSON string.
    pub(crate) fn to_stored(&self) -> String {
        serde_json::Value::from(self.to_string()).to_string()
    }

    pub(crate) fn from_stored(json: &[u8]) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(String),
            V1(Vec<(String, String)>),
        }
        let shape = match serde_json::from_slice(json) {
            Ok(Stored::Text(text)) => text.parse().map_err(|error: ShapeError| error.to_string()),
            Ok(Stored::V1(signatures)) => v1::read(&signatures),
            Err(error) => Err(error.to_string()),
        };
        shape.map_err(|why| StoreError::Corrupt(format!("the run's tree is unreadable: {why}")))
    }

    pub(crate) fn form(&self, id: usize) -> Form {
        let node = &self.nodes[id];
        let children = self.children(id).take(2).count();
        if node.is_function {
            return if children == 0 { Form::Leaf } else { Form::Subtree };
        }
        if let Some(&(_, composite)) = Composite::ALL.iter().find(|(name, _)| *name == node.kind) {
            return match composite.goes_on_success() {
                Some(goes_on_success) => Form::InTurn { composite, goes_on_success },
                None => Form::SideBySide(composite),
            };
        }
        let rounds = if node.marks.has_no_rounds { Count::Zero } else { Count::Several };
        match (&*node.kind, children) {
            ("has" | "check", 0) => Form::Condition,
            (_, 0) => Form::Leaf,
            ("match" | "if", _) => Form::Match,
            ("catch", 2) => Form::InTurn { composite: Composite::Selector, goes_on_success: false },
            ("saga", _) => Form::InTurn { composite: Composite::Sequence, goes_on_success: true },
            ("while", 1) => Form::Loop(Decorator::While),
            ("shield", 1) => Form::Decorator(Decorator::Shield),
            (CHILD, 1) => Form::Decorator(Decorator::Plain),
            ("for_each", 1) => Form::ForEach,
            ("invert", 1) => Form::Decorator(Decorator::Invert),
            ("force_success", 1) => Form::Decorator(Decorator::ForceSuccess),
            ("force_failure", 1) => Form::Decorator(Decorator::ForceFailure),
            ("timeout" | "deadline", 1) => Form::Decorator(Decorator::TimeLimit),
            ("retry", 1) => Form::Loop(Decorator::Retry(rounds)),
            ("repeat", 1) => Form::Loop(Decorator::Repeat(rounds)),
            ("repeat_forever", 1) => Form::Loop(Decorator::Forever),
            ("loop_until_success", 1) => {
                Form::Loop(Decorator::UntilSuccess { count: rounds, can_abort: true })
            }
            _ => Form::HandWritten,
        }
    }

    pub(crate) fn is_saga(&self, id: usize) -> bool {
        let node = &self.nodes[id];
        node.kind == "saga" && !node.is_function && node.end > id + 1
    }

    /// Whether the node is a child of a saga that undoes the child before it.
    pub(crate) fn is_undo(&self, id: usize) -> bool {
        self.nodes[id].arm == UNDO && self.nodes[id].parent.is_some_and(|it| self.is_saga(it))
    }

    pub(crate) fn children(&self, id: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[id].end;
        let inside = move |child: usize| (child < end).then_some(child);
        std::iter::successors(inside(id + 1), move |child| inside(self.nodes[*child].end))
    }

    /// The nodes around `id`, the nearest first.
    pub(crate) fn ancestors(&self, id: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.nodes[id].parent, |id| self.nodes[*id].parent)
    }

    /// The node `id`, and all below it.
    pub(crate) fn branch(&self, id: usize) -> std::ops::Range<usize> {
        id..self.nodes[id].end
    }

    /// The `for_each`s around `id`, the nearest first.
    pub(crate) fn lists_around(&self, id: usize) -> impl Iterator<Item = usize> {
        self.ancestors(id).filter(|outer| self.form(*outer) == Form::ForEach)
    }

    /// How many levels it has.
    pub(crate) fn depth(&self) -> usize {
        self.depths().into_iter().max().unwrap_or_default() + 1
    }

    fn depths(&self) -> Vec<usize> {
        let mut depths = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            depths.push(node.parent.map_or(0, |parent| depths[parent] + 1));
        }
        depths
    }

    /// As [`NodeDescription::path`](crate::NodeDescription::path).
    pub(crate) fn path(&self, id: usize) -> String {
        let mut path = String::new();
        for id in Vec::from_iter([id].into_iter().chain(self.ancestors(id))).into_iter().rev() {
            let ShapeNode { name, ordinal, parent, .. } = &self.nodes[id];
            path.extend([if parent.is_some() { "/" } else { "" }, name]);
            if *ordinal > 1 {
                let _ = write!(path, "#{ordinal}");
            }
        }
        path
    }

    /// The node with this path, or else those whose paths end with it.
    pub(crate) fn find(&self, path: &str) -> Vec<usize> {
        let ending = format!("/{path}");
        let named = (0..self.nodes.len()).filter(|id| path.contains(&*self.nodes[*id].name));
        let paths = Vec::from_iter(named.map(|id| (id, self.path(id))));
        match paths.iter().find(|(_, whole)| whole == path) {
            Some((id, _)) => vec![*id],
            None => paths.iter().filter(|(_, it)| it.ends_with(&ending)).map(|it| it.0).collect(),
        }
    }

    /// Follows a key of the node `id` out through the ports of subtrees. It may end at a constant or an item.
    pub(crate) fn follow(&self, id: usize, key: &str) -> Result<FullKey, &Source> {
        let (mut name, mut user) = (key.to_owned(), id);
        loop {
            let (root, fields) = split_key(&name);
            let Some(call) = self.enclosing_subtree(user).filter(|_| !root.starts_with(SIGIL))
            else {
                return Ok(FullKey { subtree: self.owner_of(user, root), name });
            };
            match self.nodes[call].bindings.iter().find(|binding| binding.port == root) {
                Some(Binding { source: Source::Key(outer), .. }) => {
                    (name, user) = (format!("{}{fields}", outer.key), call);
                }
                Some(binding) => return Err(&binding.source),
                None => return Ok(FullKey { subtree: Some(call), name }),
            }
        }
    }

    /// The call of the subtree in whose tree the node `id` is written.
    pub(crate) fn enclosing_subtree(&self, id: usize) -> Option<usize> {
        let describe = |id: &usize| (self.nodes[*id].is_function, &*self.nodes[*id].kind);
        let lineage = own_lineage([id].into_iter().chain(self.ancestors(id)), describe);
        lineage.skip(1).find(|outer| self.nodes[*outer].is_function)
    }

    /// The node whose own key is the `root` that the node `id` names, if that is such a key.
    pub(crate) fn owner_of(&self, id: usize, root: &str) -> Option<usize> {
        let is_owner = |outer: &usize| {
            self.nodes[*outer].locals.iter().any(|(name, _)| name == root)
                && self.enclosing_subtree(*outer) == self.enclosing_subtree(id)
        };
        [id].into_iter().chain(self.ancestors(id)).find(is_owner)
    }

    /// Each key that the node `id` uses, and how.
    pub(crate) fn full_keys(&self, id: usize) -> impl Iterator<Item = (FullKey, Mode)> {
        let uses = self.nodes[id].key_uses();
        uses.filter_map(move |used| Some((self.follow(id, &used.key).ok()?, used.mode)))
    }

    /// Gives a key of the state another name.
    pub(crate) fn rename_key(&mut self, from: &str, to: &str) {
        for id in Vec::from_iter(self.branch(0).filter(|id| self.enclosing_subtree(*id).is_none()))
        {
            for binding in &mut self.nodes[id].bindings {
                if let Source::Key(used) = &mut binding.source
                    && split_key(&used.key).0 == from
                {
                    used.key = format!("{to}{}", split_key(&used.key).1).into();
                }
            }
        }
    }
}

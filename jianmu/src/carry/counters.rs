//! Whether a `while` starts over when a `retry`, a guard or a saga enters it again, or goes on where it was.
//!
//! It starts over if each attempt sets its counter afresh, from nothing that an earlier attempt has left. The engine then
//! remembers its rounds by their numbers. Keys are followed through subtrees, so the counter may be the caller's.
//!
//! One loop can do both: it goes on after a guard just around it, and starts over under a `retry` further out.

use jianmu_rules::{Composite, Decorator, Mode};

use super::shape::{Form, FullKey, Shape};
use crate::core::description::Description;
use crate::core::local_key::LocalKind;
use crate::tick::counted::CountedLoop;

/// The `while`s that some node around them starts over.
pub(crate) fn counted_loops(tree: &Description) -> Vec<CountedLoop> {
    let loops = tree.infos().filter(|(_, info)| info.kind == "while" && !info.is_function);
    let loops = Vec::from_iter(loops.filter_map(|(id, _)| Some((id, tree.attempter_of(id)?))));
    if loops.is_empty() {
        return Vec::new();
    }
    let shape = &Shape::of(tree);
    let counted = |(id, nearest): (u32, u32)| {
        let mut attempters = std::iter::successors(Some(nearest), |it| tree.attempter_of(*it));
        let restarted_by = attempters.find(|attempter| {
            Loop { shape, id: id as usize, attempter: *attempter as usize }.starts_over()
        })?;
        Some(CountedLoop { id, restarted_by, can_go_on: restarted_by != nearest })
    };
    loops.into_iter().filter_map(counted).collect()
}

/// A key that a node writes, and the keys on which the new value may depend.
struct Write {
    node: usize,
    key: FullKey,
    sources: Vec<FullKey>,
}

struct Loop<'a> {
    shape: &'a Shape,
    id: usize,
    /// A node around it that can enter it again for the same work.
    attempter: usize,
}

impl Loop<'_> {
    fn starts_over(&self) -> bool {
        let before = Vec::from_iter((self.attempter + 1..self.id).flat_map(|id| self.writes(id)));
        let body = Vec::from_iter(self.shape.branch(self.id).flat_map(|id| self.writes(id)));
        let is_among = |key: &FullKey, keys: &[&FullKey]| keys.iter().any(|it| it.overlaps(key));
        let written = Vec::from_iter(body.iter().map(|write| &write.key));
        // What an earlier attempt leaves, and then all that is made of that.
        let mut left =
            Vec::from_iter(written.iter().copied().filter(|key| !self.is_set_afresh(key, self.id)));
        let builds_on_itself = |write: &&Write| {
            write.sources.iter().any(|it| it.overlaps(&write.key))
                && !self.is_set_afresh(&write.key, write.node)
        };
        left.extend(before.iter().filter(builds_on_itself).map(|write| &write.key));
        while let Some(write) = before.iter().chain(&body).find(|write| {
            !is_among(&write.key, &left) && write.sources.iter().any(|it| is_among(it, &left))
        }) {
            left.push(&write.key);
        }
        let tested = self.tests(self.id);
        tested.iter().any(|key| is_among(key, &written))
            && !tested.iter().any(|key| is_among(key, &left))
    }

    /// The keys that a node looks at, other than through a port.
    fn tests(&self, id: usize) -> Vec<FullKey> {
        let bindings = self.shape.nodes[id].bindings.iter().filter(|it| it.port.is_empty());
        let uses = bindings.filter_map(|it| it.key_use()).filter(|used| used.mode != Mode::Store);
        uses.filter_map(|used| self.shape.follow(id, &used.key).ok()).collect()
    }

    /// The writes of one node. Each depends on the node's reads, and on the conditions around the node.
    fn writes(&self, id: usize) -> Vec<Write> {
        let shape = self.shape;
        let is_apart = |outer: &usize| *outer >= self.id || shape.nodes[*outer].end <= self.id;
        let conditions = shape.ancestors(id).take_while(is_apart).flat_map(|it| self.tests(it));
        let mut sources = Vec::from_iter(conditions.chain(self.tests(id)));
        let mut keys = Vec::new();
        // What a subtree does with its ports shows in its own nodes.
        for (key, mode) in shape.full_keys(id).filter(|_| shape.form(id) != Form::Subtree) {
            if matches!(mode, Mode::Hold | Mode::Store) {
                keys.push(key.clone());
            }
            if mode != Mode::Store {
                sources.push(key);
            }
        }
        let given = shape.nodes[id].locals.iter().filter(|(_, kind)| *kind != LocalKind::Let);
        for (name, kind) in given {
            keys.push(FullKey { subtree: Some(id), name: name.to_string() });
            if *kind != LocalKind::Port {
                sources.extend(shape.nodes[id].parent.into_iter().flat_map(|it| self.tests(it)));
            }
        }
        keys.into_iter().map(|key| Write { node: id, key, sources: sources.clone() }).collect()
    }

    /// Whether each attempt has given `key` a new value before it comes to the node `id`.
    fn is_set_afresh(&self, key: &FullKey, id: usize) -> bool {
        let is_own = key.subtree.is_some_and(|owner| owner > self.attempter);
        let around = self.shape.ancestors(id).take_while(|outer| *outer > self.attempter);
        let sequences = around.filter(|outer| self.is_sequence(*outer));
        let siblings = sequences.flat_map(|outer| self.shape.children(outer));
        let mut earlier = siblings.filter(|sibling| self.shape.nodes[*sibling].end <= id);
        is_own || earlier.any(|sibling| self.stores(sibling, key))
    }

    /// Whether the node `id` has stored in `key` whenever it succeeds.
    fn stores(&self, id: usize, key: &FullKey) -> bool {
        let shape = self.shape;
        if shape.is_undo(id) {
            return false;
        }
        let is_covered = |(stored, mode): (FullKey, Mode)| {
            mode == Mode::Store && stored.overlaps(key) && stored.name.len() <= key.name.len()
        };
        if shape.full_keys(id).any(is_covered) {
            return true;
        }
        let mut children = shape.children(id);
        match shape.form(id) {
            // Every child has succeeded.
            Form::InTurn { goes_on_success: true, .. }
            | Form::SideBySide(Composite::Parallel)
            | Form::Subtree
            | Form::Loop(Decorator::Retry(_) | Decorator::UntilSuccess { .. })
            | Form::Decorator(Decorator::Plain | Decorator::Shield | Decorator::TimeLimit) => {
                children.any(|child| self.stores(child, key))
            }
            // One child has succeeded.
            Form::InTurn { .. } | Form::SideBySide(_) | Form::Match => {
                shape.nodes[id].end > id + 1 && children.all(|child| self.stores(child, key))
            }
            _ => false,
        }
    }

    fn is_sequence(&self, id: usize) -> bool {
        matches!(self.shape.form(id), Form::InTurn { composite: Composite::Sequence, .. })
    }
}

//! How values flow between the keys in and around a `while`.

use jianmu_rules::{Composite, Decorator, Mode};

use crate::carry::shape::{Form, FullKey, Shape, ShapeNode};
use crate::core::local_key::LocalKind;

/// A key that a node writes, and the keys on which the new value may depend.
pub(super) struct Write {
    pub node: usize,
    pub key: FullKey,
    /// The keys that the node reads.
    pub reads: Vec<FullKey>,
    /// The keys that decide whether the node runs.
    conditions: Vec<FullKey>,
}

impl Write {
    pub fn sources(&self) -> impl Iterator<Item = &FullKey> {
        self.reads.iter().chain(&self.conditions)
    }
}

pub(super) fn is_among<'k>(key: &FullKey, keys: impl IntoIterator<Item = &'k FullKey>) -> bool {
    keys.into_iter().any(|it| it.overlaps(key))
}

/// `keys`, and every key that `writes` make one of them from, directly or not.
pub(super) fn with_origins(
    mut keys: Vec<FullKey>,
    writes: &[Write],
    sources: impl Fn(&Write) -> Vec<&FullKey>,
) -> Vec<FullKey> {
    while let Some(origin) = writes
        .iter()
        .filter(|write| is_among(&write.key, &keys))
        .flat_map(&sources)
        .find(|source| !keys.contains(source))
    {
        keys.push(origin.clone());
    }
    keys
}

/// A loop, as one node around it sees it.
#[derive(Clone, Copy)]
pub(super) struct Loop<'a> {
    pub shape: &'a Shape,
    pub id: usize,
    /// A node around it that can enter it again for the same work.
    pub attempter: usize,
}

impl ShapeNode {
    pub(super) fn takes_message(&self) -> bool {
        ["receive", "receive_mail"].contains(&&*self.kind)
    }
}

impl Loop<'_> {
    pub fn takes_messages(&self) -> bool {
        self.shape.branch(self.id).any(|id| self.shape.nodes[id].takes_message())
    }

    /// Whether a round may read the value that the round before has left in `key`.
    pub fn outlasts_round(&self, key: &FullKey) -> bool {
        let round = Self { attempter: self.id, ..*self };
        let reads = |id: &usize| {
            self.shape.full_keys(*id).any(|(used, mode)| mode != Mode::Store && used.overlaps(key))
        };
        self.shape.branch(self.id).filter(reads).any(|id| !round.is_set_afresh(key, id))
    }

    /// Whether a node of the same attempt may write `key` between two entries of the loop. What a guard or a branch
    /// beside the loop writes is news, and sets nothing back.
    pub fn may_be_reset(&self, key: &FullKey) -> bool {
        let shape = self.shape;
        let takes_turns_with_loop = |id: &usize| {
            let common = shape.ancestors(self.id).find(|outer| shape.branch(*outer).contains(id));
            let is_reactive = |form| {
                use Composite::{ReactiveSelector, ReactiveSequence};
                matches!(form, Form::InTurn { composite: ReactiveSequence | ReactiveSelector, .. })
            };
            let form = common.map(|outer| shape.form(outer));
            !shape.branch(self.id).contains(id)
                && form.is_some_and(|it| !(is_reactive(it) || matches!(it, Form::SideBySide(_))))
        };
        let mut others = shape.branch(self.attempter).filter(takes_turns_with_loop);
        key.subtree.is_some_and(|owner| owner > self.attempter)
            || others.any(|id| self.writes(id).iter().any(|write| write.key.overlaps(key)))
    }

    /// The keys that a node looks at, other than through a port.
    pub fn tests(&self, id: usize) -> Vec<FullKey> {
        let bindings = self.shape.nodes[id].bindings.iter().filter(|it| it.port.is_empty());
        let uses = bindings.filter_map(|it| it.key_use()).filter(|used| used.mode != Mode::Store);
        uses.filter_map(|used| self.shape.follow(id, &used.key).ok()).collect()
    }

    /// The writes of one node. Each depends on the node's reads, and on the conditions around the node.
    pub fn writes(&self, id: usize) -> Vec<Write> {
        let shape = self.shape;
        let is_apart = |outer: &usize| *outer >= self.id || shape.nodes[*outer].end <= self.id;
        let conditions = shape.ancestors(id).take_while(is_apart).flat_map(|it| self.tests(it));
        let conditions = Vec::from_iter(conditions.chain(self.reads_of_forgiven_nodes(id)));
        let mut reads = self.tests(id);
        let mut keys = Vec::new();
        // What a subtree does with its ports shows in its own nodes.
        for (key, mode) in shape.full_keys(id).filter(|_| shape.form(id) != Form::Subtree) {
            if matches!(mode, Mode::Hold | Mode::Store) {
                keys.push(key.clone());
            }
            if mode != Mode::Store {
                reads.push(key);
            }
        }
        let given = shape.nodes[id].locals.iter().filter(|(_, kind)| *kind != LocalKind::Let);
        for (name, kind) in given {
            keys.push(FullKey { subtree: Some(id), name: name.to_string() });
            if *kind != LocalKind::Port {
                reads.extend(shape.nodes[id].parent.into_iter().flat_map(|it| self.tests(it)));
            }
        }
        let write =
            |key| Write { node: id, key, reads: reads.clone(), conditions: conditions.clone() };
        keys.into_iter().map(write).collect()
    }

    /// The keys that are read by the nodes whose failures can steer a round to the node `id`, or past it.
    fn reads_of_forgiven_nodes(&self, id: usize) -> Vec<FullKey> {
        let shape = self.shape;
        let forgives = |outer: &usize| {
            matches!(
                shape.form(*outer),
                Form::InTurn { goes_on_success: false, .. }
                    | Form::Decorator(Decorator::ForceSuccess)
            )
        };
        let in_round = shape.ancestors(id).take_while(|outer| *outer > self.id);
        let outermost = in_round.filter(forgives).last();
        let first = outermost.filter(|_| shape.branch(self.id).contains(&id)).unwrap_or(id);
        let uses = (first..id).flat_map(|earlier| shape.full_keys(earlier));
        uses.filter(|(_, mode)| *mode != Mode::Store).map(|(key, _)| key).collect()
    }

    /// Whether each attempt has given `key` a new value before it comes to the node `id`.
    pub fn is_set_afresh(&self, key: &FullKey, id: usize) -> bool {
        let is_own = key.subtree.is_some_and(|owner| owner > self.attempter);
        let around = self.shape.ancestors(id).take_while(|outer| *outer >= self.attempter);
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

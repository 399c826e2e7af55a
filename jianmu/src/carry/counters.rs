//! Whether a `while` starts over when a `retry`, a guard or a saga enters it again, or goes on where it was.
//!
//! It starts over if each attempt sets its counter afresh, from nothing that an earlier attempt has left. The engine then
//! remembers its rounds by their numbers. Keys are followed through subtrees, so the counter may be the caller's.
//!
//! One loop can do both: it goes on after a guard just around it, and starts over under a `retry` further out.
//!
//! The tree does not always show a reset: a node may hold the counter as `&mut`, or an `if` may skip the assignment. The
//! engine then compares the counter's value with those at which the earlier rounds began.

use std::collections::BTreeSet;

use jianmu_rules::{Composite, Decorator, Mode};

use super::matching::Matching;
use super::shape::{Form, FullKey, Shape};
use crate::core::description::Description;
use crate::core::local_key::LocalKind;
use crate::tick::counted::CountedLoop;

/// Whether something outside a tree can make another attempt at the tree's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OuterAttempts {
    Never,
    /// A swarm restarts the tree, or the tree runs inside a leaf. Each such attempt has a new state.
    WithNewState,
}

/// The `while`s that some attempt starts over, or may start over.
pub(crate) fn counted_loops(tree: &Description, outer: OuterAttempts) -> Vec<CountedLoop> {
    let has_loop = tree.infos().any(|(_, info)| info.kind == "while" && !info.is_function);
    if has_loop { counted_loops_of(&Shape::of(tree), outer) } else { Vec::new() }
}

/// The nearest `retry`, reactive composite or saga around the node `id`, which can enter it again for the same work.
pub(super) fn attempter_of(shape: &Shape, id: usize) -> Option<usize> {
    let kinds = ["retry", "reactive_sequence", "reactive_selector", "saga"];
    let mut around = shape.ancestors(id);
    around.find(|it| !shape.nodes[*it].is_function && kinds.contains(&&*shape.nodes[*it].kind))
}

/// The `while`s with effects whose rounds one of the two trees remembers and the other does not: each old loop, with
/// its new one.
pub(super) fn recounted_loops(matching: &Matching<'_>) -> Vec<(usize, usize)> {
    let Matching { old, new, .. } = matching;
    let [old_counted, new_counted] = [old, new].map(|shape| {
        let counted = counted_loops_of(shape, OuterAttempts::Never);
        BTreeSet::from_iter(counted.iter().map(|it| it.id as usize))
    });
    let pairs = whiles(old).filter_map(|was| Some((was, matching.counterpart(was)?)));
    let differs = |(was, is): &(usize, usize)| {
        old.branch(*was).any(|id| old.nodes[id].marks.has_effects)
            && new.form(*is) == old.form(*was)
            && old_counted.contains(was) != new_counted.contains(is)
    };
    pairs.filter(differs).collect()
}

fn whiles(shape: &Shape) -> impl Iterator<Item = usize> {
    shape.branch(0).filter(|id| shape.form(*id) == Form::Loop(Decorator::While))
}

fn counted_loops_of(shape: &Shape, outer: OuterAttempts) -> Vec<CountedLoop> {
    let has_new_state = outer == OuterAttempts::WithNewState;
    let counted = |id: usize| {
        let under = |attempter: usize| Loop { shape, id, attempter };
        let nearest = attempter_of(shape, id);
        let attempters = || std::iter::successors(nearest, |it| attempter_of(shape, *it));
        let restarted_by = attempters().find(|attempter| under(*attempter).starts_over());
        let outermost_unsure = attempters().take_while(|it| Some(*it) != restarted_by).last();
        let compared_keys = match outermost_unsure.map(under) {
            // Each round of a loop that takes messages works on a new one, whatever its counter is.
            _ if has_new_state && restarted_by.is_none() && !under(0).takes_messages() => {
                under(0).compared_keys(&|_| true)
            }
            Some(looping) => looping.compared_keys(&|key| looping.may_be_reset(key)),
            None => Vec::new(),
        };
        let can_go_on = restarted_by.is_none() || restarted_by != nearest;
        let (id, restarted_by) = (id as u32, restarted_by.map(|it| it as u32));
        (restarted_by.is_some() || !compared_keys.is_empty()).then_some(CountedLoop {
            id,
            restarted_by,
            can_go_on,
            compared_keys,
        })
    };
    whiles(shape).filter_map(counted).collect()
}

/// A key that a node writes, and the keys on which the new value may depend.
struct Write {
    node: usize,
    key: FullKey,
    /// The keys that the node reads.
    reads: Vec<FullKey>,
    /// The keys that decide whether the node runs.
    conditions: Vec<FullKey>,
}

impl Write {
    fn sources(&self) -> impl Iterator<Item = &FullKey> {
        self.reads.iter().chain(&self.conditions)
    }
}

fn is_among<'k>(key: &FullKey, keys: impl IntoIterator<Item = &'k FullKey>) -> bool {
    keys.into_iter().any(|it| it.overlaps(key))
}

/// `keys`, and every key that `writes` make one of them from, directly or not.
fn with_origins(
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
        let written = Vec::from_iter(body.iter().map(|write| write.key.clone()));
        // What an earlier attempt leaves, and then all that is made of that.
        let after = self.shape.nodes[self.id].end..self.shape.nodes[self.attempter].end;
        let mut left = written.clone();
        left.extend(after.flat_map(|id| self.writes(id)).map(|write| write.key));
        left.retain(|key| !self.is_set_afresh(key, self.id));
        let builds_on_itself = |write: &&Write| {
            is_among(&write.key, write.sources()) && !self.is_set_afresh(&write.key, write.node)
        };
        left.extend(before.iter().filter(builds_on_itself).map(|write| write.key.clone()));
        while let Some(write) = before.iter().chain(&body).find(|write| {
            !is_among(&write.key, &left) && write.sources().any(|it| is_among(it, &left))
        }) {
            left.push(write.key.clone());
        }
        let tested = self.tests(self.id);
        tested.iter().any(|key| is_among(key, &written))
            && !tested.iter().any(|key| is_among(key, &left))
    }

    /// The keys whose values show at which round an attempt enters the loop, under the names that the loop has for
    /// them. There are none if nothing can set the loop back, or if it has no effects.
    fn compared_keys(&self, may_be_reset: &dyn Fn(&FullKey) -> bool) -> Vec<String> {
        let shape = self.shape;
        let effects = shape.branch(self.id).filter(|id| shape.nodes[*id].marks.has_effects);
        let effects = Vec::from_iter(effects);
        if effects.is_empty() {
            return Vec::new();
        }
        let body = Vec::from_iter(shape.branch(self.id).flat_map(|id| self.writes(id)));
        let counters_among = |mut keys: Vec<FullKey>| {
            keys.retain(|key| {
                is_among(key, body.iter().map(|write| &write.key)) && self.outlasts_round(key)
            });
            keys
        };
        let inputs = effects.iter().flat_map(|id| shape.full_keys(*id));
        let inputs = inputs.filter(|(_, mode)| !mode.writes()).map(|(key, _)| key).collect();
        let mut of_effects =
            counters_among(with_origins(inputs, &body, |write| write.reads.iter().collect()));
        // A bound that is worked out before the loop may come from a key that the loop changes.
        let before = Vec::from_iter((self.attempter + 1..self.id).flat_map(|id| self.writes(id)));
        let tested = with_origins(self.tests(self.id), &before, |it| it.reads.iter().collect());
        let of_condition = counters_among(with_origins(tested, &body, |it| it.sources().collect()));
        let held = effects.iter().flat_map(|id| shape.full_keys(*id));
        let held = counters_among(held.filter(|it| it.1 == Mode::Hold).map(|it| it.0).collect());

        // What the effects are given says best which work a round is. A count of failures or a total does not.
        let mut cursors = [&of_effects[..], &held].concat();
        cursors.retain(|key| may_be_reset(key) && is_among(key, &of_condition));
        let compared = if !cursors.is_empty() {
            cursors
        } else if of_effects.iter().any(may_be_reset) {
            of_effects.retain(|key| may_be_reset(key) || is_among(key, &of_condition));
            of_effects
        } else if of_condition.iter().any(may_be_reset) {
            of_condition
        } else {
            return Vec::new();
        };
        let uses = shape.branch(self.id).flat_map(|id| shape.nodes[id].key_uses());
        let names = BTreeSet::from_iter(uses.map(|used| used.key.to_string()));
        let is_compared =
            |name: &String| shape.follow(self.id, name).is_ok_and(|key| compared.contains(&key));
        names.into_iter().filter(is_compared).collect()
    }

    fn takes_messages(&self) -> bool {
        let mut nodes = self.shape.branch(self.id).map(|id| &self.shape.nodes[id]);
        nodes.any(|node| ["receive", "receive_mail"].contains(&&*node.kind))
    }

    /// Whether a round may read the value that the round before has left in `key`.
    fn outlasts_round(&self, key: &FullKey) -> bool {
        let round = Self { attempter: self.id, ..*self };
        let reads = |id: &usize| {
            self.shape.full_keys(*id).any(|(used, mode)| mode != Mode::Store && used.overlaps(key))
        };
        self.shape.branch(self.id).filter(reads).any(|id| !round.is_set_afresh(key, id))
    }

    /// Whether a node of the same attempt may write `key` between two entries of the loop. What a guard or a branch
    /// beside the loop writes is news, and sets nothing back.
    fn may_be_reset(&self, key: &FullKey) -> bool {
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

//! Where each piece of remembered work is in the new tree.
//!
//! The last frame of a place is its leaf, with the value 0. The work of a leaf that is gone stays for as long as the
//! loop around it lasts, so that a rollback finds it again. Its place then ends in the first node of that loop: once for
//! each round or item that it has lost, and once with a digest of the leaf. The earlier rounds of a leaf whose loop is
//! gone are set aside in the same way.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::Decorator;

use super::counters::windows::window_at;
use super::matching::Matching;
use super::shape::{Form, Shape};
use crate::journal::work::{Frame, NewPlace};

pub(crate) struct NewPlaces<'a> {
    matching: &'a Matching<'a>,
    renamed: &'a BTreeMap<usize, usize>,
    /// The new leaves that no old one is, or that have gained a loop, by their digests; `None` if several have that one.
    added: BTreeMap<u64, Option<usize>>,
}

/// The nodes around `id` that have frames, outermost first, each with the id in its frame. A round is known by its
/// `repeat` or `while`, and an item by the body of its `for_each`.
fn framed_ancestors(shape: &Shape, id: usize) -> Vec<(usize, u32)> {
    let mut found =
        Vec::from_iter(shape.ancestors(id).filter_map(|outer| match shape.form(outer) {
            Form::Loop(Decorator::Repeat(_) | Decorator::While) => Some((outer, outer as u32)),
            Form::ForEach => Some((outer, outer as u32 + 1)),
            _ => window_at(shape, outer).map(|_| (outer, outer as u32)),
        }));
    found.reverse();
    found
}

/// The loops around effects that have given way to loops of another kind: each old loop, with its new one. The new loop
/// cannot find the old loop's rounds or items.
pub(super) fn replaced_loops(matching: &Matching<'_>) -> BTreeSet<(usize, usize)> {
    let Matching { old, new, .. } = matching;
    let unmatched_loop = |(shape, id): (&Shape, usize), (other, twin): (&Shape, usize)| {
        let kinds =
            Vec::from_iter(framed_ancestors(other, twin).iter().map(|it| &other.nodes[it.0].kind));
        let mut loops = framed_ancestors(shape, id).into_iter().map(|(outer, _)| outer);
        loops.find(|outer| !kinds.contains(&&shape.nodes[*outer].kind))
    };
    let replacement = |was: usize| {
        let is = matching.new_of(was)?;
        unmatched_loop((old, was), (new, is)).zip(unmatched_loop((new, is), (old, was)))
    };
    old.branch(0).filter(|id| old.nodes[*id].marks.has_effects).filter_map(replacement).collect()
}

impl<'a> NewPlaces<'a> {
    /// `renamed` is as in [`Plan`](super::plan::Plan).
    pub fn new(matching: &'a Matching<'a>, renamed: &'a BTreeMap<usize, usize>) -> Self {
        let (new, mut added) = (matching.new, BTreeMap::new());
        let is_added = |id: &usize| {
            let loops = framed_ancestors(new, *id).len();
            matching.old_of(*id).is_none_or(|was| framed_ancestors(matching.old, was).len() < loops)
        };
        for id in new.branch(0).filter(|id| new.nodes[*id].marks.has_effects).filter(is_added) {
            added
                .entry(matching.digest_of(new, id))
                .and_modify(|leaf| *leaf = None)
                .or_insert(Some(id));
        }
        Self { matching, renamed, added }
    }

    pub fn node(&self, old: u32) -> Option<u32> {
        let old = Some(old as usize).filter(|id| *id < self.matching.old.nodes.len())?;
        self.matching.counterpart(old).map(|new| new as u32)
    }

    /// Gives `None` if the work is to be forgotten.
    pub fn of(&self, place: &[Frame]) -> Option<NewPlace> {
        let (&Frame(node, value), frames) = place.split_last()?;
        let node = Some(node as usize).filter(|id| *id < self.matching.old.nodes.len())?;
        let aside = self.set_aside(node, value, frames);
        let leaf = match value {
            0 => self.heir_of(node),
            digest => self.added.get(&digest).copied().flatten(),
        };
        let Some(leaf) = leaf else {
            return Some(NewPlace { place: aside.clone(), new_round: None, aside });
        };
        let (mut place, lost) = self.frames_around(node, frames, leaf);
        let mut lost = lost.into_iter().filter(|_| value != 0);
        let unknown = place.iter_mut().filter(|(_, value)| value.is_none());
        unknown.for_each(|(_, value)| *value = lost.next());
        let new_round = place.iter().rposition(|(_, value)| value.is_none());
        let place = known(place).chain([Frame(leaf as u32, 0)]).collect();
        Some(NewPlace { place, new_round, aside })
    }

    /// Where the work at the old `node` waits for a rollback. `value` is that of its last frame.
    fn set_aside(&self, node: usize, value: u64, frames: &[Frame]) -> Vec<Frame> {
        let (matching, old) = (self.matching, self.matching.old);
        let mut loops =
            old.ancestors(node).filter(|it| matches!(old.form(*it), Form::Loop(_) | Form::ForEach));
        let around = loops.find_map(|outer| matching.counterpart(outer));
        let anchor = around.map_or(0, |outer| outer + 1).min(matching.new.nodes.len() - 1);
        let (place, mut lost) = self.frames_around(node, frames, anchor);
        lost.retain(|_| value < Frame::FIRST_MARK);
        lost.push(if value == 0 { matching.digest_of(old, node) } else { value });
        known(place).chain(lost.into_iter().map(|value| Frame(anchor as u32, value))).collect()
    }

    /// The new leaf that gets the work of an old one.
    fn heir_of(&self, old: usize) -> Option<usize> {
        let matching = self.matching;
        let mut strays = matching.strays.iter().filter(|(was, _)| *was == old).map(|(_, is)| *is);
        let only_stray = strays.next().filter(|_| strays.next().is_none());
        let saga = matching.old.is_saga(old).then(|| matching.counterpart(old)).flatten();
        let saga = saga.filter(|new| matching.new.is_saga(*new));
        // The loop of an agent's rounds holds the work of its turn.
        let is_turn = |shape: &Shape, id: usize| shape.nodes[id].kind == "loop_until_success";
        let turn = is_turn(matching.old, old).then(|| matching.counterpart(old)).flatten();
        let turn = turn.filter(|new| is_turn(matching.new, *new));
        let heir = matching
            .new_of(old)
            .or(saga)
            .or(turn)
            .or(only_stray)
            .or(self.renamed.get(&old).copied())?;
        (matching.old.lists_around(old).count() == matching.new.lists_around(heir).count())
            .then_some(heir)
    }

    /// The frames around the new node `is`, with the values that they have in the `frames` of the old node `was`; and
    /// the values that are left over.
    fn frames_around(
        &self,
        was: usize,
        frames: &[Frame],
        is: usize,
    ) -> (Vec<(u32, Option<u64>)>, Vec<u64>) {
        let Matching { old, new, .. } = self.matching;
        let (mut aligned, old_framed) = (self.matching.align(was, is), framed_ancestors(old, was));
        // An item is known by its value, whichever `for_each` goes through it.
        if old.lists_around(was).count() == new.lists_around(is).count()
            && new.form(is) == Form::Leaf
        {
            aligned.retain(|(outer, _)| old.form(*outer) != Form::ForEach);
            aligned.extend(old.lists_around(was).zip(new.lists_around(is)));
        }
        let mut values = Vec::from_iter(frames.iter().map(|frame| Some(frame.1)));
        let place = framed_ancestors(self.matching.new, is).into_iter().map(|(outer, id)| {
            let index = old_framed.iter().position(|(old, _)| aligned.contains(&(*old, outer)));
            (id, index.and_then(|index| values.get_mut(index)?.take()))
        });
        (place.collect(), values.into_iter().flatten().collect())
    }
}

/// A new `repeat` is in its first round.
fn known(frames: Vec<(u32, Option<u64>)>) -> impl Iterator<Item = Frame> {
    frames.into_iter().map(|(node, value)| Frame(node, value.unwrap_or(0)))
}

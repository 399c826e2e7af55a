//! Telling apart nodes that look the same, by the matched nodes near them, which are called anchors.

use std::collections::{BTreeMap, BTreeSet};

use super::{Matching, Sides};
use crate::carry::shape::{Form, Shape};

/// The anchors of the smallest branch around `id` that has any.
fn home<'a>(shape: &Shape, anchors: &'a [usize], id: usize) -> &'a [usize] {
    let inside = |outer: usize| {
        let position = |id: usize| anchors.partition_point(|anchor| *anchor < id);
        &anchors[position(outer)..position(shape.nodes[outer].end)]
    };
    shape.ancestors(id).map(inside).find(|anchors| !anchors.is_empty()).unwrap_or_default()
}

impl Matching<'_> {
    /// The matched nodes of a scope that do something.
    pub(super) fn anchors(&self, scope: &Sides) -> Sides {
        let does_work = |shape: &Shape, id: usize| shape.form(id) != Form::Condition;
        let old =
            scope.old.iter().filter(|it| self.new_of(**it).is_some() && does_work(self.old, **it));
        let new =
            scope.new.iter().filter(|it| self.old_of(**it).is_some() && does_work(self.new, **it));
        Sides { old: old.copied().collect(), new: new.copied().collect() }
    }

    /// Matches first those that are in a branch with the same anchors as before, and then the others.
    pub(super) fn match_twins(&mut self, twins: &Sides, anchors: &Sides) -> Vec<(usize, usize)> {
        let old_home = |id| {
            BTreeSet::from_iter(
                home(self.old, &anchors.old, id).iter().filter_map(|it| self.new_of(*it)),
            )
        };
        let new_home = |id| BTreeSet::from_iter(home(self.new, &anchors.new, id).iter().copied());
        let mut homes = BTreeMap::<_, Sides>::new();
        twins.old.iter().for_each(|old| homes.entry(old_home(*old)).or_default().old.push(*old));
        twins.new.iter().for_each(|new| homes.entry(new_home(*new)).or_default().new.push(*new));
        let whole = homes.into_values().filter(|home| home.old.len() == home.new.len());
        let mut pairs = Vec::from_iter(whole.flat_map(|home| self.by_order(&home, anchors)));

        let (old_paired, new_paired): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
        let rest = Sides {
            old: twins.old.iter().copied().filter(|it| !old_paired.contains(it)).collect(),
            new: twins.new.iter().copied().filter(|it| !new_paired.contains(it)).collect(),
        };
        let is_near = |(old, new): &(usize, usize)| {
            let (old, new) = (old_home(*old), new_home(*new));
            old == new || !old.is_disjoint(&new)
        };
        pairs.extend(self.by_order(&rest, anchors).into_iter().filter(is_near));
        pairs.iter().for_each(|(old, new)| self.pair(*old, *new));
        if twins.old.len().min(twins.new.len()) > pairs.len() {
            self.doubtful_old.extend(&twins.old);
            self.doubtful_new.extend(&twins.new);
        }
        pairs
    }

    /// Pairs nodes by their order, and by the anchor before each. If those two disagree, it pairs none.
    fn by_order(&self, twins: &Sides, anchors: &Sides) -> Vec<(usize, usize)> {
        if twins.is_single() {
            return vec![(twins.old[0], twins.new[0])];
        }
        let before = |anchors: &[usize], id: usize| {
            anchors[..anchors.partition_point(|anchor| *anchor < id)].last().copied()
        };
        let mut gaps = BTreeMap::<_, Sides>::new();
        for &old in &twins.old {
            let anchor = before(&anchors.old, old).and_then(|anchor| self.new_of(anchor));
            gaps.entry(anchor).or_default().old.push(old);
        }
        for &new in &twins.new {
            gaps.entry(before(&anchors.new, new)).or_default().new.push(new);
        }
        let by_anchor = Vec::from_iter(gaps.values().filter_map(Sides::in_order).flatten());
        match twins.in_order() {
            Some(all) if by_anchor.iter().all(|pair| all.binary_search(pair).is_ok()) => all,
            Some(_) => Vec::new(),
            None => by_anchor,
        }
    }
}

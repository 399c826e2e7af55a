//! Whether an arm of the new tree's `match` is the one that a run has chosen in the old tree.

use std::collections::BTreeSet;

use crate::carry::matching::{Matching, is_named};
use crate::carry::shape::Shape;

pub(super) struct Arm<'a> {
    shape: &'a Shape,
    /// The ids of the `match`, and of this child of it.
    switch: usize,
    id: usize,
}

impl<'a> Arm<'a> {
    /// The arm of `switch` that holds the node `inner`.
    pub fn around(shape: &'a Shape, switch: usize, inner: usize) -> Self {
        let id = shape.children(switch).find(|arm| shape.branch(*arm).contains(&inner));
        Self { shape, switch, id: id.unwrap_or(inner) }
    }

    fn pattern(&self) -> &'a str {
        &self.shape.nodes[self.id].arm
    }

    /// The keys that its `match` reads.
    fn subject(&self) -> Vec<String> {
        self.shape.nodes[self.switch].bindings.iter().map(ToString::to_string).collect()
    }

    fn patterns_before(&self, end: usize) -> BTreeSet<&'a str> {
        let arms = self.shape.children(self.switch).take_while(|arm| *arm < end);
        arms.map(|arm| &*self.shape.nodes[arm].arm).collect()
    }

    fn has_sibling(&self, pattern: &str) -> bool {
        self.patterns_before(usize::MAX).contains(pattern)
    }

    /// How many nodes with this signature are inside it, and in the other arms.
    fn count(&self, signature: &[String], matching: &Matching<'_>) -> (usize, usize) {
        let is_alike = |id: &usize| matching.full_signature(self.shape, *id) == signature;
        let count = |id| self.shape.branch(id).filter(is_alike).count();
        (count(self.id), count(self.switch) - count(self.id))
    }

    /// Why a run in this old arm cannot go on in the `new` one.
    pub fn objection_to(&self, new: &Self, matching: &Matching<'_>) -> Option<&'static str> {
        // Version 1 of the format has no patterns to compare.
        if self.pattern().is_empty() {
            return None;
        }
        let is_edited = !new.has_sibling(self.pattern())
            && !self.has_sibling(new.pattern())
            && !alternatives(self.pattern()).is_disjoint(&alternatives(new.pattern()));
        if self.pattern() != new.pattern() && !is_edited {
            return Some(
                "the run rests there, and that node is now in another arm of its `match` or `if`",
            );
        }
        // An arm such as `_` takes what the arms before it leave.
        let (earlier, now_earlier) = (self.patterns_before(self.id), new.patterns_before(new.id));
        let may_take_other_values = is_edited
            || self.subject() != new.subject()
            || earlier
                .symmetric_difference(&now_earlier)
                .any(|other| may_overlap(self.pattern(), other));
        let has_moved = |id: usize| {
            let signature = matching.full_signature(self.shape, id);
            let (before, now) = (self.count(&signature, matching), new.count(&signature, matching));
            now.0 < before.0 && now.1 > before.1
        };
        let mut nodes = self.shape.branch(self.id).filter(|id| is_named(self.shape, *id));
        (may_take_other_values && nodes.any(has_moved)).then_some(
            "the run rests there, and part of its arm has moved to another arm, which may now be the one for this run",
        )
    }
}

/// A pattern less any guard and any expression that it is matched with, split at each `|` if that is plainly safe.
fn alternatives(pattern: &str) -> BTreeSet<String> {
    let pattern =
        pattern.split(" if ").next().and_then(|it| it.split(" in ").next()).unwrap_or_default();
    let parts =
        if pattern.contains(['(', '{']) { vec![pattern] } else { pattern.split(" | ").collect() };
    parts.into_iter().map(|part| part.replace(' ', "")).collect()
}

/// Whether one value may fit both patterns. It cannot if they name different variants or literals.
fn may_overlap(one: &str, other: &str) -> bool {
    let heads = |pattern: &str| {
        let head = |alternative: String| {
            let path = alternative.split(['(', '{']).next()?;
            let name = path.rsplit("::").next()?;
            let is_specific = ["true", "false"].contains(&name)
                || name.starts_with(|first: char| {
                    first.is_uppercase() || first.is_numeric() || first == '"'
                });
            (is_specific && !path.contains("..") && !alternative.contains('|'))
                .then(|| name.to_owned())
        };
        alternatives(pattern).into_iter().map(head).collect::<Option<BTreeSet<_>>>()
    };
    heads(one).zip(heads(other)).is_none_or(|(one, other)| !one.is_disjoint(&other))
}

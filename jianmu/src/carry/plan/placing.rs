//! Finding the running nodes in the new shape.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::Decorator;

use super::{Change, Jump, Plan, Strictness};
use crate::carry::matching::Matching;
use crate::carry::position::Position;
use crate::carry::refusal::Refusal;
use crate::carry::shape::{Form, Shape};

impl<'a> Change<'a> {
    pub(super) fn place(
        &self,
        position: &Position,
        jumps: &[Jump],
        strictness: Strictness,
    ) -> Result<Plan, Refusal> {
        let Matching { old, new, .. } = self.matching;
        // Each old node, the new one that it becomes, and whether that starts afresh.
        let mut targets = Vec::new();
        let mut moved_to = BTreeSet::new();
        for tip in position.tips(old) {
            let jump = jumps
                .iter()
                .filter(|it| old.branch(it.from).contains(&tip.node))
                .max_by_key(|it| it.from);
            let Some(&Jump { from, to }) = jump else {
                let (to, is_entering) = self.find_tip(tip.node)?;
                targets.push((tip.clone(), to, is_entering || position.entering.contains(&tip)));
                continue;
            };
            let is_same_leaf = strictness == Strictness::AsTold
                && from == tip.node
                && self.matching.new_of(from) == Some(to)
                && new.form(to) == Form::Leaf;
            moved_to.extend((!is_same_leaf).then_some(to));
            targets.push((tip.at(old, from), to, !is_same_leaf));
        }
        let (position, inherited) = Default::default();
        let (passed_over, supplied, unwritten) = Default::default();
        let mut plan = Plan { position, inherited, passed_over, moved_to, supplied, unwritten };
        for (from, to, is_entering) in &targets {
            let target = from.at(new, *to);
            let is_inside_other = targets.iter().any(|(other, to, is_entering)| {
                *is_entering && *to != target.node && other.at(new, *to).holds(new, &target)
            });
            if is_inside_other && !jumps.is_empty() {
                continue;
            }
            let around = BTreeMap::from_iter(
                self.matching.align(from.node, *to).into_iter().map(|(old, new)| (new, old)),
            );
            self.check_surroundings(from.node, *to, &around, strictness)?;
            plan.position.add(new, &target);
            for (new_outer, old_outer) in around {
                plan.inherited
                    .entry(target.at(new, new_outer))
                    .or_insert_with(|| from.at(old, old_outer));
            }
            if *is_entering {
                plan.position.entering.insert(target);
            } else {
                plan.inherited.insert(target, from.clone());
            }
        }
        for instance in &plan.position.running {
            let running = plan.position.running_children(new, instance).len();
            let is_in_turn = matches!(new.form(instance.node), Form::InTurn { .. } | Form::Match);
            if (is_in_turn && running > 1)
                || (plan.position.entering.contains(instance) && running > 0)
            {
                let why = "it runs one child at a time, and this run has several running inside it; say where to go on, with `Migration::go_on`";
                return Err(Refusal::new(new, instance.node, why.to_owned()));
            }
        }
        Ok(plan)
    }

    /// The new node for one at which the run rests, and whether that starts afresh.
    fn find_tip(&self, tip: usize) -> Result<(usize, bool), Refusal> {
        let Matching { old, new, .. } = self.matching;
        let form = old.form(tip);
        if let Some(found) = self
            .matching
            .counterpart(tip)
            .filter(|it| (new.form(*it) == Form::Leaf) == (form == Form::Leaf))
        {
            return Ok((found, false));
        }
        // The try that it was about to make is made.
        if let Form::Loop(Decorator::Retry(_) | Decorator::UntilSuccess { .. }) = form
            && let Some(child) = self.matching.counterpart(tip + 1)
        {
            return Ok((child, true));
        }
        let why = match self.matching.is_doubtful(tip) {
            true => "the run rests there, and it cannot be told which node of the new tree that is, unless the \
                others of that name have an `#[id]`".to_owned(),
            false => format!(
                "the run rests there, and that node is gone, unless it was renamed and lacks `#[id(\"{}\")]`",
                old.nodes[tip].name
            ),
        };
        Err(Refusal::at_running_node(old, tip, &why))
    }

    /// Refuses a place that the run cannot be in the middle of. `around` gives the old node for a new one.
    fn check_surroundings(
        &self,
        from: usize,
        to: usize,
        around: &BTreeMap<usize, usize>,
        strictness: Strictness,
    ) -> Result<(), Refusal> {
        let Matching { old, new, .. } = self.matching;
        let arm = |shape: &'a Shape, outer: usize, inner: usize| {
            let child = shape.children(outer).find(|child| shape.branch(*child).contains(&inner));
            child.map_or("", |child| &*shape.nodes[child].arm)
        };
        for outer in new.ancestors(to) {
            let why = match (new.form(outer), around.get(&outer)) {
                (Form::Match, _) if strictness == Strictness::AsTold => continue,
                (Form::Match, Some(&was))
                    if !is_same_arm(arm(old, was, from), arm(new, outer, to)) =>
                {
                    "the run rests there, and that node is now in another arm of its `match`"
                }
                (Form::Match, None) => {
                    "the run rests there, and that node is now inside a `match` that has not chosen it"
                }
                (Form::ForEach, None) => {
                    "the run would go on inside a `for_each` that it has not entered"
                }
                (Form::HandWritten, None) => {
                    "the run would go on inside a hand-written node that it has not entered"
                }
                (Form::HandWritten, Some(&was)) if !self.has_same_children(was, outer) => {
                    "the run rests there, inside a hand-written composite whose children have changed"
                }
                _ => continue,
            };
            return Err(Refusal::at_running_node(old, from, why));
        }
        Ok(())
    }

    /// Whether the progress of a hand-written node still means what it did.
    fn has_same_children(&self, was: usize, is: usize) -> bool {
        let Matching { old, new, .. } = self.matching;
        let is_same = |(old_child, new_child): (usize, usize)| {
            let mut matched = old.branch(old_child).filter_map(|it| self.matching.new_of(it));
            old.nodes[old_child].name == new.nodes[new_child].name
                && matched.all(|it| new.branch(new_child).contains(&it))
        };
        let count = old.children(was).count();
        count == new.children(is).count()
            && (count == 1 || old.children(was).zip(new.children(is)).all(is_same))
    }
}

/// Whether two patterns have an alternative in common. Version 1 of the format has none to compare.
fn is_same_arm(old: &str, new: &str) -> bool {
    let alternatives = |pattern: &str| {
        let has_inner_bars = pattern.contains(['(', '{']) || pattern.contains(" if ");
        let parts = if has_inner_bars { vec![pattern] } else { pattern.split(" | ").collect() };
        BTreeSet::from_iter(parts.into_iter().map(|part| part.replace(' ', "")))
    };
    old.is_empty() || !alternatives(old).is_disjoint(&alternatives(new))
}

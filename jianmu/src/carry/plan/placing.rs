//! Finding the running nodes in the new shape.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::{Decorator, Mode};

use super::arms::Arm;
use super::{Change, Jump, Plan, Strictness};
use crate::carry::matching::Matching;
use crate::carry::position::Position;
use crate::carry::refusal::Refusal;
use crate::carry::shape::{Form, Shape};

impl Change<'_> {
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
                let is_entering = is_entering
                    || position.entering.contains(&tip)
                    || self.reads_other_keys(tip.node, to);
                targets.push((tip.clone(), to, is_entering));
                continue;
            };
            let is_same_leaf = strictness == Strictness::AsTold
                && from == tip.node
                && self.matching.new_of(from) == Some(to)
                && new.form(to) == Form::Leaf;
            moved_to.extend((!is_same_leaf).then_some(to));
            targets.push((tip.at(old, from), to, !is_same_leaf));
        }
        let (position, inherited, locals) = Default::default();
        let (passed_over, supplied, unwritten) = Default::default();
        let renamed = self.renamed(jumps, strictness);
        let mut plan = Plan {
            position,
            inherited,
            locals,
            passed_over,
            moved_to,
            renamed,
            supplied,
            unwritten,
        };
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

    /// Whether a leaf with effects now has another key on a port. An answer that it has had was about the old one.
    fn reads_other_keys(&self, was: usize, is: usize) -> bool {
        let Matching { old, new, .. } = self.matching;
        let reads = |shape: &Shape, id: usize| {
            let ports = shape.nodes[id].bindings.iter().filter(|it| !it.port.is_empty());
            BTreeMap::from_iter(ports.filter_map(|binding| {
                let key = shape.follow(id, &binding.key_use()?.key).ok()?;
                key.subtree.is_none().then(|| (binding.port.clone(), key.name))
            }))
        };
        let before = reads(old, was);
        old.nodes[was].marks.has_effects
            && reads(new, is)
                .iter()
                .any(|(port, key)| before.get(port).is_some_and(|old| old != key))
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
        if self.matching.strays.iter().any(|(was, _)| *was == tip) {
            let why = "the run rests inside it, at a node that has moved to another `for_each`, or out of this one";
            return Err(Refusal::at_running_node(
                old,
                old.lists_around(tip).last().unwrap_or(tip),
                why,
            ));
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

    /// The leaves that are gone, each with a new one that a run which is moved may come to in its place.
    fn renamed(&self, jumps: &[Jump], strictness: Strictness) -> BTreeMap<usize, usize> {
        let matching = &self.matching;
        let is_replaced = |jump: &&Jump| {
            matching.new_of(jump.from).or(matching.old_of(jump.to)).is_none()
                && matching.new.form(jump.to) == Form::Leaf
        };
        let mut pairs =
            Vec::from_iter(jumps.iter().filter(is_replaced).map(|jump| (jump.from, jump.to)));
        if strictness != Strictness::Strict {
            let told = pairs.clone();
            let is_free =
                |(old, new): &(usize, usize)| told.iter().all(|it| it.0 != *old && it.1 != *new);
            pairs.extend(matching.likely_renamed().into_iter().filter(is_free));
        }
        pairs.into_iter().collect()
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
        // Only such a composite itself knows which of its children are running.
        for was in old
            .ancestors(from)
            .filter(|it| old.form(*it) == Form::HandWritten && old.children(*it).nth(1).is_some())
        {
            if !around.iter().any(|(is, other)| *other == was && self.has_same_children(was, *is)) {
                let why = "the run rests inside this hand-written composite, and it or its list of children has changed";
                return Err(Refusal::at_running_node(old, was, why));
            }
        }
        for outer in new.ancestors(to) {
            let why = match (new.form(outer), around.get(&outer)) {
                (Form::Match, _) if strictness == Strictness::AsTold => continue,
                (Form::Match, Some(&was)) => {
                    let arms = (Arm::around(old, was, from), Arm::around(new, outer, to));
                    let Some(why) = arms.0.objection_to(&arms.1, &self.matching) else { continue };
                    why
                }
                (Form::ForEach, Some(&was))
                    if has_result(new, outer) && !has_result(old, was) && !old.is_v1 =>
                {
                    let why = "it now has a result, and this run has not kept those of its finished items";
                    return Err(Refusal::at_running_node(old, was, why));
                }
                (Form::Match, None) => {
                    "the run rests there, and that node is now inside a `match` or an `if` that has not chosen it"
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

    /// Whether the progress of a hand-written node, or of a saga that has turned back, still means what it did.
    pub(super) fn has_same_children(&self, was: usize, is: usize) -> bool {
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

fn has_result(shape: &Shape, id: usize) -> bool {
    shape.nodes[id].key_uses().any(|used| used.mode == Mode::Store)
}

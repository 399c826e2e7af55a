//! What lies behind a run and ahead of it, once it has been put in a new tree.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::Decorator;

use super::matching::{Matching, is_named};
use super::plan::Strictness;
use super::position::{Fate, Instance, Position};
use super::refusal::Refusal;
use super::shape::{Form, Shape};
use crate::tick::watch::passed::AwayBranch;

pub(super) struct Route<'a> {
    pub matching: &'a Matching<'a>,
    /// Of the old nodes.
    pub fates: &'a BTreeMap<Instance, Fate>,
    pub away: &'a [AwayBranch],
    pub strictness: Strictness,
    /// The finished nodes that must run again, because the run lacks their results.
    pub repeated: &'a BTreeSet<Instance>,
}

/// What a [`Route`] finds.
#[derive(Default)]
pub(super) struct Survey {
    /// The nodes ahead that have finished already, and whether each succeeded.
    pub ended: BTreeMap<Instance, bool>,
    /// The nodes behind that the run has never come to.
    pub passed_over: BTreeSet<usize>,
}

impl Route<'_> {
    pub fn survey(&self, position: &Position) -> Result<Survey, Refusal> {
        let (new, mut survey) = (self.matching.new, Survey::default());
        for instance in &position.running {
            let (form, running) =
                (new.form(instance.node), position.running_children(new, instance));
            let is_entering = position.entering.contains(instance);
            self.check_rounds(instance, is_entering)?;
            for child in instance.children(new).filter(|child| !running.contains(child)) {
                let is_earlier = running.first().is_some_and(|running| child < *running);
                match form {
                    Form::ForEach => {}
                    _ if position.sagas.get(instance).is_some_and(|saga| !saga.goes_forward()) => {}
                    Form::Match | Form::HandWritten if !is_entering => {}
                    // A guard is asked on every tick, whether it is new or not.
                    Form::InTurn { composite, .. } if is_earlier && composite.is_reactive() => {}
                    Form::InTurn { .. } if is_earlier => self.behind(&child, &mut survey)?,
                    _ => self.ahead(&child, matches!(form, Form::SideBySide(_)), &mut survey)?,
                }
            }
        }
        if !self.matching.strays.is_empty() {
            self.check_strays(&Position { ended: survey.ended.clone(), ..position.clone() })?;
        }
        Ok(survey)
    }

    /// Refuses a leaf that has moved to another `for_each`, if the run would do its work twice, or never.
    fn check_strays(&self, position: &Position) -> Result<(), Refusal> {
        let (old, new) = (self.matching.old, self.matching.new);
        // Whether the leaf may have run for some item, and whether it may still run for one.
        let prospects = |shape: &Shape, fates: &BTreeMap<Instance, Fate>, leaf: usize| {
            let node = shape.lists_around(leaf).last().unwrap_or(leaf);
            let fate = fates.get(&Instance { node, items: Vec::new() }).copied();
            (
                fate.is_some_and(|it| it != Fate::Ahead),
                matches!(fate, Some(Fate::Ahead | Fate::Running)),
            )
        };
        let new_fates = position.fates(new);
        for &(was, is) in &self.matching.strays {
            let (has_run, was_to_come) = prospects(old, self.fates, was);
            let (is_behind, is_to_come) = prospects(new, &new_fates, is);
            let keeps_items = old.lists_around(was).count() == new.lists_around(is).count();
            if has_run && is_to_come && !(keeps_items && self.may_repeat(is)) {
                return Err(Refusal::moved_ahead(new, is));
            }
            if was_to_come && is_behind && self.strictness != Strictness::AsTold {
                return Err(Refusal::moved_behind(new, is));
            }
        }
        Ok(())
    }

    fn fate(&self, instance: &Instance, old: usize) -> Option<Fate> {
        self.fates.get(&Instance { node: old, items: instance.items.clone() }).copied()
    }

    /// Goes over a branch that the run will not come to.
    fn behind(&self, instance: &Instance, survey: &mut Survey) -> Result<(), Refusal> {
        let new = self.matching.new;
        if new.is_undo(instance.node) {
            return Ok(());
        }
        if is_named(new, instance.node) {
            let is_condition = new.form(instance.node) == Form::Condition;
            let old = self.matching.old_of(instance.node).into_iter();
            let old = old.chain(self.matching.candidates(instance.node));
            let fates = Vec::from_iter(old.filter_map(|old| self.fate(instance, old)));
            let is_to_come = fates.contains(&Fate::Ahead);
            if is_to_come && !is_condition && self.strictness != Strictness::AsTold {
                return Err(Refusal::moved_behind(new, instance.node));
            }
            let holds_old_nodes =
                new.branch(instance.node).skip(1).any(|it| self.matching.old_of(it).is_some());
            if is_to_come || (fates.is_empty() && !holds_old_nodes) {
                survey.passed_over.insert(instance.node);
                return Ok(());
            }
            if new.form(instance.node) == Form::ForEach {
                let is_new =
                    |id: &usize| new.form(*id) == Form::Leaf && self.matching.old_of(*id).is_none();
                survey.passed_over.extend(new.branch(instance.node).filter(is_new));
                return Ok(());
            }
        }
        instance.children(new).try_for_each(|child| self.behind(&child, survey))
    }

    /// Goes over a branch that the run may come to. A condition is asked again, unless it `is_branch` of a `parallel`.
    fn ahead(
        &self,
        instance: &Instance,
        is_branch: bool,
        survey: &mut Survey,
    ) -> Result<(), Refusal> {
        let (matching, new) = (self.matching, self.matching.new);
        let form = new.form(instance.node);
        if new.is_undo(instance.node) {
            return Ok(());
        }
        if let Some(has_succeeded) = self.ending(instance, is_branch) {
            survey.ended.insert(instance.clone(), has_succeeded);
            return self.behind(instance, survey);
        }
        if is_branch && let Some(has_succeeded) = self.ending_while_away(instance) {
            survey.ended.insert(instance.clone(), has_succeeded);
            return Ok(());
        }
        self.check_rounds(instance, true)?;
        if matches!(form, Form::Leaf | Form::ForEach | Form::Subtree) {
            let old = matching
                .old_of(instance.node)
                .into_iter()
                .chain(matching.candidates(instance.node));
            let mut fates = old.filter_map(|old| self.fate(instance, old));
            let may_have_run = fates.any(|it| matches!(it, Fate::Ended { .. } | Fate::MayHaveRun));
            if may_have_run && !self.may_repeat(instance.node) {
                return Err(Refusal::moved_ahead(new, instance.node));
            }
        }
        match form {
            Form::ForEach => Ok(()),
            _ => instance.children(new).try_for_each(|child| self.ahead(&child, false, survey)),
        }
    }

    /// Whether a node that may have finished can make another attempt at its work, with no effect done twice.
    fn is_safe_to_repeat(&self, node: usize) -> bool {
        let Matching { old, new, .. } = self.matching;
        let has_effects = |id| new.branch(id).any(|id| new.nodes[id].marks.has_effects);
        let is_forgotten = |id| match new.form(id) {
            // Version 1 of the format keeps nothing of a leaf that has finished.
            Form::Leaf => new.nodes[id].marks.has_chat || old.is_v1,
            Form::InTurn { composite, .. } => composite.is_reactive() || new.is_saga(id),
            form => matches!(
                form,
                Form::Loop(Decorator::Forever | Decorator::While | Decorator::UntilSuccess { .. })
            ),
        };
        !new.branch(node).any(|id| is_forgotten(id) && has_effects(id))
    }

    /// Refuses a loop, a `for_each` or a saga that would go through finished rounds, items or undone steps again.
    fn check_rounds(&self, instance: &Instance, is_entered: bool) -> Result<(), Refusal> {
        let (matching, old, new) = (self.matching, self.matching.old, self.matching.new);
        let has_rounds = |shape: &Shape, node| {
            use Decorator::{Repeat, UntilSuccess, While};
            shape.is_saga(node)
                || matches!(
                    shape.form(node),
                    Form::Loop(Repeat(_) | While | UntilSuccess { .. }) | Form::ForEach
                )
        };
        let has_had_rounds = |(was, fate): (&Instance, &Fate)| {
            let mut inside =
                old.branch(was.node).skip(1).filter_map(|it| Some((it, matching.new_of(it)?)));
            let is_left =
                is_entered && *fate == Fate::Running && self.strictness == Strictness::Restarting;
            (is_left || matches!(fate, Fate::Ended { .. } | Fate::MayHaveRun))
                && has_rounds(old, was.node)
                && (matching.new_of(was.node) == Some(instance.node)
                    || inside.any(|(old, new)| {
                        matching.align(old, new).contains(&(was.node, instance.node))
                    }))
        };
        let goes_back = has_rounds(new, instance.node) && self.fates.iter().any(has_had_rounds);
        if goes_back && !self.may_repeat(instance.node) {
            Err(Refusal::moved_ahead(new, instance.node))
        } else {
            Ok(())
        }
    }

    fn may_repeat(&self, node: usize) -> bool {
        match self.strictness {
            Strictness::Strict => false,
            Strictness::AsTold => true,
            Strictness::Restarting => self.is_safe_to_repeat(node),
        }
    }

    /// Whether the branch has succeeded, if it ended before a release that lacked it took the run.
    fn ending_while_away(&self, instance: &Instance) -> Option<bool> {
        let digest = self.matching.digest_of(self.matching.new, instance.node);
        let is_it = |it: &&AwayBranch| it.digest == digest && it.items == instance.items;
        self.away.iter().find(is_it).map(|branch| branch.has_succeeded)
    }

    /// Whether the branch has succeeded, if all of it is one that has ended.
    fn ending(&self, instance: &Instance, is_branch: bool) -> Option<bool> {
        let (matching, old, new) = (self.matching, self.matching.old, self.matching.new);
        if self.repeated.iter().any(|repeated| instance.holds(new, repeated)) {
            return None;
        }
        let is_undo = |id: usize| {
            [id].into_iter()
                .chain(new.ancestors(id))
                .any(|it| new.is_undo(it) && it > instance.node)
        };
        let matched = new
            .branch(instance.node)
            .filter(|it| !is_undo(*it))
            .filter_map(|it| Some((matching.old_of(it)?, it)));
        let (mut pairs, conditions): (Vec<_>, Vec<_>) =
            matched.partition(|(_, it)| new.form(*it) != Form::Condition);
        let has_only_conditions = pairs.is_empty();
        if has_only_conditions && is_branch {
            pairs = conditions;
        }
        let &(first_old, first_new) = pairs.first()?;
        if matches!(self.fate(instance, first_old), None | Some(Fate::Ahead | Fate::Running)) {
            return None;
        }
        let was = match first_new == instance.node {
            true => first_old,
            false => {
                matching.align(first_old, first_new).iter().find(|it| it.1 == instance.node)?.0
            }
        };
        let Fate::Ended { has_succeeded } = self.fate(instance, was)? else { return None };
        let has_gained = pairs.iter().any(|(it, _)| !old.branch(was).contains(it));
        let has_lost = old.branch(was).filter(|it| old.form(*it) != Form::Condition).any(|it| {
            matching.new_of(it).is_some_and(|it| !new.branch(instance.node).contains(&it))
        });
        // A branch of a `parallel` is where it was, so its nodes are the same ones, however they are wired.
        let stands_as_before = is_branch
            && old.nodes[was].parent.is_some_and(|it| matches!(old.form(it), Form::SideBySide(_)));
        // Passing what is really another call would lose its work.
        let is_guess = !stands_as_before
            && pairs.iter().all(|(_, it)| matching.is_guess(*it))
            && (self.strictness == Strictness::Strict
                || pairs.iter().all(|(_, it)| self.is_safe_to_repeat(*it)));
        (!has_gained && !has_lost && !is_guess).then_some(has_succeeded)
    }
}

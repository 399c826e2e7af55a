//! Where each running saga stands in the new tree. No finished step may lose its undo, and no other step may gain one.

use std::collections::BTreeMap;

use super::{Change, Plan, Run};
use crate::carry::matching::{Matching, is_named};
use crate::carry::position::{Fate, Instance};
use crate::carry::refusal::Refusal;
use crate::carry::shape::Form;
use crate::tree::saga::progress::{Phase, SagaProgress};

impl Change<'_> {
    pub(super) fn find_sagas(
        &self,
        run: &Run<'_>,
        plan: &Plan,
    ) -> Result<BTreeMap<Instance, SagaProgress>, Refusal> {
        let Matching { old, new, .. } = self.matching;
        let is_going_on =
            |saga: &&Instance| new.is_saga(saga.node) && !plan.position.entering.contains(saga);
        let mut found = BTreeMap::new();
        for saga in plan.position.running.iter().filter(is_going_on) {
            let was =
                plan.inherited.get(saga).and_then(|was| run.position.sagas.get_key_value(was));
            let running = plan.position.running_children(new, saga);
            let child = saga.children(new).position(|child| running.contains(&child));
            let progress = match was {
                Some((was, progress)) if !progress.goes_forward() || child.is_none() => {
                    if !self.has_same_steps(was.node, saga.node)
                        || child != progress.running_child()
                    {
                        let why = "the run is undoing this saga's steps, and its list of steps has changed; deploy the \
                            old list until the run has left the saga";
                        return Err(Refusal::new(old, was.node, why.to_owned()));
                    }
                    progress.clone()
                }
                _ if running.iter().any(|child| new.is_undo(child.node)) => {
                    let why = "the run would go on inside an undo of this saga, whose steps have not failed; say where \
                        to go on, with `Migration::go_on`";
                    return Err(Refusal::new(new, saga.node, why.to_owned()));
                }
                _ => {
                    let undos = self.undos_of_finished_steps(run, saga, was)?;
                    SagaProgress { phase: Phase::Forward, child: child.unwrap_or(0), undos }
                }
            };
            found.insert(saga.clone(), progress);
        }
        for (was, progress) in &run.position.sagas {
            let has_duties = !progress.goes_forward() || !progress.undos.is_empty();
            if has_duties && !found.keys().any(|saga| plan.inherited.get(saga) == Some(was)) {
                let why = "this saga has finished steps, which could not be undone if the run went on outside it; keep \
                    the saga until the run has left it";
                return Err(Refusal::new(old, was.node, why.to_owned()));
            }
        }
        Ok(found)
    }

    fn has_same_steps(&self, was: usize, is: usize) -> bool {
        let Matching { old, new, .. } = self.matching;
        let is_same = |(old_child, new_child): (usize, usize)| {
            let mut matched = old.branch(old_child).filter_map(|it| self.matching.new_of(it));
            old.is_undo(old_child) == new.is_undo(new_child)
                && matched.all(|it| new.branch(new_child).contains(&it))
                && (old.is_undo(old_child) || self.old_nodes_of(new_child).next().is_some())
        };
        old.children(was).count() == new.children(is).count()
            && old.children(was).zip(new.children(is)).all(is_same)
    }

    /// The old nodes that do the work of a new step.
    fn old_nodes_of(&self, step: usize) -> impl Iterator<Item = usize> {
        let new = self.matching.new;
        let works = move |id: &usize| is_named(new, *id) && new.form(*id) != Form::Condition;
        new.branch(step).filter(works).filter_map(|id| self.matching.old_of(id))
    }

    /// As [`SagaProgress::undos`], for a `saga` that goes forward. `was` is the old saga, if there is one.
    fn undos_of_finished_steps(
        &self,
        run: &Run<'_>,
        saga: &Instance,
        was: Option<(&Instance, &SagaProgress)>,
    ) -> Result<Vec<usize>, Refusal> {
        let Matching { old, new, .. } = self.matching;
        let children = Vec::from_iter(new.children(saga.node));
        let new_undos = Vec::from_iter((1..children.len()).filter(|it| new.is_undo(children[*it])));
        let old_children = Vec::from_iter(was.iter().flat_map(|(was, _)| old.children(was.node)));
        let is_part_of = |undo: usize, old_step: usize| {
            self.old_nodes_of(children[undo - 1]).any(|it| old.branch(old_step).contains(&it))
        };
        let mut undos = Vec::new();
        for old_undo in was.iter().flat_map(|(_, progress)| &progress.undos) {
            let Some(&old_step) = old_children.get(old_undo.wrapping_sub(1)) else { continue };
            let heirs = Vec::from_iter(
                new_undos.iter().copied().filter(|undo| is_part_of(*undo, old_step)),
            );
            if heirs.is_empty() {
                let why = "this step has finished, and the new saga has no undo for it; keep the step and its undo \
                    until the run has left the saga";
                return Err(Refusal::new(old, old_step, why.to_owned()));
            }
            undos.extend(Vec::from_iter(heirs.into_iter().filter(|undo| !undos.contains(undo))));
        }
        // A step that had an undo has finished only if the old saga says so, since a deploy may have passed over it.
        let had_undo = |undo: usize| {
            old_children.windows(2).any(|pair| old.is_undo(pair[1]) && is_part_of(undo, pair[0]))
        };
        let has_finished = |undo: usize| {
            let fate = |node| run.fates.get(&saga.at(old, node)).copied();
            let fates = Vec::from_iter(self.old_nodes_of(children[undo - 1]).map(fate));
            fates.iter().any(|fate| matches!(fate, Some(Fate::Ended { .. } | Fate::MayHaveRun)))
                && !fates.iter().any(|fate| matches!(fate, Some(Fate::Running | Fate::Ahead)))
        };
        let is_in_order = undos.is_sorted();
        undos.extend(new_undos.into_iter().filter(|undo| !had_undo(*undo) && has_finished(*undo)));
        if is_in_order {
            undos.sort_unstable();
        }
        Ok(undos)
    }
}

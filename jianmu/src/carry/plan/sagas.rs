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
                    let carried = self.turning_back((was.node, progress), saga.node)?;
                    carried.filter(|it| it.running_child() == child).ok_or_else(|| {
                        let why = "the run is undoing this saga's steps, and the one that it is at has changed; deploy \
                            the old step until the run has left the saga";
                        Refusal::new(old, was.node, why.to_owned())
                    })?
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

    /// The progress in the new `saga` of a run that goes forward no more. It is `None` if the run's step is not found.
    fn turning_back(
        &self,
        (was, progress): (usize, &SagaProgress),
        saga: usize,
    ) -> Result<Option<SagaProgress>, Refusal> {
        let Matching { old, new, .. } = self.matching;
        let (old_children, children) =
            (Vec::from_iter(old.children(was)), Vec::from_iter(new.children(saga)));
        let Some(&old_child) = old_children.get(progress.child) else { return Ok(None) };
        let mut undos = self.heirs((was, &progress.undos), saga)?;
        let child = if progress.phase == Phase::Over {
            Some(0)
        } else if old.is_undo(old_child) {
            undos = self.heirs((was, &[&progress.undos[..], &[progress.child]].concat()), saga)?;
            undos.pop()
        } else {
            // What becomes of a step that was cut short depends on what follows it: an undo, a step, or nothing.
            let old_sequel = old_children.get(progress.child + 1).map(|next| old.is_undo(*next));
            let mut steps =
                (0..children.len()).filter(|index| self.is_part_of(children[*index], old_child));
            steps.next().filter(|index| {
                steps.next().is_none()
                    && children.get(index + 1).map(|next| new.is_undo(*next)) == old_sequel
            })
        };
        Ok(child.map(|child| SagaProgress { phase: progress.phase, child, undos }))
    }

    fn is_part_of(&self, step: usize, old_step: usize) -> bool {
        self.old_nodes_of(step).any(|it| self.matching.old.branch(old_step).contains(&it))
    }

    /// The indices of the undos in the new `saga` that stand for these undos of the old one, in the same order.
    fn heirs(
        &self,
        (was, old_undos): (usize, &[usize]),
        saga: usize,
    ) -> Result<Vec<usize>, Refusal> {
        let Matching { old, new, .. } = self.matching;
        let (old_children, children) =
            (Vec::from_iter(old.children(was)), Vec::from_iter(new.children(saga)));
        let mut undos = Vec::new();
        for old_undo in old_undos {
            let Some(&[old_step, old_undo]) =
                old_children.get(old_undo.saturating_sub(1)..=*old_undo)
            else {
                continue;
            };
            // A step that has only conditions is known by its undo.
            let is_nameless = !old
                .branch(old_step)
                .any(|it| is_named(old, it) && old.form(it) != Form::Condition);
            let is_heir = |undo: &usize| {
                new.is_undo(children[*undo])
                    && (self.is_part_of(children[undo - 1], old_step)
                        || (is_nameless && self.is_part_of(children[*undo], old_undo)))
            };
            let heirs = Vec::from_iter((1..children.len()).filter(is_heir));
            if heirs.is_empty() {
                let why = "this step has finished, and the new saga has no undo for it; keep the step and its undo \
                    until the run has left the saga";
                return Err(Refusal::new(old, old_step, why.to_owned()));
            }
            undos.extend(Vec::from_iter(heirs.into_iter().filter(|undo| !undos.contains(undo))));
        }
        Ok(undos)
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
        let mut undos = match was {
            Some((was, progress)) => self.heirs((was.node, &progress.undos), saga.node)?,
            None => Vec::new(),
        };
        // A step that had an undo has finished only if the old saga says so, since a deploy may have passed over it.
        // But the running step may have been split, and then its first part has finished.
        let had_undo = |undo: usize| {
            let running = was.and_then(|(_, progress)| old_children.get(progress.child));
            let mut others = old_children.windows(2).filter(|pair| Some(&pair[0]) != running);
            others.any(|pair| old.is_undo(pair[1]) && self.is_part_of(children[undo - 1], pair[0]))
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

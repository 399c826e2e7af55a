//! A step that is under way when its saga fails or is halted.
//!
//! - If an outcome in it is unknown, the saga waits until the host has settled that.
//! - If it has not acted, it is dropped.
//! - If it has acted and has an undo, it is brought to its end, and is then undone first.
//! - If it has acted, has no undo and is the last, it is brought to its end too. Then nothing is undone.
//! - If it has acted, and then fails, waits for what may never come or has a loop with no count, the host is asked.

use super::progress::{Interruption, Phase};
use super::{Next, Plan};
use crate::journal::lingering::LingeringKind;
use crate::journal::saga::Trace;
use crate::tick::Tick;

/// What the host is told of a step that cannot be brought to its end.
const UNFINISHED: &str = "the step has acted, and has not come to its end; `Approve` runs its undo now, without any \
    result that the step has not stored";
const UNHEARD: &str = "the step may have acted, and has not heard back; `Approve` sends it again under the same key, so \
    that it can end";

impl<U: AsRef<[bool]>> Plan<U> {
    /// Whether the present step, if it has acted, must be brought to its end.
    ///
    /// A last step with several waits in a row is not, since a later one of them might wait for days.
    fn must_finish_step(&self, tick: &Tick<'_>) -> bool {
        let (child, Some(tree)) = (self.progress.child, tick.run.tree()) else { return false };

        self.is_undo(child + 1)
            || (self.is_at_last_child()
                && tree.waits_in_a_row(tick.nodes_of_child(&self.id, child).start) <= 1)
    }

    /// Whether the present step is not to be brought to its end: it has a loop that may act for ever, or a saga inside it
    /// whose undone steps it would do again.
    fn cannot_be_finished(&self, tick: &Tick<'_>) -> bool {
        let nodes = tick.nodes_of_child(&self.id, self.progress.child);
        let form = |id| Some(&tick.run.tree()?.get(id)?.info).filter(|info| !info.is_function);
        nodes.clone().any(|id| match form(id).map(|info| (info.kind, info.tries_afresh)) {
            Some(("while" | "repeat_forever" | "loop_until_success", _) | ("retry", true)) => true,
            Some(("saga", _)) => id != nodes.start,
            _ => false,
        })
    }

    fn is_at_last_child(&self) -> bool {
        self.progress.child + 1 == self.are_undos.as_ref().len()
    }

    /// Acts on a halt that comes while a step runs.
    pub(super) fn interrupt(&mut self, tick: &mut Tick<'_>) -> Next {
        let child = self.progress.child;
        let lingering = Vec::from_iter(tick.run.lingering_in(tick.nodes_of_child(&self.id, child)));
        let has_inner_saga = lingering.contains(&LingeringKind::Saga);
        let is_shielded =
            !lingering.is_empty() && (self.is_undo(child + 1) || self.is_at_last_child());
        let has_acted = self.traces(tick).contains(&Trace::Happened)
            && self.must_finish_step(tick)
            && !self.cannot_be_finished(tick);
        let goes_on = !has_inner_saga && (is_shielded || has_acted);
        self.enter(if goes_on {
            Phase::Finishing
        } else {
            Phase::StoppingStep(Interruption::Halted)
        })
    }

    /// Waits until no outcome in the step is unknown, and then decides what becomes of the step.
    pub(super) fn settle(&mut self, interruption: Interruption, tick: &mut Tick<'_>) -> Next {
        let (shared, entry) = (tick.run.shared().clone(), self.entry.begin(&[], tick));
        if shared.journal.has_unknown_outcome(entry) {
            let shared = shared.clone();
            let settled = async move {
                shared.journal.until_settled(entry).await;
                None
            };
            if self.wait_for_host(settled, tick).is_pending() {
                return Next::Wait;
            }
        }
        self.wait = None;
        let traces = self.traces(tick);
        let (is_cut_short, was_finishing) = match interruption {
            Interruption::GivenUp { is_to_be_undone } => {
                return self.leave_step(is_to_be_undone, tick);
            }
            Interruption::Halted => (true, false),
            Interruption::Failed { has_timed_out, was_finishing } => (has_timed_out, was_finishing),
        };
        let is_unfinished = traces.iter().any(|trace| is_cut_short || *trace != Trace::Happened);
        let has_undo = self.is_undo(self.progress.child + 1);
        if traces.is_empty() || !(has_undo || (is_unfinished && self.must_finish_step(tick))) {
            return self.undo_next(tick);
        }
        if !is_unfinished
            || self.cannot_be_finished(tick)
            || (was_finishing && !traces.contains(&Trace::Settled))
        {
            let note = if self.can_only_try_again(tick) { UNHEARD } else { UNFINISHED };
            self.ask_host(self.progress.child, note, tick);
            return self.enter(Phase::AskingAboutStep);
        }
        shared.journal.hand_over_settled(entry);
        self.enter(Phase::Finishing)
    }

    /// Whether a step that has been cut short must run again before anything can be undone.
    pub(super) fn can_only_try_again(&self, tick: &Tick<'_>) -> bool {
        !self.is_undo(self.progress.child + 1)
            || (self.traces(tick).contains(&Trace::Begun) && !self.cannot_be_finished(tick))
    }

    /// Lets the host end a wait of the step that is being brought to its end. The request goes if the step ends first.
    pub(super) fn offer_to_give_up(&mut self, tick: &mut Tick<'_>) -> Next {
        let step = self.progress.child;
        let is_shielded =
            tick.run.lingering_in(tick.nodes_of_child(&self.id, step)).next().is_some();
        if is_shielded || !self.is_undo(step + 1) {
            return Next::Wait;
        }
        self.ask_host(step, UNFINISHED, tick);
        self.hear_host(tick)
    }

    /// Leaves a step that has not ended, and turns to its undo, or else to those of the earlier steps.
    pub(super) fn leave_step(&mut self, is_to_be_undone: bool, tick: &mut Tick<'_>) -> Next {
        let undo = self.progress.child + 1;
        if is_to_be_undone && self.is_undo(undo) && !self.progress.undos.contains(&undo) {
            self.push_undo(tick);
        }
        self.undo_next(tick)
    }
}

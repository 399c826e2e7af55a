//! Which piece of work the node that is being ticked belongs to, and how composites end one.

use std::ops::Range;

use super::counted::Loops;
use super::stopping::{Lingering, RunStop};
use super::{RunState, Tick};
use crate::core::outline::NodeId;
use crate::core::status::Status;
use crate::journal::tree_handlers::HandlerEnd;
use crate::journal::work::{Frame, Region};

/// What the nodes around the present one tell it. Only a tree that can have effects has one.
#[derive(Debug, Default)]
pub(crate) struct Work {
    /// The rounds of a `repeat` or a `while`, and the items of a `for_each` that it is inside, outermost first.
    pub frames: Vec<Frame>,
    pub loops: Loops,
    /// How many time limits it is inside.
    pub time_limits: u32,
    /// The entries inside those that wait for an approval or an answer.
    pub asking: Vec<u64>,
    /// When the soonest `deadline` around it ends, in milliseconds since 1970.
    pub deadline: Option<u64>,
    /// The entry of the innermost step of a saga that it is inside.
    pub saga_step: Option<u64>,
    /// Whether a node around it is waiting to halt it.
    pub is_stopping: bool,
    /// The nodes of the whole tree that a halt must wait for.
    pub lingering: Lingering,
    /// The loop whose round a `shield` or a `saga` has just finished, while a halt was waiting for that node.
    pub finished_loop: Option<u32>,
    /// The id and the entry of the last async function with a `Ctx` that has returned.
    pub last_returned: Option<(u32, u64)>,
    /// Why the whole tree is being stopped, if it is.
    pub run_stop: Option<RunStop>,
}

impl Work {
    #[inline(never)]
    fn push(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    /// Leaves all rounds, items and limits, which a panic may have left it inside.
    pub fn reset(&mut self) {
        self.frames.clear();
        self.asking.clear();
        self.time_limits = 0;
        self.deadline = None;
        self.saga_step = None;
        self.is_stopping = false;
        self.finished_loop = None;
        self.lingering = Lingering::default();
    }
}

impl RunState {
    /// Says that the attempt at the work in `region` has ended with the run's latest failure.
    pub fn end_failed_attempt(&self, region: Region<'_>) {
        if let Some(tree) = self.tree() {
            let undo_around = |leaf| tree.arm_before_failure(leaf, self.cause.node);
            self.shared().journal.end_undoing_arms(region, undo_around);
        }
    }

    /// Goes inside a round or an item, until `leave_frame`.
    #[inline]
    pub fn enter_frame(&mut self, frame: Frame) {
        if let Some(work) = &mut self.work {
            work.push(frame);
        }
    }

    #[inline]
    pub fn leave_frame(&mut self) {
        if let Some(work) = &mut self.work {
            work.frames.pop();
        }
    }
}

impl Tick<'_> {
    /// Says that the node `id` has finished one round of its children, so that the next round is new work.
    ///
    /// A hand-written loop calls this. Otherwise the next entry of a child is another attempt at the same
    /// work, in which a step that has succeeded is not run again. `id` must be the one that the node gives to
    /// [`Outline::node`](crate::Outline::node).
    #[inline]
    pub fn end_round(&mut self, id: &NodeId) {
        if self.run.work.is_some() {
            self.forget_below(id);
        }
    }

    /// Notes that the `shield` or `saga` `id` has succeeded while a halt waits for it. Its parent is not told.
    pub(crate) fn note_late_success(&mut self, id: &NodeId) {
        let finished_loop = self.run.tree().and_then(|tree| tree.loop_ended_by(id.index()));
        if let Some(work) = &mut self.run.work {
            work.finished_loop = finished_loop;
        }
    }

    /// Whether the round that the loop `id` has just ticked has done all its work, though a halt hides that.
    #[inline]
    pub(crate) fn has_round_finished_late(&mut self, id: &NodeId) -> bool {
        let work = self.run.work.as_mut();
        work.is_some_and(|work| work.finished_loop.take_if(|it| *it == id.index()).is_some())
    }

    /// Says that the `retry` `id` is about to make another attempt.
    #[inline(never)]
    pub(crate) fn begin_next_try(&self, id: &NodeId) {
        if let Some(region) = self.region_below(id) {
            self.run.shared().journal.await_attempt(region);
        }
    }

    /// Says that a try of the `retry` `id` has failed. It may have had an undo, in an arm of an `if`.
    #[inline(never)]
    pub(crate) fn end_failed_try(&self, id: &NodeId) {
        if let Some(region) = self.region_below(id) {
            self.run.end_failed_attempt(region);
        }
    }

    /// As [`end_round`](Self::end_round), for a round whose failure ends its loop.
    #[inline(never)]
    pub(crate) fn end_failed_round(&mut self, id: &NodeId) {
        let Some(region) = self.region_below(id) else { return };
        let journal = &self.run.shared().journal;
        // As new work, the next try would repeat the round's effects, and lose the signal or the mail that it has taken.
        let is_retried = self.run.tree().is_some_and(|tree| tree.is_inside_retry(id.index()));
        let has_begun =
            || journal.has_taken_message(region.clone()) || journal.has_acted_in(region.clone());
        if !(is_retried && has_begun()) {
            journal.end_failed_round(region);
            self.flags.has_failed_round = true;
        }
    }

    /// Ends a round of a loop that goes round on failure, and makes each round new work. The round that succeeds is the
    /// loop's work, so it is remembered for as long as the work around the loop.
    #[inline(never)]
    pub(crate) fn end_fresh_try(&self, id: &NodeId, status: Status) {
        let Some(round) = self.region_below(id) else { return };
        let journal = &self.run.shared().journal;
        if status == Status::Success {
            journal.keep_last_round(round, id.index());
        } else {
            journal.end_unsuccessful_round(round, id.index());
        }
    }

    #[inline(never)]
    fn forget_below(&self, id: &NodeId) {
        let Some(round) = self.region_below(id) else { return };
        let journal = &self.run.shared().journal;
        // The loop may be one of several ways to do a job.
        if self.run.tree().is_some_and(|tree| tree.is_in_choice(id.index())) {
            journal.note_acts_of_round(round.clone(), id.index());
        }
        journal.ask_about_halted_signals(round.clone(), |leaf| self.path_of(leaf));
        journal.end_work(round);
    }

    /// Says that a round or an item of the node `id` is over, and is remembered. Nothing comes back to a branch that a
    /// guard has halted in it.
    #[inline(never)]
    pub(crate) fn end_remembered_round(&self, id: &NodeId) {
        if let Some(round) = self.region_below(id) {
            self.run.shared().journal.ask_about_halted_signals(round, |leaf| self.path_of(leaf));
        }
    }

    /// Says that the loop `id`, whose rounds are remembered, has succeeded. An earlier attempt may have taken more signals.
    #[inline(never)]
    pub(crate) fn end_remembered_loop(&self, id: &NodeId) {
        if let Some(mut rounds) = self.region_below(id) {
            rounds.nodes.start = id.index();
            self.run
                .shared()
                .journal
                .ask_about_unreached_signals(rounds, |leaf| self.path_of(leaf));
        }
    }

    fn path_of(&self, leaf: u32) -> String {
        self.run.shared().path(self.run.within.as_deref(), leaf, &self.run.items)
    }

    /// Makes the next entry of one child of `id` new work.
    pub(crate) fn forget_child(&self, id: &NodeId, child: usize) {
        if let Some(region) = self.region_of_child(id, child) {
            self.run.shared().journal.end_work(region);
        }
    }

    /// The same, for a child whose effects have been undone. No undo gives a signal back, so the child keeps those.
    pub(crate) fn forget_undone_child(&self, id: &NodeId, child: usize) {
        if let Some(region) = self.region_of_child(id, child) {
            self.run.shared().journal.end_work_but_keep_signals(region);
        }
    }

    /// Says that these `children` of the `selector` or `catch` `id` have ended or been halted, and which of them has
    /// succeeded. Any but the first child may be an error handler.
    #[inline]
    pub(crate) fn end_fallbacks(
        &self,
        id: &NodeId,
        children: Range<usize>,
        succeeded: Option<usize>,
    ) {
        if self.run.work.is_some() && children.end > 1 {
            self.end_handlers(id, children, succeeded);
        }
    }

    #[inline(never)]
    fn end_handlers(&self, id: &NodeId, children: Range<usize>, succeeded: Option<usize>) {
        let Some(tree) = self.run.tree() else { return };
        for child in children.start.max(1)..children.end {
            if let Some(region) = self.region_of_child(id, child)
                && let Some(handler) = tree.handler(id.index(), region.nodes.clone())
            {
                let has_succeeded = succeeded == Some(child);
                let may_undo = |leaf| handler.may_undo(leaf, has_succeeded);
                let end = match (has_succeeded, handler.always_fails()) {
                    (true, _) => HandlerEnd::MayBeFallback,
                    (false, false) => HandlerEnd::Failure,
                    (false, true) => HandlerEnd::ForcedFailure,
                };
                self.run.shared().journal.end_handler(region, end, may_undo);
            }
        }
    }

    /// Says that the `force_failure` `id` has ended. In an arm of an `if` or a `match`, it is an error handler.
    #[inline(never)]
    pub(crate) fn end_clean_up(&self, id: &NodeId) {
        let is_handler = self.run.tree().is_some_and(|tree| tree.is_clean_up_in_arm(id.index()));
        if let Some(region) = self.region_below(id).filter(|_| is_handler) {
            self.run.shared().journal.end_handler(region, HandlerEnd::ForcedFailure, |_| true);
        }
    }

    /// Whether a branch of the race around the leaf `id` has a signal or mail that it has taken in this work.
    pub(crate) fn has_race_taken_message(&self, id: &NodeId) -> bool {
        let race = self.run.tree().and_then(|tree| tree.race_around(id.index()));
        let Some((nodes, work)) = race.zip(self.run.work.as_ref()) else { return false };
        let outer =
            work.frames.iter().take_while(|it| it.0 <= nodes.start || it.is_of_tree()).count();
        self.run.shared().journal.has_taken_message(Region { frames: &work.frames[..outer], nodes })
    }

    /// The name of a step below `id` that gave the result of an earlier attempt, if any did.
    pub(crate) fn reused_below(&self, id: &NodeId) -> Option<String> {
        self.run.shared.get()?.journal.reused_in(self.region_below(id)?)
    }

    /// Says that the reactive composite `id`, whose running child was `before`, has stopped at the child `now`,
    /// which came to `status`. Call it when the running child changes, after halting one that is displaced.
    ///
    /// A displaced child makes another attempt at the same work when it is entered again. A child that has
    /// ended by itself starts new work.
    #[inline]
    pub fn change_branch(
        &mut self,
        id: &NodeId,
        before: Option<usize>,
        now: usize,
        status: Status,
    ) {
        if let Some(displaced) = before.filter(|before| *before > now) {
            self.halted_child(id, displaced);
        }
        if self.run.work.is_some() {
            self.note_branch(id, before, now, status);
        }
    }

    #[inline(never)]
    fn note_branch(&self, id: &NodeId, before: Option<usize>, now: usize, status: Status) {
        let journal = &self.run.shared().journal;
        if let Some((before, branch)) =
            before.and_then(|it| Some((it, self.region_of_child(id, it)?)))
        {
            self.restart_loops_in(id, branch.clone());
            if before > now {
                if self.run.tree().is_some_and(|tree| tree.is_in_rounds(id.index())) {
                    journal.note_halted_branch(branch.clone());
                }
                journal.set_preempted(branch, id.index(), true);
            } else if status == Status::Running {
                journal.end_branch(branch);
            }
        }
        if let Some(branch) = self.region_of_child(id, now).filter(|_| status == Status::Running) {
            journal.set_preempted(branch, id.index(), false);
        }
    }

    pub(super) fn region_below(&self, id: &NodeId) -> Option<Region<'_>> {
        let frames = &self.run.work.as_ref()?.frames;
        Some(Region { frames, nodes: id.index() + 1..self.run.tree()?.get(id.index())?.end })
    }

    fn region_of_child(&self, id: &NodeId, child: usize) -> Option<Region<'_>> {
        let frames = &self.run.work.as_ref()?.frames;
        Some(Region { frames, nodes: self.run.tree()?.subtree_of_child(id.index(), child)? })
    }
}

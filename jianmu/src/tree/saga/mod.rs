//! `saga`: steps in order. If one fails, or the saga is halted, the finished steps are undone, the last one first.
//!
//! [`cut_short`] decides what becomes of the step that was under way.
//! A step that has been undone is new work when the saga is entered again, but gets the signals that it had taken.

mod cut_short;
pub(crate) mod progress;
mod requests;

use std::pin::Pin;

use pin_project_lite::pin_project;

use self::progress::{Interruption, Phase, SagaProgress};
use super::children::Children;
use crate::core::event::EventKind;
use crate::core::failure::{FailureKind, Reason};
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::lingering::LingeringKind;
use crate::journal::saga::Trace;
use crate::journal::undone_calls::UndoName;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tick::entry::Entry;
use crate::tick::kept_cause::KeptCause;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::LingeringSlot;

/// A wait for the host. It gives the request that has been answered, if any, and whether that was approved.
type HostWait = Pin<Box<dyn Future<Output = Option<(EventKind, bool)>> + Send>>;

pin_project! {
    /// A `saga`. Its children are its steps, each followed by its undo if it has one.
    pub struct Saga<U, C> {
        plan: Plan<U>,
        #[pin]
        children: C,
    }
}

/// All of a saga but its children.
struct Plan<U> {
    id: NodeId,
    /// For each child, whether it is an undo.
    are_undos: U,
    progress: SagaProgress,
    /// That of the present step, or of the request about an undo.
    entry: Entry,
    /// Where the saga is in the run's work, as of this tick.
    place: Vec<Frame>,
    cause: KeptCause,
    wait: Option<HostWait>,
    linger: LingeringSlot,
}

/// What one phase has come to.
enum Next {
    /// The phase has changed.
    GoOn,
    Wait,
    End(Status),
}

impl<U, C> Saga<U, C> {
    /// An idle one.
    pub fn new(are_undos: U, children: C) -> Self {
        let (id, progress, entry, place, cause, linger) = Default::default();
        Self {
            plan: Plan { id, are_undos, progress, entry, place, cause, wait: None, linger },
            children,
        }
    }
}

impl<U: AsRef<[bool]>> Plan<U> {
    fn is_undo(&self, child: usize) -> bool {
        self.are_undos.as_ref().get(child) == Some(&true)
    }

    fn enter(&mut self, phase: Phase) -> Next {
        self.progress.phase = phase;
        Next::GoOn
    }

    fn advance<S>(
        &mut self,
        mut children: Pin<&mut impl Children<S>>,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Next {
        let child = self.progress.child;
        let mut tick_child = |tick: &mut Tick<'_>| children.as_mut().tick_at(child, state, tick);
        match self.progress.phase {
            Phase::Idle | Phase::Forward if child >= self.are_undos.as_ref().len() => {
                self.succeed(tick)
            }
            Phase::Idle => {
                tick.restart_loops(&self.id);
                self.enter(Phase::Forward)
            }
            Phase::Forward if tick.is_stopping() => self.interrupt(tick),
            Phase::Forward => {
                let status = tick.unbeaten(|tick| self.tick_step(tick, tick_child));
                self.end_step(status, tick)
            }
            Phase::Finishing => {
                let (status, rests) = tick
                    .watch_rest(|tick| tick.undisturbed(|tick| self.tick_step(tick, tick_child)));
                if status == Status::Running && rests {
                    self.offer_to_give_up(tick)
                } else {
                    self.end_step(status, tick)
                }
            }
            Phase::StoppingStep(interruption) => {
                let nodes = tick.nodes_of_child(&self.id, child);
                if !tick.stop_nodes(nodes, |tick| self.tick_step(tick, &mut tick_child)) {
                    return Next::Wait;
                }
                children.halt_at(child, tick);
                tick.halted_child(&self.id, child);
                tick.flags.has_halted = true;
                self.enter(Phase::Settling(interruption))
            }
            Phase::Settling(interruption) => {
                tick.restart_loops(&self.id);
                self.settle(interruption, tick)
            }
            Phase::Undoing => {
                let undo = |tick: &mut Tick<'_>| tick.child(&self.id, child, tick_child);
                let status = tick.undisturbed(|tick| in_step(None, tick, undo));
                self.end_undo(status, tick)
            }
            Phase::AskingAboutStep | Phase::AskingAboutUndo => self.hear_host(tick),
            Phase::Over => Next::End(Status::Failure),
        }
    }

    fn tick_step(
        &mut self,
        tick: &mut Tick<'_>,
        tick_child: impl FnOnce(&mut Tick<'_>) -> Status,
    ) -> Status {
        let entry = self.entry.begin(&[], tick);
        in_step(Some(entry), tick, |tick| tick.child(&self.id, self.progress.child, tick_child))
    }

    fn end_step(&mut self, status: Status, tick: &mut Tick<'_>) -> Next {
        let was_finishing = self.progress.phase == Phase::Finishing;
        if status != Status::Running {
            self.wait = None;
        }
        match status {
            Status::Running => Next::Wait,
            Status::Failure => {
                if self.cause.get().is_none() {
                    self.cause.keep(tick);
                }
                let has_timed_out = tick.run.cause.reason.kind() == FailureKind::TimedOut;
                self.enter(Phase::Settling(Interruption::Failed { has_timed_out, was_finishing }))
            }
            Status::Success => {
                let journal = &tick.run.shared().journal;
                let is_open =
                    self.entry.get().is_none_or(|step| journal.finish_step(step, &self.place));
                let (next, count) = (self.progress.child + 1, self.are_undos.as_ref().len());
                let has_undo = self.is_undo(next);
                // A deploy may have moved a finished step ahead, where it is passed.
                if has_undo && is_open && !self.progress.undos.contains(&next) {
                    self.push_undo(tick);
                }
                self.entry.end(tick);
                if was_finishing && next < count {
                    return self.undo_next(tick);
                }
                self.progress.child = next + usize::from(has_undo);
                self.enter(Phase::Forward)
            }
        }
    }

    /// Notes that the present step is to be undone if the saga fails.
    fn push_undo(&mut self, tick: &Tick<'_>) {
        let step = self.progress.child;
        if let Some(entry) = self.entry.get() {
            let undo = self.name_of_undo(step, tick);
            tick.run.shared().journal.note_calls_to_undo(entry, &self.place, undo);
        }
        self.progress.undos.push(step + 1);
    }

    /// The journal's name for the undo of `step`, while that undo is not among the `undos`.
    fn name_of_undo<'t>(&self, step: usize, tick: &'t Tick<'_>) -> UndoName<'t> {
        let node = tick.nodes_of_child(&self.id, step).start;
        let name = tick.run.tree().and_then(|tree| tree.get(node)).map_or("", |it| &it.name);
        UndoName { earlier_undos: self.progress.undos.len(), step: name }
    }

    fn succeed(&mut self, tick: &mut Tick<'_>) -> Next {
        let outer = tick.run.work.as_ref().and_then(|work| work.saga_step);
        tick.run.shared().journal.keep_saga_effects(&self.place, outer);
        self.progress.undos.clear();
        Next::End(Status::Success)
    }

    fn traces(&self, tick: &Tick<'_>) -> Vec<Trace> {
        self.entry
            .get()
            .map(|entry| tick.run.shared().journal.traces(entry, &self.place))
            .unwrap_or_default()
    }

    /// Leaves the present step or undo, and turns to the last finished step that is not undone.
    fn undo_next(&mut self, tick: &mut Tick<'_>) -> Next {
        self.entry.end(tick);
        let Some(undo) = self.progress.undos.pop() else { return Next::End(Status::Failure) };
        self.progress.child = undo;
        self.enter(Phase::Undoing)
    }

    fn end_undo(&mut self, status: Status, tick: &mut Tick<'_>) -> Next {
        let undo = self.progress.child;
        let step = undo.saturating_sub(1);
        match status {
            Status::Running => Next::Wait,
            Status::Success => {
                let name = self.name_of_undo(step, tick);
                tick.run.shared().journal.note_calls_undone(&self.place, name);
                tick.forget_undone_child(&self.id, step);
                tick.forget_child(&self.id, undo);
                self.undo_next(tick)
            }
            Status::Failure => {
                tick.restart_loops(&self.id);
                self.ask_host(step, &super::catch::failure(tick).to_string(), tick);
                self.enter(Phase::AskingAboutUndo)
            }
        }
    }

    fn reset(&mut self, phase: Phase, tick: &mut Tick<'_>) {
        (self.progress.phase, self.progress.child, self.wait) = (phase, 0, None);
        self.progress.undos.clear();
        self.cause.clear();
        self.entry.end(tick);
        self.linger.end(tick.run);
    }
}

/// Ticks `work` as a part of the saga's step that has this entry, or of none.
fn in_step(
    entry: Option<u64>,
    tick: &mut Tick<'_>,
    work: impl FnOnce(&mut Tick<'_>) -> Status,
) -> Status {
    let set = |tick: &mut Tick<'_>, entry| {
        tick.run.work.as_mut().and_then(|work| std::mem::replace(&mut work.saga_step, entry))
    };
    let outer = set(tick, entry);
    let status = work(tick);
    set(tick, outer);
    status
}

impl<S, U: AsRef<[bool]> + Send + 'static, C: Children<S>> Node<S> for Saga<U, C> {
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let (plan, mut children) = (this.plan, this.children);
        // A branch that has just lost its race starts nothing that would have to be undone.
        if plan.progress.phase == Phase::Idle && tick.flags.is_beaten {
            return Status::Running;
        }
        tick.run.find_place(&plan.id, &mut plan.place);
        let mut status = loop {
            match plan.advance(children.as_mut(), state, tick) {
                Next::GoOn => {}
                Next::End(status) => break status,
                Next::Wait => {
                    plan.linger.begin(LingeringKind::Saga, &plan.id, tick.run);
                    return Status::Running;
                }
            }
        };
        if tick.is_stopping() {
            if status == Status::Success {
                tick.note_late_success(&plan.id);
            }
            plan.reset(Phase::Over, tick);
            return Status::Running;
        }
        if status == Status::Failure {
            status = match plan.cause.get() {
                Some(_) => plan.cause.fail(&plan.id, tick),
                // A deploy has taken away the node that was halting it.
                None => tick
                    .fail_for(&plan.id, Reason::error("it was halted, and has undone its steps")),
            };
        }
        plan.reset(Phase::Idle, tick);
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        let running = this.plan.progress.running_child();
        this.children.halt_where(&|child| Some(child) == running, tick);
        if this.plan.linger.end(tick.run) && !tick.is_unwinding() {
            this.plan.report_lost_undos(tick);
        }
        this.plan.reset(Phase::Idle, tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        let plan = this.plan;
        progress.value(&plan.id, &mut plan.progress);
        let SagaProgress { phase, child, undos } = &plan.progress;
        if *child > this.children.count().saturating_sub(1)
            || !undos.iter().all(|it| plan.is_undo(*it))
        {
            return progress.refuse(&plan.id, "", "it has no such child");
        }
        if !matches!(phase, Phase::Idle | Phase::Over) {
            plan.linger.begin(LingeringKind::Saga, &plan.id, progress.run);
        }
        plan.entry.persist(&plan.id, progress);
        plan.cause.persist(&plan.id, "failure", progress);
        if let Some(child) = plan.progress.running_child() {
            this.children.persist_at(child, progress);
        }
    }

    fn describe(&self, outline: &mut Outline) {
        let running = self.plan.progress.running_child();
        // It keeps records in the journal, and a halt finds it by the tree's description.
        let info = NodeInfo { uses_ctx: true, can_wait: true, ..NodeInfo::built_in("saga") };
        outline.node(info, &self.plan.id, |outline| {
            for child in 0..self.children.count() {
                if self.plan.is_undo(child) {
                    outline.undo_next();
                }
                outline.child(running == Some(child), |outline| {
                    self.children.describe_at(child, outline);
                });
            }
        });
    }
}

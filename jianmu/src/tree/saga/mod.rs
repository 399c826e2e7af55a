//! `saga`: steps in order. If one fails, or the saga is halted, the finished steps are undone, the last one first.
//!
//! The step that was under way decides what comes before that:
//!
//! - If an outcome in it is unknown, the saga waits until the host has settled that.
//! - If it has not acted, it is dropped.
//! - If it has acted and has an undo, it is brought to its end, and is then undone first.
//! - If it has acted, has no undo and is the last, it is brought to its end too. Then nothing is undone.
//! - If it has acted, and then fails, waits for what may never come or has a loop with no count, the host is asked.
//!
//! A step that has been undone is new work when the saga is entered again.

pub(crate) mod progress;

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use self::progress::{Interruption, Phase, SagaProgress};
use super::children::Children;
use crate::core::event::EventKind;
use crate::core::failure::{FailureKind, Reason};
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::saga::Trace;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tick::entry::Entry;
use crate::tick::kept_cause::KeptCause;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::{Linger, LingeringKind};

/// What the host is told of a step that cannot be brought to its end.
const UNFINISHED: &str = "the step has acted, and has not come to its end; `Approve` runs its undo now, without any \
    result that the step has not stored";
const UNHEARD: &str = "the step may have acted, and has not heard back; `Approve` sends it again under the same key, so \
    that it can end";

/// A wait for the host. It gives the request that has been answered, if any, and whether that was approved.
type HostWait = Pin<Box<dyn Future<Output = Option<(String, bool)>> + Send>>;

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
    linger: Linger,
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
            Phase::Idle => self.enter(Phase::Forward),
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
            Phase::Settling(interruption) => self.settle(interruption, tick),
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
                self.entry.end(tick);
                let (next, count) = (self.progress.child + 1, self.are_undos.as_ref().len());
                let has_undo = self.is_undo(next);
                // A deploy may have moved a finished step ahead, where it is passed.
                if has_undo && is_open && !self.progress.undos.contains(&next) {
                    self.progress.undos.push(next);
                }
                if was_finishing && next < count {
                    return self.undo_next(tick);
                }
                self.progress.child = next + usize::from(has_undo);
                self.enter(Phase::Forward)
            }
        }
    }

    fn succeed(&mut self, tick: &mut Tick<'_>) -> Next {
        let outer = tick.run.work.as_ref().and_then(|work| work.saga_step);
        tick.run.shared().journal.keep_deeds(&self.place, outer);
        self.progress.undos.clear();
        Next::End(Status::Success)
    }

    fn traces(&self, tick: &Tick<'_>) -> Vec<Trace> {
        self.entry
            .get()
            .map(|entry| tick.run.shared().journal.traces(entry, &self.place))
            .unwrap_or_default()
    }

    /// Whether the present step, if it has acted, must be brought to its end.
    ///
    /// A last step that calls several nodes is not, since a later one of them might wait for days.
    fn must_finish_step(&self, tick: &Tick<'_>) -> bool {
        let (child, Some(tree)) = (self.progress.child, tick.run.tree()) else { return false };
        let is_leaf = |id: &u32| tree.get(*id).is_some_and(|entry| entry.end == id + 1);
        self.is_undo(child + 1)
            || (self.is_at_last_child()
                && tick.nodes_of_child(&self.id, child).filter(is_leaf).count() == 1)
    }

    /// Whether the present step is not to be brought to its end: it has a loop that may act for ever, or a saga inside it
    /// whose undone steps it would do again.
    fn cannot_be_finished(&self, tick: &Tick<'_>) -> bool {
        let nodes = tick.nodes_of_child(&self.id, self.progress.child);
        let form =
            |id| tick.run.tree()?.get(id).filter(|it| !it.info.is_function).map(|it| it.info.kind);
        nodes.clone().any(|id| match form(id) {
            Some("while" | "repeat_forever" | "loop_until_success") => true,
            Some("saga") => id != nodes.start,
            _ => false,
        })
    }

    fn is_at_last_child(&self) -> bool {
        self.progress.child + 1 == self.are_undos.as_ref().len()
    }

    /// Acts on a halt that comes while a step runs.
    fn interrupt(&mut self, tick: &mut Tick<'_>) -> Next {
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
    fn settle(&mut self, interruption: Interruption, tick: &mut Tick<'_>) -> Next {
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
    fn can_only_try_again(&self, tick: &Tick<'_>) -> bool {
        !self.is_undo(self.progress.child + 1)
            || (self.traces(tick).contains(&Trace::Begun) && !self.cannot_be_finished(tick))
    }

    /// Lets the host end a wait of the step that is being brought to its end. The request goes if the step ends first.
    fn offer_to_give_up(&mut self, tick: &mut Tick<'_>) -> Next {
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
    fn leave_step(&mut self, is_to_be_undone: bool, tick: &mut Tick<'_>) -> Next {
        let undo = self.progress.child + 1;
        if is_to_be_undone && self.is_undo(undo) && !self.progress.undos.contains(&undo) {
            self.progress.undos.push(undo);
        }
        self.undo_next(tick)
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
                tick.forget_child(&self.id, step);
                tick.forget_child(&self.id, undo);
                self.undo_next(tick)
            }
            Status::Failure => {
                self.ask_host(step, &super::catch::failure(tick).to_string(), tick);
                self.enter(Phase::AskingAboutUndo)
            }
        }
    }

    /// The path and the name of a step.
    fn name_step(&self, step: usize, tick: &Tick<'_>) -> (String, String) {
        let id = tick.nodes_of_child(&self.id, step).start;
        let entry = tick.run.tree().and_then(|tree| tree.get(id));
        (tick.run.path_of(id), entry.map(|entry| entry.name.to_string()).unwrap_or_default())
    }

    fn ask_host(&mut self, step: usize, note: &str, tick: &Tick<'_>) {
        let entry = self.entry.begin(&[], tick);
        tick.run.shared().journal.ask_about_undo(entry, self.name_step(step, tick), note);
    }

    fn hear_host(&mut self, tick: &mut Tick<'_>) -> Next {
        let (shared, entry) = (tick.run.shared().clone(), self.entry.begin(&[], tick));
        let answer = async move { Some(shared.journal.answer_about_undo(entry).await) };
        let Poll::Ready(Some((request, is_approved))) = self.wait_for_host(answer, tick) else {
            return Next::Wait;
        };
        tick.run.emit(&self.id, || EventKind::Answered { request });
        match self.progress.phase {
            Phase::Finishing => self
                .enter(Phase::StoppingStep(Interruption::GivenUp { is_to_be_undone: is_approved })),
            Phase::AskingAboutStep if is_approved && self.can_only_try_again(tick) => {
                self.enter(Phase::Finishing)
            }
            Phase::AskingAboutStep => self.leave_step(is_approved, tick),
            _ if is_approved => self.enter(Phase::Undoing),
            _ => self.undo_next(tick),
        }
    }

    /// Polls the present wait, which is `wait` if there is none yet.
    fn wait_for_host(
        &mut self,
        wait: impl Future<Output = Option<(String, bool)>> + Send + 'static,
        tick: &mut Tick<'_>,
    ) -> Poll<Option<(String, bool)>> {
        let wait = self.wait.get_or_insert_with(|| Box::pin(wait));
        let polled = wait.as_mut().poll(&mut Context::from_waker(tick.run.waker()));
        if polled.is_ready() {
            self.wait = None;
        }
        tick.flags.is_held |= polled.is_pending();
        polled
    }

    fn reset(&mut self, phase: Phase, tick: &mut Tick<'_>) {
        (self.progress.phase, self.progress.child, self.wait) = (phase, 0, None);
        self.progress.undos.clear();
        self.cause.clear();
        self.entry.end(tick);
        self.linger.end(tick.run);
    }

    /// Tells the host of the steps that a halt which did not wait leaves as they are.
    fn report_lost_undos(&self, tick: &Tick<'_>) {
        let SagaProgress { child, undos, .. } = &self.progress;
        let undos = undos.iter().chain(Some(child).filter(|child| self.is_undo(**child)));
        let steps = Vec::from_iter(undos.map(|undo| self.name_step(undo - 1, tick).1));
        let shared = tick.run.shared();
        if !steps.is_empty() && !shared.is_abandoned.load(std::sync::atomic::Ordering::Acquire) {
            let note = format!(
                "the saga was halted by a node that did not wait for it, so it has not undone `{}`",
                steps.join("` and `")
            );
            shared.journal.report_lost_undos(tick.run.path(&self.id), &note);
        }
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
        let info = NodeInfo { uses_ctx: true, can_wait: true, ..NodeInfo::new("saga") };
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

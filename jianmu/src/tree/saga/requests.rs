//! What a saga asks of the host, and what it does with the answers.

use std::task::{Context, Poll};

use super::progress::{Interruption, Phase, SagaProgress};
use super::{Next, Plan};
use crate::core::event::EventKind;
use crate::tick::Tick;

impl<U: AsRef<[bool]>> Plan<U> {
    /// The path and the name of a step.
    fn name_step(&self, step: usize, tick: &Tick<'_>) -> (String, String) {
        let id = tick.nodes_of_child(&self.id, step).start;
        let entry = tick.run.tree().and_then(|tree| tree.get(id));
        (tick.run.path_of(id), entry.map(|entry| entry.name.to_string()).unwrap_or_default())
    }

    pub(super) fn ask_host(&mut self, step: usize, note: &str, tick: &Tick<'_>) {
        let entry = self.entry.begin(&[], tick);
        tick.run.shared().journal.ask_about_undo(entry, self.name_step(step, tick), note);
    }

    pub(super) fn hear_host(&mut self, tick: &mut Tick<'_>) -> Next {
        let (shared, entry) = (tick.run.shared().clone(), self.entry.begin(&[], tick));
        let answer = async move { Some(shared.journal.answer_about_undo(entry).await) };
        let Poll::Ready(Some((event, is_approved))) = self.wait_for_host(answer, tick) else {
            return Next::Wait;
        };
        tick.run.emit(&self.id, || event);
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
    pub(super) fn wait_for_host(
        &mut self,
        wait: impl Future<Output = Option<(EventKind, bool)>> + Send + 'static,
        tick: &mut Tick<'_>,
    ) -> Poll<Option<(EventKind, bool)>> {
        let wait = self.wait.get_or_insert_with(|| Box::pin(wait));
        let polled = wait.as_mut().poll(&mut Context::from_waker(tick.run.waker()));
        if polled.is_ready() {
            self.wait = None;
        }
        tick.flags.is_held |= polled.is_pending();
        polled
    }

    /// Tells the host of the steps that a halt which did not wait leaves as they are.
    pub(super) fn report_lost_undos(&self, tick: &Tick<'_>) {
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

//! A run under a supervisor: its panics are failures, and its failed work is remembered for another attempt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;

use super::runner::Runner;
use crate::carry::counters::{OuterAttempts, loops_of};
use crate::core::failure::{Cause, Reason};
use crate::core::outline::Outline;
use crate::core::state::State;
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tick::progress::Progress;

/// Stands around the root. It is not described, so the tree's paths stay as they are.
struct Supervised<S>(BoxNode<S>);

impl<S: 'static> Node<S> for Supervised<S> {
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let root = &mut self.get_mut().0;
        let ticked = catch_unwind(AssertUnwindSafe(|| root.tick_unwatched(state, tick)));
        let status = ticked.unwrap_or_else(|panic| {
            if !std::mem::take(&mut tick.run.has_panic_site) {
                tick.run.cause = Cause::default();
            }
            tick.run.cause.reason = Reason::panic(&*panic);
            tick.run.cause.explained = true;
            tick.run.return_to_root();
            let mut unwinding = Tick::new(tick.run, None);
            unwinding.flags.is_unwinding = true;
            Pin::new(&mut *root).halt(&mut unwinding);
            tick.run.note_halt();
            Status::Failure
        });
        if tick.flags.has_failed_round {
            tick.run.shared().journal.settle_failed_rounds(status == Status::Failure);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.get_mut().0).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        self.0.describe(outline);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        Pin::new(&mut self.get_mut().0).persist(progress);
    }
}

/// Holds the root's place for a moment.
struct Vacant;

impl<S> Node<S> for Vacant {
    fn tick(self: Pin<&mut Self>, _: &mut S, _: &mut Tick<'_>) -> Status {
        Status::Failure
    }

    fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}
}

impl<S: State> Runner<S> {
    /// Puts it under a supervisor.
    pub(crate) fn supervise(&mut self) {
        if let Some(mut work) = self.tree.run.work.take() {
            work.loops = loops_of(self.description(), OuterAttempts::Possible);
            self.tree.run.work = Some(work);
        }
        let root = std::mem::replace(&mut self.tree.root, Vacant.boxed());
        self.tree.root = Supervised(root).boxed();
        let counted = self.tree.run.work.iter().flat_map(|work| &work.loops.counted);
        let replayed = counted.filter(|it| it.starts_over_with_tree).map(|it| it.id).collect();
        self.tree.run.shared().journal.supervise(replayed);
    }
}

//! Stopping a whole run: for a cancel, a limit or a restart. A `shield` or a `saga` in the tree is waited for.

use std::any::Any;
use std::pin::Pin;

use super::runner::Runner;
use crate::core::failure::Reason;
use crate::core::state::State;
use crate::core::status::Status;
use crate::tick::TickFlags;
use crate::tick::node::Node;
use crate::tick::stopping::RunStop;

/// The name of the journal's note of the [`RunStop`].
const STOPPING: &str = "/stopping";

impl<S: State> Runner<S> {
    #[inline(always)]
    pub(super) fn run_stop(&self) -> Option<RunStop> {
        self.tree.run.work.as_ref()?.run_stop
    }

    /// Stops the run, unless a node lingers: then the next ticks do. Gives the run's status, if it has ended.
    pub(super) fn begin_stop(&mut self, stop: RunStop) -> Option<Status> {
        if !(self.tree.is_running() && self.tree.run.has_lingering()) {
            return self.end_stop(stop);
        }
        if stop == RunStop::Cancel {
            self.set_stored_pause(false);
        }
        self.set_run_stop(Some(stop));
        None
    }

    /// Says whether the tree can be halted now. If not, its next ticks only let its shields and sagas end.
    pub(crate) fn wind_down(&mut self) -> bool {
        let lingers = self.tree.is_running() && self.tree.run.has_lingering();
        if lingers && self.run_stop().is_none() {
            self.set_run_stop(Some(RunStop::Preemption));
            self.tree.run.shared().waker.wake_by_ref();
        }
        !lingers
    }

    fn end_stop(&mut self, stop: RunStop) -> Option<Status> {
        let reason = match stop {
            RunStop::Cancel => Reason::Cancelled,
            RunStop::TickLimit(ticks) => Reason::TickLimit(ticks),
            RunStop::TimeLimit(limit) => Reason::TimedOut(limit),
            RunStop::Preemption => return Some(Status::Running),
            RunStop::Restart => {
                self.start_afresh();
                return None;
            }
        };
        Some(self.stop(reason))
    }

    pub(super) fn set_run_stop(&mut self, stop: Option<RunStop>) {
        let Some(work) = self.tree.run.work.as_mut().filter(|it| it.run_stop != stop) else {
            return;
        };
        work.run_stop = stop;
        let journal = &self.tree.run.shared().journal;
        match stop {
            Some(stop) => journal.set_note(STOPPING.to_owned(), &stop),
            None => journal.remove_note(STOPPING),
        }
    }

    pub(super) fn restore_run_stop(&mut self) {
        let stop = self.tree.run.shared().journal.note(STOPPING);
        if stop.is_some() {
            // A deploy may have taken away the last node that needs it.
            self.tree.run.work.get_or_insert_default().run_stop = stop;
        }
    }

    /// A tick of a run that is being stopped. Gives `None` once it has been restarted.
    #[cold]
    pub(super) fn tick_stopping(
        &mut self,
        stop: RunStop,
        world: Option<&mut dyn Any>,
    ) -> Option<(Status, TickFlags)> {
        let mut can_halt = false;
        let (_, flags) = self.tree.tick(&mut self.state, world, |root, state, tick| {
            can_halt = tick.stop_branch(0, |tick| Pin::new(root).tick(state, tick));
            Status::Running
        });
        if !can_halt {
            return Some((Status::Running, flags));
        }
        Some((
            self.end_stop(stop)?,
            TickFlags { has_changed: flags.has_changed, ..TickFlags::default() },
        ))
    }
}

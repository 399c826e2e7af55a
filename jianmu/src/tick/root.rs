//! The root of a tree, with all that it keeps from tick to tick.

use std::any::Any;
use std::pin::Pin;
use std::time::Duration;

use super::node::{BoxNode, Node};
use super::{RunState, Tick, TickFlags};
use crate::core::clock::Time;
use crate::core::status::Status;

/// The tree and its progress. It is apart from the state so that it can halt when dropped.
pub(crate) struct RootTree<S: 'static> {
    pub root: BoxNode<S>,
    pub run: RunState,
}

impl<S> RootTree<S> {
    pub fn is_running(&self) -> bool {
        self.run.status == Some(Status::Running)
    }

    /// One tick, which `tick_root` makes. A runner's own tree and a tree inside a leaf both go through here.
    #[inline(always)]
    pub fn tick(
        &mut self,
        state: &mut S,
        world: Option<&mut dyn Any>,
        tick_root: impl FnOnce(&mut BoxNode<S>, &mut S, &mut Tick<'_>) -> Status,
    ) -> (Status, TickFlags) {
        // The items that are left alone do not ask for their timers again.
        if !self.run.is_narrow {
            self.run.wake_at = None;
        }
        let mut tick = Tick::new(&mut self.run, world.map(|world| &mut *world as &mut dyn Any));
        let status = tick_root(&mut self.root, state, &mut tick);
        tick.count_writes();
        (status, tick.flags)
    }

    /// How long until its next timer is due.
    pub fn next_timer(&mut self) -> Option<Duration> {
        let due = self.run.wake_at.filter(|_| self.is_running())?;
        Some(due.saturating_sub(self.run.time.now()))
    }

    /// How long it can be left alone after a tick that gave `flags`, if nothing wakes it sooner. `limit` is the
    /// time that is left of its runner's own timeout.
    pub fn nap(
        &mut self,
        flags: TickFlags,
        frame: Duration,
        limit: Option<Duration>,
    ) -> Option<Duration> {
        if !self.is_running() || flags.wants_tick() {
            return self.is_running().then_some(Duration::ZERO);
        }
        let timer = self.next_timer().into_iter().chain(limit).min();
        // The host's clock may jump at any moment, so its timers are polled.
        let polls = flags.is_polling || (timer.is_some() && matches!(self.run.time, Time::Host(_)));
        timer.into_iter().chain(polls.then_some(frame)).min()
    }

    /// Says that a stored run is about to be halted in memory alone.
    pub fn abandon(&self) {
        if let Some(shared) = self.run.shared.get().filter(|shared| shared.journal.is_attached()) {
            shared.is_abandoned.store(true, std::sync::atomic::Ordering::Release);
        }
    }

    pub fn halt(&mut self, unwinding: bool) {
        if self.is_running() || unwinding {
            self.run.status = None;
            self.run.return_to_root();
            let mut tick = Tick::new(&mut self.run, None);
            tick.flags.is_unwinding = unwinding;
            Pin::new(&mut self.root).halt(&mut tick);
            self.run.note_halt();
        }
    }
}

impl<S> Drop for RootTree<S> {
    fn drop(&mut self) {
        if self.run.within.is_none() {
            self.abandon();
        }
        self.halt(false);
    }
}

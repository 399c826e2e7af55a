//! One tick of a runner: resets, orders, the tree, and then the store.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use super::outcome::Outcome;
use super::runner::Runner;
use crate::core::event::EventKind;
use crate::core::failure::Reason;
use crate::core::outline::NodeId;
use crate::core::state::{Scope, State};
use crate::core::status::Status;
use crate::core::store_error::StoreError;
use crate::journal::shared::Shared;
use crate::tick::node::{BoxNode, Node};
use crate::tick::stopping::RunStop;
use crate::tick::unwind::is_missing_runtime;
use crate::tick::watch::spans::{is_traced, may_trace};
use crate::tick::{Tick, TickFlags};

pub(super) type Panic = Box<dyn Any + Send>;

impl<S: State> Runner<S> {
    /// Whether nothing but the tree has a part in a tick.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.attachment.is_none()
            && self.tree.run.watch.is_none()
            && self.run_stop().is_none()
            && !may_trace()
            && self.controls.get().is_none_or(|controls| !controls.has_orders())
    }

    /// As `step`, but the flags are never read: a wide read of bytes that have just been written stalls the CPU.
    #[inline]
    pub(super) fn tick_for_host(&mut self, world: Option<&mut dyn Any>) -> Status {
        let advance = || match self.is_plain() {
            true => {
                self.reset_keys();
                self.tick_tree(world, BoxNode::tick_unwatched).0
            }
            false => self.advance_with_care(world).0,
        };
        catch_unwind(AssertUnwindSafe(advance)).unwrap_or_else(|panic| {
            self.recover(panic).unwrap_or_else(|panic| resume_unwind(panic)).0
        })
    }

    /// One tick. After a panic the tree is halted, and the cause is the node that panicked.
    pub(super) fn step(&mut self) -> Result<(Status, TickFlags), Panic> {
        catch_unwind(AssertUnwindSafe(|| self.advance_with_care(None)))
            .or_else(|panic| self.recover(panic))
    }

    #[inline(never)]
    fn advance_with_care(&mut self, world: Option<&mut dyn Any>) -> (Status, TickFlags) {
        if self.tree.run.watch.is_none() && is_traced() {
            self.description();
            self.tree.run.watch();
        }
        let is_fresh = !self.tree.is_running();
        let (status, flags) = match self.attachment {
            None => self.advance(world),
            Some(_) => self.advance_attached(world),
        };
        if self.tree.run.watch.is_some() {
            self.publish(flags, is_fresh);
        }
        (status, flags)
    }

    /// A tick, unless a handle has paused or cancelled the run.
    fn advance(&mut self, mut world: Option<&mut dyn Any>) -> (Status, TickFlags) {
        if self.tree.run.shared.get().is_some_and(|it| it.take_has_arrivals()) {
            self.sort_arrivals();
        }
        let controls = self.controls.get().filter(|controls| controls.has_orders()).cloned();
        if let Some(controls) = &controls {
            let is_paused = controls.is_paused();
            controls.count_pause(is_paused, || self.tree.run.time.now());
            if let Some(attachment) = &mut self.attachment {
                // A handle in this process ends a stored pause too.
                attachment.inbox.is_paused &= is_paused;
            }
            if is_paused {
                return (Status::Running, self.stand_still());
            }
            if matches!(self.tree.run.status, Some(Status::Success | Status::Failure)) {
                controls.drop_cancel();
            }
        }
        self.reset_keys();
        if controls.is_some()
            && self.apply_orders()
            && let Some(status) = self.begin_stop(RunStop::Cancel)
        {
            return (status, TickFlags::default());
        }
        if let Some(stop) = self.run_stop() {
            let lent = world.as_mut().map(|world| &mut **world as &mut dyn Any);
            if let Some(ticked) = self.tick_stopping(stop, lent) {
                return ticked;
            }
            self.reset_keys();
        }
        let (status, mut flags) =
            self.tick_tree(world, |root, state, tick| Pin::new(root).tick(state, tick));
        let has_moved =
            flags.has_changed || flags.has_moved || flags.needs_another_tick || flags.is_polling;
        if let Some(controls) = controls.filter(|_| has_moved || status != Status::Running) {
            // A paused run does not suspend.
            if controls.end_step() {
                flags.is_busy = true;
                controls.count_pause(true, || self.tree.run.time.now());
            }
        }
        (status, flags)
    }

    /// In place of a tick, waits for a wake-up.
    fn stand_still(&mut self) -> TickFlags {
        self.tree.run.wake_at = None;
        TickFlags { is_busy: true, ..TickFlags::default() }
    }

    /// A tick of a stored run, once no time limit can withdraw a request that the store has an answer to.
    fn advance_after_last_look(
        &mut self,
        world: Option<&mut dyn Any>,
        shared: &Shared,
    ) -> TickFlags {
        let is_needed =
            self.next_timer() == Some(Duration::ZERO) && shared.journal.has_expired_requests();
        let Some(attachment) = &mut self.attachment else { return TickFlags::default() };
        let Poll::Ready(has_found_answer) = attachment.last_look(is_needed, shared) else {
            return self.stand_still();
        };
        let run = &mut self.tree.run;
        if let Some(last_tick) = attachment.last_tick.filter(|_| has_found_answer) {
            // The run could not act on the answer, so its timeouts do not count that time.
            shared.add_paused_time(run.time.now().saturating_sub(last_tick));
        }
        // A tick that passes over items relies on the timers of the last one, which `stand_still` drops.
        run.is_narrow &= run.wake_at.is_some() || !shared.journal.has_open_requests();
        let flags = self.advance(world).1;
        if let Some(attachment) = &mut self.attachment {
            attachment.last_tick =
                shared.journal.has_open_requests().then(|| self.tree.run.time.now());
        }
        flags
    }

    #[inline]
    fn reset_keys(&mut self) {
        if !self.tree.is_running() {
            self.state.__reset(Scope::Run);
        }
        self.state.__reset(Scope::Step);
        if S::__HAS_CALL_KEYS && self.take_call_reset() {
            self.state.__reset(Scope::Call);
        }
    }

    #[inline(always)]
    fn tick_tree(
        &mut self,
        world: Option<&mut dyn Any>,
        tick_root: impl FnOnce(&mut BoxNode<S>, &mut S, &mut Tick<'_>) -> Status,
    ) -> (Status, TickFlags) {
        let (status, flags) = self.tree.tick(&mut self.state, world, tick_root);
        self.settle(status);
        (status, flags)
    }

    /// A run is `Running` until its end is stored, and is not ticked again after that.
    fn advance_attached(&mut self, world: Option<&mut dyn Any>) -> (Status, TickFlags) {
        let shared = self.tree.run.shared().clone();
        let can_tick = self.attachment.as_mut().is_some_and(|attachment| {
            attachment.receive(&shared);
            attachment.error().is_none() && !attachment.has_finished()
        });
        let flags = if can_tick {
            self.advance_after_last_look(world, &shared)
        } else {
            self.apply_orders();
            TickFlags::default()
        };
        let is_paused = self.is_paused();
        let Some(attachment) = &mut self.attachment else { return (Status::Running, flags) };
        attachment.send(&self.state, &mut self.tree, flags, is_paused);
        let status = match (attachment.error().cloned(), attachment.outcome()) {
            (Some(error), _) => {
                self.tree.abandon();
                self.stop(Reason::error(error))
            }
            (None, Some(Outcome::Succeeded)) if attachment.is_settled() => Status::Success,
            (None, Some(_)) if attachment.is_settled() => Status::Failure,
            _ => Status::Running,
        };
        (status, flags)
    }

    #[inline]
    fn settle(&mut self, status: Status) {
        self.tree.run.status = Some(status);
        if status != Status::Running && self.tree.run.shared.get().is_some() {
            self.finish(status);
        }
    }

    #[inline(never)]
    fn finish(&mut self, status: Status) {
        let journal = &self.tree.run.shared().journal;
        let has_failed =
            status == Status::Failure && !matches!(self.tree.run.cause.reason, Reason::Cancelled);
        journal.leave_handover();
        // A supervisor may give the same work another attempt.
        if !(has_failed && journal.is_supervised()) {
            journal.clear();
        }
        let is_cancelled = status == Status::Failure && !has_failed;
        self.tree.run.emit(&NodeId::new(), || EventKind::RunFinished { status, is_cancelled });
        let outcome = self.attachment.is_some().then(|| self.outcome(status));
        if let Some((attachment, outcome)) = self.attachment.as_mut().zip(outcome) {
            attachment.finish(outcome, self.tree.run.time.wall());
            self.tree.run.shared().is_restarted.store(false, Ordering::Release);
        }
    }

    /// How a tree that has just come to `status` ended.
    pub(super) fn outcome(&self, status: Status) -> Outcome {
        match (status, &self.tree.run.cause.reason) {
            (Status::Success, _) => Outcome::Succeeded,
            (_, Reason::Cancelled) => Outcome::Cancelled,
            _ => Outcome::Failed(self.last_cause()),
        }
    }

    /// Halts the tree, and fails the run at its root.
    pub(super) fn stop(&mut self, reason: Reason) -> Status {
        self.set_run_stop(None);
        self.tree.halt(false);
        let status = Tick::new(&mut self.tree.run, None).fail_for(&NodeId::new(), reason);
        self.settle(status);
        status
    }

    #[cold]
    fn recover(&mut self, panic: Panic) -> Result<(Status, TickFlags), Panic> {
        if !std::mem::take(&mut self.tree.run.has_panic_site) {
            self.tree.run.cause = Default::default();
        }
        self.tree.run.cause.reason = Reason::panic(&*panic);
        // Storing the halted tree would make a resume start from the top, and repeat its effects.
        self.tree.abandon();
        let run = self.tree.run.shared().journal.run_id().unwrap_or_default().to_owned();
        self.attachment
            .iter_mut()
            .for_each(|attachment| attachment.abandon(StoreError::Lost(run.clone())));
        self.set_run_stop(None);
        self.tree.halt(true);
        if !is_missing_runtime(&*panic) {
            self.tree.run.shared().journal.clear();
            return Err(panic);
        }
        self.tree.run.cause.reason = Reason::NoRuntime;
        self.settle(Status::Failure);
        Ok((Status::Failure, TickFlags::default()))
    }

    fn take_call_reset(&self) -> bool {
        self.tree
            .run
            .shared()
            .call_reset
            .get()
            .is_some_and(|due| due.swap(false, Ordering::Relaxed))
    }

    /// Applies the handles' updates, and says whether one cancelled the run.
    #[cold]
    pub(super) fn apply_orders(&mut self) -> bool {
        let orders = self.controls.get().map(|controls| controls.take()).unwrap_or_default();
        for update in orders.updates {
            update(self.state_mut());
        }
        orders.cancel
    }
}

//! The owner of a tree and its state: one tick at a time.

use std::any::{Any, TypeId};
use std::cell::OnceCell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::clock::{Clock, Time};
use super::description::{Description, NodeDescription};
use super::drive::Limits;
use super::event::{EventKind, Events};
use super::failure::{Failure, Reason};
use super::handle::{Handle, Mailbox};
use super::lock;
use super::node::{BoxNode, Node, Status};
use super::outline::{NodeId, Outline};
use super::state::{Scope, State};
use super::tick::{Flags, RunState, Tick};
use super::unwind::is_missing_runtime;

pub(super) type Panic = Box<dyn Any + Send>;

/// Runs a tree over a state.
///
/// ```
/// use jianmu::prelude::*;
///
/// #[derive(State, Default)]
/// struct Counter { count: u32 }
///
/// #[node]
/// fn add(count: &mut u32) { *count += 1; }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::RunError> {
/// let tree = tree! { <Counter> repeat(3) { add(&mut count) } };
/// let mut runner = Runner::new(tree, Counter::default());
/// assert!(matches!(runner.run().await?, Outcome::Succeeded));
/// assert_eq!(runner.state().count, 3);
/// # Ok(()) }
/// ```
pub struct Runner<S: 'static> {
    pub(super) state: S,
    pub(super) tree: Planted<S>,
    mailbox: OnceCell<Arc<Mailbox<S>>>,
    pub(super) limits: Option<Box<Limits>>,
}

/// The tree and its progress. It is apart from the state so that it can halt when dropped.
pub(super) struct Planted<S: 'static> {
    root: BoxNode<S>,
    pub run: RunState,
    /// What the last tick came to; `None` before the first, and after a halt.
    pub status: Option<Status>,
}

impl<S> Planted<S> {
    pub fn is_running(&self) -> bool {
        self.status == Some(Status::Running)
    }

    fn halt(&mut self, unwinding: bool) {
        if self.is_running() || unwinding {
            self.status = None;
            self.run.items.clear();
            let mut tick = Tick::new(&mut self.run, None);
            tick.flags.unwinding = unwinding;
            Pin::new(&mut self.root).halt(&mut tick);
        }
    }
}

impl<S> Drop for Planted<S> {
    fn drop(&mut self) {
        self.halt(false);
    }
}

impl<S: State> Runner<S> {
    /// A runner that has not started.
    pub fn new(tree: impl Node<S>, state: S) -> Self {
        let root = tree.boxed();
        let uses_ctx = Outline::number(0, |outline| root.describe(outline));
        let tree = Planted { root, run: RunState::default(), status: None };
        let runner = Self { state, tree, mailbox: OnceCell::new(), limits: None };
        if uses_ctx {
            runner.description();
        }
        if S::HAS_CALL_KEYS {
            runner.tree.run.shared().call_reset.get_or_init(Default::default);
        }
        runner
    }

    /// Makes timers follow `clock` instead of Tokio's time.
    #[must_use]
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.tree.run.time = Time::Host(Box::new(clock));
        self
    }

    /// Lets nodes and tools reach `value` through [`Ctx::extension`](crate::Ctx::extension). It
    /// replaces an earlier value of the same type.
    #[must_use]
    pub fn extension<T: Any + Send + Sync>(self, value: T) -> Self {
        lock(&self.tree.run.shared().extensions).insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// Sets how often [`run`](Self::run) ticks a tree that only polls. The default is 60 times a
    /// second; 0 means 1. Wake-ups are not held back by it.
    #[must_use]
    pub fn max_fps(mut self, ticks_per_second: u32) -> Self {
        self.limits.get_or_insert_default().frame =
            Duration::from_secs(1) / ticks_per_second.max(1);
        self
    }

    /// Makes a call of [`run`](Self::run) halt the tree and fail if it is still running after this
    /// many ticks.
    #[must_use]
    pub fn max_ticks(mut self, ticks: u64) -> Self {
        self.limits.get_or_insert_default().ticks = Some(ticks);
        self
    }

    /// Makes a call of [`run`](Self::run) halt the tree and fail if it is still running after this
    /// long.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.limits.get_or_insert_default().time = Some(limit);
        self
    }

    /// The state.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The state, to change between ticks.
    pub fn state_mut(&mut self) -> &mut S {
        &mut self.state
    }

    /// Halts the tree and gives up the state, with any updates that handles have sent.
    pub fn into_state(mut self) -> S {
        self.read_mail();
        self.state
    }

    /// A handle that updates the state or cancels the run from elsewhere.
    pub fn handle(&self) -> Handle<S> {
        self.mailbox.get_or_init(|| Mailbox::new(self.tree.run.shared().waker.clone())).handle()
    }

    /// A reader of all that happens from now on.
    pub fn events(&self) -> Events {
        self.description();
        self.tree.run.shared().events.subscribe()
    }

    /// Ticks the tree once. It needs no Tokio runtime unless a node does.
    ///
    /// A finished tree starts afresh, with its state kept. After `Failure`, see
    /// [`failure`](Self::failure).
    ///
    /// # Panics
    ///
    /// If a node panics, the tree is halted and the panic carries on.
    #[inline]
    pub fn tick(&mut self) -> Status {
        self.tick_for_host(None)
    }

    /// Ticks the tree once, lending `world` to sync nodes that have a `#[world]` parameter.
    ///
    /// # Panics
    ///
    /// As [`tick`](Self::tick).
    #[inline]
    pub fn tick_with<W: Any>(&mut self, world: &mut W) -> Status {
        self.tick_for_host(Some(world))
    }

    /// Halts the tree if it is running. The next tick starts a new run, with the state kept.
    pub fn restart(&mut self) {
        self.tree.halt(false);
        self.tree.status = None;
    }

    /// Where and why the tree failed, if its last tick came to `Failure`.
    pub fn failure(&self) -> Option<Failure> {
        (self.tree.status == Some(Status::Failure)).then(|| self.last_cause())
    }

    /// The paths of the deepest running nodes, left to right.
    pub fn running(&self) -> Vec<String> {
        match self.tree.is_running() {
            true => {
                Outline::list_running(|outline| self.tree.root.describe(outline)).running_tips()
            }
            false => Vec::new(),
        }
    }

    /// Every node of the tree, depth first.
    pub fn describe(&self) -> Vec<NodeDescription> {
        Outline::describe(self.tree.is_running(), |outline| self.tree.root.describe(outline))
            .nodes()
    }

    pub(super) fn description(&self) -> &Description {
        let describe = || Outline::describe(false, |outline| self.tree.root.describe(outline));
        self.tree.run.shared().tree.get_or_init(describe)
    }

    pub(super) fn last_cause(&self) -> Failure {
        self.tree.run.cause.to_failure(self.description())
    }

    #[inline]
    fn tick_for_host(&mut self, world: Option<&mut dyn Any>) -> Status {
        match self.step(world) {
            Ok((status, _)) => status,
            Err(panic) => resume_unwind(panic),
        }
    }

    /// One tick. After a panic the tree is halted, and the cause is the node that panicked.
    #[inline]
    pub(super) fn step(&mut self, world: Option<&mut dyn Any>) -> Result<(Status, Flags), Panic> {
        match catch_unwind(AssertUnwindSafe(|| self.advance(world))) {
            Ok(stepped) => Ok(stepped),
            Err(panic) => self.recover(panic),
        }
    }

    #[inline]
    fn advance(&mut self, world: Option<&mut dyn Any>) -> (Status, Flags) {
        if !self.tree.is_running() {
            self.state.reset(Scope::Run);
        }
        self.state.reset(Scope::Step);
        if S::HAS_CALL_KEYS && self.take_call_reset() {
            self.state.reset(Scope::Call);
        }
        if self.mailbox.get().is_some_and(|mailbox| mailbox.has_mail()) && self.read_mail() {
            return (self.stop(Reason::Cancelled), Flags::default());
        }
        let mut tick =
            Tick::new(&mut self.tree.run, world.map(|world| &mut *world as &mut dyn Any));
        let status = Pin::new(&mut self.tree.root).tick(&mut self.state, &mut tick);
        let flags = tick.flags;
        self.settle(status);
        (status, flags)
    }

    #[inline]
    fn settle(&mut self, status: Status) {
        self.tree.status = Some(status);
        if let Some(shared) = self.tree.run.shared.get().filter(|_| status != Status::Running) {
            shared.emit(0, &[], || EventKind::RunFinished { status });
        }
    }

    /// Halts the tree, and fails the run at its root.
    pub(super) fn stop(&mut self, reason: Reason) -> Status {
        self.tree.halt(false);
        let status = Tick::new(&mut self.tree.run, None).fail_for(&NodeId::new(), reason);
        self.settle(status);
        status
    }

    #[cold]
    fn recover(&mut self, panic: Panic) -> Result<(Status, Flags), Panic> {
        if !std::mem::take(&mut self.tree.run.blamed) {
            self.tree.run.cause = Default::default();
        }
        self.tree.halt(true);
        if !is_missing_runtime(&*panic) {
            return Err(panic);
        }
        self.tree.run.cause.reason = Reason::NoRuntime;
        self.settle(Status::Failure);
        Ok((Status::Failure, Flags::default()))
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
    fn read_mail(&mut self) -> bool {
        let mail = self.mailbox.get().map(|mailbox| mailbox.take()).unwrap_or_default();
        for update in mail.updates {
            update(&mut self.state);
        }
        mail.cancel
    }
}

impl<S: fmt::Debug> fmt::Debug for Runner<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut runner = f.debug_struct("Runner");
        runner
            .field("state", &self.state)
            .field("status", &self.tree.status)
            .finish_non_exhaustive()
    }
}

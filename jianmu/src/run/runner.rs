//! The owner of a tree and its state: one tick at a time.

use std::any::Any;
use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::attachment::Attachment;
use super::drive::Options;
use super::handle::{Controls, Handle};
use crate::carry::counters::{OuterAttempts, loops_of};
use crate::carry::migration::Migration;
use crate::core::clock::{Clock, Time};
use crate::core::description::Description;
use crate::core::description::nodes::TreeDescription;
use crate::core::description::status::NodeStatus;
use crate::core::failure::Failure;
use crate::core::hub::{Events, Hub};
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;
use crate::journal::work::Region;
use crate::tick::work::Work;

use super::outcome::Outcome;
use crate::core::outline::Outline;
use crate::core::signal::Signal;
use crate::core::state::State;
use crate::core::status::Status;
use crate::tick::RunState;
use crate::tick::node::Node;
use crate::tick::root::RootTree;
use crate::tick::stopping::RunStop;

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
    pub(super) tree: RootTree<S>,
    pub(super) controls: OnceCell<Arc<Controls<S>>>,
    pub(super) options: Option<Box<Options>>,
    pub(super) attachment: Option<Box<Attachment<S>>>,
    // One word, as most runners have none.
    #[allow(clippy::box_collection)]
    pub(super) migrations: Option<Box<Vec<Migration<S>>>>,
}

impl<S: State> Runner<S> {
    /// A runner that has not started.
    pub fn new(tree: impl Node<S>, state: S) -> Self {
        let root = tree.boxed();
        let contents = Outline::number(0, |outline| root.describe(outline));
        let tree = RootTree { root, run: RunState::default() };
        let (controls, options, attachment, migrations) = Default::default();
        let mut runner = Self { state, tree, controls, options, attachment, migrations };
        if contents.has_hand_written_node {
            // The node may hide leaves, and their effects are checked against the description.
            runner.description();
        }
        if contents.uses_ctx {
            let loops = loops_of(runner.description(), OuterAttempts::Never);
            runner.tree.run.work = Some(Box::new(Work { loops, ..Work::default() }));
        }
        if S::__HAS_CALL_KEYS {
            runner.tree.run.shared().call_reset.get_or_init(Default::default);
        }
        runner
    }

    /// Makes timers follow `clock` instead of Tokio's time.
    #[must_use]
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.tree.run.time = Time::Host(Arc::new(Box::new(clock)));
        self
    }

    /// Lets nodes and tools reach `value` through [`Ctx::extension`](crate::Ctx::extension). It
    /// replaces an earlier value of the same type.
    #[must_use]
    pub fn extension<T: Any + Send + Sync>(self, value: T) -> Self {
        self.tree.run.shared().set_extension(Arc::new(value));
        self
    }

    /// Sets how often [`run`](Self::run) ticks a tree that only polls. The default is 60 times a
    /// second; 0 means 1. Wake-ups are not held back by it.
    #[must_use]
    pub fn max_fps(mut self, ticks_per_second: u32) -> Self {
        self.options.get_or_insert_default().frame =
            Duration::from_secs(1) / ticks_per_second.max(1);
        self
    }

    /// Makes a call of [`run`](Self::run) halt the tree and fail if it is still running after this
    /// many ticks.
    #[must_use]
    pub fn max_ticks(mut self, ticks: u64) -> Self {
        self.options.get_or_insert_default().ticks = Some(ticks);
        self
    }

    /// Makes a call of [`run`](Self::run) halt the tree and fail if it is still running after this
    /// long.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.get_or_insert_default().time = Some(limit);
        self
    }

    /// Makes [`run`](Self::run) wait for answers, instead of returning [`Outcome::Suspended`]. They come from
    /// a [`Handle`], through the store, or from Studio.
    #[must_use]
    pub fn wait_for_answers(mut self) -> Self {
        self.options.get_or_insert_default().waits_for_answers = true;
        self
    }

    /// Lets [`attach`](Self::attach) take a run that cannot be [carried over](crate::deploy) to this tree.
    ///
    /// The smallest running branch that lets the run go on starts afresh, and its approvals and questions are
    /// withdrawn. The state is kept, finished nodes are passed over, and unknown outcomes stay open. A run is still
    /// refused if a finished effect could only be repeated.
    #[must_use]
    pub fn restart_if_changed(mut self) -> Self {
        self.options.get_or_insert_default().restart_if_changed = true;
        self
    }

    /// Lets [`attach`](Self::attach) erase these fields of a stored state, which its type no longer has. Each
    /// is named as in the error that `attach` gives without this, such as `"address.zip"`.
    #[must_use]
    pub fn forget_fields(mut self, fields: &'static [&'static str]) -> Self {
        self.options.get_or_insert_default().forgotten_fields = fields;
        self
    }

    /// Sets whether an attached run stores its events, for [`RunHandle::events`](crate::RunHandle::events). By
    /// default, only the runs of a [`Worker`](crate::Worker) do.
    #[must_use]
    pub fn store_events(mut self, stores: bool) -> Self {
        self.options.get_or_insert_default().stores_events = Some(stores);
        self
    }

    /// Stores its events, unless its maker has said not to.
    pub(crate) fn store_events_by_default(&mut self) {
        self.options.get_or_insert_default().stores_events.get_or_insert(true);
    }

    /// Follows `clock`, unless its maker has given it one.
    pub(crate) fn follow_by_default(&mut self, clock: &Time) {
        if !matches!(self.tree.run.time, Time::Host(_)) {
            self.tree.run.time = clock.clone();
        }
    }

    /// Sends its events to `hub`, as those of `agent`.
    pub(crate) fn forward_events(&mut self, hub: Arc<Hub>, agent: Arc<str>) {
        self.description();
        self.tree.run.has_listeners.set(true);
        self.tree.run.shared().events.forward(hub, agent);
    }

    pub(crate) fn time(&self) -> &Time {
        &self.tree.run.time
    }

    pub(crate) fn attachment(&self) -> Option<&Attachment<S>> {
        self.attachment.as_deref()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.controls.get().is_some_and(|controls| controls.is_paused())
    }

    /// The state.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The state, to change between ticks.
    pub fn state_mut(&mut self) -> &mut S {
        self.attachment.iter_mut().for_each(|attachment| attachment.state_changed = true);
        self.tree.run.watch.iter_mut().for_each(|watch| watch.state_changed());
        let run = &mut self.tree.run;
        (run.writes, run.unseen_writes) =
            (run.writes.wrapping_add(1), run.unseen_writes.wrapping_add(1));
        &mut self.state
    }

    /// Halts the tree and gives up the state, with any updates that handles have sent.
    pub fn into_state(mut self) -> S {
        self.apply_orders();
        self.state
    }

    /// A handle that sends signals, updates the state or cancels the run from elsewhere.
    pub fn handle(&self) -> Handle<S> {
        self.controls().handle()
    }

    pub(super) fn controls(&self) -> &Arc<Controls<S>> {
        self.controls.get_or_init(|| Controls::new(self.tree.run.shared().clone(), self.signals()))
    }

    /// A reader of all that happens from now on.
    pub fn events(&self) -> Events {
        self.description();
        self.tree.run.has_listeners.set(true);
        self.tree.run.shared().events.subscribe()
    }

    /// Ticks the tree once. It needs no Tokio runtime unless a node does.
    ///
    /// A finished tree starts afresh, with its state kept, unless it is attached to a store. A run that
    /// waits for an answer or for its store is `Running`. After `Failure`, see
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
    ///
    /// Its approvals and questions are withdrawn, even those with an answer that it has not yet acted on. So to
    /// begin the next turn of a stored run, first [`run`](Self::run) the last one to its end. Requests about
    /// unknown outcomes stay open. A cancel that has not been acted on is dropped.
    ///
    /// If a `shield` or a `saga` is at work, the next ticks first let that finish, or undo its steps.
    pub fn restart(&mut self) {
        self.begin_stop(RunStop::Restart);
    }

    /// As [`restart`](Self::restart), but the new run has `state` in the place of the present one.
    ///
    /// # Errors
    ///
    /// It changes nothing, and gives `state` back, while a `shield` or a `saga` is at work on the present state. Cancel
    /// the run, and let it end first.
    pub fn restart_with(&mut self, state: S) -> Result<(), S> {
        if self.tree.is_running() && self.tree.run.has_lingering() {
            return Err(state);
        }
        self.start_afresh();
        *self.state_mut() = state;
        Ok(())
    }

    /// Halts the tree at once, and forgets its work.
    pub(super) fn start_afresh(&mut self) {
        self.begin_attempt();
        if let Some(controls) = self.controls.get() {
            controls.drop_cancel();
        }
        if let Some(shared) = self.tree.run.shared.get() {
            shared.journal.clear();
        }
    }

    /// Halts the tree if it is running. The next tick starts another attempt at the same work.
    pub(crate) fn begin_attempt(&mut self) {
        self.set_run_stop(None);
        self.tree.halt(false);
        let whole_tree = Region { frames: &[], nodes: 0..u32::MAX };
        if self.tree.run.status.take() == Some(Status::Failure) {
            self.tree.run.end_failed_attempt(whole_tree.clone());
        }
        self.tree.run.shared().journal.await_attempt(whole_tree);
        if let Some(attachment) = &mut self.attachment {
            if attachment.has_finished() {
                self.tree.run.shared().with_inbox(|inbox| inbox.drop_orders());
            }
            attachment.restart();
            self.tree.run.shared().is_restarted.store(true, Ordering::Release);
        }
    }

    /// As [`Handle::send`].
    ///
    /// # Errors
    ///
    /// The same.
    pub fn send<T: Signal>(
        &self,
        signal: T,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<S, T> {
        let handle = self.handle();
        async move { handle.send(signal).await }
    }

    /// The requests that wait for an answer, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.tree.run.shared.get().map(|shared| shared.journal.open_requests()).unwrap_or_default()
    }

    /// Answers a request; the next tick acts on it. With a store, the answer is stored first.
    ///
    /// # Errors
    ///
    /// [`StoreError::Answer`], if the request has been withdrawn or is about to be by a cancel, its time has run out,
    /// it has another answer, or it does not take this kind. The same answer twice is harmless.
    pub fn resolve(
        &self,
        request: &str,
        answer: Answer,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<S> {
        let (shared, request) = (self.tree.run.shared().clone(), request.to_owned());
        async move { shared.resolve(&request, answer).await }
    }

    /// How long until the tree's next timer is due. A suspended run should be run again by then.
    pub fn next_timer(&mut self) -> Option<Duration> {
        self.tree.next_timer()
    }

    /// Where and why the tree failed, if its last tick came to `Failure`.
    pub fn failure(&self) -> Option<Failure> {
        match self.attachment.as_ref().and_then(|attachment| attachment.outcome()) {
            _ if self.tree.run.status == Some(Status::Failure) => Some(self.last_cause()),
            Some(Outcome::Failed(stored)) => Some(stored),
            _ => None,
        }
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

    /// Every node of the tree and where it stands, to read or to export.
    pub fn describe(&self) -> TreeDescription {
        let walk = |outline: &mut Outline| self.tree.root.describe(outline);
        let mut tree = Outline::describe(self.tree.is_running(), walk).nodes();
        match (self.tree.run.status, tree.0.first_mut()) {
            (Some(Status::Success), Some(root)) => root.status = NodeStatus::Success,
            (Some(Status::Failure), _) => tree.fail_at(self.tree.run.cause.node as usize),
            _ => {}
        }
        tree.infer_statuses();
        tree
    }

    /// Puts it on Tokio's clock, which a simulation moves, and follows its nodes. Says whether its host
    /// answers requests while it runs.
    pub(crate) fn simulate(&mut self) -> bool {
        self.tree.run.time = Time::Unread;
        self.description();
        self.tree.run.watch();
        self.options.as_ref().is_some_and(|options| options.waits_for_answers)
    }

    /// For each node of a simulated tree, whether it has been ticked.
    pub(crate) fn reached(&self) -> impl Iterator<Item = bool> {
        self.tree.run.watch.iter().flat_map(|watch| watch.reached())
    }

    pub(crate) fn shared(&self) -> &Arc<crate::journal::shared::Shared> {
        self.tree.run.shared()
    }

    pub(crate) fn description(&self) -> &Description {
        let describe = || Outline::describe(false, |outline| self.tree.root.describe(outline));
        self.tree.run.shared().tree.get_or_init(describe)
    }

    pub(super) fn last_cause(&self) -> Failure {
        self.tree.run.cause.to_failure(self.description())
    }
}

impl<S: fmt::Debug> fmt::Debug for Runner<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut runner = f.debug_struct("Runner");
        runner
            .field("state", &self.state)
            .field("status", &self.tree.run.status)
            .finish_non_exhaustive()
    }
}

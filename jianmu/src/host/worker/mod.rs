//! Running stored runs in any number of processes.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::claims::{Host, HostLimits, PAUSE};
use super::follow::ProgressWatch;
use super::handle::RunHandle;
use super::held::{HeldRun, Stop};
use super::hosted::HostedRun;
use super::retention::{Retention, age};
use super::stuck::StuckRuns;
use crate::carry::report::{Report, Verdict};
use crate::core::clock::{Clock, Time};
use crate::core::encoding::codec::{decode, encode};
use crate::core::encoding::document::Document;
use crate::core::future::first;
use crate::core::signal::{SentSignal, Signal, SignalError};
use crate::core::state::State;
use crate::deploy::check_runs;
use crate::run::archive::stored_end;
use crate::run::attach::check_id;
use crate::run::outcome::RunError;
use crate::run::pages::delete_run;
use crate::run::runner::Runner;
use crate::store::{Hold, Release, RunInfo, Store, StoreError};

/// How long a change to a run waits for another process that has it for a moment. It outlasts a dead one's lease.
const HOLD_PATIENCE: Duration = Duration::from_secs(10);
const HOLD_INTERVAL: Duration = Duration::from_millis(10);

const DUE_NOW: Release = Release::Wait(Some(Duration::ZERO));

/// A worker's trees, by the names of their queues.
pub(super) type Trees = Arc<BTreeMap<String, Arc<dyn Tree>>>;

/// Takes runs from a store and runs them, beside any other workers that have the same trees.
///
/// It claims runs that are new, have been sent to or answered, are due on a timer, or were left by a dead owner.
/// A run that waits for a signal, an answer, or a timer more than a minute away, is given back to the store and
/// takes no memory. It stays in memory if it would lose something: a Tokio timer of its own, or its place in a
/// tool that asks a question.
///
/// ```
/// use jianmu::prelude::*;
/// use jianmu::store::{Memory, RunStatus};
/// use jianmu::Worker;
///
/// #[derive(State, Default, serde::Serialize, serde::Deserialize)]
/// struct Order { cents: u32 }
///
/// #[node]
/// fn add_tax(cents: &mut u32) { *cents += *cents / 10; }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
/// let store = Memory::new();
/// let worker = Worker::new(store.clone())
///     .tree("bill", || Runner::new(tree! { <Order> add_tax(&mut cents) }, Order::default()));
/// worker.submit("bill", "order-17", Order { cents: 100 }).await?;
/// // A server would run until a signal.
/// worker.run(worker.join("order-17")).await?;
/// assert_eq!(store.state_at("order-17", None).await?["cents"], 110);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Worker {
    store: Arc<dyn Store>,
    trees: Trees,
    limits: HostLimits,
    retention: Retention,
    clock: Time,
    stuck: Arc<StuckRuns>,
}

pub(crate) fn queue_of(tree: &str) -> String {
    format!("tree/{tree}")
}

impl Worker {
    /// A worker with no trees yet.
    pub fn new(store: impl Store) -> Self {
        let (trees, limits, retention, clock, stuck) = Default::default();
        Self { store: Arc::new(store), trees, limits, retention, clock, stuck }
    }

    /// Registers a tree. `make` gives its runner, not attached, each time a run is submitted or claimed.
    pub fn tree<S>(
        mut self,
        name: &str,
        make: impl Fn() -> Runner<S> + Send + Sync + 'static,
    ) -> Self
    where
        S: State + Serialize + DeserializeOwned,
    {
        let tree = TypedTree { make: Box::new(make), signals: OnceLock::new() };
        Arc::make_mut(&mut self.trees).insert(queue_of(name), Arc::new(tree));
        self
    }

    /// Sets how many runs it runs at once, not counting those that only wait in memory. The default is 256; 0 means 1.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.limits.concurrency = runs.max(1);
        self
    }

    /// Sets how often in a row a run may panic or lose its worker, with no step in between, before it is set
    /// aside. The default is 5; 0 means 1.
    pub fn max_crashes(mut self, crashes: u32) -> Self {
        self.limits.max_crashes = crashes.max(1);
        self
    }

    /// Sets how long a shutdown waits for effects that are under way. The default is 30 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.limits.grace = grace;
        self
    }

    /// Makes the timers of its runs follow `clock`, unless their runners have clocks of their own. A run that has
    /// been given back to the store goes on when the clock passes its timer.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Time::Host(Arc::new(Box::new(clock)));
        self
    }

    /// Deletes each run that it finishes, with its steps and events, once this much time has passed, and 5 s at
    /// least. A run whose unknown outcome is still open is kept. By default no run is deleted.
    ///
    /// A deleted run's id is free again: to submit it starts a new run.
    pub fn keep_finished(mut self, time: Duration) -> Self {
        self.retention.finished = Some(time.max(super::retention::MIN_KEEP));
        self
    }

    /// Prunes the history of its runs, and the events in it, but keeps at least the last `steps` steps of each. By
    /// default all are kept; 0 means 1.
    pub fn keep_steps(mut self, steps: u64) -> Self {
        self.retention.steps = Some(steps.max(1));
        self
    }

    /// The run `id`, to send to, steer, read or wait for. This worker need not be running, nor have the run's tree.
    pub fn handle(&self, id: impl Into<String>) -> RunHandle {
        RunHandle::with_trees(self.store.clone(), id.into(), self.trees.clone())
    }

    fn find(&self, tree: &str) -> Result<(&String, &Arc<dyn Tree>), StoreError> {
        let unknown = || StoreError::NotFound(format!("no tree is registered as `{tree}`"));
        self.trees.get_key_value(&queue_of(tree)).ok_or_else(unknown)
    }

    /// Stores a new run of `tree`, for any worker to claim. Gives `false` if a run of this id exists, which then
    /// keeps its own state; so after an error, submit again.
    ///
    /// # Errors
    ///
    /// If there is no such tree, `state` is not its state, or the store fails.
    pub async fn submit(
        &self,
        tree: &str,
        id: &str,
        state: impl Serialize,
    ) -> Result<bool, StoreError> {
        self.submit_encoded(tree, id, Some(&encode_state(&state))).await
    }

    /// With no `state`, the run has that of the tree's runner.
    pub(crate) async fn submit_encoded(
        &self,
        tree: &str,
        id: &str,
        state: Option<&EncodedState>,
    ) -> Result<bool, StoreError> {
        let (queue, tree) = self.find(tree)?;
        check_id(id)?;
        let is_there = || async { Ok(self.store.run(id).await?.is_some()) };
        let hold = self.hold_unless(id, is_there).await?;
        // Another process may have submitted it just before.
        let existing = self.store.run(id).await?;
        if let (Some(hold), None) = (&hold, &existing) {
            let state = state.cloned().transpose()?;
            let run = tree.runner(state.as_deref(), &self.clock)?;
            run.attach(self.store.clone(), id.to_owned(), hold.clone()).await?;
        }
        if existing.as_ref().is_none_or(|run| !run.is_over() && run.queue.is_none()) {
            self.store.enqueue(id, queue).await?;
        }
        if let Some(hold) = hold {
            hold.release(DUE_NOW).await?;
        }
        Ok(existing.is_none())
    }

    /// Sends `signal` to the run `id`, which it first [submits](Self::submit) if there is none. Gives whether it
    /// has submitted the run. Any number of processes may call it at once.
    ///
    /// # Errors
    ///
    /// As `submit` and [`RunHandle::send`]. No run is made for a signal that is refused.
    pub async fn start_or_send(
        &self,
        tree: &str,
        id: &str,
        state: impl Serialize,
        signal: impl Signal,
    ) -> Result<bool, StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.check_received(tree, id, &signal)?;
        let (is_new, run) = (self.submit(tree, id, state).await?, self.handle(id));
        run.check_received(&signal).await?;
        run.deliver(signal, None).await.map(|_| is_new)
    }

    /// Refuses a signal that a new run of `tree` would never receive.
    pub(crate) fn check_received(
        &self,
        tree: &str,
        id: &str,
        signal: &SentSignal,
    ) -> Result<(), StoreError> {
        Ok(SignalError::check_received(id, &signal.name, self.find(tree)?.1.signals())?)
    }

    /// Starts a finished run of `tree` afresh, with its state kept and passed through `change`. Gives `false`, and
    /// changes nothing, if the run has not finished.
    ///
    /// # Errors
    ///
    /// If there is no such tree or run, `S` is not the tree's state, or the store fails.
    pub async fn restart<S: State>(
        &self,
        tree: &str,
        id: &str,
        change: impl FnOnce(&mut S),
    ) -> Result<bool, StoreError> {
        let (queue, registered) = self.find(tree)?;
        let is_running =
            || async { Ok::<_, StoreError>(!self.handle(id).info().await?.status.has_finished()) };
        let Some(hold) = self.hold_unless(id, is_running).await? else { return Ok(false) };
        let run = registered.runner(None, &self.clock)?;
        let restarted = async {
            if is_running().await? {
                return Ok(false);
            }
            run.attach(self.store.clone(), id.to_owned(), hold.clone()).await?;
            let is_changed = run.with(|runner| {
                runner.restart();
                runner
                    .as_any()
                    .downcast_mut::<Runner<S>>()
                    .map(|it| change(it.state_mut()))
                    .is_some()
            });
            if !is_changed {
                let name = std::any::type_name::<S>();
                return Err(StoreError::Value(format!(
                    "`{name}` is not the state of the tree `{tree}`"
                )));
            }
            // It is due before it is running, so that no crash leaves it running and never claimed.
            self.store.enqueue(id, queue).await?;
            self.store.wake(id, false).await?;
            run.commit().await.map(|()| true)
        };
        let restarted = restarted.await;
        hold.release(DUE_NOW).await?;
        restarted
    }

    /// Takes the hold on a run, unless `is_needless` says so before that is free.
    async fn hold_unless<F: Future<Output = Result<bool, StoreError>>>(
        &self,
        id: &str,
        is_needless: impl Fn() -> F,
    ) -> Result<Option<Arc<dyn Hold>>, StoreError> {
        let deadline = Instant::now() + HOLD_PATIENCE;
        while !is_needless().await? {
            match self.store.hold(id).await {
                Err(StoreError::Held(_)) if Instant::now() < deadline => sleep(HOLD_INTERVAL).await,
                other => return other.map(|hold| Some(hold.into())),
            }
        }
        Ok(None)
    }

    /// Tries this worker's `tree` on a copy of each stored run of that name, and changes nothing. See
    /// [`deploy`](crate::deploy).
    ///
    /// # Errors
    ///
    /// If there is no such tree, or the store fails.
    pub async fn check_deploy(&self, tree: &str) -> Result<Report, StoreError> {
        let (queue, tree) = self.find(tree)?;
        let rehearse = |stored| tree.rehearse(stored);
        check_runs(&*self.store, |run| (run.queue.as_ref() == Some(queue)).then_some(rehearse))
            .await
    }

    /// Lets a run of `tree` that was set aside be claimed again. One that only a release did not fit needs no retry:
    /// it goes on once a worker fits it.
    ///
    /// # Errors
    ///
    /// If there is no such tree or run, or the store fails.
    pub async fn retry(&self, tree: &str, id: &str) -> Result<(), StoreError> {
        self.handle(id).info().await?;
        self.store.enqueue(id, self.find(tree)?.0).await
    }

    /// Waits until a run has finished or been set aside, whoever runs it. [`RunHandle::join`] also says why a run
    /// has failed.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn join(&self, id: &str) -> Result<RunInfo, StoreError> {
        ProgressWatch::new(self.store.clone(), id.to_owned()).until_over().await
    }

    /// Claims and runs runs until `shutdown` is ready, and gives what that gives. It then lets their effects
    /// under way finish, begins no more, and hands the runs back. While the store is away, it waits.
    pub async fn run<T>(&self, shutdown: impl Future<Output = T>) -> T {
        let host = Host::new(self.store.clone(), self.limits);
        let queues = Vec::from_iter(self.trees.keys().cloned());
        let mut serving = pin!(host.serve(&queues, |held| self.clone().attend(held)));
        let mut revived = JoinSet::new();
        let reviving = self.stuck.keep_reviving(&host, &self.trees, |held| {
            while revived.try_join_next().is_some() {}
            revived.spawn(self.clone().attend(held));
        });
        let result = first(shutdown, async {
            first(serving.as_mut(), reviving).await;
            std::future::pending().await
        });
        let result = result.await;
        host.stop();
        serving.await;
        host.all_released().await;
        result
    }

    /// Runs one claim, and gives it back.
    async fn attend(self, mut held: HeldRun) {
        match self.drive(&mut held).await {
            Ok(Some(release)) => held.release(release).await,
            Ok(None) => {
                if let Err(error) = delete_run(&*self.store, &held.id, &*held.hold).await {
                    tracing::warn!(run = held.id, %error, "a finished run is kept for now");
                }
            }
            Err(error) => match held.release_after(error) {
                aside @ Release::SetAside(_) => self.set_aside_as_stuck(held, aside).await,
                release => held.release(release).await,
            },
        }
    }

    /// Sets a run aside for as long as no release fits it.
    async fn set_aside_as_stuck(&self, held: HeldRun, aside: Release) {
        let (store, queue) = (&*self.store, held.queue.clone());
        if self.stuck.add(store, &queue, &held.id).await.is_err() {
            // Nobody would find it again.
            return held.release(Release::Wait(Some(PAUSE))).await;
        }
        held.release(aside).await;
        if let Err(error) = StuckRuns::announce(store, &queue).await {
            tracing::warn!(%error, "other workers learn of a stuck run only later");
        }
    }

    /// Says how to release the run, or gives `None` if it is to be deleted.
    async fn drive(&self, held: &mut HeldRun) -> Result<Option<Release>, RunError> {
        let (store, id, retention) = (&*self.store, &held.id.clone(), self.retention);
        let Some(tree) = self.trees.get(&held.queue) else { return Ok(Some(DUE_NOW)) };
        if let Some(reason) = held.too_many_crashes() {
            return Ok(Some(Release::SetAside(reason)));
        }
        let run = tree.runner(None, &self.clock)?;
        if let Err(error) = held.attach(&run).await {
            // A finished run needs no tree that fits it.
            let Ok((Some(_), finished_at)) = stored_end(store, id).await else {
                return Err(error.into());
            };
            return Ok(retention
                .after_finish(store, id, age(finished_at, self.clock.wall()))
                .await?);
        }
        let mut drive = run.begin_drive()?;
        let mut pruned_at = run.with(|runner| runner.step());
        let pruning = retention.keep_pruning(store, id, &run, &mut pruned_at);
        let stop = first(held.drive(&run, &mut drive, true), pruning).await?;
        retention.prune(store, id, &run, &mut pruned_at).await;
        Ok(match stop {
            Stop::HandedOver => Some(DUE_NOW),
            Stop::Idle => Some(held.parking(&run)),
            Stop::Ended(_) => {
                let age = run.with(|runner| runner.finished_for()).unwrap_or_default();
                let release = retention.after_finish(store, id, age).await?;
                if let Some(Release::Wait(Some(time))) = release {
                    held.wake_after(&run, time);
                }
                release
            }
        })
    }
}

/// A new run's state. The error counts only if the run turns out to be new.
pub(crate) type EncodedState = Result<Vec<u8>, StoreError>;

pub(crate) fn encode_state(state: &impl Serialize) -> EncodedState {
    encode(state).map(|state| state.bytes).map_err(unfit)
}

fn unfit(error: serde_json::Error) -> StoreError {
    StoreError::Value(format!("the state does not fit the tree: {error}"))
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queues", &self.trees.keys()).finish_non_exhaustive()
    }
}

/// A registered tree, with the type of its state erased.
pub(super) trait Tree: Send + Sync {
    /// A runner that is not attached, with this state if one is given.
    fn runner(&self, state: Option<&[u8]>, clock: &Time) -> Result<HostedRun, StoreError>;

    /// The names of the signals that it takes.
    fn signals(&self) -> &[&'static str];

    /// Where a stored run rests, and what would become of it in this tree.
    fn rehearse(&self, stored: Document) -> (String, Verdict);
}

struct TypedTree<S: 'static> {
    make: Box<dyn Fn() -> Runner<S> + Send + Sync>,
    signals: OnceLock<Vec<&'static str>>,
}

impl<S: State + Serialize + DeserializeOwned> Tree for TypedTree<S> {
    fn runner(&self, state: Option<&[u8]>, clock: &Time) -> Result<HostedRun, StoreError> {
        let mut runner = (self.make)();
        runner.store_events_by_default();
        runner.follow_by_default(clock);
        if let Some(state) = state {
            *runner.state_mut() = decode(state).map_err(unfit)?;
        }
        Ok(HostedRun::new(runner, |_| Ok(Value::Null)))
    }

    fn signals(&self) -> &[&'static str] {
        self.signals.get_or_init(|| (self.make)().signals())
    }

    fn rehearse(&self, stored: Document) -> (String, Verdict) {
        (self.make)().rehearse(stored)
    }
}

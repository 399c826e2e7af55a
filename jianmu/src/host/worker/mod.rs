//! [`Worker`] and its settings. `submitting` puts runs into the store, and `claiming` takes them out to run them.

mod claiming;
mod submitting;
mod trees;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::trees::TypedTree;
pub(crate) use self::trees::{EncodedState, encode_state};
pub(super) use self::trees::{RegisteredTree, Trees};
use super::claims::HostLimits;
use super::follow::ProgressWatch;
use super::handle::RunHandle;
use super::retention::Retention;
use super::stuck::StuckRuns;
use crate::carry::report::Report;
use crate::core::clock::{Clock, Time};
use crate::core::state::State;
use crate::deploy::check_runs;
use crate::run::runner::Runner;
use crate::store::{Release, RunInfo, Store, StoreError};

/// Gives a run back to the store, for any worker to claim at once.
const DUE_NOW: Release = Release::Wait(Some(Duration::ZERO));

/// Takes runs from a store and runs them, beside any other workers that have the same trees.
///
/// Register your trees with [`tree`](Self::tree), start runs with [`submit`](Self::submit), and call
/// [`run`](Self::run) in each process that should do the work.
///
/// A worker claims runs that are new, have got a signal or an answer, are due on a timer, or were left by a dead owner.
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

/// The name of the store's queue that holds the runs of `tree`.
pub(crate) fn queue_of(tree: &str) -> String {
    format!("tree/{tree}")
}

impl Worker {
    /// A worker with no trees yet.
    pub fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            trees: Trees::default(),
            limits: HostLimits::default(),
            retention: Retention::default(),
            clock: Time::default(),
            stuck: Arc::default(),
        }
    }

    /// Registers a tree. `make` builds a runner for it, which must not be attached to a store. It is called each time a
    /// run is submitted or claimed.
    pub fn tree<S>(
        mut self,
        name: &str,
        make: impl Fn() -> Runner<S> + Send + Sync + 'static,
    ) -> Self
    where
        S: State + Serialize + DeserializeOwned,
    {
        let tree = TypedTree::new(make);
        Arc::make_mut(&mut self.trees).insert(queue_of(name), Arc::new(tree));
        self
    }

    /// Sets how many runs the worker runs at once, not counting those that only wait in memory. The default is 256; 0 means 1.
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

    /// A handle to the run `id`, with which to signal, answer, cancel, read or wait for it.
    /// This worker need not be running, nor have the run's tree.
    pub fn handle(&self, id: impl Into<String>) -> RunHandle {
        RunHandle::with_trees(self.store.clone(), id.into(), self.trees.clone())
    }

    fn find(&self, tree: &str) -> Result<(&String, &Arc<dyn RegisteredTree>), StoreError> {
        let unknown = || StoreError::NotFound(format!("no tree is registered as `{tree}`"));
        self.trees.get_key_value(&queue_of(tree)).ok_or_else(unknown)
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

    /// Lets a run of `tree` that was set aside be claimed again. A run that was set aside only because a new
    /// release's tree did not fit it needs no retry: it goes on as soon as some worker's tree fits.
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
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queues", &self.trees.keys()).finish_non_exhaustive()
    }
}

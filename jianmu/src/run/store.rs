//! What the engine asks of a store.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::archive;
use super::queue::{Claim, Release};
use crate::core::encoding::document::Step;
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;

/// Where runs are kept. See [`Runner::attach`](crate::Runner::attach).
///
/// To a store, a run is a numbered list of steps, whose bytes it need not understand, and a list of
/// requests. Every method may be called at any time, by any process, whoever holds the run.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Takes the only hold on a run, which need not exist yet. Dropping the hold frees the run.
    ///
    /// # Errors
    ///
    /// [`StoreError::Held`], if another owner has it.
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError>;

    /// Every run, by id.
    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError>;

    /// One run, if it has a step.
    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError>;

    /// The number and time of each step that is kept of a run, oldest first.
    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError>;

    /// The steps from the last snapshot up to `step`, or up to the latest. It is empty if there is no
    /// such run or step.
    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError>;

    /// Replaces a step by a snapshot of the same number, and removes all before it, at once.
    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError>;

    /// The requests of a run that wait for an answer, oldest first.
    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError>;

    /// Answers a request. The run's owner, now or later, acts on it.
    ///
    /// # Errors
    ///
    /// [`StoreError::Answer`], as [`Request::admit`] decides.
    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError>;

    /// The records whose keys start with `prefix`, by key. Records are small values that belong to no run,
    /// such as a swarm's list of agents.
    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Makes all the changes at once, if every record is as expected. Otherwise it makes none, and gives
    /// `false`.
    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError>;

    /// Puts a run, which need not exist yet, in `queue`, due at once. One that is in a queue already stays as
    /// it is, unless it was set aside.
    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError>;

    /// Takes holds on up to `limit` runs of these queues that are due and that nobody holds, the longest due
    /// first. It passes over those whose [`Claim::crashes`] would be above `max_crashes`.
    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError>;

    /// Returns when a claim may find more than before, and within a second in any case. `seen` is what it
    /// last gave, or 0, so that nothing in between is missed. By default it sleeps for 0.1 s.
    async fn wait_for_work(&self, seen: u64) -> u64 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        seen
    }

    /// Waits until the runs of dropped holds are free, for a store that frees them in the background. Call it
    /// before the process exits.
    async fn flush(&self) {}

    /// The state after `step`, or after the latest.
    async fn state_at(&self, run: &str, step: Option<u64>) -> Result<Value, StoreError> {
        archive::state_at(self, run, step).await
    }

    /// Makes a new run that carries on from `step`. Effects that `run` had after that step happen
    /// again in it, and requests that were open then are open again.
    async fn fork(&self, run: &str, step: u64, new_run: &str) -> Result<(), StoreError> {
        archive::fork(self, run, step, new_run).await
    }

    /// Forgets the history before `step`. The run itself is not changed.
    async fn prune(&self, run: &str, step: u64) -> Result<(), StoreError> {
        archive::prune(self, run, step).await
    }

    /// Removes a run that nobody holds.
    async fn delete(&self, run: &str) -> Result<(), StoreError> {
        self.hold(run).await?.delete().await
    }
}

/// The right to change one run. Once it has passed to another owner, every change is refused with
/// [`StoreError::Lost`].
#[async_trait]
pub trait Hold: Send + Sync + 'static {
    /// Stores all of `commit`, or none of it. The first makes the run.
    async fn commit(&self, commit: Commit) -> Result<(), StoreError>;

    /// The answers to requests that no commit has closed yet.
    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError>;

    /// Removes the run.
    async fn delete(&self) -> Result<(), StoreError>;

    /// Gives the run up, and says when it is to be claimed again, if it is in a queue.
    async fn release(&self, how: Release) -> Result<(), StoreError>;

    /// False once it is known, without asking the store, to be lost.
    fn stands(&self) -> bool {
        true
    }
}

/// One step in a run's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepInfo {
    /// Counts from 1.
    pub number: u64,
    /// When it was stored.
    pub time: SystemTime,
}

impl StepInfo {
    /// A step as a store lists it.
    pub fn new(number: u64, time: SystemTime) -> Self {
        Self { number, time }
    }
}

/// A step, and what changes with it. A field that is added later will be safe for a store to ignore.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// The step to add.
    pub step: Step,
    /// Where the run then stands.
    pub status: RunStatus,
    /// The requests to add.
    pub opened: Vec<Request>,
    /// The ids of requests that have been acted on or withdrawn.
    pub closed: Vec<String>,
    /// Whether it must outlast a power cut, as an effect's intent must. Others need only outlast
    /// the process.
    pub sync: bool,
}

/// A change to one record. `None` stands for no record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Swap {
    /// The record's key.
    pub key: String,
    /// What it must hold now.
    pub expected: Option<Vec<u8>>,
    /// What it is to hold.
    pub new: Option<Vec<u8>>,
}

impl Swap {
    /// A change from `expected` to `new`.
    pub fn new(key: impl Into<String>, expected: Option<Vec<u8>>, new: Option<Vec<u8>>) -> Self {
        Self { key: key.into(), expected, new }
    }
}

/// Where a stored run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It has more to do, whether or not anyone is running it.
    Running,
    /// It could not go on without an answer.
    Suspended,
    /// It has finished.
    Succeeded,
    /// It has finished.
    Failed,
    /// It has finished.
    Cancelled,
}

/// One run in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunInfo {
    /// Its id.
    pub id: String,
    /// Where it stands.
    pub status: RunStatus,
    /// The number of its latest step.
    pub step: u64,
    /// Why it has been set aside, if it has.
    pub set_aside: Option<String>,
}

impl RunInfo {
    /// A run as a store lists it.
    pub fn new(id: String, status: RunStatus, step: u64, set_aside: Option<String>) -> Self {
        Self { id, status, step, set_aside }
    }
}

#[warn(clippy::missing_trait_methods)]
#[async_trait]
impl<T: Store + ?Sized> Store for Arc<T> {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        T::hold(self, run).await
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        T::runs(self).await
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        T::history(self, run).await
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        T::load(self, run, step).await
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        T::compact(self, run, snapshot).await
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        T::requests(self, run).await
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        T::resolve(self, run, request, answer).await
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        T::records(self, prefix).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        T::swap_records(self, swaps).await
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        T::run(self, run).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        T::enqueue(self, run, queue).await
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        T::claim(self, queues, limit, max_crashes).await
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        T::wait_for_work(self, seen).await
    }

    async fn flush(&self) {
        T::flush(self).await;
    }

    async fn state_at(&self, run: &str, step: Option<u64>) -> Result<Value, StoreError> {
        T::state_at(self, run, step).await
    }

    async fn fork(&self, run: &str, step: u64, new_run: &str) -> Result<(), StoreError> {
        T::fork(self, run, step, new_run).await
    }

    async fn prune(&self, run: &str, step: u64) -> Result<(), StoreError> {
        T::prune(self, run, step).await
    }

    async fn delete(&self, run: &str) -> Result<(), StoreError> {
        T::delete(self, run).await
    }
}

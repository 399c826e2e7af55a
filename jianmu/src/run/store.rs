//! What the engine asks of a store.

use std::task::Waker;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::delivery::{Delivered, Delivery, EventBatch, Subscription, Topic};
use super::queue::{Claim, Release};
use super::{archive, pages};
use crate::core::encoding::document::Step;
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;

/// Where runs are kept. See [`Runner::attach`](crate::Runner::attach).
///
/// To a store, a run is a numbered list of steps, whose bytes it need not understand, a list of requests, an
/// inbox, and batches of events. Every method may be called at any time, by any process, whoever holds the run.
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

    /// Replaces a step by a snapshot of the same number, and removes all before it, at once. The batches of
    /// events from before that step go too, except for the latest.
    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError>;

    /// The requests of a run that wait for an answer, oldest first.
    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError>;

    /// The ids of the runs that have a request which waits for an answer, in order.
    async fn runs_with_requests(&self) -> Result<Vec<String>, StoreError> {
        let mut found = Vec::new();
        for run in self.runs().await? {
            if !self.requests(&run.id).await?.is_empty() {
                found.push(run.id);
            }
        }
        Ok(found)
    }

    /// Answers a request. The run's owner, now or later, acts on it.
    ///
    /// # Errors
    ///
    /// [`StoreError::Answer`], as [`Request::admit`] decides. [`StoreError::Stuck`], once the answer is stored, if the
    /// run has been set aside.
    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError>;

    /// Adds an entry to a run's inbox, makes the run due and tells its owner, all at once. It stores nothing
    /// unless it gives [`Delivered::Added`].
    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        let _ = (run, delivery);
        Err(StoreError::Value("this store has no inboxes".into()))
    }

    /// The entries of a run's inbox past the position `after`, in order, each with its position.
    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let _ = (run, after);
        Ok(Vec::new())
    }

    /// The first `limit` batches of a run's events that end past the event `after`.
    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        let _ = (run, after, limit);
        Ok(Vec::new())
    }

    /// Makes a queued run due, for something that has happened outside its inbox. If it is held, it is due once
    /// it is released; with `tells_owner`, its owner also hears of it now.
    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        let _ = (run, tells_owner);
        Ok(())
    }

    /// Wakes `waker` whenever `topic` may have news about `run`, until the guard is dropped. A store that cannot
    /// tell gives `None`, and is polled.
    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        let _ = (run, topic, waker);
        None
    }

    /// How many runs of these queues are held, due, or waiting for a timer. It stops counting at `limit`.
    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        let _ = (queues, limit);
        Ok(0)
    }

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
        pages::delete_run(self, run, &*self.hold(run).await?).await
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

    /// Stores events that come with no step.
    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        let _ = events;
        Ok(())
    }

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

/// A step, and what changes with it.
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
    /// The positions of the entries to remove from the run's inbox. If the run has finished, its orders go too.
    pub taken: Vec<u64>,
    /// The names of the signals that the run receives, if they may have changed.
    pub signals: Option<Vec<String>>,
    /// The events to add.
    pub events: Option<EventBatch>,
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
    /// It has been paused through its [`RunHandle`](crate::RunHandle).
    Paused,
    /// It has finished.
    Succeeded,
    /// It has finished.
    Failed,
    /// It has finished.
    Cancelled,
}

impl RunStatus {
    /// Whether the run has succeeded, failed or been cancelled.
    pub fn has_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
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
    /// The queue that it is in, if it is in one.
    pub queue: Option<String>,
    /// The names of the signals that it received when it last ran.
    pub signals: Vec<String>,
    /// How many entries wait in its inbox.
    pub unread: u64,
    /// The number of its latest stored event, or 0.
    pub last_event: u64,
}

impl RunInfo {
    /// Whether no worker will run it as it stands.
    pub(crate) fn is_over(&self) -> bool {
        self.set_aside.is_some() || self.status.has_finished()
    }

    /// A run as a store lists it, with no queue, signals or events.
    pub fn new(id: String, status: RunStatus, step: u64, set_aside: Option<String>) -> Self {
        Self {
            id,
            status,
            step,
            set_aside,
            queue: None,
            signals: Vec::new(),
            unread: 0,
            last_event: 0,
        }
    }
}

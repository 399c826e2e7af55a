//! Running stored runs in any number of processes.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::core::encoding::codec::{decode, encode};
use crate::core::future::{Boxed, first};
use crate::core::state::State;
use crate::run::outcome::{Outcome, RunError};
use crate::run::runner::Runner;
use crate::store::{Claim, Hold, Release, RunInfo, RunStatus, Store, StoreError};
use crate::tree::Backoff;

/// A run whose claims have ended in more crashes in a row than this is a suspect. Suspects are started one
/// at a time, so that one which kills its process does not take the others' last chances with it.
const INNOCENT: u32 = 1;
/// How long a suspect has to itself, and how often one is looked for.
const PROBATION: Duration = Duration::from_secs(5);
const SUSPECT_INTERVAL: Duration = Duration::from_millis(250);
/// The pause after the store has failed.
const PAUSE: Duration = Duration::from_millis(500);

/// Takes runs from a store and runs them, beside any other workers that have the same trees.
///
/// It claims runs that are new, answered, due on a timer, or left by a dead owner. A run that waits for an
/// answer, or for a timer more than a minute away, is given back to the store and takes no memory. It stays in
/// memory if it would lose something: a Tokio timer of its own, or its place in a tool that asks a question.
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
    /// By the names of their queues.
    trees: BTreeMap<String, Arc<dyn Tree>>,
    concurrency: usize,
    max_crashes: u32,
    grace: Duration,
}

fn queue_of(tree: &str) -> String {
    format!("tree/{tree}")
}

impl Worker {
    /// A worker with no trees yet.
    pub fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            trees: BTreeMap::new(),
            concurrency: 256,
            max_crashes: 5,
            grace: Duration::from_secs(30),
        }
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
        self.trees.insert(queue_of(name), Arc::new(Box::new(make) as Make<S>));
        self
    }

    /// Sets how many runs it runs at once, not counting those that only wait in memory. The default is 256; 0 means 1.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: runs.max(1), ..self }
    }

    /// Sets how often in a row a run may panic or lose its worker, with no step in between, before it is set
    /// aside. The default is 5; 0 means 1.
    pub fn max_crashes(self, crashes: u32) -> Self {
        Self { max_crashes: crashes.max(1), ..self }
    }

    /// Sets how long a shutdown waits for effects that are under way. The default is 30 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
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
        let (queue, tree) = self.find(tree)?;
        crate::run::attach::check_id(id)?;
        let (hold, existing) = match self.store.run(id).await? {
            Some(run) => (None, Some(run)),
            // Another process may have submitted it in between.
            None => {
                (Some(Arc::<dyn Hold>::from(self.store.hold(id).await?)), self.store.run(id).await?)
            }
        };
        if let (Some(hold), None) = (&hold, &existing) {
            let state = encode(&state).map_err(unfit)?.bytes;
            tree.create(self.store.clone(), id, hold.clone(), state).await?;
        }
        if existing.as_ref().is_none_or(|run| !is_over(run)) {
            self.store.enqueue(id, queue).await?;
        }
        if let Some(hold) = hold {
            hold.release(Release::Wait(Some(Duration::ZERO))).await?;
        }
        Ok(existing.is_none())
    }

    /// Lets a run of `tree` that was set aside be claimed again.
    ///
    /// # Errors
    ///
    /// If there is no such tree or run, or the store fails.
    pub async fn retry(&self, tree: &str, id: &str) -> Result<(), StoreError> {
        self.info(id).await?;
        self.store.enqueue(id, self.find(tree)?.0).await
    }

    async fn info(&self, id: &str) -> Result<RunInfo, StoreError> {
        self.store
            .run(id)
            .await?
            .ok_or_else(|| StoreError::NotFound(format!("there is no run `{id}`")))
    }

    /// Waits until a run has finished or been set aside, whoever runs it.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn join(&self, id: &str) -> Result<RunInfo, StoreError> {
        let mut looks = 0;
        loop {
            match self.info(id).await? {
                run if is_over(&run) => return Ok(run),
                _ => looks += 1,
            }
            sleep(Backoff::doubling(Duration::from_millis(10)).up_to(PAUSE).after(looks)).await;
        }
    }

    /// Claims and runs runs until `shutdown` is ready, and gives what that gives. It then lets their effects
    /// under way finish, begins no more, and hands the runs back. While the store is away, it waits.
    pub async fn run<T>(&self, shutdown: impl Future<Output = T>) -> T {
        let (stop, stopping) = watch::channel(false);
        let (mut work, mut shutdown) = (pin!(self.work(stopping)), pin!(shutdown));
        let early = first(async { Some(shutdown.as_mut().await) }, async {
            work.as_mut().await;
            None
        });
        let Some(result) = early.await else { return shutdown.await };
        stop.send_replace(true);
        work.await;
        result
    }

    async fn work(&self, mut stopping: watch::Receiver<bool>) {
        let (mut tasks, for_runs) = (JoinSet::new(), stopping.clone());
        // A claim may be waiting for a store that is away.
        let stop = async { drop(stopping.wait_for(|is_stopping| *is_stopping).await) };
        first(stop, self.keep_claiming(&mut tasks, for_runs)).await;
        while tasks.join_next().await.is_some() {}
    }

    async fn keep_claiming(&self, tasks: &mut JoinSet<()>, stopping: watch::Receiver<bool>) {
        let (queues, probation) =
            (Vec::from_iter(self.trees.keys().cloned()), Arc::new(Semaphore::new(1)));
        let (mut seen, mut next_suspect) = (0, Instant::now());
        let (waiting, mut waiting_count) = watch::channel(0);
        let attend = |claim| self.attend(claim, stopping.clone(), waiting.clone());
        let room = |tasks: &JoinSet<()>| {
            self.concurrency.saturating_add(*waiting.borrow()).saturating_sub(tasks.len())
        };
        loop {
            while tasks.try_join_next().is_some() {}
            if room(tasks) > 0
                && Instant::now() >= next_suspect
                && let Ok(turn) = probation.clone().try_acquire_owned()
            {
                next_suspect = Instant::now() + SUSPECT_INTERVAL;
                if let Some(claim) = self.claim(&queues, 1, u32::MAX).await.pop() {
                    let (turn, run) = ((claim.crashes > INNOCENT).then_some(turn), attend(claim));
                    let expires = async move {
                        sleep(PROBATION).await;
                        drop(turn);
                        std::future::pending().await
                    };
                    tasks.spawn(first(run, expires));
                }
            }
            for claim in self.claim(&queues, room(tasks), INNOCENT).await {
                tasks.spawn(attend(claim));
            }
            if room(tasks) > 0 {
                seen = self.store.wait_for_work(seen).await;
            } else {
                first(async { drop(tasks.join_next().await) }, async {
                    drop(waiting_count.changed().await)
                })
                .await;
            }
        }
    }

    async fn claim(&self, queues: &[String], limit: usize, max_crashes: u32) -> Vec<Claim> {
        if limit == 0 {
            return Vec::new();
        }
        match self.store.claim(queues, limit, max_crashes).await {
            Ok(claims) => claims,
            Err(error) => {
                tracing::warn!(%error, "a worker waits for its store");
                sleep(PAUSE).await;
                Vec::new()
            }
        }
    }

    /// Runs one claim, and gives it back.
    fn attend(
        &self,
        claim: Claim,
        mut stopping: watch::Receiver<bool>,
        waiting: watch::Sender<usize>,
    ) -> impl Future<Output = ()> + use<> {
        let Claim { run, queue, crashes, reason, hold } = claim;
        let (store, tree, hold) =
            (self.store.clone(), self.trees.get(&queue).cloned(), Arc::<dyn Hold>::from(hold));
        let (max_crashes, grace) = (self.max_crashes, self.grace);
        async move {
            let stop =
                Box::pin(async move { drop(stopping.wait_for(|is_stopping| *is_stopping).await) });
            let release = match tree.filter(|_| crashes < max_crashes) {
                Some(tree) => tree
                    .run(store, &run, hold.clone(), stop, grace, waiting)
                    .await
                    .unwrap_or_else(|error| after_error(error, crashes)),
                None => {
                    let last = reason.map_or_else(
                        || "its worker died".to_owned(),
                        |reason| format!("the last panic: {reason}"),
                    );
                    Release::SetAside(format!("it crashed {crashes} times in a row; {last}"))
                }
            };
            if let Release::SetAside(reason) = &release {
                tracing::error!(run, reason, "a run is set aside");
            }
            if let Err(error) = hold.release(release).await {
                tracing::warn!(run, %error, "a run is left to its next owner");
            }
        }
    }
}

fn is_over(run: &RunInfo) -> bool {
    run.set_aside.is_some() || !matches!(run.status, RunStatus::Running | RunStatus::Suspended)
}

fn unfit(error: serde_json::Error) -> StoreError {
    StoreError::Value(format!("the state does not fit the tree: {error}"))
}

fn after_error(error: RunError, crashes: u32) -> Release {
    match error {
        RunError::Store(error) if error.is_transient() => Release::Wait(Some(PAUSE)),
        RunError::Store(error) => Release::SetAside(error.to_string()),
        panic => Release::Crashed {
            reason: panic.to_string(),
            after: Backoff::doubling(Duration::from_millis(100)).after(u64::from(crashes) + 1),
        },
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queues", &self.trees.keys()).finish_non_exhaustive()
    }
}

/// Counts a run among those that only wait in memory, until it is dropped.
struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

type Make<S> = Box<dyn Fn() -> Runner<S> + Send + Sync>;

/// A registered tree, with the type of its state erased.
trait Tree: Send + Sync {
    fn create<'a>(
        &'a self,
        store: Arc<dyn Store>,
        id: &'a str,
        hold: Arc<dyn Hold>,
        state: Vec<u8>,
    ) -> Boxed<'a, Result<(), StoreError>>;

    fn run<'a>(
        &'a self,
        store: Arc<dyn Store>,
        id: &'a str,
        hold: Arc<dyn Hold>,
        stop: Boxed<'a, ()>,
        grace: Duration,
        waiting: watch::Sender<usize>,
    ) -> Boxed<'a, Result<Release, RunError>>;
}

impl<S: State + Serialize + DeserializeOwned> Tree for Make<S> {
    fn create<'a>(
        &'a self,
        store: Arc<dyn Store>,
        id: &'a str,
        hold: Arc<dyn Hold>,
        state: Vec<u8>,
    ) -> Boxed<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let mut runner = self();
            *runner.state_mut() = decode(&state).map_err(unfit)?;
            runner.attach_held(store, id.to_owned(), hold).await.map(drop)
        })
    }

    fn run<'a>(
        &'a self,
        store: Arc<dyn Store>,
        id: &'a str,
        hold: Arc<dyn Hold>,
        stop: Boxed<'a, ()>,
        grace: Duration,
        waiting: watch::Sender<usize>,
    ) -> Boxed<'a, Result<Release, RunError>> {
        Box::pin(async move {
            let mut runner = self().attach_held(store, id.to_owned(), hold).await?;
            let shared = runner.parking();
            let handed_over = async {
                stop.await;
                first(shared.journal.drain(&shared.waker), sleep(grace)).await;
                None
            };
            let running = async {
                loop {
                    match runner.run().await {
                        Ok(Outcome::Suspended(_)) if shared.journal.needs_memory() => {
                            let _waiting = Waiting::new(&waiting);
                            runner.rest_while_suspended().await;
                        }
                        ended => return Some(ended),
                    }
                }
            };
            Ok(match first(running, handed_over).await.transpose()? {
                None => Release::Wait(Some(Duration::ZERO)),
                Some(Outcome::Suspended(_)) => Release::Wait(runner.next_timer()),
                Some(_) => Release::Done,
            })
        })
    }
}

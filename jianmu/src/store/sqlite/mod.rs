//! A store in a SQLite file.

mod holds;
mod inbox;
#[cfg(feature = "swarm")]
mod mail;
mod queries;
mod queue;
mod schema;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use async_trait::async_trait;

use self::holds::Marker;
use self::worker::Worker;
use super::subscribers::Subscribers;
use super::{
    Claim, Commit, Delivered, Delivery, EventBatch, Hold, LOCAL_WORK_INTERVAL, Release, RunInfo,
    Step, Store, StoreError, Subscription, Swap, Topic,
};
use crate::core::request::{Answer, Request};
use crate::run::archive::{check_not_cancelled, check_not_stuck};
use crate::store::StepInfo;

/// A store in a SQLite file on a local disk, which several processes can open at once.
///
/// Its queries run on a thread of its own, and clones share that. Beside `runs.db` it keeps the
/// folder `runs.db-holds`, by which a run is free as soon as its owner is dropped or killed.
#[derive(Clone)]
pub struct Sqlite(Arc<Worker>, Subscribers);

impl Sqlite {
    /// Opens the file, or makes it so that only its owner can read it.
    ///
    /// # Errors
    ///
    /// If the file is not a jianmu store, is corrupt or read-only, or was written by a later release.
    /// It is then left as it is.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let subscribers = Subscribers::default();
        let worker = Worker::start(path.as_ref().to_owned(), subscribers.clone()).await?;
        Ok(Self(Arc::new(worker), subscribers))
    }

    /// Writes a whole copy of the store to a new file, while it is in use. A plain copy of the file would lack
    /// the latest commits, which are in `runs.db-wal`.
    ///
    /// # Errors
    ///
    /// If there is a file at `path` already, or it cannot be written.
    pub async fn back_up(&self, path: impl AsRef<Path>) -> Result<(), StoreError> {
        let path = path.as_ref().to_owned();
        self.0.ask("", move |database, _| database.back_up(&path)).await
    }
}

impl std::fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sqlite").finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        let (key, marker) = self.0.ask(run, |database, run| database.hold(run)).await?;
        Ok(Box::new(SqliteHold { marker, store: self.clone(), run: run.to_owned(), key }))
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        self.0.ask("", |database, _| database.runs(None)).await
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        Ok(self.0.ask(run, |database, run| database.runs(Some(run))).await?.pop())
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        let queue = queue.to_owned();
        self.0.ask(run, move |database, run| database.enqueue(run, &queue)).await
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        let queues = queues.to_vec();
        let claimed =
            self.0.ask("", move |database, _| database.claim(&queues, limit, max_crashes)).await?;
        let claim = |(queue::Claimed { key, run, queue, crashes, reason }, marker)| {
            let hold =
                Box::new(SqliteHold { marker, store: self.clone(), run: String::clone(&run), key });
            Claim::new(run, queue, crashes, reason, hold)
        };
        Ok(claimed.into_iter().map(claim).collect())
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        self.0.ask(run, |database, run| database.history(run)).await
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        self.0.ask(run, move |database, run| database.load(run, step)).await
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        self.0.ask(run, move |database, run| database.compact(run, &snapshot)).await
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        self.0.ask(run, |database, run| database.requests(run)).await
    }

    async fn runs_with_requests(&self) -> Result<Vec<String>, StoreError> {
        let query = "SELECT id FROM runs WHERE key IN (SELECT run FROM requests WHERE is_open AND answer IS NULL) ORDER BY id";
        self.0.ask("", move |database, _| database.rows(query, [], |row| Ok(row.get(0)?))).await
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        check_not_cancelled(self, run, request).await?;
        let request = request.to_owned();
        self.0.ask(run, move |database, run| database.resolve(run, &request, &answer)).await?;
        check_not_stuck(self, run).await
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        self.0.ask(run, move |database, run| database.deliver(run, &delivery)).await
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        self.0.ask(run, move |database, run| database.inbox(run, after)).await
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        self.0.ask(run, move |database, run| database.events(run, after, limit)).await
    }

    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        let wake = self
            .0
            .ask(run, move |database, run| database.write(true, |it| it.wake(run, tells_owner)));
        wake.await.map(drop)
    }

    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        Some(self.1.subscribe(run, topic, waker))
    }

    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        let queues = queues.to_vec();
        self.0.ask("", move |database, _| database.count_active(&queues, limit)).await
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        self.1.wait_for_work(seen, LOCAL_WORK_INTERVAL).await
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.0.ask(prefix, |database, prefix| database.records(prefix)).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        self.0.ask("", move |database, _| database.swap_records(&swaps)).await
    }
}

struct SqliteHold {
    marker: Marker,
    store: Sqlite,
    run: String,
    key: i64,
}

#[async_trait]
impl Hold for SqliteHold {
    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        let (key, holder) = (self.key, self.marker.name().to_owned());
        self.store.0.commit(queries::Write { run: self.run.clone(), key, holder, commit }).await
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        let key = self.key;
        self.store.0.ask(&self.run, move |database, _| database.answers(key)).await
    }

    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        let (key, holder) = (self.key, self.marker.name().to_owned());
        let add = self.store.0.ask(&self.run, move |database, run| {
            database.write(false, |this| {
                this.check_holder(run, key, &holder)?;
                this.subscribers.notify(run, Topic::Progress);
                this.add_events(key, &events)
            })
        });
        add.await
    }

    async fn delete(&self) -> Result<(), StoreError> {
        let (key, holder) = (self.key, self.marker.name().to_owned());
        self.store.0.ask(&self.run, move |database, run| database.delete(run, key, &holder)).await
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        let (key, holder) = (self.key, self.marker.name().to_owned());
        self.store
            .0
            .ask(&self.run, move |database, run| database.release(run, key, &holder, &how))
            .await
    }
}

//! The thread that owns the connection, so that no query blocks an async runtime.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use rusqlite::{ErrorCode, ffi};
use tokio::sync::oneshot;

use super::inbox::NEWS_INTERVAL;
use super::queries::{Database, Write};
use crate::store::StoreError;
use crate::store::subscribers::Subscribers;

type Query = Box<dyn FnOnce(&mut Database, &Path) + Send>;
type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

/// How many commits share a transaction at most.
const MAX_SHARED: usize = 256;

#[allow(clippy::large_enum_variant, reason = "most jobs are commits, which a box would only slow")]
enum Job {
    Query(Query),
    Commit(Write, Reply<()>),
}

/// Why a query failed, before the file's name is added.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    /// SQLite gives no cause for a failed write, unless it is a plain lack of space for a page.
    #[error("{0}: the disk may be full, or a quota or a limit on file size reached")]
    Write(#[source] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Refused(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error("`{}`: {source}", path.display())]
struct InFile {
    path: PathBuf,
    source: Fault,
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(
                ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMOPEN | ffi::SQLITE_IOERR_SHMSIZE,
            ) => Self::Write(error),
            _ => Self::Sqlite(error),
        }
    }
}

impl Fault {
    fn in_file(self, path: &Path) -> StoreError {
        let is_corrupt = match &self {
            Self::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            ),
            other => matches!(other, Self::Json(_)),
        };
        match self {
            Self::Store(error) => error,
            source if is_corrupt => {
                StoreError::Corrupt(InFile { path: path.to_owned(), source }.to_string())
            }
            source => StoreError::backend(InFile { path: path.to_owned(), source }),
        }
    }
}

pub(super) struct Worker {
    /// Both are there until it is dropped.
    thread: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl Worker {
    pub async fn start(path: PathBuf, subscribers: Subscribers) -> Result<Self, StoreError> {
        let ((jobs, queue), (opened, is_open)) = (mpsc::channel::<Job>(), oneshot::channel());
        let work = move || match Database::open(&path, subscribers) {
            Ok(mut database) => {
                let _ = opened.send(Ok(()));
                serve(&queue, &mut database, &path);
            }
            Err(fault) => _ = opened.send(Err(fault.in_file(&path))),
        };
        let thread = std::thread::Builder::new()
            .name("jianmu-sqlite".into())
            .spawn(work)
            .map_err(StoreError::backend)?;
        is_open.await.map_err(|_| stopped())??;
        Ok(Self { thread: Some((jobs, thread)) })
    }

    /// Runs `query`, about `run`, on the thread.
    pub async fn ask<T, Q>(&self, run: &str, query: Q) -> Result<T, StoreError>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Database, &str) -> Result<T, Fault> + Send + 'static,
    {
        let run = run.to_owned();
        self.send(|reply| {
            Job::Query(Box::new(move |database, path| {
                _ = reply.send(query(database, &run).map_err(|fault| fault.in_file(path)))
            }))
        })
        .await
    }

    pub async fn commit(&self, write: Write) -> Result<(), StoreError> {
        self.send(|reply| Job::Commit(write, reply)).await
    }

    async fn send<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        let (reply, replied) = oneshot::channel();
        self.thread
            .as_ref()
            .and_then(|(jobs, _)| jobs.send(job(reply)).ok())
            .ok_or_else(stopped)?;
        replied.await.map_err(|_| stopped())?
    }
}

/// Does the jobs in order. Commits that wait in a row share a transaction, and so one write to the disk.
fn serve(queue: &mpsc::Receiver<Job>, database: &mut Database, path: &Path) {
    let (mut writes, mut replies) = (Vec::new(), Vec::<Reply<()>>::new());
    loop {
        let job = if writes.is_empty() { next_job(queue, database) } else { queue.try_recv().ok() };
        let query = match job {
            None if writes.is_empty() => return,
            None => None,
            Some(Job::Query(query)) => Some(query),
            Some(Job::Commit(write, reply)) => {
                writes.push(write);
                replies.push(reply);
                if writes.len() < MAX_SHARED {
                    continue;
                }
                None
            }
        };
        // If they fail together, each is tried alone, so that one run's fault is not another's.
        let is_done = writes.len() > 1 && database.commit(&writes).is_ok();
        for (write, reply) in writes.drain(..).zip(replies.drain(..)) {
            let result = if is_done { Ok(()) } else { database.commit(&[write]) };
            let _ = reply.send(result.map_err(|fault| fault.in_file(path)));
        }
        // A query may be an owner's first look at its inbox.
        read_news(database);
        if let Some(query) = query {
            query(database, path);
        }
    }
}

/// Waits for a job, and meanwhile looks for other processes' news. Gives `None` once the store is dropped.
fn next_job(queue: &mpsc::Receiver<Job>, database: &mut Database) -> Option<Job> {
    while database.subscribers.has_owners() {
        match queue.recv_timeout(NEWS_INTERVAL) {
            Err(mpsc::RecvTimeoutError::Timeout) => read_news(database),
            job => return job.ok(),
        }
    }
    queue.recv().ok()
}

fn read_news(database: &mut Database) {
    if let Err(fault) = database.read_news() {
        tracing::debug!(%fault, "the news of other processes could not be read");
    }
}

fn stopped() -> StoreError {
    StoreError::backend("the SQLite thread has stopped")
}

impl Drop for Worker {
    /// Waits for the connection to close, so that a program that ends leaves one whole file.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

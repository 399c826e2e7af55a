//! A store on a PostgreSQL server.
//!
//! Every write is one statement, which commits by itself, so a frozen client holds no lock. Each is
//! harmless to repeat, so a lost reply is met by sending it again.

mod abandoned;
mod batch;
mod builder;
mod database;
mod hold;
mod lease;
mod listeners;
#[cfg(feature = "swarm")]
mod mail;
mod schema;
mod tls;
mod url;
mod values;

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::Row;

pub use self::builder::PostgresBuilder;
use self::database::Database;
use self::lease::Lease;
use self::values::{Values, column, number, text};
use super::sealed::RequestRow;
use super::{
    Claim, Delivered, Delivery, EventBatch, Hold, RunInfo, Step, Store, StoreError, Subscription,
    Swap, Topic,
};
use crate::core::request::{Answer, AnswerError, Request};
use crate::core::unique;
use crate::run::archive::{check_not_cancelled, check_not_stuck};
use crate::store::StepInfo;
use crate::store::at_most;

/// A store on a PostgreSQL server, which processes on many machines can share.
///
/// Its holds last while its heartbeat does, which is a task on the runtime that connected it. Clones
/// share that and a pool of connections.
///
/// ```no_run
/// # async fn connect() -> Result<(), jianmu::store::StoreError> {
/// use jianmu::store::Postgres;
///
/// let url = "postgres://app:secret@db.example.com/app?sslmode=verify-full";
/// let store = Postgres::builder(url).schema("orders").connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres {
    database: Arc<Database>,
    lease: Arc<Lease>,
    batches: Arc<batch::Batches>,
}

impl Postgres {
    /// Connects with the default settings.
    ///
    /// # Errors
    ///
    /// As [`PostgresBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// Settings for the server at `url`, which may also be in the `host=… user=…` form.
    ///
    /// `sslmode`, `sslrootcert`, `sslcert` and `sslkey` mean what they do to `psql`. So `prefer`, which is the
    /// default, and `require` accept a server that cannot be verified, unless a root certificate is given. They log a
    /// warning then. A server that this store has verified once must pass on every later connection. Write
    /// `sslmode=verify-full` to insist from the first connection on.
    pub fn builder(url: impl Into<String>) -> PostgresBuilder {
        PostgresBuilder::new(url.into())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

const RUN_INFO: &str = "SELECT id, status, step, CASE WHEN is_aside THEN reason END, queue, signals, unread,
    (SELECT coalesce(max(last), 0) FROM @events WHERE run = key) FROM @runs WHERE status IS NOT NULL";

fn info(row: &Row) -> Result<RunInfo, StoreError> {
    let corrupt = |error: serde_json::Error| StoreError::Corrupt(error.to_string());
    let status = serde_json::from_value(column::<&str>(row, 1)?.into()).map_err(corrupt)?;
    let set_aside = column::<Option<_>>(row, 3)?.map(text).transpose()?;
    Ok(RunInfo {
        queue: column::<Option<_>>(row, 4)?.map(text).transpose()?,
        signals: serde_json::from_str(column::<Option<_>>(row, 5)?.unwrap_or("[]"))
            .map_err(corrupt)?,
        unread: number(row, 6)?,
        last_event: number(row, 7)?,
        ..RunInfo::new(text(column(row, 0)?)?, status, number(row, 2)?, set_aside)
    })
}

#[async_trait]
impl Store for Postgres {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        hold::hold(self, run).await
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        self.database
            .rows(&format!("{RUN_INFO} ORDER BY id"), &[])
            .await?
            .iter()
            .map(info)
            .collect()
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        let sql = format!("{RUN_INFO} AND sha256(id) = sha256($1)");
        self.database.rows(&sql, &[&run.as_bytes()]).await?.first().map(info).transpose()
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        let sql = "SELECT number, time FROM @steps
            WHERE run = (SELECT key FROM @runs WHERE sha256(id) = sha256($1)) ORDER BY number";
        let rows = self.database.rows(sql, &[&run.as_bytes()]).await?;
        rows.iter().map(|row| Ok(StepInfo::new(number(row, 0)?, column(row, 1)?))).collect()
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        let sql = "WITH wanted AS (SELECT key FROM @runs WHERE sha256(id) = sha256($1))
            SELECT number, is_snapshot, data FROM @steps
            WHERE run = (TABLE wanted) AND number <= $2 AND number >= coalesce((
                SELECT max(number) FROM @steps WHERE run = (TABLE wanted) AND number <= $2 AND is_snapshot
            ), 0) ORDER BY number";
        let rows =
            self.database.rows(sql, &[&run.as_bytes(), &step.map_or(i64::MAX, at_most)]).await?;
        let read = |row| Ok(Step::new(number(row, 0)?, column(row, 1)?, column(row, 2)?));
        let steps = rows.iter().map(read).collect::<Result<Vec<_>, StoreError>>()?;
        let is_there = step.is_none() || steps.last().map(|last| last.number) == step;
        Ok(if is_there { steps } else { Vec::new() })
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        let (sql, step) = ("SELECT @compact_run($1, $2, $3)", at_most(snapshot.number));
        self.database.rows(sql, &[&run.as_bytes(), &step, &snapshot.data]).await.map(drop)
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        let sql = "SELECT id, request FROM @requests WHERE run = (SELECT key FROM @runs WHERE sha256(id) = sha256($1))
            AND is_open AND answer IS NULL ORDER BY position";
        let rows = self.database.rows(sql, &[&run.as_bytes()]).await?;
        rows.iter()
            .map(|row| {
                RequestRow { id: &text(column(row, 0)?)?, request: column(row, 1)? }.request()
            })
            .collect()
    }

    async fn runs_with_requests(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT id FROM @runs WHERE key IN (SELECT run FROM @requests WHERE is_open AND answer IS NULL) ORDER BY id";
        self.database.rows(sql, &[]).await?.iter().map(|row| text(column(row, 0)?)).collect()
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        check_not_cancelled(self, run, request).await?;
        let read = "SELECT run, request, answer, is_open FROM @requests
            WHERE run = (SELECT key FROM @runs WHERE sha256(id) = sha256($1)) AND sha256(id) = sha256($2)";
        let id = request.as_bytes();
        // If the request changes between the two statements, the second round ends at `admit`.
        loop {
            let row = self.database.rows(read, &[&run.as_bytes(), &id]).await?.pop();
            let row = row.ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?;
            let asked = RequestRow { id: request, request: column(&row, 1)? };
            let earlier =
                column::<Option<_>>(&row, 2)?.map(|it| asked.read_answer(it)).transpose()?;
            if !asked.request()?.admit(&answer, earlier.as_ref(), column(&row, 3)?)? {
                return check_not_stuck(self, run).await;
            }
            let (key, answer) =
                (column::<i64>(&row, 0)?, asked.write_answer(&answer)?.into_bytes());
            if self
                .database
                .change("SELECT @answer_request($1, $2, $3)", &[&key, &id, &answer])
                .await?
            {
                return check_not_stuck(self, run).await;
            }
        }
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        let values: Values<'_> = &[
            &run.as_bytes(),
            &delivery.data,
            &delivery.key.as_deref().map(str::as_bytes),
            &delivery.is_order,
            &delivery.is_restarted,
            &at_most(delivery.max_entries),
            &at_most(delivery.max_bytes),
            &unique().cast_signed(),
            &self.database.memory().as_secs_f64(),
        ];
        let rows = self
            .database
            .rows("SELECT @deliver($1, $2, $3, $4, $5, $6, $7, $8, $9)", values)
            .await?;
        match rows.first().map(|row| column(row, 0)).transpose()? {
            Some("added") => Ok(Delivered::Added),
            Some("duplicate") => Ok(Delivered::Duplicate),
            Some("no such run") => Ok(Delivered::NoSuchRun),
            Some("ended") => Ok(Delivered::Ended),
            Some("full") => Ok(Delivered::Full),
            other => Err(StoreError::Corrupt(format!("`deliver` has given {other:?}"))),
        }
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let sql = "SELECT position, data FROM @inbox
            WHERE run = (SELECT key FROM @runs WHERE sha256(id) = sha256($1)) AND position > $2 ORDER BY position";
        let rows = self.database.rows(sql, &[&run.as_bytes(), &at_most(after)]).await?;
        rows.iter().map(|row| Ok((number(row, 0)?, column(row, 1)?))).collect()
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        let sql = "SELECT last, data FROM @events
            WHERE run = (SELECT key FROM @runs WHERE sha256(id) = sha256($1)) AND last > $2 ORDER BY last LIMIT $3";
        let rows =
            self.database.rows(sql, &[&run.as_bytes(), &at_most(after), &at_most(limit)]).await?;
        rows.iter().map(|row| Ok(EventBatch::new(number(row, 0)?, column(row, 1)?))).collect()
    }

    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        self.database
            .rows("SELECT @wake_run($1, $2)", &[&run.as_bytes(), &tells_owner])
            .await
            .map(drop)
    }

    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        Some(self.lease.listeners().runs.subscribe(run, topic, waker))
    }

    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        // Each half has an index of its own.
        let sql = "SELECT count(*) FROM (
            SELECT FROM @runs WHERE owner IS NOT NULL AND due IS NOT NULL AND queue = ANY ($1)
            UNION ALL SELECT FROM @runs WHERE owner IS NULL AND due IS NOT NULL
                AND sha256(queue) = ANY (ARRAY(SELECT sha256(name) FROM unnest($1) AS name))
            LIMIT $2) AS active";
        let queues = Vec::from_iter(queues.iter().map(String::as_bytes));
        let rows = self.database.rows(sql, &[&queues, &at_most(limit)]).await?;
        rows.first().map_or(Ok(0), |row| number(row, 0))
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        // No byte of UTF-8 is 0xff, so the second value is above every key with the prefix.
        let sql = "SELECT key, value FROM @records WHERE key >= $1 AND key < $2
            AND substr(key, 1, 1000) BETWEEN substr($1, 1, 1000) AND substr($2, 1, 1000) ORDER BY key";
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let rows = self.database.rows(sql, &[&prefix.as_bytes(), &end]).await?;
        rows.iter().map(|row| Ok((text(column(row, 0)?)?, column(row, 1)?))).collect()
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        let keys = Vec::from_iter(swaps.iter().map(|swap| swap.key.as_bytes()));
        let expected = Vec::from_iter(swaps.iter().map(|swap| swap.expected.as_deref()));
        let new = Vec::from_iter(swaps.iter().map(|swap| swap.new.as_deref()));
        let (sql, keep) =
            ("SELECT @swap_records($1, $2, $3, $4, $5)", self.database.memory().as_secs_f64());
        self.database.change(sql, &[&keys, &expected, &new, &unique().cast_signed(), &keep]).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        let sql = "INSERT INTO @runs (id, queue, due) VALUES ($1, $2, now()) ON CONFLICT (sha256(id)) DO UPDATE
            SET queue = $2, due = now(), claimed_at = NULL, reason = NULL, is_aside = false, is_answered = false
            WHERE runs.queue IS NULL OR runs.is_aside RETURNING @announce()";
        self.database.rows(sql, &[&run.as_bytes(), &queue.as_bytes()]).await.map(drop)
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        hold::claim(self, queues, limit, max_crashes).await
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        self.lease.listeners().runs.wait_for_work(seen, Duration::from_millis(500)).await
    }

    async fn flush(&self) {
        let _ = tokio::time::timeout(self.database.patience, self.lease.sweeper.flush()).await;
    }
}

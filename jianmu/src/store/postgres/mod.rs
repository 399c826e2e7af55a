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
mod schema;
mod tls;
mod values;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio_postgres::Row;

pub use self::builder::PostgresBuilder;
use self::database::Database;
use self::lease::Lease;
use self::values::{column, text};
use super::sealed::RequestRow;
use super::{Claim, Hold, RunInfo, Step, Store, StoreError, Swap};
use crate::core::request::{Answer, AnswerError, Request};
use crate::core::unique;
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
/// let url = "postgres://app:secret@db.example.com/app?sslmode=require";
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
    /// Its `sslmode` is `disable`, `prefer` (the default), `require`, `verify-ca` or `verify-full`. Whenever
    /// TLS is used, the server's certificate and name are verified.
    pub fn builder(url: impl Into<String>) -> PostgresBuilder {
        PostgresBuilder::new(url.into())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

fn info(row: &Row) -> Result<RunInfo, StoreError> {
    let status = serde_json::from_value(column::<&str>(row, 1)?.into())
        .map_err(|error| StoreError::Corrupt(error.to_string()))?;
    let set_aside = column::<Option<_>>(row, 3)?.map(text).transpose()?;
    Ok(RunInfo::new(
        text(column(row, 0)?)?,
        status,
        column::<i64>(row, 2)?.unsigned_abs(),
        set_aside,
    ))
}

#[async_trait]
impl Store for Postgres {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        hold::hold(self, run).await
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        let sql = "SELECT id, status, step, CASE WHEN is_aside THEN reason END FROM runs
            WHERE status IS NOT NULL ORDER BY id";
        self.database.rows(sql, &[]).await?.iter().map(info).collect()
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        let sql = "SELECT id, status, step, CASE WHEN is_aside THEN reason END FROM runs
            WHERE status IS NOT NULL AND sha256(id) = sha256($1)";
        self.database.rows(sql, &[&run.as_bytes()]).await?.first().map(info).transpose()
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        let sql = "SELECT number, time FROM steps
            WHERE run = (SELECT key FROM runs WHERE sha256(id) = sha256($1)) ORDER BY number";
        let rows = self.database.rows(sql, &[&run.as_bytes()]).await?;
        rows.iter()
            .map(|row| Ok(StepInfo::new(column::<i64>(row, 0)?.unsigned_abs(), column(row, 1)?)))
            .collect()
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        let sql = "WITH wanted AS (SELECT key FROM runs WHERE sha256(id) = sha256($1))
            SELECT number, is_snapshot, data FROM steps
            WHERE run = (TABLE wanted) AND number <= $2 AND number >= coalesce((
                SELECT max(number) FROM steps WHERE run = (TABLE wanted) AND number <= $2 AND is_snapshot
            ), 0) ORDER BY number";
        let rows =
            self.database.rows(sql, &[&run.as_bytes(), &step.map_or(i64::MAX, at_most)]).await?;
        let read = |row| {
            Ok(Step::new(column::<i64>(row, 0)?.unsigned_abs(), column(row, 1)?, column(row, 2)?))
        };
        let steps = rows.iter().map(read).collect::<Result<Vec<_>, StoreError>>()?;
        let is_there = step.is_none() || steps.last().map(|last| last.number) == step;
        Ok(if is_there { steps } else { Vec::new() })
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        let (sql, number) = ("SELECT compact_run($1, $2, $3)", at_most(snapshot.number));
        self.database.rows(sql, &[&run.as_bytes(), &number, &snapshot.data]).await.map(drop)
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        let sql = "SELECT id, request FROM requests WHERE run = (SELECT key FROM runs WHERE sha256(id) = sha256($1))
            AND is_open AND answer IS NULL ORDER BY position";
        let rows = self.database.rows(sql, &[&run.as_bytes()]).await?;
        rows.iter()
            .map(|row| {
                RequestRow { id: &text(column(row, 0)?)?, request: column(row, 1)? }.request()
            })
            .collect()
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        let read = "SELECT run, request, answer, is_open FROM requests
            WHERE run = (SELECT key FROM runs WHERE sha256(id) = sha256($1)) AND sha256(id) = sha256($2)";
        let id = request.as_bytes();
        // If the request changes between the two statements, the second round ends at `admit`.
        loop {
            let row = self.database.rows(read, &[&run.as_bytes(), &id]).await?.pop();
            let row = row.ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?;
            let asked = RequestRow { id: request, request: column(&row, 1)? };
            let earlier =
                column::<Option<_>>(&row, 2)?.map(|it| asked.read_answer(it)).transpose()?;
            if !asked.request()?.admit(&answer, earlier.as_ref(), column(&row, 3)?)? {
                return Ok(());
            }
            let (key, answer) =
                (column::<i64>(&row, 0)?, asked.write_answer(&answer)?.into_bytes());
            if self
                .database
                .change("SELECT answer_request($1, $2, $3)", &[&key, &id, &answer])
                .await?
            {
                return Ok(());
            }
        }
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        // No byte of UTF-8 is 0xff, so the second value is above every key with the prefix.
        let sql = "SELECT key, value FROM records WHERE key >= $1 AND key < $2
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
            ("SELECT swap_records($1, $2, $3, $4, $5)", self.database.memory().as_secs_f64());
        self.database.change(sql, &[&keys, &expected, &new, &unique().cast_signed(), &keep]).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        let sql = "INSERT INTO runs (id, queue, due) VALUES ($1, $2, now()) ON CONFLICT (sha256(id)) DO UPDATE
            SET queue = $2, due = now(), claimed_at = NULL, reason = NULL, is_aside = false, is_answered = false
            WHERE runs.queue IS NULL OR runs.is_aside RETURNING announce()";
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
        self.lease.wait_for_work(seen).await
    }

    async fn flush(&self) {
        let _ = tokio::time::timeout(self.database.patience, self.lease.sweeper.flush()).await;
    }
}

//! Running one statement on a pooled connection, with a time limit and retries.

use std::error::Error;
use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql};

use crate::store::StoreError;

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Why an attempt failed. It quotes neither the URL nor any stored value.
#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL: {message}")]
pub(super) struct Fault {
    message: String,
    may_pass: bool,
}

impl Fault {
    pub fn passing(message: impl Into<String>) -> Self {
        Self { message: message.into(), may_pass: true }
    }

    pub async fn within<T>(
        time: Duration,
        work: impl Future<Output = Result<T, Self>>,
    ) -> Result<T, Self> {
        let silence = |_| Err(Self::passing(format!("no reply from the server in {time:.1?}")));
        timeout(time, work).await.unwrap_or_else(silence)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::passing(format!("{error}{cause}"));
        };
        // The connection, a deadlock, a shutdown, too many clients, a standby that is not yet promoted,
        // and an owner that has been reaped and is about to be replaced.
        let passing = ["08", "40", "57", "53300", "25006", "23503"];
        let may_pass = passing.iter().any(|code| refusal.code().code().starts_with(code));
        Self { message: refusal.message().to_owned(), may_pass }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        Self::backend(fault)
    }
}

pub(super) struct Database {
    pub pool: Pool,
    pub patience: Duration,
}

/// A connection that is closed unless its statement succeeds, since it may be stuck.
struct InUse(Option<Object>);

impl Drop for InUse {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Database {
    /// Leaves time to try other connections when one has gone silent.
    pub fn attempt_time(&self) -> Duration {
        (self.patience / 3).max(Duration::from_secs(1))
    }

    /// How long after it was sent a statement is still reckoned with.
    pub fn memory(&self) -> Duration {
        self.patience * 2 + Duration::from_secs(30)
    }

    pub async fn client(&self) -> Result<Object, Fault> {
        self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error.into(),
            other => Fault::passing(other.to_string()),
        })
    }

    pub async fn attempt(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>, Fault> {
        let mut in_use = InUse(None);
        let rows = Fault::within(self.attempt_time(), async {
            let client = in_use.0.insert(self.client().await?);
            Ok(client.query(&client.prepare_cached(sql).await?, values).await?)
        });
        let rows = rows.await?;
        drop(in_use.0.take());
        Ok(rows)
    }

    pub async fn retry<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            match attempt().await {
                Err(fault) if fault.may_pass && start.elapsed() < self.patience => {
                    tracing::debug!(%fault, "trying again");
                    sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_millis(250));
                }
                result => return Ok(result?),
            }
        }
    }

    /// The statement must be harmless to repeat.
    pub async fn rows(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>, StoreError> {
        self.retry(|| self.attempt(sql, values)).await
    }

    /// Likewise, for a function that says whether it made its change.
    pub async fn change(&self, sql: &str, values: Values<'_>) -> Result<bool, StoreError> {
        self.rows(sql, values).await?.first().map_or(Ok(false), |row| column(row, 0))
    }
}

fn corrupt(error: impl ToString) -> StoreError {
    StoreError::Corrupt(error.to_string())
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(corrupt)
}

pub(super) fn text(bytes: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(bytes).map_err(corrupt)
}

pub(super) fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(bytes).map_err(corrupt)
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(value).map_err(|error| StoreError::Value(error.to_string()))
}

pub(super) fn at_most(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// A number that no other process will pick.
pub(super) fn unique() -> i64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id()).cast_signed()
}

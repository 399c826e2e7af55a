//! Running one statement on a pooled connection, with a time limit and retries.

use std::error::Error;
use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::Row;

use super::values::{Values, column, query};
use crate::store::StoreError;
use crate::tree::Backoff;

/// Why an attempt failed. It quotes neither the URL nor any stored value.
#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL: {message}")]
pub(super) struct Fault {
    message: String,
    kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FaultKind {
    /// It is tried again at once.
    Passing,
    /// It may be gone later, as a full disk may.
    Lasting,
    /// The login, the database or the certificate is wrong.
    Refusal,
}

impl Fault {
    pub fn passing(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: FaultKind::Passing }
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
            let kind =
                if is_misconfigured(&error) { FaultKind::Refusal } else { FaultKind::Passing };
            return Self { message: format!("{error}{cause}"), kind };
        };
        // The connection, a deadlock, a shutdown, too many clients, a standby that is not yet promoted,
        // and an owner that has been reaped and is about to be replaced.
        let passing = ["08", "40", "57", "53300", "25006", "23503"];
        // A login, a database, and a privilege.
        let refusals = ["28", "3D", "42501"];
        let is_among =
            |codes: &[&str]| codes.iter().any(|it| refusal.code().code().starts_with(it));
        let kind = if is_among(&passing) {
            FaultKind::Passing
        } else if is_among(&refusals) {
            FaultKind::Refusal
        } else {
            FaultKind::Lasting
        };
        Self { message: refusal.message().to_owned(), kind }
    }
}

/// Whether the driver has failed for a certificate or a setting, and not for the network.
fn is_misconfigured(error: &tokio_postgres::Error) -> bool {
    let io_error = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    match io_error {
        Some(io_error) => io_error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        // The driver's errors have no kinds to match on.
        None => ["error performing TLS", "invalid configuration", "authentication error"]
            .iter()
            .any(|start| error.to_string().starts_with(start)),
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Refusal => Self::Refused(fault.to_string()),
            FaultKind::Passing | FaultKind::Lasting => Self::backend(fault),
        }
    }
}

pub(super) struct Database {
    pub pool: Pool,
    pub schema: String,
    pub patience: Duration,
    /// What a failure to connect calls the server.
    pub server: String,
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
        self.pool.get().await.map_err(|error| {
            let fault = match error {
                PoolError::Backend(error) => error.into(),
                other => Fault::passing(other.to_string()),
            };
            Fault { message: format!("{}: {}", self.server, fault.message), ..fault }
        })
    }

    pub async fn attempt(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>, Fault> {
        let mut in_use = InUse(None);
        let rows = Fault::within(self.attempt_time(), async {
            let client = in_use.0.insert(self.client().await?);
            Ok(query(client, &self.schema, sql, values).await?)
        });
        let rows = rows.await?;
        drop(in_use.0.take());
        Ok(rows)
    }

    pub async fn retry<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let backoff =
            Backoff::doubling(Duration::from_millis(10)).up_to(Duration::from_millis(250));
        let (start, mut failures) = (Instant::now(), 0);
        loop {
            match attempt().await {
                Err(fault)
                    if fault.kind == FaultKind::Passing && start.elapsed() < self.patience =>
                {
                    tracing::debug!(%fault, "trying again");
                    failures += 1;
                    sleep(backoff.after(failures)).await;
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

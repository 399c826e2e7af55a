//! Taking holds, and what a hold can do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::abandoned::{self, Ticket};
use super::batch::StepRow;
use super::lease::Owner;
use super::values::{Values, column, text};
use crate::core::request::Answer;
use crate::core::unique;
use crate::store::at_most;
use crate::store::sealed::{RequestRow, seal_request};
use crate::store::{Claim, Commit, EventBatch, Hold, Release, StoreError, Topic};

/// About 3,000 years, in seconds. Much more would overflow a timestamp.
const LONGEST_PAUSE: f64 = 1e11;

/// One try at taking runs, under a token of its own. Unless it is settled, dropping it frees what it took.
struct Attempt<'a> {
    store: &'a Postgres,
    owner: Arc<Owner>,
    token: i64,
    run: Option<&'a str>,
    is_settled: bool,
}

impl<'a> Attempt<'a> {
    fn new(store: &'a Postgres, run: Option<&'a str>) -> Self {
        Self {
            store,
            owner: store.lease.owner(),
            token: unique().cast_signed(),
            run,
            is_settled: false,
        }
    }

    fn hold(&self, run: String, key: i64) -> Box<dyn Hold> {
        let (store, owner, token) = (self.store.clone(), self.owner.clone(), self.token);
        Box::new(PostgresHold { store, owner, token, run, key, is_over: AtomicBool::new(false) })
    }

    fn claim(&self, row: &Row) -> Result<Claim, StoreError> {
        let (run, queue) = (text(column(row, 1)?)?, text(column(row, 2)?)?);
        let crashes = column::<i64>(row, 3)?.try_into().unwrap_or(u32::MAX);
        let reason = column::<Option<_>>(row, 4)?.map(text).transpose()?;
        Ok(Claim::new(run.clone(), queue, crashes, reason, self.hold(run, column(row, 0)?)))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_settled {
            let ticket =
                Ticket { owner: self.owner.id, token: self.token, run: self.run.map(String::from) };
            self.store.lease.sweeper.abandon(ticket, self.store.database.memory());
        }
    }
}

pub(super) async fn hold(store: &Postgres, run: &str) -> Result<Box<dyn Hold>, StoreError> {
    let sql = "INSERT INTO @runs (id, owner, token) VALUES ($1, $2, $3)
        ON CONFLICT (sha256(id)) DO UPDATE SET owner = $2, token = $3
        WHERE runs.owner IS NULL OR runs.token = ANY ($4) RETURNING key";
    let taken = store.database.retry(|| async {
        let (attempt, given_up) = (Attempt::new(store, Some(run)), abandoned::tokens(run));
        let values: Values<'_> = &[&run.as_bytes(), &attempt.owner.id, &attempt.token, &given_up];
        let rows = store.database.attempt(sql, values).await?;
        Ok((rows, attempt))
    });
    let (rows, mut attempt) = taken.await?;
    let key = rows.first().map(|row| column(row, 0)).transpose()?;
    attempt.is_settled = true;
    key.map(|key| attempt.hold(run.to_owned(), key)).ok_or_else(|| StoreError::Held(run.to_owned()))
}

pub(super) async fn claim(
    store: &Postgres,
    queues: &[String],
    limit: usize,
    max_crashes: u32,
) -> Result<Vec<Claim>, StoreError> {
    let sql = "SELECT key, id, queue, crashes, reason FROM @claim_runs($1, $2, $3, $4, $5)";
    let queues = Vec::from_iter(queues.iter().map(String::as_bytes));
    let (limit, max_crashes) = (at_most(limit), i64::from(max_crashes));
    let taken = store.database.retry(|| async {
        let attempt = Attempt::new(store, None);
        let values: Values<'_> =
            &[&attempt.owner.id, &attempt.token, &queues, &limit, &max_crashes];
        let rows = store.database.attempt(sql, values).await?;
        Ok((rows, attempt))
    });
    let (rows, mut attempt) = taken.await?;
    let claims = rows.iter().map(|row| attempt.claim(row)).collect::<Result<_, _>>()?;
    attempt.is_settled = true;
    Ok(claims)
}

struct PostgresHold {
    store: Postgres,
    owner: Arc<Owner>,
    token: i64,
    run: String,
    key: i64,
    /// Whether it has been released, or its run deleted.
    is_over: AtomicBool,
}

impl PostgresHold {
    /// Calls a function that checks the token.
    async fn change(&self, sql: &str, values: Values<'_>) -> Result<(), StoreError> {
        if self.stands() && self.store.database.change(sql, values).await? {
            self.tell_of_progress();
            Ok(())
        } else {
            Err(StoreError::Lost(self.run.clone()))
        }
    }

    fn tell_of_progress(&self) {
        self.store.lease.listeners().runs.notify(&self.run, Topic::Progress);
    }

    async fn end(&self, sql: &str, values: Values<'_>) -> Result<(), StoreError> {
        self.change(sql, values).await.inspect(|()| self.is_over.store(true, Ordering::Relaxed))
    }
}

#[async_trait]
impl Hold for PostgresHold {
    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        // Every commit is synced: this process outlives a crash of the server, and would build on a lost step.
        let Commit { step, status, opened, closed, taken, signals, events, sync: _ } = commit;
        let status = serde_json::to_value(status).map_err(StoreError::backend)?;
        let entry = StepRow {
            run: self.key,
            token: self.token,
            number: at_most(step.number),
            is_snapshot: step.is_snapshot,
            data: step.data,
            status: status.as_str().unwrap_or_default().to_owned(),
            taken: format!("{{{}}}", Vec::from_iter(taken.iter().map(u64::to_string)).join(",")),
            last_event: events.as_ref().map_or(0, |events| at_most(events.last)),
            events: events.map(|events| events.data),
        };
        let signals = signals.map(|signals| serde_json::Value::from(signals).to_string());
        if self.stands()
            && opened.is_empty()
            && closed.is_empty()
            && signals.is_none()
            && self.store.batches.commit(&entry).await
        {
            self.tell_of_progress();
            return Ok(());
        }
        let ids = Vec::from_iter(opened.iter().map(|request| request.id().as_bytes()));
        let requests = opened
            .iter()
            .map(|request| seal_request(request).map(String::into_bytes))
            .collect::<Result<Vec<_>, _>>()?;
        let closed = Vec::from_iter(closed.iter().map(String::as_bytes));
        let values: Values<'_> = &[
            &entry.run,
            &entry.token,
            &entry.number,
            &entry.is_snapshot,
            &entry.data,
            &entry.status,
            &entry.taken,
            &entry.last_event,
            &entry.events,
            &signals,
            &ids,
            &requests,
            &closed,
        ];
        self.change(
            "SELECT @commit_step($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
            values,
        )
        .await
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        let sql = "SELECT id, request, answer FROM @requests WHERE run = $1 AND is_open AND answer IS NOT NULL ORDER BY position";
        let rows = self.store.database.rows(sql, &[&self.key]).await?;
        let read = |row| {
            let id = text(column(row, 0)?)?;
            let answer =
                RequestRow { id: &id, request: column(row, 1)? }.read_answer(column(row, 2)?)?;
            Ok((id, answer))
        };
        rows.iter().map(read).collect()
    }

    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        let values: Values<'_> = &[&self.key, &self.token, &at_most(events.last), &events.data];
        self.change("SELECT @add_events($1, $2, $3, $4)", values).await
    }

    async fn delete(&self) -> Result<(), StoreError> {
        let keep = self.store.database.memory().as_secs_f64();
        self.end(
            "SELECT @delete_run($1, $2, $3, $4)",
            &[&self.key, &self.token, &unique().cast_signed(), &keep],
        )
        .await
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        let (how, pause, reason) = match &how {
            Release::Wait(pause) => ("wait", *pause, None),
            Release::Crashed { reason, after } => {
                ("crashed", Some(*after), Some(reason.as_bytes()))
            }
            Release::SetAside(reason) => ("aside", None, Some(reason.as_bytes())),
            Release::Done => ("done", None, None),
        };
        let pause = pause.map(|pause| pause.as_secs_f64().min(LONGEST_PAUSE));
        let sql = "SELECT @release_run($1, $2, $3, $4, $5)";
        self.end(sql, &[&self.key, &self.token, &how, &pause, &reason]).await
    }

    fn stands(&self) -> bool {
        self.owner.stands() && !self.is_over.load(Ordering::Relaxed)
    }
}

impl Drop for PostgresHold {
    fn drop(&mut self) {
        if self.stands() {
            let run = Some(std::mem::take(&mut self.run));
            let ticket = Ticket { owner: self.owner.id, token: self.token, run };
            self.store.lease.sweeper.abandon(ticket, Duration::ZERO);
        }
    }
}

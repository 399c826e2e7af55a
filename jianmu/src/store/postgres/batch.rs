//! Commits of different runs that are ready together share one statement, and so one flush of the log.

use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, oneshot};

use super::database::{Database, Values};
use super::values::column;
use crate::core::lock;

/// Statements under way at once: one can run while the other waits for the disk.
const FLIGHTS: usize = 2;
const MAX_STEPS: usize = 256;
/// A larger step gains nothing, and would hold the others up.
const MAX_STEP_BYTES: usize = 64 * 1024;

/// The arguments of `commit_step`, bar the requests.
#[derive(Clone)]
pub(super) struct Entry {
    pub run: i64,
    pub token: i64,
    pub number: i64,
    pub is_snapshot: bool,
    pub data: Vec<u8>,
    pub status: String,
}

pub(super) struct Batches {
    database: Arc<Database>,
    waiting: Mutex<Vec<(Entry, oneshot::Sender<()>)>>,
    flights: Semaphore,
}

impl Batches {
    pub fn new(database: Arc<Database>) -> Arc<Self> {
        Arc::new(Self { database, waiting: Mutex::default(), flights: Semaphore::new(FLIGHTS) })
    }

    /// Tries once. If it gives `false`, the step is to be sent by itself, which is harmless and tells why.
    pub async fn commit(self: &Arc<Self>, entry: &Entry) -> bool {
        if entry.data.len() > MAX_STEP_BYTES {
            return false;
        }
        let (stored, is_stored) = oneshot::channel();
        lock(&self.waiting).push((entry.clone(), stored));
        // A task, so that a caller who is paused or dropped holds up no other.
        tokio::spawn(self.clone().send());
        is_stored.await.is_ok()
    }

    async fn send(self: Arc<Self>) {
        let _flight = self.flights.acquire().await;
        let (entries, callers): (Vec<_>, Vec<_>) = {
            let waiting = &mut *lock(&self.waiting);
            waiting.drain(..waiting.len().min(MAX_STEPS)).unzip()
        };
        if entries.is_empty() {
            return;
        }
        let sql = "SELECT commit_step(run, token, number, is_snapshot, data, status, '{}', '{}', '{}')
            FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::boolean[], $5::bytea[], $6::text[])
            WITH ORDINALITY AS step (run, token, number, is_snapshot, data, status, place) ORDER BY place";
        let values: Values<'_> = &[
            &Vec::from_iter(entries.iter().map(|entry| entry.run)),
            &Vec::from_iter(entries.iter().map(|entry| entry.token)),
            &Vec::from_iter(entries.iter().map(|entry| entry.number)),
            &Vec::from_iter(entries.iter().map(|entry| entry.is_snapshot)),
            &Vec::from_iter(entries.iter().map(|entry| &entry.data)),
            &Vec::from_iter(entries.iter().map(|entry| &entry.status)),
        ];
        let rows = self.database.attempt(sql, values).await.unwrap_or_default();
        for (row, caller) in rows.iter().zip(callers) {
            if matches!(column(row, 0), Ok(true)) {
                let _ = caller.send(());
            }
        }
    }
}

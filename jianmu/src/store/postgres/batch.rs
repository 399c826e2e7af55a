//! Commits of different runs that are ready together share one statement, and so one flush of the log.

use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, oneshot};

use super::database::Database;
use super::values::{Values, column};
use crate::core::lock;

/// Statements under way at once: one can run while the other waits for the disk.
const FLIGHTS: usize = 2;
const MAX_STEPS: usize = 256;
/// A larger step gains nothing, and would hold the others up.
const MAX_STEP_BYTES: usize = 64 * 1024;

/// The arguments of `commit_step`, bar the signals and the requests.
#[derive(Clone)]
pub(super) struct StepRow {
    pub run: i64,
    pub token: i64,
    pub number: i64,
    pub is_snapshot: bool,
    pub data: Vec<u8>,
    pub status: String,
    /// The positions to remove from the inbox, as an array in text.
    pub taken: String,
    pub last_event: i64,
    pub events: Option<Vec<u8>>,
}

pub(super) struct Batches {
    database: Arc<Database>,
    waiting: Mutex<Vec<(StepRow, oneshot::Sender<()>)>>,
    flights: Semaphore,
}

impl Batches {
    pub fn new(database: Arc<Database>) -> Arc<Self> {
        Arc::new(Self { database, waiting: Mutex::default(), flights: Semaphore::new(FLIGHTS) })
    }

    /// Tries once. If it gives `false`, the step is to be sent by itself, which is harmless and tells why.
    pub async fn commit(self: &Arc<Self>, entry: &StepRow) -> bool {
        if entry.data.len() + entry.events.as_ref().map_or(0, Vec::len) > MAX_STEP_BYTES {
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
        let sql = "SELECT * FROM @commit_steps($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let values: Values<'_> = &[
            &Vec::from_iter(entries.iter().map(|entry| entry.run)),
            &Vec::from_iter(entries.iter().map(|entry| entry.token)),
            &Vec::from_iter(entries.iter().map(|entry| entry.number)),
            &Vec::from_iter(entries.iter().map(|entry| entry.is_snapshot)),
            &Vec::from_iter(entries.iter().map(|entry| &entry.data[..])),
            &Vec::from_iter(entries.iter().map(|entry| &*entry.status)),
            &Vec::from_iter(entries.iter().map(|entry| &*entry.taken)),
            &Vec::from_iter(entries.iter().map(|entry| entry.last_event)),
            &Vec::from_iter(entries.iter().map(|entry| entry.events.as_deref())),
        ];
        let rows = self.database.attempt(sql, values).await.unwrap_or_default();
        for (row, caller) in rows.iter().zip(callers) {
            if matches!(column(row, 0), Ok(true)) {
                let _ = caller.send(());
            }
        }
    }
}

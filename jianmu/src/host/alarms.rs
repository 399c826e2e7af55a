//! Waking the parked runs whose timers follow a clock of the user's, of which their store knows nothing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use crate::core::clock::Moment;
use crate::core::lock;
use crate::store::Store;

/// The least pause between two looks at the clocks.
const INTERVAL: Duration = Duration::from_millis(20);
/// What each alarm adds to that pause, so that the looks take a fixed share of the time.
const INTERVAL_PER_ALARM: Duration = Duration::from_micros(10);

#[derive(Default)]
pub(super) struct Alarms {
    by_run: Mutex<HashMap<String, Moment>>,
    added: Notify,
}

impl Alarms {
    pub fn set(&self, run: &str, moment: Moment) {
        lock(&self.by_run).insert(run.to_owned(), moment);
        self.added.notify_one();
    }

    /// It never returns.
    pub async fn keep_ringing(&self, store: &dyn Store) {
        loop {
            let count = lock(&self.by_run).len();
            if count == 0 {
                self.added.notified().await;
            }
            sleep(INTERVAL + INTERVAL_PER_ALARM * count.try_into().unwrap_or(u32::MAX)).await;
            self.ring(store, Moment::has_passed).await;
        }
    }

    pub async fn ring_all(&self, store: &dyn Store) {
        self.ring(store, |_| true).await;
    }

    async fn ring(&self, store: &dyn Store, is_due: fn(&Moment) -> bool) {
        let due = Vec::from_iter(lock(&self.by_run).extract_if(|_, moment| is_due(moment)));
        for (run, moment) in due {
            if store.wake(&run, false).await.is_err() {
                lock(&self.by_run).entry(run).or_insert(moment);
            }
        }
    }
}

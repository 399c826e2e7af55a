//! Waiting for something for which the store will wake the run, so that the run need not stay in memory.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use super::Recorder;
use crate::core::lock;
use crate::journal::Journal;
use crate::journal::claim::{Activity, ClaimId};

/// Holds one clone of the leaf's waker, however many the wait takes of its own.
struct Relay(Mutex<Waker>);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        lock(&self.0).wake_by_ref();
    }
}

struct Listener<'a>(&'a Journal, ClaimId);

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.0.table().claims.remove(self.1);
    }
}

impl Recorder {
    /// Awaits `wait`. The run may be dropped meanwhile, so the caller must see to it that the run becomes due
    /// when the wait would end.
    pub async fn listen<T>(&self, wait: impl Future<Output = T>) -> T {
        let (journal, mut wait) = (&self.shared.journal, pin!(wait));
        let listener = Listener(journal, journal.table().claims.add(self.entry, self.outer));
        let relay = Arc::new(Relay(Mutex::new(Waker::noop().clone())));
        let waker = Waker::from(relay.clone());
        poll_fn(|task| {
            lock(&relay.0).clone_from(task.waker());
            journal.table().claims.edit(listener.1, |claim| {
                claim.activity = Activity::Listening;
                claim.waker = task.waker().data().addr();
            });
            wait.as_mut().poll(&mut Context::from_waker(&waker))
        })
        .await
    }
}

//! Reading a run's stored events, in any process.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::listener::Listener;
use crate::core::event::Event;
use crate::store::{RunInfo, Store, StoreError, Topic};
use crate::tree::Backoff;

/// How many batches of events are read at once.
const BATCHES: usize = 64;
/// The pauses between looks for what another process has stored.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// What each of many readers adds to the shortest pause.
const LOOK_SHARE: Duration = Duration::from_micros(500);

/// Waits for a run's progress.
pub(super) struct ProgressWatch {
    store: Arc<dyn Store>,
    run: String,
    listener: Listener,
    /// How many looks in a row have found nothing.
    vain_looks: u64,
    /// Whether the store has told of the run's progress, as it does when this process has the run.
    is_told: bool,
}

impl ProgressWatch {
    pub fn new(store: Arc<dyn Store>, run: String) -> Self {
        let listener = Listener::new(&*store, &run, Topic::Progress);
        Self { listener, store, run, vain_looks: 0, is_told: false }
    }

    pub async fn info(&self) -> Result<RunInfo, StoreError> {
        self.store.run(&self.run).await?.ok_or_else(|| StoreError::no_such_run(&self.run))
    }

    /// Returns when the run may have moved on.
    pub async fn wait(&mut self) {
        self.wait_among(1).await;
    }

    /// The same, as one of so many `readers`, which together must not keep the store busy with vain looks.
    async fn wait_among(&mut self, readers: usize) {
        self.vain_looks += 1;
        let shortest = LOOK_SHARE.saturating_mul(readers.try_into().unwrap_or(u32::MAX));
        let pause = match self.is_told {
            true => LONGEST_PAUSE,
            false => Backoff::doubling(FIRST_PAUSE).up_to(LONGEST_PAUSE).after(self.vain_looks),
        };
        self.is_told = self.listener.news(Some(pause.max(shortest))).await;
    }

    /// Waits until the run has finished or been set aside.
    pub async fn until_over(mut self) -> Result<RunInfo, StoreError> {
        loop {
            let run = self.info().await?;
            if run.is_over() {
                return Ok(run);
            }
            self.wait().await;
        }
    }
}

/// A reader of a run's stored events, from [`RunHandle::events`](crate::RunHandle::events). Call
/// [`recv`](Self::recv) in a loop. It reads from the store, so it works in any process.
pub struct StoredEvents {
    progress: ProgressWatch,
    /// The number of the last event that has been read from the store.
    last: u64,
    unread: VecDeque<Event>,
}

impl StoredEvents {
    pub(super) fn new(store: Arc<dyn Store>, run: String, after: u64) -> Self {
        Self { progress: ProgressWatch::new(store, run), last: after, unread: VecDeque::new() }
    }

    /// Waits for the next event. Gives `None` once the run has finished and all are read.
    ///
    /// In place of events that have been pruned, it gives one [`EventKind::Missed`](crate::EventKind::Missed).
    ///
    /// # Errors
    ///
    /// If there is no such run, it has been set aside, or the store fails. A later call carries on from the
    /// same place.
    pub async fn recv(&mut self) -> Result<Option<Event>, StoreError> {
        loop {
            if let Some(event) = self.unread.pop_front() {
                return Ok(Some(event));
            }
            // The status comes first: the events of a run's end are stored with that end.
            let run = self.progress.info().await?;
            if run.last_event > self.last {
                self.read().await?;
            } else if let Some(reason) = run.set_aside {
                return Err(StoreError::SetAside { run: run.id, reason });
            } else if run.status.has_finished() {
                return Ok(None);
            }
            if self.unread.is_empty() {
                self.progress.wait().await;
            }
        }
    }

    /// The next event, unless its number is above `last`. It does not wait for one.
    pub(crate) async fn recv_up_to(&mut self, last: u64) -> Result<Option<Event>, StoreError> {
        if self.unread.is_empty() && self.last < last {
            self.read().await?;
        }
        if self.unread.is_empty() {
            self.unread = VecDeque::new();
        }
        let is_due = self.unread.front().is_some_and(|event| event.number() <= last);
        Ok(if is_due { self.unread.pop_front() } else { None })
    }

    /// Returns when the run may have moved on. This is one of so many `readers` in its process.
    pub(crate) async fn wait_among(&mut self, readers: usize) {
        self.progress.wait_among(readers).await;
    }

    async fn read(&mut self) -> Result<(), StoreError> {
        let ProgressWatch { store, run, vain_looks, .. } = &mut self.progress;
        *vain_looks = 0;
        let name = Arc::<str>::from(run.as_str());
        for batch in store.events(run, self.last, BATCHES).await? {
            for mut event in batch.events(run)? {
                let Some(missed) = event.number().checked_sub(self.last + 1) else { continue };
                if missed > 0 {
                    self.unread.push_back(Event::missed(missed));
                }
                self.last = event.number();
                event.run = Some(name.clone());
                self.unread.push_back(event);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for StoredEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredEvents").field("run", &self.progress.run).finish_non_exhaustive()
    }
}

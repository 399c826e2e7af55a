//! When a runner looks in its store for answers and signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::delivery::{Subscription, Topic};
use super::store::{Hold, Store};
use crate::core::request::Answer;
use crate::core::signal::InboxEntry;
use crate::core::store_error::StoreError;
use crate::journal::shared::Shared;

/// How often a store that cannot tell of news is asked.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What the store wakes when the run has news.
struct NewsWaker {
    is_woken: AtomicBool,
    runner: Waker,
}

impl Wake for NewsWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.runner.wake_by_ref();
    }
}

pub(super) struct InboxWatch {
    news: Arc<NewsWaker>,
    subscription: Option<Subscription>,
    /// `None` makes the next look due at once.
    last_look: Option<Instant>,
}

/// What one look has found.
pub(super) struct News {
    pub answers: Vec<(String, Answer)>,
    pub entries: Vec<(u64, InboxEntry)>,
}

impl InboxWatch {
    /// Call it before the first look, so that nothing in between is missed.
    pub fn new(store: &dyn Store, run: &str, runner: Waker) -> Self {
        let news = Arc::new(NewsWaker { is_woken: false.into(), runner });
        let subscription = store.subscribe(run, Topic::Inbox, news.clone().into());
        Self { news, subscription, last_look: None }
    }

    pub fn must_poll(&self) -> bool {
        self.subscription.is_none()
    }

    /// Makes the next look due at once.
    pub fn look_soon(&mut self) {
        self.last_look = None;
    }

    pub fn is_due(&self) -> bool {
        let is_stale = |last: Instant| self.must_poll() && last.elapsed() >= POLL_INTERVAL;
        self.news.is_woken.load(Ordering::Acquire) || self.last_look.is_none_or(is_stale)
    }

    /// Begins a look.
    pub fn look(
        &mut self,
        hold: Arc<dyn Hold>,
        shared: &Shared,
        wants_answers: bool,
    ) -> impl Future<Output = Result<News, StoreError>> + use<> {
        self.news.is_woken.store(false, Ordering::Release);
        self.last_look = Some(Instant::now());
        let (home, after) = (shared.home().cloned(), shared.with_inbox(|it| it.last_position));
        async move {
            let answers = if wants_answers { hold.answers().await? } else { Vec::new() };
            let mut entries = Vec::new();
            if let Some((store, run)) = home {
                for (position, bytes) in store.inbox(&run, after).await? {
                    entries.push((position, InboxEntry::from_bytes(&run, position, &bytes)?));
                }
            }
            Ok(News { answers, entries })
        }
    }
}

impl News {
    /// Gives the run what has come. Says whether a time limit had run out around any of the answers.
    pub fn hand_over(self, shared: &Shared) -> bool {
        if let Some((last, _)) = self.entries.last() {
            let last = *last;
            shared.with_inbox(|inbox| {
                inbox.last_position = last;
                inbox.arrived.extend(self.entries);
            });
            shared.has_arrivals.store(true, Ordering::Release);
            shared.waker.wake_by_ref();
        }
        !self.answers.is_empty() && shared.journal.take_answers(self.answers)
    }
}

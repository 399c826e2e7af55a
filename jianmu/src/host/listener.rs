//! Waiting until a store has news of one run.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep;

use crate::core::future::first;
use crate::core::wake::WakeFlag;
use crate::store::{Store, Subscription, Topic};

/// Make it before the first look at the store, so that nothing in between is missed.
#[derive(Debug)]
pub(crate) struct Listener {
    flag: Arc<WakeFlag>,
    subscription: Option<Subscription>,
}

impl Listener {
    pub fn new(store: &dyn Store, run: &str, topic: Topic) -> Self {
        let flag = Arc::new(WakeFlag::default());
        Self { subscription: store.subscribe(run, topic, flag.clone().into()), flag }
    }

    /// Whether the store tells of news at all.
    pub fn is_told(&self) -> bool {
        self.subscription.is_some()
    }

    /// Waits for news, but no longer than `limit`, if there is one. Says whether there is news.
    pub async fn news(&self, limit: Option<Duration>) -> bool {
        let told =
            poll_fn(
                |task| if self.flag.poll(task.waker()) { Poll::Ready(()) } else { Poll::Pending },
            );
        match limit {
            Some(limit) => first(told, Box::pin(sleep(limit))).await,
            None => told.await,
        }
        let is_told = self.flag.is_raised();
        self.flag.lower();
        is_told
    }
}

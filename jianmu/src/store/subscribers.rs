//! Who in this process wants to hear of changes in a store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use tokio::sync::watch;

use super::{Subscription, Topic};
use crate::core::lock;

/// Clones share the subscribers.
#[derive(Clone, Debug, Default)]
pub(super) struct Subscribers(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    lists: Mutex<Lists>,
    /// Counts the signs that a claim may find more than before.
    work: watch::Sender<u64>,
}

#[derive(Debug, Default)]
struct Lists {
    by_run: HashMap<String, Vec<(u64, Topic, Waker)>>,
    last_number: u64,
    /// How many subscribe to an inbox.
    owners: usize,
}

struct Guard {
    subscribers: Subscribers,
    run: String,
    number: u64,
    topic: Topic,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let lists = &mut *lock(&self.subscribers.0.lists);
        lists.owners -= usize::from(self.topic == Topic::Inbox);
        let Some(list) = lists.by_run.get_mut(&self.run) else { return };
        list.retain(|(number, ..)| *number != self.number);
        if list.is_empty() {
            lists.by_run.remove(&self.run);
        }
    }
}

impl Subscribers {
    pub fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Subscription {
        let lists = &mut *lock(&self.0.lists);
        lists.last_number += 1;
        lists.owners += usize::from(topic == Topic::Inbox);
        let number = lists.last_number;
        lists.by_run.entry(run.to_owned()).or_default().push((number, topic, waker));
        Subscription::new(Guard { subscribers: self.clone(), run: run.to_owned(), number, topic })
    }

    /// Whether anyone subscribes to an inbox.
    pub fn has_owners(&self) -> bool {
        lock(&self.0.lists).owners > 0
    }

    pub fn notify(&self, run: &str, topic: Topic) {
        let wakers = {
            let lists = lock(&self.0.lists);
            let wanted = lists.by_run.get(run).into_iter().flatten().filter(|it| it.1 == topic);
            Vec::from_iter(wanted.map(|(.., waker)| waker.clone()))
        };
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Tells all that subscribe to an inbox, after news may have been missed.
    pub fn notify_owners(&self) {
        let runs = Vec::from_iter(lock(&self.0.lists).by_run.keys().cloned());
        for run in runs {
            self.notify(&run, Topic::Inbox);
        }
    }

    /// Says that a claim may find more than before.
    pub fn announce_work(&self) {
        self.0.work.send_modify(|count| *count += 1);
    }

    /// As [`Store::wait_for_work`](super::Store::wait_for_work). Nothing announces that a timer is due, so it
    /// returns after `longest` in any case.
    pub async fn wait_for_work(&self, seen: u64, longest: Duration) -> u64 {
        let mut work = self.0.work.subscribe();
        let _ = tokio::time::timeout(longest, work.wait_for(|count| *count != seen)).await;
        *work.borrow()
    }
}

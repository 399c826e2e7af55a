//! What passes into a run through its store, and out of it.

use std::fmt;

use super::store::RunStatus;
use crate::core::event::Event;
use crate::core::signal::{MAX_WAITING, MAX_WAITING_BYTES};
use crate::core::store_error::StoreError;

/// An entry for a run's inbox. See [`Store::deliver`](super::store::Store::deliver).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The entry. A store need not understand it.
    pub data: Vec<u8>,
    /// If the run has ever had an entry with this key, this one is dropped.
    pub key: Option<String>,
    /// Whether it is an order, such as a cancel. An order always has room, and goes when its run finishes.
    pub is_order: bool,
    /// Whether the run's owner has restarted it, so that its stored status may be out of date.
    pub is_restarted: bool,
    /// The most entries that the inbox may hold.
    pub max_entries: u64,
    /// The most bytes that the inbox may hold.
    pub max_bytes: u64,
}

impl Delivery {
    pub(crate) fn new(
        data: Vec<u8>,
        key: Option<&str>,
        is_order: bool,
        is_restarted: bool,
    ) -> Self {
        let key = key.map(String::from);
        Self {
            data,
            key,
            is_order,
            is_restarted,
            max_entries: MAX_WAITING,
            max_bytes: MAX_WAITING_BYTES,
        }
    }

    /// What becomes of it, given the run's `status`, whether its key `is_known`, and how many entries and bytes
    /// wait already.
    pub fn verdict(
        &self,
        status: Option<RunStatus>,
        is_known: bool,
        (entries, bytes): (u64, u64),
    ) -> Delivered {
        let has_room =
            entries < self.max_entries && bytes + self.data.len() as u64 <= self.max_bytes;
        match status {
            None => Delivered::NoSuchRun,
            Some(_) if is_known => Delivered::Duplicate,
            Some(status) if status.has_finished() && !self.is_restarted => Delivered::Ended,
            Some(_) if has_room || self.is_order => Delivered::Added,
            Some(_) => Delivered::Full,
        }
    }
}

/// What has become of a [`Delivery`]. A store must be able to give every variant, so none will be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivered {
    /// It is stored.
    Added,
    /// Its key has been used before.
    Duplicate,
    /// The run has no step.
    NoSuchRun,
    /// The run has finished.
    Ended,
    /// The inbox has no room for it.
    Full,
}

/// Events that are stored together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventBatch {
    /// The number of the last of them.
    pub last: u64,
    /// The events. A store need not understand them.
    pub data: Vec<u8>,
}

impl EventBatch {
    /// A batch as a store reads it back.
    pub fn new(last: u64, data: Vec<u8>) -> Self {
        Self { last, data }
    }

    pub(crate) fn of(events: &[Event]) -> Result<Option<Self>, StoreError> {
        let Some(last) = events.last() else { return Ok(None) };
        let data = serde_json::to_vec(events).map_err(StoreError::unencodable)?;
        Ok(Some(Self { last: last.number(), data }))
    }

    pub(crate) fn events(&self, run: &str) -> Result<Vec<Event>, StoreError> {
        serde_json::from_slice(&self.data).map_err(|error| {
            let last = self.last;
            StoreError::Corrupt(format!(
                "the events up to {last} of the run `{run}` are unreadable: {error}"
            ))
        })
    }
}

/// What a subscriber wants to hear about a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// Its owner has something to look at: an entry in the inbox, or an answer.
    Inbox,
    /// It has a new step or new events, or has been released. A store may tell only of this process's, so
    /// subscribers poll too.
    Progress,
}

/// Keeps a subscription until it is dropped.
pub struct Subscription(#[allow(dead_code, reason = "it is only dropped")] Box<dyn Send + Sync>);

impl Subscription {
    /// A subscription that ends when `guard` is dropped.
    pub fn new(guard: impl Send + Sync + 'static) -> Self {
        Self(Box::new(guard))
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

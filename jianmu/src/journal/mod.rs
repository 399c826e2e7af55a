//! The journal: what a run knows of its effects, and the requests that it has open.
//!
//! A leaf that takes a `Ctx` keeps its records under an entry number. A later attempt at the same work gets
//! the same number, and so finds what earlier attempts did. The records go when that work ends, except for
//! unknown outcomes, which only the host can close. Without a store the journal works alike, in memory.

mod answers;
mod attempts;
mod bookmarks;
pub(crate) mod call_identity;
pub(crate) mod callers;
pub(crate) mod changed_lists;
mod claim;
mod commit;
pub(crate) mod ctx;
mod dead_letters;
mod deploy;
mod drain;
mod earlier_errors;
pub(crate) mod effect;
mod failed_calls;
pub(crate) mod halted_rounds;
mod handlers;
pub(crate) mod handover;
pub(crate) mod hidden;
mod identity;
pub(crate) mod inbox;
pub(crate) mod lasting;
pub(crate) mod lingering;
mod neighbours;
mod other_ways;
pub(crate) mod places;
mod private_calls;
pub(crate) mod question;
pub(crate) mod record;
pub(crate) mod recorder;
pub(crate) mod restart;
pub(crate) mod saga;
pub(crate) mod shared;
pub(crate) mod slot;
mod stalls;
pub(crate) mod step;
mod table;
mod taken_signals;
pub(crate) mod tree_handlers;
pub(crate) mod undone_calls;
mod unknown;
pub(crate) mod verdict;
pub(crate) mod work;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::Poll;

use serde::Serialize;
use tokio::sync::Notify;

pub(crate) use self::commit::Chore;
use self::record::{Key, Record, Stage};
pub(crate) use self::table::Counters;
use self::table::Table;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::hub::Hub;
use crate::core::store_error::StoreError;
use crate::core::{lock, simulation};

/// The entry of what belongs to the whole run, and to no leaf.
const RUN_ENTRY: u64 = 0;

/// The entry whose records a restart leaves alone.
const LASTING_ENTRY: u64 = u64::MAX;

pub(crate) struct Journal {
    table: Mutex<Table>,
    /// The run's id in its store, once it is attached.
    run_id: OnceLock<String>,
    events: Arc<Hub>,
    /// Whether any request has ever been open. It spares a tick the lock.
    has_asked: AtomicBool,
    is_draining: AtomicBool,
    /// Whether the host drops the run from memory while it waits.
    is_evictable: AtomicBool,
    /// Whether a run with no store keeps the results that only a replay asks for.
    is_replayed: AtomicBool,
    changed: Notify,
}

impl Journal {
    pub fn new(events: Arc<Hub>) -> Self {
        Self {
            table: Mutex::default(),
            run_id: OnceLock::new(),
            events,
            has_asked: false.into(),
            is_draining: false.into(),
            is_evictable: false.into(),
            is_replayed: false.into(),
            changed: Notify::new(),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Changes the table, and then tells the listeners and the waiting futures of what has changed.
    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table();
        let result = change(&mut table);
        table.finish_endings();
        if !table.requests.is_empty() {
            self.has_asked.store(true, Ordering::Relaxed);
        }
        let (events, must_wake) = (table.take_events(), std::mem::take(&mut table.must_wake));
        drop(table);
        for event in events {
            match event.kind() {
                // The signal's sender may wait in another process.
                EventKind::SignalDropped { .. } => self.events.send_stored(event),
                _ => self.events.send(|| event),
            }
        }
        if must_wake {
            self.changed.notify_waiters();
        }
        result
    }

    /// Waits until `ready` gives a value. It is also given the address of the waker that will be woken.
    async fn until<T>(&self, mut ready: impl FnMut(&mut Table, usize) -> Option<T>) -> T {
        let mut changed = pin!(None);
        poll_fn(|task| {
            let waker = task.waker().data().addr();
            loop {
                changed.set(None);
                let (notified, value) =
                    self.change(|table| (self.changed.notified(), ready(table, waker)));
                if let Some(value) = value {
                    return Poll::Ready(value);
                }
                changed.set(Some(notified));
                if changed.as_mut().as_pin_mut().is_some_and(|it| it.poll(task).is_pending()) {
                    if let Some(simulation) = simulation::current() {
                        simulation.waits_for_run();
                    }
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    fn wake_those_who_ask(&self) {
        if self.has_asked.load(Ordering::Relaxed) {
            self.changed.notify_waiters();
        }
    }

    pub fn run_id(&self) -> Option<&str> {
        self.run_id.get().map(String::as_str)
    }

    pub fn is_attached(&self) -> bool {
        self.run_id.get().is_some()
    }

    /// Whether the run's code can be run again from its top, and expect every result that it had.
    pub fn is_replayed(&self) -> bool {
        self.is_attached() || self.is_replayed.load(Ordering::Relaxed)
    }

    pub fn attach(&self, run: String) {
        let _ = self.run_id.set(run);
        self.table().is_attached = true;
    }

    /// A number that no entry has had.
    pub fn new_entry(&self) -> u64 {
        self.table().new_entry()
    }

    /// Keeps a value for as long as `entry` runs. Unlike progress, it is encoded only once.
    pub fn keep(&self, entry: u64, name: String, value: Result<Json, StoreError>) {
        match value {
            Ok(value) => {
                self.change(|table| {
                    table.put(Key { entry, name }, Record::new(Stage::Done(value)))
                });
            }
            Err(error) => self.refuse(error),
        }
    }

    pub fn kept(&self, entry: u64) -> Vec<(String, Json)> {
        let table = self.table();
        let values = table.within(entry, "").filter_map(|(key, record)| match &record.stage {
            Stage::Done(value) => Some((key.name.clone(), value.clone())),
            _ => None,
        });
        values.collect()
    }

    /// What tells this run, from this start, from every other.
    pub fn identity(&self) -> (u64, u64) {
        let Counters { nonce, restarts, .. } = self.table().counters;
        (nonce, restarts)
    }

    /// A value that lasts as long as the run. Its name starts with `/`, which no step's does.
    pub fn note<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        match &self.table().records.get(&Key::of_run(name))?.stage {
            Stage::Done(value) => value.decode().ok(),
            _ => None,
        }
    }

    pub fn remove_note(&self, name: &str) {
        self.change(|table| table.remove(&Key::of_run(name)));
    }

    pub fn set_note(&self, name: String, value: &impl Serialize) {
        self.keep(RUN_ENTRY, name, Json::of(value).map_err(StoreError::unencodable));
    }
}

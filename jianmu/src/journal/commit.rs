//! The journal's share of a commit, and of a resume.

use std::collections::BTreeSet;
use std::task::Waker;

use super::places::{PLACE, Remembered};
use super::record::{Key, Lifetime, RECORD, Record, Stage};
use super::recorder::is_operation;
use super::table::{Counters, Table};
use super::{Journal, answers};
use crate::core::encoding::codec::{Part, encode};
use crate::core::encoding::document::Document;
use crate::core::future::Boxed;
use crate::core::request::Request;
use crate::core::store_error::StoreError;

/// A change to the store, outside the run, that must be made before the run's next commit.
pub(crate) type Chore = Boxed<'static, Result<(), StoreError>>;

/// What the next commit must have.
#[derive(Default)]
pub(super) struct Unstored {
    pub records: BTreeSet<Key>,
    /// The entries whose places have changed.
    pub places: BTreeSet<u64>,
    pub opened: Vec<Request>,
    pub closed: Vec<String>,
    chores: Vec<Chore>,
    sync: bool,
    error: Option<Box<StoreError>>,
}

/// Flushes are numbered: the last that was asked for, that a commit took, and that is stored.
#[derive(Default)]
pub(super) struct Flushes {
    asked: u64,
    taken: u64,
    pub stored: u64,
}

pub(crate) struct JournalChanges {
    pub parts: Vec<(String, Option<Part>)>,
    pub opened: Vec<Request>,
    pub closed: Vec<String>,
    pub chores: Vec<Chore>,
    pub counters: Counters,
    pub sync: bool,
    pub flush: u64,
}

impl Table {
    /// Asks for all so far to be committed. Gives the flush's number, to wait for.
    pub fn flush(&mut self, sync: bool) -> u64 {
        if self.is_attached {
            self.unstored.sync |= sync;
            self.flushes.asked += 1;
        }
        self.flushes.asked
    }
}

impl Journal {
    /// Asks for all so far to be committed. Gives the flush's number, to wait for.
    pub fn flush(&self, sync: bool) -> u64 {
        self.table().flush(sync)
    }

    /// Waits until all so far is stored.
    pub async fn flushed(&self, sync: bool) {
        self.until_stored(self.flush(sync)).await;
    }

    pub(super) async fn until_stored(&self, flush: u64) {
        self.until(|table, _| (table.flushes.stored >= flush).then_some(())).await;
    }

    pub fn is_stored(&self, flush: u64) -> bool {
        self.table().flushes.stored >= flush
    }

    pub fn before_next_commit(&self, chore: Chore) {
        self.table().unstored.chores.push(chore);
    }

    /// Stops the run, and leaves it as it was last stored.
    pub fn refuse(&self, error: StoreError) {
        self.table().unstored.error.get_or_insert(error.into());
    }

    /// Whether something waits for a commit that has not begun.
    pub fn is_awaited(&self) -> bool {
        let Table { flushes, unstored, .. } = &*self.table();
        flushes.asked > flushes.taken || unstored.error.is_some() || !unstored.chores.is_empty()
    }

    /// Notes that a commit has landed, and wakes the `runner` if anything waited for it.
    pub fn stored(&self, flush: u64, runner: &Waker) {
        let is_news = self.change(|table| {
            table.must_wake = std::mem::replace(&mut table.flushes.stored, flush) < flush;
            table.must_wake
        });
        if is_news {
            runner.wake_by_ref();
        }
    }

    pub fn take_changes(&self) -> Result<JournalChanges, StoreError> {
        let table = &mut *self.table();
        let Unstored { records, places, opened, closed, chores, sync, error } =
            std::mem::take(&mut table.unstored);
        if let Some(error) = error {
            return Err(*error);
        }
        let mut parts = Vec::with_capacity(records.len() + places.len());
        for key in records {
            let record = table.records.get(&key).filter(|record| record.is_stored());
            let part = record.map(encode).transpose().map_err(|error| {
                StoreError::Value(format!("`{}` cannot be stored: {error}", key.name))
            })?;
            parts.push((key.part_name(), part));
        }
        for entry in places {
            let part = table.places.of(entry).map(encode).transpose();
            parts.push((format!("{PLACE}{entry}"), part.map_err(StoreError::unencodable)?));
        }
        table.flushes.taken = table.flushes.asked;
        let (counters, flush) = (table.counters, table.flushes.taken);
        Ok(JournalChanges { parts, opened, closed, chores, counters, sync, flush })
    }

    /// All that a store would hold of it, and its counters.
    pub fn save(&self) -> Result<(Vec<(String, Part)>, Counters), StoreError> {
        let table = self.table();
        let stored = table.records.iter().filter(|(_, record)| record.is_stored());
        let records = stored.map(|(key, record)| Ok((key.part_name(), encode(record)?)));
        let places = table.places.entries_after(0).into_iter();
        let places =
            places.map(|entry| Ok((format!("{PLACE}{entry}"), encode(&table.places.of(entry))?)));
        let parts = records.chain(places).collect::<serde_json::Result<_>>();
        Ok((parts.map_err(StoreError::unencodable)?, table.counters))
    }

    /// Takes up a stored run. An at-most-once effect that was under way is put to the host.
    pub fn restore(&self, document: &Document, mut counters: Counters) -> Result<(), StoreError> {
        counters.check()?;
        counters.last_v1_entry.get_or_insert(counters.entries);
        self.change(|table| {
            table.counters = counters;
            let mut cut_off = Vec::new();
            for name in document.names(RECORD) {
                let (key, mut record) =
                    (Key::from_part_name(name)?, document.read::<Record>(name)?);
                record.is_earlier |= record.is_unknown();
                if record.lifetime == Lifetime::ModelsCall
                    && key.name == super::unknown::INTERRUPTED
                {
                    table.interrupted.insert(key.clone());
                } else if matches!(record.stage, Stage::Begun) && record.subject.is_some() {
                    cut_off.push(key.clone());
                }
                let is_step = record.lifetime == Lifetime::Work && record.input.is_some();
                if (!record.is_earlier || record.is_reached) && !is_operation(&key.name) {
                    record.is_replay_due = is_step || record.has_failed_tries();
                }
                table.has_other_attempts |= record.is_replay_due;
                table.loaded_layouts.extend(record.layout.iter().map(|it| (key.entry, it.names)));
                table.remove(&key);
                table.insert(key, record);
            }
            for name in document.names(PLACE) {
                let unfit = |_| StoreError::Corrupt(format!("`{name}` is not the name of a place"));
                let entry = name[PLACE.len()..].parse().map_err(unfit)?;
                table.places.insert(entry, document.read::<Remembered>(name)?);
            }
            table.find_orphans();
            table.unstored = Unstored::default();
            for key in cut_off {
                table.put_to_host(&key, "");
                table.edit(&key, |record| record.is_earlier = true);
            }
            Ok(())
        })
    }

    /// The requests that are open in a stored run.
    pub fn stored_requests(document: &Document) -> Result<Vec<Request>, StoreError> {
        let records = document.names(RECORD).map(|name| document.read::<Record>(name));
        let records = records.collect::<Result<Vec<_>, _>>()?;
        let mut open: Vec<_> = records.iter().filter_map(Record::request).cloned().collect();
        answers::sort_by_age(&mut open);
        Ok(open)
    }
}

//! The signals that have come for a run, and that it has not taken yet.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::core::signal::{InboxEntry, MAX_WAITING, MAX_WAITING_BYTES, SentSignal};

/// How many keys of `send_once` a run with no store remembers.
const REMEMBERED_KEYS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Inbox {
    /// The position of the last entry that has come.
    pub last_position: u64,
    /// The entries that the runner has not looked at.
    pub arrived: VecDeque<(u64, InboxEntry)>,
    /// The signals that wait for a `receive`, by name.
    waiting: BTreeMap<String, VecDeque<(u64, SentSignal)>>,
    /// The positions of the entries that the next commit removes from the store.
    taken: Vec<u64>,
    /// What a store would keep, for a run that has none.
    unstored: Option<Box<Unstored>>,
}

#[derive(Default)]
struct Unstored {
    /// The size of each signal that has not been taken, by its position.
    sizes: BTreeMap<u64, u64>,
    bytes: u64,
    keys: BTreeSet<String>,
    keys_by_age: VecDeque<String>,
}

/// What became of a signal for a run with no store.
pub(crate) enum Added {
    New,
    Duplicate,
    Full,
}

impl Inbox {
    /// Adds a signal for a run with no store, within the limits that a store has.
    pub fn add(&mut self, signal: SentSignal, key: Option<&str>) -> Added {
        let unstored = self.unstored.get_or_insert_default();
        let size = signal.value.text().len() as u64;
        if key.is_some_and(|key| unstored.keys.contains(key)) {
            return Added::Duplicate;
        }
        if unstored.sizes.len() as u64 >= MAX_WAITING || unstored.bytes + size > MAX_WAITING_BYTES {
            return Added::Full;
        }
        if let Some(key) = key {
            unstored.keys.insert(key.to_owned());
            unstored.keys_by_age.push_back(key.to_owned());
        }
        if unstored.keys.len() > REMEMBERED_KEYS
            && let Some(oldest) = unstored.keys_by_age.pop_front()
        {
            unstored.keys.remove(&oldest);
        }
        self.last_position += 1;
        unstored.sizes.insert(self.last_position, size);
        unstored.bytes += size;
        self.arrived.push_back((self.last_position, InboxEntry::Signal(signal)));
        Added::New
    }

    /// Keeps a signal until a `receive` takes it.
    pub fn keep(&mut self, position: u64, signal: SentSignal) {
        self.waiting.entry(signal.name.clone()).or_default().push_back((position, signal));
    }

    /// The oldest signal of this name, unless that was sent at `deadline` or later. Call
    /// [`mark_taken`](Self::mark_taken) next, or a stored run finds the signal again after a resume.
    pub fn pop(&mut self, name: &str, deadline: Option<u64>) -> Option<(u64, SentSignal)> {
        let signals = self.waiting.get_mut(name)?;
        let (_, oldest) = signals.front()?;
        if deadline.is_some_and(|deadline| oldest.time >= deadline) {
            return None;
        }
        signals.pop_front()
    }

    /// The signals of this name that wait, oldest first, each with its position.
    pub fn waiting(&self, name: &str) -> impl Iterator<Item = &(u64, SentSignal)> {
        self.waiting.get(name).into_iter().flatten()
    }

    /// As [`pop`](Self::pop), for the signal at `position`. Says whether that was waiting.
    pub fn remove(&mut self, name: &str, position: u64) -> bool {
        let Some(signals) = self.waiting.get_mut(name) else { return false };
        let found = signals.binary_search_by_key(&position, |(position, _)| *position);
        found.is_ok_and(|index| signals.remove(index).is_some())
    }

    pub fn mark_taken(&mut self, position: u64) {
        match &mut self.unstored {
            Some(unstored) => unstored.bytes -= unstored.sizes.remove(&position).unwrap_or(0),
            None => self.taken.push(position),
        }
    }

    /// The positions of the entries that have been taken since the last commit.
    pub fn take_taken(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.taken)
    }

    /// Whether a signal has ever been added with no store.
    pub fn has_unstored(&self) -> bool {
        self.unstored.is_some()
    }

    /// Drops the orders that came too late for a run that has ended. Its store has dropped them too.
    pub fn drop_orders(&mut self) {
        self.arrived.retain(|(_, entry)| !entry.is_order());
    }
}

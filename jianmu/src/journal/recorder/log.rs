//! Where a recorder keeps its records: in the journal, or for speed in a plain list.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Recorder, Scope, is_receive};
use crate::core::encoding::json::Json;
use crate::core::store_error::StoreError;
use crate::journal::record::{Key, Lifetime, Record, Stage};

/// How many operations a function with no store can replay.
pub(super) const MAX_IN_MEMORY: usize = 10_000;

/// What an operation's name starts with. No effect's name does.
pub(in crate::journal) const MARK: &str = "%%";

/// The name of a wait for mail.
pub(super) const RECEIVE: &str = "receive";

/// What the name of a halted operation's record ends with.
pub(super) const HALTED: &str = " halted";

/// The result of an operation.
pub(crate) trait Value: Serialize + DeserializeOwned + Clone + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Value for T {}

/// A [`Value`] in a plain list.
trait KeptValue: Any + Send {
    fn to_json(&self) -> serde_json::Result<Json>;
}

impl<T: Value> KeptValue for T {
    fn to_json(&self) -> serde_json::Result<Json> {
        Json::of(self)
    }
}

impl dyn KeptValue {
    fn get<T: Value>(&self) -> Option<T> {
        (self as &dyn Any).downcast_ref().cloned()
    }
}

/// What an operation is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub scope: Scope,
    /// A digest of the step whose body it is in.
    pub step: Option<u64>,
    pub name: &'static str,
    /// A number that is part of its name.
    pub subject: Option<u64>,
    pub count: u32,
}

impl Address {
    /// Its name, as an effect's would be given.
    pub fn plain_name(&self) -> String {
        self.subject.map_or_else(|| self.name.to_owned(), |it| format!("{} {it}", self.name))
    }

    pub fn key(&self, recorder: &Recorder) -> Key {
        let mut name = recorder.base.clone() + &self.scope.prefix();
        if !(recorder.is_v1 && self.scope == Scope::default()) {
            if let Some(step) = self.step {
                let _ = write!(name, "step@{step:016x}#1/");
            }
            name += MARK;
        }
        let _ = write!(name, "{}#{}", self.plain_name(), self.count);
        Key { entry: recorder.entry, name }
    }

    /// Where its record is kept for the next attempt, if it was halted after it may have acted.
    pub fn key_if_halted(&self, recorder: &Recorder) -> Key {
        let mut key = self.key(recorder);
        key.name += HALTED;
        key
    }

    /// As [`key_if_halted`](Self::key_if_halted), in a plain list.
    fn if_halted(&self) -> Self {
        Self { count: !self.count, ..*self }
    }
}

/// How often each operation has come up. Most scopes have only a few.
#[derive(Default)]
pub(super) struct Counts {
    first: Vec<Address>,
    others: Option<Box<MoreCounts>>,
}

type MoreCounts = HashMap<Address, u32>;

impl Counts {
    const FEW: usize = 8;

    /// Counts one more of `address`, whose own `count` is 0.
    pub fn count(&mut self, address: Address) -> u32 {
        let count = match self.first.iter().position(|it| Address { count: 0, ..*it } == address) {
            Some(index) => &mut self.first[index].count,
            None if self.first.len() < Self::FEW => {
                self.first.reserve_exact(1);
                self.first.push(Address { count: 1, ..address });
                return 1;
            }
            None => self.others.get_or_insert_default().entry(address).or_default(),
        };
        *count += 1;
        *count
    }

    pub fn clear(&mut self) {
        self.first.clear();
        self.others = None;
    }
}

/// What is known of one operation.
#[derive(Clone)]
pub(super) struct Noted<T> {
    /// A digest of what it was given. Version 1 of the format has none.
    pub input: Option<u64>,
    /// Whether later attempts at the same work may use it.
    pub lasts: bool,
    /// Whether an attempt that has ended made it.
    pub is_earlier: bool,
    /// Its result; or how long it had waited when the code gave it up.
    pub result: Result<T, Duration>,
}

impl<T> Noted<T> {
    /// An operation that the code gave up after it had `waited`.
    pub fn given_up(waited: Duration) -> Self {
        Self { input: Some(0), lasts: false, is_earlier: false, result: Err(waited) }
    }

    fn with<U>(&self, result: Result<U, Duration>) -> Noted<U> {
        Noted { input: self.input, lasts: self.lasts, is_earlier: self.is_earlier, result }
    }
}

pub(super) enum Log {
    Journal,
    Memory(MemoryLog),
    /// It has outgrown its limit, and holds nothing.
    Dropped,
}

#[derive(Default)]
pub(super) struct MemoryLog {
    /// What this attempt has done or replayed.
    present: Vec<(Address, Noted<Box<dyn KeptValue>>)>,
    /// What earlier attempts have done, and this one has not come to.
    earlier: Option<Box<Earlier>>,
}

type Earlier = HashMap<Address, Noted<Box<dyn KeptValue>>>;

fn put_in_journal(recorder: &Recorder, key: Key, noted: Noted<serde_json::Result<Json>>) {
    let journal = &recorder.shared.journal;
    let Noted { input, lasts, is_earlier, result } = noted;
    let stage = match result {
        Ok(Ok(json)) => Stage::Done(json),
        Ok(Err(error)) => return journal.refuse(StoreError::unencodable(error)),
        Err(waited) => Stage::given_up_after(waited),
    };
    let lifetime = if lasts { Lifetime::Work } else { Lifetime::Attempt };
    journal.change(|table| {
        if lasts {
            table.remember(recorder.entry, &recorder.place);
        }
        // A spawn records its progress, also when it only gives an earlier child again.
        let is_new_write = (lasts && !is_earlier && table.has_handlers && !is_receive(&key.name))
            && table.records.get(&key).is_none_or(|record| record.is_earlier);
        let write = is_new_write.then(|| key.clone());
        let mut record = Record { lifetime, input, is_earlier, ..Record::new(stage) };
        if let Some(progress) = table.records.get(&key).filter(|it| !it.is_earlier) {
            record.is_of_handler = progress.is_of_handler;
            record.follows_failure_of = progress.follows_failure_of.clone();
        }
        table.put(key, record);
        if let Some(write) = write.filter(|key| table.has_happened(key)) {
            table.doubt_later_handlers(&write);
        }
    });
}

impl Log {
    pub fn is_incomplete(&self) -> bool {
        matches!(self, Self::Dropped)
    }

    /// Whether [`read`](Self::read) could find anything.
    pub fn may_have_records(&self) -> bool {
        match self {
            Self::Journal => true,
            Self::Memory(log) => log.earlier.is_some(),
            Self::Dropped => false,
        }
    }

    pub fn read<T: Value>(
        &self,
        recorder: &Recorder,
        address: &Address,
    ) -> Result<Option<Noted<T>>, String> {
        let unfit = |why: String| format!("the record of `{}` does not fit: {why}", address.name);
        match self {
            Self::Dropped => Ok(None),
            Self::Memory(log) => {
                let Some(earlier) = &log.earlier else { return Ok(None) };
                let noted = earlier.get(address).or_else(|| earlier.get(&address.if_halted()));
                let Some(noted) = noted else { return Ok(None) };
                let result = match &noted.result {
                    Ok(value) => {
                        Ok(value.get().ok_or_else(|| unfit("its type has changed".into()))?)
                    }
                    Err(waited) => Err(*waited),
                };
                Ok(Some(noted.with(result)))
            }
            Self::Journal => {
                let table = recorder.shared.journal.table();
                let record = table.records.get(&address.key(recorder));
                let record = record.or_else(|| table.records.get(&address.key_if_halted(recorder)));
                let Some(record) = record else { return Ok(None) };
                let result = match &record.stage {
                    Stage::Done(json) => Ok(json.decode().map_err(|it| unfit(it.to_string()))?),
                    Stage::GivenUp(millis) => Err(Duration::from_millis(*millis)),
                    _ => return Ok(None),
                };
                let Record { input, lifetime, is_earlier, .. } = *record;
                Ok(Some(Noted { input, lasts: lifetime == Lifetime::Work, is_earlier, result }))
            }
        }
    }

    /// Whether the journal has a later record of the same operation. Version 1 of the format left only such a
    /// gap where a wait was given up.
    pub fn has_later(&self, recorder: &Recorder, address: &Address) -> bool {
        let prefix = format!("{}{}#", recorder.base, address.plain_name());
        let table = recorder.shared.journal.table();
        let mut counts =
            table.within(recorder.entry, &prefix).map(|(key, _)| &key.name[prefix.len()..]);
        counts.any(|count| count.parse::<u32>().is_ok_and(|count| count > address.count))
    }

    pub fn write<T: Value>(&mut self, recorder: &Recorder, address: Address, noted: Noted<&T>) {
        let journal = &recorder.shared.journal;
        let is_full = match self {
            Self::Memory(log) => log.present.len() >= MAX_IN_MEMORY,
            // The next attempt needs every send, so only the mail that has come counts.
            Self::Journal if recorder.is_whole_run && !journal.is_attached() => {
                address.name == RECEIVE && address.count as usize > MAX_IN_MEMORY
            }
            Self::Journal | Self::Dropped => false,
        };
        if is_full {
            *self = Self::Dropped;
            journal.is_replayed.store(false, Ordering::Relaxed);
        }
        match self {
            Self::Dropped => {}
            Self::Memory(log) => {
                let boxed = noted.result.map(|value| Box::new(value.clone()) as Box<dyn KeptValue>);
                log.present.push((address, noted.with(boxed)));
            }
            // Nothing but a later attempt could ask for it.
            Self::Journal if !(noted.lasts || journal.is_replayed()) => {}
            Self::Journal => {
                let encoded = noted.with(noted.result.map(Json::of));
                put_in_journal(recorder, address.key(recorder), encoded);
            }
        }
    }

    /// Makes an earlier attempt's record part of this attempt.
    pub fn take_up(&mut self, recorder: &Recorder, address: &Address) {
        if let Self::Journal = self {
            let table = &mut *recorder.shared.journal.table();
            let key = address.key(recorder);
            table.rename(&address.key_if_halted(recorder), &key);
            table.edit(&key, |record| record.is_earlier = false);
            table.places.note_reuse(recorder.entry, address.name);
        } else if let Self::Memory(MemoryLog { earlier: Some(earlier), .. }) = self
            && let Some(noted) = earlier.remove(address).or(earlier.remove(&address.if_halted()))
        {
            earlier.insert(*address, Noted { is_earlier: false, ..noted });
        }
    }

    /// The results of the earlier attempts' operations of this `name` that have not been taken up, outside any step.
    pub fn earlier_results<T: Value>(&self, recorder: &Recorder, name: &str) -> Vec<T> {
        match self {
            Self::Dropped => Vec::new(),
            Self::Memory(log) => {
                let all = log.earlier.iter().flat_map(|earlier| earlier.iter());
                let named = all.filter(|(address, noted)| {
                    noted.is_earlier && address.name == name && address.step.is_none()
                });
                named.filter_map(|(_, it)| it.result.as_ref().ok()?.get()).collect()
            }
            Self::Journal => {
                let table = recorder.shared.journal.table();
                let all = table.within(recorder.entry, &recorder.base);
                let result_of = |(key, record): (&Key, &Record)| {
                    let (scope, own) = key.name[recorder.base.len()..].split_once(MARK)?;
                    let Stage::Done(json) = &record.stage else { return None };
                    (own.starts_with(name) && !scope.contains('#')).then(|| json.decode().ok())?
                };
                all.filter(|(_, record)| record.is_earlier).filter_map(result_of).collect()
            }
        }
    }

    /// Sets the record of a halted operation aside for the next attempt. A replay of this attempt does not use it.
    pub fn keep_halted(&mut self, recorder: &Recorder, address: &Address) {
        if let Self::Memory(log) = self {
            let earlier = log.earlier.get_or_insert_default();
            let present = log.present.extract_if(.., |(other, _)| other == address).last();
            let noted = present.map(|(_, noted)| noted).or(earlier.remove(address));
            if let Some(noted) = noted.filter(|noted| noted.lasts) {
                earlier.insert(address.if_halted(), Noted { is_earlier: true, ..noted });
            }
            return;
        }
        let (key, aside) = (address.key(recorder), address.key_if_halted(recorder));
        recorder.shared.journal.change(|table| {
            if table.records.get(&key).is_some_and(|record| record.lifetime == Lifetime::Work) {
                table.rename(&key, &aside);
                table.edit(&aside, |record| record.is_earlier = true);
            }
        });
    }

    pub fn remove(&mut self, recorder: &Recorder, address: &Address) {
        match self {
            Self::Dropped => {}
            Self::Memory(log) => {
                log.present.retain(|(other, _)| other != address);
                if let Some(earlier) = &mut log.earlier {
                    earlier.remove(address);
                }
            }
            Self::Journal => {
                recorder.shared.journal.change(|table| table.remove(&address.key(recorder)));
            }
        }
    }

    /// Whether it is a plain list, in which an earlier attempt has left writes in `scope`.
    pub fn has_writes_in_memory(&self, scope: Scope) -> bool {
        let Self::Memory(MemoryLog { earlier: Some(earlier), .. }) = self else { return false };
        earlier.iter().any(|(address, noted)| address.scope == scope && noted.lasts)
    }

    /// Moves the records of a plain list to the journal, and keeps all later records there.
    pub fn move_to_journal(&mut self, recorder: &Recorder) {
        let Self::Memory(log) = self else { return };
        let MemoryLog { present, earlier } = std::mem::take(log);
        *self = Self::Journal;
        for (address, noted) in earlier.into_iter().flat_map(|earlier| *earlier).chain(present) {
            let is_halted = address.count > address.if_halted().count;
            let key = if is_halted {
                address.if_halted().key_if_halted(recorder)
            } else {
                address.key(recorder)
            };
            let result = noted.result.as_ref().map(|value| (**value).to_json());
            put_in_journal(recorder, key, noted.with(result.map_err(|waited| *waited)));
        }
    }

    /// Forgets the earlier attempts' operations in `scope`. The journal forgets its own with the scope's effects.
    pub fn forget(&mut self, scope: Scope) {
        if let Self::Memory(MemoryLog { earlier: Some(earlier), .. }) = self {
            earlier.retain(|address, _| address.scope != scope);
        }
    }

    /// Forgets the operations of the present round. The journal forgets its own with the round's effects.
    pub fn end_round(&mut self) {
        let Self::Memory(log) = self else { return };
        let before_rounds = log.present.partition_point(|(it, _)| it.scope.round.is_none());
        log.present.truncate(before_rounds);
        if let Some(earlier) = &mut log.earlier {
            earlier.retain(|address, _| address.scope.round.is_none());
            log.earlier.take_if(|earlier| earlier.is_empty());
        }
    }

    /// Readies the list for a replay, in which the scope `retried` and those inside it get another attempt.
    pub fn end_attempt(&mut self, retried: Option<Scope>) {
        let Self::Memory(log) = self else { return };
        let earlier = log.earlier.get_or_insert_default();
        earlier.extend(log.present.drain(..));
        let Some(prefix) = retried.map(Scope::prefix) else { return };
        earlier.retain(|address, noted| {
            noted.is_earlier |= address.scope.prefix().starts_with(&prefix);
            !noted.is_earlier || noted.lasts
        });
    }

    /// How many operations a replay must come to, and how many of those are waits for mail.
    pub fn count_history(&self, recorder: &Recorder) -> (u32, u32) {
        let count = |(all, waits): (u32, u32), is_wait: bool| (all + 1, waits + u32::from(is_wait));
        match self {
            Self::Dropped => (0, 0),
            Self::Memory(log) => {
                let all = log.earlier.iter().flat_map(|earlier| earlier.iter());
                let history =
                    all.filter(|(address, noted)| address.step.is_none() && !noted.is_earlier);
                history.map(|(address, _)| address.name == RECEIVE).fold((0, 0), count)
            }
            Self::Journal => {
                let table = recorder.shared.journal.table();
                let all =
                    table.within(recorder.entry, &recorder.base).filter(|(_, it)| !it.is_earlier);
                let own =
                    all.filter_map(|(key, _)| key.name[recorder.base.len()..].split_once(MARK));
                // What lies inside an effect or a step has a `#` in its scope.
                let history = own.filter(|(scope, _)| !scope.contains('#'));
                history.map(|(_, name)| name.starts_with(RECEIVE)).fold((0, 0), count)
            }
        }
    }
}

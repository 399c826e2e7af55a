//! Passing a run's records on to another run, which makes the next attempt at the same work.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ctx::Ctx;
use super::dead_letters::Sought;
use super::handlers::Doubt;
use super::places::Remembered;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::table::Counters;
use super::unknown::INTERRUPTED;
use super::verdict::Verdict;
use super::work::Region;
use super::{Journal, recorder};
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;

/// The name of the lasting value that holds a finished run's [`Handover`].
const HANDOVER: &str = "handover";

/// What the next attempt needs to know of the steps, tool calls, sends and spawns of a run that has finished.
///
/// Records and places are kept as JSON text, so that a step's result nests no deeper here than in its own run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    /// The next run continues these, so that its idempotency keys are the same.
    counters: Counters,
    /// The records, by their names in a store.
    records: BTreeMap<String, String>,
    /// The places, each with its entry.
    places: Vec<(u64, String)>,
    /// The ids of the open requests among the records. The next run asks under the same ids.
    requests: Vec<String>,
    /// Whether an error handler in the tree around the run has put all of these effects in doubt.
    #[serde(default, skip_serializing_if = "Doubt::is_none")]
    pub doubt: Doubt,
}

impl Handover {
    /// Whether the run that left this had taken over `earlier`. A run that is killed before it starts has not.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.counters.nonce == earlier.counters.nonce
    }

    /// Whether the run has done nothing that the next attempt must know of.
    pub fn is_empty(&self) -> bool {
        self.records.keys().all(|name| name.ends_with(super::other_ways::FAILED))
    }

    /// Leaves out the sends, spawns and other operations, so that the next attempt makes them again.
    pub fn forget_operations(&mut self) {
        self.records.retain(|name, _| !recorder::is_operation(name));
    }
}

/// Whether the next attempt must know of this record.
fn is_handed_over(key: &Key, record: &Record) -> bool {
    let is_in_doubt = record.is_unknown() || record.subject.is_some();
    let is_needed = match record.lifetime {
        Lifetime::Work => is_in_doubt || record.is_decided(),
        Lifetime::Unstated => {
            is_in_doubt || record.is_decided() || matches!(record.stage, Stage::Begun)
        }
        Lifetime::ModelsCall => is_in_doubt || key.name == INTERRUPTED,
        Lifetime::Attempt => is_in_doubt,
        Lifetime::Idempotent => is_in_doubt || matches!(record.stage, Stage::Sent),
        Lifetime::Request => false,
    };
    let is_note = key.entry == super::LASTING_ENTRY || key.name.starts_with('/');
    is_needed && !is_note && !recorder::is_in_later_round(&key.name)
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, StoreError> {
    serde_json::from_str(text).map_err(|error| {
        StoreError::Corrupt(format!("a record of an earlier attempt is unreadable: {error}"))
    })
}

impl Journal {
    /// Makes the run leave a [`Handover`] when it finishes.
    pub fn hand_over_at_end(&self) {
        self.table().hands_over = true;
    }

    /// Leaves the run's [`Handover`], if one is wanted. The run has finished, and its work is about to be forgotten.
    pub fn leave_handover(&self) {
        let is_wanted = self.table().hands_over;
        if !is_wanted || self.handover().is_some() {
            return;
        }
        match self.make_handover() {
            Ok(handover) => self.set_lasting(HANDOVER.to_owned(), &handover),
            Err(error) => self.refuse(StoreError::unencodable(error)),
        }
    }

    fn make_handover(&self) -> serde_json::Result<Handover> {
        let table = self.table();
        let mut records = BTreeMap::new();
        let mut requests = Vec::new();
        for (key, record) in &table.records {
            if is_handed_over(key, record) {
                records.insert(key.part_name(), serde_json::to_string(record)?);
                requests.extend(record.request().map(|request| request.id.clone()));
            }
        }
        let mut places = Vec::new();
        for entry in table.places.entries_after(0) {
            places.push((entry, serde_json::to_string(&table.places.of(entry))?));
        }
        Ok(Handover { counters: table.counters, records, places, requests, doubt: Doubt::None })
    }

    /// The handover that the run has left, if it has finished.
    pub fn handover(&self) -> Option<Handover> {
        self.lasting(HANDOVER).ok().flatten()
    }

    /// Drops the handover of a run that starts again, so that its next end leaves a new one.
    pub fn drop_handover(&self) {
        self.remove_lasting(HANDOVER);
    }

    /// Makes this run another attempt at the work of `handover`, unless it has begun already. The requests about
    /// unknown outcomes are then open in this run too.
    pub fn take_over(&self, handover: &Handover) -> Result<(), StoreError> {
        if self.table().counters.entries > 0 {
            return Ok(());
        }
        handover.counters.check()?;
        let mut records = Vec::new();
        for (name, text) in &handover.records {
            records.push((Key::from_part_name(name)?, read::<Record>(text)?));
        }
        let mut places = Vec::new();
        for (entry, text) in &handover.places {
            places.push((*entry, read::<Remembered>(text)?));
        }
        self.change(|table| {
            table.counters = handover.counters;
            for (entry, place) in places {
                table.places.insert(entry, place);
                table.note_place(entry);
            }
            table.await_attempt(Region { frames: &[], nodes: 0..u32::MAX });
            let keys = Vec::from_iter(records.iter().map(|(key, _)| key.clone()));
            for (key, mut record) in records {
                if let Some(request) = record.request().cloned() {
                    record.stage = table.announce_request(request);
                }
                (record.is_earlier, record.is_reached) = (true, false);
                if record.lifetime == Lifetime::ModelsCall && key.name == INTERRUPTED {
                    table.interrupted.insert(key.clone());
                }
                table.put(key.clone(), record);
                if table.has_happened(&key) {
                    table.put_in_doubt(&key, || handover.doubt.clone());
                }
            }
            // Inner effects come first, since an outer effect may move and take them along.
            for key in keys.iter().rev() {
                table.interrupt(key);
            }
        });
        Ok(())
    }

    /// Whether this run has taken over the effect that an earlier attempt's `request` is about.
    pub fn has_taken_over(&self, request: &Request) -> bool {
        let table = self.table();
        let nonce = table.counters.nonce;
        table.records.keys().any(|key| table.seed_of(key).to_key(nonce) == request.key)
    }

    /// Takes the `answers` that the host gave to the run which left `handover`, after that run had finished.
    pub fn take_earlier_answers(&self, handover: &Handover, mut answers: Vec<(String, Answer)>) {
        answers.retain(|(id, _)| handover.requests.contains(id));
        self.take_answers(answers);
    }
}

/// A value that a leaf has kept for the rest of its work.
pub(crate) struct WorkValue<T> {
    pub value: T,
    /// Whether an attempt that has ended set it. Otherwise this attempt did, perhaps before a resume.
    pub is_earlier: bool,
    pub doubt: Doubt,
}

impl Ctx {
    /// Asks the host whether the role leaf `leaf` continues work that it did with a dead letter in hand. If so, the leaf gets
    /// that work's value `name`. `input` is a digest of the leaf's `task`.
    pub(crate) async fn ask_about_dead_letter(
        &self,
        leaf: &str,
        name: &str,
        input: u64,
        task: &Value,
    ) -> Verdict {
        let journal = &self.shared.journal;
        if !journal.table().has_had_dead_letter() {
            return Verdict::Unrelated;
        }
        let key = self.key(name, 1);
        let sought = Sought { key: &key, input: Some(input), place: &self.place, held_calls: None };
        let subject = Subject { path: self.path(), name: leaf.to_owned(), details: task.clone() };
        journal.wait_for_verdict(sought, (self.entry, self.outer), subject).await
    }

    /// The value that an attempt at this leaf's work has last set under `name`.
    pub(crate) fn work_value<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<WorkValue<T>>, StoreError> {
        let key = self.key(name, 1);
        let table = self.shared.journal.table();
        let Some(Record { stage: Stage::Done(json), is_earlier, doubt, .. }) =
            table.records.get(&key)
        else {
            return Ok(None);
        };
        Ok(Some(WorkValue {
            value: read(json.text())?,
            is_earlier: *is_earlier,
            doubt: doubt.clone(),
        }))
    }

    /// Keeps a value until this leaf's work ends. `input` is a digest of the leaf's input, if the leaf may have acted.
    pub(crate) fn set_work_value(&self, name: &str, input: Option<u64>, value: &impl Serialize) {
        let (journal, key) = (&self.shared.journal, self.key(name, 1));
        match Json::of(value) {
            Ok(json) => journal.change(|table| {
                table.remember(self.entry, &self.place);
                table.put(
                    key,
                    Record { lifetime: Lifetime::Work, input, ..Record::new(Stage::Done(json)) },
                );
            }),
            Err(error) => journal.refuse(StoreError::unencodable(error)),
        }
    }

    /// Notes that the work which the value of this name stands for is about to be tried again.
    pub(crate) fn note_new_try(&self, name: &str) {
        let key = self.key(name, 1);
        self.shared.journal.table().doubt_later_handlers(&key);
    }

    /// Tells the listeners, and a `retry` that goes on to fail, that the leaf `name` gives an earlier attempt's result.
    pub(crate) fn note_reuse(&self, name: &str) {
        self.shared.journal.table().places.note_reuse(self.entry, name);
        let idempotency_key = self.idempotency_key();
        self.emit(|| EventKind::ResultReused { name: name.to_owned(), idempotency_key });
    }
}

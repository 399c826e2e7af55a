//! A record that its owner rewrites as it goes.

use serde::{Serialize, de::DeserializeOwned};

use super::Journal;
use super::ctx::Ctx;
use super::record::{Key, Stage};
use super::{claim::Activity, claim::ClaimId, record::Life, record::Record};
use crate::core::encoding::json::Json;
use crate::core::store_error::StoreError;

/// It lasts for one attempt at the effect or the node that it is in.
pub(crate) struct Slot<'a> {
    journal: &'a Journal,
    key: Key,
}

impl Ctx {
    /// The next slot of this name in this entry of the node.
    pub(crate) fn slot(&self, name: &str) -> Slot<'_> {
        Slot { journal: &self.shared.journal, key: self.key(name, self.count_use(name).count) }
    }
}

impl Slot<'_> {
    pub fn is_stored(&self) -> bool {
        self.journal.is_attached()
    }

    pub fn read(&self) -> Option<Json> {
        match &self.journal.table().records.get(&self.key).filter(|it| !it.is_earlier)?.stage {
            Stage::Done(value) => Some(value.clone()),
            _ => None,
        }
    }

    /// When the slot goes, the journal's `entries` are halted.
    pub fn write(&self, value: Json, entries: Vec<u64>) {
        let record = Record { entries, ..Record::new(Stage::Done(value)) };
        self.journal.change(|table| table.put(self.key.clone(), record));
    }

    /// One that is unreadable stops the run.
    pub async fn get<T: DeserializeOwned>(&self) -> Option<T> {
        match self.read()?.decode() {
            Ok(value) => return Some(value),
            Err(error) => self.refuse(StoreError::Value(format!(
                "`{}` cannot be restored: {error}",
                self.key.name
            ))),
        }
        std::future::pending().await
    }

    pub fn put(&self, value: &impl Serialize) {
        let value = Json::of(value).map_err(StoreError::unencodable);
        self.journal.keep(self.key.entry, self.key.name.clone(), value);
    }

    /// Stops the run, and leaves it as it was last stored.
    pub fn refuse(&self, error: StoreError) {
        self.journal.refuse(error);
    }
}

/// A tree that runs inside a leaf, as the journal knows it.
pub(crate) struct InnerTree<'a> {
    journal: &'a Journal,
    claim: ClaimId,
    /// The same in every attempt at the work around it.
    pub number: u64,
}

impl<'a> InnerTree<'a> {
    /// The tree whose progress is in `slot`.
    pub fn new(slot: &Slot<'a>, cx: &Ctx) -> Self {
        let key = Key { entry: slot.key.entry, name: format!("{} work", slot.key.name) };
        slot.journal.change(|table| {
            table.remember(cx.entry, &cx.place);
            let number =
                table.records.get(&key).and_then(|record| record.tree).unwrap_or_else(|| {
                    let number = table.new_entry();
                    // A record in this stage outlasts an attempt, and holds no value.
                    let record = Record::new(Stage::Allowed);
                    table.put(key, Record { life: Life::Work, tree: Some(number), ..record });
                    number
                });
            Self { journal: slot.journal, claim: table.claims.add(cx.entry, cx.outer), number }
        })
    }

    /// Says what its leaves wait for. `asking` are their entries that wait for an approval or an answer.
    pub fn set_waiting(&self, is_idle: bool, is_held: bool, asking: Vec<u64>) {
        self.journal.table().claims.edit(self.claim, |claim| {
            claim.activity = if is_idle { Activity::Queued } else { Activity::Working };
            claim.flush = if is_held { u64::MAX } else { 0 };
            claim.asking = asking;
        });
    }
}

impl Drop for InnerTree<'_> {
    fn drop(&mut self) {
        self.journal.table().claims.remove(self.claim);
    }
}

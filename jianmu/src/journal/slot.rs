//! A record that its owner rewrites as it goes.

use std::time::Duration;

use super::Journal;
use super::ctx::Ctx;
use super::lingering::LingeringKind;
use super::record::{Key, Stage};
use super::{claim::Activity, claim::ClaimId, record::Lifetime, record::Record};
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
        self.journal.is_replayed()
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
    /// The record that keeps its number and its shape for as long.
    key: Key,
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
                    // A record in this stage outlasts an attempt, and holds no shape yet.
                    let record = Record::new(Stage::Allowed);
                    table.put(
                        key.clone(),
                        Record { lifetime: Lifetime::Work, tree: Some(number), ..record },
                    );
                    number
                });
            let claim = table.claims.add(cx.entry, cx.outer);
            Self { journal: slot.journal, claim, number, key }
        })
    }

    /// The shape of the tree that made the last attempt at this work.
    pub fn shape(&self) -> Option<Json> {
        match &self.journal.table().records.get(&self.key)?.stage {
            Stage::Done(shape) => Some(shape.clone()),
            _ => None,
        }
    }

    pub fn set_shape(&self, shape: Json) {
        self.journal.change(|table| table.set_stage(&self.key, Stage::Done(shape)));
    }

    /// Whether its leaf is waiting to be halted.
    pub fn is_stopping(&self) -> bool {
        self.journal.table().claims.lingering.is_stopping(self.key.entry)
    }

    /// Says what its leaves wait for.
    pub fn set_waiting(&self, waits: TreeWaits) {
        let claims = &mut self.journal.table().claims;
        claims.lingering.set(self.key.entry, self.number, waits.lingering);
        claims.edit(self.claim, |claim| {
            claim.activity = if waits.is_idle { Activity::Queued } else { Activity::Working };
            claim.flush = if waits.is_held { u64::MAX } else { 0 };
            claim.asking = waits.asking;
            claim.alarm = waits.alarm;
            claim.waker = waits.timer_waker;
        });
    }
}

/// What the leaves of an [`InnerTree`] wait for.
pub(crate) struct TreeWaits {
    pub is_idle: bool,
    pub is_held: bool,
    /// Their entries that wait for an approval or an answer.
    pub asking: Vec<u64>,
    /// When the next timer is due.
    pub alarm: Option<Duration>,
    /// The address of the waker that this timer holds, or 0. The run needs no memory for that waker's sake.
    pub timer_waker: usize,
    pub lingering: Option<LingeringKind>,
}

impl Drop for InnerTree<'_> {
    fn drop(&mut self) {
        let claims = &mut self.journal.table().claims;
        claims.lingering.set(self.key.entry, self.number, None);
        claims.remove(self.claim);
    }
}

//! A send or a spawn whose content a model may have rewritten.
//!
//! Another attempt asks the model again, and gets other words. A send is known by its content, so it would look new. So a
//! model's new reply marks the earlier writes that the attempt has not come to, and the host is asked before a new write
//! takes the place of one.

use super::log::Value;
use super::operation::Stage as OperationStage;
use super::{Operation, is_operation};
use crate::journal::ctx::Ctx;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::table::Table;
use crate::journal::verdict::Verdict;
use crate::journal::work::Region;

const NOTE: &str = "an earlier attempt has made it with other content, and a model has answered anew since; give any value \
    to let the earlier one stand in for it, or approve to make it as well";

impl Ctx {
    /// Notes that a model has given this code a reply that no record holds.
    pub(crate) fn note_new_reply(&self) {
        if !self.shared.journal.table().has_other_attempts {
            return;
        }
        // The writes of a function are outside the effects that this call is inside.
        let whole_scope = self.scope.clone() + &self.prefix();
        let own_scope: String =
            whole_scope.split_inclusive('/').take_while(|part| !part.contains('#')).collect();
        let table = &mut *self.shared.journal.table();
        let others = table.places.unreached_in(Region { frames: &[], nodes: 0..u32::MAX });
        let records = others.into_iter().flat_map(|entry| table.within(entry, ""));
        let is_unreached_write = |(key, record): &(&Key, &Record)| {
            record.is_earlier
                && !record.is_before_new_reply
                && record.follows_failure_of.is_empty()
                && !record.is_of_handler
                && is_operation(&key.name)
                && table.still_stands(key)
        };
        let writes = records.chain(table.within(self.entry, &own_scope)).filter(is_unreached_write);
        for key in Vec::from_iter(writes.map(|(key, _)| key.clone())) {
            table.edit(&key, |record| record.is_before_new_reply = true);
            table.has_new_replies = true;
        }
    }
}

impl Table {
    /// The marked write that the new write at `key` would take the place of.
    fn rewritten_by<T: Value>(&self, key: &Key, order: impl Fn(&T) -> Option<u64>) -> Option<Key> {
        if !self.has_new_replies || self.records.contains_key(key) {
            return None;
        }
        let kind = key.stem().rsplit_once(' ')?.0;
        let marked =
            self.within(key.entry, kind).filter(|(_, it)| it.is_earlier && it.is_before_new_reply);
        let ordered =
            marked.filter_map(|(key, it)| Some((order(&it.result()?.decode().ok()?)?, key)));
        Some(ordered.min()?.1.clone())
    }
}

impl Operation<'_> {
    /// Asks the host, if this write is new, and may be an earlier write in other words. The host is shown `name` and
    /// `details`. `order` gives the place of an earlier write's result among those of this sort, or `None` if it is of
    /// another sort. Gives the reason, if the host denies the write.
    pub async fn ask_if_rewritten<T: Value>(
        &mut self,
        name: &str,
        details: serde_json::Value,
        order: impl Fn(&T) -> Option<u64>,
    ) -> Result<(), String> {
        let (recorder, input) = (self.recorder, Some(self.input()));
        let (key, subject) = (self.address.key(recorder), recorder.subject(name, details));
        let halted = self.address.key_if_halted(recorder);
        let ask = |table: &mut Table| {
            let earlier = table.rewritten_by(&key, &order);
            let Some(earlier) = earlier.filter(|_| !table.records.contains_key(&halted)) else {
                return Ok(Verdict::Unrelated);
            };
            let verdict =
                table.ask_for_verdict(&earlier, &key.of_question(), || subject.clone(), NOTE)?;
            table.edit(&earlier, |record| record.is_before_new_reply = false);
            let stage = match &verdict {
                Verdict::SameWork => table.records[&earlier].result().cloned().map(Stage::Done),
                Verdict::Denied(reason) => Some(Stage::Denied(reason.clone())),
                Verdict::NewWork(_) | Verdict::Unrelated => None,
            };
            if let Some(stage) = stage {
                let record = Record {
                    lifetime: Lifetime::Work,
                    input,
                    is_earlier: true,
                    ..Record::new(stage)
                };
                table.put(key.clone(), record);
            }
            // The host has been asked about the earlier write, so no later effect asks again.
            table.note_reached(&earlier);
            Ok(verdict)
        };
        // A halt during the wait must record nothing.
        self.stage = OperationStage::Replayed;
        let verdict = recorder.shared.journal.wait_for((recorder.entry, recorder.outer), ask).await;
        self.stage = OperationStage::Open;
        match verdict {
            Verdict::Denied(reason) => Err(reason),
            _ => Ok(()),
        }
    }
}

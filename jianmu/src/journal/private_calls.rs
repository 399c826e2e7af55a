//! The finished tool calls of an agent whose chat is private: an agent that is a tool, or that runs a skill.
//!
//! Such a chat ends with its attempt, so the model of the next attempt does not know what has been done. The journal
//! keeps each call that has succeeded until the work ends. If the model makes the same call again, it gets that result.
//!
//! The same holds for a chat in a key, if its turn can get another attempt. That attempt may also continue the turn in the
//! same chat, so the chat lists the kept calls of its present turn. If its model repeats one of those, it does so on purpose.

use super::callers::Caller;
use super::ctx::Ctx;
use super::dead_letters::Sought;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::table::Table;
use super::verdict::Verdict;

impl Record {
    pub fn is_finished_private_call(&self) -> bool {
        self.is_in_private_chat
            && self.lifetime == Lifetime::ModelsCall
            && matches!(self.stage, Stage::Done(_) | Stage::Unreadable(_))
    }

    /// Whether it is a finished call that waits for a later attempt.
    pub fn is_kept_call(&self) -> bool {
        self.is_in_private_chat && self.lifetime == Lifetime::Work
    }

    pub fn is_kept_without_result(&self) -> bool {
        self.is_kept_call() && matches!(self.stage, Stage::Unreadable(_))
    }
}

/// What the names of the kept calls with this `input` start with, in the chat of the call at `key`.
fn kept_prefix(key: &Key, input: Option<u64>) -> String {
    let outer = key.name.rfind('/').map_or("", |slash| &key.name[..=slash]);
    format!("{outer}finished-call@{:016x}#", input.unwrap_or_default())
}

impl Table {
    /// The entry that keeps the finished calls of `caller`, whose present call is at `key`. The entry of a leaf that runs
    /// one round's tools does not last for the turn.
    fn keeping_entry(&self, key: &Key, caller: Caller) -> u64 {
        let has_turn_entry = caller.agents == 0 && self.places.of(caller.work).is_some();
        if has_turn_entry { caller.work } else { key.entry }
    }

    /// Moves the call at `key` out of its position in the chat, which the next attempt may give to another call.
    pub fn keep_finished_call(&mut self, key: &Key) {
        let Some(&Record { input, caller, seed, .. }) = self.records.get(key) else { return };
        // An idempotent call may have been kept before, and sent again.
        for earlier in self.kept_calls(key, input, caller) {
            if seed.is_some() && self.records[&earlier].seed == seed {
                self.remove(&earlier);
            }
        }
        let name = format!("{}{}", kept_prefix(key, input), self.new_entry());
        let kept = Key { entry: self.keeping_entry(key, caller), name };
        if kept.entry != key.entry {
            self.remember_as(kept.entry, &[], Acts::Freely);
            self.join_present_round(kept.entry);
        }
        self.rename(key, &kept);
        self.edit(&kept, |record| (record.lifetime, record.is_earlier) = (Lifetime::Work, true));
    }

    /// The kept calls with this `input`, in the chat or the turn of the call at `key`.
    pub fn kept_calls(&self, key: &Key, input: Option<u64>, caller: Caller) -> Vec<Key> {
        let mut kept = self.keys_within(self.keeping_entry(key, caller), &kept_prefix(key, input));
        kept.retain(|key| self.records[key].is_kept_call());
        kept
    }
}

/// A kept call that an error handler may have undone.
pub(crate) struct DoubtedCall {
    key: Key,
    pub tool: String,
    /// A digest of the call as the model wrote it.
    pub input: Option<u64>,
}

impl Ctx {
    /// The first call that is in doubt, among the kept calls with these idempotency keys.
    pub(crate) fn doubted_call(&self, held_calls: &[String]) -> Option<DoubtedCall> {
        if held_calls.is_empty() {
            return None;
        }
        let table = self.shared.journal.table();
        let records = table.records.iter().take_while(|_| table.has_handlers);
        let doubted = records.filter(|(_, it)| it.is_kept_call() && it.note_of_doubt().is_some());
        let is_held =
            |key: &Key| held_calls.contains(&table.seed_of(key).to_key(table.counters.nonce));
        let key = doubted.map(|(key, _)| key).find(|key| is_held(key))?;
        let input = table.records[key].written_input.or(table.records[key].input);
        Some(DoubtedCall { key: key.clone(), tool: table.name_of(key).to_owned(), input })
    }

    /// Asks the host about `call`, which has these `arguments`, and says whether the call stands.
    pub(crate) async fn ask_if_call_stands(
        &self,
        call: &DoubtedCall,
        arguments: serde_json::Value,
    ) -> bool {
        let sought = Sought { key: &call.key, input: None, place: &[], held_calls: None };
        let subject = Subject { path: self.path(), name: call.tool.clone(), details: arguments };
        let verdict =
            self.shared.journal.wait_for_verdict(sought, (self.entry, self.outer), subject).await;
        matches!(verdict, Verdict::SameWork | Verdict::Unrelated)
    }
}

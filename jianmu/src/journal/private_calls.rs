//! The finished tool calls of an agent whose chat is private: an agent that is a tool, or that runs a skill.
//!
//! Such a chat ends with its attempt, so the model of the next attempt does not know what has been done. The journal
//! keeps each call that has succeeded until the work ends. If the model makes the same call again, it gets that result.

use super::record::{Key, Lifetime, Record, Stage};
use super::table::Table;

impl Record {
    pub fn is_finished_private_call(&self) -> bool {
        self.is_in_private_chat
            && self.lifetime == Lifetime::ModelsCall
            && matches!(self.stage, Stage::Done(_))
    }
}

/// What the names of the kept calls with this `input` start with, in the chat of the call at `key`.
fn kept_prefix(key: &Key, input: Option<u64>) -> String {
    let outer = key.name.rfind('/').map_or("", |slash| &key.name[..=slash]);
    format!("{outer}finished-call@{:016x}#", input.unwrap_or_default())
}

impl Table {
    /// Moves the call at `key` out of its position in the chat, which the next attempt may give to another call.
    pub fn keep_finished_call(&mut self, key: &Key) {
        let input = self.records.get(key).and_then(|record| record.input);
        let name = format!("{}{}", kept_prefix(key, input), self.new_entry());
        let kept = Key { entry: key.entry, name };
        self.rename(key, &kept);
        self.edit(&kept, |record| (record.lifetime, record.is_earlier) = (Lifetime::Work, true));
    }

    /// Gives the call at `key` the record of a kept call with this `input`, if there is one.
    pub fn take_up_finished_call(&mut self, key: &Key, input: Option<u64>) {
        let prefix = kept_prefix(key, input);
        let Some(kept) = self.keys_within(key.entry, &prefix).into_iter().next() else { return };
        self.rename(&kept, key);
        self.edit(key, |record| {
            record.lifetime = Lifetime::ModelsCall;
            record.is_earlier = false;
        });
    }
}

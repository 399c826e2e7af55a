//! The finished tool calls of an agent whose chat is private: an agent that is a tool, or that runs a skill.
//!
//! Such a chat ends with its attempt, so the model of the next attempt does not know what has been done. The journal
//! keeps each call that has succeeded until the work ends. If the model makes the same call again, it gets that result.
//!
//! The same holds for a chat in a key that the next attempt may replace. That attempt may also have the same chat, so
//! the chat lists the kept calls that it holds. If its model repeats one of those, it does so on purpose.

use super::attempts::Acts;
use super::callers::Caller;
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
    /// The entry that keeps the finished calls of `caller`, whose present call is at `key`. The entry of a leaf that runs
    /// one round's tools does not last for the turn.
    fn keeping_entry(&self, key: &Key, caller: Caller) -> u64 {
        let has_turn_entry = caller.agents == 0 && self.places.of(caller.work).is_some();
        if has_turn_entry { caller.work } else { key.entry }
    }

    /// Moves the call at `key` out of its position in the chat, which the next attempt may give to another call.
    pub fn keep_finished_call(&mut self, key: &Key) {
        let Some(&Record { input, caller, .. }) = self.records.get(key) else { return };
        let name = format!("{}{}", kept_prefix(key, input), self.new_entry());
        let kept = Key { entry: self.keeping_entry(key, caller), name };
        if kept.entry != key.entry {
            self.remember_as(kept.entry, &[], Acts::Freely);
            self.join_present_round(kept.entry);
        }
        self.rename(key, &kept);
        self.edit(&kept, |record| (record.lifetime, record.is_earlier) = (Lifetime::Work, true));
    }

    /// Gives the call at `key` the record of a kept call with this `input`, if there is one that the chat does not hold.
    /// `held` has the idempotency keys of the calls that the chat holds.
    pub fn take_up_finished_call(
        &mut self,
        key: &Key,
        input: Option<u64>,
        caller: Caller,
        held: &[String],
    ) {
        let prefix = kept_prefix(key, input);
        let is_held = |kept: &Key| held.contains(&self.seed_of(kept).to_key(self.counters.nonce));
        let kept = self.keys_within(self.keeping_entry(key, caller), &prefix);
        let Some(kept) = kept.into_iter().find(|kept| !is_held(kept)) else { return };
        self.rename(&kept, key);
        self.edit(key, |record| {
            record.lifetime = Lifetime::ModelsCall;
            record.is_earlier = false;
            record.caller = caller;
        });
    }
}

//! Effects that were finished with a dead letter in hand, and that may have been for earlier mail.
//!
//! An agent that works on a batch does all of that work after it has taken the batch's last mail. If that mail becomes a
//! dead letter, the finished effects are set aside in the entry that received it. The same effect takes its record up
//! again when the agent works on the next mail.

use std::collections::BTreeMap;

use super::record::{Key, Lifetime, Record, Stage};
use super::recorder::{is_operation, is_receive, without_scope};
use super::table::Table;
use super::work::Frame;
use crate::core::digest::digest_value;
use crate::core::encoding::json::Json;

/// The name of the run's note that lists the entries which hold records that were set aside.
const HOLDERS: &str = "/dead letters";

/// What the names of the records that were set aside start with.
const SET_ASIDE: &str = "%dead letter#1/";

/// A wait for mail: the round of the role's main loop, and the number of the wait in that round.
pub(super) type WaitNumber = (Option<u64>, u32);

/// What the agent had done about the mail before a dead letter. Later variants are more like a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EarlierMail {
    /// The work on the dead letter has no earlier mail, so the next mail is new work.
    #[default]
    None,
    /// The agent may have finished with the earlier mail, or may have left some of the work on it for later.
    ActedOn,
    /// An earlier round took the mail and did not act. The agent has either saved that mail or ignored it.
    Deferred,
    /// The agent took the earlier mail and the dead letter in one round, and did not act in between.
    Batched,
}

impl Table {
    /// The entries that hold records which were set aside, each with the wait that gave its dead letter.
    pub fn dead_letter_holders(&self) -> BTreeMap<u64, WaitNumber> {
        if self.failed_rounds.is_none() {
            return BTreeMap::new();
        }
        match self.records.get(&Key::of_run(HOLDERS)).map(|record| &record.stage) {
            Some(Stage::Done(holders)) => holders.decode().unwrap_or_default(),
            _ => BTreeMap::new(),
        }
    }

    /// Notes that `holder` is about to be given records, because its wait `wait` gave a dead letter.
    pub fn add_dead_letter_holder(&mut self, holder: u64, wait: WaitNumber) {
        let mut holders = self.dead_letter_holders();
        holders.retain(|entry, _| self.within(*entry, SET_ASIDE).next().is_some());
        holders.insert(holder, wait);
        if let Ok(holders) = Json::of(&holders) {
            self.put(Key::of_run(HOLDERS), Record::new(Stage::Done(holders)));
        }
    }

    /// The name under which the record at `key` is set aside. `place` counts if the record's entry has no place yet.
    fn set_aside_name(&self, key: &Key, place: &[Frame]) -> String {
        let place = self.places.of(key.entry).map_or(place, |it| it.place());
        format!("{SET_ASIDE}{:016x}/{}", digest_value(&place), without_scope(&key.name))
    }

    /// Moves the record at `key` to the entry `holder`, if its effect may have been for the `earlier` mail.
    pub fn set_aside_for_next_mail(&mut self, key: &Key, holder: u64, earlier: EarlierMail) {
        let Some(record) = self.records.get(key) else { return };
        if record.lifetime != Lifetime::Work || record.input.is_none() || is_receive(&key.name) {
            return;
        }
        let is_operation = is_operation(&key.name);
        // Nothing shows what such a step has acted on.
        let is_keyed_by_mail = is_in_scope(key) && !is_operation && !key.name.contains('@');
        let least = if is_operation || is_keyed_by_mail {
            EarlierMail::Deferred
        } else {
            EarlierMail::ActedOn
        };
        if earlier < least {
            return;
        }
        let is_reused = is_operation || (earlier == EarlierMail::Batched && !is_keyed_by_mail);
        match &record.stage {
            Stage::Done(_) | Stage::Settled(_) if is_reused => {}
            // The end of its work puts it to the host.
            Stage::Done(_) if record.unused_result().is_some() => return,
            Stage::Done(result) | Stage::Settled(result) => {
                let why = format!(
                    "the mail that was then in hand has become a dead letter; if it was for earlier mail, give its \
                    result, which was {}; if the present mail needs it too, approve to run it again",
                    result.text()
                );
                self.set_stage(key, Stage::Unreadable(why));
            }
            Stage::Unreadable(_) => {}
            Stage::Begun | Stage::Asked { .. } if is_reused => {
                self.interrupt(key);
                if !self.unknown.contains(key) {
                    return;
                }
            }
            _ => return,
        }
        let aside = Key { entry: holder, name: self.set_aside_name(key, &[]) };
        self.rename(key, &aside);
        self.edit(&aside, |record| record.is_earlier = true);
    }

    /// Gives the effect at `key` the record that was set aside for it, if it has no record of its own.
    pub fn take_up_from_dead_letter(&mut self, key: &Key, input: Option<u64>, place: &[Frame]) {
        if self.records.contains_key(key) {
            return;
        }
        for entry in self.dead_letter_holders().into_keys() {
            let aside = Key { entry, name: self.set_aside_name(key, place) };
            let Some(record) = self.records.get(&aside) else { continue };
            if record.input != input && !is_in_scope(key) {
                continue;
            }
            if matches!(record.stage, Stage::Unreadable(_)) {
                // With another input, it gets a new idempotency key if the host has it run again.
                self.edit(&aside, |record| record.input = input.map(|input| !input));
            }
            self.remember(key.entry, place);
            return self.rename(&aside, key);
        }
    }

    /// Forgets the records that `holder` holds.
    pub fn forget_set_aside(&mut self, holder: u64) {
        self.end_work(holder, SET_ASIDE);
    }
}

/// Whether the code that made the record at `key` had itself received mail.
fn is_in_scope(key: &Key) -> bool {
    without_scope(&key.name).len() < key.name.len()
}

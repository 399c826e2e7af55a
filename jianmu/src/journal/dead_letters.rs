//! Effects that came with a dead letter in hand, and that may have been for other mail.
//!
//! An agent that works on a batch does all of that work after it has taken the batch's last mail. If that mail becomes a
//! dead letter, the journal cannot tell which effects were for it. So it sets their records aside, among the run's own.
//! When the same effect comes up again, the host says whether it is the same work.

use super::RUN_ENTRY;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::recorder::{is_receive, is_reserved_reply, lasting_name};
use super::table::Table;
use super::verdict::Verdict;
use super::work::{Frame, Region};
use crate::core::digest::{digest, digest_value};
use crate::core::encoding::json::Json;

/// The name of the run's note that counts the dead letters whose records have been set aside.
const COUNT: &str = "/dead letters";

/// What the names of the records that were set aside start with. The rest is
/// `identity/dead letter's number/record's number/place/own name`.
const SET_ASIDE: &str = "/dead letter/";

/// For how many dead letters a run keeps records, so that a run which never ends does not grow for ever.
const MAX_DEAD_LETTERS: u64 = 100;

const NOTE: &str = "it was done before, with mail in hand that has since become a dead letter; if it was done for other \
    mail, give any value, and it is not repeated; if it was done for the dead letter, approve to run it anew";

/// An effect that is coming up, and that may have a record from the work on a dead letter.
pub(super) struct Sought<'a> {
    pub key: &'a Key,
    pub input: Option<u64>,
    /// Where its leaf is. It counts only if the key's entry has no place yet.
    pub place: &'a [Frame],
    /// For a model's call in a private chat, the idempotency keys of the calls that the chat holds.
    pub held_calls: Option<&'a [String]>,
}

/// What the names of the set-aside records of one effect start with. A model's call has no name of its own, and is known
/// by its `call_input`.
fn prefix_of(key: &Key, call_input: Option<u64>) -> String {
    let identity = call_input.unwrap_or_else(|| digest([lasting_name(&key.name).as_bytes()]));
    format!("{SET_ASIDE}{identity:016x}/")
}

/// The part of a set-aside record's name that has this index, counted from its identity.
fn part_of(aside: &Key, index: usize) -> &str {
    aside.name[SET_ASIDE.len()..].split('/').nth(index).unwrap_or_default()
}

/// Where the request about the set-aside record at `aside` is kept.
fn question_about(aside: &Key) -> Key {
    Key::of_run(&format!("/asked{}", aside.name))
}

impl Key {
    /// Where the trace of the idempotent effect at this key is kept.
    pub fn of_trace(&self) -> Self {
        Self { entry: self.entry, name: format!("{} tried", self.name) }
    }
}

impl Record {
    /// Whether the effect of the record, which is at `key`, must not simply run again.
    fn is_worth_setting_aside(&self, key: &Key) -> bool {
        let lasts = self.lifetime == Lifetime::Work || self.is_finished_private_call();
        let is_decided = matches!(self.stage, Stage::Tried | Stage::Denied(_));
        lasts
            && !is_receive(&key.name)
            && (is_decided || self.must_not_repeat(key) || is_reserved_reply(key))
    }

    pub fn result(&self) -> Option<&Json> {
        match &self.stage {
            Stage::Done(result) | Stage::Settled(result) => Some(result),
            _ => None,
        }
    }
}

impl Table {
    /// Whether any record has ever been set aside. In most runs, this allocates nothing.
    pub fn has_had_dead_letter(&self) -> bool {
        self.has_records_of_run()
            && self.failed_rounds.is_some()
            && self.records.contains_key(&Key::of_run(COUNT))
    }

    fn place_digest(&self, entry: u64, place: &[Frame]) -> String {
        let place = self.places.of(entry).map_or(place, |it| it.place());
        format!("{:016x}", digest_value(&place))
    }

    /// Sets aside the records at `keys`, which were made with one dead letter in hand, and those of the trees inside them.
    pub fn set_aside_for_later_mail(&mut self, mut keys: Vec<Key>) {
        let count = self.records.get(&Key::of_run(COUNT)).and_then(Record::result);
        let number = count.and_then(|count| count.decode().ok()).unwrap_or(0_u64).saturating_add(1);
        let mut has_set_aside = false;
        let mut trees = Vec::new();
        // Inner effects come first, since an outer effect may move and take them along.
        while let Some(key) = keys.pop() {
            let tree = self.records.get(&key).and_then(|record| record.tree);
            if let Some(tree) = tree.filter(|tree| !trees.contains(tree)) {
                trees.push(tree);
                let region = Region { frames: &[Frame::of_tree(tree)], nodes: 0..u32::MAX };
                for entry in self.places.entries_in(region) {
                    keys.extend(self.keys_within(entry, ""));
                }
            }
            has_set_aside |= self.set_record_aside(&key, number);
        }
        if has_set_aside && let Ok(count) = Json::of(&number) {
            self.put(Key::of_run(COUNT), Record::new(Stage::Done(count)));
            self.forget_dead_letters_up_to(number.saturating_sub(MAX_DEAD_LETTERS));
        }
    }

    /// Sets the record at `key` aside for the dead letter of this `number`, if that is needed. Says whether it is.
    fn set_record_aside(&mut self, key: &Key, number: u64) -> bool {
        if self.claims.is_claimed(key) {
            return false;
        }
        self.interrupt(key);
        self.report_unused_result(key);
        let record = self.records.get(key);
        let Some(record) = record.filter(|record| record.is_worth_setting_aside(key)) else {
            return false;
        };
        let prefix = prefix_of(key, record.input.filter(|_| record.is_in_private_chat));
        let place = self.place_digest(key.entry, &[]);
        let own_name = key.name.rsplit('/').next().unwrap_or_default();
        let name = format!("{prefix}{number}/{}/{place}/{own_name}", self.new_entry());
        self.move_one(key, Key::of_run(&name));
        true
    }

    fn forget_dead_letters_up_to(&mut self, last: u64) {
        for aside in self.keys_within(RUN_ENTRY, SET_ASIDE) {
            let is_old = part_of(&aside, 1).parse().is_ok_and(|number: u64| number <= last);
            let question = question_about(&aside);
            if is_old && !self.unknown.contains(&aside) && !self.unknown.contains(&question) {
                self.remove(&aside);
                self.remove(&question);
            }
        }
    }

    /// The set-aside record of the `sought` effect: one from the same place, or else one with the same input. At the same
    /// place, a step with no step key may be the same work though its input has changed.
    fn find_set_aside(&self, sought: &Sought<'_>) -> Option<Key> {
        let prefix = prefix_of(sought.key, sought.held_calls.and(sought.input));
        let place = self.place_digest(sought.key.entry, sought.place);
        let is_held = |aside: &Key| {
            let idempotency_key = self.seed_of(aside).to_key(self.counters.nonce);
            sought.held_calls.is_some_and(|held| held.contains(&idempotency_key))
        };
        // `Allowed` is the host's word that the effect did not happen.
        let alike = self
            .within(RUN_ENTRY, &prefix)
            .filter(|(aside, record)| !matches!(record.stage, Stage::Allowed) && !is_held(aside));
        let ranked = alike.filter_map(|(aside, record)| {
            let rank = match (record.input == sought.input, part_of(aside, 3) == place) {
                (true, true) => 0,
                (true, false) => 1,
                (false, true) => 2,
                (false, false) => return None,
            };
            Some((rank, aside))
        });
        ranked.min().map(|(_, aside)| aside.clone())
    }

    fn take_up(&mut self, aside: &Key, sought: &Sought<'_>) {
        self.remember_as(sought.key.entry, sought.place, Acts::Freely);
        self.move_one(aside, sought.key.clone());
        self.edit(sought.key, |record| {
            record.input = sought.input;
            record.is_earlier = true;
        });
    }

    /// Gives `sought` its set-aside record without a question, because its name shows that it is the same work.
    pub fn take_up_set_aside(&mut self, sought: &Sought<'_>) {
        if !self.records.contains_key(sought.key)
            && let Some(aside) = self.find_set_aside(sought)
        {
            self.take_up(&aside, sought);
        }
    }

    /// The results that have been set aside, of the records whose own names start with `name`.
    pub fn set_aside_results(&self, name: &str) -> Vec<Json> {
        let all = self.within(RUN_ENTRY, SET_ASIDE);
        let named = all.filter(|(aside, _)| part_of(aside, 4).starts_with(name));
        named.filter_map(|(_, record)| record.result().cloned()).collect()
    }

    /// Asks the host about the `sought` effect, if a record was set aside for it. While the host has not answered, the
    /// error is the flush that stores the request.
    pub fn verdict_on(
        &mut self,
        sought: &Sought<'_>,
        subject: impl FnOnce() -> Subject,
    ) -> Result<Verdict, u64> {
        if let Some(own) = self.records.get(sought.key) {
            return match &own.stage {
                Stage::Denied(reason) if own.input == sought.input => {
                    Ok(Verdict::Denied(reason.clone()))
                }
                _ => self.verdict_on_doubt(sought.key, subject),
            };
        }
        let Some(aside) = self.find_set_aside(sought) else { return Ok(Verdict::Unrelated) };
        // The host first says whether the effect has happened at all.
        if let Stage::Asked { flush, .. } = self.records[&aside].stage {
            return Err(flush);
        }
        let verdict = self.ask_for_verdict(&aside, &question_about(&aside), subject, NOTE)?;
        match &verdict {
            Verdict::Denied(reason) => {
                self.take_up(&aside, sought);
                self.set_stage(sought.key, Stage::Denied(reason.clone()));
            }
            Verdict::SameWork => self.take_up(&aside, sought),
            _ => self.remove(&aside),
        }
        Ok(verdict)
    }
}

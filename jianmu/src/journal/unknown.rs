//! Effects that were interrupted: putting them to the host, and what they hold up meanwhile.

use super::answers::Asking;
use super::attempts::Ending;
use super::handlers::Doubt;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::saga::Trace;
use super::table::Table;
use crate::core::encoding::json::Json;
use crate::core::request::{Answer, RequestKind};

/// The name of a model's interrupted call, in the entry that it is moved to.
pub(super) const INTERRUPTED: &str = "interrupted";

impl Table {
    /// Opens a request about the effect at `key`: for a decision if its record is in doubt, and else for its outcome.
    pub fn put_to_host(&mut self, key: &Key, note: &str) {
        let stored = self.records.get_mut(key).and_then(|record| record.subject.take());
        // Version 1 of the format keeps no more of a begun effect than its key.
        let subject = stored.map_or_else(|| Subject::of_key(key), |subject| *subject);
        let is_in_doubt = self.records.get(key).is_some_and(|record| record.doubt.is_asked());
        let kind = if is_in_doubt { RequestKind::Decision } else { RequestKind::UnknownOutcome };
        self.open_request(
            key,
            Asking { kind, subject, note, deadline: None, may_delay_cancel: false },
        );
    }

    /// Opens a request if the effect at `key` has succeeded, but its node has ended without the result. The effect's work
    /// is ending, so nothing else would show that the effect has happened.
    pub fn report_unused_result(&mut self, key: &Key) {
        let Some(result) = self.records.get(key).and_then(Record::unused_result) else { return };
        let note =
            format!("it succeeded, but its node has ended without the result: {}", result.text());
        self.put_to_host(key, &note);
    }

    /// Marks the results of the fallback steps that the code of `entry` has left out since a resume. Code that has
    /// matched on the type of a tool's error, or of an error's source, goes another way when it is replayed.
    pub fn note_dropped_fallbacks(&mut self, entry: u64) {
        let mut dropped = Vec::from_iter(self.fallback_steps_in(entry, "").cloned());
        dropped.retain(|key| {
            self.records.get(key).is_some_and(|it| it.is_replay_due && !it.has_failed())
        });
        let is_replayed = |(_, it): (&Key, &Record)| it.has_failed_tries() && !it.is_replay_due;
        if dropped.is_empty() || !self.within(entry, "").any(is_replayed) {
            return;
        }
        for key in dropped {
            self.edit(&key, |record| record.subject = Some(Box::new(Subject::of_key(&key))));
        }
    }

    /// Notes that the code around the effect at `key` has been given the effect's result.
    pub fn note_result_used(&mut self, key: &Key) {
        if self.records.get(key).and_then(Record::unused_result).is_some() {
            self.edit(key, |record| record.subject = None);
        }
    }

    /// Deals with the record at `key`, which nothing in this attempt will work on any more.
    pub fn interrupt(&mut self, key: &Key) {
        let Some(record) = self.records.get(key) else { return };
        let is_models_call = record.lifetime == Lifetime::ModelsCall && key.name != INTERRUPTED;
        match record.stage {
            Stage::Begun | Stage::Parked if record.subject.is_some() => self.put_to_host(key, ""),
            Stage::Begun if record.lifetime == Lifetime::Unstated => self.put_to_host(key, ""),
            Stage::Begun | Stage::Parked | Stage::Settled(_) => {}
            // A model's call that has not run leaves nothing for a later call to take up.
            Stage::Asked { .. } if is_models_call && record.is_waiting_to_run() => {
                return self.remove(key);
            }
            Stage::Asked { .. } if record.is_unknown() => {}
            // Nobody waits for the approval or the answer any more.
            Stage::Asked { .. } | Stage::Unrecorded => return self.remove(key),
            _ => return,
        }
        if is_models_call {
            self.set_aside(key);
        }
    }

    /// Keeps a model's interrupted call, until a model makes it again.
    fn set_aside(&mut self, key: &Key) {
        let aside = Key { entry: self.new_entry(), name: INTERRUPTED.to_owned() };
        self.rename(key, &aside);
        self.endings.push(Ending::Attempt(aside.entry));
        self.interrupted.insert(aside);
    }

    pub fn drop_interrupted(&mut self, key: &Key) {
        self.interrupted.remove(key);
        self.endings.push(Ending::Work(key.entry));
    }

    /// Acts on the host's answer about the unknown outcome at `key`.
    pub fn settle(&mut self, key: &Key, answer: Answer) {
        let has_work =
            self.records.get(key).is_some_and(|record| record.lifetime != Lifetime::Request);
        let was_doubted = self.records.get(key).is_some_and(|record| record.doubt == Doubt::Asked);
        let was_asked = self.records.get(key).is_some_and(|record| record.doubt.is_asked());
        if was_doubted && has_work && answer == Answer::Approve {
            return self.run_again(key);
        }
        let stage = match answer {
            Answer::Value(result) => match Json::of(&result) {
                Ok(result) => Stage::Settled(result),
                Err(error) => Stage::Unreadable(error.to_string()),
            },
            Answer::Deny(reason) => Stage::Denied(reason),
            _ => Stage::Allowed,
        };
        let has_happened = matches!(stage, Stage::Settled(_));
        if !has_happened {
            self.forget_halted(self.records.get(key).and_then(|record| record.input));
        }
        self.tell_saga(key, has_happened.then_some(Trace::Settled));
        // A call that did not happen leaves nothing for a model's next one to take up.
        if matches!(stage, Stage::Allowed) && self.interrupted.contains(key) {
            self.drop_interrupted(key);
        }
        self.edit(key, |record| {
            let note =
                record.request().filter(|_| was_asked && has_happened).map(|it| it.note.clone());
            record.decision = note.map(|note| Box::new((record.doubt.clone(), note)));
            record.is_earlier = false;
        });
        self.set_stage(key, stage);
        self.edit(key, |record| {
            // An effect that is allowed keeps the sign that the host knows of its doubt.
            if was_asked && !matches!(record.stage, Stage::Allowed) {
                record.doubt = Doubt::None;
            }
            // A handler that has yet to act puts the earlier effects in doubt when it does.
            record.is_of_handler &= !matches!(record.stage, Stage::Allowed);
        });
        if !has_work {
            self.remove(key);
        } else if has_happened && !was_asked {
            self.doubt_later_handlers(key);
        }
    }

    /// Whether an unknown outcome holds up the effect at `key`, which has this name and input. That is one
    /// with the same name and input anywhere, or one of an earlier attempt at the same step.
    pub fn is_held_up(&self, key: &Key, input: Option<u64>) -> bool {
        if self.unknown.is_empty() {
            return false;
        }
        let stem = Key { entry: key.entry, name: key.stem().to_owned() };
        let near = self.unknown.range(&stem..);
        let mut near =
            near.take_while(|it| it.entry == key.entry && it.name.starts_with(&stem.name));
        let is_same_step = |other: &Key| {
            other.entry != super::RUN_ENTRY
                && other.stem() == stem.name
                && self.records[other].is_earlier
        };
        input.is_some_and(|input| self.unknown_inputs.contains_key(&input))
            || near.any(is_same_step)
    }
}

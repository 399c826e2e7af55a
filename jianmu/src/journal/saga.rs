//! What a saga needs of the journal: whether a step has acted, and the host's word on what cannot be undone.
//!
//! Each step of a saga has an entry. Every effect in the step leaves a [`Trace`] there, under its idempotency key, since
//! the effect's own record may be gone when the saga asks.
//!
//! The saga itself has an entry that lasts as long as its work. There it notes the effects of its finished steps, and
//! marks them as kept when it succeeds. Another attempt at the saga, which meets those effects again, does not undo them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Journal;
use super::answers::Asking;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::table::Table;
use super::undone_calls::UNDO_OF;
use super::work::Frame;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::request::{Answer, RequestKind};

/// The name of the request about a failed undo, in its entry.
const UNDO: &str = "undo";

/// What is known of an effect that has not failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trace {
    /// It may have happened.
    Begun,
    /// It was interrupted, and the host has said that it happened. Its node has not had that result.
    Settled,
    Happened,
}

/// What a saga knows of an effect of a finished step.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SagaEffect {
    Open,
    /// The saga has succeeded, so the effect stands.
    Kept,
}

impl Table {
    fn put_saga_effect(&mut self, key: Key, effect: SagaEffect) {
        if let Ok(effect) = Json::of(&effect) {
            self.put(key, Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(effect)) });
        }
    }

    pub fn is_kept(&self, saga: &[Frame], name: &str) -> bool {
        let key = self.places.entry_at(saga).map(|entry| Key { entry, name: name.to_owned() });
        let stage = key.and_then(|key| self.records.get(&key)).map(|record| &record.stage);
        matches!(stage, Some(Stage::Done(effect)) if effect.decode().is_ok_and(|effect: SagaEffect| effect == SagaEffect::Kept))
    }

    /// Tells the saga around the effect at `key`, if there is one. With `None`, the effect has not happened.
    pub fn tell_saga(&mut self, key: &Key, trace: Option<Trace>) {
        let Some(entry) = self.records.get(key).and_then(|record| record.saga_step) else { return };
        let own = Key { entry, name: self.seed_of(key).to_key(self.counters.nonce) };
        match trace {
            Some(trace) => self.put_trace(own, trace),
            None => self.remove(&own),
        }
    }

    fn put_trace(&mut self, key: Key, trace: Trace) {
        if let Ok(trace) = Json::of(&trace) {
            self.put(key, Record::new(Stage::Done(trace)));
        }
    }
}

impl Journal {
    /// The traces in the step that has this entry, less those that the saga at this place has kept.
    pub fn traces(&self, step: u64, saga: &[Frame]) -> Vec<Trace> {
        let (traces, table) = (self.kept(step), self.table());
        let open = traces.iter().filter(|(name, _)| !table.is_kept(saga, name));
        open.filter_map(|(_, trace)| trace.decode().ok()).collect()
    }

    /// Notes the effects of a step that has finished. Gives `false` if it has some, and the saga has kept them all.
    pub fn finish_step(&self, step: u64, saga: &[Frame]) -> bool {
        let mut traces = self.kept(step);
        if traces.is_empty() || saga.is_empty() {
            return true;
        }
        let entry = self.entry_at(saga);
        self.change(|table| {
            table.remember(entry, saga);
            traces.retain(|(name, _)| !table.is_kept(saga, name));
            for (name, _) in &traces {
                table.put_saga_effect(Key { entry, name: name.clone() }, SagaEffect::Open);
            }
        });
        !traces.is_empty()
    }

    /// Notes that the saga at this place has succeeded. Its effects are now those of the `outer` saga's step around it.
    pub fn keep_saga_effects(&self, saga: &[Frame], outer: Option<u64>) {
        let Some(entry) = self.table().places.entry_at(saga) else { return };
        for (name, _) in self.kept(entry) {
            if name.starts_with(UNDO_OF) {
                continue;
            }
            self.change(|table| {
                if let Some(outer) = outer {
                    table.put_trace(Key { entry: outer, name: name.clone() }, Trace::Happened);
                }
                table.put_saga_effect(Key { entry, name }, SagaEffect::Kept);
            });
        }
    }

    /// Notes that the step is about to be given the host's results.
    pub fn hand_over_settled(&self, step: u64) {
        for (name, trace) in self.kept(step) {
            if trace.decode().is_ok_and(|trace: Trace| trace == Trace::Settled) {
                self.change(|table| table.put_trace(Key { entry: step, name }, Trace::Happened));
            }
        }
    }

    pub fn has_unknown_outcome(&self, step: u64) -> bool {
        has_unknown_outcome(&self.table(), step)
    }

    /// Waits until no outcome in the step is unknown.
    pub async fn until_settled(&self, step: u64) {
        self.until(|table, _| (!has_unknown_outcome(table, step)).then_some(())).await;
    }

    /// Asks whether to try again to undo the step `name` at `path`, unless `entry` has that request already.
    pub fn ask_about_undo(&self, entry: u64, (path, name): (String, String), note: &str) {
        let key = Key { entry, name: UNDO.to_owned() };
        self.change(|table| {
            if !table.records.contains_key(&key) {
                table.put(key.clone(), Record::new(Stage::Unrecorded));
                let subject = Subject { path, name, details: Value::Null };
                let kind = RequestKind::FailedUndo;
                table.open_request(
                    &key,
                    Asking { kind, subject, note, deadline: None, may_delay_cancel: false },
                );
            }
        });
    }

    /// Waits for the answer to [`ask_about_undo`](Self::ask_about_undo). Gives its request, and whether to try again.
    pub async fn answer_about_undo(&self, entry: u64) -> (EventKind, bool) {
        let key = Key { entry, name: UNDO.to_owned() };
        let answered = |table: &mut Table, _| match &table.records.get(&key)?.stage {
            Stage::Asked { request, answer: Some(answer), .. } => {
                Some((EventKind::answered(request, answer), *answer == Answer::Approve))
            }
            _ => None,
        };
        let answer = self.until(answered).await;
        self.change(|table| table.remove(&key));
        answer
    }

    /// Tells the host of steps that a saga has had no chance to undo. The request outlasts the run.
    pub fn report_lost_undos(&self, path: String, note: &str) {
        self.change(|table| {
            let key = Key { entry: table.new_entry(), name: UNDO.to_owned() };
            let subject =
                Some(Box::new(Subject { path, name: UNDO.to_owned(), details: Value::Null }));
            let record =
                Record { lifetime: Lifetime::Request, subject, ..Record::new(Stage::Unrecorded) };
            table.put(key.clone(), record);
            table.put_to_host(&key, note);
        });
    }
}

fn has_unknown_outcome(table: &Table, step: u64) -> bool {
    table.unknown.iter().any(|key| table.records[key].saga_step == Some(step))
}

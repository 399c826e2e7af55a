//! One effect's way through the journal. Each stage is a type that consumes the one before:
//!
//! ```text
//! Effect ── look_up ──► Cleared ── begin ──► Begun ── succeed, fail ──► Ended ── stored
//!    │                                         └─ dropped: its outcome is unknown
//!    └──► Recorded ── accept, or doubt ──► looked up again
//! ```

mod asking;
mod changed_types;
mod dead_letter;
mod look_up;
mod model_call;
mod once_per_run;
mod order;
mod repeats;
mod run;
mod stand_ins;
mod watch;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::look_up::Found;
pub(crate) use self::model_call::CallKey;
pub(crate) use self::run::Begun;
pub(crate) use self::run::Cleared;
use super::Journal;
use super::call_identity::CallIdentity;
use super::claim::{Activity, ClaimId};
use super::ctx::{Ctx, Uses};
use super::handlers::FailedSteps;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Seed, Stage, Subject};
use super::stalls::Stall;
use super::table::Table;
use crate::core::request::RequestKind;
use crate::core::safety::Safety;

/// An effect that is about to be run.
#[derive(Clone, Copy)]
pub(crate) struct Intent<'a> {
    pub name: &'a str,
    /// What the host is shown.
    pub details: &'a Value,
    pub safety: Safety,
    /// If the host must approve first: why.
    pub approval: Option<&'a str>,
}

impl<'a> Intent<'a> {
    /// One with no details, that needs no approval.
    pub fn plain(name: &'a str, safety: Safety) -> Self {
        Self { name, details: &Value::Null, safety, approval: None }
    }
}

/// How far an effect has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Waiting,
    /// It may have happened.
    Begun,
    Ended,
}

/// Whose work an effect is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// No later attempt looks for it.
    Nobody,
    /// Its node's, whose entry later attempts must get again.
    Node(Acts),
    /// Its own, as a model's call is.
    Itself,
}

/// An effect that has been identified. From its look-up until it is dropped, it alone works on its record.
pub(crate) struct Effect<'a> {
    cx: &'a Ctx,
    key: Key,
    /// For a step of the whole run, where its leaf [notes that it has made the step](once_per_run).
    note_in_leaf: Option<Box<Key>>,
    input: Option<u64>,
    /// For a tool call, a digest of another spelling of its arguments, which a record may have as its input.
    other_input: Option<u64>,
    lifetime: Lifetime,
    owner: Owner,
    /// Whether it has come up before in this attempt, so that a record of that time is no replay.
    is_again: bool,
    /// The name under which its context counts it, if a failure lets it come up again.
    counted_as: Option<String>,
    /// How often its code has come to it, leaving out failures.
    count: u32,
    /// A digest of the answers that its code has had to questions, or 0.
    answers: u64,
    /// How many of its errors its code has been given, which is the number of this try.
    failures: u64,
    /// The effects of its code that have failed just before it, if any have.
    follows: Option<&'a FailedSteps>,
    claim: Option<ClaimId>,
    /// The waker that its [`Watch`](watch::Watch) polls it with.
    stall: Option<Arc<Stall>>,
    has_record: bool,
    /// Whether it has taken up an earlier call of a model, and the model is to be told so.
    is_taken_up: bool,
    /// As in its [`Record`].
    is_tool_call: bool,
    is_in_private_chat: bool,
    /// For a model's call, the idempotency keys of the kept calls that its chat holds.
    held_calls: &'a [String],
    /// Present if it is a model's call of a tool that is not read-only.
    identity: Option<&'a CallIdentity>,
    /// Whether it is a model's call of an idempotent tool, which runs in every attempt.
    is_sent_again: bool,
    /// For such a call, the seed of the same call in an earlier attempt.
    earlier_seed: Option<Seed>,
    /// Whether its input may differ from an earlier attempt's, though their digests are the same.
    has_unseen_input: bool,
    /// Whether it is a model call whose record says that it is under way.
    is_marked: bool,
}

impl<'a> Effect<'a> {
    pub(super) fn new(cx: &'a Ctx, key: Key, input: Option<u64>, lifetime: Lifetime) -> Self {
        Self {
            cx,
            key,
            note_in_leaf: None,
            input,
            other_input: None,
            lifetime,
            owner: Owner::Nobody,
            is_again: false,
            counted_as: None,
            count: 0,
            answers: 0,
            failures: 0,
            follows: None,
            claim: None,
            stall: None,
            has_record: false,
            is_taken_up: false,
            is_tool_call: false,
            is_in_private_chat: false,
            held_calls: &[],
            identity: None,
            is_sent_again: false,
            earlier_seed: None,
            has_unseen_input: false,
            is_marked: false,
        }
    }

    pub(super) fn remembered(mut self, acts: Acts) -> Self {
        self.owner = Owner::Node(acts);
        self
    }

    pub(super) fn into_tool_call(mut self) -> Self {
        self.is_tool_call = true;
        self
    }

    pub(super) fn into_work_of_its_own(mut self) -> Self {
        self.owner = Owner::Itself;
        self
    }

    /// Says that it is a model's call in a chat that may end with the attempt; see [`private_calls`](super::private_calls).
    pub fn in_private_chat(mut self, is_private: bool, held_calls: &'a [String]) -> Self {
        self.is_in_private_chat = is_private;
        self.held_calls = held_calls;
        self
    }

    /// Says what tells a model's call from other calls with the same input.
    pub fn identified_by(mut self, identity: Option<&'a CallIdentity>) -> Self {
        self.identity = identity;
        self
    }

    /// Says whether a model's repeat of a finished call runs again, with the same idempotency key.
    pub fn sent_again_if(mut self, is_idempotent: bool) -> Self {
        self.is_sent_again = is_idempotent;
        self
    }

    /// Gives a tool call the digest of another spelling of its arguments.
    pub fn also_spelled(mut self, input: u64) -> Self {
        self.other_input = Some(input).filter(|input| Some(*input) != self.input);
        self
    }

    /// Says which effects have just failed. It may be their fallback, or undo earlier effects.
    pub fn after(mut self, failed: &'a FailedSteps) -> Self {
        self.follows = Some(failed).filter(|failed| !failed.is_empty());
        self
    }

    /// Says that it may act on the answers that its code has had so far.
    pub(super) fn after_answers(mut self) -> Self {
        self.answers = self.cx.answers();
        self
    }

    /// Records that a guard has refused it, unless it has a record. A replay then asks no guard again.
    pub fn refuse_for_replay(self, reason: &str) {
        let (journal, stage) = (self.journal(), Stage::Refused(reason.to_owned()));
        if journal.is_replayed() && !self.is_recorded() {
            journal.change(|table| {
                table.put(self.key.clone(), Record { input: self.input, ..Record::new(stage) })
            });
        }
    }

    pub(super) fn with_unseen_input(mut self, has_unseen_input: bool) -> Self {
        self.has_unseen_input = has_unseen_input;
        self
    }

    pub(super) fn again_if(mut self, is_again: bool) -> Self {
        self.is_again = is_again;
        self
    }

    pub(super) fn counted_as(mut self, name: String, uses: Uses) -> Self {
        self.counted_as = Some(name);
        (self.count, self.failures) = (uses.count, uses.failures);
        self
    }

    pub(super) fn is_recorded(&self) -> bool {
        let records = &self.journal().table().records;
        records.contains_key(&self.key) || records.contains_key(self.key_in_leaf())
    }

    /// Whether the journal has a record of it. Guards have had their say in such a call.
    pub fn is_known(&self) -> bool {
        let table = self.journal().table();
        table.records.get(&self.key).is_some_and(|record| {
            let has_failed = !(record.is_decided() || record.request().is_some());
            let is_next_try = self.is_again || self.failures > 0;
            let is_kept = record.is_stored() && !matches!(record.stage, Stage::Sent);
            is_kept && record.input == self.input && !(is_next_try && has_failed)
        })
    }

    /// Withdraws the approvals that the same step, with other arguments, asked for before a resume.
    pub fn withdraw_other_approvals(&self) {
        self.journal().change(|table| {
            for key in table.keys_within(self.key.entry, self.key.stem()) {
                let kind = table.records[&key].request().map(|request| request.kind);
                if key != self.key && kind == Some(RequestKind::Approval) && !key.name.contains('/')
                {
                    table.remove(&key);
                }
            }
        });
    }

    /// Whether only its leaf's records keep it from being repeated. A step of the whole run is found from any node.
    fn relies_on_leaf(&self, intent: Intent<'_>) -> bool {
        intent.safety == Safety::AtMostOnce && self.key.entry != super::RUN_ENTRY
    }

    /// Whether a later attempt may ask for its result.
    fn outlasts_attempt(&self) -> bool {
        self.lifetime == Lifetime::Work || self.is_in_private_chat
    }

    fn edited(&self) -> Option<Value> {
        self.journal().table().records.get(&self.key)?.edited.clone()
    }

    fn journal(&self) -> &'a Journal {
        &self.cx.shared.journal
    }

    /// Waits until `ready` gives a value, and is `then` at once. Until then, `ready` says what it waits as.
    async fn wait<T>(
        &mut self,
        then: Activity,
        mut ready: impl FnMut(&mut Self, &mut Table) -> Result<T, Activity>,
    ) -> T {
        let journal = self.journal();
        let waiting = journal.until(|table, waker| {
            let id = *self.claim.get_or_insert_with(|| {
                table.claims.add(self.cx.entry, journal.outer_claim(self.cx.entry, self.cx.outer))
            });
            let result = ready(self, table);
            let activity = result.as_ref().err().copied().unwrap_or(then);
            let mut was = activity;
            table.claims.edit(id, |claim| {
                was = std::mem::replace(&mut claim.activity, activity);
                claim.waker = waker;
                claim.stall = self.stall.take().or(claim.stall.take());
            });
            table.must_wake |= was != activity && journal.is_draining();
            result.ok()
        });
        waiting.await
    }

    /// Takes the record, once no other future works on it.
    fn take_record(&mut self, table: &mut Table) -> Result<(), Activity> {
        if self.has_record {
            return Ok(());
        }
        if !table.claims.take_record(&self.key) {
            let is_unknown = table.unknown.contains(&self.key);
            return Err(if is_unknown { Activity::Settling } else { Activity::Queued });
        }
        self.has_record = true;
        if let Owner::Node(acts) = self.owner {
            table.remember_as(self.key.entry, &self.cx.place, acts);
        } else if self.is_in_private_chat {
            table.remember(self.key.entry, &self.cx.place);
        }
        if self.owner == Owner::Itself {
            self.find_models_call(table);
        } else if table.has_other_attempts
            && table.records.get(self.key_in_leaf()).is_some_and(Record::is_unreached)
        {
            table.note_reached(self.key_in_leaf());
        }
        Ok(())
    }

    fn new_seed(&self, table: &mut Table) -> Seed {
        if self.owner == Owner::Itself {
            let entry = table.new_entry();
            return table.seed_of_entry(entry);
        }
        let outer = self.cx.seed.filter(|_| self.key.entry != super::RUN_ENTRY);
        let seed = match outer {
            Some(outer) => outer.and(b"/").and(&self.key.name.as_bytes()[self.cx.scope.len()..]),
            None => table.seed_of_entry(self.key.entry).and(self.key.name.as_bytes()),
        };
        let seed = match table.replaced_seed(&self.key) {
            Some(replaced) => seed.and(replaced.to_key(0).as_bytes()),
            None => seed,
        };
        match self.input {
            Some(input) if !table.is_v1_entry(self.key.entry) => seed.and(&input.to_le_bytes()),
            _ => seed,
        }
    }

    /// Replaces the record by that of an effect which has not begun.
    fn start_afresh(&self, table: &mut Table) {
        let seed =
            self.earlier_seed.or(self.traced_seed(table)).or_else(|| Some(self.new_seed(table)));
        let earlier = table.records.get(&self.key);
        let mut record = Record {
            lifetime: self.lifetime,
            input: self.input,
            seed,
            was_sent: earlier.is_some_and(|it| it.is_sent() && it.input == self.input),
            answers: self.answers,
            is_tool_call: self.is_tool_call,
            is_in_private_chat: self.is_in_private_chat,
            ..Record::new(Stage::Unrecorded)
        };
        if self.owner == Owner::Itself {
            record.written_input = self.other_input;
            record.caller = self.cx.caller;
            record.identity = self.identity.cloned().map(Box::new);
        } else if self.failures > 0 {
            record.earlier_errors = table.errors_so_far(&self.key, self.input);
        }
        table.put(self.key.clone(), record);
    }

    fn subject(&self, name: &str, details: &Value) -> Subject {
        Subject { path: self.cx.path(), name: name.to_owned(), details: details.clone() }
    }

    fn wait_for_flush(&self, table: &mut Table, flush: u64) {
        if let Some(id) = self.claim {
            table.claims.edit(id, |claim| claim.flush = flush);
        }
    }

    /// Waits, as `meanwhile`, until all so far is stored.
    async fn stored(&mut self, sync: bool, meanwhile: Activity, then: Activity) {
        let mut flush = None;
        self.wait(then, |effect, table| {
            let flush = *flush.get_or_insert_with(|| table.flush(sync));
            effect.wait_for_flush(table, flush);
            if table.flushes.stored >= flush { Ok(()) } else { Err(meanwhile) }
        })
        .await;
    }

    /// Lets the same step come up again in this attempt, as another try at it.
    fn note_failure(&self) {
        if let Some(name) = &self.counted_as {
            self.cx.uncount_use(name, self.failures);
        }
    }
}

impl Drop for Effect<'_> {
    fn drop(&mut self) {
        let Some(id) = self.claim else { return };
        let journal = self.journal();
        journal.change(|table| {
            table.claims.remove(id);
            table.must_wake |= journal.is_draining();
            if self.has_record {
                table.must_wake |= table.claims.release_record(&self.key);
                if self.is_marked {
                    self.unmark(table);
                }
                table.interrupt(&self.key);
            }
        });
    }
}

//! Effects that an error handler may have undone.
//!
//! A tree charges a card, fails to ship, and refunds the charge in an arm of a `catch`. The next attempt must not ship on
//! the strength of that charge. But the handler may only have sent an apology, and then a new charge would be a second
//! one. The journal cannot tell which, so it puts the earlier effects in doubt, and the next attempt asks the host.
//!
//! The same holds the other way round. Once the card has been charged again, the recorded refund is in doubt.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::{Key, Lifetime, Record, Seed, Stage, Subject};
use super::recorder::{is_operation, is_receive};
use super::table::Table;
use super::verdict::Verdict;
use super::work::{Frame, Region};

/// What follows an effect's name in the name of the record that gives the effect a new idempotency key.
const AGAIN: &str = " again";

/// The names of the steps and operations of one function that have failed since its last effect, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FailedSteps(Vec<String>);

impl FailedSteps {
    /// A longer row of failures is a loop, and not a chain of fallbacks.
    const MAX: usize = 16;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|it| it == name)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|it| it != name);
    }

    pub fn add(&mut self, name: String) {
        self.remove(&name);
        self.0.push(name);
        self.0.drain(..self.0.len().saturating_sub(Self::MAX));
    }
}

/// Whether the next attempt may rely on an effect that has happened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Doubt {
    #[default]
    None,
    /// A handler has since run the effect of this name.
    UndoneBy(String),
    /// The effect is part of a model's call that has failed, and the model has since called the tool of this name.
    FollowedBy(String),
    /// The effect is a handler's, and the effect of this name, which it may be there to undo, has since run.
    Precedes(String),
    /// The item of a `for_each` that it was for may have been replaced by a similar item.
    ItemHasChanged,
    /// Its function has asked a question again, and has got another answer.
    AnswerHasChanged,
    /// The host has been asked.
    Asked,
    /// The effect has not run, and the host has been asked whether it is to.
    AskedBeforeRun,
}

impl Doubt {
    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// Whether the effect's request is about this doubt, and not about an outcome that nobody knows.
    pub fn is_asked(&self) -> bool {
        matches!(self, Self::Asked | Self::AskedBeforeRun)
    }

    /// What the host is to be told, if it is to be asked about an effect with this `result`.
    fn note(&self, result: Option<&str>) -> Option<String> {
        const ADVICE: &str =
            "undo with a `saga`, and mark a handler that undoes nothing `read_only`";
        let (since, advice) = match self {
            Self::None | Self::Asked | Self::AskedBeforeRun => return None,
            Self::UndoneBy(name) => (
                format!("an error handler has since run `{name}`, which may have undone it"),
                ADVICE,
            ),
            Self::FollowedBy(name) => (
                format!("the model has since called `{name}`, which may have undone it"),
                "mark a tool that changes nothing `read_only`",
            ),
            Self::Precedes(name) => {
                (format!("`{name}` has run since, and may need it too"), ADVICE)
            }
            Self::AnswerHasChanged => (
                "a question before it has since got another answer".to_owned(),
                "ask before the `retry`",
            ),
            Self::ItemHasChanged => (
                "its item has changed since, and may be another item".to_owned(),
                "give each item a field `id`",
            ),
        };
        let result = result.map(|result| format!(", which was {result}")).unwrap_or_default();
        Some(format!(
            "it succeeded in an earlier attempt, but {since}; if so, approve to run it again with a new idempotency key, \
            and if not, give its result to let it stand{result}; to be spared this question, {advice}"
        ))
    }
}

impl Record {
    /// What to tell the host, if the host must be asked before this record is used.
    pub fn note_of_doubt(&self) -> Option<String> {
        match &self.stage {
            // A resume replays the attempt that has run the handler.
            Stage::Done(_) if !self.is_earlier && self.lifetime != Lifetime::ModelsCall => None,
            Stage::Done(result) | Stage::Settled(result) => self.doubt.note(Some(result.text())),
            Stage::Sent if !self.is_earlier => None,
            Stage::Sent | Stage::Unreadable(_) => self.doubt.note(None),
            _ => None,
        }
    }
}

impl Key {
    /// The name that the user has given to the effect.
    pub fn own_name(&self) -> &str {
        if is_operation(&self.name) {
            return "a send or a spawn";
        }
        self.stem().rsplit('/').next().unwrap_or_default()
    }

    /// What the names of the effects of the same code start with.
    pub fn outer_scope(&self) -> &str {
        &self.name[..self.name.rfind('/').map_or(0, |slash| slash + 1)]
    }

    /// The digest of the effect's step key, if it has one.
    pub fn tag(&self) -> Option<&str> {
        self.name[self.stem().len()..].strip_prefix('@')?.split('#').next()
    }
}

impl Table {
    /// Whether the record at `key` is of an effect that has changed something, or may have.
    pub fn has_happened(&self, key: &Key) -> bool {
        let record = &self.records[key];
        record.is_sent() || record.must_not_repeat(key)
    }

    /// The effects that have happened in `entry`, in the trees that have run inside it, and in its turn's failed calls.
    pub fn effects_of(&self, entry: u64) -> Vec<Key> {
        let is_own = |call: &&Key| self.records.get(call).is_some_and(|it| it.caller.work == entry);
        let failed_calls =
            self.interrupted.iter().filter(is_own).flat_map(|it| self.records_inside(it));
        let mut keys = self.with_inner_trees(self.keys_within(entry, ""));
        keys.extend(failed_calls);
        keys.retain(|key| self.has_happened(key) && !is_receive(&key.name));
        keys
    }

    /// The name by which the host knows the effect at `key`.
    pub fn name_of<'a>(&'a self, key: &'a Key) -> &'a str {
        let call = self.records.get(key).and_then(|record| record.identity.as_ref());
        call.map_or(key.own_name(), |call| &call.name)
    }

    pub fn put_in_doubt(&mut self, key: &Key, doubt: impl FnOnce() -> Doubt) {
        if self.records[key].doubt.is_none() {
            self.edit(key, |record| record.doubt = doubt());
            self.has_handlers |= !self.records[key].doubt.is_none();
        }
    }

    pub fn mark_as_handler(&mut self, key: &Key) {
        self.has_handlers = true;
        self.edit(key, |record| record.is_of_handler = true);
    }

    /// The entries whose leaves come before `place` in its tree, or after it. Other rounds and items of the loops around
    /// `place` are left out.
    pub fn entries_beside(&self, place: &[Frame], side: Side) -> Vec<u64> {
        let mut entries = Vec::new();
        for (depth, frame) in place.iter().enumerate().filter(|(_, frame)| !frame.is_of_tree()) {
            let nodes = match side {
                Side::Before => 0..frame.0,
                Side::After => frame.0 + 1..u32::MAX,
            };
            entries.extend(self.places.entries_in(Region { frames: &place[..depth], nodes }));
        }
        entries
    }

    /// Whether a leaf before that of `entry` has had an effect.
    pub fn has_effect_before(&self, entry: u64) -> bool {
        let place = self.places.of(entry).map(|it| it.place()).unwrap_or_default();
        self.entries_beside(place, Side::Before).iter().any(|it| !self.effects_of(*it).is_empty())
    }

    /// Notes that the step at `key` is about to run, right after the `failed` steps of the same code.
    pub fn begin_handling_step(&mut self, key: &Key, failed: &FailedSteps) {
        // A step that is tried again, or a loop that goes on to its next item, handles nothing.
        let is_repeat = self.within(key.entry, key.stem()).any(|(other, record)| {
            other != key
                && other.stem() == key.stem()
                && !record.is_of_handler
                && self.has_happened(other)
        });
        // A spawn or a request has a record though its job has failed, so its repeat may be what has done that job.
        if is_repeat && !is_operation(&key.name) {
            return;
        }
        // With another step key, the same step may be its own fallback, as when it tries the next provider.
        self.edit(key, |record| record.follows_failure_of = failed.clone());
        self.fallback_steps.insert(key.clone());
        if is_repeat || failed.0.last().is_some_and(|last| last == key.own_name()) {
            return;
        }
        let mut earlier = self.keys_within(key.entry, key.outer_scope());
        earlier.retain(|other| other != key && self.has_happened(other));
        if key.tag().is_some() && earlier.iter().any(|other| other.tag() == key.tag()) {
            earlier.retain(|other| other.tag().is_none() || other.tag() == key.tag());
        }
        self.mark_as_handler(key);
        for other in earlier {
            if !self.records[&other].is_of_handler {
                self.put_in_doubt(&other, || Doubt::UndoneBy(key.own_name().to_owned()));
            }
        }
    }

    /// Notes it if the code of the step at `key`, which is about to run, has run a handler in this attempt.
    pub fn note_if_after_handler(&mut self, key: &Key) {
        let is_handler = |step: &Key| {
            step != key
                && self.records.get(step).is_some_and(|it| it.is_of_handler && !it.is_earlier)
        };
        if self.fallback_steps_in(key.entry, key.outer_scope()).any(is_handler) {
            self.edit(key, |record| record.is_after_handler = true);
        }
    }

    /// The steps and operations in `scope` that have come after a failure.
    pub fn fallback_steps_in<'a>(
        &'a self,
        entry: u64,
        scope: &'a str,
    ) -> impl Iterator<Item = &'a Key> {
        let steps = self.fallback_steps.range(Key { entry, name: scope.to_owned() }..);
        steps.take_while(move |key| key.entry == entry && key.name.starts_with(scope))
    }

    /// Notes that the code in `scope` has failed with the error that it was handling. So each step since its first handler
    /// may have undone the earlier steps that have its step key, as in a loop that refunds each item.
    pub fn doubt_rest_of_handler(&mut self, entry: u64, scope: &str) {
        for handler in Vec::from_iter(self.fallback_steps_in(entry, scope).cloned()) {
            self.edit(&handler, |record| record.is_of_failed_handler = record.is_of_handler);
        }
        let mut effects = self.keys_within(entry, scope);
        effects.retain(|key| {
            key.tag().is_some() && self.has_happened(key) && !self.records[key].is_of_handler
        });
        let (later, earlier): (Vec<_>, Vec<_>) =
            effects.iter().partition(|key| self.records[key].is_after_handler);
        let later =
            BTreeMap::from_iter(later.into_iter().map(|key| ((key.outer_scope(), key.tag()), key)));
        for key in earlier {
            if let Some(handler) = later.get(&(key.outer_scope(), key.tag())) {
                self.mark_as_handler(handler);
                self.put_in_doubt(key, || Doubt::UndoneBy(handler.own_name().to_owned()));
            }
        }
    }

    /// Notes that the model's call at `key` has succeeded. It may have undone the finished steps of the calls of other tools
    /// that have failed in its chat.
    pub fn doubt_failed_calls(&mut self, key: &Key) {
        let Some(call) = self.records.get(key).filter(|_| !self.interrupted.is_empty()) else {
            return;
        };
        let name = self.name_of(key).to_owned();
        let is_other_tool = |(aside, failed): &(&Key, &Record)| {
            call.caller.continues(failed.caller) && self.name_of(aside) != name
        };
        let failed = self.failed_calls().filter(is_other_tool);
        for step in Vec::from_iter(failed.flat_map(|(aside, _)| self.records_inside(aside))) {
            if self.has_happened(&step) && !self.records[&step].is_of_handler {
                self.put_in_doubt(&step, || Doubt::FollowedBy(name.clone()));
            }
        }
    }

    /// Notes that the effect at `key` has failed, and so has undone nothing.
    pub fn withdraw_doubts_of(&mut self, key: &Key) {
        if !self.records.get(key).is_some_and(|record| record.is_of_handler) {
            return;
        }
        let others = self.keys_within(key.entry, key.outer_scope());
        if others
            .iter()
            .any(|other| other != key && other.stem() == key.stem() && self.has_happened(other))
        {
            return;
        }
        let doubt = Doubt::UndoneBy(key.own_name().to_owned());
        for other in others {
            if self.records[&other].doubt == doubt {
                self.edit(&other, |record| record.doubt = Doubt::None);
            }
        }
    }

    /// Puts in doubt what the handlers after the effect at `key` did in earlier attempts. That effect has just happened.
    #[inline]
    pub fn doubt_later_handlers(&mut self, key: &Key) {
        let is_ordinary = |record: &Record| !record.is_of_handler && record.input.is_some();
        if !(self.has_handlers && self.records.get(key).is_some_and(is_ordinary)) {
            return;
        }
        let place = self.places.of(key.entry).map(|it| it.place()).unwrap_or_default();
        for entry in self.entries_beside(place, Side::After).into_iter().chain([key.entry]) {
            for other in self.effects_of(entry) {
                let Record { is_of_handler, is_earlier, .. } = self.records[&other];
                if is_of_handler && is_earlier && !self.is_for_other_item(&other, key) {
                    let name = self.name_of(key).to_owned();
                    self.put_in_doubt(&other, || Doubt::Precedes(name));
                }
            }
        }
    }

    /// Whether the step at `handler` has the step key of another step of its code than the one at `key`.
    fn is_for_other_item(&self, handler: &Key, key: &Key) -> bool {
        let mut steps = self.within(handler.entry, handler.outer_scope());
        handler.entry == key.entry
            && key.tag().zip(handler.tag()).is_some_and(|(own, other)| own != other)
            && steps.any(|(step, record)| step.tag() == handler.tag() && !record.is_of_handler)
    }

    /// Asks the host about the send, the spawn or the kept call at `key`, if it is in doubt. While the host has not answered, the error is
    /// the flush that stores the request.
    pub fn verdict_on_doubt(
        &mut self,
        key: &Key,
        subject: impl FnOnce() -> Subject,
    ) -> Result<Verdict, u64> {
        let record = self.records.get(key).filter(|record| record.is_earlier);
        let record = record.filter(|record| is_operation(&key.name) || record.is_kept_call());
        let Some(note) = record.and_then(|record| record.doubt.note(None)) else {
            return Ok(Verdict::Unrelated);
        };
        // The job of a request or of a child may have failed.
        let note = if is_operation(&key.name) {
            note.replacen("it succeeded", "it was made", 1)
        } else {
            note
        };
        let verdict = self.ask_for_verdict(key, &key.of_question(), subject, &note)?;
        self.edit(key, |record| record.doubt = Doubt::None);
        match &verdict {
            Verdict::NewWork(_) => self.remove(key),
            Verdict::Denied(reason) => self.set_stage(key, Stage::Denied(reason.clone())),
            Verdict::SameWork | Verdict::Unrelated => {}
        }
        Ok(verdict)
    }

    /// Forgets the effect at `key`, so that it runs again with a new idempotency key.
    pub fn run_again(&mut self, key: &Key) {
        let seed = Some(self.seed_of(key));
        // A model's call gets a new idempotency key anyway.
        let needs_key = self.records.get(key).is_some_and(|record| record.caller.is_unstated());
        self.remove(key);
        self.remove(&key.of_trace());
        if needs_key {
            let again = Key { entry: key.entry, name: [&key.name, AGAIN].concat() };
            self.put(
                again,
                Record { lifetime: Lifetime::Work, seed, ..Record::new(Stage::Allowed) },
            );
        }
    }

    /// The seed that the effect at `key` had before the host last had it [run again](Self::run_again).
    pub fn replaced_seed(&self, key: &Key) -> Option<Seed> {
        let (next, record) = self.records.range(key..).find(|(other, _)| *other != key)?;
        let is_again = next.entry == key.entry && next.name.strip_prefix(&key.name) == Some(AGAIN);
        record.seed.filter(|_| is_again)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Before,
    After,
}

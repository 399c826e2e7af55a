//! Deciding what is to be done about an effect, from what earlier attempts did.

use super::{Cleared, Effect, Intent, Owner};
use crate::core::catching::{Patterns, StoredError};
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::future::yield_once;
use crate::core::request::{Answer, RequestKind};
use crate::core::safety::Safety;
use crate::journal::claim::Activity;
use crate::journal::handlers::Doubt;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::saga::Trace;
use crate::journal::table::Table;

const INPUT_HAS_CHANGED: &str = "it succeeded in an earlier attempt, and its node's input has changed since; \
    give its result to use that, or approve to run it again; to tell its uses apart, give the step a `.key(…)`";

const LOOP_HAS_SUCCEEDED: &str = "it has not run, but in an earlier attempt its loop succeeded with another step key or \
    other arguments; give a result to end the loop without it, or approve to run it as well";

const FIELDS_HAVE_CHANGED: &str = "it may have succeeded already, in a release in which its step key or its arguments \
    had other fields or another type; give its result to use that, or approve to run it";

const INPUT_IS_UNSEEN: &str = "it succeeded in an earlier attempt, and its node works on a generic value or a `&mut` \
    port that may have changed since; give its result to use that, or approve to run it again; to tell its uses apart, \
    give the step a `.key(…)`, or add `Serialize` to the bounds of a generic value";

/// What is to be done about an effect.
pub(crate) enum Found<'a> {
    Cleared(Cleared<'a>),
    Succeeded(Recorded<'a>),
    /// It failed before a resume, or it cannot run safely where it is.
    Failed(StoredError),
    /// A limit or a guard kept it from running, before a resume.
    Refused(String),
    Denied(String),
}

/// The result of an earlier attempt, or the one that the host has given.
pub(crate) struct Recorded<'a> {
    effect: Effect<'a>,
    pub result: Json,
    pub is_from_host: bool,
}

/// What the record says, once nothing holds the effect up.
enum RecordedStage {
    New,
    /// An approval is open, and is still needed whatever the policy says now.
    Asked,
    /// The host has said to run it again.
    Allowed,
    /// It had begun, and may simply run again.
    Resumed,
    Succeeded {
        result: Json,
        is_from_host: bool,
    },
    Failed(StoredError),
    Refused(String),
    Denied(String),
}

impl<'a> Effect<'a> {
    /// Finds what is known of the effect, and asks the host if need be.
    pub async fn look_up(mut self, intent: Intent<'_>) -> Found<'a> {
        // With no store, nothing comes back to a model's call.
        let may_come_again = self.owner != Owner::Itself || self.journal().is_attached();
        if self.relies_on_leaf(intent)
            && may_come_again
            && let Err(message) = self.cx.check_not_hidden(intent.name).await
        {
            self.note_failure();
            let patterns = Patterns::default();
            return Found::Failed(StoredError { message, patterns, is_fatal: true });
        }
        // In a `join!`, the other branches come to their finished steps first.
        if self.lifetime == Lifetime::Work && self.may_be_ahead_of_other_steps() {
            yield_once().await;
        }
        let recorded_stage =
            self.wait(Activity::Idle, |effect, table| effect.recorded_stage(table, intent)).await;
        match recorded_stage {
            RecordedStage::New => match intent.approval {
                Some(why) => self.get_approval(intent, why).await,
                None => Found::Cleared(Cleared::new(self, false)),
            },
            RecordedStage::Asked => self.get_approval(intent, "").await,
            RecordedStage::Allowed => Found::Cleared(Cleared::new(self, false)),
            RecordedStage::Resumed => Found::Cleared(Cleared::new(self, true)),
            RecordedStage::Succeeded { result, is_from_host } => {
                self.wait_for_turn().await;
                Found::Succeeded(Recorded { effect: self, result, is_from_host })
            }
            RecordedStage::Failed(error) => {
                self.wait_for_turn().await;
                self.note_failure();
                Found::Failed(error)
            }
            RecordedStage::Refused(reason) => Found::Refused(reason),
            RecordedStage::Denied(reason) => Found::Denied(reason),
        }
    }

    /// The table of `docs/reference/effects.md`. Gives what to wait as, if the effect is held up.
    fn recorded_stage(
        &mut self,
        table: &mut Table,
        intent: Intent<'_>,
    ) -> Result<RecordedStage, Activity> {
        self.take_record(table)?;
        if let Some(error) = self.replay_failure(table) {
            table.note_failed_step_key(&self.key);
            return Ok(RecordedStage::Failed(error));
        }
        if let Some(reason) = self.ask_about_dead_letter(table, intent)? {
            return Ok(RecordedStage::Denied(reason));
        }
        if self.follows_success_of_loop(table) {
            self.ask_before_first_run(table, intent, LOOP_HAS_SUCCEEDED);
        } else if self.may_have_had_other_input_type(table, intent) {
            self.ask_before_first_run(table, intent, FIELDS_HAVE_CHANGED);
        } else if let Some(note) =
            self.take_up_earlier_work(table).or_else(|| self.doubt_about_new_effect(table))
        {
            self.ask_before_first_run(table, intent, &note);
        }
        self.take_doubt_from_leaf(table);
        if table.records.get(&self.key).is_some_and(|record| self.has_other_answers_than(record)) {
            table.put_in_doubt(&self.key, || Doubt::AnswerHasChanged);
        }
        if let Some(note) = table.records.get(&self.key).and_then(Record::note_of_doubt) {
            table.edit(&self.key, |record| record.doubt = Doubt::Asked);
            self.put_to_host(table, intent, &note);
        }
        let recorded_stage = self.read_record(table, intent)?;
        let is_to_run = matches!(
            recorded_stage,
            RecordedStage::New | RecordedStage::Allowed | RecordedStage::Resumed
        );
        if is_to_run && table.is_held_up(&self.key, self.input) {
            return Err(Activity::Settling);
        }
        if let Some(doubt) = self.doubt_about_repeat(table) {
            self.ask_before_first_run(table, intent, &doubt);
            return self.read_record(table, intent);
        }
        if is_to_run {
            self.take_its_way(table);
        }
        let has_other_input = table.records.get(&self.key).is_some_and(|it| it.input != self.input);
        let lacks_approval = table.records.get(&self.key).is_some_and(|it| it.lacks_approval);
        match recorded_stage {
            RecordedStage::New => self.start_afresh(table),
            RecordedStage::Allowed if lacks_approval => {
                self.start_afresh(table);
                return Ok(RecordedStage::Asked);
            }
            // The host has allowed another call than this.
            RecordedStage::Allowed if has_other_input && intent.approval.is_some() => {
                self.start_afresh(table);
                return Ok(RecordedStage::New);
            }
            RecordedStage::Allowed if has_other_input => {
                self.start_afresh(table);
                table.set_stage(&self.key, Stage::Allowed);
            }
            RecordedStage::Asked if has_other_input => {
                table.edit(&self.key, |record| record.input = self.input);
            }
            _ => {}
        }
        if table.records.get(&self.key).is_some_and(|record| record.lifetime == Lifetime::Unstated)
        {
            table.edit(&self.key, |record| record.lifetime = self.lifetime);
        }
        Ok(recorded_stage)
    }

    /// Whether an earlier attempt has finished the step of this `record` after other answers to its code's questions.
    fn has_other_answers_than(&self, record: &Record) -> bool {
        record.is_earlier
            && matches!(record.stage, Stage::Done(_))
            && self.note_in_leaf.is_none()
            && ![0, self.answers].contains(&record.answers)
            && self.answers != 0
    }

    /// The recorded error, if this very try has failed before a resume.
    fn replay_failure(&self, table: &mut Table) -> Option<StoredError> {
        let record = table.records.get_mut(self.key_in_leaf())?;
        let is_replay = record.input == self.input && !self.is_again;
        let error = record.error_of_try(self.failures).filter(|_| is_replay)?;
        record.is_replay_due = false;
        Some(error)
    }

    /// The error that the effect had in an earlier attempt, if it has not run since.
    fn error_of_earlier_attempt(&self, table: &Table) -> Option<StoredError> {
        table.records.get(&self.key_in_leaf().of_failure())?.error_of_try(0)
    }

    /// Asks the host whether a new effect is to run. That answer does not replace an approval that the effect needs.
    fn ask_before_first_run(&self, table: &mut Table, intent: Intent<'_>, note: &str) {
        self.start_afresh(table);
        table.edit(&self.key, |record| {
            record.lacks_approval = intent.approval.is_some();
            record.doubt = Doubt::AskedBeforeRun;
        });
        self.put_to_host(table, intent, note);
    }

    /// Whether it is new, and the loop around it has succeeded in an earlier attempt with another use of the same step.
    fn follows_success_of_loop(&self, table: &Table) -> bool {
        let Key { entry, .. } = self.key;
        let has_succeeded = |(key, record): (&Key, &Record)| {
            key.stem() == self.key.stem()
                && record.is_earlier
                && matches!(record.stage, Stage::Done(_))
        };
        self.lifetime == Lifetime::Work
            && table.places.of(entry).is_some_and(|it| it.in_success_of.is_some())
            && !table.records.contains_key(&self.key)
            && table.within(entry, self.key.stem()).any(has_succeeded)
    }

    fn read_record(
        &self,
        table: &mut Table,
        intent: Intent<'_>,
    ) -> Result<RecordedStage, Activity> {
        let Some(record) = table.records.get(&self.key) else { return Ok(RecordedStage::New) };
        let is_same_input = record.input == self.input;
        // What only a resume replays.
        let is_replay = is_same_input && !record.is_earlier && !self.is_again;
        let is_kept_for_work = self.lifetime == Lifetime::Work;
        let doubt = match &record.stage {
            &Stage::Asked { flush, .. } if record.is_unknown() => {
                self.wait_for_flush(table, flush);
                return Err(Activity::Settling);
            }
            Stage::Asked { .. } => return Ok(RecordedStage::Asked),
            Stage::Allowed => return Ok(RecordedStage::Allowed),
            Stage::Begun if intent.safety == Safety::AtMostOnce => String::new(),
            // A step whose input is only inferred keeps its key across a resume.
            Stage::Begun | Stage::Parked if is_same_input || intent.details.is_null() => {
                return Ok(RecordedStage::Resumed);
            }
            Stage::Settled(result) => {
                return Ok(RecordedStage::Succeeded { result: result.clone(), is_from_host: true });
            }
            Stage::Done(_) if self.has_unseen_input && record.is_earlier => {
                INPUT_IS_UNSEEN.to_owned()
            }
            Stage::Done(result) if is_replay || (is_kept_for_work && is_same_input) => {
                return Ok(RecordedStage::Succeeded {
                    result: result.clone(),
                    is_from_host: false,
                });
            }
            Stage::Done(_) if is_kept_for_work => INPUT_HAS_CHANGED.to_owned(),
            Stage::Unreadable(why) if self.outlasts_attempt() => {
                format!("it has succeeded, but {why}")
            }
            Stage::Denied(reason) if is_replay || is_kept_for_work => {
                // The host has chosen the way of the earlier attempt, and the same error leads the code there.
                let error = self
                    .error_of_earlier_attempt(table)
                    .or_else(|| self.earlier_timeout(table, reason));
                let error = error.map(RecordedStage::Failed);
                return Ok(error.unwrap_or_else(|| RecordedStage::Denied(reason.clone())));
            }
            Stage::Refused(reason) if is_replay => {
                return Ok(RecordedStage::Refused(reason.clone()));
            }
            _ => return Ok(RecordedStage::New),
        };
        self.put_to_host(table, intent, &doubt);
        self.read_record(table, intent)
    }

    fn put_to_host(&self, table: &mut Table, intent: Intent<'_>, note: &str) {
        table.edit(&self.key, |record| {
            let details = record.edited.as_ref().unwrap_or(intent.details);
            record.subject = Some(Box::new(self.subject(intent.name, details)));
            record.saga_step = self.cx.saga_step;
            if record.lifetime == Lifetime::Unstated {
                record.lifetime = self.lifetime;
            }
        });
        table.put_to_host(&self.key, note);
    }

    /// Asks the host about the effect, whatever its record says.
    pub async fn doubt(mut self, intent: Intent<'_>, why: &str) -> Found<'a> {
        self.wait(Activity::Idle, |effect, table| {
            effect.take_record(table)?;
            effect.start_afresh(table);
            effect.put_to_host(table, intent, why);
            Ok(())
        })
        .await;
        self.look_up(intent).await
    }

    pub(super) async fn get_approval(mut self, intent: Intent<'_>, why: &str) -> Found<'a> {
        let subject = self.subject(intent.name, intent.details);
        let answer = self.ask(RequestKind::Approval, subject, why).await;
        let (denial, edited) = match answer {
            Answer::Deny(reason) => (Some(reason), None),
            Answer::Edit(arguments) => (None, Some(arguments)),
            _ => (None, None),
        };
        self.journal().change(|table| {
            // The request stays open until the effect begins, so that a resume finds its answer.
            table.edit(&self.key, |record| record.edited = edited);
            if let Some(reason) = &denial {
                table.set_stage(&self.key, Stage::Denied(reason.clone()));
            }
        });
        match denial {
            Some(reason) => Found::Denied(reason),
            None => Found::Cleared(Cleared::new(self, false)),
        }
    }
}

impl<'a> Recorded<'a> {
    /// Whether it is the result of an earlier call that a model has made again.
    pub fn is_of_earlier_call(&self) -> bool {
        self.effect.is_taken_up
    }

    /// The arguments that the host has put in place of the model's.
    pub fn edited(&self) -> Option<serde_json::Value> {
        self.effect.edited()
    }

    pub fn idempotency_key(&self) -> String {
        let table = self.effect.journal().table();
        table.seed_of(&self.effect.key).to_key(table.counters.nonce)
    }

    /// Uses the result, and tells the listeners so.
    pub fn accept(self, name: &str) {
        let Self { effect, result, is_from_host } = self;
        let key = effect.journal().change(|table| {
            if table.records.get(&effect.key).is_some_and(|record| record.is_earlier) {
                table.places.note_reuse(effect.key.entry, name);
            }
            // A handler that this attempt has passed does not come after the code's later steps.
            if table.records.get(effect.key_in_leaf()).is_some_and(|record| record.is_of_handler) {
                table.edit(effect.key_in_leaf(), |record| record.is_earlier = false);
            }
            table.note_result_used(&effect.key);
            table.end_work(effect.key.entry, &effect.key.scope());
            let saga_step = table.records.get(&effect.key).and_then(|record| record.saga_step);
            if effect.cx.saga_step.is_some()
                && (saga_step.is_some() || effect.lifetime == Lifetime::Work)
            {
                table.edit(&effect.key, |record| record.saga_step = effect.cx.saga_step);
                table.tell_saga(&effect.key, Some(Trace::Happened));
            }
            if is_from_host {
                table.edit(&effect.key, |record| record.decision = None);
            }
            // A call whose result has reached the model is finished, and no later call takes it up.
            if is_from_host && effect.lifetime == Lifetime::ModelsCall {
                table.set_stage(&effect.key, Stage::Done(result));
            } else if is_from_host && effect.lifetime == Lifetime::Work {
                // The host's result stands for this input and this round, and for no other.
                table.set_stage(&effect.key, Stage::Done(result));
                table.edit(&effect.key, |record| {
                    (record.input, record.answers) = (effect.input, effect.answers)
                });
                table.join_present_round(effect.key.entry);
            }
            table.seed_of(&effect.key).to_key(table.counters.nonce)
        });
        if !is_from_host {
            effect
                .cx
                .emit(|| EventKind::ResultReused { name: name.to_owned(), idempotency_key: key });
        }
    }

    /// Asks the host, because the result cannot be used. Failing instead would let a `retry` repeat the effect.
    pub async fn doubt(self, intent: Intent<'_>, why: &str) -> Found<'a> {
        let Self { effect, .. } = self;
        effect.journal().change(|table| {
            let mut note = why.to_owned();
            table.edit(&effect.key, |record| {
                if let Some((doubt, reason)) = record.decision.take().map(|it| *it) {
                    record.doubt = doubt;
                    note = format!("{why}; {reason}");
                }
            });
            effect.put_to_host(table, intent, &note);
        });
        effect.look_up(intent).await
    }

    /// Drops the record of a harmless effect, so that it runs again.
    pub fn discard(self) -> Cleared<'a> {
        let Self { effect, .. } = self;
        effect.journal().change(|table| effect.start_afresh(table));
        Cleared::new(effect, false)
    }
}

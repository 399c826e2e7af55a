//! Running an effect that has been cleared: its intent is stored, it acts, and its result is stored.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Found;
use super::{Effect, Intent, Owner};
use crate::core::BoxError;
use crate::core::catching::{Patterns, StoredError};
use crate::core::encoding::json::Json;
use crate::core::failure::StepFailure;
use crate::core::future::yield_once;
use crate::core::layout::Layout;
use crate::core::safety::Safety;
use crate::core::store_error::StoreError;
use crate::journal::claim::{Activity, ClaimId};
use crate::journal::ctx::Ctx;
use crate::journal::handlers::{Doubt, FailedSteps};
use crate::journal::places::Acts;
use crate::journal::record::{Lifetime, Stage};
use crate::journal::saga::Trace;
use crate::journal::table::Table;
use serde_json::Value;

/// An effect that may run.
pub(crate) struct Cleared<'a> {
    pub(super) effect: Effect<'a>,
    is_resumed: bool,
}

/// An effect that is acting. If it is dropped, and is at most once, its outcome is put to the host.
pub(crate) struct Begun<'a>(Effect<'a>);

/// An effect whose end is recorded. Nothing may follow it until that is stored.
#[must_use = "await `stored`, unless the caller's next commit comes before any other effect"]
pub(crate) struct Ended<'a>(Effect<'a>);

/// Takes back an intent if the effect is halted while that is being stored, since it has not acted.
struct Unsent<'a, 'e> {
    effect: &'e mut Effect<'a>,
    is_withdrawn: bool,
}

impl Drop for Unsent<'_, '_> {
    fn drop(&mut self) {
        if self.is_withdrawn {
            let Effect { key, .. } = &*self.effect;
            self.effect.journal().change(|table| {
                table.tell_saga(key, None);
                table.keep_failed_call(key);
                table.remove(key);
                table.remove(self.effect.key_in_leaf());
            });
        }
    }
}

impl Effect<'_> {
    /// Notes that it comes right after the `failed` effects, and so may undo earlier effects.
    fn handle_failure_of(&self, failed: &FailedSteps) {
        if let Some(recorder) = self.cx.recorder_in_use() {
            recorder.show_to_handlers();
        }
        let table = &mut *self.journal().table();
        self.leave_note_in_leaf(table);
        table.begin_handling_step(self.key_in_leaf(), failed);
    }

    /// Holds the effect back during a shutdown, and while an unknown outcome holds it up.
    fn may_begin(&mut self, table: &mut Table) -> Result<(), Activity> {
        let outer = self.cx.outer.map(|outer| (self.cx.entry, outer));
        if self.journal().is_draining() && !outer.is_some_and(|it| table.claims.must_finish(it)) {
            if self.is_marked {
                self.unmark(table);
            }
            return Err(Activity::HeldBack);
        }
        self.pass_unknown_outcomes(table)
    }

    /// An outcome may have become unknown while this waited for its approval, its turn or the store.
    fn pass_unknown_outcomes(&mut self, table: &mut Table) -> Result<(), Activity> {
        let is_held_up = table.is_held_up(&self.key, self.input)
            || (self.other_input.is_some() && table.is_held_up(&self.key, self.other_input));
        if is_held_up { Err(Activity::Settling) } else { Ok(()) }
    }
}

impl<'a> Cleared<'a> {
    pub(super) fn new(effect: Effect<'a>, is_resumed: bool) -> Self {
        Self { effect, is_resumed }
    }

    /// Returns once [`begin`](Self::begin) would record the intent at once.
    pub async fn wait_until_it_may_begin(&mut self) {
        self.effect.wait(Activity::Calling, Effect::may_begin).await;
    }

    /// Returns once the intent is stored.
    pub async fn begin(self, intent: Intent<'_>) -> Begun<'a> {
        let Self { mut effect, is_resumed } = self;
        let (journal, safety) = (effect.journal(), intent.safety);
        if let Some(failed) = effect.follows {
            effect.handle_failure_of(failed);
        }
        // From here on, a shutdown waits for it.
        let recorded = effect.wait(Activity::Calling, |effect, table| {
            effect.may_begin(table)?;
            effect.take_up_failed_call(table);
            let is_recorded = safety != Safety::Harmless || effect.is_marked;
            let stage = if is_recorded { Stage::Begun } else { Stage::Unrecorded };
            table.set_stage(&effect.key, stage);
            if effect.is_tool_call && table.has_other_attempts {
                table.remove(&effect.key.of_halted_call(effect.input));
            }
            if effect.lifetime == Lifetime::Work && !effect.is_tool_call {
                table.note_step_key(&effect.key, intent.details);
            }
            effect.leave_trace(table);
            effect.leave_note_in_leaf(table);
            if table.has_failures && safety != Safety::Harmless {
                table.note_earlier_failures(effect.key_in_leaf());
            }
            if table.has_handlers && safety != Safety::Harmless {
                table.note_if_after_handler(effect.key_in_leaf());
            }
            table.edit(&effect.key, |record| {
                record.is_earlier = false;
                record.doubt = Doubt::None;
                let is_of_node = matches!(effect.lifetime, Lifetime::Work | Lifetime::Idempotent);
                if is_of_node && journal.is_attached() {
                    record.layout = Layout::of(intent.details).map(Box::new);
                }
                record.subject = (safety == Safety::AtMostOnce)
                    .then(|| Box::new(effect.subject(intent.name, intent.details)));
                record.saga_step = effect.cx.saga_step.filter(|_| safety != Safety::Harmless);
            });
            if effect.cx.saga_step.is_some() {
                table.tell_saga(&effect.key, Some(Trace::Begun));
            }
            Ok(())
        });
        recorded.await;
        if effect.relies_on_leaf(intent) {
            effect.cx.require_persisted();
        }
        if safety != Safety::Harmless {
            let then =
                if safety == Safety::AtMostOnce { Activity::Acting } else { Activity::Working };
            let mut unsent = Unsent { effect: &mut effect, is_withdrawn: !is_resumed };
            if journal.is_attached() {
                unsent.effect.stored(true, Activity::Calling, Activity::Calling).await;
            }
            unsent.effect.wait(then, Effect::pass_unknown_outcomes).await;
            unsent.is_withdrawn = false;
        }
        Begun(effect)
    }
}

impl<'a> Cleared<'a> {
    /// Whether it had begun before.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether it had begun before, perhaps in a halted attempt, or the host has said to run it again after an interruption.
    pub fn is_repeat(&self) -> bool {
        let table = self.effect.journal().table();
        let record = table.records.get(&self.effect.key);
        self.is_resumed
            || record.is_some_and(|it| matches!(it.stage, Stage::Allowed) && !it.doubt.is_asked())
            || table.records.contains_key(&self.effect.key.of_halted_call(self.effect.input))
    }

    /// The arguments that the host has put in place of the model's.
    pub fn edited(&self) -> Option<Value> {
        self.effect.edited()
    }

    /// Keeps the host's edit in the form in which it will run.
    pub fn accept_edit(&self, arguments: Value) {
        let Effect { key, .. } = &self.effect;
        self.effect.journal().table().edit(key, |record| record.edited = Some(arguments));
    }

    /// Asks for the approval anew, because the host's edit cannot be used.
    pub async fn refuse_edit(self, intent: Intent<'_>, why: &str) -> Found<'a> {
        let Self { effect, .. } = self;
        effect.journal().change(|table| table.set_stage(&effect.key, Stage::Unrecorded));
        effect.get_approval(intent, why).await
    }

    /// Records that a limit or a guard keeps it from running.
    pub fn refuse(self, reason: &str) {
        let Self { effect, .. } = self;
        effect
            .journal()
            .change(|table| table.set_stage(&effect.key, Stage::Refused(reason.to_owned())));
    }
}

impl<'a> Begun<'a> {
    pub fn idempotency_key(&self) -> String {
        let table = self.0.journal().table();
        table.seed_of(&self.0.key).to_key(table.counters.nonce)
    }

    pub(in crate::journal) fn claim(&self) -> Option<ClaimId> {
        self.0.claim
    }

    /// A digest of its name and input.
    pub fn input(&self) -> Option<u64> {
        self.0.input
    }

    /// Records the result. It is encoded only if something could ask for it again.
    ///
    /// A result that cannot be stored stops a stored run, with the effect still begun.
    pub fn succeed(
        self,
        name: &str,
        encode: impl FnOnce() -> serde_json::Result<Json>,
    ) -> serde_json::Result<Ended<'a>> {
        let journal = self.0.journal();
        if !(journal.is_replayed() || self.0.outlasts_attempt()) {
            let is_idempotent = self.0.lifetime == Lifetime::Idempotent;
            return Ok(self.end(if is_idempotent { Stage::Sent } else { Stage::Unrecorded }, true));
        }
        match encode() {
            Ok(result) => Ok(self.end(Stage::Done(result), true)),
            Err(error) if journal.is_attached() => {
                let why = format!("the result of `{name}` cannot be stored: {error}");
                journal.refuse(StoreError::Value(why));
                Err(error)
            }
            Err(error) => {
                Ok(self.succeed_unreadably(format!("its result cannot be kept: {error}")))
            }
        }
    }

    /// Records that it has succeeded, with no result that another attempt could use.
    pub fn succeed_unreadably(self, why: String) -> Ended<'a> {
        self.end(Stage::Unreadable(why), true)
    }

    /// Records a failure. The steps inside it that have succeeded are remembered for its next attempt.
    pub fn fail(
        self,
        message: String,
        error: Option<&(dyn std::error::Error + 'static)>,
        is_fatal: bool,
    ) -> Ended<'a> {
        let Effect { cx, key, .. } = &self.0;
        let trees = cx.tree().into_iter().chain(cx.shared.tree.get());
        let patterns = error.map(|error| Patterns::of(error, trees)).unwrap_or_default();
        self.0.journal().change(|table| {
            table.tell_saga(key, None);
            table.has_failures = true;
            table.note_failed_step_key(key);
            table.note_failed_code(key.entry, &key.scope());
            table.withdraw_doubts_of(self.0.key_in_leaf());
            table.edit(key, |record| record.saga_step = None);
            table.edit(self.0.key_in_leaf(), |record| record.patterns = patterns);
        });
        self.0.note_failure();
        let mut stage =
            if is_fatal { Stage::FailedFatally(message) } else { Stage::Failed(message) };
        // A step of the whole run that has failed has not had its one time. Only its leaf keeps the error.
        if let Some(note) = &self.0.note_in_leaf {
            self.0
                .journal()
                .table()
                .set_stage(note, std::mem::replace(&mut stage, Stage::Unrecorded));
        }
        let is_own_work = self.0.lifetime == Lifetime::ModelsCall;
        self.end(stage, is_own_work)
    }

    /// Notes that it was cut off, and may have had its effect. Its caller goes on with the error `message`, and so does a
    /// replay.
    pub fn cut_off(self, message: String, is_fatal: bool) -> Ended<'a> {
        let Self(effect) = self;
        effect.note_failure();
        effect.journal().change(|table| {
            if effect.owner != Owner::Itself {
                let error = StoredError {
                    message: message.clone(),
                    patterns: Patterns::default(),
                    is_fatal,
                };
                table.edit(effect.key_in_leaf(), |record| record.earlier_errors.add(error));
                table.end_attempt(effect.key.entry, &effect.key.scope());
            }
            table.interrupt(&effect.key);
            if effect.lifetime == Lifetime::ModelsCall {
                effect.start_afresh(table);
                table.set_stage(&effect.key, Stage::Failed(message));
            }
        });
        Ended(effect)
    }

    fn end(self, stage: Stage, ends_inner_work: bool) -> Ended<'a> {
        let Self(effect) = self;
        let (journal, key) = (effect.journal(), &effect.key);
        journal.change(|table| {
            if ends_inner_work {
                let has_succeeded = !matches!(stage, Stage::Failed(_) | Stage::FailedFatally(_));
                let is_kept_call = effect.is_in_private_chat && effect.identity.is_some();
                if is_kept_call && matches!(stage, Stage::Done(_)) {
                    effect.keep_inner_inputs(table);
                    table.doubt_later_handlers(key);
                }
                if effect.identity.is_some() && has_succeeded {
                    table.doubt_failed_calls(key);
                }
                table.end_work(key.entry, &key.scope());
                if let Some(note) = &effect.note_in_leaf {
                    table.doubt_later_handlers(note);
                }
                if matches!(effect.owner, Owner::Node(acts) if acts != Acts::Never) {
                    table.join_present_round(key.entry);
                    table.doubt_later_handlers(key);
                }
            } else {
                table.end_attempt(key.entry, &key.scope());
            }
            if effect.cx.saga_step.is_some() {
                table.tell_saga(key, Some(Trace::Happened));
            }
            // A halt can still come between here and the return of `Ended::stored`.
            let must_reach_code =
                effect.lifetime == Lifetime::Work && matches!(stage, Stage::Done(_));
            table.set_stage(key, stage);
            effect.note_rank(table);
            if !must_reach_code {
                table.edit(key, |record| record.subject = None);
            }
        });
        Ended(effect)
    }
}

impl<'a> Begun<'a> {
    /// A context for the code inside this effect, whose own effects are kept apart.
    pub fn inside(&self) -> Ctx {
        let Effect { cx, key, input, claim, .. } = &self.0;
        let seed = self.0.journal().table().seed_of(key);
        let mut inside = cx.inside(key.scope(), seed, claim.map(|(_, number)| number), *input);
        inside.is_in_models_call |= self.is_work_of_its_own();
        inside
    }

    pub fn is_work_of_its_own(&self) -> bool {
        self.0.owner == Owner::Itself
    }

    /// If it is a model's call, which has failed, keeps its finished steps for the same call. Says whether it has any.
    pub fn keep_finished_steps(&self) -> bool {
        let Effect { key, .. } = &self.0;
        self.0.journal().change(|table| {
            table.note_failed_code(key.entry, &key.scope());
            table.keep_failed_call(key)
        })
    }

    /// Readies the records inside it for another try.
    pub fn try_again(&self) {
        self.0.journal().end_attempt_inside(&self.0.key);
    }

    /// Drops the record. The caller keeps the result, in the same tick.
    pub fn hand_over(self) {
        drop(self.end(Stage::Unrecorded, true));
    }
}

impl Ended<'_> {
    /// Gives a step's code its `error`, which has this `message` and the `own_type` that the step's closure states.
    ///
    /// This does not wait for the store. What the code learns of the error's type then goes into the same commit as the
    /// failure, and any effect that follows waits for that commit.
    pub async fn into_failure(
        self,
        error: BoxError,
        message: String,
        own_type: fn() -> String,
    ) -> StepFailure {
        let Effect { cx, .. } = self.0;
        let (journal, mut failure) = (&cx.shared.journal, StepFailure::from(error));
        if journal.is_replayed() {
            let (shared, key) = (Arc::downgrade(&cx.shared), self.0.key_in_leaf().clone());
            let keep = move |fact: String| {
                if let Some(shared) = shared.upgrade() {
                    shared.journal.table().add_fact(&key, &message, &fact);
                }
            };
            if let Some(fact) = Some(own_type()).filter(|fact| !fact.contains("dyn ")) {
                keep(fact);
            }
            failure.keep_facts_with(keep);
        }
        if journal.is_attached() {
            journal.flush(false);
        } else {
            // The steps beside it in a `join!` must not seem to come after its failure. In a stored run, they have begun
            // while its intent was being stored.
            yield_once().await;
        }
        failure
    }

    /// Returns once the end is stored. The caller must then give the result to its code at once.
    pub async fn stored(self) {
        let Self(mut effect) = self;
        let journal = effect.journal();
        if journal.is_attached() {
            effect.stored(false, Activity::Working, Activity::Idle).await;
        }
        if effect.lifetime == Lifetime::Work {
            // A branch that has lost a race in this tick would drop the result.
            if effect.cx.shared.is_beaten.load(Ordering::Relaxed) {
                yield_once().await;
            }
            journal.table().note_result_used(&effect.key);
        }
    }
}

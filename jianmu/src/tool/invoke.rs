//! Runs a tool call that the guards have let through. A leaf's call and a model's call both take this path.
//!
//! [`Invocation::run`] looks the call up in the journal, gets any approval, charges the budgets, records that the call
//! begins, tries it, passes its result through the hooks, and records how it ended.

use std::pin::Pin;

use serde_json::Value;
use tracing::Instrument;

use super::attempts::AttemptError;
use super::checked::CheckedCall;
use super::policies::Policies;
use super::policy::Verdict;
use super::{Tool, function::Traits, span};
use crate::budget::receipt::CallReceipts;
use crate::budget::{BudgetSpent, Budgets};
use crate::core::BoxError;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::failure::{Fatal, error_chain, stops_retries};
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::journal::effect::{Begun, Cleared, Effect, Found, Intent};
use crate::model::ToolCall;

/// Replaces the result if a hook fails, because the hook may have been there to remove a secret from it.
pub(crate) const WITHHELD: &str = "the call ran, but its result is withheld, because a hook failed";

/// Follows the error of a model's call whose finished steps are kept.
const PARTLY_DONE: &str = "(A part of this call's work was done before the error. If you make the same call with the \
    same arguments, that part is not done again.)";

/// One attempt at a call.
pub type Attempt<'a, V> = Pin<Box<dyn Future<Output = Result<V, BoxError>> + Send + 'a>>;

/// A call that is ready to run.
pub(crate) struct Invocation {
    /// The call, with the tool's own spelling of its name. It has a flaw only if the journal knows the call already.
    pub checked: CheckedCall,
    pub traits: Traits,
    /// The reason of the guard that asked for approval, if one did.
    pub ask: Option<String>,
    pub policies: Policies,
    pub budgets: Budgets,
    /// Whether the journal keeps the result for the next attempt, whose chat may lack the call.
    pub is_kept_for_new_chat: bool,
    /// The call's idempotency key, once the call has run, if it is kept in that way or is inside a saga step.
    pub idempotency_key: Option<String>,
}

/// What differs between a leaf's call, whose value is typed, and a model's call, whose value is text: how the tool is
/// called, and how its value is shown and stored.
pub(crate) trait CallAdapter: Sync {
    type Value: Send;

    fn attempt<'a>(&'a self, arguments: &'a Value, cx: &'a Ctx) -> Attempt<'a, Self::Value>;

    /// The value as hooks see it.
    fn text(&self, value: &Self::Value) -> Result<String, BoxError>;

    /// The value that a hook has changed to `text`.
    fn with_text(&self, value: Self::Value, text: String) -> Result<Self::Value, BoxError>;

    /// The result as it is recorded. `is_edited` says whether the host changed the arguments.
    fn finish(
        &self,
        result: Result<Self::Value, BoxError>,
        _invocation: &Invocation,
        _is_edited: bool,
    ) -> Result<Self::Value, BoxError> {
        result
    }

    /// The value as the journal stores it, or `None` if its type cannot be read back.
    fn encode(&self, value: &Self::Value) -> Option<serde_json::Result<Json>>;

    fn decode(&self, result: &Json) -> Result<Self::Value, BoxError>;
}

/// Who stores a call's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoredBy {
    /// The caller writes it to a key in the same tick, so the journal need not store it too.
    Caller,
    Journal,
}

/// How a call ended.
pub(crate) enum CallOutcome<V> {
    Succeeded(V),
    /// The result is that of the same call from earlier, or the host's about that call. The tool has not run again.
    TakenUp(V),
    Failed(BoxError),
    /// The tool ran, and then a hook failed.
    HookFailed {
        error: BoxError,
        has_succeeded: bool,
    },
    /// A guard or a budget kept the tool from running.
    Refused(BoxError),
    /// The host denied the approval.
    Denied(String),
    /// The tool timed out, panicked or lost its connection, and may have had its effect.
    CutOff(BoxError),
}

impl Traits {
    pub(crate) fn of(tool: &dyn Tool) -> Self {
        Self {
            approval: tool.needs_approval(),
            idempotent: tool.is_idempotent(),
            read_only: tool.is_read_only(),
            journaled: tool.is_journaled(),
        }
    }
}

pub(crate) fn denied_by_policy(reason: &str) -> String {
    format!("denied by policy: {reason}")
}

impl Traits {
    pub(super) fn safety(self) -> Safety {
        if self.idempotent || self.journaled { Safety::Idempotent } else { Safety::AtMostOnce }
    }
}

impl Invocation {
    pub fn call(&self) -> &ToolCall {
        &self.checked.call
    }

    pub fn needs_approval(&self) -> bool {
        self.traits.approval || self.ask.is_some()
    }

    fn needs_key(&self, cx: &Ctx) -> bool {
        self.is_kept_for_new_chat || cx.saga_step.is_some()
    }

    fn intent(&self) -> Intent<'_> {
        Intent {
            name: self.call().name(),
            details: self.call().arguments(),
            safety: self.traits.safety(),
            approval: self.needs_approval().then(|| self.ask.as_deref().unwrap_or_default()),
        }
    }

    /// Runs the call. Any approval is asked for at once, but the tool starts only when `may_start` is ready. If the host
    /// edits the arguments, the edited ones replace the call's.
    pub async fn run<F: CallAdapter>(
        &mut self,
        effect: Effect<'_>,
        may_start: impl Future<Output = ()>,
        adapter: &F,
        stored_by: StoredBy,
        cx: &Ctx,
    ) -> CallOutcome<F::Value> {
        let mut cleared = match self.wait_until_allowed(effect, adapter, cx).await {
            Ok(cleared) => cleared,
            Err(ending) => return ending,
        };
        may_start.await;
        let receipts = match self.charge_budgets(&mut cleared, cx).await {
            Ok(receipts) => receipts,
            Err(spent) => {
                cleared.refuse(&spent.to_string());
                return CallOutcome::Refused(spent.into());
            }
        };
        let is_edited = cleared.edited().is_some();
        let begun = cleared.begin(self.intent()).await;
        drop(receipts);
        self.idempotency_key = self.needs_key(cx).then(|| begun.idempotency_key());

        let call = self.call();
        cx.emit(|| EventKind::ToolStarted {
            call: call.id().to_owned(),
            tool: call.name().to_owned(),
            arguments: call.arguments().clone(),
        });
        let span = span::begin(call, cx);
        let result = self.try_until_done(&begun, adapter).instrument(span.clone()).await;
        let is_cut_off = matches!(result, Err(AttemptError::CutOff(_)));
        let result = result.map_err(AttemptError::into_error);
        span::end(&span, result.as_ref(), |value| adapter.text(value), cx);

        let has_succeeded = result.is_ok();
        let is_partly_done = !(has_succeeded || is_cut_off) && begun.keep_finished_steps();
        let ending = match self.through_hooks(result, adapter, &begun).await {
            Ok(result) => match adapter.finish(result, self, is_edited) {
                Ok(value) => CallOutcome::Succeeded(value),
                Err(error) if is_cut_off => CallOutcome::CutOff(error),
                Err(error) if is_partly_done => {
                    CallOutcome::Failed(format!("{error}\n{PARTLY_DONE}").into())
                }
                Err(error) => CallOutcome::Failed(error),
            },
            Err(error) => CallOutcome::HookFailed { error, has_succeeded },
        };
        let ran = if is_cut_off {
            ToolRun::CutOff
        } else if has_succeeded {
            ToolRun::Succeeded
        } else {
            ToolRun::Failed
        };
        self.record(begun, ran, ending, adapter, stored_by).await
    }

    /// Charges the call to the budgets, unless it has been charged before an interruption.
    async fn charge_budgets<'a>(
        &self,
        cleared: &mut Cleared<'_>,
        cx: &'a Ctx,
    ) -> Result<Option<CallReceipts<'a>>, BudgetSpent> {
        if self.budgets.0.is_empty() || cleared.is_repeat() {
            return Ok(None);
        }
        let stored = self.budgets.stored_receipts(cx).await;
        self.budgets.refresh(cx).await;
        // The charge and the intent must reach the same commit.
        cleared.wait_until_it_may_begin().await;
        self.budgets.take_tool_call(&stored, cx).map(Some)
    }

    /// Consults the journal and, if need be, the host. `Err` is the outcome of a call that is not to run: its result is
    /// recorded already, or it is refused.
    async fn wait_until_allowed<'a, F: CallAdapter>(
        &mut self,
        effect: Effect<'a>,
        adapter: &F,
        cx: &Ctx,
    ) -> Result<Cleared<'a>, CallOutcome<F::Value>> {
        let mut found = effect.look_up(self.intent()).await;
        loop {
            found = match found {
                Found::Cleared(cleared) => {
                    match cleared.edited().map(|edited| self.checked.edit(edited)) {
                        // A call that had begun carries on, whatever the check says of it now.
                        None => match self.checked.flaw.clone().filter(|_| !cleared.is_resumed()) {
                            Some(flaw) => return Err(CallOutcome::Failed(flaw.into())),
                            None => return Ok(cleared),
                        },
                        Some(Ok(())) => return self.check_edit(cleared, cx).await,
                        Some(Err(flaw)) => {
                            let why = format!("The edited arguments are refused: {flaw}");
                            cleared.refuse_edit(self.intent(), &why).await
                        }
                    }
                }
                Found::Succeeded(mut recorded) => {
                    let why = match adapter.decode(&recorded.result) {
                        Ok(mut value) => {
                            if recorded.is_from_host {
                                let is_edited = recorded
                                    .edited()
                                    .is_some_and(|it| self.checked.edit(it).is_ok());
                                value = adapter
                                    .finish(Ok(value), self, is_edited)
                                    .map_err(CallOutcome::Failed)?;
                                if let Some(Ok(finished)) = adapter.encode(&value) {
                                    recorded.result = finished;
                                }
                            }
                            let is_taken_up = recorded.is_of_earlier_call();
                            self.idempotency_key =
                                self.needs_key(cx).then(|| recorded.idempotency_key());
                            recorded.accept(self.call().name());
                            return Err(if is_taken_up {
                                CallOutcome::TakenUp(value)
                            } else {
                                CallOutcome::Succeeded(value)
                            });
                        }
                        Err(error) => format!("the result does not fit: {error}"),
                    };
                    recorded.doubt(self.intent(), &why).await
                }
                Found::Failed(error) => return Err(CallOutcome::Failed(error.into_error())),
                Found::Refused(reason) => return Err(CallOutcome::Refused(reason.into())),
                Found::Denied(reason) => {
                    emit_denied(self.call(), &reason, cx);
                    return Err(CallOutcome::Denied(format!(
                        "the host denied this call: {reason}"
                    )));
                }
            };
        }
    }

    /// Shows the guards the arguments that the host has put in place of the call's.
    async fn check_edit<'a, V>(
        &self,
        cleared: Cleared<'a>,
        cx: &Ctx,
    ) -> Result<Cleared<'a>, CallOutcome<V>> {
        cleared.accept_edit(self.call().arguments().clone());
        let Verdict::Deny(reason) = self.policies.verdict(self.call(), cx).await else {
            return Ok(cleared);
        };
        let reason = denied_by_policy(&reason);
        cleared.refuse(&reason);
        Err(CallOutcome::Refused(reason.into()))
    }

    /// The result as the hooks leave it, or a hook's own error.
    async fn through_hooks<F: CallAdapter>(
        &self,
        result: Result<F::Value, BoxError>,
        adapter: &F,
        begun: &Begun<'_>,
    ) -> Result<Result<F::Value, BoxError>, BoxError> {
        if !self.policies.has_hooks() {
            return Ok(result);
        }
        let original = match &result {
            Ok(value) => adapter.text(value).map_err(|error| error.to_string()),
            Err(error) => Err(error_chain(&**error)),
        };
        let mut text = original.clone();
        self.policies.after(self.call(), &mut text, &begun.inside()).await?;
        Ok(match (result, text) {
            (result, text) if text == original => result,
            (Ok(value), Ok(text)) => adapter.with_text(value, text),
            (Err(error), Err(text)) if stops_retries(&*error) => Err(Fatal::new(text).into()),
            (_, Ok(text) | Err(text)) => Err(text.into()),
        })
    }

    /// Records how the call ended, and waits until that is stored.
    async fn record<F: CallAdapter>(
        &self,
        begun: Begun<'_>,
        ran: ToolRun,
        ending: CallOutcome<F::Value>,
        adapter: &F,
        stored_by: StoredBy,
    ) -> CallOutcome<F::Value> {
        let (mut message, is_fatal) = match &ending {
            CallOutcome::Failed(error) | CallOutcome::CutOff(error) => {
                (error_chain(&**error), stops_retries(&**error))
            }
            CallOutcome::HookFailed { .. } => (WITHHELD.to_owned(), true),
            _ => (String::new(), false),
        };
        let is_models_call = begun.is_work_of_its_own();
        if !is_models_call {
            self.policies.cap(&mut message);
        }
        let is_kept = self.is_kept_for_new_chat && matches!(ran, ToolRun::Succeeded);
        let ended = match (&ending, ran) {
            (_, ToolRun::CutOff) => begun.cut_off(message, is_fatal),
            _ if stored_by == StoredBy::Caller && !is_kept => {
                begun.hand_over();
                return ending;
            }
            (CallOutcome::Succeeded(value), _) => match adapter.encode(value) {
                Some(encoded) => match begun.succeed(self.call().name(), || encoded) {
                    Ok(ended) => ended,
                    Err(error) => return CallOutcome::Failed(error.into()),
                },
                // Such a value is kept by its key alone, which is written in this same tick.
                None => {
                    drop(begun.succeed_unreadably("its result is not `Deserialize`".to_owned()));
                    return ending;
                }
            },
            // The effect has happened, so another attempt must not take this for a failure.
            (_, ToolRun::Succeeded) if !is_models_call || self.is_kept_for_new_chat => {
                begun.succeed_unreadably(message)
            }
            (CallOutcome::Failed(error), _) => begun.fail(message, Some(&**error), is_fatal),
            _ => begun.fail(message, None, is_fatal),
        };
        if stored_by == StoredBy::Journal {
            ended.stored().await;
        }
        ending
    }
}

/// What the tool itself did, whatever the hooks made of that.
#[derive(Clone, Copy)]
enum ToolRun {
    Succeeded,
    Failed,
    CutOff,
}

pub(super) fn emit_denied(call: &ToolCall, reason: &str, cx: &Ctx) {
    cx.emit(|| EventKind::ToolDenied {
        call: call.id().to_owned(),
        tool: call.name().to_owned(),
        reason: reason.to_owned(),
    });
}

pub(crate) fn emit_finished(call: &ToolCall, result: &str, is_error: bool, cx: &Ctx) {
    cx.emit(|| EventKind::ToolFinished {
        call: call.id().to_owned(),
        tool: call.name().to_owned(),
        result: result.to_owned(),
        is_error,
    });
}

//! The one pipeline of a call that the guards have let through, whether a leaf or a model makes it: journal,
//! approval, budget, attempts, hooks, and the record of its end.

use std::pin::Pin;

use serde_json::Value;
use tracing::Instrument;

use super::attempts::Fault;
use super::checked::Checked;
use super::policy::Verdict;
use super::rules::Rules;
use super::{Tool, function::Traits, span};
use crate::budget::Budgets;
use crate::core::BoxError;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::failure::{Fatal, error_chain, stops_retries};
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::journal::effect::{Begun, Cleared, Effect, Found, Intent};
use crate::model::ToolCall;

/// What stands for a result if a hook fails, since the hook may have been there to take something out of it.
pub(crate) const WITHHELD: &str = "the call ran, but its result is withheld, because a hook failed";

/// One attempt at a call.
pub type Attempt<'a, V> = Pin<Box<dyn Future<Output = Result<V, BoxError>> + Send + 'a>>;

/// A call that is ready to go.
pub(crate) struct Invocation {
    /// It has the tool's own spelling of its name, and a flaw only if the journal knows the call already.
    pub checked: Checked,
    pub traits: Traits,
    /// If a guard asked for approval: why.
    pub ask: Option<String>,
    pub rules: Rules,
    pub budgets: Budgets,
}

/// How a tool is called, and the forms that its value takes: typed for a leaf, and as text for a model.
pub(crate) trait Form: Sync {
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

    /// Gives `None` for a type that cannot be read back.
    fn encode(&self, value: &Self::Value) -> Option<serde_json::Result<Json>>;

    fn decode(&self, result: &Json) -> Result<Self::Value, BoxError>;
}

/// Who keeps a call's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keeper {
    /// The caller writes it to a key in the same tick, so the journal need not store it too.
    Caller,
    Journal,
}

/// How a call ended.
pub(crate) enum Ending<V> {
    Succeeded(V),
    /// It has the result that the host gave for the same call, which had been interrupted.
    TakenUp(V),
    Failed(BoxError),
    /// It ran, and then a hook failed.
    HookFailed {
        error: BoxError,
        has_succeeded: bool,
    },
    /// A guard or a budget kept it from running.
    Refused(BoxError),
    Denied(String),
    /// It timed out, panicked or lost its connection, and may have had its effect.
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

    fn intent(&self) -> Intent<'_> {
        Intent {
            name: self.call().name(),
            details: self.call().arguments(),
            safety: self.traits.safety(),
            approval: self.needs_approval().then(|| self.ask.as_deref().unwrap_or_default()),
        }
    }

    /// Gets any approval at once, and runs when `turn` has come. Edited arguments replace the call's.
    pub async fn run<F: Form>(
        &mut self,
        effect: Effect<'_>,
        turn: impl Future<Output = ()>,
        form: &F,
        keeper: Keeper,
        cx: &Ctx,
    ) -> Ending<F::Value> {
        let cleared = match self.get_clearance(effect, form, cx).await {
            Ok(cleared) => cleared,
            Err(ending) => return ending,
        };
        turn.await;
        if !cleared.is_resumed() {
            self.budgets.refresh(cx).await;
            if let Err(spent) = self.budgets.take_tool_call(cx) {
                cleared.refuse(&spent.to_string());
                return Ending::Refused(spent.into());
            }
        }
        let is_edited = cleared.edited().is_some();
        let begun = cleared.begin(self.intent()).await;

        let call = self.call();
        cx.emit(|| EventKind::ToolStarted {
            call: call.id().to_owned(),
            tool: call.name().to_owned(),
            arguments: call.arguments().clone(),
        });
        let span = span::begin(call, cx);
        let result = self.try_until_done(&begun, form).instrument(span.clone()).await;
        let is_cut_off = matches!(result, Err(Fault::CutOff(_)));
        let result = result.map_err(Fault::into_error);
        span::end(&span, result.as_ref(), |value| form.text(value), cx);

        let has_succeeded = result.is_ok();
        let ending = match self.through_hooks(result, form, &begun).await {
            Ok(result) => match form.finish(result, self, is_edited) {
                Ok(value) => Ending::Succeeded(value),
                Err(error) if is_cut_off => Ending::CutOff(error),
                Err(error) => Ending::Failed(error),
            },
            Err(error) => Ending::HookFailed { error, has_succeeded },
        };
        let ran = if is_cut_off {
            Ran::InPart
        } else if has_succeeded {
            Ran::Well
        } else {
            Ran::Badly
        };
        self.record(begun, ran, ending, form, keeper).await
    }

    /// Consults the journal and, if need be, the host. Gives how the call ends, unless it is to run.
    async fn get_clearance<'a, F: Form>(
        &mut self,
        effect: Effect<'a>,
        form: &F,
        cx: &Ctx,
    ) -> Result<Cleared<'a>, Ending<F::Value>> {
        let mut found = effect.look_up(self.intent()).await;
        loop {
            found = match found {
                Found::Cleared(cleared) => {
                    match cleared.edited().map(|edited| self.checked.edit(edited)) {
                        // A call that had begun carries on, whatever the check says of it now.
                        None => match self.checked.flaw.clone().filter(|_| !cleared.is_resumed()) {
                            Some(flaw) => return Err(Ending::Failed(flaw.into())),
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
                    let why = match form.decode(&recorded.result) {
                        Ok(mut value) => {
                            if recorded.is_from_host {
                                value =
                                    form.finish(Ok(value), self, false).map_err(Ending::Failed)?;
                                if let Some(Ok(finished)) = form.encode(&value) {
                                    recorded.result = finished;
                                }
                            }
                            let is_taken_up = recorded.is_of_earlier_call();
                            recorded.accept(self.call().name());
                            return Err(if is_taken_up {
                                Ending::TakenUp(value)
                            } else {
                                Ending::Succeeded(value)
                            });
                        }
                        Err(error) => format!("the result does not fit: {error}"),
                    };
                    recorded.doubt(self.intent(), &why).await
                }
                Found::Failed(error) => return Err(Ending::Failed(error.into_error())),
                Found::Refused(reason) => return Err(Ending::Refused(reason.into())),
                Found::Denied(reason) => {
                    emit_denied(self.call(), &reason, cx);
                    return Err(Ending::Denied(format!("the host denied this call: {reason}")));
                }
            };
        }
    }

    /// Shows the guards the arguments that the host has put in place of the call's.
    async fn check_edit<'a, V>(
        &self,
        cleared: Cleared<'a>,
        cx: &Ctx,
    ) -> Result<Cleared<'a>, Ending<V>> {
        cleared.accept_edit(self.call().arguments().clone());
        let Verdict::Deny(reason) = self.rules.verdict(self.call(), cx).await else {
            return Ok(cleared);
        };
        let reason = denied_by_policy(&reason);
        cleared.refuse(&reason);
        Err(Ending::Refused(reason.into()))
    }

    /// The result as the hooks leave it, or a hook's own error.
    async fn through_hooks<F: Form>(
        &self,
        result: Result<F::Value, BoxError>,
        form: &F,
        begun: &Begun<'_>,
    ) -> Result<Result<F::Value, BoxError>, BoxError> {
        if !self.rules.has_hooks() {
            return Ok(result);
        }
        let original = match &result {
            Ok(value) => form.text(value).map_err(|error| error.to_string()),
            Err(error) => Err(error_chain(&**error)),
        };
        let mut text = original.clone();
        self.rules.after(self.call(), &mut text, &begun.inside()).await?;
        Ok(match (result, text) {
            (result, text) if text == original => result,
            (Ok(value), Ok(text)) => form.with_text(value, text),
            (Err(error), Err(text)) if stops_retries(&*error) => Err(Fatal::new(text).into()),
            (_, Ok(text) | Err(text)) => Err(text.into()),
        })
    }

    /// Records how the call ended, and waits until that is stored.
    async fn record<F: Form>(
        &self,
        begun: Begun<'_>,
        ran: Ran,
        ending: Ending<F::Value>,
        form: &F,
        keeper: Keeper,
    ) -> Ending<F::Value> {
        let (mut message, is_fatal) = match &ending {
            Ending::Failed(error) | Ending::CutOff(error) => {
                (error_chain(&**error), stops_retries(&**error))
            }
            Ending::HookFailed { .. } => (WITHHELD.to_owned(), true),
            _ => (String::new(), false),
        };
        let is_models_call = begun.is_work_of_its_own();
        if !is_models_call {
            self.rules.cap(&mut message);
        }
        let ended = match (&ending, ran) {
            (_, Ran::InPart) => begun.cut_off(message),
            _ if keeper == Keeper::Caller => {
                begun.hand_over();
                return ending;
            }
            (Ending::Succeeded(value), _) => match form.encode(value) {
                Some(encoded) => match begun.succeed(self.call().name(), || encoded) {
                    Ok(ended) => ended,
                    Err(error) => return Ending::Failed(error.into()),
                },
                // Such a value is kept by its key alone, which is written in this same tick.
                None => {
                    drop(begun.succeed_unreadably("its result is not `Deserialize`".to_owned()));
                    return ending;
                }
            },
            // The effect has happened, so another attempt must not take this for a failure.
            (_, Ran::Well) if !is_models_call => begun.succeed_unreadably(message),
            (Ending::Failed(error), _) => begun.fail(message, Some(&**error), is_fatal),
            _ => begun.fail(message, None, is_fatal),
        };
        if keeper == Keeper::Journal {
            ended.stored().await;
        }
        ending
    }
}

/// What the tool itself did, whatever the hooks made of that.
#[derive(Clone, Copy)]
enum Ran {
    Well,
    Badly,
    /// It was cut off.
    InPart,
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

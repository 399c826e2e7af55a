//! One call from a model. Whatever goes wrong becomes a result that the model can read.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;

use serde_json::Value;

use super::config::Agent;
use super::error::AgentError;
use crate::core::BoxError;
use crate::core::encoding::json::Json;
use crate::core::failure::error_chain;
use crate::journal::call_identity::CallIdentity;
use crate::journal::ctx::Ctx;
use crate::model::{CallEnding, Message, ToolCall};
use crate::tool::checked::CheckedCall;
use crate::tool::invoke::{
    Attempt, CallAdapter, CallOutcome, Invocation, StoredBy, WITHHELD, emit_finished,
};
use crate::tool::policies::Policies;
use crate::tool::{Next, Tool, ToolOutput};

const TAKEN_UP: &str = "(This is the result of the same call from before. It has not run again.)";

/// Why a call has no result.
#[derive(Clone)]
pub(super) struct NoResult {
    text: String,
    ending: Option<CallEnding>,
}

impl NoResult {
    pub fn error(text: String) -> Self {
        Self { text, ending: None }
    }

    pub fn refused(text: String) -> Self {
        Self { text, ending: Some(CallEnding::Refused) }
    }
}

/// A call that the hooks and guards have seen. It is ready to run, or has been refused.
pub(super) struct PlannedCall {
    /// The position of the call in the reply.
    pub index: usize,
    /// The name of the call in the journal.
    pub effect_name: String,
    /// Whether the call may run at the same time as the calls next to it.
    pub is_parallel: bool,
    /// Whether the call is polled before it may start, to ask for its approval or to be replayed.
    pub starts_early: bool,
    /// Whether the journal has the call from before a resume. The guards are not asked again then.
    pub is_known: bool,
    pub is_handoff: bool,
    pub call: ToolCall,
    pub policies: Policies,
    /// The agent, for a tool that may run nodes of its own.
    pub caller: Option<Agent>,
    pub work: Result<(Arc<dyn Tool>, Invocation), NoResult>,
}

/// The result of a call, and what it means for the turn.
pub(super) struct FinishedCall {
    pub result: Message,
    /// The tool, if it is not read-only and the call succeeded.
    pub effect_of: Option<Arc<dyn Tool>>,
    /// The call, if it has got the result of the same call from before.
    pub taken_up: Option<ToolCall>,
    /// The idempotency key of a call that has had an effect, if a saga may undo it, or the journal keeps it for a new chat.
    pub idempotency_key: Option<String>,
    /// The team member that the call has handed the chat to, if it was a handoff.
    pub handoff: Option<Value>,
    pub next: Next,
    pub failure: Option<AgentError>,
}

/// Calls a tool for a model, which reads the result as text and files.
struct ModelAdapter(Arc<dyn Tool>);

impl CallAdapter for ModelAdapter {
    type Value = ToolOutput;

    fn attempt<'a>(&'a self, arguments: &'a Value, cx: &'a Ctx) -> Attempt<'a, ToolOutput> {
        self.0.call_with_files(arguments, cx)
    }

    fn text(&self, output: &ToolOutput) -> Result<String, BoxError> {
        Ok(output.text().to_owned())
    }

    fn with_text(&self, output: ToolOutput, text: String) -> Result<ToolOutput, BoxError> {
        Ok(output.with_text(text))
    }

    fn finish(
        &self,
        result: Result<ToolOutput, BoxError>,
        invocation: &Invocation,
        is_edited: bool,
    ) -> Result<ToolOutput, BoxError> {
        let finish = |mut text: String| {
            invocation.policies.cap(&mut text);
            if is_edited {
                let arguments = invocation.call().arguments();
                text.push_str(&format!("\n(The host changed the arguments to {arguments}.)"));
            }
            text
        };
        match result.map(ToolOutput::split) {
            Ok((text, files)) => Ok(files.with_text(finish(text))),
            Err(error) => Err(finish(error_chain(&*error)).into()),
        }
    }

    fn encode(&self, output: &ToolOutput) -> Option<serde_json::Result<Json>> {
        Some(Json::of(output))
    }

    fn decode(&self, result: &Json) -> Result<ToolOutput, BoxError> {
        Ok(result.decode().unwrap_or_else(|_| ToolOutput::new(result.text())))
    }
}

/// The idempotency keys of the finished calls that a model's chat holds, for the tool that the model is calling.
#[cfg_attr(not(feature = "swarm"), allow(dead_code))]
pub(crate) struct HeldCalls(pub Arc<[String]>);

impl PlannedCall {
    /// If the turn can get another attempt, `held_calls` has the idempotency keys of the kept calls that its chat holds.
    pub async fn run(
        self,
        permit: StartPermit,
        stored_by: StoredBy,
        held_calls: Option<Arc<[String]>>,
        mut cx: Ctx,
    ) -> FinishedCall {
        let Self { effect_name, call, policies, caller, work, is_handoff, .. } = self;
        cx.inherited.extend(caller.map(|agent| Arc::new(agent) as _));
        cx.inherited.extend(held_calls.clone().map(|keys| Arc::new(HeldCalls(keys)) as _));
        let (tool, mut invocation) = match work {
            Ok(work) => work,
            Err(mut refusal) => {
                policies.cap(&mut refusal.text);
                return finished(&call, Err(refusal), &policies, &cx);
            }
        };
        let is_read_only = invocation.traits.read_only;
        let may_lose_chat = stored_by == StoredBy::Journal || held_calls.is_some();
        invocation.is_kept_for_new_chat = may_lose_chat && !is_read_only;
        let identity = (!is_read_only).then(|| identity_of(&tool, &invocation.checked));
        let effect = cx
            .effect_of_call(&effect_name, invocation.checked.loose_digest, is_read_only)
            .also_spelled(invocation.checked.digest)
            .identified_by(identity.as_ref())
            .sent_again_if(invocation.traits.idempotent)
            .in_private_chat(
                invocation.is_kept_for_new_chat,
                held_calls.as_deref().unwrap_or_default(),
            );
        let adapter = ModelAdapter(tool);
        let ending = invocation.run(effect, permit.wait(), &adapter, stored_by, &cx).await;
        // A result that can end the turn must not overtake the calls before it.
        if policies.is_judged(invocation.call()) {
            permit.wait().await;
        }

        let has_succeeded = matches!(
            ending,
            CallOutcome::Succeeded(_)
                | CallOutcome::TakenUp(_)
                | CallOutcome::HookFailed { has_succeeded: true, .. }
        );
        let no_result = |ending, mut text| {
            policies.cap(&mut text);
            Err(NoResult { text, ending: Some(ending) })
        };
        let mut failure = None;
        let is_taken_up = matches!(ending, CallOutcome::TakenUp(_));
        let result = match ending {
            CallOutcome::Succeeded(output) | CallOutcome::TakenUp(output) => Ok(output),
            CallOutcome::Failed(error) => Err(NoResult::error(error.to_string())),
            CallOutcome::HookFailed { error, .. } => {
                failure = Some(AgentError::Hook(error));
                Err(NoResult::error(WITHHELD.to_owned()))
            }
            CallOutcome::Refused(reason) => no_result(CallEnding::Refused, reason.to_string()),
            CallOutcome::Denied(reason) => no_result(CallEnding::Denied, reason),
            CallOutcome::CutOff(error) => {
                Err(NoResult { text: error.to_string(), ending: Some(CallEnding::Unknown) })
            }
        };
        let has_effect = has_succeeded && !is_read_only;
        let mut finished = finished(invocation.call(), result, &policies, &cx);
        // The note is for the model alone, so result policies and listeners do not get it.
        if is_taken_up {
            let text = format!("{}\n{TAKEN_UP}", finished.result.text());
            finished.result = finished.result.with_text(text);
        }
        FinishedCall {
            effect_of: has_effect.then_some(adapter.0),
            taken_up: is_taken_up.then_some(call),
            idempotency_key: invocation.idempotency_key.take().filter(|_| has_effect),
            handoff: (has_succeeded && is_handoff)
                .then(|| invocation.call().arguments()["to"].clone()),
            failure,
            ..finished
        }
    }
}

fn identity_of(tool: &Arc<dyn Tool>, call: &CheckedCall) -> CallIdentity {
    let binding = tool.__binding();
    let object: Weak<dyn Tool> = Arc::downgrade(tool);
    CallIdentity {
        name: tool.spec().name().into(),
        arguments: call.exact_digest,
        bound_values: binding.values,
        function: binding.function,
        tool: Some(object),
    }
}

/// The batch's permission for a call to start. It needs no waker, because the batch polls the call right after it
/// has given the permit.
#[derive(Clone, Default)]
pub(super) struct StartPermit(Arc<AtomicBool>);

impl StartPermit {
    pub fn give(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_given(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    async fn wait(&self) {
        std::future::poll_fn(|_| if self.is_given() { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }
}

fn finished(
    call: &ToolCall,
    result: Result<ToolOutput, NoResult>,
    policies: &Policies,
    cx: &Ctx,
) -> FinishedCall {
    let result = match result {
        Ok(output) => output.into_message(call),
        Err(NoResult { text, ending }) => {
            Message::tool_error(call, format!("Error: {text}")).with_ending(ending)
        }
    };
    let next = policies.judge(call, &result);
    let result = match policies.format(call, &result) {
        None => result,
        Some(text) if result.is_error() => {
            Message::tool_error(call, text).with_ending(result.ending())
        }
        Some(text) => ToolOutput::beside_files_of(&result, text).into_message(call),
    };
    emit_finished(call, result.text(), result.is_error(), cx);
    FinishedCall {
        result,
        effect_of: None,
        taken_up: None,
        idempotency_key: None,
        handoff: None,
        next,
        failure: None,
    }
}

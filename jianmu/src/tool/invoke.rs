//! Running one call. Whatever goes wrong becomes a result that the model can read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use serde_json::Value;

use super::{Tool, ToolSet};
use crate::engine::ctx::Ctx;
use crate::engine::durable::codec::digest;
use crate::engine::event::EventKind;
use crate::engine::failure::error_chain;
use crate::engine::journal::effect::{Effect, Intent, Safety, Start};
use crate::engine::unwind::panic_message;
use crate::model::{Message, ToolCall};

/// Takes the call through approval and the journal, as `effect`. The caller records the result.
pub(crate) async fn invoke(tools: &ToolSet, call: &ToolCall, effect: &mut Effect<'_>) -> Message {
    let (id, name, cx) = (|| call.id().to_owned(), || call.name().to_owned(), effect.inside());
    let started = |arguments: &Value| {
        cx.emit(|| EventKind::ToolStarted {
            call: id(),
            tool: name(),
            arguments: arguments.clone(),
        })
    };
    let result = match (tools.get(call.name()), call.malformed()) {
        (None, _) => Err(unknown(tools, call)),
        (_, Some(flaw)) => Err(flaw.to_owned()),
        (Some(tool), None) => {
            let safety = if tool.is_idempotent() { Safety::Idempotent } else { Safety::AtMostOnce };
            let approval = tool.needs_approval().then_some("");
            match effect
                .start(Intent {
                    name: tool.spec().name(),
                    details: call.arguments(),
                    safety,
                    approval,
                })
                .await
            {
                Start::Run(None) => {
                    started(call.arguments());
                    contained(&**tool, call.arguments(), &cx).await
                }
                Start::Run(Some(edited)) => {
                    started(&edited);
                    let told =
                        |text| format!("{text}\n(The host changed the arguments to {edited}.)");
                    contained(&**tool, &edited, &cx).await.map(told).map_err(told)
                }
                Start::Done(result) => {
                    Ok(serde_json::from_str(result.get())
                        .unwrap_or_else(|_| result.get().to_owned()))
                }
                Start::Failed(error) => Err(error),
                Start::Denied(reason) => Err(format!("the host denied this call: {reason}")),
            }
        }
    };
    let message = match result {
        Ok(text) => Message::tool_result(call, text),
        Err(error) => Message::tool_error(call, format!("Error: {error}")),
    };
    cx.emit(|| EventKind::ToolFinished {
        call: id(),
        tool: name(),
        result: message.text().to_owned(),
        is_error: message.is_error(),
    });
    message
}

/// What an approval is bound to.
pub(crate) fn call_digest(call: &ToolCall, cx: &Ctx) -> Option<u64> {
    cx.run_id().map(|_| digest([call.name().as_bytes(), call.arguments().to_string().as_bytes()]))
}

fn unknown(tools: &ToolSet, call: &ToolCall) -> String {
    let names: Vec<_> = tools.specs().iter().map(|spec| spec.name()).collect();
    let known = if names.is_empty() {
        "there are none".to_owned()
    } else {
        format!("the tools are: {}", names.join(", "))
    };
    format!("there is no tool named `{}`; {known}", call.name())
}

/// Calls the tool, and turns its panic into an error.
async fn contained(tool: &dyn Tool, arguments: &Value, cx: &Ctx) -> Result<String, String> {
    let mut calling = std::pin::pin!(async { tool.call(arguments, cx).await });
    std::future::poll_fn(|task| {
        match catch_unwind(AssertUnwindSafe(|| calling.as_mut().poll(task))) {
            Ok(poll) => poll.map_err(|error| error_chain(&*error)),
            Err(panic) => {
                Poll::Ready(Err(format!("the tool panicked: {}", panic_message(&*panic))))
            }
        }
    })
    .await
}

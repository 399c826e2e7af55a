//! Running one call. Whatever goes wrong becomes a result that the model can read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use super::{Tool, ToolSet};
use crate::engine::ctx::Ctx;
use crate::engine::event::EventKind;
use crate::engine::failure::error_chain;
use crate::engine::unwind::panic_message;
use crate::model::{Message, ToolCall};

pub(crate) async fn invoke(tools: &ToolSet, call: &ToolCall, cx: &Ctx) -> Message {
    let (id, name) = (|| call.id().to_owned(), || call.name().to_owned());
    cx.emit(|| EventKind::ToolStarted {
        call: id(),
        tool: name(),
        arguments: call.arguments().clone(),
    });
    let result = match (tools.get(call.name()), call.malformed()) {
        (None, _) => Err(unknown(tools, call)),
        (_, Some(flaw)) => Err(flaw.to_owned()),
        (Some(tool), None) if tool.needs_approval() => {
            Err("this tool needs approval, and was not run".into())
        }
        (Some(tool), None) => contained(&**tool, call, cx).await,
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
async fn contained(tool: &dyn Tool, call: &ToolCall, cx: &Ctx) -> Result<String, String> {
    let mut calling = std::pin::pin!(async { tool.call(call.arguments(), cx).await });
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

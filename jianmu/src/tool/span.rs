//! A tool call's span, in the names of OpenTelemetry's GenAI conventions.

use tracing::Span;
use tracing::field::Empty;

use crate::core::BoxError;
use crate::core::failure::error_chain;
use crate::journal::ctx::Ctx;
use crate::model::ToolCall;
use crate::tick::watch::spans::record_error;

/// Turns a tool's value into the text that the model, the hooks and the listeners see.
pub type ToText<V> = fn(&V) -> Result<String, BoxError>;

pub(super) fn begin(call: &ToolCall, cx: &Ctx) -> Span {
    tracing::info_span!(
        target: "jianmu",
        "execute_tool",
        otel.name = format!("execute_tool {}", call.name()),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.name(),
        "gen_ai.tool.type" = "function",
        gen_ai.tool.call.id = call.id(),
        gen_ai.tool.call.arguments = cx.shared.traces_content().then(|| call.arguments().to_string()),
        gen_ai.tool.call.result = Empty,
        jianmu.node.path = cx.path(),
        "error.type" = Empty,
        otel.status_code = Empty,
        otel.status_description = Empty,
    )
}

pub(super) fn end<V>(
    span: &Span,
    result: Result<&V, &BoxError>,
    text: impl FnOnce(&V) -> Result<String, BoxError>,
    cx: &Ctx,
) {
    let has_content = !span.is_disabled() && cx.shared.traces_content();
    match result {
        Ok(value) if has_content => {
            span.record("gen_ai.tool.call.result", text(value).ok());
        }
        Ok(_) => {}
        Err(error) => {
            record_error(span, "tool_error", has_content.then(|| error_chain(&**error)).as_deref());
        }
    }
}

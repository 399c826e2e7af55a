//! A model call's span, in the names of OpenTelemetry's GenAI conventions.

use serde_json::{Value, json};
use tracing::Span;
use tracing::field::Empty;

use super::attempts::usage_of;
use super::{Message, ModelError, ModelErrorKind, ModelRequest, Provider, Reply, Role};
use crate::tick::watch::spans::record_error;

pub(super) struct CallSpan {
    pub span: Span,
    has_content: bool,
}

impl CallSpan {
    pub fn new(
        provider: &dyn Provider,
        request: &ModelRequest<'_>,
        wants_content: impl FnOnce() -> bool,
    ) -> Self {
        let settings = request.settings();
        let span = tracing::info_span!(
            target: "jianmu",
            "chat",
            otel.name = format!("chat {}", provider.name()),
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider.protocol(),
            gen_ai.request.model = provider.name(),
            gen_ai.request.temperature = settings.get_temperature(),
            gen_ai.request.top_p = settings.get_top_p(),
            gen_ai.request.max_tokens = settings.get_max_tokens().map(i64::from),
            "gen_ai.output.type" = request.output_schema().map(|_| "json"),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            gen_ai.usage.reasoning.output_tokens = Empty,
            gen_ai.response.model = Empty,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.system_instructions = Empty,
            gen_ai.input.messages = Empty,
            gen_ai.output.messages = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        );
        let has_content = !span.is_disabled() && wants_content();
        if has_content {
            let instructions = request.instructions().map(|it| json!([text(it)]).to_string());
            let messages = Value::from_iter(request.messages().iter().map(message));
            span.record("gen_ai.system_instructions", instructions);
            span.record("gen_ai.input.messages", messages.to_string());
        }
        Self { span, has_content }
    }

    pub fn end(self, result: &Result<Reply, ModelError>) {
        let Self { span, has_content } = self;
        if span.is_disabled() {
            return;
        }
        // OpenTelemetry has no unsigned integers, and would show one as text.
        let count = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX);
        if let Some(usage) = usage_of(result) {
            span.record("gen_ai.usage.input_tokens", count(usage.input()));
            span.record("gen_ai.usage.output_tokens", count(usage.output()));
            // Servers leave out what is zero, so zero cannot be told from unknown.
            for (name, tokens) in [
                ("gen_ai.usage.cache_read.input_tokens", usage.cached()),
                ("gen_ai.usage.cache_creation.input_tokens", usage.cache_written()),
                ("gen_ai.usage.reasoning.output_tokens", usage.reasoning()),
            ] {
                span.record(name, (tokens > 0).then(|| count(tokens)));
            }
        }
        span.record("gen_ai.response.model", result.as_ref().ok().and_then(Reply::model));
        // `tracing` has no lists, so this one is JSON.
        span.record("gen_ai.response.finish_reasons", json!([finish_reason(result)]).to_string());
        match result {
            Ok(reply) if has_content => {
                let mut output = message(reply.message());
                output["finish_reason"] = finish_reason(result).into();
                span.record("gen_ai.output.messages", json!([output]).to_string());
            }
            Ok(_) => {}
            Err(error) => {
                record_error(
                    &span,
                    error.kind(),
                    has_content.then(|| error.to_string()).as_deref(),
                );
            }
        }
    }
}

/// Why the reply ended, in the conventions' words.
fn finish_reason(result: &Result<Reply, ModelError>) -> &'static str {
    match result.as_ref().map_err(ModelError::kind) {
        Ok(reply) if reply.message().tool_calls().is_empty() => "stop",
        Ok(_) => "tool_call",
        Err(ModelErrorKind::Empty) => "stop",
        Err(ModelErrorKind::Truncated) => "length",
        Err(ModelErrorKind::Refused) => "content_filter",
        Err(_) => "error",
    }
}

fn text(content: &str) -> Value {
    json!({ "type": "text", "content": content })
}

fn message(message: &Message) -> Value {
    let body = match message.role() {
        Role::Tool => Some(
            json!({ "type": "tool_call_response", "id": message.call_id(), "response": message.text() }),
        ),
        _ => Some(message.text()).filter(|it| !it.is_empty()).map(text),
    };
    let calls = message.tool_calls().iter().map(|call| {
        json!({ "type": "tool_call", "id": call.id(), "name": call.name(), "arguments": call.arguments() })
    });
    json!({ "role": message.role(), "parts": Value::from_iter(body.into_iter().chain(calls)) })
}

//! AG-UI 1.0. One of its runs lasts until a turn ends, or until the turn waits for the caller's answer.

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Service;
use super::client::{End, Update};
use super::follow::Start;
use super::input::{self, ClientAnswer, MessagePart};
use super::routes::{self, Protocol};
use super::thread::Thread;
use super::transcript::{Call, CallId, CallResult, CallerRequest, Item, Reply, reply_id};
use crate::core::event::TurnEnding;
use crate::core::request::{Request, RequestKind};
use crate::model::Message;
use crate::serve::guard::Caller;
use crate::serve::limits::check_name;
use crate::serve::refusal::Refusal;

pub(super) fn routes<S>(service: Arc<Service>) -> Router<S> {
    routes::of_thread::<AgUi>().route("/", post(run)).with_state(service)
}

/// Its `state`, `tools`, `context` and earlier messages are only the client's claims, and are not read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunInput {
    thread_id: String,
    run_id: String,
    messages: Vec<InputMessage>,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
struct InputMessage {
    id: Option<String>,
    role: String,
    content: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    payload: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

#[derive(Deserialize)]
struct ContentPart {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    source: Option<FileSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileSource {
    #[serde(rename = "type")]
    kind: String,
    value: String,
    mime_type: Option<String>,
}

impl InputMessage {
    fn into_message(self) -> Result<Message, Refusal> {
        let content = self.content.as_deref().map_or("null", RawValue::get);
        let piece = |ContentPart { kind, text, source }| match source {
            Some(FileSource { kind, value, mime_type: Some(media_type) }) if kind == "data" => {
                MessagePart::File { url: format!("data:{media_type};base64,{value}"), name: None }
            }
            None if kind == "text" => MessagePart::Text(text.unwrap_or_default()),
            other => MessagePart::File {
                url: other.map(|source| source.value).unwrap_or_default(),
                name: None,
            },
        };
        let pieces = if content.starts_with('[') {
            serde_json::from_str::<Vec<_>>(content)
                .map(|parts| parts.into_iter().map(piece).collect())
        } else {
            serde_json::from_str(content).map(|text| vec![MessagePart::Text(text)])
        };
        let unfit =
            |_| Refusal::bad("the `content` of a user's message is a string, or a list of parts");
        input::message(self.id, pieces.map_err(unfit)?)
    }
}

async fn run(
    State(service): State<Arc<Service>>,
    Extension(Caller(caller)): Extension<Caller>,
    input: Result<Json<RunInput>, JsonRejection>,
) -> Response {
    let work = async {
        let Json(RunInput { thread_id, run_id, mut messages, resume }) = input?;
        check_name("a run's id", &run_id)?;
        let thread = Thread::new(service.clone(), caller, &thread_id)?;
        let message =
            messages.pop().filter(|last| last.role == "user").map(InputMessage::into_message);
        let response = |Resume { interrupt_id, status, payload }| input::Response {
            request: interrupt_id,
            given: match status {
                ResumeStatus::Resolved => ClientAnswer::Payload(payload),
                ResumeStatus::Cancelled => ClientAnswer::Declined(None),
            },
        };
        let responses = resume.into_iter().flatten().map(response).collect();
        let opened =
            routes::begin::<AgUi>(thread, message.transpose()?, responses, Start::Now).await?;
        let started = json!({ "type": "RUN_STARTED", "threadId": thread_id, "runId": run_id });
        let mut first = vec![started.to_string()];
        let mut protocol = AgUi { thread_id, run_id, open: None };
        if opened.is_none() {
            protocol.update(Update::History(Vec::new()), &mut first);
            protocol.update(
                Update::End(End { ending: None, asks: Vec::new(), first_reply: None }),
                &mut first,
            );
        }
        Ok(routes::respond(first, opened.map(|opened| opened.follower), protocol))
    };
    service.answer(Box::pin(work)).await
}

struct AgUi {
    thread_id: String,
    run_id: String,
    /// The message that has been started and not ended.
    open: Option<Open>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Reasoning(usize),
    Text(usize),
}

impl Open {
    fn id(self) -> String {
        match self {
            Self::Reasoning(position) => format!("reasoning-{position}"),
            Self::Text(position) => reply_id(position),
        }
    }
}

impl AgUi {
    /// Ends the open message and starts `next`, unless they are the same.
    fn switch_to(&mut self, next: Option<Open>) -> Vec<Value> {
        let last = std::mem::replace(&mut self.open, next);
        let mut events = Vec::new();
        if last == next {
            return events;
        }
        let event = |kind: &str, open: Open| json!({ "type": kind, "messageId": open.id() });
        let start = |kind: &str, open: Open, role: &str| json!({ "type": kind, "messageId": open.id(), "role": role });
        match last {
            Some(open @ Open::Reasoning(_)) => {
                events.extend([event("REASONING_MESSAGE_END", open), event("REASONING_END", open)]);
            }
            Some(open) => events.push(event("TEXT_MESSAGE_END", open)),
            None => {}
        }
        match next {
            Some(open @ Open::Reasoning(_)) => {
                events.extend([
                    event("REASONING_START", open),
                    start("REASONING_MESSAGE_START", open, "reasoning"),
                ]);
            }
            Some(open) => events.push(start("TEXT_MESSAGE_START", open, "assistant")),
            None => {}
        }
        events
    }

    fn delta(&mut self, kind: &str, open: Open, delta: String) -> Vec<Value> {
        let mut events = self.switch_to(Some(open));
        events.push(json!({ "type": kind, "messageId": open.id(), "delta": delta }));
        events
    }

    fn end(&self, End { ending, asks, .. }: End) -> Value {
        let outcome = match ending {
            Some(TurnEnding::Failed(why)) => {
                return json!({ "type": "RUN_ERROR", "code": "failed", "message": why });
            }
            Some(TurnEnding::Refused(why)) => {
                return json!({ "type": "RUN_ERROR", "code": "refused", "message": why });
            }
            _ if !asks.is_empty() => {
                json!({ "type": "interrupt", "interrupts": Value::from_iter(asks.iter().map(interrupt)) })
            }
            Some(TurnEnding::Stopped | TurnEnding::Interrupted) => json!({ "type": "cancelled" }),
            Some(TurnEnding::Answered(_)) | None => json!({ "type": "success" }),
        };
        json!({ "type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome })
    }
}

impl Protocol for AgUi {
    const TAKES_HISTORY: bool = true;

    fn messages(items: &[Item], _: &[Request]) -> Vec<Value> {
        let mut messages = Vec::new();
        for item in items {
            match item {
                Item::UserMessage(said) => messages.push(
                    json!({ "id": said.id(), "role": "user", "content": content(&said.message) }),
                ),
                Item::Reply(reply) => {
                    messages.push(assistant_message(reply));
                    messages.extend(
                        reply
                            .calls
                            .iter()
                            .filter_map(|call| Some(tool_message(call.id, call.result.as_ref()?))),
                    );
                }
            }
        }
        messages
    }

    fn update(&mut self, update: Update, out: &mut Vec<String>) {
        let events = match update {
            Update::Reasoning(reply, delta) => {
                self.delta("REASONING_MESSAGE_CONTENT", Open::Reasoning(reply), delta)
            }
            Update::Text(reply, delta) => {
                self.delta("TEXT_MESSAGE_CONTENT", Open::Text(reply), delta)
            }
            Update::Replied(calls) => {
                self.switch_to(None).into_iter().chain(calls.iter().flat_map(call_events)).collect()
            }
            Update::Withdrawn => self.switch_to(None),
            Update::History(items) => vec![
                json!({ "type": "MESSAGES_SNAPSHOT", "messages": Self::messages(&items, &[]) }),
            ],
            Update::State(state) => vec![json!({ "type": "STATE_SNAPSHOT", "snapshot": state })],
            Update::Status(status) => {
                vec![json!({ "type": "CUSTOM", "name": "status", "value": status })]
            }
            Update::Result(call, result) => vec![json!({
                "type": "TOOL_CALL_RESULT",
                "messageId": result_id(call),
                "toolCallId": call.to_string(),
                "content": result.text(),
                "role": "tool",
            })],
            Update::End(end) => vec![self.end(end)],
        };
        out.extend(events.iter().map(Value::to_string));
    }

    fn error(&mut self, why: &str, out: &mut Vec<String>) {
        out.push(json!({ "type": "RUN_ERROR", "code": "server", "message": why }).to_string());
    }
}

fn result_id(call: CallId) -> String {
    format!("{call}-result")
}

fn content(message: &Message) -> Value {
    if !message.has_files() {
        return message.text().into();
    }
    let file = |kind: &str, (media_type, data): (&str, &str)| json!({ "type": kind, "source": { "type": "data", "value": data, "mimeType": media_type } });
    let images = message.images().iter().filter_map(|it| Some(file("image", it.as_base64()?)));
    let documents =
        message.documents().iter().filter_map(|it| Some(file("document", it.as_base64()?)));
    [json!({ "type": "text", "text": message.text() })]
        .into_iter()
        .chain(images)
        .chain(documents)
        .collect()
}

fn assistant_message(Reply { position, text, is_cut, calls }: &Reply) -> Value {
    let mut json = json!({ "id": reply_id(*position), "role": "assistant", "content": text });
    if !calls.is_empty() {
        json["toolCalls"] = Value::from_iter(calls.iter().map(|call| {
            let function =
                json!({ "name": call.name, "arguments": call.shown_arguments().to_string() });
            json!({ "id": call.id.to_string(), "type": "function", "function": function })
        }));
    }
    if *is_cut {
        json["metadata"] = json!({ "isCut": true });
    }
    json
}

fn tool_message(call: CallId, result: &CallResult) -> Value {
    let mut json = json!({ "id": result_id(call), "role": "tool", "toolCallId": call.to_string(), "content": result.text() });
    if !matches!(result, CallResult::Output(_)) {
        json["error"] = result.text().into();
    }
    json
}

fn call_events(call: &Call) -> [Value; 3] {
    let (id, parent) = (call.id.to_string(), reply_id(call.id.reply));
    [
        json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.name, "parentMessageId": parent }),
        json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": call.shown_arguments().to_string() }),
        json!({ "type": "TOOL_CALL_END", "toolCallId": id }),
    ]
}

fn interrupt(CallerRequest { request, call }: &CallerRequest) -> Value {
    let metadata =
        json!({ "name": request.name(), "details": request.details(), "note": request.note() });
    let mut json = json!({ "id": request.id(), "reason": "input_required", "message": request.to_string(), "metadata": metadata });
    if request.kind() == RequestKind::Approval {
        let properties =
            json!({ "approved": { "type": "boolean" }, "reason": { "type": "string" } });
        json["responseSchema"] =
            json!({ "type": "object", "properties": properties, "required": ["approved"] });
        json["reason"] = if call.is_some() { "tool_call" } else { "confirmation" }.into();
    }
    if let Some(call) = call {
        json["toolCallId"] = call.to_string().into();
    }
    json
}

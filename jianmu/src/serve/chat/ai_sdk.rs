//! The UI message stream of Vercel's AI SDK. All the replies to one message of the user are one of its messages, and
//! each reply is a step of that.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Service;
use super::client::{End, Update};
use super::follow::{Follower, Start};
use super::input::{self, ClientAnswer, MessagePart};
use super::routes::{self, OpenedStream, Protocol};
use super::thread::Thread;
use super::transcript::{CallId, CallResult, CallerRequest, Item, with_their_calls};
use super::ui_parts::{self, REQUEST_CALL, reply_message_id};
use crate::core::digest::digest;
use crate::core::event::TurnEnding;
use crate::core::lock;
use crate::core::request::{Answer, Request, RequestKind};
use crate::serve::guard::Caller;
use crate::serve::refusal::Refusal;

/// How many ended replies a process remembers that it has sent whole.
const MAX_DELIVERED: usize = 100_000;

/// Digests of the replies that this process has streamed to their end. It streams any other again to a client that
/// reconnects, since the turn may have ended while that client was cut off.
#[derive(Clone, Default)]
struct Delivered(Arc<Mutex<HashSet<u64>>>);

pub(super) fn routes<S>(service: Arc<Service>) -> Router<S> {
    let routes = routes::of_thread::<UiStream>()
        .route("/", post(submit))
        .route("/{id}/stream", get(reconnect));
    routes.layer(Extension(Delivered::default())).with_state(service)
}

#[derive(Deserialize)]
struct Submission {
    id: String,
    #[serde(default)]
    messages: Vec<InputMessage>,
    /// What a client sends that leaves out its history.
    message: Option<InputMessage>,
}

#[derive(Deserialize)]
struct InputMessage {
    id: Option<String>,
    role: String,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    url: Option<String>,
    filename: Option<String>,
    state: Option<String>,
    tool_call_id: Option<String>,
    approval: Option<Box<Approval>>,
    output: Option<Box<RawValue>>,
    error_text: Option<String>,
}

#[derive(Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

impl Part {
    fn into_message_part(self) -> Option<MessagePart> {
        match &*self.kind {
            "text" => Some(MessagePart::Text(self.text.unwrap_or_default())),
            "file" => {
                Some(MessagePart::File { url: self.url.unwrap_or_default(), name: self.filename })
            }
            _ => None,
        }
    }

    /// The answer that it holds, and the call that it is about, if the chat has that.
    fn into_response(self) -> Option<(input::Response, Option<CallId>)> {
        let call = self.tool_call_id?;
        let question = call.strip_prefix(REQUEST_CALL).map(String::from);
        let (request, given) = match (&*self.state?, self.approval) {
            ("approval-responded", Some(approval)) => (
                approval.id,
                ClientAnswer::Approval { is_approved: approval.approved?, reason: approval.reason },
            ),
            ("output-available", None) => (question?, ClientAnswer::Value(self.output)),
            ("output-error", None) => (question?, ClientAnswer::Declined(self.error_text)),
            _ => return None,
        };
        Some((input::Response { request, given }, CallId::parse(&call)))
    }
}

async fn submit(
    State(service): State<Arc<Service>>,
    Extension(Caller(caller)): Extension<Caller>,
    Extension(delivered): Extension<Delivered>,
    input: Result<Json<Submission>, JsonRejection>,
) -> Response {
    let work = async {
        let Json(Submission { id, mut messages, message }) = input?;
        let thread = Thread::new(service.clone(), caller, &id)?;
        messages.extend(message);
        let said = messages.pop_if(|last| last.role == "user");
        let said = said.map(|it| {
            input::message(
                it.id,
                it.parts.into_iter().filter_map(Part::into_message_part).collect(),
            )
        });
        let said = said.transpose()?;
        let parts =
            messages.into_iter().filter(|it| it.role == "assistant").flat_map(|it| it.parts);
        let (responses, calls): (Vec<_>, Vec<_>) = parts.filter_map(Part::into_response).unzip();
        if said.is_none() && responses.is_empty() {
            return Err(Refusal::bad(
                "the last message is not the user's, and no message answers a request",
            ));
        }
        let start =
            calls.last().copied().flatten().map_or(Start::Now, |call| Start::Results(call.reply));
        let reply_to = said.as_ref().and_then(|said| said.id()).map(reply_message_id);
        let opened = routes::begin::<UiStream>(thread, said, responses, start).await?;
        let OpenedStream { follower, answers } =
            opened.ok_or_else(|| Refusal::bad("there is no such conversation"))?;
        let mut first = vec![json!({ "type": "start" })];
        match reply_to {
            Some(id) => first[0]["messageId"] = id.into(),
            None if calls.last().is_some_and(Option::is_none) => {
                first.extend(answers.last().and_then(close_request_call))
            }
            None => {}
        }
        Ok(stream(first, follower, delivered))
    };
    service.answer(Box::pin(work)).await
}

/// An approval that has no call in the chat gets no result from there.
fn close_request_call((request, answer): &(Request, Answer)) -> Option<Value> {
    let id = format!("{REQUEST_CALL}{}", request.id());
    (request.kind() == RequestKind::Approval).then(|| match answer {
        Answer::Approve => {
            json!({ "type": "tool-output-available", "toolCallId": id, "output": "approved" })
        }
        _ => json!({ "type": "tool-output-denied", "toolCallId": id }),
    })
}

async fn reconnect(
    State(service): State<Arc<Service>>,
    Extension(Caller(caller)): Extension<Caller>,
    Extension(delivered): Extension<Delivered>,
    Path(id): Path<String>,
) -> Response {
    let work = async {
        let thread = Thread::new(service.clone(), caller, &id)?;
        let Some(present) = thread.present().await? else {
            return Ok(StatusCode::NO_CONTENT.into_response());
        };
        let last = present
            .snapshot
            .items
            .iter()
            .filter_map(Item::as_user_message)
            .next_back()
            .map(|said| said.id().to_owned());
        let undelivered = last.filter(|id| !lock(&delivered.0).contains(&key(&thread, id)));
        let Some(message) = present.unended().pop().or(undelivered) else {
            return Ok(StatusCode::NO_CONTENT.into_response());
        };
        let first = json!({ "type": "start", "messageId": reply_message_id(&message) });
        let follower =
            Follower::new(thread, &present, Start::Message(message, None), UiStream::TAKES_HISTORY);
        Ok(stream(vec![first], follower, delivered))
    };
    service.answer(Box::pin(work)).await
}

fn key(thread: &Thread, message: &str) -> u64 {
    digest([thread.run().id().as_bytes(), b"/", message.as_bytes()])
}

fn stream(first: Vec<Value>, follower: Follower, delivered: Delivered) -> Response {
    let key = key(follower.thread(), follower.message());
    lock(&delivered.0).remove(&key);
    let protocol = UiStream { open: None, is_in_step: false, parts: 0, delivered, key };
    let mut response =
        routes::respond(first.iter().map(Value::to_string).collect(), Some(follower), protocol);
    response.headers_mut().insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
    response
}

struct UiStream {
    /// `text` or `reasoning`, if such a part has been started and not ended.
    open: Option<&'static str>,
    is_in_step: bool,
    /// How many parts it has started. The count is the open part's id.
    parts: usize,
    delivered: Delivered,
    key: u64,
}

impl UiStream {
    /// Starts a step if need be. Ends the open part and starts `next`, unless they are of one kind.
    fn switch_to(&mut self, next: Option<&'static str>, chunks: &mut Vec<Value>) {
        if !std::mem::replace(&mut self.is_in_step, true) {
            chunks.push(json!({ "type": "start-step" }));
        }
        let last = std::mem::replace(&mut self.open, next);
        if last != next {
            chunks.extend(last.map(
                |kind| json!({ "type": format!("{kind}-end"), "id": self.parts.to_string() }),
            ));
            self.parts += 1;
            chunks.extend(next.map(
                |kind| json!({ "type": format!("{kind}-start"), "id": self.parts.to_string() }),
            ));
        }
    }

    fn delta(&mut self, kind: &'static str, delta: String, chunks: &mut Vec<Value>) {
        self.switch_to(Some(kind), chunks);
        chunks.push(json!({ "type": format!("{kind}-delta"), "id": self.parts.to_string(), "delta": delta }));
    }

    fn end(&mut self, End { ending, asks, first_reply }: End, chunks: &mut Vec<Value>) {
        // The client can be asked only about a call that is in the message which it is being sent.
        let is_here = |ask: &&CallerRequest| match ask.call {
            Some(call) => first_reply.is_some_and(|first| call.reply >= first),
            None => first_reply.is_some() && ending.is_none(),
        };
        chunks.extend(asks.iter().filter(is_here).flat_map(ui_parts::request_chunks));
        if ending.is_some() {
            // A client that sends by itself once the last step's calls have outputs must not do so now.
            if self.parts == 0 {
                chunks.extend([json!({ "type": "start-step" }), json!({ "type": "finish-step" })]);
            }
            let delivered = &mut *lock(&self.delivered.0);
            if delivered.len() == MAX_DELIVERED {
                delivered.clear();
            }
            delivered.insert(self.key);
        }
        chunks.push(match ending {
            Some(TurnEnding::Failed(why) | TurnEnding::Refused(why)) => {
                json!({ "type": "error", "errorText": why })
            }
            Some(TurnEnding::Stopped | TurnEnding::Interrupted) => {
                json!({ "type": "abort", "reason": "the turn was stopped" })
            }
            Some(TurnEnding::Answered(_)) => json!({ "type": "finish", "finishReason": "stop" }),
            None => json!({ "type": "finish", "finishReason": "tool-calls" }),
        });
    }
}

fn result_chunk(call: CallId, result: CallResult) -> Value {
    let id = call.to_string();
    match result {
        CallResult::Output(text) => {
            json!({ "type": "tool-output-available", "toolCallId": id, "output": text })
        }
        CallResult::Error(text) => {
            json!({ "type": "tool-output-error", "toolCallId": id, "errorText": text })
        }
        CallResult::Denied(_) => json!({ "type": "tool-output-denied", "toolCallId": id }),
    }
}

impl Protocol for UiStream {
    const TAKES_HISTORY: bool = false;

    fn messages(items: &[Item], open: &[Request]) -> Vec<Value> {
        ui_parts::messages(items, &with_their_calls(open.to_vec(), items))
    }

    fn update(&mut self, update: Update, out: &mut Vec<String>) {
        let mut chunks = Vec::new();
        let is_last = matches!(update, Update::End(_));
        match update {
            Update::Reasoning(_, delta) => self.delta("reasoning", delta, &mut chunks),
            Update::Text(_, delta) => self.delta("text", delta, &mut chunks),
            Update::Replied(calls) => {
                self.switch_to(None, &mut chunks);
                chunks.extend(calls.iter().map(|call| {
                    ui_parts::input_chunk(&call.id.to_string(), &call.name, &call.shown_arguments())
                }));
                chunks.push(json!({ "type": "finish-step" }));
                self.is_in_step = false;
            }
            Update::Withdrawn => {
                self.open = None;
                chunks.push(json!({ "type": "reset-step" }));
            }
            Update::Result(call, result) => chunks.push(result_chunk(call, result)),
            Update::State(state) => {
                chunks.push(json!({ "type": "data-state", "data": state, "transient": true }))
            }
            Update::Status(status) => {
                chunks.push(json!({ "type": "data-status", "data": status, "transient": true }))
            }
            Update::History(_) => {}
            Update::End(end) => self.end(end, &mut chunks),
        }
        out.extend(chunks.iter().map(Value::to_string).chain(is_last.then(|| "[DONE]".to_owned())));
    }

    fn error(&mut self, why: &str, out: &mut Vec<String>) {
        out.extend([json!({ "type": "error", "errorText": why }).to_string(), "[DONE]".to_owned()]);
    }
}

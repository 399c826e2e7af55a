//! What a client's request holds that the server acts on: one message of the user, and answers.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::core::request::{Answer, Request, RequestKind};
use crate::core::signal::MAX_SIGNAL_BYTES;
use crate::model::{Document, Image, Message};
use crate::serve::limits::check_name;
use crate::serve::refusal::Refusal;

const NO_REASON: &str = "the user has declined";

/// A piece of a user's message.
pub(super) enum MessagePart {
    Text(String),
    File { url: String, name: Option<String> },
}

/// A file must come as its bytes. The model's server would fetch a link, from wherever a client has pointed it.
pub(super) fn message(id: Option<String>, pieces: Vec<MessagePart>) -> Result<Message, Refusal> {
    let id = id.ok_or_else(|| {
        Refusal::bad("the user's message needs an `id`, by which it is stored only once")
    })?;
    check_name("a message's id", &id)?;
    if id.strip_prefix("reply-").is_some_and(|position| position.parse::<usize>().is_ok()) {
        return Err(Refusal::bad(format!(
            "`{id}` is the kind of id that replies have; choose another"
        )));
    }
    let (mut texts, mut message) = (Vec::new(), Message::user("").with_id(id));
    for piece in pieces {
        let (url, name) = match piece {
            MessagePart::Text(text) => {
                texts.push(text);
                continue;
            }
            MessagePart::File { url, name } => (url, name),
        };
        let kind = url.strip_prefix("data:").and_then(|rest| Some(rest.split_once(";base64,")?.0));
        message = match kind {
            Some("image/png" | "image/jpeg" | "image/gif" | "image/webp") => {
                message.with_image(Image::url(url))
            }
            Some("application/pdf") => {
                message.with_document(Document::url(name.unwrap_or("document.pdf".into()), url))
            }
            _ => {
                return Err(Refusal::bad(
                    "a file must be a PNG, JPEG, GIF, WebP or PDF, and be sent in base64",
                ));
            }
        };
    }
    Ok(message.with_text(texts.join("\n")))
}

/// A client's answer to a request.
#[derive(Clone)]
pub(super) struct Response {
    pub request: String,
    pub given: ClientAnswer,
}

#[derive(Clone)]
pub(super) enum ClientAnswer {
    Approval {
        is_approved: bool,
        reason: Option<String>,
    },
    Declined(Option<String>),
    /// The value for a question. It answers no approval.
    Value(Option<Box<RawValue>>),
    /// The value for a question. For an approval it is `true`, `false`, or `{ "approved": …, "reason": … }`.
    Payload(Option<Box<RawValue>>),
}

impl ClientAnswer {
    pub fn into_answer(self, request: &Request) -> Result<Answer, Refusal> {
        let payload = match self {
            Self::Approval { is_approved: true, .. } => return Ok(Answer::Approve),
            Self::Approval { reason, .. } | Self::Declined(reason) => {
                let reason = reason.filter(|it| !it.trim().is_empty()).unwrap_or(NO_REASON.into());
                return Ok(Answer::Deny(crate::text::shorten(&reason, 2000).into_owned()));
            }
            Self::Value(_) if request.kind() != RequestKind::Question => {
                return Err(Refusal::bad("that request takes an approval, and no output"));
            }
            Self::Value(payload) | Self::Payload(payload) => payload,
        };
        let text = payload.as_deref().map_or("null", RawValue::get);
        if text.len() > MAX_SIGNAL_BYTES {
            return Err(Refusal::bad(format!("an answer may have {MAX_SIGNAL_BYTES} bytes")));
        }
        let payload: Value =
            serde_json::from_str(text).map_err(|error| Refusal::bad(error.to_string()))?;
        if request.kind() == RequestKind::Question {
            return Ok(Answer::Value(payload));
        }
        // To approve the call as it is would not be what the user has asked for.
        if payload.get("editedArgs").is_some_and(|edited| edited != request.details()) {
            return Err(Refusal::bad("a caller can approve or deny a call, and cannot edit it"));
        }
        let is_approved = payload.as_bool().or(payload["approved"].as_bool()).ok_or_else(|| {
            Refusal::bad(
                r#"an approval takes the payload `{"approved": true}` or `{"approved": false}`"#,
            )
        })?;
        Self::Approval { is_approved, reason: payload["reason"].as_str().map(String::from) }
            .into_answer(request)
    }
}

//! A chat as its user sees it: what they have said, and the replies, each with its calls and their results.

use serde_json::{Value, json};

use super::ShowsTool;
use crate::core::request::{Request, RequestKind};
use crate::model::{CallEnding, Message, Role, ToolCall};

#[derive(Clone)]
pub(super) enum Item {
    UserMessage(UserMessage),
    Reply(Reply),
}

#[derive(Clone)]
pub(super) struct UserMessage {
    /// The message's index in the transcript. A message that still waits has `usize::MAX`.
    pub position: usize,
    pub message: Message,
}

#[derive(Clone)]
pub(super) struct Reply {
    /// The reply's index in the transcript. The ids that clients get are made from it, so they are the same in every process.
    pub position: usize,
    pub text: String,
    /// Whether the turn was stopped before the model had finished the reply.
    pub is_cut: bool,
    pub calls: Vec<Call>,
}

#[derive(Clone)]
pub(super) struct Call {
    pub id: CallId,
    pub name: String,
    /// The model's arguments. A client may be sent only [`shown_arguments`](Self::shown_arguments).
    arguments: Value,
    /// Whether callers may see the arguments and the text of the result.
    is_shown: bool,
    pub result: Option<CallResult>,
}

impl Call {
    pub fn shown_arguments(&self) -> Value {
        if self.is_shown { self.arguments.clone() } else { json!({}) }
    }
}

/// How a call has ended, with the text that the caller may see.
#[derive(Clone)]
pub(super) enum CallResult {
    Output(String),
    Error(String),
    Denied(String),
}

impl CallResult {
    fn new(result: &Message, is_shown: bool) -> Self {
        let text_or = |stand_in| String::from(if is_shown { result.text() } else { stand_in });
        if result.ending() == Some(CallEnding::Denied) {
            Self::Denied(text_or("denied"))
        } else if result.is_error() {
            Self::Error(text_or("failed"))
        } else {
            Self::Output(text_or("done"))
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Output(text) | Self::Error(text) | Self::Denied(text) => text,
        }
    }
}

/// A call, by its reply's position and its place in that reply. A model's own ids may repeat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId {
    pub reply: usize,
    index: usize,
}

impl std::fmt::Display for CallId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "call-{}-{}", self.reply, self.index)
    }
}

impl CallId {
    pub fn parse(text: &str) -> Option<Self> {
        let (reply, index) = text.strip_prefix("call-")?.split_once('-')?;
        Some(Self { reply: reply.parse().ok()?, index: index.parse().ok()? })
    }
}

pub(super) fn reply_id(position: usize) -> String {
    format!("reply-{position}")
}

impl Item {
    pub fn position(&self) -> usize {
        match self {
            Self::UserMessage(UserMessage { position, .. })
            | Self::Reply(Reply { position, .. }) => *position,
        }
    }

    pub fn as_user_message(&self) -> Option<&UserMessage> {
        if let Self::UserMessage(message) = self { Some(message) } else { None }
    }

    pub fn as_reply(&self) -> Option<&Reply> {
        if let Self::Reply(reply) = self { Some(reply) } else { None }
    }
}

impl UserMessage {
    pub fn id(&self) -> &str {
        self.message.id().unwrap_or_default()
    }
}

/// Leaves out system messages, and the prompts that the tree or jianmu has added for the model.
pub(super) fn items<'a>(
    messages: impl Iterator<Item = (usize, &'a Message)>,
    shows_tool: &ShowsTool,
) -> Vec<Item> {
    let mut items = Vec::new();
    for (position, message) in messages {
        match (message.role(), items.last_mut()) {
            (Role::User, _) if message.id().is_some() => {
                items.push(Item::UserMessage(UserMessage { position, message: message.clone() }))
            }
            (Role::Assistant, _) => {
                let call = |(index, call): (usize, &ToolCall)| Call {
                    id: CallId { reply: position, index },
                    name: call.name().to_owned(),
                    arguments: call.arguments().clone(),
                    is_shown: shows_tool(call.name()),
                    result: None,
                };
                let calls = message.tool_calls().iter().enumerate().map(call).collect();
                items.push(Item::Reply(Reply {
                    position,
                    text: message.text().to_owned(),
                    is_cut: message.is_cut(),
                    calls,
                }));
            }
            // Results follow their reply, in the order of its calls.
            (Role::Tool, Some(Item::Reply(reply))) => {
                if let Some(call) = reply.calls.get_mut(position - reply.position - 1) {
                    call.result = Some(CallResult::new(message, call.is_shown));
                }
            }
            _ => {}
        }
    }
    items
}

/// An open request that the caller may answer.
#[derive(Clone)]
pub(super) struct CallerRequest {
    pub request: Request,
    /// The call that the request is to approve, if that call is in the chat. A tool leaf's or a sub-agent's call is in no chat.
    pub call: Option<CallId>,
}

/// Finds the call of each approval. A hook may have changed its arguments.
pub(super) fn with_their_calls(requests: Vec<Request>, items: &[Item]) -> Vec<CallerRequest> {
    let calls = items.iter().filter_map(Item::as_reply).flat_map(|reply| &reply.calls);
    let mut open = Vec::from_iter(calls.filter(|call| call.result.is_none()));
    let mut asks =
        Vec::from_iter(requests.into_iter().map(|request| CallerRequest { request, call: None }));
    for is_exact in [true, false] {
        for CallerRequest { request, call } in asks.iter_mut().filter(|ask| ask.call.is_none()) {
            let fits = |call: &&Call| {
                request.kind() == RequestKind::Approval
                    && call.name.trim().eq_ignore_ascii_case(request.name())
                    && (!is_exact || call.arguments == *request.details())
            };
            *call = open.iter().position(fits).map(|index| open.remove(index).id);
        }
    }
    asks
}

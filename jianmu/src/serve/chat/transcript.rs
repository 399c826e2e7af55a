//! A chat as its user sees it: what they have said, and the replies, each with its calls and their results.

use serde_json::Value;

use crate::core::request::{Request, RequestKind};
use crate::model::{CallEnding, Message, Role, ToolCall};

#[derive(Clone)]
pub(super) enum Item {
    UserMessage(UserMessage),
    Reply(Reply),
}

#[derive(Clone)]
pub(super) struct UserMessage {
    /// In the transcript. A message that still waits has `usize::MAX`.
    pub position: usize,
    pub message: Message,
}

#[derive(Clone)]
pub(super) struct Reply {
    /// In the transcript. The ids that clients get are made from it, so they are the same in every process.
    pub position: usize,
    pub message: Message,
    pub calls: Vec<Call>,
}

#[derive(Clone)]
pub(super) struct Call {
    pub id: CallId,
    pub name: String,
    pub arguments: Value,
    pub result: Option<Message>,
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

pub(super) fn is_denial(result: &Message) -> bool {
    result.ending() == Some(CallEnding::Denied)
}

impl Item {
    pub fn position(&self) -> usize {
        match self {
            Self::UserMessage(UserMessage { position, .. })
            | Self::Reply(Reply { position, .. }) => *position,
        }
    }

    pub fn as_said(&self) -> Option<&UserMessage> {
        if let Self::UserMessage(said) = self { Some(said) } else { None }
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
pub(super) fn items<'a>(messages: impl Iterator<Item = (usize, &'a Message)>) -> Vec<Item> {
    let mut items = Vec::new();
    for (position, message) in messages {
        let message = message.clone();
        match (message.role(), items.last_mut()) {
            (Role::User, _) if message.id().is_some() => {
                items.push(Item::UserMessage(UserMessage { position, message }))
            }
            (Role::Assistant, _) => {
                let call = |(index, call): (usize, &ToolCall)| Call {
                    id: CallId { reply: position, index },
                    name: call.name().to_owned(),
                    arguments: call.arguments().clone(),
                    result: None,
                };
                let calls = message.tool_calls().iter().enumerate().map(call).collect();
                items.push(Item::Reply(Reply { position, message, calls }));
            }
            // Results follow their reply, in the order of its calls.
            (Role::Tool, Some(Item::Reply(reply))) => {
                if let Some(call) = reply.calls.get_mut(position - reply.position - 1) {
                    call.result = Some(message);
                }
            }
            _ => {}
        }
    }
    items
}

/// An open request that the caller may answer.
#[derive(Clone)]
pub(super) struct Ask {
    pub request: Request,
    /// The call that it is to approve, if the chat has that. A tool leaf's or a sub-agent's call is in no chat.
    pub call: Option<CallId>,
}

/// Finds the call of each approval. A hook may have changed its arguments.
pub(super) fn asks(requests: Vec<Request>, items: &[Item]) -> Vec<Ask> {
    let calls = items.iter().filter_map(Item::as_reply).flat_map(|reply| &reply.calls);
    let mut open = Vec::from_iter(calls.filter(|call| call.result.is_none()));
    let mut asks = Vec::from_iter(requests.into_iter().map(|request| Ask { request, call: None }));
    for is_exact in [true, false] {
        for Ask { request, call } in asks.iter_mut().filter(|ask| ask.call.is_none()) {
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

//! Conversations, compaction, handoffs and memories. Unless a test names a server, its model is [`Echo`].

mod approvals;
mod compaction;
mod explored;
pub mod handoffs;
mod kill;
mod memories;
mod real;
mod responders;
mod screening;
mod turns;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::agent::{Conversation, OnMessage, Turn, conversation, on_message, respond};
use jianmu::model::{
    Delta, DeltaSink, Message, ModelError, ModelErrorKind, ModelRequest, Provider, Reply, Role,
    ToolCall, Usage,
};
use jianmu::prelude::*;
use jianmu::{EventKind, TurnEnding, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(State, Default, Serialize, Deserialize)]
pub struct Talk {
    pub chat: Chat,
}

/// A stand-in that repeats what the user has said since its last whole answer, a word at a time.
///
/// `call NAME` makes it call that tool, and `fail` makes it fail. Its summaries list each word that starts with `#`.
#[derive(Clone, Default)]
pub struct Echo {
    /// It refuses a prompt of more tokens.
    pub window: Option<usize>,
    pub pace: Duration,
    /// The messages of each request that it has taken.
    pub requests: Option<Arc<Mutex<Vec<Vec<Message>>>>>,
}

impl Echo {
    pub fn new() -> Self {
        Self { window: None, pace: Duration::from_millis(100), requests: Some(Arc::default()) }
    }

    pub fn requests(&self) -> Vec<Vec<Message>> {
        self.requests.as_ref().unwrap().lock().unwrap().clone()
    }

    fn reply(request: ModelRequest<'_>) -> Result<Message, ModelError> {
        let messages = request.messages();
        let last = messages.last().unwrap();
        if is_summary(messages) {
            let words = messages.iter().flat_map(|message| message.text().split_whitespace());
            let mut facts = Vec::from_iter(words.filter(|word| word.starts_with('#')));
            facts.dedup();
            return Ok(Message::assistant(format!("facts: {}", facts.join(" "))));
        }
        if last.text() == "fail" {
            return Err(ModelError::new(ModelErrorKind::Provider, "the server is down"));
        }
        if let Some(tool) =
            last.text().strip_prefix("call ").filter(|_| !request.tools().is_empty())
        {
            return Ok(Message::assistant("").with_tool_calls(vec![ToolCall::new(tool, json!({}))]));
        }
        let is_answer = |it: &Message| {
            it.role() == Role::Assistant && it.tool_calls().is_empty() && !it.is_cut()
        };
        let new = messages.rsplit(is_answer).next().unwrap();
        let heard = new.iter().filter(|it| it.id().is_some() || it.role() == Role::Tool);
        let heard = Vec::from_iter(heard.map(|it| &it.text()[..it.text().len().min(40)]));
        Ok(Message::assistant(format!("re: {}", heard.join(" + "))))
    }
}

pub fn is_summary(messages: &[Message]) -> bool {
    messages.last().is_some_and(|last| last.text().starts_with("Summarise"))
}

pub fn tokens(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.text().len() / 4 + 4).sum()
}

#[jianmu::async_trait]
impl Provider for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let size = tokens(request.messages());
        if self.window.is_some_and(|window| size > window) {
            return Err(ModelError::new(ModelErrorKind::ContextOverflow, "the prompt is too long"));
        }
        self.requests.iter().for_each(|all| all.lock().unwrap().push(request.messages().to_vec()));
        let reply = Self::reply(request)?;
        for word in reply.text().split_inclusive(' ') {
            deltas(Delta::Text(word));
            if !self.pace.is_zero() {
                tokio::time::sleep(self.pace).await;
            }
        }
        Ok(Reply::new(reply).with_usage(Usage::new(size as u64, 1)))
    }
}

pub fn talking(agent: Agent, action: OnMessage) -> Runner<Talk> {
    let tree = tree! { <Talk>
        conversation(&mut chat) { sequence { on_message(action = action), respond(&mut chat, agent = agent) -> _ } }
    };
    Runner::new(tree, Talk::default())
}

pub fn worker(store: impl Store, agent: Agent, action: OnMessage) -> Worker {
    Worker::new(store).tree("talk", move || talking(agent.clone(), action))
}

pub fn answered(text: &str) -> TurnEnding {
    TurnEnding::Answered(text.to_owned())
}

pub async fn ask(conversation: &Conversation, text: &str) -> TurnEnding {
    conversation.say(text).await.unwrap().ending().await.unwrap()
}

/// Waits for the first event after `turn`'s message that `is_it`.
pub async fn until_event(turn: &Turn, is_it: impl Fn(&EventKind) -> bool) {
    let mut events = turn.events();
    while !is_it(events.recv().await.unwrap().unwrap().kind()) {}
}

pub async fn until_streamed(turn: &Turn, word: &str) {
    until_event(turn, |event| matches!(event, EventKind::Text { text, .. } if text.trim() == word))
        .await;
}

pub async fn transcript(conversation: &Conversation) -> Vec<Message> {
    let Talk { chat } = conversation.run().state().await.unwrap();
    chat.transcript(conversation.run()).await.unwrap()
}

/// Its transcript's texts, with `…` after one that is cut.
pub async fn texts(conversation: &Conversation) -> Vec<String> {
    let text = |it: &Message| it.text().to_owned() + if it.is_cut() { "…" } else { "" };
    transcript(conversation).await.iter().map(text).collect()
}

//! Having an agent's model summarise messages, in as many calls as its window needs.
//!
//! The calls go through the agent's context builder and hooks, so the summary shows the model nothing that those hide.

use serde_json::json;

use super::start_of;
use crate::agent::model_call::{Ask, Purpose, round};
use crate::agent::{Agent, AgentError, Chat};
use crate::journal::ctx::Ctx;
use crate::model::size::{BYTES_PER_TOKEN, Size};
use crate::model::{Message, ModelError, ModelErrorKind, Role, ToolCall, ToolSpec};

const INSTRUCTIONS: &str =
    "You write summaries of conversations, so that an assistant can carry on without the original.";
const HEADING: &str = "A summary of the conversation before this point:";
const NO_SUMMARY: &str = "(The conversation begins here.)";
const GAP: &str = "[Some later messages could not be summarised, and are left out.]";
const FILES: &str = "[Here were pictures or PDFs.]";
const MAX_WORDS: u64 = 800;

/// A refused call is made again with half of its messages, to leave out only those that the model objects to. After this
/// many refusals in one compaction, all the messages of a refused call are left out.
const MAX_REFUSALS: u32 = 16;

pub(super) struct Summary<'a> {
    pub agent: &'a Agent,
    pub tools: &'a [ToolSpec],
    /// The tokens that the messages of one call may have.
    pub room: u64,
    /// Whether the chat does not fit the window without the summary.
    pub is_needed: bool,
    pub cx: &'a Ctx,
}

impl Summary<'_> {
    /// Makes one message that stands for the earlier summary `so_far` and for `messages`. `from` is the position of the
    /// first of `messages`. The tokens that the calls use are added to `chat`.
    pub async fn of(
        &self,
        messages: &[Message],
        mut from: usize,
        mut so_far: Option<Message>,
        chat: &mut Chat,
    ) -> Result<Message, AgentError> {
        let request = Message::user(format!(
            "Summarise the conversation above, with any summary at its start, in at most {} words. First list every fact that \
            the user has stated: names, numbers, ids, wishes. Then say what has been decided and done, and what is still open. \
            Write only the summary.",
            (self.room / 12).min(MAX_WORDS)
        ));
        let rounds = messages.chunk_by(|_, next| next.role() == Role::Tool);
        let rounds = Vec::from_iter(rounds.map(|round| self.clipped(round)));
        let mut rest = &rounds[..];
        // How many of the first rounds of `rest` are known to hold one that the model refuses.
        let mut suspects = 0_usize;
        let mut refusals = 0;
        loop {
            let starts_with_user = rest.first().is_some_and(|round| round[0].role() == Role::User);
            let opening =
                so_far.clone().or_else(|| (!starts_with_user).then(|| Message::user(NO_SUMMARY)));
            let mut sent = Vec::from_iter(opening);
            let size = Size::of_messages(&sent) + Size::of_message(&request);
            let candidates = if suspects > 0 { &rest[..suspects.div_ceil(2)] } else { rest };
            let count = self.rounds_that_fit(candidates, size);
            let batch = rest[..count].concat();
            let end = from + batch.len();
            sent.extend(batch);
            sent.push(request.clone());
            let summary = match self.ask(sent, &format!("summary{from}-{end}"), chat).await {
                // The same messages would get the same answer in every later turn.
                Err(AgentError::Model(error)) if self.is_needed && is_lasting(&error) => {
                    refusals += 1;
                    if count > 1 && refusals < MAX_REFUSALS {
                        suspects = count;
                        continue;
                    }
                    tracing::warn!(%error, "the model cannot summarise some messages, so it will not be sent them");
                    suspects = 0;
                    let so_far = so_far.as_ref().map_or(HEADING, Message::text);
                    Message::advice(format!("{}\n{GAP}", so_far.trim_end_matches(GAP).trim_end()))
                }
                other => other?,
            };
            rest = &rest[count..];
            if rest.is_empty() {
                return Ok(summary);
            }
            from = end;
            suspects = suspects.saturating_sub(count);
            so_far = Some(summary);
        }
    }

    /// How many of the first `rounds` fit in one call, beside other messages of this `size`. The first always does.
    fn rounds_that_fit(&self, rounds: &[Vec<Message>], mut size: Size) -> usize {
        for (count, round) in rounds.iter().enumerate() {
            size = size + Size::of_messages(round);
            if count > 0 && size.tokens() > self.room {
                return count;
            }
        }
        rounds.len()
    }

    async fn ask(
        &self,
        messages: Vec<Message>,
        name: &str,
        chat: &mut Chat,
    ) -> Result<Message, AgentError> {
        let agent = self.agent.clone().instructions(INSTRUCTIONS).with(|agent| {
            agent.is_quiet = true;
            // A limit that suits the agent's answers may be too low for any summary.
            if let Some(limit) = agent.settings.get_max_tokens() {
                let needed = (self.room / 4).min(MAX_WORDS * 3) as u32;
                agent.settings = agent.settings.clone().max_tokens(limit.max(needed));
            }
        });
        let ask = Ask { tools: self.tools, schema: None, purpose: Purpose::Summary, name };
        let mut own_chat = Chat::from_iter(messages);
        let result = round(&mut own_chat, &agent, ask, &self.cx.nested("summary")).await;
        chat.add_usage(own_chat.usage());
        result?;
        match own_chat.answer().map(|answer| answer.text().trim()) {
            Some(text) if !text.is_empty() => {
                let text = start_of(text, bytes(self.room / 4));
                Ok(Message::advice(format!("{HEADING}\n{text}")))
            }
            _ => {
                Err(ModelError::new(ModelErrorKind::Empty, "the model has given no summary").into())
            }
        }
    }

    /// A message and its results, with no files or reasoning, and cut so that they fit in one call.
    fn clipped(&self, round: &[Message]) -> Vec<Message> {
        let fits = Size::of_messages(round).tokens() <= self.room / 2;
        // Each result has a call, whose arguments take a share too.
        let share = if fits { usize::MAX } else { bytes(self.room / 2) / (round.len() * 2 - 1) };
        let clip_call = |call: &ToolCall| match call.arguments().to_string() {
            text if text.len() > share => {
                ToolCall::new(call.name(), json!({ "start": start_of(&text, share) }))
                    .with_id(call.id())
            }
            _ => call.clone(),
        };
        let clip = |message: &Message| {
            let calls = message.tool_calls().iter().map(clip_call).collect();
            let text = start_of(message.text(), share).to_owned();
            let clipped =
                message.clone().without_provider_data().with_text(text).with_tool_calls(calls);
            if message.has_files() { clipped.without_files(FILES) } else { clipped }
        };
        round.iter().map(clip).collect()
    }
}

/// Whether the same request would fail in the same way again.
fn is_lasting(error: &ModelError) -> bool {
    matches!(
        error.kind(),
        ModelErrorKind::Refused | ModelErrorKind::Empty | ModelErrorKind::Truncated
    )
}

fn bytes(tokens: u64) -> usize {
    usize::try_from(tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
}

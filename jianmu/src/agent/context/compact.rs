//! Making a chat's view much smaller, in one step: first its tool results, and then, if need be, by a summary.

use super::summary::Summary;
use super::{Context, recall};
use crate::agent::model_call::Ask;
use crate::agent::{Agent, AgentError, Chat};
use crate::core::event::EventKind;
use crate::journal::ctx::Ctx;
use crate::model::size::{BYTES_PER_TOKEN, Size};
use crate::model::{Message, Role};

/// How much of an old result stays, so that the model knows what it was.
const OLD_RESULT_BYTES: usize = 160;

const LEFT_OUT: &str = "[This result is left out.]";

/// A smaller view of a chat, while it is being worked out. [`apply`](Self::apply) gives it to the chat.
pub(super) struct Compaction<'a> {
    context: Context,
    agent: &'a Agent,
    /// How many tokens the messages of a request may have. The new view aims for half of that at most.
    room: u64,
}

impl<'a> Compaction<'a> {
    /// Starts a compaction by shortening the old tool results, and the large results of the last round.
    pub fn new(chat: &Chat, agent: &'a Agent, room: u64) -> Self {
        let mut compaction = Self { context: chat.context().clone(), agent, room };
        let messages = chat.messages();
        let last_round = messages.iter().rposition(|it| it.role() != Role::Tool).unwrap_or(0);
        let room_bytes =
            usize::try_from(room.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX);
        compaction.context.page_bytes = room_bytes / 4;
        let share = room_bytes / 3 / (messages.len() - last_round).saturating_sub(1).max(1);
        for (position, result) in
            chat.context().rest(chat).filter(|(_, it)| it.role() == Role::Tool)
        {
            let index = position - chat.archived();
            let bytes = if index > last_round { share } else { OLD_RESULT_BYTES };
            let size = Size::of_message(result).tokens();
            let is_large = index < last_round || size * BYTES_PER_TOKEN > share as u64;
            let is_smaller =
                Size::of_message(&recall::shortened(position, result, bytes)).tokens() < size;
            if is_large && is_smaller && !compaction.opens_skill(chat, index) {
                let kept = compaction.context.shortened.entry(position).or_insert(bytes);
                *kept = bytes.min(*kept);
            }
        }
        compaction
    }

    /// Whether the message at `index` is a result that holds the instructions of a skill which is in force.
    fn opens_skill(&self, chat: &Chat, index: usize) -> bool {
        let (Some(opener), Some(turn)) =
            (self.agent.0.free_tool, chat.messages().get(chat.turn_start()..=index))
        else {
            return false;
        };
        let reply = turn.iter().rfind(|message| message.role() != Role::Tool);
        reply.into_iter().flat_map(Message::tool_calls).any(|call| {
            chat.messages()[index].call_id() == Some(call.id())
                && call.name().trim().eq_ignore_ascii_case(opener)
                && call.arguments()["file"].as_str().is_none_or(|file| file.trim().is_empty())
        })
    }

    pub fn tokens(&self, chat: &Chat) -> u64 {
        Size::of_messages(&self.context.view(chat)).tokens()
    }

    /// Has the model summarise all but the last messages, unless the view is small enough already. An error leaves
    /// the view as it was. `is_needed` says that the view does not fit the window without a summary.
    pub async fn summarise(
        &mut self,
        chat: &mut Chat,
        ask: Ask<'_>,
        is_needed: bool,
        cx: &Ctx,
    ) -> Result<(), AgentError> {
        if self.tokens(chat) <= self.room / 2 {
            return Ok(());
        }
        let rest = self.context.rest(chat).map(|(position, it)| self.context.shown(position, it));
        let rest = Vec::from_iter(rest);
        let old = &rest[..self.start_of_tail(&rest)];
        let end = chat.messages().len() - (rest.len() - old.len());
        let kept = self.kept(chat, old, end);
        // A summary saves nothing if every message that it stands for is still sent.
        if old.iter().all(|message| kept.contains(message)) {
            return Ok(());
        }
        let (from, so_far) = (self.context.summarised, self.context.summary.clone());
        let summary =
            Summary { agent: self.agent, tools: ask.tools, room: self.room, is_needed, cx };
        self.context.summary = Some(summary.of(old, from, so_far, chat).await?);
        self.context.kept = kept;
        self.context.summarised = chat.archived() + end;
        self.context.shortened = self.context.shortened.split_off(&self.context.summarised);
        Ok(())
    }

    /// The index in `rest` of the first message that is not summarised. The messages from there on are whole turns if
    /// those are small enough, or else whole rounds.
    fn start_of_tail(&self, rest: &[Message]) -> usize {
        let mut tokens = 0;
        let too_much = rest.iter().rposition(|message| {
            tokens += Size::of_message(message).tokens();
            tokens > self.room / 4
        });
        let first_of = |role| {
            (too_much.map_or(0, |it| it + 1)..rest.len()).find(|it| rest[*it].role() == role)
        };
        let last_round = || rest.iter().rposition(|message| message.role() != Role::Tool);
        let start = first_of(Role::User).or_else(|| first_of(Role::Assistant)).or_else(last_round);
        // The model is to read what it has not answered yet in the user's own words.
        let unanswered = rest.iter().rposition(|it| it.role() != Role::User).map_or(0, |it| it + 1);
        let fits = Size::of_messages(&rest[unanswered..]).tokens() <= self.room * 2 / 3;
        start.map_or(0, |start| if fits { start.min(unanswered) } else { start })
    }

    /// The messages before the index `end` that are sent even though the summary stands for them. `old` has the
    /// messages that this compaction adds to the summary.
    fn kept(&self, chat: &Chat, old: &[Message], end: usize) -> Vec<Message> {
        let system = self.context.kept.iter().chain(old).filter(|it| it.role() == Role::System);
        let mut kept = Vec::from_iter(system.cloned());
        let start = chat.turn_start();
        let turn = chat.messages().get(start..end).unwrap_or_default();
        let fits = |prompt: &&Message| Size::of_message(prompt).tokens() <= self.room * 2 / 3;
        kept.extend(turn.first().filter(|it| it.role() == Role::User).filter(fits).cloned());
        let last_result =
            chat.messages().iter().rposition(|it| it.role() == Role::Tool).unwrap_or(usize::MAX);
        let mut index = start;
        for round in turn.chunk_by(|_, next| next.role() == Role::Tool) {
            let indices = index..index + round.len();
            index = indices.end;
            let shown = |(index, message)| self.context.shown(chat.archived() + index, message);
            let as_shown = Vec::from_iter(indices.clone().zip(round).map(shown));
            // Without the turn's last results, its prompt would read as if nothing had been done about it.
            if indices.contains(&last_result)
                && Size::of_messages(&as_shown).tokens() <= self.room / 4
            {
                kept.extend(as_shown);
            } else if indices.clone().any(|index| self.opens_skill(chat, index)) {
                kept.extend(indices.zip(round).map(|(index, message)| {
                    if message.role() != Role::Tool || self.opens_skill(chat, index) {
                        return message.clone();
                    }
                    message.clone().with_text(String::new()).without_files(LEFT_OUT)
                }));
            }
        }
        kept
    }

    /// Gives the chat the new view. Says whether the view has changed.
    pub fn apply(self, chat: &mut Chat, cx: &Ctx) -> bool {
        let Context { summarised, shortened, .. } = &self.context;
        if (summarised, shortened) == (&chat.context().summarised, &chat.context().shortened) {
            return false;
        }
        cx.emit(|| EventKind::Compacted { summarised: *summarised, shortened: shortened.len() });
        chat.set_context(self.context);
        true
    }
}

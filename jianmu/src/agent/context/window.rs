//! Keeping one model call within the model's context window.
//!
//! The window is given by the host, or learnt from an overflow. Sizes are estimates, corrected by what the server has
//! reported for the chat's last call.

use serde::{Deserialize, Serialize};

use super::compact::Compaction;
use crate::agent::model_call::{Ask, Purpose};
use crate::agent::model_request::build_prompt;
use crate::agent::{Agent, AgentError, Chat};
use crate::journal::ctx::Ctx;
use crate::model::size::Size;
use crate::model::{Message, ModelError, ModelErrorKind, ModelRequest, Reply, Role};

/// No compaction is worth making for less room than this, in tokens.
const MIN_ROOM: u64 = 100;

/// A prompt of fewer tokens is too small a sample by which to correct the estimates.
const MIN_MEASURED: u64 = 256;

/// The smallest window, in tokens, of any server that cuts prompts.
const MIN_CUT_WINDOW: u64 = 2048;

/// What the chat's last call sent, and what the server made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LastCall {
    /// jianmu's estimate of the prompt's tokens.
    estimate: u64,
    /// The input tokens that the server reported.
    reported: u64,
    words: u64,
    /// The estimate for all but the messages. While that stays the same, so do the agent and its notes.
    overhead: u64,
}

/// What one round knows of its model's context window.
pub(in crate::agent) struct Window {
    /// The size of the window, if it is known.
    tokens: Option<u64>,
    /// Whether this round has overflowed.
    has_overflowed: bool,
    /// The estimates for the whole request and for all but its messages, once they have been made.
    sent: Option<(Size, u64)>,
    /// The likely size of the window, if the server seems to have cut the prompt without saying so.
    cut_at: Option<u64>,
    /// Whether that cut may be none: some servers report too few tokens because they leave out the cached ones.
    is_cut_in_doubt: bool,
}

impl Window {
    pub fn new(chat: &Chat, agent: &Agent) -> Self {
        let model = &agent.0.model;
        let learnt = chat.context().windows.get(model.name()).copied();
        let tokens = model.given_window().into_iter().chain(learnt).min();
        Self { tokens, has_overflowed: false, sent: None, cut_at: None, is_cut_in_doubt: false }
    }

    /// Compacts the chat's view if it is near the window. Says whether it has.
    pub async fn make_room(
        &mut self,
        chat: &mut Chat,
        agent: &Agent,
        ask: Ask<'_>,
        cx: &Ctx,
    ) -> Result<bool, AgentError> {
        let may_compact = agent.0.compacts && ask.purpose != Purpose::Summary;
        let Some(mut window) = self.tokens.filter(|_| may_compact) else { return Ok(false) };
        let (size, overhead) = measure(chat, agent, ask, cx);
        self.sent = Some((size, overhead));
        let last_call = chat.context().last_call;
        let reply_tokens = agent.0.settings.get_max_tokens().map_or(0, u64::from);
        let limit =
            |window: u64| estimated(window - reply_tokens.clamp(window / 5, window / 2), last_call);
        if size.tokens() <= limit(window) {
            return Ok(false);
        }
        let last = chat.messages().last().filter(|last| last.role() == Role::User);
        let least = overhead + last.map_or(0, |last| Size::of_message(last).tokens());
        if least > window && agent.0.context.is_none() {
            // A window that was learnt may be too small, so only the server can refuse for it.
            return match agent.0.model.given_window().filter(|given| least > *given) {
                Some(given) => Err(too_long(least, given).into()),
                None => Ok(false),
            };
        }
        loop {
            let room = limit(window).saturating_sub(overhead);
            if room < MIN_ROOM {
                return Ok(false);
            }
            let mut compaction = Compaction::new(chat, agent, room);
            let is_needed = overhead + compaction.tokens(chat) > estimated(window, last_call);
            match Box::pin(compaction.summarise(chat, ask, is_needed, cx)).await {
                Err(error) if error.is_overflow() => {
                    window /= 2;
                    (self.tokens, self.has_overflowed) = (Some(window), true);
                    continue;
                }
                Err(error) if is_needed => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "a summary has failed, and the chat still fits without it")
                }
                Ok(()) => {}
            }
            self.sent = None;
            return Ok(compaction.apply(chat, cx));
        }
    }

    /// Takes note of an overflow. Says whether another try may help.
    pub fn shrink(&mut self, chat: &mut Chat, agent: &Agent, ask: Ask<'_>, cx: &Ctx) -> bool {
        if !agent.0.compacts || ask.purpose == Purpose::Summary {
            return false;
        }
        let estimate = measure(chat, agent, ask, cx).0.tokens();
        let sent = estimate * 1000 / estimated(1000, chat.context().last_call);
        self.tokens = [self.tokens, self.cut_at.take(), Some(sent.saturating_sub(1))]
            .into_iter()
            .flatten()
            .min();
        self.has_overflowed = true;
        true
    }

    /// Whether a call that has overflowed is to be made again as it was.
    pub fn doubts_overflow(&mut self) -> bool {
        let doubts = std::mem::take(&mut self.is_cut_in_doubt);
        self.tokens = self.tokens.filter(|_| !doubts);
        doubts
    }

    /// Turns a reply to a prompt that the server has cut in silence, as Ollama does, into an overflow.
    pub fn check_reply(
        &mut self,
        reply: Reply,
        request: ModelRequest<'_>,
        chat: &Chat,
        agent: &Agent,
    ) -> Result<Reply, ModelError> {
        let is_watched = agent.0.compacts && agent.0.model.may_cut_prompts();
        let Some(usage) = reply.usage().filter(|usage| is_watched && usage.input() > 0) else {
            return Ok(reply);
        };
        // A context builder or a hook may send other messages than the last call did.
        let is_plain = agent.0.context.is_none() && agent.0.hooks.is_empty();
        let sent = self.sent.filter(|_| is_plain);
        let (size, reported) =
            (sent.map_or_else(|| Size::of_request(request), |it| it.0), usage.input());
        let last_call = chat.context().last_call;
        let has_stopped_growing = last_call.zip(sent).is_some_and(|(last, (_, overhead))| {
            let window = last.reported.next_power_of_two();
            let added = size.words.saturating_sub(last.words);
            last.overhead == overhead
                && window >= MIN_CUT_WINDOW
                && last.reported + size.tokens().saturating_sub(last.estimate) > window - window / 32
                && added > 0
                && reported < last.reported + added / 2
                // Servers leave out the reasoning of earlier turns.
                && !request.messages().iter().any(Message::has_provider_data)
        });
        let has_too_few = size.words > MIN_CUT_WINDOW / 2 && reported < size.words * 4 / 5;
        let is_in_doubt = reported < MIN_CUT_WINDOW / 2;
        if !(has_stopped_growing || has_too_few) || (is_in_doubt && self.has_overflowed) {
            return Ok(reply);
        }
        let most_read = last_call.map_or(reported, |last| last.reported.max(reported));
        self.cut_at = Some(most_read.next_power_of_two().max(MIN_CUT_WINDOW));
        self.is_cut_in_doubt = is_in_doubt;
        let message = format!(
            "the server has read only {reported} tokens of a prompt of about {}, so the prompt does not fit its context window",
            size.tokens()
        );
        Err(ModelError::new(ModelErrorKind::ContextOverflow, message).with_usage(usage))
    }

    /// Makes the estimates that `check_reply` and `note_success` need, if they will be needed.
    pub fn prepare(&mut self, chat: &mut Chat, agent: &Agent, ask: Ask<'_>, cx: &Ctx) {
        let is_needed = self.tokens.is_some() || agent.0.model.may_cut_prompts();
        if self.sent.is_none() && is_needed && agent.0.compacts && agent.0.context.is_none() {
            self.sent = Some(measure(chat, agent, ask, cx));
        }
    }

    /// Keeps in the chat what a call that has succeeded shows of its model.
    pub fn note_success(&self, chat: &mut Chat, agent: &Agent, reported: u64) {
        let context = chat.context_mut();
        if let Some(tokens) = self.tokens.filter(|_| self.has_overflowed) {
            context.windows.insert(agent.0.model.name().to_owned(), tokens);
        }
        if let Some((size, overhead)) = self.sent.filter(|(size, _)| size.tokens() >= MIN_MEASURED)
        {
            context.last_call =
                Some(LastCall { estimate: size.tokens(), reported, words: size.words, overhead });
        }
    }

    /// Forgets the estimates, for another try.
    pub fn forget_sizes(&mut self) {
        self.sent = None;
    }
}

/// The estimate that a prompt of so many real `tokens` would have. Code and most scripts take more tokens than English.
fn estimated(tokens: u64, last_call: Option<LastCall>) -> u64 {
    last_call.filter(|last| last.reported > last.estimate).map_or(tokens, |last| {
        (tokens.saturating_mul(last.estimate) / last.reported).max(tokens / 4)
    })
}

/// The size of the next request, and the tokens of all but its messages.
fn measure(chat: &mut Chat, agent: &Agent, ask: Ask<'_>, cx: &Ctx) -> (Size, u64) {
    let prompt = build_prompt(chat, &agent.0, ask, false, cx);
    let overhead = Size::of_text(prompt.instructions())
        + Size::of_tools(prompt.tools())
        + ask.schema.map(Size::of_json).unwrap_or_default();
    let is_view = agent.0.context.is_none();
    let (count, known) = if is_view { chat.memo.measured } else { Default::default() };
    let size = known + Size::of_messages(prompt.messages().get(count..).unwrap_or_default());
    let measured = (prompt.messages().len(), size);
    if is_view {
        chat.memo.measured = measured;
    }
    (size + overhead, overhead.tokens())
}

fn too_long(tokens: u64, window: u64) -> ModelError {
    let message = format!(
        "the message is too long: with the instructions and tools it has about {tokens} tokens, and the model's context window holds {window}"
    );
    ModelError::new(ModelErrorKind::ContextOverflow, message)
}

//! The tools with which a model reads again what compaction has taken out of its view.

use std::borrow::Cow;

use jianmu_macros::{tool, tools};

use super::start_of;
use crate::agent::{Agent, Chat};
use crate::core::store_error::StoreError;
use crate::host::handle::RunHandle;
use crate::journal::ctx::Ctx;
use crate::model::{Message, Role};
use crate::tool::ToolOutput;

const RECALL: &str = "recall_result";
const SEARCH: &str = "search_chat";

/// How many messages one search shows, and how many bytes of each.
const MAX_MATCHES: usize = 8;
const EXCERPT_BYTES: usize = 240;

/// The result at `position`, with only its first `bytes` and no files.
pub(super) fn shortened(position: usize, result: &Message, bytes: usize) -> Message {
    let start = start_of(result.text(), bytes);
    let note = format!(
        "[Shortened. For the rest, call `{RECALL}` with `result` {position} and `offset` {}.]",
        start.len()
    );
    result.clone().with_text(start.to_owned()).without_files(&note)
}

/// The message at `position`, which may have been moved to the run's store.
async fn message_at(chat: &Chat, position: usize, cx: &Ctx) -> Result<Option<Message>, StoreError> {
    Ok(match position.checked_sub(chat.archived()) {
        Some(index) => chat.messages().get(index).cloned(),
        None => archived_messages(chat, cx).await?.into_iter().nth(position),
    })
}

async fn archived_messages(chat: &Chat, cx: &Ctx) -> Result<Vec<Message>, StoreError> {
    let Some((store, run)) = cx.shared.home() else { return Ok(Vec::new()) };
    chat.archived_messages(&RunHandle::new(store.clone(), run)).await
}

/// Gives more of an earlier tool result that has been shortened, or of a message that a search has found.
#[tool(read_only)]
async fn recall_result(
    /// The number that the shortened result or the search names.
    result: usize,
    /// The byte to start at.
    offset: Option<usize>,
    #[bind] chat: &Chat,
    #[bind] may_search: bool,
    cx: &Ctx,
) -> Result<ToolOutput, String> {
    let context = chat.context();
    let is_out_of_view = result < context.summarised || context.shortened.contains_key(&result);
    let message = message_at(chat, result, cx).await.map_err(|error| error.to_string())?;
    let message = message
        .filter(|message| is_out_of_view && (may_search || message.role() == Role::Tool))
        .ok_or(format!("no shortened result has the number {result}"))?;
    let from = start_of(message.text(), offset.unwrap_or(0)).len();
    let page = start_of(&message.text()[from..], context.page_bytes);
    let end = from + page.len();
    Ok(if end < message.text().len() {
        ToolOutput::new(format!("{page}\n[To read on, call again with `offset` {end}.]"))
    } else {
        ToolOutput::beside_files_of(&message, page.to_owned())
    })
}

/// Searches the earlier messages that the summary stands for. Use it for a detail that the summary lacks.
#[tool(read_only)]
async fn search_chat(
    /// The words to look for.
    words: &str,
    #[bind] chat: &Chat,
    cx: &Ctx,
) -> Result<String, StoreError> {
    let archived = archived_messages(chat, cx).await?;
    let messages = (0..).zip(&archived).chain((chat.archived()..).zip(chat.messages()));
    let words = Vec::from_iter(words.split_whitespace().map(str::to_lowercase));
    let mut matches = Vec::new();
    for (position, message) in messages.take_while(|(it, _)| *it < chat.context().summarised) {
        let text = message.text().to_lowercase();
        let offsets = Vec::from_iter(words.iter().filter_map(|word| text.find(word)));
        if let Some(first) = offsets.iter().min() {
            matches.push((offsets.len(), position, *first, message));
        }
    }
    // The messages that have the most of the words come first, and among those the latest.
    matches.sort_by_key(|(count, position, ..)| std::cmp::Reverse((*count, *position)));
    let mut lines = Vec::new();
    for (_, position, first, message) in matches.into_iter().take(MAX_MATCHES) {
        let from = start_of(message.text(), first.saturating_sub(EXCERPT_BYTES / 4)).len();
        let excerpt = start_of(&message.text()[from..], EXCERPT_BYTES);
        lines.push(format!("{position} ({:?}, from byte {from}): {excerpt}", message.role()));
    }
    if lines.is_empty() {
        return Ok("No earlier message has any of those words.".to_owned());
    }
    Ok(lines.join("\n"))
}

/// The agent, with the tools that read what the model's view of `chat` leaves out.
pub(in crate::agent) fn with_recall<'a>(agent: Cow<'a, Agent>, chat: &Chat) -> Cow<'a, Agent> {
    let (context, config) = (chat.context(), &agent.0);
    // A context builder or a hook may be hiding messages, which a search would show.
    let may_hide = config.context.is_some() || !config.hooks.is_empty();
    let may_search = context.summarised > 0 && !may_hide && config.tools.get(SEARCH).is_none();
    let has_shortened = !context.shortened.is_empty()
        || context.kept.iter().any(|message| message.role() == Role::Tool);
    if !(may_search || has_shortened) || config.tools.get(RECALL).is_some() {
        return agent;
    }
    // Only a call needs the messages. A request to the model needs no more than the tools' descriptions.
    let is_called = chat.pending_calls().any(|call| {
        [RECALL, SEARCH].iter().any(|name| call.name().trim().eq_ignore_ascii_case(name))
    });
    let copy = || if is_called { chat.clone() } else { Chat::new() };
    let mut recall = tools![recall_result(chat = copy(), may_search = may_search)];
    if may_search {
        recall = recall.and(tools![search_chat(chat = copy())]);
    }
    Cow::Owned(
        agent.into_owned().with(|agent| agent.tools = std::mem::take(&mut agent.tools).and(recall)),
    )
}

//! Shortened tool results, and the tool by which a model reads them again.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jianmu_macros::{tool, tools};

use super::start_of;
use crate::agent::{Agent, Chat};
use crate::model::Message;
use crate::tool::ToolOutput;

const RECALL: &str = "recall_result";

/// The result at `position`, with only its first `bytes` and no files.
pub(super) fn shortened(position: usize, result: &Message, bytes: usize) -> Message {
    let start = start_of(result.text(), bytes);
    let note = format!(
        "[Shortened. For the rest, call `{RECALL}` with `result` {position} and `offset` {}.]",
        start.len()
    );
    result.clone().with_text(start.to_owned()).without_files(&note)
}

/// Gives more of an earlier tool result that has been shortened.
#[tool(read_only)]
fn recall_result(
    /// The number that the shortened result names.
    result: usize,
    /// The byte to start at.
    offset: Option<usize>,
    #[bind] results: &BTreeMap<usize, Message>,
    #[bind] page_bytes: usize,
) -> Result<ToolOutput, String> {
    let message =
        results.get(&result).ok_or(format!("no shortened result has the number {result}"))?;
    let from = start_of(message.text(), offset.unwrap_or(0)).len();
    let page = start_of(&message.text()[from..], page_bytes);
    let end = from + page.len();
    Ok(if end < message.text().len() {
        ToolOutput::new(format!("{page}\n[To read on, call again with `offset` {end}.]"))
    } else {
        ToolOutput::beside_files_of(message, page.to_owned())
    })
}

/// The agent, with the tool `recall_result` if the model's view of `chat` has a shortened result.
pub(in crate::agent) fn with_recall<'a>(agent: Cow<'a, Agent>, chat: &Chat) -> Cow<'a, Agent> {
    let context = chat.context();
    if context.shortened.is_empty() || agent.0.tools.get(RECALL).is_some() {
        return agent;
    }
    let results =
        context.rest(chat).filter(|(position, _)| context.shortened.contains_key(position));
    let results = BTreeMap::from_iter(results.map(|(position, result)| (position, result.clone())));
    let recall = tools![recall_result(results = results, page_bytes = context.page_bytes)];
    Cow::Owned(
        agent.into_owned().with(|agent| agent.tools = std::mem::take(&mut agent.tools).and(recall)),
    )
}

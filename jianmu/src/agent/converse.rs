//! The tool loop inside one future, for an agent that is a tool or runs a skill.

use serde_json::Value;

use super::batch::Batch;
use super::chat::Chat;
use super::config::Agent;
use super::error::AgentError;
use super::model_call::turn_round;
use super::nodes::take_parsed;
use crate::core::future::yield_once;
use crate::journal::ctx::Ctx;
use crate::model::Message;
use crate::tool::invoke::StoredBy;

/// Runs rounds of the chat's turn until `parse` accepts an answer. After a crash, the journal replays the
/// finished rounds.
pub(crate) async fn converse<T>(
    chat: &mut Chat,
    agent: &Agent,
    schema: Option<&Value>,
    parse: impl Fn(&Message) -> Result<T, String>,
    cx: &Ctx,
) -> Result<T, AgentError> {
    loop {
        turn_round(chat, agent, schema, cx).await?;
        let mut batch = Batch::default();
        std::future::poll_fn(|task| {
            batch.poll(chat, (agent, cx, StoredBy::Journal), &mut || true, task)
        })
        .await?;
        if let Some(answer) = take_parsed(chat, agent, &parse)? {
            return Ok(answer);
        }
        // With a model that answers at once, the tree's guards and timers would otherwise never be ticked.
        yield_once().await;
    }
}

//! What the journal keeps of a model call, so that code which is replayed gets the same reply or the same error.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::chat::Chat;
use super::config::Config;
use super::context::Context;
use super::error::AgentError;
use crate::core::digest::digest;
use crate::core::encoding::json::Json;
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::journal::effect::{CallKey, Cleared, Effect, Found, Intent};
use crate::model::{Message, ModelError, ModelErrorKind, Role, Usage};

/// What the journal stores of a model call: the reply, what it cost, whether it was a soft landing, and the
/// chat's compaction state if that has changed.
#[derive(Serialize, Deserialize)]
pub(super) struct RecordedReply(
    pub Message,
    pub Option<Usage>,
    pub bool,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Box<Context>>,
);

/// What the journal knows of a model call that is about to be made.
pub(super) enum Lookup<'a> {
    New(Cleared<'a>),
    /// The call was made before a resume, and has this record.
    Recorded(RecordedReply),
}

/// What the journal stores of a model call that has failed.
#[derive(Serialize, Deserialize)]
struct RecordedError {
    kind: ModelErrorKind,
    message: String,
    status: Option<u16>,
    retry_after: Option<Duration>,
}

impl From<RecordedError> for AgentError {
    fn from(RecordedError { kind, message, status, retry_after }: RecordedError) -> Self {
        let error =
            status.into_iter().fold(ModelError::new(kind, message), ModelError::with_status);
        Self::Model(retry_after.into_iter().fold(error, ModelError::with_retry_after))
    }
}

/// What tells a call from another that the code makes in its place after a resume: the chat's length, and its prompt.
///
/// The instructions and the tools' results are no part of that. They may hold the time or change with a deploy, and a new
/// reply would undo the history that was built on the recorded one.
pub(super) fn input_of(chat: &Chat, agent: &Config, cx: &Ctx) -> u64 {
    let length = (chat.messages().len() as u64).to_le_bytes();
    let mut latest = chat.messages().iter().rev();
    // The records of version 1 of the format have this input.
    if cx.is_in_v1_entry() {
        return digest([
            &length,
            latest.next().map_or("", Message::text).as_bytes(),
            agent.instructions.as_bytes(),
        ]);
    }
    let prompt = latest.find(|message| message.role() == Role::User);
    digest([&length, prompt.map_or("", Message::text).as_bytes()])
}

pub(super) fn intent() -> Intent<'static> {
    Intent::plain("model", Safety::Harmless)
}

/// Looks up a model `call`. If that has failed before a resume, this gives its error.
pub(super) async fn look_up(call: Effect<'_>) -> Result<Lookup<'_>, AgentError> {
    match call.look_up(intent()).await {
        Found::Cleared(cleared) => Ok(Lookup::New(cleared)),
        Found::Succeeded(recorded) => match recorded.result.decode() {
            Ok(reply) => Ok(Lookup::Recorded(reply)),
            Err(_) => match recorded.result.decode::<RecordedError>() {
                Ok(error) => Err(error.into()),
                Err(_) => Ok(Lookup::New(recorded.discard())),
            },
        },
        _ => Err(AgentError::Config("the record of a model call is damaged".to_owned())),
    }
}

/// Records the `error` of the call. No commit waits for that: it is stored before any effect that follows from it.
pub(super) fn record_error(cx: &Ctx, call: CallKey, error: &AgentError) {
    let AgentError::Model(error) = error else { return };
    let (kind, status, retry_after) = (error.kind(), error.status(), error.retry_after());
    if let Ok(error) =
        Json::of(&RecordedError { kind, message: error.to_string(), status, retry_after })
    {
        cx.shared.journal.keep_for_replay(call, error);
    }
}

//! Why an agent stopped.

use crate::budget::BudgetSpent;
use crate::core::BoxError;
use crate::core::failure::Fatal;
use crate::model::{ModelError, ModelErrorKind};

/// Why an agent's node failed. [`Failure::downcast_ref`](crate::Failure::downcast_ref) finds it, and
/// the [`ModelError`] in it.
///
/// Every such error ends the agent's own loop, because it is [`Fatal`] there. A `retry` around the agent
/// still tries again, unless no retry can help: after a spent budget, a refused key, an account with no
/// credit, or settings that cannot work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The model call failed.
    #[error("{0}")]
    Model(#[from] ModelError),
    /// The model used this many rounds, which is its limit, without giving an answer.
    #[error("the model gave no answer in {0} rounds; raise `Agent::max_rounds` if it needs more")]
    RoundLimit(u32),
    /// The model's answers did not fit the key's type, even when it was asked again.
    #[error("the model's answer does not fit the type asked for: {0}")]
    BadOutput(String),
    /// A budget's tokens are used up.
    #[error("{0}")]
    Budget(#[source] BudgetSpent),
    /// A hook failed.
    #[error("a hook failed: {0}")]
    Hook(#[source] BoxError),
    /// A [`ToolSource`](crate::tool::ToolSource) failed.
    #[error("the agent's tools cannot be listed: {0}")]
    Tools(#[source] BoxError),
    /// A result policy ended the turn, for this reason.
    #[error("stopped after a tool's result: {0}")]
    Stopped(String),
    /// The chat has no messages to send.
    #[error("the chat has no messages to send; add one, or begin a turn first")]
    NoMessages,
    /// The agent's settings contradict each other.
    #[error("{0}")]
    Config(String),
}

impl AgentError {
    pub(super) fn is_overflow(&self) -> bool {
        matches!(self, Self::Model(error) if error.kind() == ModelErrorKind::ContextOverflow)
    }
}

impl From<AgentError> for Fatal {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::Config(_) => Self::new(error),
            _ => Self::in_loop(error),
        }
    }
}

//! The errors of stores.

use std::error::Error;
use std::sync::Arc;

use super::BoxError;
use super::request::AnswerError;
use super::signal::SignalError;

/// Why a run could not be stored, loaded or changed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another owner has the run.
    #[error("the run `{0}` is held by another owner")]
    Held(String),
    /// This owner no longer has the run.
    #[error("the hold on the run `{0}` has been lost; attach to it again")]
    Lost(String),
    /// There is no such run, or no such step of it.
    #[error("{0}")]
    NotFound(String),
    /// A fork's id is taken.
    #[error("a run `{0}` already exists")]
    Exists(String),
    /// The run cannot be [carried over](crate::deploy) to a changed tree. It is untouched.
    #[error("the tree has changed since the run was stored: at `{path}`, {difference}")]
    #[non_exhaustive]
    TreeChanged {
        /// The node that keeps it from going on.
        path: String,
        /// Why, and what would mend it.
        difference: String,
    },
    /// A value cannot be stored, or the stored one does not fit its type.
    #[error("{0}")]
    Value(String),
    /// What is stored is damaged.
    #[error("the store is corrupt: {0}")]
    Corrupt(String),
    /// A later release wrote it.
    #[error(
        "it was stored in format {found}, and this release reads up to {known}; upgrade jianmu"
    )]
    Newer {
        /// The stored version.
        found: u64,
        /// The latest that this release reads.
        known: u64,
    },
    /// An answer was refused.
    #[error(transparent)]
    Answer(#[from] AnswerError),
    /// A signal was refused.
    #[error(transparent)]
    Signal(#[from] SignalError),
    /// The run does not go on until someone retries it.
    #[error("the run `{run}` has been set aside: {reason}")]
    #[non_exhaustive]
    SetAside {
        /// The run's id.
        run: String,
        /// Why.
        reason: String,
    },
    /// An answer has been stored, but its run does not go on until a release that fits it is deployed, or someone
    /// retries it. Giving the same answer again is harmless.
    #[error("the answer is stored, but the run `{run}` is stuck: {reason}")]
    #[non_exhaustive]
    Stuck {
        /// The run's id.
        run: String,
        /// Why.
        reason: String,
    },
    /// The server refuses the login, or cannot be trusted. A setting must change.
    #[error("the store cannot be used: {0}")]
    Refused(String),
    /// The database, the disk or the network failed.
    #[error("the store failed: {0}")]
    Backend(#[source] Arc<dyn Error + Send + Sync>),
}

impl StoreError {
    /// Whether the same may work later, with nothing mended.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Backend(_) | Self::Held(_) | Self::Lost(_))
    }

    /// Whether a host should wait, and not blame the run. A login that is refused is refused for every run.
    pub(crate) fn may_pass(&self) -> bool {
        self.is_transient() || matches!(self, Self::Refused(_))
    }

    pub(crate) fn no_such_run(run: &str) -> Self {
        Self::NotFound(format!("there is no run `{run}`"))
    }

    pub(crate) fn unencodable(error: serde_json::Error) -> Self {
        Self::Value(format!("a value cannot be stored: {error}"))
    }

    /// A [`StoreError::Backend`].
    pub fn backend(error: impl Into<BoxError>) -> Self {
        Self::Backend(error.into().into())
    }
}

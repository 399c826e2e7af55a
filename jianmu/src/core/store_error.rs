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
    /// Another runner or worker is running this run. Only one may hold a run at a time.
    #[error("the run `{0}` is held by another owner")]
    Held(String),
    /// This runner no longer holds the run, for example because its lease ran out.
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
        /// The path of the node that keeps the run from going on.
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
    /// A later release of jianmu wrote the data.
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
        /// Why it was set aside.
        reason: String,
    },
    /// An answer has been stored, but its run does not go on until a release that fits it is deployed, or someone
    /// retries it. Giving the same answer again is harmless.
    #[error("the answer is stored, but the run `{run}` is stuck: {reason}")]
    #[non_exhaustive]
    Stuck {
        /// The run's id.
        run: String,
        /// Why it is stuck.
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
    /// Whether the same call may succeed later, without anyone changing anything.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Backend(_) | Self::Held(_) | Self::Lost(_))
    }

    /// Whether a host should wait instead of counting the error against the run. That includes a refused
    /// login, which affects every run alike.
    pub(crate) fn may_pass(&self) -> bool {
        self.is_transient() || matches!(self, Self::Refused(_))
    }

    pub(crate) fn no_such_run(run: &str) -> Self {
        Self::NotFound(format!("there is no run `{run}`"))
    }

    pub(crate) fn unencodable(error: serde_json::Error) -> Self {
        Self::Value(format!("a value cannot be stored: {error}"))
    }

    /// Wraps a database's own error as a [`StoreError::Backend`]. It is for authors of a store.
    pub fn backend(error: impl Into<BoxError>) -> Self {
        Self::Backend(error.into().into())
    }
}

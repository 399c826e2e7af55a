//! How a run ends.

use super::failure::Failure;

/// How [`Runner::run`](crate::Runner::run) ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The root succeeded.
    Succeeded,
    /// The root failed.
    Failed(Failure),
    /// A [`Handle`](crate::Handle) cancelled the run.
    Cancelled,
}

/// Why a run could not reach an [`Outcome`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// A node panicked. That is a bug, not a failure, so no selector or `retry` sees it.
    #[error("`{path}` panicked: {message}")]
    #[non_exhaustive]
    Panic {
        /// The node's path.
        path: String,
        /// The panic's message.
        message: String,
    },
}

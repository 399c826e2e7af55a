//! How a run ends.

use crate::core::failure::Failure;
use crate::core::request::Request;
use crate::core::store_error::StoreError;

/// How [`Runner::run`](crate::Runner::run) ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the run may have failed, or be waiting for an answer"]
pub enum Outcome {
    /// The root succeeded.
    Succeeded,
    /// The root failed.
    Failed(Failure),
    /// Nothing more can happen until some of these are answered. [`Runner::resolve`](crate::Runner::resolve)
    /// them, or answer through the store, and run again.
    Suspended(Vec<Request>),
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
    /// The run could not be stored. It has been stopped and freed, and stands in the store as it was
    /// last committed; attach a new runner to carry on from there.
    #[error(transparent)]
    Store(#[from] StoreError),
}

//! Wrappers that tell the engine what to make of an error.

use std::error::Error;
use std::fmt;

use super::{Failure, StepError, causes, find};
use crate::core::BoxError;

/// Marks an error as not worth another try. It stops `retry`, `loop_until_success`, a `for_each` that skips or
/// keeps failures, and a supervisor's restarts. A selector still goes on to its next child.
///
/// A denial by the host, a spent budget and a model's refused key have the same effect without this wrapper.
///
/// ```
/// use jianmu::{BoxError, Fatal, node};
///
/// #[node]
/// fn log_in(password: &str) -> Result<(), BoxError> {
///     match password {
///         "" => Err(Fatal::new("no password is set").into()),
///         "sesame" => Ok(()),
///         _ => Err("wrong password".into()),
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Fatal {
    error: BoxError,
    stops_retries: bool,
}

impl Fatal {
    /// Wraps `error`, which [`Failure::downcast_ref`] can still reach.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), stops_retries: true }
    }

    /// An error that ends an agent's loop, though a `retry` around that may mend it.
    pub(crate) fn in_loop(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), stops_retries: false }
    }
}

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for Fatal {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.error)
    }
}

/// Wraps the error of a step or a tool that cannot tell whether it has had its effect, as when a connection
/// broke after a request was sent. The host then gets an
/// [`UnknownOutcome`](crate::RequestKind::UnknownOutcome) request, and a `retry` waits for its answer.
///
/// ```
/// use std::io;
///
/// use jianmu::{BoxError, Ctx, MayHaveActed, StepError, node};
///
/// # async fn post_payment(_key: &str) -> io::Result<String> { Ok(String::new()) }
/// #[node]
/// async fn charge(cx: &Ctx) -> Result<String, StepError> {
///     cx.step("charge", |key| async move {
///         post_payment(&key).await.map_err(|error| match error.kind() {
///             io::ErrorKind::ConnectionRefused => BoxError::from(error),
///             _ => MayHaveActed::new(error).into(),
///         })
///     })
///     .await
/// }
/// ```
#[derive(Debug)]
pub struct MayHaveActed(Option<BoxError>);

impl MayHaveActed {
    /// The mark alone, as the source of another error. It prints as nothing.
    pub(crate) const MARK: &Self = &Self(None);

    /// Wraps `error`, which [`Failure::downcast_ref`] can still reach.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(Some(error.into()))
    }

    pub(crate) fn marks(error: &(dyn Error + 'static)) -> bool {
        find::<Self>(error).is_some()
    }
}

impl fmt::Display for MayHaveActed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |error| error.fmt(f))
    }
}

impl Error for MayHaveActed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self.0.as_ref()?)
    }
}

/// In the chain of an error's causes, it says that no retry can mend that error. Messages leave it out.
#[derive(Debug, thiserror::Error)]
#[error("a retry cannot mend this")]
pub(crate) struct Unmendable(#[source] pub Option<BoxError>);

pub(crate) static UNMENDABLE: Unmendable = Unmendable(None);

/// Whether `error` stops `retry`, `skip_failed` and a supervisor's restarts.
pub(crate) fn stops_retries(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| {
        cause.is::<Unmendable>()
            || cause.downcast_ref::<Fatal>().is_some_and(|fatal| fatal.stops_retries)
            || cause.downcast_ref::<Failure>().is_some_and(|failure| failure.stops_retries)
            || matches!(cause.downcast_ref(), Some(StepError::Denied(_)))
    })
}

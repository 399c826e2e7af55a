//! The errors of a step, and what a resume keeps of their types.

use std::any::type_name;
use std::error::Error;
use std::fmt;
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::find;
use crate::core::BoxError;
use crate::core::catching::StoredError;
use crate::core::encoding::json::Json;

/// Why a step or a question gave no value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// The step's own code failed.
    #[error(transparent)]
    Failed(StepFailure),
    /// The host answered [`Answer::Deny`](crate::Answer::Deny), for this reason. It stops a `retry`.
    #[error("denied: {0}")]
    Denied(String),
    /// A value could not be turned into JSON, or a recorded one does not fit its type.
    #[error("the value of `{name}` does not fit: {source}")]
    #[non_exhaustive]
    Value {
        /// The step or question.
        name: String,
        /// What serde said.
        source: serde_json::Error,
    },
    /// A node reached the step of this name a second time, and the step has no [`key`](crate::Step::key). It
    /// did not run.
    #[error(
        "the step `{0}` comes up a second time in its node, and order cannot tell the two apart after a \
        resume; give each a `.key(…)`, or mark it `.read_only()` or `.idempotent()`"
    )]
    NeedsKey(String),
    /// The step of this name is `once_per_run`, in an undo of a saga or in a step that has one. It has not run.
    #[error(
        "the step `{0}` is part of what a saga undoes and may then do again, so it cannot be `once_per_run`"
    )]
    CannotBeOncePerRun(String),
}

/// The error of a step's own code. Its tests give the same answers after a resume.
///
/// A store cannot keep a Rust error. So the journal keeps the error's message, and what your code has learned from
/// [`is`](Self::is) and [`downcast_ref`](Self::downcast_ref). Call those before you await anything else, and in a
/// `join!` inside the step's own branch, so that their answers are stored together with the failure. The error itself is
/// the [`source`](Error::source), until a resume.
///
/// ```
/// use jianmu::{Ctx, StepError, node};
///
/// #[derive(Debug, thiserror::Error)]
/// #[error("the card is declined")]
/// struct Declined;
///
/// #[node]
/// async fn is_paid(cx: &Ctx) -> Result<bool, StepError> {
///     match cx.step("charge", async |_| Err(Declined)).await {
///         Err(StepError::Failed(error)) if error.is::<Declined>() => Ok(false),
///         other => other.map(|()| true),
///     }
/// }
/// ```
pub struct StepFailure {
    error: BoxError,
    /// Adds a fact to the error's record. It is absent if the code is never replayed.
    keep: Option<Box<dyn Fn(String) + Send + Sync>>,
    decoded: Box<Decoded>,
}

/// The values that have been read from a recorded error, one of each type.
#[derive(Default)]
struct Decoded(OnceLock<(BoxError, Box<Decoded>)>);

impl Decoded {
    fn keep<E: StorableError>(&self, value: E) -> Option<&E> {
        let mut value = Some(value);
        let mut slot = self;
        loop {
            if let Some((kept, next)) = slot.0.get() {
                match kept.downcast_ref() {
                    None => slot = next,
                    found => return found,
                }
            } else {
                let value = value.take()?;
                _ = slot.0.set((Box::new(value), Box::default()));
            }
        }
    }
}

/// An error whose value a store can keep.
#[diagnostic::on_unimplemented(
    message = "a resume could not give this `{Self}` back",
    label = "must be an error that is `Serialize` and `Deserialize`",
    note = "derive those; or test only the type, with `is`; or look at the error inside the step, and return an error \
            of your own"
)]
pub trait StorableError: Error + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<E: Error + Serialize + DeserializeOwned + Send + Sync + 'static> StorableError for E {}

/// The fact that an error is an `E`. It names only the crate and the type, so a deploy may move the type to another module.
pub(crate) fn fact_of_type<E>() -> String {
    let (path, parameters) = type_name::<E>().split_once('<').unwrap_or((type_name::<E>(), ""));
    let (krate, name) = (path.split("::").next(), path.rsplit("::").next());
    format!("is {} {}{parameters}", krate.unwrap_or(path), name.unwrap_or(path))
}

impl StepFailure {
    pub(crate) fn keep_facts_with(&mut self, keep: impl Fn(String) + Send + Sync + 'static) {
        self.keep = Some(Box::new(keep));
    }

    fn recorded_facts(&self) -> impl Iterator<Item = &str> {
        find::<StoredError>(&*self.error).into_iter().flat_map(|error| error.patterns.texts())
    }

    /// Whether the error, or one of its causes, is an `E`.
    pub fn is<E: Error + 'static>(&self) -> bool {
        let fact = fact_of_type::<E>();
        if find::<E>(&*self.error).is_none() {
            return self.recorded_facts().any(|it| it == fact);
        }
        self.keep.iter().for_each(|keep| keep(fact.clone()));
        true
    }

    /// The error, or the first of its causes, that is an `E`. `E` must be `Serialize` and `Deserialize`, because the
    /// value is stored.
    pub fn downcast_ref<E: StorableError>(&self) -> Option<&E> {
        let start = fact_of_type::<E>() + " = ";
        let Some(error) = find::<E>(&*self.error) else {
            let json = self.recorded_facts().find_map(|fact| fact.strip_prefix(&start))?;
            return self.decoded.keep(serde_json::from_str(json).ok()?);
        };
        if let Some((keep, json)) = self.keep.as_ref().zip(Json::of(error).ok()) {
            keep(start + json.text());
        }
        Some(error)
    }
}

impl From<BoxError> for StepFailure {
    fn from(error: BoxError) -> Self {
        Self { error, keep: None, decoded: Box::default() }
    }
}

impl From<String> for StepFailure {
    fn from(message: String) -> Self {
        BoxError::from(message).into()
    }
}

impl From<&str> for StepFailure {
    fn from(message: &str) -> Self {
        BoxError::from(message).into()
    }
}

impl fmt::Debug for StepFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl fmt::Display for StepFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl Error for StepFailure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.error)
    }
}

//! Matching an error to an arm of a `catch`, even after a store has kept only its message.

use std::error::Error;

use serde::{Deserialize, Serialize};

use super::BoxError;
use super::description::Description;
use super::failure::{Failure, Fatal, causes};

/// What one arm of a `catch` takes.
#[derive(Clone, Copy, Debug)]
pub struct ErrorPattern {
    /// The pattern as it is written.
    pub text: &'static str,
    /// Whether one error of a chain of causes fits it.
    pub fits: fn(&(dyn Error + 'static)) -> bool,
}

impl ErrorPattern {
    /// Whether `error` or one of its causes fits, or did so before it was stored.
    pub(crate) fn catches(&self, error: &(dyn Error + 'static)) -> bool {
        causes(error).any(|cause| {
            (self.fits)(cause)
                || cause.downcast_ref::<StoredError>().is_some_and(|it| it.patterns.has(self))
                || cause.downcast_ref::<Failure>().is_some_and(|it| it.patterns.has(self))
        })
    }
}

/// The texts of the patterns that an error fits, and of the facts that code has learned of it. They are stored in the
/// place of its type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Patterns(Vec<String>);

impl Patterns {
    /// Those in `trees` that catch `error`.
    pub fn of<'t>(
        error: &(dyn Error + 'static),
        trees: impl IntoIterator<Item = &'t Description>,
    ) -> Self {
        let patterns = trees.into_iter().flat_map(|tree| &tree.error_patterns);
        Self(patterns.filter(|it| it.catches(error)).map(|it| it.text.to_owned()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn add(&mut self, text: &str) {
        if !self.0.iter().any(|it| it == text) {
            self.0.push(text.to_owned());
        }
    }

    pub fn has(&self, pattern: &ErrorPattern) -> bool {
        self.0.iter().any(|text| text == pattern.text)
    }
}

/// What the journal has kept of an effect's error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct StoredError {
    pub message: String,
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub patterns: Patterns,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fatal: bool,
}

impl StoredError {
    const TIMED_OUT: &str = "timed out";

    /// A fatal error that a `catch` takes as it takes a timeout.
    pub fn in_place_of_timeout(message: String) -> Self {
        Self { message, patterns: Patterns(vec![Self::TIMED_OUT.to_owned()]), is_fatal: true }
    }

    pub fn is_in_place_of_timeout(&self) -> bool {
        self.patterns.texts().any(|text| text == Self::TIMED_OUT)
    }

    /// The error that a resume gives in the place of the first.
    pub fn into_error(self) -> BoxError {
        if self.is_fatal { Fatal::new(self).into() } else { self.into() }
    }
}

/// A type that an arm of a `catch` can name.
#[diagnostic::on_unimplemented(
    message = "`catch` matches the type of an error, and `{Self}` is no error",
    label = "must be `std::error::Error`",
    note = "give the node an error type of its own; or take any failure with `failure => …`, and read `failure.message()`"
)]
pub trait ErrorType {
    /// Whether `error` is of this type.
    fn is_type_of(error: &(dyn Error + 'static)) -> bool;
}

#[diagnostic::do_not_recommend]
impl<E: Error + 'static> ErrorType for E {
    fn is_type_of(error: &(dyn Error + 'static)) -> bool {
        error.is::<E>()
    }
}

/// Whether `error` is an `E`.
pub fn is_error<E: ErrorType>(error: &(dyn Error + 'static)) -> bool {
    E::is_type_of(error)
}

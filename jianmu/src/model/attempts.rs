//! Keeps track of a model call that takes several attempts.

use std::mem::take;

use super::usage::add_known;
use super::{Delta, DeltaSink, ModelError, Reply, Usage};

/// Adds up what the attempts cost, and tells listeners to discard the text of an attempt that failed.
pub(crate) struct Attempts<'a> {
    deltas: DeltaSink<'a>,
    has_streamed: bool,
    spent: Option<Usage>,
}

impl<'a> Attempts<'a> {
    pub fn new(deltas: DeltaSink<'a>) -> Self {
        Self { deltas, has_streamed: false, spent: None }
    }

    pub fn report(&mut self, delta: Delta<'_>) {
        self.has_streamed = delta != Delta::Discard;
        (self.deltas)(delta);
    }

    /// Ends a failed attempt that another will follow: counts its cost, and discards what it streamed.
    pub fn write_off(&mut self, error: &ModelError) {
        self.spent = add_known(self.spent, error.usage());
        if take(&mut self.has_streamed) {
            (self.deltas)(Delta::Discard);
        }
    }

    /// The last attempt's result, with the cost of them all.
    pub fn conclude(self, result: Result<Reply, ModelError>) -> Result<Reply, ModelError> {
        let all = add_known(self.spent, usage_of(&result));
        with_usage(result, all)
    }
}

/// What a call used, whether or not it succeeded.
pub(crate) fn usage_of(result: &Result<Reply, ModelError>) -> Option<Usage> {
    result.as_ref().map_or_else(ModelError::usage, Reply::usage)
}

/// `result`, with `usage` in place of its own if that is known.
pub(crate) fn with_usage(
    result: Result<Reply, ModelError>,
    usage: Option<Usage>,
) -> Result<Reply, ModelError> {
    match usage {
        Some(usage) => result.map(|it| it.with_usage(usage)).map_err(|it| it.with_usage(usage)),
        None => result,
    }
}

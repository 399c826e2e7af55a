//! Whether an effect may be repeated.

/// What an interruption in the middle of an effect means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    /// Nothing, so its intent is not stored. A model call is like this, and a read-only step.
    Harmless,
    /// It is run again, under the same key.
    Idempotent,
    /// The host must say what happened.
    AtMostOnce,
}

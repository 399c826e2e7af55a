//! How YAML is read, and how much of it.

use serde_saphyr::{Error, NonFiniteFloatPolicy, Options};

/// The limits of one document, with its aliases expanded.
pub(crate) fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            // Each level costs a debug build of the parser tens of kilobytes of stack.
            max_depth: 16,
            max_nodes: 20_000,
            max_events: 60_000,
            max_total_scalar_bytes: 1 << 20,
        },
        // `no` and `on` are words far more often than they are booleans.
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}

/// The parser's complaint without its position, which counts from the start of the fragment.
pub(super) fn complaint(error: &Error) -> String {
    let text = error.to_string();
    text.split(" at line ").next().unwrap_or_default().to_owned()
}

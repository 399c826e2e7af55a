//! How YAML is read, and how much of it.

use serde_saphyr::{Error, NonFiniteFloatPolicy, Options};

/// The limits of one document, with its aliases expanded.
pub(super) struct Limits {
    pub depth: usize,
    pub values: usize,
    pub text_mib: usize,
}

impl Limits {
    pub fn options(&self) -> Options {
        serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: self.depth,
                max_nodes: self.values,
                max_events: 3 * self.values,
                max_total_scalar_bytes: self.text_mib << 20,
                max_recorded_anchor_events: self.values,
                max_recorded_anchor_bytes: self.text_mib << 20,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: self.values },
            // `no` and `on` are words far more often than they are booleans.
            strict_booleans: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        }
    }

    /// Gives a message that states the limits, if `error` means that one of them was passed.
    pub fn breach(&self, error: &Error) -> Option<String> {
        let (Self { depth, values, text_mib }, text) = (self, error.to_string());
        // Inside an alias, the parser reports a breach only in the text of its error.
        let is_breach =
            !text.contains(DUPLICATE) && ["budget", "limit"].iter().any(|word| text.contains(word));
        is_breach.then(|| format!(
            "the YAML is over a limit: with its aliases expanded, it may nest {depth} deep and hold {values} values and {text_mib} MiB of text"
        ))
    }
}

const DUPLICATE: &str = "duplicate mapping key";

/// The parser's complaint, without its advice to programmers, and without its position, which counts
/// from the start of the fragment.
pub(super) fn complaint(error: &Error) -> String {
    let text = error.to_string();
    if text.contains("budget breached") {
        return "it has an alias, or is too large".into();
    }
    let ends = [" at line ", ", set DuplicateKeyPolicy"].iter().filter_map(|end| text.find(end));
    text[..ends.min().unwrap_or(text.len())].to_owned()
}

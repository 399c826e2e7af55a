//! Reads a length of time from a skill's files.
//!
//! The `humantime` crate is not used: it refuses a bare number of seconds, which these files allow.

use std::time::Duration;

use serde_json::Value;

/// The accepted forms, for an error message.
pub(super) const FORMS: &str =
    "a number of seconds, or `500ms`, `30s`, `5m` or `2h`, in lower case";

pub(super) fn parse(value: &Value) -> Option<Duration> {
    let with_unit = |text: &str| {
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
        units.iter().find_map(|(unit, seconds)| {
            Some(text.trim().strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * seconds)
        })
    };
    let seconds = value.as_f64().or_else(|| with_unit(value.as_str()?))?;
    // The upper bound keeps a deadline within what a clock can hold.
    Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_secs() <= u32::MAX.into())
}

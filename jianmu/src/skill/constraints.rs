//! The limits that a skill puts on its own run.

use std::time::Duration;

use serde_json::Value;

use super::duration;
use super::front_matter::{FrontMatter, same_key};

/// The limits that are also read from the top level of the front matter, where they land if the author
/// forgets to indent them.
pub(super) const LIMIT_KEYS: [&str; 5] =
    ["timeout", "max_rounds", "max_iterations", "max_tokens", "max_tool_calls"];

/// The limits under a skill's `constraints` key. If a limit is given twice, the lower value counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    timeout: Option<Duration>,
    max_rounds: Option<u32>,
    max_tokens: Option<u64>,
    max_tool_calls: Option<u64>,
}

impl Constraints {
    /// How long a run may take.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// How many times the model may be asked.
    pub fn max_rounds(&self) -> Option<u32> {
        self.max_rounds
    }

    /// How many tokens a run may use.
    pub fn max_tokens(&self) -> Option<u64> {
        self.max_tokens
    }

    /// How many tool calls a run may make.
    pub fn max_tool_calls(&self) -> Option<u64> {
        self.max_tool_calls
    }

    /// Reads the limits. A limit that cannot be read makes the skill unavailable.
    pub(super) fn read(front: &mut FrontMatter) -> Self {
        let mut constraints = Self::default();
        for key in LIMIT_KEYS {
            let Some(value) = front.get(key).cloned() else { continue };
            match constraints.set(key, &value) {
                Ok(()) => {
                    front.warn(key, format!("`{key}` belongs under `constraints`; taken as one"))
                }
                Err(why) => front.lose_limit(key, format!("`{key}` {why}")),
            }
        }
        let Some(value) = front.get("constraints").cloned() else { return constraints };
        let Value::Object(map) = value else {
            if value.as_array().is_none_or(|list| !list.is_empty()) {
                front.lose_limit("constraints", "`constraints` is not a map of limits");
            }
            return constraints;
        };
        for (key, value) in &map {
            let is_group = ["execution", "guard", "budget"].iter().any(|g| same_key(key, g));
            let limits = match value {
                Value::Object(group) if is_group => group.iter().collect(),
                _ => vec![(key, value)],
            };
            for (key, value) in limits {
                if let Err(why) = constraints.set(key, value) {
                    front.lose_limit("constraints", format!("the constraint `{key}` {why}"));
                }
            }
        }
        constraints
    }

    /// Sets the limit that `key` names. The error completes a sentence that starts with the key.
    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let is_one_of = |names: &[&str]| names.iter().any(|name| same_key(key, name));
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let count = |least: f64| {
            let count = number.filter(|n| *n >= least && n.fract() == 0.0).map(|n| n as u64);
            count.ok_or_else(|| format!("is {value}, not a whole number of at least {least}"))
        };
        // In `{max_rounds:3}`, with no space, YAML finds one key and no value.
        if value.is_null() && !key.contains([':', '=', ' ']) {
            return Ok(());
        }
        if is_one_of(&["timeout"]) {
            let time = duration::parse(value)
                .ok_or_else(|| format!("is {value}, not {}", duration::FORMS))?;
            if !time.is_zero() {
                lower(&mut self.timeout, time);
            }
        } else if is_one_of(&["max_rounds", "max_iterations"]) {
            lower(&mut self.max_rounds, count(1.0)?.try_into().unwrap_or(u32::MAX));
        } else if is_one_of(&["max_tokens", "max_budget_tokens", "total_tokens"]) {
            lower(&mut self.max_tokens, count(1.0)?);
        } else if is_one_of(&["max_tool_calls"]) {
            lower(&mut self.max_tool_calls, count(0.0)?);
        } else {
            return Err("is not timeout, max_rounds, max_tokens or max_tool_calls".into());
        }
        Ok(())
    }
}

/// Sets `limit` to `value`, unless it is lower already.
fn lower<T: Ord + Copy>(limit: &mut Option<T>, value: T) {
    *limit = Some(limit.map_or(value, |old| old.min(value)));
}

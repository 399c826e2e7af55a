//! What happened in a schedule, for people to read, and for two runs of it to be compared by.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::core::digest::digest;
use crate::text::shorten;

/// A long story is shown by its first and last lines.
const FIRST_LINES: usize = 30;
const LAST_LINES: usize = 50;

/// How much of a value's JSON a line shows.
const VALUE_WIDTH: usize = 100;

#[derive(Clone, Default)]
pub(super) struct Story {
    lines: Vec<Line>,
    /// The state, as last told.
    state: Value,
}

#[derive(Clone)]
struct Line {
    time: Duration,
    text: String,
    /// Of all that the line tells, which its text may cut short.
    digest: u64,
}

impl Story {
    pub fn tell(&mut self, time: Duration, text: String) {
        // A guard that fails on every tick is told once.
        if self.lines.last().is_none_or(|last| last.text != text) {
            self.lines.push(Line { time, digest: digest([text.as_bytes()]), text });
        }
    }

    pub fn tell_value(&mut self, time: Duration, start: &str, value: &Value) {
        let text = format!("{start} {}", shorten(&value.to_string(), VALUE_WIDTH));
        self.lines.push(Line { time, text, digest: unordered_digest(value) });
    }

    /// Tells the keys that have changed. The first state is no change.
    pub fn tell_state(&mut self, time: Duration, state: Value) {
        let before = std::mem::take(&mut self.state);
        for (key, value) in state.as_object().filter(|_| !before.is_null()).into_iter().flatten() {
            if unordered_digest(value) != unordered_digest(&before[key]) {
                let text = describe_change(key, &before[key], value);
                self.lines.push(Line { time, text, digest: unordered_digest(value) });
            }
        }
        self.state = state;
    }

    /// Where two stories first differ, if they do, and what each says there.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let same =
            |(own, other): &(&Line, &Line)| (own.time, own.digest) == (other.time, other.digest);
        let index = self.lines.iter().zip(&other.lines).take_while(same).count();
        let [own, other] = [self, other].map(|story| story.lines.get(index));
        own.or(other)?;
        let [own, other] =
            [own, other].map(|line| line.map_or("(it has ended)".to_owned(), Line::to_string));
        Some(format!("they first differ at line {}:\n  once: {own}\n  then: {other}", index + 1))
    }
}

/// Says how the value at `path` has changed. Of a long value, such as a chat, it shows the part that is new.
fn describe_change(path: &str, before: &Value, after: &Value) -> String {
    let text = after.to_string();
    let new_part = match (before, after) {
        _ if text.len() <= VALUE_WIDTH => None,
        (Value::Object(_), Value::Object(fields)) => {
            let changed = fields.iter().filter(|(name, field)| **field != before[name]);
            let largest = changed.max_by_key(|(_, field)| field.to_string().len());
            largest.map(|(name, it)| describe_change(&format!("{path}.{name}"), &before[name], it))
        }
        (Value::Array(old), Value::Array(items)) if items.starts_with(old) => {
            let last = items.last().map(Value::to_string).unwrap_or_default();
            Some(format!("`{path}` now ends with {}", shorten(&last, VALUE_WIDTH)))
        }
        _ => None,
    };
    new_part.unwrap_or_else(|| format!("`{path}` is now {}", shorten(&text, VALUE_WIDTH)))
}

/// A digest that the order of a hash map or a hash set does not change.
pub(super) fn unordered_digest(value: &Value) -> u64 {
    let mix =
        |name: &str, part: &Value| digest([name.as_bytes(), &unordered_digest(part).to_le_bytes()]);
    match value {
        Value::Array(items) => items.iter().fold(1, |sum, item| sum.wrapping_add(mix("", item))),
        Value::Object(fields) => {
            fields.iter().fold(2, |sum, (name, it)| sum.wrapping_add(mix(name, it)))
        }
        scalar => digest([scalar.to_string().as_bytes()]),
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10.3} s  {}", self.time.as_secs_f64(), self.text)
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left_out = FIRST_LINES..self.lines.len().saturating_sub(LAST_LINES);
        for (index, line) in self.lines.iter().enumerate() {
            if !left_out.contains(&index) {
                writeln!(f, "{line}")?;
            } else if index == left_out.start {
                writeln!(f, "{:>14}({} lines are left out)", "", left_out.len())?;
            }
        }
        Ok(())
    }
}

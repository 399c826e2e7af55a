//! Splits a body into server-sent events.
//!
//! A parser that keeps to the standard would lose four things that model servers send: `error:`
//! lines, a last event with no blank line after it, an error after the last event, and a body that is
//! not a stream at all.

use std::borrow::Cow;
use std::mem::take;

use super::limits::too_large;
use crate::model::ModelError;

#[derive(Debug, Default)]
pub(super) struct Event {
    /// The `event:` field, or `error` for an `error:` line.
    pub name: String,
    pub data: String,
}

#[derive(Default)]
pub(super) struct Framer {
    max_event_bytes: usize,
    /// The start of a line whose end has not arrived. A line that arrives whole is not copied here.
    line: Vec<u8>,
    after_carriage_return: bool,
    event: Event,
    is_stream: bool,
    /// The lines since the last event that belong to none.
    plain_body: String,
}

/// What a body leaves behind when it ends.
pub(super) enum Remainder {
    Nothing,
    /// An event with no blank line after it, which may have been cut short.
    Event(Event),
    /// The whole body, which was not a stream.
    PlainBody(String),
    /// Text after a stream's last event, which is how Gemini reports an error.
    Trailer(String),
}

impl Framer {
    pub fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::default() }
    }

    /// Consumes `input` up to the end of the next event, or all of it.
    pub fn next_event(&mut self, input: &mut &[u8]) -> Result<Option<Event>, ModelError> {
        while let Some((&first, rest)) = input.split_first() {
            if take(&mut self.after_carriage_return) && first == b'\n' {
                *input = rest;
                continue;
            }
            let line_end = memchr::memchr2(b'\r', b'\n', input);
            let (piece, rest) = input.split_at(line_end.unwrap_or(input.len()));
            let held = self.line.len() + self.event.data.len() + self.plain_body.len();
            if held + piece.len() > self.max_event_bytes {
                return Err(too_large("an event", self.max_event_bytes));
            }
            *input = rest;
            let Some(&ending) = input.split_off_first() else {
                self.line.extend_from_slice(piece);
                break;
            };
            self.after_carriage_return = ending == b'\r';
            if !self.line.is_empty() {
                let mut line = take(&mut self.line);
                line.extend_from_slice(piece);
                self.read_line(&line);
            } else if !piece.is_empty() {
                self.read_line(piece);
            } else if let Some(event) = self.take_event() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    pub fn finish(mut self) -> Remainder {
        // A body cut inside its first field name is still a stream.
        let line = take(&mut self.line);
        if !b"data".starts_with(&line) {
            self.read_line(&line);
        }
        match self.take_event() {
            Some(event) => Remainder::Event(event),
            None if self.plain_body.trim().is_empty() => Remainder::Nothing,
            None if self.is_stream => Remainder::Trailer(self.plain_body),
            None => Remainder::PlainBody(self.plain_body),
        }
    }

    fn read_line(&mut self, bytes: &[u8]) {
        // The strict check is much faster than the lossy one.
        let line = match str::from_utf8(bytes) {
            Ok(line) => Cow::Borrowed(line),
            Err(_) => String::from_utf8_lossy(bytes),
        };
        let line = line.trim_start_matches('\u{feff}');
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" | "error" => {
                if field == "error" {
                    field.clone_into(&mut self.event.name);
                }
                if !self.event.data.is_empty() {
                    self.event.data.push('\n');
                }
                self.event.data.push_str(value);
                self.is_stream = true;
                self.plain_body.clear();
            }
            "event" => value.clone_into(&mut self.event.name),
            "" | "id" | "retry" => {}
            _ => self.plain_body.extend([line, "\n"]),
        }
    }

    fn take_event(&mut self) -> Option<Event> {
        Some(take(&mut self.event)).filter(|event| !event.data.trim().is_empty())
    }
}

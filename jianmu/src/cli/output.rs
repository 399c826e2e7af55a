//! What a command prints: JSON for scripts, or text and tables for people.

use std::io::{self, Write};

use serde_json::Value;
use tabwriter::TabWriter;

/// A command's result in both forms.
pub(super) struct Output {
    pub json: Value,
    /// Lines, in which tabs part the columns of tables.
    pub text: String,
}

impl Output {
    pub fn sentence(json: Value, text: &str) -> Self {
        Self { json, text: printable(text) + "\n" }
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            return writeln!(out, "{}", self.json).and_then(|()| out.flush());
        }
        let mut out = TabWriter::new(out);
        out.write_all(self.text.as_bytes()).and_then(|()| out.flush())
    }
}

/// Text from a run, with escapes in place of the characters that would steer a terminal, or turn the text round.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::new();
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// The fields `columns` of `rows`, under their names.
pub(super) fn table(rows: &[Value], columns: &[&str]) -> String {
    let line = |cells: Vec<String>| cells.join("\t") + "\n";
    let head = line(columns.iter().map(|name| name.to_uppercase()).collect());
    rows.iter()
        .fold(head, |text, row| text + &line(columns.iter().map(|name| cell(&row[name])).collect()))
}

pub(super) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

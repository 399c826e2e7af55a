//! Reasoning that a model writes at the start of its text, between `<think>` tags.
//!
//! A server that has no parser for a model leaves the tags in the answer.

use super::{Delta, DeltaSink};

pub(super) const OPEN: &str = "<think>";
pub(super) const CLOSE: &str = "</think>";

/// What follows the reasoning, if `text` starts with a block of it that is closed.
pub(super) fn after_thought(text: &str) -> Option<&str> {
    let (_, answer) = text.trim_start().strip_prefix(OPEN)?.split_once(CLOSE)?;
    Some(answer.trim_start())
}

/// Whether `text` starts a block of reasoning, and ends inside it.
pub(crate) fn ends_in_thought(text: &str) -> bool {
    text.trim_start().starts_with(OPEN) && !text.contains(CLOSE)
}

/// Passes deltas on, with the text of a leading block as reasoning. A tag may come in pieces.
pub(super) struct ThoughtFilter<'a> {
    deltas: DeltaSink<'a>,
    place: FilterState,
    /// Text that may turn out to be part of a tag.
    held: String,
}

#[derive(Clone, Copy, PartialEq)]
enum FilterState {
    Start,
    InThought,
    /// The blank lines between the block and the answer.
    AfterThought,
    InAnswer,
}

impl<'a> ThoughtFilter<'a> {
    pub fn new(deltas: DeltaSink<'a>) -> Self {
        Self { deltas, place: FilterState::Start, held: String::new() }
    }

    pub fn report(&mut self, delta: Delta<'_>) {
        match delta {
            Delta::Text(text) => self.read(text),
            Delta::Reasoning(_) => (self.deltas)(delta),
            Delta::Discard => {
                self.place = FilterState::Start;
                self.held.clear();
                (self.deltas)(delta);
            }
        }
    }

    /// Reports what is left of a reply whose whole text is `text`.
    pub fn finish(self, text: &str) {
        match self.place {
            FilterState::Start if !self.held.is_empty() => (self.deltas)(Delta::Text(&self.held)),
            // The block was never closed, so it stays the reply's text.
            FilterState::InThought => (self.deltas)(Delta::Text(text)),
            _ => {}
        }
    }

    fn read(&mut self, text: &str) {
        match self.place {
            FilterState::Start => self.read_start(text),
            FilterState::InThought => self.read_thought(text),
            FilterState::AfterThought if text.trim_start().is_empty() => {}
            FilterState::AfterThought => self.begin_answer(text.trim_start()),
            FilterState::InAnswer => (self.deltas)(Delta::Text(text)),
        }
    }

    fn read_start(&mut self, text: &str) {
        let may_open = |text: &str| OPEN.starts_with(text) || text.starts_with(OPEN);
        if self.held.is_empty() && !may_open(text.trim_start()) {
            return self.begin_answer(text);
        }
        self.held.push_str(text);
        // Blank text decides nothing, and looking again at all that is held would take quadratic time.
        if text.trim().is_empty() {
            return;
        }
        let held = std::mem::take(&mut self.held);
        if let Some(thought) = held.trim_start().strip_prefix(OPEN) {
            self.place = FilterState::InThought;
            self.read_thought(thought);
        } else if may_open(held.trim_start()) {
            self.held = held;
        } else {
            self.begin_answer(&held);
        }
    }

    fn read_thought(&mut self, text: &str) {
        let text = std::mem::take(&mut self.held) + text;
        if let Some((thought, answer)) = text.split_once(CLOSE) {
            self.report_thought(thought);
            self.place = FilterState::AfterThought;
            return self.read(answer);
        }
        let tag_start = text.rfind('<').filter(|start| CLOSE.starts_with(&text[*start..]));
        let (thought, held) = text.split_at(tag_start.unwrap_or(text.len()));
        self.report_thought(thought);
        self.held.push_str(held);
    }

    fn report_thought(&mut self, thought: &str) {
        if !thought.is_empty() {
            (self.deltas)(Delta::Reasoning(thought));
        }
    }

    fn begin_answer(&mut self, text: &str) {
        self.place = FilterState::InAnswer;
        (self.deltas)(Delta::Text(text));
    }
}

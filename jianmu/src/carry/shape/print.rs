//! A shape as text. `docs/reference/formats.md` gives the format.

use std::fmt::{self, Display, Formatter};

use jianmu_rules::Mode;

use super::{Marks, Shape, ShapeNode};
use crate::core::description::binding::{Binding, Source};
use crate::core::local_key::{LocalKind, SIGIL};

/// The first line, less the version.
pub(super) const HEADING: &str = "jianmu shape";
pub(super) const VERSION: u32 = 1;

/// The word before a key that says how it is used. A plain read has none, and a result stands after `->`.
pub(super) const MODES: [(&str, Mode); 6] = [
    ("&mut", Mode::Hold),
    ("any", Mode::Look),
    ("peek", Mode::Peek),
    ("is_some", Mode::TestIsSet),
    ("is_none", Mode::TestIsAbsent),
    ("option", Mode::MatchOption),
];
/// The word before a key that is a node's own.
pub(super) const LOCAL_KINDS: [(&str, LocalKind); 5] = [
    ("let", LocalKind::Let),
    ("result", LocalKind::Result),
    ("binding", LocalKind::Binding),
    ("port", LocalKind::Port),
    ("item", LocalKind::Item),
];
pub(super) const OPTIONAL: &str = "optional";
pub(super) const WHOLE: &str = "whole";
pub(super) const ITEM: &str = "item";

impl Marks {
    pub(super) fn by_name(&mut self) -> [(&'static str, &mut bool); 6] {
        [
            ("waits", &mut self.waits),
            ("effects", &mut self.has_effects),
            ("chat", &mut self.has_chat),
            ("key_is_set", &mut self.proves_key),
            ("no_rounds", &mut self.has_no_rounds),
            ("afresh", &mut self.tries_afresh),
        ]
    }
}

pub(super) fn is_letter_of_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '.' | '#' | '&' | SIGIL)
}

/// A name: as it is, or as a JSON string if it has other letters.
struct Word<'a>(&'a str);

impl Display for Word<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match !self.0.is_empty() && self.0.chars().all(is_letter_of_word) {
            true => f.write_str(self.0),
            false => serde_json::Value::from(self.0).fmt(f),
        }
    }
}

impl Display for Binding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let used = match &self.source {
            Source::Constant(digest) => return write!(f, "{} = #{digest:06x}", Word(&self.port)),
            Source::Item => return write!(f, "{} = {ITEM}", Word(&self.port)),
            Source::Key(used) => used,
        };
        if !self.port.is_empty() {
            write!(f, "{}: ", Word(&self.port))?;
        }
        let mode = MODES.iter().find(|(_, mode)| *mode == used.mode).map(|(word, _)| *word);
        let needs = [used.is_optional.then_some(OPTIONAL), used.is_whole.then_some(WHOLE)];
        for word in needs.into_iter().chain([mode]).flatten() {
            write!(f, "{word} ")?;
        }
        Word(&used.key).fmt(f)
    }
}

fn write_list(
    f: &mut Formatter<'_>,
    (open, close): (&str, &str),
    items: impl Iterator<Item: Display>,
) -> fmt::Result {
    let mut is_empty = true;
    for item in items {
        write!(f, "{}{item}", if std::mem::take(&mut is_empty) { open } else { ", " })?;
    }
    f.write_str(if is_empty { "" } else { close })
}

impl Display for ShapeNode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.arm.is_empty() {
            write!(f, "{} => ", Word(&self.arm))?;
        }
        if self.has_id() {
            write!(f, "{} = ", Word(&self.name))?;
        }
        Word(&self.kind).fmt(f)?;
        let is_result = |it: &&Binding| it.key_use().is_some_and(|used| used.mode == Mode::Store);
        let inputs = self.bindings.iter().filter(|binding| !is_result(binding));
        if self.is_function {
            f.write_str("(")?;
            write_list(f, ("", ""), inputs)?;
            f.write_str(")")?;
        } else {
            write_list(f, (" {", "}"), inputs)?;
        }
        write_list(f, (" -> ", ""), self.bindings.iter().filter(is_result))?;
        let mut marks = self.marks;
        let marks = marks.by_name().into_iter().filter_map(|(name, is_set)| is_set.then_some(name));
        let locals = self.locals.iter().filter_map(|(name, kind)| {
            let (word, _) = LOCAL_KINDS.iter().find(|(_, other)| other == kind)?;
            Some(format!("{word} {}", Word(name)))
        });
        write_list(f, (" [", "]"), marks.map(String::from).chain(locals))
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING} {VERSION}")?;
        for (node, depth) in self.nodes.iter().zip(self.depths()) {
            (0..depth).try_for_each(|_| f.write_str("  "))?;
            writeln!(f, "{node}")?;
        }
        Ok(())
    }
}

//! Reading a shape from its text.

use std::borrow::Cow;
use std::str::FromStr;

use jianmu_rules::Mode;

use super::print::{
    HEADING, ITEM, LOCAL_KINDS, MODES, OPTIONAL, VERSION, WHOLE, is_letter_of_word,
};
use super::{Shape, ShapeNode};
use crate::core::description::binding::{Binding, KeyUse, Name, Source};

/// Why a text is no [`Shape`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of the shape: {why}")]
pub struct ShapeError {
    line: usize,
    why: String,
}

impl FromStr for Shape {
    type Err = ShapeError;

    fn from_str(text: &str) -> Result<Self, ShapeError> {
        let lines = text.trim_start_matches('\u{feff}').split('\n').map(str::trim_end).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty());
        let (heading, mut last_line) = lines.next().unwrap_or(("", 1));
        check_heading(heading).map_err(|why| ShapeError { line: last_line, why })?;
        let (mut nodes, mut lineage) = (Vec::new(), Vec::new());
        for (text, line) in lines {
            let fault = |why: String| ShapeError { line, why };
            let rest = text.trim_start_matches(' ');
            let indent = text.len() - rest.len();
            let is_second_root = indent == 0 && !nodes.is_empty();
            if indent % 2 == 1
                || indent / 2 > lineage.len()
                || is_second_root
                || rest.starts_with(char::is_whitespace)
            {
                let why = "each node but the first is indented two spaces more than its parent";
                return Err(fault(why.to_owned()));
            }
            lineage.truncate(indent / 2);
            let node = Line(rest).node().map_err(fault)?;
            nodes.push(ShapeNode { parent: lineage.last().copied(), ..node });
            lineage.push(nodes.len() - 1);
            last_line = line;
        }
        if nodes.is_empty() {
            return Err(ShapeError { line: last_line, why: "no node follows it".to_owned() });
        }
        Ok(Self::linked(nodes, false))
    }
}

fn check_heading(line: &str) -> Result<(), String> {
    match line.strip_prefix(HEADING).and_then(|version| version.trim().parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(other) => Err(format!("it is of version {other}, and this release reads {VERSION}")),
        None => Err(format!("expected `{HEADING} {VERSION}`, as `Runner::shape` writes it")),
    }
}

/// What is left of a line.
struct Line<'a>(&'a str);

impl Line<'_> {
    fn take(&mut self, sign: &str) -> bool {
        self.0.strip_prefix(sign).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn expected<T>(&self, what: &str) -> Result<T, String> {
        Err(match String::from_iter(self.0.chars().take(20)) {
            rest if rest.is_empty() => format!("expected {what} at its end"),
            rest => format!("expected {what} at `{rest}`"),
        })
    }

    fn has_word(&self) -> bool {
        self.0.starts_with(|letter| letter == '"' || is_letter_of_word(letter))
    }

    fn word(&mut self) -> Result<Name, String> {
        let (word, length) = if self.0.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
            let Some(Ok(word)) = strings.next() else { return self.expected("a JSON string") };
            (word, strings.byte_offset())
        } else if self.has_word() {
            let length = self.0.find(|letter| !is_letter_of_word(letter)).unwrap_or(self.0.len());
            (self.0[..length].to_owned(), length)
        } else {
            return self.expected("a name");
        };
        self.0 = self.0[length..].trim_start();
        Ok(Cow::Owned(word))
    }

    /// Reads items up to the sign `close`, or with none, for as long as a comma follows.
    fn list(
        &mut self,
        close: Option<&str>,
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        if close.is_some_and(|close| self.take(close)) {
            return Ok(());
        }
        item(self)?;
        while self.take(",") {
            item(self)?;
        }
        match close {
            Some(close) if !self.take(close) => self.expected(&format!("`{close}`")),
            _ => Ok(()),
        }
    }

    fn node(mut self) -> Result<ShapeNode, String> {
        let mut node = ShapeNode { name: self.word()?, ..ShapeNode::default() };
        if self.take("=>") {
            node.arm = std::mem::replace(&mut node.name, self.word()?);
        }
        node.kind = if self.take("=") { self.word()? } else { node.name.clone() };
        node.is_function = self.take("(");
        if node.is_function || self.take("{") {
            let close = if node.is_function { ")" } else { "}" };
            self.list(Some(close), |line| line.binding().map(|it| node.bindings.push(it)))?;
        }
        if self.take("->") {
            let result = |key| Binding::of_key(key, Mode::Store);
            self.list(None, |line| line.word().map(|key| node.bindings.push(result(key))))?;
        }
        if self.take("[") {
            self.list(Some("]"), |line| {
                let word = line.word()?;
                if let Some(&(_, kind)) = LOCAL_KINDS.iter().find(|(name, _)| *name == word) {
                    return line.word().map(|name| node.locals.push((name, kind)));
                }
                let mark = node.marks.by_name().into_iter().find(|(name, _)| *name == word);
                *mark.ok_or_else(|| format!("`{word}` is no mark"))?.1 = true;
                Ok(())
            })?;
        }
        if self.0.is_empty() { Ok(node) } else { self.expected("the end of the line") }
    }

    fn binding(&mut self) -> Result<Binding, String> {
        let (mut port, mut key) = (Name::default(), self.word()?);
        if self.take("=") {
            let value = self.word()?;
            let digest = value.strip_prefix('#').and_then(|it| u32::from_str_radix(it, 16).ok());
            let source = digest.map(Source::Constant).or((value == ITEM).then_some(Source::Item));
            let source = source.ok_or_else(|| format!("`{value}` is no constant's digest"))?;
            return Ok(Binding { port: key, source });
        }
        if self.take(":") {
            port = std::mem::replace(&mut key, self.word()?);
        }
        let mut used = KeyUse { key, mode: Mode::Read, is_optional: false, is_whole: false };
        while self.has_word() {
            let word = std::mem::replace(&mut used.key, self.word()?);
            match MODES.iter().find(|(name, _)| *name == word) {
                Some((_, mode)) => used.mode = *mode,
                None if word == OPTIONAL => used.is_optional = true,
                None if word == WHOLE => used.is_whole = true,
                None => return Err(format!("`{word}` is no way to use a key")),
            }
        }
        Ok(Binding { port, source: Source::Key(used) })
    }
}

//! Splits a SKILL.md, and reads its front matter even where that is not valid YAML.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::{Map, Value};

use super::restrictions::is_restriction;
use super::yaml::Limits;
use super::{SkillError, Warning, yaml};
use jianmu_rules::spelling::near_miss;

const MAX_BYTES: usize = 64 << 10;
/// The depth is low because each level costs a debug build of the parser tens of kilobytes of stack.
const LIMITS: Limits = Limits { depth: 16, values: 20_000, text_mib: 1 };

/// A top-level key and the lines that belong to it.
#[derive(Clone, Copy)]
struct KeyBlock<'a> {
    key: &'a str,
    line: usize,
    text: &'a str,
}

impl KeyBlock<'_> {
    /// The text after the key's colon.
    fn written(&self) -> &str {
        self.text.split_once(':').map_or("", |(_, value)| value.trim())
    }

    /// The value as it was typed, on one line.
    fn literal(&self) -> String {
        let lines = self.written().lines().map(str::trim);
        let lines = lines.skip_while(|line| matches!(*line, ">" | ">-" | "|" | "|-"));
        // A stray line below a name is no part of it.
        let most = if same_key(self.key, "name") { 1 } else { usize::MAX };
        lines.filter(|line| !line.is_empty()).take(most).collect::<Vec<_>>().join(" ")
    }
}

/// The YAML between the `---` lines of a SKILL.md, and the mistakes found in it so far.
pub(super) struct FrontMatter<'a> {
    path: &'a Path,
    entries: Vec<KeyBlock<'a>>,
    /// The line numbers that the front matter covers, if the file has any.
    pub(super) lines: Option<Range<usize>>,
    /// Whether the front matter as a whole is valid YAML.
    is_valid: bool,
    pub(super) values: Map<String, Value>,
    pub(super) warnings: Vec<Warning>,
    /// The limits that the front matter tries to set but that cannot be read. Each makes the skill
    /// unavailable, since the skill would otherwise run without that limit.
    pub(super) lost_limits: Vec<Warning>,
}

impl<'a> FrontMatter<'a> {
    /// Gives the front matter and the body of `text`, whose lines end in LF.
    pub(super) fn split(path: &'a Path, text: &'a str) -> Result<(Self, &'a str), SkillError> {
        let mut front = Self {
            path,
            entries: Vec::new(),
            lines: None,
            is_valid: false,
            values: Map::new(),
            warnings: Vec::new(),
            lost_limits: Vec::new(),
        };
        let start = text.trim_start();
        let (first, mut rest) = start.split_once('\n').unwrap_or((start, ""));
        if first.trim_end() != "---" {
            return Ok((front, text));
        }
        let mut opening = 1 + text[..text.len() - start.len()].matches('\n').count();
        if let Some(after) = after_second_opening(rest) {
            opening += rest[..rest.len() - after.len()].matches('\n').count();
            front.warn_at(opening, "the opening `---` is doubled; one is ignored");
            rest = after;
        }
        let mut end = 0;
        for line in rest.split_inclusive('\n') {
            if line.trim_end() == "---" {
                front.read(&rest[..end], opening)?;
                return Ok((front, &rest[end + line.len()..]));
            }
            end += line.len();
        }
        Err(SkillError::invalid(path, opening, "the front matter has no closing `---` line"))
    }

    /// Parses the front matter `text`. `opening` is the line number of its first `---`.
    fn read(&mut self, text: &'a str, opening: usize) -> Result<(), SkillError> {
        let refuse = |message: String| Err(SkillError::invalid(self.path, opening, message));
        if text.len() > MAX_BYTES {
            return refuse(format!(
                "the front matter is over the limit of {} KiB",
                MAX_BYTES >> 10
            ));
        }
        self.lines = Some(opening + 1..opening + 1 + text.lines().count());
        self.entries = entries(text, opening + 1);
        let spaced = with_spaces(text);
        let parse = |text| serde_saphyr::from_str_with_options::<Option<_>>(text, LIMITS.options());
        // The parser takes a key after a tab for one at the margin, so it must not see such a line.
        let odd_line = text.lines().position(is_oddly_indented);
        match parse(if odd_line.is_some() { &spaced } else { text }) {
            Ok(values) => {
                self.values = values.unwrap_or_default();
                self.is_valid = true;
                if let Some(index) = odd_line {
                    let message =
                        "YAML indents only with plain spaces; the others are taken as those";
                    self.warn_at(opening + 1 + index, message);
                }
            }
            Err(error) => {
                if let Some(why) = error.budget_breach().and_then(|_| LIMITS.breach(&error)) {
                    return refuse(why);
                }
                self.read_each_key();
                if self.warnings.is_empty() {
                    let line = opening + error.location().map_or(0, |at| at.line() as usize);
                    let why = yaml::complaint(&error);
                    self.warn_at(line, format!("invalid YAML ({why}); each key was read alone"));
                }
            }
        }
        Ok(())
    }

    /// Parses each top-level key alone, so that a mistake in one key does not lose the others.
    fn read_each_key(&mut self) {
        for entry @ KeyBlock { key, line, text } in self.entries.clone() {
            let mut options = LIMITS.options();
            // Each key has a budget of its own here, so aliases could multiply the limit.
            if let Some(budget) = &mut options.budget {
                budget.max_aliases = 0;
            }
            let text = with_spaces(text);
            let parsed = serde_saphyr::from_str_with_options::<Map<_, _>>(&text, options);
            let values = parsed.unwrap_or_else(|error| {
                let why = yaml::complaint(&error);
                self.warn_at(line, format!("`{key}` is not valid YAML ({why}); taken as text"));
                Map::from_iter([(key.to_owned(), entry.literal().into())])
            });
            for (key, value) in values {
                if self.values.insert(key.clone(), value).is_none() {
                    continue;
                }
                if is_restriction(&key) {
                    self.lose_limit_at(line, format!("`{key}` is given twice"));
                } else {
                    self.warn_at(line, format!("`{key}` is given again; the last one is used"));
                }
            }
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        field(&self.values, key)
    }

    fn entry(&self, key: &str) -> Option<KeyBlock<'a>> {
        let entries = || self.entries.iter().rev().copied();
        entries().find(|e| e.key == key).or_else(|| entries().find(|e| same_key(e.key, key)))
    }

    pub(super) fn line(&self, key: &str) -> usize {
        self.entry(key).map_or(1, |entry| entry.line)
    }

    pub(super) fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.warn_at(self.line(key), message);
    }

    fn warn_at(&mut self, line: usize, message: impl Into<String>) {
        self.warnings.push(Warning::new(self.path, line, message));
    }

    /// Notes that a limit under `key` cannot be read, which makes the skill unavailable.
    pub(super) fn lose_limit(&mut self, key: &str, message: impl Into<String>) {
        self.lose_limit_at(self.line(key), message);
    }

    pub(super) fn lose_limit_at(&mut self, line: usize, message: impl Into<String>) {
        self.lost_limits.push(Warning::new(self.path, line, message));
    }

    /// Whether a line that looks like `key` is accounted for. In valid YAML it always is: it may be a line of
    /// a description, or a key of something else.
    pub(super) fn has_read(&self, key: &str) -> bool {
        fn has_key(map: &Map<String, Value>, key: &str) -> bool {
            map.iter().any(|(name, value)| {
                same_key(name, key) || value.as_object().is_some_and(|inner| has_key(inner, key))
            })
        }
        self.is_valid || has_key(&self.values, key)
    }

    /// The trimmed text of `key`, unless that is empty.
    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        let text = match (self.get(key)?, self.entry(key)) {
            (Value::String(text), _) => text.clone(),
            (Value::Array(_) | Value::Object(_), Some(entry)) => {
                self.warn(key, format!("`{key}` is a list or a map in YAML; taken as text"));
                entry.literal()
            }
            // Read again as a string, or `1.10` would come back as `1.1`.
            (_, Some(entry)) => serde_saphyr::from_str_with_options(entry.text, LIMITS.options())
                .ok()
                .and_then(|map: BTreeMap<String, String>| map.into_values().next())
                .unwrap_or_else(|| entry.literal()),
            (other, None) => other.to_string(),
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether YAML took the end of an unquoted value, as in `fixes issue #12`, for a comment.
    pub(super) fn is_cut_by_comment(&self, key: &str, value: &str) -> bool {
        self.entry(key).is_some_and(|entry| {
            entry.written().strip_prefix(value).is_some_and(|rest| rest.starts_with(" #"))
        })
    }

    /// The value of `key` as a boolean. Any other value gives a warning.
    pub(super) fn flag(&mut self, key: &str) -> Option<bool> {
        let flag = boolean(self.get(key)?);
        if flag.is_none() {
            self.warn(key, format!("`{key}` is neither true nor false; ignored"));
        }
        flag
    }

    /// The names under `key`: a list, a string, or a map whose `builtin` is one of those.
    pub(super) fn names(&mut self, key: &str) -> Vec<String> {
        let Some(value) = self.get(key) else { return Vec::new() };
        let value = value.as_object().and_then(|map| field(map, "builtin")).unwrap_or(value);
        let (names, complete) = names(value);
        if !complete {
            self.warn(key, format!("`{key}` holds something that is not a name; that is ignored"));
        }
        names
    }
}

/// If the opening `---` is doubled, gives the text after the second one. A key and a closing `---` must
/// follow, or else the front matter is merely empty.
fn after_second_opening(text: &str) -> Option<&str> {
    let (first, rest) = text.trim_start().split_once('\n')?;
    let is_fence = |line: &str| line.trim_end() == "---";
    let has_key = rest.trim_start().lines().next().and_then(key_of).is_some();
    (is_fence(first) && has_key && rest.lines().any(is_fence)).then_some(rest)
}

/// A key that is most likely a misspelling of another.
pub(super) struct Misspelling<'k> {
    pub key: String,
    pub meant: &'k str,
}

impl Misspelling<'_> {
    pub fn message(&self) -> String {
        format!("`{}` is ignored; did you mean `{}`?", self.key, self.meant)
    }
}

/// Finds the keys of `map` that look like a `known` key which `map` lacks. Other products have keys of their
/// own, so only a close likeness counts.
pub(super) fn misspelt<'k>(map: &Map<String, Value>, known: &[&'k str]) -> Vec<Misspelling<'k>> {
    let unknown = map.keys().filter(|key| !known.iter().any(|other| same_key(key, other)));
    let misspellings = unknown.filter_map(|key| {
        let close = known.iter().copied().filter(|other| other.len().abs_diff(key.len()) <= 2);
        let meant = near_miss(key, close).filter(|meant| field(map, meant).is_none())?;
        Some(Misspelling { key: key.clone(), meant })
    });
    misspellings.collect()
}

/// Splits the front matter at its top-level keys, without parsing it.
fn entries(text: &str, first_line: usize) -> Vec<KeyBlock<'_>> {
    let mut entries: Vec<KeyBlock> = Vec::new();
    let (mut start, mut end) = (0, 0);
    // The whole front matter may be indented.
    let first = text.lines().find(|line| key_of(line.trim_start()).is_some()).unwrap_or_default();
    let margin = &first[..first.len() - first.trim_start().len()];
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if let Some(key) = key_of(line.strip_prefix(margin).unwrap_or(line)) {
            start = end;
            entries.push(KeyBlock { key, line: first_line + index, text: "" });
        }
        end += line.len();
        if let Some(entry) = entries.last_mut() {
            entry.text = &text[start..end];
        }
    }
    entries
}

fn split_indentation(line: &str) -> (&str, &str) {
    let rest = line.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    line.split_at(line.len() - rest.len())
}

/// Whether `line` is a key or a list item that is indented with a tab, or with a no-break space from a web
/// page.
fn is_oddly_indented(line: &str) -> bool {
    let (indentation, rest) = split_indentation(line);
    indentation.contains(|c| c != ' ') && (key_of(rest).is_some() || rest.starts_with("- "))
}

/// Replaces each indentation with plain spaces, the only kind that YAML allows. A tab becomes one level,
/// whose width is taken from the lines that are indented with spaces.
fn with_spaces(text: &str) -> String {
    let lines = || text.split_inclusive('\n').map(split_indentation);
    let spaced = lines()
        .filter(|(indentation, rest)| !indentation.contains('\t') && !rest.trim().is_empty());
    let depths = spaced.map(|(indentation, _)| indentation.chars().count());
    let level = depths.filter(|depth| *depth > 0).min().unwrap_or(4).min(8);
    let respaced = lines().map(|(indentation, rest)| {
        " ".repeat(indentation.chars().map(|c| if c == '\t' { level } else { 1 }).sum()) + rest
    });
    respaced.collect()
}

/// The key that `line` starts with, if it starts with one at the margin.
pub(super) fn key_of(line: &str) -> Option<&str> {
    if line.starts_with(|c: char| c.is_whitespace() || c == '-') {
        return None;
    }
    let key = line.split_once(':')?.0.trim_end().trim_matches(['"', '\'']);
    let plain = key.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    (plain && !key.is_empty()).then_some(key)
}

/// Keys match in any letter case, with or without `-` and `_`.
pub(super) fn same_key(a: &str, b: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|b| !matches!(b, b'-' | b'_')).map(|b| b.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

/// The value of `key`, unless that is null.
pub(super) fn field<'a>(map: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    let loosely = || map.iter().find(|(other, _)| same_key(other, key)).map(|(_, value)| value);
    map.get(key).or_else(loosely).filter(|value| !value.is_null())
}

pub(super) fn boolean(value: &Value) -> Option<bool> {
    let word = value.as_str().map_or_else(|| value.to_string(), |s| s.trim().to_lowercase());
    match word.as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Reads the names in a list or a string. Also gives whether the value held nothing but names.
pub(super) fn names(value: &Value) -> (Vec<String>, bool) {
    fn tidy<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
        names.map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }
    match value {
        Value::Array(items) => {
            (tidy(items.iter().filter_map(Value::as_str)), items.iter().all(Value::is_string))
        }
        Value::String(text) => {
            // `Bash(gh pr:*)` is one name.
            let mut depth = 0_usize;
            let pieces = text.split(|c: char| {
                match c {
                    '(' => depth += 1,
                    ')' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                depth == 0 && (c == ',' || c.is_whitespace())
            });
            (tidy(pieces), true)
        }
        _ => (Vec::new(), false),
    }
}

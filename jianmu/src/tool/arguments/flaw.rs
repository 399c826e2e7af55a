//! What is wrong with an argument, and where, in words that let a model mend its call.

use std::fmt;
use std::rc::Rc;

use serde_json::Value;

use crate::text::shorten;

const MAX_FLAWS_SHOWN: usize = 8;
const MAX_NAMES_SHOWN: usize = 30;
const MAX_NAME_CHARS: usize = 64;

/// One step from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PathSegment {
    Field(String),
    Item(usize),
}

/// The steps from the arguments to a part of them. It displays as `lines[2].sku`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Path(pub Vec<PathSegment>);

/// A [`Path`] on the stack of a walk, which costs nothing until a flaw needs it.
#[derive(Clone, Copy)]
pub(super) enum StackPath<'a> {
    Root,
    Field(&'a StackPath<'a>, &'a str),
    Item(&'a StackPath<'a>, usize),
}

impl StackPath<'_> {
    pub fn to_path(self) -> Path {
        let (outer, step) = match self {
            Self::Root => return Path::default(),
            Self::Field(outer, name) => (outer, PathSegment::Field(name.to_owned())),
            Self::Item(outer, index) => (outer, PathSegment::Item(index)),
        };
        let mut path = outer.to_path();
        path.0.push(step);
        path
    }
}

impl Path {
    /// The name that the path ends in, or nothing if the path ends in a list's item.
    pub fn last_name(&self) -> &str {
        match self.0.last() {
            Some(PathSegment::Field(name)) => name,
            _ => "",
        }
    }

    /// The part of `root` that the path leads to.
    pub fn find<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            PathSegment::Field(name) => value.get(name),
            PathSegment::Item(index) => value.get(index),
        })
    }

    /// The list or the object that holds the part that the path leads to.
    pub fn find_holder<'v>(&self, root: &'v mut Value) -> Option<&'v mut Value> {
        self.0.split_last()?.1.iter().try_fold(root, |value, step| match step {
            PathSegment::Field(name) => value.get_mut(name),
            PathSegment::Item(index) => value.get_mut(index),
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            PathSegment::Field(name) if position == 0 => {
                f.write_str(&shorten(name, MAX_NAME_CHARS))
            }
            PathSegment::Field(name) => write!(f, ".{}", shorten(name, MAX_NAME_CHARS)),
            PathSegment::Item(index) => write!(f, "[{index}]"),
        })
    }
}

/// A part of a value that does not fit its schema.
pub(crate) struct Flaw<'s> {
    pub path: Path,
    pub kind: FlawKind<'s>,
}

pub(crate) enum FlawKind<'s> {
    /// The part has an unknown name. Its object takes only these names.
    Unknown(Rc<[&'s str]>),
    Missing,
    /// The part is not of this `type`.
    Type(&'s Value),
    /// The part is not one of these choices.
    Choice(&'s [Value]),
    /// The part is past the bound that this keyword sets.
    Bound(&'static str, &'s Value),
    /// The part fits only once it is converted, and there are several ways to do that.
    Ambiguous,
    /// The walk has used up its steps.
    TooIntricate,
}

impl Flaw<'_> {
    pub fn is_unknown_name(&self) -> bool {
        matches!(self.kind, FlawKind::Unknown(_))
    }
}

impl fmt::Display for Flaw<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match &self.kind {
            FlawKind::Unknown(names) => {
                write!(f, "there is no argument `{path}`")?;
                write_advice(f, path.last_name(), names)
            }
            FlawKind::Missing => write!(f, "`{path}` is missing"),
            FlawKind::Type(kind) => write!(f, "`{path}` is not of type {kind}"),
            FlawKind::Choice(choices) => {
                let choices = Value::from(*choices).to_string();
                write!(f, "`{path}` is not one of {}", shorten(&choices, 1000))
            }
            FlawKind::Bound(keyword, bound) => {
                write!(f, "`{path}` is past its {keyword} of {bound}")
            }
            FlawKind::Ambiguous => {
                write!(f, "`{path}` can be read in several ways, so give it the type that is meant")
            }
            FlawKind::TooIntricate => f.write_str("the value is too intricate to check"),
        }
    }
}

fn write_advice(f: &mut fmt::Formatter<'_>, unknown: &str, names: &[&str]) -> fmt::Result {
    if let Some(meant) = near_miss(unknown, names) {
        return write!(f, " (did you mean `{meant}`?)");
    }
    if names.is_empty() {
        return f.write_str(" (none is taken there)");
    }
    let shown = &names[..names.len().min(MAX_NAMES_SHOWN)];
    let more = if shown.len() < names.len() { ", and more" } else { "" };
    write!(f, " (the names there are `{}`{more})", shown.join("`, `"))
}

/// The name that `unknown` most likely stands for: one in another case style, misspelt, or with a word
/// more or less.
fn near_miss<'n>(unknown: &str, names: &[&'n str]) -> Option<&'n str> {
    let letters = |name: &str| -> String {
        let letters = name.chars().filter(|letter| letter.is_alphanumeric());
        letters.take(MAX_NAME_CHARS).flat_map(char::to_lowercase).collect()
    };
    let unknown = letters(unknown);
    let near = names.iter().filter_map(|name| {
        let known = letters(name);
        let distance = strsim::osa_distance(&unknown, &known);
        let shorter = unknown.chars().count().min(known.chars().count());
        let is_part = shorter >= 3 && (unknown.contains(&known) || known.contains(&unknown));
        (distance <= shorter / 3 || is_part).then_some((distance, *name))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// `Ok` if there are no complaints, and otherwise the first few of them.
pub(super) fn refuse_if_any(mut complaints: impl Iterator<Item = String>) -> Result<(), String> {
    let shown = Vec::from_iter(complaints.by_ref().take(MAX_FLAWS_SHOWN));
    if shown.is_empty() {
        return Ok(());
    }
    let more = if complaints.next().is_some() { "; and more" } else { "" };
    Err(format!("{}{more}. The tool was not run.", shown.join("; ")))
}

//! The forms that choose an arm: `match`, `if`, `while`, and the arms of a `catch`.

use proc_macro2::Ident;
use syn::Pat;

use super::{Expression, Key, Node};

pub struct Choice {
    pub keyword: Keyword,
    pub subject: Subject,
    /// An `if` has two, and a `while` one.
    pub arms: Vec<Arm>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keyword {
    Match,
    If,
    While,
}

impl Keyword {
    pub fn name(self) -> &'static str {
        match self {
            Self::Match => "match",
            Self::If => "if",
            Self::While => "while",
        }
    }
}

/// What the choice is made by.
pub enum Subject {
    /// The patterns match a key.
    Key(Key),
    Value(Expression),
    /// The first arm is chosen if it holds.
    Condition(Expression),
    /// The patterns match the failure of the body of a `catch`.
    Failure,
}

pub struct Arm {
    /// What a description calls it.
    pub text: String,
    pub pattern: Pat,
    /// The names that the pattern binds.
    pub names: Vec<Ident>,
    pub guard: Option<Expression>,
    pub node: Node,
}

pub fn alternatives(pattern: &Pat) -> Vec<&Pat> {
    match pattern {
        Pat::Or(or) => or.cases.iter().flat_map(alternatives).collect(),
        Pat::Paren(inner) => alternatives(&inner.pat),
        Pat::Ident(named) => {
            named.subpat.as_ref().map_or(vec![pattern], |(_, it)| alternatives(it))
        }
        single => vec![single],
    }
}

fn is_variant(path: &syn::Path, variant: &str) -> bool {
    let mut names = path.segments.iter().rev().map(|segment| &segment.ident);
    names.next().is_some_and(|it| it == variant) && names.next().is_none_or(|it| it == "Option")
}

fn is_some(pattern: &Pat) -> bool {
    matches!(pattern, Pat::TupleStruct(some) if is_variant(&some.path, "Some"))
}

fn is_none(pattern: &Pat) -> bool {
    matches!(pattern, Pat::Ident(none) if none.ident == "None")
        || matches!(pattern, Pat::Path(none) if is_variant(&none.path, "None"))
}

/// Whether the patterns match an `Option` itself.
pub fn is_on_option<'p>(patterns: impl IntoIterator<Item = &'p Pat>) -> bool {
    patterns.into_iter().flat_map(alternatives).any(|pattern| is_some(pattern) || is_none(pattern))
}

impl Choice {
    pub fn is_on_option(&self) -> bool {
        is_on_option(self.arms.iter().map(|arm| &arm.pattern))
    }

    /// For each arm, whether it is entered only if the key that is matched is set.
    pub fn proving_arms(&self) -> Vec<bool> {
        let (is_on_key, mut is_none_taken) = (matches!(self.subject, Subject::Key(_)), false);
        let proves = |arm: &Arm| {
            let patterns = alternatives(&arm.pattern);
            let proves = is_none_taken || patterns.iter().all(|it| is_some(it));
            is_none_taken |= arm.guard.is_none() && patterns.iter().any(|it| is_none(it));
            is_on_key && proves
        };
        self.arms.iter().map(proves).collect()
    }

    /// Whether some arm is always chosen. rustc sees to that, except in a `catch`.
    pub fn is_exhaustive(&self) -> bool {
        let takes_all = |arm: &Arm| match &arm.pattern {
            Pat::Ident(named) => named.subpat.is_none() && !arm.names.is_empty(),
            other => matches!(other, Pat::Wild(_)),
        };
        !matches!(self.subject, Subject::Failure)
            || self.arms.iter().any(|arm| arm.guard.is_none() && takes_all(arm))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let subject = match &self.subject {
            Subject::Value(value) | Subject::Condition(value) => Some(value),
            Subject::Key(_) | Subject::Failure => None,
        };
        subject.into_iter().chain(self.arms.iter().filter_map(|arm| arm.guard.as_ref()))
    }
}

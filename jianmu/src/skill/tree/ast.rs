//! A parsed `tree.yaml`.

use std::fmt;
use std::time::Duration;

pub(crate) use jianmu_rules::Composite;

use crate::core::failure::FailureKind;

#[derive(Debug)]
pub(crate) struct Step {
    pub form: Form,
    pub id: Option<String>,
    pub line: u64,
    pub shared: Vec<Key>,
}

#[derive(Debug)]
pub(crate) enum Form {
    Composite(Composite, Vec<Step>),
    Decorator(Decorator, Box<Step>),
    Has(Key),
    Match {
        key: Key,
        cases: Vec<(String, Step)>,
        otherwise: Option<Box<Step>>,
    },
    ForEach {
        list: Key,
        item: String,
        limit: Option<u64>,
        skip_failed: bool,
        body: Call,
        to: Option<Key>,
    },
    Call(Call),
    /// Its `then`, and its `else`.
    If(Condition, Vec<Step>),
    While(Condition, Box<Step>),
    /// Its body, and an `OnFailure`.
    Catch(Vec<Step>),
    /// Each arm takes one kind of failure, or with `None` any.
    OnFailure(Vec<(Option<FailureKind>, Step)>),
    /// Stores the failure that its arm handles.
    KeepFailure(Key),
    /// Its steps and undos, and for each whether it is an undo.
    Saga(Vec<Step>, Vec<bool>),
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub key: Key,
    /// The text that the key is compared with, and whether the two must be equal. With `None`, the key must be `true`.
    pub comparison: Option<(String, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decorator {
    Invert,
    ForceSuccess,
    ForceFailure,
    Retry {
        attempts: u64,
        /// The first pause between attempts.
        backoff: Option<Duration>,
        is_afresh: bool,
    },
    Repeat(u64),
    RepeatForever,
    LoopUntilSuccess(u64),
    Timeout(Duration),
    Deadline(Duration),
    Shield,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub name: String,
    pub ports: Vec<(String, Source)>,
    pub to: Option<Key>,
    pub line: u64,
    /// The line of each of `ports`.
    pub port_lines: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Key(Key),
    Constant(serde_json::Value),
}

/// A key of the state, then fields inside it. It is never empty.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Key(pub Vec<String>);

impl Key {
    pub(crate) fn root(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

impl Step {
    /// One with no `id`.
    pub(crate) fn new(form: Form, line: u64) -> Self {
        Self { form, id: None, line, shared: Vec::new() }
    }

    pub(crate) fn children(&self) -> Vec<&Self> {
        match &self.form {
            Form::Composite(_, children)
            | Form::If(_, children)
            | Form::Catch(children)
            | Form::Saga(children, _) => children.iter().collect(),
            Form::Decorator(_, child) | Form::While(_, child) => vec![child],
            Form::OnFailure(arms) => arms.iter().map(|(_, step)| step).collect(),
            Form::Match { cases, otherwise, .. } => {
                cases.iter().map(|(_, step)| step).chain(otherwise.as_deref()).collect()
            }
            _ => Vec::new(),
        }
    }
}

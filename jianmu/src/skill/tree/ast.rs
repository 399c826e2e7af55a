//! A parsed `tree.yaml`.

use std::fmt;
use std::time::Duration;

pub(crate) use jianmu_rules::Composite;

use crate::core::failure::FailureKind;

/// One node of the file, with the nodes below it.
#[derive(Debug)]
pub(crate) struct YamlNode {
    pub form: NodeKind,
    pub id: Option<String>,
    pub line: u64,
    /// The keys that the node's `shared` lists.
    pub shared: Vec<Key>,
}

/// Which kind of node it is, with that kind's settings and children.
#[derive(Debug)]
pub(crate) enum NodeKind {
    Composite(Composite, Vec<YamlNode>),
    Decorator(Decorator, Box<YamlNode>),
    Has(Key),
    Match {
        key: Key,
        cases: Vec<(String, YamlNode)>,
        otherwise: Option<Box<YamlNode>>,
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
    /// The children are the `then` branch and any `else` branch.
    If(Condition, Vec<YamlNode>),
    While(Condition, Box<YamlNode>),
    /// The children are the body and an `OnFailure`.
    Catch(Vec<YamlNode>),
    /// Each arm handles one kind of failure. An arm with `None` handles every kind.
    OnFailure(Vec<(Option<FailureKind>, YamlNode)>),
    /// Stores the failure that its arm handles.
    KeepFailure(Key),
    /// The steps and undos in order, and for each of them whether it is an undo.
    Saga(Vec<YamlNode>, Vec<bool>),
}

/// The condition of an `if` or a `while`.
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

/// A call of a registered node.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub name: String,
    pub ports: Vec<(String, PortSource)>,
    /// The key that gets the result.
    pub to: Option<Key>,
    pub line: u64,
    /// The line of each of `ports`.
    pub port_lines: Vec<u64>,
}

/// Where a port's value comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PortSource {
    Key(Key),
    Constant(serde_json::Value),
}

/// A path such as `user.name`: a key of the state, then fields inside it. It is never empty.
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

impl YamlNode {
    /// A node with no `id` and no shared keys.
    pub(crate) fn new(form: NodeKind, line: u64) -> Self {
        Self { form, id: None, line, shared: Vec::new() }
    }

    pub(crate) fn children(&self) -> Vec<&Self> {
        match &self.form {
            NodeKind::Composite(_, children)
            | NodeKind::If(_, children)
            | NodeKind::Catch(children)
            | NodeKind::Saga(children, _) => children.iter().collect(),
            NodeKind::Decorator(_, child) | NodeKind::While(_, child) => vec![child],
            NodeKind::OnFailure(arms) => arms.iter().map(|(_, step)| step).collect(),
            NodeKind::Match { cases, otherwise, .. } => {
                cases.iter().map(|(_, step)| step).chain(otherwise.as_deref()).collect()
            }
            _ => Vec::new(),
        }
    }
}

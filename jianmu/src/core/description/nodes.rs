//! The description that a host reads.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::Serialize;

use super::status::NodeStatus;

/// The nodes of a tree, depth first, from [`Runner::describe`](crate::Runner::describe).
///
/// It derefs to a slice, displays as indented text, and serializes as a list of nodes.
///
/// ```
/// use jianmu::nodes::{log, wait_forever};
/// use jianmu::prelude::*;
///
/// let mut runner = Runner::new(tree! { <()> sequence { log(message = "hi"), wait_forever() } }, ());
/// runner.tick();
/// assert_eq!(
///     runner.describe().to_string(),
///     "sequence [running]\n  log [success]\n  wait_forever [running]\n"
/// );
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct TreeDescription(pub(crate) Vec<NodeDescription>);

impl Deref for TreeDescription {
    type Target = [NodeDescription];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> IntoIterator for &'a TreeDescription {
    type Item = &'a NodeDescription;
    type IntoIter = std::slice::Iter<'a, NodeDescription>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl TreeDescription {
    /// The children of each node.
    pub(crate) fn children(&self) -> Vec<Vec<usize>> {
        super::children_of(self.iter().map(|node| node.parent))
    }

    /// Works out which key of the runner's state each port reaches, by following a subtree's keys out through
    /// its ports.
    pub(super) fn find_state_keys(&mut self) {
        // For each node, the subtree whose keys it uses.
        let mut scopes: Vec<Option<usize>> = Vec::with_capacity(self.len());
        for id in 0..self.len() {
            let (before, [node, ..]) = self.0.split_at_mut(id) else { break };
            let scope = node.parent.and_then(|parent| match &before[parent] {
                call if call.is_function => Some(parent),
                // The keys of a subtree's child are those of its caller.
                place if place.kind == super::CHILD => scopes[scopes[parent]?],
                _ => scopes[parent],
            });
            scopes.push(scope);
            for port in node.ports.iter_mut().filter(|port| !port.is_local) {
                port.state_key = port.key.as_deref().and_then(|key| match scope {
                    Some(subtree) => before[subtree].outer_key(key),
                    None => Some(key.to_owned()),
                });
            }
        }
    }
}

/// One node of a [`TreeDescription`].
#[derive(Clone, Debug, Serialize)]
pub struct NodeDescription {
    pub(crate) path: String,
    pub(crate) parent: Option<usize>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) kind: Cow<'static, str>,
    /// Whether `kind` is the name of a user's function.
    pub(crate) is_function: bool,
    /// A loop's count, or a time limit.
    pub(crate) limit: Option<String>,
    /// If the node is an arm of its parent: the arm's pattern, or `then`, `else` or `undo`.
    pub(crate) arm: Option<&'static str>,
    pub(crate) doc: &'static str,
    pub(crate) ports: Vec<PortDescription>,
    pub(crate) source: Option<SourcePosition>,
    pub(crate) status: NodeStatus,
}

impl NodeDescription {
    /// The names from the root down to this node, joined by `/`. The second sibling of a name is
    /// `name#2`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The index of the node's parent in the description. The root has none.
    pub fn parent(&self) -> Option<usize> {
        self.parent
    }

    /// The name given by `#[id]`, or else the kind.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The composite, decorator or function that this node is.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The doc comment in the tree, or else the function's.
    pub fn doc(&self) -> &str {
        self.doc
    }

    /// The node's ports and its result, each with the key that it is wired to.
    pub fn ports(&self) -> &[PortDescription] {
        &self.ports
    }

    /// The keys that the node reads and does not write.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.keys(false)
    }

    /// The keys that the node writes.
    pub fn writes(&self) -> impl Iterator<Item = &str> {
        self.keys(true)
    }

    /// Where the node is written, if that is in a `tree!`.
    pub fn source(&self) -> Option<&SourcePosition> {
        self.source.as_ref()
    }

    /// Whether the node is running, or how it has ended.
    pub fn status(&self) -> NodeStatus {
        self.status
    }

    fn keys(&self, writes: bool) -> impl Iterator<Item = &str> {
        self.ports.iter().filter(move |port| port.writes == writes).filter_map(|port| port.key())
    }

    /// The key of the state that `key` stands for inside this subtree.
    fn outer_key(&self, key: &str) -> Option<String> {
        let (root, fields) = key.split_at(key.find('.').unwrap_or(key.len()));
        let name = Some(root).filter(|root| *root != "return");
        let port = self.ports.iter().find(|port| port.name == name)?;
        Some(format!("{}{fields}", port.state_key.as_ref()?))
    }
}

/// One port of a node, its result, or a key that a form such as `has` looks at.
#[derive(Clone, Debug, Serialize)]
pub struct PortDescription {
    pub(crate) name: Option<&'static str>,
    pub(crate) key: Option<Cow<'static, str>>,
    /// Whether the key is a `let`, a binding or an item.
    #[serde(skip)]
    pub(crate) is_local: bool,
    pub(crate) state_key: Option<String>,
    pub(crate) writes: bool,
}

impl PortDescription {
    /// The name of the function's parameter. A result, or the key of a form such as `has`, has none.
    pub fn name(&self) -> Option<&str> {
        self.name
    }

    /// The key, as the tree spells it. A constant, an expression, or the item that a `for_each` gives to a call, has none.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The key of the runner's state that the port reaches, through any subtrees. A private key reaches none.
    pub fn state_key(&self) -> Option<&str> {
        self.state_key.as_deref()
    }

    /// Whether the node may change the key.
    pub fn writes(&self) -> bool {
        self.writes
    }
}

/// A place in the source code. It displays as `src/main.rs:12:9`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourcePosition {
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) column: u32,
}

impl SourcePosition {
    /// The file, as the compiler names it.
    pub fn file(&self) -> &str {
        self.file
    }

    /// The line, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The column, from 1.
    pub fn column(&self) -> u32 {
        self.column
    }
}

impl fmt::Display for SourcePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

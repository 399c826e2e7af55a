//! The walk by which a tree describes itself, and its nodes get their ids.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jianmu_rules::{Meta, Mode, PortMeta, When};

use super::catching::ErrorPattern;
use super::description::binding::LoadedWiring;
use super::description::nodes::SourcePosition;
use super::description::{DescribedNode, Description};
use super::local_key::LocalKey;
use super::safety::Safety;

/// A node's position in its tree. A hand-written [`Node`](crate::Node) keeps one in a field, and passes it to
/// [`Outline::node`], where the runner fills it in.
#[derive(Debug, Default)]
pub struct NodeId(Cell<u32>);

impl NodeId {
    /// An id that is not yet filled in.
    #[inline]
    pub const fn new() -> Self {
        Self(Cell::new(0))
    }

    /// The node's position in a depth-first walk of the tree.
    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.0.get()
    }
}

/// How one port or result of a node is wired.
#[derive(Clone, Copy, Debug)]
pub struct Wire {
    /// The port's name; empty for a result, or for a key that an expression reads.
    pub port: &'static str,
    /// The key; empty for a constant or an item.
    pub key: &'static str,
    /// Whether it is given the item of a `for_each`.
    pub is_item: bool,
    /// Whether the node may change the key.
    pub writes: bool,
    /// For a constant or a port's expression, a digest of how it is written.
    pub constant: u32,
}

/// One call in a tree.
#[derive(Debug)]
pub struct Site {
    /// What is called.
    pub meta: &'static Meta<'static>,
    /// What its ports and result are wired to.
    pub wires: &'static [Wire],
}

/// Where a node of a `tree!` is written, and where its children are.
#[derive(Debug)]
pub struct Written {
    /// The node's line and column.
    pub at: (u32, u32),
    /// If the node is an arm of its parent: the arm's pattern, or `then` or `else`. Otherwise empty.
    pub arm: &'static str,
    /// Whether that arm is entered only if the key is set.
    pub proves_key: bool,
    /// The keys that it tests or matches on.
    pub tests: &'static [(&'static str, Mode)],
    /// What the node calls. It is kept in this constant, so that the leaf itself holds only its id.
    pub site: Option<&'static Site>,
    /// Its children that are written in the same tree.
    pub children: &'static [Written],
}

/// A file's name, and the children of the present parent that the walk has not reached yet.
type Siblings = (&'static str, &'static [Written]);

/// What a decorator has in its parentheses.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Limit {
    Rounds(u64),
    Time(Duration),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rounds(rounds) => write!(f, "{rounds}"),
            Self::Time(time) => write!(f, "{time:?}"),
        }
    }
}

/// The description that a hand-written node gives of itself to [`Outline::node`].
#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub(crate) kind: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) wires: &'static [Wire],
    pub(crate) ports: &'static [PortMeta<'static>],
    /// Whether `wires` has every key that the node can change. For a hand-written node that is not known.
    pub(crate) names_its_keys: bool,
    pub(crate) uses_ctx: bool,
    /// Whether `kind` is the name of a user's function.
    pub(crate) is_function: bool,
    /// Whether the node is a function that can wait.
    pub(crate) can_wait: bool,
    /// Whether the node can return `Running`. A sync function can do that too.
    pub(crate) can_run_on: bool,
    /// Whether the node is a `retry` whose every try is new work.
    pub(crate) tries_afresh: bool,
    /// Whether the node is a `for_each` whose result leaves out the items that fail.
    pub(crate) skips_failures: bool,
    pub(crate) limit: Option<Limit>,
    /// The name and type of a value of the node's that cannot be stored.
    pub(crate) unsaved: Option<(&'static str, &'static str)>,
}

impl NodeInfo {
    /// A node of the given kind, such as `"sequence"`, which is also its name unless it is renamed.
    pub const fn new(kind: &'static str) -> Self {
        Self {
            kind,
            doc: "",
            wires: &[],
            ports: &[],
            names_its_keys: false,
            uses_ctx: false,
            is_function: false,
            can_wait: false,
            can_run_on: true,
            tries_afresh: false,
            skips_failures: false,
            limit: None,
            unsaved: None,
        }
    }

    pub(crate) const fn built_in(kind: &'static str) -> Self {
        Self { names_its_keys: true, ..Self::new(kind) }
    }

    pub(crate) fn is_hand_written(&self) -> bool {
        !(self.names_its_keys || self.is_function)
    }

    /// Says what the node is for.
    #[must_use]
    pub const fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }
}

/// What the tree's attributes say of the next node, such as its `#[id]` and its doc comment.
#[derive(Clone, Debug, Default)]
pub struct Label {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) doc: Option<&'static str>,
    /// Whether the tree marks the effects in and below the node as `#[read_only]` or `#[idempotent]`.
    pub(crate) marking: Option<Safety>,
    /// Whether the node's count or duration comes from the state, and so is not known yet.
    pub(crate) has_open_limit: bool,
    /// Whether the node undoes the step before it, in a saga.
    pub(crate) is_undo: bool,
}

/// What kinds of node a walk has met.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contents {
    pub uses_ctx: bool,
    pub has_hand_written_node: bool,
}

/// Why the tree is being walked.
#[derive(Debug)]
enum Purpose {
    /// Gives ids, and allocates nothing.
    Number,
    Describe(Description),
    /// Lists running nodes; a `for_each` appears with each of its running items.
    ListRunning(Description),
}

/// Collects the nodes of a tree, depth first. See [`Node::describe`](crate::Node::describe).
#[derive(Debug)]
pub struct Outline {
    purpose: Purpose,
    next: u32,
    parent: Option<u32>,
    item: Option<usize>,
    running: bool,
    label: Label,
    contents: Contents,
    siblings: Siblings,
    /// The root of a `tree!`, if that is the next node.
    root: Option<(&'static str, &'static Written)>,
    /// What the next call is, in a tree that no `tree!` wrote.
    site: Option<&'static Site>,
    /// How the next nodes of a `tree.yaml` are wired. It is a stack, so the very next node is last.
    loaded: Vec<Arc<LoadedWiring>>,
    /// The keys that are the next node's own.
    locals: Vec<LocalKey>,
    /// Which children of the present parent are entered only because a node has just failed.
    after_failure: AfterFailure,
}

#[derive(Clone, Copy, Debug)]
enum AfterFailure {
    NoChild,
    /// The parent is a selector or a `catch`.
    LaterChildren,
    /// The parent is a `match` that is itself such a child.
    AllChildren,
}

impl Outline {
    fn new(purpose: Purpose, next: u32, running: bool) -> Self {
        let label = Label::default();
        Self {
            purpose,
            next,
            parent: None,
            item: None,
            running,
            label,
            contents: Contents::default(),
            siblings: ("", &[]),
            root: None,
            site: None,
            loaded: Vec::new(),
            locals: Vec::new(),
            after_failure: AfterFailure::NoChild,
        }
    }

    /// Numbers the nodes that `walk` visits from `first`.
    pub(crate) fn number(first: u32, walk: impl FnOnce(&mut Self)) -> Contents {
        let mut outline = Self::new(Purpose::Number, first, false);
        walk(&mut outline);
        outline.contents
    }

    pub(crate) fn describe(running: bool, walk: impl FnOnce(&mut Self)) -> Description {
        Self::new(Purpose::Describe(Description::default()), 0, running).collect(walk)
    }

    pub(crate) fn list_running(walk: impl FnOnce(&mut Self)) -> Description {
        Self::new(Purpose::ListRunning(Description::default()), 0, true).collect(walk)
    }

    fn collect(mut self, walk: impl FnOnce(&mut Self)) -> Description {
        walk(&mut self);
        match self.purpose {
            Purpose::Describe(found) | Purpose::ListRunning(found) => found.with_ordinals(),
            Purpose::Number => Description::default(),
        }
    }

    /// Adds a node. `children` describes each of its children, in order.
    pub fn node(&mut self, info: NodeInfo, id: &NodeId, children: impl FnOnce(&mut Self)) {
        let own = match info.kind {
            _ if info.is_function => AfterFailure::NoChild,
            "selector" | "reactive_selector" | "catch" => AfterFailure::LaterChildren,
            "match" if self.next_follows_failure() => AfterFailure::AllChildren,
            _ => AfterFailure::NoChild,
        };
        let outer = self.open(info, id);
        let after_failure = std::mem::replace(&mut self.after_failure, own);
        children(self);
        self.after_failure = after_failure;
        let (parent, siblings) = outer;
        self.parent = parent;
        self.siblings = siblings;
    }

    /// Whether this is the walk that gives ids.
    pub(crate) fn is_numbering(&self) -> bool {
        matches!(self.purpose, Purpose::Number)
    }

    /// Whether the next node is entered only because another has just failed.
    pub(crate) fn next_follows_failure(&self) -> bool {
        match self.after_failure {
            AfterFailure::NoChild => false,
            AfterFailure::LaterChildren => self.parent.is_some_and(|it| it + 1 != self.next),
            AfterFailure::AllChildren => true,
        }
    }

    /// Says that a key is the next node's own.
    pub(crate) fn declare_next(&mut self, local: LocalKey) {
        if let Purpose::Describe(_) = self.purpose {
            self.locals.push(local);
        }
    }

    /// Says that the next node undoes the step before it.
    pub(crate) fn undo_next(&mut self) {
        self.label.is_undo = true;
    }

    /// Notes what the arms of a `catch` take.
    pub(crate) fn catches(&mut self, patterns: &[ErrorPattern]) {
        if let Purpose::Describe(found) = &mut self.purpose {
            found.error_patterns.extend(patterns);
        }
    }

    /// Adds a node and makes it the present parent. Gives the parent and the siblings to restore after its
    /// children.
    fn open(&mut self, mut info: NodeInfo, id: &NodeId) -> (Option<u32>, Siblings) {
        self.share_next_id(id);
        self.contents.uses_ctx |= info.uses_ctx;
        self.contents.has_hand_written_node |= info.is_hand_written();
        let label = std::mem::take(&mut self.label);
        let item = self.item.take();
        let in_parent = self.siblings.1.split_off_first();
        let written = self.root.take().or(in_parent.map(|written| (self.siblings.0, written)));
        if let Purpose::Describe(found) | Purpose::ListRunning(found) = &mut self.purpose {
            info.doc = label.doc.unwrap_or(info.doc);
            info.limit = info.limit.filter(|_| !label.has_open_limit);
            found.push(DescribedNode {
                name: label.name.unwrap_or(Cow::Borrowed(info.kind)),
                info,
                marking: label.marking,
                is_undo: label.is_undo,
                end: self.next + 1,
                ordinal: 1,
                parent: self.parent,
                item,
                running: self.running,
                source: written.map(|(file, &Written { at: (line, column), .. })| SourcePosition {
                    file,
                    line,
                    column,
                }),
                written: written.map(|(_, written)| written),
                in_parent,
                loaded: self.loaded.pop(),
                locals: std::mem::take(&mut self.locals),
            });
        }
        self.next += 1;
        let children = written.map(|(file, written)| (file, written.children)).unwrap_or_default();
        (self.parent.replace(self.next - 1), std::mem::replace(&mut self.siblings, children))
    }

    /// Says that the next node is the root of a `tree!` in `file`.
    pub(crate) fn written_next(&mut self, file: &'static str, root: &'static Written) {
        self.root = Some((file, root));
    }

    /// Notes that a node takes this signal.
    pub(crate) fn receives(&mut self, signal: super::signal::SignalType) {
        if let Purpose::Describe(found) = &mut self.purpose {
            found.signals.push(signal);
        }
    }

    /// Says what the next call is.
    pub(crate) fn site_next(&mut self, site: &'static Site) {
        self.site = Some(site);
    }

    /// Says how the next nodes are wired.
    pub(crate) fn wire_next(&mut self, nodes: &[Arc<LoadedWiring>]) {
        if let Purpose::Describe(_) = self.purpose {
            self.loaded.extend(nodes.iter().rev().cloned());
        }
    }

    /// What the next node says of itself, if it is a call.
    pub(crate) fn next_call(&mut self) -> NodeInfo {
        let written = self.root.map(|(_, root)| root).or(self.siblings.1.first());
        let Some(&Site { meta, wires }) = self.site.take().or_else(|| written?.site) else {
            return NodeInfo::new("call");
        };
        let &Meta { name: kind, doc, ports, uses_ctx, can_wait, .. } = meta;
        let has_result = wires.iter().any(|wire| wire.port.is_empty() && wire.writes);
        let can_run_on = can_wait.applies(!has_result);
        let can_wait = can_wait != When::Never;
        let info = NodeInfo { is_function: true, can_wait, can_run_on, ..NodeInfo::built_in(kind) };
        NodeInfo { doc, wires, ports, uses_ctx, ..info }
    }

    /// Describes a child that is not always running when its parent is.
    pub fn child(&mut self, running: bool, describe: impl FnOnce(&mut Self)) {
        let outer = self.running;
        self.running &= running;
        describe(self);
        self.running = outer;
    }

    /// Gives `id` the value that the next node will get.
    pub(crate) fn share_next_id(&mut self, id: &NodeId) {
        if matches!(self.purpose, Purpose::Number) {
            id.0.set(self.next);
        }
    }

    /// Labels the next node. If it gets several labels, the outermost wins.
    pub(crate) fn label_next(&mut self, label: &Label) {
        if !matches!(self.purpose, Purpose::Number) {
            self.label.name = self.label.name.take().or_else(|| label.name.clone());
            self.label.doc = self.label.doc.or(label.doc);
            self.label.marking = self.label.marking.or(label.marking);
            self.label.has_open_limit |= label.has_open_limit;
        }
    }

    /// Describes the body of a `for_each` once for each of `copies`, with the item that it works on, if any.
    pub(crate) fn copies<T>(
        &mut self,
        copies: impl Iterator<Item = (T, Option<usize>)>,
        describe: impl Fn(T, &mut Self),
    ) {
        let lists_items = matches!(self.purpose, Purpose::ListRunning(_));
        let (siblings, site) = (self.siblings, self.site);
        for (copy, item) in copies.take(if lists_items { usize::MAX } else { 1 }) {
            self.siblings = siblings;
            self.site = site;
            self.item = item.filter(|_| lists_items);
            self.child(item.is_some(), |outline| describe(copy, outline));
        }
    }
}

//! The walk by which a tree describes itself, and its nodes get their ids.

use std::borrow::Cow;
use std::cell::Cell;

use super::description::Description;

/// A node's place in its tree. A node keeps one, and the runner fills it in.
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
    /// The port's name; empty for a result.
    pub port: &'static str,
    /// The key; empty for a constant.
    pub key: &'static str,
    /// Whether the node may change the key.
    pub writes: bool,
}

/// What a node says of itself to an [`Outline`].
#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub(crate) kind: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) wires: &'static [Wire],
    pub(crate) uses_ctx: bool,
    /// Whether `kind` is the name of a user's function.
    pub(crate) is_function: bool,
    /// The name and type of a value of the node's that cannot be stored.
    pub(crate) unsaved: Option<(&'static str, &'static str)>,
}

impl NodeInfo {
    /// A node of the given kind, such as `"sequence"`, which is also its name unless it is renamed.
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, doc: "", wires: &[], uses_ctx: false, is_function: false, unsaved: None }
    }

    /// Says what the node is for.
    #[must_use]
    pub const fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }
}

/// A name and a doc that replace those of the next node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label {
    pub name: Option<Cow<'static, str>>,
    pub doc: Option<&'static str>,
}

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
    uses_ctx: bool,
}

impl Outline {
    fn new(purpose: Purpose, next: u32, running: bool) -> Self {
        let label = Label::default();
        Self { purpose, next, parent: None, item: None, running, label, uses_ctx: false }
    }

    /// Numbers the nodes that `walk` visits from `first`, and says whether any uses a `Ctx`.
    pub(crate) fn number(first: u32, walk: impl FnOnce(&mut Self)) -> bool {
        let mut outline = Self::new(Purpose::Number, first, false);
        walk(&mut outline);
        outline.uses_ctx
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
        let parent = self.open(info, id);
        children(self);
        self.parent = parent;
    }

    fn open(&mut self, info: NodeInfo, id: &NodeId) -> Option<u32> {
        self.share_next_id(id);
        self.uses_ctx |= info.uses_ctx;
        let (label, item) = (std::mem::take(&mut self.label), self.item.take());
        if let Purpose::Describe(found) | Purpose::ListRunning(found) = &mut self.purpose {
            found.push(info, label, self.parent, item, self.running);
        }
        self.next += 1;
        self.parent.replace(self.next - 1)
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

    /// The outermost label wins.
    pub(crate) fn label_next(&mut self, label: &Label) {
        if !matches!(self.purpose, Purpose::Number) {
            self.label.name = self.label.name.take().or_else(|| label.name.clone());
            self.label.doc = self.label.doc.or(label.doc);
        }
    }

    pub(crate) fn lists_items(&self) -> bool {
        matches!(self.purpose, Purpose::ListRunning(_))
    }

    /// Marks the next node as the copy of a `for_each` body that works on item `index`.
    pub(crate) fn item_next(&mut self, index: usize) {
        self.item = Some(index);
    }
}

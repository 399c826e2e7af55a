//! Which children of a `catch` or a `selector` are error handlers, and which earlier effects those may undo.
//!
//! Keys are told apart only by their names, so the answers err on the side of "may".

use std::ops::Range;

use super::writers::root_of;
use super::{DescribedNode, Description};
use crate::core::outline::Wire;

/// A child that runs only because an action has failed.
pub(crate) struct Handler<'a> {
    tree: &'a Description,
    nodes: Range<u32>,
    /// The `catch` or the `selector`.
    parent: u32,
    /// Whether the tree says outright that it handles an error, with a `catch` or a `force_failure`. Any other child of a
    /// `selector` may as well be another way to do the same job.
    is_outright: bool,
}

impl Description {
    pub(super) fn nodes_in(&self, ids: Range<u32>) -> &[DescribedNode] {
        self.entries.get(ids.start as usize..ids.end as usize).unwrap_or_default()
    }

    /// Whether the `force_failure` `id` can have an effect, and fails an arm of an `if` or a `match` that is no `catch`.
    pub fn is_clean_up_in_arm(&self, id: u32) -> bool {
        let mut around = self
            .lineage(id)
            .skip(1)
            .filter(|node| !(node.info.is_function || node.is_one_of(&["sequence"])));
        self.uses_ctx(id)
            && around.next().is_some_and(|node| node.is_one_of(&["if", "match"]))
            && !around.next().is_some_and(|node| node.is_one_of(&["catch"]))
    }

    /// The handler that these `nodes` are, if they can have an effect. They are a later child of the node `parent`.
    pub fn handler(&self, parent: u32, nodes: Range<u32>) -> Option<Handler<'_>> {
        if !self.uses_ctx(nodes.start) {
            return None;
        }
        let is_outright = self.get(parent)?.is_one_of(&["catch"])
            || self.nodes_in(nodes.clone()).iter().any(|node| node.is_one_of(&["force_failure"]));
        // In `selector { is_shipped(), ship() }`, only a condition has failed.
        let is_action = |node: &DescribedNode| node.info.can_wait || node.info.uses_ctx;
        let follows_action = self.nodes_in(parent + 1..nodes.start).iter().any(is_action);
        (is_outright || follows_action).then_some(Handler {
            tree: self,
            nodes,
            parent,
            is_outright,
        })
    }
}

impl Handler<'_> {
    /// Whether it is there to tidy up after a failure, and not to do the job in another way.
    pub fn always_fails(&self) -> bool {
        self.tree.nodes_in(self.nodes.clone()).iter().any(|node| node.is_one_of(&["force_failure"]))
    }

    /// Whether it may have undone the effects of the earlier leaf `id`.
    pub fn may_undo(&self, id: u32, has_succeeded: bool) -> bool {
        if self.is_outright && !has_succeeded {
            return true;
        }
        // The leaf stores its result through the subtrees and the `for_each` around it.
        let around = self.tree.lineage(id).take_while(|node| node.end <= self.nodes.start);
        let mut wires = around.flat_map(|node| node.info.wires);
        let is_in_failed_branch = id > self.parent;
        wires.any(|wire| (wire.writes || !has_succeeded || is_in_failed_branch) && self.reads(wire))
    }

    /// Whether any of its nodes reads the key of `earlier`.
    fn reads(&self, earlier: &Wire) -> bool {
        self.nodes.clone().zip(self.tree.nodes_in(self.nodes.clone())).any(|(id, node)| {
            let mut reads = node.info.wires.iter().filter(|wire| !wire.writes);
            reads.any(|wire| self.tree.names_key(id, wire, root_of(earlier)))
        })
    }
}

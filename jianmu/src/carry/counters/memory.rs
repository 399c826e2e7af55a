//! Whether the keys of a tree can bring the mail of one round into a later round.

use std::ops::Range;

use jianmu_rules::{Decorator, Mode};

use super::flow::Loop;
use crate::carry::shape::{Form, FullKey, Shape};
use crate::core::description::Description;

/// The nodes of one round of the nearest loop around the leaf `receiver`, or all nodes if there is no such loop. Gives
/// `None` if the agent `has_had_mail` before, and the round may read what an earlier round has written.
pub(crate) fn round_of(
    tree: &Description,
    receiver: u32,
    has_had_mail: bool,
) -> Option<Range<u32>> {
    let shape = &Shape::of(tree);
    tree.get(receiver)?;
    let remembers = |id: usize| has_had_mail && Loop { shape, id, attempter: id }.has_memory(tree);
    for id in shape.ancestors(receiver as usize) {
        match shape.form(id) {
            Form::Loop(_) if remembers(id) => return None,
            // Its tries are attempts at one round, unless it is a `retry(n, afresh)`.
            Form::Loop(Decorator::Retry(_)) => {}
            Form::Loop(_) => return Some(id as u32 + 1..shape.nodes[id].end as u32),
            _ => {}
        }
    }
    // A restart runs the whole tree again, with its state kept.
    (!remembers(0)).then_some(0..shape.nodes[0].end as u32)
}

impl Loop<'_> {
    /// Whether what a round does may depend on what an earlier round has written.
    fn has_memory(&self, tree: &Description) -> bool {
        let shape = self.shape;
        // The loop's own condition only says whether there is another round.
        let is_loop = matches!(shape.form(self.id), Form::Loop(_));
        let body = self.id + usize::from(is_loop)..shape.nodes[self.id].end;
        let is_opaque = |id: usize| {
            let is_closure = shape.form(id) == Form::Leaf
                && !shape.nodes[id].is_function
                && !self.is_assignment(id);
            is_closure || tree.get(id as u32).is_none_or(|node| node.info.is_hand_written())
        };
        let reads_old_value = |key: &FullKey| {
            body.clone().any(|id| self.may_act_on(key, id) && !self.is_set_afresh(key, id))
        };
        let mut writes = body.clone().flat_map(|id| self.writes(id));
        body.clone().any(is_opaque) || writes.any(|write| reads_old_value(&write.key))
    }

    fn is_assignment(&self, id: usize) -> bool {
        !self.shape.nodes[id].is_function && self.shape.nodes[id].kind == "set"
    }

    /// Whether the node `id` may read `key`, for more than to update that key as `count = count + 1` does.
    fn may_act_on(&self, key: &FullKey, id: usize) -> bool {
        let shape = self.shape;
        let node = &shape.nodes[id];
        // Outside a subtree, the closure of a `check` or of a loop's `abort` can pass on the whole state.
        let has_closure =
            !node.is_function && ["check", "loop_until_success"].contains(&&*node.kind);
        if has_closure && key.subtree.is_none() && shape.enclosing_subtree(id).is_none() {
            return true;
        }
        let is_update = self.is_assignment(id)
            && shape.full_keys(id).all(|(used, mode)| !mode.writes() || used == *key);
        let is_read = |(used, mode): (FullKey, Mode)| mode != Mode::Store && used.overlaps(key);
        // What a subtree does with its ports shows in its own nodes.
        !is_update && shape.form(id) != Form::Subtree && shape.full_keys(id).any(is_read)
    }
}

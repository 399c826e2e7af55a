//! Checks each composite's children against each other.

use super::outline::{Form, Outline};
use super::waiting::Signatures;

pub enum Conflict<Truth> {
    /// The later use, then the one that it races with.
    Race { uses: [usize; 2], message: String },
    /// A guard is a mistake if it is async and a later child waits. `waits` has each child's answer.
    Restarts { waits: Vec<Truth>, guards: Vec<Guard<Truth>> },
    /// A mistake if `when` holds.
    LostWrite { writer: usize, when: Truth, message: String },
}

/// A call that a child of a reactive composite starts with.
pub struct Guard<Truth> {
    /// The child's position.
    pub child: usize,
    pub node: usize,
    pub is_async: Truth,
    pub message: String,
}

pub struct Search<'a, S: Signatures> {
    pub outline: &'a Outline,
    pub signatures: &'a S,
    pub sharing: &'a dyn Fn(&str, &str) -> String,
    pub report: &'a mut dyn FnMut(Conflict<S::Truth>),
    /// For each key, how many of the enclosing composites share it.
    shared: Vec<usize>,
}

/// `sharing` spells, for a message, how to share a key on a composite.
pub fn find<S: Signatures>(
    outline: &Outline,
    signatures: &S,
    sharing: &dyn Fn(&str, &str) -> String,
    report: &mut dyn FnMut(Conflict<S::Truth>),
) {
    Search { outline, signatures, sharing, report, shared: vec![0; outline.keys.len()] }.visit(0);
}

impl<S: Signatures> Search<'_, S> {
    fn visit(&mut self, node: usize) {
        let node = &self.outline.nodes[node];
        node.shared.iter().for_each(|key| self.shared[*key] += 1);
        match node.form {
            _ if node.children.len() < 2 || self.outline.is_spent() => {}
            Form::Composite(composite) if composite.is_reactive() => {
                self.async_guards(composite, &node.children);
                self.lost_writes(composite, &node.children);
            }
            Form::Composite(composite) if composite.goes_on_success().is_none() => {
                self.races(composite, &node.children)
            }
            _ => {}
        }
        node.children.iter().for_each(|child| self.visit(*child));
        node.shared.iter().for_each(|key| self.shared[*key] -= 1);
    }

    /// The uses in `node` of keys that are not shared.
    pub fn unshared_uses(&self, node: usize) -> Vec<usize> {
        let uses = self.outline.uses_in(node).filter(|used| {
            let used = &self.outline.uses[*used];
            self.outline.spend(used.path.len());
            !self.outline.nodes[used.node].refused
                && used.path.iter().all(|key| self.shared[*key] == 0)
        });
        uses.collect()
    }
}

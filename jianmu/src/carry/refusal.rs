//! Why a run cannot go on in a new tree.

use std::collections::BTreeSet;

use super::proof::Need;
use super::shape::Shape;
use crate::core::local_key::spelled;
use crate::core::store_error::StoreError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub path: String,
    /// The cause, and after a semicolon what a migration could do about it.
    pub why: String,
    /// The keys that would let it go on, if the run had them.
    pub missing_keys: Vec<String>,
}

impl Refusal {
    /// For a run that lacks keys. There is at least one.
    pub(super) fn lacking(new: &Shape, missing: &[Need]) -> Self {
        let Need { key, reader, .. } = &missing[0];
        let name = spelled(&key.name);
        let remedy = match key.subtree {
            None => format!("give it a value with `Migration::supply(\"{name}\", …)`, or send"),
            Some(_) => "send".to_owned(),
        };
        let why = format!(
            "it needs the key `{name}`, which this run has not written and will not write; {remedy} the run to the \
        node that writes it, with `Migration::go_on`"
        );
        let keys = BTreeSet::from_iter(missing.iter().map(|need| need.key.name.clone()));
        Self { missing_keys: keys.into_iter().collect(), ..Self::new(new, reader.node, why) }
    }

    pub(super) fn new(shape: &Shape, node: usize, why: String) -> Self {
        Self { path: shape.path(node), why, missing_keys: Vec::new() }
    }

    pub(super) fn at_running_node(old: &Shape, node: usize, why: &str) -> Self {
        let remedy =
            format!("say where to go on, with `Migration::go_on(\"{}\", …)`", old.path(node));
        Self::new(old, node, format!("{why}; {remedy}"))
    }

    pub(super) fn cause(&self) -> &str {
        self.why.rsplit_once("; ").map_or(&self.why, |(cause, _)| cause)
    }

    /// The same for the tree of a skill that runs at `path`. Such a tree has no migrations.
    pub fn inside_skill(self, path: &str) -> Self {
        let cause = self.cause();
        let why = format!("{cause}; deploy the skill's old tree again until this run has left it");
        Self { path: format!("{path}/{}", self.path), why, ..self }
    }

    pub(super) fn moved_behind(new: &Shape, node: usize) -> Self {
        let why = "it has moved before the running node, so this run would never come to it; send the run to \
            it, or past it, with `Migration::go_on`";
        Self::new(new, node, why.to_owned())
    }

    pub(super) fn loop_recounted(new: &Shape, node: usize) -> Self {
        let why = "this run has had rounds of this `while`, and only one of the two trees starts the loop over in \
            another attempt, so those rounds could be done twice; let such runs finish on the old tree, or say where \
            to go on, with `Migration::go_on`";
        Self::new(new, node, why.to_owned())
    }

    pub(super) fn loop_replaced(new: &Shape, node: usize, old_kind: &str) -> Self {
        let why = format!(
            "this loop replaces a `{old_kind}` that this run has entered, so what that has done could be done twice; \
             let such runs finish on the old tree, or say where to go on, with `Migration::go_on`"
        );
        Self::new(new, node, why)
    }

    pub(super) fn turn_retried(new: &Shape, node: usize) -> Self {
        let why = "this run has begun this agent's turn, and only the new tree can try the turn again, so the model's \
            finished calls could be made twice; let such runs finish on the old tree, or say where to go on, with \
            `Migration::go_on`";
        Self::new(new, node, why.to_owned())
    }

    pub(super) fn moved_ahead(new: &Shape, node: usize) -> Self {
        let why = "this run may have done its work already, and it now lies ahead, so that could be done twice; if \
            it is another node, give it an `#[id]`, or else say where to go on, with `Migration::go_on`";
        Self::new(new, node, why.to_owned())
    }
}

impl From<Refusal> for StoreError {
    fn from(Refusal { path, why, .. }: Refusal) -> Self {
        Self::TreeChanged { path, difference: why }
    }
}

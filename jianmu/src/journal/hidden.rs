//! Leaves that a hand-written node hides, because it does not pass `describe` or `persist` on to its children.
//!
//! A leaf that is not described has no place, so no later attempt finds its records. A leaf that is not persisted is
//! entered afresh after a resume, as are the loops and chats around it. Either way a finished effect could be repeated,
//! so an at-most-once effect is refused there before it acts.

use std::sync::Arc;

use super::Journal;
use super::ctx::Ctx;
use super::shared::{Shared, Within};
use crate::core::description::Description;
use crate::core::store_error::StoreError;

/// A running leaf, and the tree that it is in.
#[derive(Clone)]
pub(crate) struct RunningLeaf {
    pub entry: u64,
    pub node: u32,
    /// The nested tree that the leaf is in, unless it is in the run's own tree.
    pub within: Option<Arc<Within>>,
    /// Whether the code in question runs inside a tool call that a model has made in this leaf.
    pub is_in_models_call: bool,
}

impl RunningLeaf {
    /// This leaf, and then the leaves that its tree is nested in.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |leaf| Some(&leaf.within.as_ref()?.outer_leaf))
    }

    pub(super) fn tree<'a>(&'a self, shared: &'a Shared) -> Option<&'a Description> {
        self.within.as_ref().map(|within| &within.tree).or_else(|| shared.tree.get())
    }

    /// A node that has never been described keeps the id 0, which is the root's.
    fn is_undescribed(&self, shared: &Shared) -> bool {
        let root = self.tree(shared).and_then(|tree| tree.get(0));
        self.node == 0 && root.is_some_and(|root| root.end > 1 || root.info.is_hand_written())
    }

    /// Names the hand-written nodes that may be hiding this leaf.
    fn suspects(&self, shared: &Shared) -> String {
        let entries = self.tree(shared).map(Description::entries).unwrap_or_default();
        let is_undescribed = self.is_undescribed(shared);
        let mut paths = Vec::new();
        for (id, entry) in (0..).zip(entries) {
            let may_hide = if is_undescribed {
                entry.end == id + 1
            } else {
                (id + 1..entry.end).contains(&self.node)
            };
            if may_hide && entry.info.is_hand_written() {
                paths.push(format!("`{}`", shared.path(self.within.as_deref(), id, &[])));
            }
        }
        if paths.is_empty() {
            return "a hand-written node".to_owned();
        }
        format!("the hand-written node {}", paths.join(" or "))
    }
}

impl Ctx {
    /// Whether a `shield` or a `saga` is around this code, in its own tree or in a tree around that.
    pub(super) fn may_delay_halt(&self) -> bool {
        self.running_leaf().lineage().any(|leaf| {
            leaf.tree(&self.shared).is_some_and(|tree| tree.is_in_shield_or_saga(leaf.node))
        })
    }

    /// Checks that later attempts and resumes will know of the at-most-once effect `name`, which is about to act here.
    /// If they would not, a stored run stops as it was last committed, and a run with no store gets the reason.
    pub(crate) async fn check_not_hidden(&self, name: &str) -> Result<(), String> {
        let (shared, leaf) = (&*self.shared, self.running_leaf());
        let is_stored = shared.journal.is_attached();
        // A model's call is work of its own, which only a resume comes back to.
        let hidden = leaf
            .lineage()
            .take_while(|leaf| is_stored || !leaf.is_in_models_call)
            .find(|leaf| leaf.is_undescribed(shared));
        let Some(hidden) = hidden else { return Ok(()) };
        let why = format!(
            "`{name}` has not run, because a retry or a resume would repeat it: it is below {}, which does not \
            describe its children; implement `Node::describe` and `Node::persist` there, and pass both calls on to \
            the children",
            hidden.suspects(shared)
        );
        if !is_stored {
            return Err(why);
        }
        shared.journal.refuse(StoreError::Value(why));
        shared.waker.wake_by_ref();
        std::future::pending().await
    }

    /// Makes the next commit fail unless it stores that this leaf is running, and so are the leaves around its tree.
    pub(crate) fn require_persisted(&self) {
        let journal = &self.shared.journal;
        if journal.is_attached() {
            let leaf = self.running_leaf();
            let unpersisted = &mut journal.table().claims.unpersisted;
            unpersisted.extend(leaf.lineage().map(|leaf| (leaf.entry, leaf.clone())));
        }
    }
}

impl Journal {
    /// Notes that the walk which saves progress has reached the leaf of `entry`.
    pub fn note_persisted(&self, entry: u64) {
        self.table().claims.unpersisted.remove(&entry);
    }
}

impl Shared {
    /// Fails if an at-most-once effect waits for this commit in a leaf whose progress has not been saved.
    pub fn check_persisted(&self) -> Result<(), StoreError> {
        let Some((_, leaf)) = self.journal.table().claims.unpersisted.pop_first() else {
            return Ok(());
        };
        Err(StoreError::Value(format!(
            "an effect of `{}` has not run, because a resume could repeat it: it is below {}, which does not store \
            its children's progress; implement `Node::persist` there, and pass the call on to the running children",
            self.path(leaf.within.as_deref(), leaf.node, &[]),
            leaf.suspects(self)
        )))
    }
}

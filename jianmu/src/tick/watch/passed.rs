//! Finished nodes that a deploy has moved ahead of a run. The run passes each of them once.
//!
//! The watch holds them because it sees every node's entry, at no cost to a run that has none.

use serde::{Deserialize, Serialize};

use super::{Instance, Watch};
use crate::core::failure::Reason;
use crate::core::status::Status;
use crate::tick::RunState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PassedNode {
    pub node: usize,
    /// The items of the `for_each`s around it.
    pub items: Vec<usize>,
    /// The nearest node around it that was running. When that ends, this one's next entry is new work.
    pub within: usize,
    pub has_succeeded: bool,
}

/// An ended branch of a `parallel` that the present tree lacks. A rollback that brings it back must not start it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AwayBranch {
    pub digest: u64,
    /// As in [`PassedNode`].
    pub items: Vec<usize>,
    pub within: usize,
    pub has_succeeded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Passed {
    pub nodes: Vec<PassedNode>,
    pub away: Vec<AwayBranch>,
}

impl Passed {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.away.is_empty()
    }
}

impl Watch {
    /// How the node `id` had ended, if it is to be passed now.
    pub(super) fn pass(&mut self, id: u32, run: &mut RunState) -> Option<Status> {
        let items = || run.items.iter().map(|item| item.index);
        let is_it =
            |it: &PassedNode| it.node == id as usize && it.items.iter().copied().eq(items());
        let position = self.passed.nodes.iter().position(is_it)?;
        if self.passed.nodes.remove(position).has_succeeded {
            return Some(Status::Success);
        }
        run.cause.reason = Reason::Status;
        (run.cause.node, run.cause.explained) = (id, true);
        run.cause.items.set(&run.items);
        Some(Status::Failure)
    }

    /// Forgets those that wait within the nodes from `first` to `last`, which have ended.
    pub(super) fn forget_passed(&mut self, (items, first): &Instance, last: u32) {
        let nodes = *first as usize..=last as usize;
        let has_ended = |within, own: &[usize]| nodes.contains(&within) && own.starts_with(items);
        self.passed.nodes.retain(|it| !has_ended(it.within, &it.items));
        self.passed.away.retain(|it| !has_ended(it.within, &it.items));
    }
}

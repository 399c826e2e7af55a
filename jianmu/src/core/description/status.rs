//! A node's status, and how the statuses of children follow from their parent's.

use serde::{Deserialize, Serialize};

use super::nodes::TreeDescription;
use crate::core::status::Status;

/// The status of a node in the present run, or at the end of the last run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeStatus {
    /// The node has not run, or the runner has kept nothing that says how it ended.
    #[default]
    Idle,
    /// Its last tick returned `Running`.
    Running,
    /// It has succeeded.
    Success,
    /// It has failed.
    Failure,
    /// It was stopped while it ran.
    Halted,
}

impl NodeStatus {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Success => "success",
            Self::Failure => "failure",
            Self::Halted => "halted",
        }
    }
}

impl From<Status> for NodeStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::Running => Self::Running,
            Status::Success => Self::Success,
            Status::Failure => Self::Failure,
        }
    }
}

impl TreeDescription {
    /// Marks the node whose failure ended the run, and those above it.
    pub(crate) fn fail_at(&mut self, node: usize) {
        let mut next = Some(node);
        while let Some(node) = next.and_then(|id| self.0.get_mut(id)) {
            node.status = NodeStatus::Failure;
            next = node.parent;
        }
    }

    /// Works out how finished nodes must have ended, from their parents and siblings. For example, the
    /// children before the running child of a `sequence` have succeeded. A tree remembers only which nodes
    /// are running, so that a tick is cheap.
    pub(crate) fn infer_statuses(&mut self) {
        use NodeStatus::{Failure, Idle, Running, Success};
        for (id, children) in self.children().into_iter().enumerate() {
            let node = &self[id];
            let before_known =
                children.iter().rposition(|child| self[*child].status != Idle).unwrap_or(0);
            // The first `count` children must have ended with `status`.
            let (status, count) = match (&*node.kind, node.status) {
                (_, ended @ (Success | Failure)) if node.is_function => (ended, 1),
                _ if node.is_function => continue,
                ("sequence" | "reactive_sequence" | "parallel", Success)
                | ("retry" | "repeat" | "loop_until_success" | "timeout" | "deadline", Success)
                | ("parallel", Running)
                | ("invert", Failure) => (Success, children.len()),
                ("selector" | "reactive_selector" | "parallel_any", Failure)
                | ("parallel_any", Running)
                | ("invert", Success) => (Failure, children.len()),
                ("sequence" | "reactive_sequence", _) => (Success, before_known),
                ("selector" | "reactive_selector", _) => (Failure, before_known),
                _ => continue,
            };
            for child in children.into_iter().take(count) {
                if self[child].status == Idle {
                    self.0[child].status = status;
                }
            }
        }
    }
}

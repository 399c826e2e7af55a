//! The three results of a tick.

use serde::{Deserialize, Serialize};

/// The result of one tick of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The node finished, and did its job.
    Success,
    /// The node finished, and did not do its job.
    Failure,
    /// The node needs another tick.
    Running,
}

//! The board: the latest picture of a run, which Studio and the progress view read. The run overwrites it
//! after each tick, so a viewer that stalls costs the run nothing.

use std::any::Any;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::description::Description;
use super::description::nodes::TreeDescription;
use super::encoding::codec::encode;
use super::failure::{Cause, Failure};
use super::lock;
use super::mark::{Mark, NodeFailure, NodeHistory};

/// The status of a whole run, as a viewer shows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    #[default]
    Idle,
    Running,
    Paused,
    Suspended,
    /// The run's requests have been answered, and it waits for a host to run it again.
    Answered,
    /// The run was halted, because its runner was dropped or restarted.
    Stopped,
    Succeeded,
    Failed,
    Cancelled,
}

/// The picture of a run after one of its ticks.
#[derive(Clone, Default)]
pub(crate) struct Frame {
    /// What is known of each node, by the node's index.
    pub marks: Vec<Mark>,
    pub standing: Standing,
    pub ticks: u64,
    /// The state as JSON, or why it cannot be encoded.
    pub state: Option<Arc<Result<Vec<u8>, String>>>,
    /// Counts the changes to `state`.
    pub version: u64,
    /// The run's store and id. The type is erased because `core` cannot name the `Store` trait.
    pub home: Option<Arc<dyn Any + Send + Sync>>,
}

impl Frame {
    /// Brings its marks up to date.
    pub fn show(&mut self, marks: &[Mark]) {
        self.marks.resize_with(marks.len(), Mark::default);
        for (shown, mark) in self.marks.iter_mut().zip(marks) {
            shown.catch_up_with(mark);
        }
    }
}

/// Turns a runner's state into JSON.
pub(crate) type Encode = fn(&dyn Any) -> Result<Vec<u8>, String>;

/// The [`Encode`] for a state of type `S`.
pub(crate) fn encode_state<S: Serialize + 'static>(state: &dyn Any) -> Result<Vec<u8>, String> {
    encode(&state.downcast_ref::<S>()).map(|part| part.bytes).map_err(|error| error.to_string())
}

/// A run's tree, and its latest [`Frame`].
pub(crate) struct Board {
    tree: Description,
    pub nodes: TreeDescription,
    pub(crate) frame: Mutex<Frame>,
}

impl Board {
    pub fn new(tree: &Description) -> Arc<Self> {
        Arc::new(Self { nodes: tree.nodes(), tree: tree.clone(), frame: Mutex::default() })
    }

    pub fn frame(&self) -> Frame {
        lock(&self.frame).clone()
    }

    pub fn standing(&self) -> Standing {
        lock(&self.frame).standing
    }

    pub fn ticks(&self) -> u64 {
        lock(&self.frame).ticks
    }

    pub fn history(&self, mark: &Mark) -> NodeHistory {
        mark.history(self.failure(mark).map(|failure| NodeFailure {
            path: failure.path().to_owned(),
            message: failure.message().to_owned(),
        }))
    }

    /// Why the node last failed.
    pub fn failure(&self, mark: &Mark) -> Option<Failure> {
        let (node, reason) = mark.failure.clone()?;
        Some(Cause { node, reason, ..Cause::default() }.to_failure(&self.tree))
    }

    pub fn describe(&self, frame: &Frame) -> TreeDescription {
        let mut tree = self.nodes.clone();
        tree.show_marks(&frame.marks);
        tree.infer_statuses();
        tree
    }
}

//! Where a run shows itself to viewers. The run overwrites it, so a viewer that stalls costs nothing.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::description::Description;
use super::description::nodes::TreeDescription;
use super::description::status::NodeStatus;
use super::encoding::codec::encode;
use super::failure::{Cause, Failure, Reason};
use super::lock;

/// What is known of a node's latest entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mark {
    /// How the latest entry to end did so.
    ended: NodeStatus,
    /// Above 1 in the body of a `for_each`.
    pub running: u32,
    pub entries: u64,
    pub failures: u64,
    /// Orders the entries of all nodes.
    serial: u64,
    began: Option<Instant>,
    took: Duration,
    failure: Option<(u32, Reason)>,
}

impl Mark {
    pub(crate) fn begin(&mut self, serial: u64, now: Instant) {
        (self.serial, self.began) = (serial, Some(now));
        self.running += 1;
        self.entries += 1;
    }

    pub(crate) fn end(&mut self, status: NodeStatus, took: Duration, cause: &Cause) {
        (self.ended, self.took) = (status, took);
        self.running -= 1;
        if status == NodeStatus::Failure {
            (self.failures, self.failure) =
                (self.failures + 1, Some((cause.node, cause.reason.clone())));
        }
    }

    pub fn status(&self) -> NodeStatus {
        if self.running > 0 { NodeStatus::Running } else { self.ended }
    }

    /// How long it has run, or ran.
    pub fn time(&self) -> Option<Duration> {
        self.began.map(|began| if self.running > 0 { began.elapsed() } else { self.took })
    }
}

/// Where a whole run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    #[default]
    Idle,
    Running,
    Paused,
    Suspended,
    /// It has its answers, and waits for a host to run it again.
    Answered,
    /// It was halted: dropped, or restarted.
    Stopped,
    Succeeded,
    Failed,
    Cancelled,
}

/// A run after one of its ticks.
#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub marks: Vec<Mark>,
    pub standing: Standing,
    pub ticks: u64,
    /// As JSON, or why it cannot be.
    pub state: Option<Arc<Result<Vec<u8>, String>>>,
    /// Counts the changes to `state`.
    pub version: u64,
    /// Where the run is stored. Only the runner's floor knows the type.
    pub home: Option<Arc<dyn Any + Send + Sync>>,
}

/// Turns a runner's state into JSON.
pub(crate) type Encode = fn(&dyn Any) -> Result<Vec<u8>, String>;

/// The [`Encode`] for a state of type `S`.
pub(crate) fn encode_state<S: Serialize + 'static>(state: &dyn Any) -> Result<Vec<u8>, String> {
    encode(&state.downcast_ref::<S>()).map(|part| part.bytes).map_err(|error| error.to_string())
}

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

    /// Why the node last failed.
    pub fn failure(&self, mark: &Mark) -> Option<Failure> {
        let (node, reason) = mark.failure.clone()?;
        Some(Cause { node, reason, ..Cause::default() }.to_failure(&self.tree))
    }

    /// The tree with the statuses of the present pass: a node is idle again once a node above it restarts.
    pub fn describe(&self, frame: &Frame) -> TreeDescription {
        let mut tree = self.nodes.clone();
        let mut floors = Vec::with_capacity(tree.len());
        for (node, mark) in tree.0.iter_mut().zip(&frame.marks) {
            let floor = node.parent.map_or(0, |parent| floors[parent]);
            floors.push(mark.serial.max(floor));
            if mark.serial >= floor || mark.running > 0 {
                node.status = mark.status();
            }
        }
        tree.infer_statuses();
        tree
    }
}

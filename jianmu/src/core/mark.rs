//! What has become of one node of a run: how often it has run, how it last ended, and how long that took.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::description::nodes::TreeDescription;
use super::description::status::NodeStatus;
use super::failure::{Cause, Reason};

/// What is known of a node's latest entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mark {
    /// How the latest entry to end did so. It is `Running` from a resume until the running entry goes on or is halted.
    pub ended: NodeStatus,
    /// Above 1 in the body of a `for_each`.
    pub running: u32,
    pub entries: u64,
    pub failures: u64,
    /// Orders the entries of all nodes.
    pub serial: u64,
    pub began: Option<Instant>,
    /// How long the latest entry took. While it runs, this is its time before `began`.
    pub took: Duration,
    /// The node that has caused its last failure, and why.
    pub failure: Option<(u32, Reason)>,
    /// Whether it has changed since the run's last commit.
    pub is_unstored: bool,
}

/// A [`Mark`] as a viewer gets it.
#[derive(Serialize)]
pub(crate) struct NodeHistory {
    pub entries: u64,
    pub failures: u64,
    pub running: u32,
    pub last: NodeStatus,
    pub seconds: Option<f64>,
    pub failure: Option<NodeFailure>,
}

#[derive(Serialize)]
pub(crate) struct NodeFailure {
    pub path: String,
    pub message: String,
}

impl Mark {
    pub fn is_resumed(&self) -> bool {
        self.ended == NodeStatus::Running
    }

    /// Gives how long this entry had run before a resume.
    pub fn begin(&mut self, serial: u64, now: Instant) -> Duration {
        if self.is_resumed() {
            (self.ended, self.took) = (NodeStatus::Idle, self.time().unwrap_or_default());
        } else {
            (self.serial, self.took) = (serial, Duration::ZERO);
            self.entries += 1;
            self.is_unstored = true;
        }
        self.began = Some(now);
        self.running += 1;
        self.took
    }

    pub fn end(&mut self, status: NodeStatus, took: Duration, cause: &Cause) {
        self.ended = status;
        self.running = self.running.saturating_sub(1);
        self.took = if self.running == 0 { took } else { Duration::ZERO };
        self.is_unstored = true;
        if status == NodeStatus::Failure {
            self.failures += 1;
            self.failure = Some((cause.node, cause.reason.clone()));
        }
    }

    pub fn status(&self) -> NodeStatus {
        if self.running > 0 { NodeStatus::Running } else { self.ended }
    }

    /// How long it has run, or ran.
    pub fn time(&self) -> Option<Duration> {
        let began = self.began.filter(|_| self.status() == NodeStatus::Running);
        (self.entries > 0).then(|| self.took + began.map_or(Duration::ZERO, |it| it.elapsed()))
    }

    pub fn history(&self, failure: Option<NodeFailure>) -> NodeHistory {
        NodeHistory {
            entries: self.entries,
            failures: self.failures,
            running: self.running.max(self.is_resumed().into()),
            last: self.status(),
            seconds: self.time().map(|time| time.as_secs_f64()),
            failure,
        }
    }
}

impl TreeDescription {
    /// Gives the nodes the statuses of the present pass: a node is idle again once a node above it restarts.
    pub(crate) fn show_marks(&mut self, marks: &[Mark]) {
        let mut floors = Vec::with_capacity(self.len());
        for (node, mark) in self.0.iter_mut().zip(marks) {
            let floor = node.parent.map_or(0, |parent| floors[parent]);
            floors.push(mark.serial.max(floor));
            if mark.serial >= floor || mark.status() == NodeStatus::Running {
                node.status = mark.status();
            }
        }
    }
}

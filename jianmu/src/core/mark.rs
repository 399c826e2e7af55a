//! What has become of one node of a run: how often it has run, how it last ended, and how long that took.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::description::nodes::TreeDescription;
use super::description::status::NodeStatus;
use super::failure::{Cause, Reason};

/// The history of one node. An entry is one execution of the node, from its first tick to its end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mark {
    /// How the last finished entry ended. After a resume it is `Running`, until the entry that was running
    /// goes on or is halted.
    pub ended: NodeStatus,
    /// How many entries are running. It can be above 1 in the body of a `for_each`.
    pub running: u32,
    pub entries: u64,
    pub failures: u64,
    /// The number of the latest entry, counted over all the run's nodes.
    pub serial: u64,
    pub began: Option<Instant>,
    /// How long the latest entry took. While that entry runs, this is the time that it had run before
    /// `began`.
    pub took: Duration,
    /// The node that has caused its last failure, and why.
    pub failure: Option<(u32, Reason)>,
    /// Whether the mark has changed since the run's last commit.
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

    /// Notes that an entry begins, or goes on after a resume. Gives how long it had run before the resume.
    pub fn begin(&mut self, serial: u64, now: Instant) -> Duration {
        if self.is_resumed() {
            self.took = self.time().unwrap_or_default();
            self.ended = NodeStatus::Idle;
        } else {
            self.serial = serial;
            self.took = Duration::ZERO;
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

    /// How long the latest entry has run so far, or how long it took.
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
    /// Sets each node's status from its mark. A node is shown as idle again once a node above it has been
    /// entered anew.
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

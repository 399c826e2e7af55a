//! What has become of one node of a run: how often it has run, how it last ended, and how long that took.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::description::nodes::TreeDescription;
use super::description::status::NodeStatus;
use super::failure::{Cause, Reason};

/// A time, or a length of time, in nanoseconds. Every watched node does sums with these, and a `Duration`'s cost ten times as much.
pub(crate) type Nanos = u64;

/// The time since the first call in this process.
pub(crate) fn now() -> Nanos {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    nanos(START.elapsed())
}

/// A length of time, cut to 292 years so that a sum of two cannot overflow.
pub(crate) fn nanos(time: Duration) -> Nanos {
    time.as_nanos().min(u128::from(u64::MAX / 2)) as Nanos
}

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
    pub began: Nanos,
    /// How long the latest entry took. While that entry runs, this is the time that it had run before
    /// `began`.
    pub took: Nanos,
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
    #[inline]
    pub fn begin(&mut self, serial: u64, now: Nanos) -> Nanos {
        if self.is_resumed() {
            self.took = self.nanos_so_far();
            self.ended = NodeStatus::Idle;
        } else {
            self.serial = serial;
            self.took = 0;
            self.entries += 1;
            self.is_unstored = true;
        }
        self.began = now;
        self.running += 1;
        self.took
    }

    #[inline]
    pub fn end(&mut self, status: NodeStatus, took: Nanos, cause: &Cause) {
        self.ended = status;
        self.running = self.running.saturating_sub(1);
        self.took = if self.running == 0 { took } else { 0 };
        self.is_unstored = true;
        if status == NodeStatus::Failure {
            self.failures += 1;
            self.failure = Some((cause.node, cause.reason.clone()));
        }
    }

    /// Becomes a copy of a later state of the same mark. It clones a failure only if that is new.
    #[inline]
    pub fn catch_up_with(&mut self, later: &Self) {
        if self.failures != later.failures {
            self.failures = later.failures;
            self.failure.clone_from(&later.failure);
        }
        self.ended = later.ended;
        self.running = later.running;
        self.entries = later.entries;
        self.serial = later.serial;
        self.began = later.began;
        self.took = later.took;
    }

    pub fn status(&self) -> NodeStatus {
        if self.running > 0 { NodeStatus::Running } else { self.ended }
    }

    /// How long the latest entry has run so far, or how long it took.
    pub fn time(&self) -> Option<Duration> {
        (self.entries > 0).then(|| Duration::from_nanos(self.nanos_so_far()))
    }

    pub fn nanos_so_far(&self) -> Nanos {
        let is_running = self.status() == NodeStatus::Running;
        self.took.saturating_add(if is_running { now().saturating_sub(self.began) } else { 0 })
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

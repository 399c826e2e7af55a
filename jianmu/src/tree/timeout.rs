//! `timeout` and `deadline`: a child that is still running when the time is up is halted, and the node fails.
//!
//! Each entry gets a fresh window. The child is ticked first, so one that ends on the very tick on
//! which time runs out keeps its result.

use std::pin::Pin;
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::engine::durable::progress::Progress;
use crate::engine::failure::Reason;
use crate::engine::node::{Node, Status};
use crate::engine::outline::{Limit, NodeId, NodeInfo, Outline};
use crate::engine::tick::Tick;
use crate::engine::timer::Timer;

/// Whether the time for which nobody runs a stored run is taken from the limit.
#[derive(Clone, Copy, Debug)]
pub enum Downtime {
    /// `timeout`
    Free,
    /// `deadline`
    Counts,
}

pin_project! {
    /// A `timeout` or a `deadline`.
    pub struct Timeout<N> {
        id: NodeId,
        downtime: Downtime,
        limit: Duration,
        timer: Timer,
        #[pin]
        child: N,
    }
}

impl<N> Timeout<N> {
    /// An idle one.
    pub fn new(downtime: Downtime, limit: Duration, child: N) -> Self {
        Self { id: NodeId::new(), downtime, limit, timer: Timer::default(), child }
    }
}

impl<S, N: Node<S>> Node<S> for Timeout<N> {
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        if !this.timer.is_set() {
            this.timer.set(*this.limit, tick);
        }
        let status = match tick.child(this.id, 0, |tick| this.child.as_mut().tick(state, tick)) {
            Status::Running if this.timer.has_time_left(tick) => return Status::Running,
            Status::Running => {
                this.child.halt(tick);
                tick.fail_for(this.id, Reason::TimedOut(*this.limit))
            }
            finished => finished,
        };
        this.timer.clear();
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.timer.clear();
        this.child.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        match this.downtime {
            Downtime::Free => this.timer.persist_time_left(this.id, progress),
            Downtime::Counts => this.timer.persist_moment(this.id, progress),
        }
        this.child.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        let kind = match self.downtime {
            Downtime::Free => "timeout",
            Downtime::Counts => "deadline",
        };
        let info = NodeInfo { limit: Some(Limit::Time(self.limit)), ..NodeInfo::new(kind) };
        outline.node(info, &self.id, |outline| self.child.describe(outline));
    }
}

//! `timeout` and `deadline`: a child that is still running when the time is up is halted, and the node fails.
//!
//! Each entry gets a fresh window. The child is ticked first, so one that ends on the very tick on
//! which time runs out keeps its result. A `deadline` counts all time. A `timeout` stands still while the run
//! is paused or down, and while a node below it waits for the store, an unknown outcome or a shutdown.

use std::pin::Pin;
use std::time::Duration;

use pin_project_lite::pin_project;

use super::limit::Limited;
use crate::core::clock::Time;
use crate::core::failure::Reason;
use crate::core::outline::{Limit, NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::Postponed;
use crate::tick::timer::{Countdown, Remaining, Timer};

/// Whether the time in which a run cannot act is taken from the limit.
#[derive(Clone, Copy, Debug)]
pub enum Downtime {
    /// `timeout`
    Free,
    /// `deadline`
    Counts,
}

enum Window {
    Timeout(Countdown),
    Deadline(Timer),
}

impl Window {
    fn open(&mut self, limit: Duration, tick: &mut Tick<'_>) {
        match self {
            Self::Timeout(Countdown::Running { .. }) => {}
            Self::Timeout(countdown) => {
                countdown.run(limit, tick.now().saturating_sub(tick.run.paused_time()));
            }
            Self::Deadline(timer) if timer.is_set() => {}
            Self::Deadline(timer) => timer.set(limit, tick),
        }
    }

    /// What is left after a tick of the child, as a moment on the runner's clock.
    fn check(&mut self, is_held: bool, tick: &mut Tick<'_>) -> Remaining {
        match self {
            Self::Timeout(countdown) => {
                let now = tick.now();
                match countdown.check(is_held, now.saturating_sub(tick.run.paused_time())) {
                    Remaining::Time(left) => Remaining::Time(now.saturating_add(left)),
                    other => other,
                }
            }
            Self::Deadline(timer) => timer.pending(tick).map_or(Remaining::None, Remaining::Time),
        }
    }

    fn close(&mut self) {
        match self {
            Self::Timeout(countdown) => *countdown = Countdown::Idle,
            Self::Deadline(timer) => timer.clear(),
        }
    }

    /// Tells the leaves below of this limit, so that a late answer to one of them can be refused.
    fn enter(&mut self, tick: &mut Tick<'_>) -> Option<Outside> {
        tick.run.work.as_ref()?;
        let deadline = match self {
            // A store cannot read the host's clock.
            Self::Deadline(timer) if !matches!(tick.run.time, Time::Host(_)) => {
                timer.wall_moment(tick)
            }
            _ => None,
        };
        let work = tick.run.work.as_mut()?;
        let outside = Outside { deadline: work.deadline, asking: work.asking.len() };
        work.deadline = work.deadline.into_iter().chain(deadline).min();
        work.time_limits += 1;
        Some(outside)
    }
}

/// What the work was like outside a time limit.
struct Outside {
    deadline: Option<u64>,
    asking: usize,
}

impl Outside {
    /// Leaves the limit, and tells the journal when it withdraws the requests below it.
    fn restore(self, due: Option<Duration>, tick: &mut Tick<'_>) {
        let run = &mut *tick.run;
        let (Some(work), shared) = (&mut run.work, run.shared.get()) else { return };
        let asking = &work.asking[self.asking..];
        if let Some((due, shared)) = due.zip(shared).filter(|_| !asking.is_empty()) {
            shared.journal.expire_at(asking, &run.time.moment(due));
        }
        work.deadline = self.deadline;
        work.time_limits -= 1;
        if work.time_limits == 0 {
            work.asking.clear();
        }
    }
}

pin_project! {
    /// A `timeout` or a `deadline`.
    pub struct Timeout<N> {
        id: NodeId,
        limit: Duration,
        window: Window,
        postponed: Postponed,
        #[pin]
        child: N,
    }
}

impl<N> Timeout<N> {
    /// An idle one.
    pub fn new(downtime: Downtime, limit: Duration, child: N) -> Self {
        let window = match downtime {
            Downtime::Free => Window::Timeout(Countdown::Idle),
            Downtime::Counts => Window::Deadline(Timer::default()),
        };
        Self { id: NodeId::new(), limit, window, postponed: Postponed::default(), child }
    }

    /// A tick on which the child is being stopped.
    #[cold]
    #[inline(never)]
    fn stop<S>(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        N: Node<S>,
    {
        let mut this = self.project();
        let can_halt = tick.stop_child(this.id, 0, |tick| this.child.as_mut().tick(state, tick));
        let status = this.postponed.finish(can_halt, this.id, tick);
        status.inspect(|_| this.child.halt(tick)).unwrap_or(Status::Running)
    }
}

impl<N> Limited for Timeout<N> {
    type Limit = Duration;

    fn set_limit(self: Pin<&mut Self>, limit: Duration) {
        *self.project().limit = limit;
    }
}

impl<S, N: Node<S>> Node<S> for Timeout<N> {
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if self.postponed.must_stop(tick) {
            return self.stop(state, tick);
        }
        let mut this = self.as_mut().project();
        this.window.open(*this.limit, tick);
        let outside = this.window.enter(tick);
        let is_sibling_held = std::mem::take(&mut tick.flags.is_held);
        let mut status = tick.child(this.id, 0, |tick| this.child.as_mut().tick(state, tick));
        let mut due = None;
        if status == Status::Running {
            match this.window.check(tick.flags.is_held, tick) {
                Remaining::Time(moment) => {
                    // A limit on other work is no reason to keep a run from suspending.
                    tick.set_alarm(moment);
                    due = Some(moment);
                }
                Remaining::Unlimited => {}
                Remaining::None => {
                    status = tick.fail_for(this.id, Reason::TimedOut(*this.limit));
                    if tick.lingers_below(this.id) {
                        this.postponed.begin(status, None, tick);
                    } else {
                        this.child.halt(tick);
                        tick.flags.has_halted = true;
                    }
                }
            }
        }
        if status != Status::Running {
            this.window.close();
            tick.flags.is_held = false;
        }
        tick.flags.is_held |= is_sibling_held;
        if let Some(outside) = outside {
            outside.restore(due, tick);
        }
        if this.postponed.must_stop(tick) { self.stop(state, tick) } else { status }
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.window.close();
        this.postponed.clear();
        this.child.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        match this.window {
            Window::Timeout(countdown) => countdown.persist(this.id, progress),
            Window::Deadline(timer) => timer.persist_moment(this.id, progress),
        }
        this.postponed.persist(this.id, progress);
        this.child.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        let kind = match self.window {
            Window::Timeout(_) => "timeout",
            Window::Deadline(_) => "deadline",
        };
        let info = NodeInfo { limit: Some(Limit::Time(self.limit)), ..NodeInfo::built_in(kind) };
        outline.node(info, &self.id, |outline| self.child.describe(outline));
    }
}

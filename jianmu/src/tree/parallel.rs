//! `parallel`, `parallel_any` and `race`: every unfinished child is ticked, in order.
//!
//! The result is decided after all of them have had their tick, and children that are still running
//! are then halted, left to right. Once one child has decided a race, a later one stops short of storing a result.

use std::pin::Pin;

use pin_project_lite::pin_project;
use serde::{Deserialize, Serialize};

use super::children::Children;
use crate::core::failure::{Cause, Reason};
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::Postponed;

/// How the children's results decide the composite's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Fails when one fails; succeeds when all have.
    All,
    /// Succeeds when one succeeds; fails when all have.
    Any,
    /// The first to finish decides, and a failure wins a tie.
    Race,
}

impl Policy {
    fn name(self) -> &'static str {
        match self {
            Self::All => "parallel",
            Self::Any => "parallel_any",
            Self::Race => "race",
        }
    }

    fn is_won_by(self, status: Status) -> bool {
        matches!(
            (self, status),
            (Self::Any | Self::Race, Status::Success) | (Self::Race, Status::Failure)
        )
    }

    fn decide(self, marks: &[Mark]) -> Status {
        let any = |mark| marks.contains(&mark);
        let all = |mark| marks.iter().all(|other| *other == mark);
        match self {
            Self::All | Self::Race if any(Mark::Failed) => Status::Failure,
            Self::All | Self::Race if all(Mark::Succeeded) => Status::Success,
            Self::Any | Self::Race if any(Mark::Succeeded) => Status::Success,
            Self::Any if all(Mark::Failed) => Status::Failure,
            _ => Status::Running,
        }
    }
}

/// Where one child stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// Not yet ticked.
    Idle,
    /// Running.
    Running,
    /// Running, with an async node that put off its start because a sibling had just written.
    Deferred,
    /// Finished.
    Succeeded,
    /// Finished.
    Failed,
}

impl Mark {
    fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::Deferred)
    }
}

pin_project! {
    /// A `parallel`, a `parallel_any` or a `race`.
    pub struct Parallel<C, M> {
        id: NodeId,
        policy: Policy,
        marks: M,
        // The first failure of a tick, kept from being overwritten by a later sibling's.
        cause: Cause,
        postponed: Postponed,
        #[pin]
        children: C,
    }
}

impl<C, M> Parallel<C, M> {
    /// An idle one, with a mark for each child.
    pub fn new(policy: Policy, marks: M, children: C) -> Self {
        let (id, cause, postponed) = Default::default();
        Self { id, policy, marks, cause, postponed, children }
    }

    /// A tick on which the running children are being stopped. Each is halted as soon as it can be.
    #[cold]
    #[inline(never)]
    fn stop<S>(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        C: Children<S>,
        M: AsMut<[Mark]>,
    {
        let mut this = self.project();
        let marks = this.marks.as_mut();
        for (index, mark) in marks.iter_mut().enumerate().filter(|(_, mark)| mark.is_running()) {
            let children = this.children.as_mut();
            if tick.stop_child(this.id, index, |tick| children.tick_at(index, state, tick)) {
                this.children.as_mut().halt_at(index, tick);
                tick.halted_child(this.id, index);
                (*mark, tick.flags.has_halted) = (Mark::Idle, true);
            }
        }
        let can_halt = !marks.iter().any(|mark| mark.is_running());
        let status = this.postponed.finish(can_halt, this.id, tick);
        status.inspect(|_| marks.fill(Mark::Idle)).unwrap_or(Status::Running)
    }
}

impl<S, C, M> Node<S> for Parallel<C, M>
where
    C: Children<S>,
    M: AsRef<[Mark]> + AsMut<[Mark]> + Send + 'static,
{
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if self.postponed.must_stop(tick) {
            return self.stop(state, tick);
        }
        let mut this = self.as_mut().project();
        let marks = this.marks.as_mut();
        // Deferred nodes get a tick to themselves, or a sibling that always writes would starve them.
        let catching_up = marks.contains(&Mark::Deferred);
        let (stale, mut deferred, mut failed) =
            (tick.flags.are_guards_stale, tick.flags.has_deferred_start, false);
        let is_beaten = tick.flags.is_beaten;
        for (index, mark) in marks.iter_mut().enumerate() {
            match *mark {
                Mark::Succeeded | Mark::Failed => continue,
                Mark::Running if catching_up => {
                    tick.tick_again();
                    continue;
                }
                _ => tick.flags.has_deferred_start = false,
            }
            let (status, changed) = tick.watch(|tick| {
                tick.child(this.id, index, |tick| {
                    this.children.as_mut().tick_at(index, state, tick)
                })
            });
            tick.flags.are_guards_stale |= changed && tick.flags.is_guarded;
            tick.flags.has_moved |= status != Status::Running && mark.is_running();
            *mark = match status {
                Status::Success => Mark::Succeeded,
                Status::Failure => Mark::Failed,
                Status::Running if tick.flags.has_deferred_start && tick.flags.is_guarded => {
                    Mark::Deferred
                }
                Status::Running => Mark::Running,
            };
            if this.policy.is_won_by(status) {
                tick.set_beaten(true);
            }
            deferred |= *mark == Mark::Deferred;
            if status == Status::Failure && !std::mem::replace(&mut failed, true) {
                std::mem::swap(this.cause, &mut tick.run.cause);
            }
        }
        (tick.flags.are_guards_stale, tick.flags.has_deferred_start) = (stale, deferred);
        if tick.flags.is_beaten != is_beaten {
            tick.set_beaten(is_beaten);
        }
        if failed {
            std::mem::swap(this.cause, &mut tick.run.cause);
        }

        let status = this.policy.decide(marks);
        if status == Status::Failure && !failed {
            // A child may have failed before a deploy made this a form that ends with it.
            tick.fail_for(
                this.id,
                if marks.is_empty() { Reason::NoChildren } else { Reason::Status },
            );
        }
        if status != Status::Running {
            if tick.lingers_below(this.id) {
                this.postponed.begin(status, None, tick);
                return self.stop(state, tick);
            }
            tick.flags.has_halted |= marks.iter().any(|mark| mark.is_running());
            Node::<S>::halt(self, tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        let marks = this.marks.as_mut();
        this.children
            .halt_where(&|index| marks.get(index).is_some_and(|mark| mark.is_running()), tick);
        marks.fill(Mark::Idle);
        this.postponed.clear();
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let mut this = self.project();
        let marks = this.marks.as_mut();
        let mut stored: Vec<_> = marks
            .iter()
            .map(|mark| if mark.is_running() { Mark::Running } else { *mark })
            .collect();
        progress.value(this.id, &mut stored);
        this.postponed.persist(this.id, progress);
        for (index, (mark, stored)) in marks.iter_mut().zip(stored).enumerate() {
            if progress.is_restoring() {
                *mark = stored;
            }
            if mark.is_running() {
                this.children.as_mut().persist_at(index, progress);
            }
        }
    }

    fn describe(&self, outline: &mut Outline) {
        let is_running =
            |index: usize| self.marks.as_ref().get(index).is_some_and(|mark| mark.is_running());
        outline.node(NodeInfo::built_in(self.policy.name()), &self.id, |outline| {
            self.children.describe_all(&is_running, outline);
        });
    }
}

//! A leaf that is a closure over the whole state, and how any leaf's tick becomes a status.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::unwind::PanicSite;

/// Why a leaf has not succeeded.
#[derive(Debug)]
pub enum Stop {
    /// It is running, and has arranged to be woken.
    Waiting,
    /// It returned `Status::Running`.
    Polling,
    /// It failed.
    Failed(Reason),
    /// A node inside it failed, and has recorded why.
    FailedInside,
}

impl Stop {
    pub(crate) fn error(error: impl Into<crate::core::BoxError>) -> Self {
        Self::Failed(Reason::error(error))
    }

    /// As [`if_none`](Self::if_none), for a condition.
    #[inline(always)]
    pub fn unless(holds: bool, reason: Reason) -> Result<(), Self> {
        Self::if_none(holds.then_some(()), reason)
    }

    /// Fails for `reason`, which must own nothing, if there is no value.
    #[inline(always)]
    pub fn if_none<T>(value: Option<T>, reason: Reason) -> Result<T, Self> {
        let Some(value) = value else { return Err(Self::Failed(reason)) };
        // Dropping it would be a call in every leaf's tick, which costs more than the rest of that.
        std::mem::forget(reason);
        Ok(value)
    }

    /// A `quiet` leaf tells listeners only of its failures, which keeps even that test off the tick path.
    #[inline(always)]
    pub(crate) fn status(
        result: Result<(), Self>,
        quiet: bool,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Status {
        let status = match result {
            Ok(()) => Status::Success,
            Err(Self::Waiting) => Status::Running,
            Err(Self::Polling) => {
                tick.poll_again();
                Status::Running
            }
            Err(Self::Failed(reason)) => {
                if !quiet {
                    tick.note_failed_function(id);
                }
                tick.fail_for(id, reason)
            }
            Err(Self::FailedInside) => Status::Failure,
        };
        if !(quiet && status == Status::Success) && tick.run.has_listeners.get() {
            Tick::report(tick.run, id, status);
        }
        status
    }
}

pin_project! {
    /// `has`, `check`, an assignment, or a leaf built at run time.
    pub struct Inline<F> {
        id: NodeId,
        kind: &'static str,
        wires: &'static [Wire],
        work: F,
    }
}

impl<F> Inline<F> {
    pub(crate) fn new(kind: &'static str, wires: &'static [Wire], work: F) -> Self {
        Self { id: NodeId::new(), kind, wires, work }
    }
}

#[diagnostic::do_not_recommend]
impl<S, F> Node<S> for Inline<F>
where
    F: FnMut(&mut S, &mut Tick<'_>) -> Result<(), Stop> + Send + 'static,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let result = PanicSite::mark(this.id, tick, |tick| (this.work)(state, tick));
        Stop::status(result, true, this.id, tick)
    }

    fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}

    fn describe(&self, outline: &mut Outline) {
        let (wires, can_run_on) = (self.wires, self.kind != "set");
        outline.node(
            NodeInfo { wires, can_run_on, ..NodeInfo::built_in(self.kind) },
            &self.id,
            |_| {},
        );
    }
}

/// Keeps the rule on guards: below a reactive composite, async work starts only on a tick on which
/// the guards have passed and nothing has been written since.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    armed: bool,
}

impl Gate {
    /// Lets the work start, or asks for another tick.
    #[inline]
    pub fn pass(&mut self, tick: &mut Tick<'_>) -> Result<(), Stop> {
        if tick.flags.is_guarded && (!self.armed || tick.flags.are_guards_stale) {
            tick.flags.has_deferred_start |= self.armed;
            self.armed = true;
            tick.tick_again();
            return Err(Stop::Waiting);
        }
        self.armed = false;
        Ok(())
    }
}

//! `retry`, `repeat`, `repeat_forever` and `loop_until_success`: a child is run in rounds.
//!
//! A round that ends gives `Running`, and the next starts on a later tick, so guards, timers and
//! cancellation always get their turn. Finishing or being halted clears the count.
//!
//! The tries of a `retry` are attempts at the same work. Every other round is work of its own: that of a
//! `repeat(n)` is remembered by its number. So is that of a loop which another attempt
//! may [start over](crate::tick::counted::Loops::windows). Any other round is forgotten when it ends, unless the loop succeeds with it.

use std::pin::Pin;
use std::sync::Arc;

use pin_project_lite::pin_project;

use super::backoff::Backoff;
use super::limit::Limited;
use crate::core::failure::Reason;
use crate::core::outline::{Limit, NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::work::Frame;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::Postponed;
use crate::tick::timer::Timer;
use crate::tick::{RunState, Tick};

/// How many failed rounds that change nothing follow each other at once, before they are paced.
const UNPACED_ROUNDS: u64 = 100;

/// An integer that counts rounds or items. A negative one is 0.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a count", label = "expected an integer")]
pub trait Count: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn get(self) -> u64;
    }
}

macro_rules! counts {
    ($($integer:ty)*) => {$(
        impl Count for $integer {}

        impl sealed::Sealed for $integer {
            fn get(self) -> u64 {
                u64::try_from(self).unwrap_or(0)
            }
        }
    )*};
}

// `i32` is what an integer is when nothing says otherwise.
counts!(u8 u16 u32 u64 usize i32);

/// The value of a count.
pub fn count(count: impl Count) -> u64 {
    count.get()
}

/// Which loop it is, with its number of rounds.
#[derive(Clone, Copy, Debug)]
pub enum Rounds {
    /// Goes round on a failure that a retry may mend; passes on the last one.
    Retry(u64),
    /// The same, but each try is new work.
    RetryAfresh(u64),
    /// Goes round on success. With 0 it succeeds at once.
    Repeat(u64),
    /// Goes round on every success.
    Forever,
    /// Goes round on a failure that is not fatal; reports its limit.
    UntilSuccess(u64),
}

impl Rounds {
    /// Tells the journal that a round or a try of the loop `id` has ended with `status`.
    #[inline(never)]
    fn tell_journal_of_end(&self, status: Status, id: &NodeId, tick: &mut Tick<'_>) {
        match self {
            Self::Retry(_) if status == Status::Failure => tick.end_failed_try(id),
            Self::Retry(_) => {}
            Self::RetryAfresh(_) | Self::UntilSuccess(_) => tick.end_fresh_try(id, status),
            Self::Repeat(_) | Self::Forever => tick.end_round(id),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Retry(_) | Self::RetryAfresh(_) => "retry",
            Self::Repeat(_) => "repeat",
            Self::Forever => "repeat_forever",
            Self::UntilSuccess(_) => "loop_until_success",
        }
    }

    /// The loop's result if round number `round`, which came to `status`, is its last.
    fn end(self, round: u64, status: Status, id: &NodeId, tick: &mut Tick<'_>) -> Option<Status> {
        let goes_round = match (self, status) {
            (Self::Retry(limit) | Self::RetryAfresh(limit), Status::Failure) => {
                let goes_round = round < limit && !tick.run.cause.reason.stops_retries();
                if !goes_round && round > 1 {
                    note_reuse(id, tick);
                }
                goes_round
            }
            (Self::Repeat(limit), Status::Success) => round < limit,
            (Self::Forever, Status::Success) => true,
            (Self::UntilSuccess(limit), Status::Failure) if !tick.run.cause.reason.is_fatal() => {
                if round >= limit {
                    let last = tick.run.cause.reason.source().cloned();
                    tick.fail_for(id, Reason::RoundLimit(round, last));
                }
                round < limit
            }
            _ => false,
        };
        (!goes_round).then_some(status)
    }

    /// The loop's result if no round is left after the `finished` ones: its count is 0, or a deploy has lowered it.
    #[inline]
    fn end_early(self, finished: u64, id: &NodeId, tick: &mut Tick<'_>) -> Option<Status> {
        match self {
            Self::Repeat(count) if finished >= count => Some(Status::Success),
            Self::Retry(count) | Self::RetryAfresh(count) | Self::UntilSuccess(count)
                if finished >= count.max(1) =>
            {
                Some(tick.fail_for(id, Reason::RoundLimit(finished, None)))
            }
            _ => None,
        }
    }

    fn status_to_go_round(self) -> Status {
        match self {
            Self::Repeat(_) | Self::Forever => Status::Success,
            Self::Retry(_) | Self::RetryAfresh(_) | Self::UntilSuccess(_) => Status::Failure,
        }
    }

    /// Whether a later attempt finds each round again by its number.
    fn are_numbered(self, id: &NodeId, run: &RunState) -> bool {
        let Some(work) = &run.work else { return false };
        matches!(self, Self::Repeat(_)) || work.loops.windows.contains(&id.index())
    }

    /// Whether going round is only polling, given that round number `round` changed nothing.
    fn is_polling(self, round: u64) -> bool {
        match self {
            Self::Forever => true,
            Self::Repeat(_) => false,
            Self::Retry(_) | Self::RetryAfresh(_) | Self::UntilSuccess(_) => round > UNPACED_ROUNDS,
        }
    }
}

/// Makes the failure of the `retry` `id` say so, if one of its tries used a recorded result.
fn note_reuse(id: &NodeId, tick: &mut Tick<'_>) {
    if let Some(step) = tick.reused_below(id)
        && !matches!(tick.run.cause.reason, Reason::AfterReuse(_))
    {
        let reason = &mut tick.run.cause.reason;
        *reason = Reason::AfterReuse(Arc::new((std::mem::take(reason), step)));
    }
}

/// A loop's abort condition.
pub trait Abort<S>: Send + 'static {
    /// Whether there is one.
    const EXISTS: bool = true;

    /// Whether the loop must fail now.
    fn holds(&self, state: &mut S) -> bool;

    /// The digest of a named key that the loop uses.
    fn digest_of(&self, _state: &mut S, _key: &str) -> Option<u64> {
        None
    }
}

/// The abort condition `A`, with a closure `D` that gives the digests of the loop's keys.
#[derive(Debug)]
pub struct WithDigests<A, D>(pub A, pub D);

impl<S, A: Abort<S>, D: Fn(&mut S, &str) -> Option<u64> + Send + 'static> Abort<S>
    for WithDigests<A, D>
{
    const EXISTS: bool = A::EXISTS;

    #[inline]
    fn holds(&self, state: &mut S) -> bool {
        self.0.holds(state)
    }

    fn digest_of(&self, state: &mut S, key: &str) -> Option<u64> {
        (self.1)(state, key)
    }
}

/// No abort condition.
#[derive(Debug)]
pub struct NeverAbort;

impl<S> Abort<S> for NeverAbort {
    const EXISTS: bool = false;

    #[inline]
    fn holds(&self, _: &mut S) -> bool {
        false
    }
}

impl<S, F: Fn(&mut S) -> bool + Send + 'static> Abort<S> for F {
    fn holds(&self, state: &mut S) -> bool {
        self(state)
    }
}

pin_project! {
    /// Any of the loops.
    pub struct Loop<A, N> {
        id: NodeId,
        rounds: Rounds,
        backoff: Backoff,
        abort: A,
        finished_rounds: u64,
        // The number by which another attempt finds the present round, if rounds are numbered.
        round_number: u64,
        pause: Timer,
        child_running: bool,
        round_changed: bool,
        postponed: Postponed,
        #[pin]
        child: N,
    }
}

impl<A, N> Loop<A, N> {
    /// An idle one.
    pub fn new(rounds: Rounds, backoff: Backoff, abort: A, child: N) -> Self {
        Self {
            id: NodeId::new(),
            rounds,
            backoff,
            abort,
            finished_rounds: 0,
            round_number: 0,
            pause: Timer::default(),
            child_running: false,
            round_changed: false,
            postponed: Postponed::default(),
            child,
        }
    }

    fn advance<S>(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        A: Abort<S>,
        N: Node<S>,
    {
        let this = self.project();
        if !*this.child_running
            && let Some(status) = this.rounds.end_early(*this.finished_rounds, this.id, tick)
        {
            return status;
        }
        if this.pause.is_pending(tick) {
            return Status::Running;
        }
        this.pause.clear();
        if !*this.child_running && matches!(this.rounds, Rounds::Retry(_)) {
            tick.restart_loops(this.id);
            if *this.finished_rounds > 0 {
                tick.begin_next_try(this.id);
            }
        }
        let is_in_frame = this.rounds.are_numbered(this.id, tick.run);
        if is_in_frame {
            if !*this.child_running {
                match tick.begin_round(this.id, *this.round_number, |key| {
                    this.abort.digest_of(state, key)
                }) {
                    Ok(number) => *this.round_number = number,
                    Err(reason) => return tick.fail_for(this.id, reason),
                }
            }
            tick.run.enter_frame(Frame(this.id.index(), *this.round_number));
        }
        let (status, changed) =
            tick.watch(|tick| tick.child(this.id, 0, |tick| this.child.tick(state, tick)));
        if is_in_frame {
            // The next attempt is another at a round that has ended the loop.
            let is_over = status == this.rounds.status_to_go_round();
            if is_over {
                tick.end_remembered_round(this.id);
            }
            tick.run.leave_frame();
            *this.round_number = this.round_number.saturating_add(is_over.into());
        } else if matches!(this.rounds, Rounds::Forever) && tick.has_round_finished_late(this.id) {
            tick.end_round(this.id);
        } else if status == Status::Failure && matches!(this.rounds, Rounds::Forever) {
            tick.end_failed_round(this.id);
        } else if status != Status::Running && tick.run.work.is_some() {
            this.rounds.tell_journal_of_end(status, this.id, tick);
        }
        *this.round_changed |= changed;
        *this.child_running = status == Status::Running;
        if *this.child_running {
            return Status::Running;
        }

        *this.finished_rounds = this.finished_rounds.saturating_add(1);
        let round = *this.finished_rounds;
        if let Some(status) = this.rounds.end(round, status, this.id, tick) {
            if is_in_frame && status == Status::Success && !matches!(this.rounds, Rounds::Repeat(_))
            {
                tick.end_remembered_loop(this.id);
            }
            return status;
        }
        let (pause, changed) = (this.backoff.after(round), std::mem::take(this.round_changed));
        if !pause.is_zero() {
            this.pause.set(pause, tick);
            tick.tick_again();
        } else if !changed && this.rounds.is_polling(round) {
            tick.poll_again();
        } else {
            tick.tick_again();
        }
        Status::Running
    }

    /// A tick on which the round is being stopped.
    #[cold]
    #[inline(never)]
    fn stop<S>(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        A: Abort<S>,
        N: Node<S>,
    {
        let can_halt =
            tick.stop_branch(self.id.index() + 1, |tick| self.as_mut().advance(state, tick));
        let this = self.as_mut().project();
        let status = this.postponed.finish(can_halt, this.id, tick);
        status.inspect(|_| Node::<S>::halt(self, tick)).unwrap_or(Status::Running)
    }
}

impl<A, N> Limited for Loop<A, N> {
    type Limit = u64;

    fn set_limit(self: Pin<&mut Self>, limit: u64) {
        if let Rounds::Retry(count)
        | Rounds::RetryAfresh(count)
        | Rounds::Repeat(count)
        | Rounds::UntilSuccess(count) = self.project().rounds
        {
            *count = limit;
        }
    }
}

impl<S, A: Abort<S>, N: Node<S>> Node<S> for Loop<A, N> {
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if A::EXISTS && self.postponed.must_stop(tick) {
            return self.stop(state, tick);
        }
        let mut status = self.as_mut().advance(state, tick);
        tick.flags.has_guards |= A::EXISTS;
        // A result that has been reached stands: work that is done is not thrown away.
        if status == Status::Running && self.abort.holds(state) {
            status = tick.fail_for(&self.id, Reason::Aborted);
            tick.flags.has_halted = true;
            if tick.lingers_below(&self.id) {
                self.as_mut().project().postponed.begin(status, None, tick);
                return self.stop(state, tick);
            }
        }
        if status != Status::Running {
            Node::<S>::halt(self, tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        if std::mem::take(this.child_running) || tick.is_unwinding() {
            this.child.halt(tick);
        }
        this.pause.clear();
        this.postponed.clear();
        tick.leave_bookmark(this.id, std::mem::take(this.round_number));
        (*this.finished_rounds, *this.round_changed) = (0, false);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        let mut stored = (*this.finished_rounds, *this.child_running);
        progress.value(this.id, &mut stored);
        (*this.finished_rounds, *this.child_running) = stored;
        let is_numbered = this.rounds.are_numbered(this.id, progress.run);
        if is_numbered && progress.is_restoring() {
            *this.round_number = *this.finished_rounds;
        }
        if is_numbered && (progress.is_restoring() || this.round_number != this.finished_rounds) {
            progress.field(this.id, "round-number", this.round_number);
        }
        if A::EXISTS {
            this.postponed.persist(this.id, progress);
        }
        if *this.child_running && is_numbered {
            progress.run.enter_frame(Frame(this.id.index(), *this.round_number));
            this.child.persist(progress);
            progress.run.leave_frame();
        } else if *this.child_running {
            this.child.persist(progress);
        } else {
            this.pause.persist_moment(this.id, progress);
        }
    }

    fn describe(&self, outline: &mut Outline) {
        let limit = match self.rounds {
            Rounds::Forever | Rounds::UntilSuccess(u64::MAX) => None,
            Rounds::Retry(n)
            | Rounds::RetryAfresh(n)
            | Rounds::Repeat(n)
            | Rounds::UntilSuccess(n) => Some(Limit::Rounds(n)),
        };
        let tries_afresh = matches!(self.rounds, Rounds::RetryAfresh(_));
        outline.node(
            NodeInfo { limit, tries_afresh, ..NodeInfo::built_in(self.rounds.name()) },
            &self.id,
            |outline| {
                outline.child(self.child_running, |outline| self.child.describe(outline));
            },
        );
    }
}

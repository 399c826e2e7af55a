//! `while`: the condition is tested before each round, and a round that fails ends the loop with its failure.
//!
//! As in the other loops, the next round starts on a later tick. A round that has succeeded is forgotten, so the next
//! is new work. One that has failed is remembered, so that a `retry` around the loop repeats none of its effects.
//!
//! A loop whose counter is set afresh starts over when it is entered again. Its rounds are remembered by their numbers, as
//! those of a `repeat` are; see [`counted`](crate::tick::counted).

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::inline::Stop;
use super::switch::Choice;
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::PanicSite;

pin_project! {
    /// A `while`, whose closure `F` gives 0 for another round, and whose closure `D` gives the digest of a named key.
    pub struct While<F, D, N> {
        id: NodeId,
        // It stays 0 unless rounds are remembered.
        round: u64,
        is_in_round: bool,
        // Whether the round's work has come to an `EarlyEnd`.
        has_ended_early: bool,
        round_changed: bool,
        choice: &'static Choice,
        choose: F,
        digest_of: D,
        #[pin]
        body: N,
    }
}

impl<F, D, N> While<F, D, N> {
    /// An idle one.
    pub fn new(choice: &'static Choice, choose: F, body: N, digest_of: D) -> Self {
        let (id, round, is_in_round, has_ended_early, round_changed) = Default::default();
        Self {
            id,
            round,
            is_in_round,
            has_ended_early,
            round_changed,
            choice,
            choose,
            digest_of,
            body,
        }
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, D, N: Node<S>> Node<S> for While<F, D, N>
where
    F: Fn(&mut S, &Tick<'_>) -> Result<usize, Stop> + Send + 'static,
    D: Fn(&mut S, &str) -> Option<u64> + Send + 'static,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let was_in_round = *this.is_in_round;
        if !was_in_round {
            match PanicSite::mark(this.id, tick, |tick| (this.choose)(state, tick)) {
                Ok(0) => {
                    let digest_of = |key: &str| (this.digest_of)(state, key);
                    match tick.begin_round(this.id, *this.round, digest_of) {
                        Ok(round) => *this.round = round,
                        Err(reason) => return tick.fail_for(this.id, reason),
                    }
                }
                ended => {
                    tick.leave_bookmark(this.id, std::mem::take(this.round));
                    let Err(Stop::Failed(reason)) = ended else { return Status::Success };
                    return tick.fail_for(this.id, reason);
                }
            }
        }
        tick.run.enter_frame(Frame(this.id.index(), *this.round));
        let before = tick.look_for_early_end(this.id, |key| (this.digest_of)(state, key));
        let (status, changed) =
            tick.watch(|tick| tick.child(this.id, 0, |tick| this.body.tick(state, tick)));
        let mut is_finished = status == Status::Success || tick.has_round_finished_late(this.id);
        if let Some((writer, _)) = before {
            let is_past_writer = status == Status::Running || tick.run.cause.node > writer;
            let ends_early = is_past_writer
                && tick.look_for_early_end(this.id, |key| (this.digest_of)(state, key)) != before;
            let had_ended = was_in_round && *this.has_ended_early;
            *this.has_ended_early = had_ended || ends_early;
            is_finished = (is_finished || ends_early) && !had_ended;
        }
        let is_counted =
            is_finished && tick.counts_round(this.id, |key| (this.digest_of)(state, key));
        if is_counted {
            tick.end_remembered_round(this.id);
        } else if is_finished {
            tick.end_round(this.id);
        }
        tick.run.leave_frame();
        if is_counted {
            *this.round = this.round.saturating_add(1);
            tick.finish_counted_round(this.id, *this.round, |key| (this.digest_of)(state, key));
        }
        let changed = changed || (was_in_round && *this.round_changed);
        *this.is_in_round = status == Status::Running;
        match status {
            Status::Running => *this.round_changed = changed,
            Status::Failure => {
                tick.leave_bookmark(this.id, std::mem::take(this.round));
                return Status::Failure;
            }
            // A round that changes nothing is only polling.
            Status::Success if changed => tick.tick_again(),
            Status::Success => tick.poll_again(),
        }
        Status::Running
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        if std::mem::take(this.is_in_round) || tick.is_unwinding() {
            this.body.halt(tick);
        }
        tick.leave_bookmark(this.id, std::mem::take(this.round));
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        let mut stored = (*this.round, *this.is_in_round);
        progress.value(this.id, &mut stored);
        (*this.round, *this.is_in_round) = stored;
        if *this.is_in_round && (*this.has_ended_early || progress.is_restoring()) {
            progress.field(this.id, "ended-early", this.has_ended_early);
        }
        if *this.is_in_round {
            progress.run.enter_frame(Frame(this.id.index(), *this.round));
            this.body.persist(progress);
            progress.run.leave_frame();
        }
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(self.choice.info(), &self.id, |outline| {
            outline.child(self.is_in_round, |outline| self.body.describe(outline));
        });
    }
}

//! `match` and `if`: one child is chosen on entry, and runs to its end whatever happens to the keys.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::children::{Children, Cursor};
use super::inline::Stop;
use crate::core::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::PanicSite;

/// What a `match`, an `if` or a `while` says of itself.
#[derive(Debug)]
pub struct Choice {
    /// Which of them it is.
    pub kind: &'static str,
    /// The keys that it reads.
    pub wires: &'static [Wire],
    /// Whether an arm reads a `Failure`, whose path needs the tree's description.
    pub reads_failure: bool,
}

impl Choice {
    pub(super) fn info(&self) -> NodeInfo {
        NodeInfo {
            wires: self.wires,
            uses_ctx: self.reads_failure,
            ..NodeInfo::built_in(self.kind)
        }
    }
}

pin_project! {
    /// A `match` or an `if`, whose closure `F` gives the index of the arm to run.
    pub struct Switch<F, C> {
        id: NodeId,
        running: Cursor,
        choice: &'static Choice,
        choose: F,
        #[pin]
        arms: C,
    }
}

impl<F, C> Switch<F, C> {
    /// An idle one.
    pub fn new(choice: &'static Choice, choose: F, arms: C) -> Self {
        Self { id: NodeId::new(), running: Cursor::IDLE, choice, choose, arms }
    }

    /// Ticks the `running` arm, or else the one that it chooses, by `tick_arm`.
    #[inline(always)]
    fn advance<S>(
        self: Pin<&mut Self>,
        running: Option<usize>,
        state: &mut S,
        tick: &mut Tick<'_>,
        tick_arm: impl FnOnce(Pin<&mut C>, usize, &NodeId, &mut S, &mut Tick<'_>) -> Status,
    ) -> Status
    where
        F: Fn(&mut S, &Tick<'_>) -> Result<usize, Stop>,
    {
        let this = self.project();
        let choose = || PanicSite::mark(this.id, tick, |tick| (this.choose)(state, tick));
        let arm = match running.map_or_else(choose, Ok) {
            Ok(arm) => arm,
            Err(Stop::Failed(reason)) => return tick.fail_for(this.id, reason),
            Err(_) => return Status::Failure,
        };
        let status = tick_arm(this.arms, arm, this.id, state, tick);
        if status == Status::Running {
            *this.running = Cursor::at(arm);
        }
        status
    }

    /// The tick of an arm that is running, or in a run that is watched. It is kept out of the way of the others.
    #[cold]
    #[inline(never)]
    fn tick_apart<S>(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        F: Fn(&mut S, &Tick<'_>) -> Result<usize, Stop>,
        C: Children<S>,
    {
        let running = std::mem::take(self.as_mut().project().running).get();
        self.advance(running, state, tick, |arms, arm, id, state, tick| {
            tick.child(id, arm, |tick| arms.tick_at(arm, state, tick))
        })
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, C> Node<S> for Switch<F, C>
where
    F: Fn(&mut S, &Tick<'_>) -> Result<usize, Stop> + Send + 'static,
    C: Children<S>,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if self.running != Cursor::IDLE || tick.is_watched() {
            return self.tick_apart(state, tick);
        }
        self.__enter(state, tick)
    }

    #[inline(always)]
    fn __enter(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        self.advance(None, state, tick, |arms, arm, _, state, tick| arms.tick_at(arm, state, tick))
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.arms.halt_one(std::mem::take(this.running), tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.arms.persist_one(this.id, this.running, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(self.choice.info(), &self.id, |outline| {
            self.arms.describe_all(&|index| self.running == Cursor::at(index), outline);
        });
    }
}

//! `reactive_sequence` and `reactive_selector`: every tick starts at the first child.
//!
//! When a child stops the walk, by running or by deciding the result, a later child that was running
//! is halted. The new child is ticked first and the old one halted afterwards. An async node below
//! takes a tick to arm, so it starts after that halt, and after the guards have passed again.
//!
//! If that halt [has to wait](crate::tick::stopping), no guard is asked meanwhile, and the new child waits too.
//!
//! A halted child that is entered again makes another attempt at the same work. One that has ended by itself,
//! while the composite goes on, starts new work.

use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use super::chain::Order;
use super::children::{Children, Cursor};
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::Postponed;

pin_project! {
    /// A `reactive_sequence` or a `reactive_selector`.
    pub struct Reactive<O, C> {
        id: NodeId,
        running: Cursor,
        postponed: Postponed,
        #[pin]
        children: C,
        order: PhantomData<O>,
    }
}

impl<O, C> Reactive<O, C> {
    /// An idle one.
    pub fn new(_order: O, children: C) -> Self {
        let (id, postponed) = Default::default();
        Self { id, running: Cursor::IDLE, postponed, children, order: PhantomData }
    }

    /// A tick on which the running child is being stopped.
    #[cold]
    #[inline(never)]
    fn stop<S>(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        C: Children<S>,
    {
        let mut this = self.project();
        let (before, waiting) = (this.running.get(), this.postponed.waiting_child());
        let mut can_halt = true;
        for child in before.into_iter().chain(waiting.filter(|_| tick.is_stopping())) {
            let children = this.children.as_mut();
            can_halt &=
                tick.stop_child(this.id, child, |tick| children.tick_at(child, state, tick));
        }
        let Some(status) = this.postponed.finish(can_halt, this.id, tick) else {
            return Status::Running;
        };
        this.children.halt_one(*this.running, tick);
        *this.running = waiting.map_or(Cursor::IDLE, Cursor::at);
        tick.change_branch(this.id, before, waiting.unwrap_or(0), status);
        if status == Status::Running {
            tick.tick_again();
        }
        status
    }
}

impl<S, O: Order, C: Children<S>> Node<S> for Reactive<O, C> {
    #[inline]
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if self.postponed.must_stop(tick) {
            return self.stop(state, tick);
        }
        let mut this = self.as_mut().project();
        if *this.running == Cursor::IDLE {
            tick.restart_loops(this.id);
        }
        let stop = tick
            .guarded(|tick| this.children.as_mut().tick_from_first(this.id, O::GO_ON, state, tick));

        let Some((index, status)) = stop else {
            *this.running = Cursor::IDLE;
            return O::exhausted(this.children.count(), this.id, tick);
        };
        let now = if status == Status::Running { Cursor::at(index) } else { Cursor::IDLE };
        if *this.running != now {
            let before = std::mem::replace(this.running, now).get();
            if let Some(displaced) = before.filter(|before| *before > index) {
                if tick.lingers_in_child(this.id, displaced) {
                    *this.running = Cursor::at(displaced);
                    this.postponed.begin(status, now.get(), tick);
                    return self.stop(state, tick);
                }
                this.children.halt_at(displaced, tick);
            }
            tick.change_branch(this.id, before, index, status);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let mut this = self.project();
        if let Some(waiting) = this.postponed.waiting_child() {
            this.children.as_mut().halt_at(waiting, tick);
        }
        this.postponed.clear();
        this.children.halt_one(std::mem::take(this.running), tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let mut this = self.project();
        this.postponed.persist(this.id, progress);
        if let Some(waiting) = this.postponed.waiting_child() {
            this.children.as_mut().persist_at(waiting, progress);
        }
        this.children.persist_one(this.id, this.running, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::built_in(O::REACTIVE_NAME), &self.id, |outline| {
            self.children.describe_all(&|index| self.running == Cursor::at(index), outline);
        });
    }
}

//! `reactive_sequence` and `reactive_selector`: every tick starts at the first child.
//!
//! When a child stops the walk, by running or by deciding the result, a later child that was running
//! is halted. The new child is ticked first and the old one halted afterwards. An async node below
//! takes a tick to arm, so it starts after that halt, and after the guards have passed again.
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

pin_project! {
    /// A `reactive_sequence` or a `reactive_selector`.
    pub struct Reactive<O, C> {
        id: NodeId,
        running: Cursor,
        #[pin]
        children: C,
        order: PhantomData<O>,
    }
}

impl<O, C> Reactive<O, C> {
    /// An idle one.
    pub fn new(_order: O, children: C) -> Self {
        Self { id: NodeId::new(), running: Cursor::IDLE, children, order: PhantomData }
    }
}

impl<S, O: Order, C: Children<S>> Node<S> for Reactive<O, C> {
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        let stop = tick
            .guarded(|tick| this.children.as_mut().tick_from(this.id, 0, O::GO_ON, state, tick));

        let Some((index, status)) = stop else {
            *this.running = Cursor::IDLE;
            return O::exhausted(this.children.count(), this.id, tick);
        };
        let now = if status == Status::Running { Cursor::at(index) } else { Cursor::IDLE };
        if *this.running != now {
            let before = std::mem::replace(this.running, now).get();
            if let Some(displaced) = before.filter(|before| *before > index) {
                this.children.halt_at(displaced, tick);
            }
            tick.change_branch(this.id, before, index, status);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.children.halt_one(std::mem::take(this.running), tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.children.persist_one(this.id, this.running, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new(O::REACTIVE_NAME), &self.id, |outline| {
            self.children.describe_all(&|index| self.running == Cursor::at(index), outline);
        });
    }
}

//! `sequence` and `selector`: one child at a time, carrying on at the running one.
//!
//! A sequence goes on to the next child, in the same tick, when one succeeds, and returns the first
//! `Failure` or `Running`. It succeeds when no child is left. A selector is the same with success
//! and failure swapped. Neither halts a child, except when it is halted itself.

use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use super::children::{Children, Cursor};
use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// What tells a sequence from a selector.
pub trait Order: Send + 'static {
    /// The status on which the next child is ticked.
    const GO_ON: Status;
    /// The name of the form that carries on at the running child.
    const NAME: &'static str;
    /// The name of the form that always starts at the first.
    const REACTIVE_NAME: &'static str;

    /// The result once every child has returned `GO_ON`.
    #[inline]
    fn exhausted(children: usize, id: &NodeId, tick: &mut Tick<'_>) -> Status {
        if Self::GO_ON == Status::Failure && children == 0 {
            tick.fail_for(id, Reason::NoChildren);
        }
        Self::GO_ON
    }
}

/// Goes on while children succeed.
#[derive(Debug)]
pub struct Sequence;

impl Order for Sequence {
    const GO_ON: Status = Status::Success;
    const NAME: &'static str = "sequence";
    const REACTIVE_NAME: &'static str = "reactive_sequence";
}

/// Goes on while children fail.
#[derive(Debug)]
pub struct Selector;

impl Order for Selector {
    const GO_ON: Status = Status::Failure;
    const NAME: &'static str = "selector";
    const REACTIVE_NAME: &'static str = "reactive_selector";
}

pin_project! {
    /// A `sequence` or a `selector`.
    pub struct Chain<O, C> {
        id: NodeId,
        running: Cursor,
        #[pin]
        children: C,
        order: PhantomData<O>,
    }
}

impl<O, C> Chain<O, C> {
    /// An idle one.
    pub fn new(_order: O, children: C) -> Self {
        Self { id: NodeId::new(), running: Cursor::IDLE, children, order: PhantomData }
    }
}

impl<S, O: Order, C: Children<S>> Node<S> for Chain<O, C> {
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let count = this.children.count();
        let running = std::mem::take(this.running);
        let stopped_at = this.children.tick_from(this.id, running, O::GO_ON, state, tick);
        if O::GO_ON == Status::Failure {
            let (end, succeeded) = match stopped_at {
                Some((index, Status::Running)) => (index, None),
                Some((index, _)) => (index + 1, Some(index)),
                None => (count, None),
            };
            tick.end_fallbacks(this.id, running.or_first()..end, succeeded);
        }
        match stopped_at {
            Some((index, Status::Running)) => {
                *this.running = Cursor::at(index);
                Status::Running
            }
            Some((_, status)) => status,
            None => O::exhausted(count, this.id, tick),
        }
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        let running = std::mem::take(this.running);
        this.children.halt_one(running, tick);
        if let Some(index) = running.get().filter(|_| O::GO_ON == Status::Failure) {
            tick.end_fallbacks(this.id, index..index + 1, None);
        }
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.children.persist_one(this.id, this.running, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::built_in(O::NAME), &self.id, |outline| {
            self.children.describe_all(&|index| self.running == Cursor::at(index), outline);
        });
    }
}

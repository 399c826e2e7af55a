//! `invert`, `force_success` and `force_failure`: a finished child's result is changed, and
//! `Running` passes through.
//!
//! A `force_failure` that is entered because a node has failed is a clean-up. It fails with that first cause.

use std::cell::Cell;
use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::failure::{FailureKind, Reason};
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::kept_cause::KeptCause;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// Which results are swapped.
pub trait Mapping: Send + 'static {
    /// The decorator's name.
    const NAME: &'static str;
    /// Whether the child's success becomes a failure.
    const FAILS_SUCCESS: bool;
    /// Whether the child's failure becomes a success.
    const FORGIVES_FAILURE: bool;
}

macro_rules! mapping {
    ($type:ident, $name:literal, $fails_success:literal, $forgives_failure:literal) => {
        #[doc = concat!("`", $name, "`.")]
        #[derive(Debug)]
        pub struct $type;

        impl Mapping for $type {
            const NAME: &'static str = $name;
            const FAILS_SUCCESS: bool = $fails_success;
            const FORGIVES_FAILURE: bool = $forgives_failure;
        }
    };
}

mapping!(Invert, "invert", true, true);
mapping!(ForceSuccess, "force_success", false, true);
mapping!(ForceFailure, "force_failure", true, false);

pin_project! {
    /// A decorator that changes its child's result.
    pub struct Remap<M, N> {
        id: NodeId,
        #[pin]
        child: N,
        mapping: PhantomData<M>,
    }
}

impl<M, N> Remap<M, N> {
    /// An idle one.
    pub fn new(_mapping: M, child: N) -> Self {
        Self { id: NodeId::new(), child, mapping: PhantomData }
    }
}

impl<S, M: Mapping, N: Node<S>> Node<S> for Remap<M, N> {
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        match tick.child(this.id, 0, |tick| this.child.tick(state, tick)) {
            Status::Success if M::FAILS_SUCCESS => tick.fail_for(this.id, Reason::ChildSucceeded),
            Status::Failure if M::FORGIVES_FAILURE => Status::Success,
            status => status,
        }
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.project().child.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.project().child.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::built_in(M::NAME), &self.id, |outline| self.child.describe(outline));
    }
}

pin_project! {
    /// A `force_failure`, with the failure that it cleans up after. It is not a node of its own.
    pub struct CleanUp<N> {
        follows_failure: Cell<bool>,
        first: KeptCause,
        #[pin]
        node: Remap<ForceFailure, N>,
    }
}

impl<N> CleanUp<N> {
    /// An idle one.
    pub fn new(mapping: ForceFailure, child: N) -> Self {
        let (follows_failure, first) = Default::default();
        Self { follows_failure, first, node: Remap::new(mapping, child) }
    }
}

impl<S, N: Node<S>> Node<S> for CleanUp<N> {
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        if this.follows_failure.get() && this.first.get().is_none() {
            this.first.keep(tick);
        }
        let status = this.node.as_mut().tick(state, tick);
        if status != Status::Running && tick.run.work.is_some() {
            tick.end_clean_up(&this.node.id);
        }
        if status == Status::Running || this.first.get().is_none() {
            return status;
        }
        let own = tick.run.cause.reason.kind() != FailureKind::Condition;
        let own = own.then(|| tick.run.cause.clone());
        this.first.fail(&this.node.id, tick);
        if let Some(own) = own {
            tick.run.cause.mention("then", &own);
        }
        Status::Failure
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.first.clear();
        Node::<S>::halt(this.node, tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.first.persist(&this.node.id, "first-failure", progress);
        Node::<S>::persist(this.node, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        if outline.is_numbering() {
            self.follows_failure.set(outline.next_follows_failure());
        }
        Node::<S>::describe(&self.node, outline);
    }
}

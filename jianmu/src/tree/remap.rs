//! `invert`, `force_success` and `force_failure`: a finished child's result is changed, and
//! `Running` passes through.

use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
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
        outline.node(NodeInfo::new(M::NAME), &self.id, |outline| self.child.describe(outline));
    }
}

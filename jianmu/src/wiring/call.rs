//! A leaf wired to a state.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, describe};
use super::overwriting::Identified;
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::PanicSite;
use crate::tree::inline::Stop;

pin_project! {
    /// The leaf `L`, its constants `C`, and the closure `F` that wires them.
    pub struct Call<L, C, F> {
        id: NodeId,
        constants: C,
        wire: F,
        #[pin]
        leaf: L,
    }
}

impl<L, C, F> Call<L, C, F> {
    #[inline]
    pub(crate) fn new(leaf: L, constants: C, wire: F) -> Self {
        Self { id: NodeId::new(), constants, wire, leaf }
    }
}

impl<L, C, F> Identified for Call<L, C, F> {
    fn id(&self) -> &NodeId {
        &self.id
    }
}

impl<S, L: Leaf, C: Send + 'static, F> Node<S> for Call<L, C, F>
where
    F: Fn(&mut S, Pin<&mut L>, &C, &NodeId, &mut Tick<'_>) -> Result<(), Stop> + Send + 'static,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        let id = &*this.id;
        let result = PanicSite::mark(id, tick, |tick| {
            (this.wire)(state, this.leaf.as_mut(), this.constants, id, tick)
        });
        let status = Stop::status(result, L::IS_SYNC, id, tick);
        if status != Status::Running {
            this.leaf.leave(tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.project().leaf.leave(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.leaf.persist(this.id, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        describe(&self.leaf, &self.id, outline);
    }
}

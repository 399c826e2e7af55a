//! A root tree that has [keys of its own](super::local), beside those of the state.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::outline::Outline;
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tick::progress::Progress;

/// The state of such a tree's nodes.
pub struct ScopedView<'v, S, L> {
    /// The runner's state.
    pub state: &'v mut S,
    /// The slots: nested pairs of `Option`s.
    pub locals: &'v mut L,
}

pin_project! {
    /// The tree `N`, with its slots `L`. It is not a node of its own.
    pub struct WithSlots<L, N> {
        slots: L,
        #[pin]
        node: N,
    }
}

impl<L: Default, N> WithSlots<L, N> {
    pub(super) fn new(node: N) -> Self {
        Self { slots: L::default(), node }
    }
}

impl<S: 'static, L: Send + 'static, N> Node<S> for WithSlots<L, N>
where
    N: for<'v> Node<ScopedView<'v, S, L>>,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        this.node.tick(&mut ScopedView { state, locals: this.slots }, tick)
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Node::<ScopedView<'_, S, L>>::halt(self.project().node, tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        Node::<ScopedView<'_, S, L>>::persist(self.project().node, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        Node::<ScopedView<'_, S, L>>::describe(&self.node, outline);
    }
}

/// A `splice` in such a tree. It has the state alone.
pub struct Spliced<S>(pub BoxNode<S>);

impl<S: 'static, L> Node<ScopedView<'_, S, L>> for Spliced<S> {
    fn tick(self: Pin<&mut Self>, view: &mut ScopedView<'_, S, L>, tick: &mut Tick<'_>) -> Status {
        Pin::new(&mut self.get_mut().0).tick(view.state, tick)
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.get_mut().0).halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        Pin::new(&mut self.get_mut().0).persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        self.0.describe(outline);
    }
}

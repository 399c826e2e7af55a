//! `#[id]` and doc comments: a node under another name or doc. It is not a node of its own.

use std::borrow::Cow;
use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::engine::durable::progress::Progress;
use crate::engine::node::{Node, Status};
use crate::engine::outline::{Label, Outline};
use crate::engine::tick::Tick;

pin_project! {
    /// A node with a label.
    pub struct Labelled<N> {
        label: Label,
        #[pin]
        node: N,
    }
}

impl<N> Labelled<N> {
    /// An empty `name` or `doc` leaves the node's own.
    pub fn new(name: impl Into<Cow<'static, str>>, doc: &'static str, node: N) -> Self {
        let name = Some(name.into()).filter(|name| !name.is_empty());
        Self { label: Label { name, doc: Some(doc).filter(|doc| !doc.is_empty()) }, node }
    }
}

impl<S, N: Node<S>> Node<S> for Labelled<N> {
    #[inline(always)]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        self.project().node.tick(state, tick)
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.project().node.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.project().node.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.label_next(&self.label);
        self.node.describe(outline);
    }
}

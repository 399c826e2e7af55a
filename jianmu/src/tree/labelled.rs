//! A node under another name or doc, with a mark, or with its place in the source. It is not a node of its own.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;

use pin_project_lite::pin_project;

use crate::core::description::binding::LoadedWiring;
use crate::core::outline::Site;
use crate::core::outline::{Label, Outline, Written};
use crate::core::safety::Safety;
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// What a node is given before it describes itself.
pub trait Annotation: Send + 'static {
    /// Applies it to the next node of `outline`.
    fn apply(&self, outline: &mut Outline);
}

impl Annotation for Label {
    fn apply(&self, outline: &mut Outline) {
        outline.label_next(self);
    }
}

impl Annotation for &'static Site {
    fn apply(&self, outline: &mut Outline) {
        outline.site_next(self);
    }
}

impl<N> Labelled<&'static Site, N> {
    /// A call, or a `for_each`, that no `tree!` wrote.
    pub(crate) fn calling(site: &'static Site, node: N) -> Self {
        Self { label: site, node }
    }
}

impl Annotation for Vec<Arc<LoadedWiring>> {
    fn apply(&self, outline: &mut Outline) {
        outline.wire_next(self);
    }
}

impl<N> Labelled<Vec<Arc<LoadedWiring>>, N> {
    /// A node of a `tree.yaml`, with its wiring, and that of its body if it is a `for_each`.
    pub(crate) fn wired(wiring: Vec<Arc<LoadedWiring>>, node: N) -> Self {
        Self { label: wiring, node }
    }
}

/// A tree's file, and its root.
type Origin = (&'static str, &'static Written);

/// Gives a tree's origin. Being a closure, it takes no room.
pub struct Source<F>(F);

impl<F: Fn() -> Origin + Send + 'static> Annotation for Source<F> {
    fn apply(&self, outline: &mut Outline) {
        let (file, root) = (self.0)();
        outline.written_next(file, root);
    }
}

pin_project! {
    /// A node with an annotation.
    pub struct Labelled<L, N> {
        label: L,
        #[pin]
        node: N,
    }
}

impl<F: Fn() -> Origin, N> Labelled<Source<F>, N> {
    /// The root of a `tree!`.
    pub fn root(source: F, node: N) -> Self {
        Self { label: Source(source), node }
    }
}

impl<N> Labelled<Label, N> {
    /// An empty `name` or `doc` leaves the node's own.
    pub fn new(name: impl Into<Cow<'static, str>>, doc: &'static str, node: N) -> Self {
        let name = Some(name.into()).filter(|name| !name.is_empty());
        Self {
            label: Label { name, doc: Some(doc).filter(|doc| !doc.is_empty()), ..Label::default() },
            node,
        }
    }

    /// A node whose steps and tool leaves are marked `read_only` or `idempotent`.
    pub fn marked(marking: Safety, node: N) -> Self {
        Self { label: Label { marking: Some(marking), ..Label::default() }, node }
    }
}

impl<S, L: Annotation, N: Node<S>> Node<S> for Labelled<L, N> {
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
        self.label.apply(outline);
        self.node.describe(outline);
    }
}

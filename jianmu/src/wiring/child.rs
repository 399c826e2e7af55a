//! A subtree that takes a child.
//!
//! The child works on the caller's keys, and so do the subtree's ports. So the ports cannot stay borrowed for a whole
//! tick, as those of another subtree do: the [`Caller`] lends them anew to each node of the subtree.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};

use super::leaf::{Leaf, Sockets};
use super::port::Ports;
use super::result::Step;
use super::subtree::View;
use crate::core::description::CHILD;
use crate::core::lock;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// The tree that has called a subtree with ports `P`, for one tick.
pub trait Caller<P: Ports> {
    /// Calls `work` once, with the keys that are bound to the ports.
    fn lend_ports(&mut self, work: &mut dyn FnMut(P::Sockets<'_>));

    /// Ticks the child that it has given to the subtree.
    fn tick_child(&mut self, tick: &mut Tick<'_>) -> Status;
}

/// The state of the body of a subtree that takes a child.
pub struct OpenView<'v, P: Ports, L> {
    pub(super) caller: &'v mut (dyn Caller<P> + 'v),
    /// As in a [`View`].
    pub locals: &'v mut L,
}

impl<P: Ports, L> OpenView<'_, P, L> {
    /// Lends `work` the ports and the locals.
    pub fn with_keys<R>(&mut self, work: impl FnOnce(&mut View<'_, P, L>) -> R) -> R {
        let (mut work, mut result) = (Some(work), None);
        self.caller.lend_ports(&mut |sockets| {
            let mut view = View { ports: P::shorten(sockets), locals: &mut *self.locals };
            result = work.take().map(|work| work(&mut view));
        });
        result.expect("`tree!` writes each caller, which always lends its ports")
    }
}

/// What the subtree can do with its child, though it has no state to tick that on.
trait AnyChild: Send + Sync {
    fn halt(&self, tick: &mut Tick<'_>);
    fn persist(&self, progress: &mut Progress<'_>);
    fn describe(&self, outline: &mut Outline);
}

/// A child over the state `S`.
struct TypedChild<S, N>(Arc<Mutex<N>>, PhantomData<fn(S)>);

impl<S, N: Node<S> + Unpin> AnyChild for TypedChild<S, N> {
    fn halt(&self, tick: &mut Tick<'_>) {
        Pin::new(&mut *lock(&self.0)).halt(tick);
    }

    fn persist(&self, progress: &mut Progress<'_>) {
        Pin::new(&mut *lock(&self.0)).persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        lock(&self.0).describe(outline);
    }
}

/// Where the caller puts the child, when the tree is built.
#[derive(Clone, Default)]
pub struct ChildSlot(Arc<OnceLock<Box<dyn AnyChild>>>);

/// Gives `child` to the subtree `leaf`, and back to the caller, which ticks it.
pub(super) fn adopt<S: 'static, N: Node<S> + Unpin>(leaf: &impl Leaf, child: N) -> Arc<Mutex<N>> {
    let child = Arc::new(Mutex::new(child));
    if let Some(ChildSlot(slot)) = leaf.child_slot() {
        slot.get_or_init(|| Box::new(TypedChild::<S, N>(child.clone(), PhantomData)));
    }
    child
}

/// The node of a subtree that runs its caller's child.
pub struct ChildPlace {
    id: NodeId,
    child: ChildSlot,
}

impl ChildPlace {
    /// An idle one.
    pub fn new(child: &ChildSlot) -> Self {
        Self { id: NodeId::new(), child: child.clone() }
    }
}

impl<P: Ports, L> Node<OpenView<'_, P, L>> for ChildPlace {
    fn tick(self: Pin<&mut Self>, view: &mut OpenView<'_, P, L>, tick: &mut Tick<'_>) -> Status {
        tick.child(&self.id, 0, |tick| view.caller.tick_child(tick))
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        if let Some(child) = self.child.0.get() {
            child.halt(tick);
        }
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        if let Some(child) = self.child.0.get() {
            child.persist(progress);
        }
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::built_in(CHILD), &self.id, |outline| {
            if let Some(child) = self.child.0.get() {
                child.describe(outline);
            }
        });
    }
}

struct CallerOf<'a, S, N, F> {
    state: &'a mut S,
    child: &'a Mutex<N>,
    lend: F,
}

impl<P: Ports, S, N: Node<S> + Unpin, F> Caller<P> for CallerOf<'_, S, N, F>
where
    F: Fn(&mut S, &mut dyn FnMut(P::Sockets<'_>)),
{
    fn lend_ports(&mut self, work: &mut dyn FnMut(P::Sockets<'_>)) {
        (self.lend)(self.state, work);
    }

    fn tick_child(&mut self, tick: &mut Tick<'_>) -> Status {
        Pin::new(&mut *lock(self.child)).tick(self.state, tick)
    }
}

/// Advances a subtree that has a child. `lend` fills sockets from the state, and hands them on.
pub fn step_around<L: Leaf, S, N: Node<S> + Unpin>(
    leaf: Pin<&mut L>,
    (state, child): (&mut S, &Mutex<N>),
    (id, tick): (&NodeId, &mut Tick<'_>),
    lend: impl Fn(&mut S, &mut dyn FnMut(Sockets<'_, L>)),
) -> Step<L::Output, L::Shape> {
    Step::new(leaf.step_around(&mut CallerOf { state, child, lend }, id, tick))
}

/// The ports of a leaf, as a value that outlives the borrow of that leaf.
pub struct PortsOf<P>(PhantomData<P>);

impl<P: Ports> PortsOf<P> {
    /// Those of `leaf`.
    pub fn leaf<L: Leaf<Ports = P>>(_leaf: &Pin<&mut L>) -> Self {
        Self(PhantomData)
    }

    /// Empty sockets.
    pub fn sockets<'a>(&self) -> P::Sockets<'a> {
        P::sockets()
    }
}

//! A `#[subtree]`: a tree that ticks over a view of its borrowed ports and its own locals.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, require};
use super::port::Ports;
use super::result::{NoLayers, Shape};
use super::sync_fn::Memory;
use crate::core::encoding::codec::Codec;
use crate::core::failure::Reason;
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tree::inline::Stop;

/// The state of a subtree's body.
pub struct View<'v, P: Ports, L> {
    /// The caller's keys.
    pub ports: P::Sockets<'v>,
    /// The result, and then the `let` keys: nested pairs of `Option`s.
    pub locals: &'v mut L,
}

/// A subtree's body. The box keeps its type, and its depth, out of its callers'.
pub type Body<P, L> = Pin<Box<dyn for<'v> Node<View<'v, P, L>>>>;

/// A subtree's result and private keys.
pub trait Locals: Memory {
    /// A codec for each, in the same shape; `None` for one that never outlasts a tick.
    type Codecs: Send + 'static;

    /// Saves or restores them.
    fn persist(&mut self, codecs: &Self::Codecs, id: &NodeId, progress: &mut Progress<'_>);

    /// The first that cannot be stored.
    fn unsaved(codecs: &Self::Codecs) -> Option<(&'static str, &'static str)>;
}

impl Locals for () {
    type Codecs = ();

    fn persist(&mut self, (): &(), _: &NodeId, _: &mut Progress<'_>) {}

    fn unsaved((): &()) -> Option<(&'static str, &'static str)> {
        None
    }
}

impl<T: Send + 'static, Rest: Locals> Locals for (Option<T>, Rest) {
    type Codecs = (Option<Codec<T>>, Rest::Codecs);

    fn persist(&mut self, (codec, rest): &Self::Codecs, id: &NodeId, progress: &mut Progress<'_>) {
        codec.iter().for_each(|codec| progress.local(id, codec, &mut self.0));
        self.1.persist(rest, id, progress);
    }

    fn unsaved((codec, rest): &Self::Codecs) -> Option<(&'static str, &'static str)> {
        codec.as_ref().and_then(Codec::lack).or_else(|| Rest::unsaved(rest))
    }
}

type Codecs<R, L> = (Option<Codec<R>>, <L as Locals>::Codecs);

pin_project! {
    /// The leaf of a subtree with ports `P`, result `R`, `let` keys `L` and unused-result rule `U`.
    pub struct Subtree<P: Ports, R, L: Locals, U> {
        running: bool,
        // The result of a subtree that has no `-> return`.
        implied: fn() -> Option<R>,
        codecs: fn() -> Codecs<R, L>,
        locals: (Option<R>, L),
        body: Body<P, (Option<R>, L)>,
        unused: std::marker::PhantomData<fn(U)>,
    }
}

impl<P: Ports, R, L: Locals, U> Subtree<P, R, L, U> {
    /// An idle one.
    pub fn new(
        implied: fn() -> Option<R>,
        codecs: fn() -> Codecs<R, L>,
        body: Body<P, (Option<R>, L)>,
    ) -> Self {
        Self {
            running: false,
            implied,
            codecs,
            locals: Default::default(),
            body,
            unused: std::marker::PhantomData,
        }
    }
}

impl<P: Ports, R: Send + 'static, L: Locals, U: 'static> Leaf for Subtree<P, R, L, U> {
    type Ports = P;
    type Output = R;
    type Shape = Shape<NoLayers, U>;

    #[inline]
    fn step(
        self: Pin<&mut Self>,
        sockets: P::Sockets<'_>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<R, Stop> {
        let this = self.project();
        if !*this.running {
            require::<P>(&sockets)?;
        }
        let mut view = View::<P, _> { ports: P::shorten(sockets), locals: &mut *this.locals };
        let status = tick.child(id, 0, |tick| this.body.as_mut().tick(&mut view, tick));
        drop(view);
        *this.running = status == Status::Running;
        match status {
            Status::Running => Err(Stop::Waiting),
            Status::Failure => Err(Stop::FailedInside),
            Status::Success => {
                this.locals.0.take().or_else(*this.implied).ok_or(Stop::Failed(Reason::NoValue))
            }
        }
    }

    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        if std::mem::take(this.running) || tick.is_unwinding() {
            Node::<View<'_, P, _>>::halt(this.body.as_mut(), tick);
        }
        this.locals.leave();
    }

    fn describe_inside(&self, outline: &mut Outline) {
        Node::<View<'_, P, _>>::describe(&*self.body, outline);
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        let this = self.project();
        *this.running = true;
        this.locals.persist(&(this.codecs)(), id, progress);
        Node::<View<'_, P, _>>::persist(this.body.as_mut(), progress);
    }

    fn unsaved(&self) -> Option<(&'static str, &'static str)> {
        <(Option<R>, L)>::unsaved(&(self.codecs)())
    }
}

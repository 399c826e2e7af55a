//! A `#[subtree]`: a tree that ticks over a view of its borrowed ports and its own locals.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::child::{Caller, ChildSlot, OpenView};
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

/// The body of a subtree that takes a child, and where that child goes.
pub type OpenBody<P, L> = (Pin<Box<dyn for<'v> Node<OpenView<'v, P, L>>>>, ChildSlot);

/// Either kind of body.
pub trait AnyBody<P: Ports, L>: Send + 'static {
    /// The state that it works on.
    type View;

    /// Its root, for all but a tick.
    fn root(&self) -> &dyn Node<Self::View>;

    /// The same, to change.
    fn root_mut(&mut self) -> Pin<&mut dyn Node<Self::View>>;

    /// Ticks it, unless it needs a child.
    fn tick(&mut self, _view: &mut View<'_, P, L>, _: &mut Tick<'_>) -> Option<Status> {
        None
    }

    /// Ticks it, if it takes a child.
    fn tick_open(&mut self, _view: &mut OpenView<'_, P, L>, _: &mut Tick<'_>) -> Option<Status> {
        None
    }

    /// Where its child goes.
    fn child_slot(&self) -> Option<&ChildSlot> {
        None
    }
}

impl<P: Ports, L: 'static> AnyBody<P, L> for Body<P, L> {
    type View = View<'static, P, L>;

    fn root(&self) -> &dyn Node<Self::View> {
        &**self
    }

    fn root_mut(&mut self) -> Pin<&mut dyn Node<Self::View>> {
        self.as_mut()
    }

    #[inline(always)]
    fn tick(&mut self, view: &mut View<'_, P, L>, tick: &mut Tick<'_>) -> Option<Status> {
        Some(self.as_mut().tick(view, tick))
    }
}

impl<P: Ports, L: 'static> AnyBody<P, L> for OpenBody<P, L> {
    type View = OpenView<'static, P, L>;

    fn root(&self) -> &dyn Node<Self::View> {
        &*self.0
    }

    fn root_mut(&mut self) -> Pin<&mut dyn Node<Self::View>> {
        self.0.as_mut()
    }

    fn tick_open(&mut self, view: &mut OpenView<'_, P, L>, tick: &mut Tick<'_>) -> Option<Status> {
        Some(self.0.as_mut().tick(view, tick))
    }

    fn child_slot(&self) -> Option<&ChildSlot> {
        Some(&self.1)
    }
}

/// The end of a subtree's locals: the slots of the keys of its nodes, which store those themselves.
#[derive(Default)]
pub struct Slots<T>(pub T);

impl<T: Default + Send + 'static> Memory for Slots<T> {
    #[inline(always)]
    fn leave(&mut self) {}
}

/// A subtree's result and private keys.
pub trait Locals: Memory {
    /// A codec for each, in the same shape; `None` for one that never outlasts a tick.
    type Codecs: Send + 'static;

    /// Saves or restores them.
    fn persist(&mut self, codecs: &Self::Codecs, id: &NodeId, progress: &mut Progress<'_>);

    /// The first that cannot be stored.
    fn unsaved(codecs: &Self::Codecs) -> Option<(&'static str, &'static str)>;
}

impl<T: Default + Send + 'static> Locals for Slots<T> {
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
    /// The leaf of a subtree with ports `P`, result `R`, `let` keys `L`, unused-result rule `U` and body `B`.
    pub struct Subtree<P: Ports, R, L: Locals, U, B> {
        running: bool,
        // The result of a subtree that has no `-> return`.
        implied: fn() -> Option<R>,
        codecs: fn() -> Codecs<R, L>,
        locals: (Option<R>, L),
        body: B,
        unused: std::marker::PhantomData<fn(P, U)>,
    }
}

impl<P: Ports, R, L: Locals, U, B: AnyBody<P, (Option<R>, L)>> Subtree<P, R, L, U, B> {
    /// An idle one.
    pub fn new(implied: fn() -> Option<R>, body: B, codecs: fn() -> Codecs<R, L>) -> Self {
        Self {
            running: false,
            implied,
            codecs,
            locals: Default::default(),
            body,
            unused: std::marker::PhantomData,
        }
    }

    /// What a tick of its body comes to.
    #[inline(always)]
    fn result(self: Pin<&mut Self>, status: Status) -> Result<R, Stop> {
        let this = self.project();
        *this.running = status == Status::Running;
        match status {
            Status::Running => Err(Stop::Waiting),
            Status::Failure => Err(Stop::FailedInside),
            Status::Success => {
                Stop::if_none(this.locals.0.take().or_else(*this.implied), Reason::NoValue)
            }
        }
    }
}

impl<P: Ports, R: Send + 'static, L: Locals, U: 'static, B> Leaf for Subtree<P, R, L, U, B>
where
    B: AnyBody<P, (Option<R>, L)>,
{
    type Ports = P;
    type Output = R;
    type Shape = Shape<NoLayers, U>;

    #[inline]
    fn step(
        mut self: Pin<&mut Self>,
        sockets: P::Sockets<'_>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<R, Stop> {
        let this = self.as_mut().project();
        if !*this.running {
            require::<P>(&sockets)?;
        }
        let mut view = View::<P, _> { ports: P::shorten(sockets), locals: &mut *this.locals };
        let status = tick.child(id, 0, |tick| {
            this.body.tick(&mut view, tick).unwrap_or_else(|| tick.fail(id, "it needs a child"))
        });
        drop(view);
        self.result(status)
    }

    fn step_around(
        mut self: Pin<&mut Self>,
        caller: &mut dyn Caller<P>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<R, Stop> {
        let this = self.as_mut().project();
        let mut view = OpenView { caller, locals: &mut *this.locals };
        if !*this.running {
            view.with_keys(|keys| require::<P>(&keys.ports))?;
        }
        let status = tick.child(id, 0, |tick| {
            this.body
                .tick_open(&mut view, tick)
                .unwrap_or_else(|| tick.fail(id, "it takes no child"))
        });
        self.result(status)
    }

    fn child_slot(&self) -> Option<&ChildSlot> {
        self.body.child_slot()
    }

    #[inline(always)]
    fn has_started(&self) -> bool {
        self.running
    }

    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        if std::mem::take(this.running) || tick.is_unwinding() {
            this.body.root_mut().halt(tick);
        }
        this.locals.leave();
    }

    fn describe_inside(&self, outline: &mut Outline) {
        self.body.root().describe(outline);
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        let this = self.project();
        *this.running = true;
        this.locals.persist(&(this.codecs)(), id, progress);
        this.body.root_mut().persist(progress);
    }

    fn unsaved(&self) -> Option<(&'static str, &'static str)> {
        <(Option<R>, L)>::unsaved(&(self.codecs)())
    }
}

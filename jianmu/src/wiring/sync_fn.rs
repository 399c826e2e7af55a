//! A sync `#[node]`: it is called on every tick, with the keys themselves.

use std::any::{Any, type_name};
use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, require};
use super::port::Ports;
use crate::core::failure::Reason;
use crate::core::outline::NodeId;
use crate::tick::Tick;
use crate::tick::ctx_slot::CtxSlot;
use crate::tree::inline::Stop;

/// What a leaf keeps while it runs: nested pairs of `#[local]` values and a `Ctx`.
pub trait Memory: Default + Send + 'static {
    /// Forgets this entry.
    fn leave(&mut self);
}

impl Memory for () {
    #[inline(always)]
    fn leave(&mut self) {}
}

impl<Head: Memory, Rest: Memory> Memory for (Head, Rest) {
    #[inline(always)]
    fn leave(&mut self) {
        self.0.leave();
        self.1.leave();
    }
}

impl<T: Send + 'static> Memory for Option<T> {
    #[inline(always)]
    fn leave(&mut self) {
        *self = None;
    }
}

impl Memory for CtxSlot {
    fn leave(&mut self) {
        Self::leave(self);
    }
}

/// The argument of a `#[world]` parameter.
#[inline]
pub fn world<'t, W: Any>(tick: &'t mut Tick<'_>) -> Result<&'t mut W, Stop> {
    Stop::if_none(tick.world(), Reason::NoWorld(type_name::<W>()))
}

pin_project! {
    /// The leaf of a sync function with ports `P`, memory `M` and result shape `S`.
    pub struct SyncFn<P, M, S, F> {
        memory: M,
        call: F,
        types: PhantomData<fn(P, S)>,
    }
}

impl<P: Ports, M: Memory, S, F> SyncFn<P, M, S, F> {
    /// An idle one.
    #[inline]
    pub fn new<R>(call: F) -> Self
    where
        F: Fn(P::Sockets<'_>, &mut M, &NodeId, &mut Tick<'_>) -> Result<R, Stop>,
    {
        Self { memory: M::default(), call, types: PhantomData }
    }
}

impl<P: Ports, M: Memory, S: 'static, F, R> Leaf for SyncFn<P, M, S, F>
where
    F: Fn(P::Sockets<'_>, &mut M, &NodeId, &mut Tick<'_>) -> Result<R, Stop> + Send + 'static,
{
    type Ports = P;
    type Output = R;
    type Shape = S;
    const IS_SYNC: bool = true;

    #[inline(always)]
    fn step(
        self: Pin<&mut Self>,
        sockets: P::Sockets<'_>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<R, Stop> {
        let this = self.project();
        require::<P>(&sockets)?;
        if P::WRITES {
            tick.keys_changed();
        }
        (this.call)(sockets, this.memory, id, tick)
    }

    #[inline(always)]
    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        self.project().memory.leave();
    }
}

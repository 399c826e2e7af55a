//! A node with ports, before it is wired to any state.

use std::pin::Pin;

use super::child::{Caller, ChildSlot};
use super::port::Ports;
use super::result::Step;
use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::tick::Tick;
use crate::tick::progress::Progress;
use crate::tree::inline::Stop;

/// The sockets of the leaf `L`.
pub type Sockets<'a, L> = <<L as Leaf>::Ports as Ports>::Sockets<'a>;

/// A function or a subtree with its progress. It is lent its ports on every tick.
pub trait Leaf: Send + 'static {
    /// Its ports.
    type Ports: Ports;
    /// What the function returns.
    type Output;
    /// How that result is to be read: a [`Shape`](super::result::Shape).
    type Shape;
    /// Whether it is a sync function.
    const IS_SYNC: bool = false;

    /// Advances it.
    fn step(
        self: Pin<&mut Self>,
        sockets: Sockets<'_, Self>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<Self::Output, Stop>;

    /// Advances a subtree that takes a child. `tree!` refuses to give one to any other leaf.
    fn step_around(
        self: Pin<&mut Self>,
        _caller: &mut dyn Caller<Self::Ports>,
        _id: &NodeId,
        _tick: &mut Tick<'_>,
    ) -> Result<Self::Output, Stop> {
        Err(Stop::error("it takes no child"))
    }

    /// Where its child goes, if it takes one.
    fn child_slot(&self) -> Option<&ChildSlot> {
        None
    }

    /// Whether it is at work on the values that its ports had on an earlier tick.
    #[inline(always)]
    fn has_started(&self) -> bool {
        false
    }

    /// Forgets its progress, after it has finished or to halt it.
    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>);

    /// Says that its result is stored over the keys of these ports, a bit for each.
    #[inline(always)]
    fn stores_over(self: Pin<&mut Self>, _ports: u32) {}

    /// Describes the nodes inside it.
    fn describe_inside(&self, _: &mut Outline) {}

    /// Saves or restores its progress, as the running node `id`.
    fn persist(self: Pin<&mut Self>, _id: &NodeId, _: &mut Progress<'_>) {}

    /// The name and type of a value of its own that cannot be stored.
    fn unsaved(&self) -> Option<(&'static str, &'static str)> {
        None
    }
}

/// Empty sockets for a leaf.
#[inline(always)]
pub fn sockets<'a, L: Leaf>(_: &Pin<&mut L>) -> Sockets<'a, L> {
    L::Ports::sockets()
}

/// Advances a leaf.
#[inline(always)]
pub fn step<L: Leaf>(
    leaf: Pin<&mut L>,
    sockets: Sockets<'_, L>,
    id: &NodeId,
    tick: &mut Tick<'_>,
) -> Step<L::Output, L::Shape> {
    Step::new(leaf.step(sockets, id, tick))
}

/// Lets a leaf store its result, unless another branch has just won a race around it. It is then halted.
#[inline(always)]
pub fn begin_storing(tick: &mut Tick<'_>) -> Result<(), Stop> {
    if tick.flags.is_beaten {
        return Err(Stop::Waiting);
    }
    tick.keys_changed();
    Ok(())
}

/// Fails if a required port has no value.
#[inline(always)]
pub(crate) fn require<P: Ports>(sockets: &P::Sockets<'_>) -> Result<(), Stop> {
    P::first_absent(sockets).map_or(Ok(()), |port| Err(Stop::Failed(Reason::AbsentPort(port))))
}

/// Describes a call of `leaf`, as the node `id`.
pub(crate) fn describe<L: Leaf>(leaf: &L, id: &NodeId, outline: &mut Outline) {
    let call = outline.next_call();
    let info = NodeInfo { can_wait: call.can_wait && !L::IS_SYNC, unsaved: leaf.unsaved(), ..call };
    outline.node(info, id, |outline| leaf.describe_inside(outline));
}

/// The argument of a required port, which the leaf has already found to be there.
#[inline(always)]
pub fn required<T>(argument: Option<T>) -> Result<T, Stop> {
    Stop::if_none(argument, Reason::NoValue)
}

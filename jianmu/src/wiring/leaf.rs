//! A node with ports, before it is wired to any state.

use std::pin::Pin;

use super::meta::Meta;
use super::port::Ports;
use super::result::Step;
use crate::engine::durable::progress::Progress;
use crate::engine::failure::Reason;
use crate::engine::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::engine::tick::Tick;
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
        place: &Place,
        tick: &mut Tick<'_>,
    ) -> Result<Self::Output, Stop>;

    /// Forgets its progress, after it has finished or to halt it.
    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>);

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
    place: &Place,
    tick: &mut Tick<'_>,
) -> Step<L::Output, L::Shape> {
    Step::new(leaf.step(sockets, place, tick))
}

/// One call in a tree.
#[derive(Debug)]
pub struct Site {
    /// What is called.
    pub meta: &'static Meta,
    /// What its ports and result are wired to.
    pub wires: &'static [Wire],
}

/// A call, and where it is in its tree.
#[derive(Debug)]
pub struct Place {
    /// The node's id.
    pub id: NodeId,
    site: &'static Site,
}

impl Place {
    #[inline]
    pub(crate) fn new(site: &'static Site) -> Self {
        Self { id: NodeId::new(), site }
    }

    /// Fails if a required port has no value.
    #[inline(always)]
    pub(crate) fn require<P: Ports>(&self, sockets: &P::Sockets<'_>) -> Result<(), Stop> {
        P::first_absent(sockets).map_or(Ok(()), |port| Err(self.absent(port)))
    }

    #[cold]
    fn absent(&self, port: usize) -> Stop {
        Stop::Failed(Reason::AbsentPort(
            self.site.meta.ports.get(port).map_or("", |port| port.name),
        ))
    }

    pub(crate) fn describe<L: Leaf>(&self, leaf: &L, outline: &mut Outline) {
        let Site { meta, wires } = *self.site;
        let info = NodeInfo {
            kind: meta.name,
            doc: meta.doc,
            wires,
            uses_ctx: meta.uses_ctx,
            is_function: true,
            can_wait: meta.can_wait && !L::IS_SYNC,
            limit: None,
            unsaved: leaf.unsaved(),
        };
        outline.node(info, &self.id, |outline| leaf.describe_inside(outline));
    }
}

/// The argument of a required port, which the leaf has already found to be there.
#[inline(always)]
pub fn required<T>(argument: Option<T>) -> Result<T, Stop> {
    argument.ok_or(Stop::Failed(Reason::NoValue))
}

/// Keeps the rule on guards: below a reactive composite, async work starts only on a tick on which
/// the guards have passed and nothing has been written since.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    armed: bool,
}

impl Gate {
    /// Lets the work start, or asks for another tick.
    #[inline]
    pub fn pass(&mut self, tick: &mut Tick<'_>) -> Result<(), Stop> {
        if tick.flags.guarded && (!self.armed || tick.flags.stale) {
            tick.flags.deferred |= self.armed;
            self.armed = true;
            tick.tick_again();
            return Err(Stop::Waiting);
        }
        self.armed = false;
        Ok(())
    }
}

//! A registered node, subtree or tool, with its types erased: it takes JSON and gives JSON.

use std::pin::Pin;
use std::sync::Arc;

use serde_json::Value;

use super::check::{PortRule, Signature};
use super::ports::{PortValues, Sources};
use crate::core::outline::Site;
use crate::core::outline::{NodeId, Outline};
use crate::tick::Tick;
use crate::tick::progress::Progress;
use crate::tree::inline::Stop;
use crate::wiring::leaf::{Leaf, Sockets, required, step};
use crate::wiring::port::{Port, Ports, Required, SameType, Write};
use crate::wiring::result::{AsDeclared, NoLayers, Shape, Step};

/// A [`JsonLeaf`] has one port, which holds the values of all the ports of the leaf inside it.
type JsonPorts = (Port<Write, Required, SameType, PortValues>, ());
type JsonShape = Shape<NoLayers, AsDeclared>;

/// One entry of a [`NodeSet`](crate::skill::NodeSet).
#[derive(Clone)]
pub struct Registered {
    pub(crate) name: String,
    pub(super) site: &'static Site,
    pub(crate) signature: Arc<Signature>,
    pub(super) make: Arc<dyn Fn() -> JsonLeaf + Send + Sync>,
    pub(super) fits: Arc<Fits>,
    /// Whether it was registered with `Registry::tools`.
    pub(crate) is_tool: bool,
}

/// Checks that the named port can take a value. The error says why it cannot.
type Fits = dyn Fn(&str, &Value) -> Result<(), String> + Send + Sync;

type Finish<L> = fn(Step<<L as Leaf>::Output, <L as Leaf>::Shape>) -> Result<Value, Stop>;

/// Registers the leaf that `make` makes. The host has bound the ports that are named in `given`.
pub fn register<L: Leaf, S: Sources<L::Ports>>(
    site: &'static Site,
    make: fn() -> L,
    (sources, given): (S, &[&str]),
    finish: Finish<L>,
) -> Registered {
    let (meta, sources) = (site.meta, Arc::new(sources));
    let ports = meta.ports.iter().filter(|port| !given.contains(&port.name));
    let ports = ports.map(|port| PortRule { name: port.name.to_owned(), meta: *port });
    let signature = Signature { ports: ports.collect(), meta, takes_any_port: false };
    let make = move || {
        let sources = sources.clone();
        JsonLeaf::new(make(), move |leaf, json, id, tick| {
            let mut values = S::decode(meta.ports, json)?;
            let mut sockets = L::Ports::sockets();
            sources.lend(&mut values, &mut sockets);
            let (stepped, wrote) = tick.watch(|tick| step(leaf, sockets, id, tick));
            if wrote {
                S::encode(&values, meta.ports, json)?;
            }
            finish(stepped)
        })
    };
    Registered {
        name: meta.name.to_owned(),
        site,
        signature: signature.into(),
        make: Arc::new(make),
        fits: Arc::new(move |port, value| {
            S::fits(meta.ports, port, value).map_err(|error| error.to_string())
        }),
        is_tool: false,
    }
}

/// A leaf of any type, which takes its ports as JSON and gives its result as JSON.
pub(super) struct JsonLeaf(Box<dyn ErasedLeaf>);

/// The methods of [`Leaf`], in a form that can be boxed.
trait ErasedLeaf: Send {
    fn step(
        &mut self,
        json: &mut PortValues,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<Value, Stop>;
    fn leave(&mut self, tick: &mut Tick<'_>);
    fn describe_inside(&self, outline: &mut Outline);
    fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>);
    fn unsaved(&self) -> Option<(&'static str, &'static str)>;
}

impl JsonLeaf {
    /// Wraps `leaf`. `step` fills the leaf's ports from JSON, and ticks it.
    pub fn new<L: Leaf, F>(leaf: L, step: F) -> Self
    where
        F: Fn(Pin<&mut L>, &mut PortValues, &NodeId, &mut Tick<'_>) -> Result<Value, Stop>
            + Send
            + 'static,
    {
        Self(Box::new((Box::pin(leaf), step)))
    }
}

impl<L: Leaf, F> ErasedLeaf for (Pin<Box<L>>, F)
where
    F: Fn(Pin<&mut L>, &mut PortValues, &NodeId, &mut Tick<'_>) -> Result<Value, Stop> + Send,
{
    fn step(
        &mut self,
        json: &mut PortValues,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<Value, Stop> {
        (self.1)(self.0.as_mut(), json, id, tick)
    }

    fn leave(&mut self, tick: &mut Tick<'_>) {
        self.0.as_mut().leave(tick);
    }

    fn describe_inside(&self, outline: &mut Outline) {
        self.0.describe_inside(outline);
    }

    fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        self.0.as_mut().persist(id, progress);
    }

    fn unsaved(&self) -> Option<(&'static str, &'static str)> {
        self.0.unsaved()
    }
}

impl Leaf for JsonLeaf {
    type Ports = JsonPorts;
    type Output = Value;
    type Shape = JsonShape;

    fn step(
        self: Pin<&mut Self>,
        (json, ()): Sockets<'_, Self>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<Value, Stop> {
        self.get_mut().0.step(required(json.get_mut())?, id, tick)
    }

    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.get_mut().0.leave(tick);
    }

    fn describe_inside(&self, outline: &mut Outline) {
        self.0.describe_inside(outline);
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.get_mut().0.persist(id, progress);
    }

    fn unsaved(&self) -> Option<(&'static str, &'static str)> {
        self.0.unsaved()
    }
}

//! What a node is wired to, in one form for a `tree!` and for a `tree.yaml`.

use std::borrow::Cow;

use jianmu_rules::{Mode, PortMeta};

use super::DescribedNode;
use crate::core::outline::Wire;

pub(crate) type Name = Cow<'static, str>;

/// One port of a node, its result, or a key that it tests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    /// It is empty unless it is a port.
    pub port: Name,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Key(KeyUse),
    /// A constant, by a digest of how it is written. Its text could hold a secret.
    Constant(u32),
    /// The item of a `for_each`.
    Item,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyUse {
    pub key: Name,
    pub mode: Mode,
    /// As in [`PortMeta`].
    pub is_optional: bool,
    pub is_whole: bool,
}

/// What a node of a `tree.yaml` says of itself, since it has no constants to say it in.
#[derive(Debug, Default)]
pub(crate) struct LoadedWiring {
    pub bindings: Vec<Binding>,
    /// What each child is, as [`Written::arm`](crate::core::outline::Written::arm) says it.
    pub arms: Vec<String>,
}

impl Binding {
    /// A use of a key that goes through no port.
    pub fn of_key(key: impl Into<Name>, mode: Mode) -> Self {
        Self::of_port(&PortMeta::PLAIN, key, mode)
    }

    pub fn of_port(port: &PortMeta<'static>, key: impl Into<Name>, mode: Mode) -> Self {
        let used =
            KeyUse { key: key.into(), mode, is_optional: port.optional, is_whole: port.whole };
        Self { port: port.name.into(), source: Source::Key(used) }
    }

    pub fn key_use(&self) -> Option<&KeyUse> {
        if let Source::Key(used) = &self.source { Some(used) } else { None }
    }

    fn of_wire(wire: &Wire, ports: &[PortMeta<'static>]) -> Self {
        if wire.key.is_empty() {
            let source = if wire.is_item { Source::Item } else { Source::Constant(wire.constant) };
            return Self { port: wire.port.into(), source };
        }
        let port = ports.iter().find(|port| port.name == wire.port);
        let mode = match (wire.writes, port) {
            (false, _) => Mode::Read,
            (true, Some(_)) => Mode::Hold,
            (true, None) => Mode::Store,
        };
        Self::of_port(port.unwrap_or(&PortMeta::PLAIN), wire.key, mode)
    }
}

impl DescribedNode {
    /// Its ports by their names, then its tests, and then its results.
    pub fn bindings(&self) -> Vec<Binding> {
        let tests = self.written.map_or(&[][..], |written| written.tests);
        let mut bindings = match &self.loaded {
            Some(loaded) => loaded.bindings.clone(),
            None if tests.is_empty() => {
                self.info.wires.iter().map(|wire| Binding::of_wire(wire, self.info.ports)).collect()
            }
            None => tests.iter().map(|&(key, mode)| Binding::of_key(key, mode)).collect(),
        };
        // The value of an assignment is known by how it is written.
        let is_constant = |wire: &&Wire| wire.key.is_empty() && !wire.port.is_empty();
        let constants = self.info.wires.iter().filter(is_constant).filter(|_| !tests.is_empty());
        bindings.extend(constants.map(|wire| Binding::of_wire(wire, &[])));
        // So is a port's expression, under the port's name and a `#`.
        let expressions =
            self.info.wires.iter().filter(|it| !it.key.is_empty() && it.constant != 0);
        bindings.extend(expressions.map(|wire| Binding {
            port: format!("{}#", wire.port).into(),
            source: Source::Constant(wire.constant),
        }));
        // In a `tree.yaml`, the host has bound these, or they are optional.
        for port in self.info.ports {
            if bindings.iter().all(|binding| binding.port != port.name) {
                bindings.push(Binding { port: port.name.into(), source: Source::Constant(0) });
            }
        }
        bindings.sort_by(|a, b| (a.port.is_empty(), &a.port).cmp(&(b.port.is_empty(), &b.port)));
        bindings
    }
}

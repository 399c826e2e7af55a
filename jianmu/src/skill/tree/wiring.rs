//! How the nodes of a `tree.yaml` are wired, which a deploy needs to know.

use std::collections::BTreeMap;
use std::sync::Arc;

use jianmu_rules::{Mode, PortMeta};

use super::ast::{Call, Key, NodeKind, PortSource, YamlNode};
use super::leaf::Registered;
use crate::core::description::binding::{self, Binding, LoadedWiring};
use crate::core::digest::digest_value;

/// That of the step's node, and then that of its body, if it is a `for_each`.
pub(super) fn of_step(
    step: &YamlNode,
    nodes: &BTreeMap<String, Registered>,
) -> Vec<Arc<LoadedWiring>> {
    let plain = |bindings| Arc::new(LoadedWiring { bindings, arms: Vec::new() });
    let using = |key: &Key, mode| Binding::of_key(key.to_string(), mode);
    let storing = |mut bindings: Vec<Binding>, to: &Option<Key>| {
        bindings.extend(to.iter().map(|key| using(key, Mode::Store)));
        plain(bindings)
    };
    match &step.form {
        NodeKind::Composite(..)
        | NodeKind::Decorator(..)
        | NodeKind::Catch(_)
        | NodeKind::Saga(..) => Vec::new(),
        NodeKind::If(condition, _) => {
            let key = &condition.key;
            let test = match &condition.comparison {
                Some((value, is_equal)) => {
                    format!("{key} {} {value}", if *is_equal { "==" } else { "!=" })
                }
                None => key.to_string(),
            };
            let (bindings, arms) = (
                vec![using(key, Mode::Read)],
                vec![format!("then if {test}"), format!("else if !({test})")],
            );
            vec![Arc::new(LoadedWiring { bindings, arms })]
        }
        NodeKind::While(condition, _) => vec![plain(vec![using(&condition.key, Mode::Read)])],
        NodeKind::OnFailure(arms) => {
            let arms = arms
                .iter()
                .map(|(kind, _)| kind.map_or("_".to_owned(), |kind| format!("{kind:?}")));
            vec![Arc::new(LoadedWiring { bindings: Vec::new(), arms: arms.collect() })]
        }
        NodeKind::KeepFailure(key) => vec![plain(vec![using(key, Mode::Store)])],
        NodeKind::Has(key) => vec![plain(vec![using(key, Mode::TestIsSet)])],
        NodeKind::Match { key, cases, .. } => {
            let arms = cases.iter().map(|(case, _)| case.clone()).chain(["_".to_owned()]).collect();
            vec![Arc::new(LoadedWiring { bindings: vec![using(key, Mode::Read)], arms })]
        }
        NodeKind::ForEach { list, item, body, to, .. } => {
            vec![storing(vec![using(list, Mode::Read)], to), plain(ports(body, Some(item), nodes))]
        }
        NodeKind::Call(call) => vec![storing(ports(call, None, nodes), &call.to)],
    }
}

fn ports(call: &Call, item: Option<&str>, nodes: &BTreeMap<String, Registered>) -> Vec<Binding> {
    let rules = nodes.get(&call.name).map_or(&[][..], |node| &node.signature.ports);
    let bind = |(port, source): &(String, PortSource)| {
        let meta = rules.iter().find(|it| it.name == *port).map_or(PortMeta::PLAIN, |it| it.meta);
        let source = match source {
            PortSource::Constant(value) => {
                binding::Source::Constant(digest_value(value) as u32 & 0xff_ffff)
            }
            PortSource::Key(key) if item == Some(key.root()) => binding::Source::Item,
            PortSource::Key(key) => {
                let mode = if meta.mutable { Mode::Hold } else { Mode::Read };
                Binding::of_port(&meta, key.to_string(), mode).source
            }
        };
        Binding { port: port.clone().into(), source }
    };
    call.ports.iter().map(bind).collect()
}

//! Builds nodes from a checked `tree.yaml`, with the same composites and decorators that `tree!` uses.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::pin::Pin;

use serde_json::{Value, json};

use super::ast::{Call, Composite, Condition, Decorator, Key, NodeKind, PortSource, YamlNode};
use super::keys::{Keys, inside};
use super::leaf::{JsonLeaf, Registered};
use super::ports::PortValues;
use super::wiring;
use crate::core::digest::digest_value;
use crate::core::encoding::codec::CodecOf;
use crate::core::failure::Reason;
use crate::core::outline::NodeId;
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tool::text_of;
use crate::tree;
use crate::tree::catch::{self, Catch, Handling};
use crate::tree::chain::Chain;
use crate::tree::inline::{Inline, Stop};
use crate::tree::labelled::Labelled;
use crate::tree::saga::Saga;
use crate::tree::switch::{Choice, Switch};
use crate::tree::while_loop::While;
use crate::wiring::for_each::{ForEach, OnFailure, Plan, Wiring};
use crate::wiring::identity::Digestible;
use crate::wiring::leaf::{Leaf, begin_storing, sockets};
use crate::wiring::list::{ItemTraits, ItemType, Snapshot};
use crate::wiring::port::Lent;

type Nodes = BTreeMap<String, Registered>;

pub(crate) fn build(step: &YamlNode, nodes: &Nodes) -> BoxNode<Keys> {
    let children = || Vec::from_iter(step.children().into_iter().map(|child| build(child, nodes)));
    let node = match &step.form {
        NodeKind::If(condition, _) => Switch::new(
            &Choice { kind: "if", wires: &[], reads_failure: false },
            branch_by(condition),
            children(),
        )
        .boxed(),
        NodeKind::While(condition, body) => While::new(
            &Choice { kind: "while", wires: &[], reads_failure: false },
            branch_by(condition),
            build(body, nodes),
            |keys: &mut Keys, name: &str| {
                let key = Key(name.split('.').map(str::to_owned).collect());
                Some(digest_value(&keys.get(&key)))
            },
        )
        .boxed(),
        NodeKind::Catch(_) => Chain::new(Catch, children()).boxed(),
        NodeKind::OnFailure(arms) => {
            let kinds = Vec::from_iter(arms.iter().map(|(kind, _)| *kind));
            let choose = move |_: &mut Keys, tick: &Tick<'_>| {
                let takes =
                    |kind: &Option<_>| kind.is_none_or(|kind| kind == catch::failure_kind(tick));
                kinds.iter().position(takes).ok_or(Stop::FailedInside)
            };
            let choice = &Choice { kind: "match", wires: &[], reads_failure: true };
            Handling::new(&[], Switch::new(choice, choose, children())).boxed()
        }
        NodeKind::KeepFailure(key) => {
            let key = key.clone();
            let keep = move |keys: &mut Keys, tick: &mut Tick<'_>| {
                let failure = catch::failure(tick);
                let value = json!({"path": failure.path(), "kind": failure.kind(), "message": failure.message()});
                store(keys, &key, value, tick)
            };
            Inline::new("set", &[], keep).boxed()
        }
        NodeKind::Saga(_, are_undos) => Saga::new(are_undos.clone(), children()).boxed(),
        NodeKind::Composite(composite, _) => {
            let children = children();
            match composite {
                Composite::Sequence => tree::sequence(children),
                Composite::Selector => tree::selector(children),
                Composite::ReactiveSequence => tree::reactive_sequence(children),
                Composite::ReactiveSelector => tree::reactive_selector(children),
                Composite::Parallel => tree::parallel(children),
                Composite::ParallelAny => tree::parallel_any(children),
                Composite::Race => tree::race(children),
            }
        }
        NodeKind::Decorator(decorator, child) => decorate(decorator, build(child, nodes)),
        NodeKind::Has(key) => {
            let key = key.clone();
            tree::condition("has", move |keys: &Keys| keys.get(&key).is_some())
        }
        NodeKind::Match { key, cases, otherwise } => {
            choose(key, cases, otherwise.as_deref(), nodes)
        }
        NodeKind::ForEach { list, item, limit, skip_failed, body, to } => {
            build_call(body, nodes, |node| {
                let on_failure = if *skip_failed { OnFailure::Skip } else { OnFailure::Fail };
                let plan = Plan {
                    wires: &[],
                    call_id: "",
                    limit: limit.unwrap_or(1),
                    can_change: true,
                    on_failure,
                };
                let keys = (item.clone(), list.clone(), to.clone());
                Labelled::calling(node.site, for_each(plan, keys, BoundCall::new(body, node), node))
                    .boxed()
            })
        }
        NodeKind::Call(call) => build_call(call, nodes, |node| {
            let wire = |keys: &mut Keys,
                        leaf: Pin<&mut JsonLeaf>,
                        bound: &BoundCall,
                        id: &NodeId,
                        tick: &mut Tick<'_>| {
                let result = bound.step(keys, None, leaf, id, tick)?;
                match &bound.to {
                    Some(key) => store(keys, key, result, tick),
                    None => Stop::unless(!bound.is_no(&result), Reason::False),
                }
            };
            let leaf =
                crate::wiring::call::Call::new((node.make)(), BoundCall::new(call, node), wire);
            tree::named(node.name.clone(), Labelled::calling(node.site, leaf))
        }),
    };
    let node = Labelled::wired(wiring::of_step(step, nodes), node).boxed();
    match &step.id {
        Some(id) => tree::named(id.clone(), node),
        None => node,
    }
}

/// Builds a call with `make`. A node that is not registered, which the checks rule out, becomes one that
/// fails.
fn build_call(
    call: &Call,
    nodes: &Nodes,
    make: impl FnOnce(&Registered) -> BoxNode<Keys>,
) -> BoxNode<Keys> {
    nodes
        .get(&call.name)
        .map_or_else(|| failing("call", format!("there is no node `{}`", call.name)), make)
}

/// A node that always fails with the error `why`.
fn failing(kind: &'static str, why: String) -> BoxNode<Keys> {
    Inline::new(kind, &[], move |_: &mut Keys, _: &mut Tick<'_>| Err(Stop::error(why.clone())))
        .boxed()
}

fn decorate(decorator: &Decorator, child: BoxNode<Keys>) -> BoxNode<Keys> {
    match *decorator {
        Decorator::Shield => tree::shield(child),
        Decorator::Invert => tree::invert(child),
        Decorator::ForceSuccess => tree::force_success(child),
        Decorator::ForceFailure => tree::force_failure(child),
        Decorator::Retry { attempts, backoff, is_afresh } => {
            let backoff = backoff.map(tree::Backoff::from).unwrap_or_default();
            if is_afresh {
                tree::retry_afresh(attempts, backoff, child)
            } else {
                tree::retry_with_backoff(attempts, backoff, child)
            }
        }
        Decorator::Repeat(times) => tree::repeat(times, child),
        Decorator::RepeatForever => tree::repeat_forever(child),
        Decorator::LoopUntilSuccess(rounds) => tree::loop_until_success(rounds, |_| false, child),
        Decorator::Timeout(limit) => tree::timeout(limit, child),
        Decorator::Deadline(limit) => tree::deadline(limit, child),
    }
}

/// A closure that picks a branch: 0 if the condition holds, and otherwise 1.
fn branch_by(
    condition: &Condition,
) -> impl Fn(&mut Keys, &Tick<'_>) -> Result<usize, Stop> + use<> {
    let Condition { key, comparison } = condition.clone();
    move |keys, _| {
        let holds = match (keys.get(&key), &comparison) {
            (None, _) => return Err(Stop::error(format!("the key `{key}` is absent"))),
            (Some(value), Some((text, is_equal))) => (text_of(value) == *text) == *is_equal,
            (Some(value), None) => text_of(value).parse().map_err(|_| {
                Stop::error(format!(
                    "the key `{key}` is not `true` or `false`; to compare it, add `is:`"
                ))
            })?,
        };
        Ok(usize::from(!holds))
    }
}

/// Builds a `match`. Without an `else`, it fails if no case fits.
fn choose(
    key: &Key,
    cases: &[(String, YamlNode)],
    otherwise: Option<&YamlNode>,
    nodes: &Nodes,
) -> BoxNode<Keys> {
    let unmatched = || failing("else", format!("no case fits the key `{key}`"));
    let arms = cases.iter().map(|(_, arm)| build(arm, nodes));
    let arms =
        Vec::from_iter(arms.chain([otherwise.map_or_else(unmatched, |arm| build(arm, nodes))]));
    let (key, cases) = (key.clone(), Vec::from_iter(cases.iter().map(|(case, _)| case.clone())));
    let choose = move |keys: &mut Keys, _: &Tick<'_>| {
        let value = keys.get(&key).map(text_of);
        Ok(cases.iter().position(|case| Some(case) == value.as_ref()).unwrap_or(cases.len()))
    };
    Switch::new(&Choice { kind: "match", wires: &[], reads_failure: false }, choose, arms).boxed()
}

fn for_each(
    plan: Plan<Value>,
    (item, list, to): (String, Key, Option<Key>),
    bound: BoundCall,
    node: &Registered,
) -> BoxNode<Keys> {
    let wiring = Wiring {
        count: move |keys: &mut Keys, snapshot: &mut Snapshot<Value>| {
            let items = keys.get(&list).and_then(Value::as_array);
            let taken = items.map(|items| snapshot.take(items));
            taken.ok_or_else(|| Stop::error(format!("the key `{list}` is not a list")))
        },
        work: move |keys: &mut Keys,
                    (items, index): (&Snapshot<Value>, usize),
                    leaf: Pin<&mut JsonLeaf>,
                    bound: &BoundCall,
                    id: &NodeId,
                    tick: &mut Tick<'_>| {
            let value = items.copy(index).unwrap_or(&Value::Null);
            let result = bound.step(keys, Some((&item, value)), leaf, id, tick)?;
            Stop::unless(bound.to.is_some() || !bound.is_no(&result), Reason::False)
                .map(|()| result)
        },
        store: {
            let to = to.clone();
            move |keys: &mut Keys, results: Vec<Value>, tick: &mut Tick<'_>| {
                to.as_ref().map_or(Ok(()), |key| store(keys, key, results.into(), tick))
            }
        },
    };
    let make = node.make.clone();
    let items = ItemTraits {
        codec: CodecOf(PhantomData).__codec("items"),
        digest: |item: &Value| Digestible(Some(item)).__digest(),
        fields: |item| Digestible(Some(item)).__fields(),
        copy: ItemType(PhantomData).needed_copier(),
    };
    ForEach::new(
        plan,
        move || make(),
        BoundCall { to, ..bound },
        wiring,
        (items, CodecOf(PhantomData).__codec("results")),
    )
    .boxed()
}

fn store(keys: &mut Keys, key: &Key, value: Value, tick: &mut Tick<'_>) -> Result<(), Stop> {
    begin_storing(tick)?;
    keys.set(key, value).map_err(Stop::error)
}

/// How a call's ports and result are wired.
struct BoundCall {
    ports: Vec<BoundPort>,
    to: Option<Key>,
    is_tool: bool,
}

struct BoundPort {
    name: String,
    source: PortSource,
    mutable: bool,
    optional: bool,
}

impl BoundCall {
    /// Whether `result`, if it is not stored, fails the call. A tool gives `false` and `None` as text.
    fn is_no(&self, result: &Value) -> bool {
        *result == false || (self.is_tool && (result == "false" || result == "null"))
    }

    fn new(call: &Call, node: &Registered) -> Self {
        let ports = call.ports.iter().map(|(name, source)| {
            let rule = node.signature.ports.iter().find(|rule| rule.name == *name);
            let (mutable, optional) =
                rule.map_or((false, false), |rule| (rule.meta.mutable, rule.meta.optional));
            BoundPort { name: name.clone(), source: source.clone(), mutable, optional }
        });
        Self { ports: ports.collect(), to: call.to.clone(), is_tool: node.is_tool }
    }

    /// Ticks the leaf with its ports filled from `keys`, and writes its `&mut` ports back. In a `for_each`,
    /// `item` is the item's name and value.
    fn step(
        &self,
        keys: &mut Keys,
        item: Option<(&str, &Value)>,
        leaf: Pin<&mut JsonLeaf>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<Value, Stop> {
        let mut json = PortValues::new();
        for BoundPort { name, source, optional, .. } in &self.ports {
            let value = match (source, item) {
                (PortSource::Constant(value), _) => inside(value, &[]),
                (PortSource::Key(Key(path)), Some((item, value))) if path[0] == item => {
                    inside(value, &path[1..])
                }
                (PortSource::Key(key), _) => keys.get(key),
            };
            if let (None, false, PortSource::Key(key)) = (value, optional, source) {
                return Err(Stop::error(format!(
                    "its port `{name}` reads the key `{key}`, which is absent"
                )));
            }
            json.extend(value.map(|value| (name.clone(), value.clone())));
        }
        let mut sockets = sockets(&leaf);
        sockets.0.lent = Lent::Exclusive(&mut json);
        let (result, wrote) = tick.watch(|tick| leaf.step(sockets, id, tick));
        for port in self.ports.iter().filter(|port| wrote && port.mutable) {
            if let (PortSource::Key(key), Some(value)) = (&port.source, json.remove(&port.name)) {
                keys.set(key, value).map_err(Stop::error)?;
            }
        }
        result
    }
}

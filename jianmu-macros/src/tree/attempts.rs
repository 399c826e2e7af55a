//! Whether a `while` starts over when a `retry` or a guard enters it again, or goes on where it was.
//!
//! It starts over if each attempt sets its counter afresh, and the counter depends on nothing that an earlier attempt has
//! left. The engine then remembers its rounds by their numbers.

use super::ast::{Choice, Decorator, Key, Kind, LoopKind, Mode, Node, Subject};

/// A key that a node writes, and the keys on which the new value may depend.
#[derive(Clone)]
pub struct Write {
    key: Key,
    sources: Vec<Key>,
}

/// Whether a node of this kind can enter a child again for the same work.
pub fn may_attempt_again(kind: &Kind) -> bool {
    match kind {
        Kind::Decorator(Decorator::Loop(looping), _) => looping.kind == LoopKind::Retry,
        Kind::Composite(composite, _) => composite.is_reactive(),
        Kind::Call(call) => call.child.is_some(),
        other => matches!(other, Kind::Saga(..)),
    }
}

/// The keys that the node itself has stored in when it succeeds.
pub fn stores(node: &Node) -> Vec<Write> {
    let uses = node.own_uses();
    let stored = uses.iter().filter(|used| used.mode == Mode::Store);
    stored.map(|used| Write { key: used.key.clone(), sources: reads(node) }).collect()
}

fn reads(node: &Node) -> Vec<Key> {
    node.own_uses()
        .iter()
        .filter(|used| used.mode != Mode::Store)
        .map(|used| used.key.clone())
        .collect()
}

/// All writes of the node and those below it. Each depends on the conditions around it too.
fn writes(node: &Node, conditions: &[Key]) -> Vec<Write> {
    let sources = [conditions, &reads(node)].concat();
    let uses = node.own_uses();
    let own = uses
        .iter()
        .filter(|used| used.writes())
        .map(|used| Write { key: used.key.clone(), sources: sources.clone() });
    own.chain(node.children().into_iter().flat_map(|child| writes(child, &sources))).collect()
}

/// `earlier` is what each attempt has stored before it comes to the loop.
pub fn starts_over(choice: &Choice, earlier: &[Write]) -> bool {
    let body = Vec::from_iter(choice.arms.iter().flat_map(|arm| writes(&arm.node, &[])));
    let is_among = |key: &Key, keys: &[&Key]| keys.iter().any(|other| other.overlaps(key));
    let is_set_afresh =
        |key: &&Key| is_of_body(key, choice) || earlier.iter().any(|write| write.key.contains(key));
    let written = Vec::from_iter(body.iter().map(|write| &write.key));
    // What an earlier attempt leaves, and then all that is made of that.
    let mut left = Vec::from_iter(written.iter().copied().filter(|key| !is_set_afresh(key)));
    left.extend(
        earlier
            .iter()
            .filter(|write| write.sources.iter().any(|it| it.overlaps(&write.key)))
            .map(|write| &write.key),
    );
    while let Some(write) = earlier.iter().chain(&body).find(|write| {
        !is_among(&write.key, &left) && write.sources.iter().any(|source| is_among(source, &left))
    }) {
        left.push(&write.key);
    }
    let matched = if let Subject::Key(key) = &choice.subject { Some(key) } else { None };
    let tested = Vec::from_iter(
        choice.expressions().flat_map(|it| &it.keys).map(|(key, _)| key).chain(matched),
    );
    tested.iter().any(|key| is_among(key, &written))
        && !tested.iter().any(|key| is_among(key, &left))
}

/// Whether the key belongs to a node in the loop's body, and so lasts for one round only.
fn is_of_body(key: &Key, choice: &Choice) -> bool {
    let mut nodes = choice.arms.iter().flat_map(|arm| arm.node.descendants());
    nodes.any(|node| node.owned.iter().any(|owned| owned.contains(key)))
}

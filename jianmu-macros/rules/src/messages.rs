//! The wording of each mistake.

use crate::flat::Flat;
use crate::shape::{Decorator, Form, Mode};
use crate::text::Text;

/// The syntax in which advice is given.
#[derive(Clone, Copy, Debug)]
pub enum Dialect {
    /// That of `tree!`.
    Macro,
    /// That of a `tree.yaml`.
    Yaml,
}

impl Dialect {
    const fn has(self, key: &str) -> Text {
        match self {
            Self::Macro => Text::of(&["`has(", key, ")`"]),
            Self::Yaml => Text::of(&["`has: ", key, "`"]),
        }
    }

    const fn share(self, key: &str, composite: &str) -> Text {
        match self {
            Self::Macro => Text::of(&["`#[shared(", key, ")] ", composite, " { … }`"]),
            Self::Yaml => Text::of(&["`shared: [", key, "]` beside the `", composite, "`"]),
        }
    }
}

/// A key, with dots.
const fn key_name(tree: &Flat<'_, '_>, mut key: usize) -> Text {
    let mut text = Text::of(&[tree.keys[key].name]);
    while tree.keys[key].depth > 0 {
        key = tree.keys[key].parent;
        text = Text::of(&[tree.keys[key].name, ".", text.as_str()]);
    }
    text
}

/// The call in the checked tree that `node` is, or is inside.
const fn site(tree: &Flat<'_, '_>, mut node: usize) -> usize {
    while tree.nodes[node].is_in_subtree {
        node = tree.nodes[node].parent;
    }
    node
}

/// A node, in quotes, with the subtree that it is in.
const fn node_name(tree: &Flat<'_, '_>, node: usize) -> Text {
    let name = Text::of(&["`", tree.nodes[node].name, "`"]);
    if !tree.nodes[node].is_in_subtree {
        return name;
    }
    name.and(&[" in `", tree.nodes[site(tree, node)].name, "`"])
}

const fn user(tree: &Flat<'_, '_>, used: usize) -> Text {
    node_name(tree, tree.uses[used].node)
}

/// Such as "`add` writes `log` (port `lines`)".
const fn touch(tree: &Flat<'_, '_>, index: usize) -> Text {
    let used = &tree.uses[index];
    let verb = match used.mode {
        Mode::Glance => " takes the whole state, and so may read `",
        Mode::Hold | Mode::Store => " writes `",
        _ => " reads `",
    };
    let text = user(tree, index).and(&[verb, key_name(tree, used.key).as_str(), "`"]);
    if used.port.name.is_empty() { text } else { text.and(&[" (port `", used.port.name, "`)"]) }
}

pub(crate) const fn race(
    tree: &Flat<'_, '_>,
    [used, rival]: [usize; 2],
    composite: usize,
    loses_write: bool,
    dialect: Dialect,
) -> Text {
    let composite = tree.nodes[composite].name;
    let text = touch(tree, used).and(&[" while ", touch(tree, rival).as_str()]).and(&[
        " in another branch of this `",
        composite,
        "`, so the result depends on timing",
    ]);
    if loses_write {
        return text.and(&[
            ": an async node works on a copy, so one of the writes would be lost\n",
            "run them in a `sequence`, or give each its own key and join the keys afterwards",
        ]);
    }
    let (a, b) = (tree.uses[used].key, tree.uses[rival].key);
    let outer = key_name(tree, if tree.keys[a].depth < tree.keys[b].depth { a } else { b });
    text.and(&["\nrun them in a `sequence`, give each its own key, or allow it with "])
        .and(&[dialect.share(outer.as_str(), composite).as_str()])
}

pub(crate) const fn two_agents(
    tree: &Flat<'_, '_>,
    [used, rival]: [usize; 2],
    composite: usize,
) -> Text {
    let key = key_name(tree, tree.uses[used].key);
    user(tree, used)
        .and(&[" answers the tool calls in `", key.as_str(), "`, and so does "])
        .and(&[user(tree, rival).as_str(), " in another branch of this `"])
        .and(&[tree.nodes[composite].name, "`, so each could run the other's calls\n"])
        .and(&["give each agent a chat of its own, or run them in a `sequence`"])
}

pub(crate) const fn racing_items(tree: &Flat<'_, '_>, used: usize) -> Text {
    touch(tree, used).and(&[
        " for each item, and the items of this `for_each` run side by side, so the result depends on timing\n",
        "remove `limit`, or return a value for each item and collect those with `for_each(…) { … } -> key`",
    ])
}

pub(crate) const fn starving_guard(tree: &Flat<'_, '_>, waiter: usize, composite: usize) -> Text {
    let (composite, call) = (tree.nodes[composite].name, tree.nodes[site(tree, waiter)].name);
    let waits = match tree.nodes[waiter].form {
        Form::Call { .. } => " is async",
        _ => " takes more than one tick",
    };
    node_name(tree, waiter)
        .and(&[waits, ", and this `", composite, "` starts it afresh on every tick, "])
        .and(&["which would halt the work after it for ever\nrun `", call, "` before the `"])
        .and(&[composite, "`, or beside it in a `parallel`, store its answer in a key, "])
        .and(&["and guard with a sync test of that key"])
}

pub(crate) const fn lost_write(
    tree: &Flat<'_, '_>,
    writer: usize,
    holder: usize,
    composite: usize,
    dialect: Dialect,
) -> Text {
    let (key, held) = (key_name(tree, tree.uses[writer].key), &tree.uses[holder]);
    let mut text = Text::of(&["this write of `", key.as_str(), "` by the guard "]).and(&[
        user(tree, writer).as_str(),
        " would be lost: ",
        user(tree, holder).as_str(),
    ]);
    let held_key = key_name(tree, held.key);
    text = match held.mode {
        Mode::Store => {
            text.and(&[" reads `", held_key.as_str(), "`, waits, and then stores over it"])
        }
        _ => text
            .and(&[" is async, so it holds a copy of `", held_key.as_str(), "` in its port `"])
            .and(&[held.port.name, "`, and writes that back when it ends"]),
    };
    text = text.and(&["\ngive one of them its own key"]);
    if !held.port.merges {
        return text
            .and(&[", or have the waiting node return a value that a sync node then applies"]);
    }
    let sharing = dialect.share(held_key.as_str(), tree.nodes[composite].name);
    text.and(&[", or keep the messages of both with ", sharing.as_str()])
}

/// `late` is in the `shield` or the `saga` `lingerer`, and comes after the guard's write `writer`.
pub(crate) const fn write_before_halt(
    tree: &Flat<'_, '_>,
    [writer, late]: [usize; 2],
    lingerer: usize,
) -> Text {
    let is_shield = matches!(tree.nodes[lingerer].form, Form::Decorator(Decorator::Shield));
    let form = if is_shield { "shield" } else { "saga" };
    touch(tree, writer)
        .and(&[" before the `", form, "` that it replaces has ended, and "])
        .and(&[touch(tree, late).as_str(), " afterwards\n"])
        .and(&["give one of them its own key, or put this write in a `shield`, which starts only once the `"])
        .and(&[form, "` has ended"])
}

pub(crate) const fn cleared(
    tree: &Flat<'_, '_>,
    used: usize,
    key: usize,
    dialect: Dialect,
) -> Text {
    let (clearer, key) = (tree.keys[key].clearer, key_name(tree, key));
    user(tree, clearer)
        .and(&[" may have cleared `", key.as_str(), "`, through its port `"])
        .and(&[tree.uses[clearer].port.name, ": &mut Option<…>`, when "])
        .and(&[user(tree, used).as_str(), " needs it; test it with "])
        .and(&[dialect.has(key.as_str()).as_str(), " in between. If a guard clears it, "])
        .and(&["make that test a later guard"])
}

pub(crate) const fn replaced(tree: &Flat<'_, '_>, used: usize, key: usize) -> Text {
    let key = key_name(tree, key);
    Text::of(&["`", key.as_str(), "` may be absent again when ", user(tree, used).as_str()])
        .and(&[" needs it, since a guard or another branch writes a key around it meanwhile\n"])
        .and(&[
            "test `",
            key.as_str(),
            "` in a guard after that write, or copy it to a key of its own",
        ])
}

pub(crate) const fn stale(tree: &Flat<'_, '_>, used: usize, key: usize) -> Text {
    let key = key_name(tree, key);
    user(tree, used)
        .and(&[" may get the last round's `", key.as_str(), "`, if this round's write is missed\n"])
        .and(&["start each round with `clear(key: &mut ", key.as_str(), ")`, from `jianmu::nodes`"])
}

pub(crate) const fn overwritten_before_undo(
    tree: &Flat<'_, '_>,
    writer: usize,
    reader: usize,
) -> Text {
    let key = key_name(tree, tree.uses[reader].key);
    user(tree, writer)
        .and(&[" stores over `", key.as_str(), "`, which ", user(tree, reader).as_str()])
        .and(&[
            " needs to undo an earlier step of this `saga`\ngive each step's result its own key, or have the undo read a copy that a `let` has made",
        ])
}

//! Checks a parsed `tree.yaml` by the same rules as a `tree!`.

use std::collections::{BTreeMap, BTreeSet};

use jianmu_rules::spelling::suggest;
use jianmu_rules::{self as rules, Dialect, Meta, Mode, PortMeta, Shape, UseFinding};

use super::ast::YamlNode;
use super::lower::{Lowered, UseSite};
use super::mistake::{MAX_MISTAKES, Mistake, Mistakes};
use crate::skill::program::RESULT;

/// The ports and properties of a node that a tree may call.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    /// The ports that the tree binds. Those that the host has bound are left out.
    pub ports: Vec<PortRule>,
    pub meta: &'static Meta<'static>,
    /// Whether the node also reads ports that are not listed.
    pub takes_any_port: bool,
}

/// A port whose name may be known only at run time.
#[derive(Clone, Debug)]
pub(crate) struct PortRule {
    pub name: String,
    pub meta: PortMeta<'static>,
}

/// The nodes and inputs that a tree may rely on, and the outputs that it must write.
pub(crate) struct Contract<'a> {
    pub nodes: &'a BTreeMap<String, Signature>,
    /// Keys that are certainly written on entry.
    pub given: &'a [String],
    /// Keys that may be written on entry.
    pub optional: &'a [String],
    /// Keys that must be written on every success.
    pub required: &'a [String],
    /// The other outputs, which some node must write.
    pub offered: &'a [String],
}

pub(crate) fn check(root: &YamlNode, contract: &Contract<'_>) -> Vec<Mistake> {
    let mut mistakes = Mistakes::default();
    let tree = Lowered::new(root, contract, &mut mistakes);
    let shape = Shape::new(&tree.nodes, &tree.uses, &tree.keys, &tree.ports);
    let found = rules::check(&shape, Dialect::Yaml, MAX_MISTAKES);

    let mut checker = Checker { tree: &tree, mistakes };
    let known = checker.known_keys(contract);
    checker.shared_keys();
    for mistake in &found.mistakes {
        let line = match mistake.place {
            rules::Place::Node(node) => tree.lines[node],
            rules::Place::Use(used) => tree.places[used].line,
        };
        checker.mistakes.add(line, || mistake.text.as_str().replace('\n', "; "));
    }
    for (used, finding) in found.uses.iter().enumerate().take(tree.uses.len()) {
        checker.read(used, finding, &known);
    }
    for key in contract.required {
        if !tree.root(key).is_some_and(|key| found.keys[key].is_written_at_end) {
            checker.mistakes.add(root.line, || {
                format!("the tree can succeed without the required output `{key}`; every way to succeed must pass a node with `to: {key}`, and not clear it afterwards")
            });
        }
    }
    checker.mistakes.finish()
}

struct Checker<'a> {
    tree: &'a Lowered<'a>,
    mistakes: Mistakes,
}

impl<'a> Checker<'a> {
    /// The keys that are inputs, or that a node can make. Each output must be among them.
    fn known_keys(&mut self, contract: &Contract<'a>) -> BTreeSet<&'a str> {
        let tree = self.tree;
        let creates = |used: &usize| {
            let can_fill = tree.port(*used).is_some_and(|port| port.mutable && port.whole);
            tree.places[*used].key.0.len() == 1
                && (tree.uses[*used].mode == Mode::Store || can_fill)
        };
        let written = (0..tree.uses.len()).filter(creates).map(|used| tree.places[used].key.root());
        let inputs = contract.given.iter().chain(contract.optional).map(String::as_str);
        let known = BTreeSet::from_iter(written.chain(inputs));
        // An output may also be the result, or a field of it.
        for key in contract
            .offered
            .iter()
            .filter(|key| !known.contains(key.as_str()) && !known.contains(RESULT))
        {
            self.mistakes.add(tree.lines[0], || {
                format!(
                    "no node writes the output `{key}`; {}",
                    suggest(key, known.iter().copied(), "keys")
                )
            });
        }
        known
    }

    /// Checks that each key under a `shared` is used by some node below it.
    fn shared_keys(&mut self) {
        let Lowered { nodes, uses, places, .. } = self.tree;
        let mut sharer = (usize::MAX, BTreeSet::new());
        for (used, UseSite { line, key, node }) in places.iter().enumerate() {
            if uses[used].mode != Mode::Share {
                continue;
            }
            if sharer.0 != *node {
                let below =
                    nodes[node + 1..].iter().take_while(|it| it.depth > nodes[*node].depth).count();
                let inside = (used..uses.len()).take_while(|it| places[*it].node <= node + below);
                let inside = inside.filter(|it| uses[*it].mode != Mode::Share);
                sharer = (*node, inside.map(|it| places[it].key.root()).collect());
            }
            if !sharer.1.contains(key.root()) {
                self.mistakes.add(*line, || {
                    let advice = suggest(key.root(), sharer.1.iter().copied(), "keys in use");
                    format!("no branch uses the shared key `{key}`; {advice}")
                });
            }
        }
    }

    /// Checks one use of a key. The fields of a JSON value are not known in advance, so only whole keys are
    /// checked.
    fn read(&mut self, used: usize, finding: &UseFinding, known: &BTreeSet<&str>) {
        let tree = self.tree;
        let mode = tree.uses[used].mode;
        let UseSite { line, node, key } = &tree.places[used];
        let key = key.root();
        let user = || match tree.port(used) {
            Some(port) => format!("port `{}` of `{}`", port.name, tree.nodes[*node].name),
            None => format!("`{}`", tree.nodes[*node].name),
        };
        let is_given = tree.root(key).is_some_and(|key| tree.keys[key].is_given);
        if !known.contains(key) && mode != Mode::Share {
            self.mistakes.add(*line, || {
                let advice = suggest(key, known.iter().copied(), "keys");
                format!(
                    "{} uses `{key}`, which is not an input, and which no node writes; {advice}",
                    user()
                )
            });
        } else if finding.is_unwritten(0) {
            let act = if mode == Mode::Store { "stores into" } else { "reads" };
            self.mistakes.add(*line, || {
                format!("`{key}` may not have been written when {} {act} it; write it on every way here, or test it with `has: {key}` first", user())
            });
        } else if finding.is_stale(0) && !is_given {
            self.mistakes.add(*line, || {
                format!("{} may get the last round's `{key}`, if this round's write is missed; write it on every way here, or make `has: {key}` the write's fallback in a `selector`", user())
            });
        }
    }
}

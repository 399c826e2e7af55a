//! The read-before-write check against the engine: a tree that it accepts meets no absent key.
//!
//! A random tree is printed as source for the checker, and built as a run-time tree for the engine.
//! Its leaves treat keys as `#[node]` leaves do, and answer at random. Every key is an `Option`.

use std::collections::BTreeSet;
use std::time::Duration;

use jianmu::{BoxNode, ManualClock, Node, Runner, Status, tree};

use crate::errors::Errors;
use crate::tree::aliases::Aliases;
use crate::tree::ast::Mode;
use crate::tree::parse::Parser;
use crate::tree::scope::Scope;

type Key = &'static str;

/// Each key comes after the one that it lies in.
const KEYS: [Key; 5] = ["a", "b", "u", "u.x", "u.x.y"];
const SECOND: Duration = Duration::from_secs(1);
const TICKS: usize = 12;

const IN_TURN: [&str; 4] = ["sequence", "sequence", "sequence", "selector"];
/// The composites that take `#[shared]`.
const OVERLAPPING: [&str; 5] =
    ["reactive_sequence", "reactive_selector", "parallel", "parallel_any", "race"];
const DECORATORS: [&str; 9] = [
    "invert",
    "force_success",
    "force_failure",
    "retry(2)",
    "repeat(2)",
    "repeat_forever",
    "loop_until_success(2)",
    "loop_until_success(3, abort = |s| s.abort)",
    "timeout(SECOND)",
];

/// A linear congruential generator, so that a seed means the same everywhere.
#[derive(Default)]
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

#[derive(Clone, Copy)]
struct Leaf {
    id: usize,
    /// A required port.
    reads: Option<Key>,
    /// A `&mut Option<T>` port, through which it may clear or replace the key on any tick.
    changes: Option<Key>,
    /// `-> key`
    stores: Option<Key>,
}

enum Spec {
    Leaf(Leaf),
    Has(Key),
    /// Its first arm is for `Some(true)`, and its second for `Some(false) | None`.
    Match(Key, Vec<Spec>),
    Form {
        head: &'static str,
        shared: bool,
        children: Vec<Spec>,
    },
}

impl Spec {
    fn random(seed: u64) -> Self {
        let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        // With few keys, reads and writes meet often.
        let keys =
            dice.pick(&[&KEYS[..1], &KEYS[..2], &KEYS[2..4], &KEYS[2..4], &KEYS[2..], &KEYS]);
        let size = 2 + dice.below(9);
        let tree = Self::grow(&mut dice, keys, size, &mut 0);
        if dice.one_in(2) {
            return tree;
        }
        // With its keys known at the start, a tree tests the rules by which facts are lost.
        Self::form("sequence", keys.iter().copied().map(Self::Has).chain([tree]))
    }

    fn form(head: &'static str, children: impl IntoIterator<Item = Self>) -> Self {
        Self::Form { head, shared: false, children: children.into_iter().collect() }
    }

    /// Reads each key of the tree after its success and after its failure, to test both sets of facts.
    fn probed(self) -> Self {
        let keys = self.walk().into_iter().filter_map(|node| match node {
            Self::Leaf(leaf) => leaf.stores,
            Self::Has(key) => Some(*key),
            _ => None,
        });
        let keys: BTreeSet<_> = keys.collect();
        let probes = |first_id| {
            let probe = |(id, key)| Leaf { id, reads: Some(key), changes: None, stores: None };
            let probes = (first_id..).zip(keys.iter().copied()).map(probe).map(Self::Leaf);
            Self::form("force_success", [Self::form("parallel", probes)])
        };
        Self::form("selector", [Self::form("sequence", [self, probes(100)]), probes(200)])
    }

    /// A tree with `size` leaves.
    fn grow(dice: &mut Dice, keys: &[Key], size: usize, ids: &mut usize) -> Self {
        if dice.one_in(5) {
            let children = vec![Self::grow(dice, keys, size, ids)];
            return Self::Form { head: dice.pick(&DECORATORS), shared: false, children };
        }
        if size > 1 && dice.one_in(8) {
            let arms = [size / 2, size - size / 2].map(|size| Self::grow(dice, keys, size, ids));
            return Self::Match(root(dice.pick(keys)), arms.into());
        }
        if size > 1 {
            let overlaps = dice.one_in(2);
            let head = dice.pick(if overlaps { &OVERLAPPING } else { &IN_TURN[..] });
            let (mut children, mut left) = (Vec::new(), size);
            while left > 0 {
                let share = 1 + dice.below(left.min(size - 1));
                children.push(Self::grow(dice, keys, share, ids));
                left -= share;
            }
            return Self::Form { head, shared: overlaps && !dice.one_in(5), children };
        }
        *ids += 1;
        let (key, other) = (Some(dice.pick(keys)), Some(dice.pick(keys)));
        let leaf = Leaf { id: *ids, reads: None, changes: None, stores: None };
        match dice.below(10) {
            0 | 1 => Self::Has(dice.pick(keys)),
            2 => Self::Leaf(Leaf { changes: key, ..leaf }),
            3..=5 => Self::Leaf(Leaf { stores: key, ..leaf }),
            6 => Self::Leaf(Leaf { reads: key, stores: other, ..leaf }),
            _ => Self::Leaf(Leaf { reads: key, ..leaf }),
        }
    }

    fn walk(&self) -> Vec<&Self> {
        let children = match self {
            Self::Form { children, .. } | Self::Match(_, children) => &children[..],
            _ => &[],
        };
        std::iter::once(self).chain(children.iter().flat_map(Self::walk)).collect()
    }

    fn source(&self) -> String {
        match self {
            Self::Leaf(Leaf { id, reads, changes, stores }) => {
                let part = |before, key: &Option<Key>| {
                    key.map(|key| format!("{before}{key}")).unwrap_or_default()
                };
                let ports = part("input: ", reads) + &part("slot: &mut ", changes);
                format!("n{id}({ports}){}", part(" -> ", stores))
            }
            Self::Has(key) => format!("has({key})"),
            Self::Match(key, arms) => {
                let (first, second) = (arms[0].source(), arms[1].source());
                format!("match {key} {{ Some(true) => {first}, Some(false) | None => {second} }}")
            }
            Self::Form { head, shared, children } => {
                let used = self.walk().into_iter().flat_map(|node| match node {
                    Self::Leaf(leaf) if *shared => [leaf.changes, leaf.stores],
                    _ => [None, None],
                });
                let roots: BTreeSet<_> = used.flatten().map(root).collect();
                let attributes: String =
                    roots.iter().map(|root| format!("#[shared({root})] ")).collect();
                let children: Vec<_> = children.iter().map(Self::source).collect();
                format!("{attributes}{head} {{ {} }}", children.join(", "))
            }
        }
    }

    /// Takes a port, or else the result, from each of the leaves `ids`.
    fn disarm(&mut self, ids: &BTreeSet<usize>) {
        match self {
            Self::Leaf(leaf) if ids.contains(&leaf.id) => {
                leaf.reads.take().or_else(|| leaf.changes.take()).or_else(|| leaf.stores.take());
            }
            Self::Form { children, .. } | Self::Match(_, children) => {
                children.iter_mut().for_each(|child| child.disarm(ids))
            }
            _ => {}
        }
    }

    fn build(&self) -> BoxNode<World> {
        let (head, mut children) = match *self {
            Self::Leaf(leaf) => {
                return tree::leaf("leaf", move |world: &mut World| world.act(leaf));
            }
            Self::Has(key) => return tree::condition("has", move |world: &World| world.has(key)),
            Self::Match(key, ref arms) => return Self::build_match(key, &arms[0], &arms[1]),
            Self::Form { head, ref children, .. } => (head, children.iter().map(Self::build)),
        };
        let mut child = || children.next().unwrap();
        match head {
            "sequence" => tree::sequence(children),
            "selector" => tree::selector(children),
            "reactive_sequence" => tree::reactive_sequence(children),
            "reactive_selector" => tree::reactive_selector(children),
            "parallel" => tree::parallel(children),
            "parallel_any" => tree::parallel_any(children),
            "race" => tree::race(children),
            "invert" => tree::invert(child()),
            "force_success" => tree::force_success(child()),
            "force_failure" => tree::force_failure(child()),
            "retry(2)" => tree::retry(2, child()),
            "repeat(2)" => tree::repeat(2, child()),
            "repeat_forever" => tree::repeat_forever(child()),
            "loop_until_success(2)" => tree::loop_until_success(2, |_| false, child()),
            "loop_until_success(3, abort = |s| s.abort)" => {
                tree::loop_until_success(3, |world: &World| world.abort, child())
            }
            "timeout(SECOND)" => tree::timeout(SECOND, child()),
            other => panic!("unknown form `{other}`"),
        }
    }

    /// Only `tree!` makes a `match`, and only on a field, so the key is first copied to one.
    fn build_match(key: Key, first: &Self, second: &Self) -> BoxNode<World> {
        let copy = tree::leaf("copy", move |world: &mut World| {
            world.matched = world.has(key).then_some(world.dice.one_in(2));
            Status::Success
        });
        let arms = tree! { <World>
            match matched { Some(true) => splice(first.build()), Some(false) | None => splice(second.build()) }
        };
        tree::sequence([copy, arms.boxed()])
    }
}

/// The leaves whose needs the checker cannot prove, or `None` if the macro reports a mistake itself.
fn unproven(spec: &Spec) -> Option<BTreeSet<usize>> {
    let errors = Errors::default();
    let tree = Parser::new(&errors).tree(format!("<S> {}", spec.source()).parse().unwrap());
    assert_eq!(errors.count(), 0, "cannot parse {}", spec.source());
    let tree = tree.unwrap();
    let scope = Scope::Root(tree.state.as_ref().unwrap());
    let findings = super::check(&tree.root, &scope, &Aliases::default(), &errors);
    // Every `&mut` here may clear its key, so rustc would raise each doubt on a key that is needed.
    let doubts = findings.items.to_string();
    let uses =
        tree.root.uses().into_iter().filter(|used| used.node.call().is_some()).filter(|used| {
            let needed = match used.mode {
                Mode::Look => 0,
                Mode::Hold | Mode::Store => used.key.fields.len(),
                Mode::Read => used.key.fields.len() + 1,
            };
            let reader = used.node.name();
            (0..needed).any(|depth| {
            let key = used.key.prefix(depth);
            let doubt = format!(
                "cleared `{key}`, through its port `slot: &mut Option<…>`, when `{reader}` reads it"
            );
            !findings.is_written(used.key, depth) || doubts.contains(&doubt)
        })
        });
    (errors.count() == 0).then(|| uses.map(|used| used.node.name()[1..].parse().unwrap()).collect())
}

#[derive(Default, jianmu::State)]
struct World {
    dice: Dice,
    present: BTreeSet<Key>,
    abort: bool,
    matched: Option<bool>,
    reads: usize,
    /// The first leaf that met an absent key.
    missed: Option<(usize, Key)>,
}

fn root(key: Key) -> Key {
    &key[..1]
}

fn parent(key: Key) -> Option<Key> {
    key.rsplit_once('.').map(|(parent, _)| parent)
}

impl World {
    fn has(&self, key: Key) -> bool {
        self.present.contains(key)
    }

    fn clear(&mut self, key: Key) {
        self.present.retain(|other| !other.starts_with(key));
    }

    /// Gives `key` a new value, whose own optional fields may or may not be set.
    fn write(&mut self, key: Key) {
        self.clear(key);
        self.present.insert(key);
        for inner in KEYS.into_iter().filter(|inner| parent(inner) == Some(key)) {
            if self.dice.one_in(2) {
                self.write(inner);
            }
        }
    }

    fn need(&mut self, leaf: Leaf, key: Option<Key>) -> bool {
        let absent = key.filter(|key| !self.has(key));
        self.missed = self.missed.or(absent.map(|key| (leaf.id, key)));
        absent.is_none()
    }

    fn act(&mut self, leaf: Leaf) -> Status {
        self.reads += usize::from(leaf.reads.is_some());
        if !self.need(leaf, leaf.reads) || !self.need(leaf, leaf.changes.and_then(parent)) {
            return Status::Failure;
        }
        match (leaf.changes, self.dice.below(3)) {
            (Some(key), 0) => self.clear(key),
            (Some(key), 1) => self.write(key),
            _ => {}
        }
        let status =
            self.dice.pick(&[Status::Success, Status::Success, Status::Failure, Status::Running]);
        if let Some(key) = leaf.stores.filter(|_| status == Status::Success) {
            if !self.need(leaf, parent(key)) {
                return Status::Failure;
            }
            self.write(key);
        }
        status
    }
}

/// Runs the tree `runs` times from random states, or until a leaf meets an absent key.
fn search(spec: &Spec, runs: usize) -> World {
    let clock = ManualClock::new();
    let mut runner = Runner::new(spec.build(), World::default()).clock(clock.clone());
    for _ in 0..runs {
        runner.restart();
        let world = runner.state_mut();
        world.present.clear();
        for root in KEYS.into_iter().filter(|key| parent(key).is_none()) {
            if world.dice.one_in(2) {
                world.write(root);
            }
        }
        for _ in 0..TICKS {
            let world = runner.state_mut();
            world.abort = world.dice.one_in(4);
            clock.advance(SECOND * u32::from(world.dice.one_in(2)));
            if runner.tick() != Status::Running {
                break;
            }
        }
        if runner.state().missed.is_some() {
            break;
        }
    }
    runner.into_state()
}

/// The tree, less whatever the checker cannot prove.
fn accepted(mut spec: Spec) -> Option<Spec> {
    loop {
        match unproven(&spec)? {
            leaves if leaves.is_empty() => return Some(spec),
            leaves => spec.disarm(&leaves),
        }
    }
}

#[test]
fn accepted_trees_never_meet_an_absent_key() {
    let seeds = std::env::var("JIANMU_SOUNDNESS_TREES").map_or(1000, |text| text.parse().unwrap());
    let (mut trees, mut with_reads, mut reads, mut forms) = (0, 0, 0, BTreeSet::new());
    for spec in (0..seeds).map(Spec::random).map(Spec::probed).filter_map(accepted) {
        let World { missed, reads: made, .. } = search(&spec, 100);
        assert_eq!(missed, None, "(leaf, absent key) in {}", spec.source());
        (trees, reads) = (trees + 1, reads + made);
        if made > 0 {
            with_reads += 1;
            forms.extend(spec.walk().into_iter().filter_map(|node| match node {
                Spec::Form { head, .. } => Some(*head),
                _ => None,
            }));
        }
    }
    println!("{trees} of {seeds} trees accepted; {with_reads} of them made {reads} reads");
    assert!(with_reads > seeds / 5, "only {with_reads} accepted trees read a key");
    assert_eq!(forms, IN_TURN.into_iter().chain(OVERLAPPING).chain(DECORATORS).collect());
}

/// A search can miss a failure, so the share that it prints is an upper bound.
#[test]
#[ignore = "a measurement, and slow"]
fn most_refused_trees_can_meet_an_absent_key() {
    let is_refused = |spec: &Spec| unproven(spec).is_some_and(|leaves| !leaves.is_empty());
    let refused: Vec<_> = (0..3000).map(Spec::random).filter(is_refused).collect();
    let safe: Vec<_> = refused.iter().filter(|spec| search(spec, 5000).missed.is_none()).collect();
    for spec in &safe {
        println!("{}", spec.source());
    }
    println!("{} of {} refused trees never met an absent key", safe.len(), refused.len());
    assert!(safe.len() * 2 < refused.len());
}

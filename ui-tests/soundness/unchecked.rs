//! Runs a tree that was refused, to see whether it could have met an absent key.
//!
//! The tree is built at run time, from leaves that treat keys as `#[node]` leaves do, and answer at random.

use std::collections::BTreeSet;
use std::time::Duration;

use jianmu::{BoxNode, ManualClock, Runner, Status, tree};

use super::grow::{Act, Dice, Key, Leaf, Spec, is_option, root};

const SECOND: Duration = Duration::from_secs(1);
const RUNS: usize = 5000;
const TICKS: usize = 16;

#[derive(Default, jianmu::State)]
struct World {
    dice: Dice,
    present: BTreeSet<Key>,
    abort: bool,
    matched: bool,
    has_loop_ended: bool,
    has_missed: bool,
}

impl World {
    fn has(&self, key: Key) -> bool {
        self.present.contains(key)
    }

    fn clear(&mut self, key: Key) {
        self.present.retain(|other| !other.starts_with(key));
    }

    /// Gives `key` a new value, whose own optional field may or may not be set.
    fn write(&mut self, key: Key) {
        self.clear(key);
        self.present.insert(key);
        let field = ["u.x", "p.x", "t.x"].into_iter().find(|field| root(field) == key);
        let is_set = self.dice.one_in(2);
        self.present.extend(field.filter(|_| is_set));
    }

    /// An async leaf needs its keys for as long as it runs, since a resume copies them again.
    fn act(&mut self, Leaf { act, key, is_async, is_computed }: Leaf) -> Status {
        let needed = match act {
            Act::Read | Act::Add | Act::Bump => Some(key),
            Act::Make | Act::Take if key != root(key) => Some(root(key)),
            _ => None,
        };
        if needed.is_some_and(|key| !self.has(key)) {
            self.has_missed = true;
            return Status::Failure;
        }
        if is_async && self.dice.one_in(2) {
            return Status::Running;
        }
        let is_assignment = is_computed && !is_async && act != Act::Read;
        let succeeds = is_assignment || !self.dice.one_in(3);
        match act {
            Act::Take if self.dice.one_in(2) => self.clear(key),
            Act::Add | Act::Take => self.write(key),
            Act::Make | Act::Bump if succeeds => self.write(key),
            _ => {}
        }
        if succeeds { Status::Success } else { Status::Failure }
    }
}

fn toss() -> BoxNode<World> {
    tree::leaf(
        "toss",
        |world: &mut World| if world.dice.one_in(2) { Status::Success } else { Status::Failure },
    )
}

/// A leaf that notes whether the keys around `key` are absent, or with `is_needed` that key itself.
fn look_at(key: Key, is_needed: bool) -> BoxNode<World> {
    tree::leaf("look", move |world: &mut World| {
        world.has_missed |=
            (key != root(key) && !world.has(root(key))) || (is_needed && !world.has(key));
        world.matched = world.has(key);
        Status::Success
    })
}

/// Runs `body` for as long as `test` succeeds.
fn repeat_while(test: BoxNode<World>, body: BoxNode<World>) -> BoxNode<World> {
    let note = |has_ended| {
        tree::leaf("note", move |world: &mut World| {
            world.has_loop_ended = has_ended;
            Status::Failure
        })
    };
    let round =
        tree::sequence([tree::selector([test, note(true)]), tree::selector([body, note(false)])]);
    tree::selector([
        tree::repeat_forever(round),
        tree::condition("ended", |world: &World| world.has_loop_ended),
    ])
}

fn build(spec: &Spec, rounds: usize) -> BoxNode<World> {
    let mut children = spec.children().iter().map(|child| build(child, rounds));
    let head = match *spec {
        Spec::Leaf(
            leaf @ Leaf { act: Act::Read | Act::Bump, is_async: true, is_computed: true, .. },
        ) => {
            let act = if leaf.act == Act::Read { Act::Nothing } else { Act::Make };
            return tree::sequence([
                look_at(leaf.key, true),
                build(&Spec::Leaf(Leaf { act, ..leaf }), rounds),
            ]);
        }
        Spec::Leaf(leaf) => return tree::leaf("leaf", move |world: &mut World| world.act(leaf)),
        Spec::Has(key, _) => return tree::condition("has", move |world: &World| world.has(key)),
        Spec::Let(key, _) => return tree::sequence([look_at(key, true), children.next().unwrap()]),
        Spec::While(key, is_set, _) => {
            let holds = tree::condition("holds", move |world: &World| world.matched == is_set);
            return repeat_while(
                tree::sequence([look_at(key, false), holds]),
                children.next().unwrap(),
            );
        }
        Spec::Match(key, ..) => {
            let (none, some) = (children.next().unwrap(), children.next().unwrap());
            let arms =
                tree! { <World> match matched { false => splice(none), true => splice(some) } };
            return tree::sequence([look_at(key, false), arms]);
        }
        Spec::ForEach(ref body, _) => {
            return tree::sequence((0..rounds).map(|_| build(&body[0], rounds)));
        }
        Spec::Form { head, .. } => head,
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
        "repeat(rounds())" => tree::repeat(rounds, child()),
        "repeat_forever" => tree::repeat_forever(child()),
        "loop_until_success(2)" => tree::loop_until_success(2, |_| false, child()),
        "loop_until_success(3, abort = |_| toss())" => {
            tree::loop_until_success(3, |world: &World| world.abort, child())
        }
        "timeout(SECOND * 3 / 2)" => tree::timeout(SECOND, child()),
        "while toss()" => repeat_while(toss(), child()),
        "if toss()" => tree::selector([toss(), child()]),
        "shield" => tree::shield(child()),
        "twice()" => tree::repeat(2, child()),
        "or_else()" => tree::selector([child(), toss()]),
        "watched()" => tree::reactive_sequence([toss(), child()]),
        "catch" => {
            let body = child();
            tree::selector(
                [body].into_iter().chain(children.map(|arm| tree::sequence([toss(), arm]))),
            )
        }
        "saga" => tree::saga(std::iter::from_fn(|| Some((children.next()?, children.next())))),
        other => panic!("unknown form `{other}`"),
    }
}

/// A search can miss a failure, so the share of trees for which this is false is an upper bound.
pub fn meets_absent_key(spec: &Spec) -> bool {
    [2, 0].into_iter().any(|rounds| {
        let clock = ManualClock::new();
        let mut runner = Runner::new(build(spec, rounds), World::default()).clock(clock.clone());
        (0..RUNS).any(|_| {
            runner.restart();
            let world = runner.state_mut();
            world.present.clear();
            for key in ["a", "b", "u", "p", "n", "t"] {
                if !is_option(key) || world.dice.one_in(2) {
                    world.write(key);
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
            runner.state().has_missed
        })
    })
}

// The state and the nodes of the random trees. This file is compiled in a crate of its own, with the trees.
//
// The explorer itself reports an absent key, and a run that does not end. The nodes keep their own record of
// every write, by which an async node knows whether it is about to undo one.

use std::cell::RefCell;
use std::time::Duration;

use jianmu::FailureKind;
use jianmu::prelude::*;
use jianmu::testing::{Disturbance, explore};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Log {
    adds: u32,
    is_from_host: bool,
    undoes_a_write: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Outer {
    x: Option<Log>,
    undoes_a_write: bool,
}

#[derive(State, Serialize, Deserialize)]
struct Keys {
    a: Option<Log>,
    b: Option<Log>,
    u: Option<Outer>,
    p: Outer,
    n: Log,
    #[state(reset = "step")]
    t: Outer,
    list: Vec<u32>,
    has_host_written: bool,
}

#[derive(Default)]
struct Record {
    seed: u64,
    dice: u64,
    writes: Vec<(&'static str, Instant)>,
    has_lost_write: bool,
    reads: usize,
}

thread_local!(static RECORD: RefCell<Record> = RefCell::default());

/// Each schedule makes one, which starts the record afresh.
struct World;

impl Default for World {
    fn default() -> Self {
        RECORD.with_borrow_mut(|it| {
            *it = Record { seed: it.seed, dice: it.seed, reads: it.reads, ..Record::default() }
        });
        Self
    }
}

fn below(bound: u64) -> u64 {
    RECORD.with_borrow_mut(|record| {
        record.dice =
            record.dice.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (record.dice >> 33) % bound
    })
}

fn toss() -> bool {
    below(2) == 0
}

fn succeeds() -> bool {
    below(3) > 0
}

fn rounds() -> u64 {
    RECORD.with_borrow(|record| record.seed % 3)
}

trait Value: Clone + PartialEq + Send + Sync {
    fn random() -> Self;
    fn add(&mut self);
    /// Marks a result that must not be stored.
    fn spoil(&mut self);
    fn is_spoilt(&self) -> bool;
}

impl Value for Log {
    fn random() -> Self {
        Self::default()
    }

    fn add(&mut self) {
        self.adds += 1;
    }

    fn spoil(&mut self) {
        self.undoes_a_write = true;
    }

    fn is_spoilt(&self) -> bool {
        self.undoes_a_write
    }
}

impl Value for Outer {
    fn random() -> Self {
        Self { x: Value::random(), undoes_a_write: false }
    }

    fn add(&mut self) {
        self.x = Value::random();
    }

    fn spoil(&mut self) {
        self.undoes_a_write = true;
    }

    fn is_spoilt(&self) -> bool {
        self.undoes_a_write || self.x.is_spoilt()
    }
}

impl<T: Value> Value for Option<T> {
    fn random() -> Self {
        succeeds().then(T::random)
    }

    fn add(&mut self) {
        *self = toss().then(T::random);
    }

    fn spoil(&mut self) {
        self.iter_mut().for_each(T::spoil);
    }

    fn is_spoilt(&self) -> bool {
        self.as_ref().is_some_and(T::is_spoilt)
    }
}

fn note_write(key: &'static str) {
    RECORD.with_borrow_mut(|record| record.writes.push((key, Instant::now())));
}

/// Waits, as a node that has a copy of `key`. Gives the time of the first write to that key meanwhile.
async fn hold(key: &'static str) -> Option<Instant> {
    let before = RECORD.with_borrow(|record| record.writes.len());
    tokio::time::sleep(SECOND).await;
    RECORD.with_borrow(|record| {
        let mut writes = record.writes[before..].iter();
        writes.find(|(other, _)| other.starts_with(key) || key.starts_with(other)).map(|it| it.1)
    })
}

fn note_loss(is_lost: bool) {
    RECORD.with_borrow_mut(|record| record.has_lost_write |= is_lost);
}

#[node]
fn act() -> bool {
    succeeds()
}

#[node]
fn make<T: Value>(key: &'static str) -> Option<T> {
    succeeds().then(T::random).inspect(|_| note_write(key))
}

#[node]
fn read<T: Value>(value: &T) -> bool {
    RECORD.with_borrow_mut(|record| record.reads += 1);
    succeeds()
}

#[node]
fn peek<T: Value>(value: Option<&T>) -> bool {
    succeeds()
}

#[node]
fn add<T: Value>(key: &'static str, value: &mut T) -> bool {
    note_write(key);
    value.add();
    succeeds()
}

#[node]
fn take<T: Value>(key: &'static str, value: &mut Option<T>) -> bool {
    add(key, value)
}

#[node]
fn bump<T: Value>(key: &'static str, value: &T) -> Option<T> {
    let mut value = succeeds().then(|| value.clone())?;
    add(key, &mut value);
    Some(value)
}

#[node]
fn look<T: Value>(value: &T) {}

fn made<T: Value>(key: &'static str) -> T {
    note_write(key);
    T::random()
}

fn bumped<T: Value>(key: &'static str, value: &T) -> T {
    let mut value = value.clone();
    add(key, &mut value);
    value
}

#[subtree]
fn twice(body: impl Node) {
    tree! { repeat(2) { body() } }
}

#[subtree]
fn or_else(body: impl Node) {
    tree! { selector { body(), slow_act() } }
}

#[subtree]
fn watched(body: impl Node) {
    tree! { reactive_sequence { act(), body() } }
}

#[node]
async fn slow_act() -> bool {
    tokio::time::sleep(SECOND).await;
    act()
}

#[node]
async fn slow_make<T: Value>(key: &'static str) -> Option<T> {
    tokio::time::sleep(SECOND).await;
    make(key)
}

#[node]
async fn slow_read<T: Value>(value: &T) -> bool {
    tokio::time::sleep(SECOND).await;
    read(value)
}

#[node]
async fn slow_peek<T: Value>(value: Option<&T>) -> bool {
    slow_act().await
}

#[node]
async fn slow_add<T: Value>(key: &'static str, value: &mut T) -> bool {
    note_loss(hold(key).await.is_some());
    add(key, value)
}

#[node]
async fn slow_take<T: Value>(key: &'static str, value: &mut Option<T>) -> bool {
    slow_add(key, value).await
}

#[node]
async fn slow_bump<T: Value>(key: &'static str, value: &T) -> Option<T> {
    let written = hold(key).await;
    note_loss(written.is_some_and(|time| time < Instant::now()));
    // After a write at this very moment, it may have lost a race, and then its result is not stored.
    let mut result = bump(key, value);
    if written.is_some() {
        result.spoil();
    }
    result
}

fn random_keys() -> Keys {
    let (a, b, u, p) = (Value::random(), Value::random(), Value::random(), Value::random());
    Keys {
        a,
        b,
        u,
        p,
        n: Log::default(),
        t: Outer::default(),
        list: vec![1, 2],
        has_host_written: false,
    }
}

/// Prints the numbers of schedules and of reads, or a counterexample, on one line.
fn explore_tree(tree: fn() -> BoxNode<Keys>, must_end: bool) {
    let mut schedules = 0;
    RECORD.with_borrow_mut(|record| record.reads = 0);
    for seed in 0..6 {
        RECORD.with_borrow_mut(|record| {
            record.seed = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(seed + 1)
        });
        let explorer = explore(|_: &World| Runner::new(tree(), random_keys()))
            .may("the host writes", |keys| {
                (keys.n.is_from_host, keys.has_host_written) = (true, true);
                keys.t = Outer { x: Some(Log::default()), undoes_a_write: false };
                keys.list.remove(0);
            })
            .always("no write of the host's is lost", |_, keys| {
                keys.n.is_from_host == keys.has_host_written
            })
            .always("no write of the tree's is lost", |_, Keys { a, b, u, p, n, t, .. }| {
                let spoilt = [a.is_spoilt(), b.is_spoilt(), u.is_spoilt(), p.is_spoilt(), n.is_spoilt(), t.is_spoilt()];
                !spoilt.contains(&true) && RECORD.with_borrow(|it| !it.has_lost_write)
            })
            .without(Disturbance::Cancel)
            .max_disturbances(0)
            .random_schedules(8)
            .seed(seed);
        match if must_end { explorer.max_ticks(20_000) } else { explorer.endless().max_ticks(50) }
            .run()
        {
            Ok(report) => schedules += report.schedules(),
            Err(found) => return println!("{}", found.to_string().replace('\n', "|")),
        }
    }
    println!("{schedules} {}", RECORD.with_borrow(|record| record.reads));
}

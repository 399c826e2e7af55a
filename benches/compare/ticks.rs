//! The cost of a tick, beside hand-written code and bonsai-bt. All three call the same functions.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

use bonsai_bt::{Action, ActionArgs, BT, Event, Sequence, UpdateArgs};
use jianmu::BoxError;
use jianmu::prelude::*;

use crate::table::{best, job, row, time};
use crate::trees::{self, Board, FRESH, add, add_apart, add_later, holds, work};

const BATCHES: u32 = 2000;

#[derive(Clone)]
enum Leaf {
    Add,
    Holds,
    Work,
}

fn bonsai_tick(tree: &mut BT<Leaf, Board>) {
    let event: Event = UpdateArgs { dt: 0.0 }.into();
    black_box(black_box(tree).tick(&event, &mut |args: ActionArgs<Event, Leaf>, board| {
        let status = match args.action {
            Leaf::Add => {
                add(&mut board.counter);
                bonsai_bt::Success
            }
            Leaf::Holds if holds(&board.flag) => bonsai_bt::Success,
            Leaf::Holds => bonsai_bt::Failure,
            Leaf::Work => {
                work(&mut board.counter);
                bonsai_bt::Running
            }
        };
        (status, args.dt)
    }));
}

/// A sequence without memory needs no reset, which is bonsai's faster form.
fn bonsai(repeated: Leaf, count: usize) -> BT<Leaf, Board> {
    let leaves = std::iter::repeat_n(repeated, count).chain([Leaf::Work]).map(Action);
    BT::new(Sequence(leaves.collect()).memory(false), FRESH)
}

fn tick(runner: &mut Runner<Board>) {
    black_box(black_box(runner).tick());
}

fn leaves<const COUNT: usize>(work: &str, mut runner: Runner<Board>, most: f64) {
    let (mut board, mut peer, batch) = (FRESH, bonsai(Leaf::Add, COUNT - 1), 50_000 / COUNT as u32);
    let by_hand = job(|| {
        let board = black_box(&mut board);
        (0..COUNT).for_each(|_| add(&mut board.counter));
    });
    let [ours, hand, bonsai] =
        best(BATCHES, batch, [job(|| tick(&mut runner)), by_hand, job(|| bonsai_tick(&mut peer))]);
    let counters = [board.counter, runner.state().counter, peer.blackboard().counter];
    assert_eq!(counters, [u64::from(BATCHES * batch) * COUNT as u64; 3]);
    let goal = (&*format!("{most}× by hand"), ours <= most * hand);
    row(work, time, ours, &[("by hand", hand), ("bonsai-bt", bonsai)], Some(goal));
}

fn guards() {
    let (mut board, mut runner, mut peer) = (FRESH, trees::ten_guards(), bonsai(Leaf::Holds, 10));
    let by_hand = job(|| {
        let board = black_box(&mut board);
        let may_work = (0..10).all(|_| holds(&board.flag));
        black_box(if may_work { work(&mut board.counter) } else { Status::Failure });
    });
    let [ours, hand, bonsai] =
        best(BATCHES, 500, [job(|| tick(&mut runner)), by_hand, job(|| bonsai_tick(&mut peer))]);
    let counters = [board.counter, runner.state().counter, peer.blackboard().counter];
    assert_eq!(counters, [u64::from(BATCHES) * 500; 3]);
    let (others, goal) =
        ([("by hand", hand), ("bonsai-bt", bonsai)], ("2× by hand", ours <= 2.0 * hand));
    row("Tick 10 guards over a running action", time, ours, &others, Some(goal));
}

/// `by_hand` does what one tick of `runner` does.
fn control(work: &str, mut runner: Runner<Board>, by_hand: impl Fn(&mut Board)) {
    let mut board = FRESH;
    let [ours, hand] =
        best(BATCHES, 500, [job(|| tick(&mut runner)), job(|| by_hand(black_box(&mut board)))]);
    assert_eq!(board.counter, runner.state().counter);
    row(work, time, ours, &[("by hand", hand)], Some(("1.25× by hand", ours <= 1.25 * hand)));
}

fn conditions() {
    control("Tick 100 `if`s", trees::hundred_ifs(), |board| {
        for _ in 0..100 {
            if holds(&board.flag) {
                add(&mut board.counter);
            } else if work(&mut board.counter) == Status::Running {
                return;
            }
        }
    });
    control(
        "The same, with a leaf that is not inlined",
        trees::hundred_ifs_over_calls(),
        |board| {
            for _ in 0..100 {
                if holds(&board.flag) {
                    add_apart(&mut board.counter);
                }
            }
        },
    );
    control("Tick a round of a `while` over 100 leaves", trees::endless_while(), |board| {
        if holds(&board.flag) {
            (0..100).for_each(|_| add(&mut board.counter));
        }
    });
}

fn async_leaves() {
    let (mut board, mut runner) = (FRESH, trees::hundred_async_leaves());
    let awaits = job(|| {
        let all = async {
            let board = black_box(&mut board);
            for _ in 0..100 {
                add_later(&mut board.counter).await;
            }
        };
        assert!(pin!(all).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    });
    let [ours, plain] = best(BATCHES, 100, [job(|| tick(&mut runner)), awaits]);
    assert_eq!(board.counter, runner.state().counter);
    let goal = ("8 ns more a leaf", ours - plain <= 100.0 * 8e-9);
    row("Tick 100 ready async leaves", time, ours, &[("plain awaits", plain)], Some(goal));
}

/// 10,000 of them, and the bytes that each takes.
fn crowd<T>(make: impl Fn() -> T, tick: fn(&mut T)) -> (Vec<T>, f64) {
    let mut all = Vec::new();
    let used = allocation_counter::measure(|| {
        all = Vec::from_iter((0..10_000).map(|_| make()));
        all.iter_mut().for_each(tick);
    });
    (all, used.bytes_current as f64 / 10_000.0)
}

fn frame() {
    let (mut runners, our_size) = crowd(trees::ten_guards, tick);
    let (mut peers, peer_size) = crowd(|| bonsai(Leaf::Holds, 10), bonsai_tick);
    // A batch is several frames, so that neither starts each in the other's cache.
    let [ours, bonsai] = best(
        50,
        8,
        [job(|| runners.iter_mut().for_each(tick)), job(|| peers.iter_mut().for_each(bonsai_tick))],
    );
    assert!(runners.iter().zip(&peers).all(|(a, b)| a.state().counter == b.blackboard().counter));
    let goal = ("0.1×", ours <= bonsai / 10.0);
    row(
        "A frame of 10,000 runners with those guards",
        time,
        ours,
        &[("bonsai-bt", bonsai)],
        Some(goal),
    );
    let (bytes, goal) = (|bytes| format!("{bytes:.0} B"), ("0.25×", our_size <= peer_size / 4.0));
    row("The memory of each", bytes, our_size, &[("bonsai-bt", peer_size)], Some(goal));
}

pub fn rows() -> Result<(), BoxError> {
    leaves::<100>("Tick 100 sync leaves", trees::hundred_leaves(), 1.1);
    guards();
    conditions();
    leaves::<1000>("Tick 1,000 sync leaves", trees::thousand_leaves(), 2.0);
    async_leaves();
    frame();
    let [many, few] = best(50, 1000, [job(trees::ringer(1000)), job(trees::ringer(10))]);
    row(
        "Wake one of 1,000 waiting `for_each` items",
        time,
        many,
        &[("of 10", few)],
        Some(("2×", many <= 2.0 * few)),
    );
    Ok(())
}

//! The cost of a tick, beside hand-written code and bonsai-bt. All three call the same functions.
#![allow(missing_docs)]

mod support;

use std::hint::black_box;

use bonsai_bt::{Action, ActionArgs, BT, Event, Sequence, UpdateArgs};
use jianmu::prelude::*;
use support::{Contender, compare};

const BATCHES: u32 = 2000;
const BATCH: u32 = 500;
const TICKS: u64 = BATCHES as u64 * BATCH as u64;

#[derive(State)]
struct Board {
    counter: u64,
    flag: bool,
}

const FRESH: Board = Board { counter: 0, flag: true };

#[node]
fn add(counter: &mut u64) {
    *counter += black_box(1);
}

#[node]
fn holds(flag: &bool) -> bool {
    black_box(*flag)
}

#[node]
fn work(counter: &mut u64) -> Status {
    add(counter);
    Status::Running
}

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

/// A tree of `form` whose children are `repeated` ten times over, and then `last`.
macro_rules! ten_times {
    ($form:ident [$($repeated:tt)*] $($last:tt)*) => {
        tree! { <Board> $form {
            $($repeated)* $($repeated)* $($repeated)* $($repeated)* $($repeated)*
            $($repeated)* $($repeated)* $($repeated)* $($repeated)* $($repeated)*
            $($last)*
        } }
    };
}

fn hundred_leaves() {
    let tree = ten_times!(sequence [
        add(&mut counter), add(&mut counter), add(&mut counter), add(&mut counter), add(&mut counter),
        add(&mut counter), add(&mut counter), add(&mut counter), add(&mut counter), add(&mut counter),
    ]);
    let (mut by_hand, mut runner) = (FRESH, Runner::new(tree, FRESH));
    let mut bonsai = BT::new(Sequence(vec![Action(Leaf::Add); 100]), FRESH);
    let contenders = vec![
        Contender::new("hand-written", || {
            let board = black_box(&mut by_hand);
            (0..100).for_each(|_| add(&mut board.counter));
        }),
        Contender::new("jianmu", || _ = black_box(black_box(&mut runner).tick())),
        Contender::new("bonsai-bt", || {
            bonsai_tick(&mut bonsai);
            // A finished bonsai tree ticks again only after a reset.
            bonsai.reset_bt();
        }),
    ];
    compare("A sequence of 100 sync leaves", BATCHES, BATCH, contenders);
    assert_eq!(
        [by_hand.counter, runner.state().counter, bonsai.blackboard().counter],
        [TICKS * 100; 3]
    );
}

fn ten_guards() {
    let tree = ten_times!(reactive_sequence [holds(flag),] work(&mut counter));
    let (mut by_hand, mut runner) = (FRESH, Runner::new(tree, FRESH));
    let leaves = std::iter::repeat_n(Leaf::Holds, 10).chain([Leaf::Work]).map(Action);
    let mut bonsai = BT::new(Sequence(leaves.collect()).memory(false), FRESH);
    let contenders = vec![
        Contender::new("hand-written", || {
            let board = black_box(&mut by_hand);
            black_box(if (0..10).all(|_| holds(&board.flag)) {
                work(&mut board.counter)
            } else {
                Status::Failure
            });
        }),
        Contender::new("jianmu", || _ = black_box(black_box(&mut runner).tick())),
        Contender::new("bonsai-bt", || bonsai_tick(&mut bonsai)),
    ];
    compare("Ten guards over a running action", BATCHES, BATCH, contenders);
    assert_eq!([by_hand.counter, runner.state().counter, bonsai.blackboard().counter], [TICKS; 3]);
}

fn main() {
    hundred_leaves();
    ten_guards();
}

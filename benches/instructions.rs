//! Counts instructions, which come out the same on a noisy machine, and fails if they pass a limit.
//!
//! It needs Valgrind, and `gungraun-runner` of the same version as `gungraun`. A limit is about a quarter above
//! the count on x86-64.

#[path = "compare/rally.rs"]
#[allow(dead_code)]
mod rally;
#[path = "compare/trees.rs"]
mod trees;

use std::hint::black_box;

use gungraun::{
    Callgrind, EventKind, LibraryBenchmarkConfig, library_benchmark, library_benchmark_group, main,
};
use jianmu::prelude::*;
use jianmu::store::Memory;
use trees::Board;

const TIMES: usize = 1000;

/// The limit for doing a thing once.
fn most(instructions: u64) -> LibraryBenchmarkConfig {
    let mut config = LibraryBenchmarkConfig::default();
    config.tool(Callgrind::default().hard_limits([(EventKind::Ir, instructions * TIMES as u64)]));
    config
}

#[library_benchmark]
#[bench::hundred_leaves(args = [trees::hundred_leaves()], config = most(540))]
#[bench::thousand_leaves(args = [trees::thousand_leaves()], config = most(4_350))]
#[bench::hundred_async_leaves(args = [trees::hundred_async_leaves()], config = most(20_700))]
#[bench::ten_guards(args = [trees::ten_guards()], config = most(166))]
#[bench::hundred_ifs(args = [trees::hundred_ifs()], config = most(2_150))]
#[bench::hundred_ifs_over_calls(args = [trees::hundred_ifs_over_calls()], config = most(2_650))]
#[bench::a_round_of_a_while(args = [trees::endless_while()], config = most(600))]
fn tick(mut runner: Runner<Board>) -> Runner<Board> {
    (0..TIMES).for_each(|_| _ = black_box(&mut runner).tick());
    runner
}

#[library_benchmark]
#[bench::of_a_thousand(args = [trees::ringer(1000)], config = most(2_100))]
fn wake(mut ring: Box<dyn FnMut()>) {
    (0..TIMES).for_each(|_| ring());
    std::mem::forget(ring);
}

#[library_benchmark(config = most(73_400))]
fn round() {
    let runner = trees::react_loop(trees::agent(trees::scripted(TIMES, || {}), "ok"));
    runtime().block_on(trees::finish(runner, TIMES));
}

/// A stored run that waits for an answer in the last of its steps.
fn waiting_run() -> (Memory, fn() -> Runner<Order>) {
    #[node]
    fn add(cents: &mut u32, amount: u32) {
        *cents += amount;
    }
    #[node]
    async fn confirm(cents: u32, cx: &Ctx) -> Result<bool, jianmu::StepError> {
        cx.question("confirm", cents).await
    }
    #[subtree]
    fn stage(cents: &mut u32) {
        tree! { retry(2) { sequence { add(&mut cents, amount = 1), check(|s| s.cents > 0), add(&mut cents, amount = 2) } } }
    }
    let runner = || {
        let tree = tree! { <Order>
            sequence { stage(&mut cents), stage(&mut cents), stage(&mut cents), stage(&mut cents), confirm(cents) }
        };
        Runner::new(tree, Order::default())
    };
    let store = Memory::new();
    let _waiting = runtime().block_on(async {
        runner().attach(store.clone(), "run").await.unwrap().run().await.unwrap()
    });
    (store, runner)
}

#[derive(State, Default, serde::Serialize, serde::Deserialize)]
struct Order {
    cents: u32,
}

#[library_benchmark]
#[bench::unchanged(args = [waiting_run()], config = most(265_000))]
fn resume((store, runner): (Memory, fn() -> Runner<Order>)) {
    runtime().block_on(async {
        for _ in 0..TIMES {
            black_box(runner().attach(store.clone(), "run").await.unwrap());
        }
    });
}

#[library_benchmark(config = most(8_500))]
fn message() {
    runtime().block_on(async {
        let swarm = Swarm::builder().roles(roles![rally::player]).max_hops(u32::MAX);
        rally::rally(&swarm.start().await.unwrap(), TIMES as u64).await.unwrap();
    });
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

library_benchmark_group!(name = all; benchmarks = tick, wake, round, resume, message);
main!(library_benchmark_groups = all);

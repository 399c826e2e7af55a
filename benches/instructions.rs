//! Counts instructions, which come out the same on a noisy machine, and fails if they pass a limit.
//!
//! It needs Valgrind, and `gungraun-runner` of the same version as `gungraun`. A limit is about a quarter above
//! the count on x86-64.

#[path = "compare/rally.rs"]
#[allow(dead_code)]
mod rally;
#[path = "compare/stored_trees.rs"]
#[allow(dead_code)]
mod stored_trees;
#[path = "compare/trees.rs"]
mod trees;

use std::hint::black_box;

use gungraun::{
    Callgrind, EventKind, LibraryBenchmarkConfig, library_benchmark, library_benchmark_group, main,
};
use jianmu::agent::{conversation, respond};
use jianmu::model::{Message, Reply};
use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{TurnEnding, Worker};
use stored_trees::Work;
use trees::{Board, Talk};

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
#[bench::hundred_ifs(args = [trees::hundred_ifs()], config = most(1_050))]
#[bench::hundred_ifs_over_calls(args = [trees::hundred_ifs_over_calls()], config = most(1_800))]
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
#[bench::unchanged(args = [waiting_run()], config = most(470_000))]
fn resume((store, runner): (Memory, fn() -> Runner<Order>)) {
    runtime().block_on(async {
        for _ in 0..TIMES {
            black_box(runner().attach(store.clone(), "run").await.unwrap());
        }
    });
}

#[library_benchmark]
#[bench::beside_a_megabyte(args = [stored_trees::beside_a_document(1_000_000, TIMES as u32)], config = most(400_000))]
#[bench::adding_to_a_list(args = [stored_trees::adding_to_a_list(10_000, TIMES as u32)], config = most(420_000))]
fn stored_step(runner: Runner<Work>) {
    runtime().block_on(run_stored(runner));
}

/// Callgrind would take an `async` block inside a benchmark for that benchmark, and stop counting at it.
async fn run_stored(runner: Runner<Work>) {
    stored_trees::finish(&mut stored_trees::attached(runner).await).await;
}

#[derive(Signal, serde::Serialize, serde::Deserialize)]
struct Paid(u32);

#[derive(State, Default, serde::Serialize, serde::Deserialize)]
struct Till {
    paid: Option<Paid>,
}

#[library_benchmark(config = most(195_000))]
fn signal() {
    send_signals();
}

/// Each is stored, and taken by a run that waits for it.
fn send_signals() {
    let runner = || {
        let tree = tree! { <Till> repeat(TIMES as u32) { receive() -> paid } };
        Runner::new(tree, Till::default())
    };
    let worker = Worker::new(Memory::new()).tree("till", runner);
    let send_all = async {
        worker.submit("till", "run", Till::default()).await.unwrap();
        let run = worker.handle("run");
        for cents in 0..TIMES as u32 {
            run.send(Paid(cents)).await.unwrap();
            tokio::task::yield_now().await;
        }
        assert!(matches!(run.join().await, Ok(Outcome::Succeeded)));
    };
    runtime().block_on(worker.run(send_all));
}

#[library_benchmark(config = most(2_500_000))]
fn turn() {
    take_turns();
}

/// The stand-in model's window is 4,096 tokens, so some turns compact the chat.
fn take_turns() {
    let worker = Worker::new(Memory::new()).tree("talk", || {
        let model = Model::from_fn(|_| Ok(Reply::new(Message::assistant("So it is. ".repeat(15)))));
        let agent = Agent::new(model.context_window(4096));
        let tree =
            tree! { <Talk> conversation(&mut chat) { respond(&mut chat, agent = agent) -> _ } };
        Runner::new(tree, Talk::default())
    });
    let chat = worker.conversation("talk", "run");
    runtime().block_on(worker.run(async {
        for _ in 0..TIMES {
            let said = chat.say("And so on. ".repeat(15)).await.unwrap();
            assert!(matches!(said.ending().await, Ok(TurnEnding::Answered(_))));
        }
    }));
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

library_benchmark_group!(name = all; benchmarks = tick, wake, round, resume, stored_step, signal, turn, message);
main!(library_benchmark_groups = all);

//! A worker's clock, and what it keeps.

use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{EventKind, ManualClock, StepError, Worker};
use tokio::time::{sleep, timeout};

use super::{Add, Order, order, packed, till};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn sleeper() -> Runner<Order> {
    Runner::new(tree! { <Order> wait(duration = DAY) }, Order::default())
}

#[tokio::test(start_paused = true)]
async fn a_parked_run_follows_the_workers_clock_or_its_runners() {
    for is_workers in [true, false] {
        let (store, clock) = (Memory::new(), ManualClock::new());
        let (worker, own) = (Worker::new(store.clone()), clock.clone());
        let worker = if is_workers {
            worker.clock(clock.clone()).tree("nap", sleeper)
        } else {
            worker.tree("nap", move || sleeper().clock(own.clone()))
        };
        worker.submit("nap", "n", Order::default()).await.unwrap();
        let run = worker.handle("n");
        let client = async {
            assert!(timeout(9 * SECOND, run.join()).await.is_err());
            drop(store.hold("n").await.expect("it is parked"));
            clock.advance(DAY);
            timeout(SECOND, run.join()).await
        };
        assert!(matches!(worker.run(client).await, Ok(Ok(Outcome::Succeeded))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_run_follows_tokios_paused_clock() {
    let (worker, start) = (
        Worker::new(Memory::new()).tree("nap", || {
            Runner::new(tree! { <Order> wait(duration = DAY / 24) }, Order::default())
        }),
        tokio::time::Instant::now(),
    );
    worker.submit("nap", "n", Order::default()).await.unwrap();
    assert!(matches!(worker.run(worker.handle("n").join()).await, Ok(Outcome::Succeeded)));
    assert_eq!((start.elapsed().as_secs() + 30) / 60, 60);
}

#[node]
async fn hang(cx: &Ctx) -> Result<(), StepError> {
    cx.step("charge", |_| std::future::pending::<Result<(), String>>()).await
}

#[tokio::test(start_paused = true)]
async fn finished_runs_are_deleted_in_time_but_no_unknown_outcome_is() {
    let store = Memory::new();
    let doubtful = || Runner::new(tree! { <Order> timeout(SECOND) { hang() } }, Order::default());
    let worker = Worker::new(store.clone())
        .tree("order", order)
        .tree("doubtful", doubtful)
        .keep_finished(100 * SECOND);
    let ids = async || Vec::from_iter(store.runs().await.unwrap().into_iter().map(|run| run.id));
    worker.start_or_send("order", "done", Order::default(), packed("A")).await.unwrap();
    worker.submit("order", "waiting", Order::default()).await.unwrap();
    worker.submit("doubtful", "doubt", Order::default()).await.unwrap();
    let client = async {
        sleep(90 * SECOND).await;
        assert_eq!(ids().await, ["done", "doubt", "waiting"]);
        sleep(20 * SECOND).await;
        assert_eq!(ids().await, ["doubt", "waiting"]);
        let doubt = worker.handle("doubt");
        doubt.resolve(doubt.requests().await.unwrap()[0].id(), Answer::Approve).await.unwrap();
        sleep(SECOND).await;
        assert_eq!(ids().await, ["waiting"]);
    };
    worker.run(client).await;
}

#[tokio::test(start_paused = true)]
async fn old_steps_and_their_events_are_pruned_only_on_request() {
    for (keep, kept) in [(None, 100..usize::MAX), (Some(10), 10..22)] {
        let store = Memory::new();
        let worker = keep
            .into_iter()
            .fold(Worker::new(store.clone()).tree("till", till), Worker::keep_steps);
        worker.submit("till", "t", Order::default()).await.unwrap();
        let run = worker.handle("t");
        let client = async {
            for _ in 0..100 {
                run.request(Add(1)).await.unwrap();
            }
            sleep(SECOND).await;
            assert!(kept.contains(&store.history("t").await.unwrap().len()));
            assert_eq!(run.request(Add(1)).await.unwrap(), 101);
        };
        worker.run(client).await;
        let first = run.events(0).recv().await.unwrap().unwrap();
        assert_eq!(matches!(first.kind(), EventKind::Missed { .. }), keep.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn joining_a_run_that_is_set_aside_says_why() {
    let store = Memory::new();
    let old = Worker::new(store.clone()).tree("t", order);
    old.submit("t", "a", Order::default()).await.unwrap();
    old.run(sleep(SECOND)).await;
    let waiting = || Runner::new(tree! { <Order> jianmu::nodes::wait_forever() }, Order::default());
    let changed = Worker::new(store).tree("t", waiting);
    changed.handle("a").pause().await.unwrap();
    let joined = changed.run(changed.handle("a").join()).await;
    assert!(
        matches!(joined, Err(StoreError::SetAside { reason, .. }) if reason.starts_with("the tree has changed"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_around_a_loop_gets_the_signal_of_the_round_that_failed() {
    #[derive(Signal, Clone, serde::Serialize, serde::Deserialize)]
    struct Parcel(u32);
    #[derive(State, Default)]
    struct Depot {
        parcel: Option<Parcel>,
        tries: Vec<u32>,
    }
    #[node]
    fn ship_flakily(parcel: &Parcel, tries: &mut Vec<u32>) -> bool {
        tries.push(parcel.0);
        tries.len().is_multiple_of(2)
    }
    let tree = tree! { <Depot>
        retry(99) { repeat_forever { sequence { jianmu::nodes::receive() -> parcel, ship_flakily(parcel, &mut tries) } } }
    };
    let mut runner = Runner::new(tree, Depot::default());
    for number in 1..=3 {
        runner.send(Parcel(number)).await.unwrap();
    }
    crate::durable::settle(&mut runner);
    assert_eq!(runner.state().tries, [1, 1, 2, 2, 3, 3]);
}

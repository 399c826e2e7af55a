//! Workers in one process, on the memory store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::{Memory, RunStatus, StoreError};
use jianmu::{Clock, StepError, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(State, Default, Serialize, Deserialize)]
struct Job {
    name: String,
    size: Option<u32>,
}

/// An effect that takes a second.
#[node]
async fn work(name: &str, part: u32, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = async |_| {
        ledger.add(format!("{name}{part}"));
        sleep(SECOND).await;
        Ok::<_, std::io::Error>(())
    };
    cx.step("work", effect).await
}

#[node]
async fn ask_size(cx: &Ctx) -> Result<u32, StepError> {
    cx.question("size", "Which?").await
}

#[node]
fn explode(is_armed: &Arc<AtomicBool>) {
    assert!(!is_armed.load(Ordering::Relaxed), "it blew up");
}

/// Tokio's paused clock, as wall time too.
#[derive(Clone, Copy)]
struct Paused(Instant);

impl Clock for Paused {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now()
    }
}

fn worker(store: &Memory, ledger: &Ledger) -> Worker {
    let (first, second, clock) = (ledger.clone(), ledger.clone(), Paused(Instant::now()));
    Worker::new(store.clone())
        .tree("two", move || {
            let tree = tree! { <Job> sequence {
                work(name, part = 1, ledger = first.clone()),
                work(name, part = 2, ledger = first.clone()),
            } };
            Runner::new(tree, Job::default())
        })
        .tree("nap", move || {
            let tree = tree! { <Job> sequence {
                wait(duration = HOUR),
                work(name, part = 1, ledger = second.clone()),
            } };
            Runner::new(tree, Job::default()).clock(clock)
        })
        .tree("ask", move || {
            Runner::new(tree! { <Job> timeout(HOUR) { ask_size() -> size } }, Job::default())
                .clock(clock)
        })
}

async fn submit(worker: &Worker, tree: &str, id: &str) -> bool {
    worker.submit(tree, id, json!({ "name": id })).await.unwrap()
}

async fn finish(worker: &Worker, id: &str) -> RunStatus {
    worker.run(worker.join(id)).await.unwrap().status
}

#[tokio::test(start_paused = true)]
async fn workers_share_the_runs_and_each_runs_once() {
    let (store, ledgers) = (Memory::new(), [Ledger::default(), Ledger::default()]);
    let [a, b] = ledgers.each_ref().map(|ledger| worker(&store, ledger).concurrency(5));
    let ids = Vec::from_iter((10..30).map(|n| format!("{n}.")));
    for id in &ids {
        assert!(submit(&a, "two", id).await && !submit(&b, "two", id).await);
    }
    let start = Instant::now();
    a.run(b.run(async {
        for id in &ids {
            assert_eq!(a.join(id).await.unwrap().status, RunStatus::Succeeded);
        }
    }))
    .await;
    // Ten at once, of two seconds each.
    assert_eq!(start.elapsed().as_secs(), 4);
    assert_eq!(ledgers.each_ref().map(|ledger| ledger.lines().len()), [20, 20]);
    let mut lines = ledgers.map(|ledger| ledger.lines()).concat();
    lines.sort();
    assert_eq!(lines, Vec::from_iter(ids.iter().flat_map(|id| [1, 2].map(|n| format!("{id}{n}")))));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_waits_for_an_answer_is_given_back_until_it_comes() {
    let store = Memory::new();
    let worker = worker(&store, &Ledger::default());
    submit(&worker, "ask", "a").await;
    worker.run(sleep(SECOND)).await;
    let answered = worker.run(async {
        sleep(SECOND).await;
        drop(store.hold("a").await.expect("nobody holds it"));
        let request = store.requests("a").await.unwrap().remove(0);
        store.resolve("a", request.id(), Answer::Value(7.into())).await.unwrap();
        worker.join("a").await.unwrap().status
    });
    assert_eq!(answered.await, RunStatus::Succeeded);
    assert_eq!(store.state_at("a", None).await.unwrap()["size"], 7);
}

#[tokio::test(start_paused = true)]
async fn a_long_timer_is_waited_out_in_the_store() {
    let (store, ledger, start) = (Memory::new(), Ledger::default(), Instant::now());
    let worker = worker(&store, &ledger);
    submit(&worker, "nap", "a").await;
    worker
        .run(async {
            sleep(SECOND).await;
            drop(store.hold("a").await.expect("nobody holds it"))
        })
        .await;
    assert_eq!(finish(&worker, "a").await, RunStatus::Succeeded);
    assert_eq!((start.elapsed().as_secs() / 60, ledger.lines()), (60, vec!["a1".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_runs_out_while_its_run_is_in_the_store() {
    let (worker, start) = (worker(&Memory::new(), &Ledger::default()), Instant::now());
    submit(&worker, "ask", "a").await;
    assert_eq!(finish(&worker, "a").await, RunStatus::Failed);
    assert_eq!(start.elapsed().as_secs() / 60, 60);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_finishes_the_effect_under_way_and_begins_no_other() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let worker = worker(&store, &ledger);
    submit(&worker, "two", "a").await;
    worker.run(sleep(SECOND / 2)).await;
    assert_eq!(ledger.lines(), ["a1"]);
    assert_eq!(finish(&worker, "a").await, RunStatus::Succeeded);
    assert_eq!(ledger.lines(), ["a1", "a2"]);
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_outlasts_the_grace_is_put_to_the_host() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let worker = worker(&store, &ledger).grace(SECOND / 10);
    submit(&worker, "two", "a").await;
    worker.run(sleep(SECOND / 2)).await;
    worker.run(sleep(SECOND)).await;
    let request = store.requests("a").await.unwrap().remove(0);
    assert_eq!(request.kind(), jianmu::RequestKind::UnknownOutcome);
    assert_eq!(ledger.lines(), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_keeps_panicking_is_set_aside_until_it_is_retried() {
    let is_armed = Arc::new(AtomicBool::new(true));
    let bomb = is_armed.clone();
    let worker =
        worker(&Memory::new(), &Ledger::default()).max_crashes(3).tree("bomb", move || {
            Runner::new(tree! { <Job> explode(is_armed = bomb.clone()) }, Job::default())
        });
    submit(&worker, "bomb", "a").await;
    submit(&worker, "two", "b").await;
    let reason = worker.run(worker.join("a")).await.unwrap().set_aside.unwrap();
    assert!(
        reason.starts_with("it crashed 3 times in a row") && reason.contains("it blew up"),
        "{reason}"
    );
    assert_eq!(finish(&worker, "b").await, RunStatus::Succeeded);
    is_armed.store(false, Ordering::Relaxed);
    worker.retry("bomb", "a").await.unwrap();
    assert_eq!(finish(&worker, "a").await, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_loses_no_run() {
    for commit in 2..=5 {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let worker = worker(&store, &ledger);
        store.fail_commit(commit);
        submit(&worker, "two", "a").await;
        worker.run(sleep(5 * SECOND)).await;
        for request in store.requests("a").await.unwrap() {
            store.resolve("a", request.id(), Answer::Value(json!(null))).await.unwrap();
        }
        assert_eq!(finish(&worker, "a").await, RunStatus::Succeeded);
        assert_eq!(ledger.lines(), ["a1", "a2"], "at commit {commit}");
    }
}

#[tokio::test]
async fn a_bad_submission_leaves_nothing() {
    let store = Memory::new();
    let worker = worker(&store, &Ledger::default());
    let unknown = worker.submit("three", "a", ()).await.unwrap_err();
    assert_eq!(unknown.to_string(), "no tree is registered as `three`");
    assert!(matches!(worker.submit("two", "a", 5).await, Err(StoreError::Value(_))));
    assert!(worker.submit("two", "", Job::default()).await.is_err());
    assert!(matches!(worker.join("a").await, Err(StoreError::NotFound(_))));
    assert_eq!(store.runs().await.unwrap(), []);
    assert!(submit(&worker, "two", "a").await);
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_claim_counts_as_no_crash() {
    let folder = tempfile::tempdir().unwrap();
    let store = jianmu::store::Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let runner = || Runner::new(tree! { <Job> size = 1 }, Job::default());
    let worker = Worker::new(store).max_crashes(1).tree("job", runner);
    for polls in 1..20 {
        let id = polls.to_string();
        worker.submit("job", &id, Job::default()).await.unwrap();
        let stop_soon = async {
            for _ in 0..polls {
                tokio::task::yield_now().await;
            }
        };
        worker.run(stop_soon).await;
        assert_eq!(worker.run(worker.join(&id)).await.unwrap().set_aside, None);
    }
}

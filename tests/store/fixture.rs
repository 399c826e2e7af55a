//! A file in format 1, which every later release must open and carry on from.
//!
//! Release 0.1.0 wrote it, by `write` below. Neither the file nor this tree may change: a new format gets a
//! folder of its own once it is released.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::agent::{begin_turn, call_model, run_tools, take_answer};
use jianmu::nodes::{wait, wait_forever};
use jianmu::prelude::*;
use jianmu::store::{RunStatus, Sqlite};
use jianmu::{ManualClock, RequestKind, StepError};
use serde::{Deserialize, Serialize};

use super::caller;
use crate::agent::{failure_of, succeed, tool_results};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/stored/v1/runs.db");

#[derive(Default, Serialize, Deserialize)]
enum Route {
    #[default]
    Sea,
    Air,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Voyage {
    chat: Chat,
    answer: Option<String>,
    booking: Option<String>,
    laps: u32,
    crates: Vec<String>,
    labels: Option<Vec<String>>,
    route: Route,
}

/// The effects that have happened in this process.
type Log = Arc<Mutex<Vec<String>>>;

async fn record(log: &Log, what: String, cx: &Ctx) -> Result<String, StepError> {
    let effect = |_| async move {
        log.lock().unwrap().push(what.clone());
        Ok::<_, std::io::Error>(what)
    };
    cx.step("record", effect).await
}

#[node]
async fn stamp(text: &str, log: &Log, cx: &Ctx) -> Result<String, StepError> {
    record(log, format!("stamp {text}"), cx).await
}

#[node]
async fn lap(laps: &mut u32, log: &Log, cx: &Ctx) -> Result<(), StepError> {
    *laps += 1;
    record(log, format!("lap {laps}"), cx).await?;
    if *laps == 2 {
        cx.question::<String>("lap", "Go on?").await?;
    }
    Ok(())
}

#[node]
async fn sign(stamped: &str, cx: &Ctx) -> Result<String, StepError> {
    let by =
        if stamped.ends_with('b') { cx.question("sign", "Who?").await? } else { "us".to_owned() };
    Ok(format!("{stamped} by {by}"))
}

#[subtree]
fn label(item: &str, log: &Log) -> String {
    tree! { let stamped: String;
        sequence { stamp(text: item, log) -> stamped, sign(stamped) -> return }
    }
}

/// Pays a fee.
#[tool(approval)]
fn pay(number: u32, #[bind] log: &Log) -> String {
    log.lock().unwrap().push(format!("pay {number}"));
    format!("paid {number}")
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

async fn attach(store: &Sqlite, run: &str, clock: &ManualClock, log: &Log) -> Runner<Voyage> {
    attach_with(React::AsReleased, store, run, clock, log).await
}

#[derive(Clone, Copy)]
enum React {
    AsReleased,
    Reshaped,
}

#[node]
fn look_at(chat: &Chat) -> bool {
    !chat.messages().is_empty()
}

/// What a later release might make of `react`: it has a guard, other decorators and more nodes.
#[subtree(name = "react")]
fn reshaped_react(chat: &mut Chat, prompt: &str, agent: &Agent) -> String {
    tree! {
        sequence {
            begin_turn(&mut chat, prompt),
            reactive_sequence {
                look_at(chat),
                #[id("turn")]
                loop_until_success(u64::MAX) {
                    retry(1) {
                        sequence {
                            #[id("before_call")]
                            look_at(chat),
                            retry(2) { call_model(&mut chat, agent) },
                            sequence { run_tools(&mut chat, agent), #[id("after_tools")] look_at(chat) },
                            take_answer(&mut chat, agent) -> return,
                        }
                    }
                },
            },
        }
    }
}

async fn attach_with(
    form: React,
    store: &Sqlite,
    run: &str,
    clock: &ManualClock,
    log: &Log,
) -> Runner<Voyage> {
    let agent = Agent::new(caller("pay", 2)).tools(tools![pay(log = log.clone())]);
    let react = match form {
        React::AsReleased => tree! { <Voyage> react(&mut chat, prompt = "Pay the fees.", agent = agent) -> answer }.boxed(),
        React::Reshaped => tree! { <Voyage> reshaped_react(&mut chat, prompt = "Pay the fees.", agent = agent) -> answer }.boxed(),
    };
    let tree = tree! { <Voyage>
        parallel {
            stamp(text = "booking", log = log.clone()) -> booking,
            repeat(3) { lap(&mut laps, log = log.clone()) },
            for_each(item in crates, limit = 1) { label(item, log = log.clone()) } -> labels,
            match route {
                Route::Sea => wait(duration = seconds(60)),
                Route::Air => check(|_| false),
            },
            invert { timeout(seconds(100)) { wait_forever() } },
            invert { deadline(seconds(200)) { wait_forever() } },
            splice(react),
        }
    };
    let voyage = Voyage { crates: ["a", "b", "c"].map(String::from).into(), ..Voyage::default() };
    Runner::new(tree, voyage).clock(clock.clone()).attach(store.clone(), run).await.unwrap()
}

/// Ticks until all is still and stored. `run` would not return while a `wait` is pending.
async fn settle(runner: &mut Runner<Voyage>, store: &Sqlite) {
    for _ in 0..100 {
        runner.tick();
        // It queues behind any commit.
        store.runs().await.unwrap();
    }
}

/// Lets every timer end and answers every request. Gives the time from each timer to the next.
async fn finish(runner: &mut Runner<Voyage>, store: &Sqlite, clock: &ManualClock) -> Vec<Duration> {
    let mut naps = Vec::new();
    settle(runner, store).await;
    while let Some(nap) = runner.next_timer() {
        naps.push(nap);
        clock.advance(nap);
        settle(runner, store).await;
    }
    while let Outcome::Suspended(requests) = runner.run().await.unwrap() {
        let answer = match requests[0].kind() {
            RequestKind::Approval => Answer::Approve,
            _ => Answer::Value("Ada".into()),
        };
        runner.resolve(requests[0].id(), answer).await.unwrap();
    }
    naps
}

/// Two runs are left halfway: one in its `wait`, and one past it, which lets it suspend.
async fn write(path: &Path) {
    let (store, log) = (Sqlite::open(path).await.unwrap(), Log::default());
    let clock = ManualClock::new();
    finish(&mut attach(&store, "finished", &clock, &log).await, &store, &clock).await;

    let mut failed = attach(&store, "failed", &clock, &log).await;
    failed.state_mut().route = Route::Air;
    failure_of(&mut failed).await;

    for (run, age) in [("waiting", 30), ("suspended", 70)] {
        let clock = ManualClock::new();
        let mut runner = attach(&store, run, &clock, &log).await;
        settle(&mut runner, &store).await;
        let fee = runner.requests().into_iter().find(|request| request.name() == "pay").unwrap();
        clock.advance(seconds(age));
        // The arm that was chosen must outlast this.
        runner.state_mut().route = Route::Air;
        runner.resolve(fee.id(), Answer::Approve).await.unwrap();
        settle(&mut runner, &store).await;
    }
}

async fn assert_carries_on(form: React, path: &Path) {
    let (store, clock, log) =
        (Sqlite::open(path).await.unwrap(), ManualClock::new(), Log::default());
    let statuses = Vec::from_iter(store.runs().await.unwrap().iter().map(|run| run.status));
    assert_eq!(
        statuses,
        [RunStatus::Failed, RunStatus::Succeeded, RunStatus::Suspended, RunStatus::Running]
    );
    let failure = failure_of(&mut attach(&store, "failed", &clock, &log).await).await;
    assert!(failure.path().contains("check"), "{failure}");
    succeed(&mut attach(&store, "finished", &clock, &log).await).await;

    assert!(log.lock().unwrap().is_empty());

    // The wait ends at 60, the deadline at 200, and the timeout at 120, after 20 of downtime.
    assert_resumes(form, &store, "waiting", 50, &[10, 60, 80].map(seconds)).await;
    assert_resumes(form, &store, "suspended", 90, &[30, 80].map(seconds)).await;
}

async fn assert_resumes(form: React, store: &Sqlite, run: &str, age: u64, naps: &[Duration]) {
    let (clock, log) = (ManualClock::new(), Log::default());
    clock.advance(seconds(age));
    let requests = store.requests(run).await.unwrap();
    let mut runner = attach_with(form, store, run, &clock, &log).await;
    settle(&mut runner, store).await;
    assert_eq!((requests.len(), &runner.requests()), (3, &requests));
    assert!(log.lock().unwrap().is_empty());
    assert_eq!(finish(&mut runner, store, &clock).await, naps);
    succeed(&mut runner).await;

    let (voyage, mut effects) = (runner.state(), log.lock().unwrap().clone());
    effects.sort();
    assert_eq!(effects, ["lap 3", "pay 1", "stamp c"]);
    assert_eq!(
        voyage.labels.clone().unwrap(),
        ["stamp a by us", "stamp b by Ada", "stamp c by us"]
    );
    assert_eq!((voyage.booking.as_deref(), voyage.laps), (Some("stamp booking"), 3));
    assert_eq!(tool_results(&voyage.chat), ["paid 0", "paid 1"]);
    assert_eq!(voyage.answer.as_deref(), Some("done"));
}

#[tokio::test]
async fn format_1_still_resumes_even_if_react_is_reshaped() {
    for form in [React::AsReleased, React::Reshaped] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("runs.db");
        // Not `copy`, which would keep a read-only checkout's permissions.
        std::fs::write(&path, std::fs::read(FIXTURE).unwrap()).unwrap();
        assert_carries_on(form, &path).await;
    }
}

#[tokio::test]
async fn the_present_format_resumes_alike() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("runs.db");
    write(&path).await;
    assert_carries_on(React::AsReleased, &path).await;
}

/// The dump has a run that waits in a queue with one effect done and one to be approved, and a record.
#[cfg(target_os = "linux")]
#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn postgres_schema_1_still_resumes() {
    const DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/stored/v1/postgres.sql");
    let mut schema = crate::support::postgres::Schema::fresh();
    schema.name = "stored_v1".into();
    let runner = |log: &Log| {
        let tree = tree! { <Voyage>
            sequence {
                stamp(text = "booking", log = log.clone()) -> booking,
                pay(number = 1, log = log.clone()) -> answer,
            }
        };
        Runner::new(tree, Voyage::default())
    };
    schema.server.run_file(DUMP);

    let (store, log) = (schema.connect().await, Log::default());
    assert_eq!(store.records("k").await.unwrap(), [("key".into(), b"value".into())]);
    let [request] = store.requests("run").await.unwrap().try_into().unwrap();
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    assert_eq!(store.claim(&["queue".into()], 9, 9).await.unwrap().len(), 1);
    store.flush().await;
    let mut runner = runner(&log).attach(store, "run").await.unwrap();
    succeed(&mut runner).await;
    assert_eq!(*log.lock().unwrap(), ["pay 1"]);
    assert_eq!(runner.state().booking.as_deref(), Some("stamp booking"));
}

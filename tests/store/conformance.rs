//! One suite, run on every store.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jianmu::prelude::*;
use jianmu::store::{Claim, Memory, Release, RunStatus, Sqlite, StoreError, Swap};
use jianmu::{AnswerError, RequestKind, RunError, StepError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;

use super::suspend;
use crate::agent::succeed;
#[cfg(target_os = "linux")]
use crate::support::postgres::Schema;

/// An empty place for runs.
trait Site {
    /// A connection of its own, as another process would have.
    async fn open(&self) -> Arc<dyn Store>;

    /// Takes the one held run from its owner, who is not told.
    fn revoke(&self, run: &str);
}

impl Site for Memory {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(self.clone())
    }

    fn revoke(&self, run: &str) {
        Memory::revoke(self, run);
    }
}

pub struct SqliteFile(pub tempfile::TempDir);

impl Default for SqliteFile {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Site for SqliteFile {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(Sqlite::open(self.0.path().join("runs.db")).await.unwrap())
    }

    fn revoke(&self, _: &str) {
        let files = self.0.path().join("runs.db-holds").read_dir().unwrap();
        let marker = files.map(|file| file.unwrap().path()).find(|path| path.extension().is_some());
        std::fs::remove_file(marker.unwrap()).unwrap();
    }
}

#[cfg(target_os = "linux")]
impl Site for Schema {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(self.connect().await)
    }

    fn revoke(&self, _: &str) {
        self.sql("UPDATE runs SET owner = NULL");
    }
}

macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        suite!(memory: Memory::new(), all() => $($test)*);
        suite!(sqlite: SqliteFile::default(), all() => $($test)*);
        #[cfg(target_os = "linux")]
        suite!(postgres: Schema::fresh(), has_postgres => $($test)*);
    };
    ($module:ident: $site:expr, $can_run:meta => $($test:ident)*) => {
        mod $module {
            use super::*;

            $(#[tokio::test]
            #[cfg_attr(not($can_run), ignore = "needs PostgreSQL")]
            async fn $test() {
                super::$test($site).await;
            })*
        }
    };
}

suite![
    a_run_has_one_owner_and_is_free_once_that_is_dropped,
    a_stale_owner_cannot_commit_and_its_effect_is_unknown,
    a_revoked_owner_begins_no_effect,
    runs_history_and_requests_are_listed,
    a_request_takes_one_answer_of_its_kind,
    a_withdrawn_request_takes_no_answer,
    the_state_is_read_at_any_step,
    a_fork_from_before_an_answer_asks_afresh,
    a_fork_needs_a_free_id_and_a_step,
    pruning_forgets_history_and_keeps_the_run,
    only_a_free_run_is_deleted,
    ids_and_state_hold_any_text,
    records_are_found_by_any_prefix_in_the_order_of_their_keys,
    records_are_swapped_all_or_not_at_all,
    concurrent_swaps_lose_no_increment,
    long_names_are_told_apart,
    claims_take_free_runs_of_their_queues_longest_due_first,
    concurrent_claims_share_no_run,
    a_released_run_is_due_when_it_was_told_to_be,
    an_answer_makes_a_run_due,
    crashes_are_counted_until_a_step_or_a_clean_release,
    a_run_is_set_aside_until_it_is_enqueued_again,
];

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    note: String,
    paid: u32,
    size: Option<u32>,
}

/// The world outside: the key of each payment.
#[derive(Clone, Default)]
struct Bank {
    keys: Arc<Mutex<Vec<String>>>,
    /// If there is one, a payment lasts until it is notified.
    gate: Option<Arc<Notify>>,
}

impl Bank {
    fn keys(&self) -> Vec<String> {
        self.keys.lock().unwrap().clone()
    }
}

#[node]
async fn pay(paid: &mut u32, bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
    let payment = |key| async move {
        bank.keys.lock().unwrap().push(key);
        if let Some(gate) = &bank.gate {
            gate.notified().await;
        }
        Ok::<_, std::io::Error>(1)
    };
    *paid += cx.step::<_, _, u32, _>("pay", payment).await?;
    Ok(())
}

#[node]
async fn ask_size(cx: &Ctx) -> Result<u32, StepError> {
    cx.question("size", "Which size?").await
}

fn order(bank: &Bank) -> Runner<Order> {
    let tree = tree! { <Order>
        sequence {
            repeat(3) { pay(&mut paid, bank = bank.clone()) },
            ask_size() -> size,
            pay(&mut paid, bank = bank.clone()),
        }
    };
    Runner::new(tree, Order::default())
}

async fn attach(site: &impl Site, run: &str, bank: &Bank) -> Runner<Order> {
    order(bank).attach(site.open().await, run).await.unwrap()
}

/// Takes a run as far as its question, and gives the request's id.
async fn start(site: &impl Site, run: &str, bank: &Bank) -> String {
    suspend(&mut attach(site, run, bank).await).await[0].id().to_owned()
}

async fn finish(site: &impl Site, run: &str, bank: &Bank, request: &str, size: u32) {
    site.open().await.resolve(run, request, Answer::Value(size.into())).await.unwrap();
    let mut runner = attach(site, run, bank).await;
    succeed(&mut runner).await;
    assert_eq!((runner.state().paid, runner.state().size), (4, Some(size)));
}

async fn steps(store: &impl Store, run: &str) -> Vec<u64> {
    store.history(run).await.unwrap().into_iter().map(|step| step.number).collect()
}

async fn a_run_has_one_owner_and_is_free_once_that_is_dropped(site: impl Site) {
    let (here, there, bank) = (site.open().await, site.open().await, Bank::default());
    for owning in [&here, &there, &there] {
        let _owner = order(&bank).attach(owning.clone(), "a").await.unwrap();
        for store in [&here, &there] {
            let refusal = order(&bank).attach(store.clone(), "a").await.err();
            assert!(matches!(&refusal, Some(StoreError::Held(run)) if run == "a"), "{refusal:?}");
            assert!(store.hold("b").await.is_ok());
        }
    }
}

async fn a_stale_owner_cannot_commit_and_its_effect_is_unknown(site: impl Site) {
    let gate = Arc::new(Notify::new());
    let bank = Bank { gate: Some(gate.clone()), ..Bank::default() };
    let mut stale = attach(&site, "a", &bank).await;
    while bank.keys().is_empty() {
        assert_eq!(stale.tick(), Status::Running);
        tokio::task::yield_now().await;
    }
    site.revoke("a");
    let mut next = attach(&site, "a", &bank).await;
    gate.notify_one();
    let outcome = stale.run().await;
    assert!(matches!(outcome, Err(RunError::Store(StoreError::Lost(_)))), "{outcome:?}");
    drop(stale);

    let requests = suspend(&mut next).await;
    assert_eq!(requests[0].kind(), RequestKind::UnknownOutcome);
    assert_eq!(bank.keys(), [requests[0].idempotency_key()]);
    assert!(matches!(site.open().await.hold("a").await, Err(StoreError::Held(_))));
}

async fn a_revoked_owner_begins_no_effect(site: impl Site) {
    let bank = Bank::default();
    let mut stale = attach(&site, "a", &bank).await;
    site.revoke("a");
    let _next = attach(&site, "a", &bank).await;
    assert!(matches!(stale.run().await, Err(RunError::Store(StoreError::Lost(_)))));
    assert_eq!((bank.keys().len(), steps(&site.open().await, "a").await), (0, vec![1]));
}

async fn runs_history_and_requests_are_listed(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let waiting = suspend(&mut attach(&site, "waiting", &bank).await).await;
    finish(&site, "done", &bank, &start(&site, "done", &bank).await, 1).await;
    drop(attach(&site, "new", &bank).await);
    let _hold = store.hold("never committed").await.unwrap();

    let runs = store.runs().await.unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| (&*run.id, run.status))),
        [
            ("done", RunStatus::Succeeded),
            ("new", RunStatus::Running),
            ("waiting", RunStatus::Suspended)
        ]
    );
    for run in runs {
        assert_eq!(steps(&store, &run.id).await, Vec::from_iter(1..=run.step));
    }
    assert_eq!(store.requests("waiting").await.unwrap(), waiting);
    for run in ["done", "new", "absent"] {
        assert_eq!(store.requests(run).await.unwrap(), []);
    }
    assert!(steps(&store, "absent").await.is_empty());
}

async fn refusal(store: &impl Store, run: &str, request: &str, answer: Answer) -> AnswerError {
    match store.resolve(run, request, answer).await {
        Err(StoreError::Answer(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

async fn a_request_takes_one_answer_of_its_kind(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let mut owner = attach(&site, "a", &bank).await;
    let id = suspend(&mut owner).await[0].id().to_owned();
    let size = |size: u32| Answer::Value(size.into());
    assert!(matches!(
        refusal(&store, "a", &id, Answer::Approve).await,
        AnswerError::Unsuitable { .. }
    ));
    assert_eq!(refusal(&store, "b", &id, size(7)).await, AnswerError::NotOpen(id.clone()));
    assert_eq!(refusal(&store, "a", "x", size(7)).await, AnswerError::NotOpen("x".into()));

    store.resolve("a", &id, size(7)).await.unwrap();
    // Before the owner has acted on it, and after.
    for _ in 0..2 {
        store.resolve("a", &id, size(7)).await.unwrap();
        assert_eq!(
            refusal(&store, "a", &id, size(8)).await,
            AnswerError::AlreadyAnswered(id.clone())
        );
        assert_eq!(store.requests("a").await.unwrap(), []);
        succeed(&mut owner).await;
    }
    assert_eq!((owner.state().size, bank.keys().len()), (Some(7), 4));
}

async fn a_withdrawn_request_takes_no_answer(site: impl Site) {
    let store = site.open().await;
    let mut owner = attach(&site, "a", &Bank::default()).await;
    let id = suspend(&mut owner).await[0].id().to_owned();
    owner.handle().cancel();
    assert!(matches!(owner.run().await, Ok(Outcome::Cancelled)));
    assert_eq!(store.requests("a").await.unwrap(), []);
    assert_eq!(refusal(&store, "a", &id, Answer::Value(7.into())).await, AnswerError::NotOpen(id));
    assert_eq!(store.runs().await.unwrap()[0].status, RunStatus::Cancelled);
}

async fn the_state_is_read_at_any_step(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    finish(&site, "a", &bank, &start(&site, "a", &bank).await, 7).await;
    let (steps, mut paid) = (steps(&store, "a").await, Vec::new());
    for step in &steps {
        paid.push(store.state_at("a", Some(*step)).await.unwrap()["paid"].clone());
    }
    paid.dedup();
    assert_eq!(paid, [0, 1, 2, 3, 4]);
    assert_eq!(store.state_at("a", None).await.unwrap(), json!({"note": "", "paid": 4, "size": 7}));
    let beyond = steps.len() as u64 + 1;
    for (run, step) in [("b", None), ("a", Some(0)), ("a", Some(beyond)), ("a", Some(u64::MAX))] {
        assert!(
            matches!(store.state_at(run, step).await, Err(StoreError::NotFound(_))),
            "{step:?}"
        );
    }
}

async fn a_fork_from_before_an_answer_asks_afresh(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let request = start(&site, "a", &bank).await;
    let step = store.runs().await.unwrap()[0].step;
    finish(&site, "a", &bank, &request, 7).await;

    store.fork("a", step, "b").await.unwrap();
    let listed = store.requests("b").await.unwrap();
    assert_eq!(suspend(&mut attach(&site, "b", &bank).await).await, listed);
    finish(&site, "b", &bank, listed[0].id(), 8).await;
    let keys = bank.keys();
    assert!(keys.len() == 5 && keys[3] != keys[4], "{keys:?}");
    assert_eq!(store.state_at("a", None).await.unwrap()["size"], 7);
}

async fn a_fork_needs_a_free_id_and_a_step(site: impl Site) {
    let store = site.open().await;
    start(&site, "a", &Bank::default()).await;
    let runs = store.runs().await.unwrap();
    assert!(matches!(store.fork("a", 1, "a").await, Err(StoreError::Exists(_))));
    assert!(matches!(store.fork("a", 999, "b").await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.fork("c", 1, "b").await, Err(StoreError::NotFound(_))));
    // No runner could attach to it.
    assert!(matches!(store.fork("a", 1, "").await, Err(StoreError::Value(_))));
    assert_eq!(store.runs().await.unwrap(), runs);
}

async fn pruning_forgets_history_and_keeps_the_run(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    start(&site, "other", &Bank::default()).await;
    let mut owner = attach(&site, "a", &bank).await;
    let request = suspend(&mut owner).await.remove(0);
    let (before, other) = (steps(&store, "a").await, steps(&store, "other").await);
    for from in [2, before.len() - 1] {
        let state = store.state_at("a", Some(before[from])).await.unwrap();
        store.prune("a", before[from]).await.unwrap();
        assert_eq!(steps(&store, "a").await, before[from..]);
        assert_eq!(store.state_at("a", Some(before[from])).await.unwrap(), state);
    }
    assert!(matches!(store.prune("a", 1).await, Err(StoreError::NotFound(_))));
    assert_eq!(steps(&store, "other").await, other);

    store.resolve("a", request.id(), Answer::Value(7.into())).await.unwrap();
    succeed(&mut owner).await;
    drop(owner);
    finish(&site, "a", &bank, request.id(), 7).await;
    assert_eq!(bank.keys().len(), 4);
}

async fn only_a_free_run_is_deleted(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let (request, kept) = (start(&site, "a", &bank).await, start(&site, "b", &bank).await);
    let owner = attach(&site, "a", &bank).await;
    assert!(matches!(store.delete("a").await, Err(StoreError::Held(_))));
    drop(owner);
    for _ in 0..2 {
        store.delete("a").await.unwrap();
    }
    assert_eq!(store.runs().await.unwrap().len(), 1);
    assert!(steps(&store, "a").await.is_empty());
    assert_eq!(attach(&site, "a", &bank).await.state().paid, 0);
    assert_eq!(store.requests("a").await.unwrap(), []);
    assert!(matches!(
        refusal(&store, "a", &request, Answer::Value(7.into())).await,
        AnswerError::NotOpen(_)
    ));
    finish(&site, "b", &bank, &kept, 7).await;
}

async fn ids_and_state_hold_any_text(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let mut texts =
        ["it's \"so\"; --", "a", "A", "a\0b", "a\0c", "建木 🌳", "../%_\\\n", "1", "01"];
    for text in texts {
        let mut runner = attach(&site, text, &bank).await;
        runner.state_mut().note = text.into();
        let request = suspend(&mut runner).await.remove(0);
        drop(runner);
        store.resolve(text, request.id(), Answer::Deny(text.into())).await.unwrap();
        let mut runner = attach(&site, text, &bank).await;
        assert_eq!(runner.state().note, text);
        assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
        assert_eq!(store.state_at(text, None).await.unwrap()["note"], text);
    }
    texts.sort();
    assert_eq!(Vec::from_iter(store.runs().await.unwrap().into_iter().map(|run| run.id)), texts);
}

fn swap(key: &str, expected: Option<&str>, new: Option<&str>) -> Swap {
    Swap::new(key, expected.map(Vec::from), new.map(Vec::from))
}

/// Each record as `key=value`.
async fn records(store: &impl Store, prefix: &str) -> Vec<String> {
    let records = store.records(prefix).await.unwrap().into_iter();
    records.map(|(key, value)| format!("{key}={}", String::from_utf8(value).unwrap())).collect()
}

async fn records_are_found_by_any_prefix_in_the_order_of_their_keys(site: impl Site) {
    let mut keys = [
        "a/b",
        "a",
        "A",
        "ab",
        "a/",
        "a0",
        "a%",
        "a_",
        "a*",
        "a\0",
        "a\0b",
        "a\u{10ffff}z",
        "it's \"so\"; --",
        "建木 🌳",
        "建",
        "\\",
        "1",
        "01",
        "",
    ];
    // A value is bytes, and need not be text.
    let record = |key: &str| (key.to_owned(), [key.as_bytes(), &[0, 0xff]].concat());
    let swaps = keys.map(|key| Swap::new(key, None, Some(record(key).1)));
    assert!(site.open().await.swap_records(swaps.into()).await.unwrap());
    keys.sort();
    let store = site.open().await;
    for prefix in keys.into_iter().chain(["%", "_", "it", "a/bc"]) {
        let expected = keys.into_iter().filter(|key| key.starts_with(prefix)).map(record);
        assert_eq!(store.records(prefix).await.unwrap(), Vec::from_iter(expected), "{prefix:?}");
    }
    assert_eq!(store.runs().await.unwrap(), []);
}

async fn records_are_swapped_all_or_not_at_all(site: impl Site) {
    let store = site.open().await;
    let first =
        vec![swap("a", None, Some("1")), swap("b", None, Some("2")), swap("e", None, Some(""))];
    assert!(store.swap_records(first).await.unwrap() && store.swap_records(vec![]).await.unwrap());
    let with = |last| {
        vec![
            swap("a", Some("1"), Some("3")),
            swap("b", Some("2"), None),
            swap("c", None, Some("4")),
            last,
        ]
    };
    // An empty record is not the same as none.
    for (key, expected) in [("e", None), ("e", Some("x")), ("absent", Some(""))] {
        assert!(!store.swap_records(with(swap(key, expected, Some("5")))).await.unwrap());
        assert_eq!(records(&store, "").await, ["a=1", "b=2", "e="]);
    }
    assert!(store.swap_records(with(swap("absent", None, None))).await.unwrap());
    assert_eq!(records(&site.open().await, "").await, ["a=3", "c=4", "e="]);
}

async fn concurrent_swaps_lose_no_increment(site: impl Site) {
    let count = async |store: Arc<dyn Store>| {
        let mut added = 0;
        while added < 25 {
            let old = store.records("count").await.unwrap().pop().map(|(_, value)| value);
            let new = vec![old.as_ref().map_or(0, |value| value[0]) + 1];
            // Lets the others read the same value.
            tokio::task::yield_now().await;
            let swap = Swap::new("count", old, Some(new));
            added += u32::from(store.swap_records(vec![swap]).await.unwrap());
        }
    };
    let (here, there) = (site.open().await, site.open().await);
    tokio::join!(count(here.clone()), count(here.clone()), count(there.clone()), count(there));
    assert_eq!(here.records("").await.unwrap(), [("count".to_owned(), vec![100])]);
}

/// Claims from the queue `q`.
async fn claim(store: &impl Store, limit: usize, max_crashes: u32) -> Vec<Claim> {
    store.claim(&["q".into()], limit, max_crashes).await.unwrap()
}

async fn is_idle(store: &impl Store) -> bool {
    claim(store, 9, u32::MAX).await.is_empty()
}

/// Waits for a run, as a worker does.
async fn next(store: &impl Store) -> Claim {
    let (start, mut seen) = (Instant::now(), 0);
    loop {
        if let Some(claim) = claim(store, 1, u32::MAX).await.pop() {
            return claim;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "no run became due");
        seen = store.wait_for_work(seen).await;
    }
}

fn ids(claims: &[Claim]) -> Vec<&str> {
    claims.iter().map(|claim| &*claim.run).collect()
}

async fn long_names_are_told_apart(site: impl Site) {
    let store = site.open().await;
    // Too varied to be compressed into an index entry.
    let stem = String::from_iter(
        (1..1000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
    );
    let [a, b] = ["a", "b"].map(|end| format!("{stem}{end}"));
    let swaps = vec![swap(&b, None, Some("2")), swap(&a, None, Some("1"))];
    assert!(store.swap_records(swaps).await.unwrap());
    assert_eq!(records(&store, &stem).await, [format!("{a}=1"), format!("{b}=2")]);
    assert_eq!(records(&store, &b).await.len(), 1);
    for name in [&a, &b] {
        store.enqueue(name, name).await.unwrap();
    }
    assert_eq!(ids(&store.claim(std::slice::from_ref(&b), 9, 0).await.unwrap()), [&b]);
}

async fn claims_take_free_runs_of_their_queues_longest_due_first(site: impl Site) {
    let (store, odd) = (site.open().await, "it's\0\"odd\"");
    let runs = [("held", "q"), ("c", "q"), (odd, odd), ("a", "q"), ("other", "r"), ("c", "r")];
    for (run, queue) in runs {
        store.enqueue(run, queue).await.unwrap();
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    let _held = store.hold("held").await.unwrap();
    assert!(claim(&store, 0, 0).await.is_empty());
    let first = store.claim(&[odd.into(), "q".into(), "q".into()], 2, 0).await.unwrap();
    assert_eq!(ids(&first), ["c", odd]);
    assert_eq!((&*first[0].queue, &*first[1].queue, first[0].crashes), ("q", odd, 0));
    assert!(matches!(store.hold("c").await, Err(StoreError::Held(_))));
    assert_eq!(ids(&claim(&site.open().await, usize::MAX, 0).await), ["a"]);
    assert_eq!(store.run("c").await.unwrap(), None);
}

async fn concurrent_claims_share_no_run(site: impl Site) {
    let (here, there) = (site.open().await, site.open().await);
    let runs = Vec::from_iter((10..50).map(|run| run.to_string()));
    for run in &runs {
        here.enqueue(run, "q").await.unwrap();
    }
    let take = async |store: &Arc<dyn Store>| {
        let mut taken = Vec::new();
        while let batch @ [_, ..] = &mut *claim(store, 3, 9).await {
            for claim in batch {
                claim.hold.release(Release::Done).await.unwrap();
                taken.push(claim.run.clone());
            }
        }
        taken
    };
    let mut taken = <[_; 3]>::from(tokio::join!(take(&here), take(&here), take(&there))).concat();
    taken.sort();
    assert_eq!(taken, runs);
}

async fn a_released_run_is_due_when_it_was_told_to_be(site: impl Site) {
    let store = site.open().await;
    for (run, pause) in [("never", None), ("late", Some(Duration::MAX))] {
        store.enqueue(run, "q").await.unwrap();
        next(&store).await.hold.release(Release::Wait(pause)).await.unwrap();
        store.enqueue(run, "q").await.unwrap();
        assert!(is_idle(&store).await);
    }
    store.enqueue("a", "q").await.unwrap();
    let (first, start) = (next(&store).await, Instant::now());
    first.hold.release(Release::Wait(Some(Duration::from_millis(200)))).await.unwrap();
    let second = next(&store).await;
    assert!(start.elapsed() >= Duration::from_millis(199));
    assert_eq!((&*second.run, second.crashes), ("a", 0));

    assert!(matches!(first.hold.release(Release::Done).await, Err(StoreError::Lost(_))));
    drop(first);
    assert!(matches!(store.hold("a").await, Err(StoreError::Held(_))));
    second.hold.release(Release::Done).await.unwrap();
    assert!(is_idle(&store).await);
    store.enqueue("a", "q").await.unwrap();
    assert_eq!(ids(&claim(&store, 9, 0).await), ["a"]);
}

async fn an_answer_makes_a_run_due(site: impl Site) {
    let store = site.open().await;
    for (run, comes_first) in [("a", false), ("b", true)] {
        let request = start(&site, run, &Bank::default()).await;
        let answer = async || store.resolve(run, &request, Answer::Value(7.into())).await.unwrap();
        store.enqueue(run, "q").await.unwrap();
        let claimed = next(&store).await;
        if comes_first {
            answer().await;
        }
        claimed.hold.release(Release::Wait(None)).await.unwrap();
        if !comes_first {
            assert!(is_idle(&store).await);
            answer().await;
        }
        let woken = claim(&store, 9, 0).await;
        assert_eq!(ids(&woken), [run]);
        assert_eq!(woken[0].hold.answers().await.unwrap(), [(request, Answer::Value(7.into()))]);
        woken[0].hold.release(Release::Wait(None)).await.unwrap();
        assert!(is_idle(&store).await);
    }
}

async fn crashes_are_counted_until_a_step_or_a_clean_release(site: impl Site) {
    let store = site.open().await;
    let crash = || Release::Crashed { reason: "it\0broke".into(), after: Duration::ZERO };
    store.enqueue("a", "q").await.unwrap();
    drop(next(&store).await);
    for (crashes, reason) in [(1, None), (2, Some("it\0broke"))] {
        let claimed = next(&store).await;
        assert_eq!((claimed.crashes, claimed.reason.as_deref()), (crashes, reason));
        claimed.hold.release(crash()).await.unwrap();
    }
    assert!(claim(&store, 9, 2).await.is_empty());
    claim(&store, 9, 3).await[0].hold.release(crash()).await.unwrap();

    start(&site, "a", &Bank::default()).await;
    let claimed = next(&store).await;
    assert_eq!(claimed.crashes, 1);
    claimed.hold.release(Release::Wait(Some(Duration::ZERO))).await.unwrap();
    let claimed = next(&store).await;
    assert_eq!((claimed.crashes, claimed.reason), (0, None));
}

async fn a_run_is_set_aside_until_it_is_enqueued_again(site: impl Site) {
    let store = site.open().await;
    let request = start(&site, "a", &Bank::default()).await;
    let info = async || store.run("a").await.unwrap().unwrap();
    store.enqueue("a", "q").await.unwrap();
    next(&store).await.hold.release(Release::SetAside("why".into())).await.unwrap();
    let answered = store.resolve("a", &request, Answer::Value(7.into())).await;
    assert!(matches!(answered, Err(StoreError::Stuck { reason, .. }) if reason == "why"));
    store.hold("a").await.unwrap().release(Release::Wait(Some(Duration::ZERO))).await.unwrap();
    assert!(is_idle(&store).await);
    assert_eq!(info().await.set_aside.as_deref(), Some("why"));
    assert_eq!(store.runs().await.unwrap(), [info().await]);

    store.enqueue("a", "q").await.unwrap();
    let claimed = next(&store).await;
    assert_eq!((claimed.crashes, claimed.reason, info().await.set_aside), (0, None, None));
}

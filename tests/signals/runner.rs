//! Signals to a plain runner, alone and among other features.

use std::time::Duration;

use jianmu::nodes::{receive, wait};
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{RunHandle, SignalError};
use serde::{Deserialize, Serialize};

use super::{Add, Order, Packed, Stranger, Withdrawn, order, packed, till};
use crate::durable::{Ledger, settle};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_runner_takes_signals_with_or_without_a_store() {
    for is_stored in [false, true] {
        let make = async |id| {
            if is_stored { order().attach(Memory::new(), id).await.unwrap() } else { order() }
        };
        let mut early = make("early").await;
        early.send(packed("A")).await.unwrap();
        assert!(matches!(early.run().await, Ok(Outcome::Succeeded)));
        assert_eq!(early.state().packed, Some(packed("A")));

        let mut guarded = make("guarded").await;
        assert_eq!(guarded.tick(), Status::Running);
        guarded.send(Withdrawn).await.unwrap();
        assert!(
            matches!(guarded.run().await, Ok(Outcome::Failed(failure)) if failure.message() == "it was withdrawn")
        );
    }
}

#[tokio::test]
async fn a_runner_replies_and_drops_a_second_copy() {
    let mut runner = till();
    let handle = runner.handle();
    let client = async {
        assert!(
            handle.send_once("k", Add(1)).await.unwrap()
                && !handle.send_once("k", Add(50)).await.unwrap()
        );
        let refusal = handle.send(Stranger).await.unwrap_err();
        assert!(
            matches!(refusal, StoreError::Signal(SignalError::NotReceived { .. })),
            "{refusal}"
        );
        let total = handle.request(Add(2)).await.unwrap();
        handle.cancel();
        total
    };
    assert_eq!(tokio::join!(runner.run(), client).1, 3);
}

#[node]
fn note(packed: &Packed, ledger: &Ledger) -> bool {
    ledger.add(&packed.label);
    false
}

#[tokio::test]
async fn a_retry_gets_the_same_signal_unless_it_starts_afresh() {
    let (same, fresh) = (Ledger::default(), Ledger::default());
    let trees = [
        tree! { <Order> retry(2) { sequence { receive() -> packed, note(packed, ledger = same.clone()) } } }.boxed(),
        tree! { <Order> retry(2, afresh) { sequence { receive() -> packed, note(packed, ledger = fresh.clone()) } } }.boxed(),
    ];
    for tree in trees {
        let mut runner = Runner::new(tree, Order::default());
        for label in ["A", "B"] {
            runner.send(packed(label)).await.unwrap();
        }
        assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
    }
    assert_eq!((same.lines().join(""), fresh.lines().join("")), ("AA".into(), "AB".into()));
}

#[subtree]
fn next_parcel(parcel: &mut Option<Packed>) {
    tree! { receive() -> parcel }
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_a_timeout_or_a_race_has_missed_is_kept() {
    let tree = tree! { <Order>
        sequence {
            force_success { timeout(SECOND) { receive() -> packed } },
            wait(duration = 2 * SECOND),
            race { check(|s| s.total == 0), receive() -> packed },
            next_parcel(parcel: &mut packed),
        }
    };
    let mut runner = Runner::new(tree, Order::default());
    let handle = runner.handle();
    let late = async {
        tokio::time::sleep(2 * SECOND).await;
        handle.send(packed("late")).await.unwrap();
    };
    let (outcome, ()) = tokio::join!(tokio::time::timeout(9 * SECOND, runner.run()), late);
    assert!(matches!(outcome, Ok(Ok(Outcome::Succeeded))));
    assert_eq!(runner.state().packed, Some(packed("late")));
}

#[derive(State, Default, Serialize, Deserialize)]
struct Dock {
    #[state(signal = Packed)]
    parcels: Vec<Packed>,
}

#[tokio::test]
async fn a_key_takes_each_signal_once_whichever_commit_fails() {
    let dock = || Runner::new(tree! { <Dock> jianmu::nodes::wait_forever() }, Dock::default());
    for (commit, is_stored) in (2..=5).flat_map(|commit| [(commit, false), (commit, true)]) {
        let store = Memory::new();
        drop(dock().attach(store.clone(), "d").await.unwrap());
        if is_stored {
            store.fail_after_commit(commit)
        } else {
            store.fail_commit(commit)
        }
        let run = RunHandle::new(store.clone(), "d");
        for label in ["A", "B", "C"] {
            run.send(packed(label)).await.unwrap();
            settle(&mut dock().attach(store.clone(), "d").await.unwrap());
        }
        settle(&mut dock().attach(store.clone(), "d").await.unwrap());
        assert_eq!(
            run.state::<Dock>().await.unwrap().parcels,
            ["A", "B", "C"].map(packed),
            "commit {commit}"
        );
        assert_eq!(run.info().await.unwrap().unread, 0);
    }
}

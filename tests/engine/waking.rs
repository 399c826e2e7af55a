//! Waking one item of a `for_each` leaves the others alone, and yet none is forgotten.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Gate {
    opened: Notify,
    polls: AtomicU32,
    is_barred: AtomicBool,
}

#[derive(State)]
struct Gates {
    rows: Vec<Vec<Arc<Gate>>>,
}

fn gates(rows: usize, each: usize) -> Vec<Vec<Arc<Gate>>> {
    (0..rows).map(|_| (0..each).map(|_| Arc::default()).collect()).collect()
}

#[node]
async fn pass(gate: &Arc<Gate>) {
    let mut opened = pin!(gate.opened.notified());
    poll_fn(|task| {
        gate.polls.fetch_add(1, SeqCst);
        opened.as_mut().poll(task)
    })
    .await;
}

#[subtree]
fn pass_all(row: &[Arc<Gate>]) {
    tree! { for_each(gate in row, limit = 100) { pass(gate) } }
}

#[tokio::test(start_paused = true)]
async fn each_of_a_thousand_items_is_polled_to_start_and_to_end() {
    let rows = gates(10, 100);
    let tree = tree! { <Gates> reactive_sequence { check(|_| true), for_each(row in rows, limit = 10) { pass_all(row) } } };
    let mut runner = Runner::new(tree, Gates { rows: rows.clone() });
    let run = tokio::spawn(async move { runner.run().await });
    for gate in rows.iter().flatten().rev() {
        sleep(SECOND).await;
        gate.opened.notify_one();
    }
    assert!(matches!(run.await.unwrap(), Ok(Outcome::Succeeded)));
    assert!(rows.iter().flatten().all(|gate| gate.polls.load(SeqCst) == 2));
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_left_alone_keeps_its_timer_and_its_guard() {
    #[subtree]
    fn guarded(row: &[Arc<Gate>]) {
        tree! { reactive_sequence { check(|s| !s.row[0].is_barred.load(SeqCst)), pass_all(row) } }
    }
    #[subtree]
    fn timed(row: &[Arc<Gate>]) {
        tree! { race { pass_all(row), wait(duration = 10 * SECOND) } }
    }
    let cases = [
        (tree! { <Gates> for_each(row in rows, limit = 2) { guarded(row) } }.boxed(), false, 1),
        (tree! { <Gates> for_each(row in rows, limit = 2) { timed(row) } }.boxed(), true, 10),
    ];
    for (tree, succeeds, seconds) in cases {
        let (rows, start) = (gates(2, 1), Instant::now());
        let mut runner = Runner::new(tree, Gates { rows: rows.clone() });
        let run = tokio::spawn(async move { runner.run().await });
        sleep(SECOND).await;
        rows[0][0].is_barred.store(true, SeqCst);
        rows[1][0].opened.notify_one();
        assert_eq!(matches!(run.await.unwrap(), Ok(Outcome::Succeeded)), succeeds);
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_suspends_only_once_the_items_that_are_left_alone_have_ended() {
    #[node]
    async fn work(row: &[Arc<Gate>], cx: &Ctx) {
        sleep(row.len() as u32 * SECOND).await;
        if row.len() == 1 {
            let _ = cx.question::<bool>("go on", "Go on?").await;
        }
    }
    let rows = [gates(1, 1), gates(1, 2), gates(1, 3)].concat();
    let mut runner = Runner::new(
        tree! { <Gates> for_each(row in rows, limit = 3) { work(row) } },
        Gates { rows },
    );
    let start = Instant::now();
    assert!(matches!(runner.run().await, Ok(Outcome::Suspended(_))));
    assert_eq!(start.elapsed().as_secs(), 3);
}

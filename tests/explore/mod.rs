//! The explorer, and what it finds in the engine.

mod campaign;
mod engine;
mod faults;
pub mod grow;
mod models;
pub mod oracle;
mod searches;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::testing::{Counterexample, Report};
use jianmu::{BoxError, StepError};
use serde::{Deserialize, Serialize};

const SECOND: Duration = Duration::from_secs(1);

/// The outside world: what has been done, each with its idempotency key.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<(String, String)>>>);

impl Bank {
    fn enter(&self, what: &str, key: &str) {
        self.0.lock().unwrap().push((what.to_owned(), key.to_owned()));
    }

    fn count(&self, what: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|(done, _)| done == what).count()
    }

    /// As `count`, for a bank that ignores a repeated key.
    fn count_keys(&self, what: &str) -> usize {
        let entries = self.0.lock().unwrap();
        let keys = entries.iter().filter(|(done, _)| done == what).map(|(_, key)| key);
        std::collections::BTreeSet::from_iter(keys).len()
    }

    /// Does `what` halfway through `time`, so that no test depends on an effect being instant.
    async fn act(&self, what: &str, key: &str, time: Duration) -> Result<String, BoxError> {
        if !time.is_zero() {
            tokio::time::sleep(time / 2).await;
        }
        self.enter(what, key);
        if !time.is_zero() {
            tokio::time::sleep(time / 2).await;
        }
        Ok(format!("receipt for {what}"))
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    is_held: bool,
    customers: Vec<String>,
    receipt: Option<String>,
    receipts: Option<Vec<String>>,
    chat: Chat,
}

/// An at-most-once step that takes `time`.
#[node]
async fn step(bank: &Bank, what: &str, time: Duration, cx: &Ctx) -> Result<String, StepError> {
    cx.step(what, |key| async move { bank.act(what, &key, time).await }).await
}

#[node]
async fn safe_step(bank: &Bank, what: &str, time: Duration, cx: &Ctx) -> Result<String, StepError> {
    cx.step(what, |key| async move { bank.act(what, &key, time).await }).idempotent().await
}

/// Refunds the order.
#[tool(approval)]
async fn refund(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    bank.act("refund", &cx.idempotency_key(), SECOND).await
}

fn runner(tree: impl Node<Order>) -> Runner<Order> {
    Runner::new(
        tree,
        Order { customers: ["ann", "bob"].map(String::from).into(), ..Order::default() },
    )
}

/// The counterexample, whose story must have each of `lines`, in order.
#[track_caller]
fn expect_story(found: Result<Report, Counterexample>, lines: &[&str]) -> Counterexample {
    let found = found.expect_err("the explorer found nothing");
    let story = found.to_string();
    println!("{story}");
    let mut rest = story.as_str();
    for line in lines {
        rest = rest
            .split_once(line)
            .unwrap_or_else(|| panic!("no `{line}` in its place in:\n{story}"))
            .1;
    }
    found
}

#[track_caller]
fn expect_nothing(found: Result<Report, Counterexample>) -> Report {
    let report = found.unwrap();
    println!("{report}");
    assert!(report.is_complete(), "{report}");
    report
}

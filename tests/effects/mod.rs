//! Effects where features meet: under retries, guards, timeouts and loops, and across a crash.

mod attempts;
mod budgets;
mod callers;
mod cancels;
mod error_types;
mod failed_calls;
mod fallback_agents;
mod fatal;
mod handlers;
mod handlers_in_code;
mod identity;
mod interruptions;
mod last_rounds;
mod looped_fallbacks;
mod new_work;
mod other_ways;
mod plain_refunds;
mod private_chats;
mod replaced_chats;
mod replayed_errors;
mod restarted_loops;
mod resumed_ways;
mod shop;
mod side_by_side;
mod spellings;
mod stand_ins;
mod time;
mod undone_calls;
mod unknown;
mod values;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{BoxError, EventKind, Events, Request, RequestKind, StepError};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const NOW: Duration = Duration::ZERO;

/// The outside world: what has been done, each with its idempotency key.
#[derive(Clone, Default)]
pub struct Bank(Arc<Mutex<Vec<(String, String)>>>);

impl Bank {
    /// Acts at once. The first reply takes `delay`, and later ones no time.
    async fn act(&self, what: &str, key: String, delay: Duration) -> Result<String, BoxError> {
        self.0.lock().unwrap().push((what.to_owned(), key));
        if self.done().len() == 1 && !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(format!("receipt for {what}"))
    }

    fn done(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|(what, _)| what.clone()).collect()
    }

    fn keys(&self) -> BTreeSet<String> {
        self.0.lock().unwrap().iter().map(|(_, key)| key.clone()).collect()
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    is_held: bool,
    token: u32,
    customers: Vec<String>,
    receipt: Option<String>,
    receipts: Option<Vec<String>>,
    chat: Chat,
}

#[node]
async fn charge(bank: &Bank, who: &str, delay: Duration, cx: &Ctx) -> Result<String, StepError> {
    cx.step("charge", |key| bank.act(who, key, delay)).await
}

/// Pays.
#[tool]
async fn pay(
    who: &str,
    #[bind] bank: &Bank,
    #[bind] delay: Duration,
    cx: &Ctx,
) -> Result<String, BoxError> {
    bank.act(who, cx.idempotency_key(), delay).await
}

#[node]
async fn confirm(cx: &Ctx) -> Result<(), StepError> {
    cx.question::<bool>("confirm", "Go on?").await.map(drop)
}

#[node]
fn fail() -> Result<(), String> {
    Err("no carrier".into())
}

fn runner(tree: impl Node<Order>) -> Runner<Order> {
    let customers = ["ann", "bob", "ann"].map(String::from).into();
    Runner::new(tree, Order { customers, ..Order::default() })
}

async fn stored(tree: impl Node<Order>, store: &Memory) -> Runner<Order> {
    runner(tree).attach(store.clone(), "run").await.unwrap()
}

/// Runs for `time`, and then drops the runner where it stands.
async fn crash_after(time: Duration, mut runner: Runner<Order>) {
    tokio::time::timeout(time, runner.run()).await.unwrap_err();
}

/// The one request that the run suspends on.
async fn request_of<S: State>(runner: &mut Runner<S>, kind: RequestKind) -> Request {
    let [request] = crate::durable::requests_of(runner).await.try_into().unwrap();
    assert_eq!(request.kind(), kind, "{request}");
    request
}

async fn settle<S: State>(runner: &mut Runner<S>, answer: Answer) -> Request {
    let request = request_of(runner, RequestKind::UnknownOutcome).await;
    runner.resolve(request.id(), answer).await.unwrap();
    request
}

async fn decide<S: State>(runner: &mut Runner<S>, answer: Answer) -> Request {
    let request = request_of(runner, RequestKind::Decision).await;
    runner.resolve(request.id(), answer).await.unwrap();
    request
}

fn happened() -> Answer {
    Answer::Value("found".into())
}

fn count(events: &mut Events, is_wanted: fn(&EventKind) -> bool) -> usize {
    std::iter::from_fn(|| events.try_recv()).filter(|event| is_wanted(event.kind())).count()
}

//! Conditions, keys of a node's own, expressions, children, recovery and undo.

mod allocations;
mod catching;
mod changed_input;
mod children;
mod conditions;
mod counters;
mod deploys;
mod expressions;
mod items;
mod sagas;
mod saving;
mod unclear_counters;

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{Failure, RequestKind, StepError};
use serde::{Deserialize, Serialize};

use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Route {
    #[default]
    Talk,
    Refund {
        order: u32,
        note: Option<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    nick: Option<String>,
}

#[derive(State, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Shop {
    total: u32,
    left: u32,
    is_withdrawn: bool,
    name: String,
    coupon: Option<String>,
    receipt: Option<String>,
    route: Route,
    user: User,
    urls: Vec<String>,
    counts: Option<Vec<usize>>,
    sla: Duration,
}

fn shop() -> Shop {
    Shop {
        name: "Ada".into(),
        urls: ["a", "bb", "ccc"].map(String::from).into(),
        ..Shop::default()
    }
}

fn ledger(cx: &Ctx) -> Ledger {
    Ledger::clone(&cx.extension::<Ledger>().unwrap())
}

#[node]
fn say(what: &str, cx: &Ctx) {
    ledger(cx).add(what);
}

#[node]
fn refuse() -> Result<(), &'static str> {
    Err("no")
}

/// An effect, whose result is its own name.
#[node]
async fn act(what: &str, cx: &Ctx) -> Result<String, StepError> {
    cx.step("act", async |_| {
        ledger(cx).add(what);
        Ok::<_, String>(what.to_owned())
    })
    .await
}

/// Waits for the host.
#[node]
async fn confirm(cx: &Ctx) -> Result<bool, StepError> {
    cx.question("confirm", ()).await
}

fn runner(tree: impl Node<Shop>, shop: Shop) -> (Runner<Shop>, Ledger) {
    let ledger = Ledger::default();
    (Runner::new(tree, shop).extension(ledger.clone()), ledger)
}

/// How a run has ended.
#[derive(Debug)]
struct Ending {
    said: String,
    shop: Shop,
    failure: Option<Failure>,
}

impl Ending {
    fn failure(&self) -> String {
        self.failure.as_ref().expect("a failure").to_string()
    }
}

/// Runs the tree twice, with "yes" for every question: in memory, and in a store, killed after each commit. Both must
/// end alike.
async fn run(tree: impl Fn() -> BoxNode<Shop>, shop: Shop) -> Ending {
    let (mut plain, ledger) = runner(tree(), shop.clone());
    while let Outcome::Suspended(requests) = plain.run().await.unwrap() {
        plain.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
    }
    let ending = Ending {
        said: ledger.lines().join(" "),
        failure: plain.failure(),
        shop: plain.into_state(),
    };
    let killed = run_with_kills(tree, shop).await;
    let outline = |it: &Ending| {
        (it.said.clone(), it.shop.clone(), it.failure.as_ref().map(Failure::to_string))
    };
    assert_eq!(outline(&killed), outline(&ending), "with kills, and without");
    ending
}

async fn run_with_kills(tree: impl Fn() -> BoxNode<Shop>, shop: Shop) -> Ending {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let mut may_kill = true;
    loop {
        let runner = Runner::new(tree(), shop.clone()).extension(ledger.clone());
        let mut runner = runner.attach(store.clone(), "run").await.unwrap();
        let commits = store.commits();
        for tick in 0.. {
            assert!(tick < 1000, "it is stuck at {:?}", runner.running());
            if let Some(request) = runner.requests().first() {
                // An effect here acts and ends in one tick, so one whose end is unknown has not begun to act.
                let has_not_acted = request.kind() == RequestKind::UnknownOutcome;
                may_kill &= !has_not_acted;
                let answer =
                    if has_not_acted { Answer::Approve } else { Answer::Value(true.into()) };
                runner.resolve(request.id(), answer).await.unwrap();
            }
            let said = ledger.lines().len();
            if runner.tick() != Status::Running {
                return Ending {
                    said: ledger.lines().join(" "),
                    failure: runner.failure(),
                    shop: runner.into_state(),
                };
            }
            may_kill |= ledger.lines().len() > said;
            if may_kill && store.commits() > commits {
                break;
            }
            if tick > 8 {
                tokio::time::sleep(runner.next_timer().unwrap_or_default()).await;
            }
        }
    }
}

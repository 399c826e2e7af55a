//! Changing a tree under its stored runs.

mod campaign;
mod carrying;
mod checking;
mod effects;
mod grow;
mod migrations;
mod nodes;
mod rolling;
mod support_chat;
mod world;

use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{RequestKind, StepError};
use serde::{Deserialize, Serialize};

use crate::durable::{Ledger, requests_of};

#[derive(State, Debug, Default, Serialize, Deserialize)]
struct Order {
    is_vip: bool,
    is_withdrawn: bool,
    quote: Option<u32>,
    total: u32,
    parcels: Vec<String>,
    labels: Option<Vec<String>>,
}

/// The ledger of the run that `cx` belongs to.
fn ledger(cx: &Ctx) -> Ledger {
    Ledger::clone(&cx.extension::<Ledger>().unwrap())
}

/// Plain code, which only the tree's progress keeps from running twice.
#[node]
fn note(what: &str, cx: &Ctx) {
    ledger(cx).add(what);
}

#[node]
async fn pay(what: &str, cx: &Ctx) -> Result<(), StepError> {
    cx.step("pay", async |_| {
        ledger(cx).add(what);
        Ok::<_, String>(())
    })
    .await
}

/// Waits for the host, and fails if that says no.
#[node]
async fn confirm(what: &str, cx: &Ctx) -> Result<bool, StepError> {
    cx.question("confirm", what).await
}

#[node]
fn price() -> u32 {
    500
}

#[node]
fn bill(cents: u32, cx: &Ctx) {
    ledger(cx).add(format!("bill {cents}"));
}

/// One run, which outlasts its releases.
#[derive(Default)]
struct Site {
    store: Memory,
    ledger: Ledger,
}

impl Site {
    fn runner(&self, tree: impl Node<Order>) -> Runner<Order> {
        let order = Order { parcels: ["a", "b", "c"].map(String::from).into(), ..Order::default() };
        Runner::new(tree, order).extension(self.ledger.clone())
    }

    async fn attach(&self, runner: Runner<Order>) -> Result<Runner<Order>, StoreError> {
        runner.attach(self.store.clone(), "run").await
    }

    async fn deploy(&self, tree: impl Node<Order>) -> Runner<Order> {
        self.attach(self.runner(tree)).await.unwrap()
    }

    /// A run of `tree` that has had so many questions answered, and waits at the next.
    async fn resting(tree: impl Node<Order>, answers: usize) -> Self {
        let site = Self::default();
        let mut runner = site.deploy(tree).await;
        for _ in 0..answers {
            answer_first(&mut runner, true).await;
        }
        requests_of(&mut runner).await;
        site
    }

    /// Why `tree` is refused. That must leave the run untouched.
    async fn refusal(&self, tree: impl Node<Order>) -> String {
        let before = (self.store.commits(), self.store.requests("run").await.unwrap());
        let error = self.attach(self.runner(tree)).await.map(drop).unwrap_err();
        assert!(matches!(error, StoreError::TreeChanged { .. }), "{error}");
        assert_eq!((self.store.commits(), self.store.requests("run").await.unwrap()), before);
        error.to_string()
    }

    /// Says yes to everything until the run succeeds. Gives all that has happened, with `?` before each question.
    async fn finish(&self, mut runner: Runner<Order>) -> String {
        while let Outcome::Suspended(requests) = runner.run().await.unwrap() {
            self.ledger
                .add(format!("?{}", requests[0].details().as_str().unwrap_or(requests[0].name())));
            answer_first(&mut runner, true).await;
        }
        assert!(runner.failure().is_none(), "{:?}", runner.failure());
        self.ledger.lines().join(" ")
    }

    async fn finish_with(&self, tree: impl Node<Order>) -> String {
        self.finish(self.deploy(tree).await).await
    }
}

async fn answer_first(runner: &mut Runner<Order>, yes: bool) {
    let request = requests_of(runner).await.remove(0);
    let answer = match request.kind() {
        RequestKind::Question => Answer::Value(yes.into()),
        _ => Answer::Approve,
    };
    runner.resolve(request.id(), answer).await.unwrap();
}

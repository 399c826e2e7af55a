//! Effects below a hand-written node that does not pass `describe` or `persist` on.

use std::pin::Pin;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{BoxError, NodeId, NodeInfo, Outline, Progress, StepError, Tick};
use serde::{Deserialize, Serialize};

use super::{Ledger, attached, requests_of};
use crate::agent::{calls_then_reports, failure_of, succeed};

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    tries: u32,
    items: Vec<u32>,
    chat: Chat,
}

#[node]
async fn charge(ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = async |_| {
        ledger.add("charge");
        Ok::<_, BoxError>(())
    };
    cx.step("charge", effect).await
}

#[node]
async fn look(ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = async |_| {
        ledger.add("look");
        Ok::<_, BoxError>(())
    };
    cx.step("look", effect).read_only().await
}

#[node]
async fn charge_unless_first(item: &u32, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    tokio::task::yield_now().await;
    if *item == 0 { Ok(()) } else { charge(ledger, cx).await }
}

/// Refunds the order.
#[tool]
async fn refund(#[bind] ledger: &Ledger) {
    ledger.add("refund");
}

#[node]
async fn confirm(cx: &Ctx) -> Result<bool, StepError> {
    cx.question("ok", "Go on?").await
}

#[node]
fn fail_once(tries: &mut u32) -> bool {
    *tries += 1;
    *tries > 1
}

/// It has only `tick` and `halt`.
struct Bare(BoxNode<Order>);

impl Node<Order> for Bare {
    fn tick(mut self: Pin<&mut Self>, order: &mut Order, tick: &mut Tick<'_>) -> Status {
        Pin::new(&mut self.0).tick(order, tick)
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.0).halt(tick);
    }
}

/// It passes `describe` on, and `persist` only if it `persists`.
struct Described {
    id: NodeId,
    persists: bool,
    child: BoxNode<Order>,
}

impl Node<Order> for Described {
    fn tick(mut self: Pin<&mut Self>, order: &mut Order, tick: &mut Tick<'_>) -> Status {
        Pin::new(&mut self.child).tick(order, tick)
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.child).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("described"), &self.id, |outline| self.child.describe(outline));
    }

    fn persist(mut self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        if self.persists {
            Pin::new(&mut self.child).persist(progress);
        }
    }
}

fn checkout(ledger: &Ledger) -> BoxNode<Order> {
    tree! { <Order> sequence { charge(ledger = ledger.clone()), confirm() } }.boxed()
}

#[tokio::test]
async fn a_stored_run_refuses_an_effect_that_is_not_described() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    for _ in 0..2 {
        let error = attached(Bare(checkout(&ledger)), &store).await.run().await.unwrap_err();
        let error = error.to_string();
        assert!(error.contains("`charge` has not run"), "{error}");
        assert!(error.contains("the hand-written node `Bare`, which does not describe"), "{error}");
        assert!(error.contains("implement `Node::describe` and `Node::persist`"), "{error}");
    }
    assert!(ledger.lines().is_empty() && store.requests("run").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_stored_run_refuses_an_effect_that_is_not_persisted_and_goes_on_once_it_is() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let tree = |persists| {
        let node = Described { id: NodeId::new(), persists, child: checkout(&ledger) };
        tree! { <Order> sequence { splice(node) } }
    };
    let error = attached(tree(false), &store).await.run().await.unwrap_err().to_string();
    assert!(error.contains("`sequence/described/sequence/charge` has not run"), "{error}");
    assert!(error.contains("the hand-written node `sequence/described`, which"), "{error}");
    assert!(error.contains("implement `Node::persist`"), "{error}");
    assert!(ledger.lines().is_empty());

    for _ in 0..2 {
        assert_eq!(requests_of(&mut attached(tree(true), &store).await).await[0].name(), "ok");
    }
    assert_eq!(ledger.lines(), ["charge"]);
}

#[tokio::test]
async fn a_run_with_no_store_fails_fatally_at_an_effect_that_is_not_described() {
    let ledger = Ledger::default();
    let step = || Bare(tree! { <Order> charge(ledger = ledger.clone()) }.boxed());
    let tool = Bare(tree! { <Order> refund(ledger = ledger.clone()) }.boxed());
    let items = Bare(
        tree! { <Order> for_each(item in items) { charge_unless_first(item, ledger = ledger.clone()) } }
            .boxed(),
    );
    let retried = |node: Bare| {
        tree! { <Order> retry(2) { sequence { splice(node), fail_once(&mut tries) } } }.boxed()
    };
    let trees = [
        (retried(step()), "`retry/sequence/Bare`"),
        (retried(tool), "`retry/sequence/Bare`"),
        (retried(items), "`retry/sequence/Bare`"),
        (Bare(retried(step())).boxed(), "`Bare`"),
        (tree! { <Order> shield { splice(step()) } }.boxed(), "`shield/Bare`"),
    ];
    for (tree, node) in trees {
        let failure =
            failure_of(&mut Runner::new(tree, Order { items: vec![0, 1], ..Order::default() }))
                .await;
        assert!(failure.is_fatal() && failure.message().contains(node), "{failure}");
    }
    assert!(ledger.lines().is_empty());
}

#[tokio::test]
async fn what_cannot_be_repeated_by_mistake_is_not_refused() {
    let ledger = Ledger::default();
    let harmless = Bare(tree! { <Order> look(ledger = ledger.clone()) }.boxed());
    succeed(&mut attached(harmless, &Memory::new()).await).await;

    let child = tree! { <Order> charge(ledger = ledger.clone()) }.boxed();
    let node = Described { id: NodeId::new(), persists: false, child };
    let tree = tree! { <Order> retry(2) { sequence { splice(node), fail_once(&mut tries) } } };
    succeed(&mut Runner::new(tree, Order::default())).await;
    assert_eq!(ledger.lines(), ["look", "charge"]);
}

#[tokio::test]
async fn a_models_call_that_is_not_described_is_refused_only_in_a_stored_run() {
    let ledger = Ledger::default();
    let tree = || {
        let model = calls_then_reports(vec![("refund", serde_json::json!({}))]);
        let agent = Agent::new(model).tools(tools![refund(ledger = ledger.clone())]);
        Bare(tree! { <Order> react(&mut chat, prompt = "Refund.", agent = agent) -> _ }.boxed())
    };
    let error = attached(tree(), &Memory::new()).await.run().await.unwrap_err().to_string();
    assert!(error.contains("`refund` has not run") && ledger.lines().is_empty(), "{error}");
    succeed(&mut Runner::new(tree(), Order::default())).await;
    assert_eq!(ledger.lines(), ["refund"]);
}

//! What another attempt does with an effect that has succeeded or failed.

use jianmu::model::Scripted;
use jianmu::tool::call_tool;
use serde_json::json;

use super::*;
use crate::agent::failure_of;

#[tokio::test]
async fn a_retry_uses_the_result_of_a_step_or_a_tool_that_succeeded_and_says_so() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        retry(3) { sequence {
            charge(bank = bank.clone(), who = "ann", delay = NOW) -> receipt,
            pay(who = "bob", bank = bank.clone(), delay = NOW) -> _,
            fail(),
        } }
    });
    let mut events = runner.events();
    let failure = failure_of(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob"]);
    assert_eq!(count(&mut events, |kind| matches!(kind, EventKind::ResultReused { .. })), 4);
    assert_eq!(failure.path(), "retry/sequence/fail");
    for words in ["no carrier", "`charge`", "`read_only`", "`idempotent`", "retry(n, afresh)"] {
        assert!(failure.message().contains(words), "{failure}");
    }

    failure_of(&mut runner).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (4, 4), "the next run is new work");
}

#[node]
async fn lose_reply(bank: &Bank, is_idempotent: bool, cx: &Ctx) -> Result<String, StepError> {
    let step =
        cx.step("charge", async |key| bank.act("try", key, NOW).await.and(Err("reset".into())));
    if is_idempotent { step.idempotent().await } else { step.await }
}

#[tokio::test]
async fn a_step_that_failed_runs_again_under_the_same_key() {
    for is_idempotent in [false, true] {
        let bank = Bank::default();
        let tree = tree! { <Order> retry(3) { lose_reply(bank = bank.clone(), is_idempotent = is_idempotent) -> _ } };
        assert_eq!(failure_of(&mut runner(tree)).await.message(), "reset");
        assert_eq!((bank.done().len(), bank.keys().len()), (3, 1));
    }
}

#[node]
async fn poll(bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
    cx.step("poll", |key| bank.act("poll", key, NOW)).read_only().await
}

/// Looks.
#[tool(read_only)]
async fn look(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    bank.act("look", cx.idempotency_key(), NOW).await
}

#[tokio::test]
async fn what_is_meant_to_repeat_still_does() {
    let check = async |tree: &dyn Fn(Bank) -> BoxNode<Order>, keys: usize| {
        let bank = Bank::default();
        let tree = jianmu::tree::retry(3, jianmu::tree::force_failure(tree(bank.clone())));
        let _ = runner(tree).run().await.unwrap();
        assert_eq!((bank.done().len(), bank.keys().len()), (3, keys));
    };
    check(&|bank| tree! { <Order> poll(bank = bank) -> _ }.boxed(), 1).await;
    check(&|bank| tree! { <Order> look(bank = bank) -> _ }.boxed(), 1).await;
    check(
        &|bank| {
            tree! { <Order> #[idempotent] charge(bank = bank, who = "a", delay = NOW) -> _ }.boxed()
        },
        1,
    )
    .await;
    check(&|bank| tree! { <Order> #[read_only] sequence { pay(who = "a", bank = bank, delay = NOW) -> _ } }.boxed(), 1).await;
    let by_name = |bank| {
        let tools = tools![pay(bank = bank, delay = NOW)];
        tree! { <Order> #[read_only] call_tool(tools = tools, name = "pay", arguments = json!({ "who": "a" })) -> _ }.boxed()
    };
    check(&by_name, 1).await;

    let bank = Bank::default();
    let tree = tree! { <Order> retry(3, afresh) { sequence { charge(bank = bank.clone(), who = "a", delay = NOW) -> _, fail() } } };
    assert_eq!(failure_of(&mut runner(tree)).await.message(), "no carrier");
    assert_eq!(bank.keys().len(), 3);

    let script = Scripted::new().text("a").text("b").text("c");
    let tree = tree! { <Order> retry(3) { sequence { ask(prompt = "Hi", agent = Agent::new(script)) -> receipt, fail() } } };
    let mut asker = runner(tree);
    failure_of(&mut asker).await;
    assert_eq!(asker.state().receipt.as_deref(), Some("c"));
}

#[node]
async fn insist(bank: &Bank, cx: &Ctx) -> String {
    loop {
        let attempt = async |key| {
            let receipt = bank.act("try", key, NOW).await?;
            if bank.done().len() < 3 { Err(BoxError::from("busy")) } else { Ok(receipt) }
        };
        if let Ok(receipt) = cx.step("charge", attempt).await {
            return receipt;
        }
    }
}

#[tokio::test]
async fn a_node_may_try_a_failed_step_again_and_a_later_attempt_has_the_success() {
    let bank = Bank::default();
    let tree = tree! { <Order> retry(2) { sequence { insist(bank = bank.clone()) -> _, fail() } } };
    failure_of(&mut stored(tree, &Memory::new()).await).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (3, 1));
}

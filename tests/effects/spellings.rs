//! A model's calls that give the tool the same arguments are the same call, however they are written.

use std::collections::BTreeMap;

use jianmu::MayHaveActed;
use jianmu::model::Scripted;
use serde_json::{Value, json};

use super::*;
use crate::agent::succeed;

/// Refunds, and loses the reply.
#[tool]
async fn refund(
    order: u32,
    amount: Option<f64>,
    tags: Option<BTreeMap<String, Option<u32>>>,
    #[bind] bank: &Bank,
) -> Result<(), BoxError> {
    bank.act(&format!("{order} {amount:?} {tags:?}"), String::new(), NOW).await?;
    Err(MayHaveActed::new("the reply is lost").into())
}

/// Refunds in a step, and then fails.
#[tool(name = "refund")]
async fn refund_and_fail(
    order: u32,
    amount: Option<f64>,
    #[bind] bank: &Bank,
    cx: &Ctx,
) -> Result<(), BoxError> {
    let what = format!("{order} {amount:?}");
    cx.step("refund", |key| bank.act(&what, key, NOW)).await?;
    Err("no mail".into())
}

fn calling_twice([first, second]: [Value; 2], tools: jianmu::tool::ToolSet) -> Runner<Order> {
    let script = Scripted::new().call("refund", first).call("refund", second).text("Done.");
    let agent = Agent::new(script).tools(tools);
    runner(tree! { <Order> react(&mut chat, prompt = "Refund.", agent = agent) -> _ })
}

fn same_calls() -> Vec<[Value; 2]> {
    let pairs = [
        [json!({ "order": 7 }), json!({ "order": "7" })],
        [json!({ "order": 7 }), json!({ "order": 7.0 })],
        [json!({ "order": "7" }), json!({ "order": 7, "amount": null })],
        [json!({ "order": 7, "amount": 5 }), json!({ "amount": 5.0, "order": 7 })],
    ];
    pairs.into_iter().flat_map(|[a, b]| [[a.clone(), b.clone()], [b, a]]).collect()
}

#[tokio::test]
async fn a_call_with_an_unknown_outcome_waits_for_the_host_in_any_spelling() {
    for calls in same_calls() {
        let bank = Bank::default();
        let mut runner = calling_twice(calls.clone(), tools![refund(bank = bank.clone())]);
        settle(&mut runner, happened()).await;
        succeed(&mut runner).await;
        assert_eq!(bank.done().len(), 1, "{calls:?}");
    }
}

#[tokio::test]
async fn a_failed_call_repeats_no_step_in_any_spelling() {
    for calls in same_calls() {
        let bank = Bank::default();
        succeed(&mut calling_twice(calls.clone(), tools![refund_and_fail(bank = bank.clone())]))
            .await;
        assert_eq!(bank.done().len(), 1, "{calls:?}");
    }
}

#[tokio::test]
async fn a_null_entry_of_a_map_makes_another_call() {
    let bank = Bank::default();
    let calls = [json!({ "order": 7, "tags": {} }), json!({ "order": 7, "tags": { "a": null } })];
    succeed(&mut calling_twice(calls, tools![refund(bank = bank.clone())])).await;
    assert_eq!(bank.done().len(), 2);
}

#[tokio::test]
async fn an_approval_of_a_converted_call_outlasts_a_resume() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || {
        let model = crate::agent::calls_then_reports(vec![("pay", json!({ "who": 7 }))]);
        let ask = |_: &jianmu::model::ToolCall| jianmu::tool::Verdict::Ask("money".into());
        let agent = Agent::new(model)
            .tools(tools![pay(bank = bank.clone(), delay = NOW)])
            .tool_policy(jianmu::tool::ToolPolicy::new().guard(ask));
        tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> _ }
    };
    let request = request_of(&mut stored(tree(), &store).await, RequestKind::Approval).await;
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    succeed(&mut stored(tree(), &store).await).await;
    assert_eq!(bank.done(), ["7"]);
}

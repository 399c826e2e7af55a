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

#[derive(Debug, Deserialize, JsonSchema)]
struct Terms {
    #[serde(default = "euros")]
    currency: String,
    /// Leave it out to keep the note, or give `null` to clear the note.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    note: Option<Option<String>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(default)]
    speed: Speed,
}

/// It is not `Serialize`, so a schema cannot show its default.
#[derive(Debug, Default, Deserialize, JsonSchema)]
enum Speed {
    #[default]
    Normal,
    Express,
}

fn euros() -> String {
    "EUR".into()
}

fn given<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(json).map(Some)
}

/// Refunds in a step, and then fails.
#[tool(name = "refund")]
async fn refund_on_terms(terms: Terms, #[bind] bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
    let what = format!("{} {:?} {} {:?}", terms.currency, terms.note, terms.reason, terms.speed);
    cx.step("refund", |key| bank.act(&what, key, NOW)).await?;
    Err("no mail".into())
}

#[tokio::test]
async fn a_serde_default_is_the_same_as_its_value() {
    let calls = [json!({ "terms": {} }), json!({ "terms": { "currency": "EUR" } })];
    let bank = Bank::default();
    succeed(&mut calling_twice(calls, tools![refund_on_terms(bank = bank.clone())])).await;
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test]
async fn another_value_than_the_default_makes_another_call() {
    for terms in [json!({ "currency": "USD" }), json!({ "note": "Sorry." })] {
        let bank = Bank::default();
        let calls = [json!({ "terms": {} }), json!({ "terms": terms })];
        succeed(&mut calling_twice(calls, tools![refund_on_terms(bank = bank.clone())])).await;
        assert_eq!(bank.keys().len(), 2);
    }
}

/// A tool that is known only by its schema, as an MCP tool is. It loses each reply.
struct Remote(jianmu::model::ToolSpec, Bank);

#[jianmu::async_trait]
impl jianmu::tool::Tool for Remote {
    fn spec(&self) -> &jianmu::model::ToolSpec {
        &self.0
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        self.1.act(&arguments.to_string(), String::new(), NOW).await?;
        Err(MayHaveActed::new("the reply is lost").into())
    }
}

#[tokio::test]
async fn the_host_is_asked_if_two_spellings_may_mean_the_same() {
    for terms in [json!({ "note": null }), json!({ "reason": "" }), json!({ "speed": "Normal" })] {
        let bank = Bank::default();
        let calls = [json!({ "terms": {} }), json!({ "terms": terms })];
        let mut runner = calling_twice(calls, tools![refund_on_terms(bank = bank.clone())]);
        decide(&mut runner, Answer::Approve).await;
        succeed(&mut runner).await;
        assert_eq!(bank.keys().len(), 2);
    }
    for second in [json!({ "note": null }), json!({ "currency": "EUR" })] {
        let bank = Bank::default();
        let schema = json!({ "type": "object", "properties": { "note": {}, "currency": { "default": "EUR" } } });
        let tool = Remote(jianmu::model::ToolSpec::new("refund", "", schema), bank.clone());
        let mut runner =
            calling_twice([json!({}), second], jianmu::tool::ToolSet::new().with(tool));
        settle(&mut runner, happened()).await;
        let request = decide(&mut runner, happened()).await;
        assert!(request.note().contains("left out"), "{request}");
        succeed(&mut runner).await;
        assert_eq!(bank.done().len(), 1);
    }
}

//! Agents whose chats end with their attempt: the next attempt repeats none of their finished calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jianmu::model::{Message, Reply, ToolCall};
use jianmu::skill::{Catalog, SkillJob, run_skill};
use serde_json::{Value, json};

use super::*;
use crate::agent::succeed;
use crate::durable::Ledger;

#[derive(State, Default, serde::Serialize, serde::Deserialize)]
struct Desk {
    chat: Chat,
    task: String,
}

/// Refunds an order.
#[tool]
fn refund_order(order: u32, #[bind] ledger: &Ledger) {
    ledger.add(format!("refund {order}"));
}

/// Is slow the first time.
#[tool(read_only)]
async fn look(#[bind] has_looked: &Arc<AtomicBool>) {
    if !has_looked.swap(true, Ordering::Relaxed) {
        sleep(SECOND * 9).await;
    }
}

/// A stand-in that makes these calls in order, and makes a call again if its result is an error.
fn calling(calls: Vec<(&'static str, Value)>) -> Model {
    Model::from_fn(move |request| {
        let results =
            request.messages().iter().filter(|it| it.call_id().is_some() && !it.is_error());
        let next = calls.get(results.count());
        let next = next.map(|(tool, arguments)| ToolCall::new(*tool, arguments.clone()));
        Ok(Reply::new(Message::assistant("done").with_tool_calls(next.into_iter().collect())))
    })
}

/// Refunds order 7 twice on purpose, is slow, and then refunds order 8.
fn billing(ledger: &Ledger) -> Agent {
    let refund = |order: u32| ("refund_order", json!({ "order": order }));
    let model = calling(vec![refund(7), refund(7), ("look", json!({})), refund(8)]);
    Agent::new(model).tools(tools![
        refund_order(ledger = ledger.clone()),
        look(has_looked = Arc::new(AtomicBool::new(false)))
    ])
}

async fn check(work: impl Fn(Agent) -> BoxNode<Desk>) {
    for is_stored in [false, true] {
        let ledger = Ledger::default();
        let tree = tree! { <Desk> repeat(2) { retry(2) { timeout(SECOND) { splice(work(billing(&ledger))) } } } };
        let mut runner = Runner::new(tree, Desk::default());
        if is_stored {
            runner = runner.attach(Memory::new(), "run").await.unwrap();
        }
        succeed(&mut runner).await;
        let round = ["refund 7", "refund 7", "refund 8"];
        assert_eq!(ledger.lines(), [round, round].concat(), "each round is new work");
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_is_a_tool_repeats_no_call_when_its_caller_calls_it_again() {
    check(|billing| {
        let model = calling(vec![("billing", json!({ "task": "Refund." }))]);
        let front = Agent::new(model).tools(billing.into_tool("billing", "Does the billing."));
        tree! { <Desk> sequence { react(&mut chat, prompt: task, agent = front) -> _, chat = Chat::new() } }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_prompt_skill_repeats_no_call_in_another_attempt() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("refunds")).unwrap();
    let skill = "---\nname: refunds\ndescription: Refunds.\n---\nRefund it.";
    std::fs::write(folder.path().join("refunds/SKILL.md"), skill).unwrap();
    check(|billing| {
        let job =
            SkillJob::new(Catalog::open(folder.path()).unwrap().select(["refunds"])).agent(billing);
        tree! { <Desk> run_skill(input: task, &mut chat, job = job) -> _ }
    })
    .await;
}

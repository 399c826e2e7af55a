//! A model's call that fails after some of its steps: the same call again repeats none of those.

use std::sync::atomic::{AtomicU32, Ordering};

use jianmu::model::{Message, Reply, Scripted, ToolCall};
use jianmu::nodes::wait;
use jianmu::skill::{Catalog, Registry};
use jianmu::tool::{ToolPolicy, ToolSet};
use serde_json::{Value, json};

use super::*;
use crate::agent::{failure_of, succeed, tool_results};

type Tries = Arc<AtomicU32>;

/// Fails the first time.
#[node]
fn ship(tries: &Tries) -> Result<(), String> {
    if tries.fetch_add(1, Ordering::Relaxed) == 0 { Err("no carrier".into()) } else { Ok(()) }
}

/// Takes nine seconds the first time.
#[node]
async fn dawdle(tries: &Tries) {
    if tries.fetch_add(1, Ordering::Relaxed) == 0 {
        sleep(SECOND * 9).await;
    }
}

async fn charge_and_ship(bank: &Bank, tries: &Tries, cx: &Ctx) -> Result<(), BoxError> {
    cx.step("charge", |key| bank.act("ann", key, NOW)).await?;
    Ok(ship(tries)?)
}

/// Places the order.
#[tool(name = "order", journaled)]
async fn journaled(#[bind] bank: &Bank, #[bind] tries: &Tries, cx: &Ctx) -> Result<(), BoxError> {
    charge_and_ship(bank, tries, cx).await
}

/// Places the order.
#[tool(name = "order", approval)]
async fn approved(#[bind] bank: &Bank, #[bind] tries: &Tries, cx: &Ctx) -> Result<(), BoxError> {
    charge_and_ship(bank, tries, cx).await
}

/// A stand-in that makes this call until it has succeeded so many times in the chat.
fn insisting(tool: &'static str, arguments: Value, times: usize) -> Model {
    Model::from_fn(move |request| {
        let results = request.messages().iter().filter(|it| it.call_id().is_some());
        let is_done = results.filter(|it| !it.is_error()).count() >= times;
        let calls = Vec::from_iter((!is_done).then(|| ToolCall::new(tool, arguments.clone())));
        Ok(Reply::new(Message::assistant("done").with_tool_calls(calls)))
    })
}

fn ordering(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> react(&mut chat, prompt = "Order.", agent = agent) -> _ }.boxed()
}

fn with_tool(tools: ToolSet, times: usize) -> Agent {
    Agent::new(insisting("order", json!({}), times)).tools(tools)
}

/// An agent with a skill that charges, with a reply that takes `delay`, and then runs the node `then`.
fn with_skill(bank: &Bank, delay: Duration, then: &str, header: &str) -> Agent {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("order");
    std::fs::create_dir(&folder).unwrap();
    let skill =
        format!("---\nname: order\ndescription: Orders.\nexecution: bt\n{header}\n---\nGo.");
    std::fs::write(folder.join("SKILL.md"), skill).unwrap();
    let tree = format!("sequence: [{{charge: {{who: ann}}, to: result}}, {then}]");
    std::fs::write(folder.join("tree.yaml"), tree).unwrap();
    let nodes = nodes![
        charge(bank = bank.clone(), delay = delay),
        ship(tries = Tries::default()),
        dawdle(tries = Tries::default())
    ];
    let catalog = Catalog::builder().folder(root.path()).builtins(false);
    let catalog = catalog.registry(Registry::new().nodes(nodes)).open().unwrap();
    assert_eq!(catalog.get("order").unwrap().missing(), None);
    Agent::new(insisting("skill_order", json!({ "input": "Go." }), 2)).skills(catalog)
}

/// The agent's first call fails after it has charged, and its next two succeed.
async fn check(agent: impl Fn(&Bank) -> Agent) {
    for is_stored in [false, true] {
        let bank = Bank::default();
        let tree = ordering(agent(&bank));
        let mut runner = if is_stored { stored(tree, &Memory::new()).await } else { runner(tree) };
        succeed(&mut runner).await;
        let results = tool_results(&runner.state().chat);
        assert_eq!(results.len(), 3, "{results:?}");
        assert_eq!((bank.done().len(), bank.keys().len()), (2, 2), "only the last is new work");
    }
}

#[tokio::test]
async fn a_journaled_tool_that_has_failed_continues_after_its_steps() {
    check(|bank| with_tool(tools![journaled(bank = bank.clone(), tries = Tries::default())], 2))
        .await;
}

#[tokio::test]
async fn a_tree_skill_that_has_failed_continues_after_its_steps() {
    check(|bank| with_skill(bank, NOW, "ship", "")).await;
}

#[tokio::test(start_paused = true)]
async fn a_tree_skill_that_has_run_out_of_time_continues_after_its_steps() {
    check(|bank| with_skill(bank, NOW, "dawdle", "constraints: {timeout: 1s}")).await;
}

#[tokio::test(start_paused = true)]
async fn a_tree_skill_that_was_cut_off_continues_after_its_steps() {
    let policy = || ToolPolicy::new().timeout(SECOND);
    check(|bank| with_skill(bank, NOW, "dawdle", "").tool_policy(policy())).await;
}

#[tokio::test]
async fn an_agent_that_has_failed_as_a_tool_repeats_no_call() {
    check(|bank| {
        let paying = || json!({ "who": "ann" });
        // The script runs out after the first payment.
        let first = Model::new(Scripted::new().call("pay", paying()));
        let (calls, later) = (Tries::default(), insisting("pay", paying(), 1));
        let clerk = Agent::new(Model::new(Unsteady { calls, first, later }))
            .tools(tools![pay(bank = bank.clone(), delay = NOW)]);
        let model = insisting("clerk", json!({ "task": "Order." }), 2);
        Agent::new(model).tools(clerk.into_tool("clerk", "Orders."))
    })
    .await;
}

/// Passes its first two calls to one model, and the others to another.
struct Unsteady {
    calls: Tries,
    first: Model,
    later: Model,
}

#[jianmu::async_trait]
impl jianmu::model::Provider for Unsteady {
    fn name(&self) -> &str {
        "unsteady"
    }

    async fn complete(
        &self,
        request: jianmu::model::ModelRequest<'_>,
        deltas: jianmu::model::DeltaSink<'_>,
    ) -> Result<Reply, jianmu::model::ModelError> {
        let is_early = self.calls.fetch_add(1, Ordering::Relaxed) < 2;
        let model = if is_early { &self.first } else { &self.later };
        model.complete(request, deltas).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_cut_short_in_the_failed_call_gets_the_hosts_result() {
    let bank = Bank::default();
    let agent =
        with_skill(&bank, SECOND * 9, "{force_success: ship}", "constraints: {timeout: 1s}");
    let mut runner = runner(ordering(agent));
    settle(&mut runner, happened()).await;
    succeed(&mut runner).await;
    assert_eq!(tool_results(&runner.state().chat)[1], "found");
    assert_eq!(bank.done().len(), 2);
}

#[tokio::test]
async fn each_call_needs_its_approval_and_the_steps_outlast_a_denial_and_a_resume() {
    let (bank, tries, store) = (Bank::default(), Tries::default(), Memory::new());
    let tree =
        || ordering(with_tool(tools![approved(bank = bank.clone(), tries = tries.clone())], 1));
    for answer in [Answer::Approve, Answer::Deny("not now".into()), Answer::Approve] {
        let request = request_of(&mut stored(tree(), &store).await, RequestKind::Approval).await;
        store.resolve("run", request.id(), answer).await.unwrap();
    }
    let mut runner = stored(tree(), &store).await;
    succeed(&mut runner).await;
    assert!(tool_results(&runner.state().chat)[0].contains("is not done again"));
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test]
async fn the_steps_of_a_failed_call_run_again_once_a_saga_has_undone_them() {
    let (bank, shipments) = (Bank::default(), Tries::default());
    let script = Scripted::new().call("order", json!({})).text("No.");
    let agent = Agent::new(script.call("order", json!({})).text("Done."))
        .tools(tools![journaled(bank = bank.clone(), tries = Tries::default())]);
    let mut runner = runner(tree! { <Order> retry(2) { saga {
        react(&mut chat, prompt = "Order.", agent = agent) -> _
            undo { charge(bank = bank.clone(), who = "refund", delay = NOW) -> _ },
        ship(tries = shipments),
    } } });
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "refund", "ann"]);
    assert_eq!(bank.keys().len(), 3);
}

#[tokio::test]
async fn a_journaled_tool_that_has_succeeded_as_a_leaf_does_not_run_again() {
    let (bank, tries) = (Bank::default(), Arc::new(AtomicU32::new(1)));
    let tree = tree! { <Order> retry(2) { sequence { journaled(bank = bank.clone(), tries = tries), fail() } } };
    failure_of(&mut runner(tree)).await;
    assert_eq!(bank.done().len(), 1);
}

/// Charges, and fails.
#[tool(journaled)]
async fn botch(number: u32, #[bind] bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
    cx.step("charge", async |key| bank.act(&number.to_string(), key, NOW).await).await?;
    Err("no carrier".into())
}

#[tokio::test(start_paused = true)]
async fn a_run_keeps_only_so_many_failed_calls() {
    let (bank, store, calls) = (Bank::default(), Memory::new(), Tries::default());
    let model = Model::from_fn(move |request| {
        let number = calls.fetch_add(1, Ordering::Relaxed);
        let call = ToolCall::new("botch", json!({ "number": number }));
        let calls = Vec::from_iter((request.messages().len() == 1).then_some(call));
        Ok(Reply::new(Message::assistant("done").with_tool_calls(calls)))
    });
    let agent = Agent::new(model).tools(tools![botch(bank = bank.clone())]);
    let tree = tree! { <Order> repeat_forever { sequence {
        splice(ordering(agent)), chat = Chat::new(), wait(duration = SECOND),
    } } };
    let (mut runner, mut sizes) = (stored(tree, &store).await, Vec::new());
    for _ in 0..2 {
        tokio::time::timeout(SECOND * 300 + SECOND / 2, runner.run()).await.unwrap_err();
        let last = store.run("run").await.unwrap().unwrap().step;
        store.prune("run", last).await.unwrap();
        sizes.push(store.load("run", None).await.unwrap()[0].data.len());
    }
    assert!(sizes[1] < sizes[0] * 11 / 10, "{sizes:?}");
}

//! A model's call that has failed or been interrupted is taken up only by its own chat or its own turn, and only with the
//! same `#[bind]` values.

use std::sync::atomic::{AtomicBool, Ordering};

use jianmu::model::Scripted;
use jianmu::skill::{Catalog, Registry};
use jianmu::tool::ToolPolicy;
use serde_json::json;

use super::*;
use crate::agent::{calls_then_reports, succeed};

type Flag = Arc<AtomicBool>;

/// Charges the customer. The first call then fails.
#[tool]
async fn book(
    #[bind] customer: &str,
    #[bind] bank: &Bank,
    #[bind] has_failed: &Flag,
    cx: &Ctx,
) -> Result<(), BoxError> {
    cx.step("charge", |key| bank.act(customer, key, NOW)).await?;
    if has_failed.swap(true, Ordering::Relaxed) { Ok(()) } else { Err("no tickets".into()) }
}

/// An agent that calls `tool` once in each of its turns.
fn calling(tool: &str, arguments: serde_json::Value) -> Agent {
    let turn = |script: Scripted, _| script.call(tool, arguments.clone()).text("Done.");
    Agent::new((0..3).fold(Scripted::new(), turn))
}

#[derive(Clone, Default)]
struct Office {
    bank: Bank,
    has_failed: Flag,
}

impl Office {
    fn clerk(&self, customer: &str) -> Agent {
        let Self { bank, has_failed } = self.clone();
        let tools =
            tools![book(customer = customer.to_owned(), bank = bank, has_failed = has_failed)];
        Agent::new(calls_then_reports(vec![("book", json!({}))])).tools(tools)
    }
}

fn in_own_chat(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> sequence { let talk = Chat::new(); react(chat: &mut talk, prompt = "Book.", agent = agent) -> _ } }.boxed()
}

fn in_state(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> react(&mut chat, prompt = "Book.", agent = agent) -> _ }.boxed()
}

#[tokio::test]
async fn a_failed_call_waits_for_its_own_chat_across_a_resume() {
    let (office, store) = (Office::default(), Memory::new());
    let tree = || {
        tree! { <Order> sequence {
            splice(in_state(office.clerk("ann"))),
            splice(in_own_chat(office.clerk("bob"))),
            confirm(),
            splice(in_state(office.clerk("ann"))),
        } }
    };
    let request = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
    store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
    succeed(&mut stored(tree(), &store).await).await;
    assert_eq!(office.bank.done(), ["ann", "bob"]);
}

#[tokio::test]
async fn each_item_with_a_chat_of_its_own_is_charged() {
    let office = Office::default();
    let mut runner = runner(tree! { <Order> retry(2) { for_each(who in customers) { sequence {
        let talk = Chat::new();
        react(chat: &mut talk, prompt: who, agent = office.clerk("any")) -> _,
    } } } });
    succeed(&mut runner).await;
    assert_eq!(office.bank.keys().len(), 3);
}

#[tokio::test]
async fn each_round_with_a_new_chat_is_charged() {
    let office = Office::default();
    let tree =
        tree! { <Order> retry(2) { repeat(2) { splice(in_own_chat(office.clerk("any"))) } } };
    succeed(&mut runner(tree)).await;
    assert_eq!(office.bank.keys().len(), 2);
}

#[tokio::test]
async fn another_attempt_at_the_turn_takes_up_the_failed_call_in_a_new_chat() {
    let office = Office::default();
    let tree = tree! { <Order> retry(2) { sequence { splice(in_own_chat(office.clerk("ann"))), fail() } } };
    crate::agent::failure_of(&mut runner(tree)).await;
    assert_eq!(office.bank.done(), ["ann"]);
}

#[tokio::test]
async fn agents_that_are_tools_take_up_only_their_own_calls_whatever_their_tasks() {
    let office = Office::default();
    let task = |task: &str| json!({ "task": task });
    let script = Scripted::new().call("ann", task("Book.")).call("bob", task("Book."));
    let tools = ["ann", "bob"].map(|name| office.clerk(name).into_tool(name, "Books."));
    let [ann, bob] = tools;
    let front =
        Agent::new(script.call("ann", task("Try again.")).text("Done.")).tools(ann.and(bob));
    succeed(&mut runner(in_state(front))).await;
    assert_eq!(office.bank.done(), ["ann", "bob"]);
}

/// Charges the customer. The first reply is slow.
#[tool]
async fn bill(#[bind] customer: &str, #[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    bank.act(customer, cx.idempotency_key(), SECOND * 9).await
}

fn biller(bank: &Bank, customer: &'static str) -> Agent {
    calling("bill", json!({})).tools(tools![bill(customer = customer, bank = bank.clone())])
}

#[tokio::test(start_paused = true)]
async fn the_hosts_answer_about_a_call_reaches_only_its_own_chat() {
    for answer in [happened(), Answer::Deny("leave it".into())] {
        let bank = Bank::default();
        let agent = |who| biller(&bank, who).tool_policy(ToolPolicy::new().timeout(SECOND));
        let mut runner = runner(tree! { <Order> sequence {
            splice(in_state(agent("ann"))),
            splice(in_own_chat(agent("bob"))),
            splice(in_state(agent("ann"))),
        } });
        settle(&mut runner, answer).await;
        succeed(&mut runner).await;
        assert_eq!(bank.done(), ["ann", "bob"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hosts_answer_reaches_another_attempt_at_the_turn_in_a_new_chat() {
    let bank = Bank::default();
    let model = calls_then_reports(vec![("bill", json!({}))]);
    let agent = Agent::new(model).tools(tools![bill(customer = "ann", bank = bank.clone())]);
    let mut runner =
        runner(tree! { <Order> retry(2) { timeout(SECOND) { splice(in_own_chat(agent)) } } });
    settle(&mut runner, happened()).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann"]);
}

#[tokio::test]
async fn a_failed_call_of_another_customer_in_the_same_chat_is_put_to_the_host() {
    for (answer, charged) in [(Answer::Approve, &["ann", "bob"][..]), (happened(), &["ann"])] {
        let (office, store) = (Office::default(), Memory::new());
        let turn = |customer| in_state(office.clerk(customer));
        let tree = || jianmu::tree::sequence([turn("ann"), turn("bob"), turn("ann")]);
        let request = request_of(&mut stored(tree(), &store).await, RequestKind::Decision).await;
        assert!(request.note().contains("#[bind]"), "{request}");
        store.resolve("run", request.id(), answer).await.unwrap();
        succeed(&mut stored(tree(), &store).await).await;
        assert_eq!(office.bank.done(), charged, "Ann's second call continues her first");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hosts_answer_about_one_customer_is_not_given_to_another_in_the_same_chat() {
    let bank = Bank::default();
    let turn = |who| in_state(biller(&bank, who).tool_policy(ToolPolicy::new().timeout(SECOND)));
    let mut runner = runner(jianmu::tree::sequence([turn("ann"), turn("bob")]));
    settle(&mut runner, happened()).await;
    decide(&mut runner, Answer::Approve).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob"]);
    assert_eq!(bank.keys().len(), 2);
}

fn biller_as_tool(bank: &Bank, customer: &'static str) -> Agent {
    let tools = biller(bank, customer).into_tool("clerk", "Bills.");
    calling("clerk", json!({ "task": "Bill." })).tools(tools)
}

fn biller_with_tree_skill(bank: &Bank, customer: &'static str) -> Agent {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("billing");
    std::fs::create_dir(&folder).unwrap();
    let skill = "---\nname: billing\ndescription: Bills.\nexecution: bt\n---\nGo.";
    std::fs::write(folder.join("SKILL.md"), skill).unwrap();
    std::fs::write(folder.join("tree.yaml"), "{bill: {}, to: result}").unwrap();
    let registry = Registry::new().tools(tools![bill(customer = customer, bank = bank.clone())]);
    let catalog = Catalog::builder().folder(root.path()).builtins(false).registry(registry);
    calling("skill_billing", json!({ "input": "Bill." })).skills(catalog.open().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_is_put_to_the_host_if_a_deploy_has_changed_its_bound_value() {
    for agent in [biller, biller_as_tool, biller_with_tree_skill] {
        let (bank, store) = (Bank::default(), Memory::new());
        let tree = |who| {
            let turn = in_own_chat(agent(&bank, who));
            tree! { <Order> retry(2) { sequence { splice(turn), confirm(), fail() } } }
        };
        let mut first = stored(tree("ann"), &store).await;
        let request = request_of(&mut first, RequestKind::Question).await;
        drop(first);
        store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
        let mut second = stored(tree("bob"), &store).await;
        decide(&mut second, Answer::Approve).await;
        request_of(&mut second, RequestKind::Question).await;
        assert_eq!(bank.done(), ["ann", "bob"]);
    }
}

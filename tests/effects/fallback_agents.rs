//! An agent that takes over from a failed one, with a chat of its own, repeats none of that agent's calls in silence.

use std::sync::atomic::{AtomicBool, Ordering};

use jianmu::model::{ModelError, ModelErrorKind, Scripted};
use jianmu::skill::{Catalog, SkillJob, run_skill};
use jianmu::tool::{ToolHook, ToolPolicy, ToolSet};
use jianmu::tree::{repeat, retry, selector, sequence};
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

fn paying(script: Scripted) -> Scripted {
    script.call("pay", json!({ "who": "ann" }))
}

fn outage() -> ModelError {
    ModelError::new(ModelErrorKind::Provider, "503")
}

/// In each turn, it pays and then fails.
fn failing(tools: ToolSet) -> Agent {
    let script = (0..2).fold(Scripted::new(), |script, _| paying(script).fail(outage()));
    Agent::new(script).tools(tools)
}

/// In each turn, it pays and then answers.
fn working(tools: ToolSet) -> Agent {
    let script = (0..2).fold(Scripted::new(), |script, _| paying(script).text("Paid."));
    Agent::new(script).tools(tools)
}

fn turn(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> sequence { let talk = Chat::new(); react(chat: &mut talk, prompt = "Pay.", agent = agent) -> _ } }.boxed()
}

fn failure() -> BoxNode<Order> {
    tree! { <Order> fail() }.boxed()
}

fn pay_at(bank: &Bank, delay: Duration) -> ToolSet {
    tools![pay(bank = bank.clone(), delay = delay)]
}

fn with_fallback(tools: &ToolSet) -> BoxNode<Order> {
    selector([turn(failing(tools.clone())), turn(working(tools.clone()))])
}

#[tokio::test]
async fn the_fallback_gets_the_result_of_the_same_tool() {
    let caught = |tools: &ToolSet| {
        let (first, second) = (turn(failing(tools.clone())), turn(working(tools.clone())));
        tree! { <Order> catch { splice(first), _ => splice(second) } }.boxed()
    };
    for choice in [with_fallback, caught] {
        for is_stored in [false, true] {
            let bank = Bank::default();
            let tree = repeat(2, choice(&pay_at(&bank, NOW)));
            let mut runner =
                if is_stored { stored(tree, &Memory::new()).await } else { runner(tree) };
            succeed(&mut runner).await;
            assert_eq!(bank.keys().len(), 2, "each round is new work");
            assert_eq!(bank.done().len(), 2);
        }
    }
}

#[tokio::test]
async fn another_attempt_at_the_first_agent_gets_the_fallbacks_result() {
    let bank = Bank::default();
    let attempt = sequence([with_fallback(&pay_at(&bank, NOW)), failure()]);
    failure_of(&mut runner(retry(2, attempt))).await;
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test]
async fn agents_in_a_sequence_do_separate_work_inside_a_selector() {
    let bank = Bank::default();
    let tools = pay_at(&bank, NOW);
    let both = sequence([turn(working(tools.clone())), turn(working(tools.clone()))]);
    succeed(&mut runner(selector([both, turn(working(tools))]))).await;
    assert_eq!(bank.keys().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_fallback_gets_the_hosts_answer_about_an_interrupted_call() {
    let bank = Bank::default();
    let tools = pay_at(&bank, SECOND * 9);
    let first = jianmu::tree::timeout(SECOND, turn(working(tools.clone())));
    let mut runner = runner(selector([first, turn(working(tools))]));
    settle(&mut runner, happened()).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done().len(), 1);
}

/// Pays in a step. The first call then fails.
#[tool(name = "pay")]
async fn pay_and_mail(
    who: &str,
    #[bind] bank: &Bank,
    #[bind] has_failed: &AtomicBool,
    cx: &Ctx,
) -> Result<(), BoxError> {
    cx.step("charge", |key| bank.act(who, key, NOW)).await?;
    if has_failed.swap(true, Ordering::Relaxed) { Ok(()) } else { Err("no mail".into()) }
}

#[tokio::test]
async fn the_fallback_continues_a_failed_call() {
    let bank = Bank::default();
    let tools = tools![pay_and_mail(bank = bank.clone(), has_failed = AtomicBool::new(false))];
    succeed(&mut runner(with_fallback(&tools))).await;
    assert_eq!(bank.done().len(), 1);
}

/// Pays from an account, at the bank that the run has as an extension.
#[tool(name = "pay")]
async fn pay_from(who: &str, #[bind] account: u32, cx: &Ctx) -> Result<String, BoxError> {
    let bank = cx.extension::<Bank>().ok_or("no bank")?;
    bank.act(&format!("{account} {who}"), cx.idempotency_key(), NOW).await
}

#[tokio::test]
async fn a_function_with_equal_bound_values_is_the_same_tool_after_a_resume() {
    let (bank, store) = (Bank::default(), Memory::new());
    let attach = async || {
        let first = turn(working(tools![pay_from(account = 1)]));
        let second = turn(working(tools![pay_from(account = 1)]));
        let tree =
            tree! { <Order> selector { sequence { splice(first), confirm() }, splice(second) } };
        runner(tree).extension(bank.clone()).attach(store.clone(), "run").await.unwrap()
    };
    let request = request_of(&mut attach().await, RequestKind::Question).await;
    store.resolve("run", request.id(), Answer::Deny("no".into())).await.unwrap();
    succeed(&mut attach().await).await;
    assert_eq!(bank.done(), ["1 ann"]);
}

struct Broken;

#[jianmu::async_trait]
impl ToolHook for Broken {
    async fn after(
        &self,
        _: &jianmu::model::ToolCall,
        _: &mut String,
        _: &Ctx,
    ) -> Result<(), BoxError> {
        Err("the filter is down".into())
    }
}

fn skill_turn(agent: Agent) -> BoxNode<Order> {
    let skills = Catalog::builder().open().unwrap().select(["summarize-text"]);
    let job = SkillJob::new(skills).agent(agent);
    tree! { <Order> run_skill(input = "Pay.", &mut chat, job = job) -> _ }.boxed()
}

/// Makes the two children of a selector.
type Children = fn(&Bank, ToolSet) -> [BoxNode<Order>; 2];

#[tokio::test]
async fn the_host_is_asked_if_the_fallbacks_call_may_be_other_work() {
    let cases: [(&str, Children); 6] = [
        ("a bound value cannot be compared", |bank, tools| {
            [turn(failing(tools)), turn(working(pay_at(bank, NOW)))]
        }),
        ("a bound value differs", |_, _| {
            let from = |account: u32| tools![pay_from(account = account)];
            [turn(failing(from(1))), turn(working(from(2)))]
        }),
        ("a step may have undone the call", |_, tools| {
            let refund =
                tree! { <Order> charge(bank = Bank::default(), who = "refund", delay = NOW) -> _ };
            [turn(failing(tools.clone())), sequence([refund.boxed(), turn(working(tools))])]
        }),
        ("the fallback is in a loop", |_, tools| {
            [turn(failing(tools.clone())), repeat(1, turn(working(tools)))]
        }),
        ("a hook has withheld the result", |_, tools| {
            let first = failing(tools.clone()).tool_policy(ToolPolicy::new().hook(Broken));
            [turn(first), turn(working(tools))]
        }),
        ("the first agent is a tool", |_, tools| {
            let script = Scripted::new().call("clerk", json!({ "task": "Pay." })).fail(outage());
            let clerk = failing(tools.clone()).into_tool("clerk", "Pays.");
            [turn(Agent::new(script).tools(clerk)), turn(working(tools))]
        }),
    ];
    let in_skills: Children =
        |_, tools| [skill_turn(failing(tools.clone())), skill_turn(working(tools))];
    for (case, children) in cases.into_iter().chain([("both run skills", in_skills)]) {
        for (answer, payments) in [(happened(), 1), (Answer::Approve, 2)] {
            let bank = Bank::default();
            let tree = selector(children(&bank, pay_at(&bank, NOW)));
            let mut runner = runner(tree).extension(bank.clone());
            let outcome = runner.run().await;
            assert!(matches!(outcome, Ok(Outcome::Suspended(_))), "{case}: {outcome:?}");
            decide(&mut runner, answer).await;
            succeed(&mut runner).await;
            assert_eq!((bank.done().len(), bank.keys().len()), (payments, payments), "{case}");
        }
    }
}

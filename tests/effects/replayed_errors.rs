//! Code that is replayed meets the errors and the replies that it had met, and so goes the same way.

use jianmu::MayHaveActed;
use jianmu::model::{ModelError, ModelErrorKind, Scripted};
use serde_json::json;

use super::resumed_ways::resume;
use super::shop::*;
use super::*;

#[tokio::test]
async fn a_resume_gives_a_function_each_of_its_errors_again() {
    #[node]
    async fn pay_or_fall_back(is_once: bool, cx: &Ctx) -> Result<(), StepError> {
        let mut has_paid = false;
        for _ in 0..2 {
            let card = cx.step("card", |key| act("card", 1, key, cx));
            has_paid = has_paid || if is_once { card.once_per_run() } else { card }.await.is_ok();
        }
        if !has_paid {
            step("bank", 1, cx).await?;
        }
        confirm(cx).await
    }
    let trees: [Tree; 2] = [
        || tree! { <Shop> pay_or_fall_back(is_once = false) }.boxed(),
        || tree! { <Shop> pay_or_fall_back(is_once = true) }.boxed(),
    ];
    for tree in trees {
        assert_eq!(resume(tree, tree, &["card 1", "card 1"]).await, "bank 1, Succeeded");
    }
}

#[tokio::test]
async fn a_step_that_has_succeeded_at_last_fails_as_often_in_a_replay() {
    #[node]
    async fn insist(is_keyed: bool, is_once: bool, cx: &Ctx) -> Result<(), StepError> {
        let mut tries = 0;
        loop {
            tries += 1;
            let card = cx.step("card", |key| act("card", 1, key, cx));
            let card = if is_keyed { card.key(1) } else { card };
            if if is_once { card.once_per_run() } else { card }.await.is_ok() {
                break;
            }
            step("remind", tries, cx).await?;
        }
        confirm(cx).await?;
        step("report", tries, cx).await.map(drop)
    }
    let trees: [Tree; 4] = [
        || tree! { <Shop> insist(is_keyed = false, is_once = false) }.boxed(),
        || {
            tree! { <Shop> timeout(SECOND * 9) { insist(is_keyed = true, is_once = false) } }
                .boxed()
        },
        || tree! { <Shop> insist(is_keyed = false, is_once = true) }.boxed(),
        || tree! { <Shop> #[idempotent] insist(is_keyed = true, is_once = false) }.boxed(),
    ];
    for tree in trees {
        let story = resume(tree, tree, &["card 1", "card 1"]).await;
        assert_eq!(story, "remind 1, remind 2, card 1, report 3, Succeeded");
    }
}

#[tokio::test]
async fn code_that_has_gone_on_after_an_unknown_outcome_gets_that_error_again() {
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), StepError> {
        let card = cx.step("card", async |_| Err::<u32, _>(MayHaveActed::new("no reply"))).await;
        confirm(cx).await?;
        step("report", card.unwrap_or(0), cx).await.map(drop)
    }
    let (world, store) = (World::default(), Memory::new());
    let attach = async || {
        let runner = Runner::new(tree! { <Shop> pay() }, Shop::default()).extension(world.clone());
        runner.attach(store.clone(), "run").await.unwrap()
    };
    let [unknown, question] =
        crate::durable::requests_of(&mut attach().await).await.try_into().unwrap();
    store.resolve("run", unknown.id(), Answer::Approve).await.unwrap();
    store.resolve("run", question.id(), Answer::Value(true.into())).await.unwrap();
    crate::agent::succeed(&mut attach().await).await;
    assert_eq!(world.done(), ["report 0"]);
}

#[tokio::test]
async fn a_failed_model_call_gives_the_same_error_after_a_resume() {
    #[node]
    async fn draft(agent: &Agent, cx: &Ctx) -> Result<String, StepError> {
        let reply = jianmu::agent::ask::<String>("Draft it.", agent, cx).await;
        confirm(cx).await?;
        Ok(reply.unwrap_or_else(|error| format!("{error}")))
    }
    let script =
        Scripted::new().fail(ModelError::new(ModelErrorKind::Provider, "503")).text("Dear Ann");
    let store = Memory::new();
    let tree = || tree! { <Order> draft(agent = Agent::new(script.clone())) -> receipt };
    let question = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
    store.resolve("run", question.id(), Answer::Value(true.into())).await.unwrap();
    let mut runner = stored(tree(), &store).await;
    crate::agent::succeed(&mut runner).await;
    assert_eq!((runner.state().receipt.as_deref(), script.requests().len()), (Some("503"), 1));
}

fn bills_then_signs() -> Scripted {
    Scripted::new().call("bill", json!({ "id": 1 })).call("sign", json!({})).text("Done.")
}

/// A stored run whose agent hands its task to `clerk`.
async fn delegating_to(clerk: Agent, world: &World, store: &Memory) -> Runner<Shop> {
    let script = match store.run("run").await.unwrap() {
        None => Scripted::new().call("clerk", json!({ "task": "Sell." })),
        Some(_) => Scripted::new().text("Sold."),
    };
    let agent = Agent::new(script).tools(clerk.into_tool("clerk", "Sells."));
    let tree = tree! { <Shop> react(&mut chat, prompt = "Go.", agent = agent) -> _ };
    Runner::new(tree, Shop::default())
        .extension(world.clone())
        .attach(store.clone(), "run")
        .await
        .unwrap()
}

#[tokio::test]
async fn an_inner_agent_whose_instructions_have_changed_goes_on_with_its_turn() {
    let (world, store) = (World::default(), Memory::new());
    let inner = bills_then_signs();
    let attach = async |instructions: &str| {
        let clerk = Agent::new(inner.clone()).instructions(instructions).tools(tools![bill, sign]);
        delegating_to(clerk, &world, &store).await
    };
    let approval = request_of(&mut attach("It is Monday.").await, RequestKind::Approval).await;
    store.resolve("run", approval.id(), Answer::Approve).await.unwrap();
    crate::agent::succeed(&mut attach("It is Tuesday.").await).await;
    assert_eq!((world.done().join(", "), inner.requests().len()), ("bill 1".to_owned(), 3));
}

#[tokio::test]
async fn a_fallback_that_a_resume_leaves_out_for_want_of_an_errors_source_is_reported() {
    #[derive(Debug, thiserror::Error)]
    #[error("declined")]
    struct Declined;
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), StepError> {
        match cx.step("card", async |_| Err::<u32, _>(Declined)).await {
            Err(StepError::Failed(error))
                if std::error::Error::source(&error).is_some_and(|it| it.is::<Declined>()) =>
            {
                step("bank", 1, cx).await?
            }
            other => other?,
        };
        confirm(cx).await
    }
    let (world, store) = (World::default(), Memory::new());
    let attach = async || {
        let runner = Runner::new(tree! { <Shop> pay() }, Shop::default()).extension(world.clone());
        runner.attach(store.clone(), "run").await.unwrap()
    };
    request_of(&mut attach().await, RequestKind::Question).await;
    assert!(matches!(attach().await.run().await.unwrap(), Outcome::Failed(_)));
    let [request] = store.requests("run").await.unwrap().try_into().unwrap();
    assert_eq!((request.kind(), request.name()), (RequestKind::UnknownOutcome, "bank"));
    assert!(request.note().ends_with("without the result: 1"), "{request}");
}

#[tokio::test]
async fn a_call_that_a_guard_has_denied_is_not_made_by_a_replay() {
    use jianmu::tool::{ToolPolicy, Verdict, call_tool};
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), StepError> {
        _ = call_tool(&tools![bill], "bill", &json!({ "id": 1 }), cx).await;
        confirm(cx).await
    }
    let (world, store) = (World::default(), Memory::new());
    let attach = async |verdict: Verdict| {
        let policy = ToolPolicy::new().guard(move |_: &jianmu::model::ToolCall| verdict.clone());
        let runner = Runner::new(tree! { <Shop> pay() }, Shop::default()).extension(world.clone());
        runner.extension(policy).attach(store.clone(), "run").await.unwrap()
    };
    let question =
        request_of(&mut attach(Verdict::Deny("closed".into())).await, RequestKind::Question).await;
    store.resolve("run", question.id(), Answer::Value(true.into())).await.unwrap();
    crate::agent::succeed(&mut attach(Verdict::Allow).await).await;
    assert!(world.done().is_empty());
}

#[tokio::test]
async fn an_inner_agents_call_that_a_guard_has_denied_is_not_made_by_a_replay() {
    use jianmu::tool::{ToolPolicy, Verdict};
    let (world, store) = (World::default(), Memory::new());
    let inner = bills_then_signs();
    let attach = async |verdict: Verdict| {
        let guard = move |call: &jianmu::model::ToolCall| {
            if call.name() == "bill" { verdict.clone() } else { Verdict::Allow }
        };
        let clerk = Agent::new(inner.clone())
            .tools(tools![bill, sign])
            .tool_policy(ToolPolicy::new().guard(guard));
        delegating_to(clerk, &world, &store).await
    };
    let approval =
        request_of(&mut attach(Verdict::Deny("closed".into())).await, RequestKind::Approval).await;
    store.resolve("run", approval.id(), Answer::Approve).await.unwrap();
    crate::agent::succeed(&mut attach(Verdict::Allow).await).await;
    assert!(world.done().is_empty());
}

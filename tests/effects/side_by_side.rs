//! A function runs effects side by side, or stops waiting for one. A replay goes the same way.

use jianmu::agent::ask;
use jianmu::model::{Message, Reply, Scripted};
use jianmu::tool::call_tool;
use serde_json::json;
use tokio::time::timeout;

use super::resumed_ways::resume;
use super::shop::*;
use super::*;

/// Takes a minute the first time, if `slow` is to fail.
async fn linger(cx: &Ctx) -> Result<(), BoxError> {
    if !world(cx).is_working("slow") {
        sleep(SECOND * 60).await;
    }
    Ok(())
}

/// Looks.
#[tool(read_only)]
async fn look(cx: &Ctx) -> Result<(), BoxError> {
    linger(cx).await
}

#[tokio::test(start_paused = true)]
async fn what_a_function_has_given_up_gives_it_no_result_in_a_replay() {
    #[node]
    async fn probe_and_pay(by: &str, cx: &Ctx) -> Result<(), StepError> {
        let agent = Agent::new(match world(cx).is_working("pace") {
            true => Scripted::new().text("up"),
            false => Scripted::new().pace(SECOND * 60).text("it is up"),
        });
        let probe = async {
            match by {
                "read" => cx.step("probe", |_| linger(cx)).read_only().await.is_ok(),
                "send" => cx.step("probe", |_| linger(cx)).idempotent().await.is_ok(),
                "tool" => call_tool(&tools![look], "look", &json!({}), cx).await.is_ok(),
                _ => ask::<String>("Is it up?", &agent, cx).await.is_ok(),
            }
        };
        let is_up = timeout(SECOND, probe).await.is_ok();
        step(if is_up { "card" } else { "bank" }, 1, cx).await?;
        confirm(cx).await
    }
    #[subtree]
    fn checkout() {
        tree! { probe_and_pay(by = "read") }
    }
    let trees: [Tree; 5] = [
        || tree! { <Shop> checkout() }.boxed(),
        || tree! { <Shop> probe_and_pay(by = "read") }.boxed(),
        || tree! { <Shop> retry(2) { probe_and_pay(by = "send") } }.boxed(),
        || tree! { <Shop> timeout(SECOND * 9) { probe_and_pay(by = "tool") } }.boxed(),
        || {
            tree! { <Shop> reactive_sequence { check(|s| s.id == 1), probe_and_pay(by = "model") } }
                .boxed()
        },
    ];
    for tree in trees {
        assert_eq!(resume(tree, tree, &["slow", "pace"]).await, "bank 1, Succeeded");
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_a_time_limit_of_the_tree_has_halted_runs_at_once_in_the_next_try() {
    #[node]
    async fn probe(cx: &Ctx) -> Result<(), StepError> {
        cx.step("probe", |_| linger(cx)).read_only().await
    }
    let tree = || {
        tree! { <Shop> retry(2) { timeout(SECOND) { sequence { probe(), bill(id) -> _ } } } }
            .boxed()
    };
    expect(tree, &["slow"], denial(), "bill 1").await;
}

#[tokio::test(start_paused = true)]
async fn equal_model_calls_side_by_side_keep_their_replies_in_a_replay() {
    #[node]
    async fn send_codes(cx: &Ctx) -> Result<(), BoxError> {
        let world = world(cx);
        let agent = &Agent::new(Model::from_fn(move |_| {
            let code = if world.is_working("first code") { "20" } else { "10" };
            Ok(Reply::new(Message::assistant(code)))
        }));
        let code = async || ask::<String>("A code, please.", agent, cx).await;
        let late = async {
            cx.step("prepare", |_| linger(cx)).await?;
            Ok::<_, BoxError>(code().await?)
        };
        let (late, early) = tokio::join!(late, code());
        confirm(cx).await?;
        step("late", late?.parse()?, cx).await?;
        step("early", early?.parse()?, cx).await?;
        Ok(())
    }
    let tree = || tree! { <Shop> send_codes() }.boxed();
    assert_eq!(resume(tree, tree, &["slow", "first code"]).await, "late 20, early 10, Succeeded");
}

#[tokio::test(start_paused = true)]
async fn equal_questions_side_by_side_keep_their_answers_across_resumes() {
    #[node]
    async fn pay_amounts(cx: &Ctx) -> Result<(), StepError> {
        let amount = async || cx.question::<u32>("amount", "How much?").await;
        let late = async {
            cx.step("prepare", |_| linger(cx)).await?;
            amount().await
        };
        let (late, early) = tokio::join!(biased; late, amount());
        step("late", late?, cx).await?;
        step("early", early?, cx).await.map(drop)
    }
    let (world, store) = (World::failing(&["slow"]), Memory::new());
    let attach = async || {
        let runner =
            Runner::new(tree! { <Shop> pay_amounts() }, Shop::default()).extension(world.clone());
        runner.attach(store.clone(), "run").await.unwrap()
    };
    let questions = crate::durable::requests_of(&mut attach().await).await;
    for (question, amount) in questions.iter().zip([10, 20]) {
        store.resolve("run", question.id(), Answer::Value(amount.into())).await.unwrap();
    }
    crate::agent::succeed(&mut attach().await).await;
    assert_eq!(world.done(), ["late 20", "early 10"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_over_several_steps_runs_out_again_and_is_not_counted_twice() {
    #[node]
    async fn quote_and_pay(cx: &Ctx) -> Result<(), StepError> {
        let look = |name, time| {
            let work = move |_| async move {
                sleep(SECOND * time).await;
                Ok::<_, BoxError>(())
            };
            cx.step(name, work).read_only()
        };
        let quote = async {
            look("search", 19).await?;
            look("price", 3).await
        };
        let has_quote = timeout(SECOND * 20, quote).await.is_ok();
        step(if has_quote { "live price" } else { "list price" }, 1, cx).await?;
        confirm(cx).await
    }
    let tree = || tree! { <Shop> timeout(SECOND * 30) { quote_and_pay() } }.boxed();
    assert_eq!(resume(tree, tree, &[]).await, "list price 1, Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_run_suspends_beside_steps_that_its_function_does_not_poll() {
    use futures_util::StreamExt;
    #[node]
    async fn fetch_and_confirm(cx: &Ctx) -> Result<(), StepError> {
        let fetch = |id: u32| {
            let work = move |key| async move {
                sleep(SECOND * id).await;
                act("fetch", id, key, cx).await
            };
            cx.step("fetch", work).key(id).into_future()
        };
        let mut pages = futures_util::stream::FuturesUnordered::from_iter([1, 2, 3].map(fetch));
        while let Some(page) = pages.next().await {
            cx.question::<u32>("keep", page?).await?;
        }
        Ok(())
    }
    let world = World::default();
    let mut runner =
        Runner::new(tree! { <Shop> fetch_and_confirm() }, Shop::default()).extension(world.clone());
    for page in 1..=3 {
        let asked = timeout(SECOND * 60, request_of(&mut runner, RequestKind::Question));
        let question = asked.await.unwrap();
        assert_eq!(*question.details(), page);
        runner.resolve(question.id(), stands()).await.unwrap();
    }
    crate::agent::succeed(&mut runner).await;
    assert_eq!(world.done(), ["fetch 1", "fetch 2", "fetch 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_can_wake_a_step_inside_a_step_while_that_waits_for_an_answer() {
    #[node]
    async fn nested(cx: &Ctx) -> Result<(), StepError> {
        let inner = async |_| tokio::join!(confirm(cx), sleep(SECOND)).0;
        let outer = async |_| cx.step("inner", inner).idempotent().await;
        cx.step("outer", outer).idempotent().await
    }
    let mut runner = Runner::new(tree! { <Shop> nested() }, Shop::default());
    let question = request_of(&mut runner, RequestKind::Question).await;
    sleep(SECOND * 2).await;
    runner.resolve(question.id(), Answer::Value(true.into())).await.unwrap();
    crate::agent::succeed(&mut runner).await;
}

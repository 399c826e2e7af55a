//! A run that is resumed, perhaps by another release, does not go another way than before without asking.

use super::shop::*;
use super::*;

/// Runs `old` until it asks `confirm`, and lets a new process go on with `new`. Gives what is done, and then what is asked.
async fn resume(old: Tree, new: Tree, failing: &[&'static str]) -> String {
    let (world, store) = (World::failing(failing), Memory::new());
    let attach = async |tree: Tree| {
        let shop = Shop { id: 1, queue: vec![1, 2], ..Shop::default() };
        Runner::new(tree(), shop)
            .extension(world.clone())
            .attach(store.clone(), "run")
            .await
            .unwrap()
    };
    let question = request_of(&mut attach(old).await, RequestKind::Question).await;
    let mut runner = attach(new).await;
    runner.resolve(question.id(), Answer::Value(true.into())).await.unwrap();
    loop {
        let end = match runner.run().await.unwrap() {
            Outcome::Suspended(requests) if requests[0].kind() == RequestKind::Question => {
                runner.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
                continue;
            }
            Outcome::Suspended(requests) => format!("{}?", requests[0].name()),
            outcome => format!("{outcome:?}"),
        };
        return format!("{}, {end}", world.done().join(", "));
    }
}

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
async fn a_function_that_chooses_another_step_after_a_resume_asks() {
    #[node]
    async fn choose(cx: &Ctx) -> Result<(), StepError> {
        step(if world(cx).is_working("look") { "card" } else { "bank" }, 1, cx).await?;
        confirm(cx).await
    }
    let tree = || tree! { <Shop> choose() }.boxed();
    assert_eq!(resume(tree, tree, &["look"]).await, "bank 1, card?");
}

#[tokio::test]
async fn an_effect_whose_node_a_deploy_has_replaced_is_not_repeated_unasked() {
    macro_rules! retried {
        ($($work:tt)*) => {
            || tree! { <Shop> retry(2) { sequence { $($work)*, confirm(), fail_once(&mut tries) } } }.boxed()
        };
    }
    let plain: Tree = retried!(step(what = "card", id) -> _);
    let in_arms: Tree =
        retried!(if is_paid { step(what = "card", id) -> _ } else { step(what = "card", id) -> _ });
    let in_list: Tree = retried!(for_each(order in queue) { step(what = "card", id: order) -> _ });
    assert_eq!(resume(in_arms, plain, &[]).await, "card 1, card?");
    assert_eq!(resume(plain, in_list, &[]).await, "card 1, card?");
    let with_fallback: Tree = retried!(selector { step(what = "card", id) -> _, bill(id) -> _ });
    assert_eq!(resume(with_fallback, plain, &["card 1"]).await, "bill 1, card?");
}

#[tokio::test]
async fn a_step_asks_if_a_deploy_has_changed_how_it_is_known() {
    #[node]
    async fn pay(has_key: bool, is_once: bool, cx: &Ctx) -> Result<(), StepError> {
        let card = cx.step("card", |key| act("card", 1, key, cx));
        let card = if has_key { card.key(1) } else { card };
        if is_once { card.once_per_run() } else { card }.await?;
        confirm(cx).await
    }
    let plain: Tree = || tree! { <Shop> pay(has_key = false, is_once = false) }.boxed();
    let keyed: Tree = || tree! { <Shop> pay(has_key = true, is_once = false) }.boxed();
    let once: Tree = || tree! { <Shop> pay(has_key = false, is_once = true) }.boxed();
    for (old, new) in [(plain, keyed), (keyed, plain), (plain, once), (once, plain)] {
        assert_eq!(resume(old, new, &[]).await, "card 1, card?");
    }
}

#[tokio::test]
async fn a_deploy_that_swaps_two_nodes_is_refused_though_only_their_expressions_differ() {
    let old = || {
        tree! { <Shop> sequence { step(what = "card", id: id + 1) -> _, confirm(), step(what = "card", id: id + 2) -> _ } }.boxed()
    };
    let new = || {
        tree! { <Shop> sequence { step(what = "card", id: id + 2) -> _, confirm(), step(what = "card", id: id + 1) -> _ } }.boxed()
    };
    let store = Memory::new();
    let runner = |tree| Runner::new(tree, Shop::default()).extension(World::default());
    request_of(
        &mut runner(old()).attach(store.clone(), "run").await.unwrap(),
        RequestKind::Question,
    )
    .await;
    let refusal = runner(new()).attach(store, "run").await.map(drop);
    assert!(matches!(refusal, Err(jianmu::store::StoreError::TreeChanged { .. })), "{refusal:?}");
}

#[tokio::test]
async fn a_fallback_that_a_resume_leaves_out_for_want_of_an_errors_type_is_reported() {
    #[derive(Debug, thiserror::Error)]
    #[error("declined")]
    struct Declined;
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), StepError> {
        match cx.step("card", async |_| Err::<u32, _>(Declined)).await {
            Err(StepError::Failed(error)) if error.is::<Declined>() => step("bank", 1, cx).await?,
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
async fn a_deploy_that_gives_a_running_agent_another_chat_is_refused_unless_a_migration_supplies_it()
 {
    use jianmu::deploy::{Migration, check};
    fn agent() -> Agent {
        let script =
            jianmu::model::Scripted::new().call("sign", serde_json::json!({})).text("Done.");
        Agent::new(script).tools(tools![sign])
    }
    /// Signs.
    #[tool(approval)]
    fn sign() {}
    let old = || {
        tree! { <Shop> sequence {
            react(&mut chat, prompt = "Go.", agent = agent()) -> _, react(chat: &mut other, prompt = "Go.", agent = agent()) -> _,
        } }
    };
    let new = || {
        tree! { <Shop> sequence {
            react(chat: &mut other, prompt = "Go.", agent = agent()) -> _, react(chat: &mut other, prompt = "Go.", agent = agent()) -> _,
        } }
    };
    let (store, shape) = (Memory::new(), Runner::new(old(), Shop::default()).shape());
    let mut runner =
        Runner::new(old(), Shop::default()).attach(store.clone(), "run").await.unwrap();
    request_of(&mut runner, RequestKind::Approval).await;
    drop(runner);
    let runner = Runner::new(new(), Shop::default());
    assert!(!check(&shape, &runner).is_safe());
    let refusal = runner.attach(store.clone(), "run").await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains("needs the key `other`"), "{refusal}");
    let moved =
        Migration::new("move").supply("other", |shop: &mut Shop| shop.other = shop.chat.clone());
    let mut runner =
        Runner::new(new(), Shop::default()).migrate(moved).attach(store, "run").await.unwrap();
    assert_eq!(request_of(&mut runner, RequestKind::Approval).await.name(), "sign");
}

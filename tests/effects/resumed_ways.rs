//! A run that is resumed, perhaps by another release, does not go another way than before without asking.

use super::shop::*;
use super::*;

/// Runs `old` until it asks `confirm`, and lets a new process go on with `new`. Gives what is done, and then what is asked.
pub async fn resume(old: Tree, new: Tree, failing: &[&'static str]) -> String {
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
async fn a_deploy_that_gives_a_running_agent_another_chat_is_refused_unless_a_migration_supplies_it()
 {
    use jianmu::deploy::{Migration, check};
    fn agent() -> Agent {
        let script =
            jianmu::model::Scripted::new().call("sign", serde_json::json!({})).text("Done.");
        Agent::new(script).tools(tools![sign])
    }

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

#[tokio::test]
async fn a_deploy_that_moves_work_under_way_to_another_key_is_refused() {
    #[node]
    fn push(queue: &mut Vec<u32>) {
        queue.push(1);
    }
    let changes: [(Tree, Tree); 3] = [
        (
            || {
                tree! { <Shop> let sum = 0_u32; sequence { for_each(item in queue, limit = 1) { sequence { confirm(), sum = sum + item } }, id = sum } }.boxed()
            },
            || {
                tree! { <Shop> for_each(item in queue, limit = 1) { sequence { confirm(), id = id + item } } }.boxed()
            },
        ),
        (
            || {
                tree! { <Shop> let count = 0_u32; while count < 3 { sequence { confirm(), count = count + 1 } } }.boxed()
            },
            || {
                tree! { <Shop> while tries < 3 { sequence { confirm(), tries = tries + 1 } } }
                    .boxed()
            },
        ),
        (
            || {
                tree! { <Shop> let list: Vec<u32> = Vec::new(); sequence { push(queue: &mut list), confirm(), id = list[0] } }.boxed()
            },
            || tree! { <Shop> sequence { push(&mut queue), confirm(), id = queue[0] } }.boxed(),
        ),
    ];
    for (old, new) in changes {
        let [old, new] = [old, new].map(|tree| Runner::new(tree(), Shop::default()));
        let report = jianmu::deploy::check(&old.shape(), &new);
        assert!(!report.is_safe() && report.to_string().contains("needs the key"), "{report}");
    }
}

#[tokio::test]
async fn a_step_that_gains_a_step_key_in_its_second_attempt_asks() {
    #[node]
    async fn pay(has_key: bool, tries: u32, cx: &Ctx) -> Result<(), BoxError> {
        let card = cx.step("card", |key| act("card", tries, key, cx));
        if has_key { card.key(1) } else { card }.await?;
        world(cx).is_working("look").then_some(()).ok_or("down")?;
        Ok(confirm(cx).await?)
    }
    let old = || tree! { <Shop> retry(2) { pay(has_key = false, tries) } }.boxed();
    let new = || tree! { <Shop> retry(2) { pay(has_key = true, tries) } }.boxed();
    assert_eq!(resume(old, new, &["look"]).await, "card 0, card?");
}

#[tokio::test]
async fn a_step_asks_if_a_deploy_has_turned_its_step_key_into_text_or_into_a_number() {
    #[node]
    async fn pay(as_text: bool, cx: &Ctx) -> Result<(), StepError> {
        let charge = cx.step("card", |key| act("card", 7, key, cx));
        if as_text { charge.key("7") } else { charge.key(7_u32) }.await?;
        confirm(cx).await
    }
    let by_text: Tree = || tree! { <Shop> pay(as_text = true) }.boxed();
    let by_number: Tree = || tree! { <Shop> pay(as_text = false) }.boxed();
    assert_eq!(resume(by_text, by_number, &[]).await, "card 7, card?");
    assert_eq!(resume(by_number, by_text, &[]).await, "card 7, card?");
}

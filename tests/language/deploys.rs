//! Runs that rest in these forms, in a tree that has changed.

use jianmu::deploy::{self, Verdict};

use super::*;
use crate::durable::requests_of;

/// A run of `old` has `answers` of its questions answered, and goes on in `new`. Gives all that has been said, or why it
/// is refused. The check of the two shapes must foresee which.
async fn deploy(
    old: BoxNode<Shop>,
    answers: usize,
    new: impl Fn() -> BoxNode<Shop>,
) -> Result<String, String> {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let shop = || Shop { route: Route::Refund { order: 7, note: None }, ..shop() };
    let runner = |tree| Runner::new(tree, shop()).extension(ledger.clone());
    let mut run = runner(old).attach(store.clone(), "run").await.unwrap();
    for _ in 0..answers {
        let request = requests_of(&mut run).await.remove(0);
        run.resolve(request.id(), Answer::Value(true.into())).await.unwrap();
    }
    requests_of(&mut run).await;
    let shape = run.shape().to_string().parse().unwrap();
    assert_eq!(shape, run.shape());
    drop(run);
    let found =
        deploy::check_store(&store, |_| Some(runner(new()))).await.unwrap().findings()[0].clone();
    let foreseen = deploy::check(&shape, &runner(new()));
    let foreseen = foreseen.findings().iter().find(|it| it.position == found.position).unwrap();
    let is_refused = |verdict: &Verdict| matches!(verdict, Verdict::Refused { .. });
    assert_eq!(is_refused(&foreseen.verdict), is_refused(&found.verdict), "{foreseen:?} {found:?}");

    let mut run = runner(new()).attach(store, "run").await.map_err(|error| error.to_string())?;
    while let Outcome::Suspended(requests) = run.run().await.unwrap() {
        run.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
    }
    Ok(ledger.lines().join(" "))
}

#[tokio::test]
async fn a_let_and_a_binding_follow_the_run_to_their_new_owners() {
    let old = tree! { <Shop> match route {
        Route::Refund { order, .. } => sequence { let code = name.to_uppercase(); route = Route::Talk, confirm(), say(what: format!("{order}{code}")) },
        _ => refuse(),
    } };
    let new = || {
        tree! { <Shop> match route {
            Route::Refund { order, .. } => retry(2) { sequence {
                let code = name.to_uppercase();
                route = Route::Talk,
                sequence { confirm(), say(what: format!("{order}{code}")), say(what: code) },
            } },
            _ => refuse(),
        } }
    };
    assert_eq!(deploy(old, 0, new).await.unwrap(), "7ADA ADA");
}

#[tokio::test]
async fn a_run_is_refused_for_a_binding_or_a_let_that_it_has_not_kept() {
    let old = || tree! { <Shop> if let Route::Refund { .. } = route { confirm() } };
    let binds = || tree! { <Shop> if let Route::Refund { order, .. } = route { sequence { confirm(), total = order } } };
    assert!(deploy(old(), 0, binds).await.unwrap_err().contains("now uses the binding `order`"));
    let declares = || tree! { <Shop> let before = total; sequence { if let Route::Refund { .. } = route { confirm() }, left = before } };
    assert!(deploy(old(), 0, declares).await.unwrap_err().contains("it needs the key `before`"));
}

#[tokio::test]
async fn a_run_stays_in_its_branch_when_the_condition_changes() {
    let old = || tree! { <Shop> if total == 0 { sequence { confirm(), say(what = "then") } } else { refuse() } };
    let changed = || tree! { <Shop> if total > 5 { sequence { confirm(), say(what = "then"), say(what: name) } } else { refuse() } };
    assert_eq!(deploy(old(), 0, changed).await.unwrap(), "then Ada");
    let swapped = || tree! { <Shop> if total != 0 { refuse() } else { sequence { confirm(), say(what = "then") } } };
    assert!(deploy(old(), 0, swapped).await.unwrap_err().contains("another arm"));
}

#[tokio::test]
async fn a_run_never_goes_on_in_another_branch_that_starts_alike() {
    let old = || tree! { <Shop> if total == 0 { sequence { confirm(), say(what = "home") } } else { sequence { confirm(), say(what = "abroad") } } };
    let flipped = || tree! { <Shop> if total != 0 { sequence { confirm(), say(what = "abroad") } } else { sequence { confirm(), say(what = "home") } } };
    let preceded = || {
        tree! { <Shop>
            if left == 7 { sequence { confirm(), say(what = "vip") } }
            else if total == 0 { sequence { confirm(), say(what = "home") } }
            else { sequence { confirm(), say(what = "abroad") } }
        }
    };
    for ending in [deploy(old(), 0, flipped).await, deploy(old(), 0, preceded).await] {
        assert!(
            ending.as_ref().is_ok_and(|said| said == "home")
                || ending.as_ref().is_err_and(|why| why.contains("the run rests there")),
            "{ending:?}"
        );
    }
}

#[tokio::test]
async fn a_run_is_refused_if_its_pattern_has_come_to_mean_another_arm() {
    let old = tree! { <Shop> match is_withdrawn { false => sequence { confirm(), say(what = "pay") }, true => sequence { confirm(), say(what = "refund") } } };
    let new = || tree! { <Shop> match !is_withdrawn { true => sequence { confirm(), say(what = "pay") }, false => sequence { confirm(), say(what = "refund") } } };
    assert!(deploy(old, 0, new).await.unwrap_err().contains("another arm"));
}

#[tokio::test]
async fn the_finished_part_of_a_step_that_is_split_keeps_its_undo() {
    let old = tree! { <Shop> saga { sequence { act(what = "pay") -> _, confirm() } undo { say(what = "refund") }, refuse() } };
    let new = || tree! { <Shop> saga { act(what = "pay") -> _ undo { say(what = "refund") }, confirm(), refuse() } };
    assert_eq!(deploy(old, 0, new).await.unwrap(), "pay refund");
}

#[tokio::test]
async fn a_saga_that_is_being_undone_needs_no_key_of_its_later_steps() {
    let tree = |is_new: bool| {
        let saga = tree! { <Shop> sequence {
            saga { act(what = "a") -> _ undo { sequence { confirm(), say(what = "un-a") } }, refuse(), act(what = "b") -> receipt },
            say(what: receipt),
        } };
        if is_new {
            tree! { <Shop> force_success { splice(saga) } }
        } else {
            saga
        }
    };
    assert_eq!(deploy(tree(false), 0, || tree(true)).await.unwrap(), "a un-a");
}

#[tokio::test]
async fn a_saga_undoes_the_steps_that_the_run_has_done_and_no_others() {
    let old = || tree! { <Shop> saga { act(what = "a") -> _ undo { say(what = "un-a") }, #[id("b")] act(what = "b") -> _, confirm() } };
    let new = || {
        tree! { <Shop> saga {
            #[id("new")] act(what = "new") -> _ undo { say(what = "un-new") },
            act(what = "a") -> _ undo { say(what = "un-a") },
            #[id("b")] act(what = "b") -> _ undo { say(what = "un-b") },
            confirm(),
            refuse(),
        } }
    };
    assert_eq!(deploy(old(), 0, new).await.unwrap(), "a b un-b un-a");
    let plain = tree! { <Shop> sequence { act(what = "a") -> _, #[id("b")] act(what = "b") -> _, confirm() } };
    assert_eq!(deploy(plain, 0, new).await.unwrap(), "a b un-b un-a");

    let without_undo = || tree! { <Shop> saga { act(what = "a") -> _, #[id("b")] act(what = "b") -> _, confirm() } };
    assert!(deploy(old(), 0, without_undo).await.unwrap_err().contains("has no undo for it"));
    let without_saga = || tree! { <Shop> sequence { act(what = "a") -> _, #[id("b")] act(what = "b") -> _, confirm() } };
    assert!(deploy(old(), 0, without_saga).await.unwrap_err().contains("could not be undone"));
}

#[tokio::test]
async fn a_saga_that_has_turned_back_undoes_the_steps_that_it_had_done() {
    let old = || tree! { <Shop> saga { act(what = "a") -> _ undo { confirm() }, refuse() } };
    let mended = || tree! { <Shop> selector { saga { act(what = "a") -> _ undo { sequence { confirm(), say(what = "un-a") } }, refuse() }, say(what: name) } };
    assert_eq!(deploy(old(), 0, mended).await.unwrap(), "a un-a Ada");
    let longer = || tree! { <Shop> saga { say(what = "first") undo { say(what = "wrong") }, act(what = "a") -> _ undo { confirm() }, refuse() } };
    assert_eq!(deploy(old(), 0, longer).await.unwrap(), "a");
}

#[tokio::test]
async fn items_and_children_go_on_with_their_own_keys() {
    #[subtree]
    fn announced(name: &str, body: impl Node) {
        tree! { sequence { body(), say(what: name) } }
    }
    let old = tree! { <Shop> for_each(url in urls) { sequence { let page: String; act(what: url) -> page, confirm(), say(what: page) } } };
    let new = || {
        tree! { <Shop> for_each(url in urls) { sequence {
            let page: String;
            act(what: url) -> page,
            announced(name = "!") { sequence { confirm(), say(what: page) } },
        } } }
    };
    assert_eq!(deploy(old, 1, new).await.unwrap(), "a a bb bb ! ccc ccc !");
}

#[tokio::test]
async fn a_rollback_finds_every_round_of_a_loop_that_a_deploy_had_removed() {
    let retried = |work: BoxNode<Shop>| {
        tree! { <Shop> retry(2) { sequence {
            splice(work),
            confirm(),
            if total == 0 { sequence { total = 1, refuse() } },
        } } }
    };
    let take = || tree! { <Shop> act(what = "take") -> _ };
    let loops: [&dyn Fn() -> BoxNode<Shop>; 2] = [
        &|| tree! { <Shop> repeat(3) { splice(take()) } },
        &|| tree! { <Shop> let round = 0; while round < 3 { sequence { splice(take()), round = round + 1 } } },
    ];
    for looping in loops {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let attach = |work| {
            let runner = Runner::new(retried(work), shop()).extension(ledger.clone());
            runner.attach(store.clone(), "run")
        };
        for work in [looping(), take()] {
            requests_of(&mut attach(work).await.unwrap()).await;
        }
        let mut run = attach(looping()).await.unwrap();
        while let Outcome::Suspended(requests) = run.run().await.unwrap() {
            run.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
        }
        assert_eq!((ledger.lines().join(" "), run.state().total), ("take take take".into(), 1));
    }
}

#[tokio::test]
async fn a_run_inside_a_while_is_refused_if_a_retry_could_no_longer_find_its_rounds() {
    let looping = || tree! { <Shop> while left < 3 { sequence { act(what: format!("{left}")) -> _, confirm(), left = left + 1 } } };
    let with_reset = || tree! { <Shop> sequence { left = 0, splice(looping()) } };
    let retried = |work: BoxNode<Shop>| tree! { <Shop> retry(2) { splice(work) } };
    let refusals = [
        deploy(with_reset(), 1, || retried(with_reset())).await,
        deploy(retried(looping()), 1, || retried(with_reset())).await,
        deploy(retried(with_reset()), 1, || retried(looping())).await,
    ];
    for refusal in refusals {
        assert!(refusal.unwrap_err().contains("starts the loop over"));
    }
    assert_eq!(deploy(retried(with_reset()), 1, with_reset).await.unwrap(), "0 1 2");
    assert_eq!(deploy(looping(), 1, || retried(looping())).await.unwrap(), "0 1 2");
}

#[tokio::test]
async fn a_run_inside_a_loop_is_refused_if_a_loop_of_another_kind_replaces_it() {
    let round = || tree! { <Shop> sequence { act(what = "take") -> _, confirm() } };
    let counted =
        || tree! { <Shop> while left < 3 { sequence { splice(round()), left = left + 1 } } };
    let repeated = || tree! { <Shop> repeat(3) { splice(round()) } };
    let listed = || tree! { <Shop> for_each(url in urls) { sequence { say(what: url), act(what = "take") -> _, confirm() } } };
    assert!(deploy(counted(), 1, repeated).await.unwrap_err().contains("replaces a `while`"));
    assert!(deploy(repeated(), 1, counted).await.unwrap_err().contains("replaces a `repeat`"));
    assert!(deploy(listed(), 1, counted).await.is_err());

    // Nothing can take a run back into a loop that lies behind it.
    let then_wait =
        |work: BoxNode<Shop>| tree! { <Shop> sequence { splice(work), #[id("last")] confirm() } };
    assert_eq!(
        deploy(then_wait(counted()), 3, || then_wait(repeated())).await.unwrap(),
        "take take take"
    );
}

/// What two attempts at a loop have done, if the first was in the `old` tree and the second is in the `new` one.
async fn retried_after_deploy(old: BoxNode<Shop>, new: impl Fn() -> BoxNode<Shop>) -> String {
    let retried = |work: BoxNode<Shop>| {
        tree! { <Shop> retry(2) { sequence { splice(work), confirm(), if total == 0 { sequence { total = 1, refuse() } } } } }
    };
    deploy(retried(old), 0, || retried(new())).await.unwrap()
}

#[node]
async fn notify(what: &str, cx: &Ctx) -> Result<String, StepError> {
    act(&what.to_uppercase(), cx).await
}

#[tokio::test]
async fn a_for_each_may_be_split_or_merged() {
    let one = || tree! { <Shop> for_each(url in urls) { sequence { act(what: url) -> _, notify(what: url) -> _ } } };
    let two = || tree! { <Shop> sequence { for_each(url in urls) { act(what: url) } -> _, for_each(url in urls) { notify(what: url) } -> _ } };
    assert_eq!(retried_after_deploy(one(), two).await, "a A bb BB ccc CCC");
    assert_eq!(retried_after_deploy(two(), one).await, "a bb ccc A BB CCC");
}

#[tokio::test]
async fn the_only_call_of_a_for_each_keeps_its_effects_under_its_id() {
    let old = tree! { <Shop> for_each(url in urls) { act(what: url) } -> _ };
    let renamed = || tree! { <Shop> for_each(url in urls) { #[id("act")] notify(what: url) } -> _ };
    assert_eq!(retried_after_deploy(old, renamed).await, "a bb ccc");
}

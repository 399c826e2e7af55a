//! No change repeats a finished effect, drops an unknown one, or lets an approval cover another call.

use jianmu::prelude::*;
use jianmu::testing::explore;
use jianmu::{RequestKind, StepError};

use super::{Order, Site, answer_first, bill, confirm, ledger, note, pay, price};
use crate::durable::{Ledger, requests_of, settle};

/// Refunds.
#[tool(approval)]
fn refund(cents: u32, cx: &Ctx) {
    ledger(cx).add(format!("refund {cents}"));
}

/// Acts, and never hears back.
#[node]
async fn wire(cx: &Ctx) -> Result<(), StepError> {
    let act = async |_| {
        ledger(cx).add("wire");
        std::future::pending::<Result<(), String>>().await
    };
    cx.step("wire", act).await
}

async fn wired() -> Site {
    let site = Site::default();
    settle(&mut site.deploy(tree! { <Order> sequence { pay(what = "a"), wire() } }).await);
    site
}

#[tokio::test]
async fn a_retry_after_a_deploy_knows_what_was_paid_before() {
    let old = tree! { <Order> retry(2) { repeat(2) { sequence { pay(what = "a"), confirm(what = "b") } } } };
    let new = tree! { <Order>
        sequence { note(what = "x"), retry(2) { repeat(2) { sequence { pay(what = "y"), timeout(std::time::Duration::MAX) { pay(what = "a") }, confirm(what = "b") } } } }
    };
    let site = Site::resting(old, 1).await;
    let mut runner = site.deploy(new).await;
    answer_first(&mut runner, false).await;
    assert_eq!(site.finish(runner).await, "a a y ?b y ?b");
}

#[tokio::test]
async fn a_rollback_finds_the_work_of_a_node_that_was_away() {
    let old = || tree! { <Order> retry(2) { sequence { pay(what = "a"), confirm(what = "b") } } };
    let site = Site::resting(old(), 0).await;
    site.deploy(tree! { <Order> retry(2) { confirm(what = "b") } }).await;
    let mut runner = site.deploy(old()).await;
    answer_first(&mut runner, false).await;
    assert_eq!(site.finish(runner).await, "a ?b");
}

#[tokio::test]
async fn a_branch_that_ended_in_one_release_does_not_start_again_after_a_visit_to_another() {
    let new = || {
        tree! { <Order> parallel { confirm(what = "b"), sequence { note(what = "x"), for_each(parcel in parcels) { pay(what: parcel) } } } }
    };
    let site = Site::resting(new(), 0).await;
    requests_of(&mut site.deploy(tree! { <Order> confirm(what = "b") }).await).await;
    assert_eq!(site.finish_with(new()).await, "x a b c ?b");
}

#[tokio::test]
async fn an_approval_does_not_cover_a_changed_constant() {
    let site = Site::resting(tree! { <Order> refund(cents = 5) }, 0).await;
    let approved = site.store.requests("run").await.unwrap().remove(0);
    site.store.resolve("run", approved.id(), Answer::Approve).await.unwrap();
    let [asked] = requests_of(&mut site.deploy(tree! { <Order> refund(cents = 500) }).await)
        .await
        .try_into()
        .unwrap();
    assert_ne!(asked.id(), approved.id());
    assert_eq!((&asked.details()["cents"], site.ledger.lines()), (&500.into(), vec![]));
}

#[tokio::test]
async fn a_changed_constant_makes_no_second_call_of_a_finished_tool() {
    let tree = |cents: u32| tree! { <Order> retry(2) { sequence { refund(cents = cents), confirm(what = "b") } } };
    let site = Site::resting(tree(5), 1).await;
    let mut runner = site.deploy(tree(6)).await;
    answer_first(&mut runner, false).await;
    let doubt = requests_of(&mut runner).await.remove(0);
    assert_eq!(doubt.kind(), RequestKind::UnknownOutcome);
    // The host's word that it may run again is no approval of the new amount.
    runner.resolve(doubt.id(), Answer::Approve).await.unwrap();
    assert_eq!(requests_of(&mut runner).await[0].kind(), RequestKind::Approval);
    assert_eq!(site.ledger.lines(), ["refund 5"]);
}

#[tokio::test]
async fn an_unknown_outcome_outlasts_a_move_and_a_restart() {
    let site = wired().await;
    let moved =
        tree! { <Order> sequence { note(what = "x"), pay(what = "a"), retry(2) { wire() } } };
    let unknown = requests_of(&mut site.deploy(moved).await).await;
    assert_eq!(unknown[0].kind(), RequestKind::UnknownOutcome);

    let without = tree! { <Order> sequence { pay(what = "a"), note(what = "end") } };
    let runner = site.attach(site.runner(without).restart_if_changed()).await.unwrap();
    assert_eq!(site.finish(runner).await, "a wire end");
    assert_eq!(site.store.requests("run").await.unwrap(), unknown);
}

#[tokio::test]
async fn a_restart_leaves_alone_a_run_that_can_be_carried_over() {
    let site =
        Site::resting(tree! { <Order> sequence { note(what = "a"), refund(cents = 5) } }, 0).await;
    let request = site.store.requests("run").await.unwrap();
    let new = tree! { <Order> sequence { note(what = "a"), refund(cents = 5), note(what = "c") } };
    let mut runner = site.attach(site.runner(new).restart_if_changed()).await.unwrap();
    assert_eq!(requests_of(&mut runner).await, request);
}

#[tokio::test]
async fn a_restart_takes_the_smallest_branch_and_passes_what_has_finished() {
    let old = tree! { <Order> parallel { confirm(what = "p"), sequence { note(what = "a"), refund(cents = 5) } } };
    let new = tree! { <Order>
        parallel { confirm(what = "p"), sequence { price() -> quote, note(what = "a"), refund(cents = 5), bill(cents: quote) } }
    };
    let site = Site::resting(old, 0).await;
    let untouched = site.store.requests("run").await.unwrap().remove(0);
    let mut runner = site.attach(site.runner(new).restart_if_changed()).await.unwrap();
    assert_eq!(requests_of(&mut runner).await[0], untouched);
    assert_eq!(site.finish(runner).await, "a ?p ?refund refund 5 bill 500");
}

#[test]
fn the_explorer_deploys_after_every_commit() {
    fn runner(tree: impl Node<Order>, ledger: &Ledger) -> Runner<Order> {
        Runner::new(tree, Order::default()).extension(ledger.clone())
    }
    let old = |ledger: &Ledger| {
        runner(tree! { <Order> sequence { pay(what = "a"), refund(cents = 5) } }, ledger)
    };
    let is_once =
        |ledger: &Ledger, _: &Order| ledger.lines().iter().filter(|it| *it == "a").count() <= 1;
    let wrapped = |ledger: &Ledger| {
        runner(
            tree! { <Order> retry(2) { sequence { pay(what = "x"), pay(what = "a"), refund(cents = 5) } } },
            ledger,
        )
    };
    assert!(
        explore(old).may_deploy(wrapped).always("paid once", is_once).run().unwrap().is_complete()
    );

    let quoted = |ledger: &Ledger| {
        runner(
            tree! { <Order> sequence { price() -> quote, pay(what = "a"), refund(cents = 5), bill(cents: quote) } },
            ledger,
        )
    };
    let story = explore(old).may_deploy(quoted).run().unwrap_err().to_string();
    assert!(story.contains("the next release is deployed") && story.contains("`quote`"), "{story}");
}

#[tokio::test]
async fn a_renamed_leaf_keeps_its_finished_effects_through_a_restart_or_a_move() {
    #[node]
    async fn settle_up(parcel: &str, cx: &Ctx) -> Result<bool, StepError> {
        pay(parcel, cx).await?;
        confirm(parcel, cx).await
    }
    #[node]
    async fn charge(parcel: &str, cx: &Ctx) -> Result<bool, StepError> {
        settle_up(parcel, cx).await
    }
    for (restarts, happens) in [(true, "a b ?a ?b c ?c"), (false, "a b ?b c ?c")] {
        let site =
            Site::resting(tree! { <Order> for_each(parcel in parcels) { settle_up(parcel) } }, 1)
                .await;
        let runner = site.runner(tree! { <Order> for_each(parcel in parcels) { charge(parcel) } });
        let moving = jianmu::deploy::Migration::new("m").go_on("settle_up", "charge");
        let runner = if restarts { runner.restart_if_changed() } else { runner.migrate(moving) };
        assert_eq!(site.finish(site.attach(runner).await.unwrap()).await, happens);
    }
}

#[tokio::test]
async fn a_call_that_gains_an_id_is_still_the_same() {
    let site = Site::resting(
        tree! { <Order> retry(2) { sequence { pay(what = "a"), confirm(what = "b") } } },
        0,
    )
    .await;
    let mut runner = site.deploy(tree! { <Order> retry(2) { sequence { #[id("first")] pay(what = "a"), confirm(what = "b") } } }).await;
    answer_first(&mut runner, false).await;
    assert_eq!(site.finish(runner).await, "a ?b");
}

#[tokio::test]
async fn an_answer_does_not_cover_a_node_that_now_reads_another_key() {
    #[node]
    async fn double_check(flag: bool, cx: &Ctx) -> Result<bool, StepError> {
        Ok(confirm("sure", cx).await? || flag)
    }
    let site = Site::resting(tree! { <Order> double_check(flag: is_vip) }, 0).await;
    let answered = site.store.requests("run").await.unwrap().remove(0);
    site.store.resolve("run", answered.id(), Answer::Value(true.into())).await.unwrap();
    assert_eq!(site.finish_with(tree! { <Order> double_check(flag: is_withdrawn) }).await, "?sure");
}

#[subtree]
fn pay_and_note(parcel: &str) {
    tree! { sequence { pay(what: parcel), note(what: parcel) } }
}

#[tokio::test]
async fn splitting_or_fusing_a_for_each_repeats_and_loses_nothing() {
    let fused = || tree! { <Order> sequence { for_each(parcel in parcels) { pay_and_note(parcel) }, confirm(what = "q") } };
    let split = || {
        tree! { <Order> sequence {
            for_each(parcel in parcels) { note(what: parcel) },
            confirm(what = "q"),
            for_each(parcel in parcels) { pay(what: parcel) },
        } }
    };
    assert!(Site::resting(split(), 0).await.refusal(fused()).await.contains("never come to it"));
    let site = Site::resting(fused(), 0).await;
    assert!(site.refusal(split()).await.contains("done twice"));
    let runner = site.attach(site.runner(split()).restart_if_changed()).await.unwrap();
    assert_eq!(site.finish(runner).await, "a a b b c c ?q");
}

#[tokio::test]
async fn a_retry_knows_the_items_of_a_for_each_that_has_been_split_or_given_an_id() {
    let old = || tree! { <Order> retry(2) { sequence { for_each(parcel in parcels) { pay_and_note(parcel) }, confirm(what = "q") } } };
    let split = tree! { <Order> retry(2) { sequence {
        for_each(parcel in parcels) { note(what: parcel) },
        for_each(parcel in parcels) { pay(what: parcel) },
        confirm(what = "q"),
    } } };
    let named = tree! { <Order>
        retry(2) { sequence { #[id("all")] for_each(parcel in parcels) { pay_and_note(parcel) }, confirm(what = "q") } }
    };
    for new in [split.boxed(), named.boxed()] {
        let site = Site::resting(old(), 0).await;
        let mut runner = site.deploy(new).await;
        answer_first(&mut runner, false).await;
        assert_eq!(site.finish(runner).await, "a a b b c c a b c ?q");
    }
}

#[tokio::test]
async fn a_run_cannot_get_a_retry_around_a_turn_whose_calls_were_not_kept() {
    let turn = || {
        let script =
            jianmu::model::Scripted::new().call("refund", serde_json::json!({ "cents": 5 }));
        let agent = Agent::new(script.text("Done.")).tools(tools![refund]);
        tree! { <Order> sequence {
            let talk = Chat::new();
            react(chat: &mut talk, prompt = "Refund.", agent = agent) -> _,
            confirm(what = "a"),
        } }
    };
    let site = Site::resting(turn(), 1).await;
    let refusal = site.refusal(tree! { <Order> retry(2) { splice(turn()) } }).await;
    assert!(refusal.contains("finished calls could be made twice"), "{refusal}");
}

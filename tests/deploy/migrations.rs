//! What a migration does, and that it does so once, with the move.

use jianmu::deploy::Migration;
use jianmu::prelude::*;
use jianmu::store::StoreError;
use serde::{Deserialize, Serialize};

use super::{Order, Site, bill, confirm, note, pay, price};
use crate::durable::requests_of;

fn old() -> impl Node<Order> {
    tree! { <Order> sequence { note(what = "a"), confirm(what = "b"), note(what = "c") } }
}

fn quoted() -> impl Node<Order> {
    tree! { <Order> sequence { price() -> quote, note(what = "a"), confirm(what = "b"), bill(cents: quote) } }
}

fn fee() -> Migration<Order> {
    Migration::new("fee").change(|order: &mut Order| order.total += 7)
}

impl Site {
    async fn migrate(
        &self,
        tree: impl Node<Order>,
        migration: Migration<Order>,
    ) -> Result<Runner<Order>, StoreError> {
        self.attach(self.runner(tree).migrate(migration)).await
    }
}

#[tokio::test]
async fn a_change_is_made_once_even_across_a_rollback_and_never_to_a_new_run() {
    let site = Site::resting(old(), 0).await;
    assert_eq!(site.migrate(old(), fee()).await.unwrap().state().total, 7);
    requests_of(&mut site.deploy(old()).await).await;
    assert_eq!(site.migrate(old(), fee()).await.unwrap().state().total, 7);

    let site = Site::default();
    for _ in 0..2 {
        assert_eq!(site.migrate(old(), fee()).await.unwrap().state().total, 0);
    }
}

#[tokio::test]
async fn a_migration_and_its_move_are_one_commit_or_none() {
    let supplying = || fee().supply("quote", |order| order.quote = Some(450));
    let site = Site::resting(old(), 0).await;
    let commits = site.store.commits();
    assert!(site.migrate(quoted(), fee()).await.is_err());
    assert_eq!(site.store.commits(), commits);
    site.store.fail_commit(commits + 1);
    assert!(site.migrate(quoted(), supplying()).await.is_err());
    assert_eq!(site.store.state_at("run", None).await.unwrap()["total"], 0);

    let step = site.store.run("run").await.unwrap().unwrap().step;
    drop(site.migrate(quoted(), supplying()).await.unwrap());
    assert_eq!(site.store.run("run").await.unwrap().unwrap().step, step + 1);
    let runner = site.migrate(quoted(), supplying()).await.unwrap();
    assert_eq!(runner.state().total, 7);
    assert_eq!(site.finish(runner).await, "a ?b bill 450");
}

#[tokio::test]
async fn a_supply_that_leaves_its_key_empty_is_refused() {
    let site = Site::resting(old(), 0).await;
    let error =
        site.migrate(quoted(), Migration::new("m").supply("quote", |_| {})).await.unwrap_err();
    assert!(error.to_string().contains("has left it `None`"), "{error}");
}

#[tokio::test]
async fn the_runs_of_a_removed_node_go_on_where_they_are_told() {
    let new = || {
        tree! { <Order> sequence {
            pay(what = "x"),
            match is_vip { true => pay(what = "vip"), false => for_each(parcel in parcels) { pay(what: parcel) } },
            note(what = "a"),
            note(what = "c"),
        } }
    };
    let site = Site::resting(old(), 0).await;
    let error =
        site.migrate(new(), Migration::new("m").go_on("confirm", "nowhere")).await.unwrap_err();
    assert!(error.to_string().contains("`nowhere`, which names 0 nodes"), "{error}");
    // The run has not been ticked in its new place when it is resumed again.
    drop(site.migrate(new(), Migration::new("m").go_on("confirm", "match")).await.unwrap());
    assert_eq!(site.store.requests("run").await.unwrap(), []);
    assert_eq!(site.finish_with(new()).await, "a a b c c");
}

#[tokio::test]
async fn a_run_may_be_told_to_stay_and_pass_over_what_has_moved_behind_it() {
    let site = Site::resting(old(), 0).await;
    let request = site.store.requests("run").await.unwrap();
    let new =
        tree! { <Order> sequence { note(what = "a"), note(what = "c"), confirm(what = "b") } };
    let mut runner =
        site.migrate(new, Migration::new("m").go_on("confirm", "confirm")).await.unwrap();
    assert_eq!(requests_of(&mut runner).await, request);
    assert_eq!(site.finish(runner).await, "a ?b");
}

#[tokio::test]
async fn a_key_may_be_renamed_and_a_state_converted() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Renamed {
        cents: u32,
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Converted {
        euros: String,
    }
    let site = Site::resting(
        tree! { <Order> sequence { price() -> total, confirm(what = "b"), bill(cents: total) } },
        0,
    )
    .await;
    let tree = tree! { <Renamed> sequence { price() -> cents, confirm(what = "b"), bill(cents) } };
    let runner = Runner::new(tree, Renamed::default())
        .migrate(Migration::new("rename").rename_key("total", "cents"));
    assert_eq!(runner.attach(site.store.clone(), "run").await.unwrap().state().cents, 500);

    let convert = Migration::new("euros")
        .convert(|old: Renamed| Converted { euros: format!("{}", old.cents / 100) });
    let runner = Runner::new(tree! { <Converted> confirm(what = "b") }, Converted::default())
        .migrate(convert);
    assert_eq!(runner.attach(site.store.clone(), "run").await.unwrap().state().euros, "5");
}

#[tokio::test]
async fn two_migrations_may_not_share_a_name() {
    let site = Site::default();
    let error = site.attach(site.runner(old()).migrate(fee()).migrate(fee())).await.unwrap_err();
    assert!(error.to_string().contains("two migrations are called `fee`"), "{error}");
}

#[tokio::test]
async fn a_change_that_clears_a_needed_key_is_refused() {
    let site = Site::resting(quoted(), 0).await;
    let error = site
        .migrate(quoted(), Migration::new("m").change(|order: &mut Order| order.quote = None))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("the key `quote`"), "{error}");
}

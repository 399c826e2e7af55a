//! What each kind of change does to a stored run, with no migration.

use std::pin::Pin;
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::{ManualClock, NodeId, NodeInfo, Outline, Progress, Tick};

use super::{Order, Site, answer_first, bill, confirm, note, pay, price};
use crate::durable::{requests_of, settle};

const HOUR: Duration = Duration::from_secs(3600);

/// It rests at `b`.
async fn three_steps() -> Site {
    let tree =
        tree! { <Order> sequence { note(what = "a"), confirm(what = "b"), note(what = "c") } };
    Site::resting(tree, 0).await
}

#[tokio::test]
async fn a_finished_run_opens_with_its_outcome_whatever_has_changed() {
    let site = Site::default();
    site.finish_with(tree! { <Order> note(what = "a") }).await;
    let mut runner =
        site.deploy(tree! { <Order> selector { pay(what = "b"), confirm(what = "c") } }).await;
    assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
    runner.restart();
    assert_eq!(site.finish(runner).await, "a b");
}

#[tokio::test]
async fn a_later_node_runs_and_an_earlier_one_is_passed_over() {
    let site = three_steps().await;
    let request = site.store.requests("run").await.unwrap();
    let tree = tree! { <Order>
        sequence { pay(what = "x"), note(what = "a"), confirm(what = "b"), pay(what = "y"), note(what = "c") }
    };
    let mut runner = site.deploy(tree).await;
    assert_eq!(requests_of(&mut runner).await, request);
    assert_eq!(site.finish(runner).await, "a ?b y c");
}

#[tokio::test]
async fn a_new_guard_is_asked_at_once() {
    let site = three_steps().await;
    let tree = tree! { <Order>
        reactive_sequence { check(|s| s.is_vip), sequence { note(what = "a"), confirm(what = "b") } }
    };
    assert!(matches!(site.deploy(tree).await.run().await.unwrap(), Outcome::Failed(_)));
    assert_eq!(site.store.requests("run").await.unwrap(), []);
}

#[tokio::test]
async fn a_run_stays_in_its_arm_when_the_arms_are_swapped() {
    let old = tree! { <Order> match is_vip { false => confirm(what = "5"), true => confirm(what = "500") } };
    let new = tree! { <Order> match is_vip { true => confirm(what = "500"), false => confirm(what = "5") } };
    assert_eq!(Site::resting(old, 0).await.finish_with(new).await, "?5");
}

#[tokio::test]
async fn a_node_that_has_moved_to_another_arm_is_not_followed() {
    let old =
        tree! { <Order> match is_vip { false => confirm(what = "5"), true => note(what = "a") } };
    let new =
        tree! { <Order> match is_vip { false => note(what = "a"), true => confirm(what = "5") } };
    assert!(Site::resting(old, 0).await.refusal(new).await.contains("another arm"));
}

#[tokio::test]
async fn calls_that_differ_only_in_a_constant_are_told_apart() {
    let old = tree! { <Order> sequence { confirm(what = "a"), confirm(what = "b") } };
    let new =
        tree! { <Order> sequence { confirm(what = "b"), confirm(what = "a"), note(what = "end") } };
    assert_eq!(Site::resting(old, 1).await.finish_with(new).await, "?b end");
}

#[tokio::test]
async fn equal_calls_are_told_apart_by_their_neighbours_or_refused() {
    let old = || tree! { <Order> sequence { confirm(what = "q"), note(what = "a"), confirm(what = "q") } };
    let fewer =
        tree! { <Order> sequence { note(what = "a"), confirm(what = "q"), note(what = "end") } };
    assert_eq!(Site::resting(old(), 1).await.finish_with(fewer).await, "a ?q end");
    let more = tree! { <Order>
        sequence { confirm(what = "q"), note(what = "a"), confirm(what = "q"), confirm(what = "q") }
    };
    assert!(Site::resting(old(), 1).await.refusal(more).await.contains("cannot be told"));
}

#[tokio::test]
async fn a_finished_node_that_has_moved_ahead_is_passed_once_even_after_another_resume() {
    let old = tree! { <Order> repeat(2) { sequence { note(what = "a"), confirm(what = "b"), confirm(what = "c") } } };
    let new = || {
        tree! { <Order> repeat(2) { sequence { confirm(what = "b"), confirm(what = "c"), retry(2) { note(what = "a") } } } }
    };
    let site = Site::resting(old, 0).await;
    let mut runner = site.deploy(new()).await;
    answer_first(&mut runner, true).await;
    requests_of(&mut runner).await;
    drop(runner);
    assert_eq!(site.finish_with(new()).await, "a ?c ?b ?c a");
}

#[tokio::test]
async fn a_node_that_was_to_be_passed_runs_in_the_next_round_if_this_one_fails_first() {
    let old = tree! { <Order> loop_until_success(2) { sequence { note(what = "a"), confirm(what = "b") } } };
    let new = tree! { <Order> loop_until_success(2) { sequence { confirm(what = "b"), note(what = "a") } } };
    let site = Site::resting(old, 0).await;
    let mut runner = site.deploy(new).await;
    answer_first(&mut runner, false).await;
    assert_eq!(site.finish(runner).await, "a ?b a");
}

#[tokio::test]
async fn a_node_that_is_still_to_run_may_not_move_behind_the_run() {
    let new =
        tree! { <Order> sequence { note(what = "a"), note(what = "c"), confirm(what = "b") } };
    let refusal = three_steps().await.refusal(new).await;
    assert!(
        refusal.contains("`sequence/note#2`") && refusal.contains("never come to it"),
        "{refusal}"
    );
}

#[tokio::test]
async fn the_running_node_may_be_wrapped_unwrapped_and_moved_into_a_subtree() {
    #[subtree]
    fn closing() {
        tree! { sequence { confirm(what = "b"), note(what = "c") } }
    }
    let site = three_steps().await;
    let request = site.store.requests("run").await.unwrap();
    let releases = [
        tree! { <Order> sequence { note(what = "a"), retry(3) { timeout(HOUR) { confirm(what = "b") } }, note(what = "c") } },
        tree! { <Order> parallel { sequence { note(what = "a"), closing() }, pay(what = "x") } },
        tree! { <Order> sequence { confirm(what = "b"), note(what = "c") } },
    ];
    for tree in releases {
        assert_eq!(requests_of(&mut site.deploy(tree).await).await, request);
    }
    assert_eq!(site.finish_with(tree! { <Order> closing() }).await, "a x ?b c");
}

#[tokio::test]
async fn loops_keep_their_counts_and_limits_their_time() {
    let (site, clock) = (Site::default(), ManualClock::new());
    let old = tree! { <Order> deadline(3 * HOUR) { repeat(3) { confirm(what = "b") } } };
    let mut runner = site.attach(site.runner(old).clock(clock.clone())).await.unwrap();
    answer_first(&mut runner, true).await;
    requests_of(&mut runner).await;
    drop(runner);
    clock.advance(HOUR);
    let new = tree! { <Order>
        sequence { note(what = "a"), deadline(3 * HOUR) { repeat(3) { sequence { confirm(what = "b"), note(what = "c") } } } }
    };
    let mut runner = site.attach(site.runner(new).clock(clock.clone())).await.unwrap();
    settle(&mut runner);
    assert_eq!(runner.next_timer(), Some(2 * HOUR));
    assert_eq!(site.finish(runner).await, "?b c ?b c");
}

#[tokio::test]
async fn nested_loops_keep_their_own_counts_when_the_inner_one_grows() {
    let old = tree! { <Order> repeat(1) { sequence { repeat(2) { confirm(what = "b") }, note(what = "c") } } };
    let new = tree! { <Order>
        repeat(1) { sequence { repeat(2) { sequence { confirm(what = "b"), pay(what = "x") } }, note(what = "c") } }
    };
    assert_eq!(Site::resting(old, 1).await.finish_with(new).await, "?b x c");
}

#[tokio::test]
async fn the_ended_branches_of_a_parallel_stay_ended_and_a_new_one_starts() {
    let old = tree! { <Order> parallel { note(what = "a"), confirm(what = "b") } };
    let new = tree! { <Order> parallel { confirm(what = "b"), pay(what = "x"), note(what = "A") } };
    assert_eq!(Site::resting(old, 0).await.finish_with(new).await, "a x ?b");
}

#[tokio::test]
async fn running_branches_may_not_be_put_one_after_the_other() {
    let old = tree! { <Order> parallel { confirm(what = "a"), confirm(what = "b") } };
    let new = tree! { <Order> sequence { confirm(what = "a"), confirm(what = "b") } };
    assert!(Site::resting(old, 0).await.refusal(new).await.contains("one child at a time"));
}

#[tokio::test]
async fn a_run_is_refused_if_a_later_node_would_lack_a_key() {
    let site = three_steps().await;
    let optional =
        tree! { <Order> sequence { price() -> quote, confirm(what = "b"), bill(cents: quote) } };
    let refusal = site.refusal(optional).await;
    assert!(refusal.contains("at `sequence/bill`, it needs the key `quote`"), "{refusal}");
    assert!(refusal.contains(r#"Migration::supply("quote""#), "{refusal}");
    // It would bill 0.
    let plain =
        tree! { <Order> sequence { price() -> total, confirm(what = "b"), bill(cents: total) } };
    assert!(site.refusal(plain).await.contains("the key `total`"));
    let written_later =
        tree! { <Order> sequence { confirm(what = "b"), price() -> quote, bill(cents: quote) } };
    assert_eq!(site.finish_with(written_later).await, "a ?b bill 500");
}

#[tokio::test]
async fn a_write_that_one_deploy_passed_over_is_missed_by_the_next() {
    let site = three_steps().await;
    site.deploy(tree! { <Order> sequence { price() -> total, confirm(what = "b") } }).await;
    let reading =
        tree! { <Order> sequence { price() -> total, confirm(what = "b"), bill(cents: total) } };
    assert!(site.refusal(reading).await.contains("the key `total`"));
}

#[tokio::test]
async fn a_running_node_that_is_gone_is_refused_unless_an_id_names_it() {
    #[node]
    async fn consult(what: &str, cx: &Ctx) -> Result<bool, jianmu::StepError> {
        cx.question("confirm", what).await
    }
    let site = three_steps().await;
    let refusal =
        site.refusal(tree! { <Order> sequence { note(what = "a"), consult(what = "b") } }).await;
    assert!(
        refusal.contains("`sequence/confirm`") && refusal.contains(r#"#[id("confirm")]"#),
        "{refusal}"
    );
    let renamed =
        tree! { <Order> sequence { note(what = "a"), #[id("confirm")] consult(what = "b") } };
    assert_eq!(site.finish_with(renamed).await, "a ?b");
}

#[node]
fn print(parcel: &str, cents: u32) -> String {
    format!("{parcel} {cents}")
}

#[subtree]
fn ship(parcel: &str) -> String {
    tree! { let cents: u32;
        sequence { price() -> cents, pay(what: parcel), confirm(what: parcel), print(parcel, cents) -> return }
    }
}

async fn shipping() -> Site {
    let tree = tree! { <Order> for_each(parcel in parcels, limit = 2) { ship(parcel) } -> labels };
    Site::resting(tree, 1).await
}

#[tokio::test]
async fn each_item_goes_on_in_a_changed_subtree_with_its_private_keys() {
    #[subtree(name = "ship")]
    fn new_ship(parcel: &str) -> String {
        tree! { let extra: u32; let cents: u32;
            sequence {
                price() -> cents,
                retry(2) { sequence { pay(what: parcel), confirm(what: parcel) } },
                price() -> extra,
                bill(cents: extra),
                print(parcel, cents) -> return,
            }
        }
    }
    let site = shipping().await;
    let tree = || {
        tree! { <Order> sequence { note(what = "x"), for_each(parcel in parcels) { new_ship(parcel) } -> labels } }
    };
    let happened = site.finish_with(tree()).await;
    assert!(happened.starts_with("a b c ?") && happened.matches("bill").count() == 2, "{happened}");
    assert_eq!(site.deploy(tree()).await.into_state().labels.unwrap(), ["a 500", "b 500", "c 500"]);
}

#[tokio::test]
async fn a_subtree_may_not_end_without_a_private_key_or_its_result() {
    #[subtree(name = "ship")]
    fn lacks_key(parcel: &str) -> String {
        tree! { let fee: u32; sequence { price() -> fee, confirm(what: parcel), print(parcel, cents: fee) -> return } }
    }
    #[subtree(name = "ship")]
    fn lacks_result(parcel: &str) -> String {
        tree! { sequence { #[id("early")] print(parcel, cents = 1) -> return, confirm(what: parcel) } }
    }
    let site = shipping().await;
    let tree = tree! { <Order> for_each(parcel in parcels) { lacks_key(parcel) } -> labels };
    assert!(site.refusal(tree).await.contains("the key `fee`"));
    let tree = tree! { <Order> for_each(parcel in parcels) { lacks_result(parcel) } -> labels };
    assert!(site.refusal(tree).await.contains("the key `return`"));
}

#[tokio::test]
async fn a_run_is_refused_if_its_arm_may_have_been_split() {
    let old = || tree! { <Order> match total { 9 => note(what = "a"), _ => sequence { confirm(what = "q"), note(what = "small") } } };
    let split = tree! { <Order> match total {
        0 => sequence { confirm(what = "q"), note(what = "small") },
        _ => sequence { confirm(what = "q"), note(what = "large") },
    } };
    assert!(Site::resting(old(), 0).await.refusal(split).await.contains("moved to another arm"));
    let grown = tree! { <Order> match total { 8 | 9 => note(what = "a"), 7 => note(what = "b"), _ => sequence { confirm(what = "q"), note(what = "small") } } };
    assert_eq!(Site::resting(old(), 0).await.finish_with(grown).await, "?q small");
}

#[tokio::test]
async fn an_arms_guard_may_change() {
    let old =
        tree! { <Order> match total { n if n < 5 => confirm(what = "q"), _ => note(what = "a") } };
    let new =
        tree! { <Order> match total { n if n < 6 => confirm(what = "q"), _ => note(what = "a") } };
    assert_eq!(Site::resting(old, 0).await.finish_with(new).await, "?q");
}

#[tokio::test]
async fn equal_calls_stay_in_their_branches_when_those_are_swapped() {
    let old = tree! { <Order> selector {
        sequence { check(|s| s.is_vip), confirm(what = "q"), note(what = "vip") },
        sequence { confirm(what = "q"), note(what = "plain") },
    } };
    let new = tree! { <Order> selector {
        sequence { check(|s| !s.is_vip), confirm(what = "q"), note(what = "plain") },
        sequence { confirm(what = "q"), note(what = "vip") },
    } };
    assert_eq!(Site::resting(old, 0).await.finish_with(new).await, "?q plain");
}

#[tokio::test]
async fn a_condition_needs_a_key_that_the_new_tree_writes_for_it() {
    let new = tree! { <Order> sequence { price() -> total, confirm(what = "b"), check(|s| s.total > 0) } };
    assert!(three_steps().await.refusal(new).await.contains("the key `total`"));
}

#[tokio::test]
async fn a_key_does_not_count_as_written_if_a_finished_node_stored_its_result_elsewhere() {
    #[node]
    fn tip() -> u32 {
        2
    }
    let old = tree! { <Order> sequence { price() -> total, tip() -> quote, confirm(what = "b"), bill(cents: total) } };
    let new = tree! { <Order> sequence { price() -> quote, tip() -> total, confirm(what = "b"), bill(cents: quote) } };
    assert!(Site::resting(old, 0).await.refusal(new).await.contains("the key `quote`"));
}

#[tokio::test]
async fn a_for_each_may_drop_its_result_and_gains_one_only_by_going_through_its_items_again() {
    let dropping = || tree! { <Order> for_each(parcel in parcels) { ship(parcel) } -> _ };
    assert_eq!(shipping().await.finish_with(dropping()).await.matches('?').count(), 2);
    let site = Site::resting(dropping(), 1).await;
    let keeping = || tree! { <Order> for_each(parcel in parcels) { ship(parcel) } -> labels };
    assert!(site.refusal(keeping()).await.contains("now has a result"));
    let runner = site.attach(site.runner(keeping()).restart_if_changed()).await.unwrap();
    assert_eq!(site.finish(runner).await, "a b ?a ?b c ?c");
}

/// A hand-written sequence.
struct Steps {
    id: NodeId,
    next: usize,
    children: Vec<BoxNode<Order>>,
}

impl Node<Order> for Steps {
    fn tick(mut self: Pin<&mut Self>, order: &mut Order, tick: &mut Tick<'_>) -> Status {
        let Self { next, children, .. } = &mut *self;
        while let Some(child) = children.get_mut(*next) {
            match Pin::new(child).tick(order, tick) {
                Status::Success => *next += 1,
                other => return other,
            }
        }
        Status::Success
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let next = std::mem::take(&mut self.next);
        Pin::new(&mut self.children[next]).halt(tick);
    }

    fn persist(mut self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let Self { id, next, children } = &mut *self;
        progress.value(id, next);
        Pin::new(&mut children[*next]).persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        let children =
            |outline: &mut Outline| self.children.iter().for_each(|it| it.describe(outline));
        outline.node(NodeInfo::new("steps"), &self.id, children);
    }
}

#[tokio::test]
async fn a_hand_written_composite_may_move_but_not_change_its_children() {
    let children = || {
        vec![
            tree! { <Order> note(what = "a") }.boxed(),
            tree! { <Order> confirm(what = "b") }.boxed(),
        ]
    };
    let steps = |children| Steps { id: NodeId::new(), next: 0, children };
    let site = Site::resting(steps(children()), 0).await;
    let reversed = steps(children().into_iter().rev().collect());
    for changed in [reversed.boxed(), jianmu::tree::parallel(children())] {
        assert!(site.refusal(changed).await.contains("hand-written composite"));
    }
    let moved =
        tree! { <Order> sequence { pay(what = "x"), splice(steps(children())), note(what = "c") } };
    assert_eq!(site.finish_with(moved).await, "a ?b c");
}

#[tokio::test(start_paused = true)]
async fn a_retry_whose_count_is_lowered_in_its_back_off_makes_no_further_try() {
    let tree = |count: u32| {
        tree! { <Order> retry(count, backoff = std::time::Duration::from_secs(3600)) { force_failure { note(what = "a") } } }
    };
    let site = Site::default();
    let mut runner = site.deploy(tree(5)).await;
    (0..4).for_each(|_| _ = runner.tick());
    drop(runner);
    let mut runner = site.deploy(tree(1)).await;
    assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
    assert_eq!(site.ledger.lines(), ["a"]);
}

#[tokio::test]
async fn a_repeat_whose_count_is_lowered_makes_no_further_round() {
    let (site, tree) =
        (Site::default(), |count: u32| tree! { <Order> repeat(count) { note(what = "a") } });
    // A tree that never rests is committed after 64 ticks.
    let mut runner = site.deploy(tree(1000)).await;
    (0..64).for_each(|_| _ = runner.tick());
    drop(runner);
    assert_eq!(site.finish_with(tree(10)).await.matches('a').count(), 64);
}

//! What a search tries, and what it says.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use jianmu::StepError;
use jianmu::nodes::{wait, wait_forever};
use jianmu::prelude::*;
use jianmu::store::{Memory, Store, StoreError};
use jianmu::testing::{Disturbance, Explorer, Fault, Happening, explore};

use super::{Bank, Order, SECOND, expect_nothing, expect_story, runner, safe_step, step};

/// No step, so a resume does it again.
#[node]
async fn careless_charge(bank: &Bank) -> String {
    bank.enter("charge", "");
    "paid".to_owned()
}

fn careless(most: usize) -> Explorer<'static, Bank, Order> {
    explore(|bank: &Bank| {
        runner(tree! { <Order>
            sequence { wait(duration = SECOND), careless_charge(bank = bank.clone()) -> receipt, wait(duration = SECOND) }
        })
    })
    .always("not charged too often", move |bank, _| bank.count("charge") <= most)
}

#[test]
fn a_counterexample_has_the_fewest_disturbances_and_replays_from_its_token() {
    let lines = [
        "not charged too often",
        "`receipt` is now \"paid\"",
        "killed before step",
        "a new process",
        ".replay(",
    ];
    let found = expect_story(careless(1).run(), &lines);
    assert_eq!((found.fault(), found.disturbances()), (Fault::Property, 1));
    let replayed = careless(1).replay(found.token()).unwrap_err();
    let story = |text: String| text.split("This has").next().unwrap().to_owned();
    assert_eq!(story(replayed.to_string()), story(found.to_string()));
    assert!(!careless(2).replay(found.token()).unwrap().is_complete());

    for (token, words) in [("c1.1", "is not a token"), ("0:c99.1", "cannot happen to this tree")] {
        let refusal = careless(1).replay(token).unwrap_err();
        assert!(
            refusal.fault() == Fault::Setup && refusal.to_string().contains(words),
            "{refusal}"
        );
    }
}

#[test]
fn a_random_schedule_finds_what_is_past_the_bound_and_is_shrunk() {
    let found = careless(2).max_disturbances(1).random_schedules(2000).run();
    assert_eq!(expect_story(found, &["not charged too often"]).disturbances(), 2);
}

#[test]
fn a_counterexample_can_be_written_to_a_store() {
    let found = careless(1).at_end("never paid", |_, order, _| order.receipt.is_none()).run();
    let (found, store) = (found.unwrap_err(), Memory::new());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        found.write_to(&store, "found").await.unwrap();
        let states = [Some(1), None].map(|step| store.state_at("found", step));
        for (state, receipt) in states.into_iter().zip([None, Some("paid")]) {
            assert_eq!(state.await.unwrap()["receipt"].as_str(), receipt);
        }
        assert!(matches!(found.write_to(&store, "found").await, Err(StoreError::Exists(_))));
    });
}

#[test]
fn a_search_that_runs_out_of_its_budget_is_never_shown_as_complete() {
    let report = careless(9).max_schedules(40).random_schedules(0).run().unwrap();
    assert!(!report.is_complete() && report.schedules() == 40);
    assert!(report.to_string().contains("some of those with 2 disturbances"), "{report}");
    assert!(report.to_string().contains("NOT complete"));
}

#[test]
fn a_report_names_what_was_not_tried() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order>
            selector { check(|s| !s.is_held), safe_step(bank = bank.clone(), what = "call", time = SECOND) -> _ }
        })
    })
    .never_before(Happening::effect("typo"), Happening::approval("typo"))
    .without(Disturbance::Pause);
    let report = found.run().unwrap();
    assert!(!report.is_complete());
    assert_eq!(report.unreached(), ["selector/safe_step"]);
    assert!(["[Pause]", "never `typo` before"].iter().all(|it| report.to_string().contains(it)));
}

#[test]
fn a_reservation_that_a_failure_leaves_behind_breaks_a_rule_of_order() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order>
            sequence {
                safe_step(bank = bank.clone(), what = "reserve", time = SECOND) -> _,
                check(|s| !s.is_held),
                safe_step(bank = bank.clone(), what = "ship", time = SECOND) -> _,
            }
        })
    })
    .may("the order is held", |order| order.is_held = true)
    .followed_by(Happening::effect("reserve"), ["release", "ship"].map(Happening::effect))
    .without(Disturbance::Cancel);
    expect_story(
        found.run(),
        &["every `reserve` is followed by `release` or `ship`", "the order is held"],
    );

    let twice = explore(|bank: &Bank| {
        runner(tree! { <Order>
            sequence {
                step(bank = bank.clone(), what = "reserve", time = SECOND) -> _,
                repeat(2) { step(bank = bank.clone(), what = "ship", time = SECOND) -> _ },
            }
        })
    });
    let found = twice.never_before(Happening::effect("ship"), Happening::effect("reserve")).run();
    assert_eq!(expect_story(found, &["never `ship` before `reserve`"]).disturbances(), 0);
}

#[test]
fn a_story_shows_what_a_long_chat_has_gained_and_not_the_turns_of_the_agents_loop() {
    let story = explore(|(): &()| {
        let script = jianmu::model::Scripted::new().call("missing", serde_json::json!({}));
        let agent = Agent::new(script.text("All done."));
        runner(tree! { <Order> react(&mut chat, prompt = "Go on. ".repeat(30), agent = agent) -> receipt })
    })
    .always("no answer", |(), order| order.receipt.is_none())
    .run()
    .unwrap_err()
    .to_string();
    let shows_answer = |line: &str| line.contains("now ends with") && line.contains("All done.");
    assert!(story.lines().any(shows_answer) && !story.contains("take_answer"), "{story}");
}

#[test]
fn the_host_has_a_step_run_again_whose_error_a_crash_has_lost() {
    #[node]
    async fn flaky(bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
        let charge = async |key: String| {
            bank.enter("try", &key);
            if bank.count("try") > 1 { Ok(()) } else { Err("down") }
        };
        cx.step("charge", charge).await
    }
    let search =
        explore(|bank: &Bank| runner(tree! { <Order> retry(3) { flaky(bank = bank.clone()) } }))
            .at_end("no failure", |_, _, outcome| !matches!(outcome, Outcome::Failed(_)));
    assert!(search.max_disturbances(1).random_schedules(0).run().unwrap().is_complete());
}

#[test]
fn days_take_no_time_and_downtime_counts() {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order> sequence { wait(duration = 3 * DAY), careless_charge(bank = bank.clone()) -> receipt } })
    })
    .always("never charged", |bank, _| bank.count("charge") == 0)
    .run();
    expect_story(found, &["259200.00", "`receipt` is now"]);
}

#[test]
fn a_run_that_only_waits_is_a_fault_unless_a_change_can_come_or_it_need_not_end() {
    let waiting = || {
        explore(|(): &()| {
            runner(tree! { <Order> reactive_selector { check(|s| s.is_held), wait_forever() } })
        })
    };
    expect_story(
        waiting().run(),
        &["waits for something that cannot come, at `reactive_selector/wait_forever`"],
    );
    let released = waiting().may("the order is held", |order| order.is_held = true);
    expect_nothing(released.run());
    assert!(expect_nothing(waiting().endless().run()).to_string().contains("cut off"));
}

#[node]
fn stamp() -> String {
    format!("{:?}", SystemTime::now())
}

#[node]
async fn sometimes_slow() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    if CALLS.fetch_add(1, Ordering::Relaxed) % 7 == 6 {
        tokio::time::sleep(SECOND).await;
    }
}

#[test]
fn a_program_that_is_not_deterministic_is_reported_with_where_two_runs_differ() {
    let found = explore(|(): &()| runner(tree! { <Order> stamp() -> receipt })).run();
    let found = expect_story(
        found,
        &["not deterministic", "first differ at line 1", "once:", "tv_nsec", "then:"],
    );
    assert_eq!(found.fault(), Fault::NotDeterministic);

    let found = explore(|(): &()| {
        runner(tree! { <Order> sequence { sometimes_slow(), wait(duration = SECOND) } })
    })
    .run();
    assert_eq!(expect_story(found, &["first differ"]).fault(), Fault::NotDeterministic);
}

#[node]
async fn show_key(cx: &Ctx) -> String {
    cx.idempotency_key()
}

#[test]
fn ids_come_from_the_seed() {
    let story = |seed| {
        let explorer =
            explore(|(): &()| runner(tree! { <Order> show_key() -> receipt })).seed(seed);
        explorer
            .always("no receipt", |(), order| order.receipt.is_none())
            .run()
            .unwrap_err()
            .to_string()
    };
    let key =
        |story: String| story.lines().find(|line| line.contains("is now")).unwrap().to_owned();
    assert_eq!(key(story(1)), key(story(1)));
    assert_ne!(key(story(1)), key(story(2)));
}

#[node]
fn explode() {
    panic!("no fuse");
}

#[node]
async fn how_many(cx: &Ctx) -> Result<(), StepError> {
    cx.question::<u32>("count", "How many?").await.map(drop)
}

#[test]
fn a_panic_and_a_test_that_cannot_be_run_are_named() {
    let found = explore(|(): &()| runner(tree! { <Order> explode() })).run();
    assert_eq!(expect_story(found, &["`explode` panicked: no fuse"]).fault(), Fault::Panic);

    let asking = || explore(|(): &()| runner(tree! { <Order> how_many() }));
    expect_story(asking().run(), &["list its answers with `.answers(\"count\""]);
    expect_story(
        asking().answers("count", ["many"]).run(),
        &["an answer that is listed for `count`"],
    );
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    expect_story(runtime.block_on(async { asking().run() }), &["not a `#[tokio::test]`"]);
}

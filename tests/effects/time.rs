//! Which time a `timeout` and a `deadline` count, and answers and cancels that come late.

use jianmu::store::{RunStatus, StoreError};
use jianmu::tool::ToolPolicy;
use jianmu::{FailureKind, Worker};

use super::*;
use crate::agent::{failure_of, succeed};

/// Takes two seconds, in two waits, so that it cannot end on the tick after a pause.
#[node]
async fn work() {
    sleep(SECOND).await;
    sleep(SECOND).await;
}

/// Works.
#[tool]
async fn slow_tool() {
    work().await;
}

async fn run_with_a_pause(mut runner: Runner<Order>) -> Outcome {
    let handle = runner.handle();
    tokio::spawn(async move {
        sleep(SECOND / 2).await;
        handle.pause();
        sleep(60 * SECOND).await;
        handle.resume();
    });
    runner.run().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_does_not_count_a_pause_and_a_deadline_does() {
    let timed = runner(tree! { <Order> timeout(3 * SECOND) { work() } });
    assert!(matches!(run_with_a_pause(timed).await, Outcome::Succeeded));
    let by_policy =
        runner(tree! { <Order> slow_tool() }).extension(ToolPolicy::new().timeout(3 * SECOND));
    assert!(matches!(run_with_a_pause(by_policy).await, Outcome::Succeeded));
    let too_short = runner(tree! { <Order> timeout(SECOND) { work() } });
    assert!(matches!(run_with_a_pause(too_short).await, Outcome::Failed(_)));
    let with_deadline = runner(tree! { <Order> deadline(3 * SECOND) { work() } });
    assert!(matches!(run_with_a_pause(with_deadline).await, Outcome::Failed(_)));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_does_not_count_the_time_after_the_future_of_run_is_dropped() {
    let mut runner = runner(tree! { <Order> timeout(3 * SECOND) { work() } });
    tokio::time::timeout(SECOND / 2, runner.run()).await.unwrap_err();
    sleep(60 * SECOND).await;
    succeed(&mut runner).await;
}

#[subtree]
fn bill(bank: &Bank, who: &str) -> String {
    tree! { timeout(3 * SECOND) { sequence { work(), charge(bank, who, delay = NOW) -> return } } }
}

#[tokio::test(start_paused = true)]
async fn a_graceful_shutdown_does_not_run_a_timeout_out() {
    let (bank, store) = (Bank::default(), Memory::new());
    let in_tree = bank.clone();
    let worker = Worker::new(store.clone()).tree("bill", move || {
        runner(tree! { <Order> parallel {
            pay(who = "fee", bank = in_tree.clone(), delay = 20 * SECOND) -> receipt,
            for_each(who in customers) { bill(bank = in_tree.clone(), who) } -> receipts,
        } })
    });
    let order = Order { customers: vec!["ann".into(), "bob".into()], ..Order::default() };
    worker.submit("bill", "run", order).await.unwrap();
    worker.run(sleep(SECOND)).await;
    assert_eq!(bank.done(), ["fee"]);
    assert_eq!(worker.run(worker.join("run")).await.unwrap().status, RunStatus::Succeeded);
    assert_eq!(bank.done(), ["fee", "ann", "bob"]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_stops_only_the_timeouts_above_it() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> parallel {
        retry(2) { timeout(SECOND) { charge(bank = bank.clone(), who = "ann", delay = 9 * SECOND) -> _ } },
        timeout(SECOND * 3 / 2) { work() },
    } });
    assert_eq!(failure_of(&mut runner).await.path(), "parallel/timeout");
}

/// Refunds.
#[tool(approval)]
async fn refund(#[bind] bank: &Bank) -> Result<String, BoxError> {
    sleep(SECOND / 10).await;
    bank.act("refund", String::new(), NOW).await
}

#[tokio::test(start_paused = true)]
async fn an_answer_after_a_timeout_is_refused_though_no_tick_has_withdrawn_its_request() {
    let bank = Bank::default();
    let tree = || tree! { <Order> timeout(SECOND) { refund(bank = bank.clone()) -> _ } };
    for mut runner in [runner(tree()), stored(tree(), &Memory::new()).await] {
        let request = request_of(&mut runner, RequestKind::Approval).await;
        sleep(2 * SECOND).await;
        assert!(matches!(
            runner.resolve(request.id(), Answer::Approve).await,
            Err(StoreError::Answer(_))
        ));
        assert_eq!(failure_of(&mut runner).await.kind(), FailureKind::TimedOut);
    }
    assert!(bank.done().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_the_store_has_accepted_is_acted_on() {
    let (bank, store) = (Bank::default(), Memory::new());
    let mut runner =
        stored(tree! { <Order> timeout(SECOND) { refund(bank = bank.clone()) -> _ } }, &store)
            .await;
    let request = request_of(&mut runner, RequestKind::Approval).await;
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    sleep(2 * SECOND).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["refund"]);
}

#[tokio::test]
async fn an_answer_after_a_deadline_is_refused_with_no_owner_running() {
    let store = Memory::new();
    let tree = || tree! { <Order> deadline(SECOND / 2) { confirm() } };
    let request = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
    sleep(SECOND / 2 + SECOND / 50).await;
    let late = store.resolve("run", request.id(), Answer::Value(true.into())).await;
    assert!(matches!(late, Err(StoreError::Answer(_))));
    assert_eq!(failure_of(&mut stored(tree(), &store).await).await.kind(), FailureKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_comes_after_the_run_has_ended_spares_the_next_turn() {
    let tree = || tree! { <Order> work() };
    let (mut plain, mut attached) = (runner(tree()), stored(tree(), &Memory::new()).await);
    for runner in [&mut plain, &mut attached] {
        succeed(runner).await;
        runner.handle().cancel();
    }
    attached.restart();
    succeed(&mut plain).await;
    succeed(&mut attached).await;
}

#[node]
async fn ask_or_default(limit: Option<Duration>, cx: &Ctx) -> String {
    let answer = cx.question::<String>("which", ());
    let Some(limit) = limit else { return answer.await.unwrap() };
    tokio::time::timeout(limit, answer).await.map_or("default".into(), Result::unwrap)
}

#[tokio::test(start_paused = true)]
async fn a_nodes_own_timer_fires_on_a_worker_and_a_run_without_one_is_given_back() {
    let store = Memory::new();
    let worker = Worker::new(store.clone())
        .tree("timed", || {
            runner(tree! { <Order> ask_or_default(limit = Some(5 * SECOND)) -> receipt })
        })
        .tree("patient", || runner(tree! { <Order> ask_or_default(limit = None) -> receipt }));
    for run in ["timed", "patient"] {
        worker.submit(run, run, Order::default()).await.unwrap();
    }
    let host = async {
        sleep(SECOND).await;
        assert!(store.hold("timed").await.is_err() && store.hold("patient").await.is_ok());
        worker.join("timed").await.unwrap();
    };
    worker.run(host).await;
    assert_eq!(store.state_at("timed", None).await.unwrap()["receipt"], "default");
    assert_eq!(store.requests("timed").await.unwrap(), []);
}

#[node]
async fn nap() {
    sleep(9 * SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn a_run_suspends_once_its_only_busy_branch_has_been_halted() {
    let trees = [
        tree! { <Order> parallel_any { confirm(), timeout(SECOND) { nap() } } }.boxed(),
        tree! { <Order> parallel { confirm(), race { nap(), jianmu::nodes::wait(duration = SECOND) } } }.boxed(),
        tree! { <Order> parallel_any { confirm(), loop_until_success(2, abort = |s| s.token == 0) { nap() } } }.boxed(),
    ];
    for tree in trees {
        let mut runner = runner(tree);
        let suspending = request_of(&mut runner, RequestKind::Question);
        tokio::time::timeout(2 * SECOND, suspending).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_leads_to_the_arm_that_a_timeout_has_led_to() {
    use super::shop::{Shop, denial, expect, step, twice};
    #[node]
    async fn slow_card(cx: &Ctx) -> Result<(), StepError> {
        cx.step("card", |_| std::future::pending::<Result<(), BoxError>>()).await
    }
    let attempts = twice(|| {
        tree! { <Shop> catch {
            timeout(SECOND) { slow_card() },
            FailureKind::TimedOut => step(what = "bank", id) -> _,
        } }
        .boxed()
    });
    let tree =
        || tree! { <Shop> sequence { splice(attempts()), step(what = "ship", id) -> _ } }.boxed();
    expect(tree, &[], denial(), "bank 1, card?, ship 1").await;
}

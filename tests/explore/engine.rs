//! Trees that the engine carries through every crash, so that the explorer must find nothing.
//!
//! `plant_bugs.py` breaks the journal in many ways, and expects these tests to notice.

use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::testing::{AnyModel, Disturbance, Happening, explore};
use jianmu::{BoxError, StepError};

use super::{Bank, Order, SECOND, expect_nothing, refund, runner, safe_step, step};

const NOW: Duration = Duration::ZERO;

fn has_succeeded(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Succeeded)
}

/// Two steps in one node, with a wait between them, so that a resume must replay the first.
#[node]
async fn book(bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
    let flight =
        cx.step("flight", |key| async move { bank.act("flight", &key, NOW).await }).await?;
    tokio::time::sleep(SECOND).await;
    let hotel =
        cx.step("hotel", |key| async move { bank.act("hotel", &key, SECOND).await }).await?;
    Ok(format!("{flight}, {hotel}"))
}

#[test]
fn each_step_happens_exactly_once_and_its_result_is_kept() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order>
            sequence {
                repeat(2) { step(bank = bank.clone(), what = "fee", time = NOW) -> _ },
                book(bank = bank.clone()) -> receipt,
            }
        })
    })
    .at_end("all is done once", |bank, order, outcome| {
        has_succeeded(outcome)
            && [
                bank.count("fee"),
                bank.count_keys("fee"),
                bank.count("flight"),
                bank.count("hotel"),
            ] == [2, 2, 1, 1]
            && order.receipt.as_deref() == Some("receipt for flight, receipt for hotel")
    })
    .without(Disturbance::Cancel)
    .run();
    expect_nothing(found);
}

#[test]
fn an_idempotent_step_keeps_its_key_in_branches_and_items() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order>
            parallel {
                for_each(customer in customers) { safe_step(bank = bank.clone(), what: customer, time = NOW) } -> receipts,
                sequence { wait(duration = SECOND), safe_step(bank = bank.clone(), what = "mail", time = NOW) -> _ },
            }
        })
    })
    .always("one key each", |bank, _| ["ann", "bob", "mail"].iter().all(|it| bank.count_keys(it) <= 1))
    .at_end("all have receipts", |_, order, outcome| {
        matches!(outcome, Outcome::Cancelled) || order.receipts.as_ref().is_some_and(|it| it.len() == 2)
    })
    .run();
    expect_nothing(found);
}

/// Goes on for a while after its step has failed, so that a resume must replay the failure.
#[node]
async fn try_card(bank: &Bank, cx: &Ctx) {
    let attempt = async |key: String| {
        bank.enter(if bank.count("declined") > 0 { "again" } else { "attempt" }, &key);
        Err::<(), BoxError>("declined".into())
    };
    _ = cx.step("attempt", attempt).await;
    // The failure is stored when the code next waits.
    tokio::time::sleep(SECOND).await;
    bank.enter("declined", "");
    tokio::time::sleep(SECOND).await;
}

#[test]
fn a_step_that_failed_is_not_tried_again() {
    let found = explore(|bank: &Bank| runner(tree! { <Order> try_card(bank = bank.clone()) }))
        .always("not tried after its error was known", |bank, _| bank.count("again") == 0)
        .without(jianmu::testing::Disturbance::PowerCut)
        .run();
    expect_nothing(found);
}

#[node]
async fn ask_then_pay(bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    let account: String = cx.question("account", "Which account?").await?;
    Ok(cx.step("pay", |key| async move { bank.act(&account, &key, NOW).await }).await?)
}

#[test]
fn a_question_and_an_approval_are_asked_once_and_their_answers_hold() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order>
            sequence { ask_then_pay(bank = bank.clone()) -> receipt, refund(bank = bank.clone()) -> _ }
        })
    })
    .answers("account", ["savings"])
    .never_before(Happening::effect("pay"), Happening::answer("account"))
    .never_before(Happening::effect("refund"), Happening::approval("refund"))
    .always("nothing twice", |bank, _| bank.count("savings") <= 1 && bank.count("refund") <= 1)
    .followed_by(Happening::approval("refund"), [Happening::effect("refund")])
    .followed_by(Happening::answer("account"), [Happening::effect("pay")])
    .without(Disturbance::Cancel)
    .run();
    expect_nothing(found);
}

#[test]
fn a_refund_never_runs_without_its_approval_whatever_the_model_does() {
    let found = explore(|bank: &Bank| {
        let agent = Agent::new(AnyModel::new()).tools(tools![refund(bank = bank.clone())]);
        runner(tree! { <Order> react(&mut chat, prompt = "I want my money.", agent = agent) -> receipt })
    })
    .never_before(Happening::effect("refund"), Happening::approval("refund"))
    .followed_by(Happening::approval("refund"), [Happening::effect("refund")])
    .without(Disturbance::Cancel)
    .max_disturbances(1)
    .run();
    let report = expect_nothing(found);
    assert!(!report.to_string().contains("to the test"), "{report}");
}

#[test]
fn a_request_that_runs_out_of_time_is_withdrawn() {
    let found = explore(|(): &()| {
        runner(
            tree! { <Order> force_success { deadline(3600 * SECOND) { ask_only() -> receipt } } },
        )
    })
    .answers("account", ["savings"])
    .run();
    expect_nothing(found);
}

#[node]
async fn ask_only(cx: &Ctx) -> Result<String, StepError> {
    cx.question("account", "Which account?").await
}

#[test]
fn a_denied_call_does_not_run_in_the_next_attempt() {
    let found = explore(|bank: &Bank| {
        runner(tree! { <Order> retry(2) { sequence {
            force_success { refund(bank = bank.clone()) -> _ }, wait(duration = SECOND), check(|_| false),
        } } })
    })
    .never_before(Happening::effect("refund"), Happening::approval("refund"))
    .max_disturbances(1)
    .run();
    expect_nothing(found);
}

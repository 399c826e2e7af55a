//! An error handler may undo an earlier effect, so the next attempt does not rely on that effect without asking.

use jianmu::model::Scripted;
use jianmu::nodes::{wait, wait_forever};
use jianmu::swarm::Swarm;
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

#[node]
async fn act(bank: &Bank, what: &str, cx: &Ctx) -> Result<String, StepError> {
    cx.step(what, |key| bank.act(what, key, NOW)).await
}

/// Refunds the charge that has this receipt.
#[node]
async fn refund(bank: &Bank, receipt: Option<&String>, cx: &Ctx) -> Result<(), BoxError> {
    receipt.ok_or("no receipt")?;
    cx.step("refund", |key| bank.act("refund", key, NOW)).await?;
    Ok(())
}

/// Fails until there have been three charges.
#[node]
async fn ship(bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
    let charges = bank.done().iter().filter(|what| *what == "charge").count();
    let ship = async |key| match charges {
        ..3 => Err("no carrier".into()),
        _ => bank.act("ship", key, NOW).await,
    };
    cx.step("ship", ship).await.map(drop)
}

/// Refunds its own charge.
#[tool(journaled)]
async fn buy(#[bind] bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
    act(bank, "charge", cx).await?;
    if let Err(error) = ship(bank, cx).await {
        act(bank, "refund", cx).await?;
        return Err(error.into());
    }
    Ok(())
}

type Part = fn(&Bank) -> BoxNode<Order>;

const CHARGE: Part =
    |bank| tree! { <Order> act(bank = bank.clone(), what = "charge") -> receipt }.boxed();
const SHIP: Part = |bank| tree! { <Order> ship(bank = bank.clone()) }.boxed();
const REFUND: Part =
    |bank| tree! { <Order> act(bank = bank.clone(), what = "refund") -> _ }.boxed();

const REFUNDED_TWICE: [&str; 6] = ["charge", "refund", "charge", "refund", "charge", "ship"];

fn refunding(charging: BoxNode<Order>, bank: &Bank) -> BoxNode<Order> {
    tree! { <Order> catch {
        sequence { splice(charging), splice(SHIP(bank)) },
        _ => force_failure { splice(REFUND(bank)) },
    } }
    .boxed()
}

fn retrying(attempt: BoxNode<Order>) -> BoxNode<Order> {
    tree! { <Order> retry(3) { splice(attempt) } }.boxed()
}

/// The host has each effect run again that it is asked about. A stored run is resumed before and after each answer.
async fn check_two_refunds(attempt: impl Fn(&Bank) -> BoxNode<Order>) {
    check_two_refunds_with(&["charge", "refund", "charge"], attempt).await;
}

async fn check_two_refunds_with(questions: &[&str], attempt: impl Fn(&Bank) -> BoxNode<Order>) {
    for is_stored in [false, true] {
        let (bank, store) = (Bank::default(), Memory::new());
        let tree = || retrying(attempt(&bank));
        let mut runner = if is_stored { stored(tree(), &store).await } else { runner(tree()) };
        for &name in questions {
            let request = decide(&mut runner, Answer::Approve).await;
            assert_eq!(request.name(), name, "{request}");
            assert!(name == "ship" || bank.keys().contains(request.idempotency_key()));
            if is_stored {
                drop(runner);
                runner = stored(tree(), &store).await;
            }
        }
        succeed(&mut runner).await;
        assert_eq!(bank.done(), REFUNDED_TWICE);
        assert_eq!(bank.keys().len(), REFUNDED_TWICE.len());
    }
}

#[tokio::test]
async fn a_charge_that_a_catch_has_refunded_is_put_to_the_host() {
    check_two_refunds(|bank| refunding(CHARGE(bank), bank)).await;
}

#[tokio::test]
async fn so_is_an_idempotent_charge_which_then_gets_a_new_key() {
    let idempotent = |part| tree! { <Order> #[idempotent] sequence { splice(part) } }.boxed();
    check_two_refunds(|bank| idempotent(refunding(CHARGE(bank), bank))).await;
}

#[tokio::test]
async fn so_is_a_charge_before_a_selector_whose_fallback_reads_the_receipt_and_succeeds() {
    // A fallback that succeeds may also have done the job of `ship`.
    check_two_refunds_with(&["charge", "ship", "refund", "charge", "ship"], |bank| {
        let done = bank.clone();
        tree! { <Order> sequence {
            splice(CHARGE(bank)),
            selector { splice(SHIP(bank)), refund(bank = bank.clone(), receipt) },
            check(move |_| done.done().last().is_some_and(|last| last == "ship")),
        } }
        .boxed()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn so_is_a_charge_whose_handler_was_halted_after_the_refund() {
    check_two_refunds(|bank| {
        tree! { <Order> timeout(SECOND) { catch {
            sequence { splice(CHARGE(bank)), splice(SHIP(bank)) },
            _ => sequence { splice(REFUND(bank)), wait_forever() },
        } } }
        .boxed()
    })
    .await;
}

#[tokio::test]
async fn so_is_a_charge_that_its_own_function_has_refunded() {
    check_two_refunds(|bank| tree! { <Order> buy(bank = bank.clone()) }.boxed()).await;
}

#[tokio::test]
async fn a_model_that_repeats_a_call_which_has_refunded_itself_gets_no_free_order() {
    let bank = Bank::default();
    let script = (0..3).fold(Scripted::new(), |script, _| script.call("buy", json!({})));
    let agent = Agent::new(script.text("Done.")).tools(tools![buy(bank = bank.clone())]);
    let mut runner =
        runner(tree! { <Order> react(&mut chat, prompt = "Buy.", agent = agent) -> _ });
    for _ in 0..3 {
        decide(&mut runner, Answer::Approve).await;
    }
    succeed(&mut runner).await;
    assert_eq!(bank.done(), REFUNDED_TWICE);
    assert_eq!(bank.keys().len(), REFUNDED_TWICE.len());
}

#[role]
async fn billing(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
    act(bank, "charge", cx).await
}

#[tokio::test]
async fn the_child_of_a_role_leaf_asks_about_its_refunded_charge() {
    let (bank, swarm) = (Bank::default(), Swarm::builder().start().await.unwrap());
    let charging = tree! { <Order> billing(bank = bank.clone()) -> receipt }.boxed();
    let mut runner = runner(retrying(refunding(charging, &bank))).extension(swarm.clone());
    for _ in 0..2 {
        let approve_in_child = async {
            loop {
                tokio::task::yield_now().await;
                for (agent, request) in swarm.requests().await.unwrap() {
                    assert_eq!(request.name(), "charge");
                    agent.resolve(request.id(), Answer::Approve).await.unwrap();
                }
            }
        };
        let outcome = tokio::select! { outcome = runner.run() => outcome.unwrap(), () = approve_in_child => unreachable!() };
        if let Outcome::Suspended(requests) = outcome {
            assert_eq!(requests[0].name(), "refund");
            runner.resolve(requests[0].id(), Answer::Approve).await.unwrap();
        }
    }
    assert_eq!(bank.done(), REFUNDED_TWICE);
    assert_eq!(bank.keys().len(), REFUNDED_TWICE.len());
}

#[tokio::test]
async fn an_effect_that_the_host_lets_stand_is_not_asked_about_again() {
    let bank = Bank::default();
    let mut runner = runner(retrying(refunding(CHARGE(&bank), &bank)));
    let request = decide(&mut runner, happened()).await;
    assert!(
        request.note().contains("`refund`") && request.note().contains("receipt for charge"),
        "{request}"
    );
    failure_of(&mut runner).await;
    assert_eq!(bank.done(), ["charge", "refund"]);
}

#[tokio::test]
async fn the_refund_of_one_item_puts_no_other_item_in_doubt() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> retry(2) { for_each(who in customers) { catch {
        sequence { charge(bank = bank.clone(), who, delay = NOW) -> _, if !is_held && who == "bob" { fail() } },
        _ => force_failure { sequence { act(bank = bank.clone(), what = "refund") -> _, is_held = true } },
    } } } });
    decide(&mut runner, Answer::Approve).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob", "refund", "bob", "ann"]);
}

/// Tries a second carrier, whose step fails too.
#[node]
async fn ship_either_way(bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
    act(bank, "charge", cx).await?;
    if ship(bank, cx).await.is_err() {
        cx.step("post", async |_| Err::<(), _>("closed")).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_can_have_undone_nothing_asks_nobody() {
    let attempts: [Part; 4] = [
        |bank| tree! { <Order> ship_either_way(bank = bank.clone()) }.boxed(),
        |bank| {
            tree! { <Order> catch {
                sequence { splice(CHARGE(bank)), fail() },
                _ => force_failure { #[read_only] act(bank = bank.clone(), what = "log") -> _ },
            } }
            .boxed()
        },
        // Only a condition has failed.
        |bank| {
            tree! { <Order> sequence {
                splice(CHARGE(bank)), selector { check(|s| s.is_held), refund(bank = bank.clone(), receipt) }, fail(),
            } }
            .boxed()
        },
        // The fallback is another way to do the job.
        |bank| {
            tree! { <Order> sequence {
                splice(CHARGE(bank)),
                catch { #[read_only] ship(bank = bank.clone()), _ => act(bank = bank.clone(), what = "post") -> _ },
                wait(duration = SECOND),
                fail(),
            } }
            .boxed()
        },
    ];
    for attempt in attempts {
        let bank = Bank::default();
        failure_of(&mut runner(retrying(attempt(&bank)))).await;
        assert_eq!(bank.done().iter().filter(|what| *what == "charge").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_that_happens_only_in_the_second_attempt_puts_the_charge_in_doubt_again() {
    /// The first try never reaches the bank.
    #[node]
    async fn slow_refund(bank: &Bank, tries: &Arc<Mutex<u32>>, cx: &Ctx) -> Result<(), StepError> {
        let refund = async |key| {
            if is_first(tries) {
                sleep(SECOND * 9).await;
            }
            bank.act("refund", key, NOW).await
        };
        cx.step("refund", refund).await.map(drop)
    }
    fn is_first(tries: &Mutex<u32>) -> bool {
        std::mem::replace(&mut *tries.lock().unwrap(), 1) == 0
    }
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> retry(3) { timeout(SECOND) { catch {
        sequence { splice(CHARGE(&bank)), splice(SHIP(&bank)) },
        _ => force_failure { slow_refund(bank = bank.clone(), tries = Arc::new(Mutex::new(0_u32))) },
    } } } });
    for request in crate::durable::requests_of(&mut runner).await {
        let answer = if request.name() == "charge" { happened() } else { Answer::Approve };
        runner.resolve(request.id(), answer).await.unwrap();
    }
    assert_eq!(request_of(&mut runner, RequestKind::Decision).await.name(), "charge");
    assert_eq!(bank.done(), ["charge", "refund"]);
}

#[tokio::test]
async fn an_idempotent_charge_stays_in_doubt_when_a_later_try_of_it_fails() {
    /// Only the second try fails.
    #[node]
    async fn flaky(bank: &Bank, token: u32, cx: &Ctx) -> Result<String, StepError> {
        let charge = async |key| match token {
            2 => Err("busy".into()),
            _ => bank.act("charge", key, NOW).await,
        };
        cx.step("charge", charge).key(()).idempotent().await
    }
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> retry(3) { catch {
        sequence { token = token + 1, flaky(bank = bank.clone(), token) -> receipt, fail() },
        _ => force_failure { if token == 2 { splice(REFUND(&bank)) } },
    } } });
    assert_eq!(request_of(&mut runner, RequestKind::Decision).await.name(), "charge");
    assert_eq!(bank.done(), ["charge", "refund"]);
}

#[tokio::test(start_paused = true)]
async fn a_second_charge_whose_reply_is_lost_still_puts_the_refund_in_doubt() {
    /// The second reply is lost.
    #[node]
    async fn lossy(bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
        let charge = async |key| match bank.act("charge", key, NOW).await {
            _ if bank.done().len() == 3 => std::future::pending().await,
            receipt => receipt,
        };
        cx.step("charge", charge).await
    }
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || {
        retrying(refunding(tree! { <Order> lossy(bank = bank.clone()) -> receipt }.boxed(), &bank))
    };
    let mut runner = stored(tree(), &store).await;
    decide(&mut runner, Answer::Approve).await;
    crash_after(SECOND, runner).await;
    let mut runner = stored(tree(), &store).await;
    settle(&mut runner, happened()).await;
    assert_eq!(request_of(&mut runner, RequestKind::Decision).await.name(), "refund");
}

#[tokio::test(start_paused = true)]
async fn a_saga_does_not_finish_a_step_whose_every_try_is_a_new_charge() {
    #[node]
    async fn slow_charge(bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
        let charge = async |key| {
            bank.act("charge", key, NOW).await?;
            std::future::pending::<Result<(), BoxError>>().await
        };
        cx.step("charge", charge).await
    }
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> saga {
        retry(2, afresh) { timeout(SECOND) { slow_charge(bank = bank.clone()) } } undo { splice(REFUND(&bank)) },
    } });
    for _ in 0..2 {
        settle(&mut runner, Answer::Value(().into())).await;
    }
    request_of(&mut runner, RequestKind::FailedUndo).await;
    assert_eq!(bank.done(), ["charge", "charge"]);
}

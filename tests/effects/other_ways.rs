//! An attempt goes another way than the earlier one, and would leave an effect behind.

use jianmu::nodes::wait;
use jianmu::testing::explore;

use super::shop::*;
use super::*;

#[node]
async fn once(what: &str, id: u32, cx: &Ctx) -> Result<u32, StepError> {
    cx.step(what, |key| act(what, id, key, cx)).key(id).once_per_run().await
}

#[node]
async fn try_card(id: u32, cx: &Ctx) -> Result<bool, StepError> {
    Ok(step("card", id, cx).await.is_ok())
}

/// A look at the world, which says no the first time.
#[node]
async fn is_up(id: u32, cx: &Ctx) -> bool {
    world(cx).is_working(&format!("look {id}"))
}

#[subtree]
fn card_or_bank(id: u32, is_paid: &mut bool) {
    tree! { sequence {
        is_paid = false,
        force_success { sequence { step(what = "card", id) -> _, is_paid = true } },
        if !is_paid { step(what = "bank", id) -> _ },
    } }
}

#[tokio::test]
async fn a_first_choice_asks_however_its_fallback_is_written() {
    let attempts: [Tree; 5] = [
        || tree! { <Shop> card_or_bank(id, &mut is_paid) }.boxed(),
        || {
            tree! { <Shop> force_success { sequence { invert { step(what = "card", id) -> _ }, step(what = "bank", id) -> _ } } }.boxed()
        },
        || {
            tree! { <Shop> sequence { try_card(id) -> is_paid, if !is_paid { step(what = "bank", id) -> _ } } }.boxed()
        },
        || {
            tree! { <Shop> selector { step(what = "card", id) -> _, once(what = "bank", id) -> _ } }
                .boxed()
        },
        || tree! { <Shop> pay_once(id) -> _ }.boxed(),
    ];
    #[node]
    async fn pay_once(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        match once("card", id, cx).await {
            Err(_) => once("bank", id, cx).await,
            paid => paid,
        }
    }
    for attempt in attempts {
        expect(twice(attempt), &["card 1"], denial(), "bank 1, card?").await;
        expect(twice(attempt), &["card 1"], Answer::Approve, "bank 1, card?, card 1").await;
    }
}

#[tokio::test]
async fn a_first_choice_asks_wherever_its_fallback_has_acted() {
    #[node]
    async fn three_ways(id: u32, cx: &Ctx) -> Result<(), StepError> {
        if step("card", id, cx).await.is_err() && step("wallet", id, cx).await.is_err() {
            step("bank", id, cx).await?;
        }
        Ok(())
    }
    #[node]
    async fn bank_unless(is_paid: bool, cx: &Ctx) -> bool {
        is_paid || step("bank", 1, cx).await.is_ok()
    }
    let attempts: [Tree; 4] = [
        || tree! { <Shop> sequence { try_card(id) -> is_paid, bank_unless(is_paid) } }.boxed(),
        || tree! { <Shop> three_ways(id) }.boxed(),
        || {
            tree! { <Shop> selector {
                step(what = "card", id) -> _, while !is_paid { sequence { step(what = "bank", id) -> _, is_paid = true } },
            } }
            .boxed()
        },
        || {
            tree! { <Shop> catch {
                step(what = "card", id) -> _,
                _ => catch { step(what = "bank", id) -> _, _ => force_failure { refund(id) -> _ } },
            } }
            .boxed()
        },
    ];
    for attempt in attempts {
        expect(twice(attempt), &["card 1", "wallet 1"], Answer::Approve, "bank 1, card?, card 1")
            .await;
    }
}

#[tokio::test]
async fn an_attempt_asks_before_it_acts_in_another_arm() {
    #[node]
    async fn choose(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        step(if is_up(id, cx).await { "card" } else { "bank" }, id, cx).await
    }
    #[node]
    async fn bank_if_down(id: u32, cx: &Ctx) -> Result<bool, StepError> {
        Ok(!is_up(id, cx).await && step("bank", id, cx).await.is_ok())
    }
    let attempts: [Tree; 8] = [
        || tree! { <Shop> selector { bank_if_down(id), step(what = "card", id) -> _ } }.boxed(),
        || {
            tree! { <Shop> sequence { bank_if_down(id) -> is_paid, if !is_paid { step(what = "card", id) -> _ } } }.boxed()
        },
        || {
            tree! { <Shop> if tries == 0 { #[idempotent] step(what = "bank", id) -> _ } else { step(what = "card", id) -> _ } }.boxed()
        },
        || {
            tree! { <Shop> if tries > 0 { step(what = "card", id) -> _ } else { step(what = "bank", id) -> _ } }.boxed()
        },
        || {
            tree! { <Shop> match tries { 0 => once(what = "bank", id) -> _, _ => step(what = "card", id) -> _ } }.boxed()
        },
        || {
            tree! { <Shop> sequence { if tries == 0 { step(what = "bank", id) -> _ }, if tries > 0 { step(what = "card", id) -> _ } } }.boxed()
        },
        || {
            tree! { <Shop> selector { sequence { check(|s| s.tries == 0), step(what = "bank", id) -> _ }, step(what = "card", id) -> _ } }.boxed()
        },
        || tree! { <Shop> choose(id) -> _ }.boxed(),
    ];
    for attempt in attempts {
        expect(twice(attempt), &["look 1"], stands(), "bank 1, card?").await;
        expect(twice(attempt), &["look 1"], Answer::Approve, "bank 1, card?, card 1").await;
    }
}

#[tokio::test]
async fn an_attempt_asks_before_it_ships_past_a_refund() {
    #[node]
    async fn sell(id: u32, cx: &Ctx) -> Result<u32, BoxError> {
        step("bill", id, cx).await?;
        if !is_up(id, cx).await {
            step("refund", id, cx).await?;
            return Err("out of stock".into());
        }
        Ok(step("ship", id, cx).await?)
    }
    let trees: [Tree; 3] = [
        || tree! { <Shop> retry(2) { sell(id) -> _ } }.boxed(),
        || {
            tree! { <Shop> retry(2) { sequence {
                step(what = "bill", id) -> _,
                if tries == 0 { step(what = "refund", id) -> _ },
                fail_once(&mut tries),
                step(what = "ship", id) -> _,
            } } }
            .boxed()
        },
        || {
            tree! { <Shop> retry(2) { sequence {
                step(what = "bill", id) -> _,
                force_success { sequence { is_up(id), step(what = "ship", id) -> _, is_paid = true } },
                if !is_paid { sequence { step(what = "refund", id) -> _, fail() } },
            } } }
            .boxed()
        },
    ];
    // In the last tree, the refund's own arm ends the attempt, so the question comes earlier.
    for (tree, asked) in trees.into_iter().zip(["ship", "ship", "bill"]) {
        expect(tree, &["look 1"], denial(), &format!("bill 1, refund 1, {asked}?")).await;
    }
}

#[tokio::test]
async fn a_handler_puts_a_once_per_run_step_in_doubt() {
    let tree = || {
        tree! { <Shop> retry(2) { catch {
            sequence { once(what = "bill", id) -> _, step(what = "ship", id) -> _ },
            _ => force_failure { refund(id) -> _ },
        } } }
        .boxed()
    };
    let story = "bill 1, refund 1, bill?, bill 1, ship 1";
    assert_eq!(expect(tree, &["ship 1"], Answer::Approve, story).await.keys().len(), 4);
    expect(tree, &["ship 1"], stands(), "bill 1, refund 1, bill?, ship 1").await;
}

#[tokio::test]
async fn a_models_own_refund_puts_the_steps_of_its_failed_call_in_doubt() {
    let tree = || {
        tree! { <Shop> react(&mut chat, prompt = "Book.", agent = clerk(&["book", "refund", "book", "."])) -> _ }.boxed()
    };
    let story = "bill 1, refund 1, bill?, bill 1, seat 1";
    assert_eq!(expect(tree, &["seat 1"], Answer::Approve, story).await.keys().len(), 4);
}

#[tokio::test]
async fn a_model_that_repeats_a_denied_call_is_held_up_again() {
    let tree = || {
        tree! { <Shop> retry(2) { catch {
            sequence {
                react(&mut chat, prompt = "Sell.", agent = clerk(&["bill", ".", "bill", "bill", "."])) -> _,
                fail_once(&mut tries),
            },
            _ => force_failure { sequence { refund(id) -> _, chat = Chat::new() } },
        } } }
        .boxed()
    };
    expect(tree, &[], denial(), "bill 1, refund 1, bill?, bill?").await;
}

#[tokio::test]
async fn an_attempt_that_only_skips_finished_work_asks_nobody() {
    #[node]
    async fn open_if_needed(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        if !is_up(id, cx).await {
            step("open", id, cx).await?;
        }
        step("bill", id, cx).await?;
        step("ship", id, cx).await
    }
    let attempts: [Tree; 4] = [
        || tree! { <Shop> open_if_needed(id) -> _ }.boxed(),
        || {
            tree! { <Shop> sequence {
                if !is_paid { sequence { step(what = "open", id) -> _, is_paid = true } },
                is_up(id),
                step(what = "bill", id) -> _,
                step(what = "ship", id) -> _,
            } }
            .boxed()
        },
        || {
            tree! { <Shop> sequence {
                selector { is_up(id), step(what = "open", id) -> _ }, step(what = "bill", id) -> _, step(what = "ship", id) -> _,
            } }
            .boxed()
        },
        || {
            tree! { <Shop> sequence {
                if tries == 0 { step(what = "open", id) -> _ }, fail_once(&mut tries), step(what = "bill", id) -> _, step(what = "ship", id) -> _,
            } }
            .boxed()
        },
    ];
    for attempt in attempts {
        let tree = || tree! { <Shop> retry(3) { splice(attempt()) } }.boxed();
        expect(tree, &["look 1", "bill 1"], denial(), "open 1, bill 1, ship 1").await;
    }
    let after_other_effect = || {
        tree! { <Shop> retry(2) { sequence {
            step(what = "mail", id) -> _,
            if tries == 0 { step(what = "open", id) -> _ },
            tries = 1,
            step(what = "bill", id) -> _,
            step(what = "ship", id) -> _,
        } } }
        .boxed()
    };
    expect(after_other_effect, &["bill 1"], denial(), "mail 1, open 1, bill 1, ship 1").await;
    let best_effort = || {
        tree! { <Shop> sequence { force_success { step(what = "mail", id) -> _ }, step(what = "ship", id) -> _ } }.boxed()
    };
    expect(twice(best_effort), &["mail 1"], denial(), "ship 1, mail 1").await;
    let before_fixed_condition = || {
        tree! { <Shop> sequence {
        force_success { step(what = "mail", id) -> _ }, if id == 1 { step(what = "ship", id) -> _ },
    } }.boxed()
    };
    expect(twice(before_fixed_condition), &["mail 1"], denial(), "ship 1, mail 1").await;
}

#[tokio::test]
async fn the_branches_of_a_join_leave_nothing_behind() {
    #[node]
    async fn both(id: u32, cx: &Ctx) -> Result<(), BoxError> {
        let first = async {
            world(cx).is_working("look 1").then_some(()).ok_or("down")?;
            Ok::<_, BoxError>(step("mail", id, cx).await?)
        };
        let (mailed, billed) = tokio::join!(biased; first, step("bill", id, cx));
        billed?;
        mailed.map(drop)
    }
    expect(
        || tree! { <Shop> retry(2) { both(id) } }.boxed(),
        &["look 1"],
        denial(),
        "bill 1, mail 1",
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_first_choice_that_has_not_happened_still_asks_about_its_fallback() {
    #[node]
    async fn slow_card(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        let charge = async |key| {
            if !world(cx).is_working("look 1") {
                sleep(SECOND * 9).await;
            }
            act("card", id, key, cx).await
        };
        cx.step("card", charge).await
    }
    let attempt = || {
        tree! { <Shop> selector { timeout(SECOND) { slow_card(id) -> _ }, step(what = "bank", id) -> _ } }.boxed()
    };
    expect(twice(attempt), &["look 1"], Answer::Approve, "bank 1, card?, card?, card 1").await;
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_the_host_has_confirmed_counts_as_one() {
    let (bank, backoff) = (Bank::default(), jianmu::tree::Backoff::fixed(SECOND * 3600));
    let mut runner = runner(tree! { <Order> retry(2, backoff = backoff) { selector {
        sequence { token = token + 1, check(|s| s.token > 1), pay(who = "card", bank = bank.clone(), delay = NOW) -> _ },
        timeout(SECOND) { charge(bank = bank.clone(), who = "bank", delay = SECOND * 9) -> _ },
    } } });
    settle(&mut runner, happened()).await;
    assert_eq!(request_of(&mut runner, RequestKind::Decision).await.name(), "pay");
}

#[tokio::test]
async fn a_question_about_an_effect_that_has_not_run_ends_with_its_work() {
    let world = World::failing(&["card 1"]);
    let tree = twice(|| tree! { <Shop> card_or_bank(id, &mut is_paid) }.boxed())();
    let mut runner = Runner::new(tree, Shop { id: 1, ..Shop::default() }).extension(world);
    request_of(&mut runner, RequestKind::Decision).await;
    runner.handle().cancel();
    assert!(matches!(runner.run().await.unwrap(), Outcome::Cancelled));
    assert!(runner.requests().is_empty());
}

/// The explorer approves each request about an effect that has not run, so the test looks for that answer.
#[test]
fn no_kill_or_guard_lets_an_order_be_paid_both_ways_unasked() {
    #[derive(Clone, Default)]
    struct Watched(World, Arc<Mutex<Vec<Events>>>);
    let attempts: [Tree; 2] = [
        || tree! { <Shop> card_or_bank(id, &mut is_paid) }.boxed(),
        || {
            tree! { <Shop> if tries == 0 { step(what = "bank", id) -> _ } else { step(what = "card", id) -> _ } }.boxed()
        },
    ];
    for attempt in attempts {
        let runner = |Watched(world, listeners): &Watched| {
            if listeners.lock().unwrap().is_empty() {
                world.fail("card 1");
            }
            let tree = tree! { <Shop> reactive_selector {
                sequence { check(|s| s.holds.is_some()), wait(duration = SECOND), resume(&mut holds) },
                sequence { retry(2) { timeout(SECOND * 9) { sequence { splice(attempt()), wait(duration = SECOND), fail_once(&mut tries) } } } },
            } };
            let runner =
                Runner::new(tree, Shop { id: 1, ..Shop::default() }).extension(world.clone());
            listeners.lock().unwrap().push(runner.events());
            runner
        };
        let has_asked =
            |events: &mut Events| count(events, |it| matches!(it, EventKind::Answered { .. })) > 0;
        explore(runner)
            .may("the order is held", |shop| shop.holds = Some(Vec::new()))
            .at_end("a second payment was asked for", |Watched(world, listeners), _, _| {
                world.done().len() < 2 || listeners.lock().unwrap().iter_mut().any(has_asked)
            })
            .max_schedules(300)
            .run()
            .unwrap();
    }
    /// Ends a hold, and fails.
    #[node]
    fn resume(holds: &mut Option<Vec<u32>>) -> bool {
        holds.take().is_none()
    }
}

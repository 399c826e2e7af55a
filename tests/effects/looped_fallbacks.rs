//! A loop or a second pass tries another provider, and the next attempt comes back to the provider that has failed.

use super::shop::*;
use super::*;

#[tokio::test]
async fn a_loop_over_providers_asks_and_a_loop_over_invoices_does_not() {
    #[node]
    async fn first_that_works(cx: &Ctx) -> bool {
        for provider in 1..=3 {
            if step("card", provider, cx).await.is_ok() {
                return true;
            }
        }
        false
    }
    #[node]
    async fn each(cx: &Ctx) {
        for invoice in 1..=3 {
            let _ = step("card", invoice, cx).await;
        }
    }
    let in_tree = || {
        tree! { <Shop> sequence {
            id = 0,
            is_paid = false,
            while !is_paid && id < 3 { sequence {
                id = id + 1, force_success { sequence { step(what = "card", id) -> _, is_paid = true } },
            } },
        } }
        .boxed()
    };
    for attempt in [in_tree as Tree, || tree! { <Shop> first_that_works() }.boxed()] {
        expect(twice(attempt), &["card 1"], denial(), "card 2, card?").await;
    }
    expect(
        twice(|| tree! { <Shop> each() }.boxed()),
        &["card 1"],
        denial(),
        "card 2, card 3, card 1",
    )
    .await;
}

#[node]
fn push(id: u32, queue: &mut Vec<u32>) {
    queue.push(id);
}

#[node]
async fn two_passes(cx: &Ctx) -> Result<(), StepError> {
    let mut unpaid = Vec::new();
    for invoice in 1..=3 {
        if step("card", invoice, cx).await.is_err() {
            unpaid.push(invoice);
        }
    }
    for invoice in unpaid {
        step("bank", invoice, cx).await?;
    }
    Ok(())
}

#[subtree]
fn two_lists() {
    tree! { sequence {
        let all = vec![1_u32, 2, 3];
        let unpaid: Vec<u32> = Vec::new();
        for_each(id in all, limit = 1) { selector { step(what = "card", id) -> _, push(id, queue: &mut unpaid) } },
        for_each(id in unpaid, limit = 1) { step(what = "bank", id) -> _ },
    } }
}

#[subtree]
fn kept_failures() {
    tree! { sequence {
        let all = vec![1_u32, 2, 3];
        let results: Vec<Result<u32, jianmu::Failure>>;
        for_each(id in all, limit = 1, keep_failed) { step(what = "card", id) } -> results,
        let unpaid = Vec::from_iter((1_u32..=3).zip(results.iter()).filter(|it| it.1.is_err()).map(|it| it.0));
        for_each(id in unpaid, limit = 1) { step(what = "bank", id) -> _ },
    } }
}

const SECOND_PASSES: [Tree; 3] = [
    || tree! { <Shop> kept_failures() }.boxed(),
    || tree! { <Shop> two_passes() }.boxed(),
    || tree! { <Shop> timeout(SECOND * 9) { two_lists() } }.boxed(),
];

#[tokio::test]
async fn a_first_pass_asks_about_each_item_that_a_second_pass_has_paid() {
    const FIRST: &str = "card 3, bank 1, bank 2";
    for attempt in SECOND_PASSES {
        let failing = &["card 1", "card 2"];
        expect(twice(attempt), failing, denial(), &format!("{FIRST}, card?, card?")).await;
    }
    let approved = format!("{FIRST}, card?, card 1, card?, card 2");
    expect(twice(SECOND_PASSES[1]), &["card 1", "card 2"], Answer::Approve, &approved).await;
}

#[tokio::test]
async fn a_second_pass_is_remembered_across_a_kill() {
    for attempt in SECOND_PASSES {
        let (world, store) = (World::failing(&["card 1"]), Memory::new());
        let attach = async || {
            let tree = tree! { <Shop> retry(2) { sequence { splice(attempt()), confirm(), fail_once(&mut tries) } } };
            let runner = Runner::new(tree, Shop::default()).extension(world.clone());
            runner.attach(store.clone(), "run").await.unwrap()
        };
        let question = request_of(&mut attach().await, RequestKind::Question).await;
        store.resolve("run", question.id(), Answer::Value(true.into())).await.unwrap();
        let decision = request_of(&mut attach().await, RequestKind::Decision).await;
        assert_eq!((decision.name(), decision.details()), ("card", &1.into()));
        assert_eq!(request_of(&mut attach().await, RequestKind::Decision).await, decision);
        assert_eq!(world.done(), ["card 2", "card 3", "bank 1"]);
    }
}

#[tokio::test]
async fn a_later_step_that_every_item_gets_is_no_fallback() {
    #[node]
    async fn in_one_pass(cx: &Ctx) -> Result<(), StepError> {
        for order in 1..=2 {
            _ = step("mail", order, cx).await;
            step("ship", order, cx).await?;
        }
        Ok(())
    }
    #[node]
    async fn in_two_passes(cx: &Ctx) -> Result<(), StepError> {
        for order in 1..=3 {
            _ = step("mail", order, cx).await;
        }
        for order in 1..=3 {
            step("ship", order, cx).await?;
        }
        Ok(())
    }
    let stories: [(Tree, &str); 3] = [
        (|| tree! { <Shop> in_one_pass() }.boxed(), "mail 1, ship 1, ship 2, mail 2"),
        (
            || tree! { <Shop> in_two_passes() }.boxed(),
            "mail 1, mail 3, ship 1, ship 2, ship 3, mail 2",
        ),
        (
            || {
                tree! { <Shop> sequence {
                    for_each(id in queue, skip_failed) { step(what = "mail", id) } -> holds,
                    for_each(id in holds) { step(what = "ship", id) -> _ },
                } }
                .boxed()
            },
            "mail 1, ship 1, mail 2, ship 2",
        ),
    ];
    for (attempt, story) in stories {
        expect(twice(attempt), &["mail 2"], denial(), story).await;
    }
}

#[tokio::test]
async fn a_list_or_a_retry_that_stops_at_the_first_provider_that_works_asks() {
    let attempts: [Tree; 5] = [
        || {
            tree! { <Shop> sequence {
            is_paid = false,
            for_each(id in queue, limit = 1) { if !is_paid { force_success { sequence { step(what = "bill", id) -> _, is_paid = true } } } },
        } }.boxed()
        },
        || {
            tree! { <Shop> sequence {
            is_paid = false,
            for_each(id in queue, limit = 1) { force_success { selector { check(|s| s.is_paid), sequence { bill(id) -> _, is_paid = true } } } },
        } }.boxed()
        },
        || {
            tree! { <Shop> invert { for_each(id in queue, limit = 1) { invert { bill(id) -> _ } } } }.boxed()
        },
        || {
            tree! { <Shop> sequence { id = 0, retry(3) { sequence { id = id + 1, step(what = "bill", id) -> _ } } } }.boxed()
        },
        || {
            tree! { <Shop> sequence { id = 0, retry(3) { sequence { id = id + 1, bill(id) -> _ } } } }.boxed()
        },
    ];
    for attempt in attempts {
        expect(twice(attempt), &["bill 1"], stands(), "bill 2, bill?").await;
    }
    let invoices = || {
        tree! { <Shop> for_each(id in queue, skip_failed) { sequence { bill(id) -> _, is_paid = true } } }.boxed()
    };
    expect(twice(invoices), &["bill 1"], denial(), "bill 2, bill 1").await;
}

#[tokio::test]
async fn a_provider_list_asks_though_other_steps_lie_between_its_tries() {
    #[node]
    async fn first_that_works(cx: &Ctx) -> Result<bool, StepError> {
        for provider in 1..=2 {
            step("token", provider, cx).await?;
            if step("card", provider, cx).await.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }
    let attempt = || tree! { <Shop> first_that_works() }.boxed();
    expect(twice(attempt), &["card 1"], denial(), "token 1, token 2, card 2, card?").await;
}

#[tokio::test]
async fn a_batch_that_fails_for_its_failed_items_asks_nobody() {
    #[node]
    async fn mail_all(cx: &Ctx) -> bool {
        let first = step("mail", 1, cx).await;
        step("mail", 2, cx).await.is_ok() && first.is_ok()
    }
    #[node]
    async fn side_by_side(cx: &Ctx) -> Result<u32, StepError> {
        let (mailed, shipped) = tokio::join!(biased; step("mail", 1, cx), step("ship", 1, cx));
        mailed.and(shipped)
    }
    let batch = || tree! { <Shop> retry(2) { timeout(SECOND) { mail_all() } } }.boxed();
    expect(batch, &["mail 1"], denial(), "mail 2, mail 1").await;
    let joined = || tree! { <Shop> retry(2) { side_by_side() -> _ } }.boxed();
    expect(joined, &["mail 1"], denial(), "ship 1, mail 1").await;
}

#[tokio::test]
async fn a_denied_first_choice_fails_as_it_did_before() {
    let by_inner_retry = || {
        tree! { <Shop> sequence {
        id = 0, retry(3) { sequence { id = id + 1, bill(id) -> _ } }, step(what = "ship", id: id + tries) -> _,
    } }.boxed()
    };
    expect(twice(by_inner_retry), &["bill 1"], denial(), "bill 2, ship 2, bill?, ship 3").await;

    #[derive(Debug, thiserror::Error)]
    #[error("declined")]
    struct Declined;
    #[node]
    async fn card(cx: &Ctx) -> Result<(), StepError> {
        cx.step("card", async |_| Err(Declined)).await
    }
    let by_type = || {
        tree! { <Shop> sequence {
            catch { card(), Declined => bill(id) -> _ }, step(what = "ship", id: tries) -> _,
        } }
        .boxed()
    };
    expect(twice(by_type), &[], denial(), "bill 1, ship 0, card?, ship 1").await;
}

#[tokio::test]
async fn a_decision_stays_one_after_a_value_that_does_not_fit() {
    let tree = twice(|| {
        tree! { <Shop> selector { step(what = "card", id) -> _, bill(id) -> _ } }.boxed()
    })();
    let mut runner = Runner::new(tree, Shop::default()).extension(World::failing(&["card 0"]));
    let first = decide(&mut runner, Answer::Value("no number".into())).await;
    let second = request_of(&mut runner, RequestKind::Decision).await;
    assert!(
        second.note().starts_with("the result does not fit")
            && second.note().ends_with(first.note()),
        "{second}"
    );
}

#[tokio::test]
async fn a_first_choice_asks_if_a_later_effect_reads_what_its_success_writes() {
    let attempt = || {
        tree! { <Shop> sequence {
            let due = 1;
            force_success { sequence { step(what = "card", id) -> _, due = 0 } },
            bill(id: due) -> _,
        } }
        .boxed()
    };
    expect(twice(attempt), &["card 1"], denial(), "bill 1, card?").await;
}

#[test]
fn the_explorer_finds_no_second_payment_if_the_host_denies_each_decision() {
    let runner = |world: &World| {
        if world.done().is_empty() && world.is_working("card 0") {
            world.fail("card 0");
        }
        let attempt =
            || tree! { <Shop> selector { step(what = "card", id) -> _, bill(id) -> _ } }.boxed();
        Runner::new(twice(attempt)(), Shop::default()).extension(world.clone())
    };
    let search = || {
        jianmu::testing::explore(runner)
            .always("paid once", |world, _| world.done().len() <= 1)
            .max_schedules(200)
    };
    search().run().unwrap_err();
    search().decides(|_| denial()).run().unwrap();
}

//! An effect is new to the journal, but a fallback, another branch or an earlier form of its item may have done its job.

use jianmu::model::Scripted;
use serde_json::json;

use super::shop::*;
use super::*;

#[tokio::test]
async fn a_first_choice_asks_before_it_runs_after_its_fallback_has() {
    #[node]
    async fn pay_either_way(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        match step("card", id, cx).await {
            Err(_) => step("bank", id, cx).await,
            paid => paid,
        }
    }
    let in_tree = || {
        tree! { <Shop> retry(2) { sequence {
            selector { step(what = "card", id) -> _, step(what = "bank", id) -> _ }, fail_once(&mut tries),
        } } }
        .boxed()
    };
    let in_function = || {
        tree! { <Shop> retry(2) { sequence { pay_either_way(id) -> _, fail_once(&mut tries) } } }
            .boxed()
    };
    for tree in [in_tree as fn() -> _, in_function] {
        expect(tree, &["card 1"], denial(), "bank 1, card?").await;
        expect(tree, &["card 1"], Answer::Approve, "bank 1, card?, card 1").await;
    }
}

#[tokio::test]
async fn any_first_choice_asks_even_if_its_fallback_has_failed_after_it_paid() {
    #[node]
    async fn card_once(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        cx.step("card", |key| act("card", id, key, cx)).once_per_run().await
    }
    type Choice = fn() -> BoxNode<Shop>;
    let choices: [(Choice, _); 3] = [
        (|| tree! { <Shop> step(what = "card", id) -> _ }.boxed(), "card?"),
        (|| tree! { <Shop> card_once(id) -> _ }.boxed(), "card?"),
        (
            || {
                tree! { <Shop> react(&mut chat, prompt = "Sell.", agent = clerk(&["503", "bill", "."])) -> _ }.boxed()
            },
            "bill?",
        ),
    ];
    for (first, asked) in choices {
        let tree = || {
            tree! { <Shop> retry(2) { selector { splice(first()), sequence { step(what = "bank", id) -> _, fail_once(&mut tries) } } } }
                .boxed()
        };
        expect(tree, &["card 1"], denial(), &format!("bank 1, {asked}")).await;
    }
}

#[tokio::test]
async fn a_first_choice_that_the_host_lets_run_still_needs_its_approval() {
    /// Charges.
    #[tool(approval)]
    async fn card(id: u32, cx: &Ctx) -> Result<u32, BoxError> {
        act("card", id, cx.idempotency_key(), cx).await
    }
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            selector { sequence { check(|s| s.tries > 0), card(id) -> _ }, step(what = "bank", id) -> _ },
            fail_once(&mut tries),
        } } }
        .boxed()
    };
    expect(tree, &[], Answer::Approve, "bank 1, card?, card?, card 1").await;
}

#[tokio::test]
async fn a_step_after_a_reused_fallback_does_not_put_that_fallback_in_doubt() {
    #[node]
    async fn buy(id: u32, cx: &Ctx) -> Result<u32, StepError> {
        if step("card", id, cx).await.is_err() {
            step("bank", id, cx).await?;
        }
        step("ship", id, cx).await
    }
    let tree =
        || tree! { <Shop> retry(3) { sequence { buy(id) -> _, fail_once(&mut tries) } } }.boxed();
    expect(tree, &["card 1", "ship 1"], denial(), "bank 1, card?, ship 1").await;
}

#[tokio::test]
async fn a_handler_that_succeeds_puts_its_own_branch_in_doubt() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            catch { sequence { step(what = "bill", id) -> _, step(what = "ship", id) -> _ }, _ => step(what = "refund", id) -> _ },
            fail_once(&mut tries),
        } } }
        .boxed()
    };
    // The same tree could hold a seat, and then pay by card or else by bank. So the second step asks too.
    expect(tree, &["ship 1"], Answer::Approve, "bill 1, refund 1, bill?, bill 1, ship?, ship 1")
        .await;
}

#[tokio::test]
async fn the_same_call_in_another_branch_asks_whoever_makes_it() {
    let leaf_first = || {
        tree! { <Shop> selector {
            sequence { bill(id) -> _, fail() }, react(&mut chat, prompt = "Sell.", agent = clerk(&["bill", "."])) -> _,
        } }
        .boxed()
    };
    let agent_first = || {
        tree! { <Shop> selector { react(&mut chat, prompt = "Sell.", agent = clerk(&["bill", "503"])) -> _, bill(id) -> _ } }.boxed()
    };
    let inner_agent_first = || {
        let script = Scripted::new().call("billing", json!({ "task": "Bill." })).text("Done.");
        let lead = Agent::new(script).tools(clerk(&["bill", "."]).into_tool("billing", "Bills."));
        tree! { <Shop> selector {
            sequence { react(&mut chat, prompt = "Sell.", agent = lead) -> _, fail() },
            react(chat: &mut other, prompt = "Sell.", agent = clerk(&["bill", "."])) -> _,
        } }
        .boxed()
    };
    let steps = || {
        tree! { <Shop> selector { sequence { step(what = "bill", id) -> _, fail() }, step(what = "bill", id) -> _ } }.boxed()
    };
    for tree in [leaf_first as fn() -> _, agent_first, inner_agent_first, steps] {
        expect(tree, &[], stands(), "bill 1, bill?").await;
    }
}

#[tokio::test]
async fn a_fallback_agent_asks_about_a_call_that_the_first_agent_may_have_undone() {
    let tree = || {
        tree! { <Shop> selector {
            react(&mut chat, prompt = "Sell.", agent = clerk(&["bill", "refund", "503"])) -> _,
            react(chat: &mut other, prompt = "Sell.", agent = clerk(&["bill", "."])) -> _,
        } }
        .boxed()
    };
    expect(tree, &[], Answer::Approve, "bill 1, refund 1, bill?, bill 1").await;
}

#[tokio::test]
async fn a_chat_goes_on_after_a_handler_only_once_the_host_has_said_what_stands() {
    for (answer, is_told) in [(Answer::Approve, true), (stands(), false)] {
        let tree = || {
            tree! { <Shop> sequence {
                retry(2) { catch {
                    react(&mut chat, prompt = "Sell.", agent = clerk(&["bill", "503", "."])) -> _,
                    _ => force_failure { refund(id) -> _ },
                } },
                id = chat.messages().iter().filter(|it| it.text().contains("since been undone")).count() as u32,
                step(what = "told", id) -> _,
            } }
            .boxed()
        };
        expect(tree, &[], answer, &format!("bill 1, refund 1, bill?, told {}", u32::from(is_told)))
            .await;
    }
}

#[tokio::test]
async fn a_handler_puts_the_steps_of_a_failed_call_in_doubt() {
    let tree = || {
        tree! { <Shop> retry(2) { catch {
            sequence { react(&mut chat, prompt = "Book.", agent = clerk(&["book", ".", "book", "."])) -> _, fail_once(&mut tries) },
            _ => force_failure { refund(id) -> _ },
        } } }
        .boxed()
    };
    let bank =
        expect(tree, &["seat 1"], Answer::Approve, "bill 1, refund 1, bill?, bill 1, seat 1").await;
    assert_eq!(bank.keys().len(), 4);
}

#[tokio::test]
async fn a_models_repeat_of_an_idempotent_effect_keeps_its_idempotency_key() {
    let tool = || {
        let agent = clerk(&["bill_safely", ".", "bill_safely", "."]);
        tree! { <Shop> retry(2) { sequence { react(&mut chat, prompt = "Sell.", agent = agent) -> _, fail_once(&mut tries) } } }.boxed()
    };
    assert_eq!(expect(tool, &[], denial(), "bill 1, bill 1").await.keys().len(), 1);
    let step = || {
        tree! { <Shop> react(&mut chat, prompt = "Book.", agent = clerk(&["book", "book", "."])) -> _ }.boxed()
    };
    assert_eq!(expect(step, &["seat 1"], denial(), "bill 1, bill 1, seat 1").await.keys().len(), 2);
}

#[tokio::test]
async fn a_retry_makes_another_attempt_at_the_failed_round_of_an_endless_loop() {
    let tree = || {
        tree! { <Shop> retry(2) { repeat_forever { sequence {
            check(|s| !s.queue.is_empty()),
            id = queue[0],
            step(what = "bill", id) -> _,
            step(what = "ship", id) -> _,
            queue = queue[1..].to_vec(),
        } } } }
        .boxed()
    };
    expect(tree, &["ship 2"], denial(), "bill 1, ship 1, bill 2, ship 2").await;
}

#[tokio::test]
async fn an_item_in_a_new_form_asks_before_it_repeats_an_effect() {
    #[node]
    fn remove(id: u32, groups: &mut [Vec<u32>]) {
        groups.iter_mut().for_each(|group| group.retain(|it| *it != id));
    }
    let nested = || {
        tree! { <Shop> retry(2) { for_each(group in groups) { for_each(order in group) { sequence {
            step(what = "bill", id: order) -> _, step(what = "ship", id: order) -> _, remove(id: order, &mut groups),
        } } } } }
        .boxed()
    };
    expect(nested, &["ship 2"], stands(), "bill 1, ship 1, bill 2, bill?, ship 2").await;
    let copied = || {
        tree! { <Shop> retry(2) { sequence {
            let open: Vec<(u32, u32)> = vec![(id, tries)];
            for_each(order in open) { step(what = "bill", id: order.0) } -> _,
            fail_once(&mut tries),
        } } }
        .boxed()
    };
    expect(copied, &[], stands(), "bill 1, bill?").await;
}

#[tokio::test]
async fn an_item_is_known_for_certain_if_only_its_flags_have_changed() {
    #[node]
    fn mark_paid(bills: &mut [Bill]) {
        bills.iter_mut().for_each(|bill| bill.is_paid = true);
    }
    let marked = || {
        tree! { <Shop> retry(2) { sequence {
            for_each(it in bills) { step(what = "bill", id: it.customer + it.cents) } -> _, mark_paid(&mut bills), fail_once(&mut tries),
        } } }
        .boxed()
    };
    expect(marked, &[], denial(), "bill 11, bill 21, bill 12, bill 22").await;
    let replaced = || {
        tree! { <Shop> retry(2) { sequence {
            bills = vec![Bill { customer: bills[0].customer + 1, ..bills[0] }],
            for_each(it in bills) { step(what = "bill", id: it.cents) } -> _,
            fail_once(&mut tries),
        } } }
        .boxed()
    };
    expect(replaced, &[], Answer::Approve, "bill 10, bill?, bill 10").await;
}

#[tokio::test]
async fn a_step_that_takes_its_work_from_a_queue_asks_before_it_reuses_a_round() {
    #[node]
    async fn pay_next(queue: &mut Vec<u32>, cx: &Ctx) -> Result<(), StepError> {
        cx.step("bill", |key| act("bill", queue[0], key, cx)).await?;
        queue.remove(0);
        queue.push(1);
        Ok(())
    }
    let tree = || tree! { <Shop> retry(2) { repeat(2) { pay_next(&mut queue) } } }.boxed();
    expect(tree, &["bill 2"], Answer::Approve, "bill 1, bill?, bill 2, bill 1").await;
}

#[tokio::test]
async fn the_undo_of_a_for_each_that_has_failed_gets_the_finished_items() {
    let tree = || {
        tree! { <Shop> saga {
            for_each(order in queue) { step(what = "hold", id: order) } -> holds
                undo { for_each(hold in holds) { step(what = "release", id: hold) } -> _ },
        } }
        .boxed()
    };
    expect(tree, &["hold 2"], Answer::Approve, "hold 1, for_each?, release 1").await;
}

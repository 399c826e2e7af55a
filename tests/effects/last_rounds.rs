//! The round with which a `loop_until_success` or a `retry(n, afresh)` has succeeded is not done again.

use jianmu::nodes::wait_forever;

use super::*;
use crate::agent::failure_of;

fn charging(bank: &Bank) -> BoxNode<Order> {
    tree! { <Order> charge(bank = bank.clone(), who = "ann", delay = NOW) -> _ }.boxed()
}

fn loops() -> [fn(BoxNode<Order>) -> BoxNode<Order>; 2] {
    [
        |round| tree! { <Order> loop_until_success(9) { splice(round) } }.boxed(),
        |round| tree! { <Order> retry(9, afresh) { splice(round) } }.boxed(),
    ]
}

/// Succeeds every second time.
#[node]
fn is_ready(token: &mut u32) -> bool {
    *token += 1;
    token.is_multiple_of(2)
}

/// How many charges three attempts at `work` make, with a resume before the end of each attempt.
async fn charges_of(work: impl Fn(&Bank) -> BoxNode<Order>) -> usize {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree =
        || tree! { <Order> retry(3) { sequence { splice(work(&bank)), confirm(), fail() } } };
    for _ in 0..3 {
        let request = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
        store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
    }
    failure_of(&mut stored(tree(), &store).await).await;
    assert_eq!(bank.done().len(), bank.keys().len());
    bank.done().len()
}

#[tokio::test]
async fn a_retry_reuses_the_round_that_succeeded() {
    for looping in loops() {
        assert_eq!(charges_of(|bank| looping(charging(bank))).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_a_guard_has_halted_reuses_the_round_that_succeeded() {
    for looping in loops() {
        let bank = Bank::default();
        let mut runner = runner(tree! { <Order> reactive_selector {
            reactive_sequence { check(|s| s.is_held), wait_forever() },
            sequence { splice(looping(charging(&bank))), wait_forever() },
        } });
        for is_held in [true, false, false] {
            tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
            runner.state_mut().is_held = is_held;
        }
        assert_eq!(bank.done().len(), 1);
    }
}

#[node]
async fn charge_if_ready(bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
    // Every second look fails, from the first one on.
    let look = async |_| {
        static LOOKS: Mutex<u32> = Mutex::new(0);
        Ok::<_, BoxError>(is_ready(&mut LOOKS.lock().unwrap()))
    };
    if !cx.step("look", look).read_only().await? {
        return Err("not yet".into());
    }
    cx.step("charge", |key| bank.act("ann", key, NOW)).await?;
    Ok(())
}

#[tokio::test]
async fn a_round_that_fails_before_the_effect_does_not_forget_it() {
    for looping in loops() {
        let round = |bank: &Bank| {
            tree! { <Order> sequence { is_ready(&mut token), splice(charging(bank)) } }.boxed()
        };
        assert_eq!(charges_of(|bank| looping(round(bank))).await, 1);
        assert_eq!(charges_of(|bank| looping(looping(round(bank)))).await, 1);
        let in_one_node =
            |bank: &Bank| tree! { <Order> charge_if_ready(bank = bank.clone()) }.boxed();
        assert_eq!(charges_of(|bank| looping(in_one_node(bank))).await, 1);
    }
}

#[tokio::test]
async fn a_round_that_fails_after_the_effect_is_followed_by_new_work() {
    for looping in loops() {
        let round =
            |work| tree! { <Order> sequence { splice(work), is_ready(&mut token) } }.boxed();
        // Each later attempt reuses one charge, fails with that, and makes another.
        assert_eq!(charges_of(|bank| looping(round(charging(bank)))).await, 4);
        assert_eq!(charges_of(|bank| looping(round(looping(charging(bank))))).await, 4);
    }
}

/// Charges the card of this number, unless it is the first.
#[tool]
async fn charge_card(card: u32, #[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    let key = cx.idempotency_key();
    if card == 1 { Err("declined".into()) } else { bank.act("ann", key, NOW).await }
}

#[tokio::test]
async fn a_call_with_other_arguments_asks_the_host_and_does_not_forget_the_one_that_succeeded() {
    for looping in loops() {
        let bank = Bank::default();
        let round = tree! { <Order> sequence { token = token % 2 + 1, charge_card(card: token, bank = bank.clone()) -> _ } };
        let mut runner = runner(
            tree! { <Order> retry(2) { sequence { splice(looping(round.boxed())), fail() } } },
        );
        let request = request_of(&mut runner, RequestKind::Decision).await;
        assert!(request.note().contains("its loop succeeded"), "{}", request.note());
        runner.resolve(request.id(), Answer::Approve).await.unwrap();
        failure_of(&mut runner).await;
        assert_eq!(bank.done().len(), 1);
    }
}

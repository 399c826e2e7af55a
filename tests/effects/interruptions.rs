//! What an interruption or a failure must neither repeat nor lose, and what must not make a run hang.

use jianmu::model::Scripted;
use jianmu::nodes::{clear, receive, wait};
use serde_json::json;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_round_after_an_interruption_asks_before_it_repeats_the_halted_work() {
    let interruption = || tree! { <Order> sequence { check(|s| s.is_held), wait(duration = SECOND), is_held = false } };
    for stays_in_round in [false, true] {
        let bank = Bank::default();
        let first = match stays_in_round {
            true => tree! { <Order> force_failure { splice(interruption()) } }.boxed(),
            false => interruption().boxed(),
        };
        let mut runner = runner(tree! { <Order> while token < 2 { reactive_selector {
            splice(first),
            sequence { charge(bank = bank.clone(), who = "ann", delay = NOW) -> _, wait(duration = SECOND * 2), token = token + 1 },
        } } });
        tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
        runner.state_mut().is_held = true;
        if !stays_in_round {
            let request = decide(&mut runner, happened()).await;
            assert!(request.note().contains("receipt for ann"), "{request}");
        }
        assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
        assert_eq!(bank.done(), ["ann", "ann"]);
    }
}

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Bought(u32);

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Returned(u32);

#[derive(State, Default)]
struct Desk {
    bought: Option<Bought>,
    returned: Option<Returned>,
    batch: Vec<u32>,
    tries: u32,
}

#[tokio::test(start_paused = true)]
async fn a_new_signal_does_not_win_a_race_against_the_signal_of_the_failed_attempt() {
    let tree = tree! { <Desk> retry(2, backoff = SECOND * 2) { sequence {
        clear(key: &mut returned), race { receive() -> bought, receive() -> returned }, tries = tries + 1, check(|s| s.tries > 1),
    } } };
    let mut runner = Runner::new(tree, Desk::default());
    runner.send(Returned(7)).await.unwrap();
    tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
    runner.send(Bought(1)).await.unwrap();
    let _outcome = runner.run().await.unwrap();
    assert!(matches!(runner.state(), Desk { returned: Some(Returned(7)), bought: None, .. }));
}

#[tokio::test(start_paused = true)]
async fn signals_that_were_collected_until_a_quiet_second_come_again() {
    let tree = tree! { <Desk> retry(2) { sequence {
        batch = vec![],
        force_success { repeat_forever { sequence {
            timeout(SECOND) { receive() -> bought }, batch = [&batch[..], &[bought.0]].concat(),
        } } },
        tries = tries + 1,
        if tries == 1 || batch.is_empty() { fail() },
    } } };
    let mut runner = Runner::new(tree, Desk::default());
    for number in [1, 2] {
        runner.send(Bought(number)).await.unwrap();
    }
    let _outcome = runner.run().await.unwrap();
    assert_eq!(runner.state().batch, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_run_suspends_on_a_question_inside_a_step() {
    #[node]
    async fn ask_inside(cx: &Ctx) -> Result<(), StepError> {
        cx.step("outer", |_| confirm(cx)).idempotent().await
    }
    let mut runner = runner(tree! { <Order> ask_inside() });
    let asked = tokio::time::timeout(SECOND, request_of(&mut runner, RequestKind::Question)).await;
    runner.resolve(asked.unwrap().id(), Answer::Value(true.into())).await.unwrap();
    assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
}

#[tokio::test(start_paused = true)]
async fn a_saga_whose_last_step_has_shipped_in_an_arm_refunds_nothing() {
    let bank = Bank::default();
    let pay = |who: &'static str| tree! { <Order> charge(bank = bank.clone(), who = who, delay = SECOND * 9) -> _ };
    let mut runner = runner(tree! { <Order> timeout(SECOND) { saga {
        token = 1 undo { splice(pay("refund")) },
        if is_held { splice(pay("post")) } else { sequence { splice(pay("ship")), token = 2 } },
    } } });
    settle(&mut runner, happened()).await;
    let _outcome = runner.run().await.unwrap();
    assert_eq!(bank.done(), ["ship"]);
}

#[tokio::test(start_paused = true)]
async fn a_model_is_told_of_the_hosts_edit_though_the_call_was_interrupted() {
    /// Pays.
    #[tool(approval)]
    async fn slow_pay(cents: u32) -> u32 {
        sleep(SECOND * 9).await;
        cents
    }
    let store = Memory::new();
    let tree = |script| {
        let agent = Agent::new(script).tools(tools![slow_pay]);
        tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> _ }
    };
    let mut runner =
        stored(tree(Scripted::new().call("slow_pay", json!({ "cents": 7 }))), &store).await;
    let approval = request_of(&mut runner, RequestKind::Approval).await;
    runner.resolve(approval.id(), Answer::Edit(json!({ "cents": 8 }))).await.unwrap();
    crash_after(SECOND, runner).await;
    let mut runner = stored(tree(Scripted::new().text("Done.")), &store).await;
    settle(&mut runner, happened()).await;
    let _outcome = runner.run().await.unwrap();
    let messages = runner.state().chat.messages();
    assert!(
        messages.iter().any(|it| it.text().contains(r#"changed the arguments to {"cents":8}"#))
    );
}

#[tokio::test(start_paused = true)]
async fn the_host_says_what_becomes_of_the_signal_of_an_interrupted_round() {
    for (answer, batch) in [(Answer::Approve, &[1][..]), (Answer::Deny("called off".into()), &[])] {
        let tree = tree! { <Desk> repeat_forever { reactive_selector {
            sequence { check(|s| s.tries > 0), tries = 0 },
            sequence { receive() -> bought, wait(duration = SECOND * 2), batch = vec![bought.0] },
        } } };
        let mut runner = Runner::new(tree, Desk::default());
        runner.send(Bought(1)).await.unwrap();
        tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
        runner.state_mut().tries = 1;
        assert_eq!(*decide(&mut runner, answer).await.details(), json!(1));
        tokio::time::timeout(SECOND * 9, runner.run()).await.unwrap_err();
        assert_eq!(runner.state().batch, batch);
    }
}

#[tokio::test(start_paused = true)]
async fn a_receive_in_another_arm_gets_the_signal_of_the_failed_attempt() {
    let tree = tree! { <Desk> retry(2) { sequence {
        tries = tries + 1,
        if tries == 1 { sequence { receive() -> bought, fail() } } else { sequence { receive() -> bought, batch = vec![bought.0] } },
    } } };
    let mut runner = Runner::new(tree, Desk::default());
    runner.send(Bought(1)).await.unwrap();
    let _outcome = tokio::time::timeout(SECOND, runner.run()).await.unwrap();
    assert_eq!(runner.state().batch, [1]);
}

#[tokio::test(start_paused = true)]
async fn steps_that_ran_side_by_side_end_in_the_same_order_again() {
    #[node]
    async fn buy_from_fastest(bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
        let order = Mutex::new(Vec::new());
        let quote = async |seconds: u32| {
            let answer = async |_| {
                sleep(SECOND * seconds).await;
                Ok::<_, String>(())
            };
            cx.step("quote", answer)
                .key(seconds)
                .await
                .map(|()| order.lock().unwrap().push(seconds))
        };
        tokio::try_join!(biased; quote(3), quote(2), quote(1))?;
        let order = format!("{:?}", order.lock().unwrap());
        cx.step("buy", |key| bank.act(&order, key, NOW)).key(&order).await?;
        Err("no carrier".into())
    }
    let bank = Bank::default();
    crate::agent::failure_of(&mut runner(
        tree! { <Order> retry(2) { buy_from_fastest(bank = bank.clone()) } },
    ))
    .await;
    assert_eq!(bank.done(), ["[1, 2, 3]"]);
}

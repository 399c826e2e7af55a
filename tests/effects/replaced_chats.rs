//! An attempt that starts with a chat which lacks an earlier attempt's finished calls repeats none of them.

use std::sync::atomic::{AtomicBool, Ordering};

use jianmu::model::{Message, ModelError, ModelErrorKind, Reply, Scripted, ToolCall};
use jianmu::nodes::wait;
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

/// Pays Ann twice on purpose, and then Bob. If `is_flaky`, the first model call before Bob's payment fails.
fn payer(bank: &Bank, is_flaky: bool) -> Agent {
    let is_down = AtomicBool::new(is_flaky);
    let model = Model::from_fn(move |request| {
        let paid = request.messages().iter().filter(|it| it.call_id().is_some()).count();
        if paid == 2 && is_down.swap(false, Ordering::Relaxed) {
            return Err(ModelError::new(ModelErrorKind::Provider, "503"));
        }
        let call = PAYEES.get(paid).map(|who| ToolCall::new("pay", json!({ "who": who })));
        Ok(Reply::new(Message::assistant("Paid.").with_tool_calls(Vec::from_iter(call))))
    });
    Agent::new(model).tools(tools![pay(bank = bank.clone(), delay = NOW)])
}

const PAYEES: [&str; 3] = ["ann", "ann", "bob"];

fn declaring(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> sequence { let talk = Chat::new(); react(chat: &mut talk, prompt = "Pay.", agent = agent) -> _ } }.boxed()
}

fn assigning(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> sequence { chat = Chat::new(), react(&mut chat, prompt = "Pay.", agent = agent) -> _ } }.boxed()
}

fn emptying(agent: Agent) -> BoxNode<Order> {
    #[node]
    fn empty(chat: &mut Chat) {
        *chat = Chat::new();
    }
    tree! { <Order> sequence { empty(&mut chat), react(&mut chat, prompt = "Pay.", agent = agent) -> _ } }.boxed()
}

/// Replaces the chat only after a success, so the next attempt has the same chat.
fn clearing_afterwards(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> sequence { react(&mut chat, prompt = "Pay.", agent = agent) -> _, chat = Chat::new() } }.boxed()
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_failed_model_call_repeats_no_tool_call() {
    for turn in [declaring, assigning, emptying, clearing_afterwards] {
        for is_stored in [false, true] {
            let bank = Bank::default();
            let tree =
                tree! { <Order> repeat(2) { retry(2) { splice(turn(payer(&bank, true))) } } };
            let mut runner =
                if is_stored { stored(tree, &Memory::new()).await } else { runner(tree) };
            succeed(&mut runner).await;
            assert_eq!(bank.done(), [PAYEES, PAYEES].concat(), "each round is new work");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_turn_repeats_no_call_in_later_attempts_and_processes() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || tree! { <Order> retry(3) { sequence { splice(declaring(payer(&bank, false))), confirm(), fail() } } };
    for _ in 0..3 {
        let request = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
        store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
    }
    failure_of(&mut stored(tree(), &store).await).await;
    assert_eq!(bank.done(), PAYEES);
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_a_guard_has_halted_repeats_no_call() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> reactive_selector {
        reactive_sequence { check(|s| s.is_held), wait(duration = SECOND * 9) },
        sequence { splice(declaring(payer(&bank, false))), wait(duration = SECOND * 5) },
    } });
    let handle = runner.handle();
    tokio::spawn(async move {
        for is_held in [true, false] {
            sleep(SECOND).await;
            handle.update(move |order| order.is_held = is_held);
        }
    });
    succeed(&mut runner).await;
    assert_eq!(bank.done(), PAYEES);
}

#[tokio::test(start_paused = true)]
async fn calls_run_again_in_a_fresh_try_and_after_an_undo() {
    let bank = Bank::default();
    let turn = || declaring(payer(&bank, false));
    failure_of(&mut runner(
        tree! { <Order> retry(2, afresh) { sequence { splice(turn()), fail() } } },
    ))
    .await;
    assert_eq!(bank.keys().len(), 6);
    let tree = tree! { <Order> retry(2) { saga { splice(turn()) undo { wait(duration = SECOND) }, fail() } } };
    failure_of(&mut runner(tree)).await;
    assert_eq!(bank.keys().len(), 12);
}

fn in_state(agent: Agent) -> BoxNode<Order> {
    tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> _ }.boxed()
}

#[tokio::test(start_paused = true)]
async fn a_chat_that_the_host_replaces_between_attempts_repeats_no_call() {
    let bank = Bank::default();
    let turn = in_state(payer(&bank, true));
    let mut runner = runner(tree! { <Order> retry(2, backoff = SECOND * 2) { splice(turn) } });
    let handle = runner.handle();
    tokio::spawn(async move {
        sleep(SECOND).await;
        handle.update(|order| order.chat = Chat::new());
    });
    succeed(&mut runner).await;
    assert_eq!(bank.done(), PAYEES);
}

#[tokio::test]
async fn a_turn_that_is_prompted_again_repeats_a_call_only_once_the_model_has_been_told() {
    let responding = |agent: Agent| {
        #[node]
        fn prompt(chat: &mut Chat) {
            chat.push(Message::user("Pay."));
        }
        tree! { <Order> sequence { prompt(&mut chat), jianmu::agent::respond(&mut chat, agent = agent) -> _ } }.boxed()
    };
    for turn in [in_state, responding] {
        let bank = Bank::default();
        let paying = |script: Scripted| script.call("pay", json!({ "who": "ann" }));
        let script = paying(paying(paying(Scripted::new()).text("Paid."))).text("Paid again.");
        let turn = turn(Agent::new(script).tools(tools![pay(bank = bank.clone(), delay = NOW)]));
        let attempt = jianmu::tree::sequence([turn, tree! { <Order> fail() }.boxed()]);
        let mut runner = stored(jianmu::tree::retry(2, attempt), &Memory::new()).await;
        failure_of(&mut runner).await;
        let results = crate::agent::tool_results(&runner.state().chat);
        let is_reused = results.iter().map(|result| result.contains("has not run again"));
        assert_eq!(Vec::from_iter(is_reused), [false, true, false]);
        assert_eq!(bank.done().len(), 2);
    }
}

#[tokio::test]
async fn a_call_that_another_attempt_takes_up_counts_as_one_effect() {
    use super::shop::{Shop, World, clerk, fail_once};
    let tree = tree! { <Shop> retry(2) { sequence {
        jianmu::agent::respond(&mut chat, agent = clerk(&["bill", ".", "bill", "."])) -> _,
        fail_once(&mut tries),
    } } };
    let (mut shop, world) = (Shop::default(), World::default());
    shop.chat.begin_turn(jianmu::model::Message::user("Bill."));
    let mut runner = Runner::new(tree, shop).extension(world.clone());
    crate::agent::succeed(&mut runner).await;
    assert_eq!(world.done(), ["bill 1"]);
    assert_eq!(Vec::from_iter(runner.state().chat.tool_effects()), [("bill", 1)]);
}

#[tokio::test]
async fn the_host_is_shown_the_arguments_of_a_call_that_a_handler_may_have_undone() {
    use super::shop::{Shop, World, clerk, refund};
    let tree = tree! { <Shop> retry(2) { catch {
        react(&mut chat, prompt = "Bill.", agent = clerk(&["bill", "503", "."])) -> _,
        _ => force_failure { refund(id) -> _ },
    } } };
    let mut runner = Runner::new(tree, Shop::default()).extension(World::default());
    let request = request_of(&mut runner, RequestKind::Decision).await;
    assert_eq!((request.name(), request.details()), ("bill", &serde_json::json!({ "id": 1 })));
}

//! A chat outlasts the undo of a saga step, so its model is told which of its calls no longer stand.

use jianmu::agent::respond;
use jianmu::model::{Message, Reply, ToolCall};
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

fn is_notice(message: &Message) -> bool {
    message.text().contains("undone")
}

/// An agent that pays for `who`, unless its chat shows a payment of theirs that stands.
fn payer(bank: &Bank, who: &'static str) -> Agent {
    let model = Model::from_fn(move |request| {
        let mut about_payer = request.messages().iter().filter(|it| it.text().contains(who));
        let is_paid = about_payer.next_back().is_some_and(|last| !is_notice(last));
        let call = (!is_paid).then(|| ToolCall::new("pay", json!({ "who": who })));
        Ok(Reply::new(Message::assistant("Paid.").with_tool_calls(Vec::from_iter(call))))
    });
    Agent::new(model).tools(tools![pay(bank = bank.clone(), delay = NOW)])
}

fn paying(bank: &Bank, who: &'static str) -> BoxNode<Order> {
    tree! { <Order> react(&mut chat, prompt = "Pay.", agent = payer(bank, who)) -> _ }.boxed()
}

fn refunding(bank: &Bank) -> BoxNode<Order> {
    tree! { <Order> charge(bank = bank.clone(), who = "refund", delay = NOW) -> _ }.boxed()
}

/// Fails the first time.
#[node]
fn ship(token: &mut u32) -> bool {
    *token += 1;
    *token > 1
}

fn notices(runner: &Runner<Order>) -> usize {
    runner.state().chat.messages().iter().filter(|it| is_notice(it)).count()
}

#[tokio::test]
async fn the_model_pays_again_for_the_step_that_was_undone_and_for_no_other() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || {
        tree! { <Order> retry(2) { saga {
            splice(paying(&bank, "bob")),
            splice(paying(&bank, "ann")) undo { splice(refunding(&bank)) },
            confirm(),
            ship(&mut token),
        } } }
    };
    for _ in 0..2 {
        let request = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
        store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
    }
    let mut runner = stored(tree(), &store).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["bob", "ann", "refund", "ann"]);
    assert_eq!((bank.keys().len(), notices(&runner)), (4, 1));
}

#[tokio::test]
async fn the_model_is_told_in_the_next_run_and_of_a_call_in_an_inner_saga() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> saga {
        saga { respond(&mut chat, agent = payer(&bank, "ann")) -> _ } undo { splice(refunding(&bank)) },
        ship(&mut token),
    } });
    runner.state_mut().chat.begin_turn(Message::user("Pay."));
    failure_of(&mut runner).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "refund", "ann"]);
    assert_eq!(Vec::from_iter(runner.state().chat.tool_effects()), [("pay", 1)]);
}

#[tokio::test]
async fn the_model_is_not_told_of_an_undo_that_was_skipped() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order> retry(2) { saga {
        splice(paying(&bank, "ann")) undo { fail() },
        ship(&mut token),
    } } });
    let request = request_of(&mut runner, RequestKind::FailedUndo).await;
    runner.resolve(request.id(), Answer::Deny("keep it".into())).await.unwrap();
    let _ = runner.run().await.unwrap();
    assert_eq!((bank.done().len(), notices(&runner)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_of_a_call_in_a_turn_that_was_halted() {
    let bank = Bank::default();
    let script = jianmu::model::Scripted::new().pace(SECOND).call("pay", json!({ "who": "ann" }));
    let script = script.text("word ".repeat(100)).text("Done.");
    let agent = Agent::new(script).tools(tools![pay(bank = bank.clone(), delay = NOW)]);
    let mut runner = runner(tree! { <Order> retry(2) { timeout(SECOND * 20) { saga {
        react(&mut chat, prompt = "Pay.", agent = agent) -> _ undo { splice(refunding(&bank)) },
    } } } });
    let request = request_of(&mut runner, RequestKind::FailedUndo).await;
    runner.resolve(request.id(), Answer::Approve).await.unwrap();
    succeed(&mut runner).await;
    assert_eq!((notices(&runner), runner.state().chat.tool_effects().count()), (1, 0));
}

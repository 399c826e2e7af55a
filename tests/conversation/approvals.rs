//! Talking on while a call waits for its approval.

use jianmu::agent::OnMessage;
use jianmu::model::Role;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{EventKind, TurnEnding};

use super::{Echo, answered, ask, texts, transcript, until_event, until_streamed, worker};
use crate::durable::Ledger;

/// Refunds the order.
#[tool(approval)]
pub fn refund(#[bind] ledger: &Ledger) -> &'static str {
    ledger.add("refund");
    "refunded"
}

fn clerk(ledger: &Ledger) -> Agent {
    Agent::new(Echo::new()).tools(tools![refund(ledger = ledger.clone())])
}

fn is_request(event: &EventKind) -> bool {
    matches!(event, EventKind::Requested { .. })
}

#[tokio::test(start_paused = true)]
async fn steering_messages_are_answered_and_the_approval_stays_open_across_workers() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let worker = || worker(store.clone(), clerk(&ledger), OnMessage::Steer);
    let chat = worker().conversation("talk", "ann");
    let turn = chat.say("call refund").await.unwrap();
    worker().run(until_event(&turn, is_request)).await;
    let request = chat.run().requests().await.unwrap();
    assert!(worker().run(ask(&chat, "any news?")).await.to_string().ends_with("+ any news?"));
    assert_eq!(worker().run(ask(&chat, "and now?")).await, answered("re: and now?"));
    assert_eq!((chat.run().requests().await.unwrap(), ledger.lines().len()), (request.clone(), 0));

    chat.run().resolve(request[0].id(), Answer::Approve).await.unwrap();
    assert!(matches!(worker().run(turn.ending()).await.unwrap(), TurnEnding::Answered(_)));
    let roles = Vec::from_iter(transcript(&chat).await.iter().map(|message| message.role()));
    let (user, model) = (Role::User, Role::Assistant);
    assert_eq!(roles, [user, model, Role::Tool, user, model, user, model, user, model]);
    assert_eq!((&*texts(&chat).await[2], ledger.lines().len()), ("refunded", 1));
}

#[tokio::test(start_paused = true)]
async fn an_approval_in_the_middle_of_such_an_answer_leaves_one_answer() {
    let ledger = Ledger::default();
    let worker = worker(Memory::new(), clerk(&ledger), OnMessage::Steer);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        until_event(&chat.say("call refund").await.unwrap(), is_request).await;
        let second = chat.say("a b c d").await.unwrap();
        until_streamed(&second, "re:").await;
        let request = chat.run().requests().await.unwrap().remove(0);
        chat.run().resolve(request.id(), Answer::Approve).await.unwrap();
        second.ending().await.unwrap()
    };
    assert_eq!(worker.run(talk).await, answered("re: call refund + refunded + a b c d"));
    assert_eq!(texts(&chat).await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_queued_message_waits_for_the_approval_and_a_stop_withdraws_that() {
    let ledger = Ledger::default();
    let worker = worker(Memory::new(), clerk(&ledger), OnMessage::Queue);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        until_event(&chat.say("call refund").await.unwrap(), is_request).await;
        let second = chat.say("hello").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        assert_eq!(chat.run().requests().await.unwrap().len(), 1);
        chat.stop().await.unwrap();
        assert!(matches!(second.ending().await.unwrap(), TurnEnding::Answered(_)));
    };
    worker.run(talk).await;
    assert!(texts(&chat).await[2].contains("was not run"));
    assert!(chat.run().requests().await.unwrap().is_empty() && ledger.lines().is_empty());
}

/// The first role has the tree that release 0.1.0 gave a responder.
#[tokio::test(start_paused = true)]
async fn a_responder_that_waits_in_its_old_tree_goes_on_in_the_new_one() {
    use jianmu::swarm::{Role, Spawn, SwarmError};

    #[derive(State, Default, serde::Serialize, serde::Deserialize)]
    struct Turns {
        task: Option<String>,
        prompt: Option<String>,
        answer: Option<String>,
        chat: Chat,
    }
    #[node]
    async fn next_prompt(task: Option<&str>, cx: &Ctx) -> Result<String, SwarmError> {
        match task {
            Some(task) => Ok(task.to_owned()),
            None => Ok(cx.receive().await?.json().to_string()),
        }
    }
    #[node]
    async fn end_turn(task: &mut Option<String>, answer: &str, cx: &Ctx) {
        *task = None;
        cx.announce("answer", answer);
    }
    for task in [None, Some("call refund".to_owned())] {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let agent = clerk(&ledger);
        let old = Role::tree("r", move |task: Option<String>| {
            let turn = tree! { <Turns> sequence {
                next_prompt(task) -> prompt,
                react(&mut chat, prompt, agent = agent.clone()) -> answer,
                end_turn(&mut task, answer),
            } };
            Runner::new(jianmu::tree::repeat_forever(turn), Turns { task, ..Turns::default() })
        });
        let start = |role| Swarm::builder().roles(role).attach(store.clone(), "s").start();
        let swarm = start(old).await.unwrap();
        swarm.spawn_with(Spawn::new("r", &task).id("r")).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(9)).await;
        let requests = swarm.requests().await.unwrap();
        swarm.close().await;

        let swarm = start(Role::responder("r", clerk(&ledger))).await.unwrap();
        for (_, request) in requests {
            swarm
                .agent("r")
                .await
                .unwrap()
                .unwrap()
                .resolve(request.id(), Answer::Approve)
                .await
                .unwrap();
        }
        let reply = tokio::time::timeout(
            std::time::Duration::from_secs(99),
            swarm.request::<String>("r", "hi"),
        );
        assert!(reply.await.unwrap().unwrap().starts_with("re:"));
        assert_eq!(ledger.lines().len(), usize::from(task.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_result_of_an_approved_call_outlasts_a_summary_of_the_talk_after_it() {
    let (echo, ledger) = (Echo::new(), Ledger::default());
    let agent = clerk(&ledger).model(Model::new(echo.clone()).context_window(1000));
    let worker = worker(Memory::new(), agent, OnMessage::Steer);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let turn = chat.say("call refund").await.unwrap();
        until_event(&turn, is_request).await;
        for _ in 0..4 {
            ask(&chat, &"and so on ".repeat(90)).await;
        }
        let request = chat.run().requests().await.unwrap().remove(0);
        chat.run().resolve(request.id(), Answer::Approve).await.unwrap();
        turn.ending().await.unwrap();
    };
    worker.run(talk).await;
    let last = echo.requests().pop().unwrap();
    assert!(last[0].text().starts_with("A summary") && last[3].text() == "refunded", "{last:?}");
}

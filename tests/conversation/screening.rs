//! A steering message never skips a node that checks the turn's messages.

use jianmu::agent::{OnMessage, conversation, on_message, respond};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{TurnEnding, Worker};

use super::{Echo, Talk, answered, until_streamed};

#[node]
fn moderate(text: &str) -> bool {
    text != "rude"
}

#[node]
fn moderate_chat(chat: &Chat) -> bool {
    chat.said() != "rude"
}

#[subtree]
fn careful(history: &mut Chat, agent: &Agent) {
    tree! { sequence { moderate_chat(chat: history), respond(chat: &mut history, agent) -> _ } }
}

#[subtree]
fn careless(history: &mut Chat, agent: &Agent) {
    tree! { respond(chat: &mut history, agent) -> _ }
}

#[subtree]
fn steerable(history: &mut Chat, turn: impl Node) {
    tree! { conversation(chat: &mut history) { sequence { on_message(action = OnMessage::Steer), turn() } } }
}

/// Whether the model reads a rude message that comes in the middle of an answer.
async fn reaches_the_model(runner: fn(Agent) -> Runner<Talk>) -> bool {
    let echo = Echo::new();
    let agent = Agent::new(echo.clone());
    let worker = Worker::new(Memory::new()).tree("talk", move || runner(agent.clone()));
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let first = chat.say("a b c d").await.unwrap();
        until_streamed(&first, "b").await;
        let second = chat.say("rude").await.unwrap();
        (first.ending().await.unwrap(), second.ending().await.unwrap())
    };
    let (first, second) = worker.run(talk).await;
    let is_read = echo.requests().concat().iter().any(|message| message.text() == "rude");
    if !is_read {
        assert_eq!(first, answered("re: a b c d"));
        assert!(matches!(second, TurnEnding::Failed(_)), "{second}");
    }
    is_read
}

fn start(tree: impl Node<Talk>) -> Runner<Talk> {
    Runner::new(tree, Talk::default())
}

#[tokio::test(start_paused = true)]
async fn a_message_waits_for_its_own_turn_if_steering_would_skip_a_check() {
    let runners: [fn(Agent) -> Runner<Talk>; 4] = [
        |agent| {
            start(tree! { <Talk> conversation(&mut chat) { sequence {
                on_message(action = OnMessage::Steer),
                moderate(text: chat.said()),
                respond(&mut chat, agent = agent) -> _,
            } } })
        },
        |agent| {
            start(
                tree! { <Talk> steerable(history: &mut chat) { careful(history: &mut chat, agent = agent) } },
            )
        },
        |agent| {
            start(tree! { <Talk> steerable(history: &mut chat) {
                sequence { check(|s| s.chat.said() != "rude"), respond(&mut chat, agent = agent) -> _ }
            } })
        },
        |agent| {
            start(tree! { <Talk> steerable(history: &mut chat) {
                if chat.said() == "rude" { moderate(text = "rude") } else { respond(&mut chat, agent = agent) -> _ }
            } })
        },
    ];
    for (index, runner) in runners.into_iter().enumerate() {
        assert!(!reaches_the_model(runner).await, "tree {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_reads_the_chat_after_the_answer_does_not_stop_steering() {
    let runner = |agent: Agent| {
        start(tree! { <Talk> steerable(history: &mut chat) {
            sequence { moderate(text = "fine"), careless(history: &mut chat, agent = agent), moderate_chat(chat) }
        } })
    };
    assert!(reaches_the_model(runner).await);
}

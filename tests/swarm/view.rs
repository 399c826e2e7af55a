//! Looking at an agent's state and mail.

use std::time::Duration;

use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::store::{MailStore, Memory};
use jianmu::swarm::{AgentHandle, Mail, Role, SwarmBuilder, SwarmError, receive_mail};
use serde::{Deserialize, Serialize};

use super::{builder, message, named, waits};
use crate::durable::Ledger;

#[derive(State, Debug, Default, Serialize, Deserialize)]
struct Tally {
    mail: Option<Mail>,
    seen: u32,
}

#[node]
fn count(seen: &mut u32) {
    *seen += 1;
}

/// Waits for a reply that never comes, and so passes over its other mail.
#[role]
async fn asker(cx: &Ctx) -> Result<(), SwarmError> {
    cx.request("deaf", "well?").await
}

fn roles() -> SwarmBuilder {
    let counter = Role::tree("counter", |()| {
        let tree = tree! { <Tally> repeat_forever { sequence { receive_mail() -> mail, count(&mut seen) } } };
        Runner::new(tree, Tally::default())
    });
    builder(&Ledger::default()).roles(counter).roles(roles![asker])
}

async fn inbox(agent: &AgentHandle) -> Vec<String> {
    agent.inbox().await.unwrap().iter().map(|mail| mail.payload().unwrap()).collect()
}

async fn seen(agent: &AgentHandle) -> Option<u32> {
    agent.state::<Tally>().await.unwrap().map(|tally| tally.seen)
}

/// The paused clock moves only once every task waits.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn the_inbox_shows_what_is_still_to_be_received_and_takes_nothing() {
    for swarm in [roles(), roles().attach(Memory::new(), "s")] {
        let swarm = swarm.start().await.unwrap();
        let (deaf, echo) =
            (named(&swarm, "deaf", "deaf").await, named(&swarm, "echo", "echo").await);
        let asker = named(&swarm, "asker", "asker").await;
        swarm.send("echo", "read").await.unwrap();
        settle().await;
        echo.pause().await.unwrap();
        for text in ["a", "b", "stop"] {
            swarm.send("echo", text).await.unwrap();
            swarm.send("asker", text).await.unwrap();
        }
        settle().await;
        assert_eq!(inbox(&deaf).await, ["well?"]);
        assert_eq!(inbox(&asker).await, ["a", "b", "stop"]);
        assert_eq!(inbox(&echo).await, ["a", "b", "stop"]);

        echo.resume().await.unwrap();
        assert_eq!(echo.join::<String>().await.unwrap(), "stopped");
        assert_eq!(inbox(&echo).await, [""; 0]);
    }
}

#[tokio::test]
async fn the_state_is_read_while_it_waits_is_paused_or_has_ended() {
    let swarm = roles().attach(Memory::new(), "s").manual().start().await.unwrap();
    let counter = named(&swarm, "counter", "c").await;
    assert_eq!(seen(&counter).await, None);
    swarm.start_all().unwrap();
    for expected in 1..3 {
        swarm.send("c", ()).await.unwrap();
        waits(&swarm).await;
        assert_eq!(seen(&counter).await, Some(expected));
    }
    counter.pause().await.unwrap();
    assert_eq!(seen(&counter).await, Some(2));
    counter.kill().await.unwrap();
    assert_eq!(seen(&counter).await, Some(2));
    assert!(message(counter.state::<u32>().await).contains("the state of `c` does not fit"));

    let unstored = roles().start().await.unwrap();
    let counter = named(&unstored, "counter", "c").await;
    unstored.send("c", ()).await.unwrap();
    waits(&unstored).await;
    assert_eq!(seen(&counter).await, Some(1));
    counter.kill().await.unwrap();
    assert_eq!(seen(&counter).await, None);
}

#[tokio::test]
async fn a_responders_chat_is_in_its_state() {
    #[derive(Deserialize)]
    struct Shown {
        chat: Chat,
    }
    let role = Role::responder("greeter", Agent::new(Scripted::new().text("Hello.")));
    let swarm = Swarm::builder().roles(role).attach(Memory::new(), "s").start().await.unwrap();
    let greeter = swarm.spawn("greeter", "Hi.").await.unwrap();
    waits(&swarm).await;
    let Shown { chat } = greeter.state().await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(chat.messages().iter().map(|it| it.text())), ["Hi.", "Hello."]);
}

#[tokio::test]
async fn mail_that_was_sent_again_after_a_resume_shows_once() {
    let store = Memory::new();
    let swarm = roles().attach(store.clone(), "s").start().await.unwrap();
    let deaf = named(&swarm, "deaf", "deaf").await;
    named(&swarm, "asker", "asker").await;
    while inbox(&deaf).await.is_empty() {
        tokio::task::yield_now().await;
    }
    let mailbox = deaf.run_id().unwrap().replace("/deaf/", "/");
    store.append(&mailbox, &deaf.inbox().await.unwrap()[0], 9).await.unwrap();
    assert_eq!(store.read(&mailbox, 0, 9).await.unwrap().len(), 2);
    assert_eq!(inbox(&deaf).await, ["well?"]);
}

#[role]
async fn drain(cx: &Ctx) -> Result<Vec<String>, jianmu::BoxError> {
    let mut all = Vec::new();
    while !cx.me()?.inbox().await?.is_empty() {
        all.push(cx.receive().await?.payload()?);
    }
    Ok(all)
}

#[tokio::test(start_paused = true)]
async fn mail_leaves_the_inbox_as_it_is_received_and_not_at_the_next_commit() {
    for swarm in [roles(), roles().attach(Memory::new(), "s")] {
        let swarm = swarm.roles(roles![drain]).manual().start().await.unwrap();
        let drain = named(&swarm, "drain", "d").await;
        for text in ["a", "b"] {
            swarm.send("d", text).await.unwrap();
        }
        swarm.start_all().unwrap();
        let drained = tokio::time::timeout(Duration::from_secs(9), drain.join::<Vec<String>>());
        assert_eq!(drained.await.unwrap().unwrap(), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_inbox_of_an_agent_that_does_not_run_here_is_read_from_the_store() {
    let store = Memory::new();
    let swarm = roles().attach(store.clone(), "s").start().await.unwrap();
    for role in ["deaf", "asker", "echo"] {
        named(&swarm, role, role).await;
    }
    for agent in ["asker", "echo"] {
        swarm.send(agent, "early").await.unwrap();
    }
    settle().await;
    drop(swarm);

    let swarm = roles().attach(store, "s").manual().start().await.unwrap();
    for (agent, expected) in [("asker", &["early", "late"][..]), ("echo", &["late"])] {
        swarm.send(agent, "late").await.unwrap();
        assert_eq!(inbox(&swarm.agent(agent).await.unwrap().unwrap()).await, expected);
    }
}

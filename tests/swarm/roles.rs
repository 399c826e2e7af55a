//! Roles from functions and trees, spawning, joining, and the nodes.

use jianmu::prelude::*;
use jianmu::swarm::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{builder, failure, ids, message, named};
use crate::agent::{failure_of, succeed};
use crate::durable::{Ledger, requests_of};

#[role]
fn shout(task: &str, #[bind] mark: &str) -> String {
    task.to_uppercase() + mark
}

#[role(name = "add")]
async fn sum(a: u32, b: Option<u32>) -> Result<u32, &'static str> {
    a.checked_add(b.unwrap_or(1)).ok_or("too large")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_is_spawned_and_joined_even_after_its_end() {
    let swarm = Swarm::builder().roles(roles![shout(mark = "!"), sum]).start().await.unwrap();
    let agent = swarm.spawn("shout", "hi").await.unwrap();
    assert_eq!(swarm.idle().await.unwrap(), []);
    assert_eq!((agent.id(), &*agent.join::<String>().await.unwrap()), ("shout-1", "HI!"));
    assert_eq!(
        swarm.agent("shout-1").await.unwrap().unwrap().join::<String>().await.unwrap(),
        "HI!"
    );
    assert!(message(agent.join::<u32>().await).starts_with("the result of `shout-1` does not fit"));
    let sum = swarm.spawn("add", json!({ "a": 2 })).await.unwrap();
    drop(swarm);
    assert_eq!(sum.join::<u32>().await.unwrap(), 3, "a handle keeps the swarm running");
    assert_eq!(shout("still a function", ""), "STILL A FUNCTION");
}

#[tokio::test]
async fn a_refused_spawn_leaves_nothing() {
    let swarm =
        builder(&Ledger::default()).roles(roles![sum]).max_message_bytes(20).start().await.unwrap();
    let agent =
        swarm.spawn_with(Spawn::new("deaf", "wait").id("a").metadata("team", "red")).await.unwrap();
    let profile = agent.profile();
    assert_eq!(
        (profile.role(), profile.task(), &profile.metadata()["team"]),
        ("deaf", &json!("wait"), &json!("red"))
    );
    let refused = async |order| message(swarm.spawn_with(order).await);
    assert_eq!(
        refused(Spawn::new("daef", ())).await,
        "there is no role `daef`; the roles are: add, deaf, echo"
    );
    assert_eq!(refused(Spawn::new("echo", ()).id("a")).await, "the id `a` is taken");
    assert_eq!(
        refused(Spawn::new("add", "x")).await,
        "the role `add` cannot make this agent: the task does not fit: the argument `a` is missing"
    );
    assert_eq!(
        refused(Spawn::new("deaf", "x".repeat(19))).await,
        "the message has 21 bytes, and `max_message_bytes` is 20"
    );
    assert!(refused(Spawn::new("deaf", ()).id("x".repeat(257))).await.contains("1 to 256 bytes"));
    assert!(
        refused(Spawn::new("deaf", ()).subscribe("a".into()))
            .await
            .contains("not a group or a topic")
    );
    assert_eq!(ids(&swarm).await, ["a"]);
    let existing = swarm.spawn_with(Spawn::new("echo", ()).id("a").or_existing()).await.unwrap();
    assert_eq!(existing.profile().role(), "deaf");
    assert!(swarm.agent("nobody").await.unwrap().is_none());
    assert!(
        swarm.spawn_with(Spawn::new("deaf", ()).id(" ")).await.unwrap().id().starts_with("deaf-")
    );
}

#[tokio::test]
async fn an_id_is_free_again_after_a_kill_or_forget() {
    let swarm = builder(&Ledger::default()).start().await.unwrap();
    let first = named(&swarm, "echo", "a").await;
    first.kill().await.unwrap();
    let second = named(&swarm, "echo", "a").await;
    first.kill().await.unwrap();
    swarm.send("a", "stop").await.unwrap();
    assert_eq!(
        (failure(&first).await, second.join::<String>().await.unwrap()),
        ("the agent `a` was killed".into(), "stopped".into())
    );
    assert!(swarm.spawn_with(Spawn::new("echo", ()).id("a")).await.is_err());
    assert!(swarm.forget("a").await.unwrap() && !swarm.forget("a").await.unwrap());
    named(&swarm, "echo", "a").await;
}

#[derive(State, Default, Serialize, Deserialize)]
struct Desk {
    question: String,
    helper: Option<String>,
    mail: Option<Mail>,
    answer: Option<String>,
    loud: Option<String>,
    total: Option<u32>,
}

#[tokio::test]
async fn a_tree_role_spawns_sends_and_waits_with_nodes() {
    let ledger = Ledger::default();
    let clerk = Role::tree("clerk", |question: String| {
        let tree = tree! { <Desk>
            sequence {
                spawn_with(order = Spawn::new("echo", ()).id("e").attached()) -> _,
                send_mail(to = "e", payload: question),
                request_reply(agent = "e", payload = "again") -> answer,
                spawn_agent(role = "shout", task: answer) -> helper,
                join_agent(agent: helper) -> loud,
                wait_for_mail(),
                wait_for_mail(),
                receive_mail() -> mail,
                reply_to(mail, payload: loud),
            }
        };
        Runner::new(tree, Desk { question, ..Desk::default() })
    });
    let stale = Role::tree("clerk", |()| Runner::new(jianmu::tree::sequence([]), ()));
    let swarm = builder(&ledger)
        .roles(stale)
        .roles(clerk)
        .roles(roles![shout(mark = "!")])
        .start()
        .await
        .unwrap();
    let clerk = swarm.spawn("clerk", "why?").await.unwrap();
    assert_eq!(swarm.request::<String>(clerk.id(), 7).await.unwrap(), "AGAIN!");
    let desk: Desk = clerk.join().await.unwrap();
    assert_eq!(
        (desk.mail.unwrap().payload::<u32>().unwrap(), ledger.lines()),
        (7, vec!["e: why?".into(), "e: again".into()])
    );
    assert!(ids(&swarm).await.is_empty());
}

fn leaves() -> Runner<Desk> {
    let tree = tree! { <Desk> parallel { shout(task: question, mark = "?") -> loud, sum(a = 1, b = 2) -> total } };
    Runner::new(tree, Desk { question: "so".into(), ..Desk::default() })
}

#[tokio::test]
async fn a_role_is_a_leaf_with_or_without_a_swarm() {
    let swarm = Swarm::builder().roles(Role::tree("pair", |()| leaves())).start().await.unwrap();
    let mut events = swarm.events();
    let (mut alone, mut guest) = (leaves(), leaves().extension(swarm.clone()));
    succeed(&mut alone).await;
    succeed(&mut guest).await;
    let inside: Desk = swarm.spawn("pair", ()).await.unwrap().join().await.unwrap();
    for desk in [alone.state(), guest.state(), &inside] {
        assert_eq!((desk.loud.as_deref(), desk.total), (Some("SO?"), Some(3)));
    }
    assert_eq!(
        super::lifecycle(&mut events).iter().filter(|line| line.ends_with("spawned")).count(),
        5
    );

    let mut failing =
        Runner::new(tree! { <Desk> sum(a = u32::MAX, b = None) -> total }, Desk::default())
            .extension(swarm);
    assert!(failure_of(&mut failing).await.message().ends_with("failed: too large"));
}

#[tokio::test(start_paused = true)]
async fn halting_a_role_leaf_kills_its_agent() {
    let swarm = Swarm::builder().start().await.unwrap();
    let tree = tree! { <()> timeout(std::time::Duration::from_secs(1)) { super::deaf() } };
    failure_of(&mut Runner::new(tree, ()).extension(swarm.clone())).await;
    assert_eq!(
        failure(&swarm.agent("deaf-1").await.unwrap().unwrap()).await,
        "the agent `deaf-1` was killed"
    );
}

#[tokio::test]
async fn the_nodes_fail_outside_a_swarm() {
    let mut runner = Runner::new(tree! { <()> send_mail(to = "a", payload = "") }, ());
    assert!(matches!(failure_of(&mut runner).await.downcast_ref(), Some(SwarmError::NoSwarm)));
}

#[role]
async fn asker(cx: &Ctx) -> Result<u32, jianmu::StepError> {
    cx.question("size", "Which?").await
}

#[tokio::test]
async fn a_question_is_answered_from_outside() {
    let swarm = Swarm::builder().roles(roles![asker]).start().await.unwrap();
    named(&swarm, "asker", "a").await;
    assert_eq!(super::waits(&swarm).await, ["`a` waits for the host's answer"]);
    let (agent, request) = swarm.requests().await.unwrap().remove(0);
    agent.resolve(request.id(), Answer::Value(5.into())).await.unwrap();
    assert_eq!(agent.join::<Value>().await.unwrap(), 5);
    assert!(
        message(agent.resolve("other", Answer::Approve).await)
            .starts_with("no request `other` is open")
    );

    let mut alone = Runner::new(tree! { <Desk> asker() -> total }, Desk::default());
    assert_eq!(requests_of(&mut alone).await.len(), 1);
}

#[tokio::test]
async fn a_role_is_made_from_the_whole_profile_and_can_refuse_it() {
    let role = Role::from_profile("desk", |profile| {
        let city = profile.metadata().get("city").ok_or("it has no city")?;
        let question = format!("{} in {city}", profile.id());
        Ok(Runner::new(jianmu::tree::sequence([]), Desk { question, ..Desk::default() }))
    });
    let swarm = Swarm::builder().roles(role).start().await.unwrap();
    let desk = swarm.spawn_with(Spawn::new("desk", ()).id("d").metadata("city", 7)).await.unwrap();
    assert_eq!(desk.join::<Desk>().await.unwrap().question, "d in 7");
    assert_eq!(
        message(swarm.spawn("desk", ()).await),
        "the role `desk` cannot make this agent: it has no city"
    );
    assert!(ids(&swarm).await.is_empty());
}

//! A restart asks a model again, and must not send its new words as new mail without asking.

use std::time::Duration;

use jianmu::agent::ask;
use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::swarm::{Role, send_mail};
use jianmu::{BoxError, RequestKind};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::attempts::both;
use super::{builder, named};
use crate::durable::Ledger;

#[derive(State, Default, Serialize, Deserialize)]
struct Draft {
    text: String,
}

#[node]
fn ship(ledger: &Ledger) -> Result<(), &'static str> {
    let is_first = !ledger.lines().contains(&"down".to_owned());
    ledger.add(if is_first { "down" } else { "shipped" });
    if is_first { Err("down") } else { Ok(()) }
}

#[role]
async fn reader(text: String, #[bind] ledger: &Ledger) {
    ledger.add(format!("e: {text}"));
}

#[role]
async fn writer(
    how: String,
    #[bind] agent: &Agent,
    #[bind] ledger: &Ledger,
    cx: &Ctx,
) -> Result<(), BoxError> {
    let text: String = ask("Write.", agent, cx).await?;
    match &*how {
        "send" => _ = cx.send("e", text).await?,
        _ => _ = cx.spawn("reader", text).await?,
    }
    cx.send("e", "regards").await?;
    Ok(ship(ledger)?)
}

#[tokio::test(start_paused = true)]
async fn a_restart_asks_before_it_sends_or_spawns_what_a_model_has_rewritten() {
    let swarms = |ledger: &Ledger| {
        let agent = Agent::new(Scripted::new().text("first").text("second"));
        let (trees_agent, trees_ledger) = (agent.clone(), ledger.clone());
        let tree = Role::tree("tree", move |_: String| {
            let tree = tree! { <Draft> sequence {
                ask(prompt = "Write.", agent = trees_agent.clone()) -> text,
                send_mail(to = "e", payload: text) -> _,
                send_mail(to = "e", payload = "regards") -> _,
                ship(ledger = trees_ledger.clone()),
            } };
            Runner::new(tree, Draft::default())
        });
        let functions =
            roles![writer(agent = agent, ledger = ledger.clone()), reader(ledger = ledger.clone())];
        builder(ledger).roles(functions).roles(tree)
    };
    let answers = [(Answer::Value(().into()), 0), (Answer::Approve, 1)];
    for (role, how) in [("writer", "send"), ("writer", "spawn"), ("tree", "send")] {
        for (answer, seconds) in &answers {
            for (swarm, ledger) in both(swarms).await {
                named(&swarm, "echo", "e").await;
                let writer = swarm.spawn(role, how).await.unwrap();
                sleep(Duration::from_secs(9)).await;
                let requests = writer.requests().await.unwrap();
                let [request] = &requests[..] else { panic!("{role} {how}: {:?}", ledger.lines()) };
                assert_eq!((request.kind(), request.name()), (RequestKind::Decision, how));
                writer.resolve(request.id(), answer.clone()).await.unwrap();
                sleep(Duration::from_secs(9)).await;
                let count = |line| ledger.lines().iter().filter(|it| *it == line).count();
                let counts = ["e: first", "e: second", "e: regards", "shipped"].map(count);
                assert_eq!(counts, [1, *seconds, 1, 1], "{role} {how} {answer:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_rewritten_spawn_gets_its_own_earlier_child() {
    #[role]
    async fn lead(
        has_ids: bool,
        #[bind] agent: &Agent,
        #[bind] ledger: &Ledger,
        cx: &Ctx,
    ) -> Result<Vec<String>, BoxError> {
        let text: String = ask("Write.", agent, cx).await?;
        let mut tasks = Vec::new();
        for name in ["a", "b", "c", "d"] {
            let order = jianmu::swarm::Spawn::new("reader", format!("{name} {text}"));
            let child = cx.spawn_with(if has_ids { order.id(name) } else { order }).await?;
            tasks.push(child.profile().task().as_str().unwrap_or_default().to_owned());
        }
        ship(ledger)?;
        Ok(tasks)
    }
    for has_ids in [true, false] {
        let (ledger, agent) =
            (Ledger::default(), Agent::new(Scripted::new().text("first").text("second")));
        let roles = roles![lead(agent = agent, ledger = ledger.clone()), reader(ledger = ledger)];
        let swarm = Swarm::builder().roles(roles).start().await.unwrap();
        let lead = swarm.spawn("lead", has_ids).await.unwrap();
        for _ in 0..4 {
            sleep(Duration::from_secs(9)).await;
            let [request] = lead.requests().await.unwrap().try_into().unwrap();
            lead.resolve(request.id(), Answer::Value(().into())).await.unwrap();
        }
        assert_eq!(
            lead.join::<Vec<String>>().await.unwrap(),
            ["a first", "b first", "c first", "d first"]
        );
    }
}

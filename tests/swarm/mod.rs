//! Swarms. Unless a test names a server, its model is a script.

mod agents;
mod attempts;
mod batches;
mod campaign;
mod children;
mod crashes;
mod durable;
mod example;
mod fixture;
mod handlers;
mod kill;
mod leaves;
mod limits;
mod mail;
mod manual;
mod other_ways;
mod parking;
mod receiving;
mod requests;
mod rewritten;
mod roles;
mod rounds;
mod seeds;
mod supervision;
mod trials;
mod typed;
mod view;

use jianmu::prelude::*;
use jianmu::swarm::{AgentHandle, Spawn, SwarmBuilder, SwarmError};
use jianmu::{BoxError, EventKind, Events};
use serde_json::Value;

use crate::durable::Ledger;

/// Notes each piece of mail as `id: payload`, and replies with it. It fails on `"bad"`, panics on `"boom"`,
/// stalls on `"stall"`, and ends on `"stop"`.
#[role]
async fn echo(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<String, BoxError> {
    loop {
        let mail = cx.receive().await?;
        let text = mail
            .ending()
            .map_or_else(|| mail.payload::<String>(), |ending| Ok(ending.to_string()))?;
        let note = async |_| cx.me().map(|me| ledger.add(format!("{}: {text}", me.id())));
        cx.step("note", note).await?;
        match &*text {
            "bad" => return Err("cannot read it".into()),
            "boom" => panic!("it blew up"),
            "stall" => std::future::pending().await,
            "stop" => return Ok("stopped".into()),
            _ if mail.is_request() => _ = cx.reply(&mail, text).await?,
            _ => {}
        }
    }
}

/// Never reads its mail.
#[role]
async fn deaf() {
    std::future::pending().await
}

fn builder(ledger: &Ledger) -> SwarmBuilder {
    Swarm::builder().roles(roles![echo(ledger = ledger.clone()), deaf])
}

async fn named(swarm: &Swarm, role: &str, id: &str) -> AgentHandle {
    swarm.spawn_with(Spawn::new(role, ()).id(id)).await.unwrap()
}

async fn ids(swarm: &Swarm) -> Vec<String> {
    swarm.agents().await.unwrap().iter().map(|agent| agent.id().to_owned()).collect()
}

async fn waits(swarm: &Swarm) -> Vec<String> {
    swarm.idle().await.unwrap().iter().map(ToString::to_string).collect()
}

async fn failure(agent: &AgentHandle) -> String {
    agent.join::<Value>().await.unwrap_err().to_string()
}

async fn dead_letters(swarm: &Swarm) -> Vec<String> {
    let letters = swarm.dead_letters(None, 100).await.unwrap();
    letters
        .iter()
        .map(|letter| format!("{} {}: {}", letter.agent, letter.mail.json(), letter.reason))
        .collect()
}

/// The events so far that are about agents, as `agent type`.
fn lifecycle(events: &mut Events) -> Vec<String> {
    let lines = std::iter::from_fn(|| events.try_recv()).filter_map(|event| {
        let kind = serde_json::to_value(&event).unwrap()["type"]
            .as_str()?
            .strip_prefix("agent_")?
            .to_owned();
        Some(format!("{} {kind}", event.agent()?))
    });
    lines.collect()
}

fn kinds(events: &mut Events) -> Vec<EventKind> {
    std::iter::from_fn(|| events.try_recv()).map(|event| event.kind().clone()).collect()
}

fn message<T: std::fmt::Debug>(result: Result<T, SwarmError>) -> String {
    result.unwrap_err().to_string()
}

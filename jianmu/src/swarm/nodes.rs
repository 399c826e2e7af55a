//! The nodes with which a tree spawns agents, sends mail and waits. They work inside an agent. Those that
//! receive no mail also work in any runner that has a swarm as its extension.

use jianmu_macros::node;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::routing::receiving::{Redelivery, Want};
use super::{Address, Awaited, Mail, Spawn, SwarmError};
use crate::Ctx;

/// Spawns a detached child, and gives its id.
///
/// # Errors
///
/// As [`Ctx::spawn`].
#[node]
pub async fn spawn_agent<T: Serialize + Sync>(
    role: &str,
    task: &T,
    cx: &Ctx,
) -> Result<String, SwarmError> {
    Ok(cx.spawn(role, task).await?.id().to_owned())
}

/// Spawns a child with options, and gives its id.
///
/// # Errors
///
/// As [`Ctx::spawn_with`].
#[node]
pub async fn spawn_with(order: Spawn, cx: &Ctx) -> Result<String, SwarmError> {
    Ok(cx.spawn_with(order).await?.id().to_owned())
}

/// Waits for an agent's end, and gives its result.
///
/// # Errors
///
/// As [`AgentHandle::join`](super::AgentHandle::join), or if there is no such agent.
#[node(unused = serde_json::Value)]
pub async fn join_agent<T: DeserializeOwned>(agent: &str, cx: &Ctx) -> Result<T, SwarmError> {
    cx.join(agent).await
}

/// Sends `payload` to an agent's id, or to an [`Address`].
///
/// # Errors
///
/// As [`Ctx::send`].
#[node]
pub async fn send_mail<A: Into<Address> + Clone, T: Serialize + Sync>(
    to: A,
    payload: &T,
    cx: &Ctx,
) -> Result<(), SwarmError> {
    cx.send(to, payload).await.map(drop)
}

/// Sends `payload` to the sender of `mail`.
///
/// # Errors
///
/// As [`Ctx::reply`].
#[node]
pub async fn reply_to<T: Serialize + Sync>(
    mail: &Mail,
    payload: &T,
    cx: &Ctx,
) -> Result<(), SwarmError> {
    cx.reply(mail, payload).await.map(drop)
}

/// Sends `payload` to an agent, and gives its reply. Another attempt waits for the same reply, and does not send again.
///
/// # Errors
///
/// As [`Ctx::request`].
#[node(unused = serde_json::Value)]
pub async fn request_reply<T: Serialize + Sync, R: DeserializeOwned>(
    agent: &str,
    payload: &T,
    cx: &Ctx,
) -> Result<R, SwarmError> {
    cx.request(agent, payload).await
}

/// Waits for the agent's next mail, and gives it. A `retry`, or a guard that lets its branch run again, gets the same
/// mail. For new mail in each try, write `retry(n, afresh)`.
///
/// # Errors
///
/// As [`Ctx::receive`].
#[node]
pub async fn receive_mail(cx: &Ctx) -> Result<Mail, SwarmError> {
    cx.agent_participant()?
        .receive(cx, cx.mail_pattern_of_tree(), Redelivery::SameMail, None)
        .await?
        .ok_or(SwarmError::Closed)
}

/// Runs until the agent has mail, and leaves that to be received.
///
/// # Errors
///
/// As [`Ctx::receive`].
#[node]
pub async fn wait_for_mail(cx: &Ctx) -> Result<(), SwarmError> {
    let agent = cx.agent_participant()?;
    agent.mailbox.take(&agent.core, Want::Look, Awaited::Mail, Some(cx.recorder())).await;
    Ok(())
}

//! The tools through which a model takes part in a swarm.

use std::time::Duration;

use jianmu_macros::{tool, tools};
use serde_json::{Value, json};

use super::routing::receiving::Redelivery;
use super::{Address, Ending, Mail, Spawn, SwarmError};
use crate::Ctx;
use crate::agent::tool_call::HeldCalls;
use crate::tool::{ToolSet, text_of};

const MAX_LISTED: usize = 100;

/// `spawn_agent`, `send_message`, `list_agents` and `wait_for_message`, for an [`Agent`](crate::agent::Agent)
/// that runs inside a swarm's agent. A refusal is a result that the model reads.
pub fn tools() -> ToolSet {
    tools![spawn_agent, send_message, list_agents, wait_for_message]
}

/// Mail as a model reads it. The notice of a child's end comes with its result.
pub(super) async fn describe(mail: &Mail, cx: &Ctx) -> Result<String, SwarmError> {
    let sender = mail.from().map_or("the host".to_owned(), |id| format!("`{id}`"));
    Ok(match (mail.ending(), mail.from()) {
        (Some(Ending::Succeeded), Some(child)) => {
            let result = cx.join(child).await;
            format!(
                "{sender} has finished: {}",
                result.as_ref().map_or_else(ToString::to_string, text_of)
            )
        }
        (Some(ending), _) => format!("{sender} {ending}"),
        (None, _) => format!("Message from {sender}: {}", text_of(mail.json())),
    })
}

/// Starts another agent on a task, and gives its id. Its result comes as a message when it ends.
#[tool(journaled)]
async fn spawn_agent(
    /// One of the roles that `list_agents` shows.
    role: &str,
    /// What to do, with all that is needed to do it.
    task: &str,
    cx: &Ctx,
) -> Result<String, SwarmError> {
    // A role whose task is not text gets it as the JSON that the model wrote.
    let task = serde_json::from_str(task).map_or_else(|_| task.into(), Value::Object);
    let order = Spawn::new(role, task);
    let order = if cx.agent_participant().is_ok() { order.attached() } else { order };
    Ok(cx.spawn_with(order).await?.id().to_owned())
}

/// Sends a message to another agent.
#[tool(journaled)]
async fn send_message(
    /// An agent's id; or `group:NAME`, or `topic:NAME`.
    to: &str,
    /// The text to send.
    message: &str,
    cx: &Ctx,
) -> Result<&'static str, SwarmError> {
    let request = cx.unanswered_request().await?;
    let to = to.trim();
    let address = match (to.split_once(':'), request.filter(|request| request.from() == Some(to))) {
        (_, Some(request)) => return cx.reply(&request, message).await.map(|_| "Sent."),
        (Some(("group", name)), _) => Address::group(name),
        (Some(("topic", name)), _) => Address::topic(name),
        _ => to.into(),
    };
    cx.send(address, message).await.map(|_| "Sent.")
}

/// Lists the agents that are alive, and the roles that can be spawned.
#[tool(read_only)]
async fn list_agents(cx: &Ctx) -> Result<Value, SwarmError> {
    let core = cx.participant()?.core.clone();
    let all = super::retry::retry_store_errors(|| core.profiles()).await?;
    let agents =
        all.iter().take(MAX_LISTED).map(|agent| json!({ "id": agent.id(), "role": agent.role() }));
    let roles = core.settings.roles.values().map(|role| {
        let mut listed = json!({ "role": role.name, "description": role.description });
        if let Some(skills) = core.settings.skills_by_role.get(&role.name) {
            listed["skills"] = skills.as_slice().into();
        }
        listed
    });
    Ok(
        json!({ "agents": Vec::from_iter(agents), "count": all.len(), "roles": Vec::from_iter(roles) }),
    )
}

/// Waits for the next message, or for the result of an agent that you spawned.
#[tool(journaled)]
async fn wait_for_message(
    /// How long to wait at most. Leave it out to wait until one comes.
    seconds: Option<u32>,
    cx: &Ctx,
) -> Result<String, SwarmError> {
    let limit = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let agent = cx.agent_participant()?;
    let (call, held_calls) = (cx.idempotency_key(), cx.inherited::<HeldCalls>());
    // A restart returns the mail in hand. If the chat has been kept, the model has read that mail already.
    agent.mailbox.write(|ledger| {
        if let Some((held, calls)) = ledger.in_hand.as_mut().zip(held_calls) {
            held.is_returned &= !held.read_by.as_ref().is_some_and(|key| calls.0.contains(key));
        }
    });
    let Some(mail) =
        agent.receive(cx, cx.mail_pattern_of_tree(), Redelivery::MailInHand, limit).await?
    else {
        return Ok("No message has come.".into());
    };
    agent.mailbox.write(|ledger| {
        if let Some(held) = ledger.in_hand.as_mut().filter(|held| held.mail.id() == mail.id()) {
            held.read_by = Some(call);
        }
    });
    describe(&mail, cx).await
}

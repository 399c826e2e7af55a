//! Roles whose agents are a model with tools.

use jianmu_macros::{State, node, tree};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Role;
use crate::agent::turns::archive::move_to_store;
use crate::agent::turns::leaves::{close_turn, listen};
use crate::agent::turns::turn::{OpenTurn, is_overflow};
use crate::agent::{Agent, Chat, react};
use crate::host::HostedRun;
use crate::model::Message;
use crate::swarm::SwarmError;
use crate::swarm::routing::ledger::MailPattern;
use crate::swarm::routing::receiving::Redelivery;
use crate::swarm::tools::describe;
use crate::{BoxNode, Ctx, Failure, Runner};

const STOPPED: &str = "Stopped: this turn was stopped before it had an answer";

/// The state of an agent that is a model with tools.
#[derive(State, Default, Serialize, Deserialize)]
struct Turns {
    /// The agent's task, until that has been answered.
    task: Option<String>,
    prompt: Option<String>,
    answer: Option<String>,
    chat: Chat,
}

impl Role {
    /// A role whose agents give their task to `agent`, and end with its answer. One with no task takes its
    /// first mail instead.
    ///
    /// The model gets the [swarm tools](fn@crate::swarm::tools), those of the swarm's providers, and the
    /// agent's own. If two have the same name, the later in that order is used.
    pub fn agent(name: &str, agent: Agent) -> Self {
        Self::of_agent(name, agent, false)
    }

    /// As [`agent`](Self::agent), but its agents never end: after the task, each piece of mail begins a
    /// turn. A request gets the turn's answer as its reply. Nothing else is sent unless the model sends it.
    ///
    /// The model reads the task as it is, and mail as ``Message from `SENDER`: TEXT`` or `Message from the host: TEXT`.
    ///
    /// It is a [conversation](crate::agent::conversation) whose messages come as mail, and have the mail's id. So its turns
    /// are among its events, [`AgentHandle::stop_turn`](crate::swarm::AgentHandle::stop_turn) stops one, its chat is compacted
    /// and moves to the store, and mail that cannot fit the model's window is refused.
    pub fn responder(name: &str, agent: Agent) -> Self {
        Self::of_agent(name, agent, true)
    }

    /// Gives this role's model only these of [`Swarm::tools`](crate::swarm::Swarm::tools), beside its own. A name that
    /// is not among them makes a spawn fail.
    pub fn given_tools(self, names: &[&str]) -> Self {
        Self { given_tools: Some(names.iter().map(|name| (*name).to_owned()).collect()), ..self }
    }

    fn of_agent(name: &str, agent: Agent, is_responder: bool) -> Self {
        let role = Self::new(name, move |role, profile, core| {
            let given = match &role.given_tools {
                Some(names) => core.tools.only(names)?,
                None => core.tools.clone(),
            };
            let changes = core.settings.agent_defaults.iter();
            let agent =
                changes.fold(agent.clone(), |agent, change| change(agent, profile)).with(|agent| {
                    let own = agent.tools.clone();
                    let given = given
                        .changed(move |given| given.filter(|tool| own.get(tool.name()).is_none()));
                    agent.tools = given.and(agent.tools.clone());
                    agent.flaw = agent.tools.flaw();
                    let parent = profile
                        .parent()
                        .map(|parent| format!(", spawned by `{parent}`"))
                        .unwrap_or_default();
                    agent.instructions +=
                        &format!("\n\nYou are the agent `{}`{parent}.", profile.id());
                });
            let task = match profile.task() {
                Value::Null => None,
                Value::String(text) => Some(text.clone()).filter(|text| !text.trim().is_empty()),
                other => Some(crate::tool::text_of(other)),
            };
            let tree = if is_responder { responding(agent) } else { one_turn(agent) };
            let runner = Runner::new(tree, Turns { task, ..Turns::default() });
            Ok(HostedRun::supervised(runner, |turns| Ok(turns.answer.clone().into())))
        });
        Self {
            mail_pattern: Some(if is_responder {
                MailPattern::Serves
            } else {
                MailPattern::Finite
            }),
            ..role
        }
    }
}

fn one_turn(agent: Agent) -> BoxNode<Turns> {
    tree! { <Turns>
        sequence {
            next_prompt(task) -> prompt,
            react(&mut chat, prompt, agent = agent) -> answer,
            end_turn(&mut task, answer),
        }
    }
}

fn responding(agent: Agent) -> BoxNode<Turns> {
    tree! { <Turns>
        repeat_forever {
            sequence {
                next_prompt(task) -> prompt,
                open_turn_of_mail(task, prompt, &mut chat),
                catch {
                    race {
                        sequence { listen(), answer = STOPPED.to_owned() },
                        react(&mut chat, prompt, agent = agent) -> answer,
                    },
                    failure if is_overflow(&failure) => refuse(failure, prompt, &mut chat) -> answer,
                },
                end_turn(&mut task, answer),
                close_turn(&mut chat),
                move_to_store(&mut chat),
            }
        }
    }
}

#[node]
fn open_turn_of_mail(task: Option<&str>, prompt: &str, chat: &mut Chat, cx: &Ctx) {
    let mail = cx.participant().ok().and_then(|own| own.mailbox.in_hand());
    let id = mail.filter(|_| task.is_none()).map_or("task".to_owned(), |it| it.id().to_string());
    OpenTurn::begin_for_mail(Message::user(prompt).with_id(id).into(), chat, cx);
}

/// Takes mail that the model's window cannot hold out of the chat, and gives the reply that says so.
#[node]
fn refuse(failure: &Failure, prompt: &str, chat: &mut Chat, cx: &Ctx) -> Result<String, Failure> {
    if !chat.take_back(|last| last.text() == prompt) {
        return Err(failure.clone());
    }
    tracing::warn!(%failure, "a responder has refused a piece of mail");
    OpenTurn::refuse(failure, cx);
    Ok(format!("Refused: {}", failure.message()))
}

#[node]
async fn next_prompt(task: Option<&str>, cx: &Ctx) -> Result<String, SwarmError> {
    if let Some(task) = task {
        return Ok(task.to_owned());
    }
    let agent = cx.agent_participant()?;
    let mail = agent.receive(cx, MailPattern::Loops, Redelivery::MailInHand, None).await?;
    describe(&mail.ok_or(SwarmError::Closed)?, cx).await
}

#[node]
async fn end_turn(task: &mut Option<String>, answer: &str, cx: &Ctx) -> Result<(), SwarmError> {
    *task = None;
    let Some(request) = cx.unanswered_request().await? else {
        return Ok(());
    };
    match cx.reply(&request, answer).await {
        // Whoever asked has gone.
        Ok(_) | Err(SwarmError::UnknownRecipient(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

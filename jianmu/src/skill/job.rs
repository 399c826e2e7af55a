//! The node that runs skills, and its settings.

use jianmu_macros::{State, node, tree};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::input_files::prompt_of;
use super::offer::loosest;
use super::{Orchestration, Skill, SkillOffer, program, values};
use crate::agent::converse::converse;
use crate::agent::{Agent, Chat, Output, output};
use crate::core::encoding::codec::finite_value;
use crate::core::encoding::json::Json;
use crate::core::failure::{Failure, Fatal};
use crate::core::store_error::StoreError;
use crate::journal::ctx::Ctx;
use crate::model::json_answer::{find_json, unfenced};
use crate::model::{Message, Role};
use crate::tick::node::Node;
use crate::tool::{ToolOutput, text_of};

/// The settings of [`run_skill`](fn@run_skill): which skills it runs, with which agent, and how it shares the
/// chat.
#[derive(Clone, Debug)]
#[must_use]
pub struct SkillJob {
    offer: SkillOffer,
    agent: Option<Agent>,
    messages: Vec<Message>,
    history: usize,
    push_to_chat: Option<bool>,
    output_schema: Option<Value>,
}

/// Why a skill's run failed. [`Failure::downcast_ref`] finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// None of the job's skills can run, for these reasons.
    #[error("no skill is available: {0}")]
    Unavailable(String),
    /// The job needs a model.
    #[error(
        "only a tree skill with `orchestration: direct` runs without a model; give the job an agent"
    )]
    NoAgent,
    /// The input does not fit the skill's `inputs`.
    #[error("the skill's inputs do not fit: {0}")]
    Input(String),
    /// The result does not fit the skill's `outputs`, or the key's type.
    #[error("the skill's outputs do not fit: {0}")]
    Output(String),
    /// The skill's tree or agent failed, or its time ran out.
    #[error("{0}")]
    Failed(#[source] Failure),
}

impl JobError {
    pub(super) fn unavailable(skill: &Skill) -> Self {
        Self::Unavailable(skill.why_unavailable())
    }
}

impl SkillJob {
    /// Makes a job of a skill, a set or a catalog. The job does not read the chat, and adds to it only if a
    /// skill has `push_to_chat`. If there is a single skill, its whole prompt is given to the model, and it
    /// runs even if it is [manual only](Skill::is_manual_only).
    pub fn new(skills: impl Into<SkillOffer>) -> Self {
        let mut offer = skills.into();
        offer.is_chosen = offer.skills.is_single();
        offer.full |= offer.is_chosen;
        Self {
            offer,
            agent: None,
            messages: Vec::new(),
            history: 0,
            push_to_chat: None,
            output_schema: None,
        }
    }

    /// Sets the agent that follows the skills. Only a tree skill with `orchestration: direct` needs none.
    pub fn agent(self, agent: Agent) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// Puts these messages before the input, on every run.
    pub fn messages(self, messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..self }
    }

    /// Shows the skill the chat's last whole turns, up to this many messages.
    pub fn history(self, messages: usize) -> Self {
        Self { history: messages, ..self }
    }

    /// Sets whether the input and the answer are added to the chat, whatever the skills say.
    pub fn push_to_chat(self, push: bool) -> Self {
        Self { push_to_chat: Some(push), ..self }
    }

    /// Holds the answer to this JSON Schema of an object with `properties`, in place of the skill's
    /// `outputs` and of the key's own schema. This is for a shape that is known only at run time, and a
    /// `serde_json::Value` key. With any other kind of schema, the job fails before it does anything.
    pub fn output_schema(self, schema: Value) -> Self {
        Self { output_schema: Some(schema), ..self }
    }

    /// The schema that the host has given, once that is known to be usable.
    fn given_outputs(&self) -> Result<Option<&Value>, JobError> {
        match &self.output_schema {
            Some(schema) if values::properties(schema).next().is_none() => Err(JobError::Output(
                "the job's `output_schema` must describe an object, and name its `properties`"
                    .into(),
            )),
            schema => Ok(schema.as_ref()),
        }
    }

    fn available(&self) -> Result<Vec<&Skill>, JobError> {
        let skills = &self.offer.skills;
        let available = Vec::from_iter(skills.iter().filter(|skill| self.offer.has(skill)));
        if !available.is_empty() {
            return Ok(available);
        }
        let reasons = self.offer.absences();
        Err(JobError::Unavailable(if reasons.is_empty() {
            "the job has none".into()
        } else {
            reasons.join("; ")
        }))
    }

    /// The skill, if it is the only one that was asked for.
    fn single(&self) -> Option<&Skill> {
        self.offer.skills.iter().next().filter(|_| self.offer.skills.is_single())
    }

    /// The skill, if it is a single tree skill that runs without a model.
    fn direct(&self) -> Option<&Skill> {
        self.single().filter(|skill| skill.orchestration() == Orchestration::Direct)
    }

    /// Records the job's skills when its node is first entered. After a resume, stops the run if the job has changed
    /// so much that it cannot continue the stored work.
    async fn check_resumable(&self, cx: &Ctx) {
        let slot = cx.slot("skills");
        if !slot.is_stored() {
            return;
        }
        let checked = match slot.read() {
            None => match Json::of(&self.to_stored()) {
                Ok(stored) => {
                    slot.write(stored, Vec::new());
                    Ok(())
                }
                Err(error) => Err(error.to_string()),
            },
            Some(stored) => match stored.decode() {
                Ok(stored) => self.check_unchanged(&stored),
                Err(error) => Err(error.to_string()),
            },
        };
        if let Err(change) = checked {
            let reasons = self.offer.skills.absences();
            let causes: String = reasons.iter().map(|why| format!("\n{why}")).collect();
            slot.refuse(StoreError::Value(format!(
                "the job in `{}` cannot be resumed: {change}; put it back as it was, or call `Runner::restart`{causes}",
                cx.path()
            )));
            std::future::pending().await
        }
    }

    fn to_stored(&self) -> StoredJob {
        let available = self.offer.skills.iter().filter(|skill| skill.is_available());
        let skills = available.map(|skill| skill.name().to_owned()).collect();
        StoredJob { skills, is_direct: self.direct().is_some() }
    }

    /// The error says what has changed since the job was `stored`.
    fn check_unchanged(&self, stored: &StoredJob) -> Result<(), String> {
        for name in &stored.skills {
            if !self.offer.skills.get(name).is_some_and(Skill::is_available) {
                return Err(format!("the skill `{name}` is no longer available"));
            }
        }
        if stored.is_direct != self.direct().is_some() {
            return Err("whether it runs a tree directly has changed".into());
        }
        Ok(())
    }

    /// The chat that the skill starts with: the shared history, then the job's own messages.
    fn own_chat(&self, chat: &Chat) -> Chat {
        let recent = &chat.messages()[chat.messages().len().saturating_sub(self.history)..];
        let turns = recent.iter().skip_while(|message| message.role() != Role::User);
        turns.chain(&self.messages).cloned().collect()
    }
}

/// What the journal keeps of a job, from when its node was entered.
#[derive(Serialize, Deserialize)]
struct StoredJob {
    skills: Vec<String>,
    is_direct: bool,
}

/// Runs a job's skills on `input`, which is text, or a struct of the skill's `inputs`.
///
/// A single tree skill with `orchestration: direct` runs with no model. Otherwise the job's agent is
/// given the skills, in a chat of its own. A `String` key gets the answer as text, a [`Message`] also
/// gets the model's pictures, and any other type is read from the text, as for [`ask`](fn@crate::agent::ask). A single skill's `outputs` are checked.
///
/// It is halted, suspended and resumed like any node: a tree carries on at its running nodes.
///
/// # Errors
///
/// A [`JobError`].
#[node(unused = String)]
pub async fn run_skill<I: Serialize + Sync, T: Output>(
    input: &I,
    chat: &mut Chat,
    job: &SkillJob,
    cx: &Ctx,
) -> Result<T, JobError> {
    job.check_resumable(cx).await;
    let input = finite_value(input).map_err(|error| JobError::Input(error.to_string()))?;
    let skills = job.available()?;
    let own_chat = job.own_chat(chat);
    let given_outputs = job.given_outputs()?;
    let unfit = |error: serde_json::Error| JobError::Output(error.to_string());
    let (answer, reply) = match job.direct() {
        Some(skill) => {
            let outputs = given_outputs.or(skill.outputs());
            let result =
                program::run(skill, &input, outputs, &own_chat, job.agent.as_ref(), cx).await?;
            let text = if result.is_null() { String::new() } else { text_of(&result) };
            let reply = Message::assistant(text);
            let answer = if output::is_text::<T>() {
                output::parse(&reply)
            } else {
                T::deserialize(&result)
            };
            (answer.map_err(unfit)?, reply)
        }
        None => {
            let reply = with_agent::<T>(job, &skills, &input, own_chat, cx).await?;
            (read(&reply).map_err(unfit)?, reply)
        }
    };
    let pushes =
        job.push_to_chat.unwrap_or_else(|| skills.iter().any(|skill| skill.pushes_to_chat()));
    if pushes && (!reply.text().is_empty() || reply.has_files()) {
        chat.push(prompt_of(input));
        chat.push(reply);
    }
    Ok(answer)
}

fn is_value<T: Output>() -> bool {
    std::any::TypeId::of::<T>() == std::any::TypeId::of::<Value>()
}

/// Reads the answer as a `T`. If `T` is `Value`, an answer that is no JSON object or list becomes a string.
fn read<T: Output>(reply: &Message) -> serde_json::Result<T> {
    if !is_value::<T>() {
        return output::parse_unkept(reply);
    }
    let answer = &output::parse_unkept::<String>(reply)?;
    let json = serde_json::from_str::<Value>(unfenced(reply.text())).ok();
    let json = json.filter(|json| json.is_object() || json.is_array());
    serde_json::from_value(json.unwrap_or_else(|| answer.as_str().into()))
}

/// One turn of the job's agent.
#[derive(Clone)]
struct AgentTurn {
    agent: Agent,
    chat: Chat,
    /// The schema that the model is asked to follow.
    schema: Option<Value>,
    /// The schema that the answer is checked against.
    outputs: Option<Value>,
    /// Checks that an answer can be read as the type of the node's key.
    fits_key: fn(&str) -> Result<(), String>,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Answered {
    /// It is stored as a string, unless the model has made pictures.
    text: Option<ToolOutput>,
}

/// Runs one turn of the job's agent, under the skills' time limit, and gives its answer.
async fn with_agent<T: Output>(
    job: &SkillJob,
    skills: &[&Skill],
    input: &Value,
    mut chat: Chat,
    cx: &Ctx,
) -> Result<Message, JobError> {
    let agent = job.agent.clone().ok_or(JobError::NoAgent)?.skills(job.offer.clone());
    let only = job.single();
    // Text is left to the model, which takes from it what the skill needs.
    let prompt = match only.filter(|skill| skill.inputs().is_some() && !input.is_string()) {
        Some(skill) => values::take_inputs(skill, input).map_err(JobError::Input)?.into(),
        None => input.clone(),
    };
    chat.begin_turn(prompt_of(prompt));
    let (schema, outputs) = match (job.given_outputs()?, output::schema::<T>()) {
        (Some(given), _) => (Some(given.clone()), Some(given.clone())),
        // The key's own type takes the place of the skill's outputs.
        (None, Some(of_key)) if !is_value::<T>() => (Some(of_key), None),
        (None, _) => {
            let declared = only.and_then(Skill::outputs).cloned();
            (declared.clone(), declared)
        }
    };
    let fits_key = |text: &str| {
        read::<T>(&Message::assistant(text)).map(drop).map_err(|error| error.to_string())
    };
    let turn = AgentTurn { agent, chat, schema, outputs, fits_key };
    let tree = tree! { <Answered> answer(turn = turn) -> text };
    let limit = loosest(skills, |skill| skill.constraints().timeout());
    let tree = match skills.iter().find(|skill| skill.constraints().timeout() == limit) {
        Some(skill) => program::within(skill, tree.boxed()),
        None => tree.boxed(),
    };
    let answered = cx.run_tree(tree, Answered::default()).await.map_err(JobError::Failed)?;
    let answer = answered.text.unwrap_or_default();
    let reply = Message::assistant(answer.text());
    Ok(answer.images().iter().cloned().fold(reply, Message::with_image))
}

#[node]
async fn answer(turn: &AgentTurn, cx: &Ctx) -> Result<ToolOutput, Fatal> {
    let parse = |text: &str| {
        let Some(outputs) = &turn.outputs else {
            return (turn.fits_key)(text).map(|()| text.to_owned());
        };
        find_json(text, |given| {
            let text = text_of(&values::gather(outputs, |name| given.get(name))?.into());
            (turn.fits_key)(&text).map(|()| text)
        })
    };
    let read = |reply: &Message| Ok(ToolOutput::beside_files_of(reply, parse(reply.text())?));
    Ok(converse(&mut turn.chat.clone(), &turn.agent, turn.schema.as_ref(), read, cx).await?)
}

//! What a run tells its listeners.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clock::from_unix_millis;
use super::request::{Answer, Request};
use super::status::Status;

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(default)]
    pub(super) number: u64,
    /// In milliseconds since 1970.
    #[serde(default)]
    pub(super) time: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    agent: Option<Arc<str>>,
    path: String,
    #[serde(flatten)]
    kind: EventKind,
}

impl Event {
    /// An event that gets its number, its time and its run when it is sent.
    pub(crate) fn new(path: String, kind: EventKind) -> Self {
        Self { number: 0, time: 0, run: None, agent: None, path, kind }
    }

    pub(crate) fn missed(count: u64) -> Self {
        Self::new(String::new(), EventKind::Missed { count })
    }

    pub(crate) fn of(self, agent: Option<Arc<str>>) -> Self {
        Self { agent, ..self }
    }

    /// Its place among its run's events, from 1. Give the last number that you have seen to
    /// [`RunHandle::events`](crate::RunHandle::events), to read on from there.
    ///
    /// A `Missed` event has the number 0, and a `ModelRequest` has that of the event before it.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When it happened, to the millisecond.
    pub fn time(&self) -> SystemTime {
        from_unix_millis(self.time)
    }

    /// The id of the run, if that is attached to a store.
    pub fn run_id(&self) -> Option<&str> {
        self.run.as_deref()
    }

    /// In a swarm, the id of the agent that it happened in, or to.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// The path of the node that it happened in.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }
}

/// What has come of a message to a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TurnEnding {
    /// Its turn has succeeded. This is the text of the turn's last reply, which is empty if the turn had none.
    Answered(String),
    /// It was stopped, during its turn or before.
    Stopped,
    /// A later message has interrupted its turn. It stays in the chat.
    Interrupted,
    /// It is not in the chat, for this reason.
    Refused(String),
    /// Its turn has failed, for this reason. It stays in the chat.
    Failed(String),
}

impl std::fmt::Display for TurnEnding {
    /// The answer, or else what has happened, in square brackets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Answered(answer) => f.write_str(answer),
            Self::Stopped => f.write_str("[stopped]"),
            Self::Interrupted => f.write_str("[interrupted]"),
            Self::Refused(why) => write!(f, "[refused: {why}]"),
            Self::Failed(why) => write!(f, "[failed: {why}]"),
        }
    }
}

/// What an [`Event`] reports. In JSON, the variant is the field `type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A model call began.
    #[non_exhaustive]
    ModelStarted {
        /// The model's name.
        model: String,
        /// How many messages it was sent.
        messages: usize,
        /// How many tools it was offered.
        tools: usize,
        /// If the reply is for the user of a conversation, who may see it as it comes: its position in the transcript.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        position: Option<usize>,
    },
    /// What a model is about to be sent. Only a reader that has asked, by [`Events::with_requests`](crate::Events::with_requests), gets it.
    #[non_exhaustive]
    ModelRequest {
        /// The model's name.
        model: String,
        /// The system prompt.
        instructions: String,
        /// Each message in its stored form, less its id, its metadata and its provider's data.
        messages: Vec<Value>,
    },
    /// A piece of a model's answer.
    #[non_exhaustive]
    Text {
        /// The piece.
        text: String,
    },
    /// A piece of a model's reasoning.
    #[non_exhaustive]
    Reasoning {
        /// The piece.
        text: String,
    },
    /// The text and reasoning since this node's last `ModelStarted` are void, and it is trying again.
    #[non_exhaustive]
    Discard {},
    /// A model call gave its reply.
    #[non_exhaustive]
    ModelFinished {
        /// The whole answer.
        text: String,
        /// How many tool calls it asks for.
        calls: usize,
        /// The tokens read, if the server said.
        input_tokens: Option<u64>,
        /// The tokens written, if the server said.
        output_tokens: Option<u64>,
        /// How many of the tokens read came from the server's cache.
        cached_tokens: Option<u64>,
        /// How many of the tokens written were reasoning.
        reasoning_tokens: Option<u64>,
        /// What the call cost, if the model has prices.
        cost: Option<f64>,
    },
    /// A model call failed, so its text and reasoning are void.
    #[non_exhaustive]
    ModelFailed {
        /// Why.
        error: String,
    },
    /// A tool call began.
    #[non_exhaustive]
    ToolStarted {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// Its arguments.
        arguments: Value,
    },
    /// An attempt at a tool call failed, and another follows after the back-off.
    #[non_exhaustive]
    ToolRetrying {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// The number of the attempt that follows: 2 for the first retry.
        attempt: u32,
        /// Why the last one failed. It is withheld if the call has hooks, since they may be there to
        /// take something out of an error, and see only the call's final one.
        error: Option<String>,
    },
    /// A guard or the host denied a tool call, which then finishes with an error.
    #[non_exhaustive]
    ToolDenied {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// The reason that was given.
        reason: String,
    },
    /// A tool call ended.
    #[non_exhaustive]
    ToolFinished {
        /// The call's id.
        call: String,
        /// The tool's name.
        tool: String,
        /// What the model is told.
        result: String,
        /// Whether that is an error.
        is_error: bool,
    },
    /// An `evaluate` node has graded an answer.
    #[non_exhaustive]
    Evaluated {
        /// From 0 to 10.
        score: f64,
        /// The reviewer's reasons.
        reflection: String,
    },
    /// The run needs an answer from its host. With a store, the request is already in it.
    #[non_exhaustive]
    Requested {
        /// What it asks.
        request: Request,
    },
    /// The run acts on the answer to a request.
    #[non_exhaustive]
    Answered {
        /// The request's id.
        request: String,
        /// The request's name.
        #[serde(default)]
        name: String,
        /// The answer, with `null` in place of its value or its edited arguments, which may be secret.
        answer: Answer,
    },
    /// A step or a tool did not run, because an earlier attempt had succeeded. Its recorded result is used.
    #[non_exhaustive]
    ResultReused {
        /// The name of the step or the tool.
        name: String,
        /// The key that it ran under.
        idempotency_key: String,
    },
    /// The run has taken a signal: a `receive` has given it, or it has set a key.
    #[non_exhaustive]
    SignalTaken {
        /// The signal's name.
        signal: String,
    },
    /// A signal does not fit the type that the tree has for it. The run passes it over, and it stays in the inbox.
    #[non_exhaustive]
    SignalUnreadable {
        /// The signal's name.
        signal: String,
        /// What serde said.
        error: String,
    },
    /// The tree has replied to a signal whose sender waits for that.
    #[non_exhaustive]
    Replied {
        /// The number by which the sender knows its reply.
        request: u64,
        /// The reply, as JSON text.
        reply: String,
    },
    /// A conversation has taken up a message: it begins a turn, or steers the present one.
    #[non_exhaustive]
    MessageTaken {
        /// The message's id.
        message: String,
        /// Its text.
        text: String,
    },
    /// A conversation is done with a message. Each message has one such event.
    #[non_exhaustive]
    TurnEnded {
        /// The message's id.
        message: String,
        /// What has come of it.
        ending: TurnEnding,
    },
    /// From now on, the model is sent less of its chat.
    #[non_exhaustive]
    Compacted {
        /// How many of the chat's first messages a summary stands for.
        summarised: usize,
        /// How many tool results after those are shortened.
        shortened: usize,
    },
    /// A `log` node ran.
    #[non_exhaustive]
    Log {
        /// Its message.
        message: String,
    },
    /// A leaf failed, or an async node, a `for_each` or a subtree finished. A sync node's success is not
    /// told: guards succeed on every tick.
    #[non_exhaustive]
    NodeFinished {
        /// How.
        status: Status,
    },
    /// The run ended.
    #[non_exhaustive]
    RunFinished {
        /// How.
        status: Status,
        /// Whether its `Failure` is a cancel.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_cancelled: bool,
    },
    /// An agent was spawned.
    #[non_exhaustive]
    AgentSpawned {
        /// Its role.
        role: String,
        /// The agent that spawned it, if one did.
        parent: Option<String>,
    },
    /// An agent was paused.
    #[non_exhaustive]
    AgentPaused {},
    /// An agent was resumed.
    #[non_exhaustive]
    AgentResumed {},
    /// The host woke an agent.
    #[non_exhaustive]
    AgentWoken {
        /// The reason that it gave.
        reason: String,
    },
    /// The host made an agent start afresh.
    #[non_exhaustive]
    AgentPreempted {
        /// The reason that it gave.
        reason: String,
    },
    /// An agent's run ended, and it will start afresh after its back-off.
    #[non_exhaustive]
    AgentRestarting {
        /// The failure, if it failed.
        error: Option<String>,
    },
    /// An agent cannot be stored or loaded. It stays as it was last stored, and does nothing.
    #[non_exhaustive]
    AgentStuck {
        /// Why.
        error: String,
    },
    /// An agent succeeded, or failed and is not restarted.
    #[non_exhaustive]
    AgentEnded {
        /// The failure, if it failed.
        error: Option<String>,
    },
    /// An agent was killed.
    #[non_exhaustive]
    AgentKilled {},
    /// An agent or the host sent mail.
    #[non_exhaustive]
    MailSent {
        /// The mail's id.
        id: String,
        /// Its address, such as ``agent `lead` ``.
        to: String,
        /// Its payload.
        payload: Value,
    },
    /// An agent has taken mail from its mailbox.
    #[non_exhaustive]
    MailTaken {
        /// The mail's id.
        id: String,
        /// The agent that sent it, unless the host did.
        from: Option<String>,
        /// Its payload.
        payload: Value,
    },
    /// Mail for an agent became a dead letter.
    #[non_exhaustive]
    MailSetAside {
        /// The mail's id.
        id: String,
        /// Why.
        reason: String,
    },
    /// A send or a spawn was refused by one of the swarm's limits.
    #[non_exhaustive]
    LimitReached {
        /// Its name, such as `max_hops`.
        limit: String,
    },
    /// All agents wait, and nothing is in flight.
    #[non_exhaustive]
    SwarmIdle {
        /// Who waits for whom, a line for each wait.
        waits: Vec<String>,
    },
    /// A snapshot has replaced the swarm's agents and mail.
    #[non_exhaustive]
    SwarmRestored {
        /// Its name.
        snapshot: String,
    },
    /// The host, a node or a tool told the listeners something of its own.
    #[non_exhaustive]
    Custom {
        /// What kind of thing it is.
        name: String,
        /// The rest.
        payload: Value,
    },
    /// This reader fell behind.
    #[non_exhaustive]
    Missed {
        /// How many events it will not see.
        count: u64,
    },
}

impl EventKind {
    pub(crate) fn answered(request: &Request, answer: &Answer) -> Self {
        let answer = match answer {
            Answer::Edit(_) => Answer::Edit(Value::Null),
            Answer::Value(_) => Answer::Value(Value::Null),
            plain => plain.clone(),
        };
        Self::Answered { request: request.id.clone(), name: request.name.clone(), answer }
    }
}

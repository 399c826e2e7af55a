//! What a run tells its listeners.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clock::from_unix_millis;
use super::request::{Answer, Request};
use super::status::Status;

/// Something that happened in a run, such as a piece of a model's answer or the end of a tool call.
/// [`kind`](Self::kind) says what it was.
///
/// Read a runner's events with [`Runner::events`](crate::Runner::events), and a stored run's with
/// [`RunHandle::events`](crate::RunHandle::events).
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

    /// The event's position among its run's events, from 1. To read on after a break, give the last number
    /// that you have seen to [`RunHandle::events`](crate::RunHandle::events).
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

/// How a conversation has dealt with one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TurnEnding {
    /// The message's turn has succeeded. This is the text of the turn's last reply, or is empty if the turn
    /// had none.
    Answered(String),
    /// The message was stopped, during its turn or before that began.
    Stopped,
    /// A later message has interrupted the turn. The message stays in the chat.
    Interrupted,
    /// The message was refused for this reason, and is not in the chat.
    Refused(String),
    /// The turn has failed for this reason. The message stays in the chat.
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
        /// The reply's position in the transcript, if the user of a conversation may see the reply as it
        /// arrives.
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
    /// A model call is being tried again. Throw away the text and reasoning that came since this node's last
    /// `ModelStarted`.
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
    /// A model call failed. Throw away the text and reasoning that it has streamed.
    #[non_exhaustive]
    ModelFailed {
        /// The error's text.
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
        /// Why the last attempt failed. It is `None` if the call has hooks: they may be there to remove
        /// secrets from an error, and they see only the call's final error.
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
    /// A signal cannot be read as the type that the tree has for it. The run skips it, and it stays in the
    /// inbox.
    #[non_exhaustive]
    SignalUnreadable {
        /// The signal's name.
        signal: String,
        /// What serde said.
        error: String,
    },
    /// The host has chosen to drop a signal that a halted branch had taken.
    #[non_exhaustive]
    SignalDropped {
        /// The signal's name.
        signal: String,
        /// The number by which the sender would know its reply, if it waits for one.
        request: Option<u64>,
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
    /// A leaf failed, or an async node, a `for_each` or a subtree finished. A sync node's success gives no
    /// event, because guards succeed on every tick.
    #[non_exhaustive]
    NodeFinished {
        /// Whether the node succeeded or failed.
        status: Status,
    },
    /// The run ended.
    #[non_exhaustive]
    RunFinished {
        /// Whether the run succeeded or failed.
        status: Status,
        /// Whether the run was cancelled. Its status is then `Failure`.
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
        /// What went wrong.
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
        /// Why the mail was not handled.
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
    /// An event that the host, a node or a tool has emitted itself.
    #[non_exhaustive]
    Custom {
        /// The name that the sender gave it.
        name: String,
        /// The data that the sender gave it.
        payload: Value,
    },
    /// This reader fell behind, and events were dropped for it. The run never waits for a reader.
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

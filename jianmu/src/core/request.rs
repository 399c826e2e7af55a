//! What a run asks of its host, and the answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clock::unix_millis;
use super::simulation::wall_time;

/// What a [`Request`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestKind {
    /// A tool call waits for [`Answer::Approve`], [`Answer::Edit`] or [`Answer::Deny`].
    Approval,
    /// [`Ctx::question`](crate::Ctx::question) waits for [`Answer::Value`] or [`Answer::Deny`].
    Question,
    /// An effect was begun, and nobody knows whether it happened. [`Answer::Approve`] lets it run again,
    /// [`Answer::Value`] says that it did happen, with that result, and [`Answer::Deny`] gives it up. The
    /// request stays open until it is answered, even after the run has ended.
    ///
    /// A [`note`](Request::note) gives any other cause, such as an input that has changed since the effect succeeded.
    UnknownOutcome,
    /// The run cannot tell whether an effect is to run, for example because its fallback has run, or a handler may have
    /// refunded it. [`Request::note`] says why, and a lookup of the idempotency key cannot answer that.
    /// [`Answer::Approve`] lets the effect run, [`Answer::Value`] goes on with that result instead, and [`Answer::Deny`]
    /// makes it fail. The request is withdrawn when its work ends.
    Decision,
    /// A `saga` could not undo a step, and [`Request::note`] says why. [`Answer::Approve`] lets it try.
    /// [`Answer::Deny`] leaves that step to the host, and the saga goes on with the earlier steps.
    FailedUndo,
}

impl RequestKind {
    /// Whether the answer settles what has become of an effect. No time limit runs while the run waits for such an answer.
    pub(crate) fn settles_effect(self) -> bool {
        matches!(self, Self::UnknownOutcome | Self::Decision)
    }
}

/// Something that a run asks of its host, which is the program that runs it: an approval, a question, or what became
/// of an effect.
///
/// A run that waits for requests ends in [`Outcome::Suspended`](crate::Outcome::Suspended). Answer each with
/// [`Runner::resolve`](crate::Runner::resolve) and run it again. For a worker's run, use
/// [`RunHandle::requests`](crate::RunHandle::requests) and [`RunHandle::resolve`](crate::RunHandle::resolve).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub(crate) id: String,
    pub(crate) kind: RequestKind,
    pub(crate) path: String,
    pub(crate) name: String,
    pub(crate) details: Value,
    pub(crate) key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) note: String,
    /// When a `deadline` around it ends, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<u64>,
    /// Whether its node is inside a `shield` or a `saga`, for which a cancel may wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_delay_cancel: bool,
}

impl Request {
    /// The id to give to `resolve` with the answer. No other request of the run ever has it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What kind of request it is, which decides the answers that it takes.
    pub fn kind(&self) -> RequestKind {
        self.kind
    }

    /// The path of the node that waits.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The name of the tool, the step or the question.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tool's arguments, the step's key, or the question. These may come from a model, so show them as text.
    pub fn details(&self) -> &Value {
        &self.details
    }

    /// The effect's idempotency key, by which the host can look up whether it happened.
    pub fn idempotency_key(&self) -> &str {
        &self.key
    }

    /// Why the host is asked, or what was wrong with the last answer. It may be empty.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// Whether a cancel is sure to withdraw it, so that no answer would be used.
    pub(crate) fn is_withdrawn_by_cancel(&self) -> bool {
        matches!(self.kind, RequestKind::Approval | RequestKind::Question) && !self.may_delay_cancel
    }

    /// Decides whether `answer` is to be recorded, given any `earlier` one and whether the request is
    /// still open. The same answer again is harmless, and gives `false`. Only the author of a
    /// [`Store`](crate::store::Store) needs this.
    ///
    /// # Errors
    ///
    /// If the request has another answer, has been withdrawn, is past its `deadline`, or does not take this kind.
    pub fn admit(
        &self,
        answer: &Answer,
        earlier: Option<&Answer>,
        is_open: bool,
    ) -> Result<bool, AnswerError> {
        let is_late = self.deadline.is_some_and(|deadline| unix_millis(wall_time()) >= deadline);
        self.takes(answer, earlier, is_open && !is_late)
    }

    /// As `admit`, whatever the time.
    pub(crate) fn takes(
        &self,
        answer: &Answer,
        earlier: Option<&Answer>,
        is_open: bool,
    ) -> Result<bool, AnswerError> {
        let id = self.id.clone();
        let takes = match (self.kind, answer) {
            _ if earlier == Some(answer) => return Ok(false),
            _ if earlier.is_some() => return Err(AnswerError::AlreadyAnswered(id)),
            _ if !is_open => return Err(AnswerError::NotOpen(id)),
            (_, Answer::Deny(_))
            | (RequestKind::Approval, Answer::Approve | Answer::Edit(Value::Object(_)))
            | (RequestKind::Question, Answer::Value(_))
            | (RequestKind::FailedUndo, Answer::Approve)
            | (
                RequestKind::UnknownOutcome | RequestKind::Decision,
                Answer::Approve | Answer::Value(_),
            ) => {
                return super::encoding::codec::encode(answer).map(|_| true).map_err(|_| {
                    AnswerError::Unsuitable {
                        id,
                        takes: "a value that nests less than 100 levels deep",
                    }
                });
            }
            (RequestKind::Approval, _) => "`Approve`, `Edit` with an object, or `Deny`",
            (RequestKind::Question, _) => "`Value` or `Deny`",
            (RequestKind::FailedUndo, _) => "`Approve` or `Deny`",
            (RequestKind::UnknownOutcome | RequestKind::Decision, _) => {
                "`Approve`, `Value` or `Deny`"
            }
        };
        Err(AnswerError::Unsuitable { id, takes })
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, details, note, .. } = self;
        let effect = if details.is_null() { name.clone() } else { format!("{name} {details}") };
        match self.kind {
            RequestKind::Approval => write!(f, "approve {name} {details}?"),
            RequestKind::Question => write!(f, "{name}: {details}"),
            RequestKind::FailedUndo => write!(f, "undo {name}?"),
            RequestKind::UnknownOutcome if note.is_empty() => write!(f, "did {effect} happen?"),
            RequestKind::UnknownOutcome | RequestKind::Decision => {
                write!(f, "run {effect}? {note}")
            }
        }
    }
}

/// The host's answer to a [`Request`]. [`RequestKind`] says which answers each kind of request takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// Let the tool or the effect run.
    Approve,
    /// Refuse the request. A model is told this reason.
    Deny(String),
    /// Run the tool, with these arguments instead. If the tool refuses them, the run asks for the approval
    /// again, and the new request's [`note`](Request::note) says why.
    Edit(Value),
    /// The answer to a question, or the result of an effect that did happen.
    Value(Value),
}

/// What a person has typed, as JSON. A text that does not look like JSON is a string.
pub(crate) fn typed_value(text: &str) -> serde_json::Result<Value> {
    let is_plain = !text.trim_start().starts_with(['{', '[', '"']);
    serde_json::from_str(text).or_else(|error| is_plain.then(|| text.into()).ok_or(error))
}

/// Why an [`Answer`] was refused. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AnswerError {
    /// There is no such request, its branch was halted, its run is being cancelled, or its time has run out.
    #[error(
        "no request `{0}` is open: it was withdrawn or answered long ago, its run is being cancelled, or it never was open"
    )]
    NotOpen(String),
    /// The request already has a different answer.
    #[error("the request `{0}` already has another answer")]
    AlreadyAnswered(String),
    /// The request does not take this kind of answer.
    #[error("the request `{id}` takes {takes}")]
    #[non_exhaustive]
    Unsuitable {
        /// The request's id.
        id: String,
        /// The answers that it takes, in words.
        takes: &'static str,
    },
}

//! What the journal knows of one effect.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RUN_ENTRY;
use super::call_identity::CallIdentity;
use super::callers::Caller;
use super::earlier_errors::EarlierErrors;
use super::handlers::{Doubt, FailedSteps};
use super::other_ways::OtherFields;
use crate::core::catching::{Patterns, StoredError};
use crate::core::digest::{digest, digest_after};
use crate::core::encoding::json::Json;
use crate::core::layout::Layout;
use crate::core::request::{Answer, Request};
use crate::core::safety::Safety;
use crate::core::store_error::StoreError;

/// The start of the name of every part that holds a record.
pub(super) const RECORD: &str = "effect/";

/// Where a record is kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub entry: u64,
    /// Such as `charge#1`, after the names of the effects that it is inside.
    pub name: String,
}

impl Key {
    pub fn of_run(name: &str) -> Self {
        Self { entry: RUN_ENTRY, name: name.to_owned() }
    }

    /// What the names of the effects inside this one start with.
    pub fn scope(&self) -> String {
        [&self.name, "/"].concat()
    }

    /// The name, less the digest and the count that tell the uses of one step apart.
    pub fn stem(&self) -> &str {
        let own = self.name.rfind('/').map_or(0, |slash| slash + 1);
        let end = self.name[own..].find(['@', '#']).map_or(self.name.len(), |end| own + end);
        &self.name[..end]
    }

    pub fn part_name(&self) -> String {
        format!("{RECORD}{}/{}", self.entry, self.name)
    }

    pub fn from_part_name(part: &str) -> Result<Self, StoreError> {
        let halves = part.strip_prefix(RECORD).and_then(|key| key.split_once('/'));
        let key = halves.and_then(|(entry, name)| {
            Some(Self { entry: entry.parse().ok()?, name: name.to_owned() })
        });
        key.ok_or_else(|| StoreError::Corrupt(format!("`{part}` is not the name of an effect")))
    }
}

/// An idempotency key, less the run's nonce: the count of restarts, an entry, and a digest of names and input.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Seed(u64, u64, u64);

impl Seed {
    pub(super) fn of_entry(restarts: u64, entry: u64) -> Self {
        Self(restarts, entry, digest([]))
    }

    pub(super) fn and(self, bytes: &[u8]) -> Self {
        Self(self.0, self.1, digest_after(self.2, bytes))
    }

    /// Whether `key` is that of a model's tool call, whose seed is an entry and nothing more.
    pub(super) fn is_key_of_call(key: &str) -> bool {
        key.ends_with(&format!("-{:016x}", digest([])))
    }

    /// Short and plain, as HTTP headers and payment APIs want it.
    pub(super) fn to_key(self, nonce: u64) -> String {
        let Self(restarts, entry, digest) = self;
        format!("{nonce:016x}-{restarts}-{entry}-{digest:016x}")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// Under way, and harmless to lose. It is stored only for the errors of its earlier tries.
    Unrecorded,
    /// It waits for the host. The answer is stored apart, so that a fork from here asks afresh.
    Asked {
        request: Box<Request>,
        #[serde(skip)]
        answer: Option<Answer>,
        /// The flush that stores the request.
        #[serde(skip)]
        flush: u64,
    },
    /// Its outcome was unknown, and the host has said to run it again.
    Allowed,
    /// It may be happening.
    Begun,
    /// It has stopped at a request of its own, and a resume can run it again from its top.
    Parked,
    Done(Json),
    /// It is idempotent and has succeeded. Its result is not kept, because the next attempt sends it again.
    Sent,
    /// Its outcome was unknown, and the host has given this result.
    Settled(Json),
    /// It is the trace of an idempotent effect, which has begun under the record's seed.
    Tried,
    /// It notes that another record's effect has failed, in an attempt that has ended.
    FailedEarlier,
    /// The code gave an operation or an effect up, after this many milliseconds.
    GivenUp(u64),
    /// It succeeded, and its result could not be kept, for this reason.
    Unreadable(String),
    Failed(String),
    /// It failed with an error that stops a `retry`.
    FailedFatally(String),
    /// A limit or a guard kept it from running.
    Refused(String),
    Denied(String),
}

impl Stage {
    pub fn given_up_after(waited: Duration) -> Self {
        Self::GivenUp(waited.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

/// How long a record is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lifetime {
    /// Version 1 of the format does not say.
    #[default]
    Unstated,
    /// Until its node ends or is halted.
    Attempt,
    /// As `Attempt`, but the fact that it has succeeded is kept until its work ends.
    Idempotent,
    /// Once it has succeeded or been denied, until its work ends.
    Work,
    /// As `Attempt`, but if it is interrupted it waits for a model to make the same call again.
    ModelsCall,
    /// Its work has ended, and only its open request keeps it.
    Request,
}

impl Lifetime {
    /// That of a step, or of a tool that is a leaf.
    pub fn of(safety: Safety) -> Self {
        match safety {
            Safety::AtMostOnce => Self::Work,
            Safety::Idempotent => Self::Idempotent,
            Safety::Harmless => Self::Attempt,
        }
    }
}

/// What the host is shown of an effect whose outcome is unknown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Subject {
    pub path: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
}

impl Subject {
    /// As much as the key of an effect's record says.
    pub fn of_key(key: &Key) -> Self {
        Self { path: String::new(), name: key.stem().to_owned(), details: Value::Null }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub stage: Stage,
    #[serde(default, rename = "life")]
    pub lifetime: Lifetime,
    /// A digest of its name and input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<u64>,
    /// For a model's call, a digest of the call as the model wrote it, if that differs from `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_input: Option<u64>,
    /// The layout of its step key or its arguments, in a stored run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Box<Layout>>,
    /// Who has made it, if it is a model's call.
    #[serde(default, skip_serializing_if = "Caller::is_unstated")]
    pub caller: Caller,
    /// What tells a model's call from other calls with the same input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Box<CallIdentity>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<Seed>,
    /// Present from the start of an at-most-once effect until it has failed, or its code has been given its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Box<Subject>>,
    /// The arguments that the host put in place of the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Value>,
    /// The entries of the nodes that run inside it, which are halted when it goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<u64>,
    /// The number of a tree that runs inside it, whose work ends when it goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<u64>,
    /// The entry of the saga's step that it is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saga_step: Option<u64>,
    /// If it has failed, the arms of a `catch` that take its error.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub patterns: Patterns,
    /// Whether it is of a tool that code has called. Its name then holds a digest of the whole call, and of no step key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tool_call: bool,
    /// Whether it is a model's call in a chat that the next attempt may not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_private_chat: bool,
    #[serde(default, skip_serializing_if = "Doubt::is_none")]
    pub doubt: Doubt,
    /// The doubt and the note of the decision that the host has answered with a value, until that value is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Box<(Doubt, String)>>,
    /// Whether it is the effect of an [error handler](super::handlers), and may undo earlier effects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_handler: bool,
    /// Whether its code has run a handler before it. If that code then fails, this may have been more of the handler.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_after_handler: bool,
    /// Whether another attempt may [leave it behind](super::other_ways): it is in a handler with a `force_failure`, or the
    /// host has allowed that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_no_fallback: bool,
    #[serde(default, skip_serializing_if = "FailedSteps::is_empty")]
    pub follows_failure_of: FailedSteps,
    /// Whether it is part of a handler that has ended in a failure, and so has been no fallback.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_failed_handler: bool,
    /// Whether it came after a failure with a step key that differs in one field.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_similar_failure: bool,
    #[serde(default, skip_serializing_if = "OtherFields::is_empty")]
    pub other_fields: OtherFields,
    /// If it has failed, the name of the record with a similar step key that may have done its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<Box<str>>,
    /// Whether it is an earlier attempt's send or spawn, and a model has answered anew before the code came to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_before_new_reply: bool,
    /// For a step, a digest of the answers that its code had had to questions, or 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub answers: u64,

    /// Its place, from 1, in the order in which the effects beside it have ended. It is 0 if it ran alone.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rank: u32,
    /// The errors of the step's earlier tries in the present attempt. In a note of a failure, that failure.
    #[serde(default, skip_serializing_if = "EarlierErrors::is_empty")]
    pub earlier_errors: EarlierErrors,
    /// Whether it is from before a resume, and its code has not come to it since.
    #[serde(skip)]
    pub is_replay_due: bool,
    /// For a model's call that has finished, the inputs of the effects that have happened inside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_inputs: Vec<u64>,
    /// Whether it needs an approval, and the host has so far been asked only whether it is new work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_approval: bool,
    /// Whether it is idempotent, and an earlier attempt has sent it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_sent: bool,
    /// Whether an attempt that has ended made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_earlier: bool,
    /// Whether the code of the present attempt has come to it, or has got past it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reached: bool,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl Record {
    pub fn new(stage: Stage) -> Self {
        Self {
            stage,
            lifetime: Lifetime::Attempt,
            input: None,
            written_input: None,
            layout: None,
            caller: Caller::default(),
            identity: None,
            seed: None,
            subject: None,
            edited: None,
            entries: Vec::new(),
            tree: None,
            saga_step: None,
            patterns: Patterns::default(),
            is_tool_call: false,
            is_in_private_chat: false,
            doubt: Doubt::None,
            decision: None,
            is_of_handler: false,
            is_after_handler: false,
            is_no_fallback: false,
            follows_failure_of: FailedSteps::default(),
            is_of_failed_handler: false,
            follows_similar_failure: false,
            other_fields: OtherFields::default(),
            stand_in: None,
            is_before_new_reply: false,
            answers: 0,
            rank: 0,
            earlier_errors: EarlierErrors::default(),
            is_replay_due: false,
            inner_inputs: Vec::new(),
            lacks_approval: false,
            was_sent: false,
            is_earlier: false,
            is_reached: false,
        }
    }

    pub fn is_stored(&self) -> bool {
        !(matches!(self.stage, Stage::Unrecorded) && self.earlier_errors.is_empty())
    }

    pub fn request(&self) -> Option<&Request> {
        match &self.stage {
            Stage::Asked { request, .. } => Some(request),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed(_) | Stage::FailedFatally(_))
    }

    pub fn error(&self) -> Option<StoredError> {
        let (Stage::Failed(message) | Stage::FailedFatally(message)) = &self.stage else {
            return None;
        };
        let is_fatal = matches!(self.stage, Stage::FailedFatally(_));
        Some(StoredError { message: message.clone(), patterns: self.patterns.clone(), is_fatal })
    }

    /// Whether it waits for the host to settle its outcome, or to decide whether it is to run.
    pub fn is_unknown(&self) -> bool {
        self.request().is_some_and(|request| request.kind.settles_effect())
    }

    /// The result of an effect that has succeeded, if the code that waited for that result has not been given it.
    pub fn unused_result(&self) -> Option<&Json> {
        match &self.stage {
            Stage::Done(result) if self.subject.is_some() => Some(result),
            _ => None,
        }
    }

    /// Whether it is of an idempotent effect that has succeeded, or may have.
    pub fn is_sent(&self) -> bool {
        use Stage::{Begun, Done, Failed, Sent, Settled};
        let has_failed_again = self.was_sent && matches!(self.stage, Failed(_));
        self.lifetime == Lifetime::Idempotent
            && (has_failed_again || matches!(self.stage, Begun | Done(_) | Sent | Settled(_)))
    }

    /// Whether it tells a later attempt what has become of the effect, or has the host's word on it.
    pub fn is_decided(&self) -> bool {
        use Stage::{Allowed, Denied, Done, Settled, Tried, Unreadable};
        matches!(self.stage, Done(_) | Settled(_) | Unreadable(_) | Denied(_) | Allowed)
            || matches!(self.stage, Tried | Stage::FailedEarlier)
    }
}

//! Where and why a tree failed.

mod marks;
mod step;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::marks::{Fatal, MayHaveActed};
pub(crate) use self::marks::{UNMENDABLE, Unmendable, stops_retries};
pub(crate) use self::step::fact_of_type;
pub use self::step::{StepError, StepFailure};
use super::BoxError;
use super::catching::{ErrorPattern, Patterns, StoredError};
use super::description::{Description, Items};
use super::local_key::spelled;

type SharedError = Arc<dyn Error + Send + Sync>;

/// Why a node failed. Only the variants that hold an error allocate.
#[derive(Clone, Debug, Default)]
pub enum Reason {
    /// The node returned `Status::Failure`.
    #[default]
    Status,
    /// The node returned `false`.
    False,
    /// The node returned `None`.
    NoValue,
    /// The node is an `invert` or a `force_failure`, and its child succeeded.
    ChildSucceeded,
    /// The node is a selector with no children.
    NoChildren,
    /// The key of the port at this position is absent.
    AbsentPort(usize),
    /// Writing back the port at this position would undo another change to its key, or might.
    #[allow(missing_docs)]
    Changed { port: usize, is_certain: bool },
    /// This key is absent.
    AbsentKey(&'static str),
    /// The list of a `for_each` changed while its items ran, and the items could not be copied.
    ListChanged(&'static str),
    /// The node would store its result over this key, which has changed since the node read it.
    Overtaken(&'static str),
    /// The node is a `has` of this key, which is absent.
    NotSet(&'static str),
    /// The node needs a world of this type, and the host lent none.
    NoWorld(&'static str),
    /// The node returned an error.
    Error(SharedError),
    /// The node's time limit ran out.
    TimedOut(Duration),
    /// A loop used this many rounds, which is its limit. The last one failed with this error, if it had one.
    RoundLimit(u64, Option<SharedError>),
    /// A loop's abort condition held.
    Aborted,
    /// The run used all of these ticks.
    TickLimit(u64),
    /// The host cancelled the run.
    Cancelled,
    /// The node used Tokio outside a runtime.
    NoRuntime,
    /// A `retry` failed for this reason, after it had reused the recorded result of the named step.
    AfterReuse(Arc<(Reason, String)>),
    /// The node failed for this reason, and another node has failed too. The text says how the two are
    /// related.
    WithAnother(Arc<(Reason, &'static str, Cause)>),
    /// The node failed before a resume, and this was stored.
    Stored(Arc<Failure>),
}

impl Reason {
    pub(crate) fn is_conflict(&self) -> bool {
        self.kind() == FailureKind::Conflict
    }

    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.plain(), Self::Stored(_))
    }

    /// The reason itself, less what has been added to its message.
    fn plain(&self) -> &Self {
        match self {
            Self::AfterReuse(inner) => inner.0.plain(),
            Self::WithAnother(inner) => inner.0.plain(),
            plain => plain,
        }
    }

    pub(crate) fn kind(&self) -> FailureKind {
        match self {
            Self::Status
            | Self::False
            | Self::NoValue
            | Self::ChildSucceeded
            | Self::NoChildren
            | Self::NotSet(_) => FailureKind::Condition,
            Self::AbsentPort(_) | Self::AbsentKey(_) | Self::NoWorld(_) => FailureKind::Absent,
            Self::Changed { .. } | Self::ListChanged(_) | Self::Overtaken(_) => {
                FailureKind::Conflict
            }
            Self::Error(error)
                if find(&**error).is_some_and(StoredError::is_in_place_of_timeout) =>
            {
                FailureKind::TimedOut
            }
            Self::Error(_) | Self::NoRuntime => FailureKind::Error,
            Self::TimedOut(_) => FailureKind::TimedOut,
            Self::RoundLimit(..) => FailureKind::RoundLimit,
            Self::Aborted => FailureKind::Aborted,
            Self::TickLimit(_) => FailureKind::TickLimit,
            Self::Cancelled => FailureKind::Cancelled,
            Self::AfterReuse(_) | Self::WithAnother(_) => self.plain().kind(),
            Self::Stored(failure) => failure.kind,
        }
    }

    pub(crate) fn is_caught_by(&self, pattern: &ErrorPattern) -> bool {
        match self.plain() {
            Self::Stored(failure) => failure.patterns.has(pattern),
            plain => plain.source().is_some_and(|error| pattern.catches(&**error)),
        }
    }

    pub(crate) fn error(error: impl Into<BoxError>) -> Self {
        Self::Error(error.into().into())
    }

    pub(crate) fn panic(payload: &(dyn std::any::Any + Send)) -> Self {
        Self::error(format!("it panicked: {}", panic_message(payload)))
    }

    pub(crate) fn source(&self) -> Option<&SharedError> {
        match self.plain() {
            Self::Error(error) | Self::RoundLimit(_, Some(error)) => Some(error),
            _ => None,
        }
    }

    /// Whether it ends a `loop_until_success`.
    pub(crate) fn is_fatal(&self) -> bool {
        self.stops_retries() || self.source().is_some_and(|error| find::<Fatal>(&**error).is_some())
    }

    pub(crate) fn stops_retries(&self) -> bool {
        match self.plain() {
            Self::Stored(failure) => failure.stops_retries,
            plain => plain.source().is_some_and(|error| stops_retries(&**error)),
        }
    }
}

/// The latest failure of a run, kept in a form that costs no allocation.
#[derive(Clone, Debug, Default)]
pub struct Cause {
    /// False while a node that may not give a reason is being ticked.
    pub(crate) explained: bool,
    pub(crate) node: u32,
    pub(crate) items: Items,
    pub(crate) reason: Reason,
}

impl Cause {
    /// Becomes a copy of `other`, in the buffers that it has.
    pub(crate) fn set(&mut self, other: &Self) {
        self.explained = other.explained;
        self.node = other.node;
        self.items.set(&other.items);
        self.reason = other.reason.clone();
    }

    /// Adds `other` to this cause's message, after the words `relation`. A mere false condition is not added.
    pub(crate) fn mention(&mut self, relation: &'static str, other: &Self) {
        if other.reason.kind() != FailureKind::Condition {
            let reason = std::mem::take(&mut self.reason);
            self.reason = Reason::WithAnother(Arc::new((reason, relation, other.clone())));
        }
    }

    pub(crate) fn to_failure(&self, tree: &Description) -> Failure {
        let message = self.explain(&self.reason, tree);
        if let Reason::Stored(failure) = self.reason.plain() {
            return Failure { message, ..Failure::clone(failure) };
        }
        let error = self.reason.source().cloned();
        Failure {
            path: tree.path(self.node, &self.items),
            kind: self.reason.kind(),
            message,
            stops_retries: self.reason.stops_retries(),
            patterns: error.as_ref().map(|it| Patterns::of(&**it, [tree])).unwrap_or_default(),
            error,
        }
    }

    fn explain(&self, reason: &Reason, tree: &Description) -> String {
        match reason {
            Reason::AfterReuse(inner) => format!(
                "{} (`retry` did not run `{}` again, but used its recorded result; to repeat it, mark it \
                `read_only` or `idempotent`, or write `retry(n, afresh)`)",
                self.explain(&inner.0, tree),
                inner.1
            ),
            Reason::WithAnother(inner) => {
                let (reason, relation, other) = &**inner;
                format!("{} ({relation} {})", self.explain(reason, tree), other.to_failure(tree))
            }
            Reason::Stored(failure) => failure.message.clone(),
            Reason::Status => "it returned `Status::Failure`".into(),
            Reason::False => "its condition is false".into(),
            Reason::NoValue => "it returned `None`".into(),
            Reason::ChildSucceeded => "its child succeeded".into(),
            Reason::NoChildren => "it has no children".into(),
            Reason::AbsentPort(port) => {
                let (port, key) = tree.port_and_key(self.node, *port);
                format!("its port `{port}` reads the key `{}`, which is absent", spelled(key))
            }
            &Reason::Changed { port, is_certain } => {
                let key = spelled(tree.port_and_key(self.node, port).1);
                if is_certain {
                    format!(
                        "the key `{key}` was changed while the node worked on a copy of it, so the node has \
                        written nothing; let the node return a value, and have a sync node apply that"
                    )
                } else {
                    format!(
                        "the host or a `splice` changed the state while the node worked on a copy of `{key}`, so the node \
                        has written nothing; derive `PartialEq` for that key's type, so that a change to \
                        another key can be told apart"
                    )
                }
            }
            Reason::Overtaken(key) => format!(
                "the key `{key}` may have been changed since the node read it, so the node has not stored over it"
            ),
            Reason::ListChanged(key) => format!(
                "the list `{key}` changed while its items ran; derive `Clone` for the items, so that `for_each` keeps them"
            ),
            Reason::AbsentKey(key) => format!("the key `{key}` is absent"),
            Reason::NotSet(key) => format!("`{key}` is not set"),
            Reason::NoWorld(world) => {
                format!("it needs a `{world}`; lend one with `Runner::tick_with`")
            }
            Reason::Error(error) => error_chain(&**error),
            Reason::TimedOut(limit) => format!("timed out after {limit:?}"),
            Reason::RoundLimit(rounds, None) => format!("all {rounds} rounds failed"),
            Reason::RoundLimit(rounds, Some(last)) => {
                format!("all {rounds} rounds failed; the last: {}", error_chain(&**last))
            }
            Reason::Aborted => "its abort condition holds".into(),
            Reason::TickLimit(ticks) => format!("still running after {ticks} ticks"),
            Reason::Cancelled => "the run was cancelled".into(),
            Reason::NoRuntime => "it needs a Tokio runtime, and was ticked outside one".into(),
        }
    }
}

/// The sort of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// A node said no: by `false`, `None` or `Status::Failure`, or through `invert` or
    /// `force_failure`.
    Condition,
    /// A node returned an error.
    Error,
    /// A key or a world that a node needs was not there.
    Absent,
    /// The host or a `splice` changed a key while a node that would write it, or go through it, was waiting.
    Conflict,
    /// A `timeout`, or the runner's own, ran out.
    TimedOut,
    /// A `loop_until_success` used all its rounds.
    RoundLimit,
    /// A `loop_until_success` met its abort condition.
    Aborted,
    /// The run reached [`Runner::max_ticks`](crate::Runner::max_ticks).
    TickLimit,
    /// The run was cancelled while the host was calling [`Runner::tick`](crate::Runner::tick).
    Cancelled,
}

/// Where and why a tree failed. [`Outcome::Failed`](crate::Outcome::Failed) holds one. It prints as the
/// node's path and the whole chain of causes. To get at the node's own error, use
/// [`downcast_ref`](Self::downcast_ref).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    path: String,
    kind: FailureKind,
    message: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stops_retries: bool,
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub(super) patterns: Patterns,
    #[serde(skip)]
    error: Option<SharedError>,
}

impl Failure {
    /// The path of the node that failed, such as `sequence/retry/fetch`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The sort of failure.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// Why the node failed, without its path.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The first error of type `E` in the chain of causes.
    ///
    /// A failure that was loaded from a store has its message, and no errors.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        find(&**self.error.as_ref()?)
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        self.error.iter().flat_map(|error| causes(&**error))
    }

    /// Whether its error is [`Fatal`], or is one that no retry can mend.
    pub fn is_fatal(&self) -> bool {
        self.stops_retries || self.downcast_ref::<Fatal>().is_some()
    }

    pub(crate) fn stops_retries(&self) -> bool {
        self.stops_retries
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` failed: {}", self.path, self.message)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self.error.as_ref()?)
    }
}

pub(super) fn causes<'e>(
    error: &'e (dyn Error + 'static),
) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn find<'e, E: Error + 'static>(error: &'e (dyn Error + 'static)) -> Option<&'e E> {
    causes(error).find_map(<dyn Error>::downcast_ref)
}

/// An error and its causes on one line, leaving out a cause that its wrapper has already printed.
pub(crate) fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in
        causes(error).skip(1).filter(|cause| !cause.is::<Unmendable>()).map(ToString::to_string)
    {
        if !line.contains(&cause) {
            line.push_str(": ");
            line.push_str(&cause);
        }
    }
    line
}

pub(crate) fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied();
    text.or_else(|| payload.downcast_ref::<String>().map(String::as_str)).unwrap_or("(no message)")
}

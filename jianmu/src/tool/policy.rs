//! The host's rules for tool calls.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::{Message, ToolCall};
use crate::tree::Backoff;

/// What a [`Guard`] says of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It may run, as far as this guard is concerned.
    Allow,
    /// It must not; the model is told this reason.
    Deny(String),
    /// The host must approve it; this is the request's note.
    Ask(String),
}

/// Decides whether a call may run. A closure from `&ToolCall` to [`Verdict`] is one.
#[async_trait]
pub trait Guard: Send + Sync + 'static {
    /// Sees the call as it would run, after any hook. An error denies it.
    async fn check(&self, call: &ToolCall, cx: &Ctx) -> Result<Verdict, BoxError>;
}

#[async_trait]
impl<F: Fn(&ToolCall) -> Verdict + Send + Sync + 'static> Guard for F {
    async fn check(&self, call: &ToolCall, _: &Ctx) -> Result<Verdict, BoxError> {
        Ok(self(call))
    }
}

/// Watches or rewrites tool calls. An error fails the node, fatally.
///
/// A hook is not an effect: after a resume, `before` runs again for calls that have no result yet.
#[async_trait]
#[allow(unused_variables)]
pub trait ToolHook: Send + Sync + 'static {
    /// Comes before the guards, and may change the arguments, which are then checked again.
    async fn before(&self, tool: &str, arguments: &mut Value, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Comes after a call that succeeded, and may change its result before that is stored.
    async fn after(&self, call: &ToolCall, result: &mut String, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Comes after a call that failed, and may change the error's text.
    async fn on_error(
        &self,
        call: &ToolCall,
        error: &mut String,
        cx: &Ctx,
    ) -> Result<(), BoxError> {
        Ok(())
    }
}

/// How the calls of one reply are run. Their results are always in call order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Batching {
    /// Neighbouring calls of read-only tools run together, and any other alone.
    #[default]
    Auto,
    /// One after another.
    Serial,
    /// Together.
    Parallel,
}

/// What a result policy makes of a finished call. See [`ToolPolicy::on_result`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// The turn goes on.
    Continue,
    /// The turn ends, as if the model had given this answer.
    Answer(String),
    /// The turn fails, for this reason.
    Fail(String),
}

type Judge = Arc<dyn Fn(&ToolCall, &Message) -> Next + Send + Sync>;
type Format = Arc<dyn Fn(&ToolCall, &Message) -> String + Send + Sync>;

/// Guards, hooks and limits for tool calls.
///
/// Give one to [`Agent::tool_policy`](crate::agent::Agent::tool_policy), or to
/// [`Runner::extension`](crate::Runner::extension) for every call in a run: those of all agents, nested
/// ones too, and tools that are leaves. The run's guards and hooks come first, and an agent's limits
/// replace the run's.
///
/// ```
/// use jianmu::model::ToolCall;
/// use jianmu::tool::{ToolPolicy, Verdict};
///
/// let policy = ToolPolicy::new().timeout(std::time::Duration::from_secs(30)).guard(|call: &ToolCall| {
///     match call.arguments()["cents"].as_u64() {
///         Some(cents) if cents > 10_000 => Verdict::Ask("a large refund".into()),
///         _ => Verdict::Allow,
///     }
/// });
/// ```
#[derive(Clone, Default)]
pub struct ToolPolicy {
    pub(super) guards: Vec<Arc<dyn Guard>>,
    pub(super) hooks: Vec<Arc<dyn ToolHook>>,
    /// Each with the tools that it is for; with none, it is for all.
    pub(super) judges: Vec<(Vec<String>, Judge)>,
    pub(super) format: Option<Format>,
    pub(super) batching: Option<Batching>,
    pub(super) timeout: Option<Duration>,
    pub(super) retries: Option<(u32, Backoff)>,
    pub(super) max_result_bytes: Option<usize>,
}

impl ToolPolicy {
    /// A policy that allows everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a guard. All the calls of a reply are checked before any runs, and if one is denied, none
    /// runs. A denial beats an `Ask`.
    #[must_use]
    pub fn guard(mut self, guard: impl Guard) -> Self {
        self.guards.push(Arc::new(guard));
        self
    }

    /// Adds a hook.
    #[must_use]
    pub fn hook(mut self, hook: impl ToolHook) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Shows `judge` each finished call of these `tools`, or with none named, of all. It can end the
    /// agent's turn; later calls are then closed as not run. A call that it will see runs alone.
    #[must_use]
    pub fn on_result(
        mut self,
        tools: &[&str],
        judge: impl Fn(&ToolCall, &Message) -> Next + Send + Sync + 'static,
    ) -> Self {
        self.judges.push((tools.iter().map(|tool| (*tool).to_owned()).collect(), Arc::new(judge)));
        self
    }

    /// Sets the text that a model reads of each call, whether that succeeded, failed or was refused.
    /// `format` comes last, so hooks, the cap on size and result policies see the plain result.
    ///
    /// ```
    /// let policy = jianmu::tool::ToolPolicy::new().format_results(|call, result| {
    ///     serde_json::json!({ "tool": call.name(), "ok": !result.is_error(), "text": result.text() })
    ///         .to_string()
    /// });
    /// ```
    #[must_use]
    pub fn format_results(
        mut self,
        format: impl Fn(&ToolCall, &Message) -> String + Send + Sync + 'static,
    ) -> Self {
        self.format = Some(Arc::new(format));
        self
    }

    /// Sets how the calls of one reply are run. At most 32 run at once.
    #[must_use]
    pub fn batching(mut self, batching: Batching) -> Self {
        self.batching = Some(batching);
        self
    }

    /// Drops an attempt that takes longer than this, not counting time in which the run cannot act. Unless the
    /// tool is idempotent, the call's outcome is then put to the host. There is no limit by default.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Tries a failed call this many more times, if its tool is idempotent. Others are never retried.
    #[must_use]
    pub fn retries(mut self, retries: u32, backoff: impl Into<Backoff>) -> Self {
        self.retries = Some((retries, backoff.into()));
        self
    }

    /// Cuts what a model is told of a call at this size, and says so. The default is 100,000 bytes.
    #[must_use]
    pub fn max_result_bytes(mut self, bytes: usize) -> Self {
        self.max_result_bytes = Some(bytes);
        self
    }
}

impl fmt::Debug for ToolPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolPolicy")
            .field("guards", &self.guards.len())
            .field("hooks", &self.hooks.len())
            .finish_non_exhaustive()
    }
}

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

/// A [`Guard`]'s decision about a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The call may run, unless another guard objects.
    Allow,
    /// The call must not run. The model is told this reason.
    Deny(String),
    /// The host must approve the call first. The text becomes the request's [`note`](crate::Request::note).
    Ask(String),
}

/// Decides whether a call may run. Any closure from `&ToolCall` to [`Verdict`] is a guard. Add one with
/// [`ToolPolicy::guard`].
#[async_trait]
pub trait Guard: Send + Sync + 'static {
    /// Decides about `call`, as the hooks have left it. An error denies the call.
    async fn check(&self, call: &ToolCall, cx: &Ctx) -> Result<Verdict, BoxError>;
}

#[async_trait]
impl<F: Fn(&ToolCall) -> Verdict + Send + Sync + 'static> Guard for F {
    async fn check(&self, call: &ToolCall, _: &Ctx) -> Result<Verdict, BoxError> {
        Ok(self(call))
    }
}

/// Watches or rewrites tool calls. Add one with [`ToolPolicy::hook`]. If a hook returns an error, the node
/// fails with a [`Fatal`](crate::Fatal).
///
/// A hook is not an effect: after a resume, `before` runs again for calls that have no result yet.
#[async_trait]
#[allow(unused_variables)]
pub trait ToolHook: Send + Sync + 'static {
    /// Is called before the guards. It may change the arguments, which are then checked again.
    async fn before(&self, tool: &str, arguments: &mut Value, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Is called after a call has succeeded. It may change the result before that is stored.
    async fn after(&self, call: &ToolCall, result: &mut String, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Is called after a call has failed. It may change the error's text.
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
    /// Neighbouring calls of read-only tools run in parallel. Any other call runs alone.
    #[default]
    Auto,
    /// Each call starts when the one before it has ended.
    Serial,
    /// All the calls run in parallel.
    Parallel,
}

/// What happens to the agent's turn after a call. The function given to [`ToolPolicy::on_result`] returns it.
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
/// Give one to [`Agent::tool_policy`](crate::agent::Agent::tool_policy). Or give one to
/// [`Runner::extension`](crate::Runner::extension), and it covers every call in the run: those of all agents,
/// including nested ones, and those of tools that are leaves. If both are given, the run's guards and hooks
/// come first, and the agent's limits replace the run's.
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
    /// The result policies, each with the names of the tools that it covers. An empty list covers all tools.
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

    /// Adds a guard. All the calls of a reply are checked before any of them runs, and if one is denied, none
    /// runs. If guards disagree, `Deny` wins over `Ask`, and `Ask` over `Allow`.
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

    /// Adds a result policy: `judge` sees each finished call of these `tools`, or of all tools if the list is
    /// empty. It can end the agent's turn, and later calls are then closed as not run. A call that it covers
    /// never runs in parallel with others.
    #[must_use]
    pub fn on_result(
        mut self,
        tools: &[&str],
        judge: impl Fn(&ToolCall, &Message) -> Next + Send + Sync + 'static,
    ) -> Self {
        self.judges.push((tools.iter().map(|tool| (*tool).to_owned()).collect(), Arc::new(judge)));
        self
    }

    /// Sets the text that a model reads for each call, whether the call succeeded, failed or was refused.
    /// `format` runs last, so hooks, the limit on size and result policies see the plain result.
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

    /// Stops an attempt that takes longer than `limit`. Time in which the run cannot act does not count. The
    /// attempt may have had its effect, so unless the tool is idempotent, the host is asked whether it did.
    /// There is no limit by default.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Tries a failed call up to `retries` more times, if its tool is idempotent. Other tools are never
    /// retried.
    #[must_use]
    pub fn retries(mut self, retries: u32, backoff: impl Into<Backoff>) -> Self {
        self.retries = Some((retries, backoff.into()));
        self
    }

    /// Cuts the result that a model reads at this size, and adds a note that says so. The default is 100,000
    /// bytes.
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

//! Combines the tool policies that apply to a call.

use std::sync::Arc;
use std::time::Duration;

use super::invoke::emit_denied;
use super::policy::{Batching, Next, ToolPolicy, Verdict};
use crate::core::BoxError;
use crate::core::failure::error_chain;
use crate::journal::ctx::Ctx;
use crate::model::{Message, ToolCall};
use crate::tree::Backoff;

const MAX_RESULT_BYTES: usize = 100_000;

/// Up to three policies, from the outermost in: the run's, that of the agent whose skill makes the call, and the
/// calling agent's own. The guards and hooks of all of them apply. For a setting, the innermost policy that has it wins.
#[derive(Clone)]
pub(crate) struct Policies([Option<Arc<ToolPolicy>>; 3]);

impl Policies {
    pub fn new(own: Option<Arc<ToolPolicy>>, cx: &Ctx) -> Self {
        Self([cx.extension(), cx.inherited(), own])
    }

    fn policies(&self) -> impl DoubleEndedIterator<Item = &ToolPolicy> {
        self.0.iter().flatten().map(|policy| &**policy)
    }

    fn setting<T>(&self, get: impl Fn(&ToolPolicy) -> Option<T>) -> Option<T> {
        self.policies().rev().find_map(get)
    }

    pub fn batching(&self) -> Batching {
        self.setting(|policy| policy.batching).unwrap_or_default()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.setting(|policy| policy.timeout)
    }

    pub fn retries(&self) -> (u32, Backoff) {
        self.setting(|policy| policy.retries).unwrap_or_default()
    }

    pub fn has_hooks(&self) -> bool {
        self.policies().any(|policy| !policy.hooks.is_empty())
    }

    /// The call as the hooks leave it, if they change it.
    pub async fn before(&self, call: &ToolCall, cx: &Ctx) -> Result<Option<ToolCall>, BoxError> {
        if !self.has_hooks() {
            return Ok(None);
        }
        let mut arguments = call.arguments().clone();
        for policy in self.0.iter().flatten() {
            for hook in &policy.hooks {
                hook.before(call.name(), &mut arguments, cx).await?;
            }
        }
        let is_changed = arguments != *call.arguments();
        Ok(is_changed.then(|| ToolCall::new(call.name(), arguments).with_id(call.id())))
    }

    /// The strictest of the guards' verdicts. Listeners are told of a denial.
    pub async fn verdict(&self, call: &ToolCall, cx: &Ctx) -> Verdict {
        let mut strictest = Verdict::Allow;
        for policy in self.0.iter().flatten() {
            for guard in &policy.guards {
                let verdict = guard.check(call, cx).await.unwrap_or_else(|error| {
                    Verdict::Deny(format!("a guard failed: {}", error_chain(&*error)))
                });
                match &verdict {
                    Verdict::Allow => {}
                    Verdict::Ask(_) => strictest = verdict,
                    Verdict::Deny(reason) => {
                        emit_denied(call, reason, cx);
                        return verdict;
                    }
                }
            }
        }
        strictest
    }

    /// Lets the hooks change a result, or an error's text.
    pub async fn after(
        &self,
        call: &ToolCall,
        result: &mut Result<String, String>,
        cx: &Ctx,
    ) -> Result<(), BoxError> {
        for policy in self.0.iter().flatten() {
            for hook in &policy.hooks {
                match result {
                    Ok(text) => hook.after(call, text, cx).await?,
                    Err(text) => hook.on_error(call, text, cx).await?,
                }
            }
        }
        Ok(())
    }

    /// Cuts `text` to the size that a model may be told.
    pub fn cap(&self, text: &mut String) {
        let limit = self.setting(|policy| policy.max_result_bytes).unwrap_or(MAX_RESULT_BYTES);
        let length = text.len();
        if length > limit {
            let end = (0..=limit).rev().find(|end| text.is_char_boundary(*end)).unwrap_or(0);
            *text = format!(
                "{}\n[The result has {length} bytes, and is cut after {end}.]",
                &text[..end]
            );
        }
    }

    /// The text that the model reads in place of `result`'s, if the host has a format.
    pub fn format(&self, call: &ToolCall, result: &Message) -> Option<String> {
        self.setting(|policy| Some(policy.format.as_ref()?(call, result)))
    }

    /// The result policies that cover the tool of `call`.
    fn judges<'a>(
        &'a self,
        call: &'a ToolCall,
    ) -> impl Iterator<Item = &'a (dyn Fn(&ToolCall, &Message) -> Next + Send + Sync)> {
        let covers = |tools: &[String]| {
            tools.is_empty() || tools.iter().any(|tool| tool.eq_ignore_ascii_case(call.name()))
        };
        self.policies()
            .flat_map(|policy| &policy.judges)
            .filter(move |(tools, _)| covers(tools))
            .map(|(_, judge)| &**judge)
    }

    pub fn is_judged(&self, call: &ToolCall) -> bool {
        self.judges(call).next().is_some()
    }

    pub fn judge(&self, call: &ToolCall, result: &Message) -> Next {
        self.judges(call)
            .map(|judge| judge(call, result))
            .find(|next| *next != Next::Continue)
            .unwrap_or(Next::Continue)
    }
}

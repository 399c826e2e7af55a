//! Checking the calls of a model's reply before any of them runs: their tools, arguments, limits, hooks and guards.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::chat::{Chat, answered_calls};
use super::config::{Agent, TURN_BUDGET};
use super::error::AgentError;
use super::team::HAND_OFF;
use super::tool_call::{NoResult, PlannedCall};
use crate::budget::{BudgetSpent, Budgets};
use crate::core::BoxError;
use crate::core::store_error::StoreError;
use crate::journal::ctx::Ctx;
use crate::journal::effect::Progress;
use crate::model::{CallEnding, Message, ToolCall, ToolSpec};
use crate::tool::arguments::Checker;
use crate::tool::checked::CheckedCall;
use crate::tool::function::Traits;
use crate::tool::invoke::{Invocation, denied_by_policy};
use crate::tool::policies::Policies;
use crate::tool::{Batching, Tool, Verdict};

/// Checks all the calls of a reply before any of them runs. Each comes with its position and its name in the journal.
/// If a guard denies one call, the others that have not begun are refused too.
pub(super) async fn plan(
    calls: Vec<(usize, String, ToolCall)>,
    mut calls_made: u64,
    agent: Agent,
    cx: Ctx,
) -> Result<Vec<PlannedCall>, AgentError> {
    let policies = Policies::new(agent.0.tool_policy.clone(), &cx);
    let budgets = Budgets::new(&agent.0.budgets, &cx);
    let mut planned = Vec::with_capacity(calls.len());
    let mut denial = None;
    for (index, effect_name, call) in calls {
        let progress = cx.progress_of(&effect_name);
        let is_known = progress.is_some();
        let is_counted = counts_against_limit(&call, &agent);
        let limit = agent.0.max_turn_calls.filter(|_| is_counted && !is_known);
        let spent = BudgetSpent::check(
            TURN_BUDGET,
            "tool calls",
            calls_made.min(limit.unwrap_or(0)),
            limit,
        );
        calls_made += u64::from(is_counted);
        let flaw = call.malformed().map(|flaw| NoResult::error(flaw.to_owned()));
        let flaw = flaw.or(spent.err().map(|spent| NoResult::refused(spent.to_string())));
        let tool = match agent.0.tools.shared(call.name()) {
            Some(tool) => Some(tool.clone()),
            None if !is_known => None,
            None if progress == Some(Progress::Ended) => Some(Withdrawn::tool(call.name())),
            None => return refuse_resume(&call, &agent, &cx).await,
        };
        let work = match (tool, flaw) {
            (None, _) => Err(NoResult::error(agent.0.tools.lacks(call.name()))),
            (_, Some(flaw)) => Err(flaw),
            (Some(tool), None) => {
                // Guards compare names, so they must see the tool's own, whatever case the model used.
                let name = tool.spec().name();
                let named = if name == call.name() {
                    call.clone()
                } else {
                    ToolCall::new(name, call.arguments().clone()).with_id(call.id())
                };
                let checked = CheckedCall::new(named, Checker::Tool(tool.clone()), &policies, &cx);
                let checked = checked.await.map_err(AgentError::Hook)?;
                let verdict = match (cx.denial_of(&effect_name), &checked.flaw) {
                    (Some(reason), _) => Ok(Verdict::Deny(reason)),
                    _ if is_known => Ok(Verdict::Allow),
                    (None, Some(flaw)) => Err(NoResult::error(flaw.clone())),
                    (None, None) => Ok(policies.verdict(&checked.call, &cx).await),
                };
                let ask = verdict.and_then(|verdict| match verdict {
                    Verdict::Allow => Ok(None),
                    Verdict::Ask(why) => Ok(Some(why)),
                    Verdict::Deny(reason) => {
                        cx.keep_denial(&effect_name, &reason);
                        let reason = denied_by_policy(&reason);
                        denial.get_or_insert(format!(
                            "not run, because a call of `{name}` was {reason}"
                        ));
                        Err(NoResult::refused(reason))
                    }
                });
                ask.map(|ask| {
                    let traits = Traits::of(&*tool);
                    (
                        tool,
                        Invocation {
                            checked,
                            traits,
                            ask,
                            policies: policies.clone(),
                            budgets: budgets.clone(),
                            is_kept_for_new_chat: false,
                            idempotency_key: None,
                        },
                    )
                })
            }
        };
        let invocation = work.as_ref().ok().map(|(_, invocation)| invocation);
        let is_parallel = match policies.batching() {
            _ if policies.is_judged(invocation.map_or(&call, Invocation::call)) => false,
            Batching::Auto => invocation.is_none_or(|invocation| invocation.traits.read_only),
            Batching::Serial => false,
            Batching::Parallel => true,
        };
        let starts_early =
            invocation.is_some_and(|invocation| is_known || invocation.needs_approval());
        let caller =
            invocation.filter(|invocation| invocation.traits.journaled).map(|_| agent.clone());
        planned.push(PlannedCall {
            is_handoff: agent.0.hands_off
                && invocation.is_some_and(|it| it.call().name() == HAND_OFF),
            caller,
            index,
            effect_name,
            is_parallel,
            starts_early,
            is_known,
            call,
            policies: policies.clone(),
            work,
        });
    }
    if let Some(denial) = denial {
        for other in planned.iter_mut().filter(|other| other.work.is_ok() && !other.is_known) {
            other.work = Err(NoResult::refused(denial.clone()));
            other.starts_early = false;
        }
    }
    Ok(planned)
}

/// Stands in for a tool that is no longer on offer, so that its finished call can be replayed.
struct Withdrawn(ToolSpec);

impl Withdrawn {
    fn tool(name: &str) -> Arc<dyn Tool> {
        Arc::new(Self(ToolSpec::new(name, "", json!({}))))
    }
}

#[async_trait]
impl Tool for Withdrawn {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, _: &Value, _: &Ctx) -> Result<String, BoxError> {
        Err("this call was made before, but its result is lost and its tool is gone".into())
    }
}

/// Stops a resumed run that has an unfinished call of a tool which the agent no longer has. To tell the model
/// "no such tool" instead would throw away the call's approval and its progress.
async fn refuse_resume<T>(call: &ToolCall, agent: &Agent, cx: &Ctx) -> T {
    let causes: String = agent.0.absent_skills.iter().map(|why| format!("\n{why}")).collect();
    let error = StoreError::Value(format!(
        "the stored run has a call of the tool `{}`, which `{}` no longer has; put the tool back, or call `Runner::restart`{causes}",
        call.name(),
        cx.path()
    ));
    cx.shared.journal.refuse(error);
    std::future::pending().await
}

fn counts_against_limit(call: &ToolCall, agent: &Agent) -> bool {
    let tool = agent.0.tools.get(call.name()).filter(|_| call.malformed().is_none());
    tool.is_some_and(|tool| Some(tool.spec().name()) != agent.0.free_tool)
}

/// How many finished calls of this turn count against a skill's limit. The number is worked out from the chat, so
/// that a resumed run gets the same one.
pub(super) fn calls_made_in_turn(chat: &Chat, agent: &Agent) -> u64 {
    let was_refused = |result: &Message| {
        matches!(
            result.ending(),
            Some(CallEnding::Refused | CallEnding::Denied | CallEnding::NotRun)
        )
    };
    let answered = answered_calls(chat.turn());
    let earlier =
        answered.filter(|(call, result)| counts_against_limit(call, agent) && !was_refused(result));
    let reply = chat.messages().iter().map(Message::tool_calls).rfind(|calls| !calls.is_empty());
    let in_reply =
        reply.unwrap_or_default().iter().filter(|call| counts_against_limit(call, agent)).count();
    let to_come = chat.unfinished().filter(|(_, call)| counts_against_limit(call, agent)).count();
    (earlier.count() + in_reply.saturating_sub(to_come)) as u64
}

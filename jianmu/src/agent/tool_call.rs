//! One call from a model. Whatever goes wrong becomes a result that the model can read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::chat::Chat;
use super::config::{Agent, TURN_BUDGET};
use super::error::AgentError;
use super::team::HAND_OFF;
use crate::budget::{BudgetSpent, Budgets};
use crate::core::BoxError;
use crate::core::encoding::json::Json;
use crate::core::failure::error_chain;
use crate::core::store_error::StoreError;
use crate::journal::ctx::Ctx;
use crate::journal::effect::Progress;
use crate::model::{CallEnding, Message, ToolCall, ToolSpec};
use crate::tool::arguments::Checker;
use crate::tool::checked::Checked;
use crate::tool::function::Traits;
use crate::tool::invoke::{
    Attempt, Ending, Form, Invocation, Keeper, WITHHELD, denied_by_policy, emit_finished,
};
use crate::tool::rules::Rules;
use crate::tool::{Batching, Next, Tool, ToolOutput, Verdict};

const TAKEN_UP: &str = "(This is the result of the same call from before, which was interrupted. It has not run again.)";

/// Why a call has no result.
#[derive(Clone)]
struct NoResult {
    text: String,
    ending: Option<CallEnding>,
}

impl NoResult {
    fn error(text: String) -> Self {
        Self { text, ending: None }
    }

    fn refused(text: String) -> Self {
        Self { text, ending: Some(CallEnding::Refused) }
    }
}

/// A call that has been past the hooks and guards.
pub(super) struct Planned {
    pub index: usize,
    pub effect_name: String,
    /// Whether it may run beside its neighbours.
    pub shares_turn: bool,
    pub starts_early: bool,
    /// Whether the journal knows it from before a resume. Guards have no say in it then.
    is_known: bool,
    is_handoff: bool,
    call: ToolCall,
    rules: Rules,
    /// The agent, for a tool that may run nodes of its own.
    caller: Option<Agent>,
    work: Result<(Arc<dyn Tool>, Invocation), NoResult>,
}

pub(super) struct Finished {
    pub result: Message,
    /// The tool, if it is not read-only and the call succeeded.
    pub effect_of: Option<Arc<dyn Tool>>,
    /// Whom the call has handed the chat to, if it has.
    pub handoff: Option<Value>,
    pub next: Next,
    pub failure: Option<AgentError>,
}

/// Checks every call, given with its position and the name of its effect, before any runs.
pub(super) async fn plan(
    calls: Vec<(usize, String, ToolCall)>,
    mut calls_made: u64,
    agent: Agent,
    cx: Ctx,
) -> Result<Vec<Planned>, AgentError> {
    let (rules, budgets) =
        (Rules::new(agent.0.tool_policy.clone(), &cx), Budgets::new(&agent.0.budgets, &cx));
    let (mut planned, mut denial) = (Vec::with_capacity(calls.len()), None);
    for (index, effect_name, call) in calls {
        let progress = cx.progress_of(&effect_name);
        let is_known = progress.is_some();
        let is_counted = counts(&call, &agent);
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
                let checked = Checked::new(named, Checker::Tool(tool.clone()), &rules, &cx);
                let checked = checked.await.map_err(AgentError::Hook)?;
                let ask = match &checked.flaw {
                    _ if is_known => Ok(None),
                    Some(flaw) => Err(NoResult::error(flaw.clone())),
                    None => match rules.verdict(&checked.call, &cx).await {
                        Verdict::Allow => Ok(None),
                        Verdict::Ask(why) => Ok(Some(why)),
                        Verdict::Deny(reason) => {
                            let reason = denied_by_policy(&reason);
                            denial.get_or_insert(format!(
                                "not run, because a call of `{name}` was {reason}"
                            ));
                            Err(NoResult::refused(reason))
                        }
                    },
                };
                ask.map(|ask| {
                    let (traits, rules, budgets) =
                        (Traits::of(&*tool), rules.clone(), budgets.clone());
                    (tool, Invocation { checked, traits, ask, rules, budgets })
                })
            }
        };
        let invocation = work.as_ref().ok().map(|(_, invocation)| invocation);
        let shares_turn = match rules.batching() {
            _ if rules.is_judged(invocation.map_or(&call, Invocation::call)) => false,
            Batching::Auto => invocation.is_none_or(|invocation| invocation.traits.read_only),
            Batching::Serial => false,
            Batching::Parallel => true,
        };
        let starts_early =
            invocation.is_some_and(|invocation| is_known || invocation.needs_approval());
        let caller =
            invocation.filter(|invocation| invocation.traits.journaled).map(|_| agent.clone());
        planned.push(Planned {
            is_handoff: agent.0.hands_off
                && invocation.is_some_and(|it| it.call().name() == HAND_OFF),
            caller,
            index,
            effect_name,
            shares_turn,
            starts_early,
            is_known,
            call,
            rules: rules.clone(),
            work,
        });
    }
    if let Some(denial) = denial {
        for other in planned.iter_mut().filter(|other| other.work.is_ok() && !other.is_known) {
            (other.work, other.starts_early) = (Err(NoResult::refused(denial.clone())), false);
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

/// An answer of "no such tool" would throw away the call's approval and its progress.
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

fn counts(call: &ToolCall, agent: &Agent) -> bool {
    let tool = agent.0.tools.get(call.name()).filter(|_| call.malformed().is_none());
    tool.is_some_and(|tool| Some(tool.spec().name()) != agent.0.free_tool)
}

/// The turn's finished calls that count against a skill's limit. They are read from the chat, so that
/// a resumed run agrees.
pub(super) fn made(chat: &Chat, agent: &Agent) -> u64 {
    let was_refused = |result: &Message| {
        matches!(
            result.ending(),
            Some(CallEnding::Refused | CallEnding::Denied | CallEnding::NotRun)
        )
    };
    let turn = chat.turn();
    let answered = turn
        .iter()
        .enumerate()
        .flat_map(|(at, reply)| reply.tool_calls().iter().zip(&turn[at + 1..]));
    let earlier = answered.filter(|(call, result)| counts(call, agent) && !was_refused(result));
    let reply = chat.messages().iter().map(Message::tool_calls).rfind(|calls| !calls.is_empty());
    let in_reply = reply.unwrap_or_default().iter().filter(|call| counts(call, agent)).count();
    let to_come = chat.unfinished().filter(|(_, call)| counts(call, agent)).count();
    (earlier.count() + in_reply.saturating_sub(to_come)) as u64
}

/// A tool's result, as a model reads it.
struct ForModel(Arc<dyn Tool>);

impl Form for ForModel {
    type Value = ToolOutput;

    fn attempt<'a>(&'a self, arguments: &'a Value, cx: &'a Ctx) -> Attempt<'a, ToolOutput> {
        self.0.call_with_files(arguments, cx)
    }

    fn text(&self, output: &ToolOutput) -> Result<String, BoxError> {
        Ok(output.text().to_owned())
    }

    fn with_text(&self, output: ToolOutput, text: String) -> Result<ToolOutput, BoxError> {
        Ok(output.with_text(text))
    }

    fn finish(
        &self,
        result: Result<ToolOutput, BoxError>,
        invocation: &Invocation,
        is_edited: bool,
    ) -> Result<ToolOutput, BoxError> {
        let finish = |mut text: String| {
            invocation.rules.cap(&mut text);
            if is_edited {
                let arguments = invocation.call().arguments();
                text.push_str(&format!("\n(The host changed the arguments to {arguments}.)"));
            }
            text
        };
        match result.map(ToolOutput::split) {
            Ok((text, files)) => Ok(files.with_text(finish(text))),
            Err(error) => Err(finish(error_chain(&*error)).into()),
        }
    }

    fn encode(&self, output: &ToolOutput) -> Option<serde_json::Result<Json>> {
        Some(Json::of(output))
    }

    fn decode(&self, result: &Json) -> Result<ToolOutput, BoxError> {
        Ok(result.decode().unwrap_or_else(|_| ToolOutput::new(result.text())))
    }
}

impl Planned {
    pub async fn run(self, turn: GoAhead, keeper: Keeper, mut cx: Ctx) -> Finished {
        let Self { effect_name, call, rules, caller, work, is_handoff, .. } = self;
        cx.inherited.extend(caller.map(|agent| Arc::new(agent) as _));
        let (tool, mut invocation) = match work {
            Ok(work) => work,
            Err(mut refusal) => {
                rules.cap(&mut refusal.text);
                return finished(&call, Err(refusal), &rules, &cx);
            }
        };
        let is_read_only = invocation.traits.read_only;
        let effect = cx.effect_of_call(&effect_name, invocation.checked.digest, is_read_only);
        let form = ForModel(tool);
        let ending = invocation.run(effect, turn.comes(), &form, keeper, &cx).await;
        // A result that can end the turn must not overtake the calls before it.
        if rules.is_judged(invocation.call()) {
            turn.comes().await;
        }

        let has_succeeded = matches!(
            ending,
            Ending::Succeeded(_)
                | Ending::TakenUp(_)
                | Ending::HookFailed { has_succeeded: true, .. }
        );
        let no_result = |ending, mut text| {
            rules.cap(&mut text);
            Err(NoResult { text, ending: Some(ending) })
        };
        let mut failure = None;
        let result = match ending {
            Ending::Succeeded(output) => Ok(output),
            Ending::TakenUp(output) => {
                let text = format!("{}\n{TAKEN_UP}", output.text());
                Ok(output.with_text(text))
            }
            Ending::Failed(error) => Err(NoResult::error(error.to_string())),
            Ending::HookFailed { error, .. } => {
                failure = Some(AgentError::Hook(error));
                Err(NoResult::error(WITHHELD.to_owned()))
            }
            Ending::Refused(reason) => no_result(CallEnding::Refused, reason.to_string()),
            Ending::Denied(reason) => no_result(CallEnding::Denied, reason),
            Ending::CutOff(error) => {
                Err(NoResult { text: error.to_string(), ending: Some(CallEnding::Unknown) })
            }
        };
        Finished {
            effect_of: (has_succeeded && !is_read_only).then_some(form.0),
            handoff: (has_succeeded && is_handoff)
                .then(|| invocation.call().arguments()["to"].clone()),
            failure,
            ..finished(invocation.call(), result, &rules, &cx)
        }
    }
}

/// Lets a call go. It needs no waker: the batch polls a call right after it has given it its turn.
#[derive(Clone, Default)]
pub(super) struct GoAhead(Arc<AtomicBool>);

impl GoAhead {
    pub fn give(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    async fn comes(&self) {
        std::future::poll_fn(|_| if self.has_come() { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }
}

fn finished(
    call: &ToolCall,
    result: Result<ToolOutput, NoResult>,
    rules: &Rules,
    cx: &Ctx,
) -> Finished {
    let result = match result {
        Ok(output) => output.into_message(call),
        Err(NoResult { text, ending }) => {
            Message::tool_error(call, format!("Error: {text}")).with_ending(ending)
        }
    };
    let next = rules.judge(call, &result);
    let result = match rules.format(call, &result) {
        None => result,
        Some(text) if result.is_error() => {
            Message::tool_error(call, text).with_ending(result.ending())
        }
        Some(text) => ToolOutput::beside_files_of(&result, text).into_message(call),
    };
    emit_finished(call, result.text(), result.is_error(), cx);
    Finished { result, effect_of: None, handoff: None, next, failure: None }
}

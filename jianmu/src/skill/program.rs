//! Runs a tree skill: puts the inputs into a new state, runs the tree under the skill's limits, and reads the
//! outputs.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Constraints, JobError, Skill, values};
use crate::agent::{Agent, Budget, Chat};
use crate::budget::Budgets;
use crate::core::state::State;
use crate::journal::ctx::Ctx;
use crate::tick::node::BoxNode;
use crate::tool::arguments::typed::check_kept;
use crate::tree;

/// The key that holds the history which the job shares.
pub(super) const CHAT: &str = "chat";
/// The key that holds the answer of a skill that declares no outputs.
pub(super) const RESULT: &str = "result";

type Object = Map<String, Value>;
type Running<'a> = Pin<Box<dyn Future<Output = Result<Value, JobError>> + Send + 'a>>;
type Start = dyn for<'a> Fn(Object, &'a Chat, &Skill, &'a Ctx) -> Running<'a> + Send + Sync;

/// A skill's tree, with the type of its state erased.
#[derive(Clone)]
pub(super) struct Program {
    start: Arc<Start>,
    /// Refuses inputs that would lose a field when they are read into the state's type.
    pub check_inputs: fn(&Object) -> Result<(), String>,
}

impl Program {
    pub fn new<S>(make: impl Fn() -> BoxNode<S> + Send + Sync + 'static) -> Self
    where
        S: State + Default + Serialize + DeserializeOwned,
    {
        let start: Arc<Start> = Arc::new(move |inputs, chat, skill, cx| {
            let tree = within(skill, make());
            Box::pin(async move {
                let state = first_state::<S>(inputs, chat)
                    .and_then(serde_json::from_value::<S>)
                    .map_err(|error| JobError::Input(error.to_string()))?;
                let state = cx.run_tree(tree, state).await.map_err(JobError::Failed)?;
                serde_json::to_value(state).map_err(|error| JobError::Output(error.to_string()))
            })
        });
        let check_inputs = |inputs: &Object| {
            let keys = first_state::<S>(inputs.clone(), &Chat::new()).unwrap_or_default();
            check_kept::<S>(&keys, |name| inputs.contains_key(name))
        };
        Self { start, check_inputs }
    }
}

/// Wraps the tree in the skill's `timeout`, if it has one. The wrapper is named after the skill.
pub(super) fn within<S: 'static>(skill: &Skill, tree: BoxNode<S>) -> BoxNode<S> {
    match skill.constraints().timeout() {
        Some(limit) => tree::named(format!("{}/timeout", skill.name()), tree::timeout(limit, tree)),
        None => tree,
    }
}

/// The tree's first state, as JSON: the default state, with the chat and the inputs written over it.
fn first_state<S: Default + Serialize>(inputs: Object, chat: &Chat) -> serde_json::Result<Value> {
    let mut keys: Object = serde_json::from_value(serde_json::to_value(S::default())?)?;
    // A `tree.yaml` starts with no keys at all.
    if keys.is_empty() || keys.contains_key(CHAT) {
        keys.insert(CHAT.to_owned(), serde_json::to_value(chat)?);
    }
    keys.extend(inputs);
    Ok(keys.into())
}

/// Runs the skill's tree. The tools in it are under the policy and the budgets of `caller`, and its
/// result is held to the schema `outputs`.
pub(super) async fn run(
    skill: &Skill,
    input: &Value,
    outputs: Option<&Value>,
    chat: &Chat,
    caller: Option<&Agent>,
    cx: &Ctx,
) -> Result<Value, JobError> {
    let program = skill.0.links.tree.as_ref().ok_or_else(|| JobError::unavailable(skill))?;
    let inputs = values::take_inputs(skill, input).map_err(JobError::Input)?;
    let mut cx = cx.nested(skill.name());
    let mut budgets = Vec::from_iter(budget(skill.name(), skill.constraints(), &cx));
    if let Some(agent) = caller {
        budgets.extend(agent.0.budgets.iter().cloned());
        cx.inherited.push(Arc::new(agent.clone()));
        cx.inherited.extend(agent.0.tool_policy.clone().map(|policy| policy as _));
    }
    Budgets::new(&budgets, &cx).hand_down(&mut cx);

    let state = (program.start)(inputs, chat, skill, &cx).await?;
    let Some(outputs) = outputs else { return Ok(state[RESULT].clone()) };
    let has_one_output = outputs["properties"].as_object().is_some_and(|fields| fields.len() == 1);
    let find = |name: &str| {
        let written =
            [&state[name], &state[RESULT][name]].into_iter().find(|value| !value.is_null());
        written.or(has_one_output.then(|| &state[RESULT]))
    };
    values::gather(outputs, find).map(Value::Object).map_err(JobError::Output)
}

/// A budget with the skill's limits on tokens and tool calls, if it sets either.
fn budget(skill: &str, limits: &Constraints, cx: &Ctx) -> Option<Budget> {
    let (tokens, calls) = (limits.max_tokens(), limits.max_tool_calls());
    let budget = tokens.or(calls).map(|_| Budget::of_call(skill, cx))?;
    Some(budget.max_tokens(tokens.unwrap_or(u64::MAX)).max_tool_calls(calls.unwrap_or(u64::MAX)))
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
}

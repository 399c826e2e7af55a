//! A `#[tool]` as a leaf of a tree: it gives a typed value, and its error fails the node.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::pin::pin;

use jianmu_macros::node;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::arguments::Checker;
use super::checked::CheckedCall;
use super::function::{SharedTool, Traits};
use super::invoke::{
    Attempt, CallAdapter, CallOutcome, Invocation, StoredBy, denied_by_policy, emit_finished,
};
use super::policies::Policies;
use super::policy::Verdict;
use super::span::ToText;
use super::{ToolOutput, ToolSet};
use crate::budget::Budgets;
use crate::core::BoxError;
use crate::core::digest::digest_value;
use crate::core::encoding::codec::{Codec, CodecOf, finite_value_by};
use crate::core::encoding::json::Json;
use crate::core::encoding::sorted_sets;
use crate::core::failure::{Fatal, error_chain};
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::model::ToolCall;
use crate::tree::inline::Stop;

/// The type of a parameter of a tool that is used as a leaf.
#[diagnostic::on_unimplemented(
    message = "a tool in a tree shows its arguments to guards and hooks as JSON, and `{Self}` is not `Serialize`",
    note = "derive `Serialize` for it"
)]
pub trait LeafArgument: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> LeafArgument for T {}

/// The type of a `#[bind]` parameter of a tool that is used as a leaf.
#[diagnostic::on_unimplemented(
    message = "a tool in a tree works on a copy of its ports, and `{Self}` cannot be copied",
    note = "derive `Clone` for it, or take `&Arc<…>`"
)]
pub trait LeafBind: ToOwned<Owned: Send + Sync + 'static> {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync + 'static> + ?Sized> LeafBind for T {}

/// A call's arguments, taken from its ports.
#[derive(Default)]
pub struct Arguments(pub(crate) Map<String, Value>);

impl Arguments {
    /// Adds the argument `name`, unless its value is absent.
    pub fn with<T: Serialize + ?Sized>(
        mut self,
        name: &str,
        value: Option<&T>,
    ) -> Result<Self, Stop> {
        if let Some(value) = value {
            let value = finite_value_by(value, sorted_sets::to_value).map_err(|error| {
                Stop::error(format!("`{name}` cannot be turned into JSON: {error}"))
            })?;
            self.0.insert(name.to_owned(), value);
        }
        Ok(self)
    }
}

/// A function's return type: the inherent methods for a `Result`, and [`PlainReturn`]'s otherwise.
pub struct ReturnType<R>(pub PhantomData<R>);

impl<T, E> ReturnType<Result<T, E>> {
    /// The type of its value.
    pub fn __value_type(self) -> CodecOf<T> {
        CodecOf(PhantomData)
    }

    /// The value as the function would return it.
    pub fn __returning(self, value: T) -> Result<T, E> {
        Ok(value)
    }
}

/// The fallback of [`ReturnType`].
pub trait PlainReturn<R>: Sized {
    /// The type itself.
    fn __value_type(self) -> CodecOf<R> {
        CodecOf(PhantomData)
    }

    /// The value itself.
    fn __returning(self, value: R) -> R {
        value
    }
}

impl<R> PlainReturn<R> for ReturnType<R> {}

/// A call of a tool whose `#[bind]` values are `B` and whose value is `V`.
pub struct LeafCall<'n, B, V> {
    /// The tool's name.
    pub name: &'n str,
    /// What the tool's attribute says, such as `approval`.
    pub traits: Traits,
    /// The arguments, from the leaf's ports.
    pub arguments: Arguments,
    /// What checks the arguments.
    pub checker: Checker,
    /// The values of the `#[bind]` parameters, from the leaf's ports.
    pub binds: B,
    /// How the value is stored and read back.
    pub codec: Codec<V>,
    /// Turns the value into the text that hooks and listeners see.
    pub text: ToText<V>,
    /// Calls the function.
    pub attempt: for<'a> fn(&'a B, &'a Value, &'a Ctx) -> Attempt<'a, V>,
}

/// Runs the call through the run's hooks and guards, and the journal.
pub async fn run_tool_leaf<B: Sync, V: Send>(
    call: LeafCall<'_, B, V>,
    cx: &Ctx,
) -> Result<V, Stop> {
    run(call, cx).await.map_err(Stop::error)
}

/// Calls the tool `name` of `tools`, such as an MCP server's, as a leaf of a tree. As for a `#[tool]` there,
/// the run's guards, hooks, approvals and journal apply.
///
/// `arguments` must serialize as a JSON object.
///
/// # Errors
///
/// If there is no such tool, it refuses the arguments, the call is denied, or it fails.
#[node]
pub async fn call_tool<A: Serialize + Sync>(
    tools: &ToolSet,
    name: &str,
    arguments: &A,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let tools = tools.current(cx).await.map_err(Fatal::new)?;
    let tool = tools.shared(name).ok_or_else(|| Fatal::new(tools.lacks(name)))?;
    let Value::Object(arguments) = finite_value_by(arguments, sorted_sets::to_value)? else {
        return Err(Fatal::new(format!("the arguments of `{name}` are not a JSON object")).into());
    };
    call_shared(tool, arguments, cx).await
}

/// Calls a tool of a [`ToolSet`] as a leaf, and gives the text of its result.
pub(crate) async fn call_shared(
    tool: &SharedTool,
    arguments: Map<String, Value>,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let text: ToText<String> = |text| Ok(text.clone());
    run_shared(tool, arguments, text, |tool, arguments, cx| tool.call(arguments, cx), cx).await
}

/// Like [`call_shared`], but the result keeps its pictures and PDFs.
pub(crate) async fn call_shared_with_files(
    tool: &SharedTool,
    arguments: Map<String, Value>,
    cx: &Ctx,
) -> Result<ToolOutput, BoxError> {
    let text: ToText<ToolOutput> = |output| Ok(output.text().to_owned());
    run_shared(tool, arguments, text, |tool, arguments, cx| tool.call_with_files(arguments, cx), cx)
        .await
}

async fn run_shared<V: Serialize + DeserializeOwned + Send + 'static>(
    tool: &SharedTool,
    arguments: Map<String, Value>,
    text: ToText<V>,
    attempt: for<'a> fn(&'a SharedTool, &'a Value, &'a Ctx) -> Attempt<'a, V>,
    cx: &Ctx,
) -> Result<V, BoxError> {
    let call = LeafCall {
        name: tool.spec().name(),
        traits: Traits::of(&**tool),
        arguments: Arguments(arguments),
        checker: Checker::Tool(tool.clone()),
        binds: tool.clone(),
        codec: CodecOf::<V>(PhantomData).__codec("result"),
        text,
        attempt,
    };
    run(call, cx).await
}

/// Calls a tool for a leaf, which gets the result as a typed value.
struct LeafAdapter<B, V> {
    binds: B,
    codec: Codec<V>,
    text: ToText<V>,
    attempt: for<'a> fn(&'a B, &'a Value, &'a Ctx) -> Attempt<'a, V>,
}

impl<B, V> LeafAdapter<B, V> {
    fn read(&self, json: &str) -> Result<V, BoxError> {
        let not_readable = || format!("`{}` is not `Deserialize`", std::any::type_name::<V>());
        let (_, decode) = self.codec.functions.ok_or_else(not_readable)?;
        Ok(decode(json.as_bytes())?)
    }
}

impl<B: Sync, V: Send> CallAdapter for LeafAdapter<B, V> {
    type Value = V;

    fn attempt<'a>(&'a self, arguments: &'a Value, cx: &'a Ctx) -> Attempt<'a, V> {
        (self.attempt)(&self.binds, arguments, cx)
    }

    fn text(&self, value: &V) -> Result<String, BoxError> {
        (self.text)(value)
    }

    fn with_text(&self, _: V, text: String) -> Result<V, BoxError> {
        // A string is shown without its quotes.
        self.read(&Value::from(&*text).to_string()).or_else(|_| self.read(&text))
    }

    fn encode(&self, value: &V) -> Option<serde_json::Result<Json>> {
        self.codec.functions.map(|(encode, _)| encode(value).map(Json::from))
    }

    fn decode(&self, result: &Json) -> Result<V, BoxError> {
        self.read(result.text())
    }
}

/// A digest of only those arguments that come from keys, if the leaf also has constant arguments. If a deploy changes
/// a constant, the journal recognises the finished call by this digest, and asks the host instead of calling again.
fn tag_without_constants(name: &str, arguments: &Arguments, cx: &Ctx) -> Option<u64> {
    if cx.is_leaf(call_tool::__META.name) {
        return cx.has_constant("arguments").then_some(0);
    }
    let has_constants = cx.is_leaf(name) && arguments.0.keys().any(|port| cx.has_constant(port));
    let of_keys = arguments.0.iter().filter(|(port, _)| !cx.has_constant(port));
    has_constants.then(|| digest_value(&BTreeMap::from_iter(of_keys)))
}

async fn run<B: Sync, V: Send>(call: LeafCall<'_, B, V>, cx: &Ctx) -> Result<V, BoxError> {
    let LeafCall { name, mut traits, arguments, checker, binds, codec, text, attempt } = call;
    traits.idempotent |= cx.marking.is_some();
    traits.read_only |= cx.marking == Some(Safety::Harmless);
    let policies = Policies::new(None, cx);
    let tag = tag_without_constants(name, &arguments, cx);
    let call = ToolCall::new(name, arguments.0.into());
    let checked = CheckedCall::new(call, checker, &policies, cx).await.map_err(Fatal::new)?;
    let effect_safety = if traits.read_only { Safety::Harmless } else { traits.safety() };
    let failed_before = cx.take_failures_before(effect_safety);
    let refuse = |reason: String| {
        emit_finished(&checked.call, &reason, true, cx);
        cx.note_failure_after(failed_before.clone(), name);
        Err(reason.into())
    };
    // A journaled tool may run again until it has succeeded, but not after that: its steps are forgotten then.
    let is_kept = traits.journaled && !(traits.idempotent || traits.read_only);
    let safety = if is_kept { Safety::AtMostOnce } else { traits.safety() };
    let effect = cx
        .effect_of_tool(name, (checked.digest, tag.unwrap_or(checked.digest)), safety)
        .after(&failed_before);
    // A model's call of the same tool, whose outcome is unknown, holds this call up too.
    let mut effect = if checked.loose_digest == checked.digest {
        effect
    } else {
        effect.also_spelled(checked.loose_digest)
    };
    if cx.is_leaf(name) || cx.is_leaf(call_tool::__META.name) {
        effect.withdraw_other_approvals();
    }
    let ask = match &checked.flaw {
        _ if effect.is_known() => None,
        Some(flaw) => return refuse(flaw.clone()),
        None => match policies.verdict(&checked.call, cx).await {
            Verdict::Allow => None,
            Verdict::Ask(why) => Some(why),
            Verdict::Deny(reason) => {
                let reason = denied_by_policy(&reason);
                effect.refuse_for_replay(&reason);
                return refuse(reason);
            }
        },
    };
    let mut invocation = Invocation {
        checked,
        traits,
        ask,
        policies,
        budgets: Budgets::new(&[], cx),
        is_kept_for_new_chat: false,
        idempotency_key: None,
    };
    let adapter = LeafAdapter { binds, codec, text, attempt };
    let watch = effect.watch();
    let outcome =
        watch.over(pin!(invocation.run(effect, async {}, &adapter, StoredBy::Journal, cx))).await;
    let result = match outcome {
        CallOutcome::Succeeded(value) | CallOutcome::TakenUp(value) => Ok(value),
        CallOutcome::Failed(error) | CallOutcome::Refused(error) | CallOutcome::CutOff(error) => {
            Err(error)
        }
        CallOutcome::HookFailed { error, .. } => Err(Fatal::new(error).into()),
        CallOutcome::Denied(reason) => Err(Fatal::new(reason).into()),
    };
    if result.is_err() {
        cx.note_failure_after(failed_before, name);
    }
    let mut shown = match &result {
        Ok(value) => text(value).unwrap_or_else(|error| error.to_string()),
        Err(error) => error_chain(&**error),
    };
    invocation.policies.cap(&mut shown);
    emit_finished(invocation.call(), &shown, result.is_err(), cx);
    result
}

//! What `#[tool]` and `tools!` expand to.

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

use super::arguments::typed::{Parameter, check_by_types};
use super::binding::Binding;
use super::invoke::Attempt;
use super::schema::ToolArgument;
use super::{Tool, ToolOutput, ToolSet};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::wiring::bounds::NodeError;

/// A tool of any type.
pub type SharedTool = Arc<dyn Tool>;

type Call<B> = for<'a> fn(&'a B, &'a Value, &'a Ctx) -> Attempt<'a, ToolOutput>;

/// The flags in the parentheses of `#[tool(…)]`.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// `#[tool(approval)]`
    pub approval: bool,
    /// `#[tool(idempotent)]`
    pub idempotent: bool,
    /// `#[tool(read_only)]`
    pub read_only: bool,
    /// `#[tool(journaled)]`
    pub journaled: bool,
}

/// A `#[tool]` function, with the values `B` of its `#[bind]` parameters.
pub struct FnTool<B> {
    spec: ToolSpec,
    parameters: Vec<Parameter>,
    traits: Traits,
    binds: B,
    call: Call<B>,
    read_binding: fn(&B) -> Binding,
    /// It is read once, at the first call that needs it.
    binding: OnceLock<Binding>,
}

impl<B: Send + Sync + 'static> FnTool<B> {
    /// Makes the tool.
    pub fn shared(
        spec: ToolSpec,
        parameters: &[Parameter],
        traits: Traits,
        binds: B,
        read_binding: fn(&B) -> Binding,
        call: Call<B>,
    ) -> SharedTool {
        let parameters = parameters.to_vec();
        Arc::new(Self {
            spec,
            parameters,
            traits,
            binds,
            call,
            read_binding,
            binding: OnceLock::new(),
        })
    }
}

#[async_trait]
impl<B: Send + Sync + 'static> Tool for FnTool<B> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        Ok(self.call_with_files(arguments, cx).await?.into_text())
    }

    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        (self.call)(&self.binds, arguments, cx).await
    }

    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        check_by_types(self.spec.parameters(), &self.parameters, arguments)
    }

    fn needs_approval(&self) -> bool {
        self.traits.approval
    }

    fn is_idempotent(&self) -> bool {
        self.traits.idempotent
    }

    fn is_read_only(&self) -> bool {
        self.traits.read_only
    }

    fn is_journaled(&self) -> bool {
        self.traits.journaled
    }

    fn __binding(&self) -> Binding {
        *self.binding.get_or_init(|| (self.read_binding)(&self.binds))
    }
}

/// The value of `tools!`.
pub fn tool_set<const N: usize>(tools: [SharedTool; N]) -> ToolSet {
    tools.into_iter().fold(ToolSet::new(), ToolSet::with_shared)
}

/// A value that can be given to a `#[bind]` parameter of type `T`.
#[diagnostic::on_unimplemented(
    message = "this `#[bind]` parameter takes `{T}`, but the value is `{Self}`",
    label = "expected an owned value that borrows as `{T}`, and is `Send + Sync`"
)]
pub trait BindsTo<T: ?Sized>: Borrow<T> + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized, V: Borrow<T> + Send + Sync + 'static> BindsTo<T> for V {}

/// The host's value for a `#[bind]` parameter.
pub struct Bound<T: ?Sized>(Option<Box<dyn Borrow<T> + Send + Sync>>);

impl<T: ?Sized> Default for Bound<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: ?Sized> Bound<T> {
    /// Sets the value.
    pub fn set(&mut self, value: impl BindsTo<T>) {
        self.0 = Some(Box::new(value));
    }

    /// The value. `tools!` has checked at compile time that it is set.
    pub fn get(&self, name: &str) -> Result<&T, BoxError> {
        self.0
            .as_deref()
            .map(Borrow::borrow)
            .ok_or_else(|| format!("the host did not bind `{name}`").into())
    }
}

/// A placeholder in the list of `#[bind]` values, for a parameter that the model fills in.
#[derive(Clone, Copy, Debug, Default)]
pub struct FromModel;

impl FromModel {
    /// Does nothing: `tools!` reports this mistake by itself.
    pub fn set<V>(&mut self, _: V) {}
}

/// The `T` of a `&T` parameter that the model fills in.
#[diagnostic::on_unimplemented(
    message = "a model gives a tool its arguments as JSON, and `&{Self}` cannot be read from that",
    label = "its `&{Self}` parameter must be `Clone + Deserialize + JsonSchema`",
    note = "derive those for it; or, if the host supplies this value, mark the parameter `#[bind]`"
)]
pub trait ToolReference: ToOwned<Owned: ToolArgument> {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: ToolArgument> + ?Sized> ToolReference for T {}

/// Reads one argument. The error tells the model how to mend its call.
pub fn argument<T: serde::de::DeserializeOwned>(
    arguments: &Value,
    name: &str,
) -> Result<T, BoxError> {
    match arguments.get(name) {
        Some(value) => {
            T::deserialize(value).map_err(|error| format!("bad argument `{name}`: {error}").into())
        }
        None => T::deserialize(&Value::Null)
            .map_err(|_| format!("the argument `{name}` is missing").into()),
    }
}

/// What a tool's function returned.
pub struct Returned<R>(pub R);

impl<T, E> Returned<Result<T, E>> {
    /// Boxes the error.
    pub fn into_tool_result(self) -> Result<T, BoxError>
    where
        E: NodeError,
    {
        self.0.map_err(NodeError::into_boxed)
    }
}

/// The fallback of [`Returned`], for a function that does not return a `Result`.
pub trait Infallible<R> {
    /// Wraps the value.
    fn into_tool_result(self) -> Result<R, BoxError>;
}

impl<R> Infallible<R> for Returned<R> {
    fn into_tool_result(self) -> Result<R, BoxError> {
        Ok(self.0)
    }
}

/// What a tool can return.
#[diagnostic::on_unimplemented(
    message = "a tool's result goes to the model as JSON, and `{Self}` is not `Serialize`",
    label = "must be `Serialize`",
    note = "derive `Serialize` for it"
)]
pub trait ToolResult: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> ToolResult for T {}

/// A result as the model reads it: JSON, but a string without its quotes, and `()` as `ok`.
pub fn result_text<T: ToolResult>(result: &T) -> Result<String, BoxError> {
    let json = serde_json::to_string(result)?;
    Ok(match json.as_str() {
        "null" if size_of::<T>() == 0 => "ok".to_owned(),
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted)?,
        _ => json,
    })
}

//! Tools: what a model can ask the host to do.
//!
//! Most tools are functions marked [`#[tool]`](macro@crate::tool) and listed in
//! [`tools!`](crate::tools). Implement [`Tool`] for one whose schema is known only at run time.

pub(crate) mod arguments;
pub(crate) mod attempts;
pub(crate) mod binding;
#[cfg(feature = "builtin")]
pub mod builtin;
pub(crate) mod checked;
pub(crate) mod function;
pub(crate) mod invoke;
pub(crate) mod leaf;
#[cfg(feature = "mcp")]
pub mod mcp;
pub(crate) mod output;
pub(crate) mod policies;
mod policy;
#[cfg(any(all(feature = "builtin", unix), feature = "mcp"))]
mod process;
mod provider;
pub(crate) mod schema;
mod set;
mod source;
mod span;

use async_trait::async_trait;
use serde_json::Value;

use self::binding::Binding;
pub use self::leaf::call_tool;
pub use self::output::ToolOutput;
pub use self::policy::{Batching, Guard, Next, ToolHook, ToolPolicy, Verdict};
pub use self::provider::ToolProvider;
pub use self::set::ToolSet;
pub use self::source::ToolSource;
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;

/// Something that a model can call.
///
/// Implement `spec` and `call`, and add the tool to a set with [`ToolSet::with`]. The other methods say how
/// the tool may be run. With their defaults, a call needs no approval, runs alone, and is not repeated after
/// a crash unless the host says so.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// The tool's name, description and parameters, as the model sees them.
    fn spec(&self) -> &ToolSpec;

    /// Runs the tool. `arguments` is a JSON object from the model, so do not trust it. The text, or the
    /// error's message, goes back to the model.
    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError>;

    /// Runs the tool for a model, which can also be shown pictures and PDFs. An agent calls this in place of
    /// [`call`](Self::call), so a tool that has files to show implements both.
    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        Ok(self.call(arguments, cx).await?.into())
    }

    /// Checks a call's arguments. It converts each one that can mean only one thing, such as `"12"` for an
    /// integer, and refuses those that the tool would ignore or could not use.
    ///
    /// Agents and leaves call this before hooks, guards and approvals, and again if a hook or the host
    /// changes the arguments. If you call [`call`](Self::call) yourself, nothing is checked.
    ///
    /// By default the tool's schema decides, and an object that lists `properties` takes no other names
    /// unless it has `additionalProperties`.
    ///
    /// # Errors
    ///
    /// With a message that tells the model how to mend its call.
    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        arguments::check_by_schema(self.spec().parameters(), arguments)
    }

    /// Whether each call must be approved by the host first.
    fn needs_approval(&self) -> bool {
        false
    }

    /// Whether running a call twice has the same effect as running it once. Only such a call is retried, or
    /// run again after a crash, without asking the host.
    fn is_idempotent(&self) -> bool {
        self.is_read_only()
    }

    /// Whether the tool changes nothing, so that its calls can run in parallel.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Whether all the tool's effects go through the journal, as [`Ctx::step`] and model calls do. After a
    /// crash, such a tool runs again from its start, and its finished steps are replayed.
    fn is_journaled(&self) -> bool {
        false
    }

    /// What the tool's `#[bind]` values are known by.
    #[doc(hidden)]
    fn __binding(&self) -> Binding {
        Binding::default()
    }
}

/// A value as a model or a person reads it: JSON, but a string without its quotes.
///
/// Keys are sorted. The text may become a prompt, by which a stored run knows its model call, so it must
/// not depend on the order in which a value was built or loaded.
#[cfg(any(feature = "skill", feature = "swarm"))]
pub(crate) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| crate::core::digest::canonical(value), String::from)
}

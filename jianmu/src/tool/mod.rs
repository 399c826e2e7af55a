//! Tools: what a model can ask the host to do.
//!
//! Most tools are functions marked [`#[tool]`](macro@crate::tool) and listed in
//! [`tools!`](crate::tools). Implement [`Tool`] for one whose schema is known only at run time.

pub(crate) mod arguments;
mod attempts;
#[cfg(feature = "builtin")]
pub mod builtin;
pub(crate) mod checked;
pub(crate) mod function;
pub(crate) mod invoke;
pub(crate) mod leaf;
#[cfg(feature = "mcp")]
pub mod mcp;
pub(crate) mod output;
mod policy;
#[cfg(any(all(feature = "builtin", unix), feature = "mcp"))]
mod process;
mod provider;
pub(crate) mod rules;
pub(crate) mod schema;
mod set;
mod sorted_sets;
mod source;
mod span;

use async_trait::async_trait;
use serde_json::Value;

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
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Its name, description and parameters, as the model sees them.
    fn spec(&self) -> &ToolSpec;

    /// Runs it. `arguments` is a JSON object from the model, and so is untrusted. The text, or the
    /// error's message, goes back to the model.
    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError>;

    /// Runs it for a model, which can be shown pictures and PDFs too. An agent calls this in place of
    /// [`call`](Self::call), so a tool that has files to show implements both.
    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        Ok(self.call(arguments, cx).await?.into())
    }

    /// Converts each argument that has one reading, such as `"12"` for an integer, and refuses arguments
    /// that a call would drop or could not use. Agents and leaves ask this before hooks, guards and approvals,
    /// and again if a hook or the host changes the arguments. A direct [`call`](Self::call) does not.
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

    /// Whether running a call twice is as good as running it once.
    fn is_idempotent(&self) -> bool {
        self.is_read_only()
    }

    /// Whether it changes nothing, so that its calls can run side by side.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Whether all its effects go through the journal, by [`Ctx::step`] or a model call. After a crash it
    /// then simply runs again from its top.
    fn is_journaled(&self) -> bool {
        false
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

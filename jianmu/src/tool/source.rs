//! Tools that change while a run goes on, or from agent to agent.

use async_trait::async_trait;

use super::ToolSet;
use crate::core::BoxError;
use crate::journal::ctx::Ctx;

/// Something that says which tools an agent has at present. Add one to a set with [`ToolSet::following`]. Any
/// closure from `&Ctx` to [`ToolSet`] is a source.
///
/// An agent asks it before each model call, and again before it runs the calls of the reply. So it should
/// answer from memory, and keep its order: a changed list costs the model server its prompt cache.
#[async_trait]
pub trait ToolSource: Send + Sync + 'static {
    /// The tools for the node that `cx` belongs to. An error fails that node, fatally.
    async fn tools(&self, cx: &Ctx) -> Result<ToolSet, BoxError>;
}

#[async_trait]
impl<F: Fn(&Ctx) -> ToolSet + Send + Sync + 'static> ToolSource for F {
    async fn tools(&self, cx: &Ctx) -> Result<ToolSet, BoxError> {
        Ok(self(cx))
    }
}

/// The current tools of `set`, after `change`.
pub(super) struct Changed<F> {
    pub set: ToolSet,
    pub change: F,
}

#[async_trait]
impl<F: Fn(ToolSet) -> ToolSet + Send + Sync + 'static> ToolSource for Changed<F> {
    async fn tools(&self, cx: &Ctx) -> Result<ToolSet, BoxError> {
        Ok((self.change)(self.set.current(cx).await?.into_owned()))
    }
}

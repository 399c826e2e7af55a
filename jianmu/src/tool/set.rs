//! The tools that an agent offers.

use std::fmt;
use std::sync::Arc;

use super::Tool;
use crate::model::ToolSpec;

/// Tools by name, in the order in which they were added. [`tools!`](crate::tools) makes one.
#[derive(Clone, Default)]
pub struct ToolSet {
    tools: Vec<Arc<dyn Tool>>,
    /// Kept apart, so that a request can borrow them as a slice.
    specs: Vec<ToolSpec>,
}

impl ToolSet {
    /// A set with no tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool.
    #[must_use]
    pub fn with(self, tool: impl Tool) -> Self {
        self.with_shared(Arc::new(tool))
    }

    /// Adds all of `other`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        other.tools.into_iter().fold(self, Self::with_shared)
    }

    pub(crate) fn with_shared(mut self, tool: Arc<dyn Tool>) -> Self {
        self.specs.push(tool.spec().clone());
        self.tools.push(tool);
        self
    }

    /// What the model is told of each tool.
    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// The tool of this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.tools
            .get(self.specs.iter().position(|spec| spec.name().eq_ignore_ascii_case(name.trim()))?)
    }

    #[cfg(any(feature = "skill", feature = "swarm"))]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.tools.iter()
    }

    /// Why a server would refuse these tools, if it would.
    pub(crate) fn flaw(&self) -> Option<String> {
        let mut seen = std::collections::HashMap::new();
        let clash = self.specs.iter().find_map(|second| {
            let first = seen.insert(second.name().to_ascii_lowercase(), second)?;
            let (name, first, second) = (first.name(), first.description(), second.description());
            Some(format!(
                "two tools are named `{name}`, described as {first:?} and {second:?}; rename one"
            ))
        });
        clash.or_else(|| self.specs.iter().find_map(|spec| Some(spec.check().err()?.to_string())))
    }
}

impl fmt::Debug for ToolSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.specs.iter().map(ToolSpec::name)).finish()
    }
}

//! The tools that an agent offers.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Tool;
use super::source::{Changed, ToolSource};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;

/// A list of tools, in the order in which they were added. Make one with [`tools!`](crate::tools), and give
/// it to [`Agent::tools`](crate::agent::Agent::tools).
#[derive(Clone, Default)]
pub struct ToolSet {
    tools: Vec<Arc<dyn Tool>>,
    /// A copy of each tool's spec, so that a request can borrow them as one slice.
    specs: Vec<ToolSpec>,
    /// The parts that follow a source, in the order of their positions in `tools`.
    live: Vec<LivePart>,
}

/// A part of a set that follows a source.
#[derive(Clone)]
struct LivePart {
    source: Arc<dyn ToolSource>,
    /// The positions of the tools that the source's answer replaces.
    replaces: Range<usize>,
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
    pub fn and(mut self, other: Self) -> Self {
        let offset = self.tools.len();
        self.live.extend(other.live.into_iter().map(|LivePart { source, replaces }| LivePart {
            source,
            replaces: replaces.start + offset..replaces.end + offset,
        }));
        self.tools.extend(other.tools);
        self.specs.extend(other.specs);
        self
    }

    /// Makes an agent ask `source` for its tools in each round. The answer replaces the tools that the set
    /// has now. [`specs`](Self::specs), [`get`](Self::get) and [`filter`](Self::filter) still see only the
    /// present tools.
    ///
    /// ```
    /// use jianmu::prelude::*;
    /// use jianmu::tool::ToolSet;
    ///
    /// struct Admin;
    ///
    /// /// Closes an account.
    /// #[tool]
    /// fn close_account(id: u64) {}
    ///
    /// let tools = ToolSet::new().following(|cx: &Ctx| match cx.extension::<Admin>() {
    ///     Some(_) => tools![close_account],
    ///     None => ToolSet::new(),
    /// });
    /// ```
    #[must_use]
    pub fn following(mut self, source: impl ToolSource) -> Self {
        self.live = vec![LivePart { source: Arc::new(source), replaces: 0..self.tools.len() }];
        self
    }

    /// The tools that an agent would be offered at `cx`. The set that it returns follows no source.
    ///
    /// # Errors
    ///
    /// If a source fails.
    pub async fn current(&self, cx: &Ctx) -> Result<Cow<'_, Self>, BoxError> {
        let mut current = Cow::Borrowed(self);
        // A source's answer may follow sources of its own. The last part is replaced first, so that the
        // positions of the earlier parts stay valid.
        while current.is_live() {
            let set = current.to_mut();
            let Some(LivePart { source, replaces }) = set.live.pop() else { break };
            let after = set.fixed_part(replaces.end..set.tools.len());
            set.tools.truncate(replaces.start);
            set.specs.truncate(replaces.start);
            *set = std::mem::take(set).and(source.tools(cx).await?).and(after);
        }
        Ok(current)
    }

    /// Keeps the tools for which `keep` holds. Where the set follows a source, only tools with the
    /// names that are kept now will be offered, since `keep` cannot judge those that come later.
    #[must_use]
    pub fn filter(self, mut keep: impl FnMut(&ToolSpec) -> bool) -> Self {
        let mut kept_of = |positions: Range<usize>| {
            let kept = self.tools[positions].iter().filter(|tool| keep(tool.spec()));
            kept.cloned().fold(Self::new(), Self::with_shared)
        };
        let mut filtered = Self::new();
        let mut position = 0;
        for LivePart { source, replaces } in &self.live {
            filtered = filtered.and(kept_of(position..replaces.start));
            let kept = kept_of(replaces.clone());
            filtered = filtered.and(kept.following_by_name(source.clone()));
            position = replaces.end;
        }
        filtered.and(kept_of(position..self.tools.len()))
    }

    /// Follows `source`, but only for tools with the names that the set has now.
    fn following_by_name(self, source: Arc<dyn ToolSource>) -> Self {
        let names: HashSet<_> = self.specs.iter().map(|spec| spec.name().to_owned()).collect();
        self.following(Changed {
            set: Self { live: vec![LivePart { source, replaces: 0..0 }], ..Self::new() },
            change: move |set: Self| set.filter(|spec| names.contains(spec.name())),
        })
    }

    /// Applies `change` to the set's present tools, and to every later answer of its sources.
    #[cfg(feature = "swarm")]
    pub(crate) fn changed(self, change: impl Fn(Self) -> Self + Send + Sync + 'static) -> Self {
        if !self.is_live() {
            return change(self);
        }
        change(self.fixed_part(0..self.tools.len())).following(Changed { set: self, change })
    }

    /// Whether any part of the set follows a source.
    pub(crate) fn is_live(&self) -> bool {
        !self.live.is_empty()
    }

    fn fixed_part(&self, positions: Range<usize>) -> Self {
        self.tools[positions].iter().cloned().fold(Self::new(), Self::with_shared)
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
    pub fn get(&self, name: &str) -> Option<&dyn Tool> {
        self.shared(name).map(|tool| &**tool)
    }

    pub(crate) fn shared(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.tools
            .get(self.specs.iter().position(|spec| spec.name().eq_ignore_ascii_case(name.trim()))?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.tools.iter()
    }

    /// The tools of these names, in this order.
    #[cfg(feature = "swarm")]
    pub(crate) fn only(&self, names: &[String]) -> Result<Self, String> {
        if let Some(unknown) = names.iter().find(|name| self.get(name).is_none()) {
            return Err(self.lacks(unknown));
        }
        let names = names.to_vec();
        Ok(self.clone().changed(move |all| {
            let chosen = names.iter().filter_map(|name| all.shared(name));
            chosen.cloned().fold(Self::new(), Self::with_shared)
        }))
    }

    /// The error message for a call of `name`, which is not in the set.
    pub(crate) fn lacks(&self, name: &str) -> String {
        let names = Vec::from_iter(self.specs.iter().map(ToolSpec::name));
        if names.is_empty() {
            format!("there is no tool named `{name}`; there are none")
        } else {
            format!("there is no tool named `{name}`; the tools are: {}", names.join(", "))
        }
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

//! An agent's settings.

use std::fmt;
use std::sync::Arc;

use crate::model::{Model, Settings};
use crate::tool::ToolSet;

/// A model with instructions, tools and limits. It holds no conversation, and a clone is cheap.
#[derive(Clone)]
pub struct Agent(pub(super) Arc<Config>);

#[derive(Clone)]
pub(super) struct Config {
    pub model: Model,
    pub instructions: String,
    pub settings: Settings,
    pub tools: ToolSet,
    /// What is wrong with the settings. It is reported on first use, so that building cannot fail.
    pub flaw: Option<String>,
    pub max_rounds: u32,
    pub max_repairs: u32,
}

impl Agent {
    /// An agent with no instructions and no tools.
    pub fn new(model: impl Into<Model>) -> Self {
        Self(Arc::new(Config {
            model: model.into(),
            instructions: String::new(),
            settings: Settings::default(),
            tools: ToolSet::new(),
            flaw: None,
            max_rounds: 25,
            max_repairs: 2,
        }))
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        self.with(|agent| agent.instructions = instructions.into())
    }

    /// Sets the temperature, the token limit and the like.
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        self.with(|agent| agent.settings = settings)
    }

    /// Adds tools. If two have the same name, the agent's first model call fails, and says so.
    #[must_use]
    pub fn tools(self, tools: ToolSet) -> Self {
        self.with(|agent| {
            agent.tools = std::mem::take(&mut agent.tools).and(tools);
            agent.flaw = agent.tools.clash().map(|(first, second)| {
                let (name, first, second) = (first.name(), first.description(), second.description());
                format!("two tools are named `{name}`, described as {first:?} and {second:?}; rename one")
            });
        })
    }

    /// Sets how many model calls one turn may make. The default is 25.
    #[must_use]
    pub fn max_rounds(self, rounds: u32) -> Self {
        self.with(|agent| agent.max_rounds = rounds)
    }

    /// Sets how often the model is asked again when a structured answer does not parse. The default
    /// is 2.
    #[must_use]
    pub fn max_repairs(self, repairs: u32) -> Self {
        self.with(|agent| agent.max_repairs = repairs)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("model", &self.0.model.name())
            .field("tools", &self.0.tools)
            .finish_non_exhaustive()
    }
}

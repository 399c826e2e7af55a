//! An agent's settings.

use std::fmt;
use std::sync::Arc;

use super::prompt::{ModelHook, Prompt};
use crate::budget::Budget;
use crate::engine::ctx::Ctx;
use crate::model::{Model, Settings, ToolChoice};
use crate::tool::{ToolPolicy, ToolSet};

type BuildContext = Arc<dyn Fn(&mut Prompt<'_>, &Ctx) + Send + Sync>;

/// A model with instructions, tools and limits. It holds no conversation, and a clone is cheap.
#[derive(Clone)]
pub struct Agent(pub(super) Arc<Config>);

#[derive(Clone)]
pub(super) struct Config {
    pub model: Model,
    pub instructions: String,
    pub settings: Settings,
    pub tools: ToolSet,
    /// `settings`, less any `tool_choice` among its extras.
    pub unforced_settings: Settings,
    pub tool_choice: Option<ToolChoice>,
    pub tool_policy: Option<Arc<ToolPolicy>>,
    pub context: Option<BuildContext>,
    pub hooks: Vec<Arc<dyn ModelHook>>,
    pub budgets: Vec<Budget>,
    pub soft_landing: bool,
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
            unforced_settings: Settings::default(),
            tool_choice: None,
            tool_policy: None,
            context: None,
            hooks: Vec::new(),
            budgets: Vec::new(),
            soft_landing: false,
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
        self.with(|agent| {
            (agent.unforced_settings, agent.settings) =
                (settings.clone().without_extra("tool_choice"), settings)
        })
    }

    /// Adds tools. If two have the same name, or one a name or schema that servers refuse, the agent's
    /// first model call fails before anything is sent, and says so.
    #[must_use]
    pub fn tools(self, tools: ToolSet) -> Self {
        self.with(|agent| {
            agent.tools = std::mem::take(&mut agent.tools).and(tools);
            let illegal = agent.tools.specs().iter().find_map(|spec| spec.check().err());
let clash = agent.tools.clash().map(|(first, second)| {
                let (name, first, second) = (first.name(), first.description(), second.description());
                format!("two tools are named `{name}`, described as {first:?} and {second:?}; rename one") });
agent.flaw = clash.or(illegal.map(|error| error.to_string()));
        })
    }

    /// Sets the guards, hooks and limits of its tool calls.
    #[must_use]
    pub fn tool_policy(self, policy: ToolPolicy) -> Self {
        self.with(|agent| agent.tool_policy = Some(Arc::new(policy)))
    }

    /// Sets which tool the model must call in the first round of each turn. Later rounds are free, so
    /// that it can answer. It beats a `tool_choice` among the settings' extras, which is treated alike.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.with(|agent| agent.tool_choice = Some(choice))
    }

    /// Replaces how each call's prompt is built. `build` is given the default: the instructions, the
    /// whole chat and every tool. For a history window, use `|prompt, _| prompt.keep_last(40)`.
    #[must_use]
    pub fn context(self, build: impl Fn(&mut Prompt<'_>, &Ctx) + Send + Sync + 'static) -> Self {
        self.with(|agent| agent.context = Some(Arc::new(build)))
    }

    /// Adds a hook on its model calls.
    #[must_use]
    pub fn hook(self, hook: impl ModelHook) -> Self {
        self.with(|agent| agent.hooks.push(Arc::new(hook)))
    }

    /// Adds a budget that it, and the agents that it calls as tools, count against.
    #[must_use]
    pub fn budget(self, budget: Budget) -> Self {
        self.with(|agent| agent.budgets.push(budget))
    }

    /// Makes a turn that runs out of rounds or tokens end with one more call, offered no tools, that
    /// asks for the best answer so far. [`Chat::was_cut_short`](super::Chat::was_cut_short) then says so.
    #[must_use]
    pub fn soft_landing(self) -> Self {
        self.with(|agent| agent.soft_landing = true)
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

//! An agent's settings.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::chat::Chat;
use super::context::with_recall;
use super::error::AgentError;
use super::prompt::{ModelHook, Prompt};
use crate::budget::Budget;
use crate::journal::ctx::Ctx;
use crate::model::{Message, Model, Settings, ToolChoice};
use crate::tool::{ToolPolicy, ToolSet};

/// The budget's name in an error about the limits of one turn. Only skills set such limits.
pub(super) const TURN_BUDGET: &str = "skill";

type BuildContext = Arc<dyn Fn(&mut Prompt<'_>, &Ctx) + Send + Sync>;
type Narrow = Arc<dyn Fn(&mut Config, &[Message]) + Send + Sync>;

/// A model with instructions, tools and limits.
///
/// Pass it as the port `agent` of [`ask`](struct@super::ask), [`react`](super::react) or another agent node;
/// the [module](super) has a whole example. An agent holds no conversation: that is in a [`Chat`]. So one
/// agent can serve many runs, and a clone is cheap.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Config>);

/// The settings of an [`Agent`], whose methods describe most of the fields.
#[derive(Clone)]
pub(crate) struct Config {
    pub model: Model,
    pub instructions: String,
    pub settings: Settings,
    pub tools: ToolSet,
    pub tool_choice: Option<ToolChoice>,
    pub tool_policy: Option<Arc<ToolPolicy>>,
    pub context: Option<BuildContext>,
    pub hooks: Vec<Arc<dyn ModelHook>>,
    pub budgets: Vec<Budget>,
    pub soft_landing: bool,
    pub compacts: bool,
    /// Whether the agent has a [`Team`](super::Team)'s tool for handing off.
    pub hands_off: bool,
    /// Whether the agent writes for another model, so that its text is not streamed as events.
    pub is_quiet: bool,
    /// What is wrong with the settings. It is reported on first use, so that building cannot fail.
    pub flaw: Option<String>,
    pub max_rounds: u32,
    pub max_repairs: u32,
    /// Changes these settings for the present turn, as the skills that are in force ask.
    pub narrow: Option<Narrow>,
    pub max_turn_tokens: Option<u64>,
    pub max_turn_calls: Option<u64>,
    /// A tool that `max_turn_calls` neither counts nor refuses.
    pub free_tool: Option<&'static str>,
    /// A reason for each skill that the agent was given but cannot offer.
    pub absent_skills: Arc<[String]>,
}

impl Agent {
    /// An agent with no instructions and no tools.
    pub fn new(model: impl Into<Model>) -> Self {
        Self(Arc::new(Config {
            model: model.into(),
            instructions: String::new(),
            settings: Settings::default(),
            tools: ToolSet::new(),
            tool_choice: None,
            tool_policy: None,
            context: None,
            hooks: Vec::new(),
            budgets: Vec::new(),
            soft_landing: false,
            compacts: true,
            hands_off: false,
            is_quiet: false,
            flaw: None,
            max_rounds: 25,
            max_repairs: 2,
            narrow: None,
            max_turn_tokens: None,
            max_turn_calls: None,
            free_tool: None,
            absent_skills: Arc::default(),
        }))
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// This agent with the tools that its sources give at present.
    pub(super) async fn with_current_tools(&self, cx: &Ctx) -> Result<Cow<'_, Self>, AgentError> {
        match self.0.tools.current(cx).await.map_err(AgentError::Tools)? {
            Cow::Borrowed(_) => Ok(Cow::Borrowed(self)),
            Cow::Owned(tools) => Ok(Cow::Owned(self.clone().with(|agent| {
                agent.flaw = agent.flaw.take().or_else(|| tools.flaw());
                agent.tools = tools;
            }))),
        }
    }

    /// This agent as it is in the chat's present turn: narrowed by skills, and with the tools that recall
    /// compacted messages.
    pub(super) fn for_turn(&self, chat: &Chat) -> Cow<'_, Self> {
        with_recall(self.narrowed(chat), chat)
    }

    /// This agent with the tools and limits that the skills in force leave it.
    pub(super) fn narrowed(&self, chat: &Chat) -> Cow<'_, Self> {
        match &self.0.narrow {
            Some(narrow) => Cow::Owned(self.clone().with(|agent| narrow(agent, chat.turn()))),
            None => Cow::Borrowed(self),
        }
    }

    pub(crate) fn without_skills(self) -> Self {
        self.with(|agent| agent.narrow = None)
    }

    /// Replaces the agent's model.
    #[must_use]
    pub fn model(self, model: impl Into<Model>) -> Self {
        self.with(|agent| agent.model = model.into())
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

    /// Adds tools. A mistake is reported by the agent's first model call, which fails before anything is
    /// sent: two tools with the same name, or a name or schema that servers refuse.
    #[must_use]
    pub fn tools(self, tools: ToolSet /* as from `tools![first, second]` */) -> Self {
        self.with(|agent| {
            agent.tools = std::mem::take(&mut agent.tools).and(tools);
            agent.flaw = agent.tools.flaw();
        })
    }

    /// Sets the guards, hooks and limits of the agent's tool calls.
    #[must_use]
    pub fn tool_policy(self, policy: ToolPolicy) -> Self {
        self.with(|agent| agent.tool_policy = Some(Arc::new(policy)))
    }

    /// Sets which tool the model must call in the first round of each turn. Later rounds are free, so that
    /// the model can answer. A `tool_choice` in the settings' extras that forces a call is treated the same
    /// way. The agent's first call fails if both are given, or if a call is forced and there are no tools.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.with(|agent| agent.tool_choice = Some(choice))
    }

    /// Replaces how each call's prompt is built. `build` is given the default: the instructions, the
    /// chat as compaction has left it, and every tool. It may be called more than once for one call.
    /// For a history window, use `|prompt, _| prompt.keep_last(40)`.
    #[must_use]
    pub fn context(self, build: impl Fn(&mut Prompt<'_>, &Ctx) + Send + Sync + 'static) -> Self {
        self.with(|agent| agent.context = Some(Arc::new(build)))
    }

    /// Turns compaction off, so that the model is always sent the whole chat. A call that does not fit the
    /// model's context window then fails.
    #[must_use]
    pub fn without_compaction(self) -> Self {
        self.with(|agent| agent.compacts = false)
    }

    /// Adds a hook that sees, and may change, each of the agent's model calls.
    #[must_use]
    pub fn hook(self, hook: impl ModelHook) -> Self {
        self.with(|agent| agent.hooks.push(Arc::new(hook)))
    }

    /// Adds a budget. The agent counts against it, and so do the agents that it calls as tools.
    #[must_use]
    pub fn budget(self, budget: Budget) -> Self {
        self.with(|agent| agent.budgets.push(budget))
    }

    /// Lets a turn that runs out of rounds or tokens end with an answer instead of an error. One more model
    /// call, with no tools, asks for the best answer so far.
    /// [`Chat::was_cut_short`](super::Chat::was_cut_short) tells you that this has happened.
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

impl Ctx {
    /// The agent whose model called the skill or the `journaled` tool that this context is in, if there is
    /// one.
    pub fn calling_agent(&self) -> Option<Agent> {
        self.inherited::<Agent>().as_deref().cloned()
    }
}

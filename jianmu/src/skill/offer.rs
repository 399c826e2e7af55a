//! Gives skills to an agent: what its model is told of them, and how they narrow its tools and limits.

use std::collections::HashSet;
use std::sync::Arc;

use super::tool_list::{ToolList, narrow};
use super::tools::{self, OPEN_SKILL};
use super::{Skill, SkillSet};
use crate::agent::Agent;
use crate::agent::config::Config;
use crate::model::Message;
#[cfg(unix)]
use crate::tool::builtin::Shell;
use crate::tool::{ToolSet, text_of};

const HOW_TO_OPEN: &str = "These skills hold instructions for special tasks. When one fits the task, first call `open_skill` with its name, then follow it.";

/// A set of skills, with the way in which an agent is told of them. A [`Catalog`](super::Catalog), a
/// [`SkillSet`] or a [`Skill`] converts into an offer in summary mode and with no scripts, so you need this
/// type only to change those settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct SkillOffer {
    pub(super) skills: SkillSet,
    /// Whether every skill's whole prompt goes into the instructions.
    pub(super) full: bool,
    /// Whether the host has chosen this one skill to run, so that the model does not choose.
    pub(super) is_chosen: bool,
    #[cfg(unix)]
    pub(super) shell: Option<Shell>,
}

impl SkillOffer {
    /// Makes an offer in summary mode: the model sees names and descriptions, and opens the skills that it
    /// needs with the tool `open_skill`. Only the prompts of skills marked `always` go into the instructions.
    pub fn new(skills: impl Into<SkillSet>) -> Self {
        Self {
            skills: skills.into(),
            full: false,
            is_chosen: false,
            #[cfg(unix)]
            shell: None,
        }
    }

    /// Puts every skill's whole prompt into the instructions.
    pub fn full(self) -> Self {
        Self { full: true, ..self }
    }

    /// Adds the tool `run_script`, which runs a skill's bundled scripts in `shell`, with that skill's
    /// folder readable. Unix only.
    #[cfg(unix)]
    pub fn scripts(self, shell: Shell) -> Self {
        Self { shell: Some(shell), ..self }
    }

    /// Whether the model may use `skill`, which is one of the offer's skills.
    pub(super) fn has(&self, skill: &Skill) -> bool {
        skill.is_available() && (self.is_chosen || !skill.is_manual_only())
    }

    /// A reason for each skill that was asked for but is not on offer.
    pub(super) fn absences(&self) -> Vec<String> {
        let manual = self.skills.iter().filter(|skill| skill.is_available() && !self.has(skill));
        let manual = manual
            .map(|skill| format!("`{}` is manual only, so give it a job of its own", skill.name()));
        self.skills.absences().into_iter().chain(manual).collect()
    }
}

impl<T: Into<SkillSet>> From<T> for SkillOffer {
    fn from(skills: T) -> Self {
        Self::new(skills)
    }
}

impl Agent {
    /// Gives the agent those of `skills` that are available, in place of any skills that it had. A tree skill
    /// becomes a tool. A skill that is [manual only](Skill::is_manual_only) is left out.
    ///
    /// A prompt skill is in force from when the model opens it to the end of that turn, and in full mode
    /// always. Its `tools`, `allowed-tools` and `constraints` then narrow the agent's, and never widen
    /// them. With several in force, whatever one of them allows is allowed.
    #[must_use]
    pub fn skills(self, skills: impl Into<SkillOffer>) -> Self {
        let prepared = PreparedOffer::new(&skills.into());
        self.with(|agent| {
            agent.narrow = Some(Arc::new(move |agent, turn| prepared.apply(agent, turn)))
        })
    }
}

/// The instructions and tools of a [`SkillOffer`], computed once for all of an agent's turns.
struct PreparedOffer {
    prompts: SkillSet,
    full: bool,
    instructions: String,
    /// The tools that the model gets whichever skills are in force: `open_skill` and the tree skills.
    tools: ToolSet,
    scripts: ToolSet,
    absences: Arc<[String]>,
}

impl PreparedOffer {
    fn new(offer: &SkillOffer) -> Self {
        let skills: SkillSet =
            offer.skills.iter().filter(|skill| offer.has(skill)).cloned().collect();
        let prompts = skills.prompt_skills();
        let is_inlined = |skill: &Skill| offer.full || skill.is_always();
        let (inlined, closed): (Vec<_>, Vec<_>) = prompts.iter().cloned().partition(is_inlined);
        let needs_opening =
            !closed.is_empty() || inlined.iter().any(|skill| !skill.files().is_empty());
        let summary = (!closed.is_empty())
            .then(|| format!("{HOW_TO_OPEN}\n{}", SkillSet::from_iter(closed).summary()));
        let parts = [SkillSet::from_iter(inlined).inlined()].into_iter().chain(summary);
        let open = if needs_opening { tools::open_skill(&prompts) } else { ToolSet::new() };
        Self {
            instructions: parts
                .filter(|part| !part.is_empty())
                .map(|part| format!("\n\n{part}"))
                .collect(),
            tools: open.and(tools::trees(&skills.tree_skills())),
            scripts: tools::scripts(&prompts, offer),
            absences: offer.absences().into(),
            full: offer.full,
            prompts,
        }
    }

    /// The prompt skills whose limits apply: those that the model has opened in this turn, or all in full
    /// mode.
    fn in_force(&self, turn: &[Message]) -> Vec<&Skill> {
        if self.full {
            return self.prompts.iter().collect();
        }
        let calls = turn.iter().flat_map(Message::tool_calls);
        let opened = calls.filter(|call| call.name().trim().eq_ignore_ascii_case(OPEN_SKILL));
        opened
            .filter_map(|call| self.prompts.get(&text_of(call.arguments().get("name")?)))
            .collect()
    }

    /// Changes the agent's settings for one turn, whose messages so far are `turn`.
    fn apply(&self, agent: &mut Config, turn: &[Message]) {
        let skills = self.in_force(turn);
        let own = std::mem::take(&mut agent.tools).and(self.scripts.clone());
        let lists = Vec::from_iter(skills.iter().map(|skill| ToolList::of(skill, &own)));
        let kept = own.iter().filter_map(|tool| narrow(tool, &lists));
        // The agent's own tool wins over a skill's tool of the same name, even if the narrowing has removed
        // it.
        let mut seen: HashSet<_> =
            own.specs().iter().map(|spec| spec.name().to_lowercase()).collect();
        let linked =
            skills.iter().copied().chain(self.prompts.iter().filter(|skill| skill.is_always()));
        let linked = linked.flat_map(|skill| skill.0.links.tools.iter());
        let linked = linked.filter(|tool| seen.insert(tool.spec().name().to_lowercase()));
        agent.tools = kept
            .chain(linked.cloned())
            .fold(ToolSet::new(), ToolSet::with_shared)
            .and(self.tools.clone());
        agent.flaw = agent.flaw.take().or_else(|| agent.tools.flaw());

        agent.instructions.push_str(&self.instructions);
        let rounds = loosest(&skills, |skill| skill.constraints().max_rounds());
        agent.max_rounds = agent.max_rounds.min(rounds.unwrap_or(u32::MAX));
        agent.max_turn_tokens = loosest(&skills, |skill| skill.constraints().max_tokens());
        agent.max_turn_calls = loosest(&skills, |skill| skill.constraints().max_tool_calls());
        agent.free_tool = Some(OPEN_SKILL);
        agent.absent_skills = self.absences.clone();
    }
}

/// The highest value that `skills` give for a limit, or `None` if any of them sets no such limit.
pub(super) fn loosest<T: Ord>(skills: &[&Skill], limit: impl Fn(&Skill) -> Option<T>) -> Option<T> {
    skills.iter().map(|skill| limit(skill)).collect::<Option<Vec<_>>>()?.into_iter().max()
}

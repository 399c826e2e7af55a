//! A loaded skill.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Map, Value};

use super::link::{Links, link};
use super::requirements::ProgramLookup;
use super::{Constraints, Registry, Requirements, SkillError, Warning, discover, load};

/// Where a skill came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// One of a catalog's folders.
    Workspace,
    /// This crate, or the folder that replaces its skills.
    Builtin,
    /// A path that was given for this skill alone.
    File,
}

/// What a skill is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Execution {
    /// Instructions for a model: `execution: prompt`, the default.
    Prompt,
    /// A behaviour tree: `execution: bt`.
    Tree,
}

/// Who starts a tree skill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Orchestration {
    /// The model, when it sees fit: `orchestration: react`, the default.
    React,
    /// The host, without asking a model: `orchestration: direct`.
    Direct,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Workspace => "workspace",
            Self::Builtin => "builtin",
            Self::File => "file",
        })
    }
}

impl fmt::Display for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Prompt => "prompt",
            Self::Tree => "bt",
        })
    }
}

impl fmt::Display for Orchestration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::React => "react",
            Self::Direct => "direct",
        })
    }
}

/// A loaded SKILL.md: what the file says, and whether the skill can run on this machine. It is cheap to
/// clone.
///
/// Get one from [`Skill::load`] or from a [`Catalog`](super::Catalog). Give it to
/// [`Agent::skills`](crate::agent::Agent::skills), or run it as a node with a [`SkillJob`](super::SkillJob).
#[derive(Clone, Debug)]
pub struct Skill(pub(super) Arc<Definition>);

/// The contents of a [`Skill`], whose methods describe most of the fields.
#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) prompt: String,
    pub(super) text: String,
    pub(super) path: Option<PathBuf>,
    pub(super) modified: Option<SystemTime>,
    pub(super) source: Source,
    pub(super) always: bool,
    pub(super) manual_only: bool,
    pub(super) push_to_chat: bool,
    pub(super) role: Option<String>,
    pub(super) execution: Execution,
    pub(super) orchestration: Orchestration,
    pub(super) tree_file: Option<String>,
    pub(super) tools: Vec<String>,
    pub(super) allowed_tools: Vec<String>,
    pub(super) tools_entry: Vec<String>,
    pub(super) inputs: Option<Value>,
    pub(super) outputs: Option<Value>,
    pub(super) constraints: Constraints,
    pub(super) requirements: Requirements,
    pub(super) metadata: Map<String, Value>,
    pub(super) warnings: Vec<Warning>,
    /// Each reason why the skill cannot run. It is empty if the skill is available.
    pub(super) missing: Vec<String>,
    pub(super) links: Links,
}

impl Skill {
    /// Reads a SKILL.md, given its path or its folder's. A leading `~` is the home folder.
    ///
    /// A skill that needs a [`Registry`] is unavailable; load it through a [`Catalog`](super::Catalog).
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is over a limit, is not valid text, does not close its front matter, or
    /// has a wrong `execution` or `orchestration`. Smaller mistakes become [`warnings`](Self::warnings).
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SkillError> {
        let skill =
            load::file(discover::one(path.as_ref())?, Source::File, &mut ProgramLookup::default())?;
        Ok(link(skill, &Registry::new()))
    }

    /// The skill's `name`, or else the name of its folder. It can be any text, so never build a path from it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the skill is for. May be empty.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The text after the front matter, trimmed.
    pub fn prompt(&self) -> &str {
        &self.0.prompt
    }

    /// The whole file as it was when it was loaded, with its front matter and its own line ends.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The absolute path of the file. A skill that is compiled into this crate has none.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The folder of [`path`](Self::path).
    pub fn folder(&self) -> Option<&Path> {
        self.path()?.parent()
    }

    /// Where the skill came from.
    pub fn source(&self) -> Source {
        self.0.source
    }

    /// Lists the other files in the skill's folder, sorted and relative to it.
    ///
    /// It looks at 1,000 entries, the shallowest first. It leaves out hidden files, `node_modules`,
    /// `__pycache__`, links to folders and links that lead out.
    pub fn files(&self) -> Vec<PathBuf> {
        self.path().map(discover::bundled).unwrap_or_default()
    }

    /// Whether the prompt belongs in every conversation, without being asked for.
    pub fn is_always(&self) -> bool {
        self.0.always
    }

    /// Whether it has `disable-model-invocation: true`. No model is told of such a skill or can start it;
    /// the host runs it, as a [`SkillJob`](super::SkillJob) of that skill alone.
    pub fn is_manual_only(&self) -> bool {
        self.0.manual_only
    }

    /// Whether the skill's answer is added to the chat.
    pub fn pushes_to_chat(&self) -> bool {
        self.0.push_to_chat
    }

    /// The swarm role that the skill is meant for, from its `role` key. A skill with no role is for every role.
    pub fn role(&self) -> Option<&str> {
        self.0.role.as_deref()
    }

    /// Whether this is a prompt or a tree.
    pub fn execution(&self) -> Execution {
        self.0.execution
    }

    /// Who starts the tree.
    pub fn orchestration(&self) -> Orchestration {
        self.0.orchestration
    }

    /// The names under `tools`. They may be those of another product's tools.
    pub fn tools(&self) -> &[String] {
        &self.0.tools
    }

    /// The names and patterns under `allowed-tools`.
    pub fn allowed_tools(&self) -> &[String] {
        &self.0.allowed_tools
    }

    /// The names under `tools_entry`: tools that the host must register.
    pub fn tools_entry(&self) -> &[String] {
        &self.0.tools_entry
    }

    /// The inputs, as a JSON Schema with `type`, `properties` and `required`.
    pub fn inputs(&self) -> Option<&Value> {
        self.0.inputs.as_ref()
    }

    /// The outputs, in the same form as [`inputs`](Self::inputs).
    pub fn outputs(&self) -> Option<&Value> {
        self.0.outputs.as_ref()
    }

    /// The limits that the skill puts on its run.
    pub fn constraints(&self) -> &Constraints {
        &self.0.constraints
    }

    /// What the skill needs from the machine.
    pub fn requirements(&self) -> &Requirements {
        &self.0.requirements
    }

    /// The whole front matter, unknown keys included.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.0.metadata
    }

    /// The mistakes in the file that the loader worked around, in the order of their lines.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    /// Whether nothing was [`missing`](Self::missing) when the skill was loaded.
    pub fn is_available(&self) -> bool {
        self.0.missing.is_empty()
    }

    /// Why the skill is unavailable, such as `CLI: gh, ENV: TOKEN, OS: requires darwin`. Each
    /// mistake in a tree has a line of its own.
    pub fn missing(&self) -> Option<String> {
        (!self.is_available()).then(|| self.0.missing.join(", "))
    }

    /// The skill's name and why it is unavailable, for a message.
    pub(super) fn why_unavailable(&self) -> String {
        format!("`{}`: {}", self.name(), self.missing().unwrap_or_default())
    }

    /// Adds a warning about the file as a whole.
    pub(super) fn warn(&mut self, message: impl Into<String>) {
        let warning = Warning::new(self.location(), 1, message);
        Arc::make_mut(&mut self.0).warnings.insert(0, warning);
    }

    /// The `tree` key, as written.
    pub(crate) fn tree_file(&self) -> Option<&str> {
        self.0.tree_file.as_deref()
    }

    /// The file, as messages name it.
    pub(super) fn location(&self) -> &Path {
        self.path().unwrap_or(Path::new(load::BUILT_IN))
    }
}

/// The form in which names are compared: trimmed, and in lower case.
pub(super) fn name_key(name: &str) -> String {
    name.trim().to_lowercase()
}

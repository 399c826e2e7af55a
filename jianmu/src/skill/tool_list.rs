//! Which tools a skill's `tools` and `allowed-tools` leave.

use std::sync::Arc;

use super::Skill;
use super::front_matter::field;
use super::patterns::PatternedTool;
use super::restrictions::ALLOWED_TOOLS;
use super::tools::RUN_SCRIPT;
use crate::tool::{Tool, ToolSet};

/// The tools that come with jianmu, each with other products' names for it.
const BUILT_IN: [(&str, &[&str]); 14] = [
    ("read_file", &["read"]),
    ("write_file", &["write", "edit"]),
    ("edit_file", &["write", "edit", "multiedit"]),
    ("list_files", &["glob", "ls"]),
    ("search_files", &["grep"]),
    ("shell", &["bash"]),
    (RUN_SCRIPT, &["bash"]),
    ("calculator", &[]),
    ("list_resources", &["listmcpresourcestool"]),
    ("read_resource", &["readmcpresourcetool"]),
    ("spawn_agent", &[]),
    ("send_message", &[]),
    ("list_agents", &[]),
    ("wait_for_message", &[]),
];

/// What one skill's lists allow.
pub(super) struct ToolList<'s> {
    entries: Vec<ListEntry<'s>>,
    unlisted: Unlisted,
}

/// Which tools are kept though no entry names them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unlisted {
    /// The skill has no list, or its `tools` holds something else, such as the products that it was written for.
    All,
    /// The skill has `allowed-tools`. A portable skill cannot know of the host's own tools, so those stay.
    HostsOwn,
    /// The skill has `tools`, or an empty `allowed-tools`.
    None,
}

/// One entry of a list, such as `Read` or `Bash(gh:*)`.
struct ListEntry<'s> {
    name: &'s str,
    /// What is in the parentheses, unless that allows every call.
    pattern: Option<&'s str>,
}

impl<'s> ToolList<'s> {
    /// The lists of `skill`, for an agent or a registry that has `tools`.
    pub fn of(skill: &'s Skill, tools: &ToolSet) -> Self {
        let mut entries = Vec::from_iter(skill.tools().iter().map(|it| ListEntry::parse(it)));
        let known = || tools.specs().iter().map(|spec| spec.name()).chain(BUILT_IN.map(|it| it.0));
        let lists_tools = entries
            .iter()
            .any(|entry| entry.name.starts_with("mcp__") || known().any(|tool| entry.names(tool)));
        let allowed = field(skill.metadata(), ALLOWED_TOOLS).and_then(|list| list.as_array());
        let unlisted = if lists_tools || allowed.is_some_and(Vec::is_empty) {
            Unlisted::None
        } else if skill.allowed_tools().is_empty() {
            Unlisted::All
        } else {
            Unlisted::HostsOwn
        };
        entries.extend(skill.allowed_tools().iter().map(|it| ListEntry::parse(it)));
        Self { entries, unlisted }
    }

    /// The same, for the tools that the skill's own tree may call. A tree is written for its host, so a list that
    /// names one of the host's tools is exact.
    pub fn of_tree(skill: &'s Skill, tools: &ToolSet) -> Self {
        let mut list = Self::of(skill, tools);
        let is_listed = |tool: &str| list.entries.iter().any(|entry| entry.names(tool));
        if tools.specs().iter().any(|spec| is_listed(spec.name())) {
            list.unlisted = Unlisted::None;
        }
        list.entries.extend(skill.tools_entry().iter().map(|it| ListEntry::parse(it)));
        list
    }

    fn keeps_unlisted(&self, tool: &str) -> bool {
        match self.unlisted {
            Unlisted::All => true,
            Unlisted::HostsOwn => is_hosts_own(tool),
            Unlisted::None => false,
        }
    }
}

/// What `lists` leave of `tool`: all of it, only the calls that fit some patterns, or nothing. Whatever one of the
/// lists allows is allowed.
pub(super) fn narrow(tool: &Arc<dyn Tool>, lists: &[ToolList<'_>]) -> Option<Arc<dyn Tool>> {
    let name = tool.spec().name();
    if lists.is_empty() || lists.iter().any(|list| list.keeps_unlisted(name)) {
        return Some(tool.clone());
    }
    let mut patterns = Vec::new();
    for entry in lists.iter().flat_map(|list| &list.entries).filter(|entry| entry.names(name)) {
        let Some(pattern) = entry.pattern else { return Some(tool.clone()) };
        // Some skills write `Bash(git add:*, git commit:*)` for two entries.
        if pattern.split(',').all(|part| part.trim_end().ends_with('*')) {
            patterns.extend(pattern.split(',').map(|part| part.trim().to_owned()));
        } else {
            patterns.push(pattern.to_owned());
        }
    }
    if patterns.is_empty() {
        return None;
    }
    Some(Arc::new(PatternedTool { tool: tool.clone(), patterns }))
}

impl<'s> ListEntry<'s> {
    fn parse(entry: &'s str) -> Self {
        let Some((name, rest)) = entry.split_once('(') else {
            return Self { name: entry.trim(), pattern: None };
        };
        let pattern = rest.strip_suffix(')').unwrap_or(rest).trim();
        Self { name: name.trim(), pattern: Some(pattern).filter(|it| !matches!(*it, "" | "*")) }
    }

    /// Whether the entry is about the tool of this name.
    fn names(&self, tool: &str) -> bool {
        let is_name = |name: &&str| name.eq_ignore_ascii_case(self.name);
        let built_in = BUILT_IN.iter().find(|(name, _)| name.eq_ignore_ascii_case(tool));
        is_name(&tool)
            || built_in.is_some_and(|(_, aliases)| aliases.iter().any(is_name))
            || self.name.strip_prefix("mcp__").is_some_and(|pattern| is_named_by(tool, pattern))
    }
}

/// It goes by the name, so that a wrapper around a built-in or an MCP tool counts as that tool.
fn is_hosts_own(tool: &str) -> bool {
    // An MCP tool is `server__tool`, unless the name was too long and has been cut to the limit.
    let is_mcp = tool.contains("__") || tool.len() >= crate::model::spec::MAX_NAME_LENGTH;
    !is_mcp && !BUILT_IN.iter().any(|(name, _)| name.eq_ignore_ascii_case(tool))
}

/// Whether `pattern`, such as `server`, `server__*` or `server__tool`, names this MCP tool.
fn is_named_by(tool: &str, pattern: &str) -> bool {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "-*".contains(c) { c } else { '_' };
    let pattern = String::from_iter(pattern.chars().map(legal)).to_ascii_lowercase();
    let tool = tool.to_ascii_lowercase();
    match pattern.strip_suffix('*') {
        Some(start) => tool.contains("__") && tool.starts_with(start),
        None => tool == pattern || tool.starts_with(&format!("{pattern}__")),
    }
}

//! Links a skill to the host's code: to its tree, and to the tools that it names.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::program::{CHAT, Program, RESULT};
use super::tool_list::{ToolList, narrow};
use super::tree::ast::{Call, Key, NodeKind, PortSource, YamlNode};
use super::tree::check::{Contract, check};
use super::tree::leaf::Registered;
use super::tree::mistake::Mistake;
use super::tree::{build, calls, given, parse};
use super::{Execution, Registry, Skill, discover, load, values};
use crate::tool::ToolSet;
use crate::tool::binding::Binding;

/// The tools and the tree that a skill has been given from the registry.
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    pub tools: ToolSet,
    pub tree: Option<Program>,
    /// The `#[bind]` values of the tools that the tree may call.
    pub binding: Binding,
}

/// Looks up the skill's tools and tree. If one is missing, or the tree fails its checks, the skill becomes
/// unavailable.
pub(super) fn link(mut skill: Skill, registry: &Registry) -> Skill {
    if skill.execution() == Execution::Prompt && skill.tools_entry().is_empty() {
        return skill;
    }
    let mut links = Links::default();
    let mut reasons = Vec::new();
    for name in skill.tools_entry().iter().filter(|name| !load::is_python(name)) {
        match registry.tools.shared(name) {
            Some(tool) => links.tools = links.tools.with_shared(tool.clone()),
            None => reasons.push(format!("Tool: {name} is not registered")),
        }
    }
    if skill.execution() == Execution::Tree {
        links.binding = Binding::of_all(&registry.tools);
        match program(&mut skill, registry) {
            Ok(program) => links.tree = Some(program),
            Err(mistakes) => reasons.push(mistakes.join("\n")),
        }
    }
    let definition = Arc::make_mut(&mut skill.0);
    definition.links = links;
    definition.missing.extend(reasons);
    skill
}

/// Finds the skill's tree: a registered tree, or else a registered subtree, or else its `tree.yaml`.
fn program(skill: &mut Skill, registry: &Registry) -> Result<Program, Vec<String>> {
    if let Some((program, keys)) = registry.compiled_tree(skill.name()) {
        let unknown_keys = keys.unknown_keys(skill);
        if keys.is_complete && !unknown_keys.is_empty() {
            return Err(unknown_keys);
        }
        for warning in unknown_keys {
            skill.warn(warning);
        }
        return Ok(program.clone());
    }
    if let Some(subtree) = registry.subtree(skill.name()) {
        let explain = |mistake: Mistake| {
            format!("Tree: its ports are the skill's inputs: {}", mistake.message)
        };
        // The skill's outputs are fields of the subtree's result, which the checks cannot see.
        return check_tree(call_of(subtree, skill), skill, None, registry)
            .map_err(|mistakes| mistakes.into_iter().map(explain).collect());
    }
    let path = tree_file(skill).map_err(|why| vec![why])?;
    let (text, _) = load::read(&path).map_err(|error| vec![format!("Tree: {error}")])?;
    let explain = |Mistake { line, message }| format!("Tree: {}:{line}: {message}", path.display());
    parse::parse(&text, &Vec::from_iter(registry.nodes.keys().map(String::as_str)))
        .and_then(|root| check_tree(root, skill, skill.outputs(), registry))
        .map_err(|mistakes| mistakes.into_iter().map(explain).collect())
}

/// Checks the tree `root` against the skill's inputs, outputs and tools, and makes it runnable.
fn check_tree(
    root: YamlNode,
    skill: &Skill,
    outputs: Option<&Value>,
    registry: &Registry,
) -> Result<Program, Vec<Mistake>> {
    let (mut given, optional) = values::fields(&values::inputs(skill));
    given.push(CHAT.to_owned());
    let (required, offered) = outputs.map(values::fields).unwrap_or_default();
    let signatures =
        registry.nodes.iter().map(|(name, node)| (name.clone(), node.signature.as_ref().clone()));
    let mut mistakes = check(
        &root,
        &Contract {
            nodes: &BTreeMap::from_iter(signatures),
            given: &given,
            optional: &optional,
            required: &required,
            offered: &offered,
        },
    );
    let lists = [ToolList::of_tree(skill, &registry.tools)];
    let mut nodes = registry.nodes.clone();
    let mut allowed = Vec::new();
    for (name, node) in nodes.iter_mut().filter(|(_, node)| node.is_tool) {
        let tool = registry.tools.iter().find(|tool| tool.spec().name() == name);
        if let Some(narrowed) = tool.and_then(|tool| narrow(tool, &lists)) {
            *node = given::tool(narrowed);
            allowed.push(name.clone());
        }
    }
    mistakes.extend(calls::check(&root, &nodes, &allowed));
    mistakes.sort_by_key(|mistake| mistake.line);
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    Ok(Program::new(move || build::build(&root, &nodes)))
}

/// A call of `subtree`, with each port on the input of its name.
fn call_of(subtree: &Registered, skill: &Skill) -> YamlNode {
    let inputs = values::inputs(skill);
    let is_input =
        |name: &str| name == CHAT || inputs["properties"].get(name).is_some_and(Value::is_object);
    let ports =
        subtree.signature.ports.iter().filter(|port| !port.meta.optional || is_input(&port.name));
    let ports =
        ports.map(|port| (port.name.clone(), PortSource::Key(Key(vec![port.name.clone()]))));
    let to = Some(Key(vec![RESULT.to_owned()]));
    let ports = Vec::from_iter(ports);
    let call =
        Call { name: subtree.name.clone(), port_lines: vec![1; ports.len()], ports, to, line: 1 };
    YamlNode::new(NodeKind::Call(call), 1)
}

/// The file that `tree` names, or else `tree.yaml` or `tree.yml`, in any letter case.
fn tree_file(skill: &Skill) -> Result<PathBuf, String> {
    let (location, name) = (skill.location().display(), skill.name());
    let folder = skill.folder().ok_or_else(|| format!("Tree: none is registered as `{name}`"))?;
    let python = |file: &str| {
        format!(
            "Python: {file} cannot be loaded; write a tree.yaml, or register a tree as `{name}`"
        )
    };
    let missing = |path: &Path| {
        format!(
            "Tree: {location} needs {}, or a tree that is registered as `{name}`",
            path.display()
        )
    };
    if let Some(file) = skill.tree_file() {
        let is_inside = Path::new(file)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        return match folder.join(file) {
            _ if load::is_python(file) => Err(python(file)),
            _ if !is_inside => Err(format!("Tree: {file} is outside the skill's folder")),
            path if path.exists() => Ok(path),
            path => Err(missing(&path)),
        };
    }
    let files = skill.files();
    let is_python = |file: &PathBuf| file.as_os_str().eq_ignore_ascii_case("tree.py");
    match Vec::from_iter(files.iter().filter(|file| discover::is_tree_file(file.as_os_str())))[..] {
        [file] => Ok(folder.join(file)),
        [] if files.iter().any(is_python) => Err(python("tree.py")),
        [] => Err(missing(&folder.join("tree.yaml"))),
        [first, second, ..] => Err(format!(
            "Tree: both {} and {} exist; name one under `tree`",
            first.display(),
            second.display()
        )),
    }
}

//! The tools through which a model opens skills, and runs their scripts and trees.

use std::collections::HashSet;
use std::path::Path;

use async_trait::async_trait;
use jianmu_macros::{tool, tools};
use serde_json::{Value, json};

use super::{Skill, SkillOffer, SkillSet, program, values};
use crate::agent::{Agent, Chat};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::arguments::check_by_schema;
use crate::tool::binding::Binding;
use crate::tool::builtin::Files;
use crate::tool::text_of;
use crate::tool::{Tool, ToolSet};

pub(super) const OPEN_SKILL: &str = "open_skill";
pub(super) const RUN_SCRIPT: &str = "run_script";

/// A tool's name may have 64 characters. This leaves room for a number that tells two names apart.
const MAX_NAME_CHARS: usize = 56;
const MAX_LISTED: usize = 100;

/// Joins the first [`MAX_LISTED`] names with commas.
fn listed(mut names: impl Iterator<Item = impl ToString>) -> String {
    let first = Vec::from_iter(names.by_ref().take(MAX_LISTED).map(|name| name.to_string()));
    first.join(", ") + if names.next().is_some() { ", and more" } else { "" }
}

fn find<'s>(skills: &'s SkillSet, name: &str) -> Result<&'s Skill, String> {
    skills.get(name).ok_or_else(|| {
        let names = listed(skills.iter().map(Skill::name));
        format!("there is no skill named `{name}`; the skills are: {names}")
    })
}

async fn call(tools: &ToolSet, name: &str, arguments: Value, cx: &Ctx) -> Result<String, BoxError> {
    tools.get(name).ok_or("the tool is missing")?.call(&arguments, cx).await
}

/// Gives a skill's instructions, or one of its files.
#[tool(name = "open_skill", read_only)]
async fn open(
    /// The skill's name.
    name: &str,
    /// A file that the instructions mention. Leave it out to get the instructions.
    file: Option<&str>,
    /// The byte of the file to start at, to read on after a cut.
    offset: Option<u64>,
    #[bind] skills: &SkillSet,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let skill = find(skills, name)?;
    if let Some(file) = file.filter(|file| !file.trim().is_empty()) {
        let folder = skill.folder().ok_or("this skill has no files")?;
        let arguments = json!({ "path": file, "offset": offset });
        // The read comes first, since it refuses a path that leads out of the folder.
        let text = call(&Files::new(folder).tools()?, "read_file", arguments, cx).await?;
        if Skill::load(folder.join(file)).is_ok_and(|inner| inner.is_manual_only()) {
            return Err(format!("`{file}` is a skill that only the host may start").into());
        }
        return Ok(text);
    }
    let files = listed(skill.files().iter().map(|file| file.display()));
    if files.is_empty() {
        return Ok(skill.prompt().to_owned());
    }
    Ok(format!("{}\n\nThis skill's files, for `file`: {}", skill.prompt(), files))
}

pub(super) fn open_skill(skills: &SkillSet) -> ToolSet {
    tools![open(skills = skills.clone())]
}

/// Runs a script that comes with a skill, in the working folder.
#[cfg(unix)]
#[tool]
async fn run_script(
    /// The skill's name.
    name: &str,
    /// The script's path inside the skill, such as `scripts/convert.py`.
    script: &str,
    /// Its arguments.
    arguments: Option<Vec<String>>,
    #[bind] skills: &SkillSet,
    #[bind] shell: &crate::tool::builtin::Shell,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let folder = find(skills, name)?.folder().ok_or("this skill has no files")?.canonicalize()?;
    let path = folder
        .join(script)
        .canonicalize()
        .ok()
        .filter(|path| path.starts_with(&folder) && path.is_file());
    let path = path.ok_or_else(|| format!("`{script}` is not a file of the skill `{name}`"))?;
    let interpreter = interpreter_of(&path);
    let path = path.to_str().ok_or("the script's path is not UTF-8")?;
    let words =
        interpreter.into_iter().chain([path]).chain(arguments.iter().flatten().map(String::as_str));
    let quoted = Vec::from_iter(words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))));
    call(
        &shell.clone().readable(folder).tools()?,
        "shell",
        json!({ "command": quoted.join(" ") }),
        cx,
    )
    .await
}

/// The program that runs `script`. Archives and checkouts often lose the bit that makes a script executable.
pub(super) fn interpreter_of(script: &Path) -> Option<&'static str> {
    match script.extension()?.to_str()? {
        "py" => Some("python3"),
        "sh" | "bash" => Some("bash"),
        "js" | "mjs" | "cjs" => Some("node"),
        _ => None,
    }
}

/// The tool `run_script`, if the offer has a shell.
pub(super) fn scripts(skills: &SkillSet, offer: &SkillOffer) -> ToolSet {
    #[cfg(unix)]
    if let Some(shell) = &offer.shell {
        return tools![run_script(skills = skills.clone(), shell = shell.clone())];
    }
    let _ = (skills, offer);
    ToolSet::new()
}

/// Makes a tool of each tree skill. A skill's name can be any text, so it is reduced to what a tool's name
/// allows.
pub(super) fn trees(skills: &SkillSet) -> ToolSet {
    let mut taken = HashSet::new();
    skills.iter().fold(ToolSet::new(), |tools, skill| {
        let letters = format!("skill_{}", skill.name()).to_ascii_lowercase();
        let stem: String = letters
            .chars()
            .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' })
            .take(MAX_NAME_CHARS)
            .collect();
        let mut names =
            [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        let description = format!("{}\n\n{}", skill.description(), skill.prompt());
        let mut inputs = values::inputs(skill).into_owned();
        // The tree is given only the inputs that are named, so the tool must take no others.
        if let Some(keywords) = inputs.as_object_mut() {
            for keyword in ["additionalProperties", "unevaluatedProperties", "patternProperties"] {
                keywords.shift_remove(keyword);
            }
        }
        let spec = ToolSpec::new(name, description.trim(), inputs);
        tools.with(TreeTool { spec, skill: skill.clone() })
    })
}

/// A tree skill, as a tool that a model can call.
struct TreeTool {
    spec: ToolSpec,
    skill: Skill,
}

#[async_trait]
impl Tool for TreeTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        let caller = cx.inherited::<Agent>();
        let result = program::run(
            &self.skill,
            arguments,
            self.skill.outputs(),
            &Chat::new(),
            caller.as_deref(),
            cx,
        )
        .await?;
        Ok(if result.is_null() { "ok".into() } else { text_of(&result) })
    }

    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        check_by_schema(self.spec.parameters(), arguments)?;
        match (&self.skill.0.links.tree, arguments.as_object()) {
            (Some(program), Some(inputs)) => Ok((program.check_inputs)(inputs)?),
            _ => Ok(()),
        }
    }

    fn is_journaled(&self) -> bool {
        true
    }

    fn __binding(&self) -> Binding {
        self.skill.0.links.binding
    }
}

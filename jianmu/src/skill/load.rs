//! Reads a SKILL.md into a [`Skill`].

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Map, Value};

use super::definition::Definition;
use super::front_matter::{FrontMatter, boolean, field, misspelt};
use super::requirements::ProgramLookup;
use super::restrictions::{self, is_restriction};
use super::{
    Constraints, Execution, Orchestration, Requirements, Skill, SkillError, Source, Warning, schema,
};
use crate::text::{DecodeError, decode};

/// What messages show in place of a path, for a skill that has no file.
pub(super) const BUILT_IN: &str = "<built-in>";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit that the Agent Skills format sets.
const MAX_DESCRIPTION_CHARS: usize = 1024;
/// The top-level keys that jianmu reads.
const KEYS: &str = "name description always push_to_chat role execution orchestration tree tools \
    allowed-tools tools_entry inputs outputs required constraints metadata requires os \
    disable-model-invocation";

pub(super) fn file(
    path: PathBuf,
    source: Source,
    programs: &mut ProgramLookup,
) -> Result<Skill, SkillError> {
    let (text, modified) = read(&path)?;
    parse(&text, Some(path), modified, source, programs)
}

/// Warns if a prompt skill's folder has a `tree.yaml`, since only a tree skill runs that file.
pub(super) fn beside_tree(mut skill: Skill) -> Skill {
    if skill.execution() == Execution::Prompt {
        skill.warn("the folder has a tree.yaml, which is not run without `execution: bt`");
    }
    skill
}

/// Reads a regular text file of limited size, and gives its modification time too.
pub(super) fn read(path: &Path) -> Result<(String, Option<SystemTime>), SkillError> {
    let failed = |source| SkillError::io(path, source);
    let too_large = || SkillError::refused(path, "the file is over the limit of 1 MiB");
    let metadata = fs::metadata(path).map_err(failed)?;
    if !metadata.is_file() {
        return Err(SkillError::refused(path, "not a regular file"));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    open(path).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let text = decode(&bytes).map_err(|error| match error {
        DecodeError::Utf8 { line } => {
            SkillError::invalid(path, line, "not UTF-8; save the file as UTF-8")
        }
        other => SkillError::refused(path, other.to_string()),
    })?;
    Ok((text, metadata.modified().ok()))
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // The file may have become a FIFO since it was checked.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits() as i32,
    );
    options.read(true).open(path)
}

pub(super) fn parse(
    text: &str,
    path: Option<PathBuf>,
    modified: Option<SystemTime>,
    source: Source,
    programs: &mut ProgramLookup,
) -> Result<Skill, SkillError> {
    let raw = text.to_owned();
    let mut text = Cow::from(text);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let shown = path.as_deref().unwrap_or(Path::new(BUILT_IN));
    let (mut front, body) = FrontMatter::split(shown, &text)?;
    let (name, description) = name_and_description(&mut front, shown);
    let (execution, orchestration) = modes(&mut front, shown)?;

    for misspelling in misspelt(&front.values, &Vec::from_iter(KEYS.split(' '))) {
        if is_restriction(misspelling.meant) {
            front.lose_limit(&misspelling.key, misspelling.message());
        } else {
            front.warn(&misspelling.key, misspelling.message());
        }
    }
    restrictions::find_lost(&mut front, &text);

    // Each product keeps its settings in `metadata`, or under its own name there.
    let metadata = metadata(&mut front);
    let vendors = metadata.values().filter_map(Value::as_object);
    let scopes: Vec<_> = [&metadata].into_iter().chain(vendors).collect();
    let requirements = Requirements::read(&mut front, &scopes);
    let always = front.flag("always");
    let always = always.or_else(|| scopes.iter().find_map(|s| boolean(field(s, "always")?)));

    let tools_entry = front.names("tools_entry");
    let mut missing = requirements.missing(programs);
    let python = tools_entry.iter().filter(|entry| is_python(entry));
    missing.extend(python.map(|entry| format!("Python: {entry} cannot be loaded")));

    let mut definition = Definition {
        name,
        description,
        prompt: body.trim().to_owned(),
        text: raw,
        modified,
        source,
        always: always.unwrap_or(false),
        manual_only: restrictions::is_manual_only(&mut front),
        push_to_chat: front.flag("push_to_chat").unwrap_or(false),
        role: front.text("role"),
        execution,
        orchestration,
        tree_file: front.text("tree"),
        tools: front.names("tools"),
        allowed_tools: restrictions::allowed_tools(&mut front),
        tools_entry,
        inputs: schema::inputs(&mut front),
        outputs: schema::outputs(&mut front),
        constraints: Constraints::read(&mut front),
        requirements,
        missing,
        links: Default::default(),
        metadata: front.values,
        warnings: front.warnings,
        path: path.clone(),
    };
    definition.missing.extend(front.lost_limits.iter().map(|lost| format!("Limits: {lost}")));
    definition.warnings.sort_by_key(Warning::line);
    Ok(Skill(Arc::new(definition)))
}

fn name_and_description(front: &mut FrontMatter, path: &Path) -> (String, String) {
    if front.lines.is_none() {
        front.warn("name", "no front matter (a `---` line first); the folder gives the name");
        return (folder_name(path), String::new());
    }
    let name = front.text("name").unwrap_or_else(|| {
        front.warn("name", "no `name`; the folder gives it");
        folder_name(path)
    });
    let description = front.text("description").unwrap_or_default();
    if description.is_empty() {
        front.warn("description", "no `description`, so a model cannot tell when to use the skill");
    } else if description.chars().count() > MAX_DESCRIPTION_CHARS {
        front.warn("description", "`description` is over 1,024 characters; kept whole");
    } else if front.is_cut_by_comment("description", &description) {
        front.warn("description", "` #` ends `description` in YAML; quote it to keep the rest");
    }
    (name, description)
}

fn folder_name(file: &Path) -> String {
    let name = |folder: &Path| Some(folder.file_name()?.to_string_lossy().into_owned());
    // A path that ends in `..` has no name until it is resolved.
    let found = file.parent().and_then(|f| name(f).or_else(|| name(&f.canonicalize().ok()?)));
    found.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| "skill".into())
}

fn modes(front: &mut FrontMatter, path: &Path) -> Result<(Execution, Orchestration), SkillError> {
    let execution = front.text("execution").map(|word| word.to_lowercase());
    let orchestration = front.text("orchestration").map(|word| word.to_lowercase());
    let wrong = |key, why: String| Err(SkillError::invalid(path, front.line(key), why));
    let execution = match execution.as_deref() {
        None | Some("prompt") => Execution::Prompt,
        Some("bt") => Execution::Tree,
        Some(other) => {
            return wrong("execution", format!("`execution` is `{other}`, not `prompt` or `bt`"));
        }
    };
    match orchestration.as_deref() {
        None | Some("react") => Ok((execution, Orchestration::React)),
        Some("direct") if execution == Execution::Tree => Ok((execution, Orchestration::Direct)),
        Some("direct") => wrong("orchestration", "`direct` needs `execution: bt`".into()),
        Some(other) => {
            wrong("orchestration", format!("`orchestration` is `{other}`, not `react` or `direct`"))
        }
    }
}

fn metadata(front: &mut FrontMatter) -> Map<String, Value> {
    let map = match front.get("metadata") {
        None => return Map::new(),
        Some(Value::String(json)) => serde_json::from_str(json).ok(),
        Some(other) => other.as_object().cloned(),
    };
    map.unwrap_or_else(|| {
        front.warn("metadata", "`metadata` is not a map, so no requirements are read from it");
        Map::new()
    })
}

/// Whether `entry` names Python code, as `tools.py` and `tools.py:function` do.
pub(super) fn is_python(entry: &str) -> bool {
    entry.to_lowercase().split(':').any(|part| part.ends_with(".py"))
}

//! Skills. Unless a test names a server, its model is a script.

mod cases;
mod catalog;
mod control;
mod example;
mod fuzz;
mod jobs;
mod kill;
mod loader;
mod offers;
mod patterns;
mod pictures;
mod restrictions;
mod trees;
mod values;

use std::fs;
use std::path::{Path, PathBuf};

use jianmu::prelude::*;
use jianmu::skill::{Catalog, Registry, Skill, SkillError, SkillJob, run_skill};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

/// Writes `root/path`, making its folders.
fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

/// Loads `content` as `folder/SKILL.md`.
fn load(content: impl AsRef<[u8]>) -> Result<Skill, SkillError> {
    let root = tempfile::tempdir().unwrap();
    Skill::load(write(root.path(), "folder/SKILL.md", content))
}

/// A catalog of a new folder with these files, and of nothing else.
fn catalog(files: &[(&str, &str)], registry: Registry) -> (TempDir, Catalog) {
    let root = tempfile::tempdir().unwrap();
    files.iter().for_each(|(path, content)| _ = write(root.path(), path, content));
    let catalog = Catalog::builder().folder(root.path()).builtins(false).registry(registry).open();
    (root, catalog.unwrap())
}

#[derive(State, Default, Serialize, Deserialize)]
struct Errand {
    input: Value,
    chat: Chat,
    result: Option<Value>,
    stop: bool,
}

/// A runner of the skill node under a guard.
fn errand(job: SkillJob, input: impl Into<Value>) -> Runner<Errand> {
    let tree = tree! { <Errand>
        reactive_sequence { check(|s| !s.stop), run_skill(input, &mut chat, job = job) -> result }
    };
    Runner::new(tree, Errand { input: input.into(), ..Errand::default() })
}

//! Skills: the loader and the catalog.

mod cases;
mod catalog;
mod fuzz;
mod loader;

use std::fs;
use std::path::{Path, PathBuf};

use jianmu::skill::{Skill, SkillError};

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

//! Finds SKILL.md files, and the files bundled with one.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::SkillError;

const MAX_DEPTH: usize = 12;
const MAX_ENTRIES: usize = 500_000;
const MAX_BUNDLED: usize = 1000;
const NEVER_SEARCHED: [&str; 4] = [".git", ".venv", "node_modules", "__pycache__"];
/// The folders that hold a skill's own material. A SKILL.md in one of them is a sample, and is not loaded.
const MATERIAL_FOLDERS: &str = "assets evals example examples fixtures reference references resources scripts template \
     templates test tests";

/// Expands a leading `~` and makes the path absolute. Links stay as they are.
pub(super) fn absolute(path: &Path) -> Result<PathBuf, SkillError> {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    std::path::absolute(expanded.as_deref().unwrap_or(path)).map_err(|e| SkillError::io(path, e))
}

/// The file that `path` means: itself, or the SKILL.md in it.
pub(super) fn one(path: &Path) -> Result<PathBuf, SkillError> {
    let path = absolute(path)?;
    if !path.is_dir() {
        return Ok(path);
    }
    let entries = list(&path, MAX_ENTRIES).map_err(|e| SkillError::io(&path, e))?;
    match entries.iter().find(|(name, _)| is_skill_file(name)) {
        Some((name, _)) => Ok(path.join(name)),
        None => Err(SkillError::NoSkill { path }),
    }
}

/// A SKILL.md that a search has found.
pub(super) struct Found {
    pub path: PathBuf,
    /// Whether its folder also has a `tree.yaml`.
    pub is_beside_tree: bool,
}

/// Finds every SKILL.md under `root`, sorted by path. Each file or folder that is skipped gives an error in
/// the list.
pub(super) fn all(root: &Path) -> Result<Vec<Result<Found, SkillError>>, SkillError> {
    let root = absolute(root)?;
    let failed = |source| SkillError::io(&root, source);
    let real = root.canonicalize().map_err(failed)?;
    let mut search = Search { found: Vec::new(), seen: HashMap::new(), entries_left: MAX_ENTRIES };
    search.folder(&root, &real, 0).map_err(failed)?;
    if search.entries_left == 0 {
        let reason = format!("the search stopped at the limit of {MAX_ENTRIES} entries");
        search.found.push(Err(SkillError::refused(&root, reason)));
    }
    Ok(search.found)
}

/// A walk through a folder and those below it.
struct Search {
    found: Vec<Result<Found, SkillError>>,
    /// The real path of each folder, and the path it was first reached by.
    seen: HashMap<OsString, PathBuf>,
    /// How many more directory entries the search may look at.
    entries_left: usize,
}

impl Search {
    /// Searches the folder at `path`. `real` is the same folder's path with links resolved.
    fn folder(&mut self, path: &Path, real: &Path, depth: usize) -> io::Result<()> {
        let entries = list(path, self.entries_left)?;
        self.entries_left -= entries.len();
        self.seen.insert(real.into(), path.into());
        let mut is_skill = false;
        for (name, _) in entries.iter().filter(|(name, _)| is_skill_file(name)) {
            let file = path.join(name);
            if is_skill {
                self.refuse(&file, "the folder has another SKILL.md");
            } else {
                let is_beside_tree = entries.iter().any(|(name, _)| is_tree_file(name));
                self.found.push(Ok(Found { path: file, is_beside_tree }));
            }
            is_skill = true;
        }
        for (name, kind) in entries.iter().filter(|(name, _)| !is_skill_file(name)) {
            if kind.is_file() {
                if !is_skill && is_near_miss(name) {
                    self.refuse(&path.join(name), "not read, because it is not named SKILL.md");
                }
                continue;
            }
            let is_material = || MATERIAL_FOLDERS.split(' ').any(|m| name.eq_ignore_ascii_case(m));
            if NEVER_SEARCHED.iter().any(|never| name == never) || is_skill && is_material() {
                continue;
            }
            let child = path.join(name);
            // A skill's bundled files are not searched, but some collections do put skills inside a skill.
            if is_skill && depth > 0 && name != "skills" && !has_skill_file(&child) {
                continue;
            }
            if let Err(source) = self.enter(&child, real.join(name), *kind, depth + 1) {
                self.found.push(Err(SkillError::io(&child, source)));
            }
        }
        Ok(())
    }

    /// Searches a subfolder, unless it is a link loop, has been searched already, or lies too deep.
    fn enter(
        &mut self,
        path: &Path,
        real: PathBuf,
        kind: FileType,
        depth: usize,
    ) -> io::Result<()> {
        let target = if kind.is_symlink() { path.canonicalize()? } else { real.clone() };
        if !kind.is_dir() && !target.is_dir() || self.entries_left == 0 {
            return Ok(());
        }
        if kind.is_symlink() && real.starts_with(&target) {
            self.refuse(path, format!("a link loop: it leads back to {}", target.display()));
        } else if let Some(first) = self.seen.get(target.as_os_str()) {
            self.refuse(path, format!("already searched as {}", first.display()));
        } else if depth > MAX_DEPTH {
            self.refuse(path, format!("over the limit of {MAX_DEPTH} nested folders"));
        } else {
            let before = self.found.len();
            self.folder(path, &target, depth)?;
            if depth == 1 && self.found.len() == before {
                self.found.push(Err(SkillError::NoSkill { path: path.into() }));
            }
        }
        Ok(())
    }

    fn refuse(&mut self, path: &Path, reason: impl Into<String>) {
        self.found.push(Err(SkillError::refused(path, reason)));
    }
}

/// The first `most` entries of `folder`, sorted by name, but with `SKILL.md` first.
fn list(folder: &Path, most: usize) -> io::Result<Vec<(OsString, FileType)>> {
    let entries = fs::read_dir(folder)?.take(most);
    let entries = entries.map(|entry| entry.and_then(|e| Ok((e.file_name(), e.file_type()?))));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    let rank = |name: &OsStr| name != "SKILL.md";
    entries.sort_unstable_by(|(a, _), (b, _)| (rank(a), a).cmp(&(rank(b), b)));
    Ok(entries)
}

fn is_skill_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}

pub(super) fn is_tree_file(name: &OsStr) -> bool {
    ["tree.yaml", "tree.yml"].iter().any(|tree| name.eq_ignore_ascii_case(tree))
}

fn has_skill_file(folder: &Path) -> bool {
    let is_listed = |all: Vec<(OsString, _)>| all.iter().any(|(name, _)| is_skill_file(name));
    // Only the start of a large bundle is listed, so the usual spellings are asked for by name.
    ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"].iter().any(|name| folder.join(name).exists())
        || list(folder, MAX_BUNDLED).is_ok_and(is_listed)
}

/// Whether a file's name looks like a failed attempt at `SKILL.md`.
fn is_near_miss(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    name.starts_with("skill.") || name.ends_with(".skill.md") || name == "skills.md"
}

/// The files beside and below `file`, relative to its folder.
pub(super) fn bundled(file: &Path) -> Vec<PathBuf> {
    let Some(Ok(root)) = file.parent().map(Path::canonicalize) else { return Vec::new() };
    let is_inside =
        |link: PathBuf| link.canonicalize().is_ok_and(|to| to.starts_with(&root) && to.is_file());
    let mut files = Vec::new();
    let mut entries_left = MAX_BUNDLED;
    let mut folders = VecDeque::from([PathBuf::new()]);
    while let Some(folder) = folders.pop_front().filter(|_| entries_left > 0) {
        for (name, kind) in list(&root.join(&folder), entries_left).unwrap_or_default() {
            entries_left -= 1;
            let path = folder.join(&name);
            if name.as_encoded_bytes().starts_with(b".")
                || NEVER_SEARCHED.iter().any(|never| name == *never)
                || Some(path.as_os_str()) == file.file_name()
            {
                continue;
            }
            if kind.is_dir() {
                folders.push_back(path);
            } else if kind.is_file() || is_inside(root.join(&path)) {
                files.push(path);
            }
        }
    }
    files.sort();
    files
}

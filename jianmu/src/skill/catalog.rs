//! All the skills that some folders hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::link::link;
use super::requirements::ProgramLookup;
use super::set::Members;
use super::{Registry, Skill, SkillError, SkillSet, Snapshot, Source, builtin, discover, load};

/// Every skill that was found in some folders, including those that cannot run on this machine.
///
/// Open a catalog, then give it to [`Agent::skills`](crate::agent::Agent::skills), or choose some of its
/// skills with [`select`](Self::select). The files are read once, when the catalog is opened. It is cheap to
/// clone.
#[derive(Clone, Debug)]
pub struct Catalog {
    skills: SkillSet,
    problems: Arc<[SkillError]>,
}

impl Catalog {
    /// Reads the skills under `folder`, and adds each built-in skill whose name none of them has.
    ///
    /// # Errors
    ///
    /// If `folder` cannot be listed. A problem with a file inside it is no error:
    /// [`left_out`](Self::left_out) lists those.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, SkillError> {
        Self::builder().folder(folder).open()
    }

    /// Starts a catalog of several folders, single files, or other built-in skills.
    pub fn builder() -> CatalogBuilder {
        CatalogBuilder {
            files: vec![],
            folders: vec![],
            builtins: true,
            builtin_folder: None,
            registry: Registry::new(),
        }
    }

    /// Each file or folder that was skipped or shadowed, and why. A skill that was read but cannot run, such as one with a
    /// mistake in its tree, is listed by [`available`](Self::available)`().left_out()` instead.
    pub fn left_out(&self) -> &[SkillError] {
        &self.problems
    }

    /// Finds a skill by name, even if it is unavailable. Letter case and surrounding spaces are ignored.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        self.skills.get(name)
    }

    /// Every skill, available or not: single files, then each folder's by path, then built-in ones.
    pub fn skills(&self) -> &SkillSet {
        &self.skills
    }

    /// The skills that can run on this machine. [`SkillSet::left_out`] lists the others.
    pub fn available(&self) -> SkillSet {
        let mut members = Members::default();
        for skill in &self.skills {
            members.add_if_available(skill);
        }
        members.into_set()
    }

    /// The available skills of these names, in this order. Blank and repeated names are dropped.
    ///
    /// Unknown and unavailable ones are logged, and listed by [`SkillSet::left_out`].
    pub fn select(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> SkillSet {
        let mut members = Members::default();
        for name in names {
            let name = name.as_ref().trim();
            match self.get(name) {
                Some(skill) => members.add_if_available(skill),
                None if name.is_empty() => {}
                None => members.left_out.push(SkillError::Unknown { name: name.into() }),
            }
        }
        for error in &members.left_out {
            tracing::warn!(%error, "a selected skill is left out");
        }
        members.into_set()
    }

    /// Records what the catalog holds. Compare two snapshots to find out whether any skill has changed.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.skills)
    }
}

/// Says where a [`Catalog`] finds its skills. In any path, a leading `~` is the home folder.
///
/// Of two skills with one name, the first is kept: files come first, then folders in the order
/// given, then built-in skills. With no file and no folder, `./skills` is used if it exists.
#[derive(Clone, Debug)]
#[must_use]
pub struct CatalogBuilder {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    builtins: bool,
    builtin_folder: Option<PathBuf>,
    registry: Registry,
}

impl CatalogBuilder {
    /// Adds every skill under `folder`.
    pub fn folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.folders.push(folder.as_ref().into());
        self
    }

    /// Adds one skill, by the path of its SKILL.md or of its folder.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.files.push(path.as_ref().into());
        self
    }

    /// Sets whether the built-in skills are added. By default they are.
    pub fn builtins(mut self, builtins: bool) -> Self {
        self.builtins = builtins;
        self
    }

    /// Takes the built-in skills from `folder` instead of from this crate.
    pub fn builtin_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.builtin_folder = Some(folder.as_ref().into());
        self
    }

    /// Sets the nodes, tools and trees that the skills may use. A skill that needs anything else is
    /// unavailable.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }

    /// Reads the skills.
    ///
    /// # Errors
    ///
    /// If a folder given here cannot be listed, or a file given here cannot be loaded.
    pub fn open(mut self) -> Result<Catalog, SkillError> {
        if self.files.is_empty() && self.folders.is_empty() && Path::new("skills").is_dir() {
            self.folders.push("skills".into());
        }
        let programs = &mut ProgramLookup::default();
        let mut loaded = Vec::new();
        for path in &self.files {
            loaded.push(Ok(load::file(discover::one(path)?, Source::File, programs)?));
        }
        let workspace = self.folders.iter().map(|folder| (folder, Source::Workspace));
        let replacement = self.builtin_folder.iter().filter(|_| self.builtins);
        for (folder, source) in workspace.chain(replacement.map(|f| (f, Source::Builtin))) {
            let found = discover::all(folder)?.into_iter();
            loaded.extend(found.map(|found| {
                let discover::Found { path, is_beside_tree } = found?;
                let skill = load::file(path, source, programs)?;
                Ok(if is_beside_tree { load::beside_tree(skill) } else { skill })
            }));
        }
        if self.builtins && self.builtin_folder.is_none() {
            let parse = |text| load::parse(text, None, None, Source::Builtin, programs);
            loaded.extend(builtin::TEXTS.map(parse));
        }

        let mut members = Members::default();
        for skill in loaded {
            match skill.map(|skill| self.link_and_log(skill)) {
                Ok(skill) => members.add(skill),
                Err(problem) => members.left_out.push(problem),
            }
        }
        let problems: Arc<[_]> = std::mem::take(&mut members.left_out).into();
        for problem in problems.iter() {
            tracing::warn!(%problem, "left out of the skill catalog");
        }
        Ok(Catalog { skills: members.into_set(), problems })
    }

    /// Logs the skill's warnings, and links the skill to the registry.
    fn link_and_log(&self, skill: Skill) -> Skill {
        for warning in skill.warnings() {
            tracing::debug!(%warning, "a skill loaded with a warning");
        }
        link(skill, &self.registry)
    }
}

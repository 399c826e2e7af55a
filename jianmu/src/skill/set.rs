//! An ordered set of skills.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::slice;
use std::sync::Arc;

use super::definition::name_key;
use super::{Catalog, Execution, RoutingSummary, Skill, SkillError, summary};

/// An ordered set of skills, no two of which have the same name. It is cheap to clone.
///
/// Get one from [`Catalog::available`] or [`Catalog::select`], or collect it from [`Skill`]s.
#[derive(Clone, Debug, Default)]
pub struct SkillSet(Arc<Members>);

/// The contents of a [`SkillSet`], while it is built and afterwards.
#[derive(Debug, Default)]
pub(super) struct Members {
    skills: Vec<Skill>,
    by_name: HashMap<String, usize>,
    pub(super) left_out: Vec<SkillError>,
}

impl Members {
    /// Adds `skill`, unless an earlier skill has its name.
    pub(super) fn add(&mut self, skill: Skill) {
        match self.by_name.entry(name_key(skill.name())) {
            Entry::Vacant(free) => {
                free.insert(self.skills.len());
                self.skills.push(skill);
            }
            Entry::Occupied(taken) => {
                let by = self.skills[*taken.get()].location();
                if by != skill.location() {
                    let (name, path) = (skill.name().into(), skill.location().into());
                    self.left_out.push(SkillError::Shadowed { name, path, by: by.into() });
                }
            }
        }
    }

    pub(super) fn add_if_available(&mut self, skill: &Skill) {
        match skill.missing() {
            None => self.add(skill.clone()),
            Some(missing) => {
                self.left_out.push(SkillError::Unavailable { name: skill.name().into(), missing })
            }
        }
    }

    pub(super) fn into_set(self) -> SkillSet {
        SkillSet(Arc::new(self))
    }
}

impl SkillSet {
    /// The skills, in order.
    pub fn iter(&self) -> slice::Iter<'_, Skill> {
        self.0.skills.iter()
    }

    /// How many skills there are.
    pub fn len(&self) -> usize {
        self.0.skills.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.skills.is_empty()
    }

    /// Finds a skill by name. Letter case and surrounding spaces are ignored.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        self.0.skills.get(*self.0.by_name.get(&name_key(name))?)
    }

    /// Why each skill that was asked for when the set was made is not in it.
    pub fn left_out(&self) -> &[SkillError] {
        &self.0.left_out
    }

    /// The skills that are instructions for a model.
    pub fn prompt_skills(&self) -> Self {
        self.only(|skill| skill.execution() == Execution::Prompt)
    }

    /// The skills that are behaviour trees.
    pub fn tree_skills(&self) -> Self {
        self.only(|skill| skill.execution() == Execution::Tree)
    }

    /// The skills whose `role` is this one, and those that name no role.
    pub(crate) fn for_role(&self, role: &str) -> Self {
        self.only(|skill| skill.role().is_none_or(|own| own == role))
    }

    /// The available skills that belong in every conversation.
    pub fn always(&self) -> Self {
        self.only(|skill| skill.is_always() && skill.is_available() && !skill.is_manual_only())
    }

    /// The names under every skill's `tools`, in order, repeats included.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.iter().flat_map(Skill::tools).map(String::as_str)
    }

    /// Names and descriptions as XML, for a system prompt. Skills that are manual only are left out, and it
    /// is empty if there are no others.
    pub fn summary(&self) -> String {
        summary::xml(&self.only(|skill| !skill.is_manual_only()))
    }

    /// Every prompt that is not empty, under a heading, for a system prompt.
    pub fn inlined(&self) -> String {
        let skills = self.iter().filter(|skill| !skill.prompt().is_empty());
        let sections = skills.map(|skill| {
            format!("### Skill: {}\n\n{}", summary::one_line(skill.name()), skill.prompt())
        });
        sections.collect::<Vec<_>>().join("\n\n---\n\n")
    }

    /// Lists the skills, one to a line, for a model that must pick among them. Skills that are manual only
    /// are left out.
    pub fn routing_summary(&self) -> RoutingSummary<'_> {
        RoutingSummary::of(self)
    }

    /// Whether exactly one skill was asked for. A set from which others were left out does not count.
    pub(super) fn is_single(&self) -> bool {
        self.len() == 1 && self.left_out().is_empty()
    }

    /// A reason for each skill that was asked for but cannot run.
    pub(super) fn absences(&self) -> Vec<String> {
        let unavailable =
            self.iter().filter(|skill| !skill.is_available()).map(Skill::why_unavailable);
        unavailable.chain(self.left_out().iter().map(ToString::to_string)).collect()
    }

    fn only(&self, keep: impl Fn(&Skill) -> bool) -> Self {
        self.iter().filter(|skill| keep(skill)).cloned().collect()
    }
}

impl FromIterator<Skill> for SkillSet {
    /// Of two skills with one name, the second is [left out](Self::left_out).
    fn from_iter<I: IntoIterator<Item = Skill>>(skills: I) -> Self {
        let mut members = Members::default();
        for skill in skills {
            members.add(skill);
        }
        members.into_set()
    }
}

impl<'a> IntoIterator for &'a SkillSet {
    type Item = &'a Skill;
    type IntoIter = slice::Iter<'a, Skill>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl From<Skill> for SkillSet {
    fn from(skill: Skill) -> Self {
        Self::from_iter([skill])
    }
}

impl From<&Catalog> for SkillSet {
    /// The available skills.
    fn from(catalog: &Catalog) -> Self {
        catalog.available()
    }
}

impl From<Catalog> for SkillSet {
    /// The available skills.
    fn from(catalog: Catalog) -> Self {
        catalog.available()
    }
}

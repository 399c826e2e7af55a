//! A run's progress, under the ids of the new tree.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::matching::Matching;
use super::plan::Plan;
use super::position::{Instance, Position};
use super::shape::{Form, Shape};
use crate::core::encoding::codec::{Part, encode};
use crate::core::encoding::document::Document;
use crate::core::local_key::SIGIL;
use crate::core::store_error::StoreError;
use crate::tick::entry::ENTRY;
use crate::tick::progress::{NODE, PASSED};
use crate::tick::stopping::WAITING_CHILD;
use crate::tick::watch::passed::{Passed, PassedNode};
use crate::tree::parallel::Mark;
use crate::wiring::overwriting::DIGEST;

/// The progress of a run in the new tree.
pub(crate) struct NewProgress {
    pub parts: BTreeMap<String, Part>,
    /// The journal's entries of the running nodes that do not go on.
    pub halted: Vec<u64>,
}

fn part(value: &impl Serialize) -> Result<Part, StoreError> {
    encode(value).map_err(StoreError::unencodable)
}

impl NewProgress {
    pub fn of(matching: &Matching<'_>, plan: &Plan, stored: &Document) -> Result<Self, StoreError> {
        let Matching { old, new, .. } = matching;
        let (position, mut parts) = (&plan.position, BTreeMap::new());
        let mut kept_entries = BTreeSet::new();
        for instance in position.running.difference(&position.entering) {
            let was = plan.inherited.get(instance);
            if let Some(was) = was {
                let (own, fields) = (was.part_name(""), was.part_name("") + "/");
                let is_rewired =
                    old.nodes[was.node].v1_wiring() != new.nodes[instance.node].v1_wiring();
                for name in stored.names(&fields).chain(stored.get(&own).map(|_| &*own)) {
                    let field = name.strip_prefix(&fields).unwrap_or_default();
                    // That digest is of another key now.
                    let is_void = field == DIGEST && is_rewired;
                    // A child that waits for another to stop starts afresh, and a node's own keys come below.
                    if !(is_void || field == WAITING_CHILD || field.starts_with(SIGIL)) {
                        let bytes = stored.get(name).unwrap_or_default().to_vec();
                        parts.insert(instance.part_name(field), bytes.into());
                    }
                }
                kept_entries.insert(was.part_name(ENTRY));
            }
            if let Some(own) = own_part(new, position, instance, was, stored)? {
                parts.insert(instance.part_name(""), own);
            }
        }
        for ((owner, name), was) in &plan.locals {
            if let Some(bytes) = stored.get(&was.part_name(name)) {
                parts.insert(owner.part_name(name), bytes.to_vec().into());
            }
        }
        let passed = Passed { nodes: passed_nodes(new, position), away: position.away.clone() };
        if !passed.is_empty() {
            parts.insert(PASSED.to_owned(), part(&passed)?);
        }
        let is_halted =
            |name: &&str| name.ends_with(&format!("/{ENTRY}")) && !kept_entries.contains(*name);
        // A subtree's private key can have that name too.
        let is_of_subtree = |name: &str| {
            let id = name[NODE.len()..].split(['[', '/']).next().and_then(|id| id.parse().ok());
            id.is_none_or(|id: usize| id >= old.nodes.len() || old.form(id) == Form::Subtree)
        };
        let halted = stored.names(NODE).filter(is_halted).filter(|name| !is_of_subtree(name));
        Ok(Self { parts, halted: halted.filter_map(|name| stored.read(name).ok()).collect() })
    }
}

/// What a composite or a loop keeps of its children, in the form in which it saves that.
fn own_part(
    new: &Shape,
    position: &Position,
    instance: &Instance,
    was: Option<&Instance>,
    stored: &Document,
) -> Result<Option<Part>, StoreError> {
    let mut children = instance.children(new);
    let own = match new.form(instance.node) {
        _ if new.is_saga(instance.node) => position.sagas.get(instance).map(part),
        Form::InTurn { .. } | Form::Match => {
            children.position(|child| position.running.contains(&child)).map(|index| part(&index))
        }
        Form::SideBySide(_) => {
            let mark = |child| match position.ended.get(&child) {
                Some(true) => Mark::Succeeded,
                Some(false) => Mark::Failed,
                None if position.running.contains(&child) => Mark::Running,
                None => Mark::Idle,
            };
            Some(part(&Vec::from_iter(children.map(mark))))
        }
        Form::Loop(_) => {
            let read = |was: &Instance| stored.read::<(u64, bool)>(&was.part_name(""));
            let finished_rounds = was.map(read).transpose()?.map_or(0, |(rounds, _)| rounds);
            Some(part(&(finished_rounds, children.any(|child| position.running.contains(&child)))))
        }
        _ => None,
    };
    own.transpose()
}

/// The ended nodes that no running `parallel` has a mark for.
fn passed_nodes(new: &Shape, position: &Position) -> Vec<PassedNode> {
    let passed = position.ended.iter().filter_map(|(instance, &has_succeeded)| {
        let mut around = new.ancestors(instance.node).map(|outer| instance.at(new, outer));
        let within = around.find(|outer| position.running.contains(outer))?;
        let is_marked = new.nodes[instance.node].parent == Some(within.node)
            && matches!(new.form(within.node), Form::SideBySide(_))
            && !position.entering.contains(&within);
        let (node, items) = (instance.node, instance.items.clone());
        (!is_marked).then_some(PassedNode { node, items, within: within.node, has_succeeded })
    });
    passed.collect()
}

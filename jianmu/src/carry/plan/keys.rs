//! Whether a run has the keys that the rest of the new tree needs.

use std::collections::BTreeSet;

use jianmu_rules::Mode;

use super::{Change, Plan, Run};
use crate::carry::matching::Matching;
use crate::carry::position::{Fate, Instance};
use crate::carry::proof::{self, Need};
use crate::carry::shape::{FullKey, Shape, split_key};
use crate::core::local_key::SIGIL;
use crate::core::state::Presence;

/// What is known of a run's keys.
pub(crate) trait Keys {
    /// Whether a key of the state has a value, if that can be told.
    fn of_state(&self, key: &str) -> Option<Presence>;

    /// Whether the new state has a key of this name.
    fn is_in_state(&self, root: &str) -> bool;

    /// Whether a private key of a running subtree of the old shape has a value.
    fn of_subtree(&self, subtree: &Instance, key: &str) -> Option<Presence>;

    /// The plain keys whose writers an earlier deploy has passed over.
    fn unwritten(&self) -> &[String];
}

impl Change<'_> {
    pub(super) fn has_key(&self, run: &Run<'_>, plan: &Plan, need: &Need) -> bool {
        let (new, Need { key, reader, is_optional }) = (self.matching.new, need);
        if self.is_rebound(run, key) {
            return false;
        }
        let (presence, old_key) = match key.subtree {
            None => (run.keys.of_state(&key.name), key.clone()),
            Some(subtree) => {
                let (owner, root) = (reader.at(new, subtree), split_key(&key.name).0);
                let was = match root.starts_with(SIGIL) {
                    true => plan.locals.get(&(owner, root.to_owned().into())),
                    false => plan.inherited.get(&owner),
                };
                let Some(was) = was else {
                    return *is_optional;
                };
                let old_key = FullKey { subtree: Some(was.node), name: key.name.clone() };
                (run.keys.of_subtree(was, &key.name), old_key)
            }
        };
        match presence {
            Some(Presence::Set) => true,
            Some(Presence::Absent) => *is_optional,
            Some(Presence::Plain) => self.has_plain_key(run, &old_key),
            None => *is_optional || self.is_certainly_written(run, &old_key),
        }
    }

    /// Whether a finished node is now to store its result in `key`, and has stored it elsewhere. What is in the key is
    /// then not that result.
    fn is_rebound(&self, run: &Run<'_>, key: &FullKey) -> bool {
        let Matching { old, new, .. } = self.matching;
        let results = |shape: &Shape, id| {
            Vec::from_iter(
                shape.full_keys(id).filter(|(_, mode)| *mode == Mode::Store).map(|(key, _)| key),
            )
        };
        let finished = run
            .fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Ended { .. } | Fate::MayHaveRun));
        let mut pairs =
            finished.filter_map(|(was, _)| Some((was.node, self.matching.new_of(was.node)?)));
        !old.is_v1
            && pairs.any(|(was, is)| {
                let position = results(new, is).iter().position(|result| result == key);
                let before =
                    position.and_then(|position| results(old, was).into_iter().nth(position));
                before.is_some_and(|before| before.name != key.name)
            })
    }

    fn is_certainly_written(&self, run: &Run<'_>, key: &FullKey) -> bool {
        let written = || proof::written(self.matching.old, run.position).unwrap_or_default();
        run.written.get_or_init(written).contains(key)
    }

    /// A plain key always has a value. That is the run's own if the old tree has written the key, or is given it.
    fn has_plain_key(&self, run: &Run<'_>, key: &FullKey) -> bool {
        let old = self.matching.old;
        if key.subtree.is_none() && run.keys.unwritten().contains(&key.name) {
            return false;
        }
        // Version 1 of the format says only which keys a tree uses.
        if old.is_v1 {
            return old.branch(0).flat_map(|id| old.full_keys(id)).any(|(it, _)| it.overlaps(key));
        }
        self.is_certainly_written(run, key)
            || self
                .old_inputs
                .get_or_init(|| proof::unproven(old).into_iter().map(|(_, key)| key).collect())
                .contains(key)
    }

    pub(super) fn unwritten_after(&self, run: &Run<'_>, plan: &Plan) -> Vec<String> {
        let new = self.matching.new;
        let keys = plan.passed_over.iter().flat_map(|node| new.full_keys(*node));
        let missed = keys.filter(|(key, mode)| {
            *mode == Mode::Store
                && key.subtree.is_none()
                && self.new_inputs.iter().all(|(_, input)| input != key)
                && run.keys.of_state(&key.name) == Some(Presence::Plain)
                && !self.has_plain_key(run, key)
        });
        let all = BTreeSet::from_iter(
            missed.map(|(key, _)| key.name).chain(run.keys.unwritten().to_vec()),
        );
        all.difference(&plan.supplied).cloned().collect()
    }
}

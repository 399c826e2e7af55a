//! The keys that the new tree goes on building up, though the run's work so far is in other keys.
//!
//! A turn cannot go on in another chat, nor a loop with another counter. The run lacks such a key until a migration
//! supplies it.

use std::collections::BTreeMap;

use jianmu_rules::Mode;

use super::{Change, Plan, Run};
use crate::carry::counters::carried_keys;
use crate::carry::matching::Matching;
use crate::carry::position::Fate;
use crate::carry::proof::Need;
use crate::carry::shape::{Form, FullKey, Shape, split_key};
use crate::core::description::binding::Name;

/// The keys of the `&mut` ports of the node `id`.
fn held_keys(shape: &Shape, id: usize) -> BTreeMap<Name, FullKey> {
    BTreeMap::from_iter(shape.nodes[id].bindings.iter().filter_map(|binding| {
        let used = binding.key_use().filter(|used| used.mode == Mode::Hold)?;
        Some((binding.port.clone(), shape.follow(id, &used.key).ok()?))
    }))
}

impl Run<'_> {
    /// The keys of `now` that are new, if they take the place of any of those `before`. A key of the state that is gone has
    /// been renamed or converted, and so has not been replaced.
    fn replacements(&self, before: &[FullKey], now: &[FullKey]) -> Vec<FullKey> {
        let has = |keys: &[FullKey], key: &FullKey| keys.iter().any(|it| it.name == key.name);
        let exists =
            |key: &FullKey| key.subtree.is_some() || self.keys.is_in_state(split_key(&key.name).0);
        let is_any_replaced = before.iter().any(|key| !has(now, key) && exists(key));
        now.iter().filter(|key| is_any_replaced && !has(before, key)).cloned().collect()
    }

    /// The same, port by port. The ports that only one of the two nodes has may have been renamed.
    fn rebound_ports(
        &self,
        mut before: BTreeMap<Name, FullKey>,
        now: BTreeMap<Name, FullKey>,
    ) -> Vec<FullKey> {
        let (mut rebound, mut added) = (Vec::new(), Vec::new());
        for (port, key) in now {
            match before.remove(&port) {
                Some(earlier) => rebound.extend(self.replacements(&[earlier], &[key])),
                None => added.push(key),
            }
        }
        rebound.extend(self.replacements(&Vec::from_iter(before.into_values()), &added));
        rebound
    }
}

impl Change<'_> {
    pub(super) fn moved_work(&self, run: &Run<'_>, plan: &Plan) -> Vec<Need> {
        let Matching { old, new, .. } = self.matching;
        let mut needs = Vec::new();
        if old.is_v1 {
            return needs;
        }
        for (is, was) in &plan.inherited {
            let keys = match old.form(was.node) {
                Form::Subtree => {
                    run.rebound_ports(held_keys(old, was.node), held_keys(new, is.node))
                }
                Form::Loop(_) | Form::ForEach => {
                    run.replacements(&carried_keys(old, was.node), &carried_keys(new, is.node))
                }
                _ => continue,
            };
            needs.extend(keys.into_iter().map(|key| Need {
                key,
                reader: is.clone(),
                is_optional: false,
            }));
        }
        let finished = run
            .fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Ended { .. } | Fate::MayHaveRun));
        for (was, is) in
            finished.filter_map(|(was, _)| Some((was, self.matching.new_of(was.node)?)))
        {
            for key in run.rebound_ports(held_keys(old, was.node), held_keys(new, is)) {
                let reads = |id: &usize| {
                    new.full_keys(*id).any(|(it, mode)| mode != Mode::Store && it.overlaps(&key))
                };
                if let Some(reader) = (new.nodes[is].end..new.nodes.len()).find(reads) {
                    needs.push(Need { key, reader: was.at(new, reader), is_optional: false });
                }
            }
        }
        needs
    }
}

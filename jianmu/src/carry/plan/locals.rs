//! Finding the values of the running nodes' own keys. A key is known by its name, whichever node now owns it.

use std::collections::BTreeMap;

use super::{Change, Plan};
use crate::carry::matching::Matching;
use crate::carry::position::{Instance, Position};
use crate::carry::refusal::Refusal;
use crate::core::description::binding::Name;
use crate::core::local_key::{LocalKind, spelled};

impl Change<'_> {
    /// As [`Plan::locals`]. `position` is that in the old shape.
    pub(super) fn find_locals(
        &self,
        position: &Position,
        plan: &Plan,
    ) -> Result<BTreeMap<(Instance, Name), Instance>, Refusal> {
        let mut found = BTreeMap::new();
        let new = self.matching.new;
        for owner in &plan.position.running {
            for (name, kind) in &new.nodes[owner.node].locals {
                // A node that starts afresh keeps only what its arm was chosen with.
                if plan.position.entering.contains(owner) && *kind != LocalKind::Binding {
                    continue;
                }
                match self.old_owner(position, plan, (owner, name, *kind)) {
                    Some(was) => _ = found.insert((owner.clone(), name.clone()), was),
                    None if *kind == LocalKind::Binding => {
                        let why = format!(
                            "it now uses the binding `{}`, which this run did not keep when it chose the arm; send the \
                            run to the `match`, or past it, with `Migration::go_on`",
                            spelled(name)
                        );
                        return Err(Refusal::new(new, owner.node, why));
                    }
                    None => {}
                }
            }
        }
        Ok(found)
    }

    fn old_owner(
        &self,
        position: &Position,
        plan: &Plan,
        (owner, name, kind): (&Instance, &Name, LocalKind),
    ) -> Option<Instance> {
        let Matching { old, new, .. } = self.matching;
        let owns = |was: &Instance| old.nodes[was.node].locals.contains(&(name.clone(), kind));
        let same = plan.inherited.get(owner);
        if kind == LocalKind::Port || same.is_some_and(owns) {
            return same.filter(|was| owns(was)).cloned();
        }
        if kind == LocalKind::Binding {
            // Its `match` has been found, and so has the arm.
            let switch = plan.inherited.get(&owner.at(new, new.nodes[owner.node].parent?))?;
            return position.running_children(old, switch).into_iter().find(owns);
        }
        let sees_key = |inner: &Instance| {
            owner.holds(new, inner) && new.owner_of(inner.node, name) == Some(owner.node)
        };
        let mut inside = plan.inherited.iter().filter(|(inner, _)| sees_key(inner));
        inside.find_map(|(_, was)| Some(was.at(old, old.owner_of(was.node, name)?)).filter(owns))
    }
}

//! What another attempt at a spawn does with the attached child of an earlier attempt.
//!
//! A child that is alive or has succeeded is given again. One that has failed or been killed is replaced by a child that
//! [takes over](super::takeover) its records, if it has left any.

use serde_json::json;

use super::spawning::{SPAWN, SpawnRecord};
use super::takeover::EarlierChild;
use crate::core::future::yield_once;
use crate::host::{Operation, Recorder, Verdict};
use crate::swarm::profile::ParentLink;
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::Child;
use crate::swarm::routing::participant::Participant;
use crate::swarm::{Profile, Spawn, SwarmError};

/// What the host is shown of a spawn.
fn details_of(order: &Spawn) -> serde_json::Value {
    json!({ "role": order.role, "task": order.task.as_ref().ok(), "id": order.id })
}

/// Asks the host, if an earlier attempt has done something else in place of this spawn. Fails unless the host approves.
pub(super) async fn ask_if_it_may_run(
    order: &Spawn,
    operation: &mut Operation<'_>,
) -> Result<(), SwarmError> {
    if !operation.may_share_work {
        return Ok(());
    }
    let answer = Box::pin(operation.ask_if_it_may_run(SPAWN, "join", details_of(order))).await;
    answer.map_err(|reason| SwarmError::denied(SPAWN, &reason))
}

impl Participant {
    /// Gives the earlier attempt's `child` again, or begins to replace it. A failed child stays if the host wants no new one,
    /// so that the parent comes to its fallback again.
    pub(super) async fn keep_or_replace(
        &self,
        child: Profile,
        order: &Spawn,
        operation: &mut Operation<'_>,
    ) -> SpawnRecord {
        if let Some(earlier) = self.records_left_by(&child, order).await
            && ask_if_it_may_run(order, operation).await.is_ok()
            && self.count_spawn().is_ok()
        {
            operation.note_new_try();
            return SpawnRecord::Replacing(self.name(order), child, earlier);
        }
        self.note_reused_child(&child);
        SpawnRecord::Settled(Ok(child))
    }

    /// The records with which a new child can replace the earlier attempt's `child`. Gives `None` if `child` is to stay.
    async fn records_left_by(&self, child: &Profile, order: &Spawn) -> Option<EarlierChild> {
        // With `or_existing`, the spawn may have given some other agent.
        let is_as_ordered = child.is_attached()
            && child.role() == order.role
            && order.task.as_ref().is_ok_and(|task| task == child.task());
        if !is_as_ordered {
            return None;
        }
        let ended = retry_store(|| self.core.roster.ended(child.id())).await;
        ended.filter(|ended| ended.profile.name() == child.name())?.handover
    }

    /// Asks the host, if the same spawn was made with a dead letter in hand, an error handler may have undone it, or a model
    /// may have rewritten its task. If the spawn is new work, an earlier attached child is killed. Fails if the host denies
    /// the spawn.
    pub(super) async fn ask_if_in_doubt(
        &self,
        order: &Spawn,
        operation: &mut Operation<'_>,
    ) -> Result<(), SwarmError> {
        let earlier = match operation.ask_if_in_doubt(SPAWN, details_of(order)).await {
            Verdict::Denied(reason) => return Err(SwarmError::denied(SPAWN, &reason)),
            // A new attached child takes the place of the earlier one, so only a detached child would be a second.
            Verdict::Unrelated if order.link == ParentLink::Detached => {
                let is_alike =
                    |child: &&Profile| !child.is_attached() && child.role() == order.role;
                // The child with the same id comes first, and then the oldest.
                let place_of = |child: &Profile| {
                    if Some(child.id()) == order.id.as_deref() {
                        0
                    } else {
                        child.0.serial.saturating_add(1)
                    }
                };
                let place = |record: &SpawnRecord| record.child().filter(is_alike).map(place_of);
                let answer = operation.ask_if_rewritten(SPAWN, details_of(order), place).await;
                return answer.map_err(|reason| SwarmError::denied(SPAWN, &reason));
            }
            Verdict::NewWork(Some(record)) => record.decode::<SpawnRecord>().ok(),
            _ => None,
        };
        if let Some(parent) = &self.profile
            && let Some(earlier) = earlier.as_ref().and_then(SpawnRecord::child)
        {
            self.core.kill_children(parent.name(), |child| child.name == *earlier.name()).await;
        }
        Ok(())
    }

    /// Kills the attached children that `order`, which no earlier attempt has given, takes the place of. Those have the
    /// same role or id, and this attempt has not spawned them again. A child from the work on a dead letter may still be
    /// needed for other mail, so it is killed only for its id.
    pub(super) async fn kill_superseded_children(&self, order: &Spawn, recorder: &Recorder) {
        let superseded = || {
            let spawns = recorder.earlier_results::<SpawnRecord>(SPAWN);
            let children = spawns.iter().filter_map(SpawnRecord::child);
            let alike = children.filter(|child| {
                child.role() == order.role || Some(child.id()) == order.id.as_deref()
            });
            let set_aside = recorder.set_aside_results::<SpawnRecord>(SPAWN);
            let namesakes = set_aside.iter().filter_map(SpawnRecord::child);
            let namesakes = namesakes.filter(|child| Some(child.id()) == order.id.as_deref());
            Vec::from_iter(alike.chain(namesakes).map(|child| child.name().clone()))
        };
        let Some(parent) = self.profile.as_ref().filter(|_| !superseded().is_empty()) else {
            return;
        };
        // The spawns that run beside this one find their children first.
        yield_once().await;
        let names = superseded();
        self.core.kill_children(parent.name(), |child: &Child| names.contains(&child.name)).await;
    }
}

//! The children of a role leaf. Each attempt at the leaf's work has a child of its own.
//!
//! The leaf records its child's name before the child exists. The next attempt ends that child if it is still alive, and
//! then either uses its result, or gives its records to a new child.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::takeover::EarlierChild;
use crate::Ctx;
use crate::core::BoxError;
use crate::core::digest::digest_value;
use crate::core::failure::{Fatal, StepError};
use crate::core::safety::Safety;
use crate::host::{Verdict, WorkValue};
use crate::mail::Ending;
use crate::swarm::profile::{Name, ParentLink};
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::{Ended, Kill};
use crate::swarm::routing::participant::Participant;
use crate::swarm::{AgentHandle, Awaited, Role, Spawn, SwarmError};

/// The name of a leaf's [`LeafWork`] in its run's journal.
const LEAF_WORK: &str = "child";

/// What a role leaf remembers from one attempt to the next.
#[derive(Serialize, Deserialize)]
struct LeafWork {
    /// A digest of the latest child's task.
    task: u64,
    /// The records of the children that have ended.
    handover: Option<EarlierChild>,
    child: LatestChild,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LatestChild {
    /// There has been no child, or the latest has failed or been killed.
    None,
    /// A child of this name may exist.
    Named(Name),
    Spawned(Name),
    /// The child has succeeded, with this result.
    Succeeded(Value),
    /// The child of this id has ended, and nobody knows what it had done.
    Lost(Arc<str>),
}

impl LeafWork {
    fn note_end(&mut self, ended: &Ended) {
        if let Some(left) = &ended.handover
            && self.handover.as_ref().is_none_or(|earlier| left.records.continues(&earlier.records))
        {
            self.handover = Some(left.clone());
        }
        self.child = match (&ended.ending, &ended.handover) {
            (Ending::Succeeded, _) => LatestChild::Succeeded(ended.result.clone()),
            (_, Some(_)) => LatestChild::None,
            (_, None) => LatestChild::Lost(ended.profile.name().id.clone()),
        };
    }

    fn save(&self, cx: &Ctx) {
        let has_done_nothing = matches!(self.child, LatestChild::None)
            && self.handover.as_ref().is_none_or(|earlier| earlier.records.is_empty());
        let may_have_acted = !has_done_nothing && cx.marking != Some(Safety::Harmless);
        cx.set_work_value(LEAF_WORK, may_have_acted.then_some(self.task), self);
    }

    fn save_with(&self, child: LatestChild, cx: &Ctx) {
        Self { task: self.task, handover: self.handover.clone(), child }.save(cx);
    }
}

/// Kills the child when its leaf is halted.
struct KillOnHalt<'a>(AgentHandle, &'a Ctx);

impl Drop for KillOnHalt<'_> {
    fn drop(&mut self) {
        if !self.1.link().is_abandoned() {
            self.0.kill_soon();
        }
    }
}

impl Participant {
    /// Makes one attempt at the work of the role leaf `name`, and gives the result.
    pub async fn run_leaf_child(
        &self,
        name: &str,
        task: Value,
        role: Role,
        cx: &Ctx,
    ) -> Result<Value, BoxError> {
        let is_at_most_once = cx.marking.is_none();
        if is_at_most_once {
            cx.check_not_hidden(name).await.map_err(Fatal::new)?;
        }
        let digest = digest_value(&task);
        let verdict = Box::pin(cx.ask_about_dead_letter(name, LEAF_WORK, digest, &task)).await;
        if let Verdict::Denied(reason) = verdict {
            return Err(StepError::Denied(reason).into());
        }
        let mut work = match cx.work_value::<LeafWork>(LEAF_WORK).map_err(Fatal::new)? {
            None => LeafWork { task: digest, handover: None, child: LatestChild::None },
            Some(WorkValue { value, is_earlier: true, doubt }) => {
                let mut work = self.end_latest_child(value).await?;
                // A new child takes over the records, and asks the host about each effect.
                if let Some(earlier) = work.handover.as_mut().filter(|_| !doubt.is_none()) {
                    Arc::make_mut(&mut earlier.records).doubt = doubt;
                    if let LatestChild::Succeeded(_) = work.child {
                        work.child = LatestChild::None;
                    }
                }
                work
            }
            Some(WorkValue { mut value, is_earlier: false, .. }) => {
                // A swarm with no store cannot say whether the child ran before the resume.
                if let LatestChild::Named(child) = &value.child
                    && !self.core.settings.is_durable
                {
                    value.child = LatestChild::Lost(child.id.clone());
                }
                value
            }
        };
        match &work.child {
            LatestChild::Succeeded(result) if is_at_most_once && work.task == digest => {
                work.save(cx);
                cx.note_reuse(name);
                return Ok(result.clone());
            }
            LatestChild::Lost(id) if is_at_most_once => {
                return Err(Fatal::new(format!(
                    "`{name}` is not tried again, because the records of its earlier agent `{id}` are gone, and its \
                    effects could be repeated; to repeat them, write `retry(n, afresh)` or mark the leaf `#[idempotent]`"
                ))
                .into());
            }
            _ => {}
        }

        if is_at_most_once
            && let Err(reason) = Box::pin(cx.ask_if_leaf_may_run(name, LEAF_WORK, &task)).await
        {
            return Err(StepError::Denied(reason).into());
        }
        work.task = digest;
        let mut earlier = work.handover.clone();
        if !is_at_most_once && let Some(earlier) = &mut earlier {
            Arc::make_mut(&mut earlier.records).forget_operations();
        }
        let order = Spawn { link: ParentLink::Leaf, earlier, ..Spawn::of(role, task) };
        let on_named = |child: &Name| {
            if is_at_most_once {
                cx.require_persisted();
            }
            work.save_with(LatestChild::Named(child.clone()), cx);
        };
        let profile = Box::pin(self.spawn_named(&order, Some(cx.recorder()), &on_named)).await?;
        work.save_with(LatestChild::Spawned(profile.name().clone()), cx);
        cx.note_new_try(LEAF_WORK);
        let child = AgentHandle::new(self.clone(), profile).recorded_by(cx.recorder());
        let child = KillOnHalt(child, cx);
        let result = child.0.join::<Value>().await;
        // The swarm may have forgotten the child by the time of the next attempt.
        if let Some(ended) = child.0.ended_here() {
            work.note_end(&ended);
            work.save(cx);
        }
        Ok(result?)
    }

    /// Kills the child of an earlier attempt if it is alive, and notes how it has ended.
    async fn end_latest_child(&self, mut work: LeafWork) -> Result<LeafWork, SwarmError> {
        let (LatestChild::Named(name) | LatestChild::Spawned(name)) = &work.child else {
            return Ok(work);
        };
        let core = &self.core;
        // The spawn goes on when its leaf is halted, and may not have listed the child yet.
        drop(core.leaf_spawns.write().await);
        let news = core.news_of(name);
        retry_store(|| core.kill(name, Kill::WithParent)).await;
        match self.ending_of(name, &news, Some(Awaited::End(name.id.clone())), None).await {
            Ok(ended) => work.note_end(&ended),
            Err(SwarmError::UnknownRecipient(_)) => {
                work.child = match work.child {
                    LatestChild::Spawned(name) => LatestChild::Lost(name.id),
                    _ => LatestChild::None,
                };
            }
            Err(error) => return Err(error),
        }
        Ok(work)
    }
}

//! Spawning: the parent records the child's name, so that a resume finds it. The child then joins its queue, and then the roster.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attached_child::ask_if_it_may_run;
use super::hosting::Arrival;
use super::takeover::EarlierChild;
use crate::core::digest::digest_value;
use crate::core::event::EventKind;
use crate::host::{Action, HeldRun, HostedRun, Recorder};
use crate::mail::Address;
use crate::store::Release;
use crate::swarm::core::Core;
use crate::swarm::limits::{check_channel, check_depth, check_name};
use crate::swarm::profile::{Identity, Name, ParentLink, ParentsWork};
use crate::swarm::retry::{retry_store, retry_store_errors};
use crate::swarm::routing::participant::Participant;
use crate::swarm::{Limit, Profile, Role, Spawn, SwarmError};

/// The name of a spawn among an agent's operations.
pub(super) const SPAWN: &str = "spawn";

/// How far a spawn has come.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SpawnRecord {
    /// An agent of this name may exist.
    Named(Name),
    /// An earlier attempt has spawned this attached child, which may have to be replaced.
    Found(Profile),
    /// An agent of this name may exist, in place of an earlier attempt's child, which has left these records.
    Replacing(Name, Profile, EarlierChild),
    Settled(Result<Profile, SwarmError>),
}

impl SpawnRecord {
    pub fn child(&self) -> Option<&Profile> {
        match self {
            Self::Found(child) | Self::Settled(Ok(child)) => Some(child),
            _ => None,
        }
    }
}

/// Is told each name that a new agent may get, before the agent exists.
type OnNamed<'a> = &'a (dyn Fn(&Name) + Sync);

impl Participant {
    /// Spawns an agent, unless the `recorder` says that it has been spawned.
    pub async fn spawn(
        &self,
        order: &Spawn,
        recorder: Option<&Recorder>,
    ) -> Result<Profile, SwarmError> {
        self.spawn_named(order, recorder, &|_| {}).await
    }

    /// As [`spawn`](Self::spawn), for a caller that must record the agent's name first.
    pub(super) async fn spawn_named(
        &self,
        order: &Spawn,
        recorder: Option<&Recorder>,
        on_named: OnNamed<'_>,
    ) -> Result<Profile, SwarmError> {
        let profile = match recorder {
            Some(recorder) => self.spawn_once(order, recorder, on_named).await?,
            None => {
                let (progress, work) = (self.begin_spawn(order), ParentsWork::default());
                self.complete_spawn(progress, order, &work, on_named, |_| {}).await?
            }
        };
        // After a resume, only its leaf has the role of a leaf's child.
        if order.link == ParentLink::Leaf {
            retry_store(|| self.core.host_unclaimed(profile.name(), order.own_role.clone())).await;
        }
        Ok(profile)
    }

    async fn spawn_once(
        &self,
        order: &Spawn,
        recorder: &Recorder,
        on_named: OnNamed<'_>,
    ) -> Result<Profile, SwarmError> {
        let input = digest_value(&(&order.role, &order.task, &order.id));
        let mut operation = recorder.begin(Action::Write(SPAWN, input));
        // Each attempt of a leaf has a child of its own.
        let is_kept = order.link != ParentLink::Leaf;
        if is_kept
            && operation.may_share_work
            && let Err(denial) = self.ask_if_in_doubt(order, &mut operation).await
        {
            operation.finish();
            return Err(denial);
        }
        let mut is_earlier = false;
        let may_reuse = |progress: &SpawnRecord| {
            is_earlier = is_kept && !matches!(progress, SpawnRecord::Settled(Err(_)));
            is_earlier
        };
        let replayed = operation.replay(may_reuse).await;
        operation.keep_if_halted(is_kept);
        operation.begin_waiting();
        let is_attached = order.link == ParentLink::Attached;
        let progress = match replayed {
            Some(SpawnRecord::Settled(Ok(child))) if is_earlier && is_attached => {
                operation.record(&SpawnRecord::Found(child.clone()));
                self.keep_or_replace(child, order, &mut operation).await
            }
            Some(SpawnRecord::Found(child)) => {
                self.keep_or_replace(child, order, &mut operation).await
            }
            Some(SpawnRecord::Settled(spawned)) => {
                if let Ok(child) = &spawned {
                    self.note_reused_child(child);
                }
                operation.finish();
                return spawned;
            }
            Some(named) => named,
            None => {
                if is_kept && let Err(denial) = ask_if_it_may_run(order, &mut operation).await {
                    operation.finish_with(&SpawnRecord::Settled(Err(denial.clone())));
                    return Err(denial);
                }
                if is_attached {
                    self.kill_superseded_children(order, recorder).await;
                }
                self.begin_spawn(order)
            }
        };
        let work = self.present_work(order, recorder);
        let record = |progress: &SpawnRecord| operation.record(progress);
        let spawned = self.complete_spawn(progress, order, &work, on_named, record).await;
        operation.finish_with(&SpawnRecord::Settled(spawned.clone()));
        spawned
    }

    /// Where in this participant's work the child of `order` is spawned.
    fn present_work(&self, order: &Spawn, recorder: &Recorder) -> ParentsWork {
        if order.link == ParentLink::Detached {
            return ParentsWork::default();
        }
        let in_hand = self
            .mailbox
            .state()
            .ledger
            .in_hand
            .as_ref()
            .filter(|held| !held.is_returned)
            .map(|held| held.mail.id().clone());
        ParentsWork {
            scope: recorder.scope_name(),
            mail: in_hand,
            is_for_one_attempt: order.link == ParentLink::Leaf || !recorder.is_at_most_once(),
        }
    }

    pub(super) fn note_reused_child(&self, child: &Profile) {
        if child.0.parent.as_ref() != self.profile.as_ref().map(Profile::name) {
            self.note_skipped_send();
        }
    }

    fn begin_spawn(&self, order: &Spawn) -> SpawnRecord {
        match self.count_spawn() {
            Ok(()) => SpawnRecord::Named(self.name(order)),
            Err(error) => SpawnRecord::Settled(Err(error)),
        }
    }

    /// A stored run is to `record` each name before an agent gets it.
    async fn complete_spawn(
        &self,
        mut progress: SpawnRecord,
        order: &Spawn,
        work: &ParentsWork,
        on_named: OnNamed<'_>,
        mut record: impl FnMut(&SpawnRecord),
    ) -> Result<Profile, SwarmError> {
        loop {
            let (name, earlier) = match &progress {
                SpawnRecord::Named(name) => (name, order.earlier.as_ref()),
                SpawnRecord::Replacing(name, _, earlier) => (name, Some(earlier)),
                SpawnRecord::Found(child) => return Ok(child.clone()),
                SpawnRecord::Settled(spawned) => return spawned.clone(),
            };
            on_named(name);
            let create = || self.create(name.clone(), order, work, earlier);
            let created = if self.is_stored {
                record(&progress);
                self.mailbox.stored().await;
                retry_store_errors(create).await
            } else {
                create().await
            };
            progress = match (created, progress) {
                (Err(SwarmError::DuplicateId(_)), SpawnRecord::Named(_)) if order.id.is_none() => {
                    SpawnRecord::Named(self.name(order))
                }
                (Err(SwarmError::DuplicateId(_)), SpawnRecord::Replacing(_, child, earlier))
                    if order.id.is_none() =>
                {
                    SpawnRecord::Replacing(self.name(order), child, earlier)
                }
                // After an error, the next attempt would know nothing of the earlier child, and would repeat its work.
                (Err(_), SpawnRecord::Replacing(_, child, _)) => return Ok(child),
                (created, _) => return created,
            };
        }
    }

    pub(super) fn count_spawn(&self) -> Result<(), SwarmError> {
        let max_spawns = self.core.settings.max_spawns;
        if self.profile.is_none() {
            return Ok(());
        }
        if self.mailbox.state().ledger.spawned >= max_spawns {
            return Err(self.core.reached(self.mailbox.id.as_ref(), Limit::Spawns, max_spawns));
        }
        self.mailbox.write(|ledger| ledger.spawned += 1);
        Ok(())
    }

    pub(super) fn name(&self, order: &Spawn) -> Name {
        let numbered = || {
            format!("{}-{}", order.role, self.core.last_number.fetch_add(1, Ordering::Relaxed) + 1)
        };
        Name { id: order.id.clone().unwrap_or_else(numbered).into(), key: self.core.new_key() }
    }

    /// The parent of the agent that `order` asks for, if it has one.
    async fn parent_for(&self, order: &Spawn) -> Result<Option<Profile>, SwarmError> {
        let parent = match (&order.parent, &self.profile) {
            (None, None) if order.link == ParentLink::Attached => {
                let why = "only an agent's child can be `attached()`; name that agent with `Spawn::parent`";
                return Err(SwarmError::Invalid(why.into()));
            }
            (None, own) => own.clone(),
            (Some(id), None) => {
                let live = self.core.roster.live(id).await?;
                Some(live.ok_or_else(|| SwarmError::UnknownRecipient(id.into()))?.profile)
            }
            (Some(_), Some(_)) => {
                return Err(SwarmError::Invalid(
                    "an agent is the parent of those that it spawns, and cannot name another"
                        .into(),
                ));
            }
        };
        let max_depth = self.core.settings.max_depth;
        if parent.as_ref().is_some_and(|parent| parent.depth() >= max_depth) {
            return Err(SwarmError::Limit { limit: Limit::Depth, value: max_depth.into() });
        }
        Ok(parent)
    }

    fn role_for(&self, order: &Spawn) -> Result<Arc<Role>, SwarmError> {
        match &order.own_role {
            Some(_) if self.core.settings.is_durable && order.link != ParentLink::Leaf => {
                Err(SwarmError::Invalid(format!(
                    "an attached swarm must find the role `{}` again after a resume; add it with `roles`, and spawn it by name",
                    order.role
                )))
            }
            Some(role) => Ok(role.clone()),
            None => self.core.role(&order.role).cloned(),
        }
    }

    async fn create(
        &self,
        name: Name,
        order: &Spawn,
        work: &ParentsWork,
        earlier: Option<&EarlierChild>,
    ) -> Result<Profile, SwarmError> {
        let core = &self.core;
        match self.admit(name, order, work, earlier).await {
            Err(SwarmError::Limit { limit, value }) => {
                Err(core.reached(self.mailbox.id.as_ref(), limit, value))
            }
            Err(SwarmError::DuplicateId(id)) if order.or_existing && order.id.is_some() => {
                core.profile_of(&id).await?.ok_or(SwarmError::DuplicateId(id))
            }
            other => other,
        }
    }

    async fn admit(
        &self,
        name: Name,
        order: &Spawn,
        work: &ParentsWork,
        earlier: Option<&EarlierChild>,
    ) -> Result<Profile, SwarmError> {
        let core = self.core.clone();
        core.check_open()?;
        let role = self.role_for(order)?;
        check_name("an agent's id", &name.id)?;
        check_depth("the metadata", &order.metadata.clone().into())?;
        let mut channels = Vec::new();
        for channel in &order.channels {
            check_channel(channel)?;
            channels.extend((!channels.contains(channel)).then(|| channel.clone()));
        }
        let task = order.task.as_ref().map_err(|why| {
            SwarmError::Invalid(format!("the task cannot be turned into JSON: {why}"))
        })?;
        let parent = self.parent_for(order).await?;
        let draft = Profile(Arc::new(Identity {
            name,
            role: order.role.clone(),
            task: core.payload(task)?,
            serial: 0,
            depth: parent.as_ref().map_or(0, |parent| parent.depth() + 1),
            parent: parent.map(|parent| parent.name().clone()),
            link: order.link,
            spawned_in: work.clone(),
            budget: order.budget.clone(),
            metadata: order.metadata.clone(),
        }));
        let run = role.make_run(&draft, &core)?;
        let listing = core.clone().list(draft, channels, earlier.cloned(), role, run);
        if !core.settings.is_durable {
            return listing.await;
        }
        // A spawner that is halted must not leave its work half done.
        let under_way = match order.link {
            ParentLink::Leaf => Some(core.leaf_spawns.clone().read_owned().await),
            _ => None,
        };
        let listing = async move {
            let _under_way = under_way;
            listing.await
        };
        let listing = core.runtime.spawn(tracing::Instrument::in_current_span(listing));
        listing.await.unwrap_or(Err(SwarmError::Closed))
    }
}

impl Core {
    /// Lists an agent, and has it run. It is in its queue before it is listed, so that no crash leaves an agent that
    /// nobody claims.
    async fn list(
        self: Arc<Self>,
        draft: Profile,
        channels: Vec<Address>,
        earlier: Option<EarlierChild>,
        role: Arc<Role>,
        run: HostedRun,
    ) -> Result<Profile, SwarmError> {
        let (name, mut held) = (draft.name(), None);
        if self.settings.is_durable {
            if let Some(listed) =
                self.roster.earlier(name, earlier.as_ref().map(|it| &it.name)).await?
            {
                return Ok(listed);
            }
            let id = self.run_id(name);
            let hold = self.settings.store.hold(&id).await?;
            held = Some(HeldRun::new(&self.host, id, hold));
            self.enqueue(&draft).await?;
        }
        let listener = self.listen_for_orders(name);
        let turn = self.roster.writing.lock().await;
        let admitted = match self.check_open() {
            Ok(()) => {
                self.roster
                    .admit(&draft.0, &channels, earlier.as_ref(), self.settings.max_agents)
                    .await
            }
            Err(closed) => Err(closed),
        };
        let live = match (admitted, &held) {
            (Ok(live), _) => live,
            // After an error of the store's, it may be listed all the same. Whoever claims it finds out.
            (Err(error @ SwarmError::Store(_)), _) | (Err(error), None) => return Err(error),
            (Err(refusal), Some(held)) => {
                drop(turn);
                let _ = held.hold.delete().await;
                self.monitor.note_activity();
                return Err(refusal);
            }
        };
        let profile = live.profile.clone();
        let parent = profile.parent().map(String::from);
        self.emit(Some(&name.id), || EventKind::AgentSpawned { role: role.name.clone(), parent });
        if self.settings.is_clustered {
            // Other processes number their agents too.
            self.last_number.fetch_max(profile.0.serial, Ordering::Relaxed);
        }
        match held {
            Some(held) if self.settings.is_clustered && profile.is_queued() => {
                drop(turn);
                held.release(Release::Wait(Some(Duration::ZERO))).await;
            }
            held => self.host(Arrival { live, role, run: Some(run), held, listener }),
        }
        Ok(profile)
    }
}

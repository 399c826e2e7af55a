//! Listing an agent, changing its record, and striking it out. The records that point to it change with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::records::{Child, Ended, Live, Parked};
use super::{CHILD, ENDED, LIVE, Read, Roster, STUCK, UNSETTLED, WATCHER, encode};
use crate::core::lock;
use crate::mail::{Address, Ending};
use crate::store::{StoreError, Swap};
use crate::swarm::profile::{Identity, Name};
use crate::swarm::supervision::takeover::EarlierChild;
use crate::swarm::{Limit, Profile, SwarmError};

/// How many ended agents a swarm with no store remembers. A handle keeps its own agent's result.
const REMEMBERED: usize = 10_000;

/// The records of an id, as they were read.
struct IdRecords {
    live: Read<Live>,
    ended: Read<Ended>,
}

impl IdRecords {
    /// The agent of this very name, if it was spawned before a resume. The agent may have the id of one that it `replaces`.
    fn earlier(&self, name: &Name, replaces: Option<&Name>) -> Result<Option<Profile>, SwarmError> {
        let (live, ended) = (self.live.value.as_ref(), self.ended.value.as_ref());
        match live.map(|live| &live.profile).or(ended.map(|ended| &ended.profile)) {
            Some(holder) if holder.name() == name => Ok(Some(holder.clone())),
            Some(holder) if Some(holder.name()) == replaces => Ok(None),
            Some(_) if !ended.is_some_and(|ended| matches!(ended.ending, Ending::Killed)) => {
                Err(SwarmError::DuplicateId(name.id.to_string()))
            }
            _ => Ok(None),
        }
    }
}

impl Roster {
    /// The records that exist for as long as an agent's record says so, by key.
    fn pointers(&self, agent: Option<&Live>) -> BTreeMap<String, Vec<u8>> {
        let Some(Live { profile, channels, parked, stuck, .. }) = agent else {
            return BTreeMap::new();
        };
        let (name, id) = (profile.name(), profile.id());
        let memberships = channels.iter().map(|channel| self.channel_key(channel, id));
        let watches =
            parked.watched.iter().map(|other| self.key(&format!("{WATCHER}/{}", other.key), id));
        let stuck = stuck.as_ref().map(|_| self.key(STUCK, id));
        let mut pointers = BTreeMap::from_iter(
            memberships.chain(watches).chain(stuck).map(|key| (key, encode(name))),
        );
        if let Some(parent) = profile.0.parent.as_ref().filter(|_| profile.is_attached()) {
            let child = Child {
                name: name.clone(),
                serial: profile.0.serial,
                spawned_in: profile.0.spawned_in.clone(),
            };
            pointers.insert(self.key(&format!("{CHILD}/{}", parent.key), id), encode(&child));
        }
        pointers
    }

    /// The changes from the record `before`, as it was read, to `after`.
    fn swaps(&self, before: Read<Live>, after: Option<&Live>) -> Vec<Swap> {
        let (old, mut new) = (self.pointers(before.value.as_ref()), self.pointers(after));
        let mut swaps = vec![before.becomes(after)];
        for (key, value) in old {
            if new.remove(&key).is_none() {
                swaps.push(Swap::new(key, Some(value), None));
            }
        }
        swaps.extend(new.into_iter().map(|(key, value)| Swap::new(key, None, Some(value))));
        swaps
    }

    /// The record of `agent`, or `None` if that has ended.
    async fn read_live(&self, agent: &Name) -> Result<Option<(Live, Read<Live>)>, StoreError> {
        let read = self.read::<Live>(self.key(LIVE, &agent.id)).await?;
        Ok(read.value.clone().filter(|live| live.profile.name() == agent).map(|live| (live, read)))
    }

    async fn read_id(&self, id: &str) -> Result<IdRecords, StoreError> {
        // In this order, an agent that ends in between is found.
        Ok(IdRecords {
            live: self.read(self.key(LIVE, id)).await?,
            ended: self.read(self.key(ENDED, id)).await?,
        })
    }

    /// The agent of this very name, if it was spawned before a resume. It is an error if another has its id,
    /// other than the one that it `replaces`.
    pub async fn earlier(
        &self,
        name: &Name,
        replaces: Option<&Name>,
    ) -> Result<Option<Profile>, SwarmError> {
        self.read_id(&name.id).await?.earlier(name, replaces)
    }

    /// Lists an agent, and gives it its serial number. The caller has the turn to write.
    pub async fn admit(
        &self,
        identity: &Identity,
        channels: &[Address],
        earlier: Option<&EarlierChild>,
        max_agents: u64,
    ) -> Result<Live, SwarmError> {
        loop {
            let (mut head, old_head) = self.read_head().await?;
            let records = self.read_id(&identity.name.id).await?;
            if records.earlier(&identity.name, earlier.map(|it| &it.name))?.is_some() {
                return Err(StoreError::Held(identity.name.id.to_string()).into());
            }
            if head.alive >= max_agents {
                return Err(SwarmError::Limit { limit: Limit::Agents, value: max_agents });
            }
            let profile = Profile(Arc::new(Identity { serial: head.spawned, ..identity.clone() }));
            head.spawned = head.spawned.saturating_add(1);
            head.count(&profile, 1);
            let (orders, parked) = Default::default();
            let earlier = earlier.cloned().map(Arc::new);
            let agent =
                Live { profile, orders, channels: channels.to_vec(), parked, stuck: None, earlier };
            let mut swaps = self.swaps(records.live, Some(&agent));
            swaps.extend([old_head.becomes(Some(&head)), records.ended.becomes(None)]);
            if let Some(parent) = identity.parent.as_ref().filter(|_| agent.profile.is_attached()) {
                // Its parent must be alive until it is listed, or nobody would kill it.
                let (_, read) = self
                    .read_live(parent)
                    .await?
                    .ok_or_else(|| SwarmError::Killed(parent.id.to_string()))?;
                swaps.push(read.stays());
            }
            if self.store.swap_records(swaps).await? {
                return Ok(agent);
            }
        }
    }

    /// Changes an agent's record, and gives the new one. Gives `None` if the agent has ended.
    pub async fn change(
        &self,
        agent: &Name,
        change: impl Fn(&mut Live),
    ) -> Result<Option<Live>, StoreError> {
        let _turn = self.writing.lock().await;
        self.change_in_turn(agent, change).await
    }

    /// As [`change`](Self::change), for a caller that has the turn to write.
    pub async fn change_in_turn(
        &self,
        agent: &Name,
        change: impl Fn(&mut Live),
    ) -> Result<Option<Live>, StoreError> {
        while let Some((mut live, read)) = self.read_live(agent).await? {
            change(&mut live);
            if self.store.swap_records(self.swaps(read, Some(&live))).await? {
                return Ok(Some(live));
            }
        }
        Ok(None)
    }

    /// Notes what an agent waits for as it leaves memory. Gives `false` if one that it watches has ended or is
    /// stuck, and so will not wake it.
    pub async fn note_parked(&self, agent: &Name, parked: &Parked) -> Result<bool, StoreError> {
        let _turn = self.writing.lock().await;
        while let Some((mut live, read)) = self.read_live(agent).await? {
            let mut conditions = Vec::new();
            for other in parked.watched.iter().filter(|other| *other != agent) {
                match self.read_live(other).await? {
                    Some((other, read))
                        if other.stuck.is_none() || other.orders.killed.is_some() =>
                    {
                        conditions.push(read.stays())
                    }
                    _ => return Ok(false),
                }
            }
            if live.parked == *parked {
                break;
            }
            live.parked = parked.clone();
            conditions.extend(self.swaps(read, Some(&live)));
            if self.store.swap_records(conditions).await? {
                break;
            }
        }
        Ok(true)
    }

    /// Strikes an agent out. If it `is_unsettled`, it has unknown outcomes that are still open. The caller has the
    /// turn to write.
    pub async fn end(&self, ended: &Ended, is_unsettled: bool) -> Result<(), StoreError> {
        let agent = ended.profile.name();
        loop {
            let (mut head, old_head) = self.read_head().await?;
            let Some((_, read)) = self.read_live(agent).await? else { return Ok(()) };
            head.count(&ended.profile, -1);
            let mut swaps = self.swaps(read, None);
            swaps.push(old_head.becomes(Some(&head)));
            swaps.push(Swap::new(self.key(ENDED, &agent.id), None, Some(encode(ended))));
            if is_unsettled {
                swaps.push(
                    self.read(self.key(UNSETTLED, &agent.key)).await?.becomes(Some(&ended.profile)),
                );
            }
            if self.store.swap_records(swaps).await? {
                break;
            }
        }
        let oldest = self.remembered.as_ref().and_then(|remembered| {
            let remembered = &mut *lock(remembered);
            remembered.push_back(agent.clone());
            (remembered.len() > REMEMBERED).then(|| remembered.pop_front())?
        });
        match oldest {
            Some(oldest) => self.forget(&oldest).await,
            None => Ok(()),
        }
    }

    pub async fn forget(&self, agent: &Name) -> Result<(), StoreError> {
        let read = self.read::<Ended>(self.key(ENDED, &agent.id)).await?;
        if let Some(ended) = read.value.as_ref().filter(|ended| ended.profile.name() == agent) {
            if ended.profile.is_attached() {
                self.forget_left_replies(agent).await?;
            }
            self.store.swap_records(vec![read.becomes(None)]).await?;
        }
        Ok(())
    }
}

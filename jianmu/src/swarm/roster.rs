//! A swarm's agents, groups and spending, as records in its store. `docs/swarm.md` gives the format.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::builder::Settings;
use super::profile::{Identity, Name};
use super::{Limit, Profile, SwarmError};
use crate::budget::Budget;
use crate::core::lock;
use crate::mail::{Address, Ending};
use crate::store::{Store, StoreError, Swap};

/// The version of a swarm's records, mail, and notes in its agents' runs.
pub(super) const FORMAT: u64 = 1;
/// How many ended agents a swarm with no store remembers. A handle keeps its own agent's result.
const REMEMBERED: usize = 10_000;

pub(super) const LIVE: &str = "live";
pub(super) const ENDED: &str = "ended";
const HEAD: &str = "head";
const CHANNEL: &str = "channel";
const CHILD: &str = "child";
const ORDERS: &str = "orders";
pub(super) const BUDGET: &str = "budget";

#[derive(Serialize, Deserialize)]
struct Head {
    format: u64,
    alive: u64,
    spawned: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Live {
    pub profile: Profile,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Address>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ended {
    pub profile: Profile,
    pub ending: Ending,
    pub result: Value,
    /// How far it had read its mailbox.
    pub cursor: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Child {
    pub name: Name,
    serial: u64,
}

/// What an agent in another process is to do.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub agent: Name,
    pub bits: u8,
}

pub(super) enum Admitted {
    New(Live),
    /// An agent with this very key was spawned before a resume.
    Earlier(Profile),
}

/// A record as it was read, for a change that depends on it.
pub(super) struct Read<T> {
    key: String,
    bytes: Option<Vec<u8>>,
    pub value: Option<T>,
}

impl<T: Serialize> Read<T> {
    pub fn becomes(self, value: Option<&T>) -> Swap {
        Swap::new(self.key, self.bytes, value.map(encode))
    }

    pub fn stays(self) -> Swap {
        Swap::new(self.key, self.bytes.clone(), self.bytes)
    }
}

/// Their values have been through JSON already, so they cannot fail to encode.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default().into_boxed_slice().into_vec()
}

pub(super) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(bytes)
        .map_err(|error| StoreError::Corrupt(format!("the record `{key}` is unreadable: {error}")))
}

/// As JSON, so that no name is the start of another, and any text stays data.
pub(super) fn quoted(name: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(name).unwrap_or_default()
}

pub(super) struct Roster {
    store: Arc<dyn Store>,
    /// What all its keys start with.
    pub prefix: String,
    is_clustered: bool,
    /// Writers in one process take turns, so that they need not try again and again.
    pub writing: tokio::sync::Mutex<()>,
    /// With no store: the ended agents, oldest first.
    remembered: Option<Mutex<VecDeque<Name>>>,
}

impl Roster {
    pub fn new(settings: &Settings) -> Self {
        Self {
            store: settings.store.clone(),
            prefix: format!("swarm/{}/", quoted(&settings.name)),
            is_clustered: settings.is_clustered,
            writing: Default::default(),
            remembered: (!settings.is_durable).then(Mutex::default),
        }
    }

    pub fn key(&self, kind: &str, name: &str) -> String {
        format!("{}{kind}/{}", self.prefix, quoted(name))
    }

    fn channel_key(&self, channel: &Address, agent: &str) -> String {
        self.key(&format!("{CHANNEL}/{}", quoted(channel)), agent)
    }

    pub async fn read<T: DeserializeOwned>(&self, key: String) -> Result<Read<T>, StoreError> {
        let bytes = self.store.records(&key).await?.pop().map(|(_, bytes)| bytes);
        let value = bytes.as_ref().map(|bytes| decode(&key, bytes)).transpose()?;
        Ok(Read { key, bytes, value })
    }

    pub async fn all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, StoreError> {
        let records = self.store.records(&format!("{}{kind}/", self.prefix)).await?;
        records.iter().map(|(key, bytes)| decode(key, bytes)).collect()
    }

    async fn head(&self) -> Result<(Head, Read<Head>), StoreError> {
        let mut read = self.read::<Head>(self.key(HEAD, "")).await?;
        match read.value.take().unwrap_or(Head { format: FORMAT, alive: 0, spawned: 0 }) {
            Head { format, .. } if format > FORMAT => {
                Err(StoreError::Newer { found: format, known: FORMAT })
            }
            head => Ok((head, read)),
        }
    }

    pub async fn spawned(&self) -> Result<u64, StoreError> {
        Ok(self.head().await?.0.spawned)
    }

    pub async fn live(&self, id: &str) -> Result<Option<Live>, StoreError> {
        Ok(self.read(self.key(LIVE, id)).await?.value)
    }

    pub async fn ended(&self, id: &str) -> Result<Option<Ended>, StoreError> {
        Ok(self.read(self.key(ENDED, id)).await?.value)
    }

    /// In the order of their spawning.
    pub async fn all_live(&self) -> Result<Vec<Live>, StoreError> {
        self.head().await?;
        let mut agents: Vec<Live> = self.all(LIVE).await?;
        agents.sort_by_key(|agent| agent.profile.0.serial);
        Ok(agents)
    }

    pub async fn subscribers(&self, channel: &Address) -> Result<Vec<Name>, StoreError> {
        self.all(&format!("{CHANNEL}/{}", quoted(channel))).await
    }

    /// The attached children that are alive, oldest first.
    pub async fn children(&self, parent: &Name) -> Result<Vec<Child>, StoreError> {
        let mut children: Vec<Child> = self.all(&format!("{CHILD}/{}", parent.key)).await?;
        children.sort_by_key(|child| child.serial);
        Ok(children)
    }

    /// The change that lists an agent among its parent's attached children, or strikes it out.
    fn kinship(&self, child: &Profile, is_alive: bool) -> Option<Swap> {
        let parent = child.0.parent.as_ref().filter(|_| child.is_attached())?;
        let entry = Some(encode(&Child { name: child.name().clone(), serial: child.0.serial }));
        let key = self.key(&format!("{CHILD}/{}", parent.key), child.id());
        Some(if is_alive { Swap::new(key, None, entry) } else { Swap::new(key, entry, None) })
    }

    /// The changes from one list of an agent's channels to another.
    fn memberships(&self, agent: &Name, before: &[Address], after: &[Address]) -> Vec<Swap> {
        let entry = |list: &[Address], channel| list.contains(channel).then(|| encode(agent));
        let changed = before
            .iter()
            .chain(after)
            .filter(|channel| before.contains(channel) != after.contains(channel));
        changed
            .map(|channel| {
                Swap::new(
                    self.channel_key(channel, &agent.id),
                    entry(before, channel),
                    entry(after, channel),
                )
            })
            .collect()
    }

    /// Lists an agent, and gives it its serial number.
    pub async fn admit(
        &self,
        identity: &Identity,
        channels: &[Address],
        max_agents: u64,
    ) -> Result<Admitted, SwarmError> {
        let id = &identity.name.id;
        loop {
            let (head, old_head) = self.head().await?;
            let (live, ended) = (
                self.read::<Live>(self.key(LIVE, id)).await?,
                self.read::<Ended>(self.key(ENDED, id)).await?,
            );
            let was_killed =
                ended.value.as_ref().is_some_and(|ended| matches!(ended.ending, Ending::Killed));
            match live
                .value
                .as_ref()
                .map(|live| &live.profile)
                .or(ended.value.as_ref().map(|ended| &ended.profile))
            {
                Some(holder) if *holder.name() == identity.name => {
                    return Ok(Admitted::Earlier(holder.clone()));
                }
                Some(_) if !was_killed => return Err(SwarmError::DuplicateId(id.to_string())),
                _ if head.alive >= max_agents => {
                    return Err(SwarmError::Limit { limit: Limit::Agents, value: max_agents });
                }
                _ => {}
            }
            let profile = Profile(Arc::new(Identity { serial: head.spawned, ..identity.clone() }));
            let agent = Live { profile, paused: false, channels: channels.to_vec() };
            let head = Head {
                alive: head.alive.saturating_add(1),
                spawned: head.spawned.saturating_add(1),
                ..head
            };
            let mut swaps = self.memberships(&identity.name, &[], channels);
            if let Some(parent) = identity.parent.as_ref().filter(|_| agent.profile.is_attached()) {
                // Its parent must be alive until it is listed, or nobody would kill it.
                let read = self.read::<Live>(self.key(LIVE, &parent.id)).await?;
                if read.value.as_ref().is_none_or(|live| live.profile.name() != parent) {
                    return Err(SwarmError::Killed(parent.id.to_string()));
                }
                swaps.extend([read.stays()].into_iter().chain(self.kinship(&agent.profile, true)));
            }
            swaps.extend([
                old_head.becomes(Some(&head)),
                live.becomes(Some(&agent)),
                ended.becomes(None),
            ]);
            if self.store.swap_records(swaps).await? {
                return Ok(Admitted::New(agent));
            }
        }
    }

    /// Changes an agent's record, and says whether it is alive.
    pub async fn change(
        &self,
        agent: &Name,
        change: impl Fn(&mut Live),
    ) -> Result<bool, StoreError> {
        let _turn = self.writing.lock().await;
        loop {
            let read = self.read::<Live>(self.key(LIVE, &agent.id)).await?;
            let Some(before) = read.value.as_ref().filter(|live| live.profile.name() == agent)
            else {
                return Ok(false);
            };
            let mut after = before.clone();
            change(&mut after);
            let mut swaps = self.memberships(agent, &before.channels, &after.channels);
            swaps.push(read.becomes(Some(&after)));
            if self.store.swap_records(swaps).await? {
                return Ok(true);
            }
        }
    }

    /// Adds to an agent's orders, if it is alive.
    pub async fn leave_orders(&self, agent: &Name, bits: u8) -> Result<(), StoreError> {
        loop {
            let live = self.read::<Live>(self.key(LIVE, &agent.id)).await?;
            if live.value.as_ref().is_none_or(|live| live.profile.name() != agent) {
                return Ok(());
            }
            let earlier = self.read::<Orders>(self.key(ORDERS, &agent.id)).await?;
            let orders = Orders {
                agent: agent.clone(),
                bits: earlier.value.as_ref().map_or(bits, |earlier| earlier.bits | bits),
            };
            if self.store.swap_records(vec![live.stays(), earlier.becomes(Some(&orders))]).await? {
                return Ok(());
            }
        }
    }

    pub async fn orders(&self) -> Result<Vec<Orders>, StoreError> {
        self.all(ORDERS).await
    }

    /// Says whether they were still the same.
    pub async fn take_orders(&self, orders: &Orders) -> Result<bool, StoreError> {
        self.store
            .swap_records(vec![Swap::new(
                self.key(ORDERS, &orders.agent.id),
                Some(encode(orders)),
                None,
            )])
            .await
    }

    /// The caller has the turn to write.
    pub async fn end(&self, ended: &Ended) -> Result<(), StoreError> {
        let agent = ended.profile.name();
        loop {
            let ((head, old_head), live) =
                (self.head().await?, self.read::<Live>(self.key(LIVE, &agent.id)).await?);
            let Some(before) = live.value.as_ref().filter(|live| live.profile.name() == agent)
            else {
                return Ok(());
            };
            let mut swaps = self.memberships(agent, &before.channels, &[]);
            swaps.extend(self.kinship(&before.profile, false));
            if self.is_clustered {
                swaps.push(self.read::<Orders>(self.key(ORDERS, &agent.id)).await?.becomes(None));
            }
            let head = Head { alive: head.alive.saturating_sub(1), ..head };
            let record = Swap::new(self.key(ENDED, &agent.id), None, Some(encode(ended)));
            swaps.extend([old_head.becomes(Some(&head)), live.becomes(None), record]);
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
        if read.value.as_ref().is_some_and(|ended| ended.profile.name() == agent) {
            self.store.swap_records(vec![read.becomes(None)]).await?;
        }
        Ok(())
    }

    /// Adds what has been spent here to the record, and takes in what has been spent elsewhere.
    pub async fn share_spending(&self, budget: &Budget) -> Result<(), StoreError> {
        let _turn = self.writing.lock().await;
        loop {
            let read = self.read(self.key(BUDGET, "")).await?;
            let before = read.value.unwrap_or_default();
            let (all, new) = budget.to_store(before);
            if all == before || self.store.swap_records(vec![read.becomes(Some(&all))]).await? {
                budget.stored((all, new));
                return Ok(());
            }
        }
    }
}

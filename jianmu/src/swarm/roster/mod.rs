//! A swarm's agents, groups and spending, as records in its store. A record's key is `swarm/NAME/KIND/ID`,
//! and its value is JSON.

mod changes;
pub(super) mod records;
mod replies;
mod upgrade;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::records::{Child, Ended, FORMAT, Head, Live};
use super::builder::Settings;
use super::profile::Name;
use crate::budget::Budget;
use crate::mail::Address;
use crate::store::{Store, StoreError, Swap};

pub(super) const LIVE: &str = "live";
pub(super) const ENDED: &str = "ended";
pub(super) const BUDGET: &str = "budget";
pub(super) const GROUP: &str = "group";
pub(super) const PROCESS: &str = "process";
pub(super) const STUCK: &str = "stuck";
pub(super) const UNSETTLED: &str = "unsettled";
const HEAD: &str = "head";
const CHANNEL: &str = "channel";
const CHILD: &str = "child";
const REPLY: &str = "reply";
const WATCHER: &str = "watcher";

/// A record as it was read. A change made from it succeeds only if the record is still the same.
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

/// Encodes a record. Its values have been through JSON already, so this cannot fail.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default().into_boxed_slice().into_vec()
}

pub(super) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(bytes)
        .map_err(|error| StoreError::Corrupt(format!("the record `{key}` is unreadable: {error}")))
}

/// Quotes a name as JSON, for use in a key. No quoted name is the start of another, and none can be taken for
/// a separator.
pub(super) fn quoted(name: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(name).unwrap_or_default()
}

pub(super) struct Roster {
    store: Arc<dyn Store>,
    /// The start of every key of this swarm.
    pub prefix: String,
    /// Writers in one process take turns, so that they do not make each other's swaps fail.
    pub writing: tokio::sync::Mutex<()>,
    /// In a swarm with no store, the agents that have ended, oldest first.
    remembered: Option<Mutex<VecDeque<Name>>>,
}

impl Roster {
    pub fn new(settings: &Settings) -> Self {
        Self {
            store: settings.store.clone(),
            prefix: format!("swarm/{}/", quoted(&settings.name)),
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

    async fn read_head(&self) -> Result<(Head, Read<Head>), StoreError> {
        let mut read = self.read::<Head>(self.key(HEAD, "")).await?;
        let empty = || Head { format: FORMAT, alive: 0, spawned: 0, roles: Default::default() };
        match read.value.take().unwrap_or_else(empty) {
            Head { format, .. } if format > FORMAT => {
                Err(StoreError::Newer { found: format, known: FORMAT })
            }
            head => Ok((head, read)),
        }
    }

    pub async fn head(&self) -> Result<Head, StoreError> {
        Ok(self.read_head().await?.0)
    }

    /// The record of `agent`, unless that has ended.
    pub async fn live_as(&self, agent: &Name) -> Result<Option<Live>, StoreError> {
        Ok(self.live(&agent.id).await?.filter(|live| live.profile.name() == agent))
    }

    pub async fn live(&self, id: &str) -> Result<Option<Live>, StoreError> {
        Ok(self.read(self.key(LIVE, id)).await?.value)
    }

    pub async fn ended(&self, id: &str) -> Result<Option<Ended>, StoreError> {
        Ok(self.read(self.key(ENDED, id)).await?.value)
    }

    /// The agents that are alive, in the order of their spawning.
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

    /// The agents that have left memory while they wait for the end of `agent`.
    pub async fn watchers(&self, agent: &Name) -> Result<Vec<Name>, StoreError> {
        self.all(&format!("{WATCHER}/{}", agent.key)).await
    }

    /// Sets or removes a record on which nothing else depends.
    pub async fn put<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
        value: Option<&T>,
    ) -> Result<(), StoreError> {
        loop {
            let swap = self.read::<T>(self.key(kind, name)).await?.becomes(value);
            if swap.expected == swap.new || self.store.swap_records(vec![swap]).await? {
                return Ok(());
            }
        }
    }

    /// Adds what this process has spent to the budget's record, and tells `budget` what other processes have
    /// spent.
    pub async fn share_spending(&self, budget: &Budget) -> Result<(), StoreError> {
        let _turn = self.writing.lock().await;
        loop {
            let read = self.read(self.key(BUDGET, "")).await?;
            let before = read.value.unwrap_or_default();
            let update = budget.update_of(before);
            let mut swaps = vec![read.becomes(Some(&update.total))];
            for receipt in &update.receipts {
                if !receipt.is_stored(&*self.store).await? {
                    swaps.push(receipt.issue());
                }
            }
            if update.total == before || self.store.swap_records(swaps).await? {
                budget.note_update(&update);
                return Ok(());
            }
        }
    }
}

//! Snapshots: a copy of a whole swarm at one moment, kept in its store.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::core::{Core, POLL};
use super::limits::check_name;
use super::profile::Name;
use super::roster::records::{Ended, FORMAT, Live};
use super::roster::{BUDGET, ENDED, LIVE, PROCESS, decode, quoted};
use super::routing::ledger::{LEDGER, Ledger, highest_name};
use super::{Mail, Swarm, SwarmError};
use crate::core::event::EventKind;
use crate::core::lock;
use crate::host::StoredLasting;
use crate::store::{StoreError, Swap};

/// How often to try to delete a run whose last holder is still being dropped.
const TRIES: u32 = 100;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    format: u64,
    records: Vec<(String, String)>,
    agents: Vec<SavedAgent>,
}

#[derive(Serialize, Deserialize)]
struct SavedAgent {
    name: Name,
    /// The id of the copy of its run, if it had begun one.
    run: Option<String>,
    /// The mail that the agent had not yet received.
    mail: Vec<Mail>,
}

/// Keeps the agents from being polled until it is dropped, however the snapshot ends.
struct Frozen<'a>(&'a Core);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.thaw();
    }
}

impl Core {
    fn snapshot_key(&self, name: &str) -> Result<String, SwarmError> {
        self.check_open()?;
        self.check_alone("hold all agents still for a snapshot")?;
        check_name("a snapshot's name", name)?;
        Ok(format!("snapshot/{}/{}", quoted(&self.settings.name), quoted(name)))
    }

    async fn freeze(&self) -> Frozen<'_> {
        let frozen = Frozen(self);
        self.is_frozen.store(true, Ordering::Release);
        for agent in self.all_local() {
            while agent.unless_polled(|_| ()).is_none() {
                tokio::task::yield_now().await;
            }
        }
        frozen
    }

    /// The records that a restore replaces. The budget is left out, since what has been spent stays spent,
    /// and so are the records of live processes.
    async fn restorable_records(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let mut records = self.settings.store.records(&self.roster.prefix).await?;
        let processes = format!("{}{PROCESS}/", self.roster.prefix);
        records
            .retain(|(key, _)| *key != self.roster.key(BUDGET, "") && !key.starts_with(&processes));
        Ok(records)
    }

    async fn copy_run(&self, from: &str, to: &str) -> Result<bool, StoreError> {
        let Some(step) = self.settings.store.load(from, None).await?.pop() else {
            return Ok(false);
        };
        self.settings.store.fork(from, step.number, to).await.map(|()| true)
    }

    async fn save_agent(&self, name: Name) -> Result<SavedAgent, StoreError> {
        let copy = format!("snapshot/{}/{}", self.settings.name, self.new_key());
        let run = self.copy_run(&self.run_id(&name), &copy).await?.then_some(copy);
        let stored =
            StoredLasting::load(&*self.settings.store, run.as_ref().unwrap_or(&self.run_id(&name)))
                .await?;
        let ledger = stored.get::<Ledger>(LEDGER)?.unwrap_or_default();
        let store = &self.settings.mail_store;
        let mut pieces = store.read(&self.mailbox_name(&name.key), 0, usize::MAX).await?;
        pieces.retain(|(position, mail)| {
            let highest = || stored.get(&highest_name(&mail.id().origin)).ok()?;
            !ledger.has_passed(*position, mail, store.restarts().is_some(), highest)
        });
        Ok(SavedAgent { name, run, mail: pieces.into_iter().map(|(_, mail)| mail).collect() })
    }

    /// Puts an agent's run and mail back. The mail gets new positions, which are past the agent's cursor, as
    /// the old ones were.
    async fn restore_agent(
        &self,
        SavedAgent { name, run, mail }: &SavedAgent,
    ) -> Result<(), StoreError> {
        self.erase(name).await?;
        if let Some(run) = run {
            self.copy_run(run, &self.run_id(name)).await?;
        }
        for mail in mail {
            self.settings
                .mail_store
                .append(&self.mailbox_name(&name.key), mail, usize::MAX)
                .await?;
        }
        Ok(())
    }

    async fn erase(&self, agent: &Name) -> Result<(), StoreError> {
        for tries_left in (0..TRIES).rev() {
            match self.settings.store.delete(&self.run_id(agent)).await {
                Err(StoreError::Held(_)) if tries_left > 0 => tokio::time::sleep(POLL).await,
                other => {
                    other?;
                    break;
                }
            }
        }
        self.settings.mail_store.remove_through(&self.mailbox_name(&agent.key), u64::MAX).await
    }
}

impl Swarm {
    /// Copies the agents, their positions and their mail as they stand, under `name`, in place of any earlier
    /// snapshot of that name. The agents stand still meanwhile.
    ///
    /// # Errors
    ///
    /// If the swarm is not [attached](super::SwarmBuilder::attach), for which `store::Memory` will do, or if
    /// the store fails.
    pub async fn save_snapshot(&self, name: &str) -> Result<(), SwarmError> {
        let core = self.core();
        let store = &core.settings.store;
        let key = core.snapshot_key(name)?;
        if !core.settings.is_durable {
            return Err(SwarmError::Invalid(
                "a snapshot needs a swarm that is attached to a store".into(),
            ));
        }
        let _turn = core.roster.writing.lock().await;
        let frozen = core.freeze().await;
        let text =
            |(key, bytes): (String, Vec<u8>)| (key, String::from_utf8_lossy(&bytes).into_owned());
        let records = core.restorable_records().await?.into_iter().map(text).collect();
        let mut agents = Vec::new();
        for agent in core.roster.all_live().await? {
            agents.push(core.save_agent(agent.profile.name().clone()).await?);
        }
        drop(frozen);

        let mut earlier = core.roster.read::<Snapshot>(key).await?;
        let replaced = earlier.value.take();
        store
            .swap_records(vec![earlier.becomes(Some(&Snapshot {
                format: FORMAT,
                records,
                agents,
            }))])
            .await?;
        for run in replaced
            .iter()
            .flat_map(|snapshot| &snapshot.agents)
            .filter_map(|agent| agent.run.as_ref())
        {
            store.delete(run).await?;
        }
        Ok(())
    }

    /// Drops the present agents and their mail, and carries on from the snapshot `name`. Gives `false`, and
    /// changes nothing, if there is no such snapshot.
    ///
    /// Effects that came after the snapshot happen again. What the budget has spent stays spent.
    ///
    /// # Errors
    ///
    /// If the store fails. No agent runs then, until a restore has succeeded.
    pub async fn restore_snapshot(&self, name: &str) -> Result<bool, SwarmError> {
        let core = self.core();
        let key = core.snapshot_key(name)?;
        let _turn = core.roster.writing.lock().await;
        let Some(snapshot) = core.roster.read::<Snapshot>(key).await?.value else {
            return Ok(false);
        };
        if snapshot.format > FORMAT {
            return Err(StoreError::Newer { found: snapshot.format, known: FORMAT }.into());
        }
        if let Some(claiming) = core.stop_claiming() {
            let _ = claiming.await;
        }
        for agent in core.release_all() {
            while !agent.release() {
                tokio::task::yield_now().await;
            }
        }
        let kept = std::collections::BTreeMap::from_iter(
            snapshot.records.into_iter().map(|(key, text)| (key, text.into_bytes())),
        );
        let mut gone =
            Vec::from_iter(core.roster.all_live().await?.into_iter().map(|live| live.profile));
        let ended = core.roster.all::<Ended>(ENDED).await?.into_iter().map(|ended| ended.profile);
        gone.extend(
            ended.filter(|profile| !kept.contains_key(&core.roster.key(ENDED, profile.id()))),
        );
        for profile in gone {
            core.erase(profile.name()).await?;
        }
        for agent in &snapshot.agents {
            core.restore_agent(agent).await?;
        }
        let live_prefix = format!("{}{LIVE}/", core.roster.prefix);
        for (key, bytes) in kept.iter().filter(|(key, _)| key.starts_with(&live_prefix)) {
            core.enqueue(&decode::<Live>(key, bytes)?.profile).await?;
        }
        let mut swaps = std::collections::BTreeMap::from_iter(
            kept.into_iter().map(|(key, new)| (key.clone(), Swap::new(key, None, Some(new)))),
        );
        for (key, old) in core.restorable_records().await? {
            swaps.entry(key.clone()).or_insert_with(|| Swap::new(key, None, None)).expected =
                Some(old);
        }
        core.settings.store.swap_records(swaps.into_values().collect()).await?;
        for news in core.news.values() {
            *lock(&news.ended) = None;
            news.tell_all();
        }
        core.emit(None, || EventKind::SwarmRestored { snapshot: name.to_owned() });
        core.load().await.map(|()| true)
    }
}

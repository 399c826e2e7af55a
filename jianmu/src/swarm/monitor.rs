//! A background task that notices when all agents are waiting, and stores what they spend. It sleeps while
//! nothing happens.

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::core::Core;
use super::retry::retry_store;
use super::supervision::local::{LocalAgent, Phase};
use super::{Swarm, SwarmError};
use crate::budget::swarm::SwarmSpending;
use crate::core::event::EventKind;
use crate::core::future::first;
use crate::core::lock;
use crate::host::HostedRun;
use crate::store::StoreError;

/// The agents are looked at no more often than this.
const INTERVAL: Duration = Duration::from_millis(50);
/// How many waits an event lists. For a swarm with more agents than this, it lists only those that are in
/// memory.
const MAX_LISTED: usize = 1000;

/// What an agent waits for. An `Arc<str>` is another agent's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Awaited {
    /// Mail from anyone.
    Mail,
    /// That agent's reply.
    Reply(Arc<str>),
    /// That agent's end.
    End(Arc<str>),
    /// Room in that agent's mailbox.
    Room(Arc<str>),
    /// The host's answer to one of its requests.
    Answer,
    /// To be resumed.
    Resume,
    /// Nothing in the swarm: it runs `wait_forever`, waits for a signal, or is stuck.
    Nothing,
}

/// What one agent is waiting for, from [`Swarm::idle`]. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The agent's id.
    pub agent: String,
    /// What it waits for.
    pub awaited: Awaited,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` waits for {}", self.agent, self.awaited)
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Awaited::Mail => f.write_str("mail"),
            Awaited::Reply(other) => write!(f, "a reply from `{other}`"),
            Awaited::End(other) => write!(f, "`{other}` to end"),
            Awaited::Room(other) => write!(f, "room in the mailbox of `{other}`"),
            Awaited::Answer => f.write_str("the host's answer"),
            Awaited::Resume => f.write_str("the host to resume it"),
            Awaited::Nothing => f.write_str("nothing that the swarm can bring"),
        }
    }
}

#[derive(Default)]
pub(super) struct Monitor {
    /// Whether any agent has been polled since the monitor last looked at them.
    has_activity: AtomicBool,
    activity: Notify,
    /// Told when all agents wait.
    pub idle: Notify,
    pub spending: Arc<SwarmSpending>,
}

impl Monitor {
    pub fn note_activity(&self) {
        if !self.has_activity.load(Ordering::Acquire)
            && !self.has_activity.swap(true, Ordering::AcqRel)
        {
            self.activity.notify_one();
        }
    }
}

impl LocalAgent {
    /// What the agent's `run` waits for, as far as the swarm knows.
    pub fn waits(&self, run: &HostedRun) -> Vec<Awaited> {
        let mut waits = self.mailbox.state().waits.clone();
        waits.extend(run.link().has_open_requests().then_some(Awaited::Answer));
        if waits.is_empty() { vec![Awaited::Nothing] } else { waits }
    }

    /// What the agent waits for, or `None` if it can go on by itself.
    pub fn awaited(&self) -> Option<Vec<Awaited>> {
        let is_running =
            self.status().phase == Phase::Running && !self.has_new_orders.load(Ordering::Acquire);
        let run = self.run().filter(|_| is_running)?;
        let waiting_leaves = run.waiting_leaves()? as usize;
        if self.orders().paused {
            return Some(vec![Awaited::Resume]);
        }
        let is_explained = {
            let state = self.mailbox.state();
            state.timed_waits == 0 && state.waits.len() >= waiting_leaves
        };
        is_explained.then(|| self.waits(&run))
    }
}

fn waits_of(agent: &str, waits: Vec<Awaited>) -> impl Iterator<Item = Wait> {
    waits.into_iter().map(move |awaited| Wait { agent: agent.to_owned(), awaited })
}

impl Core {
    /// The waits of the agents in memory, in the order of their spawning, if all of those wait.
    fn local_waits(&self) -> Option<Vec<(Arc<LocalAgent>, Vec<Awaited>)>> {
        let awaited = |agent: &LocalAgent| {
            agent.unless_polled(|_| agent.awaited()).or_else(|| {
                self.monitor.note_activity();
                None
            })?
        };
        // This first pass stops at the first busy agent, so a busy swarm does not pay for the sorting below.
        let agents = Vec::from_iter(lock(&self.local_agents).values().cloned());
        agents.iter().try_for_each(|agent| awaited(agent).map(drop))?;
        self.all_local()
            .into_iter()
            .map(|agent| awaited(&agent).map(|waits| (agent, waits)))
            .collect()
    }

    /// What every agent waits for, or `None` if any can go on. Agents that are only in the store are listed
    /// if the swarm has no more than `limit` agents.
    async fn waits(&self, limit: u64) -> Result<Option<Vec<Wait>>, StoreError> {
        self.monitor.has_activity.store(false, Ordering::Release);
        let Some(local) = self.local_waits() else { return Ok(None) };
        let mut stored = None;
        if self.settings.is_durable {
            let held = local.iter().filter(|(agent, _)| agent.profile.is_queued()).count() as u64;
            if self.settings.store.count_active(&self.queues(), held + 1).await? > held {
                return Ok(None);
            }
            if self.roster.head().await?.alive <= limit {
                stored = Some(self.roster.all_live().await?);
            }
        }
        let mut waits = Vec::new();
        if let Some(stored) = stored {
            let mut local = HashMap::<_, _>::from_iter(
                local.into_iter().map(|(agent, waits)| (agent.mailbox.key.clone(), waits)),
            );
            for live in &stored {
                let awaited =
                    local.remove(&live.profile.name().key).unwrap_or_else(|| live.awaited());
                waits.extend(waits_of(live.profile.id(), awaited));
            }
        } else {
            for (agent, awaited) in local {
                waits.extend(waits_of(agent.profile.id(), awaited));
            }
        }
        // An agent that has been polled meanwhile may have woken one that was looked at.
        Ok((!self.monitor.has_activity.load(Ordering::Acquire)).then_some(waits))
    }

    pub async fn watch(self: Arc<Self>) {
        if self.settings.is_clustered {
            first(self.follow_cluster(), self.watch_budget()).await;
        } else {
            first(self.watch_agents(), self.watch_budget()).await;
        }
    }

    async fn watch_agents(&self) {
        let mut reported = Vec::new();
        loop {
            self.monitor.activity.notified().await;
            tokio::time::sleep(INTERVAL).await;
            let Some(waits) = retry_store(|| self.waits(MAX_LISTED as u64)).await else {
                reported.clear();
                continue;
            };
            let lines = Vec::from_iter(waits.iter().take(MAX_LISTED).map(Wait::to_string));
            if !lines.is_empty() && lines != reported {
                let is_on_host = |wait: &Wait| {
                    matches!(
                        wait.awaited,
                        Awaited::Mail | Awaited::Answer | Awaited::Resume | Awaited::Nothing
                    )
                };
                if !waits.iter().any(is_on_host) {
                    tracing::warn!(
                        waits = lines.join("; "),
                        "the agents wait for each other, and none can go on"
                    );
                }
                self.emit(None, || EventKind::SwarmIdle { waits: lines.clone() });
            }
            reported = lines;
            self.monitor.idle.notify_waiters();
        }
    }

    async fn watch_budget(&self) {
        loop {
            self.monitor.spending.charged.notified().await;
            if let Some(budget) = &self.settings.budget {
                retry_store(|| self.roster.share_spending(budget)).await;
            }
        }
    }
}

impl Swarm {
    /// Waits until every agent waits and no mail is in flight, and says who waits for whom.
    ///
    /// An agent that has a timer or other work beside its wait does not count as waiting. The exception is
    /// when both are inside one async function, where the swarm cannot see them.
    ///
    /// # Errors
    ///
    /// If the swarm is clustered, or is closed first.
    pub async fn idle(&self) -> Result<Vec<Wait>, SwarmError> {
        let core = self.core();
        core.check_alone("see that all agents wait")?;
        loop {
            let idle = pin!(core.monitor.idle.notified());
            core.check_open()?;
            core.monitor.note_activity();
            idle.await;
            let waits = retry_store(|| core.waits(u64::MAX)).await;
            if let Some(waits) = waits.filter(|_| core.check_open().is_ok()) {
                return Ok(waits);
            }
        }
    }
}

//! Noticing that all agents wait, and storing what they spend. It sleeps while nothing happens.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use super::core::Core;
use super::member::{ENDING, Member, PAUSE, STILL};
use super::patience::patiently;
use crate::core::future::first;

use super::{Swarm, SwarmError};
use crate::core::event::EventKind;

/// The agents are looked at no more often than this.
const INTERVAL: Duration = Duration::from_millis(50);
/// How many waits an event lists.
const MAX_LISTED: usize = 1000;

/// What an agent waits for. An `Arc<str>` is another agent's id.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// Nothing in the swarm: it runs `wait_forever`, or is stuck.
    Nothing,
}

/// One agent's wait. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// Who waits.
    pub agent: String,
    /// For what.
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
    /// Whether an agent has been polled since they were last looked at.
    is_stirred: AtomicBool,
    stirred: Notify,
    /// Told when all agents wait.
    pub idle: Notify,
    /// Told when the swarm's budget is charged.
    pub charged: Arc<Notify>,
}

impl Monitor {
    pub fn stir(&self) {
        if !self.is_stirred.load(Ordering::Acquire) && !self.is_stirred.swap(true, Ordering::AcqRel)
        {
            self.stirred.notify_one();
        }
    }
}

impl Member {
    /// What it waits for, if it cannot go on by itself.
    pub fn awaited(&self) -> Option<Vec<Awaited>> {
        if self.has(STILL) {
            return Some(vec![if self.has(PAUSE) { Awaited::Resume } else { Awaited::Nothing }]);
        }
        let run = self.run().filter(|run| !run.signal.is_raised() && !self.has(ENDING))?;
        let mut waits =
            Some(self.desk.papers()).filter(|papers| papers.timed_waits == 0)?.waits.clone();
        if waits.len() < run.pending.load(Ordering::Relaxed) as usize {
            return None;
        }
        waits.extend(run.journal.has_open_requests().then_some(Awaited::Answer));
        Some(if waits.is_empty() { vec![Awaited::Nothing] } else { waits })
    }
}

impl Core {
    /// Every agent's waits, if all wait. One that is polled meanwhile may have woken one that was looked at.
    fn waits(&self) -> Option<Vec<Wait>> {
        self.monitor.is_stirred.store(false, Ordering::Release);
        let is_at_rest = |member: &Arc<Member>| {
            let looked = member.unless_polled(|_| member.awaited());
            looked.or_else(|| {
                self.monitor.stir();
                None
            })?
        };
        // While any is busy, the first look ends early, and nothing is sorted.
        let members = Vec::from_iter(crate::core::lock(&self.members).values().cloned());
        members.iter().try_for_each(|member| is_at_rest(member).map(drop))?;
        let mut waits = Vec::new();
        for member in self.all_members() {
            waits.extend(
                is_at_rest(&member)?
                    .into_iter()
                    .map(|awaited| Wait { agent: member.profile.id().to_owned(), awaited }),
            );
        }
        (!self.monitor.is_stirred.load(Ordering::Acquire)).then_some(waits)
    }

    pub async fn watch(self: Arc<Self>) {
        match self.settings.is_clustered {
            true => first(self.clone().take_part(), self.watch_budget()).await,
            false => first(self.watch_agents(), self.watch_budget()).await,
        }
    }

    async fn watch_agents(&self) {
        let mut reported = Vec::new();
        loop {
            self.monitor.stirred.notified().await;
            tokio::time::sleep(INTERVAL).await;
            let Some(waits) = self.waits() else {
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
            self.monitor.charged.notified().await;
            if let Some(budget) = &self.settings.budget {
                patiently(|| self.roster.share_spending(budget)).await;
            }
        }
    }
}

impl Swarm {
    /// Waits until every agent waits and no mail is in flight, and says who waits for whom.
    ///
    /// An agent with a timer or other work beside its wait does not count as waiting, unless both are inside
    /// one function, where the swarm cannot see.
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
            core.monitor.stir();
            idle.await;
            let waits = core.waits();
            if let Some(waits) = waits.filter(|_| core.check_open().is_ok()) {
                return Ok(waits);
            }
        }
    }
}

//! One swarm in several processes: what each must learn of the others, beside the agents that it claims.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::core::future::first;
use crate::store::{Hold, StoreError};
use crate::swarm::SwarmError;
use crate::swarm::core::{Core, POLL};
use crate::swarm::retry::retry_store;
use crate::swarm::roster::PROCESS;

/// How often the holds of the agents in memory are checked.
const HOLD_INTERVAL: Duration = Duration::from_secs(1);
/// How often a process that is not clustered looks whether one that is has gone.
const TRIES: u32 = 20;

impl Core {
    fn process_run(&self, key: &str) -> String {
        format!("process/{}/{key}", self.settings.name)
    }

    /// Takes the hold that shows this process to be running the swarm. `key` is its own.
    pub async fn enter(&self, key: &str) -> Result<Box<dyn Hold>, SwarmError> {
        let store = &self.settings.store;
        if self.settings.is_clustered {
            self.forget_dead_processes().await?;
            let hold = store.hold(&self.process_run(key)).await?;
            self.roster.put(PROCESS, key, Some(&key.to_owned())).await?;
            return Ok(hold);
        }
        let hold = store.hold(&self.settings.name).await?;
        // The hold of a process that has just gone may take a moment to be freed.
        for _ in 0..TRIES {
            if self.forget_dead_processes().await? == 0 {
                return Ok(hold);
            }
            sleep(POLL).await;
        }
        Err(SwarmError::Invalid(format!(
            "another process runs agents of the swarm `{}`; to share it, make all `clustered()`",
            self.settings.name
        )))
    }

    /// Gives how many clustered processes are alive.
    async fn forget_dead_processes(&self) -> Result<usize, StoreError> {
        let mut alive = 0;
        for key in self.roster.all::<String>(PROCESS).await? {
            match self.settings.store.delete(&self.process_run(&key)).await {
                Ok(()) => self.roster.put::<String>(PROCESS, &key, None).await?,
                Err(StoreError::Held(_)) => alive += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(alive)
    }

    /// Passes on the news of mail from other processes, and follows their spending. It never returns.
    pub async fn follow_cluster(&self) {
        let ring = |mailbox: Option<&str>| match mailbox {
            Some(name) => {
                if let Some(mailbox) =
                    name.rsplit('/').next().and_then(|key| self.mailboxes.get(key))
                {
                    mailbox.ring();
                }
            }
            None => self.mailboxes.values().iter().for_each(|mailbox| mailbox.ring()),
        };
        first(self.settings.mail_store.watch(&ring), self.follow_others()).await;
    }

    /// Takes in what other processes have spent, and drops the agents that they have taken.
    async fn follow_others(&self) {
        let mut checked = Instant::now();
        loop {
            sleep(if self.settings.budget.is_some() { POLL } else { HOLD_INTERVAL }).await;
            if let Some(budget) = &self.settings.budget {
                retry_store(|| self.roster.share_spending(budget)).await;
            }
            if checked.elapsed() >= HOLD_INTERVAL {
                checked = Instant::now();
                for agent in self
                    .all_local()
                    .iter()
                    .filter(|agent| agent.profile.is_queued() && agent.is_lost())
                {
                    self.give_up(agent);
                }
            }
        }
    }
}

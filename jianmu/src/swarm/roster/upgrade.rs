//! Bringing the records of format 1 up to date.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Roster;
use super::records::{FORMAT, Kill, Live};
use crate::store::StoreError;
use crate::swarm::profile::Name;

/// Format 1 kept the orders for an agent in another process under this name, as bits.
const ORDERS: &str = "orders";
const PREEMPT: u8 = 2;
const KILL: u8 = 4;
const WITH_PARENT: u8 = 64;

#[derive(Serialize, Deserialize)]
struct OrderBits {
    agent: Name,
    bits: u8,
}

impl Roster {
    /// The caller has put all the living `agents` in their queues, and has the turn to write. Each step can be
    /// repeated, by any number of processes at once.
    pub async fn upgrade(&self, agents: &[Live]) -> Result<(), StoreError> {
        for OrderBits { agent, bits } in self.all(ORDERS).await? {
            let kill = if bits & WITH_PARENT == 0 { Kill::ByHandle } else { Kill::WithParent };
            self.change_in_turn(&agent, |live| {
                live.orders.killed = live.orders.killed.max((bits & KILL != 0).then_some(kill));
                live.orders.preemptions = live.orders.preemptions.max((bits & PREEMPT != 0).into());
            })
            .await?;
            self.put::<OrderBits>(ORDERS, &agent.id, None).await?;
        }
        // A crash may have come between a parent's end and that of a child which it had just spawned.
        let keys = HashSet::<_>::from_iter(agents.iter().map(|agent| &agent.profile.name().key));
        for Live { profile, .. } in agents.iter().filter(|agent| agent.profile.is_attached()) {
            if profile.0.parent.as_ref().is_some_and(|parent| !keys.contains(&parent.key)) {
                self.change_in_turn(profile.name(), |live| {
                    live.orders.killed = Some(Kill::WithParent)
                })
                .await?;
            }
        }
        loop {
            let (mut head, old_head) = self.read_head().await?;
            if head.format == FORMAT {
                return Ok(());
            }
            head.format = FORMAT;
            head.alive = 0;
            for agent in self.all_live().await? {
                head.count(&agent.profile, 1);
            }
            if self.store.swap_records(vec![old_head.becomes(Some(&head))]).await? {
                return Ok(());
            }
        }
    }
}

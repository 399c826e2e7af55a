//! One swarm in several processes. Each agent's run is in a queue, and whoever claims it hosts the agent.

use std::sync::Arc;
use std::time::Duration;

use super::Profile;
use super::core::{Core, POLL};
use super::member::{KILL, Member, PAUSE, WOKEN};
use super::patience::patiently;
use super::profile::{Bond, Name};
use super::roster::quoted;
use crate::core::future::first;
use crate::core::lock;
use crate::store::{Claim, Hold, Release, StoreError};

/// Few enough that processes which are woken together each get some.
const CLAIMS: usize = 16;

impl Core {
    fn queue(&self, role: &str) -> String {
        format!("swarm/{}/{role}", quoted(&self.settings.name))
    }

    /// Whether any process may host it. A leaf's child runs where its leaf does.
    pub fn is_roaming(&self, agent: &Profile) -> bool {
        self.settings.is_clustered && agent.0.bond != Bond::Leaf
    }

    pub async fn enqueue(&self, agent: &Profile) -> Result<(), StoreError> {
        self.settings.store.enqueue(&self.run_id(agent.name()), &self.queue(agent.role())).await
    }

    /// Gives an agent orders, wherever it runs. A kill is stored in any case, since the agent may move.
    pub async fn order(&self, agent: &Name, orders: u8) -> Result<(), StoreError> {
        let member = self.member(agent);
        if self.settings.is_clustered && (member.is_none() || orders & KILL != 0) {
            self.roster.leave_orders(agent, orders).await?;
        }
        member.inspect(|member| member.order(orders));
        Ok(())
    }

    pub async fn take_part(self: Arc<Self>) {
        let ring = |mailbox: Option<&str>| match mailbox {
            Some(mailbox) => drop(
                mailbox
                    .rsplit('/')
                    .next()
                    .and_then(|key| self.guest(key))
                    .inspect(|desk| desk.ring()),
            ),
            None => {
                let desks =
                    Vec::from_iter(lock(&self.guests).values().filter_map(|desk| desk.upgrade()));
                desks.iter().for_each(|desk| desk.ring());
            }
        };
        first(
            self.settings.mailboxes.watch(&ring),
            first(self.claim_agents(), self.follow_others()),
        )
        .await;
    }

    async fn claim_agents(self: &Arc<Self>) {
        let (store, mut seen) = (&self.settings.store, 0);
        let queues = Vec::from_iter(self.settings.roles.keys().map(|role| self.queue(role)));
        while !self.is_draining.load(std::sync::atomic::Ordering::Acquire) {
            // An agent that only waits commits nothing, so its count of crashes says nothing of it.
            let claims = patiently(|| store.claim(&queues, CLAIMS, u32::MAX)).await;
            let is_all = claims.len() < CLAIMS;
            for claim in claims {
                self.take_over(claim).await;
            }
            if is_all {
                seen = store.wait_for_work(seen).await;
            }
        }
        std::future::pending().await
    }

    async fn take_over(self: &Arc<Self>, Claim { run, hold, .. }: Claim) {
        let name = run.get(self.settings.name.len() + 1..).and_then(|name| name.rsplit_once('/'));
        let (Some((id, key)), hold) = (name, Arc::<dyn Hold>::from(hold)) else { return };
        let agent = Name { id: id.into(), key: key.into() };
        // This process may have lost it, and not have noticed yet.
        self.member(&agent).inspect(|stale| self.give_up(stale));
        match patiently(|| self.roster.live(id)).await.filter(|live| *live.profile.name() == agent)
        {
            Some(live) => {
                let role = self.role(live.profile.role()).ok().cloned();
                self.host(live, role, None, Some(hold));
            }
            // Its last owner died just after it had ended.
            None => {
                let core = self.clone();
                self.runtime.spawn(async move {
                    core.tidy_after(&agent).await;
                    let _ = hold.release(Release::Done).await;
                });
            }
        }
    }

    pub fn give_up(&self, member: &Arc<Member>) {
        self.dismiss(member);
        member.release();
    }

    /// Takes in what other processes have ordered and spent, and drops the agents that they have taken.
    async fn follow_others(&self) {
        let mut checked = tokio::time::Instant::now();
        loop {
            tokio::time::sleep(POLL).await;
            patiently(|| self.follow_orders()).await;
            if let Some(budget) = &self.settings.budget {
                patiently(|| self.roster.share_spending(budget)).await;
            }
            if checked.elapsed() >= Duration::from_secs(1) {
                checked = tokio::time::Instant::now();
                self.all_members()
                    .iter()
                    .filter(|member| member.is_lost())
                    .for_each(|member| self.give_up(member));
            }
        }
    }

    async fn follow_orders(&self) -> Result<(), StoreError> {
        for orders in self.roster.orders().await? {
            let Some(member) =
                self.member(&orders.agent).filter(|member| !member.is_lost() && !member.has(KILL))
            else {
                continue;
            };
            // It is taken before the pause is read, so that a later change leaves another.
            if orders.bits & KILL == 0 && !self.roster.take_orders(&orders).await? {
                continue;
            }
            match self.roster.live(&orders.agent.id).await?.is_some_and(|live| live.paused) {
                true => member.mark(PAUSE),
                false => _ = member.clear(PAUSE),
            }
            member.order(orders.bits & !PAUSE | WOKEN);
        }
        Ok(())
    }
}

//! What a role, a node or a tool can do in a swarm.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inbox::Want;
use super::outbox::Letter;
use super::patience::until_answered;
use super::seat::Seat;
use super::{Address, AgentHandle, Awaited, Mail, MailId, Spawn, Swarm, SwarmError};
use crate::core::digest::digest;
use crate::journal::ctx::Ctx;

/// In a stored run, these go through the journal: after a resume, nothing is sent, received or spawned twice.
impl Ctx {
    pub(super) fn seat(&self) -> Result<Arc<Seat>, SwarmError> {
        if let Some(seat) = self.extension() {
            return Ok(seat);
        }
        let core = self.extension::<Swarm>().ok_or(SwarmError::NoSwarm)?.core().clone();
        // A stored run has the same key after a resume.
        let key = self.run_id().map_or_else(
            || core.new_key(),
            |_| format!("{:016x}", self.shared.journal.identity().0).into(),
        );
        let seat = Arc::new(Seat::guest(&core, key));
        if self.run_id().is_some() {
            seat.desk.load(&self.shared)?;
        }
        self.shared.set_extension(seat.clone());
        Ok(seat)
    }

    /// What `work` gave before a resume, or else what it gives now.
    pub(super) async fn journaled<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = T>,
    ) -> T {
        let Some(slot) = self.run_id().map(|_| self.slot(name)) else {
            return work.await;
        };
        if let Some(known) = slot.get().await {
            return known;
        }
        let value = work.await;
        slot.put(&value);
        value
    }

    /// The agent that this code runs in, as a handle: for its profile, or to subscribe.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not an agent.
    pub fn me(&self) -> Result<AgentHandle, SwarmError> {
        let seat = self.seat()?;
        Ok(AgentHandle::new(Seat::clone(&seat), seat.profile.clone().ok_or(SwarmError::NoSwarm)?))
    }

    /// Sends `payload` to an agent, a group or a topic, and waits while a mailbox is full. If this is halted
    /// first, the mail may or may not arrive.
    ///
    /// # Errors
    ///
    /// If there is no such recipient, the payload is too large, or the limit on hops is reached.
    pub async fn send(
        &self,
        to: impl Into<Address>,
        payload: impl Serialize,
    ) -> Result<MailId, SwarmError> {
        let seat = self.seat()?;
        seat.post(Letter::To(to.into()), seat.core.payload(payload), Some(self)).await
    }

    /// Sends `payload` to the sender of `mail`, naming that. The host gets only replies to its requests.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn reply(&self, mail: &Mail, payload: impl Serialize) -> Result<MailId, SwarmError> {
        let seat = self.seat()?;
        seat.post(Letter::Reply(mail), seat.core.payload(payload), Some(self)).await
    }

    /// Sends `payload` to one agent, and waits for its reply. Other mail waits meanwhile.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send); or if the agent ends first, the request becomes a dead letter, or the reply is
    /// no `T`.
    pub async fn request<T: DeserializeOwned>(
        &self,
        agent: &str,
        payload: impl Serialize,
    ) -> Result<T, SwarmError> {
        let seat = self.seat()?;
        Box::pin(seat.request(agent, seat.core.payload(payload), Some(self))).await
    }

    /// Waits for the agent's next mail. That is in hand until the agent waits for more, or succeeds: if it
    /// fails or is pre-empted before, it receives the same mail again. The mail in hand counts as a
    /// [`key`](crate::Step::key) of the steps that follow.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not an agent.
    pub async fn receive(&self) -> Result<Mail, SwarmError> {
        let seat = self.agent_seat()?;
        let take = || seat.desk.take(&seat.core, Want::Next, Awaited::Mail);
        let mail = match self.run_id() {
            Some(_) => Box::pin(self.journaled("receive", take())).await,
            None => take().await,
        };
        let MailId { origin, number } = mail.id();
        self.set_mail_in_hand(digest([origin.as_bytes(), &number.to_le_bytes()]));
        Ok(mail)
    }

    pub(super) fn agent_seat(&self) -> Result<Arc<Seat>, SwarmError> {
        Some(self.seat()?).filter(|seat| seat.profile.is_some()).ok_or(SwarmError::NoSwarm)
    }

    /// Spawns a detached child, which outlives this agent. When it ends, this agent gets a notice as mail.
    ///
    /// # Errors
    ///
    /// If there is no such role, the task does not fit it, or a limit is reached.
    pub async fn spawn(&self, role: &str, task: impl Serialize) -> Result<AgentHandle, SwarmError> {
        self.spawn_with(Spawn::new(role, task)).await
    }

    /// As [`spawn`](Self::spawn), with options.
    ///
    /// # Errors
    ///
    /// The same, or if the id is taken.
    pub async fn spawn_with(&self, order: Spawn) -> Result<AgentHandle, SwarmError> {
        Box::pin(self.seat()?.spawn(order, None, Some(self))).await
    }

    /// The agent of this id, alive or ended.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], outside one.
    pub async fn agent(&self, id: &str) -> Result<Option<AgentHandle>, SwarmError> {
        let seat = self.seat()?;
        let found =
            Box::pin(self.journaled("agent", until_answered(|| seat.core.profile_of(id)))).await?;
        Ok(found.map(|profile| AgentHandle::new(Seat::clone(&seat), profile)))
    }

    pub(super) async fn join<T: DeserializeOwned>(&self, id: &str) -> Result<T, SwarmError> {
        self.agent(id).await?.ok_or_else(|| SwarmError::UnknownRecipient(id.into()))?.join().await
    }

    /// The agents that are alive, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], outside one.
    pub async fn agents(&self) -> Result<Vec<AgentHandle>, SwarmError> {
        let seat = self.seat()?;
        let all =
            Box::pin(self.journaled("agents", until_answered(|| seat.core.profiles()))).await?;
        Ok(all.into_iter().map(|profile| AgentHandle::new(Seat::clone(&seat), profile)).collect())
    }
}

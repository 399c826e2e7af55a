//! What a role, a node or a tool can do in a swarm.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::retry::retry_store_errors;
use super::routing::ledger::MailPattern;
use super::routing::participant::Participant;
use super::routing::receiving::Redelivery;
use super::routing::sending::Letter;
use super::{Address, AgentHandle, Mail, MailId, Profile, Spawn, Swarm, SwarmError};
use crate::Ctx;
use crate::core::digest::digest;
use crate::host::Action;

/// What a node, a tool or a role can do in a swarm.
///
/// These methods go through the journal, so after a resume nothing is sent, received or spawned twice. A
/// `retry` or a restart does not repeat a send, a request or a spawn either.
impl Ctx {
    pub(super) fn participant(&self) -> Result<&Participant, SwarmError> {
        if let Some(participant) = self.frequent_extension() {
            return Ok(participant);
        }
        let core = self.extension::<Swarm>().ok_or(SwarmError::NoSwarm)?.core().clone();
        let run = self.link();
        let is_stored = self.run_id().is_some();
        // A stored run has the same key after a resume.
        let key =
            if is_stored { format!("{:016x}", run.identity()).into() } else { core.new_key() };
        let guest = Arc::new(Participant::guest(&core, key, is_stored));
        if is_stored {
            guest.mailbox.load(&run)?;
        }
        run.set_extension(guest);
        self.frequent_extension().ok_or(SwarmError::NoSwarm)
    }

    pub(super) fn agent_participant(&self) -> Result<&Participant, SwarmError> {
        Some(self.participant()?).filter(|it| it.profile.is_some()).ok_or(SwarmError::NoSwarm)
    }

    fn handle_of(&self, holder: &Participant, agent: Profile) -> AgentHandle {
        AgentHandle::new(holder.clone(), agent).recorded_by(self.recorder())
    }

    /// The request that the agent is handling, unless it has replied to that already.
    pub(super) async fn unanswered_request(&self) -> Result<Option<Mail>, SwarmError> {
        let participant = self.participant()?;
        let look = async { participant.mailbox.unanswered_request() };
        Ok(self.recorder().record(Action::Read("request", 0), look).await)
    }

    /// Whether a node that receives one piece of mail is in a loop that receives more.
    pub(super) fn mail_pattern_of_tree(&self) -> MailPattern {
        if self.is_in_endless_loop() { MailPattern::Loops } else { MailPattern::Finite }
    }

    /// The agent that this code runs in, as a handle: for its profile, or to subscribe.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not an agent.
    pub fn me(&self) -> Result<AgentHandle, SwarmError> {
        let own = self.participant()?;
        Ok(self.handle_of(own, own.profile.clone().ok_or(SwarmError::NoSwarm)?))
    }

    /// Sends `payload` to an agent, a group or a topic, and waits while a mailbox is full. If this is halted
    /// first, the mail may or may not arrive. The next attempt at the same work makes sure that it arrives, and only once.
    ///
    /// # Errors
    ///
    /// If there is no such recipient, the payload is too large, or the limit on hops is reached.
    pub async fn send(
        &self,
        to: impl Into<Address>,
        payload: impl Serialize,
    ) -> Result<MailId, SwarmError> {
        let own = self.participant()?;
        let sent =
            own.send(Letter::To(to.into()), own.core.payload(payload), Some(self.recorder())).await;
        self.recorder().note_result("send", &sent);
        Ok(sent?.0)
    }

    /// Sends `payload` to the sender of `mail`, as the reply to it. The host receives only replies to its
    /// requests.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn reply(&self, mail: &Mail, payload: impl Serialize) -> Result<MailId, SwarmError> {
        let own = self.participant()?;
        Ok(own.send(Letter::Reply(mail), own.core.payload(payload), Some(self.recorder())).await?.0)
    }

    /// Sends `payload` to one agent, and waits for its reply. Other mail waits meanwhile.
    ///
    /// If the wait is halted, the next attempt at the same work waits for the same reply. That attempt sends again only if
    /// the request has become a dead letter, or the agent has ended without a reply.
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
        let own = self.participant()?;
        Box::pin(own.request(agent, own.core.payload(payload), Some(self.recorder()))).await
    }

    /// Waits for the agent's next mail. The agent is handling that mail until it waits for more, or succeeds.
    /// If it fails or is pre-empted before then, it receives the same mail again, and makes another attempt
    /// at the same work.
    ///
    /// In a node of a tree, another attempt gets all the mail that the node had received, in the same order. For new mail in
    /// each try, write `retry(n, afresh)`.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not an agent.
    pub async fn receive(&self) -> Result<Mail, SwarmError> {
        self.agent_participant()?
            .receive(self, MailPattern::Loops, Redelivery::SameMail, None)
            .await?
            .ok_or(SwarmError::Closed)
    }

    /// Like [`receive`](Self::receive), but gives `None` once `limit` has passed. Prefer it to
    /// `tokio::time::timeout`: after a resume this gives its recorded `None` at once, whereas that would wait
    /// all over again.
    ///
    /// # Errors
    ///
    /// As [`receive`](Self::receive).
    pub async fn receive_within(&self, limit: Duration) -> Result<Option<Mail>, SwarmError> {
        self.agent_participant()?
            .receive(self, MailPattern::Loops, Redelivery::SameMail, Some(limit))
            .await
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
    /// As [`spawn`](Self::spawn), or if the id is taken.
    pub async fn spawn_with(&self, order: Spawn) -> Result<AgentHandle, SwarmError> {
        let own = self.participant()?;
        let child = Box::pin(own.spawn(&order, Some(self.recorder()))).await?;
        Ok(self.handle_of(own, child))
    }

    /// The agent of this id, alive or ended.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not in a swarm.
    pub async fn agent(&self, id: &str) -> Result<Option<AgentHandle>, SwarmError> {
        let own = self.participant()?;
        let action = Action::Read("agent", digest([id.as_bytes()]));
        let found = Box::pin(
            self.recorder().record(action, retry_store_errors(|| own.core.profile_of(id))),
        )
        .await?;
        Ok(found.map(|profile| self.handle_of(own, profile)))
    }

    pub(super) async fn join<T: DeserializeOwned>(&self, id: &str) -> Result<T, SwarmError> {
        self.agent(id).await?.ok_or_else(|| SwarmError::UnknownRecipient(id.into()))?.join().await
    }

    /// The agents that are alive, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// [`SwarmError::NoSwarm`], if this run is not in a swarm.
    pub async fn agents(&self) -> Result<Vec<AgentHandle>, SwarmError> {
        let own = self.participant()?;
        let action = Action::Read("agents", 0);
        let all =
            Box::pin(self.recorder().record(action, retry_store_errors(|| own.core.profiles())))
                .await?;
        Ok(all.into_iter().map(|profile| self.handle_of(own, profile)).collect())
    }
}

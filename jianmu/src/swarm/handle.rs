//! One agent, as others hold it.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::facade::Owner;
use super::inbox::Want;
use super::member::{KILL, Member, PAUSE, PREEMPT, WOKEN};
use super::patience::{patiently, until_answered};
use super::roster::{Ended, Live};
use super::seat::Seat;
use super::spawning::check_channel;
use super::{Address, Awaited, Profile, SwarmError};
use crate::core::event::EventKind;
use crate::core::request::{Answer, AnswerError, Request};
use crate::store::StoreError;

/// An agent, which need not be alive any more. Dropping the handle does nothing to it.
///
/// An order to an agent that has ended does nothing. What a handle reads, such as [`is_alive`](Self::is_alive)
/// or [`inbox`](Self::inbox), is not journaled: a stored function that branches on it must read it in an
/// idempotent [step](crate::Ctx::step), or it may take another way after a resume.
#[derive(Clone)]
pub struct AgentHandle {
    /// The holder's.
    pub(super) seat: Seat,
    profile: Profile,
    /// Keeps the result, whatever the swarm forgets.
    member: Option<Arc<Member>>,
    /// The host's handles keep the swarm running.
    pub(super) owner: Option<Arc<Owner>>,
}

impl AgentHandle {
    pub(super) fn new(seat: Seat, profile: Profile) -> Self {
        Self { member: seat.core.member(profile.name()), seat, profile, owner: None }
    }

    /// Its id, which is its address.
    pub fn id(&self) -> &str {
        self.profile.id()
    }

    /// What it was spawned as.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// In a durable swarm, the id of its run: for the store's `requests`, `resolve` and `state_at`.
    pub fn run_id(&self) -> Option<String> {
        self.seat.core.settings.is_durable.then(|| self.seat.core.run_id(self.profile.name()))
    }

    pub(super) fn local(&self) -> Option<Arc<Member>> {
        self.seat.core.member(self.profile.name())
    }

    fn emit(&self, kind: EventKind) {
        self.seat.core.emit(Some(&self.profile.name().id), || kind);
    }

    pub(super) async fn ended(&self) -> Result<Arc<Ended>, SwarmError> {
        let (Seat { core, desk, profile }, name) = (&self.seat, self.profile.name());
        let waiting = desk.waiting(Awaited::End(name.id.clone()));
        let known = match &self.member {
            Some(member) => member.ending().await?,
            None => None,
        };
        let ended = match known {
            Some(ended) => ended,
            None => core.ending_of(name).await?,
        };
        drop(waiting);
        if profile.as_ref().is_some_and(|own| Some(own.name()) == self.profile.0.parent.as_ref()) {
            desk.try_take(core, Want::Notice(&name.key)).await;
        }
        Ok(ended)
    }

    /// Waits for its end, and gives its result. A parent that joins a child gets no notice of it as mail.
    ///
    /// # Errors
    ///
    /// If it failed, was killed or is stuck, if its result is no `T`, or if the swarm is closed first.
    pub fn join<T: DeserializeOwned>(
        &self,
    ) -> impl Future<Output = Result<T, SwarmError>> + Send + use<T> {
        let this = self.clone();
        async move {
            let ended = this.ended().await?;
            T::deserialize(ended.result()?).map_err(|error| {
                SwarmError::Invalid(format!("the result of `{}` does not fit: {error}", this.id()))
            })
        }
    }

    pub(super) fn kill_soon(&self) {
        self.local().inspect(|member| member.order(KILL));
    }

    /// Halts it and its attached descendants, and waits until they have ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed first.
    pub async fn kill(&self) -> Result<(), SwarmError> {
        self.order(KILL).await?;
        let ended = self.ended();
        let ended = if self.owner.is_some() {
            self.seat.core.driving_kills(ended).await
        } else {
            ended.await
        };
        ended.map(drop).or_else(|error| {
            if matches!(error, SwarmError::UnknownRecipient(_)) { Ok(()) } else { Err(error) }
        })
    }

    /// The host is told of a store that fails, and an agent waits for it.
    async fn order(&self, orders: u8) -> Result<(), SwarmError> {
        let attempt = || async { Ok(self.seat.core.order(self.profile.name(), orders).await?) };
        if self.owner.is_some() { attempt().await } else { until_answered(attempt).await }
    }

    /// As for an order, but a fault that will not pass may be this agent's, and so is told to any holder.
    pub(super) async fn read<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let settled = || async {
            match attempt().await {
                Err(error) if self.owner.is_none() && error.is_transient() => Err(error),
                result => Ok(result),
            }
        };
        patiently(settled).await
    }

    pub(super) async fn live(&self) -> Result<Option<Live>, SwarmError> {
        self.seat.core.check_open()?;
        let live = self.read(|| self.seat.core.roster.live(self.id())).await?;
        Ok(live.filter(|live| live.profile.name() == self.profile.name()))
    }

    async fn change(&self, change: impl Fn(&mut Live) + Sync) -> Result<bool, SwarmError> {
        let core = &self.seat.core;
        core.check_open()?;
        let attempt = || async { Ok(core.roster.change(self.profile.name(), &change).await?) };
        if self.owner.is_some() { attempt().await } else { until_answered(attempt).await }
    }

    /// Whether it has not ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_alive(&self) -> Result<bool, SwarmError> {
        Ok(self.live().await?.is_some())
    }

    /// Whether it is alive and paused.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_paused(&self) -> Result<bool, SwarmError> {
        Ok(self.live().await?.is_some_and(|live| live.paused))
    }

    /// Stops it where it is, between two ticks. Its mail waits, and its timers run on.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn pause(&self) -> Result<(), SwarmError> {
        if self.change(|agent| agent.paused = true).await? {
            self.order(PAUSE).await?;
            self.emit(EventKind::AgentPaused {});
        }
        Ok(())
    }

    /// Lets a paused agent carry on.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn resume(&self) -> Result<(), SwarmError> {
        if self.change(|agent| agent.paused = false).await? {
            self.emit(EventKind::AgentResumed {});
            self.local().inspect(|member| _ = member.clear(PAUSE));
            self.order(WOKEN).await?;
        }
        Ok(())
    }

    /// Makes its tree tick, so that its guards look again at the world outside.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn wake(&self, reason: &str) -> Result<(), SwarmError> {
        if self.live().await?.is_some() {
            self.emit(EventKind::AgentWoken { reason: reason.to_owned() });
            self.order(WOKEN).await?;
        }
        Ok(())
    }

    /// Halts its tree and starts that afresh, with its state kept. It receives the mail that it has in hand
    /// again. Gives `false`, and does nothing, if it is paused or has ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn preempt(&self, reason: &str) -> Result<bool, SwarmError> {
        if self.live().await?.is_none_or(|live| live.paused) {
            return Ok(false);
        }
        self.emit(EventKind::AgentPreempted { reason: reason.to_owned() });
        self.order(PREEMPT).await.map(|()| true)
    }

    /// Makes it a member of a group, or a subscriber of a topic. It gets only what is sent from now on.
    ///
    /// # Errors
    ///
    /// If `channel` is neither, or the store fails.
    pub async fn subscribe(&self, channel: Address) -> Result<(), SwarmError> {
        check_channel(&channel)?;
        let join = |agent: &mut Live| {
            agent.channels.extend((!agent.channels.contains(&channel)).then(|| channel.clone()))
        };
        self.change(join).await.map(drop)
    }

    /// Undoes [`subscribe`](Self::subscribe).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unsubscribe(&self, channel: Address) -> Result<(), SwarmError> {
        self.change(|agent| agent.channels.retain(|other| *other != channel)).await.map(drop)
    }

    /// Its approvals and questions that wait for an answer.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn requests(&self) -> Result<Vec<Request>, SwarmError> {
        Ok(match self.run_id() {
            Some(run) => self.read(|| self.seat.core.settings.store.requests(&run)).await?,
            None => self
                .local()
                .and_then(|member| member.run())
                .map(|run| run.journal.open_requests())
                .unwrap_or_default(),
        })
    }

    /// Answers one of them, as [`Runner::resolve`](crate::Runner::resolve) does.
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), SwarmError> {
        Ok(match (self.local().and_then(|member| member.run()), self.run_id()) {
            (Some(run), _) => run.resolve(request, answer).await,
            (None, Some(run)) => self.seat.core.settings.store.resolve(&run, request, answer).await,
            (None, None) => Err(StoreError::from(AnswerError::NotOpen(request.to_owned()))),
        }?)
    }
}

impl fmt::Debug for AgentHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}

//! One agent, as others hold it.

use std::fmt;
use std::sync::{Arc, Weak};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::core::Core;
use super::facade::Owner;
use super::limits::check_channel;
use super::retry::retry_store;
use super::roster::records::{Ended, Kill, Live};
use super::roster::{ENDED, UNSETTLED};
use super::routing::participant::Participant;
use super::routing::receiving::Want;
use super::routing::sending::Letter;
use super::supervision::local::LocalAgent;
use super::supervision::news::AgentNews;
use super::{Address, Awaited, MailId, Profile, SwarmError};
use crate::RunHandle;
use crate::agent::turns::handle::{stop_present_turn, stop_unstored_turn};
use crate::core::digest::digest;
use crate::core::event::EventKind;
use crate::core::lock;
use crate::core::request::{Answer, AnswerError, Request, RequestKind};
use crate::host::{Action, Recorder, RunLink};
use crate::store::StoreError;

/// A handle to one agent of a swarm, with which to wait for it, steer it or read it. Spawning an agent gives
/// one. The agent need not be alive any more, and dropping the handle does not affect it.
///
/// An order to an agent that has ended does nothing. What a role or a node does with a handle from its
/// [`Ctx`](crate::Ctx) is journaled: a replay gets the same answers, and gives no order twice.
#[derive(Clone)]
pub struct AgentHandle {
    holder: Participant,
    profile: Profile,
    /// Keeps the result, whatever the swarm forgets.
    news: Arc<AgentNews>,
    /// The recorder of the code that got the handle, and the task which that code runs in.
    recorder: (Weak<Recorder>, Option<tokio::task::Id>),
    /// The host's handles keep the swarm running.
    pub(super) owner: Option<Arc<Owner>>,
}

impl AgentHandle {
    pub(super) fn new(holder: Participant, profile: Profile) -> Self {
        let news = holder.core.news_of(profile.name());
        Self { holder, profile, news, recorder: Default::default(), owner: None }
    }

    pub(super) fn recorded_by(self, recorder: &Arc<Recorder>) -> Self {
        Self { recorder: (Arc::downgrade(recorder), tokio::task::try_id()), ..self }
    }

    /// `None` in a task that the code has spawned, which a replay cannot follow.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        let (recorder, task) = &self.recorder;
        recorder.upgrade().filter(|_| task.is_none() || *task == tokio::task::try_id())
    }

    /// What `work` gave before a resume, or else what it gives now. `action` is [`Action::Read`] or
    /// [`Action::Write`].
    pub(super) async fn recorded<T: Clone + Serialize + DeserializeOwned + Send + 'static>(
        &self,
        action: fn(&'static str, u64) -> Action,
        name: &'static str,
        work: impl Future<Output = Result<T, SwarmError>>,
    ) -> Result<T, SwarmError> {
        let work = Box::pin(work);
        match self.recorder() {
            Some(recorder) => {
                recorder
                    .record(action(name, digest([self.profile.name().key.as_bytes()])), work)
                    .await
            }
            None => work.await,
        }
    }

    /// Whether the agent itself holds it.
    pub(super) fn is_own(&self) -> bool {
        self.holder.mailbox.key == self.profile.name().key
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.holder.core
    }

    /// The agent's id, which is also its address.
    pub fn id(&self) -> &str {
        self.profile.id()
    }

    /// The agent's role, task and parent.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// In a durable swarm, the id of its run: for a [`RunHandle`](crate::RunHandle), and for the store's methods.
    pub fn run_id(&self) -> Option<String> {
        self.core().settings.is_durable.then(|| self.core().run_id(self.profile.name()))
    }

    pub(super) fn local(&self) -> Option<Arc<LocalAgent>> {
        self.core().local(self.profile.name())
    }

    fn emit(&self, kind: EventKind) {
        self.core().emit(Some(&self.profile.name().id), || kind);
    }

    /// The host is told of a store that fails. An agent waits for the store, unless the fault will not pass.
    pub(super) async fn in_store<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let settled = || async {
            match attempt().await {
                Err(error) if self.owner.is_none() && error.may_pass() => Err(error),
                result => Ok(result),
            }
        };
        retry_store(settled).await
    }

    async fn ended(&self) -> Result<Arc<Ended>, SwarmError> {
        let (holder, name) = (&self.holder, self.profile.name());
        // A leaf's child can run only beside its leaf, which must therefore stay in memory.
        let recorder = self.recorder().filter(|_| self.profile.is_queued());
        let awaited = Some(Awaited::End(name.id.clone()));
        let ended = holder.ending_of(name, &self.news, awaited, recorder.as_deref()).await?;
        if holder
            .profile
            .as_ref()
            .is_some_and(|own| Some(own.name()) == self.profile.0.parent.as_ref())
        {
            if holder.core.settings.is_clustered {
                holder.mailbox.ring();
            }
            holder.mailbox.try_take(&holder.core, Want::Notice(&name.key)).await;
        }
        Ok(ended)
    }

    /// Waits for the agent to end, and gives its result. A parent that joins a child does not also get a
    /// notice of the child's end as mail.
    ///
    /// # Errors
    ///
    /// If it failed, was killed or is stuck, if its result is no `T`, or if the swarm is closed first.
    pub fn join<T: DeserializeOwned>(
        &self,
    ) -> impl Future<Output = Result<T, SwarmError>> + Send + use<T> {
        let this = self.clone();
        async move {
            let result = async { this.ended().await?.result().cloned() };
            let result: Value = this.recorded(Action::Read, "join", result).await?;
            T::deserialize(result).map_err(|error| {
                SwarmError::Invalid(format!("the result of `{}` does not fit: {error}", this.id()))
            })
        }
    }

    pub(super) async fn send_mail(&self, payload: impl Serialize) -> Result<MailId, SwarmError> {
        let letter = Letter::To(self.id().into());
        Ok(self
            .holder
            .send(letter, self.core().payload(payload), self.recorder().as_deref())
            .await?
            .0)
    }

    pub(super) async fn request_reply<T: DeserializeOwned>(
        &self,
        payload: impl Serialize,
    ) -> Result<T, SwarmError> {
        Box::pin(self.holder.request(
            self.id(),
            self.core().payload(payload),
            self.recorder().as_deref(),
        ))
        .await
    }

    /// How the agent has ended, if it has ended in this process.
    pub(super) fn ended_here(&self) -> Option<Arc<Ended>> {
        self.news.ended()
    }

    /// Kills it if it is in this process's memory, and does not wait for that.
    pub(super) fn kill_soon(&self) {
        if let Some(local) = self.local() {
            local.kill(Kill::ByHandle);
        }
    }

    /// Halts the agent and its attached descendants, and waits until they have ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed first.
    pub async fn kill(&self) -> Result<(), SwarmError> {
        let kill = async {
            self.in_store(|| self.core().kill(self.profile.name(), Kill::ByHandle)).await?;
            let ended = if self.owner.is_some() {
                self.core().driving_kills(self.ended()).await
            } else {
                self.ended().await
            };
            match ended {
                Ok(_) | Err(SwarmError::UnknownRecipient(_)) => Ok(()),
                Err(error) => Err(error),
            }
        };
        self.recorded(Action::Write, "kill", kill).await
    }

    async fn order(&self, change: impl Fn(&mut Live) + Sync) -> Result<Option<Live>, SwarmError> {
        self.core().check_open()?;
        Ok(self.in_store(|| self.core().order(self.profile.name(), &change)).await?)
    }

    pub(super) async fn live(&self) -> Result<Option<Live>, SwarmError> {
        self.core().check_open()?;
        Ok(self.in_store(|| self.core().roster.live_as(self.profile.name())).await?)
    }

    async fn change_channels(
        &self,
        name: &'static str,
        change: impl Fn(&mut Vec<Address>) + Sync,
    ) -> Result<(), SwarmError> {
        let change = |live: &mut Live| change(&mut live.channels);
        let work = async {
            self.core().check_open()?;
            self.in_store(|| self.core().roster.change(self.profile.name(), &change)).await?;
            Ok(())
        };
        self.recorded(Action::Write, name, work).await
    }

    /// Whether the agent has not ended yet.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_alive(&self) -> Result<bool, SwarmError> {
        self.recorded(Action::Read, "is_alive", async { Ok(self.live().await?.is_some()) }).await
    }

    /// Whether it is alive and paused.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_paused(&self) -> Result<bool, SwarmError> {
        let look = async { Ok(self.live().await?.is_some_and(|live| live.orders.paused)) };
        self.recorded(Action::Read, "is_paused", look).await
    }

    /// Pauses the agent between two ticks. Its mail waits. A `timeout` stands still, and other timers keep
    /// running.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn pause(&self) -> Result<(), SwarmError> {
        let pause = async {
            if self.order(|live| live.orders.paused = true).await?.is_some() {
                self.emit(EventKind::AgentPaused {});
            }
            Ok(())
        };
        self.recorded(Action::Write, "pause", pause).await
    }

    /// Lets a paused agent carry on, and tries a stuck one again.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn resume(&self) -> Result<(), SwarmError> {
        let resume = async {
            let Some(before) = self.live().await? else { return Ok(()) };
            self.emit(EventKind::AgentResumed {});
            if before.stuck.is_some() && before.profile.is_queued() {
                self.in_store(|| self.core().revive(&before)).await?;
            }
            let order = |live: &mut Live| {
                live.orders.paused = false;
                live.stuck = live.stuck.take().filter(|_| before.stuck.is_none());
            };
            self.order(order).await.map(drop)
        };
        self.recorded(Action::Write, "resume", resume).await
    }

    /// Makes the agent's tree tick, so that its guards look again at the outside world.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn wake(&self, reason: &str) -> Result<(), SwarmError> {
        let wake = async {
            if self.live().await?.is_some() {
                self.emit(EventKind::AgentWoken { reason: reason.to_owned() });
                self.in_store(|| self.core().wake(self.profile.name())).await?;
            }
            Ok(())
        };
        self.recorded(Action::Write, "wake", wake).await
    }

    /// Halts the agent's tree, which then makes another attempt at the same work, with its state kept. The
    /// agent receives again the mail that it was handling, and keeps the children that it has spawned.
    /// Gives `false`, and does nothing, if the agent is
    /// paused or has ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn preempt(&self, reason: &str) -> Result<bool, SwarmError> {
        let preempt = async {
            if self.live().await?.is_none_or(|live| live.orders.paused) {
                return Ok(false);
            }
            self.emit(EventKind::AgentPreempted { reason: reason.to_owned() });
            Ok(self.order(|live| live.orders.preemptions += 1).await?.is_some())
        };
        self.recorded(Action::Write, "preempt", preempt).await
    }

    /// Stops the turn that a [responder](super::Role::responder), or any agent with a conversation, is in. A request that has
    /// begun the turn gets a reply that says so. Gives `false` if no turn is under way.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn stop_turn(&self) -> Result<bool, SwarmError> {
        let stop = async {
            Ok(match (self.live().await?, self.run_id(), self.unstored_run()) {
                (None, ..) | (_, None, None) => false,
                (_, Some(run), _) => {
                    let run = RunHandle::new(self.core().settings.store.clone(), run);
                    self.in_store(|| stop_present_turn(&run)).await?
                }
                (_, None, Some(run)) => stop_unstored_turn(&run)?,
            })
        };
        self.recorded(Action::Write, "stop_turn", stop).await
    }

    /// Makes the agent a member of a group, or a subscriber of a topic. It gets only what is sent from now
    /// on.
    ///
    /// # Errors
    ///
    /// If `channel` is neither, or the store fails.
    pub async fn subscribe(&self, channel: Address) -> Result<(), SwarmError> {
        check_channel(&channel)?;
        let join = |channels: &mut Vec<Address>| {
            channels.extend((!channels.contains(&channel)).then(|| channel.clone()))
        };
        self.change_channels("subscribe", join).await
    }

    /// Undoes [`subscribe`](Self::subscribe).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unsubscribe(&self, channel: Address) -> Result<(), SwarmError> {
        self.change_channels("unsubscribe", |channels| channels.retain(|other| *other != channel))
            .await
    }

    /// In a swarm with no store, the run that has its requests.
    fn unstored_run(&self) -> Option<RunLink> {
        let unsettled = || lock(&self.core().unsettled).get(&self.profile.name().key).cloned();
        self.local().and_then(|local| local.link()).or_else(unsettled)
    }

    /// The agent's requests that wait for an answer. Those about unknown outcomes stay open after the agent
    /// has ended.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn requests(&self) -> Result<Vec<Request>, SwarmError> {
        let look = async {
            Ok(match self.run_id() {
                Some(run) => self.in_store(|| self.core().settings.store.requests(&run)).await?,
                None => self.unstored_run().map(|run| run.requests()).unwrap_or_default(),
            })
        };
        self.recorded(Action::Read, "requests", look).await
    }

    /// The open unknown outcomes of an agent that has ended. Once it has none, the swarm stops looking for them.
    pub(super) async fn unknown_outcomes(&self) -> Result<Vec<Request>, SwarmError> {
        let (core, key) = (self.core(), &self.profile.name().key);
        let mut requests = self.requests().await?;
        requests.retain(|request| request.kind() == RequestKind::UnknownOutcome);
        if requests.is_empty() {
            self.keep_late_answers().await?;
            let settled = lock(&core.unsettled).remove(key);
            drop(settled);
            core.roster.put::<Profile>(UNSETTLED, key, None).await?;
        }
        Ok(requests)
    }

    /// In a swarm with no store, copies the answers of an ended child to its record, for the child that takes over.
    async fn keep_late_answers(&self) -> Result<(), StoreError> {
        let (core, name) = (self.core(), self.profile.name());
        let Some(run) = lock(&core.unsettled).get(&name.key).cloned() else { return Ok(()) };
        let ended = core.roster.ended(&name.id).await?;
        let Some(mut ended) = ended.filter(|it| it.profile.name() == name) else { return Ok(()) };
        let Some(handover) = &mut ended.handover else { return Ok(()) };
        handover.late_answers = run.used_answers();
        core.roster.put(ENDED, &name.id, Some(&ended)).await
    }

    /// Answers one of the agent's [`requests`](Self::requests), as
    /// [`Runner::resolve`](crate::Runner::resolve) does.
    ///
    /// # Errors
    ///
    /// If the answer is refused, or the store fails.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), SwarmError> {
        let resolve = async {
            let resolved = match (self.unstored_run(), self.run_id()) {
                (Some(run), id) if run.run_id() == id.as_deref() => {
                    run.resolve(request, answer).await
                }
                (_, Some(id)) => self.core().settings.store.resolve(&id, request, answer).await,
                (_, None) => Err(AnswerError::NotOpen(request.to_owned()).into()),
            };
            Ok(resolved?)
        };
        self.recorded(Action::Write, "resolve", resolve).await
    }
}

impl fmt::Debug for AgentHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}

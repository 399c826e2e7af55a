//! One agent, as others hold it.

mod orders;
mod requests;

use std::fmt;
use std::sync::{Arc, Weak};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::core::Core;
use super::facade::Owner;
use super::retry::retry_store;
use super::roster::records::{Ended, Kill};
use super::routing::participant::Participant;
use super::routing::receiving::Want;
use super::routing::sending::Letter;
use super::supervision::local::LocalAgent;
use super::supervision::news::AgentNews;
use super::{Awaited, MailId, Profile, SwarmError};
use crate::core::digest::digest;
use crate::host::{Action, Recorder};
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
            let result: Result<Value, _> = this.recorded(Action::Read, "join", result).await;
            if let Some(recorder) = this.recorder() {
                recorder.note_result("join", &result);
            }
            T::deserialize(result?).map_err(|error| {
                SwarmError::Invalid(format!("the result of `{}` does not fit: {error}", this.id()))
            })
        }
    }

    pub(super) async fn send_mail(&self, payload: impl Serialize) -> Result<MailId, SwarmError> {
        let letter = Letter::To(self.id().into());
        let recorder = self.recorder();
        let sent =
            self.holder.send(letter, self.core().payload(payload), recorder.as_deref()).await;
        recorder.inspect(|recorder| recorder.note_result("send", &sent));
        Ok(sent?.0)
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
}

impl fmt::Debug for AgentHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}

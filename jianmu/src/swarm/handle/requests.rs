//! An agent's requests to the host, and their answers.

use super::AgentHandle;
use crate::core::lock;
use crate::core::request::{Answer, AnswerError, Request, RequestKind};
use crate::host::{Action, RunLink};
use crate::store::StoreError;
use crate::swarm::roster::{ENDED, UNSETTLED};
use crate::swarm::{Profile, SwarmError};

impl AgentHandle {
    /// In a swarm with no store, the run that has its requests.
    pub(super) fn unstored_run(&self) -> Option<RunLink> {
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
    pub(in crate::swarm) async fn unknown_outcomes(&self) -> Result<Vec<Request>, SwarmError> {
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

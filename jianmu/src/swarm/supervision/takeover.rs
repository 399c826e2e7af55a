//! How a new child, of a role leaf or of an attached spawn, continues the work of the child before it.
//!
//! The new child gets the earlier child's journal records, so it repeats no step, send, request or spawn. It also takes
//! the earlier child's open requests, so that the host is asked about each unknown outcome once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::lock;
use crate::core::request::Answer;
use crate::host::{Handover, RunLink};
use crate::store::{Release, StoreError};
use crate::swarm::core::Core;
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::routing::participant::Participant;

/// The reason with which an earlier child's request is closed, once the new child has that request.
const MOVED: &str = "the request has moved to the agent that makes the next attempt";

/// What a child leaves for the next child when it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::swarm) struct EarlierChild {
    pub name: Name,
    pub records: Arc<Handover>,
    /// The number of its last mail. The next child counts on from there, because replies are recorded by number.
    pub mails_sent: u64,
    /// Whether it had unknown outcomes open when it ended.
    pub is_unsettled: bool,
    /// In a swarm with no store, the answers that those unknown outcomes have got since its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub late_answers: Vec<(String, Answer)>,
    /// The numbers of the mail whose replies it was still waiting for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<u64>,
}

/// What an agent has taken over from an earlier child.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::swarm) enum Takeover {
    /// There was no earlier child.
    #[default]
    Nothing,
    Records,
    /// It has also skipped a send or a spawn that an earlier child made. Mail in answer to that goes to the earlier child.
    SkippedSend,
}

impl Participant {
    /// Completes the takeover, in a `run` that has the records of `earlier`. It is safe to repeat after a resume.
    pub async fn take_over_from(&self, earlier: &EarlierChild, run: &RunLink) {
        self.mailbox.state().takeover = Takeover::Records;
        self.mailbox.write(|ledger| {
            if ledger.sent < earlier.mails_sent {
                ledger.sent = earlier.mails_sent;
                ledger.awaited.extend(&earlier.awaited);
            }
        });
        if !earlier.is_unsettled {
            return;
        }
        let core = &self.core;
        let mut answers = if core.settings.is_durable {
            // A request must be open here before it is closed there.
            run.stored().await;
            retry_store(|| core.close_stored_requests(&earlier.name, run)).await
        } else {
            core.close_unstored_requests(earlier, run).await
        };
        answers.retain(|(_, answer)| !matches!(answer, Answer::Deny(reason) if reason == MOVED));
        run.take_earlier_answers(&earlier.records, answers);
    }

    /// Notes that a recorded send or spawn, which another agent made, has been used in place of a new one.
    pub fn note_skipped_send(&self) {
        let takeover = &mut self.mailbox.state().takeover;
        if *takeover == Takeover::Records {
            *takeover = Takeover::SkippedSend;
        }
    }
}

impl Core {
    /// Closes the requests of `earlier` that `run` has taken over. Gives the answers that `earlier` has got since its end.
    async fn close_stored_requests(
        &self,
        earlier: &Name,
        run: &RunLink,
    ) -> Result<Vec<(String, Answer)>, StoreError> {
        let (store, id) = (&self.settings.store, self.run_id(earlier));
        if store.run(&id).await?.is_none() {
            return Ok(Vec::new());
        }
        for request in store.requests(&id).await? {
            if !run.has_taken_over(&request) {
                continue;
            }
            match store.resolve(&id, request.id(), Answer::Deny(MOVED.into())).await {
                // The host may just have answered.
                Ok(()) | Err(StoreError::Answer(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let hold = store.hold(&id).await?;
        let answers = hold.answers().await?;
        hold.release(Release::Done).await?;
        Ok(answers)
    }

    /// As [`close_stored_requests`](Self::close_stored_requests), in a swarm with no store.
    async fn close_unstored_requests(
        &self,
        earlier: &EarlierChild,
        run: &RunLink,
    ) -> Vec<(String, Answer)> {
        let earlier_run = lock(&self.unsettled).get(&earlier.name.key).cloned();
        let Some(earlier_run) = earlier_run else {
            let ended = retry_store(|| self.roster.ended(&earlier.name.id)).await;
            let latest =
                ended.and_then(|ended| ended.handover).filter(|it| it.name == earlier.name);
            return latest.as_ref().unwrap_or(earlier).late_answers.clone();
        };
        for request in earlier_run.requests() {
            if run.has_taken_over(&request) {
                // It is refused only if the host has just answered.
                let _ = earlier_run.resolve(request.id(), Answer::Deny(MOVED.into())).await;
            }
        }
        earlier_run.used_answers()
    }
}

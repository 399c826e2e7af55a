//! Sending mail, and waiting for its reply.
//!
//! A request is sent once for each piece of work. If its wait is halted, the reply is reserved for the next attempt. Once
//! the work has ended, the reply is ordinary mail.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::delivery::Recipient;
use super::mailbox::Mailbox;
use super::participant::Participant;
use super::receiving::Want;
use super::sending::Letter;
use crate::core::future::first;
use crate::host::{Action, Recorder};
use crate::mail::{Kind, Mail, MailId};
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::Ended;
use crate::swarm::{Awaited, SwarmError};

/// The reply; or else how the agent that was asked has ended, or why that is not known.
pub(super) type Replied = Result<Mail, Result<Arc<Ended>, SwarmError>>;

/// A wait for the reply to the request of this number. Dropping it halts the wait.
struct Awaiting<'a> {
    mailbox: &'a Mailbox,
    request: u64,
    /// `None` once no attempt needs the reply any more.
    recorder: Option<&'a Recorder>,
}

impl<'a> Awaiting<'a> {
    fn new(mailbox: &'a Mailbox, request: u64, recorder: Option<&'a Recorder>) -> Self {
        let was_halted = mailbox.state().ledger.halted.contains(&request);
        if was_halted || !mailbox.is_awaiting(request) {
            mailbox.write(|ledger| {
                ledger.stop_awaiting(request);
                ledger.awaited.push(request);
            });
        }
        if let Some(recorder) = recorder.filter(|_| was_halted) {
            recorder.release_reply(request);
        }
        Self { mailbox, request, recorder }
    }

    /// Ends the wait, because the reply has come or cannot come.
    fn finish(mut self) {
        self.recorder = None;
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.mailbox.halt_request(self.request, self.recorder);
    }
}

impl Mailbox {
    pub fn is_awaiting(&self, request: u64) -> bool {
        self.state().ledger.awaited.contains(&request)
    }

    pub fn stop_awaiting(&self, request: u64) {
        self.write(|ledger| ledger.stop_awaiting(request));
    }

    /// Reserves the reply to a request for the next attempt, if the `recorder` will tell that attempt of the request.
    pub(super) fn halt_request(&self, request: u64, recorder: Option<&Recorder>) {
        match recorder.filter(|it| it.is_at_most_once() && !it.has_dropped_log()) {
            Some(recorder) => {
                recorder.reserve_reply(request);
                self.write(|ledger| ledger.halted.insert(request));
            }
            None => self.stop_awaiting(request),
        }
    }

    pub(super) fn has_halted_requests(&self) -> bool {
        !self.state().ledger.halted.is_empty()
    }

    /// Stops awaiting the replies to halted requests whose work has ended.
    pub(super) fn release_replies(&self, recorder: &Recorder) {
        if !self.has_halted_requests() {
            return;
        }
        let reserved = recorder.reserved_replies();
        let state = &mut *self.state();
        let released = Vec::from_iter(state.ledger.halted.difference(&reserved).copied());
        if released.is_empty() {
            return;
        }
        for request in released {
            state.ledger.stop_awaiting(request);
            let is_its_reply = |mail: &Mail| {
                mail.reply_to().is_some_and(|id| id.number == request && id.origin == self.key)
            };
            // Only an agent reads mail that it does not wait for, and it reads no refusal.
            let is_unread = |mail: &Mail| self.id.is_none() || mail.is_refusal();
            let kept = &state.kept;
            if let Some(index) = kept.iter().position(|(_, it)| is_its_reply(it) && is_unread(it)) {
                state.take_kept(index);
            }
        }
        state.save();
    }
}

impl Mail {
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.0.kind, Kind::Refusal(_))
    }
}

impl Participant {
    pub async fn request<T: DeserializeOwned>(
        &self,
        agent: &str,
        payload: Result<Value, SwarmError>,
        recorder: Option<&Recorder>,
    ) -> Result<T, SwarmError> {
        if self.mailbox.id.as_deref() == Some(agent) {
            return Err(SwarmError::Invalid(format!("`{agent}` cannot wait for its own reply")));
        }
        if let Some(recorder) = recorder {
            self.mailbox.release_replies(recorder);
        }
        let (id, asked) = {
            let sent = self.send(Letter::Request(agent), payload, recorder).await;
            recorder.inspect(|recorder| recorder.note_result("request", &sent));
            sent?
        };
        let reply = self.reply(&id, asked, recorder);
        let reply = match recorder {
            Some(recorder) => {
                let reply =
                    recorder.record_or_reuse(Action::Reply(id.number), Result::is_ok, reply).await;
                recorder.note_result("request", &reply);
                reply?
            }
            None => reply.await?,
        };
        reply.payload().map_err(|error| {
            SwarmError::Invalid(format!("the reply of `{agent}` does not fit: {error}"))
        })
    }

    /// Whether an earlier attempt's request has become a dead letter, or its recipient has ended without a reply.
    pub(super) async fn has_request_failed(&self, request: &MailId, agent: &Name) -> bool {
        let core = &*self.core;
        // In this order, the reply of an agent that ends in between is found.
        let is_alive = retry_store(|| core.alive(&agent.id)).await.as_ref() == Some(agent);
        let reply = if request.origin == self.mailbox.key {
            self.reply_so_far(Want::LookAtReply(request.number)).await
        } else {
            match retry_store(|| core.roster.left_reply(request)).await {
                Some(left) => left.mail,
                None => return false,
            }
        };
        reply.map_or(!is_alive, |reply| reply.is_refusal())
    }

    /// Forgets a request that has failed, and its refusal.
    pub(super) fn forget_request(&self, request: u64, recorder: &Recorder) {
        // With no reservation, it is released like one whose work has ended.
        recorder.release_reply(request);
        self.mailbox.write(|ledger| ledger.halted.insert(request));
        self.mailbox.release_replies(recorder);
    }

    async fn reply_so_far(&self, want: Want<'_>) -> Option<Mail> {
        if self.core.settings.is_durable {
            self.mailbox.ring();
        }
        self.mailbox.try_take(&self.core, want).await
    }

    async fn reply(
        &self,
        request: &MailId,
        asked: Option<Recipient>,
        recorder: Option<&Recorder>,
    ) -> Result<Mail, SwarmError> {
        let awaiting = Awaiting::new(&self.mailbox, request.number, recorder);
        let Some(Recipient::Agent(agent)) = asked else { return Err(SwarmError::Closed) };
        let reply = if request.origin == self.mailbox.key {
            self.own_reply(request.number, &agent, recorder).await
        } else {
            Box::pin(self.reply_left_by_earlier_child(request, &agent)).await
        };
        let no_reply = |reason: String| SwarmError::NoReply { agent: agent.id.to_string(), reason };
        let reply = match reply {
            Ok(reply) if reply.is_refusal() => {
                Err(no_reply(reply.json().as_str().unwrap_or_default().to_owned()))
            }
            Ok(reply) => Ok(reply),
            Err(Ok(ended)) => Err(no_reply(format!("it {}", ended.ending))),
            // The recipient may still handle the request, so the next attempt waits for the same reply.
            Err(Err(SwarmError::Store(why))) => {
                return Err(no_reply(format!("it is stuck: {why}")));
            }
            Err(Err(other)) => return Err(other),
        };
        awaiting.finish();
        reply
    }

    async fn own_reply(&self, request: u64, agent: &Name, recorder: Option<&Recorder>) -> Replied {
        let (core, want) = (&*self.core, Want::Reply(request));
        let replied = async {
            Ok(self.mailbox.take(core, want, Awaited::Reply(agent.id.clone()), recorder).await)
        };
        let ended =
            async { Err(self.ending_of(agent, &core.news_of(agent), None, recorder).await) };
        match first(replied, ended).await {
            Ok(reply) => Ok(reply),
            // Its mail was delivered before it ended.
            Err(ended) => self.reply_so_far(want).await.ok_or(ended),
        }
    }
}

//! Sending mail, and waiting for its reply.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::delivery::Recipient;
use super::mailbox::Mailbox;
use super::participant::Participant;
use super::receiving::Want;
use super::sending::Letter;
use crate::core::future::first;
use crate::host::{Action, Recorder};
use crate::mail::{Kind, Mail};
use crate::swarm::{Awaited, SwarmError};

/// Waits for the reply to the request of this number, until it is dropped. A later reply is ordinary mail.
struct Awaiting<'a>(&'a Mailbox, u64);

impl<'a> Awaiting<'a> {
    fn new(mailbox: &'a Mailbox, request: u64) -> Self {
        // A request that is replayed after a restart is awaited no longer.
        if !mailbox.state().ledger.awaited.contains(&request) {
            mailbox.write(|ledger| ledger.awaited.push(request));
        }
        Self(mailbox, request)
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.0.stop_awaiting(self.1);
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
        let (id, asked) = self.send(Letter::Request(agent), payload, recorder).await?;
        let reply = self.reply(id.number, asked, recorder);
        let reply = match recorder {
            Some(recorder) => {
                recorder.record_or_reuse(Action::Reply(id.number), Result::is_ok, reply).await?
            }
            None => reply.await?,
        };
        reply.payload().map_err(|error| {
            SwarmError::Invalid(format!("the reply of `{agent}` does not fit: {error}"))
        })
    }

    async fn reply(
        &self,
        request: u64,
        asked: Option<Recipient>,
        recorder: Option<&Recorder>,
    ) -> Result<Mail, SwarmError> {
        let _awaiting = Awaiting::new(&self.mailbox, request);
        let Some(Recipient::Agent(agent)) = asked else { return Err(SwarmError::Closed) };
        let (core, want) = (&*self.core, Want::Reply(request));
        let replied = async {
            Ok(self.mailbox.take(core, want, Awaited::Reply(agent.id.clone()), recorder).await)
        };
        let ended =
            async { Err(self.ending_of(&agent, &core.news_of(&agent), None, recorder).await) };
        let no_reply = |reason: String| SwarmError::NoReply { agent: agent.id.to_string(), reason };
        let reply = match first(replied, ended).await {
            Ok(reply) => reply,
            // Its mail was delivered before it ended.
            Err(ended) => {
                if core.settings.is_durable {
                    self.mailbox.ring();
                }
                self.mailbox.try_take(core, want).await.ok_or_else(|| match ended {
                    Ok(ended) => no_reply(format!("it {}", ended.ending)),
                    Err(SwarmError::Store(why)) => no_reply(format!("it is stuck: {why}")),
                    Err(other) => other,
                })?
            }
        };
        match reply.0.kind {
            Kind::Refusal(_) => Err(no_reply(reply.json().as_str().unwrap_or_default().to_owned())),
            _ => Ok(reply),
        }
    }
}

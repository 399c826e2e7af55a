//! A place in a swarm from which to send and spawn: an agent's, the host's, or another run's.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::core::{self, Core};
use super::delivery::Recipient;
use super::desk::Desk;
use super::inbox::Want;
use super::outbox::Letter;
use super::{Awaited, Profile, SwarmError};
use crate::core::future::first;
use crate::journal::ctx::Ctx;

use crate::mail::{Kind, Mail};

#[derive(Clone)]
pub(super) struct Seat {
    pub core: Arc<Core>,
    pub desk: Arc<Desk>,
    /// `None` unless it is an agent's.
    pub profile: Option<Profile>,
}

/// Stops waiting for a reply. One that comes later is ordinary mail.
struct Asked<'a>(&'a Desk, u64);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.stop_awaiting(self.1);
    }
}

impl Seat {
    pub fn guest(core: &Arc<Core>, key: Arc<str>) -> Self {
        let desk = Arc::new(Desk::new(core, key, None));
        core.list_desk(&desk);
        Self { core: core.clone(), desk, profile: None }
    }

    pub async fn request<T: DeserializeOwned>(
        &self,
        agent: &str,
        payload: Result<Value, SwarmError>,
        cx: Option<&Ctx>,
    ) -> Result<T, SwarmError> {
        if self.desk.id.as_deref() == Some(agent) {
            return Err(SwarmError::Invalid(format!("`{agent}` cannot wait for its own reply")));
        }
        let (id, asked) = self.send(Letter::Request(agent), payload, cx).await?;
        let _asked = Asked(&self.desk, id.number);
        let reply = self.reply(id.number, asked);
        let reply = match cx {
            Some(cx) => cx.journaled(&format!("reply to {}", id.number), reply).await?,
            None => reply.await?,
        };
        reply.payload().map_err(|error| {
            SwarmError::Invalid(format!("the reply of `{agent}` does not fit: {error}"))
        })
    }

    async fn reply(&self, request: u64, asked: Option<Recipient>) -> Result<Mail, SwarmError> {
        let Some(Recipient::Agent(agent)) = asked else { return Err(SwarmError::Closed) };
        let (core, want) = (&*self.core, Want::Reply(request));
        let replied =
            async { Ok(self.desk.take(core, want, Awaited::Reply(agent.id.clone())).await) };
        let ended = async {
            // The end of an agent in another process takes queries to see, and a reply seldom takes long.
            if core.settings.is_clustered && core.member(&agent).is_none() {
                tokio::time::sleep(core::POLL * 5).await;
            }
            Err(core.ending_of(&agent).await)
        };
        let no_reply = |reason: String| SwarmError::NoReply { agent: agent.id.to_string(), reason };
        let reply = match first(replied, ended).await {
            Ok(reply) => reply,
            // Its mail was delivered before it ended.
            Err(ended) => {
                if core.settings.is_durable {
                    self.desk.ring();
                }
                let reply = self.desk.try_take(core, want).await;
                reply.ok_or_else(|| {
                    ended.map_or_else(
                        |error| match error {
                            SwarmError::Store(why) => no_reply(format!("it is stuck: {why}")),
                            other => other,
                        },
                        |ended| no_reply(format!("it {}", ended.ending)),
                    )
                })?
            }
        };
        match reply.0.kind {
            Kind::Refusal(_) => Err(no_reply(reply.json().as_str().unwrap_or_default().to_owned())),
            _ => Ok(reply),
        }
    }
}

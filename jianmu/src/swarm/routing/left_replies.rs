//! The replies to a child that has ended while it waited for them.
//!
//! The child that takes over its records does not send those requests again, but has another mailbox. So the ending child
//! leaves a record in the roster for each reply. The reply is put there, and the new child reads it there.

use tokio::time::sleep;

use super::participant::Participant;
use super::request::Replied;
use crate::core::future::first;
use crate::mail::{Mail, MailId};
use crate::store::StoreError;
use crate::swarm::core::{Core, POLL};
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::{Awaited, SwarmError};

const REPLY_IS_GONE: &str = "an earlier attempt has sent this request, and its reply is gone, because the agent that \
    sent it has been forgotten";

impl Core {
    /// Keeps `mail` for a new child, if it is a reply that an earlier child has left a record for. Says whether it is.
    pub(super) async fn keep_left_reply(&self, mail: &Mail) -> Result<bool, StoreError> {
        let is_kept = self.roster.fill_left_reply(mail).await?;
        if is_kept {
            self.left_replies.notify_waiters();
        }
        Ok(is_kept)
    }
}

impl Participant {
    /// Waits for the reply of `agent` to a `request` that an earlier child has sent.
    pub(super) async fn reply_left_by_earlier_child(
        &self,
        request: &MailId,
        agent: &Name,
    ) -> Replied {
        let core = &*self.core;
        let look = || retry_store(|| core.roster.left_reply(request));
        let replied = async {
            loop {
                let kept = core.left_replies.notified();
                let Some(left) = look().await else {
                    return Err(Err(SwarmError::Invalid(REPLY_IS_GONE.into())));
                };
                if let Some(reply) = left.mail {
                    return Ok(reply);
                }
                let _waiting = self.mailbox.waiting(Awaited::Reply(agent.id.clone()));
                if core.settings.is_clustered {
                    first(kept, sleep(POLL)).await;
                } else {
                    kept.await;
                }
            }
        };
        let ended = async {
            let ended = self.ending_of(agent, &core.news_of(agent), None, None).await;
            // Its mail was delivered before it ended.
            look().await.and_then(|left| left.mail).ok_or(ended)
        };
        first(replied, ended).await
    }
}

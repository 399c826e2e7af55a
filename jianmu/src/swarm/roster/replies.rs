//! The records that keep replies for a child's successor. See `routing::left_replies`.

use serde::{Deserialize, Serialize};

use super::{REPLY, Read, Roster};
use crate::mail::{Mail, MailId};
use crate::store::{StoreError, Swap};
use crate::swarm::profile::Name;

/// The reply to a request whose sender has ended.
#[derive(Serialize, Deserialize)]
pub(in crate::swarm) struct LeftReply {
    /// `None` until the reply has come.
    pub mail: Option<Mail>,
}

impl Roster {
    async fn read_reply(&self, request: &MailId) -> Result<Read<LeftReply>, StoreError> {
        let kind = format!("{REPLY}/{}", request.origin);
        self.read(self.key(&kind, &request.number.to_string())).await
    }

    pub async fn left_reply(&self, request: &MailId) -> Result<Option<LeftReply>, StoreError> {
        Ok(self.read_reply(request).await?.value)
    }

    /// Makes the record for the reply to `request`, unless there is one.
    pub async fn leave_reply(&self, request: &MailId) -> Result<(), StoreError> {
        let read = self.read_reply(request).await?;
        if read.value.is_none() {
            self.store.swap_records(vec![read.becomes(Some(&LeftReply { mail: None }))]).await?;
        }
        Ok(())
    }

    /// Puts a reply in its record. Gives `false` if it has no record, or if another reply has come first.
    pub async fn fill_left_reply(&self, mail: &Mail) -> Result<bool, StoreError> {
        let Some(request) = mail.reply_to() else { return Ok(false) };
        loop {
            let read = self.read_reply(request).await?;
            match &read.value {
                None => return Ok(false),
                Some(LeftReply { mail: Some(kept) }) => return Ok(kept.id() == mail.id()),
                Some(_) => {}
            }
            let filled = LeftReply { mail: Some(mail.clone()) };
            if self.store.swap_records(vec![read.becomes(Some(&filled))]).await? {
                return Ok(true);
            }
        }
    }

    pub(super) async fn forget_left_replies(&self, agent: &Name) -> Result<(), StoreError> {
        let prefix = format!("{}{REPLY}/{}/", self.prefix, agent.key);
        for (key, bytes) in self.store.records(&prefix).await? {
            self.store.swap_records(vec![Swap::new(key, Some(bytes), None)]).await?;
        }
        Ok(())
    }
}

//! Getting one piece of mail into one mailbox.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::core::{Core, POLL};
use super::desk::{Desk, Posted, mark_name};
use super::profile::Name;
use super::{Awaited, SwarmError};
use crate::core::event::EventKind;
use crate::core::lock;
use crate::journal::lasting::StoredLasting;
use crate::mail::{Address, DeadLetter, Kind, Mail};
use crate::store::StoreError;

const ENDED: &str = "its recipient has ended";

/// Whose mailbox something goes to.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Recipient {
    Agent(Name),
    /// The host, or a run that is no agent, by its key.
    Guest(Arc<str>),
}

impl Recipient {
    pub fn sender_of(mail: &Mail) -> Self {
        let key = mail.id().origin.clone();
        mail.0.from.clone().map_or(Self::Guest(key.clone()), |id| Self::Agent(Name { id, key }))
    }

    pub fn address(&self) -> Address {
        match self {
            Self::Agent(agent) => Address::Agent(agent.id.clone()),
            Self::Guest(_) => Address::Host,
        }
    }
}

impl Core {
    /// The desk of the agent of this id, if that is alive in this process.
    pub fn open_desk(&self, id: &str) -> Option<Arc<Desk>> {
        lock(&self.members)
            .get(id)
            .filter(|member| !member.desk.is_shut())
            .map(|member| member.desk.clone())
    }

    /// The agent of this id, if it is alive.
    pub async fn alive(&self, id: &str) -> Result<Option<Name>, StoreError> {
        Ok(match self.open_desk(id) {
            Some(desk) => Some(Name { id: id.into(), key: desk.key.clone() }),
            None if self.settings.is_durable => {
                self.roster.live(id).await?.map(|live| live.profile.name().clone())
            }
            None => None,
        })
    }

    /// Notices and awaited replies always have room: whoever waits for those may be reading nothing else.
    pub fn capacity(&self, is_awaited: bool) -> usize {
        if is_awaited { usize::MAX } else { self.settings.mailbox_capacity }
    }

    /// Whom mail from `sender` to `to` is for, as things stand.
    pub async fn recipients(
        &self,
        to: &Address,
        sender: &str,
    ) -> Result<Vec<Recipient>, SwarmError> {
        let found = match to {
            Address::Agent(id) => Vec::from_iter(self.alive(id).await?.map(Recipient::Agent)),
            Address::Group(_) | Address::Topic(_) => {
                let all = self.roster.subscribers(to).await?.into_iter();
                all.filter(|agent| *agent.key != *sender).map(Recipient::Agent).collect()
            }
            Address::Host => {
                return Err(SwarmError::Invalid(
                    "the host takes only replies to its requests".into(),
                ));
            }
        };
        if found.is_empty() && !matches!(to, Address::Topic(_)) {
            Err(SwarmError::UnknownRecipient(to.clone()))
        } else {
            Ok(found)
        }
    }

    /// Waits while the mailbox is full.
    pub async fn deliver(
        &self,
        mail: &Mail,
        to: &Recipient,
        sender: &Desk,
        is_awaited: bool,
    ) -> Result<(), StoreError> {
        let capacity = self.capacity(is_awaited);
        match (to, self.settings.is_durable) {
            (Recipient::Agent(agent), true) => self.append(mail, agent, sender, capacity).await,
            (Recipient::Agent(agent), false) => match self.member(agent) {
                Some(member) => self.post_patiently(mail, &member.desk, sender, capacity).await,
                None => self.bury(mail, &agent.id, ENDED).await,
            },
            // It may be a stored run, which will come back.
            (Recipient::Guest(key), true) => {
                self.settings.mailboxes.append(&self.mailbox(key), mail, usize::MAX).await?;
                self.guest(key).inspect(|desk| desk.ring());
                Ok(())
            }
            (Recipient::Guest(key), false) => {
                self.guest(key).inspect(|desk| _ = desk.post(mail, usize::MAX));
                Ok(())
            }
        }
    }

    pub fn guest(&self, key: &str) -> Option<Arc<Desk>> {
        lock(&self.guests).get(key)?.upgrade()
    }

    pub async fn post_patiently(
        &self,
        mail: &Mail,
        desk: &Desk,
        sender: &Desk,
        capacity: usize,
    ) -> Result<(), StoreError> {
        let id = desk.id.clone().unwrap_or_default();
        loop {
            let room = desk.room.notified();
            match desk.post(mail, capacity) {
                Posted::Done => return Ok(()),
                Posted::Shut => return self.bury(mail, &id, ENDED).await,
                Posted::Full => {
                    let _waiting = sender.waiting(Awaited::Room(id.clone()));
                    room.await;
                }
            }
        }
    }

    async fn append(
        &self,
        mail: &Mail,
        agent: &Name,
        sender: &Desk,
        capacity: usize,
    ) -> Result<(), StoreError> {
        loop {
            let member = self.member(agent);
            let room = member.as_ref().map(|member| member.desk.room.notified());
            let position =
                self.settings.mailboxes.append(&self.mailbox(&agent.key), mail, capacity).await?;
            if position.is_some() {
                self.member(agent).inspect(|member| member.desk.ring());
            }
            // Asked afterwards: it may end at any moment, and look into its mailbox for the last time.
            match (position, self.alive(&agent.id).await?.as_ref() == Some(agent), room) {
                (Some(_), true, _) => return Ok(()),
                (Some(_), false, _) => return self.bury_rest(agent).await,
                (None, false, _) => return self.bury_late(mail, agent).await,
                (None, true, Some(room)) => {
                    let _waiting = sender.waiting(Awaited::Room(agent.id.clone()));
                    room.await;
                }
                (None, true, None) => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Makes dead letters of what has come for an agent since it wound up.
    pub async fn bury_rest(&self, agent: &Name) -> Result<(), StoreError> {
        let ended =
            self.roster.ended(&agent.id).await?.filter(|ended| ended.profile.name() == agent);
        let (mailbox, mailboxes) = (self.mailbox(&agent.key), &self.settings.mailboxes);
        let rest =
            mailboxes.read(&mailbox, ended.map_or(0, |ended| ended.cursor), usize::MAX).await?;
        for (_, mail) in &rest {
            self.bury_late(mail, agent).await?;
        }
        match rest.last() {
            Some((last, _)) => mailboxes.remove_through(&mailbox, *last).await,
            None => Ok(()),
        }
    }

    /// For mail whose recipient has ended, unless that had a copy from before a resume.
    async fn bury_late(&self, mail: &Mail, agent: &Name) -> Result<(), StoreError> {
        if mail.0.may_repeat {
            let stored = StoredLasting::load(&*self.settings.store, &self.run_id(agent)).await?;
            let mark = stored.get::<u64>(&mark_name(&mail.id().origin))?;
            if mark.is_some_and(|mark| mark >= mail.id().number) {
                return Ok(());
            }
        }
        self.bury(mail, &agent.id, ENDED).await
    }

    /// Makes it a dead letter, unless it is only the swarm's own.
    pub async fn bury(
        &self,
        mail: &Mail,
        agent: &Arc<str>,
        reason: &str,
    ) -> Result<(), StoreError> {
        if !matches!(mail.0.kind, Kind::Notice | Kind::Refusal(_)) {
            self.settings
                .mailboxes
                .set_aside(&self.settings.name, &DeadLetter::new(&**agent, mail.clone(), reason))
                .await?;
            self.emit(Some(agent), || EventKind::MailSetAside {
                id: mail.id().to_string(),
                reason: reason.to_owned(),
            });
        }
        Ok(())
    }
}

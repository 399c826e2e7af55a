//! Getting one piece of mail into one mailbox.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ledger::highest_name;
use super::mailbox::{Mailbox, Posted};
use crate::core::event::EventKind;
use crate::core::future::first;
use crate::core::lock;
use crate::host::StoredLasting;
use crate::mail::{Address, DeadLetter, Kind, Mail};
use crate::store::{Appended, StoreError};
use crate::swarm::core::{Core, POLL};
use crate::swarm::profile::Name;
use crate::swarm::{Awaited, SwarmError};

const ENDED: &str = "its recipient has ended";

/// Whose mailbox something goes to.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::swarm) enum Recipient {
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
    /// The mailbox of the agent of this id, if that is alive in this process.
    pub fn open_mailbox(&self, id: &str) -> Option<Arc<Mailbox>> {
        lock(&self.local_agents)
            .get(id)
            .filter(|agent| !agent.mailbox.is_shut())
            .map(|agent| agent.mailbox.clone())
    }

    /// The agent of this id, if it is alive.
    pub async fn alive(&self, id: &str) -> Result<Option<Name>, StoreError> {
        Ok(match self.open_mailbox(id) {
            Some(mailbox) => Some(Name { id: id.into(), key: mailbox.key.clone() }),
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
        sender: &Mailbox,
        is_awaited: bool,
    ) -> Result<(), StoreError> {
        let capacity = self.capacity(is_awaited);
        match (to, self.settings.is_durable) {
            (Recipient::Agent(agent), true) => self.append(mail, agent, sender, capacity).await,
            (Recipient::Agent(agent), false) => match self.local(agent) {
                Some(local) => self.post_patiently(mail, &local.mailbox, sender, capacity).await,
                None => self.set_aside(mail, &agent.id, ENDED).await,
            },
            // It may be a stored run, which will come back.
            (Recipient::Guest(key), true) => {
                self.settings.mail_store.append(&self.mailbox_name(key), mail, usize::MAX).await?;
                if let Some(guest) = self.mailboxes.get(key) {
                    guest.ring();
                }
                Ok(())
            }
            (Recipient::Guest(key), false) => {
                if let Some(guest) = self.mailboxes.get(key) {
                    guest.post(mail, usize::MAX);
                }
                Ok(())
            }
        }
    }

    /// In a swarm with no store, waits until all the `recipients` have room for one more piece of mail.
    pub async fn wait_for_room(&self, recipients: &[Recipient], sender: &Mailbox) {
        let capacity = self.settings.mailbox_capacity;
        let if_full = |recipient: &Recipient| match recipient {
            Recipient::Agent(agent) => self.local(agent).filter(|it| it.mailbox.is_full(capacity)),
            Recipient::Guest(_) => None,
        };
        while let Some(agent) = recipients.iter().find_map(if_full) {
            let room = agent.mailbox.news.room.notified();
            if agent.mailbox.is_full(capacity) {
                let _waiting = sender.waiting(Awaited::Room(agent.profile.name().id.clone()));
                room.await;
            }
        }
    }

    pub async fn post_patiently(
        &self,
        mail: &Mail,
        mailbox: &Mailbox,
        sender: &Mailbox,
        capacity: usize,
    ) -> Result<(), StoreError> {
        let id = mailbox.id.clone().unwrap_or_default();
        loop {
            let room = mailbox.news.room.notified();
            match mailbox.post(mail, capacity) {
                Posted::Done => return Ok(()),
                Posted::Shut => return self.set_aside(mail, &id, ENDED).await,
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
        sender: &Mailbox,
        capacity: usize,
    ) -> Result<(), StoreError> {
        let (run, name, news) =
            (self.run_id(agent), self.mailbox_name(&agent.key), self.news_of(agent));
        loop {
            let room = news.room.notified();
            sender.note_delivery(mail, false);
            let appended = self.settings.mail_store.append_for(&run, &name, mail, capacity).await?;
            sender.note_delivery(mail, appended == Appended::Full);
            if let Some(local) = self.local(agent).filter(|_| appended != Appended::Full) {
                local.mailbox.ring();
            }
            if appended == Appended::Stored {
                self.settings.store.wake(&run, false).await?;
            }
            // Asked afterwards: it may end at any moment, and look into its mailbox for the last time.
            let is_alive = self.alive(&agent.id).await?.as_ref() == Some(agent);
            match (appended, is_alive) {
                (Appended::Full, true) => {}
                (Appended::Full, false) => return self.set_aside_late(mail, agent).await,
                (_, true) => return Ok(()),
                (_, false) => return self.set_aside_rest(agent).await,
            }
            let _waiting = sender.waiting(Awaited::Room(agent.id.clone()));
            if self.settings.is_clustered {
                first(room, tokio::time::sleep(POLL)).await;
            } else {
                room.await;
            }
        }
    }

    /// Makes dead letters of what has come for an agent since it wound up.
    pub async fn set_aside_rest(&self, agent: &Name) -> Result<(), StoreError> {
        let ended =
            self.roster.ended(&agent.id).await?.filter(|ended| ended.profile.name() == agent);
        let (mailbox, mailboxes) = (self.mailbox_name(&agent.key), &self.settings.mail_store);
        let rest =
            mailboxes.read(&mailbox, ended.map_or(0, |ended| ended.cursor), usize::MAX).await?;
        for (_, mail) in &rest {
            self.set_aside_late(mail, agent).await?;
        }
        match rest.last() {
            Some((last, _)) => mailboxes.remove_through(&mailbox, *last).await,
            None => Ok(()),
        }
    }

    /// For mail whose recipient has ended, unless that had a copy from before a resume.
    async fn set_aside_late(&self, mail: &Mail, agent: &Name) -> Result<(), StoreError> {
        if mail.0.may_repeat {
            let stored = StoredLasting::load(&*self.settings.store, &self.run_id(agent)).await?;
            let highest = stored.get::<u64>(&highest_name(&mail.id().origin))?;
            if highest.is_some_and(|highest| highest >= mail.id().number) {
                return Ok(());
            }
        }
        self.set_aside(mail, &agent.id, ENDED).await
    }

    /// Makes it a dead letter, unless it is only the swarm's own, or a reply that the agent's successor waits for.
    pub async fn set_aside(
        &self,
        mail: &Mail,
        agent: &Arc<str>,
        reason: &str,
    ) -> Result<(), StoreError> {
        let is_kept = self.keep_left_reply(mail).await?;
        if !(is_kept || matches!(mail.0.kind, Kind::Notice | Kind::Refusal(_))) {
            self.settings
                .mail_store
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

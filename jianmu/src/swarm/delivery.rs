//! Getting one piece of mail into one mailbox.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::core::{Core, POLL};
use super::desk::{Desk, mark_name};
use super::profile::Name;
use super::{Awaited, SwarmError};
use crate::engine::event::EventKind;
use crate::engine::journal::Journal;
use crate::engine::lock;
use crate::mail::{Address, DeadLetter, Kind, Mail};
use crate::store::StoreError;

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
    /// The agent of this id, if it is alive.
    pub async fn alive(&self, id: &str) -> Result<Option<Name>, StoreError> {
        let local = lock(&self.members).get(id).map(|member| {
            (member.profile.name().clone(), member.desk.is_shut.load(Ordering::Acquire))
        });
        Ok(match local {
            Some((name, is_shut)) => (!is_shut).then_some(name),
            None => Box::pin(self.roster.live(id)).await?.map(|live| live.profile.name().clone()),
        })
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
                let all = Box::pin(self.roster.subscribers(to)).await?.into_iter();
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

    /// Waits while the mailbox is full, unless the mail is a notice or a reply: whoever waits for those may
    /// be reading nothing else.
    pub async fn deliver(
        &self,
        mail: &Mail,
        to: &Recipient,
        sender: &Desk,
        is_awaited: bool,
    ) -> Result<(), StoreError> {
        let capacity = if is_awaited { usize::MAX } else { self.settings.mailbox_capacity };
        let agent = match to {
            Recipient::Agent(agent) => agent,
            Recipient::Guest(key) => return Box::pin(self.deliver_to_guest(mail, key)).await,
        };
        loop {
            let Some(member) = self.member(agent) else {
                if Box::pin(self.deliver_elsewhere(mail, agent, capacity)).await? {
                    return Ok(());
                }
                continue;
            };
            let (desk, room) = (&member.desk, pin!(member.desk.room.notified()));
            if desk.is_shut.load(Ordering::Acquire) {
                return Box::pin(self.bury_late(mail, agent)).await;
            }
            let Some(position) =
                self.settings.envelopes.append(&desk.mailbox, mail, capacity).await?
            else {
                let _waiting = sender.waiting(Awaited::Room(agent.id.clone()));
                room.await;
                continue;
            };
            desk.ring();
            // It may have ended meanwhile, and have looked into its mailbox for the last time.
            if desk.is_shut.load(Ordering::Acquire) && desk.papers().ledger.cursor < position {
                Box::pin(self.bury_late(mail, agent)).await?;
                if member.ended.get().is_some() {
                    self.settings.envelopes.prune(&desk.mailbox, position).await?;
                }
            }
            return Ok(());
        }
    }

    /// For an agent that does not run in this process. Says whether the mail is dealt with.
    async fn deliver_elsewhere(
        &self,
        mail: &Mail,
        agent: &Name,
        capacity: usize,
    ) -> Result<bool, StoreError> {
        if self.roster.live(&agent.id).await?.is_none_or(|live| live.profile.name() != agent) {
            return self.bury_late(mail, agent).await.map(|()| true);
        }
        if self
            .settings
            .envelopes
            .append(&self.mailbox(&agent.key), mail, capacity)
            .await?
            .is_none()
        {
            tokio::time::sleep(POLL).await;
            return Ok(false);
        }
        self.member(agent).inspect(|member| member.desk.ring());
        Ok(true)
    }

    async fn deliver_to_guest(&self, mail: &Mail, key: &str) -> Result<(), StoreError> {
        let guest = || lock(&self.guests).get(key).and_then(|desk| desk.upgrade());
        // In a durable swarm it may be a stored run, which will come back.
        if self.settings.is_durable || guest().is_some() {
            self.settings.envelopes.append(&self.mailbox(key), mail, usize::MAX).await?;
            guest().inspect(|desk| desk.ring());
        }
        Ok(())
    }

    /// For mail whose recipient has ended, unless that had a copy from before a resume.
    async fn bury_late(&self, mail: &Mail, agent: &Name) -> Result<(), StoreError> {
        if mail.0.may_repeat {
            let (run, mark) = (self.run_id(agent), mark_name(&mail.id().origin));
            let mark = Journal::stored_lasting::<u64>(&*self.settings.store, &run, &mark).await?;
            if mark.is_some_and(|mark| mark >= mail.id().number) {
                return Ok(());
            }
        }
        self.bury(mail, &agent.id, "its recipient has ended").await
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
                .envelopes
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

//! Sending. A stored run commits its mail before that leaves, and after a resume sends it again, in order.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::core::Core;
use super::delivery::Recipient;
use super::desk::{Desk, Posted};
use super::patience::patiently;
use super::seat::Seat;
use super::{Limit, SwarmError};
use crate::core::clock::unix_millis;
use crate::core::event::EventKind;
use crate::journal::ctx::Ctx;
use crate::mail::{Address, Envelope, Kind, Mail, MailId};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Outgoing {
    mail: Mail,
    recipients: Vec<Recipient>,
    is_awaited: bool,
}

/// What is to be sent.
pub(super) enum Letter<'a> {
    To(Address),
    Request(&'a str),
    Reply(&'a Mail),
}

impl Letter<'_> {
    fn is_awaited(&self) -> bool {
        matches!(self, Self::Reply(mail) if mail.is_request())
    }
}

/// Takes mail back whose sender has been halted. It may have been delivered all the same.
struct Pending<'a>(&'a Desk, u64);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let papers = &mut *self.0.papers();
        if let Some(index) =
            papers.ledger.outbox.iter().position(|other| other.mail.id().number == self.1)
        {
            papers.ledger.outbox.remove(index);
            papers.save();
        }
    }
}

impl Desk {
    /// Gives mail the next number. The caller saves the ledger.
    pub fn stamp(&self, to: Address, kind: Kind, payload: Value) -> Mail {
        let papers = &mut *self.papers();
        papers.ledger.sent += 1;
        Mail(Arc::new(Envelope {
            id: MailId { origin: self.key.clone(), number: papers.ledger.sent },
            from: self.id.clone(),
            to,
            hops: papers.ledger.hops.saturating_add(1),
            // A refusal is sent outside the outbox, and a second one does no harm.
            may_repeat: papers.is_stored() && !matches!(kind, Kind::Refusal(_)),
            kind,
            time: unix_millis(SystemTime::now()),
            payload,
        }))
    }

    /// Delivers the outbox, up to the mail of this number.
    async fn deliver_through(&self, core: &Core, number: u64) {
        let _pending = Pending(self, number);
        let _turn = self.sending.lock().await;
        loop {
            let first = self
                .papers()
                .ledger
                .outbox
                .front()
                .filter(|first| first.mail.id().number <= number)
                .cloned();
            let Some(Outgoing { mail, recipients, is_awaited }) = first else { return };
            self.stored().await;
            for recipient in &recipients {
                patiently(|| core.deliver(&mail, recipient, self, is_awaited)).await;
            }
            drop(Pending(self, mail.id().number));
        }
    }
}

impl Seat {
    /// Sends mail that needs no reply.
    pub async fn post(
        &self,
        letter: Letter<'_>,
        payload: Result<Value, SwarmError>,
        cx: Option<&Ctx>,
    ) -> Result<MailId, SwarmError> {
        // An agent that only sends would otherwise keep its thread, and could not be stopped.
        tokio::task::coop::consume_budget().await;
        let is_journaled =
            self.core.settings.is_durable || cx.is_some_and(|cx| cx.run_id().is_some());
        let agent = match &letter {
            Letter::To(Address::Agent(id)) if !is_journaled => self.core.open_desk(id),
            Letter::Reply(mail) if !is_journaled => mail
                .from()
                .and_then(|id| self.core.open_desk(id))
                .filter(|desk| desk.key == mail.id().origin),
            _ => None,
        };
        let Some(desk) = agent else {
            return Ok(Box::pin(self.send(letter, payload, cx)).await?.0);
        };
        let mail = self.write(&letter, payload?)?;
        let capacity = self.core.capacity(letter.is_awaited());
        if !matches!(desk.post(&mail, capacity), Posted::Done) {
            Box::pin(self.core.post_patiently(&mail, &desk, &self.desk, capacity)).await?;
        }
        Ok(mail.id().clone())
    }

    /// Gives the mail's id, and its first recipient.
    pub async fn send(
        &self,
        letter: Letter<'_>,
        payload: Result<Value, SwarmError>,
        cx: Option<&Ctx>,
    ) -> Result<(MailId, Option<Recipient>), SwarmError> {
        if let Some(cx) = cx.filter(|cx| cx.run_id().is_some()) {
            return Box::pin(self.send_durably(letter, payload, cx)).await;
        }
        let (Outgoing { mail, recipients, is_awaited }, sent) =
            self.address(&letter, payload?).await?;
        for recipient in &recipients {
            let delivered = self.core.deliver(&mail, recipient, &self.desk, is_awaited).await;
            delivered.inspect_err(|_| self.desk.stop_awaiting(mail.id().number))?;
        }
        Ok(sent)
    }

    async fn send_durably(
        &self,
        letter: Letter<'_>,
        payload: Result<Value, SwarmError>,
        cx: &Ctx,
    ) -> Result<(MailId, Option<Recipient>), SwarmError> {
        let post = async {
            let payload = payload?;
            let (outgoing, sent) =
                super::patience::until_answered(|| self.address(&letter, payload.clone())).await?;
            self.desk.write(|ledger| ledger.outbox.push_back(outgoing));
            Ok(sent)
        };
        let sent: Result<(MailId, _), SwarmError> = cx.journaled("send", post).await;
        if let Ok((id, _)) = &sent {
            self.desk.deliver_through(&self.core, id.number).await;
        }
        sent
    }

    /// Finds the recipients, and then numbers the mail with nothing more awaited.
    async fn address(
        &self,
        letter: &Letter<'_>,
        payload: Value,
    ) -> Result<(Outgoing, (MailId, Option<Recipient>)), SwarmError> {
        let recipients = match letter {
            Letter::To(to) => self.core.recipients(to, &self.desk.key).await?,
            Letter::Request(agent) => {
                self.core.recipients(&(*agent).into(), &self.desk.key).await?
            }
            Letter::Reply(mail) => self.asker(mail).await?,
        };
        let mail = self.write(letter, payload)?;
        let sent = (mail.id().clone(), recipients.first().cloned());
        Ok((Outgoing { mail, recipients, is_awaited: letter.is_awaited() }, sent))
    }

    fn write(&self, letter: &Letter<'_>, payload: Value) -> Result<Mail, SwarmError> {
        let (core, desk) = (&*self.core, &*self.desk);
        core.check_open()?;
        let (to, kind) = match letter {
            Letter::To(to) => (to.clone(), Kind::Plain),
            Letter::Request(agent) => ((*agent).into(), Kind::Request),
            Letter::Reply(mail) => {
                (Recipient::sender_of(mail).address(), Kind::Reply(mail.id().clone()))
            }
        };
        let mail = desk.stamp(to, kind, payload);
        if mail.hops() > core.settings.max_hops {
            return Err(core.reached(desk.id.as_ref(), Limit::Hops, core.settings.max_hops.into()));
        }
        if !matches!(letter, Letter::To(_)) {
            let ledger = &mut desk.papers().ledger;
            ledger.awaited.extend(mail.is_request().then_some(mail.id().number));
            if let Some(held) =
                ledger.in_hand.as_mut().filter(|held| Some(held.mail.id()) == mail.reply_to())
            {
                held.is_answered = true;
            }
        }
        core.emit(desk.id.as_ref(), || EventKind::MailSent {
            id: mail.id().to_string(),
            to: mail.to().to_string(),
            payload: mail.json().clone(),
        });
        Ok(mail)
    }

    /// Who gets the reply to `mail`. The host reads only what it has asked for.
    async fn asker(&self, mail: &Mail) -> Result<Vec<Recipient>, SwarmError> {
        match Recipient::sender_of(mail) {
            Recipient::Agent(agent)
                if self.core.alive(&agent.id).await?.as_ref() != Some(&agent) =>
            {
                Err(SwarmError::UnknownRecipient(Address::Agent(agent.id)))
            }
            Recipient::Guest(_) if !mail.is_request() => Ok(Vec::new()),
            asker => Ok(vec![asker]),
        }
    }
}

impl Desk {
    pub fn stop_awaiting(&self, number: u64) {
        self.write(|ledger| ledger.awaited.retain(|other| *other != number));
    }
}

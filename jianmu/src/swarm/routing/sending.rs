//! Sending. A stored run commits its mail before that leaves, and after a resume sends it again, in order.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::delivery::Recipient;
use super::ledger::Opening;
use super::mailbox::{Mailbox, Posted};
use super::participant::Participant;
use crate::core::clock::unix_millis;
use crate::core::digest::{digest_after, digest_value};
use crate::core::event::EventKind;
use crate::host::{Action, Operation, Recorder, Verdict};
use crate::mail::{Address, Envelope, Kind, Mail, MailId};
use crate::swarm::core::Core;
use crate::swarm::retry::{retry_store, retry_store_errors};
use crate::swarm::{Limit, SwarmError};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::swarm) struct Outgoing {
    mail: Mail,
    recipients: Vec<Recipient>,
    /// Whether it is delivered even to a full mailbox.
    is_awaited: bool,
    /// Whether no recipient can have it yet. That is not known of mail from before a resume.
    #[serde(skip)]
    is_unsent: bool,
}

/// The id of mail that has been sent, and who was asked if it is a request.
pub(in crate::swarm) type Sent = Result<(MailId, Option<Recipient>), SwarmError>;

/// What is to be sent.
pub(in crate::swarm) enum Letter<'a> {
    To(Address),
    Request(&'a str),
    Reply(&'a Mail),
}

impl Letter<'_> {
    /// A reply never waits for room. Its recipient may itself be waiting to send more mail to the agent that replies.
    fn is_awaited(&self) -> bool {
        matches!(self, Self::Reply(_))
    }

    /// Asks the host, if the same mail was sent with a dead letter in hand, an error handler may have undone it, or a model
    /// may have rewritten it. Fails if the host denies the send.
    async fn ask_if_in_doubt(
        &self,
        payload: &Value,
        operation: &mut Operation<'_>,
    ) -> Result<(), SwarmError> {
        let (name, details) = self.describe(payload);
        // A request is a call, as that of a tool is. With another payload, it wants another reply.
        let order =
            |sent: &Sent| sent.as_ref().ok().filter(|it| it.1.is_none()).map(|it| it.0.number);
        let answer = match operation.ask_if_in_doubt(name, details.clone()).await {
            Verdict::Denied(reason) => Err(reason),
            Verdict::Unrelated if !matches!(self, Self::Request(_)) => {
                operation.ask_if_rewritten(name, details, order).await
            }
            _ => Ok(()),
        };
        answer.map_err(|reason| SwarmError::denied(name, &reason))
    }

    /// Asks the host, if an earlier attempt has done something else in place of this send. Fails unless the host approves.
    async fn ask_if_it_may_run(
        &self,
        payload: &Value,
        operation: &mut Operation<'_>,
    ) -> Result<(), SwarmError> {
        let (name, details) = self.describe(payload);
        let answer = operation.ask_if_it_may_run(name, name, details).await;
        answer.map_err(|reason| SwarmError::denied(name, &reason))
    }

    /// The name and the details that the host is shown.
    fn describe(&self, payload: &Value) -> (&'static str, Value) {
        let (name, to) = match self {
            Self::To(to) => ("send", to.clone()),
            Self::Request(agent) => ("request", (*agent).into()),
            Self::Reply(mail) => ("reply", Recipient::sender_of(mail).address()),
        };
        (name, json!({ "to": to, "payload": payload }))
    }

    fn digest(&self, payload: Option<&Value>) -> u64 {
        let (tag, name, number) = match self {
            Self::To(Address::Agent(id)) => (0, &**id, None),
            Self::To(Address::Group(name)) => (1, &**name, None),
            Self::To(Address::Topic(name)) => (2, &**name, None),
            Self::To(Address::Host) => (3, "", None),
            Self::Request(id) => (4, *id, None),
            Self::Reply(mail) => (5, &*mail.id().origin, Some(mail.id().number)),
        };
        let digest =
            digest_after(digest_after(payload.map_or(0, digest_value), &[tag]), name.as_bytes());
        number.map_or(digest, |number| digest_after(digest, &number.to_le_bytes()))
    }
}

/// A send whose mail is in the outbox. Dropping it halts the send.
struct PendingSend<'a> {
    mailbox: &'a Mailbox,
    number: u64,
    recorder: &'a Recorder,
    /// `None` once the mail is delivered.
    operation: Option<Operation<'a>>,
}

impl Drop for PendingSend<'_> {
    fn drop(&mut self) {
        let Some(mut operation) = self.operation.take() else { return };
        let is_taken_back = self.mailbox.take_back(self.number);
        operation.keep_if_halted(!is_taken_back);
        if self.mailbox.is_awaiting(self.number) {
            self.mailbox.halt_request(self.number, Some(self.recorder).filter(|_| !is_taken_back));
        }
    }
}

/// A request of a sender that is not stored, until it is delivered. Dropping it stops the wait for its reply.
struct Undelivered<'a>(&'a Mailbox, Option<u64>);

impl Drop for Undelivered<'_> {
    fn drop(&mut self) {
        if let Some(request) = self.1 {
            self.0.stop_awaiting(request);
        }
    }
}

impl Mailbox {
    /// Gives mail the next number. It is in answer to mail that has made `after_hops`, if that is given. The
    /// caller saves the ledger.
    pub fn stamp(&self, to: Address, kind: Kind, payload: Value, after_hops: Option<u32>) -> Mail {
        let state = &mut *self.state();
        state.ledger.sent += 1;
        if state.ledger.opening == Opening::Nothing {
            state.ledger.opening = Opening::Sent;
        }
        Mail(Arc::new(Envelope {
            id: MailId { origin: self.key.clone(), number: state.ledger.sent },
            from: self.id.clone(),
            is_to_parent: matches!(&to, Address::Agent(id) if Some(id) == self.parent.as_ref()),
            to,
            hops: after_hops.unwrap_or(state.ledger.hops).saturating_add(1),
            // A refusal is sent outside the outbox, and a second one does no harm.
            may_repeat: state.is_stored() && !matches!(kind, Kind::Refusal(_)),
            kind,
            time: unix_millis(SystemTime::now()),
            payload,
        }))
    }

    /// Delivers the outbox, up to the mail of this number.
    async fn deliver_through(&self, core: &Core, number: u64) {
        let _turn = self.sending.lock().await;
        loop {
            let first = self
                .state()
                .ledger
                .outbox
                .front()
                .filter(|first| first.mail.id().number <= number)
                .cloned();
            let Some(Outgoing { mail, recipients, is_awaited, .. }) = first else { return };
            self.stored().await;
            self.note_delivery(&mail, false);
            for recipient in &recipients {
                retry_store(|| core.deliver(&mail, recipient, self, is_awaited)).await;
            }
            self.write(|ledger| ledger.outbox.retain(|other| other.mail.id() != mail.id()));
        }
    }

    /// Notes that `mail` is about to be put in a mailbox, or that the mailbox has had no room for it.
    pub(super) fn note_delivery(&self, mail: &Mail, has_found_no_room: bool) {
        let outbox = &mut self.state().ledger.outbox;
        if let Some(outgoing) = outbox.iter_mut().find(|other| other.mail.id() == mail.id()) {
            outgoing.is_unsent = has_found_no_room && outgoing.recipients.len() == 1;
        }
    }

    /// Takes the mail of a halted send out of the outbox, and says whether it has.
    ///
    /// Mail that may have arrived stays, because sending it anew could give a recipient two copies. It leaves with the
    /// next send, under its old number.
    fn take_back(&self, number: u64) -> bool {
        self.write(|ledger| {
            let outbox = &mut ledger.outbox;
            let Some(index) = outbox.iter().position(|it| it.mail.id().number == number) else {
                return false;
            };
            if outbox[index].is_unsent {
                outbox.remove(index);
                return true;
            }
            // Nobody waits for it any more, so it must not hold up later mail.
            outbox[index].is_awaited = true;
            false
        })
    }

    /// Delivers the mail that halted sends, or a crash, have left in the outbox. It does not wait for room.
    pub async fn empty_outbox(&self, core: &Core) {
        let outbox = std::mem::take(&mut self.state().ledger.outbox);
        for Outgoing { mail, recipients, .. } in &outbox {
            for recipient in recipients {
                retry_store(|| core.deliver(mail, recipient, self, true)).await;
            }
        }
    }
}

impl Participant {
    /// Sends mail, unless the `recorder` says that it has been sent.
    pub async fn send(
        &self,
        letter: Letter<'_>,
        payload: Result<Value, SwarmError>,
        recorder: Option<&Recorder>,
    ) -> Sent {
        // An agent that only sends would otherwise keep its thread, and could not be stopped.
        tokio::task::coop::consume_budget().await;
        let Some(recorder) = recorder.filter(|it| !it.has_dropped_log()) else {
            return self.send_now(&letter, payload?, || {}).await;
        };
        let mut operation =
            recorder.begin(Action::Write("send", letter.digest(payload.as_ref().ok())));
        if operation.may_share_work
            && let Ok(payload) = &payload
            && let Err(denial) = Box::pin(letter.ask_if_in_doubt(payload, &mut operation)).await
        {
            operation.finish();
            return Err(denial);
        }
        let mut is_unanswered = false;
        let may_reuse = |sent: &Sent| match (sent, &letter) {
            (Ok((id, _)), Letter::Request(_)) => {
                let has_reply = recorder.has_reply(id.number, Result::<Mail, SwarmError>::is_ok);
                is_unanswered = !has_reply && self.mailbox.is_awaiting(id.number);
                has_reply || is_unanswered
            }
            (sent, _) => sent.is_ok(),
        };
        let mut replayed = operation.replay(may_reuse).await;
        if is_unanswered && let Some(Ok((id, Some(Recipient::Agent(asked))))) = &replayed {
            operation.keep_if_halted(true);
            let has_failed = Box::pin(self.has_request_failed(id, asked)).await;
            operation.keep_if_halted(false);
            if has_failed {
                self.forget_request(id.number, recorder);
                operation.forget();
                replayed = None;
            }
        }
        if replayed.is_none()
            && operation.may_share_work
            && let Ok(payload) = &payload
            && let Err(denial) = Box::pin(letter.ask_if_it_may_run(payload, &mut operation)).await
        {
            let denied = Err(denial);
            operation.finish_with(&denied);
            return denied;
        }
        if let (Some(Ok((id, _))), Letter::To(_)) = (&replayed, &letter)
            && id.origin != self.mailbox.key
        {
            self.note_skipped_send();
        }
        if !self.is_stored {
            if let Some(sent) = replayed {
                operation.finish();
                return sent;
            }
            let sent = match payload {
                Ok(payload) => self.send_now(&letter, payload, || operation.begin_waiting()).await,
                Err(error) => Err(error),
            };
            operation.finish_with(&sent);
            return sent;
        }
        Box::pin(async {
            operation.begin_waiting();
            let sent = match replayed {
                Some(sent) => sent,
                None => {
                    let sent = self.put_in_outbox(&letter, payload).await;
                    operation.record(&sent);
                    sent
                }
            };
            let Ok((MailId { number, .. }, _)) = sent else {
                operation.finish();
                return sent;
            };
            let mut pending = PendingSend {
                mailbox: &self.mailbox,
                number,
                recorder,
                operation: Some(operation),
            };
            self.mailbox.deliver_through(&self.core, number).await;
            if let Some(operation) = pending.operation.take() {
                operation.finish();
            }
            sent
        })
        .await
    }

    async fn put_in_outbox(&self, letter: &Letter<'_>, payload: Result<Value, SwarmError>) -> Sent {
        let payload = payload?;
        let outgoing = retry_store_errors(|| self.address(letter, payload.clone())).await?;
        let sent = outgoing.sent();
        self.mailbox.write(|ledger| ledger.outbox.push_back(outgoing));
        sent
    }

    /// For a sender that is not stored. `may_wait` is called unless the mail is delivered at once.
    async fn send_now(&self, letter: &Letter<'_>, payload: Value, may_wait: impl FnOnce()) -> Sent {
        let core = &*self.core;
        let recipient = match letter {
            _ if core.settings.is_durable => None,
            Letter::To(Address::Agent(id)) => core.open_mailbox(id),
            Letter::Reply(mail) => mail
                .from()
                .and_then(|id| core.open_mailbox(id))
                .filter(|mailbox| mailbox.key == mail.id().origin),
            _ => None,
        };
        let Some(recipient) = recipient else {
            may_wait();
            return Box::pin(self.deliver_to_all(letter, payload)).await;
        };
        let mail = self.write(letter, payload)?;
        let capacity = core.capacity(letter.is_awaited());
        if !matches!(recipient.post(&mail, capacity), Posted::Done) {
            may_wait();
            Box::pin(core.post_patiently(&mail, &recipient, &self.mailbox, capacity)).await?;
        }
        Ok((mail.id().clone(), None))
    }

    async fn deliver_to_all(&self, letter: &Letter<'_>, payload: Value) -> Sent {
        let outgoing = self.address(letter, payload).await?;
        let Outgoing { mail, recipients, is_awaited, .. } = &outgoing;
        let request = mail.is_request().then_some(mail.id().number);
        let mut undelivered = Undelivered(&self.mailbox, request);
        // All the recipients get the mail at once, so that a halt leaves no send half done for the next attempt to repeat.
        let has_room = recipients.len() > 1 && !self.core.settings.is_durable;
        if has_room {
            self.core.wait_for_room(recipients, &self.mailbox).await;
        }
        for recipient in recipients {
            self.core.deliver(mail, recipient, &self.mailbox, *is_awaited || has_room).await?;
        }
        undelivered.1 = None;
        outgoing.sent()
    }

    /// Finds the recipients, and then numbers the mail with nothing more awaited.
    async fn address(&self, letter: &Letter<'_>, payload: Value) -> Result<Outgoing, SwarmError> {
        let recipients = match letter {
            Letter::To(to) => self.core.recipients(to, &self.mailbox.key).await?,
            Letter::Request(agent) => {
                self.core.recipients(&(*agent).into(), &self.mailbox.key).await?
            }
            Letter::Reply(mail) => self.asker(mail).await?,
        };
        Ok(Outgoing {
            mail: self.write(letter, payload)?,
            recipients,
            is_awaited: letter.is_awaited(),
            is_unsent: true,
        })
    }

    fn write(&self, letter: &Letter<'_>, payload: Value) -> Result<Mail, SwarmError> {
        let (core, mailbox) = (&*self.core, &*self.mailbox);
        core.check_open()?;
        let mail = match letter {
            Letter::To(to) => mailbox.stamp(to.clone(), Kind::Plain, payload, None),
            Letter::Request(agent) => mailbox.stamp((*agent).into(), Kind::Request, payload, None),
            Letter::Reply(mail) => {
                let to = Recipient::sender_of(mail).address();
                mailbox.stamp(to, Kind::Reply(mail.id().clone()), payload, Some(mail.hops()))
            }
        };
        if mail.hops() > core.settings.max_hops {
            return Err(core.reached(
                mailbox.id.as_ref(),
                Limit::Hops,
                core.settings.max_hops.into(),
            ));
        }
        if !matches!(letter, Letter::To(_)) {
            let ledger = &mut mailbox.state().ledger;
            ledger.awaited.extend(mail.is_request().then_some(mail.id().number));
            if let Some(held) =
                ledger.in_hand.as_mut().filter(|held| Some(held.mail.id()) == mail.reply_to())
            {
                held.is_answered = true;
            }
        }
        core.emit(mailbox.id.as_ref(), || EventKind::MailSent {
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
                if self.core.alive(&agent.id).await?.as_ref() != Some(&agent)
                    && self.core.roster.left_reply(mail.id()).await?.is_none() =>
            {
                Err(SwarmError::UnknownRecipient(Address::Agent(agent.id)))
            }
            Recipient::Guest(_) if !mail.is_request() => Ok(Vec::new()),
            asker => Ok(vec![asker]),
        }
    }
}

impl Outgoing {
    fn sent(&self) -> Sent {
        Ok((
            self.mail.id().clone(),
            self.recipients.first().filter(|_| self.mail.is_request()).cloned(),
        ))
    }
}

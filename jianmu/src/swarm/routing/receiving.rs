//! Taking mail: in order, or the one piece that is waited for.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use super::ledger::{MailPattern, Receiver};
use super::mailbox::{Mailbox, MailboxState};
use super::participant::Participant;
use crate::Ctx;
use crate::core::digest::digest;
use crate::core::event::EventKind;
use crate::host::{Action, Recorder};
use crate::mail::{Kind, Mail};
use crate::swarm::core::Core;
use crate::swarm::profile::ParentLink;
use crate::swarm::supervision::takeover::Takeover;
use crate::swarm::{Awaited, SwarmError};

const ANSWER_CANNOT_COME: &str = "this child waits for mail, but an earlier child has made its sends and spawns, so \
    any answer goes to an agent that has ended; ask with `cx.request` and wait with `join`, or, to send again, write \
    `retry(n, afresh)` or mark the leaf `#[idempotent]`";

/// What a wait for mail gives in another attempt at the same work, if it is not in a function role.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::swarm) enum Redelivery {
    /// The mail that the earlier attempt's wait gave.
    SameMail,
    /// Only the mail in hand. A model's chat already holds the mail before that.
    MailInHand,
}

#[derive(Clone, Copy)]
pub(in crate::swarm) enum Want<'a> {
    /// The next that is not an awaited reply. It is in hand afterwards.
    Next(MailPattern, Receiver<'a>),
    /// The same, and it stays the next.
    Look,
    /// The reply to the request of this number.
    Reply(u64),
    /// The same, and it stays where it is.
    LookAtReply(u64),
    /// Any piece, even an awaited reply.
    Any,
    /// The notice that the child with this key has ended.
    Notice(&'a str),
}

impl Want<'_> {
    fn is_next(self) -> bool {
        matches!(self, Self::Next(..) | Self::Look)
    }

    fn only_looks(self) -> bool {
        matches!(self, Self::Look | Self::LookAtReply(_))
    }
}

enum Picked {
    Mail(Mail),
    /// It is in hand, and is to be stored so before it is handed over.
    Staged,
    Nothing,
}

impl MailboxState {
    /// The number of the request that `mail` answers, if that is still waited for.
    fn answers(&self, mail: &Mail, own_key: &str) -> Option<u64> {
        let request = mail.reply_to().filter(|request| *request.origin == *own_key)?;
        self.ledger.awaited.contains(&request.number).then_some(request.number)
    }

    fn fits(&self, mail: &Mail, want: Want<'_>, own_key: &str) -> bool {
        match want {
            Want::Next(..) | Want::Look => self.answers(mail, own_key).is_none(),
            Want::Reply(number) | Want::LookAtReply(number) => {
                self.answers(mail, own_key) == Some(number)
            }
            Want::Any => true,
            Want::Notice(key) => mail.0.kind == Kind::Notice && *mail.id().origin == *key,
        }
    }
}

impl Mailbox {
    /// The wanted mail, from what has been read.
    fn pick(&self, state: &mut MailboxState, want: Want<'_>, core: &Core) -> Picked {
        if let Some(held) =
            state.ledger.in_hand.as_mut().filter(|held| want.is_next() && held.is_returned)
        {
            held.is_returned = matches!(want, Want::Look);
            let mail = held.mail.clone();
            state.save();
            return Picked::Mail(mail);
        }
        let unread = state.ahead.len();
        let mut picked = self.search(state, want).map_or(Picked::Nothing, Picked::Mail);
        if let (Picked::Mail(mail), Want::Next(mail_pattern, receiver)) = (&picked, want) {
            state.ledger.take_in_hand(mail, state.mail_pattern.unwrap_or(mail_pattern), receiver);
            if let Some(held) = state.ledger.in_hand.as_mut().filter(|_| state.careful_receives > 0)
            {
                state.careful_receives -= 1;
                held.is_returned = true;
                picked = Picked::Staged;
            }
        }
        if !matches!(picked, Picked::Nothing) || state.ahead.len() != unread {
            state.save();
        }
        if let (Picked::Mail(mail), Some(agent)) = (&picked, &self.id)
            && !want.only_looks()
        {
            core.emit(Some(agent), || EventKind::MailTaken {
                id: mail.id().to_string(),
                from: mail.from().map(String::from),
                payload: mail.json().clone(),
            });
        }
        // Senders are let go when there is room for more than one piece each.
        if state.is_full && state.ahead.len() <= core.settings.mailbox_capacity / 2 {
            state.is_full = false;
            self.news.room.notify_waiters();
        }
        picked
    }

    fn search(&self, state: &mut MailboxState, want: Want<'_>) -> Option<Mail> {
        let only_looks = want.only_looks();
        if let Some(index) =
            state.kept.iter().position(|(_, mail)| state.fits(mail, want, &self.key))
        {
            return if only_looks {
                Some(state.kept[index].1.clone())
            } else {
                state.take_kept(index)
            };
        }
        while let Some((position, mail)) = state.ahead.pop_front() {
            state.ledger.cursor = position;
            state.ledger.latest_time = state.ledger.latest_time.max(mail.0.time);
            state.reading.unpruned = state.reading.unpruned.saturating_add(1);
            // Only an agent reads mail that it does not wait for.
            let is_unread = (self.id.is_none() || mail.is_refusal())
                && state.answers(&mail, &self.key).is_none();
            if is_unread || !state.is_first_copy(&mail) {
                continue;
            }
            let fits = state.fits(&mail, want, &self.key);
            if only_looks || !fits {
                state.keep(position, mail.clone());
            }
            if fits {
                return Some(mail);
            }
        }
        None
    }

    /// The wanted mail, if it has come. Nothing is awaited after it is taken, so the caller can record it in
    /// the same commit as the cursor.
    pub async fn try_take(&self, core: &Core, want: Want<'_>) -> Option<Mail> {
        loop {
            if core.settings.is_durable {
                self.prune(core, false).await;
            }
            let picked = self.pick(&mut self.state(), want, core);
            match picked {
                Picked::Mail(mail) => return Some(mail),
                Picked::Staged => self.stored().await,
                Picked::Nothing if !core.settings.is_durable => return None,
                Picked::Nothing if self.fetch(core).await || self.prune(core, true).await => {}
                Picked::Nothing => return None,
            }
        }
    }

    /// The next piece that is left for an agent that has ended. Nothing is pruned, or waits for a commit.
    pub async fn sweep(&self, core: &Core) -> Option<Mail> {
        loop {
            let mail = self.search(&mut self.state(), Want::Any);
            if mail.is_some() || !self.fetch(core).await {
                return mail;
            }
        }
    }

    /// Waits for the wanted mail. Waiting for the next settles the mail in hand.
    pub async fn take(
        &self,
        core: &Core,
        want: Want<'_>,
        awaited: Awaited,
        recorder: Option<&Recorder>,
    ) -> Mail {
        if let Some(recorder) = recorder.filter(|_| want.is_next() && self.has_halted_requests()) {
            // A function makes no other attempt at what it did before it came to new mail.
            if recorder.is_whole_run() && !want.only_looks() {
                recorder.release_replies();
            }
            self.release_replies(recorder);
        }
        if core.settings.is_durable {
            return Box::pin(self.take_stored(core, want, awaited, recorder)).await;
        }
        let mut settles = want.is_next();
        loop {
            let (rung, _waiting) = {
                let state = &mut *self.state();
                if std::mem::take(&mut settles) {
                    state.ledger.settle();
                }
                if let Picked::Mail(mail) = self.pick(state, want, core) {
                    return mail;
                }
                (self.bell.notified(), self.waiting_in(state, awaited.clone()))
            };
            rung.await;
        }
    }

    async fn take_stored(
        &self,
        core: &Core,
        want: Want<'_>,
        awaited: Awaited,
        recorder: Option<&Recorder>,
    ) -> Mail {
        // Before anything is awaited, so that a pre-emption does not bring back what is done.
        if want.is_next() {
            self.settle();
        }
        loop {
            let rung = self.bell.notified();
            if let Some(mail) = self.try_take(core, want).await {
                return mail;
            }
            let _waiting = self.waiting(awaited.clone());
            self.parkable(recorder, rung).await;
        }
    }

    /// Says whether `mail`, which a replay has given, is still to be worked on.
    fn take_again(&self, mail: &Mail) -> bool {
        let state = &mut *self.state();
        if let Some(held) = state
            .ledger
            .in_hand
            .as_mut()
            .filter(|held| held.is_returned && held.mail.id() == mail.id())
        {
            held.is_returned = false;
            state.save();
        }
        state.ledger.dropped.as_ref() != Some(mail.id())
    }
}

pub(in crate::swarm) fn digest_of(mail: &Mail) -> u64 {
    digest([mail.id().origin.as_bytes(), &mail.id().number.to_le_bytes()])
}

impl Participant {
    /// The agent's next mail, or what this wait gave before. Gives `None` once `limit` has passed. `mail_pattern` counts
    /// unless the agent's role has one.
    pub async fn receive(
        &self,
        cx: &Ctx,
        mail_pattern: MailPattern,
        redelivery: Redelivery,
        limit: Option<Duration>,
    ) -> Result<Option<Mail>, SwarmError> {
        let recorder = cx.recorder();
        let mut operation = recorder.begin(Action::Receive);
        // The tree works on this mail after the leaf has ended, so a retry of that work needs the same mail.
        let is_for_tree = !recorder.is_whole_run()
            && redelivery == Redelivery::SameMail
            && operation.recall_earlier_mail();
        // A leaf's next child does not repeat this child's sends, so it needs the answers to them.
        let is_leaf_child = self.profile.as_ref().is_some_and(|it| it.0.link == ParentLink::Leaf);
        if is_leaf_child {
            operation.keep_for_later_attempts();
        }
        // A function that has outgrown its log may collect for ever.
        let continues_batch =
            operation.continues_batch && recorder.is_whole_run() && !recorder.has_dropped_log();
        let has_skipped_send = {
            let state = &mut *self.mailbox.state();
            state.batch.begin_wait(continues_batch);
            state.takeover == Takeover::SkippedSend
        };
        let may_reuse = |mail: &Option<Mail>| mail.is_some() && (is_for_tree || has_skipped_send);
        match operation.replay(may_reuse).await {
            Some(Some(mail)) if !self.mailbox.take_again(&mail) => {
                operation.forget_mail(digest_of(&mail))
            }
            Some(mail) => {
                self.mailbox.state().batch.add(mail.as_ref());
                operation.finish_receiving::<()>(mail.as_ref().map(digest_of), None);
                return Ok(mail);
            }
            None if has_skipped_send && limit.is_none() => {
                operation.finish_receiving(None, Some(&None::<Mail>));
                return Err(SwarmError::Invalid(ANSWER_CANNOT_COME.into()));
            }
            None => {}
        }
        let mail = {
            let work = (!recorder.is_whole_run()).then(|| Box::new(cx.mark_work()));
            let function = Receiver::Function { may_hold_mail: operation.may_share_work };
            let want = Want::Next(mail_pattern, work.as_deref().map_or(function, Receiver::Node));
            let mut next = pin!(self.mailbox.take(&self.core, want, Awaited::Mail, Some(recorder)));
            let next = poll_fn(|task| {
                // A branch that has lost its race stores no result, so it must leave the mail for another.
                let polled = if cx.is_beaten() { Poll::Pending } else { next.as_mut().poll(task) };
                if polled.is_pending() {
                    operation.begin_waiting();
                }
                polled
            });
            match limit {
                None => Some(next.await),
                Some(limit) => {
                    let _timed = self.mailbox.timed();
                    Box::pin(tokio::time::timeout(limit, next)).await.ok()
                }
            }
        };
        if is_for_tree && mail.is_some() {
            operation.keep_for_later_attempts();
        }
        self.mailbox.state().batch.add(mail.as_ref());
        operation.finish_receiving(mail.as_ref().map(digest_of), Some(&mail));
        Ok(mail)
    }
}

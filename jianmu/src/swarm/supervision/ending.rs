//! Ending an agent: its attached children are killed, its unread mail becomes dead letters, its parent gets a notice,
//! and the roster records the end.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::supervisor::Supervisor;
use super::takeover::EarlierChild;
use crate::core::event::EventKind;
use crate::core::lock;
use crate::core::request::RequestKind;
use crate::host::HostedRun;
use crate::mail::{Ending, Kind, Mail, MailId};
use crate::store::{Release, StoreError};
use crate::swarm::Awaited;
use crate::swarm::core::Core;
use crate::swarm::profile::{Name, ParentLink};
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::{Child, Ended, Kill};
use crate::swarm::routing::batch::Batch;
use crate::swarm::routing::delivery::Recipient;
use crate::swarm::routing::participant::Participant;

/// How an agent has ended, and its result.
pub(super) type End = (Ending, Value);

pub(super) const KILLED: End = (Ending::Killed, Value::Null);

const CARRIED: &str =
    "its recipient failed, and had these `#[carry]` variables, which may hold unfinished mail";

impl Supervisor {
    /// Ends the agent. `run` is `None` if the agent's run could not be loaded.
    pub async fn finish(&mut self, run: Option<&HostedRun>, (ending, result): End) {
        let (core, agent) = (self.core.clone(), self.agent.clone());
        let (name, mailbox) = (agent.profile.name(), &agent.mailbox);
        let records =
            run.and_then(|run| run.link().handover()).filter(|_| self.is_replaceable(&ending));
        let awaited = if records.is_some() { self.leave_replies().await } else { Vec::new() };
        // In a store, mail can come until the roster says that it has ended.
        if !core.settings.is_durable {
            mailbox.shut();
        }
        mailbox.empty_outbox(&core).await;
        core.kill_children(name, |_| true).await;
        if run.is_some() {
            self.set_rest_aside(&ending).await;
        }
        self.tell_parent(&ending).await;
        if let Some(budget) = &core.settings.budget {
            retry_store(|| core.roster.share_spending(budget)).await;
        }
        let is_unsettled = self.keep_unknown_outcomes(run).await;
        let cursor = mailbox.remove_handled(&core).await;
        // The mail that was left may have changed the answer.
        let handover =
            records.filter(|_| self.is_replaceable(&ending)).map(|records| EarlierChild {
                name: name.clone(),
                records: records.into(),
                mails_sent: mailbox.state().ledger.sent,
                is_unsettled,
                late_answers: Vec::new(),
                awaited,
            });
        let profile = agent.profile.clone();
        let ended = Arc::new(Ended { profile, ending, result, cursor, handover });
        {
            let _turn = core.roster.writing.lock().await;
            retry_store(|| core.roster.end(&ended, is_unsettled)).await;
            self.emit(|| match &ended.ending {
                Ending::Succeeded => EventKind::AgentEnded { error: None },
                Ending::Failed(failure) => {
                    EventKind::AgentEnded { error: Some(failure.to_string()) }
                }
                Ending::Killed => EventKind::AgentKilled {},
            });
            mailbox.shut();
        }
        if core.settings.is_durable {
            core.clean_up_after_end(name).await;
        }
        // If this fails, the next to claim it finds that it has ended.
        self.release(Release::Done).await;
        *lock(&mailbox.news.ended) = Some(ended);
        self.depart(true);
    }

    /// Whether another attempt of its parent may replace the agent by a child that takes over its records.
    fn is_replaceable(&self, ending: &Ending) -> bool {
        // The parent's next attempt repeats no send, so a new child would never get the mail that this one has had.
        self.agent.profile.0.link == ParentLink::Leaf
            || !(matches!(ending, Ending::Succeeded)
                || self.agent.mailbox.state().ledger.has_had_mail)
    }

    /// Has the replies that the agent still awaits kept for the next child. Gives the numbers of their requests.
    async fn leave_replies(&self) -> Vec<u64> {
        let awaited = self.agent.mailbox.state().ledger.awaited.clone();
        for &number in &awaited {
            let request = MailId { origin: self.agent.mailbox.key.clone(), number };
            retry_store(|| self.core.roster.leave_reply(&request)).await;
        }
        awaited
    }

    /// Makes dead letters of the mail that is left.
    async fn set_rest_aside(&self, ending: &Ending) {
        let (core, mailbox, reason) =
            (&self.core, &self.agent.mailbox, format!("its recipient {ending}"));
        if matches!(ending, Ending::Failed(_)) {
            for mail in self.unfinished_batch() {
                retry_store(|| core.set_aside(&mail, &self.agent.profile.name().id, &reason)).await;
            }
            self.set_variables_aside().await;
        }
        let mut in_hand = mailbox.write(|ledger| {
            // A request that has had its reply is done, unless the agent then failed on it.
            let has_failed = matches!(ending, Ending::Failed(_));
            ledger
                .in_hand
                .take()
                .filter(|held| has_failed || !held.is_answered)
                .map(|held| held.mail)
        });
        mailbox.has_news.store(core.settings.is_durable, Ordering::Release);
        while let Some(mail) = match in_hand.take() {
            None => mailbox.sweep(core).await,
            held => held,
        } {
            mailbox.state().ledger.has_had_mail |= mail.0.kind == Kind::Plain;
            retry_store(|| core.set_aside(&mail, &self.agent.profile.name().id, &reason)).await;
        }
    }

    /// Makes one dead letter of the `#[carry]` variables in which a failed function may have collected mail.
    async fn set_variables_aside(&self) {
        let (mailbox, id) = (&self.agent.mailbox, &self.agent.profile.name().id);
        let carrier = mailbox.state().batch.carrier.clone();
        let variables = Batch::carried(&carrier);
        if !variables.is_empty() {
            let mail = mailbox.stamp((&**id).into(), Kind::Plain, variables.into(), None);
            retry_store(|| self.core.set_aside(&mail, id, CARRIED)).await;
        }
    }

    /// The mail that the agent has collected, other than the mail in hand.
    fn unfinished_batch(&self) -> Vec<Mail> {
        let state = &mut *self.agent.mailbox.state();
        let mut batch = state.batch.take();
        let in_hand = state.ledger.in_hand.as_ref().map(|held| held.mail.id());
        batch.retain(|mail| ![in_hand, state.ledger.dropped.as_ref()].contains(&Some(mail.id())));
        batch
    }

    async fn tell_parent(&self, ending: &Ending) {
        let (identity, mailbox) = (&self.agent.profile.0, &self.agent.mailbox);
        let is_wanted = identity.link != ParentLink::Leaf
            && self.agent.orders().killed != Some(Kill::WithParent);
        let Some(parent) = identity.parent.clone().filter(|_| is_wanted).map(Recipient::Agent)
        else {
            return;
        };
        let payload = serde_json::to_value(ending).unwrap_or_default();
        let notice = mailbox.stamp(parent.address(), Kind::Notice, payload, None);
        retry_store(|| self.core.deliver(&notice, &parent, mailbox, true)).await;
    }

    /// Keeps the agent's open unknown outcomes where the host can still answer them. Says whether there are any.
    async fn keep_unknown_outcomes(&self, run: Option<&HostedRun>) -> bool {
        let (core, name) = (&self.core, self.agent.profile.name());
        let Some(link) = run.map(HostedRun::link) else {
            let id = core.run_id(name);
            let requests = retry_store(|| core.settings.store.requests(&id)).await;
            return requests.iter().any(|request| request.kind() == RequestKind::UnknownOutcome);
        };
        let is_unsettled = link.has_open_requests();
        if is_unsettled && !core.settings.is_durable {
            lock(&core.unsettled).insert(name.key.clone(), link.clone());
        }
        is_unsettled
    }
}

impl Core {
    /// Kills the attached children of `parent` that `is_chosen` accepts, and waits until they have ended.
    pub(super) async fn kill_children(
        self: &Arc<Self>,
        parent: &Name,
        is_chosen: impl Fn(&Child) -> bool,
    ) {
        let mut children = retry_store(|| self.roster.children(parent)).await;
        children.retain(is_chosen);
        if children.is_empty() {
            return;
        }
        for child in &children {
            retry_store(|| self.kill(&child.name, Kill::WithParent)).await;
        }
        let waiter = Participant::guest(self, self.new_key(), false);
        for child in &children {
            let (news, awaited) = (self.news_of(&child.name), Awaited::End(child.name.id.clone()));
            let _ = waiter.ending_of(&child.name, &news, Some(awaited), None).await;
        }
    }

    /// Deals with the mail and the children that came while `agent` was ending, and wakes those who wait for it.
    pub(super) async fn clean_up_after_end(self: &Arc<Self>, agent: &Name) {
        retry_store(|| self.wake_watchers(agent)).await;
        retry_store(|| self.set_aside_rest(agent)).await;
        self.kill_children(agent, |_| true).await;
        self.news_of(agent).tell_all();
    }

    pub(super) async fn wake_watchers(&self, agent: &Name) -> Result<(), StoreError> {
        for watcher in self.roster.watchers(agent).await? {
            self.settings.store.wake(&self.run_id(&watcher), false).await?;
        }
        Ok(())
    }
}

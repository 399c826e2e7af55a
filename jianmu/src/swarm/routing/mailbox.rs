//! The mail of one agent, or of the host, as this process has it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::batch::Batch;
use super::fetching::Reading;
use super::ledger::{KEPT, LEDGER, Ledger, MailPattern, highest_name};
use crate::core::lock;
use crate::host::{Recorder, RunLink, WeakRunLink};
use crate::mail::{Kind, Mail};
use crate::store::StoreError;
use crate::swarm::Awaited;
use crate::swarm::core::Core;
use crate::swarm::profile::{Name, Profile};
use crate::swarm::supervision::news::AgentNews;
use crate::swarm::supervision::takeover::Takeover;

#[derive(Default)]
pub(in crate::swarm) struct MailboxState {
    pub ledger: Ledger,
    /// Mail behind the cursor that was passed over on the way to a reply.
    pub kept: VecDeque<(u64, Mail)>,
    /// Mail past the cursor that has been read from the store.
    pub ahead: VecDeque<(u64, Mail)>,
    pub reading: Reading,
    pub batch: Batch,
    /// Whether a sender has found no room in `ahead`.
    pub is_full: bool,
    /// `None` leaves it to the node that receives.
    pub mail_pattern: Option<MailPattern>,
    /// How many more pieces are stored as in hand before they are worked on, so that a crash can be put down to one.
    pub careful_receives: u32,
    pub takeover: Takeover,
    pub waits: Vec<Awaited>,
    /// How many of the waits end by themselves.
    pub timed_waits: u32,
    /// The agents whose ends it waits for.
    pub watched: Vec<Name>,
    /// The run that stores the ledger and the kept mail, if one does.
    run: WeakRunLink,
}

pub(in crate::swarm) enum Posted {
    Done,
    Full,
    Shut,
}

pub(in crate::swarm) struct Mailbox {
    pub key: Arc<str>,
    /// `None` for the host, and for a run that is no agent.
    pub id: Option<Arc<str>>,
    pub parent: Option<Arc<str>>,
    state: Mutex<MailboxState>,
    /// Whether the store may have mail that has not been read.
    pub has_news: AtomicBool,
    /// Set once its agent has ended, and takes no more mail.
    is_shut: AtomicBool,
    /// Told of new mail.
    pub bell: Notify,
    pub news: Arc<AgentNews>,
    /// Whoever holds it delivers the outbox.
    pub sending: tokio::sync::Mutex<()>,
}

impl Mailbox {
    pub fn of_guest(core: &Core, key: Arc<str>) -> Self {
        let (state, is_shut, bell, news, sending) = Default::default();
        let has_news = core.settings.is_durable.into();
        Self { key, id: None, parent: None, state, has_news, is_shut, bell, news, sending }
    }

    pub fn of_agent(core: &Core, agent: &Profile) -> Self {
        let Name { id, key } = agent.name().clone();
        let parent = agent.0.parent.as_ref().map(|parent| parent.id.clone());
        let guest = Self::of_guest(core, key);
        let news =
            if core.settings.is_durable { core.news_of(agent.name()) } else { guest.news.clone() };
        Self { id: Some(id), parent, news, ..guest }
    }

    pub fn state(&self) -> MutexGuard<'_, MailboxState> {
        lock(&self.state)
    }

    /// Takes up what `run` has stored, and stores there from now on.
    pub fn load(&self, run: &RunLink) -> Result<(), StoreError> {
        let ledger = run.value(LEDGER)?.unwrap_or_default();
        let kept = run.values(KEPT)?.into();
        *self.state() =
            MailboxState { ledger, kept, run: run.downgrade(), ..MailboxState::default() };
        self.has_news.store(true, Ordering::Release);
        Ok(())
    }

    pub fn is_shut(&self) -> bool {
        self.is_shut.load(Ordering::Acquire)
    }

    pub fn shut(&self) {
        // With the lock, nothing is posted after this.
        let _state = self.state();
        self.is_shut.store(true, Ordering::Release);
        self.news.room.notify_waiters();
    }

    /// In a swarm with no store, mail is put straight where it would be read to.
    pub fn post(&self, mail: &Mail, capacity: usize) -> Posted {
        let has_reader = {
            let state = &mut *self.state();
            if self.is_shut() {
                return Posted::Shut;
            }
            if state.note_if_full(capacity) {
                return Posted::Full;
            }
            state.ahead.push_back((0, mail.clone()));
            // A reader empties `ahead` before it waits.
            state.ahead.len() == 1
        };
        if has_reader {
            self.bell.notify_waiters();
        }
        Posted::Done
    }

    /// In a swarm with no store, whether a sender must wait. If so, the sender is told when there is room.
    pub fn is_full(&self, capacity: usize) -> bool {
        !self.is_shut() && self.state().note_if_full(capacity)
    }

    /// Says that the store may have new mail.
    pub fn ring(&self) {
        self.has_news.store(true, Ordering::Release);
        self.bell.notify_waiters();
    }

    /// Changes the ledger, for the next commit.
    pub fn write<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let state = &mut *self.state();
        let result = change(&mut state.ledger);
        state.save();
        result
    }

    /// Ends the work on the mail in hand.
    pub fn settle(&self) {
        let state = &mut *self.state();
        if state.ledger.settle() {
            state.save();
        }
    }

    /// Waits until the ledger as it stands would outlast a power cut.
    pub async fn stored(&self) {
        let run = self.state().run.upgrade();
        if let Some(run) = run {
            Box::pin(run.stored()).await;
        }
    }

    pub fn in_hand(&self) -> Option<Mail> {
        self.state().ledger.in_hand.as_ref().map(|held| held.mail.clone())
    }

    pub fn unanswered_request(&self) -> Option<Mail> {
        let state = self.state();
        let held = state.ledger.in_hand.as_ref()?;
        (held.mail.is_request() && !held.is_answered).then(|| held.mail.clone())
    }

    /// Counts as waiting for `what`, until the guard is dropped.
    pub fn waiting(&self, what: Awaited) -> Waiting<'_> {
        self.waiting_in(&mut self.state(), what)
    }

    pub(super) fn waiting_in(&self, state: &mut MailboxState, what: Awaited) -> Waiting<'_> {
        state.waits.reserve_exact(1);
        state.waits.push(what.clone());
        Waiting { mailbox: self, what }
    }

    /// Says that a wait has a time limit, until the guard is dropped.
    pub fn timed(&self) -> impl Drop {
        struct Timed<'a>(&'a Mailbox);
        impl Drop for Timed<'_> {
            fn drop(&mut self) {
                let state = &mut *self.0.state();
                state.timed_waits = state.timed_waits.saturating_sub(1);
            }
        }
        self.state().timed_waits += 1;
        Timed(self)
    }

    /// Says that the end of `agent` must wake this mailbox's agent, until the guard is dropped.
    pub fn watching<'a>(&'a self, agent: &'a Name) -> impl Drop {
        struct Watching<'a>(&'a Mailbox, &'a Name);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                let watched = &mut self.0.state().watched;
                if let Some(index) = watched.iter().rposition(|other| other == self.1) {
                    watched.swap_remove(index);
                }
            }
        }
        self.state().watched.push(agent.clone());
        Watching(self, agent)
    }

    /// Awaits `wait`, for which the swarm will make a stored agent due. The agent may leave memory meanwhile, if
    /// the code that waits has a `recorder`.
    pub async fn parkable<T>(
        &self,
        recorder: Option<&Recorder>,
        wait: impl Future<Output = T>,
    ) -> T {
        match recorder.filter(|_| self.id.is_some() && self.state().is_stored()) {
            Some(recorder) => Box::pin(recorder.listen(wait)).await,
            None => wait.await,
        }
    }
}

pub(in crate::swarm) struct Waiting<'a> {
    mailbox: &'a Mailbox,
    what: Awaited,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waits = &mut self.mailbox.state().waits;
        if let Some(index) = waits.iter().rposition(|other| *other == self.what) {
            waits.swap_remove(index);
        }
    }
}

fn kept_name(position: u64) -> String {
    format!("{KEPT}{position:020}")
}

impl MailboxState {
    /// Says whether there is no room for more mail, and if so notes that a sender waits.
    fn note_if_full(&mut self, capacity: usize) -> bool {
        let is_full = self.ahead.len() >= capacity || self.has_kept_too_much(capacity);
        self.is_full |= is_full;
        is_full
    }

    /// Mail that is only passed over must not make room without end.
    pub fn has_kept_too_much(&self, capacity: usize) -> bool {
        self.kept.len() >= capacity
            && self.kept.iter().filter(|(_, mail)| mail.0.kind != Kind::Notice).count() >= capacity
    }

    pub fn is_stored(&self) -> bool {
        self.run.is_alive()
    }

    pub fn save(&self) {
        if let Some(run) = self.run.upgrade() {
            run.set_value(LEDGER.into(), &self.ledger);
        }
    }

    /// The highest number that has come from the sender of `mail`, in a stored run.
    pub fn highest(&self, mail: &Mail) -> Option<u64> {
        self.run.upgrade()?.value(&highest_name(&mail.id().origin)).ok()?
    }

    /// Whether `mail` is no second copy. A sender's numbers rise, so the highest of each sender tells.
    pub fn is_first_copy(&self, mail: &Mail) -> bool {
        if !mail.0.may_repeat {
            return true;
        }
        let id = mail.id();
        let is_new = Some(id.number) > self.highest(mail);
        if let Some(run) = self.run.upgrade().filter(|_| is_new) {
            run.set_value(highest_name(&id.origin), &id.number);
        }
        is_new
    }

    pub fn keep(&mut self, position: u64, mail: Mail) {
        // A store that gives a position twice must not make one piece replace another.
        let position =
            self.kept.back().map_or(position, |(last, _)| position.max(last.saturating_add(1)));
        let piece = (position, mail);
        if let Some(run) = self.run.upgrade() {
            run.set_value(kept_name(position), &piece);
        }
        self.kept.push_back(piece);
    }

    pub fn take_kept(&mut self, index: usize) -> Option<Mail> {
        let (position, mail) = self.kept.remove(index)?;
        if let Some(run) = self.run.upgrade() {
            run.remove_value(&kept_name(position));
        }
        Some(mail)
    }
}

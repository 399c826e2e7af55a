//! What one agent, or the host, keeps of its mail. In a stored run it commits with the state.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::Awaited;
use super::core::Core;
use super::outbox::Outgoing;
use crate::core::lock;
use crate::journal::Journal;
use crate::journal::shared::Shared;
use crate::mail::{Kind, Mail};
use crate::store::StoreError;

/// The names of what a desk keeps in its run's journal.
pub(super) const LEDGER: &str = "ledger";
pub(super) const KEPT: &str = "kept/";

/// What is stored as one value.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    /// The position of the last mail that has been taken, kept or dropped.
    pub cursor: u64,
    /// Those of the last mail that was received.
    pub hops: u32,
    pub sent: u64,
    pub spawned: u64,
    pub restarts: u32,
    /// The requests whose replies are waited for.
    pub awaited: Vec<u64>,
    pub in_hand: Option<InHand>,
    pub outbox: VecDeque<Outgoing>,
}

/// The mail that was received last. Waiting for the next settles it.
#[derive(Serialize, Deserialize)]
pub(super) struct InHand {
    pub mail: Mail,
    pub failures: u32,
    /// Whether the agent has started afresh, and is to receive it again.
    pub is_returned: bool,
    pub is_answered: bool,
}

#[derive(Default)]
pub(super) struct Papers {
    pub ledger: Ledger,
    /// Mail behind the cursor that was passed over on the way to a reply.
    pub kept: VecDeque<(u64, Mail)>,
    /// Mail past the cursor that has been read from the store.
    pub ahead: VecDeque<(u64, Mail)>,
    /// How many pieces behind the cursor are still in the store.
    pub unpruned: usize,
    /// Whether a sender has found no room in `ahead`.
    pub is_full: bool,
    pub waits: Vec<Awaited>,
    /// How many of those end by themselves.
    pub timed_waits: u32,
    /// The run that stores all this, if one does.
    run: Weak<Shared>,
}

pub(super) enum Posted {
    Done,
    Full,
    Shut,
}

pub(super) struct Desk {
    pub key: Arc<str>,
    /// `None` for the host, and for a run that is no agent.
    pub id: Option<Arc<str>>,
    pub mailbox: String,
    papers: Mutex<Papers>,
    /// Whether the store may have mail that has not been read.
    pub has_news: AtomicBool,
    /// Set once its agent has ended, and takes no more mail.
    is_shut: AtomicBool,
    /// Told of new mail.
    pub bell: Notify,
    /// Told when the mailbox has been pruned, or shut.
    pub room: Notify,
    /// Whoever holds it delivers the outbox.
    pub sending: tokio::sync::Mutex<()>,
}

impl Desk {
    pub fn new(core: &Core, key: Arc<str>, id: Option<Arc<str>>) -> Self {
        let (papers, is_shut, bell, room, sending) = Default::default();
        Self {
            mailbox: core.mailbox(&key),
            key,
            id,
            papers,
            has_news: core.settings.is_durable.into(),
            is_shut,
            bell,
            room,
            sending,
        }
    }

    pub fn papers(&self) -> MutexGuard<'_, Papers> {
        lock(&self.papers)
    }

    /// Takes up what `run` has stored, and stores there from now on.
    pub fn load(&self, run: &Arc<Shared>) -> Result<(), StoreError> {
        let ledger = run.journal.lasting(LEDGER)?.unwrap_or_default();
        let kept = run.journal.all_lasting(KEPT)?.into();
        // What lies behind the cursor is not known, and may fill the mailbox.
        *self.papers() = Papers {
            ledger,
            kept,
            unpruned: usize::MAX,
            run: Arc::downgrade(run),
            ..Papers::default()
        };
        self.has_news.store(true, Ordering::Release);
        Ok(())
    }

    pub fn is_shut(&self) -> bool {
        self.is_shut.load(Ordering::Acquire)
    }

    pub fn shut(&self) {
        // With the lock, nothing is posted after this.
        let _papers = self.papers();
        self.is_shut.store(true, Ordering::Release);
        self.room.notify_waiters();
    }

    /// In a swarm with no store, mail is put straight where it would be read to.
    pub fn post(&self, mail: &Mail, capacity: usize) -> Posted {
        {
            let papers = &mut *self.papers();
            if self.is_shut() {
                return Posted::Shut;
            }
            if papers.ahead.len() >= capacity || papers.is_hoarding(capacity) {
                papers.is_full = true;
                return Posted::Full;
            }
            papers.ahead.push_back((0, mail.clone()));
        }
        self.bell.notify_waiters();
        Posted::Done
    }

    pub fn ring(&self) {
        self.has_news.store(true, Ordering::Release);
        self.bell.notify_waiters();
    }

    /// Changes the ledger, for the next commit.
    pub fn write<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let papers = &mut *self.papers();
        let result = change(&mut papers.ledger);
        papers.save();
        result
    }

    /// Waits until the ledger as it stands would outlast a power cut.
    pub async fn stored(&self) {
        let run = self.papers().run.upgrade();
        if let Some(run) = run {
            Box::pin(run.journal.flushed(true)).await;
        }
    }

    pub fn unanswered_request(&self) -> Option<Mail> {
        let in_hand = &self.papers().ledger.in_hand;
        in_hand
            .as_ref()
            .filter(|held| held.mail.is_request() && !held.is_answered)
            .map(|held| held.mail.clone())
    }

    /// Counts as waiting for `what`, until the guard is dropped.
    pub fn waiting(&self, what: Awaited) -> Waiting<'_> {
        let waits = &mut self.papers().waits;
        waits.reserve_exact(1);
        waits.push(what.clone());
        Waiting { desk: self, what }
    }

    /// Says that a wait has a time limit, until the guard is dropped.
    pub fn timed(&self) -> impl Drop {
        struct Timed<'a>(&'a Desk);
        impl Drop for Timed<'_> {
            fn drop(&mut self) {
                let papers = &mut *self.0.papers();
                papers.timed_waits = papers.timed_waits.saturating_sub(1);
            }
        }
        self.papers().timed_waits += 1;
        Timed(self)
    }
}

pub(super) struct Waiting<'a> {
    desk: &'a Desk,
    what: Awaited,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waits = &mut self.desk.papers().waits;
        if let Some(index) = waits.iter().rposition(|other| *other == self.what) {
            waits.swap_remove(index);
        }
    }
}

/// The name of the highest number that has come from the sender `origin`.
pub(super) fn mark_name(origin: &str) -> String {
    format!("from/{origin}")
}

fn kept_name(position: u64) -> String {
    format!("{KEPT}{position:020}")
}

impl Papers {
    fn journal<T>(&self, with: impl FnOnce(&Journal) -> T) -> Option<T> {
        self.run.upgrade().map(|run| with(&run.journal))
    }

    /// Mail that is only passed over must not make room without end.
    pub fn is_hoarding(&self, capacity: usize) -> bool {
        self.kept.len() >= capacity
            && self.kept.iter().filter(|(_, mail)| mail.0.kind != Kind::Notice).count() >= capacity
    }

    pub fn is_stored(&self) -> bool {
        self.run.strong_count() > 0
    }

    pub fn save(&self) {
        self.journal(|journal| journal.set_lasting(LEDGER.into(), &self.ledger));
    }

    /// The highest number that has come from the sender of `mail`, in a stored run.
    pub fn mark(&self, mail: &Mail) -> Option<u64> {
        self.journal(|journal| journal.lasting(&mark_name(&mail.id().origin)).ok()?)?
    }

    /// Whether `mail` is no second copy. A sender's numbers rise, so one mark for each sender tells.
    pub fn is_first_copy(&self, mail: &Mail) -> bool {
        if !mail.0.may_repeat {
            return true;
        }
        let id = mail.id();
        let is_new = Some(id.number) > self.mark(mail);
        if is_new {
            self.journal(|journal| journal.set_lasting(mark_name(&id.origin), &id.number));
        }
        is_new
    }

    pub fn keep(&mut self, piece: (u64, Mail)) {
        self.journal(|journal| journal.set_lasting(kept_name(piece.0), &piece));
        self.kept.push_back(piece);
    }

    pub fn take_kept(&mut self, index: usize) -> Option<Mail> {
        let (position, mail) = self.kept.remove(index)?;
        self.journal(|journal| journal.remove_lasting(&kept_name(position)));
        Some(mail)
    }
}

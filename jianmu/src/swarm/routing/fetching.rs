//! Reading a mailbox from its store, and removing from there what has been handled.

use std::sync::atomic::Ordering;

use super::mailbox::{Mailbox, MailboxState};
use crate::mail::Mail;
use crate::swarm::core::Core;
use crate::swarm::retry::retry_store;

/// How many pieces are read from the store at once.
const BATCH: usize = 100;
/// How many handled pieces are removed from it at once, at most.
const PRUNE_STEP: usize = 16;

/// How far this process has read a mailbox in its store.
#[derive(Default)]
pub(in crate::swarm) struct Reading {
    stage: Stage,
    /// What the store said of its restarts when the reading began.
    restarts: Option<u64>,
    /// The position of the last piece that has been read.
    position: u64,
    /// How many pieces behind the cursor are known to be still in the store.
    pub unpruned: usize,
    /// Whether the store has been pruned since the reading began. Until then, handled mail may fill the mailbox.
    has_pruned: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    NotBegun,
    /// The store may have given positions twice, so the mail behind the cursor is looked at too.
    Checking,
    PastCursor,
}

impl MailboxState {
    /// Begins the reading again if the store may have lost its latest positions. Gives where to read on.
    fn read_position(&mut self, restarts: Option<u64>) -> u64 {
        if self.reading.stage == Stage::NotBegun || self.reading.restarts != restarts {
            self.ahead.clear();
            self.reading = match restarts {
                Some(_) => Reading { stage: Stage::Checking, restarts, ..Reading::default() },
                None => Reading {
                    stage: Stage::PastCursor,
                    position: self.ledger.cursor,
                    ..Reading::default()
                },
            };
        }
        self.reading.position
    }

    fn add_read(&mut self, pieces: Vec<(u64, Mail)>) {
        let is_all = pieces.len() < BATCH;
        for (position, mail) in pieces {
            if position <= self.reading.position {
                continue;
            }
            self.reading.position = position;
            if self.reading.stage == Stage::Checking
                && self.ledger.has_passed(position, &mail, true, || self.highest(&mail))
            {
                continue;
            }
            self.reading.stage = Stage::PastCursor;
            self.ahead.push_back((position, mail));
        }
        if is_all {
            self.reading.stage = Stage::PastCursor;
        }
    }

    /// The position up to which all that the store holds has been handled.
    pub fn handled_through(&self) -> u64 {
        let before_unread =
            self.ahead.front().map_or(self.reading.position, |(next, _)| next.saturating_sub(1));
        before_unread.min(self.ledger.cursor)
    }
}

impl Mailbox {
    /// Reads on in the store, and says whether there was reason to.
    pub(super) async fn fetch(&self, core: &Core) -> bool {
        /// Leaves the news for another reader, if this one is halted.
        struct Unread<'a>(&'a Mailbox);
        impl Drop for Unread<'_> {
            fn drop(&mut self) {
                self.0.ring();
            }
        }
        if !self.has_news.swap(false, Ordering::AcqRel) {
            return false;
        }
        let (store, name, unread) =
            (&core.settings.mail_store, core.mailbox_name(&self.key), Unread(self));
        let restarts = store.restarts();
        let after = self.state().read_position(restarts);
        let pieces = retry_store(|| store.read(&name, after, BATCH)).await;
        if store.restarts() != restarts {
            return true;
        }
        std::mem::forget(unread);
        if pieces.len() == BATCH {
            self.has_news.store(true, Ordering::Release);
        }
        let has_other_readers = {
            let state = &mut *self.state();
            if state.reading.restarts == restarts {
                state.add_read(pieces);
            }
            !state.waits.is_empty() || self.id.is_none()
        };
        if has_other_readers {
            self.bell.notify_waiters();
        }
        true
    }

    /// Removes the handled mail from the store, if there is enough of it, or if the reader `is_about_to_wait`
    /// and has never done so. Says whether it has awaited anything.
    pub(super) async fn prune(&self, core: &Core, is_about_to_wait: bool) -> bool {
        let capacity = core.settings.mailbox_capacity;
        let (through, unpruned, restarts) = {
            let state = self.state();
            let Reading { unpruned, has_pruned, restarts, .. } = state.reading;
            let is_due = unpruned >= PRUNE_STEP.min(capacity.div_ceil(4))
                || (is_about_to_wait && !has_pruned);
            if !is_due || state.has_kept_too_much(capacity) || state.handled_through() == 0 {
                return false;
            }
            (state.handled_through(), unpruned, restarts)
        };
        // Until its cursor is stored, a resume would look for this mail.
        self.stored().await;
        self.remove_through(core, through, restarts).await;
        let reading = &mut self.state().reading;
        reading.unpruned = reading.unpruned.saturating_sub(unpruned);
        reading.has_pruned = true;
        self.news.room.notify_waiters();
        true
    }

    /// Removes all that an agent has handled, once its end is stored. Gives the position that this reaches.
    pub async fn remove_handled(&self, core: &Core) -> u64 {
        let (through, restarts) = {
            let state = self.state();
            (state.handled_through(), state.reading.restarts)
        };
        if through > 0 {
            self.remove_through(core, through, restarts).await;
        }
        through
    }

    /// Does nothing if the store has restarted since it said `restarts`, since `through` may then reach new mail.
    async fn remove_through(&self, core: &Core, through: u64, restarts: Option<u64>) {
        let (store, name) = (&core.settings.mail_store, core.mailbox_name(&self.key));
        retry_store(|| async {
            if store.restarts() != restarts {
                self.ring();
                return Ok(());
            }
            store.remove_through(&name, through).await
        })
        .await;
    }
}

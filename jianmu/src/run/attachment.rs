//! A runner's link to its store: deciding when to commit, and when to look for news.
//!
//! At most one exchange with the store is in flight, and the tree goes on ticking meanwhile. Whatever
//! changes in that time goes into the next commit.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::task::coop::unconstrained;
use tokio::time::Instant;

use super::capture::{Capture, Pace};
use super::header::{InboxProgress, Phase};
use super::inbox_watch::{InboxWatch, News};
use super::outcome::Outcome;
use super::store::{Hold, RunStatus};
use crate::core::clock::unix_millis;
use crate::core::encoding::document::{Changes, Document};
use crate::core::encoding::state::{StoredState, Update};
use crate::core::store_error::StoreError;
use crate::journal::shared::Shared;
use crate::tick::TickFlags;
use crate::tick::root::RootTree;

/// Events that come with no commit wait this long for others, such as the next pieces of a model's text.
pub(super) const EVENT_INTERVAL: Duration = Duration::from_millis(50);

/// The note of when a worker gave the run back to wait. That time counts against a `timeout`.
pub(crate) const PARKED: &str = "/parked";

/// A tree that never rests is still committed after this many ticks.
const MAX_UNSAVED_TICKS: u32 = 64;

enum StoreReply {
    /// The commit that covers this flush of the journal.
    Committed(u64),
    News(News),
    Events,
}

/// The look for answers that comes before a time limit withdraws a request. The store may have accepted one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastLook {
    NotNeeded,
    Due,
    UnderWay,
    Done { has_found_answer: bool },
}

type StoreCall = Pin<Box<dyn Future<Output = Result<StoreReply, StoreError>> + Send>>;

pub(crate) struct Attachment<S> {
    /// An error here is final: what is in memory is then ahead of what is stored.
    pub(super) hold: Result<Arc<dyn Hold>, StoreError>,
    store_call: Option<StoreCall>,
    /// Whether the store call is a commit.
    is_committing: bool,
    /// All of the run but its state, once it is attached.
    pub(super) document: Document,
    pub(super) stored_state: StoredState,
    pub(super) update_state: Update<S>,
    pub(super) phase: Phase,
    last_look: LastLook,
    /// When the tree was last ticked with a request open, on the runner's clock.
    pub last_tick: Option<Duration>,
    /// Edits that wait for the next commit.
    pub(super) changes: Changes,
    pub step: u64,
    /// The number of the step that the run was loaded at.
    pub loaded_step: u64,
    pub(super) bytes_since_snapshot: usize,
    pub(super) status: Option<RunStatus>,
    pub state_changed: bool,
    /// Whether it has written [`PARKED`].
    pub is_parked: bool,
    unsaved_ticks: u32,
    /// Whether the last commit went before a look that was due.
    has_put_off_look: bool,
    pub(super) inbox_watch: InboxWatch,
    pub(super) inbox: InboxProgress,
    /// When the run finished, in milliseconds since 1970.
    pub finished_at: Option<u64>,
    /// The signals that the run receives, until the store knows them.
    pub(super) unstored_signals: Option<Vec<String>>,
    pub(super) last_events: Option<Instant>,
}

impl<S: 'static> Attachment<S> {
    pub(super) fn new(
        hold: Arc<dyn Hold>,
        document: Document,
        inbox_watch: InboxWatch,
        update_state: Update<S>,
    ) -> Self {
        Self {
            hold: Ok(hold),
            store_call: None,
            is_committing: false,
            document,
            phase: Phase::Fresh,
            stored_state: StoredState::default(),
            update_state,
            last_look: LastLook::NotNeeded,
            last_tick: None,
            changes: Changes::default(),
            step: 0,
            loaded_step: 0,
            bytes_since_snapshot: 0,
            status: None,
            state_changed: false,
            is_parked: false,
            unsaved_ticks: 0,
            has_put_off_look: false,
            inbox_watch,
            inbox: InboxProgress::default(),
            finished_at: None,
            unstored_signals: None,
            last_events: None,
        }
    }

    pub fn error(&self) -> Option<&StoreError> {
        self.hold.as_ref().err()
    }

    /// Gives up the run, and leaves it as it was last stored.
    pub fn abandon(&mut self, why: StoreError) {
        self.store_call = None;
        if self.hold.is_ok() {
            self.hold = Err(why);
        }
    }

    /// Whether all that should be stored is.
    pub fn is_settled(&self) -> bool {
        self.store_call.is_none()
    }

    pub fn is_committing(&self) -> bool {
        self.store_call.is_some() && self.is_committing
    }

    /// How the run ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        self.phase.outcome()
    }

    pub fn has_finished(&self) -> bool {
        !matches!(self.phase, Phase::Fresh | Phase::Running)
    }

    pub fn finish(&mut self, outcome: Outcome, now: SystemTime) {
        self.finished_at = Some(unix_millis(now));
        self.inbox.is_paused = false;
        self.phase = match outcome {
            Outcome::Succeeded => Phase::Succeeded,
            Outcome::Failed(failure) => Phase::Failed(failure),
            _ => Phase::Cancelled,
        };
    }

    pub fn restart(&mut self) {
        (self.phase, self.status, self.finished_at) = (Phase::Fresh, None, None);
    }

    /// Takes in the store's reply, if it has come. Tokio's budget for a task must not hold that back from a
    /// host that ticks in a loop.
    pub fn receive(&mut self, shared: &Shared) {
        let Some(Poll::Ready(reply)) = self.store_call.as_mut().map(|store_call| {
            pin!(unconstrained(store_call)).poll(&mut Context::from_waker(&shared.waker))
        }) else {
            return;
        };
        (self.store_call, self.is_committing) = (None, false);
        match reply {
            Ok(StoreReply::Committed(flush)) => shared.journal.stored(flush, &shared.waker),
            Ok(StoreReply::Events) => {}
            Ok(StoreReply::News(news)) => {
                let has_found_answer = news.hand_over(shared);
                if has_found_answer || self.last_look == LastLook::UnderWay {
                    self.last_look = LastLook::Done { has_found_answer };
                }
            }
            Err(error) => self.abandon(error),
        }
    }

    /// Looks in the store for answers, if `is_needed`. Once that is done, says whether it found one for a
    /// request whose time has run out.
    pub fn last_look(&mut self, is_needed: bool, shared: &Shared) -> Poll<bool> {
        if is_needed && self.last_look == LastLook::NotNeeded {
            self.last_look = LastLook::Due;
        }
        if let (LastLook::Due, Ok(hold), None) =
            (self.last_look, self.hold.clone(), &self.store_call)
        {
            self.last_look = LastLook::UnderWay;
            self.look(hold, shared);
        }
        match self.last_look {
            LastLook::Due | LastLook::UnderWay => Poll::Pending,
            look => {
                self.last_look = LastLook::NotNeeded;
                Poll::Ready(look == LastLook::Done { has_found_answer: true })
            }
        }
    }

    fn look(&mut self, hold: Arc<dyn Hold>, shared: &Shared) {
        let look = self.inbox_watch.look(hold, shared, shared.journal.has_open_requests());
        self.store_call = Some(Box::pin(async move { look.await.map(StoreReply::News) }));
        self.receive(shared);
    }

    /// After a tick: starts a commit if one is due, or else a look for news, or else stores events.
    pub fn send(&mut self, state: &S, tree: &mut RootTree<S>, flags: TickFlags, is_paused: bool) {
        self.state_changed |= flags.has_changed;
        self.unsaved_ticks = self.unsaved_ticks.saturating_add(1);
        let shared = tree.run.shared().clone();
        let (Ok(hold), None) = (self.hold.clone(), &self.store_call) else { return };
        let journal = &shared.journal;

        let is_commit_due = journal.is_awaited()
            || !flags.wants_tick()
            || !tree.is_running()
            || self.unsaved_ticks >= MAX_UNSAVED_TICKS;
        // A run that commits at every tick must still hear of a cancel.
        let is_look_due = self.inbox_watch.is_due() && !self.has_finished();
        if is_look_due && std::mem::take(&mut self.has_put_off_look) {
            self.look(hold.clone(), &shared);
        }
        if is_commit_due && self.is_free() {
            self.unsaved_ticks = 0;
            let waits_for_time =
                !(flags.wants_tick() || flags.is_polling || flags.is_held) && tree.run.pending == 0;
            let pace = if flags.is_idle() && journal.has_open_requests() {
                Pace::Suspended
            } else if flags.is_idle() || waits_for_time || is_paused || !tree.is_running() {
                Pace::Resting
            } else {
                Pace::Working
            };
            match self.capture(state, tree, pace) {
                Ok(Capture { commit: None, chores, flush }) if chores.is_empty() => {
                    journal.stored(flush, &shared.waker);
                }
                Ok(capture) => {
                    let store = capture.store(hold.clone());
                    self.store_call =
                        Some(Box::pin(async { store.await.map(StoreReply::Committed) }));
                    self.is_committing = true;
                    self.has_put_off_look = is_look_due;
                }
                Err(error) => return self.abandon(error),
            }
            self.receive(&shared);
        }
        if self.is_free() && self.inbox_watch.is_due() && !self.has_finished() {
            self.look(hold.clone(), &shared);
        }
        let is_resting = flags.is_idle() || !tree.is_running();
        let has_waited = || self.last_events.is_none_or(|it| it.elapsed() >= EVENT_INTERVAL);
        if self.is_free() && shared.events.has_unstored() && (is_resting || has_waited()) {
            match self.take_events(&shared) {
                Ok(Some(events)) => {
                    let add =
                        async move { hold.add_events(events).await.map(|()| StoreReply::Events) };
                    self.store_call = Some(Box::pin(add));
                    self.receive(&shared);
                }
                Ok(None) => {}
                Err(error) => self.abandon(error),
            }
        }
    }

    /// Whether an exchange with the store can begin.
    fn is_free(&self) -> bool {
        self.store_call.is_none() && self.hold.is_ok()
    }
}

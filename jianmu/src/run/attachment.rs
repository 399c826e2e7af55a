//! A runner's link to its store: deciding when to commit, and what.
//!
//! At most one exchange with the store is in flight, and the tree goes on ticking meanwhile. Whatever
//! changes in that time goes into the next commit.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::Instant;

use super::header::{Header, Phase, RUN};
use super::outcome::Outcome;
use super::state::add_members;
use super::store::{Commit, Hold, RunStatus};
use crate::core::encoding::codec::{Part, encode};
use crate::core::encoding::document::Step;
use crate::core::encoding::document::{Changes, Document, STATE};
use crate::core::request::Answer;
use crate::core::store_error::StoreError;
use crate::journal::Chore;
use crate::journal::shared::Shared;
use crate::tick::Flags;
use crate::tick::node::Node;
use crate::tick::progress::{NODE, Progress, Saved};
use crate::tick::root::RootTree;

/// How often the store is asked for answers while a request is open.
pub(crate) const ANSWER_INTERVAL: Duration = Duration::from_millis(250);

/// The note of when a worker gave the run back to wait. That time counts against a `timeout`.
pub(crate) const PARKED: &str = "/parked";

/// A tree that never rests is still committed after this many ticks.
const MAX_UNSAVED_TICKS: u32 = 64;

/// A snapshot is taken once the steps since the last are this many times its size, and not tiny. So
/// snapshots take a bounded share of the space, and loading a bounded multiple of the least time.
const SNAPSHOT_RATIO: usize = 4;
const SNAPSHOT_FLOOR: usize = 64 * 1024;

enum Landed {
    /// The commit that covers this flush of the journal.
    Committed(u64),
    Answers(Vec<(String, Answer)>),
}

/// What brings the store up to now.
pub(super) struct Capture {
    /// `None` if the run itself is up to date.
    pub commit: Option<Commit>,
    chores: Vec<Chore>,
    /// The flush of the journal that it covers.
    pub flush: u64,
}

/// The look for answers that comes before a time limit withdraws a request. The store may have accepted one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastLook {
    NotNeeded,
    Due,
    UnderWay,
    Done { has_found_answer: bool },
}

type Flight = Pin<Box<dyn Future<Output = Result<Landed, StoreError>> + Send>>;

pub(crate) struct Attachment<S> {
    /// An error here is final: what is in memory is then ahead of what is stored.
    pub(super) hold: Result<Arc<dyn Hold>, StoreError>,
    flight: Option<Flight>,
    /// Whether the flight only looks for answers.
    is_asking: bool,
    pub(super) document: Document,
    pub(super) phase: Phase,
    encode_state: fn(&S, Part) -> serde_json::Result<Part>,
    spare: Part,
    /// The stored keys that the state's type lacks, which are written back with it.
    pub(super) other_keys: Vec<u8>,
    last_look: LastLook,
    /// When the tree was last ticked with a request open, on the runner's clock.
    pub last_tick: Option<Duration>,
    /// Edits that wait for the next commit.
    pub(super) changes: Changes,
    pub(super) step: u64,
    pub(super) bytes_since_snapshot: usize,
    pub(super) status: Option<RunStatus>,
    pub state_changed: bool,
    /// Whether it has written [`PARKED`].
    pub is_parked: bool,
    unsaved_ticks: u32,
    /// `None` makes the store be asked for answers at the first chance.
    pub answers_asked: Option<Instant>,
}

impl<S: 'static> Attachment<S> {
    pub(super) fn new(
        hold: Arc<dyn Hold>,
        document: Document,
        encode_state: fn(&S, Part) -> serde_json::Result<Part>,
    ) -> Self {
        Self {
            hold: Ok(hold),
            flight: None,
            is_asking: false,
            document,
            phase: Phase::Fresh,
            encode_state,
            spare: Part::default(),
            other_keys: Vec::new(),
            last_look: LastLook::NotNeeded,
            last_tick: None,
            changes: Changes::default(),
            step: 0,
            bytes_since_snapshot: 0,
            status: None,
            state_changed: false,
            is_parked: false,
            unsaved_ticks: 0,
            answers_asked: None,
        }
    }

    pub fn error(&self) -> Option<&StoreError> {
        self.hold.as_ref().err()
    }

    /// Gives up the run, and leaves it as it was last stored.
    pub fn abandon(&mut self, why: StoreError) {
        self.flight = None;
        if self.hold.is_ok() {
            self.hold = Err(why);
        }
    }

    /// Whether all that should be stored is.
    pub fn is_settled(&self) -> bool {
        self.flight.is_none()
    }

    pub fn is_committing(&self) -> bool {
        self.flight.is_some() && !self.is_asking
    }

    /// How the run ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        self.phase.outcome()
    }

    pub fn has_finished(&self) -> bool {
        !matches!(self.phase, Phase::Fresh | Phase::Running)
    }

    pub fn finish(&mut self, outcome: Outcome) {
        self.phase = match outcome {
            Outcome::Succeeded => Phase::Succeeded,
            Outcome::Failed(failure) => Phase::Failed(failure),
            _ => Phase::Cancelled,
        };
    }

    pub fn restart(&mut self) {
        (self.phase, self.status) = (Phase::Fresh, None);
    }

    /// Takes in the store's reply, if it has come. Tokio's budget for a task must not hold that back from a
    /// host that ticks in a loop.
    pub fn receive(&mut self, shared: &Shared) {
        let Some(Poll::Ready(landed)) = self.flight.as_mut().map(|flight| {
            pin!(unconstrained(flight)).poll(&mut Context::from_waker(&shared.waker))
        }) else {
            return;
        };
        (self.flight, self.is_asking) = (None, false);
        match landed {
            Ok(Landed::Committed(flush)) => shared.journal.stored(flush, &shared.waker),
            Ok(Landed::Answers(answers)) => {
                let has_found_answer = shared.journal.take_answers(answers);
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
        if let (LastLook::Due, Ok(hold), None) = (self.last_look, self.hold.clone(), &self.flight) {
            self.last_look = LastLook::UnderWay;
            self.look_for_answers(hold, shared);
        }
        match self.last_look {
            LastLook::Due | LastLook::UnderWay => Poll::Pending,
            look => {
                self.last_look = LastLook::NotNeeded;
                Poll::Ready(look == LastLook::Done { has_found_answer: true })
            }
        }
    }

    fn look_for_answers(&mut self, hold: Arc<dyn Hold>, shared: &Shared) {
        (self.answers_asked, self.is_asking) = (Some(Instant::now()), true);
        self.flight = Some(Box::pin(async move { hold.answers().await.map(Landed::Answers) }));
        self.receive(shared);
    }

    /// After a tick: starts a commit if one is due, or else a look for answers.
    pub fn send(&mut self, state: &S, tree: &mut RootTree<S>, flags: Flags) {
        self.state_changed |= flags.changed;
        self.unsaved_ticks = self.unsaved_ticks.saturating_add(1);
        let shared = tree.run.shared().clone();
        let (Ok(hold), None) = (self.hold.clone(), &self.flight) else { return };
        let journal = &shared.journal;

        if journal.is_awaited()
            || !flags.wants_tick()
            || !tree.is_running()
            || self.unsaved_ticks >= MAX_UNSAVED_TICKS
        {
            match self.capture(state, tree, flags.is_idle() && journal.has_open_requests()) {
                Ok(Capture { commit: None, chores, flush }) if chores.is_empty() => {
                    journal.stored(flush, &shared.waker);
                }
                Ok(capture) => self.flight = Some(Box::pin(capture.store(hold.clone()))),
                Err(error) => return self.abandon(error),
            }
            self.receive(&shared);
        }
        let due = self.answers_asked.is_none_or(|asked| asked.elapsed() >= ANSWER_INTERVAL);
        if self.flight.is_none() && self.hold.is_ok() && due && journal.has_open_requests() {
            self.look_for_answers(hold, &shared);
        }
    }

    pub(super) fn capture(
        &mut self,
        state: &S,
        tree: &mut RootTree<S>,
        suspended: bool,
    ) -> Result<Capture, StoreError> {
        self.unsaved_ticks = 0;
        if tree.is_running() {
            self.phase = Phase::Running;
        }
        let journal = tree.run.shared().journal.take_changes()?;
        let Saved { mut parts, ticking, .. } = match tree.is_running() {
            true => Progress::save(&mut tree.run, |progress| {
                Pin::new(&mut tree.root).persist(progress)
            })?,
            false => Saved::default(),
        };
        let Self { document, changes, .. } = self;
        let gone: Vec<_> = document
            .names(NODE)
            .filter(|name| !parts.contains_key(*name))
            .map(String::from)
            .collect();
        let ticking: Vec<_> = ticking
            .iter()
            .filter(|name| document.get(name).is_some())
            .filter_map(|name| parts.remove_entry(name))
            .collect();
        let edits = gone
            .into_iter()
            .map(|name| (name, None))
            .chain(parts.into_iter().map(|(name, part)| (name, Some(part))));
        for (name, part) in edits.chain(journal.parts) {
            document.set(&name, part, changes);
        }

        let status = self.phase.status(suspended);
        if std::mem::take(&mut self.state_changed)
            || !changes.is_empty()
            || self.status != Some(status)
        {
            let encoded = (self.encode_state)(state, std::mem::take(&mut self.spare));
            let mut encoded = encoded.map_err(|error| {
                StoreError::Value(format!("the state cannot be stored: {error}"))
            })?;
            add_members(&mut encoded.bytes, &self.other_keys);
            self.spare = document.set(STATE, Some(encoded), changes).unwrap_or_default();
        }
        if changes.is_empty() && self.status == Some(status) {
            return Ok(Capture { commit: None, chores: journal.chores, flush: journal.flush });
        }
        let header = encode(&Header { phase: self.phase.clone(), counters: journal.counters })
            .map_err(StoreError::unencodable)?;
        for (name, part) in ticking.into_iter().chain([(RUN.to_owned(), header)]) {
            document.set(&name, Some(part), changes);
        }

        self.step += 1;
        let changes = std::mem::take(changes);
        let is_snapshot = self.step == 1
            || self.bytes_since_snapshot > SNAPSHOT_FLOOR.max(SNAPSHOT_RATIO * document.size());
        let data = if is_snapshot { document.snapshot() } else { changes.into_bytes() };
        self.bytes_since_snapshot =
            if is_snapshot { 0 } else { self.bytes_since_snapshot + data.len() };
        self.status = Some(status);
        let (step, sync) =
            (Step::new(self.step, is_snapshot, data), journal.sync || status != RunStatus::Running);
        let commit = Commit { step, status, opened: journal.opened, closed: journal.closed, sync };
        Ok(Capture { commit: Some(commit), chores: journal.chores, flush: journal.flush })
    }
}

impl Capture {
    async fn store(self, hold: Arc<dyn Hold>) -> Result<Landed, StoreError> {
        for chore in self.chores {
            chore.await?;
        }
        if let Some(commit) = self.commit {
            hold.commit(commit).await?;
        }
        Ok(Landed::Committed(self.flush))
    }
}

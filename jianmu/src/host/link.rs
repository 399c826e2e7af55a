//! What a supervisor, and its code inside a run, can reach of that run.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::carry::counters::memory::round_of;
use crate::core::board::Board;
use crate::core::request::{Answer, Request};
use crate::journal::ctx::Ctx;
use crate::journal::handover::Handover;
use crate::journal::restart::{DeadLetter, WorkMark};
use crate::journal::shared::Shared;
pub(crate) use crate::run::archive::stored_state;
use crate::store::StoreError;

/// It keeps the run's journal, but not its tree or its state.
#[derive(Clone)]
pub(crate) struct RunLink(Arc<Shared>);

/// A [`RunLink`] for what the run itself owns.
#[derive(Default)]
pub(crate) struct WeakRunLink(Weak<Shared>);

impl WeakRunLink {
    pub fn upgrade(&self) -> Option<RunLink> {
        self.0.upgrade().map(RunLink)
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Ctx {
    pub(crate) fn link(&self) -> RunLink {
        RunLink(self.shared.clone())
    }

    /// Whether its leaf is inside a `repeat_forever`.
    pub(crate) fn is_in_endless_loop(&self) -> bool {
        self.tree().is_some_and(|tree| tree.endless_loop_around(self.node).is_some())
    }

    /// Whether its leaf is in a branch that has lost a race in this tick, so that its result will not be stored.
    pub(crate) fn is_beaten(&self) -> bool {
        self.shared.is_beaten.load(Ordering::Relaxed)
    }
}

impl RunLink {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(shared)
    }

    pub fn shared(&self) -> &Shared {
        &self.0
    }

    pub fn downgrade(&self) -> WeakRunLink {
        WeakRunLink(Arc::downgrade(&self.0))
    }

    pub fn run_id(&self) -> Option<&str> {
        self.0.journal.run_id()
    }

    /// A number that a stored run has after every resume, and no other run has.
    pub fn identity(&self) -> u64 {
        self.0.journal.identity().0
    }

    /// Makes its tree tick.
    pub fn wake(&self) {
        self.0.waker.wake_by_ref();
    }

    pub fn set_extension(&self, value: Arc<dyn Any + Send + Sync>) {
        self.0.set_extension(value);
    }

    /// Whether its tree is being halted in memory alone, to carry on from its store.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_abandoned.load(Ordering::Acquire)
    }

    /// A value that commits with the run, and outlasts its restarts.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.0.journal.lasting(name)
    }

    /// The values whose names start with `prefix`, by name.
    pub fn values<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, StoreError> {
        self.0.journal.all_lasting(prefix)
    }

    pub fn set_value(&self, name: String, value: &impl Serialize) {
        self.0.journal.set_lasting(name, value);
    }

    pub fn remove_value(&self, name: &str) {
        self.0.journal.remove_lasting(name);
    }

    /// Waits until all so far would outlast a power cut. The run must be driven meanwhile.
    pub async fn stored(&self) {
        self.0.journal.flushed(true).await;
    }

    pub fn has_open_requests(&self) -> bool {
        self.0.journal.has_open_requests()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.0.journal.open_requests()
    }

    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), StoreError> {
        self.0.resolve(request, answer).await
    }

    /// What the names of the scopes start with that get another attempt after the last failure, if any do.
    pub fn retried_scope(&self) -> Option<String> {
        self.0.journal.retried_scope()
    }

    /// Whether the round of a `repeat_forever` or a `while` in which the work of `mark` began has ended well.
    pub fn has_work_ended(&self, mark: &WorkMark) -> bool {
        self.0.journal.has_marked_round_ended(mark)
    }

    /// Describes the dead letter whose work began at the mark `work`, and whose id has this `digest`.
    pub fn dead_letter<'a>(
        &self,
        work: &'a WorkMark,
        digest: u64,
        follows_mail: bool,
    ) -> DeadLetter<'a> {
        let receiver = self.0.tree.get().zip(self.0.journal.receiver_of(work));
        let round = receiver.and_then(|(tree, leaf)| round_of(tree, leaf, follows_mail));
        DeadLetter { work, digest, round }
    }

    /// Whether a send or a spawn that came with `letter` in hand may have been for other mail.
    pub fn has_shared_operations(&self, letter: &DeadLetter<'_>) -> bool {
        self.0.journal.has_shared_operations(letter)
    }

    /// Forgets the work on `letter`, which gets no other attempt.
    pub fn end_work_on(&self, letter: &DeadLetter<'_>) {
        self.0.journal.end_work_on(letter);
    }

    /// Makes the run leave its records when it finishes, for another run that attempts the same work.
    pub fn hand_over_at_end(&self) {
        self.0.journal.hand_over_at_end();
    }

    /// The records that the finished run has left.
    pub fn handover(&self) -> Option<Handover> {
        self.0.journal.handover()
    }

    /// Drops the records that the run has left, because it starts again.
    pub fn drop_handover(&self) {
        self.0.journal.drop_handover();
    }

    /// Whether the run has taken over the effect that an earlier attempt's `request` is about.
    pub fn has_taken_over(&self, request: &Request) -> bool {
        self.0.journal.has_taken_over(request)
    }

    /// Takes the `answers` that the host gave to the run which left `handover`.
    pub fn take_earlier_answers(&self, handover: &Handover, answers: Vec<(String, Answer)>) {
        self.0.journal.take_earlier_answers(handover, answers);
    }

    /// The latest answers that the run has acted on, by the ids of their requests.
    pub fn used_answers(&self) -> Vec<(String, Answer)> {
        self.0.journal.used_answers()
    }

    /// The board that the run shows itself on from its next tick.
    pub fn board(&self) -> Option<Arc<Board>> {
        let (tree, is_new) = (self.0.tree.get()?, self.0.board.get().is_none());
        let board = self.0.board.get_or_init(|| Board::new(tree)).clone();
        if is_new {
            self.wake();
        }
        Some(board)
    }
}

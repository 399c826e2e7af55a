//! One entry of a leaf, as the journal counts them.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::progress::Progress;
use super::{RunState, Tick};
use crate::core::outline::NodeId;
use crate::journal::work::Frame;

/// The name of an [`Entry`] in its node's progress.
pub(crate) const ENTRY: &str = "entry";

/// The number that a running node's records are kept under. Another attempt at the same work gets it again.
#[derive(Debug, Default)]
pub struct Entry(Option<NonZeroU64>);

impl Entry {
    pub fn get(&self) -> Option<u64> {
        self.0.map(NonZeroU64::get)
    }

    /// Begins an attempt at `place`, unless one is under way. With an empty place, each entry is new work.
    pub(crate) fn begin(&mut self, place: &[Frame], tick: &Tick<'_>) -> u64 {
        self.0 = self
            .0
            .or_else(|| NonZeroU64::new(tick.run.shared().journal.enter(place, tick.run.tree())));
        self.get().unwrap_or_default()
    }

    /// Ends the attempt, and withdraws its approvals and questions.
    #[inline]
    pub fn end(&mut self, tick: &mut Tick<'_>) {
        if let Some(entry) = self.0.take() {
            end(entry.get(), tick.run);
        }
    }

    /// Notes that the function of the leaf `id` has returned. Only the leaf's caller can tell whether that is a failure.
    #[inline]
    pub(crate) fn note_return(&self, id: &NodeId, tick: &mut Tick<'_>) {
        if let Some(work) = &mut tick.run.work {
            work.last_returned = self.get().map(|entry| (id.index(), entry));
        }
    }

    /// Passes on to the trees inside the leaf that a halt is waiting for them, if one is. Says whether one is.
    #[inline]
    pub(crate) fn pass_on_stop(&self, tick: &Tick<'_>) -> bool {
        let Some(entry) = self.get().filter(|_| tick.is_stopping()) else { return false };
        tick.run.shared().journal.stop_inner_trees(entry);
        true
    }

    /// Leaves the attempt with its records as they are, for a node that tidies them itself.
    pub(crate) fn leave(&mut self) {
        self.0 = None;
    }

    /// Notes that the node's future, which was polled with `probe` if there is one, is pending.
    #[inline]
    pub(crate) fn wait(&self, id: &NodeId, probe: Option<Probe>, tick: &mut Tick<'_>) {
        match self.get() {
            Some(entry) => wait(entry, id, probe, tick),
            None => tick.note_pending(),
        }
    }

    pub fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        if self.0.is_some() || progress.is_restoring() {
            progress.field(id, ENTRY, &mut self.0);
            progress.note_entry(self.get());
        }
    }

    /// As `persist`, for a leaf. Version 1 of the format has no places, so one is made for it here, in case it
    /// is halted before it runs. An item's identity is not known yet, so a leaf inside one must do without.
    pub fn persist_leaf(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        self.persist(id, progress);
        self.persist_lingering(id, progress);
        if let Some(entry) = self.get() {
            progress.run.shared().journal.note_persisted(entry);
        }
        if let Some(entry) = self.get().filter(|_| progress.is_restoring())
            && progress.run.items.is_empty()
        {
            let mut place = Vec::new();
            progress.run.find_place(id, &mut place);
            progress.run.shared().journal.place_v1_entry(entry, &place);
        }
    }

    fn persist_lingering(&self, id: &NodeId, progress: &mut Progress<'_>) {
        let Some(entry) = self.get() else { return };
        let mut trees = progress.run.shared().journal.lingering_trees(entry);
        if !trees.is_empty() || progress.is_restoring() {
            progress.field(id, "lingering-trees", &mut trees);
        }
        if progress.is_restoring() {
            progress.run.shared().journal.restore_lingering_trees(entry, &trees);
            progress.run.set_leaf_lingering(entry, id, trees.iter().map(|it| it.1).max());
        }
    }
}

impl Tick<'_> {
    /// Tells the journal that the leaf `id` has failed, if its function has just returned.
    #[cold]
    pub(crate) fn note_failed_function(&mut self, id: &NodeId) {
        let returned = self.run.work.as_mut().and_then(|work| work.last_returned.take());
        if let Some((_, entry)) = returned.filter(|(leaf, _)| *leaf == id.index()) {
            self.run.shared().journal.note_failed_leaf(entry);
        }
    }
}

fn end(entry: u64, run: &mut RunState) {
    run.end_leaf_lingering(entry);
    run.shared().journal.end_attempt(entry);
}

fn wait(entry: u64, id: &NodeId, probe: Option<Probe>, tick: &mut Tick<'_>) {
    let waiting = tick.run.shared().journal.waiting(entry, probe.map(Probe::finish));
    tick.flags.is_held |= waiting.is_held;
    tick.run.set_leaf_lingering(entry, id, waiting.lingering);
    if !waiting.is_parked {
        tick.note_pending();
    } else if waiting.is_listening {
        tick.run.pending = tick.run.pending.wrapping_add(1);
    }
    if let Some(alarm) = waiting.alarm {
        tick.set_alarm(alarm);
    }
    if let Some(work) = tick.run.work.as_mut().filter(|work| work.time_limits > 0) {
        work.asking.extend(waiting.asking);
    }
}

impl RunState {
    /// Sets `place` to that of the leaf `id`. It is empty below a hand-written node that does not describe
    /// its children, since those all have the root's id.
    pub(crate) fn find_place(&self, id: &NodeId, place: &mut Vec<Frame>) {
        place.clear();
        let is_described = self.tree().and_then(|tree| tree.get(id.index()));
        if let Some(work) =
            self.work.as_ref().filter(|_| is_described.is_some_and(|it| it.info.uses_ctx))
        {
            place.extend(&work.frames);
            place.push(Frame(id.index(), 0));
        }
    }
}

/// A waker for one poll of a leaf. Whatever the leaf waits for keeps a clone, so counting them shows whether
/// it waits for anything but the journal, such as a timer of its own.
pub(crate) struct Probe {
    pub waker: Waker,
    forward: Arc<Forward>,
}

struct Forward(Waker);

impl Wake for Forward {
    fn wake(self: Arc<Self>) {
        self.0.wake_by_ref();
    }
}

impl Probe {
    /// One for a leaf of a run that may be dropped from memory while it waits.
    pub fn new(run: &RunState) -> Option<Self> {
        run.shared().journal.is_evictable().then(|| {
            let forward = Arc::new(Forward(run.waker().clone()));
            Self { waker: forward.clone().into(), forward }
        })
    }

    /// The waker's address, and how many clones of it are left.
    fn finish(self) -> (usize, usize) {
        let address = self.waker.data().addr();
        drop(self.waker);
        (address, Arc::strong_count(&self.forward) - 1)
    }
}

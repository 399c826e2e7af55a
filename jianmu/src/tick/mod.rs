//! Nodes, and what a runner lends to them for one tick.

pub(crate) mod counted;
pub(crate) mod ctx_slot;
pub(crate) mod entry;
pub(crate) mod kept_cause;
pub(crate) mod node;
pub(crate) mod progress;
pub(crate) mod root;
pub(crate) mod stopping;
pub(crate) mod timer;
pub(crate) mod unwind;
pub(crate) mod watch;
pub(crate) mod work;

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::watch::Watch;
use self::work::Work;
use crate::core::BoxError;
use crate::core::clock::Time;
use crate::core::description::{Description, Items};
use crate::core::event::{Event, EventKind};
use crate::core::failure::{Cause, Reason};
use crate::core::outline::NodeId;
use crate::core::status::Status;
use crate::journal::shared::{Shared, Within};

/// A run with an open request waits for a timer that is due within this time, and otherwise suspends.
const NEAR: Duration = Duration::from_secs(60);

/// The part of a runner that nodes reach, kept from tick to tick.
#[derive(Default)]
pub(crate) struct RunState {
    /// What the last tick came to; `None` before the first, and after a halt.
    pub status: Option<Status>,
    pub cause: Cause,
    /// The `for_each` items that the node being ticked is inside.
    pub items: Items,
    pub work: Option<Box<Work>>,
    pub time: Time,
    /// The earliest moment that a node has asked to be woken at.
    pub wake_at: Option<Duration>,
    /// Whether `cause` is the place of a panic.
    pub has_panic_site: bool,
    /// Counts the nodes that wait on a waker, for whoever has set it to 0 before the tick.
    pub pending: u32,
    /// Grows whenever a node or the host may have changed the state.
    pub writes: u32,
    /// Counts those that the checks of the `tree!` that is being ticked could not see.
    pub unseen_writes: u32,
    /// Whether anyone has asked for events.
    pub has_listeners: Cell<bool>,
    pub shared: OnceCell<Arc<Shared>>,
    pub within: Option<Arc<Within>>,
    pub watch: Option<Box<Watch>>,
    /// The waker of the innermost `for_each` item that is being ticked.
    pub item_waker: Option<Waker>,
    /// Whether only such wakers have asked for this tick, so that other items can be left alone.
    pub is_narrow: bool,
}

impl RunState {
    #[inline]
    pub fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(Shared::new)
    }

    #[inline]
    pub fn paused_time(&self) -> Duration {
        self.shared.get().map_or(Duration::ZERO, |shared| shared.paused_time())
    }

    /// What a node's future is polled with.
    #[inline]
    pub fn waker(&self) -> &Waker {
        self.item_waker.as_ref().unwrap_or_else(|| &self.shared().waker)
    }

    /// What the items of a `for_each` here pass their wakes on to.
    pub fn narrow_waker(&self) -> Waker {
        match (&self.item_waker, &self.within) {
            (None, None) => self.shared().wake_flag.narrow_waker(),
            _ => self.waker().clone(),
        }
    }

    /// Leaves all items, rounds and time limits, which a panic may have left it inside.
    pub fn return_to_root(&mut self) {
        self.items.set(&[]);
        self.item_waker = None;
        if let Some(shared) = self.shared.get().filter(|_| self.within.is_none()) {
            shared.is_beaten.store(false, std::sync::atomic::Ordering::Relaxed);
        }
        if let Some(work) = self.work.as_mut().filter(|_| self.within.is_none()) {
            work.reset();
        }
    }

    pub fn path(&self, id: &NodeId) -> String {
        self.path_of(id.index())
    }

    pub fn path_of(&self, id: u32) -> String {
        self.shared().path(self.within.as_deref(), id, &self.items)
    }

    /// The tree that is being ticked, once it has been described.
    pub fn tree(&self) -> Option<&Description> {
        self.within.as_ref().map(|within| &within.tree).or_else(|| self.shared().tree.get())
    }

    /// Builds the event only if someone listens.
    pub fn emit(&self, id: &NodeId, kind: impl FnOnce() -> EventKind) {
        self.shared().events.send(|| Event::new(self.path(id), kind()));
    }
}

/// What the nodes of one tick tell each other and the runner.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TickFlags {
    /// A key may have been written, or an async node ended.
    pub has_changed: bool,
    /// A key may have been written since the run's writes were last counted.
    pub has_written: bool,
    /// A node began to wait, or a parallel branch ended. With `has_changed`, guards need another look.
    pub has_moved: bool,
    /// A node can go on at once, so the runner must not wait before the next tick.
    pub needs_another_tick: bool,
    /// A node is running with nothing to wake it, so the runner ticks it on every frame.
    pub is_polling: bool,
    /// A node waits for something that will come without the host.
    pub is_busy: bool,
    /// A reactive composite is above the node being ticked.
    pub is_guarded: bool,
    /// A guard or an abort condition has been asked.
    pub has_guards: bool,
    /// A parallel branch has written since the guards above were asked.
    pub are_guards_stale: bool,
    /// An async node put off its start because of `are_guards_stale`.
    pub has_deferred_start: bool,
    pub is_unwinding: bool,
    /// A node cannot act: it waits for the store, for an unknown outcome, or for the run's next owner.
    pub is_held: bool,
    /// An earlier branch has decided a race around the node in this tick, so the node stores no result.
    pub is_beaten: bool,
    /// The key that the innermost subtree or `for_each` would store over has changed since that read it.
    pub is_overtaken: bool,
    /// A node has been halted, perhaps after it had said that it is `is_busy`.
    pub has_halted: bool,
    /// A round has failed, and so ended its loop.
    pub has_failed_round: bool,
}

impl TickFlags {
    pub fn wants_tick(self) -> bool {
        self.needs_another_tick
            || (self.has_changed && self.has_moved)
            || (self.is_busy && self.has_halted)
    }

    /// Whether nothing can advance without the host.
    pub fn is_idle(self) -> bool {
        !(self.wants_tick() || self.is_polling || self.is_busy)
    }
}

/// One tick of a tree, as a hand-written [`Node`](crate::Node) sees it.
pub struct Tick<'a> {
    pub(crate) run: &'a mut RunState,
    pub(crate) flags: TickFlags,
    world: Option<&'a mut dyn Any>,
}

impl<'a> Tick<'a> {
    #[inline]
    pub(crate) fn new(run: &'a mut RunState, world: Option<&'a mut dyn Any>) -> Self {
        Self { run, flags: TickFlags::default(), world }
    }

    /// The waker that makes the runner tick. A node that takes it counts as making progress, and so
    /// keeps the run from suspending.
    pub fn waker(&mut self) -> &Waker {
        self.note_pending();
        self.run.waker()
    }

    #[inline]
    pub(crate) fn note_pending(&mut self) {
        (self.flags.is_busy, self.run.pending) = (true, self.run.pending.wrapping_add(1));
    }

    /// The time on the runner's clock.
    pub fn now(&mut self) -> Duration {
        self.run.time.now()
    }

    /// Asks for a tick when [`now`](Self::now) reaches `time`. Ask again on every tick.
    pub fn wake_at(&mut self, time: Duration) {
        self.flags.is_busy |= time.saturating_sub(self.now()) <= NEAR;
        self.set_alarm(time);
    }

    pub(crate) fn set_alarm(&mut self, time: Duration) {
        self.run.wake_at = Some(self.run.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub(crate) fn set_beaten(&mut self, is_beaten: bool) {
        self.flags.is_beaten = is_beaten;
        if let Some(shared) = self.run.shared.get() {
            shared.is_beaten.store(is_beaten, std::sync::atomic::Ordering::Relaxed);
        }
    }

    /// Asks for another tick at the runner's frame rate.
    #[inline]
    pub fn poll_again(&mut self) {
        self.flags.is_polling = true;
    }

    /// Asks for another tick at once.
    #[inline]
    pub fn tick_again(&mut self) {
        self.flags.needs_another_tick = true;
    }

    /// Says that the node wrote to the state.
    #[inline]
    pub fn state_changed(&mut self) {
        self.keys_changed();
        self.run.watch.iter_mut().for_each(|watch| watch.touches.note_unnamed());
    }

    /// Says that the node wrote to keys that it is wired to.
    #[inline]
    pub(crate) fn keys_changed(&mut self) {
        (self.flags.has_changed, self.flags.has_written) = (true, true);
    }

    /// Brings the run's count of writes up to date, and gives it.
    #[inline]
    pub(crate) fn count_writes(&mut self) -> u32 {
        let has_written = std::mem::take(&mut self.flags.has_written);
        self.run.writes = self.run.writes.wrapping_add(has_written.into());
        self.run.writes
    }

    /// Ticks `children` as a reactive composite does, whose earlier children guard the later ones.
    ///
    /// An async node among them then starts only on a later tick, once the guards have passed again and a child
    /// that it displaces has been halted. Tell [`change_branch`](Self::change_branch) when the running child changes.
    #[inline(always)]
    pub fn guarded<R>(&mut self, children: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.flags.is_guarded, true);
        let result = children(self);
        (self.flags.is_guarded, self.flags.has_guards) = (outer, true);
        result
    }

    /// Whether the child that has just failed did so with an error that [stops a retry](crate::Fatal).
    pub fn has_failed_fatally(&self) -> bool {
        self.run.cause.reason.stops_retries()
    }

    /// Whether the tree is being halted after a panic. If so, halt every child, idle or not.
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        self.flags.is_unwinding
    }

    /// The world that the host lent to [`Runner::tick_with`](crate::Runner::tick_with), if it is a
    /// `W`.
    #[inline]
    pub fn world<W: Any>(&mut self) -> Option<&mut W> {
        self.world.as_mut()?.downcast_mut()
    }

    /// Records why the node `id` fails, and returns [`Status::Failure`].
    pub fn fail(&mut self, id: &NodeId, error: impl Into<BoxError>) -> Status {
        self.fail_for(id, Reason::error(error))
    }

    /// Were `reason` passed to a call, a leaf would have to build its result in memory, even on success.
    #[inline(always)]
    pub(crate) fn fail_for(&mut self, id: &NodeId, reason: Reason) -> Status {
        let replaced = std::mem::replace(&mut self.run.cause.reason, reason);
        Self::place_failure(self.run, id, replaced);
        Status::Failure
    }

    fn place_failure(run: &mut RunState, id: &NodeId, _replaced: Reason) {
        let RunState { cause, items, .. } = run;
        cause.explained = true;
        cause.node = id.index();
        cause.items.set(items);
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn report(run: &RunState, id: &NodeId, status: Status) {
        if status != Status::Running {
            run.emit(id, || EventKind::NodeFinished { status });
        }
    }

    /// Runs `part`, and says whether it changed anything.
    #[inline]
    pub(crate) fn watch<R>(&mut self, part: impl FnOnce(&mut Self) -> R) -> (R, bool) {
        let before = std::mem::take(&mut self.flags.has_changed);
        let result = part(self);
        let changed = self.flags.has_changed;
        self.flags.has_changed |= before;
        (result, changed)
    }

    /// Ticks `part`, and says whether that now waits for what only the host or a far timer can bring.
    pub(crate) fn watch_rest<R>(&mut self, part: impl FnOnce(&mut Self) -> R) -> (R, bool) {
        let before = self.flags;
        self.flags = TickFlags {
            needs_another_tick: false,
            is_polling: false,
            is_busy: false,
            is_held: false,
            ..before
        };
        let result = part(self);
        let rests = self.flags.is_idle() && !self.flags.is_held;
        self.flags.needs_another_tick |= before.needs_another_tick;
        self.flags.is_polling |= before.is_polling;
        self.flags.is_busy |= before.is_busy;
        self.flags.is_held |= before.is_held;
        (result, rests)
    }
}

impl fmt::Debug for Tick<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tick").finish_non_exhaustive()
    }
}

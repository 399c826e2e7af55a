//! A waker for each worker of a `for_each`, so that waking one item does not tick the others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crate::core::lock;
use crate::core::status::Status;
use crate::tick::Tick;

struct ItemWaker {
    worker: usize,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Vec<usize>>>,
    outer: Waker,
}

impl ItemWaker {
    fn list(&self) {
        if !self.is_listed.swap(true, Ordering::AcqRel) {
            lock(&self.woken).push(self.worker);
        }
    }
}

impl Wake for ItemWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.list();
        self.outer.wake_by_ref();
    }
}

/// What running items told the runner, which still holds while they are not ticked.
#[derive(Clone, Copy, Default)]
struct Load {
    running: u32,
    busy: u32,
    held: u32,
    pending: u32,
}

struct WorkerSlot {
    item_waker: Arc<ItemWaker>,
    /// The run has it while the worker is ticked.
    waker: Option<Waker>,
    load: Load,
}

#[derive(Default)]
pub(super) struct ItemWakers {
    slots: Vec<WorkerSlot>,
    woken: Option<Arc<Mutex<Vec<usize>>>>,
    /// The workers to tick now, in order.
    due: Vec<usize>,
    total: Load,
}

impl ItemWakers {
    /// Finds which of `workers` to tick, and gives their number. That is all, unless the tick `is_narrow`.
    pub fn begin(&mut self, workers: usize, is_narrow: bool, tick: &Tick<'_>) -> usize {
        let woken = self.woken.get_or_insert_default();
        for worker in self.slots.len()..workers {
            let (woken, outer) = (woken.clone(), tick.run.narrow_waker());
            let item_waker = Arc::new(ItemWaker { worker, is_listed: false.into(), woken, outer });
            self.slots.push(WorkerSlot { item_waker, waker: None, load: Load::default() });
        }
        self.due.clear();
        self.due.reserve(workers);
        std::mem::swap(&mut self.due, &mut lock(woken));
        for worker in &self.due {
            self.slots[*worker].item_waker.is_listed.swap(false, Ordering::AcqRel);
        }
        if is_narrow {
            self.due.sort_unstable();
        } else {
            self.due.clear();
            self.due.extend(0..workers);
        }
        self.due.len()
    }

    /// Ticks the `nth` worker that is due, by `work`, with its own waker.
    pub fn tick(
        &mut self,
        nth: usize,
        tick: &mut Tick<'_>,
        work: impl FnOnce(usize, &mut Tick<'_>) -> Status,
    ) -> Status {
        let WorkerSlot { item_waker, waker, load } = &mut self.slots[self.due[nth]];
        let own = waker.take().unwrap_or_else(|| item_waker.clone().into());
        let (outer, before, pending) =
            (tick.run.item_waker.replace(own), tick.flags, tick.run.pending);
        (tick.flags.is_busy, tick.flags.has_guards, tick.run.pending) = (false, false, 0);
        tick.flags.is_held = false;
        let status = work(item_waker.worker, tick);
        *waker = std::mem::replace(&mut tick.run.item_waker, outer);

        let is_running = status == Status::Running;
        let now = Load {
            running: 1,
            busy: tick.flags.is_busy.into(),
            held: tick.flags.is_held.into(),
            pending: tick.run.pending,
        };
        let was = std::mem::replace(load, if is_running { now } else { Load::default() });
        self.total = Load {
            running: self.total.running - was.running + load.running,
            busy: self.total.busy - was.busy + load.busy,
            held: self.total.held - was.held + load.held,
            pending: self.total.pending.wrapping_sub(was.pending).wrapping_add(load.pending),
        };
        // A guard is asked on every tick.
        if is_running && tick.flags.has_guards {
            item_waker.list();
        }
        tick.flags.has_guards |= before.has_guards;
        tick.flags.is_held = before.is_held;
        (tick.flags.is_busy, tick.run.pending) = (before.is_busy, pending);
        status
    }

    /// Speaks for all the items, ticked or not. Says whether any is running.
    pub fn end(&self, tick: &mut Tick<'_>) -> bool {
        tick.flags.is_busy |= self.total.busy > 0;
        tick.flags.is_held |= self.total.held > 0;
        tick.run.pending = tick.run.pending.wrapping_add(self.total.pending);
        self.total.running > 0
    }

    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.load = Load::default());
        self.total = Load::default();
    }
}

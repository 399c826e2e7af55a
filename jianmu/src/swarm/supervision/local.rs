//! An agent that is in this process's memory: its task, and what others may ask of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::task::{Context, Poll, Waker};

use crate::core::future::Boxed;
use crate::core::lock;
use crate::host::{HostedRun, RunLink};
use crate::store::Hold;
use crate::swarm::Profile;
use crate::swarm::core::Core;
use crate::swarm::roster::records::{Kill, Orders};
use crate::swarm::routing::mailbox::Mailbox;

type Task = Option<Boxed<'static, ()>>;

pub(in crate::swarm) struct LocalAgent {
    pub profile: Profile,
    pub mailbox: Arc<Mailbox>,
    /// The future of the agent's supervisor. It is locked while it is polled.
    task: Mutex<Task>,
    status: Mutex<Status>,
    /// Whether the agent's orders have changed since its supervisor last read them.
    pub has_new_orders: AtomicBool,
    /// In manual mode, whether the agent has something to do.
    pub is_woken: AtomicBool,
    /// Set once this process gives the agent up, and leaves it as it is stored.
    is_released: AtomicBool,
}

#[derive(Default)]
pub(in crate::swarm) struct Status {
    pub phase: Phase,
    pub orders: Orders,
    pub run: Weak<HostedRun>,
    pub hold: Option<Weak<dyn Hold>>,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::swarm) enum Phase {
    /// The agent is being loaded, restarted or ended. If the agent is dropped now, its next owner does that again.
    #[default]
    Between,
    /// Its tree is being driven.
    Running,
    /// It waits to be restarted. A shutdown ends that wait, and hands the run over as any other.
    BackingOff,
    /// Its run is being given back to the store.
    Leaving,
}

impl LocalAgent {
    pub fn new(core: &Core, profile: Profile, orders: Orders) -> Self {
        Self {
            mailbox: Arc::new(Mailbox::of_agent(core, &profile)),
            profile,
            task: Mutex::default(),
            status: Mutex::new(Status { orders, ..Status::default() }),
            has_new_orders: true.into(),
            is_woken: true.into(),
            is_released: false.into(),
        }
    }

    pub fn set_task(&self, task: Boxed<'static, ()>) {
        *lock(&self.task) = Some(task);
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn orders(&self) -> Orders {
        self.status().orders
    }

    /// Replaces the agent's orders by the `stored` ones, if those are newer. A kill is never taken back.
    pub fn take_orders(&self, stored: Orders) {
        self.change_orders(|orders| {
            let killed = orders.killed.max(stored.killed);
            if stored.version > orders.version {
                *orders = stored;
            }
            orders.killed = killed;
        });
    }

    /// Orders a kill in memory only.
    pub fn kill(&self, kill: Kill) {
        self.change_orders(|orders| orders.killed = orders.killed.max(Some(kill)));
    }

    fn change_orders(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut self.status().orders);
        self.look_at_orders();
    }

    /// Makes the supervisor read the agent's orders, and makes the tree tick.
    pub fn look_at_orders(&self) {
        self.has_new_orders.store(true, Ordering::Release);
        self.wake();
    }

    /// Makes its tree tick.
    pub fn wake(&self) {
        let waker = self.status().waker.clone();
        if let Some(link) = self.link() {
            link.wake();
        }
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn run(&self) -> Option<Arc<HostedRun>> {
        self.status().run.upgrade()
    }

    pub fn link(&self) -> Option<RunLink> {
        self.run().map(|run| run.link().clone())
    }

    pub fn is_lost(&self) -> bool {
        let hold = self.status().hold.as_ref().and_then(Weak::upgrade);
        hold.is_some_and(|hold| !hold.stands())
    }

    /// Sets the waker of the task that polls the agent, which a new order wakes.
    pub fn listen(&self, waker: &Waker) {
        self.status().waker = Some(waker.clone());
    }

    pub fn poll(&self, core: &Core, context: &mut Context<'_>) -> Poll<()> {
        let mut task = lock(&self.task);
        let is_released = || self.is_released.load(Ordering::Acquire);
        if core.is_frozen.load(Ordering::Acquire) && !is_released() {
            return Poll::Pending;
        }
        let is_over = is_released()
            || task.as_mut().is_none_or(|task| task.as_mut().poll(context).is_ready());
        if is_over || is_released() {
            *task = None;
            self.status().waker = None;
        }
        core.monitor.note_activity();
        if task.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Runs `look` unless the agent is being polled.
    pub fn unless_polled<T>(&self, look: impl FnOnce(&mut Task) -> T) -> Option<T> {
        match self.task.try_lock() {
            Ok(mut task) => Some(look(&mut task)),
            Err(TryLockError::Poisoned(task)) => Some(look(&mut task.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Drops the agent's runner, and gives `true`. If the agent is being polled, this gives `false`, and the runner is
    /// dropped when that poll ends.
    pub fn release(&self) -> bool {
        self.is_released.store(true, Ordering::Release);
        self.wake();
        self.mailbox.news.tell_all();
        self.unless_polled(|task| *task = None).is_some()
    }
}

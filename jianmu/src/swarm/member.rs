//! An agent that runs in this process: its future, and the orders that steer it.

use std::pin::pin;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, OnceLock, TryLockError, Weak};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::core::Core;
use super::desk::Desk;
use super::roster::Ended;
use super::{Profile, Role, SwarmError};
use crate::core::future::Boxed;
use crate::core::lock;
use crate::journal::shared::Shared;
use crate::mail::Ending;
use crate::store::{Hold, StoreError};
use crate::tick::watch::spans::SpawnedIn;

/// The bits of [`Member::orders`]. A cluster stores them, so their values are part of the format.
pub(super) const PAUSE: u8 = 1;
pub(super) const PREEMPT: u8 = 2;
pub(super) const KILL: u8 = 4;
/// This process gives the agent up, and leaves it as it is stored.
pub(super) const RELEASE: u8 = 8;
/// In manual mode: it has something to do.
pub(super) const WOKEN: u8 = 16;
/// It can do nothing until it gets an order or its role.
pub(super) const STILL: u8 = 32;
/// With `KILL`: its parent is the cause, and needs no notice.
pub(super) const DISOWN: u8 = 64;
/// Its run has ended, and it is winding up.
pub(super) const ENDING: u8 = 128;

pub(super) struct Member {
    pub profile: Profile,
    pub desk: Arc<Desk>,
    pub ended: OnceLock<Arc<Ended>>,
    /// Told when it ends, is stuck, or is released.
    pub changed: Notify,
    pub orders: AtomicU8,
    /// Locked while it is polled.
    pub life: Mutex<Option<Boxed<'static, ()>>>,
    pub links: Mutex<Links>,
}

#[derive(Default)]
pub(super) struct Links {
    /// Whether it waits out a back-off.
    pub is_resting: bool,
    pub waker: Option<Waker>,
    pub run: Weak<Shared>,
    /// The claim by which this process hosts it, in a cluster.
    pub hold: Option<Weak<dyn Hold>>,
    /// A leaf's role, from when that brings it until the agent starts.
    pub role: Option<Box<Role>>,
    /// The span that it was spawned in.
    pub spawner: Option<Arc<SpawnedIn>>,
    /// Why it cannot be stored or loaded.
    pub fault: Option<Box<StoreError>>,
}

impl Member {
    pub fn has(&self, orders: u8) -> bool {
        self.orders.load(Ordering::Acquire) & orders != 0
    }

    pub fn mark(&self, order: u8) {
        self.orders.fetch_or(order, Ordering::AcqRel);
    }

    /// Says whether it had the order.
    pub fn clear(&self, order: u8) -> bool {
        self.orders.fetch_and(!order, Ordering::AcqRel) & order != 0
    }

    pub fn order(&self, order: u8) {
        self.mark(order);
        self.wake();
    }

    /// Makes its tree tick.
    pub fn wake(&self) {
        self.clear(STILL);
        let waker = lock(&self.links).waker.clone();
        self.run().inspect(|run| run.waker.wake_by_ref());
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn run(&self) -> Option<Arc<Shared>> {
        lock(&self.links).run.upgrade()
    }

    pub fn is_between_runs(&self) -> bool {
        let links = lock(&self.links);
        links.is_resting || links.run.strong_count() == 0 || self.has(RELEASE)
    }

    pub fn is_lost(&self) -> bool {
        let hold = lock(&self.links).hold.as_ref().and_then(Weak::upgrade);
        hold.is_some_and(|hold| !hold.stands())
    }

    pub fn adopt(&self, role: Role) {
        if self.run().is_none() {
            lock(&self.links).role = Some(role.into());
            self.wake();
        }
    }

    /// Sets who is woken by an order.
    pub fn listen(&self, waker: &Waker) {
        lock(&self.links).waker = Some(waker.clone());
    }

    pub fn poll(&self, core: &Core, task: &mut Context<'_>) -> Poll<()> {
        let mut life = lock(&self.life);
        if core.is_frozen.load(Ordering::Acquire) && !self.has(RELEASE) {
            return Poll::Pending;
        }
        let is_over = self.has(RELEASE)
            || life.as_mut().is_none_or(|life| life.as_mut().poll(task).is_ready());
        if is_over || self.has(RELEASE) {
            *life = None;
            lock(&self.links).waker = None;
        }
        core.monitor.stir();
        if life.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Runs `look` unless the agent is being polled.
    pub fn unless_polled<T>(
        &self,
        look: impl FnOnce(&mut Option<Boxed<'static, ()>>) -> T,
    ) -> Option<T> {
        match self.life.try_lock() {
            Ok(mut life) => Some(look(&mut life)),
            Err(TryLockError::Poisoned(life)) => Some(look(&mut life.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Says whether its runner has been dropped. If not, it will be when its poll ends.
    pub fn release(&self) -> bool {
        self.order(RELEASE);
        self.changed.notify_waiters();
        self.desk.room.notify_waiters();
        self.unless_polled(|life| *life = None).is_some()
    }
}

impl Member {
    /// Waits for its end. Gives `None` if it is released first.
    pub async fn ending(&self) -> Result<Option<Arc<Ended>>, SwarmError> {
        loop {
            let changed = pin!(self.changed.notified());
            if self.ended.get().is_some() || self.has(RELEASE) {
                return Ok(self.ended.get().cloned());
            }
            if let Some(fault) = lock(&self.links).fault.as_deref().filter(|_| !self.has(KILL)) {
                return Err(fault.clone().into());
            }
            changed.await;
        }
    }
}

impl Ended {
    pub fn result(&self) -> Result<&serde_json::Value, SwarmError> {
        let agent = self.profile.id().to_owned();
        match &self.ending {
            Ending::Succeeded => Ok(&self.result),
            Ending::Failed(failure) => Err(SwarmError::Failed { agent, failure: failure.clone() }),
            Ending::Killed => Err(SwarmError::Killed(agent)),
        }
    }
}

//! An agent that runs in this process: its future, and the orders that steer it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, OnceLock, TryLockError, Weak};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::core::{Core, POLL, patiently};
use super::desk::Desk;
use super::life::Life;
use super::profile::Name;
use super::role::Body;
use super::roster::{Ended, Live};
use super::{Profile, Role, SwarmError};
use crate::engine::future::Boxed;
use crate::engine::lock;
use crate::engine::shared::Shared;
use crate::engine::watch::spans::SpawnedIn;
use crate::mail::Ending;
use crate::store::{Hold, StoreError};
use crate::tree::Backoff;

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
    orders: AtomicU8,
    /// Locked while it is polled.
    life: Mutex<Option<Boxed<'static, ()>>>,
    pub links: Mutex<Links>,
}

#[derive(Default)]
pub(super) struct Links {
    /// Whether it waits out a back-off.
    pub is_resting: bool,
    waker: Option<Waker>,
    pub run: Weak<Shared>,
    /// The claim by which this process hosts it, in a cluster.
    hold: Option<Weak<dyn Hold>>,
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

impl Core {
    /// Runs an agent of the roster in this process. With no `role`, it waits for its leaf to bring one.
    pub fn host(
        self: &Arc<Self>,
        Live { profile, paused, .. }: Live,
        role: Option<Role>,
        body: Option<Box<dyn Body>>,
        hold: Option<Arc<dyn Hold>>,
    ) {
        let Name { id, key } = profile.name().clone();
        let member = Arc::new(Member {
            desk: Arc::new(Desk::new(self, key, Some(id.clone()))),
            profile,
            ended: OnceLock::new(),
            changed: Notify::new(),
            orders: (WOKEN | if paused { PAUSE } else { 0 }).into(),
            life: Mutex::default(),
            links: Links {
                hold: hold.as_ref().map(Arc::downgrade),
                spawner: SpawnedIn::here(),
                ..Links::default()
            }
            .into(),
        });
        *lock(&member.life) = Some(Box::pin(
            Life { core: self.clone(), member: member.clone(), hold }
                .live(role.map(Box::new), body),
        ));
        if self.settings.is_clustered {
            self.list_desk(&member.desk);
        }
        lock(&self.members).insert(id, member.clone());
        if self.check_open().is_err() {
            member.release();
        } else if self.is_manual.load(Ordering::Acquire) {
            self.stepper.notify_one();
        } else {
            self.launch(member);
        }
    }

    pub fn launch(self: &Arc<Self>, member: Arc<Member>) {
        let (core, mut is_known) = (self.clone(), false);
        self.runtime.spawn(poll_fn(move |task| {
            if !std::mem::replace(&mut is_known, true) {
                member.listen(task.waker());
            }
            member.poll(&core, task)
        }));
    }

    /// Takes it off the list of this process's agents, unless another of its id is there already.
    pub fn dismiss(&self, member: &Arc<Member>) {
        let members = &mut *lock(&self.members);
        if members.get(member.profile.id()).is_some_and(|listed| Arc::ptr_eq(listed, member)) {
            members.remove(member.profile.id());
        }
    }

    /// Gives up every agent, and leaves it as it is stored. Gives those whose runners are not dropped yet.
    pub fn release_all(&self) -> Vec<Arc<Member>> {
        let members = Vec::from_iter(lock(&self.members).drain().map(|(_, member)| member));
        members.into_iter().filter(|member| !member.release()).collect()
    }

    /// Waits until the agent has ended, wherever it runs.
    pub async fn ending_of(&self, agent: &Name) -> Result<Arc<Ended>, SwarmError> {
        let mut looks = 0;
        loop {
            if let Some(member) = self.member(agent)
                && let Some(ended) = member.ending().await?
            {
                return Ok(ended);
            }
            self.check_open()?;
            if let Some(ended) = Box::pin(patiently(|| self.stored_ending(agent))).await {
                return ended;
            }
            looks += 1;
            if self.member(agent).is_none() {
                Box::pin(tokio::time::sleep(
                    Backoff::doubling(POLL / 4).up_to(POLL * 5).after(looks),
                ))
                .await;
            }
        }
    }

    /// `None` while it is alive.
    async fn stored_ending(
        &self,
        agent: &Name,
    ) -> Result<Option<Result<Arc<Ended>, SwarmError>>, StoreError> {
        // While a snapshot is restored, the roster is in between.
        let _turn =
            if self.settings.is_clustered { None } else { Some(self.roster.writing.lock().await) };
        if self.roster.live(&agent.id).await?.is_some_and(|live| live.profile.name() == agent) {
            return Ok(None);
        }
        let ended =
            self.roster.ended(&agent.id).await?.filter(|ended| ended.profile.name() == agent);
        Ok(Some(
            ended
                .map(Arc::new)
                .ok_or_else(|| SwarmError::UnknownRecipient(agent.id.to_string().into())),
        ))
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

//! The store of an explored run: a real one in memory, behind a hold that can go wrong.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;

use super::choices::{Disturbance, Site};
use super::world::{self, World};
use crate::core::lock;
use crate::core::request::Answer;
use crate::store::{Commit, EventBatch, Hold, Memory, Release, Store, StoreError};

/// The id of the run.
pub(super) const RUN: &str = "explored";

const CRASH_BEFORE: usize = 1;
const CRASH_AFTER: usize = 2;
const POWER_CUT: usize = 3;
const FAIL: usize = 4;
const SLOW: usize = 5;
const DEPLOY: usize = 6;

pub(super) struct Storage {
    world: Arc<World>,
    pub store: Arc<Memory>,
    hold: Box<dyn Hold>,
    disk: Mutex<Disk>,
}

#[derive(Default)]
struct Disk {
    /// The commits that a power cut would lose, each with its number among those that were begun.
    unsynced: Vec<(u64, Commit)>,
    /// The number of the last commit that is in the store.
    last_stored: u64,
    /// What is in the store, for a schedule that is shown.
    log: Vec<Commit>,
    has_failed: bool,
}

impl Storage {
    pub fn new(world: Arc<World>) -> Result<Arc<Self>, StoreError> {
        let store = Arc::new(Memory::new());
        let hold = now_or_error(store.hold(RUN))?;
        Ok(Arc::new(Self { world, store, hold, disk: Mutex::default() }))
    }

    /// Puts the unsynced commits in the store, as the system does for a process that has died.
    /// Gives the number of the last commit that is stored.
    pub fn sync(&self) -> Result<u64, StoreError> {
        let keeps_log = self.world.record().story.is_some();
        let disk = &mut *lock(&self.disk);
        for (number, commit) in std::mem::take(&mut disk.unsynced) {
            disk.log.extend(keeps_log.then(|| commit.clone()));
            now_or_error(self.hold.commit(commit))?;
            disk.last_stored = number;
        }
        Ok(disk.last_stored)
    }

    /// Whether a commit has been made to fail since this was last asked.
    pub fn take_failure(&self) -> bool {
        std::mem::take(&mut lock(&self.disk).has_failed)
    }

    pub fn take_log(&self) -> Vec<Commit> {
        std::mem::take(&mut lock(&self.disk).log)
    }

    fn write(&self, number: u64, commit: Commit) -> Result<(), StoreError> {
        let must_sync = commit.sync;
        lock(&self.disk).unsynced.push((number, commit));
        if must_sync { self.sync().map(drop) } else { Ok(()) }
    }
}

#[async_trait]
impl Hold for Storage {
    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        let (world, step) = (&self.world, commit.step.number);
        if world.record().is_killed {
            return std::future::pending().await;
        }
        world.record().commits += 1;
        let number = world.record().commits;
        let options = [
            Some((CRASH_BEFORE, Some(Disturbance::Crash))),
            Some((CRASH_AFTER, Some(Disturbance::Crash))),
            // With nothing else to lose, it is the same as a crash before this commit.
            (!lock(&self.disk).unsynced.is_empty())
                .then_some((POWER_CUT, Some(Disturbance::PowerCut))),
            Some((FAIL, Some(Disturbance::FailedCommit))),
            Some((SLOW, Some(Disturbance::SlowCommit))),
            (world.record().release == world::Release::BeforeDeploy)
                .then_some((DEPLOY, Some(Disturbance::Deploy))),
        ];
        match world.choose(Site::Commit, options.into_iter().flatten()) {
            CRASH_BEFORE => {
                world.kill(|| format!("* the process is killed before step {step} is stored")).await
            }
            CRASH_AFTER => {
                self.write(number, commit)?;
                world
                    .kill(|| format!("* the process is killed just after step {step} is stored"))
                    .await
            }
            DEPLOY => {
                self.write(number, commit)?;
                world.record().release = world::Release::Deployed;
                world.kill(|| format!("* the next release is deployed after step {step}")).await
            }
            POWER_CUT => {
                let first_lost = step - std::mem::take(&mut lock(&self.disk).unsynced).len() as u64;
                world
                    .kill(|| {
                        format!("* the power is cut, and the steps from {first_lost} on are lost")
                    })
                    .await
            }
            FAIL => {
                world.tell(|| format!("* the store fails to take step {step}"));
                lock(&self.disk).has_failed = true;
                Err(StoreError::backend("the explorer made this commit fail"))
            }
            SLOW => {
                world.tell(|| format!("* the store is slow to take step {step}"));
                world.sleep_past_next_timer().await;
                self.write(number, commit)
            }
            _ => self.write(number, commit),
        }
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        self.hold.answers().await
    }

    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        self.hold.add_events(events).await
    }

    async fn delete(&self) -> Result<(), StoreError> {
        self.hold.delete().await
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        self.hold.release(how).await
    }
}

/// The result of a call to the store in memory, which never waits.
pub(super) fn now_or_error<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Err(StoreError::backend("the store in memory had to wait")),
    }
}

//! Claiming the runs that are due, as many as there is room for.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::alarms::Alarms;
use super::held::HeldRun;
use crate::core::future::first;
use crate::store::{Claim, Store, StoreError};

/// A run whose claims have ended in more crashes in a row than this is a suspect. Suspects are started one
/// at a time, so that one which kills its process does not take the others' last chances with it.
const INNOCENT: u32 = 1;
/// How long a suspect has to itself.
const PROBATION: Duration = Duration::from_secs(5);
/// How often a host that has found no suspect looks again.
const SUSPECT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a stop waits for the store to answer a claim.
const CLAIM_GRACE: Duration = Duration::from_secs(2);
/// The pause after the store has failed.
pub(super) const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(crate) struct HostLimits {
    /// How many runs may be busy at once.
    pub concurrency: usize,
    /// After this many crashes in a row, a run is not started again.
    pub max_crashes: u32,
    /// How long a stop waits for effects that are under way.
    pub grace: Duration,
}

impl Default for HostLimits {
    fn default() -> Self {
        Self { concurrency: 256, max_crashes: 5, grace: Duration::from_secs(30) }
    }
}

/// How many runs a host has.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub held: usize,
    pub busy: usize,
}

/// Takes runs from one store, from its start until it is told to stop.
pub(crate) struct Host {
    pub(super) store: Arc<dyn Store>,
    pub(super) limits: HostLimits,
    pub(super) load: watch::Sender<Load>,
    pub(super) alarms: Alarms,
    is_stopping: watch::Sender<bool>,
    /// Whether a claim is with the store.
    is_claiming: watch::Sender<bool>,
}

/// Whether a suspect may be started.
enum Suspects {
    /// The next look for one is due then.
    NoneUntil(Instant),
    /// One is running, for as long as `run` can be upgraded.
    OnProbation { run: Weak<()>, until: Instant },
}

impl Suspects {
    fn is_look_due(&self) -> bool {
        match self {
            Self::NoneUntil(time) => Instant::now() >= *time,
            Self::OnProbation { run, until } => run.strong_count() == 0 || Instant::now() >= *until,
        }
    }
}

impl Host {
    pub fn new(store: Arc<dyn Store>, limits: HostLimits) -> Arc<Self> {
        let (load, alarms, is_stopping, is_claiming) = Default::default();
        Arc::new(Self { store, limits, load, alarms, is_stopping, is_claiming })
    }

    /// Ends the claiming, and has each run that is being driven handed over.
    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Waits for [`stop`](Self::stop).
    pub async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Waits until it holds no run.
    pub async fn all_released(&self) {
        let _ = self.load.subscribe().wait_for(|load| load.held == 0).await;
        // The next host must learn of the timers that only this one knows the clocks of.
        let _ = timeout(self.limits.grace, self.alarms.ring_all(&*self.store)).await;
    }

    /// Gives each due run of `queues` to a task of its own, until the host stops and those tasks have ended.
    /// Dropping the future aborts the tasks.
    pub async fn serve<F>(self: &Arc<Self>, queues: &[String], attend: impl Fn(HeldRun) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        let claiming = self.keep_claiming(queues, |run| {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(attend(run));
        });
        let stopped = async {
            self.stopping().await;
            // The runs of a claim that was dropped would be taken to have crashed.
            let mut is_claiming = self.is_claiming.subscribe();
            let _ = timeout(CLAIM_GRACE, is_claiming.wait_for(|is_claiming| !is_claiming)).await;
        };
        first(stopped, first(claiming, self.alarms.keep_ringing(&*self.store))).await;
        while tasks.join_next().await.is_some() {}
    }

    async fn keep_claiming(self: &Arc<Self>, queues: &[String], mut attend: impl FnMut(HeldRun)) {
        let mut load = self.load.subscribe();
        let mut suspects = Suspects::NoneUntil(Instant::now());
        let mut seen = 0;
        loop {
            let _ = load.wait_for(|load| load.busy < self.limits.concurrency).await;
            if suspects.is_look_due() {
                suspects = Suspects::NoneUntil(Instant::now() + SUSPECT_INTERVAL);
                if let Some(claim) = self.claim(queues, 1, u32::MAX).await.pop() {
                    let mut run = HeldRun::claimed(self, claim);
                    if run.crashes > INNOCENT {
                        let until = Instant::now() + PROBATION;
                        suspects = Suspects::OnProbation { run: run.watch_for_release(), until };
                    }
                    attend(run);
                }
            }
            let room = self.limits.concurrency.saturating_sub(self.load.borrow().busy);
            let claims = self.claim(queues, room, INNOCENT).await;
            let may_be_more = claims.len() == room;
            for claim in claims {
                attend(HeldRun::claimed(self, claim));
            }
            if may_be_more {
                continue;
            }
            let probation_ends = async {
                let _ = load.wait_for(|_| matches!(&suspects, Suspects::OnProbation { run, .. } if run.strong_count() == 0)).await;
                seen
            };
            seen = first(self.store.wait_for_work(seen), probation_ends).await;
        }
    }

    /// Takes a run that has been set aside back into `queue`, once there is room for it. It is held all along, so
    /// that a host which cannot run it does not get it first. Gives `None` if another has it.
    pub async fn take_back(
        self: &Arc<Self>,
        run: &str,
        queue: &str,
    ) -> Result<Option<HeldRun>, StoreError> {
        let _ = self.load.subscribe().wait_for(|load| load.busy < self.limits.concurrency).await;
        let hold = match self.store.hold(run).await {
            Err(StoreError::Held(_)) => return Ok(None),
            hold => hold?,
        };
        self.store.enqueue(run, queue).await?;
        Ok(Some(HeldRun::claimed(
            self,
            Claim::new(run.to_owned(), queue.to_owned(), 0, None, hold),
        )))
    }

    async fn claim(&self, queues: &[String], limit: usize, max_crashes: u32) -> Vec<Claim> {
        if limit == 0 {
            return Vec::new();
        }
        if self.is_stopping() {
            return std::future::pending().await;
        }
        self.is_claiming.send_replace(true);
        let claims = self.store.claim(queues, limit, max_crashes).await;
        self.is_claiming.send_replace(false);
        match claims {
            Ok(claims) => claims,
            Err(error) => {
                tracing::warn!(%error, "a host waits for its store");
                sleep(PAUSE).await;
                Vec::new()
            }
        }
    }
}

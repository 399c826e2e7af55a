//! The task that loads one agent, runs it, and then ends it or gives it back to its store.
//!
//! If the process dies between two runs of the agent's tree, the next owner does that part again. So each change made
//! there either goes into the agent's next commit, or is safe to repeat.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use super::ending::KILLED;
use super::local::{LocalAgent, Phase};
use super::takeover::EarlierChild;
use crate::RunError;
use crate::budget::{Budget, Budgets};
use crate::core::event::EventKind;
use crate::core::future::{Boxed, first};
use crate::host::{Drive, HeldRun, HostedRun, Listener, RunLink, SpawnedIn, Stop};
use crate::store::{Release, StoreError};
use crate::swarm::core::Core;
use crate::swarm::profile::ParentLink;
use crate::swarm::retry::{back_off, retry_store};
use crate::swarm::roster::records::{Parked, Stuck};
use crate::swarm::routing::participant::Participant;
use crate::swarm::{Awaited, Role};

const DUE_NOW: Release = Release::Wait(Some(Duration::ZERO));

/// After a crash, this many pieces of mail are each stored as in hand before they are worked on. It is above the
/// number of pieces that an agent can handle between two commits.
const CAREFUL_RECEIVES: u32 = 32;

pub(super) struct Supervisor {
    pub core: Arc<Core>,
    pub agent: Arc<LocalAgent>,
    pub role: Arc<Role>,
    /// The child whose records the agent takes over.
    pub earlier: Option<Arc<EarlierChild>>,
    /// The span that the agent was spawned in.
    pub spawner: Option<Arc<SpawnedIn>>,
    /// `None` in a swarm with no store.
    pub stored: Option<Box<Stored>>,
}

/// What only the agent of a durable swarm has.
pub(super) struct Stored {
    /// `None` until the hold is taken.
    pub held: Option<HeldRun>,
    pub listener: Arc<Listener>,
    /// What the agent's record in the roster says that the agent waits for.
    pub parked: Parked,
}

/// Why an agent's run is driven no further.
pub(super) enum Exit {
    /// The agent has ended, and has left this process's memory.
    Ended,
    /// The agent goes back to its store.
    Release(Release),
    Stuck(Stuck),
    Fault(StoreError),
}

impl Supervisor {
    pub fn into_task(self, run: Option<Arc<HostedRun>>) -> Boxed<'static, ()> {
        let Some(stored) = &self.stored else { return Box::pin(self.run_in_memory(run)) };
        let orders = self.core.clone().follow_orders(self.agent.clone(), stored.listener.clone());
        Box::pin(first(orders, self.run_in_memory(run)))
    }

    pub fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.core.emit(self.agent.mailbox.id.as_ref(), kind);
    }

    fn held(&mut self) -> Option<&mut HeldRun> {
        self.stored.as_mut()?.held.as_mut()
    }

    /// Loads and runs the agent, and loads it again after a fault of the store. `made` is its run, if the spawn has
    /// made that already. The rare paths are boxed, so that a waiting agent is small.
    async fn run_in_memory(mut self, mut made: Option<Arc<HostedRun>>) {
        for failures in 1.. {
            let loaded = Box::pin(self.load(made.take())).await;
            let exit = match loaded {
                Ok(run) => self.supervise(&run).await,
                Err(exit) => exit,
            };
            if Box::pin(self.leave(exit, failures)).await.is_break() {
                return;
            }
        }
    }

    /// Makes the agent's runner, and attaches the runner to the store.
    async fn load(&mut self, made: Option<Arc<HostedRun>>) -> Result<Arc<HostedRun>, Box<Exit>> {
        let (core, agent) = (self.core.clone(), self.agent.clone());
        let fault = |error| Box::new(Exit::Fault(error));
        self.take_hold().await.map_err(fault)?;
        let run = match made {
            Some(run) => run,
            None => {
                let made = self.role.make_run(&agent.profile, &core);
                Arc::new(made.map_err(|error| fault(StoreError::Value(error.to_string())))?)
            }
        };
        run.with(|runner| {
            runner.forward_events(core.settings.events.clone(), agent.profile.name().id.clone())
        });
        let link = run.link();
        for value in &core.settings.extensions {
            link.set_extension(value.clone());
        }
        link.set_extension(Arc::new(self.participant()));
        if let Some(span) = self.spawner.take() {
            link.set_extension(span);
        }
        // A tree or a model also needs its state to go on, which is not among its records.
        if agent.profile.0.link != ParentLink::Detached && self.role.is_function {
            link.hand_over_at_end();
        }
        if let Some(earlier) = &self.earlier {
            link.set_extension(earlier.records.clone());
            link.set_extension(earlier.clone());
        }
        self.renew_budgets(link);
        agent.status().run = Arc::downgrade(&run);
        if let Some(held) = self.held() {
            held.attach(&run).await.map_err(fault)?;
            held.exempt();
            agent.mailbox.load(link).map_err(fault)?;
            if held.crashes > 0 {
                agent.mailbox.state().careful_receives = CAREFUL_RECEIVES;
            }
            if let Some(why) = held.too_many_crashes().filter(|_| agent.orders().killed.is_none()) {
                held.crashes = 0;
                self.blame_crashes_on_mail(&run, &why)
                    .await
                    .ok_or_else(|| Box::new(Exit::Stuck(Stuck::Crashes(why))))?;
            }
        }
        agent.mailbox.state().mail_pattern = self.role.mail_pattern;
        Ok(run)
    }

    /// An agent that has not come from a claim takes its hold by its id.
    async fn take_hold(&mut self) -> Result<(), StoreError> {
        let Some(stored) = &mut self.stored else { return Ok(()) };
        if stored.held.is_none() {
            let (store, id) =
                (&self.core.settings.store, self.core.run_id(self.agent.profile.name()));
            let hold = store.hold(&id).await?;
            // If this process dies, the run must be claimed.
            store.wake(&id, false).await?;
            stored.held = Some(HeldRun::new(&self.core.host, id, hold));
        }
        self.agent.status().hold = stored.held.as_ref().map(|held| Arc::downgrade(&held.hold));
        Ok(())
    }

    pub fn participant(&self) -> Participant {
        Participant {
            core: self.core.clone(),
            mailbox: self.agent.mailbox.clone(),
            profile: Some(self.agent.profile.clone()),
            is_stored: self.stored.is_some(),
        }
    }

    pub fn renew_budgets(&self, run: &RunLink) {
        let own = self.agent.profile.0.budget.as_deref().map(Budget::from_limits);
        let budgets = Vec::from_iter(own.into_iter().chain(self.core.settings.budget.clone()));
        if !budgets.is_empty() {
            run.set_extension(Arc::new(Budgets(budgets)));
        }
    }

    /// Runs and restarts the agent, until it has ended or is to leave memory.
    async fn supervise(&mut self, run: &HostedRun) -> Box<Exit> {
        loop {
            let mut drive = match run.begin_drive() {
                Ok(drive) => drive,
                Err(error) => return Box::new(Exit::Fault(error)),
            };
            self.agent.has_new_orders.store(true, Ordering::Release);
            self.agent.status().phase = Phase::Running;
            let stop = loop {
                if self.apply_orders(run, &drive) {
                    break None;
                }
                match self.drive_until_ordered(run, &mut drive).await {
                    Some(stop) if !matches!(*stop, Ok(Stop::Idle)) || !self.has_new_orders() => {
                        break Some(stop);
                    }
                    _ => {}
                }
            };
            if let Some(exit) = Box::pin(self.after_stop(run, stop)).await {
                return exit;
            }
        }
    }

    pub fn has_new_orders(&self) -> bool {
        self.agent.has_new_orders.load(Ordering::Acquire)
    }

    /// Passes a pause or a kill on to the runner. Says whether the agent is to be pre-empted now.
    fn apply_orders(&self, run: &HostedRun, drive: &Drive) -> bool {
        if !self.agent.has_new_orders.swap(false, Ordering::AcqRel) {
            return false;
        }
        let orders = self.agent.orders();
        run.with(|runner| {
            if orders.killed.is_some() {
                runner.cancel();
            } else if orders.paused || runner.is_paused() {
                runner.set_paused(orders.paused);
            }
        });
        let is_due = self.is_preemption_due();
        // A tree that has just been loaded must be ticked first, for its leaves to find their work again.
        let has_ticked = drive.flags.is_some();
        if is_due && !has_ticked {
            self.agent.look_at_orders();
        }
        is_due && has_ticked && run.with(|runner| runner.wind_down())
    }

    pub fn is_preemption_due(&self) -> bool {
        let orders = self.agent.orders();
        orders.preemptions > self.agent.mailbox.state().ledger.preemptions
            && !orders.paused
            && orders.killed.is_none()
    }

    /// Ticks the run at least once, and then until it stops. Gives `None` if new orders come first.
    async fn drive_until_ordered(
        &mut self,
        run: &HostedRun,
        drive: &mut Drive,
    ) -> Option<Box<Result<Stop, RunError>>> {
        let may_park = self.stored.as_ref().is_some_and(|stored| stored.listener.is_told())
            && self.agent.profile.is_queued()
            && !self.core.is_manual()
            && !drive.has_time_limit();
        // A pre-emption that is due here waits for a saga or a shield.
        let is_winding_down = self.is_preemption_due();
        let held = self.stored.as_mut().and_then(|stored| stored.held.as_mut());
        let mut driven = pin!(async move {
            if let Some(held) = held {
                return Box::new(Box::pin(held.drive(run, drive, may_park)).await);
            }
            let ended = run.drive(drive, |_, _, nap| ControlFlow::<Stop, _>::Continue(nap)).await;
            Box::new(ended.map(Stop::from))
        });
        let (agent, mut has_begun) = (&self.agent, false);
        poll_fn(|context| {
            if std::mem::replace(&mut has_begun, true)
                && agent.has_new_orders.load(Ordering::Acquire)
            {
                return Poll::Ready(None);
            }
            let polled = driven.as_mut().poll(context);
            if is_winding_down && run.with(|runner| runner.wind_down()) {
                agent.look_at_orders();
            }
            polled.map(Some)
        })
        .await
    }

    /// Acts on what has stopped the drive; `None` is a pre-emption. Gives `None` if the tree is to run again.
    async fn after_stop(
        &mut self,
        run: &HostedRun,
        stop: Option<Box<Result<Stop, RunError>>>,
    ) -> Option<Box<Exit>> {
        self.agent.status().phase = Phase::Between;
        let exit = match stop.map(|stop| *stop) {
            None => {
                self.preempt(run).await;
                return None;
            }
            Some(Ok(Stop::Ended(outcome))) => {
                let end = self.conclude(run, outcome).await?;
                self.finish(Some(run), end).await;
                Exit::Ended
            }
            Some(Ok(Stop::Idle)) => Exit::Release(self.park(run).await),
            Some(Ok(Stop::HandedOver)) => Exit::Release(DUE_NOW),
            Some(Err(RunError::Store(error))) => Exit::Fault(error),
            Some(Err(other)) => Exit::Fault(StoreError::Value(other.to_string())),
        };
        Some(Box::new(exit))
    }

    /// Stores what the agent waits for, and says how to release its run.
    async fn park(&mut self, run: &HostedRun) -> Release {
        let Some(Stored { held: Some(held), parked: before, .. }) = self.stored.as_deref() else {
            return DUE_NOW;
        };
        self.agent.status().phase = Phase::Leaving;
        let (release, agent) = (held.parking(run), &*self.agent);
        let mut parked =
            Parked { waits: agent.waits(run), watched: agent.mailbox.state().watched.clone() };
        parked.watched.sort();
        parked.watched.dedup();
        if parked.waits == [Awaited::Mail] {
            parked.waits.clear();
        }
        let is_noted = agent.orders().paused
            || (parked == *before && parked.watched.is_empty())
            || retry_store(|| self.core.roster.note_parked(agent.profile.name(), &parked)).await;
        if is_noted { release } else { DUE_NOW }
    }

    /// Acts on `exit`, once the agent's runner has been dropped. Gives `Continue` if the agent is to be loaded again.
    async fn leave(&mut self, exit: Box<Exit>, failures: u64) -> ControlFlow<()> {
        self.agent.status().phase = Phase::Between;
        if let Some(held) = self.held() {
            held.exempt();
        }
        let stuck = match *exit {
            Exit::Ended => return ControlFlow::Break(()),
            Exit::Release(how) => {
                self.release(how).await;
                self.depart(self.core.settings.is_clustered);
                return ControlFlow::Break(());
            }
            Exit::Fault(error) if error.may_pass() => {
                return self.retry_after_fault(error, failures).await;
            }
            Exit::Fault(error) => error.into(),
            Exit::Stuck(stuck) => stuck,
        };
        if self.agent.orders().killed.is_some() || self.stored.is_none() {
            self.finish(None, KILLED).await;
        } else {
            self.set_aside(stuck).await;
        }
        ControlFlow::Break(())
    }

    async fn retry_after_fault(&mut self, error: StoreError, failures: u64) -> ControlFlow<()> {
        let is_claimable = self.agent.profile.is_queued() && !self.core.is_manual();
        let is_elsewhere = matches!(error, StoreError::Lost(_) | StoreError::Held(_));
        if is_elsewhere && let Some(stored) = &mut self.stored {
            stored.held = None;
        }
        if !(is_elsewhere && is_claimable) {
            back_off(&error, failures).await;
            if retry_store(|| self.core.roster.live_as(self.agent.profile.name())).await.is_some() {
                return ControlFlow::Continue(());
            }
        }
        self.depart(true);
        ControlFlow::Break(())
    }

    /// Marks the agent as stuck. It stays as it is stored, until it is killed or tried again.
    async fn set_aside(&mut self, stuck: Stuck) {
        let (core, profile, error) =
            (self.core.clone(), self.agent.profile.clone(), stuck.error().to_string());
        self.emit(|| EventKind::AgentStuck { error: error.clone() });
        retry_store(|| core.note_unfit(profile.name())).await;
        retry_store(|| core.roster.change(profile.name(), |live| live.stuck = Some(stuck.clone())))
            .await;
        retry_store(|| core.wake_watchers(profile.name())).await;
        self.release(Release::SetAside(error)).await;
        // An order that has come meanwhile could not put it back in its queue.
        let live = retry_store(|| core.roster.live_as(profile.name())).await;
        if live.is_some_and(|live| live.stuck.is_none() || live.orders.killed.is_some()) {
            retry_store(|| core.enqueue(&profile)).await;
        }
        self.depart(true);
    }

    pub async fn release(&mut self, how: Release) {
        self.agent.status().phase = Phase::Leaving;
        if let Some(held) = self.stored.as_mut().and_then(|stored| stored.held.take()) {
            held.release(how).await;
        }
    }

    /// Takes the agent off this process's list. With `has_news`, whoever waits for the agent looks in the store again.
    pub fn depart(&self, has_news: bool) {
        self.core.dismiss(&self.agent);
        if has_news {
            self.agent.mailbox.news.tell_all();
        }
    }
}

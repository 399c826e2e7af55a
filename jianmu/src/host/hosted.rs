//! A runner as its host has it: with the type of its state erased, and open to looks between its ticks.

use std::any::Any;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::link::RunLink;
use crate::core::board::{Board, encode_state};
use crate::core::clock::Time;
use crate::core::encoding::json::Json;
use crate::core::failure::{Cause, Failure, Fatal, Reason};
use crate::core::future::Boxed;
use crate::core::hub::Hub;
use crate::core::lock;
use crate::core::state::State;
use crate::run::drive::{Activity, Advance, Drive};
use crate::run::outcome::{Outcome, RunError};
use crate::run::runner::Runner;
use crate::store::{Hold, Store, StoreError};

/// Stands for a run that will go on by itself.
const NOT_WAITING: u32 = u32::MAX;

/// Gives the result of a run that has succeeded.
type ResultOf<S> = fn(&S) -> serde_json::Result<Value>;

pub(crate) struct HostedRun {
    /// It is locked during a tick, and `None` while it is being attached.
    runner: Mutex<Option<Box<dyn AnyRunner>>>,
    link: RunLink,
    waiting_leaves: AtomicU32,
}

impl HostedRun {
    pub(super) fn new<S: State + Serialize + DeserializeOwned>(
        runner: Runner<S>,
        result: ResultOf<S>,
    ) -> Self {
        Self {
            link: RunLink::new(runner.shared().clone()),
            runner: Mutex::new(Some(Box::new(TypedRunner { runner, result }))),
            waiting_leaves: NOT_WAITING.into(),
        }
    }

    /// A run whose panics are failures, whose failed work can get another attempt, and whose state can be shown.
    pub fn supervised<S: State + Serialize + DeserializeOwned>(
        mut runner: Runner<S>,
        result: ResultOf<S>,
    ) -> Self {
        runner.supervise();
        runner.show_state(encode_state::<S>);
        Self::new(runner, result)
    }

    pub fn link(&self) -> &RunLink {
        &self.link
    }

    /// Gives the default if the runner is being attached, or has failed to be.
    #[allow(clippy::redundant_closure, reason = "the call shortens the lifetime of the `dyn`")]
    pub fn with<T: Default>(&self, work: impl FnOnce(&mut dyn AnyRunner) -> T) -> T {
        lock(&self.runner).as_deref_mut().map(|runner| work(runner)).unwrap_or_default()
    }

    /// Its state as JSON. Gives `None` during a tick, and while it is being attached.
    pub fn try_state(&self) -> Option<serde_json::Result<Json>> {
        let runner = match self.runner.try_lock() {
            Ok(runner) => runner,
            Err(TryLockError::Poisoned(runner)) => runner.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        runner.as_ref().map(|runner| runner.state())
    }

    /// Changes its state at the start of its next tick. Gives `false` if that is no `S`, or is out of reach.
    pub fn update<S: State>(&self, change: impl FnOnce(&mut S) + Send + 'static) -> bool {
        self.with(|runner| {
            let runner = runner.as_any().downcast_mut::<Runner<S>>();
            runner.map(|runner| runner.handle().update(change)).is_some()
        })
    }

    fn gone(&self) -> StoreError {
        StoreError::Lost(self.link.run_id().unwrap_or_default().to_owned())
    }

    pub(super) async fn attach(
        &self,
        store: Arc<dyn Store>,
        id: String,
        hold: Arc<dyn Hold>,
    ) -> Result<(), StoreError> {
        let runner = lock(&self.runner).take().ok_or_else(|| self.gone())?;
        let attached = runner.attach(store, id, hold).await?;
        *lock(&self.runner) = Some(attached);
        Ok(())
    }

    /// Commits what has changed, with no tick.
    pub(super) async fn commit(&self) -> Result<(), StoreError> {
        self.with(|runner| Some(runner.commit())).ok_or_else(|| self.gone())?.await
    }

    /// Begins what one call of [`Runner::run`] would be, except that it goes on while requests are open.
    pub fn begin_drive(&self) -> Result<Drive, StoreError> {
        self.waiting_leaves.store(NOT_WAITING, Ordering::Relaxed);
        let mut drive =
            self.with(|runner| Some(runner.begin_drive())).ok_or_else(|| self.gone())?;
        drive.suspends = false;
        Ok(drive)
    }

    /// Ticks it until it ends, or until `after_advance` breaks off. That is given the nap that the run asks for, and
    /// may shorten it.
    pub async fn drive<B>(
        &self,
        drive: &mut Drive,
        mut after_advance: impl FnMut(
            &mut dyn AnyRunner,
            &Drive,
            Option<Duration>,
        ) -> ControlFlow<B, Option<Duration>>,
    ) -> Result<ControlFlow<B, Outcome>, RunError> {
        loop {
            let nap = {
                let mut runner = lock(&self.runner);
                let runner = runner.as_deref_mut().ok_or_else(|| self.gone())?;
                let advance = runner.drive_once(drive);
                let waiting = runner.waiting_leaves(drive).unwrap_or(NOT_WAITING);
                self.waiting_leaves.store(waiting, Ordering::Relaxed);
                match advance? {
                    Advance::Over(outcome) => return Ok(ControlFlow::Continue(outcome)),
                    Advance::Rest(nap) => match after_advance(runner, drive, nap) {
                        ControlFlow::Continue(nap) => nap,
                        ControlFlow::Break(stop) => return Ok(ControlFlow::Break(stop)),
                    },
                }
            };
            drive.rest(nap).await;
        }
    }

    /// How many of its leaves wait on a waker, unless the run will go on by itself.
    pub fn waiting_leaves(&self) -> Option<u32> {
        let count = self.waiting_leaves.load(Ordering::Relaxed);
        (count != NOT_WAITING && !self.link.shared().wake_flag.is_raised()).then_some(count)
    }
}

/// The methods of [`Runner`] that a host needs.
pub(crate) trait AnyRunner: Send {
    fn as_any(&mut self) -> &mut dyn Any;
    fn attach(
        self: Box<Self>,
        store: Arc<dyn Store>,
        id: String,
        hold: Arc<dyn Hold>,
    ) -> Boxed<'static, Result<Box<dyn AnyRunner>, StoreError>>;
    fn commit(&mut self) -> Boxed<'static, Result<(), StoreError>>;
    fn forward_events(&mut self, hub: Arc<Hub>, agent: Arc<str>);

    fn board(&mut self) -> Arc<Board>;

    fn begin_drive(&mut self) -> Drive;
    fn drive_once(&mut self, drive: &mut Drive) -> Result<Advance, RunError>;
    fn activity(&self, drive: &Drive) -> Activity;
    fn waiting_leaves(&self, drive: &Drive) -> Option<u32>;
    fn note_waiting(&mut self, drive: &Drive) -> bool;
    fn next_timer(&mut self) -> Option<Duration>;
    fn time(&self) -> Time;
    /// How many commits it has begun since it was attached.
    fn commits(&self) -> u64;
    /// The number of its latest step.
    fn step(&self) -> u64;
    /// Makes its next tick store a step, even if nothing has changed.
    fn force_step(&mut self);

    fn cancel(&mut self);
    fn set_paused(&mut self, is_paused: bool);
    fn is_paused(&self) -> bool;
    fn restart(&mut self);
    /// Says whether the tree can be halted now. If not, its shields and sagas begin to end.
    fn wind_down(&mut self) -> bool;
    fn begin_attempt(&mut self);
    /// A fatal failure of its root.
    fn failure(&self, message: String) -> Failure;

    /// How long ago it finished, by its own clock.
    fn finished_for(&self) -> Option<Duration>;
    fn state(&self) -> serde_json::Result<Json>;
    fn result(&self) -> serde_json::Result<Value>;
}

struct TypedRunner<S: 'static> {
    runner: Runner<S>,
    result: ResultOf<S>,
}

impl<S: State + Serialize + DeserializeOwned> AnyRunner for TypedRunner<S> {
    fn as_any(&mut self) -> &mut dyn Any {
        &mut self.runner
    }

    fn attach(
        self: Box<Self>,
        store: Arc<dyn Store>,
        id: String,
        hold: Arc<dyn Hold>,
    ) -> Boxed<'static, Result<Box<dyn AnyRunner>, StoreError>> {
        Box::pin(async move {
            let runner = self.runner.attach_held(store, id, hold).await?;
            Ok(Box::new(Self { runner, result: self.result }) as Box<dyn AnyRunner>)
        })
    }

    fn commit(&mut self) -> Boxed<'static, Result<(), StoreError>> {
        Box::pin(self.runner.commit_now())
    }

    fn forward_events(&mut self, hub: Arc<Hub>, agent: Arc<str>) {
        self.runner.forward_events(hub, agent);
    }

    fn board(&mut self) -> Arc<Board> {
        self.runner.board(None)
    }

    fn begin_drive(&mut self) -> Drive {
        self.runner.begin_drive()
    }

    fn drive_once(&mut self, drive: &mut Drive) -> Result<Advance, RunError> {
        self.runner.open_board();
        self.runner.drive_once(drive)
    }

    fn activity(&self, drive: &Drive) -> Activity {
        self.runner.activity(drive)
    }

    fn waiting_leaves(&self, drive: &Drive) -> Option<u32> {
        self.runner.waiting_leaves(drive)
    }

    fn note_waiting(&mut self, drive: &Drive) -> bool {
        self.runner.note_waiting(drive)
    }

    fn next_timer(&mut self) -> Option<Duration> {
        self.runner.next_timer()
    }

    fn time(&self) -> Time {
        self.runner.time().clone()
    }

    fn commits(&self) -> u64 {
        self.runner.attachment().map_or(0, |attachment| attachment.step - attachment.loaded_step)
    }

    fn step(&self) -> u64 {
        self.runner.attachment().map_or(0, |attachment| attachment.step)
    }

    fn force_step(&mut self) {
        let shared = self.runner.shared();
        shared.journal.set_note("/alive".to_owned(), &self.step());
        shared.journal.flush(false);
        shared.waker.wake_by_ref();
    }

    fn cancel(&mut self) {
        self.runner.handle().cancel();
    }

    fn set_paused(&mut self, is_paused: bool) {
        if is_paused {
            self.runner.handle().pause();
        } else {
            self.runner.handle().resume();
        }
    }

    fn is_paused(&self) -> bool {
        self.runner.is_paused()
    }

    fn restart(&mut self) {
        self.runner.restart();
    }

    fn wind_down(&mut self) -> bool {
        self.runner.wind_down()
    }

    fn begin_attempt(&mut self) {
        self.runner.begin_attempt();
    }

    fn failure(&self, message: String) -> Failure {
        let cause = Cause { reason: Reason::error(Fatal::new(message)), ..Cause::default() };
        cause.to_failure(self.runner.description())
    }

    fn finished_for(&self) -> Option<Duration> {
        let attachment = self.runner.attachment().filter(|attachment| attachment.has_finished())?;
        Some(super::retention::age(attachment.finished_at, self.runner.time().wall()))
    }

    fn state(&self) -> serde_json::Result<Json> {
        Json::of(self.runner.state())
    }

    fn result(&self) -> serde_json::Result<Value> {
        (self.result)(self.runner.state())
    }
}

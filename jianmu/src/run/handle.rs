//! Steering a run from outside.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::sending::{deliver, reply_in};
use crate::core::event::EventKind;
use crate::core::request::{Answer, AnswerError, Request};
use crate::core::signal::{InboxEntry, SentSignal, Signal, SignalError};
use crate::core::store_error::StoreError;
use crate::core::{lock, unique};
use crate::journal::shared::Shared;

type Update<S> = Box<dyn FnOnce(&mut S) + Send>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pace {
    #[default]
    Free,
    Paused,
    /// Free until a tick has moved the run on.
    Stepping,
}

/// What handles have asked for since the last tick.
pub(crate) struct Orders<S> {
    pub updates: Vec<Update<S>>,
    pub cancel: bool,
    pace: Pace,
    /// While the run is paused, the time on its clock up to which that has been counted.
    paused_at: Option<Duration>,
}

impl<S> Default for Orders<S> {
    fn default() -> Self {
        Self { updates: Vec::new(), cancel: false, pace: Pace::Free, paused_at: None }
    }
}

pub(crate) struct Controls<S> {
    /// Spares a tick the lock.
    has_orders: AtomicBool,
    orders: Mutex<Orders<S>>,
    shared: Arc<Shared>,
    /// The names of the signals that the run takes.
    signals: Vec<&'static str>,
}

impl<S> Controls<S> {
    pub fn new(shared: Arc<Shared>, signals: Vec<&'static str>) -> Arc<Self> {
        Arc::new(Self {
            has_orders: AtomicBool::new(false),
            orders: Mutex::default(),
            shared,
            signals,
        })
    }

    pub fn handle(self: &Arc<Self>) -> Handle<S> {
        Handle(Arc::downgrade(self))
    }

    #[inline]
    pub fn has_orders(&self) -> bool {
        self.has_orders.load(Ordering::Acquire)
    }

    /// The pace stays.
    pub fn take(&self) -> Orders<S> {
        let mut orders = lock(&self.orders);
        let pace = orders.pace;
        self.shared.is_cancel_pending.store(false, Ordering::Release);
        self.has_orders.store(pace != Pace::Free, Ordering::Release);
        std::mem::replace(&mut orders, Orders { pace, ..Orders::default() })
    }

    pub fn is_paused(&self) -> bool {
        self.has_orders() && lock(&self.orders).pace == Pace::Paused
    }

    /// Counts the time since the last tick as paused, if it was. `is_paused` says whether the time to come is.
    pub fn count_pause(&self, is_paused: bool, now: impl FnOnce() -> Duration) {
        let mut orders = lock(&self.orders);
        if !is_paused && orders.paused_at.is_none() {
            return;
        }
        let now = now();
        if let Some(since) = std::mem::replace(&mut orders.paused_at, is_paused.then_some(now)) {
            self.shared.add_paused_time(now.saturating_sub(since));
        }
        self.has_orders.store(true, Ordering::Release);
        self.shared.journal.clear_expiries();
    }

    fn post(&self, wake: bool, write: impl FnOnce(&mut Orders<S>)) {
        {
            let mut orders = lock(&self.orders);
            write(&mut orders);
            self.has_orders.store(true, Ordering::Release);
        }
        if wake {
            self.shared.waker.wake_by_ref();
        }
    }

    pub fn cancel(&self) {
        self.post(true, |orders| {
            orders.cancel = true;
            orders.pace = Pace::Free;
            self.shared.is_cancel_pending.store(true, Ordering::Release);
        });
    }

    pub(super) fn set_pace(&self, pace: Pace) {
        self.post(true, |orders| orders.pace = if orders.cancel { Pace::Free } else { pace });
    }

    /// Gives `false` if `key` has been used before.
    async fn send(&self, signal: SentSignal, key: Option<&str>) -> Result<bool, StoreError> {
        let run = self.shared.journal.run_id().unwrap_or_default();
        SignalError::check_received(run, &signal.name, &self.signals)?;
        if let Some((store, run)) = self.shared.home() {
            let is_restarted = self.shared.is_restarted.load(Ordering::Acquire);
            return deliver(&**store, run, &InboxEntry::Signal(signal), key, is_restarted).await;
        }
        let is_new = self.shared.add_signal(signal, key)?;
        self.post(is_new, |_| {});
        Ok(is_new)
    }

    /// Drops a cancel that came too late for the run that it was meant for.
    pub fn drop_cancel(&self) {
        let mut orders = lock(&self.orders);
        orders.cancel = false;
        self.shared.is_cancel_pending.store(false, Ordering::Release);
    }

    /// Pauses a run that was taking a step, and says whether it was.
    pub fn end_step(&self) -> bool {
        let pace = &mut lock(&self.orders).pace;
        (*pace == Pace::Stepping).then(|| *pace = Pace::Paused).is_some()
    }
}

/// Sends to a run, or changes, pauses or cancels it, from any thread or task. Get one from
/// [`Runner::handle`](crate::Runner::handle).
///
/// What it asks for happens at the start of the runner's next tick, in order. Once the runner is
/// dropped, it does nothing.
pub struct Handle<S>(Weak<Controls<S>>);

impl<S> Handle<S> {
    /// Changes the state and wakes the runner, so that guards see the change.
    pub fn update(&self, change: impl FnOnce(&mut S) + Send + 'static) {
        self.post(true, |orders| orders.updates.push(Box::new(change)));
    }

    /// Changes the state at the next tick, without causing one.
    pub fn update_silently(&self, change: impl FnOnce(&mut S) + Send + 'static) {
        self.post(false, |orders| orders.updates.push(Box::new(change)));
    }

    /// Halts the tree, and ends the run as cancelled, even before its first tick. It does nothing to a run
    /// that has finished, nor to the one after that.
    pub fn cancel(&self) {
        self.0.upgrade().inspect(|controls| controls.cancel());
    }

    /// Stops the run between two ticks, until [`resume`](Self::resume), [`step`](Self::step) or
    /// [`cancel`](Self::cancel). Nothing is halted or polled, and updates wait. A `timeout` stands still, and
    /// other timers run on.
    pub fn pause(&self) {
        self.set_pace(Pace::Paused);
    }

    /// Lets a paused run carry on.
    pub fn resume(&self) {
        self.set_pace(Pace::Free);
    }

    /// Lets the run go on to the end of the next tick in which a node starts, ends or writes, and pauses it.
    pub fn step(&self) {
        self.set_pace(Pace::Stepping);
    }

    fn set_pace(&self, pace: Pace) {
        self.0.upgrade().inspect(|controls| controls.set_pace(pace));
    }

    /// Puts a signal in the run's inbox, where it waits for a `receive`, or sets its key at the next tick. With a
    /// store, the signal is stored when this returns. With none, this needs no runtime, and is ready at once.
    ///
    /// # Errors
    ///
    /// [`StoreError::Signal`], if the tree never receives the signal, the signal is too large, the inbox is
    /// full, or the run has ended or been dropped. Nothing is stored then.
    pub async fn send(&self, signal: impl Signal) -> Result<(), StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.controls()?.send(signal, None).await.map(drop)
    }

    /// As [`send`](Self::send), but drops the signal and gives `false` if one has been sent with this key before.
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn send_once(&self, key: &str, signal: impl Signal) -> Result<bool, StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.controls()?.send(signal, Some(key)).await
    }

    /// Sends a signal, and waits for the tree's [`reply`](fn@crate::nodes::reply) to it.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send); [`SignalError::NoReply`], if the run ends first; or [`SignalError::Dropped`].
    pub async fn request<T: Signal>(&self, signal: T) -> Result<T::Reply, StoreError> {
        let (request, controls) = (unique(), self.controls()?);
        let signal = SentSignal { request: Some(request), ..SentSignal::of(&signal)? };
        let mut events = controls.shared.events.subscribe();
        let run = controls.shared.journal.run_id().unwrap_or_default().to_owned();
        controls.send(signal, None).await?;
        // The events end only once the run's shared parts are dropped.
        drop(controls);
        while let Some(event) = events.recv().await {
            match (reply_in::<T>(&event, request), event.kind()) {
                (Some(reply), _) => return reply,
                (None, EventKind::RunFinished { .. }) => break,
                (None, EventKind::Missed { .. }) => {
                    return Err(StoreError::Value(
                        "the reply may be among events that were missed".into(),
                    ));
                }
                (None, _) => {}
            }
        }
        Err(SignalError::NoReply(run).into())
    }

    fn controls(&self) -> Result<Arc<Controls<S>>, SignalError> {
        self.0.upgrade().ok_or_else(|| SignalError::Ended(String::new()))
    }

    /// The requests that wait for an answer, even while other branches are still at work.
    pub fn requests(&self) -> Vec<Request> {
        self.0.upgrade().map(|controls| controls.shared.journal.open_requests()).unwrap_or_default()
    }

    /// As [`Runner::resolve`](crate::Runner::resolve), at once, and while the runner is running.
    ///
    /// # Errors
    ///
    /// The same. Once the runner is dropped, no request is open here.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), StoreError> {
        let shared = self.0.upgrade().map(|controls| controls.shared.clone());
        shared
            .ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?
            .resolve(request, answer)
            .await
    }

    fn post(&self, wake: bool, write: impl FnOnce(&mut Orders<S>)) {
        self.0.upgrade().inspect(|controls| controls.post(wake, write));
    }
}

impl<S> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

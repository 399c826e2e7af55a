//! Steering a run from outside.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::core::lock;
use crate::core::request::{Answer, AnswerError, Request};
use crate::core::store_error::StoreError;
use crate::journal::shared::Shared;

type Update<S> = Box<dyn FnOnce(&mut S) + Send>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Pace {
    #[default]
    Free,
    Paused,
    /// Free until a tick has moved the run on.
    Stepping,
}

/// What handles have asked for since the last tick.
pub(crate) struct Mail<S> {
    pub updates: Vec<Update<S>>,
    pub cancel: bool,
    pace: Pace,
    /// While the run is paused, the time on its clock up to which that has been counted.
    paused_at: Option<Duration>,
}

impl<S> Default for Mail<S> {
    fn default() -> Self {
        Self { updates: Vec::new(), cancel: false, pace: Pace::Free, paused_at: None }
    }
}

pub(crate) struct Mailbox<S> {
    /// Spares a tick the lock.
    has_mail: AtomicBool,
    mail: Mutex<Mail<S>>,
    shared: Arc<Shared>,
}

impl<S> Mailbox<S> {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { has_mail: AtomicBool::new(false), mail: Mutex::default(), shared })
    }

    pub fn handle(self: &Arc<Self>) -> Handle<S> {
        Handle(Arc::downgrade(self))
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    /// The pace stays.
    pub fn take(&self) -> Mail<S> {
        let mut mail = lock(&self.mail);
        let pace = mail.pace;
        self.has_mail.store(pace != Pace::Free, Ordering::Release);
        std::mem::replace(&mut mail, Mail { pace, ..Mail::default() })
    }

    pub fn is_paused(&self) -> bool {
        self.has_mail() && lock(&self.mail).pace == Pace::Paused
    }

    /// Counts the time since the last tick as paused, if it was. `is_paused` says whether the time to come is.
    pub fn count_pause(&self, is_paused: bool, now: impl FnOnce() -> Duration) {
        let mut mail = lock(&self.mail);
        if !is_paused && mail.paused_at.is_none() {
            return;
        }
        let now = now();
        if let Some(since) = std::mem::replace(&mut mail.paused_at, is_paused.then_some(now)) {
            self.shared.add_paused_time(now.saturating_sub(since));
        }
        self.has_mail.store(true, Ordering::Release);
        self.shared.journal.clear_expiries();
    }

    /// Drops a cancel that came too late for the run that it was meant for.
    pub fn drop_cancel(&self) {
        lock(&self.mail).cancel = false;
    }

    /// Pauses a run that was taking a step, and says whether it was.
    pub fn end_step(&self) -> bool {
        let pace = &mut lock(&self.mail).pace;
        (*pace == Pace::Stepping).then(|| *pace = Pace::Paused).is_some()
    }
}

/// Changes, pauses or cancels a run from any thread or task. Get one from
/// [`Runner::handle`](crate::Runner::handle).
///
/// What it asks for happens at the start of the runner's next tick, in order. Once the runner is
/// dropped, it does nothing.
pub struct Handle<S>(Weak<Mailbox<S>>);

impl<S> Handle<S> {
    /// Changes the state and wakes the runner, so that guards see the change.
    pub fn update(&self, change: impl FnOnce(&mut S) + Send + 'static) {
        self.post(true, |mail| mail.updates.push(Box::new(change)));
    }

    /// Changes the state at the next tick, without causing one.
    pub fn update_silently(&self, change: impl FnOnce(&mut S) + Send + 'static) {
        self.post(false, |mail| mail.updates.push(Box::new(change)));
    }

    /// Halts the tree, and ends the run as cancelled, even before its first tick. It does nothing to a run
    /// that has finished, nor to the one after that.
    pub fn cancel(&self) {
        self.post(true, |mail| (mail.cancel, mail.pace) = (true, Pace::Free));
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
        self.post(true, |mail| mail.pace = if mail.cancel { Pace::Free } else { pace });
    }

    /// The requests that wait for an answer, even while other branches are still at work.
    pub fn requests(&self) -> Vec<Request> {
        self.0.upgrade().map(|mailbox| mailbox.shared.journal.open_requests()).unwrap_or_default()
    }

    /// As [`Runner::resolve`](crate::Runner::resolve), at once, and while the runner is running.
    ///
    /// # Errors
    ///
    /// The same. Once the runner is dropped, no request is open here.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), StoreError> {
        let shared = self.0.upgrade().map(|mailbox| mailbox.shared.clone());
        shared
            .ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?
            .resolve(request, answer)
            .await
    }

    fn post(&self, wake: bool, write: impl FnOnce(&mut Mail<S>)) {
        let Some(mailbox) = self.0.upgrade() else { return };
        {
            let mut mail = lock(&mailbox.mail);
            write(&mut mail);
            mailbox.has_mail.store(true, Ordering::Release);
        }
        if wake {
            mailbox.shared.waker.wake_by_ref();
        }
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

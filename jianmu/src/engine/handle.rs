//! Steering a run from outside.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::durable::store::StoreError;
use super::journal::request::{Answer, AnswerError, Request};
use super::lock;
use super::shared::Shared;

type Update<S> = Box<dyn FnOnce(&mut S) + Send>;

/// What handles have asked for since the last tick.
pub(crate) struct Mail<S> {
    pub updates: Vec<Update<S>>,
    pub cancel: bool,
}

impl<S> Default for Mail<S> {
    fn default() -> Self {
        Self { updates: Vec::new(), cancel: false }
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

    pub fn take(&self) -> Mail<S> {
        let mut mail = lock(&self.mail);
        self.has_mail.store(false, Ordering::Release);
        std::mem::take(&mut mail)
    }
}

/// Changes or cancels a run from any thread or task. Get one from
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

    /// Halts the tree, and ends the run as cancelled. With no run under way, it cancels the next.
    pub fn cancel(&self) {
        self.post(true, |mail| mail.cancel = true);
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
            .journal
            .resolve_durably(request, answer)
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

//! Reaching a stored run from any process.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::follow::{ProgressWatch, StoredEvents};
use super::worker::Trees;
use crate::core::request::{Answer, Request};
use crate::core::signal::{InboxEntry, SentSignal, Signal, SignalError};
use crate::core::unique;
use crate::run::archive::{stored_end, stored_state};
use crate::run::outcome::Outcome;
use crate::run::sending::{deliver, reply_in};
use crate::store::{RunInfo, Store, StoreError};

/// A handle to a stored run, with which to signal, answer, cancel, read or wait for it. It works in any process, whether
/// or not a worker is running the run. Get one from [`Worker::handle`](crate::Worker::handle) or [`RunHandle::new`].
///
/// A signal or an order is stored by the time that the call returns. The run acts on them in the order of sending.
///
/// ```
/// use jianmu::nodes::receive;
/// use jianmu::prelude::*;
/// use jianmu::{Worker, store::Memory};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Signal, Serialize, Deserialize)]
/// struct Packed { label: String }
///
/// #[derive(State, Default, Serialize, Deserialize)]
/// struct Order { packed: Option<Packed> }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
/// let worker = Worker::new(Memory::new())
///     .tree("order", || Runner::new(tree! { <Order> receive() -> packed }, Order::default()));
/// worker.submit("order", "o-17", Order::default()).await?;
///
/// let run = worker.handle("o-17");
/// run.send(Packed { label: "A-7".into() }).await?;
/// assert!(matches!(worker.run(run.join()).await?, Outcome::Succeeded));
/// assert_eq!(run.state::<Order>().await?.packed.unwrap().label, "A-7");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RunHandle {
    store: Arc<dyn Store>,
    id: String,
    /// This process's trees, which may receive signals that the run's last owner did not know.
    trees: Trees,
}

impl RunHandle {
    /// The run `id` of `store`, for a process that has no [`Worker`](crate::Worker). The run need not exist yet.
    pub fn new(store: impl Store, id: impl Into<String>) -> Self {
        Self::with_trees(Arc::new(store), id.into(), Trees::default())
    }

    pub(super) fn with_trees(store: Arc<dyn Store>, id: String, trees: Trees) -> Self {
        Self { store, id, trees }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Where the run stands.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn info(&self) -> Result<RunInfo, StoreError> {
        self.store.run(&self.id).await?.ok_or_else(|| StoreError::no_such_run(&self.id))
    }

    /// Puts a signal in the run's inbox, where it waits for a `receive`, or sets its key.
    ///
    /// # Errors
    ///
    /// [`StoreError::Signal`], if there is no such run, it has ended, its tree never receives the signal, the
    /// signal is too large, or the inbox is full. Nothing is stored then. After any other error the signal may
    /// have been stored; [`send_once`](Self::send_once) makes it safe to try again.
    pub async fn send(&self, signal: impl Signal) -> Result<(), StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.check_received(&signal).await?;
        self.deliver(signal, None).await.map(drop)
    }

    /// As [`send`](Self::send), but drops the signal and gives `false` if the run has had one with this key, even
    /// if the run has ended since. Give it a webhook's event id, for example.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub async fn send_once(&self, key: &str, signal: impl Signal) -> Result<bool, StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.check_received(&signal).await?;
        self.deliver(signal, Some(key)).await
    }

    /// As [`send`](Self::send), or [`send_once`](Self::send_once) if there is a `key`, for a sender that does not have the
    /// signal's type. The run passes over a value that does not fit.
    pub(crate) async fn send_json(
        &self,
        name: &str,
        value: &serde_json::Value,
        key: Option<&str>,
    ) -> Result<bool, StoreError> {
        let signal = SentSignal::of_json(name, value)?;
        self.check_received(&signal).await?;
        self.deliver(signal, key).await
    }

    /// Lets a run that has been set aside be claimed again. Gives `false`, and does nothing, if it is not set aside.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn retry(&self) -> Result<bool, StoreError> {
        let RunInfo { set_aside: Some(_), queue: Some(queue), .. } = self.info().await? else {
            return Ok(false);
        };
        self.store.enqueue(&self.id, &queue).await.map(|()| true)
    }

    /// Sends a signal, and waits for the tree's [`reply`](fn@crate::nodes::reply) to it.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send); [`SignalError::NoReply`], if the run ends first; or [`SignalError::Dropped`].
    pub async fn request<T: Signal>(&self, signal: T) -> Result<T::Reply, StoreError> {
        let request = unique();
        let signal = SentSignal { request: Some(request), ..SentSignal::of(&signal)? };
        let mut events = self.events(self.check_received(&signal).await?.last_event);
        self.deliver(signal, None).await?;
        while let Some(event) = events.recv().await? {
            if let Some(reply) = reply_in::<T>(&event, request) {
                return reply;
            }
        }
        Err(SignalError::NoReply(self.id.clone()).into())
    }

    pub(crate) async fn check_received(&self, signal: &SentSignal) -> Result<RunInfo, StoreError> {
        let run = self
            .store
            .run(&self.id)
            .await?
            .ok_or_else(|| SignalError::NoSuchRun(self.id.clone()))?;
        match run.queue.as_ref().and_then(|queue| self.trees.get(queue)) {
            Some(tree) if tree.signals().contains(&signal.name.as_str()) => {
                SignalError::check_received(&self.id, &signal.name, tree.signals())?;
            }
            _ => SignalError::check_received(&self.id, &signal.name, &run.signals)?,
        }
        Ok(run)
    }

    pub(crate) async fn deliver(
        &self,
        signal: SentSignal,
        key: Option<&str>,
    ) -> Result<bool, StoreError> {
        deliver(&*self.store, &self.id, &InboxEntry::Signal(signal), key, false).await
    }

    async fn order(&self, order: InboxEntry) -> Result<(), StoreError> {
        match deliver(&*self.store, &self.id, &order, None, false).await {
            Ok(_) | Err(StoreError::Signal(SignalError::Ended(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Tells the run to halt and end as cancelled. This returns once the order is stored; [`join`](Self::join) waits for
    /// the end. It does nothing to a run that has finished.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn cancel(&self) -> Result<(), StoreError> {
        self.order(InboxEntry::Cancel).await
    }

    /// Tells the run to stop between two ticks, until [`resume`](Self::resume) or [`cancel`](Self::cancel). The pause
    /// outlasts the run's owner. A `timeout` stands still meanwhile, and signals wait.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn pause(&self) -> Result<(), StoreError> {
        self.order(InboxEntry::Pause).await
    }

    /// Lets a paused run carry on.
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails.
    pub async fn resume(&self) -> Result<(), StoreError> {
        self.order(InboxEntry::Resume).await
    }

    /// The requests that wait for an answer, oldest first.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn requests(&self) -> Result<Vec<Request>, StoreError> {
        self.store.requests(&self.id).await
    }

    /// Answers a request.
    ///
    /// # Errors
    ///
    /// As [`Runner::resolve`](crate::Runner::resolve). [`StoreError::Stuck`], once the answer is stored, if the run has
    /// been set aside, or if the handle is a worker's, whose tree does not fit the run.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), StoreError> {
        self.store.resolve(&self.id, request, answer).await?;
        // No worker has looked at a parked run since the deploy.
        match self.refusal_here().await {
            Some(reason) => Err(StoreError::Stuck { run: self.id.clone(), reason }),
            None => Ok(()),
        }
    }

    /// Why this process's tree cannot take up the run, if that is known.
    async fn refusal_here(&self) -> Option<String> {
        self.trees.first_key_value()?;
        let run = self.info().await.ok().filter(|run| !run.status.has_finished())?;
        let tree = self.trees.get(run.queue.as_ref()?)?;
        super::stuck::refusal(&*self.store, &self.id, &**tree).await.ok()?
    }

    /// The run's state as it was last stored. `S` may be any type that can read it, such as one with fewer keys.
    ///
    /// # Errors
    ///
    /// If there is no such run, its state is no `S`, or the store fails.
    pub async fn state<S: DeserializeOwned>(&self) -> Result<S, StoreError> {
        stored_state(&*self.store, &self.id).await
    }

    /// Waits until the run has finished. It never gives [`Outcome::Suspended`].
    ///
    /// # Errors
    ///
    /// If there is no such run, or the store fails; or [`StoreError::SetAside`], if no worker will run it.
    pub async fn join(&self) -> Result<Outcome, StoreError> {
        loop {
            let run = ProgressWatch::new(self.store.clone(), self.id.clone()).until_over().await?;
            if let Some(reason) = run.set_aside.filter(|_| !run.status.has_finished()) {
                return Err(StoreError::SetAside { run: run.id, reason });
            }
            // It may have been restarted in between.
            if let Some(outcome) = stored_end(&*self.store, &self.id).await?.0 {
                return Ok(outcome);
            }
        }
    }

    /// A reader of the run's events whose numbers are above `after`. Give 0 for all of them.
    ///
    /// A [`Worker`](crate::Worker)'s runs store their events; others do after
    /// [`Runner::store_events`](crate::Runner::store_events).
    pub fn events(&self, after: u64) -> StoredEvents {
        StoredEvents::new(self.store.clone(), self.id.clone(), after)
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle").field("id", &self.id).finish_non_exhaustive()
    }
}

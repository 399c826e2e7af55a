//! How a worker starts a run, or starts a finished run again. It only writes to the store: any worker may run the run.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{DUE_NOW, EncodedState, Worker, encode_state};
use crate::core::signal::{SentSignal, Signal, SignalError};
use crate::core::state::State;
use crate::run::attach::check_id;
use crate::run::runner::Runner;
use crate::store::{Hold, StoreError};

/// How long a change to a run waits for another process to release the run. It is longer than the lease of a process
/// that has died.
const HOLD_PATIENCE: Duration = Duration::from_secs(10);
const HOLD_INTERVAL: Duration = Duration::from_millis(10);

impl Worker {
    /// Stores a new run of `tree`, for any worker to claim. Gives `false` if a run of this id exists, which then
    /// keeps its own state; so after an error, submit again.
    ///
    /// # Errors
    ///
    /// If there is no such tree, `state` is not its state, or the store fails.
    pub async fn submit(
        &self,
        tree: &str,
        id: &str,
        state: impl Serialize,
    ) -> Result<bool, StoreError> {
        self.submit_encoded(tree, id, Some(&encode_state(&state))).await
    }

    /// Like `submit`. With no `state`, the run starts with the state of the tree's runner.
    pub(crate) async fn submit_encoded(
        &self,
        tree: &str,
        id: &str,
        state: Option<&EncodedState>,
    ) -> Result<bool, StoreError> {
        let (queue, tree) = self.find(tree)?;
        check_id(id)?;
        let is_there = || async { Ok(self.store.run(id).await?.is_some()) };
        let hold = self.hold_unless(id, is_there).await?;
        // Another process may have submitted it just before.
        let existing = self.store.run(id).await?;
        if let (Some(hold), None) = (&hold, &existing) {
            let state = state.cloned().transpose()?;
            let run = tree.runner(state.as_deref(), &self.clock)?;
            run.attach(self.store.clone(), id.to_owned(), hold.clone()).await?;
        }
        if existing.as_ref().is_none_or(|run| !run.is_over() && run.queue.is_none()) {
            self.store.enqueue(id, queue).await?;
        }
        if let Some(hold) = hold {
            hold.release(DUE_NOW).await?;
        }
        Ok(existing.is_none())
    }

    /// Sends `signal` to the run `id`, which it first [submits](Self::submit) if there is none. Gives whether it
    /// has submitted the run. Any number of processes may call it at once.
    ///
    /// # Errors
    ///
    /// As `submit` and [`RunHandle::send`](crate::RunHandle::send). No run is made for a signal that is refused.
    pub async fn start_or_send(
        &self,
        tree: &str,
        id: &str,
        state: impl Serialize,
        signal: impl Signal,
    ) -> Result<bool, StoreError> {
        let signal = SentSignal::of(&signal)?;
        self.check_received(tree, id, &signal)?;
        let is_new = self.submit(tree, id, state).await?;
        let run = self.handle(id);
        run.check_received(&signal).await?;
        run.deliver(signal, None).await?;
        Ok(is_new)
    }

    /// Refuses a signal that a new run of `tree` would never receive.
    pub(crate) fn check_received(
        &self,
        tree: &str,
        id: &str,
        signal: &SentSignal,
    ) -> Result<(), StoreError> {
        Ok(SignalError::check_received(id, &signal.name, self.find(tree)?.1.signals())?)
    }

    /// Starts a finished run of `tree` afresh, with its state kept and passed through `change`. Gives `false`, and
    /// changes nothing, if the run has not finished.
    ///
    /// # Errors
    ///
    /// If there is no such tree or run, `S` is not the tree's state, or the store fails.
    pub async fn restart<S: State>(
        &self,
        tree: &str,
        id: &str,
        change: impl FnOnce(&mut S),
    ) -> Result<bool, StoreError> {
        let (queue, registered) = self.find(tree)?;
        let is_running =
            || async { Ok::<_, StoreError>(!self.handle(id).info().await?.status.has_finished()) };
        let Some(hold) = self.hold_unless(id, is_running).await? else { return Ok(false) };
        let run = registered.runner(None, &self.clock)?;
        let restarted = async {
            if is_running().await? {
                return Ok(false);
            }
            run.attach(self.store.clone(), id.to_owned(), hold.clone()).await?;
            let is_changed = run.with(|runner| {
                runner.restart();
                runner
                    .as_any()
                    .downcast_mut::<Runner<S>>()
                    .map(|it| change(it.state_mut()))
                    .is_some()
            });
            if !is_changed {
                let name = std::any::type_name::<S>();
                return Err(StoreError::Value(format!(
                    "`{name}` is not the state of the tree `{tree}`"
                )));
            }
            // The run is made due before it is stored as running. In the other order, a crash could leave a running run
            // that no worker ever claims.
            self.store.enqueue(id, queue).await?;
            self.store.wake(id, false).await?;
            run.commit().await.map(|()| true)
        };
        let restarted = restarted.await;
        hold.release(DUE_NOW).await?;
        restarted
    }

    /// Waits for the hold on a run. Gives `None` as soon as `is_needless` says that the hold is no longer needed.
    async fn hold_unless<F: Future<Output = Result<bool, StoreError>>>(
        &self,
        id: &str,
        is_needless: impl Fn() -> F,
    ) -> Result<Option<Arc<dyn Hold>>, StoreError> {
        let deadline = Instant::now() + HOLD_PATIENCE;
        while !is_needless().await? {
            match self.store.hold(id).await {
                Err(StoreError::Held(_)) if Instant::now() < deadline => sleep(HOLD_INTERVAL).await,
                other => return other.map(|hold| Some(hold.into())),
            }
        }
        Ok(None)
    }
}

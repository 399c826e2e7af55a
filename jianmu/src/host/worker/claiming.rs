//! A worker's main loop: it claims due runs from the store, runs each until it ends or waits, and gives it back.

use std::pin::pin;

use tokio::task::JoinSet;

use super::{DUE_NOW, Worker};
use crate::core::future::first;
use crate::host::claims::{Host, PAUSE};
use crate::host::held::{HeldRun, Stop};
use crate::host::retention::age;
use crate::host::stuck::StuckRuns;
use crate::run::archive::stored_end;
use crate::run::outcome::RunError;
use crate::run::pages::delete_run;
use crate::store::Release;

impl Worker {
    /// Claims and runs runs until `shutdown` is ready, and gives what that gives. The worker then lets
    /// the effects that are under way finish, begins no more, and gives its runs back to the store. While the store
    /// cannot be reached, the worker waits for it.
    pub async fn run<T>(&self, shutdown: impl Future<Output = T>) -> T {
        let host = Host::new(self.store.clone(), self.limits);
        let queues = Vec::from_iter(self.trees.keys().cloned());
        let mut serving = pin!(host.serve(&queues, |held| self.clone().run_claimed(held)));
        let mut revived = JoinSet::new();
        let reviving = self.stuck.keep_reviving(&host, &self.trees, |held| {
            while revived.try_join_next().is_some() {}
            revived.spawn(self.clone().run_claimed(held));
        });
        let result = first(shutdown, async {
            first(serving.as_mut(), reviving).await;
            std::future::pending().await
        });
        let result = result.await;
        host.stop();
        serving.await;
        host.all_released().await;
        result
    }

    /// Runs one claimed run, and then gives it back to the store or deletes it.
    async fn run_claimed(self, mut held: HeldRun) {
        match self.drive(&mut held).await {
            Ok(Some(release)) => held.release(release).await,
            Ok(None) => {
                if let Err(error) = delete_run(&*self.store, &held.id, &*held.hold).await {
                    tracing::warn!(run = held.id, %error, "a finished run is kept for now");
                }
            }
            Err(error) => match held.release_after(error) {
                aside @ Release::SetAside(_) => self.set_aside_as_stuck(held, aside).await,
                release => held.release(release).await,
            },
        }
    }

    /// Sets a run aside for as long as no release fits it.
    async fn set_aside_as_stuck(&self, held: HeldRun, aside: Release) {
        let store = &*self.store;
        let queue = held.queue.clone();
        if self.stuck.add(store, &queue, &held.id).await.is_err() {
            // If the run were set aside without being on that list, no worker would find it again.
            return held.release(Release::Wait(Some(PAUSE))).await;
        }
        held.release(aside).await;
        if let Err(error) = StuckRuns::announce(store, &queue).await {
            tracing::warn!(%error, "other workers learn of a stuck run only later");
        }
    }

    /// Runs the run until it ends or waits. Says how to release it, or gives `None` if it is to be deleted.
    async fn drive(&self, held: &mut HeldRun) -> Result<Option<Release>, RunError> {
        let store = &*self.store;
        let id = &held.id.clone();
        let retention = self.retention;
        let Some(tree) = self.trees.get(&held.queue) else { return Ok(Some(DUE_NOW)) };
        if let Some(reason) = held.too_many_crashes() {
            return Ok(Some(Release::SetAside(reason)));
        }
        let run = tree.runner(None, &self.clock)?;
        if let Err(error) = held.attach(&run).await {
            // A finished run needs no tree that fits it.
            let Ok((Some(_), finished_at)) = stored_end(store, id).await else {
                return Err(error.into());
            };
            return Ok(retention
                .after_finish(store, id, age(finished_at, self.clock.wall()))
                .await?);
        }
        let mut drive = run.begin_drive()?;
        let mut pruned_at = run.with(|runner| runner.step());
        let pruning = retention.keep_pruning(store, id, &run, &mut pruned_at);
        let stop = first(held.drive(&run, &mut drive, true), pruning).await?;
        retention.prune(store, id, &run, &mut pruned_at).await;
        Ok(match stop {
            Stop::HandedOver => Some(DUE_NOW),
            Stop::Idle => Some(held.parking(&run)),
            Stop::Ended(_) => {
                let age = run.with(|runner| runner.finished_for()).unwrap_or_default();
                let release = retention.after_finish(store, id, age).await?;
                if let Some(Release::Wait(Some(time))) = release {
                    held.wake_after(&run, time);
                }
                release
            }
        })
    }
}

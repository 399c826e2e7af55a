//! Removing finished runs and old steps.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::hosted::HostedRun;
use crate::core::clock::from_unix_millis;
use crate::store::{Release, Store, StoreError};

/// How often a run that stays in memory has its steps pruned.
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);
/// A finished run that has an open request is looked at again after this long at least.
const RECHECK: Duration = Duration::from_secs(60);

/// A finished run is kept at least this long, so that a handle that polls sees its outcome and its last reply.
pub(super) const MIN_KEEP: Duration = Duration::from_secs(5);

/// `None` keeps all.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Retention {
    pub finished: Option<Duration>,
    pub steps: Option<u64>,
}

/// How long ago a run finished. One that version 1 of the format stored does not say, and counts as old.
pub(crate) fn age(finished_at: Option<u64>, now: SystemTime) -> Duration {
    now.duration_since(from_unix_millis(finished_at.unwrap_or(0))).unwrap_or_default()
}

impl Retention {
    /// How to release a run that finished `age` ago. Gives `None` if it is to be deleted.
    pub async fn after_finish(
        &self,
        store: &dyn Store,
        run: &str,
        age: Duration,
    ) -> Result<Option<Release>, StoreError> {
        let Some(keep) = self.finished else { return Ok(Some(Release::Done)) };
        if age < keep {
            return Ok(Some(Release::Wait(Some(keep - age))));
        }
        // An unknown outcome is never discarded.
        let has_requests = !store.requests(run).await?.is_empty();
        Ok(has_requests.then_some(Release::Wait(Some(keep.max(RECHECK)))))
    }

    /// Prunes once for every so many steps as are kept. `pruned_at` is the run's step when it was last looked at.
    pub async fn prune(&self, store: &dyn Store, id: &str, run: &HostedRun, pruned_at: &mut u64) {
        let step = run.with(|runner| runner.step());
        let Some(keep) = self.steps.filter(|keep| step > *keep && step / keep > *pruned_at / keep)
        else {
            return;
        };
        match store.prune(id, step - keep).await {
            Ok(()) => *pruned_at = step,
            Err(error) => tracing::warn!(run = id, %error, "a run's old steps are kept for now"),
        }
    }

    /// It never returns.
    pub async fn keep_pruning<T>(
        &self,
        store: &dyn Store,
        id: &str,
        run: &HostedRun,
        pruned_at: &mut u64,
    ) -> T {
        while self.steps.is_some() {
            sleep(PRUNE_INTERVAL).await;
            self.prune(store, id, run, pruned_at).await;
        }
        std::future::pending().await
    }
}

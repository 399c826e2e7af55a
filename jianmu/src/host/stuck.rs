//! Runs that one release cannot take up. They are set aside, until a worker whose release fits them finds them.
//!
//! Each has a record, since a store cannot list the runs that are set aside without going through all. One more
//! record for each queue changes whenever a run joins them, so an idle worker reads only that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::claims::Host;
use super::held::HeldRun;
use super::worker::{RegisteredTree, Trees};
use crate::carry::report::Verdict;
use crate::core::{lock, unique};
use crate::run::archive::document;
use crate::store::{Store, StoreError, Swap};

/// How often a worker looks whether a run has got stuck.
const NEWS_INTERVAL: Duration = Duration::from_secs(1);
/// How often it goes through the stuck runs in any case. A worker may die before it has told of one.
const FULL_INTERVAL: Duration = Duration::from_secs(60);

fn prefix_of_runs(queue: &str) -> String {
    format!("stuck/runs/{}/{queue}/", queue.len())
}

fn key_of_news(queue: &str) -> String {
    format!("stuck/news/{}/{queue}", queue.len())
}

/// Sets a record, whatever it holds.
async fn put(store: &dyn Store, key: &str, value: u64) -> Result<(), StoreError> {
    loop {
        let old = store.records(key).await?.into_iter().find(|(found, _)| found == key);
        let swap = Swap::new(key, old.map(|(_, old)| old), Some(value.to_string().into_bytes()));
        if store.swap_records(vec![swap]).await? {
            return Ok(());
        }
    }
}

/// What one worker knows of the stuck runs.
#[derive(Default)]
pub(super) struct StuckRuns {
    /// Those that its own release does not fit, each with its latest step.
    unfit: Mutex<HashMap<String, u64>>,
}

impl StuckRuns {
    /// Lists a run that this worker is about to set aside.
    pub async fn add(&self, store: &dyn Store, queue: &str, run: &str) -> Result<(), StoreError> {
        let step = store.run(run).await?.map_or(0, |run| run.step);
        lock(&self.unfit).insert(run.to_owned(), step);
        put(store, &(prefix_of_runs(queue) + run), step).await
    }

    /// Tells the other workers that a run has been set aside.
    pub async fn announce(store: &dyn Store, queue: &str) -> Result<(), StoreError> {
        put(store, &key_of_news(queue), unique()).await
    }

    /// Takes each stuck run that `trees` fit, and gives it to `attend`, for ever.
    pub async fn keep_reviving(
        &self,
        host: &Arc<Host>,
        trees: &Trees,
        mut attend: impl FnMut(HeldRun),
    ) {
        let store = &*host.store;
        let (mut seen, mut next_full_look) = (Vec::new(), Instant::now());
        loop {
            if let Ok(news) = store.records("stuck/news/").await
                && (news != seen || Instant::now() >= next_full_look)
            {
                (seen, next_full_look) = (news, Instant::now() + FULL_INTERVAL);
                for (queue, tree) in trees.iter() {
                    if let Err(error) = self.revive(host, queue, &**tree, &mut attend).await {
                        tracing::warn!(%error, "stuck runs are looked at again later");
                        next_full_look = Instant::now();
                    }
                }
            }
            sleep(NEWS_INTERVAL).await;
        }
    }

    async fn revive(
        &self,
        host: &Arc<Host>,
        queue: &str,
        tree: &dyn RegisteredTree,
        mut attend: impl FnMut(HeldRun),
    ) -> Result<(), StoreError> {
        let (store, prefix) = (&*host.store, prefix_of_runs(queue));
        for (key, value) in store.records(&prefix).await? {
            let id = &key[prefix.len()..];
            let listed_step = str::from_utf8(&value).ok().and_then(|step| step.parse::<u64>().ok());
            let run = store.run(id).await?;
            let Some(run) =
                run.filter(|run| run.set_aside.is_some() || Some(run.step) == listed_step)
            else {
                lock(&self.unfit).remove(id);
                store.swap_records(vec![Swap::new(&key, Some(value), None)]).await?;
                continue;
            };
            // One that has gone on since, and been set aside again, is there for another reason.
            let is_stuck = run.set_aside.is_some() && Some(run.step) == listed_step;
            if !is_stuck || lock(&self.unfit).get(id) == Some(&run.step) {
                continue;
            }
            match refusal(store, id, tree).await? {
                Some(_) => _ = lock(&self.unfit).insert(run.id, run.step),
                None => host.take_back(id, queue).await?.into_iter().for_each(&mut attend),
            }
        }
        Ok(())
    }
}

/// Why `tree` cannot take up the stored run `id`, if it cannot.
pub(super) async fn refusal(
    store: &dyn Store,
    id: &str,
    tree: &dyn RegisteredTree,
) -> Result<Option<String>, StoreError> {
    let stored = match document(store, id, None).await {
        Err(error) if !error.may_pass() => return Ok(Some(error.to_string())),
        stored => stored?,
    };
    // A migration that panics must not take the worker with it.
    let rehearsed =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tree.rehearse(stored).1));
    Ok(match rehearsed {
        Ok(Verdict::Refused { why, .. }) => Some(why),
        Ok(_) => None,
        Err(_) => Some("taking it up panics".to_owned()),
    })
}

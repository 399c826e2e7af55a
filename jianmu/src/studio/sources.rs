//! What the host has given Studio to show.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::act::Order;
use super::log::Log;
use crate::core::board::{Board, Encode};
use crate::core::lock;
use crate::core::state::State;
use crate::journal::shared::Shared;
use crate::run::runner::Runner;
use crate::store::Store;

/// How many runners are still shown after they have been dropped.
const MAX_DROPPED: usize = 100;
const MAX_STORED_LOGS: usize = 16;

pub(super) type OnFork = Arc<dyn Fn(String) + Send + Sync>;

pub(super) struct WatchedRunner {
    pub name: String,
    pub board: Arc<Board>,
    pub log: Log,
    pub run: Weak<Shared>,
    pub signals: Vec<&'static str>,
    pub order: Box<dyn Fn(Order) + Send + Sync>,
}

#[cfg(feature = "swarm")]
#[derive(Clone)]
pub(super) struct WatchedSwarm {
    pub name: String,
    pub swarm: crate::swarm::inspect::WeakSwarm,
    pub log: Log,
}

#[derive(Default)]
pub(super) struct Lists {
    pub runners: BTreeMap<usize, Arc<WatchedRunner>>,
    pub stores: Vec<Arc<dyn Store>>,
    #[cfg(feature = "swarm")]
    pub swarms: Vec<WatchedSwarm>,
    pub on_fork: Option<OnFork>,
    /// The logs of the stored runs that have been looked at last, by store and id.
    stored_logs: VecDeque<((usize, String), Log)>,
}

pub(super) struct Sources {
    runtime: tokio::runtime::Handle,
    lists: Mutex<Lists>,
}

impl Sources {
    pub fn new(runtime: tokio::runtime::Handle) -> Self {
        Self { runtime, lists: Mutex::default() }
    }

    pub fn lists(&self) -> MutexGuard<'_, Lists> {
        lock(&self.lists)
    }

    pub fn add_runner<S: State>(&self, name: &str, runner: &mut Runner<S>, encode: Option<Encode>) {
        let handle = runner.handle();
        let watched = WatchedRunner {
            name: name.to_owned(),
            board: runner.board(encode),
            log: Log::of(runner.shared().events.subscribe(), &self.runtime),
            run: Arc::downgrade(runner.shared()),
            signals: runner.signals(),
            order: Box::new(move |order| match order {
                Order::Pause => handle.pause(),
                Order::Resume | Order::Retry => handle.resume(),
                Order::Step => handle.step(),
                Order::Cancel => handle.cancel(),
            }),
        };
        let runners = &mut self.lists().runners;
        runners.insert(runners.last_key_value().map_or(0, |(last, _)| last + 1), watched.into());
        let dropped = runners.iter().rev().filter(|(_, runner)| runner.run.strong_count() == 0);
        for number in Vec::from_iter(dropped.skip(MAX_DROPPED).map(|(number, _)| *number)) {
            runners.remove(&number);
        }
    }

    pub fn add_store(&self, store: Arc<dyn Store>) {
        self.lists().stores.push(store);
    }

    #[cfg(feature = "swarm")]
    pub fn add_swarm(&self, swarm: &crate::swarm::Swarm) {
        let name = swarm.name().to_owned();
        let log = Log::of(swarm.events(), &self.runtime);
        self.lists().swarms.push(WatchedSwarm { name, swarm: swarm.watch(), log });
    }

    /// The log of the run `id` in the store `source`. It is empty until it is read from there.
    pub fn stored_log(&self, source: usize, id: &str) -> Log {
        let logs = &mut self.lists().stored_logs;
        let key = (source, id.to_owned());
        let known =
            logs.iter().position(|(other, _)| *other == key).and_then(|index| logs.remove(index));
        let log = known.map(|(_, log)| log).unwrap_or_default();
        logs.push_front((key, log.clone()));
        logs.truncate(MAX_STORED_LOGS);
        log
    }

    pub fn set_on_fork(&self, forked: OnFork) {
        self.lists().on_fork = Some(forked);
    }
}

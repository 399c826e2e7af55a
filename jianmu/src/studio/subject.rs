//! One run that the page asks about: a runner, an agent, or a run in a store.

use std::sync::Arc;

use serde::Deserialize;

use super::act::Order;
use super::log::{Log, LogUpdate};
use super::routes::Refusal;
use super::sources::{Sources, WatchedRunner};
use crate::core::board::{Board, Standing};
use crate::core::request::{Answer, Request};
use crate::core::signal::{SentSignal, SignalError};
use crate::host::handle::RunHandle;
use crate::store::{RunInfo, RunStatus, Store};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Runner,
    Store,
    #[cfg(feature = "swarm")]
    Swarm,
}

/// The query by which the page names a run.
#[derive(Deserialize)]
pub(super) struct SubjectQuery {
    kind: Kind,
    source: usize,
    /// The run in a store, or the agent in a swarm.
    #[serde(default)]
    id: String,
}

/// Who runs the run, and so takes orders for it.
enum Owner {
    /// No runner in this process has the run. Its store may take orders for it.
    Elsewhere,
    Runner(Arc<WatchedRunner>),
    #[cfg(feature = "swarm")]
    Agent {
        agent: crate::swarm::AgentHandle,
        is_paused: bool,
    },
}

/// A run that the page shows.
pub(super) struct Subject {
    pub title: String,
    pub board: Option<Arc<Board>>,
    /// The store, and the run's id in it.
    pub home: Option<(Arc<dyn Store>, String)>,
    /// The log with the run's events. For an agent it is the swarm's log, and comes with the agent's id.
    log: Option<(Log, Option<String>)>,
    owner: Owner,
    /// How an agent has ended, and the same in words.
    pub ending: Option<(Standing, String)>,
}

pub(super) fn gone() -> Refusal {
    Refusal::because("it is not here any more")
}

impl Subject {
    pub async fn find(
        sources: &Sources,
        SubjectQuery { kind, source, id }: SubjectQuery,
    ) -> Result<Self, Refusal> {
        match kind {
            Kind::Runner => {
                let runner = sources.lists().runners.get(&source).cloned().ok_or_else(gone)?;
                Ok(Self {
                    title: runner.name.clone(),
                    ending: None,
                    home: runner.board.home(),
                    board: Some(runner.board.clone()),
                    log: Some((runner.log.clone(), None)),
                    owner: match runner.run.strong_count() {
                        0 => Owner::Elsewhere,
                        _ => Owner::Runner(runner),
                    },
                })
            }
            Kind::Store => {
                let store = sources.lists().stores.get(source).cloned().ok_or_else(gone)?;
                let log = sources.stored_log(source, &id);
                log.read_stored(&RunHandle::new(store.clone(), &id)).await?;
                let home = Some((store, id.clone()));
                Ok(Self {
                    title: id,
                    board: None,
                    home,
                    log: Some((log, None)),
                    ending: None,
                    owner: Owner::Elsewhere,
                })
            }
            #[cfg(feature = "swarm")]
            Kind::Swarm => {
                let watched = sources.lists().swarms.get(source).cloned().ok_or_else(gone)?;
                let swarm = watched.swarm.upgrade().ok_or_else(gone)?;
                let agent = swarm.agent(&id).await?.ok_or_else(gone)?;
                let is_paused =
                    if agent.is_alive().await? { Some(agent.is_paused().await?) } else { None };
                let ending = match is_paused {
                    Some(_) => None,
                    None => Some(match agent.join::<serde_json::Value>().await {
                        Ok(result) => (Standing::Succeeded, crate::tool::text_of(&result)),
                        Err(error @ crate::swarm::SwarmError::Killed(_)) => {
                            (Standing::Cancelled, error.to_string())
                        }
                        Err(error) => (Standing::Failed, error.to_string()),
                    }),
                };
                let mut home = swarm.home(&agent);
                // The run of an agent that has ended may have been deleted.
                if let Some((store, run)) = &home
                    && store.run(run).await?.is_none()
                {
                    home = None;
                }
                Ok(Self {
                    ending,
                    title: id.clone(),
                    board: agent.board().or_else(|| agent.last_board().filter(|_| home.is_none())),
                    home,
                    log: Some((watched.log, Some(id))),
                    owner: match is_paused {
                        Some(is_paused) => Owner::Agent { agent, is_paused },
                        None => Owner::Elsewhere,
                    },
                })
            }
        }
    }

    /// Whether the run's board is newer than what its store has.
    pub fn is_live(&self) -> bool {
        self.board.as_ref().is_some_and(|board| {
            self.home.is_none() || (board.ticks() > 0 && !matches!(self.owner, Owner::Elsewhere))
        })
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.log, Some((_, Some(_))))
    }

    pub fn news(&self, seen: u64) -> LogUpdate {
        self.log.as_ref().map(|(log, agent)| log.news(seen, agent.as_deref())).unwrap_or_default()
    }

    /// The latest events up to a step. See [`Log::up_to`].
    pub fn news_up_to(&self, time: u64, last_event: u64) -> LogUpdate {
        self.log
            .as_ref()
            .map(|(log, agent)| log.up_to(time, last_event, agent.as_deref()))
            .unwrap_or_default()
    }

    /// The run's handle, if it is in a store.
    pub fn stored_run(&self) -> Option<RunHandle> {
        self.home.as_ref().map(|(store, run)| RunHandle::new(store.clone(), run))
    }

    /// The names of the signals that the run receives. `stored` is what its store says of it.
    pub fn signals(&self, stored: Option<&RunInfo>) -> Vec<String> {
        match (stored, &self.owner) {
            (Some(run), _) if !run.status.has_finished() => run.signals.clone(),
            (None, Owner::Runner(runner)) => {
                runner.signals.iter().map(|name| (*name).to_owned()).collect()
            }
            _ => Vec::new(),
        }
    }

    pub async fn send(&self, signal: &str, value: &serde_json::Value) -> Result<(), Refusal> {
        match (self.stored_run(), &self.owner) {
            (Some(run), _) => run.send_json(signal, value, None).await?,
            (None, Owner::Runner(runner)) => {
                SignalError::check_received("", signal, &runner.signals)?;
                runner
                    .run
                    .upgrade()
                    .ok_or_else(gone)?
                    .add_signal(SentSignal::of_json(signal, value)?, None)?
            }
            (None, _) => return Err(gone()),
        };
        Ok(())
    }

    /// The run's status, given what its board or its store has `said`. A swarm knows better whether an agent
    /// is paused or has ended.
    pub fn standing(&self, said: Standing) -> Standing {
        if let Some((ended, _)) = self.ending {
            return ended;
        }
        match self.owner {
            #[cfg(feature = "swarm")]
            Owner::Agent { is_paused: true, .. } => Standing::Paused,
            _ => said,
        }
    }

    /// The orders that the run takes now. `stored` is what its store says of it.
    pub fn orders(&self, stored: Option<&RunInfo>) -> &'static [Order] {
        use Order::{Cancel, Pause, Resume, Retry, Step};
        let standing = self.board.as_ref().map_or(Standing::Running, |board| board.standing());
        let unfinished = stored.filter(|run| !run.status.has_finished() && self.ending.is_none());
        match (&self.owner, standing) {
            (Owner::Elsewhere, _) if unfinished.is_some_and(|run| run.set_aside.is_some()) => {
                &[Retry, Cancel]
            }
            (Owner::Elsewhere, _)
                if unfinished.is_some_and(|run| run.status == RunStatus::Paused) =>
            {
                &[Resume, Cancel]
            }
            (Owner::Elsewhere, _) if unfinished.is_some() => &[Pause, Cancel],
            (Owner::Elsewhere, _) | (Owner::Runner(_), Standing::Cancelled) => &[],
            (Owner::Runner(_), Standing::Paused) => &[Resume, Step, Cancel],
            // A tree with no store may start afresh.
            (Owner::Runner(_), Standing::Succeeded | Standing::Failed) => {
                if self.home.is_some() {
                    &[]
                } else {
                    &[Pause]
                }
            }
            (Owner::Runner(_), _) => &[Pause, Step, Cancel],
            #[cfg(feature = "swarm")]
            (Owner::Agent { is_paused, .. }, _) => {
                if *is_paused {
                    &[Resume, Cancel]
                } else {
                    &[Pause, Cancel]
                }
            }
        }
    }

    pub async fn order(&self, order: Order) -> Result<(), Refusal> {
        match &self.owner {
            Owner::Elsewhere => {
                let run = self.stored_run().ok_or_else(gone)?;
                match order {
                    Order::Pause => Ok(run.pause().await?),
                    Order::Resume => Ok(run.resume().await?),
                    Order::Cancel => {
                        run.cancel().await?;
                        // No worker claims a run that is set aside, so it would never act on the cancel.
                        run.retry().await?;
                        Ok(())
                    }
                    Order::Retry => Ok(run.retry().await.map(drop)?),
                    Order::Step => {
                        Err(Refusal::because("only a runner in this process takes single steps"))
                    }
                }
            }
            Owner::Runner(runner) => {
                (runner.order)(order);
                Ok(())
            }
            #[cfg(feature = "swarm")]
            Owner::Agent { agent, .. } => match order {
                Order::Pause => Ok(agent.pause().await?),
                Order::Resume | Order::Retry => Ok(agent.resume().await?),
                Order::Cancel => Ok(agent.kill().await?),
                Order::Step => Err(Refusal::because("an agent of a swarm takes no single steps")),
            },
        }
    }

    pub async fn requests(&self) -> Result<Vec<Request>, Refusal> {
        Ok(match (&self.owner, &self.home) {
            // A suspended runner does not learn of an answer that is given through its store.
            (Owner::Runner(runner), home) => match (runner.open_requests(), home) {
                (open, Some((store, run))) if !open.is_empty() => store.requests(run).await?,
                (open, _) => open,
            },
            #[cfg(feature = "swarm")]
            (Owner::Agent { agent, .. }, _) => agent.requests().await?,
            (Owner::Elsewhere, Some((store, run))) => store.requests(run).await?,
            (Owner::Elsewhere, None) => Vec::new(),
        })
    }

    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), Refusal> {
        match (&self.owner, &self.home) {
            (Owner::Runner(runner), _) => {
                let run = runner.run.upgrade().ok_or_else(gone)?;
                Ok(run.resolve(request, answer).await?)
            }
            #[cfg(feature = "swarm")]
            (Owner::Agent { agent, .. }, _) => Ok(agent.resolve(request, answer).await?),
            (Owner::Elsewhere, Some((store, run))) => {
                Ok(store.resolve(run, request, answer).await?)
            }
            (Owner::Elsewhere, None) => Err(gone()),
        }
    }
}

impl WatchedRunner {
    pub fn open_requests(&self) -> Vec<Request> {
        self.run.upgrade().map(|run| run.journal.open_requests()).unwrap_or_default()
    }
}

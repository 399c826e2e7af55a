//! One run that the page asks about: a runner, an agent, or a run in a store.

use std::sync::Arc;

use serde::Deserialize;

use super::act::Order;
use super::log::{Log, News};
use super::routes::Refusal;
use super::sources::{Sources, WatchedRunner};
use crate::core::board::{Board, Standing};
use crate::core::request::{Answer, Request};
use crate::store::Store;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Runner,
    Store,
    #[cfg(feature = "swarm")]
    Swarm,
}

/// How the page names it.
#[derive(Deserialize)]
pub(super) struct Name {
    kind: Kind,
    source: usize,
    /// The run in a store, or the agent in a swarm.
    #[serde(default)]
    id: String,
}

enum Owner {
    Elsewhere,
    Runner(Arc<WatchedRunner>),
    #[cfg(feature = "swarm")]
    Agent {
        agent: crate::swarm::AgentHandle,
        is_paused: bool,
    },
}

pub(super) struct Subject {
    pub title: String,
    pub board: Option<Arc<Board>>,
    /// The store, and the run's id in it.
    pub home: Option<(Arc<dyn Store>, String)>,
    /// A log, and the agent whose part of it is meant.
    log: Option<(Log, Option<String>)>,
    owner: Owner,
    /// How an agent has ended.
    pub ending: Option<String>,
}

pub(super) fn gone() -> Refusal {
    Refusal::because("it is not here any more")
}

impl Subject {
    pub async fn find(sources: &Sources, Name { kind, source, id }: Name) -> Result<Self, Refusal> {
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
                let home = Some((store, id.clone()));
                Ok(Self {
                    title: id,
                    board: None,
                    home,
                    log: None,
                    ending: None,
                    owner: Owner::Elsewhere,
                })
            }
            #[cfg(feature = "swarm")]
            Kind::Swarm => {
                let watched = sources.lists().swarms.get(source).cloned().ok_or_else(gone)?;
                let swarm = watched.swarm.upgrade().ok_or_else(gone)?;
                let agent = swarm.agent(&id).await?.ok_or_else(gone)?;
                let is_paused = match agent.is_alive().await? {
                    true => Some(agent.is_paused().await?),
                    false => None,
                };
                let ending = match is_paused {
                    Some(_) => None,
                    None => Some(match agent.join::<serde_json::Value>().await {
                        Ok(result) => format!("the agent `{id}` has succeeded, with {result}"),
                        Err(error) => error.to_string(),
                    }),
                };
                Ok(Self {
                    ending,
                    title: id.clone(),
                    board: agent.board(),
                    home: swarm.home(&agent),
                    log: Some((watched.log, Some(id))),
                    owner: match is_paused {
                        Some(is_paused) => Owner::Agent { agent, is_paused },
                        None => Owner::Elsewhere,
                    },
                })
            }
        }
    }

    /// Whether its board is newer than its store.
    pub fn is_live(&self) -> bool {
        self.board.as_ref().is_some_and(|board| {
            self.home.is_none() || (board.ticks() > 0 && !matches!(self.owner, Owner::Elsewhere))
        })
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.log, Some((_, Some(_))))
    }

    pub fn news(&self, seen: u64) -> News {
        self.log.as_ref().map(|(log, agent)| log.news(seen, agent.as_deref())).unwrap_or_default()
    }

    /// Where it stands, given what its board or its store says.
    pub fn standing(&self, said: Standing) -> Standing {
        match self.owner {
            #[cfg(feature = "swarm")]
            Owner::Agent { is_paused: true, .. } => Standing::Paused,
            _ => said,
        }
    }

    /// The orders that it takes while it stands so.
    pub fn orders(&self, standing: Standing) -> &'static [Order] {
        use Order::{Cancel, Pause, Resume, Step};
        match (&self.owner, standing) {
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
            Owner::Elsewhere => Err(Refusal::because("this process does not run it")),
            Owner::Runner(runner) => {
                (runner.order)(order);
                Ok(())
            }
            #[cfg(feature = "swarm")]
            Owner::Agent { agent, .. } => match order {
                Order::Pause => Ok(agent.pause().await?),
                Order::Resume => Ok(agent.resume().await?),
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

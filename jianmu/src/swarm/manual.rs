//! Manual mode: the host polls the agents, one after another, so that a test runs the same way each time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use super::core::Core;
use super::supervision::local::LocalAgent;
use super::{Ending, Swarm, SwarmError};
use crate::core::future::first;
use crate::core::lock;
use crate::core::state::State;
use crate::core::status::Status;

/// The waker of an agent in manual mode. It only notes that the agent has something to do.
struct ManualWaker(Weak<Core>, Weak<LocalAgent>);

impl Wake for ManualWaker {
    fn wake(self: Arc<Self>) {
        if let Some((core, agent)) = self.0.upgrade().zip(self.1.upgrade()) {
            agent.is_woken.store(true, Ordering::Release);
            core.stepper.notify_one();
        }
    }
}

impl LocalAgent {
    fn is_woken(&self) -> bool {
        self.is_woken.load(Ordering::Acquire)
    }
}

impl Core {
    fn step(self: &Arc<Self>, agent: &Arc<LocalAgent>) -> Status {
        let waker = Waker::from(Arc::new(ManualWaker(Arc::downgrade(self), Arc::downgrade(agent))));
        agent.listen(&waker);
        agent.is_woken.store(false, Ordering::Release);
        let _ = agent.poll(self, &mut Context::from_waker(&waker));
        agent.mailbox.news.ended().map_or(Status::Running, |ended| match ended.ending {
            Ending::Succeeded => Status::Success,
            _ => Status::Failure,
        })
    }

    fn to_step(&self, id: &str) -> Result<Arc<LocalAgent>, SwarmError> {
        lock(&self.local_agents)
            .get(id)
            .cloned()
            .ok_or_else(|| SwarmError::UnknownRecipient(id.into()))
    }

    /// Awaits `ended`. In manual mode, the agents that are being killed are stepped meanwhile.
    pub async fn driving_kills<T>(self: &Arc<Self>, ended: impl Future<Output = T>) -> T {
        let drive = async {
            while self.is_manual() {
                for agent in self
                    .all_local()
                    .iter()
                    .filter(|agent| agent.orders().killed.is_some() && agent.is_woken())
                {
                    self.step(agent);
                }
                self.stepper.notified().await;
            }
            std::future::pending().await
        };
        first(ended, drive).await
    }
}

/// These methods are for a swarm in [manual mode](super::SwarmBuilder::manual). In any other swarm they give
/// an error.
impl Swarm {
    fn manual(&self) -> Result<&Arc<Core>, SwarmError> {
        let core = self.core();
        core.check_open()?;
        if !core.is_manual() {
            let why =
                "the agents run in the background; to step them, build the swarm with `manual()`";
            return Err(SwarmError::Invalid(why.into()));
        }
        Ok(core)
    }

    /// Ticks one agent once, unless it is paused. Gives `Running` until the agent has ended.
    ///
    /// # Errors
    ///
    /// If no such agent is alive.
    pub fn step_agent(&self, id: &str) -> Result<Status, SwarmError> {
        let core = self.manual()?;
        let agent = core.to_step(id)?;
        agent.wake();
        Ok(core.step(&agent))
    }

    /// As [`step_agent`](Self::step_agent), but first passes the agent's state through `change`, such as to give it
    /// an observation. Read what the step has done with [`AgentHandle::state`](super::AgentHandle::state).
    ///
    /// # Errors
    ///
    /// If no such agent is alive, or its state is no `S`. The agent is then not stepped.
    pub fn step_agent_with<S: State>(
        &self,
        id: &str,
        change: impl FnOnce(&mut S) + Send + 'static,
    ) -> Result<Status, SwarmError> {
        if !self.manual()?.to_step(id)?.run().is_some_and(|run| run.update(change)) {
            let state = std::any::type_name::<S>();
            return Err(SwarmError::Invalid(format!(
                "the state of `{id}` is no `{state}`, or is still being loaded"
            )));
        }
        self.step_agent(id)
    }

    /// Ticks every agent once, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// If the swarm is closed.
    pub fn step_all(&self) -> Result<BTreeMap<String, Status>, SwarmError> {
        let core = self.manual()?;
        let step = |agent: Arc<LocalAgent>| {
            agent.wake();
            (agent.profile.id().to_owned(), core.step(&agent))
        };
        Ok(core.all_local().into_iter().map(step).collect())
    }

    /// Steps the agents that have something to do, round after round, until all wait or `max_rounds` have
    /// passed. It waits for their timers and calls. Gives the last status of each that it stepped.
    ///
    /// # Errors
    ///
    /// If the swarm is closed.
    pub async fn run_until_idle(
        &self,
        max_rounds: usize,
    ) -> Result<BTreeMap<String, Status>, SwarmError> {
        let mut statuses = BTreeMap::new();
        let mut rounds = 0;
        while rounds < max_rounds {
            let core = self.manual()?;
            let woken = pin!(core.stepper.notified());
            let agents = core.all_local();
            if agents.iter().any(|agent| agent.is_woken()) {
                for agent in agents.iter().filter(|agent| agent.is_woken()) {
                    statuses.insert(agent.profile.id().to_owned(), core.step(agent));
                }
                rounds += 1;
                tokio::task::yield_now().await;
            } else if agents.iter().all(|agent| agent.awaited().is_some()) {
                break;
            } else {
                woken.await;
            }
        }
        Ok(statuses)
    }

    /// Leaves manual mode: from now on, the agents run in the background.
    ///
    /// # Errors
    ///
    /// If the swarm is closed.
    pub fn start_all(&self) -> Result<(), SwarmError> {
        let core = self.manual()?;
        core.is_manual.store(false, Ordering::Release);
        for agent in core.all_local() {
            agent.look_at_orders();
            core.launch(agent);
        }
        core.start_claiming();
        Ok(())
    }
}

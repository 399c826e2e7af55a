//! Manual mode: the host polls the agents, one after another, so that a test runs the same way each time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use super::core::Core;
use super::member::{KILL, Member, WOKEN};
use crate::core::future::first;

use super::{Ending, Swarm, SwarmError};
use crate::core::lock;
use crate::core::status::Status;

struct Alarm(Weak<Core>, Weak<Member>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if let Some((core, member)) = self.0.upgrade().zip(self.1.upgrade()) {
            member.mark(WOKEN);
            core.stepper.notify_one();
        }
    }
}

impl Core {
    fn step(self: &Arc<Self>, member: &Arc<Member>) -> Status {
        let waker = Waker::from(Arc::new(Alarm(Arc::downgrade(self), Arc::downgrade(member))));
        member.listen(&waker);
        member.clear(WOKEN);
        let _ = member.poll(self, &mut Context::from_waker(&waker));
        member.ended.get().map_or(Status::Running, |ended| match ended.ending {
            Ending::Succeeded => Status::Success,
            _ => Status::Failure,
        })
    }

    /// Awaits `ended`. In manual mode, the agents that are being killed are stepped meanwhile.
    pub async fn driving_kills<T>(self: &Arc<Self>, ended: impl Future<Output = T>) -> T {
        let drive = async {
            while self.is_manual.load(Ordering::Acquire) {
                for member in
                    self.all_members().iter().filter(|member| member.has(KILL) && member.has(WOKEN))
                {
                    self.step(member);
                }
                self.stepper.notified().await;
            }
            std::future::pending().await
        };
        first(ended, drive).await
    }
}

/// These are for a swarm in [manual mode](super::SwarmBuilder::manual), and an error in any other.
impl Swarm {
    fn manual(&self) -> Result<&Arc<Core>, SwarmError> {
        let core = self.core();
        core.check_open()?;
        match core.is_manual.load(Ordering::Acquire) {
            true => Ok(core),
            false => Err(SwarmError::Invalid(
                "the agents run in the background; to step them, build the swarm with `manual()`"
                    .into(),
            )),
        }
    }

    /// Ticks one agent once, unless it is paused. It is `Running` until it has ended.
    ///
    /// # Errors
    ///
    /// If no such agent is alive.
    pub fn step_agent(&self, id: &str) -> Result<Status, SwarmError> {
        let core = self.manual()?;
        let member = lock(&core.members)
            .get(id)
            .cloned()
            .ok_or_else(|| SwarmError::UnknownRecipient(id.into()))?;
        member.wake();
        Ok(core.step(&member))
    }

    /// Ticks every agent once, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// If the swarm is closed.
    pub fn step_all(&self) -> Result<BTreeMap<String, Status>, SwarmError> {
        let core = self.manual()?;
        let step = |member: Arc<Member>| {
            member.wake();
            (member.profile.id().to_owned(), core.step(&member))
        };
        Ok(core.all_members().into_iter().map(step).collect())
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
        let (mut statuses, mut rounds) = (BTreeMap::new(), 0);
        while rounds < max_rounds {
            let core = self.manual()?;
            let (woken, members) = (pin!(core.stepper.notified()), core.all_members());
            if members.iter().any(|member| member.has(WOKEN)) {
                for member in members.iter().filter(|member| member.has(WOKEN)) {
                    statuses.insert(member.profile.id().to_owned(), core.step(member));
                }
                rounds += 1;
                tokio::task::yield_now().await;
            } else if members.iter().all(|member| member.awaited().is_some()) {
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
        for member in core.all_members() {
            member.wake();
            core.launch(member);
        }
        Ok(())
    }
}

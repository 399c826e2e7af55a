//! Steering a live agent: pausing, waking, pre-empting and subscribing it.

use super::AgentHandle;
use crate::RunHandle;
use crate::agent::turns::handle::{stop_present_turn, stop_unstored_turn};
use crate::core::event::EventKind;
use crate::host::Action;
use crate::swarm::limits::check_channel;
use crate::swarm::roster::records::Live;
use crate::swarm::{Address, SwarmError};

impl AgentHandle {
    fn emit(&self, kind: EventKind) {
        self.core().emit(Some(&self.profile.name().id), || kind);
    }

    async fn order(&self, change: impl Fn(&mut Live) + Sync) -> Result<Option<Live>, SwarmError> {
        self.core().check_open()?;
        Ok(self.in_store(|| self.core().order(self.profile.name(), &change)).await?)
    }

    pub(in crate::swarm) async fn live(&self) -> Result<Option<Live>, SwarmError> {
        self.core().check_open()?;
        Ok(self.in_store(|| self.core().roster.live_as(self.profile.name())).await?)
    }

    async fn change_channels(
        &self,
        name: &'static str,
        change: impl Fn(&mut Vec<Address>) + Sync,
    ) -> Result<(), SwarmError> {
        let change = |live: &mut Live| change(&mut live.channels);
        let work = async {
            self.core().check_open()?;
            self.in_store(|| self.core().roster.change(self.profile.name(), &change)).await?;
            Ok(())
        };
        self.recorded(Action::Write, name, work).await
    }

    /// Whether the agent has not ended yet.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_alive(&self) -> Result<bool, SwarmError> {
        self.recorded(Action::Read, "is_alive", async { Ok(self.live().await?.is_some()) }).await
    }

    /// Whether it is alive and paused.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn is_paused(&self) -> Result<bool, SwarmError> {
        let look = async { Ok(self.live().await?.is_some_and(|live| live.orders.paused)) };
        self.recorded(Action::Read, "is_paused", look).await
    }

    /// Pauses the agent between two ticks. Its mail waits. A `timeout` stands still, and other timers keep
    /// running.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn pause(&self) -> Result<(), SwarmError> {
        let pause = async {
            if self.order(|live| live.orders.paused = true).await?.is_some() {
                self.emit(EventKind::AgentPaused {});
            }
            Ok(())
        };
        self.recorded(Action::Write, "pause", pause).await
    }

    /// Lets a paused agent carry on, and tries a stuck one again.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn resume(&self) -> Result<(), SwarmError> {
        let resume = async {
            let Some(before) = self.live().await? else { return Ok(()) };
            self.emit(EventKind::AgentResumed {});
            if before.stuck.is_some() && before.profile.is_queued() {
                self.in_store(|| self.core().revive(&before)).await?;
            }
            let order = |live: &mut Live| {
                live.orders.paused = false;
                live.stuck = live.stuck.take().filter(|_| before.stuck.is_none());
            };
            self.order(order).await.map(drop)
        };
        self.recorded(Action::Write, "resume", resume).await
    }

    /// Makes the agent's tree tick, so that its guards look again at the outside world.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn wake(&self, reason: &str) -> Result<(), SwarmError> {
        let wake = async {
            if self.live().await?.is_some() {
                self.emit(EventKind::AgentWoken { reason: reason.to_owned() });
                self.in_store(|| self.core().wake(self.profile.name())).await?;
            }
            Ok(())
        };
        self.recorded(Action::Write, "wake", wake).await
    }

    /// Halts the agent's tree, which then makes another attempt at the same work, with its state kept. The
    /// agent receives again the mail that it was handling, and keeps the children that it has spawned.
    /// Gives `false`, and does nothing, if the agent is
    /// paused or has ended.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn preempt(&self, reason: &str) -> Result<bool, SwarmError> {
        let preempt = async {
            if self.live().await?.is_none_or(|live| live.orders.paused) {
                return Ok(false);
            }
            self.emit(EventKind::AgentPreempted { reason: reason.to_owned() });
            Ok(self.order(|live| live.orders.preemptions += 1).await?.is_some())
        };
        self.recorded(Action::Write, "preempt", preempt).await
    }

    /// Stops the turn that a [responder](crate::swarm::Role::responder), or any agent with a conversation, is in. A request that has
    /// begun the turn gets a reply that says so. Gives `false` if no turn is under way.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn stop_turn(&self) -> Result<bool, SwarmError> {
        let stop = async {
            Ok(match (self.live().await?, self.run_id(), self.unstored_run()) {
                (None, ..) | (_, None, None) => false,
                (_, Some(run), _) => {
                    let run = RunHandle::new(self.core().settings.store.clone(), run);
                    self.in_store(|| stop_present_turn(&run)).await?
                }
                (_, None, Some(run)) => stop_unstored_turn(&run)?,
            })
        };
        self.recorded(Action::Write, "stop_turn", stop).await
    }

    /// Makes the agent a member of a group, or a subscriber of a topic. It gets only what is sent from now
    /// on.
    ///
    /// # Errors
    ///
    /// If `channel` is neither, or the store fails.
    pub async fn subscribe(&self, channel: Address) -> Result<(), SwarmError> {
        check_channel(&channel)?;
        let join = |channels: &mut Vec<Address>| {
            channels.extend((!channels.contains(&channel)).then(|| channel.clone()))
        };
        self.change_channels("subscribe", join).await
    }

    /// Undoes [`subscribe`](Self::subscribe).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unsubscribe(&self, channel: Address) -> Result<(), SwarmError> {
        self.change_channels("unsubscribe", |channels| channels.retain(|other| *other != channel))
            .await
    }
}

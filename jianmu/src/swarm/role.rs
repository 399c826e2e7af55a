//! Roles: what agents are made from, and when they are restarted.

use std::fmt;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Profile;
use super::core::Core;
use crate::core::BoxError;
use crate::core::event::Hub;
use crate::core::future::Boxed;
use crate::core::state::State;
use crate::journal::shared::Shared;
use crate::run::outcome::{Outcome, RunError};
use crate::run::runner::Runner;
use crate::store::{Hold, Store, StoreError};
use crate::tree::Backoff;

type Make = dyn Fn(&Profile, &Core) -> Result<Box<dyn Body>, BoxError> + Send + Sync;

/// When an agent whose run has ended starts afresh, with its state and its mail kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Restart {
    pub(super) after_failure: bool,
    pub(super) after_success: bool,
    pub(super) max: u32,
    pub(super) backoff: Backoff,
}

impl Restart {
    /// After a failure or a panic, 3 times at most, after 0.2 s and then twice as long each time. This is
    /// the default.
    pub fn on_failure() -> Self {
        Self {
            after_failure: true,
            after_success: false,
            max: 3,
            backoff: Duration::from_millis(200).into(),
        }
    }

    /// Also after a success.
    pub fn always() -> Self {
        Self { after_success: true, ..Self::on_failure() }
    }

    /// Not at all.
    pub fn never() -> Self {
        Self { after_failure: false, ..Self::on_failure() }
    }

    /// Sets how often in its life. A failure with mail in hand counts against that mail instead.
    pub fn max(self, restarts: u32) -> Self {
        Self { max: restarts, ..self }
    }

    /// Sets the pause before a restart.
    pub fn backoff(self, backoff: impl Into<Backoff>) -> Self {
        Self { backoff: backoff.into(), ..self }
    }
}

impl Default for Restart {
    fn default() -> Self {
        Self::on_failure()
    }
}

/// What agents are made from: a [`#[role]`](macro@crate::role) function, a tree, or an
/// [`Agent`](crate::agent::Agent).
#[derive(Clone)]
#[must_use]
pub struct Role {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) restart: Option<Restart>,
    pub(super) given_tools: Option<Vec<String>>,
    pub(super) make: Arc<Make>,
}

impl Role {
    pub(super) fn new(
        name: &str,
        make: impl Fn(&Profile, &Core) -> Result<Box<dyn Body>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            description: String::new(),
            restart: None,
            given_tools: None,
            make: Arc::new(make),
        }
    }

    /// A role whose agents are the runners that `make` gives for their tasks. An agent's result is its
    /// last state. The swarm attaches the runner, so `make` must not.
    pub fn tree<T, S>(name: &str, make: impl Fn(T) -> Runner<S> + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        S: State + Serialize + DeserializeOwned,
    {
        Self::from_profile(name, move |profile| {
            T::deserialize(profile.task()).map(&make).map_err(unfit_task)
        })
    }

    /// As [`tree`](Self::tree), but `make` sees the agent's id, parent and metadata too, and can refuse the
    /// spawn. It is called again when a stored agent is resumed: if it then fails, or gives another tree, the
    /// agent is stuck.
    pub fn from_profile<S: State + Serialize + DeserializeOwned>(
        name: &str,
        make: impl Fn(&Profile) -> Result<Runner<S>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, move |profile, _| {
            Ok(body(make(profile)?, |state| crate::core::encoding::codec::finite_value(state)))
        })
    }

    /// Says what it is for, to the models that spawn agents.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Sets when its agents are restarted, in place of the swarm's rule.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart: Some(restart), ..self }
    }
}

pub(super) fn unfit_task(error: impl fmt::Display) -> BoxError {
    format!("the task does not fit: {error}").into()
}

impl fmt::Debug for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Role").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Roles, for [`SwarmBuilder::roles`](super::SwarmBuilder::roles). [`roles!`](crate::roles) makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct RoleSet(pub(super) Vec<Role>);

impl RoleSet {
    /// Sets when the agents of all these are restarted.
    pub fn restart(self, restart: Restart) -> Self {
        Self(self.0.into_iter().map(|role| role.restart(restart)).collect())
    }
}

impl From<Role> for RoleSet {
    fn from(role: Role) -> Self {
        Self(vec![role])
    }
}

/// An agent's runner, with the type of its state erased.
pub(super) trait Body: Send {
    fn host(&mut self, events: Arc<Hub>, agent: Arc<str>) -> Arc<Shared>;
    fn attach(
        self: Box<Self>,
        store: Arc<dyn Store>,
        run: String,
        hold: Arc<dyn Hold>,
    ) -> Boxed<'static, Result<Box<dyn Body>, StoreError>>;
    fn run(&mut self) -> Boxed<'_, Box<Result<Outcome, RunError>>>;
    fn restart(&mut self);
    fn cancel(&mut self);
    fn result(&mut self) -> serde_json::Result<Value>;
}

struct Typed<S: 'static> {
    runner: Runner<S>,
    result: fn(&S) -> serde_json::Result<Value>,
}

pub(super) fn body<S: State + Serialize + DeserializeOwned>(
    runner: Runner<S>,
    result: fn(&S) -> serde_json::Result<Value>,
) -> Box<dyn Body> {
    Box::new(Typed { runner, result })
}

impl<S: State + Serialize + DeserializeOwned> Body for Typed<S> {
    fn host(&mut self, events: Arc<Hub>, agent: Arc<str>) -> Arc<Shared> {
        self.runner.host(events, agent)
    }

    fn attach(
        self: Box<Self>,
        store: Arc<dyn Store>,
        run: String,
        hold: Arc<dyn Hold>,
    ) -> Boxed<'static, Result<Box<dyn Body>, StoreError>> {
        Box::pin(
            async move { Ok(body(self.runner.attach_held(store, run, hold).await?, self.result)) },
        )
    }

    fn run(&mut self) -> Boxed<'_, Box<Result<Outcome, RunError>>> {
        Box::pin(async { Box::new(self.runner.run().await) })
    }

    fn restart(&mut self) {
        self.runner.restart();
    }

    fn cancel(&mut self) {
        self.runner.handle().cancel();
    }

    fn result(&mut self) -> serde_json::Result<Value> {
        (self.result)(self.runner.state())
    }
}

//! Roles: what agents are made from.

mod agent;
pub(crate) mod function;
pub(super) mod restart;
pub(crate) mod rounds;
pub(crate) mod typed;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::core::Core;
use super::routing::ledger::MailPattern;
use super::{Profile, Restart, SwarmError};
use crate::Runner;
use crate::core::BoxError;
use crate::core::encoding::codec::finite_value;
use crate::core::state::State;
use crate::host::HostedRun;

type Make = dyn Fn(&Role, &Profile, &Core) -> Result<HostedRun, BoxError> + Send + Sync;

/// What agents are made from: a [`#[role]`](macro@crate::role) function, a tree, or an
/// [`Agent`](crate::agent::Agent). Add roles with [`SwarmBuilder::roles`](super::SwarmBuilder::roles), and
/// spawn agents by a role's name.
#[derive(Clone)]
#[must_use]
pub struct Role {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) restart: Option<Restart>,
    pub(super) given_tools: Option<Vec<String>>,
    /// Whether the role's agents receive mail in a loop. With `None`, each node that receives decides that.
    pub(super) mail_pattern: Option<MailPattern>,
    pub(super) is_function: bool,
    make: Arc<Make>,
}

impl Role {
    fn new(
        name: &str,
        make: impl Fn(&Role, &Profile, &Core) -> Result<HostedRun, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            description: String::new(),
            restart: None,
            given_tools: None,
            mail_pattern: None,
            is_function: false,
            make: Arc::new(make),
        }
    }

    pub(super) fn make_run(&self, profile: &Profile, core: &Core) -> Result<HostedRun, SwarmError> {
        let run = (self.make)(self, profile, core).map_err(|error| {
            SwarmError::Invalid(format!("the role `{}` cannot make this agent: {error}", self.name))
        })?;
        core.keep_board(profile.name(), || run.with(|runner| Some(runner.board())));
        Ok(run)
    }

    /// A role whose agents run trees. `make` builds an agent's runner from its task. The agent's result is
    /// its last state. The swarm attaches the runner to its store, so `make` must not.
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
    /// spawn. It is called again when a stored agent is resumed: if it then fails, or gives a tree that the
    /// agent cannot be [carried over](crate::deploy) to, the agent is stuck.
    pub fn from_profile<S: State + Serialize + DeserializeOwned>(
        name: &str,
        make: impl Fn(&Profile) -> Result<Runner<S>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, move |_, profile, _| {
            Ok(HostedRun::supervised(make(profile)?, |state| finite_value(state)))
        })
    }

    /// Sets the text that tells a model what the role is for, when it chooses whom to spawn.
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

//! Whoever sends and spawns in a swarm: an agent, the host, or a run that is no agent.

use std::sync::Arc;

use super::mailbox::Mailbox;
use crate::swarm::Profile;
use crate::swarm::core::Core;

#[derive(Clone)]
pub(in crate::swarm) struct Participant {
    pub core: Arc<Core>,
    pub mailbox: Arc<Mailbox>,
    /// `None` unless it is an agent.
    pub profile: Option<Profile>,
    /// Whether it is a stored run, which commits what it does before that takes effect.
    pub is_stored: bool,
}

impl Participant {
    /// The host, or a run that is no agent.
    pub fn guest(core: &Arc<Core>, key: Arc<str>, is_stored: bool) -> Self {
        let mailbox = Arc::new(Mailbox::of_guest(core, key));
        core.mailboxes.insert(&mailbox.key, &mailbox);
        Self { core: core.clone(), mailbox, profile: None, is_stored }
    }
}

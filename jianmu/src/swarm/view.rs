//! Reading an agent's state and mail without changing them.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use super::routing::ledger::{KEPT, LEDGER, Ledger, highest_name};
use super::{AgentHandle, Mail, SwarmError};
use crate::core::encoding::json::Json;
use crate::host::{Action, StoredLasting, stored_state};
use crate::mail::Kind;
use crate::store::StoreError;

impl AgentHandle {
    /// The agent's state as it was last stored. That works whether the agent is running, paused, ended or in
    /// another process. Gives `None` before the agent's first step, and once it is
    /// [forgotten](super::Swarm::forget). In a swarm with no store, this is the state between two ticks, and
    /// `None` once the agent has ended.
    ///
    /// The variables of a `#[role]` function are not part of any state. The state of a
    /// [`Role::agent`](super::Role::agent) or [`responder`](super::Role::responder) has its
    /// [`Chat`](crate::agent::Chat) in the field `chat`:
    ///
    /// ```
    /// # use jianmu::{agent::Chat, swarm::{AgentHandle, SwarmError}};
    /// #[derive(serde::Deserialize)]
    /// struct Shown { chat: Chat }
    ///
    /// async fn chat_of(agent: &AgentHandle) -> Result<Option<Chat>, SwarmError> {
    ///     Ok(agent.state::<Shown>().await?.map(|shown| shown.chat))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If the store fails, or the state is no `S`. With no store, an agent cannot read its own state this way.
    pub async fn state<S: DeserializeOwned>(&self) -> Result<Option<S>, SwarmError> {
        let Some(state) = self.recorded(Action::Read, "state", self.state_json()).await? else {
            return Ok(None);
        };
        state.decode().map(Some).map_err(|error| {
            SwarmError::Invalid(format!("the state of `{}` does not fit: {error}", self.id()))
        })
    }

    async fn state_json(&self) -> Result<Option<Json>, SwarmError> {
        if let Some(run) = self.run_id() {
            return match self.in_store(|| stored_state(&*self.core().settings.store, &run)).await {
                Err(StoreError::NotFound(_)) => Ok(None),
                state => Ok(Some(state?)),
            };
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            SwarmError::Invalid(format!("the state of `{}` cannot be read: {why}", self.id()))
        };
        if self.is_own() {
            return Err(unreadable(&"it is the agent that asks"));
        }
        loop {
            match self.local().and_then(|local| local.run()).map(|run| run.try_state()) {
                None => return Ok(None),
                Some(Some(state)) => return state.map(Some).map_err(|error| unreadable(&error)),
                Some(None) => {}
            }
            tokio::task::yield_now().await;
        }
    }

    /// The mail that the agent has not received yet, in order. That includes its children's notices and the
    /// replies that it waits for, but not the mail that it is handling. An agent that has ended has none.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn inbox(&self) -> Result<Vec<Mail>, SwarmError> {
        let look = async {
            if self.live().await?.is_none() {
                return Ok(Vec::new());
            }
            if self.core().settings.is_durable {
                return Ok(self.in_store(|| self.stored_inbox()).await?);
            }
            Ok(self.local().map_or_else(Vec::new, |local| {
                let state = local.mailbox.state();
                unread(&state.ledger, state.kept.iter().chain(&state.ahead))
            }))
        };
        self.recorded(Action::Read, "inbox", look).await
    }

    async fn stored_inbox(&self) -> Result<Vec<Mail>, StoreError> {
        let core = self.core();
        let name = self.profile().name();
        // The mailbox is read before the ledger, since the agent may meanwhile move a piece from the mailbox
        // into its run.
        let pieces =
            core.settings.mail_store.read(&core.mailbox_name(&name.key), 0, usize::MAX).await?;
        let gives_positions_again = core.settings.mail_store.restarts().is_some();
        // The agent's stored ledger may be a commit behind the one in memory.
        if let Some(local) = self.local()
            && let state = local.mailbox.state()
            && state.is_stored()
        {
            let ahead = past_cursor(&state.ledger, pieces, gives_positions_again, |mail| {
                state.highest(mail)
            });
            return Ok(unread(&state.ledger, state.kept.iter().chain(&ahead)));
        }
        let stored = StoredLasting::load(&*core.settings.store, &core.run_id(name)).await?;
        let ledger = stored.get(LEDGER)?.unwrap_or_default();
        let kept = stored.all(KEPT)?;
        let highest = |mail: &Mail| stored.get(&highest_name(&mail.id().origin)).ok()?;
        Ok(unread(
            &ledger,
            kept.iter().chain(&past_cursor(&ledger, pieces, gives_positions_again, highest)),
        ))
    }
}

/// The pieces that the agent has not read yet, without the duplicates that a resumed sender may have sent.
fn past_cursor(
    ledger: &Ledger,
    mut pieces: Vec<(u64, Mail)>,
    gives_positions_again: bool,
    highest: impl Fn(&Mail) -> Option<u64>,
) -> Vec<(u64, Mail)> {
    let mut seen = HashSet::new();
    let mut is_first =
        |mail: &Mail| Some(mail.id().number) > highest(mail) && seen.insert(mail.id().clone());
    pieces.retain(|(position, mail)| {
        !ledger.has_passed(*position, mail, gives_positions_again, || highest(mail))
            && (!mail.0.may_repeat || is_first(mail))
    });
    pieces
}

fn unread<'a>(ledger: &'a Ledger, pieces: impl Iterator<Item = &'a (u64, Mail)>) -> Vec<Mail> {
    let returned = ledger.in_hand.iter().filter(|held| held.is_returned).map(|held| &held.mail);
    let all = returned.chain(pieces.map(|(_, mail)| mail));
    all.filter(|mail| !matches!(mail.0.kind, Kind::Refusal(_))).cloned().collect()
}

//! Looking at an agent's state and mail, and leaving them as they are.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use super::desk::{KEPT, LEDGER, Ledger, mark_name};
use super::{AgentHandle, Mail, SwarmError};
use crate::journal::lasting::StoredLasting;
use crate::mail::Kind;
use crate::store::StoreError;

impl AgentHandle {
    /// Its state as it was last stored, whether it works, is paused, has ended or runs in another process.
    /// Gives `None` before its first step, and once it is [forgotten](super::Swarm::forget).
    ///
    /// A function's variables are no state. The [`Chat`](crate::agent::Chat) of a
    /// [`Role::agent`](super::Role::agent) or [`responder`](super::Role::responder) is a field of it:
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
    /// If the swarm is not [attached](super::SwarmBuilder::attach), for which `store::Memory` will do; if the
    /// store fails; or if the state is no `S`.
    pub async fn state<S: DeserializeOwned>(&self) -> Result<Option<S>, SwarmError> {
        let core = &self.seat.core;
        core.check_attached("reading an agent's state")?;
        let run = core.run_id(self.profile().name());
        match self.read(|| core.settings.store.state_at(&run, None)).await {
            Ok(state) => S::deserialize(state).map(Some).map_err(|error| {
                SwarmError::Invalid(format!("the state of `{}` does not fit: {error}", self.id()))
            }),
            Err(StoreError::NotFound(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The mail that it has yet to take, in order, with its children's notices and the replies that it waits
    /// for. Mail in hand is not among it, and an agent that has ended has none.
    ///
    /// # Errors
    ///
    /// If the swarm is closed, or the store fails.
    pub async fn inbox(&self) -> Result<Vec<Mail>, SwarmError> {
        if !self.is_alive().await? {
            return Ok(Vec::new());
        }
        if self.seat.core.settings.is_durable {
            return Ok(self.read(|| self.stored_inbox()).await?);
        }
        Ok(self.local().map_or_else(Vec::new, |member| {
            let papers = member.desk.papers();
            unread(&papers.ledger, papers.kept.iter().chain(&papers.ahead))
        }))
    }

    async fn stored_inbox(&self) -> Result<Vec<Mail>, StoreError> {
        let (core, name) = (&self.seat.core, self.profile().name());
        // Before the ledger, since the agent may meanwhile keep a piece and remove it from here.
        let mailbox = core.settings.mailboxes.read(&core.mailbox(&name.key), 0, usize::MAX).await?;
        // What it has stored may be a commit behind.
        if let Some(member) = self.local()
            && let papers = member.desk.papers()
            && papers.is_stored()
        {
            let ahead = past_cursor(&papers.ledger, mailbox, |mail| papers.mark(mail));
            return Ok(unread(&papers.ledger, papers.kept.iter().chain(&ahead)));
        }
        let stored = StoredLasting::load(&*core.settings.store, &core.run_id(name)).await?;
        let (ledger, kept) = (stored.get(LEDGER)?.unwrap_or_default(), stored.all(KEPT)?);
        let mark = |mail: &Mail| stored.get(&mark_name(&mail.id().origin)).ok()?;
        Ok(unread(&ledger, kept.iter().chain(&past_cursor(&ledger, mailbox, mark))))
    }
}

/// Leaves out second copies too, which a sender that has resumed may have sent.
fn past_cursor(
    ledger: &Ledger,
    mut mailbox: Vec<(u64, Mail)>,
    mark: impl Fn(&Mail) -> Option<u64>,
) -> Vec<(u64, Mail)> {
    let mut seen = HashSet::new();
    let mut is_first =
        |mail: &Mail| Some(mail.id().number) > mark(mail) && seen.insert(mail.id().clone());
    mailbox.retain(|(position, mail)| {
        *position > ledger.cursor && (!mail.0.may_repeat || is_first(mail))
    });
    mailbox
}

fn unread<'a>(ledger: &'a Ledger, pieces: impl Iterator<Item = &'a (u64, Mail)>) -> Vec<Mail> {
    let returned = ledger.in_hand.iter().filter(|held| held.is_returned).map(|held| &held.mail);
    let all = returned.chain(pieces.map(|(_, mail)| mail));
    all.filter(|mail| !matches!(mail.0.kind, Kind::Refusal(_))).cloned().collect()
}

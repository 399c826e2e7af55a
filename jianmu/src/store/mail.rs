//! What a swarm asks of the place where its mail waits.

use async_trait::async_trait;

use super::StoreError;
use crate::mail::{DeadLetter, Mail};

/// The result of [`MailStore::append_for`]. A store must be able to give every variant, so none will be
/// added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    /// The mailbox is full, and the mail is not stored.
    Full,
    /// The mail is stored. The caller must still wake the recipient's run.
    Stored,
    /// The mail is stored, and the recipient's run has been made due.
    StoredAndWoken,
}

impl Appended {
    pub(super) fn of(position: Option<u64>, has_woken: bool) -> Self {
        match position {
            None => Self::Full,
            Some(_) if has_woken => Self::StoredAndWoken,
            Some(_) => Self::Stored,
        }
    }
}

/// Where a swarm's mail waits. A mailbox is named by any text, and exists once it has mail.
///
/// Each piece of mail gets a position, which is higher than any that its mailbox has given before. A reader
/// must see a position only after all lower ones. A recipient stores how far it has read with its own state,
/// and drops duplicates, so a store need not do either.
#[async_trait]
pub trait MailStore: Send + Sync + 'static {
    /// Adds `mail`, and gives its position; or `None`, if the mailbox already holds `capacity` pieces.
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError>;

    /// Like [`append`](Self::append). `run` is the recipient's run. If this store also keeps that run, it
    /// makes the run due in the same transaction. By default this only appends.
    async fn append_for(
        &self,
        run: &str,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Appended, StoreError> {
        let _ = run;
        Ok(Appended::of(self.append(mailbox, mail, capacity).await?, false))
    }

    /// A number that changes whenever the store may have lost power. Implement it only if a power cut can
    /// make the store give the same position twice. When it changes, recipients also look for new mail at
    /// positions that they have passed.
    fn restarts(&self) -> Option<u64> {
        None
    }

    /// The first `limit` pieces past the position `after`, with their positions. It does not wait.
    async fn read(
        &self,
        mailbox: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError>;

    /// Removes the pieces up to and including the position `through`.
    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError>;

    /// Keeps a dead letter of `swarm`, unless it has one of the same agent and mail id.
    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError>;

    /// The latest `limit` dead letters of `swarm`, or of one agent in it, oldest first.
    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError>;

    /// Calls `ring` with the name of each mailbox that another process appends to, once the mail can be read.
    /// Calls it with `None` if any mailbox may have new mail. This never returns. By default it calls
    /// `ring(None)` every 0.1 s.
    async fn watch(&self, ring: &(dyn for<'a> Fn(Option<&'a str>) + Send + Sync)) {
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            ring(None);
        }
    }
}

#[warn(clippy::missing_trait_methods)]
#[async_trait]
impl<T: MailStore + ?Sized> MailStore for std::sync::Arc<T> {
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        T::append(self, mailbox, mail, capacity).await
    }

    async fn append_for(
        &self,
        run: &str,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Appended, StoreError> {
        T::append_for(self, run, mailbox, mail, capacity).await
    }

    fn restarts(&self) -> Option<u64> {
        T::restarts(self)
    }

    async fn read(
        &self,
        mailbox: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError> {
        T::read(self, mailbox, after, limit).await
    }

    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
        T::remove_through(self, mailbox, through).await
    }

    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
        T::set_aside(self, swarm, letter).await
    }

    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        T::dead_letters(self, swarm, agent, limit).await
    }

    async fn watch(&self, ring: &(dyn for<'a> Fn(Option<&'a str>) + Send + Sync)) {
        T::watch(self, ring).await;
    }
}

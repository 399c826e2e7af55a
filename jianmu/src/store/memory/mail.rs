//! Mailboxes in this process's memory.

use std::collections::{HashMap, HashSet, VecDeque};

use async_trait::async_trait;

use super::Memory;
use crate::core::lock;
use crate::mail::{DeadLetter, Mail, MailId};
use crate::store::{Appended, MailStore, StoreError};

/// Older dead letters are forgotten, so that a swarm that runs for ever does not keep growing.
const MAX_DEAD_LETTERS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Mailboxes {
    boxes: HashMap<String, VecDeque<(u64, Mail)>>,
    position: u64,
    dead: VecDeque<(String, DeadLetter)>,
    dead_keys: HashSet<(String, String, MailId)>,
}

impl Mailboxes {
    fn append(&mut self, mailbox: &str, mail: &Mail, capacity: usize) -> Option<u64> {
        let pieces = match self.boxes.get_mut(mailbox) {
            Some(pieces) => pieces,
            None => self.boxes.entry(mailbox.to_owned()).or_default(),
        };
        if pieces.len() >= capacity {
            return None;
        }
        self.position += 1;
        pieces.push_back((self.position, mail.clone()));
        Some(self.position)
    }
}

fn key(swarm: &str, letter: &DeadLetter) -> (String, String, MailId) {
    (swarm.to_owned(), letter.agent.clone(), letter.mail.id().clone())
}

#[async_trait]
impl MailStore for Memory {
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        Ok(lock(&self.0).mail.append(mailbox, mail, capacity))
    }

    async fn append_for(
        &self,
        run: &str,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Appended, StoreError> {
        let contents = &mut *lock(&self.0);
        let position = contents.mail.append(mailbox, mail, capacity);
        if position.is_some() {
            contents.wake(run, false);
        }
        Ok(Appended::of(position, contents.queues.get(run).is_some()))
    }

    async fn read(
        &self,
        mailbox: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError> {
        let past = |pieces: &VecDeque<(u64, Mail)>| {
            let first = pieces.partition_point(|(position, _)| *position <= after);
            pieces.range(first..).take(limit).cloned().collect()
        };
        Ok(lock(&self.0).mail.boxes.get(mailbox).map(past).unwrap_or_default())
    }

    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
        let boxes = &mut lock(&self.0).mail.boxes;
        if let Some(pieces) = boxes.get_mut(mailbox) {
            pieces.drain(..pieces.partition_point(|(position, _)| *position <= through));
            if pieces.is_empty() {
                boxes.remove(mailbox);
            }
        }
        Ok(())
    }

    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
        let Mailboxes { dead, dead_keys, .. } = &mut lock(&self.0).mail;
        if dead_keys.insert(key(swarm, letter)) {
            dead.push_back((swarm.to_owned(), letter.clone()));
        }
        for (swarm, oldest) in dead.drain(..dead.len().saturating_sub(MAX_DEAD_LETTERS)) {
            dead_keys.remove(&key(&swarm, &oldest));
        }
        Ok(())
    }

    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        let dead = &lock(&self.0).mail.dead;
        let wanted = dead
            .iter()
            .filter(|(of, letter)| of == swarm && agent.is_none_or(|agent| agent == letter.agent));
        let mut letters =
            Vec::from_iter(wanted.rev().take(limit).map(|(_, letter)| letter.clone()));
        letters.reverse();
        Ok(letters)
    }
}

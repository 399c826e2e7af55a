//! Mailboxes and dead letters as subjects of the stream.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::link::RETRY_TIME;
use super::stream::decode;
use super::{Nats, subjects};
use crate::core::unique;
use crate::mail::{DeadLetter, Mail};
use crate::store::{MailStore, StoreError};

/// How often every mailbox is checked anyway. A bell, the notification of new mail, is not stored, and its
/// sender may die before sending it.
const RING_ALL: Duration = Duration::from_secs(5);
/// How long an append waits for its bell to be sent.
const BELL: Duration = Duration::from_millis(100);

/// A unique id for one append, by which the server drops a retry. The mail's own id will not do, because the
/// same mail may rightly be appended again.
fn call_id() -> String {
    format!("{:016x}{:016x}", unique(), unique())
}

impl Nats {
    /// Appends unless the mailbox is full. It counts the mail, and then publishes on condition that none has
    /// been added since.
    async fn append_within(
        &self,
        subject: &str,
        body: Vec<u8>,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        let stream = &self.0;
        let id = call_id();
        let _turn = stream.turn(subject).await;
        loop {
            let last = stream.last(subject).await?;
            let held = if last == 0 { 0 } else { stream.count(subject).await? };
            if held >= capacity {
                return Ok(None);
            }
            let position = stream.publish(subject, Some(&id), Some(last), body.clone()).await?;
            if position.is_some() {
                return Ok(position);
            }
        }
    }
}

#[async_trait]
impl MailStore for Nats {
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        let link = &self.0.link;
        let prefix = &self.0.name;
        let subject = subjects::mailbox(prefix, mailbox)?;
        let body = serde_json::to_vec(mail).map_err(StoreError::backend)?;
        let position = match capacity {
            usize::MAX => self.0.publish(&subject, Some(&call_id()), None, body).await?,
            _ => timeout(RETRY_TIME * 2, self.append_within(&subject, body, capacity))
                .await
                .map_err(|_| link.failure("an append timed out; the server is away or busy"))??,
        };
        if position.is_some() {
            // The mail is stored, so a bell that fails only delays it.
            let bell = link.client.publish(subjects::bell(prefix), mailbox.to_owned().into());
            // Without the flush, the bell would be lost if the store were dropped next.
            let _ = timeout(BELL, async { (bell.await, link.client.flush().await) }).await;
        }
        Ok(position)
    }

    fn restarts(&self) -> Option<u64> {
        Some(self.0.link.connections())
    }

    async fn read(
        &self,
        mailbox: &str,
        mut after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError> {
        let subject = subjects::mailbox(&self.0.name, mailbox)?;
        let mut pieces = Vec::new();
        while pieces.len() < limit
            && let Some(stored) = self.0.next(&subject, after).await?
        {
            after = stored.sequence;
            pieces.push((after, decode(&stored)?));
        }
        Ok(pieces)
    }

    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
        self.0.purge(&subjects::mailbox(&self.0.name, mailbox)?, through).await
    }

    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
        let subject = subjects::dead_letter(&self.0.name, swarm, letter)?;
        let body = serde_json::to_vec(letter).map_err(StoreError::backend)?;
        // Only this letter has this subject, and the server takes it only while the subject is empty. So a
        // letter is stored once.
        self.0.publish(&subject, None, Some(0), body).await.map(drop)
    }

    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        let filter = subjects::dead_letters(&self.0.name, swarm, agent)?;
        // A stream can only be searched forwards.
        let mut latest = VecDeque::new();
        let mut after = 0;
        while let Some(stored) = self.0.next(&filter, after).await? {
            after = stored.sequence;
            latest.push_back(stored);
            if latest.len() > limit {
                latest.pop_front();
            }
        }
        latest.iter().map(decode).collect()
    }

    async fn watch(&self, ring: &(dyn for<'a> Fn(Option<&'a str>) + Send + Sync)) {
        let link = &self.0.link;
        let mut gaps = link.gaps.clone();
        loop {
            if let Ok(mut bells) = link.client.subscribe(subjects::bell(&self.0.name)).await {
                gaps.mark_unchanged();
                // The first tick is at once, for mail that came before the subscription.
                let mut ticks = interval(RING_ALL);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                loop {
                    tokio::select! {
                        bell = bells.next() => match bell {
                            Some(bell) => ring(str::from_utf8(&bell.payload).ok()),
                            None => break,
                        },
                        Ok(()) = gaps.changed() => ring(None),
                        _ = ticks.tick() => ring(None),
                    }
                }
            }
            sleep(RING_ALL).await;
            ring(None);
        }
    }
}

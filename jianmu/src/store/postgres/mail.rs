//! Mailboxes in the same schema as the runs.

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use super::Postgres;
use super::listeners::POLL_INTERVAL;
use super::values::{Values, column, number};
use crate::core::unique;
use crate::mail::{DeadLetter, Mail};
use crate::store::{Appended, MailStore, StoreError, at_most};

fn json<T: DeserializeOwned>(row: &Row, index: usize) -> Result<T, StoreError> {
    serde_json::from_slice(column(row, index)?)
        .map_err(|error| StoreError::Corrupt(format!("a piece of mail is unreadable: {error}")))
}

impl Postgres {
    /// Gives the mail's position, and whether `run` has been made due.
    async fn append_mail(
        &self,
        run: Option<&str>,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<(Option<u64>, bool), StoreError> {
        let values: Values<'_> = &[
            &mailbox.as_bytes(),
            &serde_json::to_vec(mail).map_err(StoreError::unencodable)?,
            &i64::try_from(capacity).ok(),
            &run.map(str::as_bytes),
            &unique().cast_signed(),
            &self.database.memory().as_secs_f64(),
        ];
        let rows = self
            .database
            .rows("SELECT * FROM @append_mail($1, $2, $3, $4, $5, $6)", values)
            .await?;
        let Some(row) = rows.first() else { return Ok((None, false)) };
        Ok((column::<Option<i64>>(row, 0)?.map(i64::unsigned_abs), column(row, 1)?))
    }
}

#[async_trait]
impl MailStore for Postgres {
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        Ok(self.append_mail(None, mailbox, mail, capacity).await?.0)
    }

    async fn append_for(
        &self,
        run: &str,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Appended, StoreError> {
        let (position, has_woken) = self.append_mail(Some(run), mailbox, mail, capacity).await?;
        Ok(Appended::of(position, has_woken))
    }

    async fn read(
        &self,
        mailbox: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError> {
        let sql =
            "SELECT position, mail FROM @mail WHERE sha256(mailbox) = sha256($1) AND position > $2
            ORDER BY position LIMIT $3";
        let rows = self
            .database
            .rows(sql, &[&mailbox.as_bytes(), &at_most(after), &at_most(limit)])
            .await?;
        rows.iter().map(|row| Ok((number(row, 0)?, json(row, 1)?))).collect()
    }

    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
        let sql = "DELETE FROM @mail WHERE sha256(mailbox) = sha256($1) AND position <= $2";
        self.database.rows(sql, &[&mailbox.as_bytes(), &at_most(through)]).await.map(drop)
    }

    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
        let sql = "INSERT INTO @dead_letters (swarm, agent, id, letter) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let values: Values<'_> = &[
            &swarm.as_bytes(),
            &letter.agent.as_bytes(),
            &letter.mail.id().to_string().into_bytes(),
            &serde_json::to_vec(letter).map_err(StoreError::unencodable)?,
        ];
        self.database.rows(sql, values).await.map(drop)
    }

    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        let sql = "SELECT letter FROM @dead_letters WHERE sha256(swarm) = sha256($1) AND ($2 IS NULL OR sha256(agent) = sha256($2))
            ORDER BY position DESC LIMIT $3";
        let values: Values<'_> = &[&swarm.as_bytes(), &agent.map(str::as_bytes), &at_most(limit)];
        self.database.rows(sql, values).await?.iter().rev().map(|row| json(row, 0)).collect()
    }

    async fn watch(&self, ring: &(dyn for<'a> Fn(Option<&'a str>) + Send + Sync)) {
        let mut mailboxes = self.lease.listeners().mailboxes.subscribe();
        loop {
            ring(None);
            let next_poll = Instant::now() + POLL_INTERVAL;
            while let Ok(Ok(mailbox)) = timeout_at(next_poll, mailboxes.recv()).await
                && Instant::now() < next_poll
            {
                ring(Some(&mailbox));
            }
        }
    }
}

//! Mailboxes in the same file as the runs.

use async_trait::async_trait;
use rusqlite::params;

use super::Sqlite;
use super::queries::Database;
use super::worker::Fault;
use crate::mail::{DeadLetter, Mail};
use crate::store::at_most;
use crate::store::{Appended, MailStore, StoreError};

impl Database {
    /// Inside a transaction.
    fn append(&self, mailbox: &str, mail: &Mail, capacity: usize) -> Result<Option<u64>, Fault> {
        let sql = "INSERT INTO mail (mailbox, mail) SELECT ?1, ?2
            WHERE ?3 = 0x7fffffffffffffff OR (SELECT count(*) FROM mail WHERE mailbox = ?1) < ?3 RETURNING position";
        let values = params![mailbox, serde_json::to_string(mail)?, at_most(capacity)];
        Ok(self.rows(sql, values, |row| Ok(row.get::<_, i64>(0)?))?.pop().map(i64::unsigned_abs))
    }
}

#[async_trait]
impl MailStore for Sqlite {
    async fn append(
        &self,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Option<u64>, StoreError> {
        let mail = mail.clone();
        let append = self.0.ask(mailbox, move |database, mailbox| {
            database.write(true, |this| this.append(mailbox, &mail, capacity))
        });
        append.await
    }

    async fn append_for(
        &self,
        run: &str,
        mailbox: &str,
        mail: &Mail,
        capacity: usize,
    ) -> Result<Appended, StoreError> {
        let (mailbox, mail) = (mailbox.to_owned(), mail.clone());
        let append = self.0.ask(run, move |database, run| {
            database.write(true, |this| {
                let position = this.append(&mailbox, &mail, capacity)?;
                Ok(Appended::of(position, position.is_some() && this.wake(run, false)?))
            })
        });
        append.await
    }

    async fn read(
        &self,
        mailbox: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, Mail)>, StoreError> {
        let sql = "SELECT position, mail FROM mail WHERE mailbox = ? AND position > ? ORDER BY position LIMIT ?";
        let read = self.0.ask(mailbox, move |database, mailbox| {
            database.rows(sql, params![mailbox, at_most(after), at_most(limit)], |row| {
                Ok((
                    row.get::<_, i64>(0)?.unsigned_abs(),
                    serde_json::from_str(&row.get::<_, String>(1)?)?,
                ))
            })
        });
        read.await
    }

    async fn remove_through(&self, mailbox: &str, through: u64) -> Result<(), StoreError> {
        let sql = "DELETE FROM mail WHERE mailbox = ? AND position <= ?";
        let prune = self.0.ask(mailbox, move |database, mailbox| {
            database.write(false, |this| this.execute(sql, params![mailbox, at_most(through)]))
        });
        prune.await.map(drop)
    }

    async fn set_aside(&self, swarm: &str, letter: &DeadLetter) -> Result<(), StoreError> {
        let (sql, letter) =
            ("INSERT OR IGNORE INTO dead_letters VALUES (?, ?, ?, ?)", letter.clone());
        let keep = self.0.ask(swarm, move |database, swarm| {
            let values = params![
                swarm,
                letter.agent,
                letter.mail.id().to_string(),
                serde_json::to_string(&letter)?
            ];
            database.write(true, |this| this.execute(sql, values))
        });
        keep.await.map(drop)
    }

    async fn dead_letters(
        &self,
        swarm: &str,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        let sql = "SELECT letter FROM dead_letters WHERE swarm = ?1 AND (?2 IS NULL OR agent = ?2) ORDER BY rowid DESC LIMIT ?3";
        let agent = agent.map(String::from);
        let read = self.0.ask(swarm, move |database, swarm| {
            database.rows(sql, params![swarm, agent, at_most(limit)], |row| {
                Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
            })
        });
        Ok(read.await?.into_iter().rev().collect())
    }
}

//! Inboxes and events, as SQL; and telling a run's owner of news.

use std::time::{Duration, Instant};

use rusqlite::params;

use super::queries::{Database, parse_status};
use super::queue::{STEP_OF_RUN, after};
use super::worker::Fault;
use crate::store::{Delivered, Delivery, EventBatch, Topic, at_most};

/// How often a process that owns runs looks for what other processes have written.
pub(super) const NEWS_INTERVAL: Duration = Duration::from_millis(20);

/// How many rows of `news` are kept. A process that falls further behind tells all its owners.
const KEPT_NEWS: i64 = 10_000;

/// How far this process has read the table `news`.
pub(super) struct NewsCursor {
    position: i64,
    read_at: Instant,
}

impl Database {
    pub fn deliver(&mut self, run: &str, delivery: &Delivery) -> Result<Delivered, Fault> {
        self.write(true, |this| {
            let sql = "SELECT key, status, unread, unread_bytes,
                EXISTS (SELECT 1 FROM signal_keys WHERE run = runs.key AND signal_keys.key = ?2) FROM runs WHERE id = ?1";
            let found = this.rows(sql, params![run, delivery.key], |row| {
                Ok(<(i64, Option<String>, i64, i64, bool)>::try_from(row)?)
            });
            let (key, status, unread, bytes, is_known) = found?.pop().unwrap_or_default();
            let status = status.map(parse_status).transpose()?;
            let verdict = delivery.verdict(status, is_known, (unread.unsigned_abs(), bytes.unsigned_abs()));
            if verdict != Delivered::Added {
                return Ok(verdict);
            }
            this.execute(
                "UPDATE runs SET delivered = delivered + 1, unread = unread + 1, unread_bytes = unread_bytes + ? WHERE key = ?",
                [at_most(delivery.data.len()), key],
            )?;
            this.execute(
                "INSERT INTO inbox SELECT key, delivered, ?, ? FROM runs WHERE key = ?",
                params![delivery.is_order, delivery.data, key],
            )?;
            if let Some(signal_key) = &delivery.key {
                this.execute("INSERT INTO signal_keys VALUES (?, ?)", params![key, signal_key])?;
            }
            this.wake(run, true).map(|_| verdict)
        })
    }

    pub fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, Fault> {
        let sql =
            "SELECT position, data FROM inbox WHERE run = ? AND position > ? ORDER BY position";
        self.rows(sql, [self.key(run)?, at_most(after)], |row| {
            Ok((row.get::<_, i64>(0)?.unsigned_abs(), row.get(1)?))
        })
    }

    /// Inside a transaction: removes the entries at `positions`, and with `drops_orders` all orders.
    pub fn take_entries(
        &self,
        key: i64,
        positions: &[u64],
        drops_orders: bool,
    ) -> Result<(), Fault> {
        let size = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(0)?);
        let mut sizes = Vec::new();
        for position in positions {
            let sql = "DELETE FROM inbox WHERE run = ? AND position = ? RETURNING length(data)";
            sizes.extend(self.rows(sql, [key, at_most(*position)], size)?);
        }
        if drops_orders {
            let sql = "DELETE FROM inbox WHERE run = ? AND is_order RETURNING length(data)";
            sizes.extend(self.rows(sql, [key], size)?);
        }
        if !sizes.is_empty() {
            let sql = "UPDATE runs SET unread = unread - ?, unread_bytes = unread_bytes - ? WHERE key = ?";
            self.execute(sql, [at_most(sizes.len()), sizes.iter().sum(), key])?;
        }
        Ok(())
    }

    /// Inside a transaction.
    pub fn add_events(&self, key: i64, events: &EventBatch) -> Result<(), Fault> {
        let sql =
            format!("INSERT INTO events SELECT run, ?2, {STEP_OF_RUN}, ?3 FROM (SELECT ?1 AS run)");
        self.execute(&sql, params![key, at_most(events.last), events.data]).map(drop)
    }

    pub fn events(&self, run: &str, after: u64, limit: usize) -> Result<Vec<EventBatch>, Fault> {
        let sql = "SELECT last, data FROM events WHERE run = ? AND last > ? ORDER BY last LIMIT ?";
        self.rows(sql, [self.key(run)?, at_most(after), at_most(limit)], |row| {
            Ok(EventBatch::new(row.get::<_, i64>(0)?.unsigned_abs(), row.get(1)?))
        })
    }

    /// Inside a transaction: makes the run due. Says whether it is in a queue.
    ///
    /// Subscribers are told before the commit, but their queries wait for it on this thread.
    pub fn wake(&self, run: &str, tells_owner: bool) -> Result<bool, Fault> {
        let sql = "UPDATE queue SET due = iif(is_aside, NULL, ?), is_answered = NOT is_aside WHERE run = ?";
        let is_queued = self.execute(sql, [after(Duration::ZERO), self.key(run)?])? > 0;
        if is_queued {
            self.subscribers.announce_work();
        }
        if tells_owner {
            self.execute("INSERT INTO news (run) VALUES (?)", [run])?;
            self.execute(
                "DELETE FROM news WHERE position <= last_insert_rowid() - ?",
                [KEPT_NEWS],
            )?;
            self.subscribers.notify(run, Topic::Inbox);
        }
        Ok(is_queued)
    }

    /// Tells this process's owners of what other processes have sent to their runs, if it is time to look.
    pub fn read_news(&mut self) -> Result<(), Fault> {
        if !self.subscribers.has_owners() {
            self.news = None;
            return Ok(());
        }
        let position = match &self.news {
            Some(cursor) if cursor.read_at.elapsed() < NEWS_INTERVAL => return Ok(()),
            Some(cursor) => {
                let sql = "SELECT position, run FROM news WHERE position > ? ORDER BY position";
                let news =
                    self.rows(sql, [cursor.position], |row| Ok(<(i64, String)>::try_from(row)?))?;
                if news.first().is_some_and(|(first, _)| *first > cursor.position + 1) {
                    self.subscribers.notify_owners();
                }
                for (_, run) in &news {
                    self.subscribers.notify(run, Topic::Inbox);
                }
                news.last().map_or(cursor.position, |(last, _)| *last)
            }
            // A new owner reads its inbox after this.
            None => {
                let sql = "SELECT coalesce(max(position), 0) FROM news";
                self.rows(sql, [], |row| Ok(row.get(0)?))?.pop().unwrap_or_default()
            }
        };
        self.news = Some(NewsCursor { position, read_at: Instant::now() });
        Ok(())
    }
}

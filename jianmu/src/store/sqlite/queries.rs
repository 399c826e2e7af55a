//! The store's operations, as SQL.

use std::path::Path;
use std::time::{Instant, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::holds::{Holds, Marker};
use super::inbox::NewsCursor;
use super::schema;
use super::worker::Fault;
use crate::core::clock::{from_unix_millis, unix_millis};
use crate::core::request::{Answer, AnswerError, Request};
use crate::store::StepInfo;
use crate::store::at_most;
use crate::store::sealed::{RequestRow, seal_request};
use crate::store::subscribers::Subscribers;
use crate::store::{Commit, RunInfo, RunStatus, Step, StoreError, Swap, Topic};

/// The last step that a run can have, and the mask of the number in a step's key.
const LAST_STEP: i64 = u32::MAX as i64;

pub(super) struct Database {
    pub connection: Connection,
    pub holds: Holds,
    /// When the queued runs' holds are next checked for ones that have fallen.
    pub next_hold_check: Instant,
    is_syncing: Option<bool>,
    pub subscribers: Subscribers,
    /// `None` while this process owns no run.
    pub news: Option<NewsCursor>,
}

fn step_key(run: i64, number: u64) -> Option<i64> {
    u32::try_from(number).ok().map(|number| run << 32 | i64::from(number))
}

fn step_number(key: i64) -> u64 {
    (key & LAST_STEP).unsigned_abs()
}

pub(super) fn parse_status(text: String) -> Result<RunStatus, Fault> {
    Ok(serde_json::from_value(text.into())?)
}

/// A commit, and whose it is.
pub(super) struct Write {
    pub run: String,
    pub key: i64,
    pub holder: String,
    pub commit: Commit,
}

impl Database {
    pub fn open(path: &Path, subscribers: Subscribers) -> Result<Self, Fault> {
        let connection = schema::open(path)?;
        Ok(Self {
            connection,
            holds: Holds::open(schema::holds_folder(path)?)?,
            next_hold_check: Instant::now(),
            is_syncing: None,
            subscribers,
            news: None,
        })
    }

    /// Writes a whole copy of the database to a new file.
    pub fn back_up(&self, copy: &Path) -> Result<(), Fault> {
        let copy = std::path::absolute(copy)?;
        let name = copy.to_str().ok_or(Fault::Refused("the name of the copy is not Unicode"))?;
        schema::create_private(&copy).map_err(|error| {
            std::io::Error::new(error.kind(), format!("the copy `{name}` cannot be made: {error}"))
        })?;
        self.execute("VACUUM INTO ?", [name]).inspect_err(|_| _ = std::fs::remove_file(&copy))?;
        Ok(std::fs::File::options().write(true).open(&copy)?.sync_all()?)
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize, Fault> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    /// Runs `change` in one transaction. With `sync`, it is on the disk before this returns.
    pub fn write<T>(
        &mut self,
        sync: bool,
        change: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.is_syncing != Some(sync) {
            self.connection.execute_batch(if sync {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })?;
            self.is_syncing = Some(sync);
        }
        self.execute("BEGIN IMMEDIATE", [])?;
        let result = change(self).and_then(|value| self.execute("COMMIT", []).map(|_| value));
        // SQLite rolls back by itself after some errors.
        if !self.connection.is_autocommit() {
            self.execute("ROLLBACK", [])?;
        }
        result
    }

    /// The run's key, or 0, which no run has.
    pub fn key(&self, run: &str) -> Result<i64, Fault> {
        Ok(self
            .connection
            .prepare_cached("SELECT key FROM runs WHERE id = ?")?
            .query_row([run], |row| row.get(0))
            .optional()?
            .unwrap_or(0))
    }

    /// Fails unless `holder` holds the run. Gives the run's status, if it has a step.
    pub fn check_holder(&self, run: &str, key: i64, holder: &str) -> Result<Option<String>, Fault> {
        let sql = "SELECT status FROM runs WHERE key = ? AND holder = ?";
        let mut statement = self.connection.prepare_cached(sql)?;
        let status = statement.query_row(params![key, holder], |row| row.get(0)).optional()?;
        status.ok_or_else(|| StoreError::Lost(run.to_owned()).into())
    }

    pub fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, Fault> {
        // No byte of UTF-8 is 0xff, so this is above every key with the prefix.
        let sql =
            "SELECT key, value FROM records WHERE key >= ?1 AND key < ?1 || x'ff' ORDER BY key";
        self.rows(sql, [prefix], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn swap_records(&mut self, swaps: &[Swap]) -> Result<bool, Fault> {
        self.write(true, |this| {
            for Swap { key, expected, .. } in swaps {
                let sql = "SELECT value FROM records WHERE key = ?";
                if this.rows(sql, [key], |row| Ok(row.get::<_, Vec<u8>>(0)?))?.pop() != *expected {
                    return Ok(false);
                }
            }
            for Swap { key, new, .. } in swaps {
                match new {
                    Some(new) => {
                        this.execute("REPLACE INTO records VALUES (?, ?)", params![key, new])?
                    }
                    None => this.execute("DELETE FROM records WHERE key = ?", [key])?,
                };
            }
            Ok(true)
        })
    }

    pub fn hold(&mut self, run: &str) -> Result<(i64, Marker), Fault> {
        self.write(false, |this| {
            for holder in this.rows("SELECT holder FROM runs WHERE id = ?", [run], |row| {
                Ok(row.get::<_, String>(0)?)
            })? {
                if !holder.is_empty() && this.holds.stands(&holder)? {
                    return Err(StoreError::Held(run.to_owned()).into());
                }
            }
            let marker = this.holds.mark()?;
            if this.execute("UPDATE runs SET holder = ?2 WHERE id = ?1", [run, marker.name()])? == 0
            {
                this.execute("INSERT INTO runs (id, holder) VALUES (?, ?)", [run, marker.name()])?;
            }
            let key = this.key(run)?;
            this.execute("UPDATE queue SET is_held = 1 WHERE run = ?", [key])?;
            Ok((key, marker))
        })
    }

    /// Stores all, or none.
    pub fn commit(&mut self, writes: &[Write]) -> Result<(), Fault> {
        let sync = writes.iter().any(|write| write.commit.sync);
        self.write(sync, |this| writes.iter().try_for_each(|write| this.add(write)))
    }

    fn add(&self, Write { run, key, holder, commit }: &Write) -> Result<(), Fault> {
        let key = *key;
        let Commit { step, status, opened, closed, taken, signals, events, .. } = commit;
        let step_key = step_key(key, step.number)
            .ok_or(Fault::Refused("the run has used all its steps; fork it"))?;
        let time = at_most(unix_millis(SystemTime::now()));
        let stored_status = self.check_holder(run, key, holder)?;
        self.execute(
            "INSERT INTO steps VALUES (?, ?, ?, ?)",
            params![step_key, time, step.is_snapshot, step.data],
        )?;
        let status_name = serde_json::to_value(status)?;
        if stored_status.as_deref() != status_name.as_str() {
            self.execute(
                "UPDATE runs SET status = ? WHERE key = ?",
                params![status_name.as_str(), key],
            )?;
        }
        self.take_entries(key, taken, status.has_finished())?;
        if let Some(signals) = signals {
            let sql = "UPDATE runs SET signals = ? WHERE key = ?";
            self.execute(sql, params![serde_json::to_string(signals)?, key])?;
        }
        if let Some(events) = events {
            self.add_events(key, events)?;
        }
        self.subscribers.notify(run, Topic::Progress);
        for request in opened {
            self.execute(
                "INSERT INTO requests VALUES (?, ?, ?, NULL, 1)",
                params![key, request.id(), seal_request(request)?],
            )?;
        }
        closed.iter().try_for_each(|id| {
            self.execute(
                "UPDATE requests SET is_open = 0 WHERE run = ? AND id = ?",
                params![key, id],
            )
            .map(drop)
        })
    }

    pub fn delete(&mut self, run: &str, key: i64, holder: &str) -> Result<(), Fault> {
        self.write(true, |this| {
            this.check_holder(run, key, holder)?;
            this.execute(
                "DELETE FROM steps WHERE key BETWEEN ?1 AND ?1 + ?2",
                [key << 32, LAST_STEP],
            )?;
            for table in ["requests", "queue", "inbox", "signal_keys", "events"] {
                this.execute(&format!("DELETE FROM {table} WHERE run = ?"), [key])?;
            }
            this.execute("DELETE FROM runs WHERE key = ?", [key]).map(drop)
        })
    }

    /// All of them, or the one with this id.
    pub fn runs(&self, id: Option<&str>) -> Result<Vec<RunInfo>, Fault> {
        let last_step = "SELECT max(steps.key) FROM steps WHERE steps.key BETWEEN runs.key << 32 AND (runs.key << 32) + ?1";
        let aside = "SELECT reason FROM queue WHERE run = runs.key AND is_aside";
        let which = if id.is_some() { "id = ?2" } else { "?2 IS NULL" };
        let sql = format!(
            "SELECT id, status, ({last_step}), ({aside}), (SELECT queue FROM queue WHERE run = runs.key), signals, unread,
                (SELECT coalesce(max(last), 0) FROM events WHERE run = runs.key) FROM runs WHERE status IS NOT NULL AND {which} ORDER BY id"
        );
        self.rows(&sql, params![LAST_STEP, id], |row| {
            let (status, signals) = (parse_status(row.get(1)?)?, row.get::<_, Option<String>>(5)?);
            Ok(RunInfo {
                queue: row.get(4)?,
                signals: serde_json::from_str(signals.as_deref().unwrap_or("[]"))?,
                unread: row.get::<_, i64>(6)?.unsigned_abs(),
                last_event: row.get::<_, i64>(7)?.unsigned_abs(),
                ..RunInfo::new(row.get(0)?, status, step_number(row.get(2)?), row.get(3)?)
            })
        })
    }

    pub fn history(&self, run: &str) -> Result<Vec<StepInfo>, Fault> {
        self.rows(
            "SELECT key, time FROM steps WHERE key BETWEEN ?1 AND ?1 + ?2 ORDER BY key",
            [self.key(run)? << 32, LAST_STEP],
            |row| {
                let time = from_unix_millis(row.get::<_, i64>(1)?.unsigned_abs());
                Ok(StepInfo::new(step_number(row.get(0)?), time))
            },
        )
    }

    pub fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, Fault> {
        let key = self.key(run)?;
        let Some(last) = step_key(key, step.unwrap_or(u32::MAX.into())) else {
            return Ok(Vec::new());
        };
        let snapshot = "SELECT key FROM steps WHERE key BETWEEN ?1 AND ?2 AND is_snapshot ORDER BY key DESC LIMIT 1";
        let query = format!(
            "SELECT key, is_snapshot, data FROM steps WHERE key BETWEEN coalesce(({snapshot}), ?1) AND ?2 ORDER BY key"
        );
        let steps = self.rows(&query, [key << 32, last], |row| {
            Ok(Step::new(step_number(row.get(0)?), row.get(1)?, row.get(2)?))
        })?;
        let is_there = step.is_none() || steps.last().map(|last| last.number) == step;
        Ok(if is_there { steps } else { Vec::new() })
    }

    pub fn compact(&mut self, run: &str, snapshot: &Step) -> Result<(), Fault> {
        self.write(true, |this| {
            let key = this.key(run)?;
            let step = step_key(key, snapshot.number);
            if this.execute(
                "UPDATE steps SET is_snapshot = 1, data = ?2 WHERE key = ?1",
                params![step, snapshot.data],
            )? == 1
            {
                this.execute(
                    "DELETE FROM steps WHERE key >= ? AND key < ?",
                    params![key << 32, step],
                )?;
                this.execute(
                    "DELETE FROM events WHERE run = ?1 AND step < ?2 AND last < (SELECT max(last) FROM events WHERE run = ?1)",
                    [key, at_most(snapshot.number)],
                )?;
            }
            Ok(())
        })
    }

    pub fn requests(&self, run: &str) -> Result<Vec<Request>, Fault> {
        let query = "SELECT id, request FROM requests WHERE run = ? AND is_open AND answer IS NULL ORDER BY rowid";
        self.rows(query, [self.key(run)?], |row| {
            let (id, request) = <(String, String)>::try_from(row)?;
            Ok(RequestRow { id: &id, request: request.as_bytes() }.request()?)
        })
    }

    pub fn answers(&self, key: i64) -> Result<Vec<(String, Answer)>, Fault> {
        let query = "SELECT id, request, answer FROM requests WHERE run = ? AND is_open AND answer IS NOT NULL";
        self.rows(query, [key], |row| {
            let (id, request, answer) = <(String, String, String)>::try_from(row)?;
            let answer = RequestRow { id: &id, request: request.as_bytes() }
                .read_answer(answer.as_bytes())?;
            Ok((id, answer))
        })
    }

    pub fn resolve(&mut self, run: &str, id: &str, answer: &Answer) -> Result<(), Fault> {
        self.write(true, |this| {
            let key = this.key(run)?;
            let query = "SELECT request, answer, is_open FROM requests WHERE run = ? AND id = ?";
            let asked = this
                .rows(query, params![key, id], |row| {
                    Ok(<(String, Option<String>, bool)>::try_from(row)?)
                })?
                .pop();
            let (request, earlier, is_open) =
                asked.ok_or_else(|| StoreError::from(AnswerError::NotOpen(id.to_owned())))?;
            let row = RequestRow { id, request: request.as_bytes() };
            let earlier = earlier.map(|earlier| row.read_answer(earlier.as_bytes())).transpose()?;
            if row.request()?.admit(answer, earlier.as_ref(), is_open).map_err(StoreError::from)? {
                this.execute(
                    "UPDATE requests SET answer = ?3 WHERE run = ?1 AND id = ?2",
                    params![key, id, row.write_answer(answer)?],
                )?;
                this.wake(run, true)?;
            }
            Ok(())
        })
    }
}

//! Queues of runs, as SQL. Times are milliseconds since 1970.
//!
//! `runs.holder` and the hold's marker decide who holds a run. `queue.is_held` only lets a claim pass over the held runs
//! without reading them. A hold that falls with no release leaves it set, until `free_fallen_holds` notices.

use std::time::{Duration, Instant, SystemTime};

use rusqlite::params;

use super::holds::Marker;
use super::queries::Database;
use super::worker::Fault;
use crate::core::clock::unix_millis;
use crate::store::at_most;
use crate::store::{Release, Topic};

/// Holds are checked at every claim if there are fewer than this many. Each further batch of this size adds a pause
/// between two checks, so that checking takes a small share of the time.
const HOLDS_PER_PAUSE: usize = 16;
const CHECK_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_CHECK_PAUSE: Duration = Duration::from_secs(1);

const CRASHES: &str =
    "CASE WHEN claimed_at IS NULL THEN 0 WHEN step > claimed_at THEN 1 ELSE crashes + 1 END";
/// The number of the latest step of the row's `run`.
pub(super) const STEP_OF_RUN: &str = "coalesce((SELECT max(steps.key) & 0xffffffff FROM steps WHERE steps.key BETWEEN run << 32 AND run << 32 | 0xffffffff), 0)";

pub(super) struct Claimed {
    pub key: i64,
    pub run: String,
    pub queue: String,
    pub crashes: u32,
    pub reason: Option<String>,
}

pub(super) fn after(pause: Duration) -> i64 {
    at_most(pause.as_millis() + u128::from(unix_millis(SystemTime::now())))
}

impl Database {
    pub fn enqueue(&mut self, run: &str, queue: &str) -> Result<(), Fault> {
        self.write(true, |this| {
            this.execute("INSERT OR IGNORE INTO runs (id, holder) VALUES (?, '')", [run])?;
            this.execute("DELETE FROM queue WHERE run = ? AND is_aside", [this.key(run)?])?;
            let sql = "INSERT OR IGNORE INTO queue (run, queue, due, is_held)
                SELECT key, ?2, ?3, holder != '' FROM runs WHERE key = ?1";
            this.subscribers.announce_work();
            this.execute(sql, params![this.key(run)?, queue, after(Duration::ZERO)]).map(drop)
        })
    }

    pub fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, Fault> {
        let sql = "SELECT count(*) FROM (
            SELECT 1 FROM queue WHERE due IS NOT NULL AND queue IN (SELECT value FROM json_each(?)) LIMIT ?)";
        let values = params![serde_json::to_string(queues)?, at_most(limit)];
        let count = self.rows(sql, values, |row| Ok(row.get::<_, i64>(0)?))?.pop();
        Ok(count.unwrap_or_default().unsigned_abs())
    }

    /// Lets claims see the runs whose holds were dropped, or whose processes died, if it is time to look for those.
    fn free_fallen_holds(&mut self) -> Result<(), Fault> {
        if Instant::now() < self.next_hold_check {
            return Ok(());
        }
        let sql = "SELECT run, holder FROM queue JOIN runs ON runs.key = run WHERE is_held";
        let held = self.rows(sql, [], |row| Ok(<(i64, String)>::try_from(row)?))?;
        let batches = u32::try_from(held.len() / HOLDS_PER_PAUSE).unwrap_or(u32::MAX);
        let fallen = self.holds.fallen(held)?;
        if !fallen.is_empty() {
            self.write(false, |this| {
                // Another process may have claimed the run meanwhile.
                let sql = "UPDATE queue SET is_held = 0 WHERE run = ?1 AND (SELECT holder FROM runs WHERE key = ?1) = ?2";
                for (key, holder) in &fallen {
                    this.execute(sql, params![key, holder])?;
                }
                Ok(())
            })?;
        }
        self.next_hold_check = Instant::now() + (CHECK_PAUSE * batches).min(LONGEST_CHECK_PAUSE);
        Ok(())
    }

    /// The due runs that nobody holds.
    fn free(&self, queues: &str, limit: usize, max_crashes: u32) -> Result<Vec<Claimed>, Fault> {
        let sql = format!(
            "SELECT run, id, queue, {CRASHES} AS count, reason, holder FROM (SELECT *, {STEP_OF_RUN} AS step FROM queue INDEXED BY unheld_by_due JOIN runs ON runs.key = run
                WHERE queue IN (SELECT value FROM json_each(?)) AND due <= ? AND NOT is_held ORDER BY due) WHERE count <= ?"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let (mut rows, mut free) =
            (statement.query(params![queues, after(Duration::ZERO), max_crashes])?, Vec::new());
        while let Some(row) = rows.next()?.filter(|_| free.len() < limit) {
            let holder: String = row.get(5)?;
            if holder.is_empty() || !self.holds.stands(&holder)? {
                free.push(Claimed {
                    key: row.get(0)?,
                    run: row.get(1)?,
                    queue: row.get(2)?,
                    crashes: row.get(3)?,
                    reason: row.get(4)?,
                });
            }
        }
        Ok(free)
    }

    pub fn claim(
        &mut self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<(Claimed, Marker)>, Fault> {
        let queues = serde_json::to_string(queues)?;
        self.free_fallen_holds()?;
        // An idle worker takes no write lock.
        if self.free(&queues, 1, max_crashes)?.is_empty() {
            return Ok(Vec::new());
        }
        self.write(false, |this| {
            let free = this.free(&queues, limit, max_crashes)?.into_iter();
            free.map(|claimed| {
                let marker = this.holds.mark()?;
                this.execute("UPDATE runs SET holder = ? WHERE key = ?", params![marker.name(), claimed.key])?;
                let sql = format!("UPDATE queue SET is_held = 1, is_answered = 0, crashes = ?, claimed_at = {STEP_OF_RUN} WHERE run = ?");
                this.execute(&sql, params![claimed.crashes, claimed.key]).map(|_| (claimed, marker))
            })
            .collect()
        })
    }

    pub fn release(
        &mut self,
        run: &str,
        key: i64,
        holder: &str,
        how: &Release,
    ) -> Result<(), Fault> {
        self.write(false, |this| {
            this.check_holder(run, key, holder)?;
            this.execute("UPDATE runs SET holder = '' WHERE key = ?", [key])?;
            this.execute("UPDATE queue SET is_held = 0 WHERE run = ?", [key])?;
            this.subscribers.announce_work();
            this.subscribers.notify(run, Topic::Progress);
            match how {
                Release::Wait(pause) => this.execute(
                    "UPDATE queue SET due = iif(is_answered, due, ?), is_answered = 0, claimed_at = NULL, crashes = 0, reason = NULL WHERE run = ? AND NOT is_aside",
                    params![pause.map(after), key],
                ),
                Release::Crashed { reason, after: pause } => this.execute("UPDATE queue SET due = ?, reason = ? WHERE run = ? AND NOT is_aside", params![after(*pause), reason, key]),
                Release::SetAside(reason) => this.execute("UPDATE queue SET due = NULL, reason = ?, is_aside = 1 WHERE run = ?", params![reason, key]),
                Release::Done => this.execute("DELETE FROM queue WHERE run = ?", [key]),
            }
            .map(drop)
        })
    }
}

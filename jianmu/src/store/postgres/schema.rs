//! Making the schema, or bringing it up to date, while other processes do the same.

use super::database::{Database, Fault};
use super::values::column;
use crate::store::StoreError;

/// Each takes the schema from the version before.
const MIGRATIONS: [&str; 2] = [include_str!("v1.sql"), include_str!("v2.sql")];

/// The functions that this crate calls. Each carries its own settings, since a pooler keeps none for a connection.
const ENTRY_POINTS: [&str; 15] = [
    "add_events",
    "announce",
    "answer_request",
    "append_mail",
    "beat",
    "claim_runs",
    "commit_step",
    "commit_steps",
    "compact_run",
    "delete_run",
    "deliver",
    "free_runs",
    "release_run",
    "swap_records",
    "wake_run",
];

/// "jnmu"
const LOCK: i32 = 0x6a6e_6d75;

/// The name is put into SQL, so it is kept to what is plain there.
pub(super) fn check_name(name: &str) -> Result<(), StoreError> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && (1..=63).contains(&name.len()) {
        return Ok(());
    }
    Err(StoreError::Value(format!(
        "the schema's name {name:?} must be 1 to 63 lower-case letters, digits or underscores"
    )))
}

pub(super) async fn check_exists(database: &Database, name: &str) -> Result<(), StoreError> {
    let sql = format!(
        "SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'jianmu_version'"
    );
    if database.attempt(&sql, &[]).await?.is_empty() {
        return Err(StoreError::NotFound(format!("the schema `{name}` holds no jianmu store")));
    }
    Ok(())
}

pub(super) async fn migrate(database: &Database, name: &str) -> Result<(), StoreError> {
    let steps = String::from_iter(MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
        format!(
            "IF (SELECT version FROM jianmu_version) < {version} THEN
                {sql}
                UPDATE jianmu_version SET version = {version};
            END IF;"
        )
    }));
    // A plan is cached, so one that was made while a table was small must not scan it.
    let settings = String::from_iter(ENTRY_POINTS.map(|function| {
        format!(r#"ALTER FUNCTION {function} SET search_path = "{name}" SET enable_seqscan = off SET jit = off;"#)
    }));
    let known = MIGRATIONS.len() as u64;
    // One message is one transaction, which the server finishes even if this process freezes.
    let script = format!(
        r#"SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock({LOCK}, hashtext('{name}')), set_config('search_path', '"{name}"', true);
        DO $migration$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
                CREATE SCHEMA "{name}";
            END IF;
            IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'jianmu_version') THEN
                CREATE TABLE jianmu_version AS SELECT 0::bigint AS version;
            END IF;
            IF (SELECT version FROM jianmu_version) < {known} THEN
                {steps}
                {settings}
            END IF;
        END $migration$"#
    );
    let run = async { Ok(database.client().await?.batch_execute(&script).await?) };
    Fault::within(database.attempt_time(), run).await?;
    let rows = database.attempt("SELECT version FROM @jianmu_version", &[]).await?;
    let found = rows.first().map_or(Ok(0), |row| column::<i64>(row, 0))?.unsigned_abs();
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(()) }
}

//! Making the schema, or bringing it up to date, while other processes do the same.

use super::database::{Database, Fault};
use crate::store::StoreError;

/// Each takes the schema from the version before.
const MIGRATIONS: [&str; 1] = [include_str!("v1.sql")];

/// "jnmu"
const LOCK: i32 = 0x6a6e_6d75;

/// The name is put into SQL and into the connection's options, so it is kept to what is plain in both.
pub(super) fn check_name(name: &str) -> Result<(), StoreError> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && (1..=63).contains(&name.len()) {
        return Ok(());
    }
    Err(StoreError::Value(format!(
        "the schema's name {name:?} must be 1 to 63 lower-case letters, digits or underscores"
    )))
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
    // One message is one transaction, which the server finishes even if this process freezes.
    let script = format!(
        r#"SELECT pg_advisory_xact_lock({LOCK}, hashtext('{name}'));
        DO $migration$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
                CREATE SCHEMA "{name}";
            END IF;
            IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'jianmu_version') THEN
                CREATE TABLE jianmu_version AS SELECT 0::bigint AS version;
            END IF;
            {steps}
        END $migration$"#
    );
    let read = async {
        let client = database.client().await?;
        client.batch_execute(&script).await?;
        Ok::<i64, Fault>(
            client.query_one("SELECT version FROM jianmu_version", &[]).await?.try_get(0)?,
        )
    };
    let found = Fault::within(database.attempt_time(), read).await?.unsigned_abs();
    let known = MIGRATIONS.len() as u64;
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(()) }
}

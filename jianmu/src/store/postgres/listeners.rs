//! Passing the server's notifications on, and polling for those that do not come.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::broadcast;

use super::database::Database;
use super::values::{column, text};
use crate::store::subscribers::Subscribers;
use crate::store::{StoreError, Topic};

/// How often the server is asked for what a notification would have told. A pooler in transaction mode passes
/// none on.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Listeners {
    pub runs: Subscribers,
    /// The names of mailboxes that have new mail.
    pub mailboxes: broadcast::Sender<String>,
}

impl Listeners {
    pub fn new() -> Self {
        Self { runs: Subscribers::default(), mailboxes: broadcast::Sender::new(1024) }
    }

    /// A notification is empty, or is a letter and a name in base64.
    pub fn hear(&self, notification: &str) {
        let (topic, name) = notification.split_at_checked(1).unwrap_or_default();
        let name = STANDARD.decode(name).ok().and_then(|name| String::from_utf8(name).ok());
        match (topic, name) {
            ("i", Some(run)) => self.runs.notify(&run, Topic::Inbox),
            ("p", Some(run)) => self.runs.notify(&run, Topic::Progress),
            ("m", Some(mailbox)) => _ = self.mailboxes.send(mailbox),
            _ => self.runs.announce_work(),
        }
    }

    /// Tells the owners in this process of their runs' news, with one query for all of them. It never returns.
    pub async fn poll(self, database: Arc<Database>, owner: impl Fn() -> i64) {
        let mut seen = HashMap::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.runs.has_owners()
                && let Ok(rings) = rings(&database, owner()).await
            {
                for (run, _) in rings.iter().filter(|(run, count)| seen.get(*run) != Some(*count)) {
                    self.runs.notify(run, Topic::Inbox);
                }
                seen = rings;
            }
        }
    }
}

/// How often the owner has been rung about each of its runs.
async fn rings(database: &Database, owner: i64) -> Result<HashMap<String, i64>, StoreError> {
    let sql = "SELECT id, rings FROM @runs WHERE owner = $1 AND rings > 0";
    let rows = database.attempt(sql, &[&owner]).await?;
    rows.iter().map(|row| Ok((text(column(row, 0)?)?, column(row, 1)?))).collect()
}

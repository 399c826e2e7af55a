//! Showing that this store is alive, and hearing of work, on a connection of its own.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::abandoned::Sweeper;
use super::database::{Database, Fault};
use super::listeners::Listeners;
use super::values::query;
use crate::core::lock;
use crate::core::unique;
use crate::store::StoreError;

/// A row of `owners`.
pub(super) struct Owner {
    pub id: i64,
    is_reaped: AtomicBool,
}

impl Owner {
    fn new() -> Arc<Self> {
        Arc::new(Self { id: unique().cast_signed(), is_reaped: AtomicBool::new(false) })
    }

    pub fn stands(&self) -> bool {
        !self.is_reaped.load(Ordering::Relaxed)
    }
}

struct Shared {
    owner: Mutex<Arc<Owner>>,
    listeners: Listeners,
}

impl Shared {
    fn owner(&self) -> Arc<Owner> {
        lock(&self.owner).clone()
    }
}

/// A task that ends when this is dropped.
struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Dropping it ends the store's tasks.
pub(super) struct Lease {
    shared: Arc<Shared>,
    pub sweeper: Sweeper,
    _tasks: [Task; 2],
}

impl Lease {
    pub fn owner(&self) -> Arc<Owner> {
        self.shared.owner()
    }

    pub fn listeners(&self) -> &Listeners {
        &self.shared.listeners
    }
}

pub(super) struct HeartbeatConfig {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pub schema: String,
    pub lease: Duration,
}

struct HeartbeatConnection {
    client: Client,
    _listener: Task,
}

impl HeartbeatConfig {
    pub async fn start(self, database: Arc<Database>) -> Result<Lease, StoreError> {
        let shared =
            Arc::new(Shared { owner: Mutex::new(Owner::new()), listeners: Listeners::new() });
        let line = Fault::within(database.attempt_time(), self.dial(&shared)).await?;
        Fault::within(database.attempt_time(), self.beat(&line, &shared.owner(), true)).await?;
        let present = shared.clone();
        let owner = move || present.owner().id;
        let polls =
            Task(tokio::spawn(shared.listeners.clone().poll(database.clone(), owner.clone())));
        let sweeper = Sweeper::start(database, owner);
        let beats = Task(tokio::spawn(self.keep_beating(shared.clone(), line)));
        Ok(Lease { shared, sweeper, _tasks: [beats, polls] })
    }

    async fn dial(&self, shared: &Arc<Shared>) -> Result<HeartbeatConnection, Fault> {
        let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
        let heard = shared.clone();
        let listener = Task(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    heard.listeners.hear(notification.payload());
                }
            }
        }));
        client.batch_execute(&format!(r#"LISTEN "{}""#, self.schema)).await?;
        Ok(HeartbeatConnection { client, _listener: listener })
    }

    async fn beat(
        &self,
        line: &HeartbeatConnection,
        owner: &Owner,
        is_new: bool,
    ) -> Result<bool, Fault> {
        let lease = self.lease.as_secs_f64();
        let sql = "SELECT @beat($1, $2, $3)";
        let rows = query(&line.client, &self.schema, sql, &[&owner.id, &lease, &is_new]).await?;
        Ok(rows.first().map_or(Ok(false), |row| row.try_get(0))?)
    }

    async fn renew(&self, line: &HeartbeatConnection, shared: &Shared) -> Result<(), Fault> {
        let owner = shared.owner();
        if !self.beat(line, &owner, false).await? {
            tracing::warn!("the lease on PostgreSQL ran out, and the runs held under it are lost");
            owner.is_reaped.store(true, Ordering::Relaxed);
            let next = Owner::new();
            self.beat(line, &next, true).await?;
            *lock(&shared.owner) = next;
        }
        Ok(())
    }

    async fn keep_beating(self, shared: Arc<Shared>, mut line: HeartbeatConnection) {
        let (pause, limit) = (self.lease / 6, (self.lease / 3).max(Duration::from_secs(1)));
        loop {
            sleep(pause).await;
            while let Err(fault) = Fault::within(limit, self.renew(&line, &shared)).await {
                tracing::warn!(%fault, "a heartbeat failed; reconnecting");
                line = loop {
                    sleep(pause.min(Duration::from_millis(100))).await;
                    if let Ok(line) = Fault::within(limit * 2, self.dial(&shared)).await {
                        break line;
                    }
                };
                // Notifications were missed meanwhile.
                shared.listeners.runs.announce_work();
            }
        }
    }
}

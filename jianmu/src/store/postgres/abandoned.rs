//! Freeing the runs of holds that were dropped, or that never reached their caller.

use crate::core::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::database::Database;

/// A token, on one run or on all that a claim may have taken.
#[derive(Clone)]
pub(super) struct Ticket {
    pub owner: i64,
    pub token: i64,
    pub run: Option<String>,
}

/// The tokens that are given up and may still be on a run, by run.
///
/// It is the process's and not a store's, so that a run which one store drops is free to any other at once.
static GIVEN_UP: Mutex<BTreeMap<Option<String>, Vec<i64>>> = Mutex::new(BTreeMap::new());

fn given_up() -> MutexGuard<'static, BTreeMap<Option<String>, Vec<i64>>> {
    lock(&GIVEN_UP)
}

/// The tokens that a new hold on `run` may displace.
pub(super) fn tokens(run: &str) -> Vec<i64> {
    let given_up = given_up();
    [None, Some(run.to_owned())]
        .iter()
        .filter_map(|run| given_up.get(run))
        .flatten()
        .copied()
        .collect()
}

/// A ticket, which is listed in [`GIVEN_UP`] for as long as this lives.
struct Abandoned {
    ticket: Ticket,
    /// A statement that got no reply may yet take the run, so it is freed again until then.
    until: Instant,
    /// What [`Sweeper::flush`] waits for.
    _unswept: Option<watch::Receiver<()>>,
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        let mut given_up = given_up();
        if let Some(tokens) = given_up.get_mut(&self.ticket.run) {
            tokens.retain(|token| *token != self.ticket.token);
            if tokens.is_empty() {
                given_up.remove(&self.ticket.run);
            }
        }
    }
}

/// When this is dropped, its task takes the store's owner off the server, and ends.
pub(super) struct Sweeper(mpsc::UnboundedSender<Abandoned>, watch::Sender<()>);

impl Sweeper {
    pub fn start(database: Arc<Database>, owner: impl Fn() -> i64 + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let _left = sweep(&database, receiver).await;
            // If this fails, the lease runs out.
            let leave = "WITH gone AS (DELETE FROM @owners WHERE id = $1) SELECT @announce()";
            let owner = owner();
            let _ = database.attempt(leave, &[&owner]).await;
        });
        Self(sender, watch::Sender::new(()))
    }

    /// Frees whatever the ticket holds now, or comes to hold within `doubt`.
    pub fn abandon(&self, ticket: Ticket, doubt: Duration) {
        given_up().entry(ticket.run.clone()).or_default().push(ticket.token);
        let _unswept = doubt.is_zero().then(|| self.1.subscribe());
        let _ = self.0.send(Abandoned { ticket, until: Instant::now() + doubt, _unswept });
    }

    /// Waits until the holds that were dropped are free.
    pub async fn flush(&self) {
        self.1.closed().await;
    }
}

/// Runs until the store is dropped, and gives what is left.
async fn sweep(
    database: &Database,
    mut arrivals: mpsc::UnboundedReceiver<Abandoned>,
) -> Vec<Abandoned> {
    let mut pending = Vec::new();
    loop {
        let _ =
            timeout(Duration::from_millis(500), arrivals.recv_many(&mut pending, usize::MAX)).await;
        if !pending.is_empty() {
            let tickets = || pending.iter().map(|abandoned| &abandoned.ticket);
            let owners = Vec::from_iter(tickets().map(|ticket| ticket.owner));
            let tokens = Vec::from_iter(tickets().map(|ticket| ticket.token));
            let runs =
                Vec::from_iter(tickets().map(|ticket| ticket.run.as_deref().map(str::as_bytes)));
            let start = Instant::now();
            match database
                .attempt("SELECT @free_runs($1, $2, $3)", &[&owners, &tokens, &runs])
                .await
            {
                Ok(_) => pending.retain(|abandoned| abandoned.until > start),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
        if arrivals.is_closed() && arrivals.is_empty() {
            return pending;
        }
    }
}

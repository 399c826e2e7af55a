//! One suite, run on every store.

mod history;
mod holds;
mod queues;
mod records;
mod requests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jianmu::prelude::*;
use jianmu::store::{Claim, Memory, Release, RunStatus, Sqlite, StoreError, Swap};
use jianmu::{AnswerError, RequestKind, RunError, StepError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;

use super::suspend;
use crate::agent::succeed;
#[cfg(target_os = "linux")]
use crate::support::postgres::Schema;

/// An empty place for runs.
pub trait Site {
    /// A connection of its own, as another process would have.
    async fn open(&self) -> Arc<dyn Store>;

    /// Takes the one held run from its owner, who is not told.
    fn revoke(&self, run: &str);
}

impl Site for Memory {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(self.clone())
    }

    fn revoke(&self, run: &str) {
        Memory::revoke(self, run);
    }
}

pub struct SqliteFile(pub tempfile::TempDir);

impl Default for SqliteFile {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Site for SqliteFile {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(Sqlite::open(self.0.path().join("runs.db")).await.unwrap())
    }

    fn revoke(&self, _: &str) {
        let files = self.0.path().join("runs.db-holds").read_dir().unwrap();
        let marker = files.map(|file| file.unwrap().path()).find(|path| path.extension().is_some());
        std::fs::remove_file(marker.unwrap()).unwrap();
    }
}

#[cfg(target_os = "linux")]
impl Site for Schema {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(self.connect().await)
    }

    fn revoke(&self, _: &str) {
        self.sql("UPDATE runs SET owner = NULL");
    }
}

macro_rules! suite {
    ($($group:ident::$test:ident),* $(,)?) => {
        suite!(memory: Memory::new(), all() => $($group::$test)*);
        suite!(sqlite: SqliteFile::default(), all() => $($group::$test)*);
        #[cfg(target_os = "linux")]
        suite!(postgres: Schema::fresh(), has_postgres => $($group::$test)*);
    };
    ($module:ident: $site:expr, $can_run:meta => $($group:ident::$test:ident)*) => {
        mod $module {
            use super::*;

            $(#[tokio::test]
            #[cfg_attr(not($can_run), ignore = "needs PostgreSQL")]
            async fn $test() {
                $group::$test($site).await;
            })*
        }
    };
}

suite![
    holds::a_run_has_one_owner_and_is_free_once_that_is_dropped,
    holds::a_stale_owner_cannot_commit_and_its_effect_is_unknown,
    holds::a_revoked_owner_begins_no_effect,
    history::runs_history_and_requests_are_listed,
    requests::a_request_takes_one_answer_of_its_kind,
    requests::a_withdrawn_request_takes_no_answer,
    history::the_state_is_read_at_any_step,
    history::a_fork_from_before_an_answer_asks_afresh,
    history::a_fork_needs_a_free_id_and_a_step,
    history::pruning_forgets_history_and_keeps_the_run,
    history::only_a_free_run_is_deleted,
    history::ids_and_state_hold_any_text,
    records::records_are_found_by_any_prefix_in_the_order_of_their_keys,
    records::records_are_swapped_all_or_not_at_all,
    records::concurrent_swaps_lose_no_increment,
    queues::long_names_are_told_apart,
    queues::claims_take_free_runs_of_their_queues_longest_due_first,
    queues::concurrent_claims_share_no_run,
    queues::a_released_run_is_due_when_it_was_told_to_be,
    queues::an_answer_makes_a_run_due,
    queues::crashes_are_counted_until_a_step_or_a_clean_release,
    queues::a_run_is_set_aside_until_it_is_enqueued_again,
];

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    note: String,
    paid: u32,
    size: Option<u32>,
}

/// The world outside: the key of each payment.
#[derive(Clone, Default)]
struct Bank {
    keys: Arc<Mutex<Vec<String>>>,
    /// If there is one, a payment lasts until it is notified.
    gate: Option<Arc<Notify>>,
}

impl Bank {
    fn keys(&self) -> Vec<String> {
        self.keys.lock().unwrap().clone()
    }
}

#[node]
async fn pay(paid: &mut u32, bank: &Bank, cx: &Ctx) -> Result<(), StepError> {
    let payment = |key| async move {
        bank.keys.lock().unwrap().push(key);
        if let Some(gate) = &bank.gate {
            gate.notified().await;
        }
        Ok::<_, std::io::Error>(1)
    };
    *paid += cx.step::<_, _, u32, _>("pay", payment).await?;
    Ok(())
}

#[node]
async fn ask_size(cx: &Ctx) -> Result<u32, StepError> {
    cx.question("size", "Which size?").await
}

fn order(bank: &Bank) -> Runner<Order> {
    let tree = tree! { <Order>
        sequence {
            repeat(3) { pay(&mut paid, bank = bank.clone()) },
            ask_size() -> size,
            pay(&mut paid, bank = bank.clone()),
        }
    };
    Runner::new(tree, Order::default())
}

async fn attach(site: &impl Site, run: &str, bank: &Bank) -> Runner<Order> {
    order(bank).attach(site.open().await, run).await.unwrap()
}

/// Takes a run as far as its question, and gives the request's id.
async fn start(site: &impl Site, run: &str, bank: &Bank) -> String {
    suspend(&mut attach(site, run, bank).await).await[0].id().to_owned()
}

async fn finish(site: &impl Site, run: &str, bank: &Bank, request: &str, size: u32) {
    site.open().await.resolve(run, request, Answer::Value(size.into())).await.unwrap();
    let mut runner = attach(site, run, bank).await;
    succeed(&mut runner).await;
    assert_eq!((runner.state().paid, runner.state().size), (4, Some(size)));
}

async fn steps(store: &impl Store, run: &str) -> Vec<u64> {
    store.history(run).await.unwrap().into_iter().map(|step| step.number).collect()
}

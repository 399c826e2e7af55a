//! The handle of a run, on every store. The worker has one connection, and the client another.
#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::{Memory, RunStatus, Sqlite, StoreError};
use jianmu::{EventKind, RunHandle, SignalError, Worker};
use tokio::time::sleep;

use super::{Add, Order, Stranger, Withdrawn, order, packed, till};
use crate::cluster::until;
use crate::support::postgres::{Pooler, Schema, Server};

type Shared = Arc<dyn Store>;

struct Site {
    server: Worker,
    client: Worker,
    store: Shared,
}

impl Site {
    fn new(server: impl Store, client: impl Store) -> Self {
        let worker = |store: Shared| Worker::new(store).tree("order", order).tree("till", till);
        let store: Shared = Arc::new(client);
        Self { server: worker(Arc::new(server)), client: worker(store.clone()), store }
    }

    async fn submit(&self, tree: &str, id: &str) -> RunHandle {
        assert!(self.client.submit(tree, id, Order::default()).await.unwrap());
        self.client.handle(id)
    }

    async fn until_parked(&self, run: &RunHandle) {
        let queues = [run.info().await.unwrap().queue.unwrap()];
        until("it is parked", async || self.store.count_active(&queues, 1).await.unwrap() == 0)
            .await;
    }
}

fn refusal<T: std::fmt::Debug>(result: Result<T, StoreError>) -> SignalError {
    match result {
        Err(StoreError::Signal(refusal)) => refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

async fn a_signal_may_come_early_or_wake_a_parked_run(site: &Site) {
    let (early, late) = (site.submit("order", "early").await, site.submit("order", "late").await);
    early.send(packed("A")).await.unwrap();
    let client = async {
        site.until_parked(&late).await;
        RunHandle::new(site.store.clone(), "late").send(packed("B")).await.unwrap();
        for (run, label) in [(&early, "A"), (&late, "B")] {
            assert!(matches!(run.join().await, Ok(Outcome::Succeeded)));
            assert_eq!(run.state::<Order>().await.unwrap().packed, Some(packed(label)));
        }
    };
    site.server.run(client).await;
}

async fn a_guard_is_tripped_and_a_run_cancelled_from_outside(site: &Site) {
    let (withdrawn, cancelled) = (site.submit("order", "w").await, site.submit("order", "c").await);
    let client = async {
        site.until_parked(&withdrawn).await;
        withdrawn.send(Withdrawn).await.unwrap();
        cancelled.cancel().await.unwrap();
        let Ok(Outcome::Failed(failure)) = withdrawn.join().await else {
            panic!("it has not failed")
        };
        assert_eq!(
            (failure.path(), failure.message()),
            ("reactive_sequence/stands", "it was withdrawn")
        );
        assert!(matches!(cancelled.join().await, Ok(Outcome::Cancelled)));
        cancelled.cancel().await.unwrap();

        let second_turn = |order: &mut Order| order.withdrawn = false;
        assert!(site.client.restart("order", "w", second_turn).await.unwrap());
        assert!(!site.client.restart("order", "w", second_turn).await.unwrap());
        withdrawn.send(packed("again")).await.unwrap();
        assert!(matches!(withdrawn.join().await, Ok(Outcome::Succeeded)));
    };
    site.server.run(client).await;
}

async fn bad_signals_are_refused_by_name_and_not_stored(site: &Site) {
    let run = site.submit("order", "o").await;
    assert_eq!(
        refusal(run.send(Stranger).await).to_string(),
        "the run `o` never receives the signal `Stranger`; it receives `Packed`, `Withdrawn`"
    );
    assert_eq!(
        refusal(site.client.handle("nobody").send(Withdrawn).await),
        SignalError::NoSuchRun("nobody".into())
    );
    assert!(matches!(
        refusal(run.send(packed(&"x".repeat(1 << 20))).await),
        SignalError::TooLarge { .. }
    ));
    assert!(matches!(
        refusal(site.client.start_or_send("order", "new", Order::default(), Stranger).await),
        SignalError::NotReceived { .. }
    ));
    assert_eq!((run.info().await.unwrap().unread, site.store.runs().await.unwrap().len()), (0, 1));

    assert!(run.send_once("k", packed("A")).await.unwrap());
    assert!(matches!(site.server.run(run.join()).await, Ok(Outcome::Succeeded)));
    assert_eq!(refusal(run.send(packed("B")).await), SignalError::Ended("o".into()));
    assert!(!run.send_once("k", packed("A")).await.unwrap());
}

async fn requests_are_answered_in_order_and_a_pause_holds_them(site: &Site) {
    let start = |number| site.client.start_or_send("till", "t", Order::default(), Add(number));
    let (first, second) = tokio::join!(start(1), start(2));
    assert_ne!(first.unwrap(), second.unwrap(), "one of them has submitted it");
    let run = site.client.handle("t");
    let client = async {
        assert_eq!(run.request(Add(3)).await.unwrap(), 6);
        run.pause().await.unwrap();
        until("it is paused", async || run.info().await.unwrap().status == RunStatus::Paused).await;
        run.send(Add(4)).await.unwrap();
        sleep(Duration::from_millis(700)).await;
        assert_eq!(run.state::<Order>().await.unwrap().total, 6);
        run.resume().await.unwrap();
        assert_eq!(run.request(Add(5)).await.unwrap(), 15);
    };
    site.server.run(client).await;
}

async fn events_are_numbered_and_followed_from_any_number(site: &Site) {
    let run = site.submit("till", "t").await;
    let read = async |after| {
        let (mut events, mut all) = (run.events(after), Vec::new());
        while let Some(event) = events.recv().await.unwrap() {
            assert!(
                event.run_id() == Some("t")
                    && event.time().elapsed().unwrap_or_default() < Duration::from_secs(600)
            );
            all.push((event.number(), matches!(event.kind(), EventKind::SignalTaken { .. })));
        }
        all
    };
    let client = async {
        for number in [1, 2] {
            run.request(Add(number)).await.unwrap();
            site.until_parked(&run).await;
        }
        run.cancel().await.unwrap();
    };
    let (live, ()) = site.server.run(async { tokio::join!(read(0), client) }).await;
    assert_eq!(
        live,
        [(1, true), (2, false), (3, false), (4, true), (5, false), (6, false), (7, false)]
    );
    assert_eq!(read(2).await, live[2..]);
}

macro_rules! everywhere {
    ($($test:ident),*) => {
        $(mod $test {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn memory() {
                let store = Memory::new();
                $test(&Site::new(store.clone(), store)).await;
            }

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let open = async || Sqlite::open(folder.path().join("runs.db")).await.unwrap();
                $test(&Site::new(open().await, open().await)).await;
            }

            #[tokio::test]
            #[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
            async fn postgres() {
                let schema = Schema::fresh();
                $test(&Site::new(schema.connect().await, schema.connect().await)).await;
            }
        })*

        #[tokio::test]
        #[cfg_attr(not(all(has_postgres, has_pgbouncer)), ignore = "needs PostgreSQL and PgBouncer")]
        async fn all_works_through_a_pooler_in_either_mode() {
            let server = Server::start();
            for mode in ["transaction", "session"] {
                let pooler = Pooler::start(&server, mode);
                $(
                    let schema = format!("{mode}_{}", &stringify!($test)[..12]);
                    let connect = async || jianmu::store::Postgres::builder(pooler.url()).schema(&schema).connect().await.unwrap();
                    $test(&Site::new(connect().await, connect().await)).await;
                )*
            }
            assert_eq!(server.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");
        }
    };
}

everywhere!(
    a_signal_may_come_early_or_wake_a_parked_run,
    a_guard_is_tripped_and_a_run_cancelled_from_outside,
    bad_signals_are_refused_by_name_and_not_stored,
    requests_are_answered_in_order_and_a_pause_holds_them,
    events_are_numbered_and_followed_from_any_number
);

#[tokio::test]
async fn a_full_inbox_refuses_signals_and_still_takes_a_cancel() {
    let store = Memory::new();
    let site = Site::new(store.clone(), store);
    let (run, large) = (site.submit("order", "o").await, packed(&"x".repeat((1 << 20) - 1000)));
    for _ in 0..64 {
        run.send(large.clone()).await.unwrap();
    }
    assert_eq!(refusal(run.send(large).await), SignalError::InboxFull("o".into()));
    run.cancel().await.unwrap();
    assert_eq!(run.info().await.unwrap().unread, 65);
}

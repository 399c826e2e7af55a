//! What PostgreSQL must survive: other processes, bad settings, and a server or network that goes away.
#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::StepError;
use jianmu::prelude::*;
use jianmu::store::{Postgres, Release, StoreError, Swap};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::agent::succeed;
use crate::support::postgres::{Schema, Server};
use crate::support::system::{MAKE_CERTIFICATE, until};

#[derive(State, Default, Serialize, Deserialize)]
struct Count {
    done: usize,
}

type Ledger = Arc<Mutex<Vec<String>>>;

#[node]
async fn act(done: &mut usize, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = |key| async move {
        ledger.lock().unwrap().push(key);
        tokio::time::sleep(Duration::from_millis(10)).await;
        Ok::<_, std::io::Error>(1)
    };
    *done += cx.step::<_, _, usize, _>("act", effect).await?;
    Ok(())
}

/// Has 40 effects, and meets `trouble` after the fifth.
async fn carry_on(store: &Postgres, trouble: impl Future<Output = ()>) {
    let ledger = Ledger::default();
    let tree = tree! { <Count> repeat(40) { act(&mut done, ledger = ledger.clone()) } };
    let mut runner = Runner::new(tree, Count::default()).attach(store.clone(), "a").await.unwrap();
    tokio::join!(succeed(&mut runner), async {
        until("five effects", || ledger.lock().unwrap().len() >= 5).await;
        trouble.await;
    });
    assert_eq!(ledger.lock().unwrap().len(), 40);
    assert_eq!(store.state_at("a", None).await.unwrap()["done"], 40);
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn first_connects_may_come_at_once() {
    let schema = Schema::fresh();
    let connects = tokio::task::JoinSet::from_iter((0..6).map(|_| schema.builder().connect()));
    let stores = Vec::from_iter(connects.join_all().await.into_iter().map(Result::unwrap));
    assert_eq!(schema.sql("SELECT count(*), (TABLE jianmu_version) FROM owners"), "6|2");
    drop(stores);
    until("the owners to leave", || schema.sql("SELECT count(*) FROM owners") == "0").await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_later_schema_and_bad_settings_are_refused() {
    let schema = Schema::fresh();
    schema.connect().await;
    schema.sql("UPDATE jianmu_version SET version = 9");
    let refusal = schema.builder().connect().await;
    assert!(matches!(refusal, Err(StoreError::Newer { found: 9, known: 2 })), "{refusal:?}");
    for builder in [schema.builder().schema("it's"), schema.builder().root_certificate_pem("none")]
    {
        assert!(matches!(builder.connect().await, Err(StoreError::Value(_))));
    }
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn errors_are_clear_and_hold_no_secret() {
    let server = Server::start();
    server.sql("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'right-secret'");
    server.shell("echo 'host all all 127.0.0.1/32 scram-sha-256' > pg_hba.conf");
    server.restart();
    let url = |password| server.url().replace("postgres@", &format!("app:{password}-secret@"));
    let check = |error: StoreError, wanted| {
        let said = format!("{error} {error:?}");
        assert!(said.contains(wanted) && !said.contains("secret"), "{said}");
    };
    let builder = Postgres::builder(url("right")).patience(Duration::from_millis(300));
    let store = builder.clone().connect().await.unwrap();
    assert!(!format!("{builder:?} {store:?}").contains("secret"));
    check(Postgres::connect(url("wrong")).await.unwrap_err(), "password authentication failed");
    check(Postgres::connect(url("right") + "&secret=1").await.unwrap_err(), "malformed");
    server.stop();
    check(builder.connect().await.unwrap_err(), "error connecting to server");
    check(store.runs().await.unwrap_err(), "PostgreSQL: `127.0.0.1`, port ");
    let unescaped = "postgres://app:my@%2Fsecret/word@127.0.0.1";
    check(Postgres::connect(unescaped).await.unwrap_err(), "`%40`");
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_run_carries_on_through_a_restart_longer_than_its_lease() {
    let server = Arc::new(Server::start());
    let store = Postgres::connect(server.url()).await.unwrap();
    let _rival =
        Postgres::builder(server.url()).lease(Duration::from_millis(100)).connect().await.unwrap();
    let away = server.clone();
    let restart = move || {
        away.stop();
        std::thread::sleep(Duration::from_millis(3100));
        away.start_again();
    };
    carry_on(&store, async { tokio::task::spawn_blocking(restart).await.unwrap() }).await;
}

/// Relays to the server. Once `lose` is set, the next reply that ends a query is swallowed, and its
/// connection goes silent.
async fn relay(port: u16, lose: Arc<AtomicBool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let front = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let ((mut asked, mut answer), (mut said, mut ask)) =
                (client.into_split(), server.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut asked, &mut ask).await });
            let lose = lose.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = said.read(&mut buffer).await {
                    let has_row = buffer[..length].windows(8).any(|bytes| bytes == b"SELECT 1");
                    if has_row && lose.swap(false, Ordering::Relaxed) {
                        std::future::pending::<()>().await;
                    }
                    let _ = answer.write_all(&buffer[..length]).await;
                }
            });
        }
    });
    front
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_change_whose_reply_is_lost_is_made_once() {
    let schema = Schema::fresh();
    let lose = Arc::new(AtomicBool::new(false));
    let lose_one = || assert!(!lose.swap(true, Ordering::Relaxed));
    let port = relay(schema.server.port(), lose.clone()).await;
    let builder =
        Postgres::builder(format!("host=127.0.0.1 port={port} user=postgres sslmode=disable"));
    // With so long a lease, no heartbeat takes the loss.
    let builder = builder.schema(&schema.name).lease(Duration::from_secs(3600));
    let store = builder.patience(Duration::from_secs(6)).connect().await.unwrap();
    carry_on(&store, async { lose_one() }).await;
    store.enqueue("a", "q").await.unwrap();
    let claim = loop {
        if let Some(claim) = store.claim(&["q".into()], 1, 0).await.unwrap().pop() {
            break claim;
        }
    };
    lose_one();
    claim.hold.release(Release::Done).await.unwrap();
    lose_one();
    assert!(store.swap_records(vec![Swap::new("a", None, Some(vec![1]))]).await.unwrap());
    assert!(!lose.load(Ordering::Relaxed));
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_frozen_store_loses_its_runs_and_then_works_again() {
    let schema = Schema::fresh();
    let frozen = schema.builder().lease(Duration::from_millis(300)).connect().await.unwrap();
    let stale = frozen.hold("a").await.unwrap();
    // This blocks the runtime, and so the heartbeat, while another runtime takes the run.
    let builder = schema.builder();
    let take_over = || {
        tokio::runtime::Runtime::new().unwrap().block_on(async move {
            tokio::time::sleep(Duration::from_millis(700)).await;
            let hold = builder.connect().await.unwrap().hold("a").await.unwrap();
            hold.release(Release::Done).await.unwrap();
        });
    };
    std::thread::spawn(take_over).join().unwrap();
    assert!(matches!(stale.delete().await, Err(StoreError::Lost(_))));
    until("the hold to fall", || !stale.stands()).await;
    assert!(frozen.hold("a").await.unwrap().stands());
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_claim_that_is_dropped_half_way_is_no_crash_and_leaks_nothing() {
    let schema = Schema::fresh();
    let (store, queues) = (schema.connect().await, ["q".to_owned()]);
    // Prepares the statement, so that the next claim is sent at its first poll.
    assert!(store.claim(&queues, 1, 0).await.unwrap().is_empty());
    store.enqueue("a", "q").await.unwrap();
    let mut claim = store.claim(&queues, 1, 0);
    assert!(futures_util::FutureExt::now_or_never(&mut claim).is_none());
    let is_held = || schema.sql("SELECT count(owner) FROM runs") == "1";
    until("the claim to land", is_held).await;
    drop(claim);
    until("the run to be freed", || !is_held()).await;
    assert_eq!(store.claim(&queues, 1, 0).await.unwrap().len(), 1);
}

#[tokio::test]
#[cfg_attr(not(all(has_postgres, has_openssl)), ignore = "needs PostgreSQL and openssl")]
async fn tls_is_verified_when_psql_would_verify_it() {
    let server = Server::start();
    let url = |mode| server.url().replace("disable", mode);
    let refusal = Postgres::connect(url("require")).await.unwrap_err().to_string();
    assert!(refusal.contains("does not support TLS"), "{refusal}");
    server.shell(MAKE_CERTIFICATE);
    let certificate =
        server.shell("chmod 600 server.key; echo 'ssl = on' >> postgresql.conf; cat server.crt");
    server.restart();
    let folder = tempfile::tempdir().unwrap();
    let [own, other] = ["own.crt", "other.crt"].map(|name| folder.path().join(name));
    std::fs::write(&own, &certificate).unwrap();
    let another = format!("mkdir other; cd other; {MAKE_CERTIFICATE}");
    server.shell(&another);
    std::fs::write(&other, server.shell("cat other/server.crt")).unwrap();
    let with_root =
        |mode, root: &std::path::Path| format!("{}&sslrootcert={}", url(mode), root.display());
    let stranger = url("require").replace("postgres@", "nobody@");
    for url in
        [url("verify-full"), with_root("require", &other), with_root("verify-ca", &other), stranger]
    {
        let refusal = Postgres::connect(&url).await.unwrap_err();
        assert!(
            matches!(refusal, StoreError::Refused(_)) && !refusal.is_transient(),
            "{url}: {refusal}"
        );
    }
    Postgres::connect(url("allow")).await.unwrap().flush().await;
    until("it has left", || {
        server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'jianmu'") == "0"
    })
    .await;
    let builders = [
        Postgres::builder(url("prefer")),
        Postgres::builder(url("require")),
        Postgres::builder(with_root("verify-ca", &own)),
        Postgres::builder(url("verify-full")).root_certificate_pem(certificate),
    ];
    for builder in builders {
        let _store = builder.connect().await.unwrap();
        let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
            WHERE application_name = 'jianmu'";
        assert_eq!(server.sql(sql), "t");
    }
}

/// The file that stands for the system's roots.
const SYSTEM_ROOTS: &str = "SSL_CERT_FILE";

#[tokio::test]
#[ignore = "it is the child of the next test"]
async fn with_own_system_roots() {
    let roots = std::env::var(SYSTEM_ROOTS).unwrap_or_default();
    if !roots.ends_with("test-roots.pem") {
        return;
    }
    let server = Server::start();
    let url = |mode| server.url().replace("disable", mode);
    server.shell(MAKE_CERTIFICATE);
    let certificate =
        server.shell("chmod 600 server.key; echo 'ssl = on' >> postgresql.conf; cat server.crt");
    std::fs::write(roots, certificate).unwrap();
    server.restart();
    let store = Postgres::connect(url("require")).await.unwrap();
    Postgres::connect(url("verify-ca")).await.unwrap();
    let misnamed = Postgres::connect(url("verify-ca").replace("127.0.0.1", "localhost")).await;
    assert!(matches!(misnamed, Err(StoreError::Refused(_))), "{misnamed:?}");

    server.shell(MAKE_CERTIFICATE);
    server.restart();
    let refusal = store.run("a").await.unwrap_err();
    assert!(matches!(refusal, StoreError::Refused(_)), "{refusal}");
}

#[test]
#[cfg_attr(not(all(has_postgres, has_openssl)), ignore = "needs PostgreSQL and openssl")]
fn the_systems_roots_vouch_only_for_a_name_and_a_verified_server_stays_verified() {
    let folder = tempfile::tempdir().unwrap();
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(crate::support::only("store::postgres::with_own_system_roots"))
        .env(SYSTEM_ROOTS, folder.path().join("test-roots.pem"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(folder.path().join("test-roots.pem").exists());
}

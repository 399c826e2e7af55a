//! What the NATS store must survive, and how it fails.

use std::process::Command;
use std::time::Duration;

use jianmu::store::{MailStore, Nats, StoreError};
use jianmu::swarm::{DeadLetter, Mail};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::support::nats::Server;
use crate::support::system::MAKE_CERTIFICATE;

const ANY: usize = usize::MAX;
const SECRET: &str = "hunter2";

fn mail(number: u64) -> Mail {
    Mail::for_test("sender", number, number)
}

async fn append(store: &Nats, mailbox: &str, number: u64) -> (u64, Mail) {
    (store.append(mailbox, &mail(number), ANY).await.unwrap().unwrap(), mail(number))
}

#[track_caller]
fn assert_says(error: StoreError, words: &str) {
    let shown = format!("{error} {error:?}");
    assert!(shown.contains(words) && !shown.contains(SECRET), "{shown}");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_restart_loses_no_mail_and_gives_no_position_again() {
    let mut server = Server::start();
    let store = Nats::connect(&server.url()).await.unwrap();
    let mut pieces = Vec::new();
    for number in 0..4 {
        pieces.push(append(&store, "a", number).await);
    }
    store.remove_through("a", pieces[0].0).await.unwrap();
    server.restart();
    assert_eq!(store.read("a", 0, ANY).await.unwrap(), pieces[1..]);
    let mut last = pieces[3].0;
    // First no mail is left, and then another mailbox holds its start.
    for number in 4..8 {
        store.remove_through("a", u64::MAX).await.unwrap();
        server.restart();
        if number == 5 {
            append(&store, "b", 0).await;
        }
        let piece = append(&store, "a", number).await;
        assert!(piece.0 > last, "{} after {last}", piece.0);
        assert_eq!(store.read("a", last, ANY).await.unwrap(), std::slice::from_ref(&piece));
        last = piece.0;
    }
    assert_eq!(store.read("b", 0, ANY).await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn appends_during_a_restart_are_each_stored_once() {
    let mut server = Server::start();
    let store = Nats::connect(&server.url()).await.unwrap();
    let appenders = [("a", ANY), ("b", 1000)].map(|(mailbox, capacity)| {
        let store = store.clone();
        tokio::spawn(async move {
            let mut pieces = Vec::new();
            for mail in (0..300).map(mail) {
                pieces.push((store.append(mailbox, &mail, capacity).await.unwrap().unwrap(), mail));
            }
            (mailbox, pieces)
        })
    });
    while store.read("b", 0, 3).await.unwrap().len() < 3 {}
    server.restart();
    for appender in appenders {
        let (mailbox, pieces) = appender.await.unwrap();
        assert_eq!(store.read(mailbox, 0, ANY).await.unwrap(), pieces);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn calls_fail_while_the_server_is_away_and_work_when_it_is_back() {
    let mut server = Server::start_with(&["-js", "--auth", SECRET]);
    let url = server.url().replace("//", &format!("//{SECRET}@"));
    let (store, lost) = (Nats::connect(&url).await.unwrap(), mail(1));
    let piece = append(&store, "a", 0).await;
    server.stop();
    assert_says(Nats::connect(&url).await.unwrap_err(), "cannot connect to NATS at nats://127.");
    let (read, appended) = tokio::join!(store.read("a", 0, ANY), store.append("a", &lost, 9));
    for error in [read.unwrap_err(), appended.unwrap_err()] {
        assert!(matches!(error, StoreError::Backend(_)));
        assert_says(error, "the connection is down");
    }
    server.start_again();
    assert_eq!(store.read("a", 0, ANY).await.unwrap(), [piece]);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_watcher_hears_names_also_after_a_restart() {
    let mut server = Server::start();
    let store = Nats::connect(&server.url()).await.unwrap();
    let ((rings, mut rung), watcher) = (mpsc::unbounded_channel(), store.clone());
    tokio::spawn(
        async move { watcher.watch(&|name| drop(rings.send(name.map(String::from)))).await },
    );
    for name in ["a.*\0", ""] {
        assert_eq!(timeout(Duration::from_secs(4), rung.recv()).await.unwrap(), Some(None));
        // An answer on the watcher's connection shows that the server has its subscription.
        store.read(name, 0, 1).await.unwrap();
        let other = Nats::connect(&server.url()).await.unwrap();
        append(&other, name, 0).await;
        let named = async { while rung.recv().await.unwrap().as_deref() != Some(name) {} };
        timeout(Duration::from_secs(30), named).await.unwrap();
        server.restart();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_login_is_checked_and_never_shown() {
    let password = format!("{SECRET}/@");
    let server = Server::start_with(&["-js", "--user", "me", "--pass", &password]);
    let url = |password: &str| server.url().replace("//", &format!("//me:{SECRET}{password}@"));
    assert_says(Nats::connect(&url("x")).await.unwrap_err(), "authorization violation");
    assert_says(Nats::connect(&url("/@")).await.unwrap_err(), "percent-encoded");
    let overridden = Nats::builder(&url("x")).user_and_password("me", &password);
    for builder in [Nats::builder(&url("%2F%40")), overridden] {
        let shown = format!("{builder:?} {:?}", builder.clone().connect().await.unwrap());
        assert!(shown.contains(&server.url()) && !shown.contains(SECRET), "{shown}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(all(has_nats, has_openssl)), ignore = "needs nats-server and openssl")]
async fn tls_is_verified_and_never_given_up_for_plain_text() {
    let plain = Server::start();
    let folder = tempfile::tempdir().unwrap();
    let made = Command::new("sh").args(["-ec", MAKE_CERTIFICATE]).current_dir(&folder).output();
    assert!(made.unwrap().status.success());
    let [certificate, key] =
        ["server.crt", "server.key"].map(|name| folder.path().join(name).display().to_string());
    let trusting = |url: &str| Nats::builder(url).root_certificate_file(&certificate).connect();
    assert_says(trusting(&plain.url()).await.unwrap_err(), "cannot connect");
    let by_scheme = Nats::connect(&plain.url().replace("nats:", "tls:")).await;
    assert_says(by_scheme.unwrap_err(), "cannot connect");

    let mut server =
        Server::start_with(&["-js", "--tls", "--tlscert", &certificate, "--tlskey", &key]);
    assert_says(Nats::connect(&server.url()).await.unwrap_err(), "certificate");
    let store = trusting(&server.url()).await.unwrap();
    let piece = append(&store, "a", 0).await;
    server.restart();
    assert_eq!(store.read("a", 0, ANY).await.unwrap(), [piece]);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_server_without_jetstream_is_refused() {
    let server = Server::start_with(&[]);
    assert_says(Nats::connect(&server.url()).await.unwrap_err(), "not enabled");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn bad_settings_and_oversized_mail_are_refused() {
    let server = Server::start();
    let builder = Nats::builder(&server.url());
    for (builder, words) in [
        (builder.clone().prefix("a.*"), "prefix"),
        (builder.clone().replicas(3), "replicas"),
        (builder.clone().credentials_file("absent.creds"), "absent.creds"),
        (builder.clone().root_certificate_file("absent.pem"), "cannot connect"),
    ] {
        assert_says(builder.connect().await.unwrap_err(), words);
    }
    let store = builder.connect().await.unwrap();
    let large = Mail::for_test("sender", 0, "x".repeat(1 << 20));
    assert_says(store.append("a", &large, ANY).await.unwrap_err(), "max_payload");
    assert_says(store.append(&"a".repeat(5000), &mail(0), ANY).await.unwrap_err(), "too long");
    let name = "a".repeat(2500);
    let piece = append(&store, &name, 0).await;
    assert_eq!(store.read(&name, 0, ANY).await.unwrap(), [piece]);
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_stream_of_a_later_format_or_another_program_is_refused() {
    let server = Server::start();
    let client = async_nats::connect(server.url()).await.unwrap();
    let open = async |name: &str, description: &str| {
        let config = json!({ "name": name, "description": description }).to_string();
        client.request(format!("$JS.API.STREAM.CREATE.{name}"), config.into()).await.unwrap();
        Nats::builder(&server.url()).prefix(name).connect().await.unwrap_err()
    };
    let error = open("later", "jianmu mail, format 2").await;
    assert!(matches!(error, StoreError::Newer { found: 2, known: 1 }), "{error}");
    assert_says(open("orders", "Orders").await, "choose another prefix");
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn several_can_create_a_stream_at_once_and_prefixes_stay_apart() {
    let server = Server::start();
    let stores = futures_util::future::join_all((0..8).map(async |number| {
        let builder = Nats::builder(&server.url()).prefix(format!("p{}", number % 2));
        let builder = builder.duplicate_window(Duration::from_secs(number + 1));
        let store = builder.connect().await.unwrap();
        append(&store, "a", number).await;
        store
    }));
    for store in stores.await {
        assert_eq!(store.read("a", 0, ANY).await.unwrap().len(), 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn the_duplicate_window_decides_nothing_about_mail_or_dead_letters() {
    let server = Server::start();
    let window = Duration::from_millis(200);
    let store = Nats::builder(&server.url()).duplicate_window(window).connect().await.unwrap();
    let twice = [append(&store, "a", 0).await, append(&store, "a", 0).await];
    assert_eq!(store.read("a", 0, ANY).await.unwrap(), twice);
    let letter = DeadLetter::new("a", mail(0), "why");
    store.set_aside("s", &letter).await.unwrap();
    sleep(window * 3).await;
    store.set_aside("s", &letter).await.unwrap();
    assert_eq!(store.dead_letters("s", None, ANY).await.unwrap(), [letter]);
}

/// The file holds a stream's settings and messages. It must never change.
#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_stream_in_format_1_is_still_read() {
    const FIXTURE: &str = include_str!("../cases/stored/v1/nats.json");
    let server = Server::start();
    let (client, stored) = (
        async_nats::connect(server.url()).await.unwrap(),
        serde_json::from_str::<Value>(FIXTURE).unwrap(),
    );
    client
        .request("$JS.API.STREAM.CREATE.jianmu", stored["config"].to_string().into())
        .await
        .unwrap();
    for message in stored["messages"].as_array().unwrap() {
        let subject = message["subject"].as_str().unwrap().to_owned();
        client.request(subject, message["body"].to_string().into()).await.unwrap();
    }
    let store = Nats::connect(&server.url()).await.unwrap();
    let added = append(&store, "a", 3).await;
    assert_eq!(store.read("a", 0, ANY).await.unwrap(), [(1, mail(1)), (2, mail(2)), added]);
    assert_eq!(
        store.dead_letters("s", Some("a"), 9).await.unwrap(),
        [DeadLetter::new("a", mail(9), "why")]
    );
}

/// A mock takes the stream's place for mail, and answers as a replicated stream does from NATS 2.11.
#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn a_write_that_races_another_or_its_own_copy_is_tried_again() {
    use futures_util::StreamExt;
    let server = Server::start();
    let mock = async_nats::connect(server.url()).await.unwrap();
    let config = json!({ "name": "jianmu", "description": "jianmu mail, format 1", "subjects": ["jianmu.end"] });
    mock.request("$JS.API.STREAM.CREATE.jianmu", config.to_string().into()).await.unwrap();
    let mut writes = mock.subscribe("jianmu.mail.*").await.unwrap();
    mock.flush().await.unwrap();
    let refusal = |code, err_code| json!({ "error": { "code": code, "err_code": err_code, "description": "no" } });
    let answers = [
        refusal(400, 10164),
        refusal(409, 10158),
        refusal(400, 10071),
        json!({ "stream": "jianmu", "seq": 7 }),
    ];
    let answer_all = async {
        let mut ids = Vec::new();
        for answer in answers {
            let write = writes.next().await.unwrap();
            ids.push(write.headers.unwrap().get("Nats-Msg-Id").unwrap().to_string());
            mock.publish(write.reply.unwrap(), answer.to_string().into()).await.unwrap();
        }
        ids.dedup();
        assert_eq!(ids.len(), 1);
    };
    let (store, mail) = (Nats::connect(&server.url()).await.unwrap(), mail(1));
    let both = async { tokio::join!(store.append("a", &mail, 9), answer_all) };
    assert_eq!(timeout(Duration::from_secs(30), both).await.unwrap().0.unwrap(), Some(7));
}

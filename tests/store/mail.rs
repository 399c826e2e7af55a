//! One suite, run on every store of mail.

use std::sync::Arc;
use std::time::Duration;

use jianmu::store::{MailStore, Memory, Nats, Sqlite};
use jianmu::swarm::{DeadLetter, Mail};
use serde_json::json;

use super::conformance::SqliteFile;
use crate::support::nats::Server;
#[cfg(target_os = "linux")]
use crate::support::postgres::Schema;

const ANY: usize = usize::MAX;

/// Names that a query, a subject or a C string would confuse.
const NAMES: [&str; 20] = [
    "a",
    "A",
    "ab",
    "a.b",
    "a.*",
    "a.>",
    "*",
    ">",
    ".",
    "a b",
    "a_b",
    "a%",
    "a/b",
    "a\0",
    "a\0b",
    "it's \"so\"; --",
    "建木 🌳",
    "1",
    "01",
    "",
];

/// A place for mail.
trait Site: Sized {
    /// An empty one.
    async fn create() -> Self;

    /// A connection of its own, as another process would have.
    async fn open(&self) -> Arc<dyn MailStore>;
}

impl Site for Memory {
    async fn create() -> Self {
        Self::new()
    }

    async fn open(&self) -> Arc<dyn MailStore> {
        Arc::new(self.clone())
    }
}

impl Site for SqliteFile {
    async fn create() -> Self {
        Self::default()
    }

    async fn open(&self) -> Arc<dyn MailStore> {
        Arc::new(Sqlite::open(self.0.path().join("mail.db")).await.unwrap())
    }
}

impl Site for Server {
    async fn create() -> Self {
        Self::start()
    }

    async fn open(&self) -> Arc<dyn MailStore> {
        Arc::new(Nats::connect(&self.url()).await.unwrap())
    }
}

#[cfg(target_os = "linux")]
impl Site for Schema {
    async fn create() -> Self {
        Self::fresh()
    }

    async fn open(&self) -> Arc<dyn MailStore> {
        Arc::new(self.connect().await)
    }
}

macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        suite!(memory: Memory, all() => $($test)*);
        suite!(sqlite: SqliteFile, all() => $($test)*);
        #[cfg(target_os = "linux")]
        suite!(postgres: Schema, has_postgres => $($test)*);
        suite!(nats: Server, has_nats => $($test)*);
    };
    ($module:ident: $site:ident, $can_run:meta => $($test:ident)*) => {
        mod $module {
            $(#[tokio::test(flavor = "multi_thread")]
            #[cfg_attr(not($can_run), ignore = "needs its server")]
            async fn $test() {
                super::$test(<super::$site as super::Site>::create().await).await;
            })*
        }
    };
}

suite![
    positions_rise_and_are_never_given_again,
    mail_is_read_by_cursor_and_limit,
    a_full_mailbox_refuses_until_it_is_pruned,
    appenders_that_race_do_not_overfill_a_mailbox,
    pruning_removes_through_a_position_and_no_later_mail,
    mailboxes_stay_apart_whatever_their_names,
    a_payload_comes_back_as_it_was,
    a_reader_misses_nothing_of_concurrent_appenders,
    a_dead_letter_is_kept_once,
    the_latest_dead_letters_are_listed_oldest_first,
    dead_letters_stay_apart_whatever_their_names,
    a_watcher_is_rung_once_mail_can_be_read,
];

fn mail(number: u64) -> Mail {
    Mail::for_test("sender", number, number)
}

/// Appends mail of these numbers, and gives it as it should be read.
async fn fill(
    store: &dyn MailStore,
    mailbox: &str,
    numbers: impl IntoIterator<Item = u64>,
) -> Vec<(u64, Mail)> {
    let mut pieces = Vec::new();
    for mail in numbers.into_iter().map(mail) {
        pieces.push((store.append(mailbox, &mail, ANY).await.unwrap().unwrap(), mail));
    }
    pieces
}

async fn all(store: &dyn MailStore, mailbox: &str) -> Vec<(u64, Mail)> {
    store.read(mailbox, 0, ANY).await.unwrap()
}

async fn positions_rise_and_are_never_given_again(site: impl Site) {
    // A new cursor is 0, so no mail may be.
    let mut positions = vec![0];
    for round in 0..3 {
        let store = site.open().await;
        for first in [round * 4, round * 4 + 2] {
            let pieces = fill(&*store, "a", first..first + 2).await;
            assert_eq!(all(&*store, "a").await, pieces);
            positions.extend(pieces.iter().map(|(position, _)| position));
            store
                .remove_through("a", if round == 0 { pieces[1].0 } else { u64::MAX })
                .await
                .unwrap();
        }
    }
    assert!(positions.is_sorted_by(|earlier, later| earlier < later), "{positions:?}");
}

async fn mail_is_read_by_cursor_and_limit(site: impl Site) {
    let pieces = fill(&*site.open().await, "a", 0..5).await;
    let store = site.open().await;
    for (after, limit, expected) in [
        (0, ANY, &pieces[..]),
        (0, 2, &pieces[..2]),
        (0, 0, &[]),
        (pieces[1].0, 2, &pieces[2..4]),
        (pieces[3].0, 2, &pieces[4..]),
        (pieces[4].0, 2, &[]),
        (u64::MAX, ANY, &[]),
    ] {
        assert_eq!(store.read("a", after, limit).await.unwrap(), expected, "{after}, {limit}");
    }
    assert_eq!(all(&*store, "absent").await, []);
}

async fn a_full_mailbox_refuses_until_it_is_pruned(site: impl Site) {
    let store = site.open().await;
    let takes = async |mailbox, number, capacity| {
        store.append(mailbox, &mail(number), capacity).await.unwrap().is_some()
    };
    assert!(!takes("a", 9, 0).await);
    let pieces = fill(&*store, "a", 0..2).await;
    assert!(!takes("a", 2, 2).await && !takes("a", 2, 1).await && takes("b", 2, 2).await);
    assert_eq!(all(&*store, "a").await, pieces);
    assert!(!takes("a", 2, 2).await, "reading makes no room");
    store.remove_through("a", pieces[0].0).await.unwrap();
    assert!(takes("a", 2, 2).await && !takes("a", 3, 2).await);
    assert!(takes("a", 3, ANY).await, "the capacity is that of each call");
    let held = all(&*store, "a").await.into_iter().map(|(_, mail)| mail);
    assert_eq!(Vec::from_iter(held), [1, 2, 3].map(mail));
}

async fn appenders_that_race_do_not_overfill_a_mailbox(site: impl Site) {
    let stores = [site.open().await, site.open().await];
    let appends = (0..20).zip(stores.iter().cloned().cycle()).map(|(number, store)| {
        tokio::spawn(async move { store.append("a", &mail(number), 5).await.unwrap() })
    });
    let mut given = Vec::new();
    for append in Vec::from_iter(appends) {
        given.extend(append.await.unwrap());
    }
    given.sort();
    assert_eq!(given.len(), 5);
    assert_eq!(Vec::from_iter(all(&*stores[0], "a").await.iter().map(|piece| piece.0)), given);
}

async fn pruning_removes_through_a_position_and_no_later_mail(site: impl Site) {
    let (store, other) = (site.open().await, site.open().await);
    store.remove_through("a", u64::MAX).await.unwrap();
    let pieces = fill(&*store, "a", 0..4).await;
    for (through, left) in [(0, 0), (pieces[1].0, 2), (pieces[1].0, 2), (pieces[0].0, 2)] {
        store.remove_through("a", through).await.unwrap();
        assert_eq!(all(&*other, "a").await, pieces[left..]);
    }
    assert_eq!(store.read("a", pieces[0].0, 1).await.unwrap(), pieces[2..3]);
    store.remove_through("a", pieces[3].0 + 100).await.unwrap();
    let later = fill(&*store, "a", [4]).await;
    assert_eq!(other.read("a", pieces[3].0, ANY).await.unwrap(), later);
    assert_eq!(all(&*other, "a").await, later);
}

async fn mailboxes_stay_apart_whatever_their_names(site: impl Site) {
    let (store, mut held) = (site.open().await, Vec::new());
    for (number, name) in (0..).zip(NAMES) {
        let position = store.append(name, &mail(number), 1).await.unwrap();
        held.push(vec![(position.expect(name), mail(number))]);
    }
    for (pruned, name) in NAMES.iter().enumerate() {
        for (name, pieces) in NAMES.iter().zip(&held) {
            assert_eq!(all(&*store, name).await, *pieces, "{name:?}");
        }
        store.remove_through(name, u64::MAX).await.unwrap();
        held[pruned].clear();
    }
}

async fn a_payload_comes_back_as_it_was(site: impl Site) {
    let payloads = [
        json!(null),
        json!("a\0b"),
        json!({ "\0": NAMES, "numbers": [u64::MAX, i64::MIN, 0.1, 1e300] }),
        json!("x".repeat(256 << 10)),
    ];
    let sent = (0..).zip(payloads).map(|(number, json)| Mail::for_test("a\0b", number, json));
    let (store, sent) = (site.open().await, Vec::from_iter(sent));
    for mail in &sent {
        store.append("a", mail, ANY).await.unwrap();
    }
    let read = all(&*site.open().await, "a").await;
    assert_eq!(Vec::from_iter(read.into_iter().map(|(_, mail)| mail)), sent);
}

async fn a_reader_misses_nothing_of_concurrent_appenders(site: impl Site) {
    let (stores, reader) = ([site.open().await, site.open().await], site.open().await);
    let appenders = Vec::from_iter((0..4).zip(stores.iter().cloned().cycle()).map(|(n, store)| {
        tokio::spawn(async move { fill(&*store, "a", n * 25..(n + 1) * 25).await })
    }));
    let mut read: Vec<(u64, Mail)> = Vec::new();
    loop {
        let is_all_sent = appenders.iter().all(|appender| appender.is_finished());
        let cursor = read.last().map_or(0, |piece| piece.0);
        let pieces = reader.read("a", cursor, 7).await.unwrap();
        match pieces.last() {
            Some((position, _)) => reader.remove_through("a", *position).await.unwrap(),
            None if is_all_sent => break,
            None => tokio::task::yield_now().await,
        }
        read.extend(pieces);
    }
    let mut sent = Vec::new();
    for appender in appenders {
        let pieces = appender.await.unwrap();
        assert!(pieces.is_sorted_by_key(|piece| piece.0));
        sent.extend(pieces);
    }
    sent.sort_by_key(|piece| piece.0);
    assert_eq!(read, sent);
}

async fn a_dead_letter_is_kept_once(site: impl Site) {
    let letters = [
        DeadLetter::new("a", mail(1), "first"),
        DeadLetter::new("b", mail(1), "another agent"),
        DeadLetter::new("a", mail(2), "another number"),
        DeadLetter::new("a", Mail::for_test("other", 1, 1), "another sender"),
    ];
    let (store, other) = (site.open().await, site.open().await);
    for letter in &letters {
        store.set_aside("s", letter).await.unwrap();
    }
    other.set_aside("s", &DeadLetter::new("a", mail(1), "again")).await.unwrap();
    assert_eq!(other.dead_letters("s", None, ANY).await.unwrap(), letters);
}

async fn the_latest_dead_letters_are_listed_oldest_first(site: impl Site) {
    let store = site.open().await;
    // Neither names nor numbers are in the order of arrival.
    let letters = [("b", 5), ("a", 4), ("b", 9), ("b", 1), ("a", 2)]
        .map(|(agent, number)| DeadLetter::new(agent, mail(number), "why"));
    for letter in &letters {
        store.set_aside("s", letter).await.unwrap();
    }
    for (agent, limit, expected) in [
        (None, ANY, &[0, 1, 2, 3, 4][..]),
        (None, 2, &[3, 4]),
        (None, 0, &[]),
        (Some("a"), ANY, &[1, 4]),
        (Some("b"), 2, &[2, 3]),
        (Some("c"), ANY, &[]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|&index| letters[index].clone()));
        assert_eq!(store.dead_letters("s", agent, limit).await.unwrap(), expected, "{agent:?}");
    }
    assert_eq!(store.dead_letters("absent", None, ANY).await.unwrap(), []);
}

async fn dead_letters_stay_apart_whatever_their_names(site: impl Site) {
    let (store, letter) = (site.open().await, |name| DeadLetter::new(name, mail(1), name));
    for name in NAMES {
        store.set_aside(name, &letter("agent")).await.unwrap();
        store.set_aside("swarm", &letter(name)).await.unwrap();
    }
    for name in NAMES {
        assert_eq!(store.dead_letters(name, None, ANY).await.unwrap(), [letter("agent")]);
        assert_eq!(store.dead_letters("swarm", Some(name), ANY).await.unwrap(), [letter(name)]);
        assert_eq!(all(&*store, name).await, []);
    }
}

async fn a_watcher_is_rung_once_mail_can_be_read(site: impl Site) {
    let (store, other) = (site.open().await, site.open().await);
    let (rings, mut rung) = tokio::sync::mpsc::unbounded_channel();
    let ring = |name: Option<&str>| rings.send(name.map(String::from)).unwrap();
    let exchange = async {
        for (number, name) in (0..).zip(NAMES) {
            let sent = fill(&*other, name, [number]).await;
            loop {
                let is_named = match rung.recv().await.unwrap() {
                    Some(mailbox) if mailbox != name => continue,
                    mailbox => mailbox.is_some(),
                };
                if all(&*store, name).await == sent {
                    break;
                }
                assert!(!is_named, "{name:?} was rung too early");
            }
        }
    };
    tokio::select! {
        () = store.watch(&ring) => panic!("watching ended"),
        rung = tokio::time::timeout(Duration::from_secs(30), exchange) => rung.unwrap(),
    }
}

#[tokio::test]
async fn memory_forgets_its_oldest_dead_letters() {
    let (store, letter) = (Memory::new(), |number| DeadLetter::new("a", mail(number), "why"));
    for number in (0..100_000).chain([99_999, 0]) {
        store.set_aside("s", &letter(number)).await.unwrap();
    }
    let kept = store.dead_letters("s", None, ANY).await.unwrap();
    assert!(kept.into_iter().eq((90_001..100_000).chain([0]).map(letter)));
}

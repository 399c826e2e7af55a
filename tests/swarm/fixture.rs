//! A swarm in format 1, which every later release must open and carry on from.
//!
//! Release 0.1.0 wrote it, by `write` below. Neither the file nor these roles may change: a new format gets a
//! folder of its own once it is released.

use std::path::Path;
use std::time::Duration;

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::store::{MailStore, Nats, Sqlite};
use jianmu::swarm::{Address, AgentHandle, Mail, Restart, Spawn, SwarmBuilder};

use super::{dead_letters, ids, named, waits};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/stored/v1/swarm.db");

/// Gives the mail that it has had. It asks the host on `"ask"`, fails on `"bad"`, and ends on `"stop"`.
#[role]
async fn keeper(cx: &Ctx) -> Result<Vec<String>, BoxError> {
    let mut kept = Vec::new();
    loop {
        let mail = cx.receive().await?;
        match &*mail.payload::<String>()? {
            "ask" => {
                let name: String = cx.question("name", "Who?").await?;
                cx.reply(&mail, &name).await?;
                kept.push(name);
            }
            "bad" => return Err("cannot read it".into()),
            "stop" => return Ok(kept),
            text => kept.push(text.to_owned()),
        }
    }
}

/// Is left between a request and its reply.
#[role]
async fn parent(cx: &Ctx) -> Result<String, BoxError> {
    let child = Spawn::new("keeper", ()).id("child").subscribe(Address::group("all"));
    cx.spawn_with(child).await?;
    cx.send("child", "first").await?;
    Ok(cx.request("child", "ask").await?)
}

fn builder() -> SwarmBuilder {
    let swarm = Swarm::builder().roles(roles![keeper, parent]).max_deliveries(1);
    swarm.restart(Restart::on_failure().backoff(Duration::ZERO))
}

async fn start(path: &Path) -> Swarm {
    builder().attach(Sqlite::open(path).await.unwrap(), "kept").start().await.unwrap()
}

async fn write(path: &Path) {
    let (swarm, all) = (start(path).await, Address::group("all"));
    named(&swarm, "keeper", "ended").await;
    let paused = named(&swarm, "keeper", "paused").await;
    paused.subscribe(all.clone()).await.unwrap();
    named(&swarm, "parent", "parent").await;
    for (agent, text) in
        [("ended", "one"), ("ended", "stop"), ("paused", "bad"), ("paused", "read")]
    {
        swarm.send(agent, text).await.unwrap();
    }
    waits(&swarm).await;
    paused.pause().await.unwrap();
    swarm.send(all.clone(), "before").await.unwrap();
    waits(&swarm).await;
    swarm.save_snapshot("saved").await.unwrap();
    swarm.send(all, "after").await.unwrap();
    waits(&swarm).await;
    swarm.close().await;
}

async fn agent(swarm: &Swarm, id: &str) -> AgentHandle {
    swarm.agent(id).await.unwrap().unwrap()
}

/// Takes every agent to its end. `unread` is what waits for each member of the group.
async fn assert_finishes(swarm: &Swarm, unread: &[&str]) {
    assert_eq!(
        waits(swarm).await,
        [
            "`paused` waits for the host to resume it",
            "`parent` waits for a reply from `child`",
            "`child` waits for the host's answer"
        ]
    );
    let (child, paused) = (agent(swarm, "child").await, agent(swarm, "paused").await);
    swarm.send(Address::group("all"), "stop").await.unwrap();
    let [request] = child.requests().await.unwrap().try_into().unwrap();
    child.resolve(request.id(), Answer::Value("Ada".into())).await.unwrap();
    paused.resume().await.unwrap();
    assert_eq!(agent(swarm, "parent").await.join::<String>().await.unwrap(), "Ada");
    assert_eq!(child.join::<Vec<String>>().await.unwrap(), [&["first", "Ada"], unread].concat());
    assert_eq!(paused.join::<Vec<String>>().await.unwrap(), [&["read"], unread].concat());
    assert!(ids(swarm).await.is_empty());
}

async fn assert_carries_on(path: &Path) {
    let swarm = start(path).await;
    assert_eq!(agent(&swarm, "ended").await.join::<Vec<String>>().await.unwrap(), ["one"]);
    assert_finishes(&swarm, &["before", "after"]).await;
    let [letter] = dead_letters(&swarm).await.try_into().unwrap();
    assert!(
        letter.starts_with("paused \"bad\": ") && letter.ends_with("cannot read it"),
        "{letter}"
    );

    assert!(swarm.restore_snapshot("saved").await.unwrap());
    assert_finishes(&swarm, &["before"]).await;
}

#[tokio::test]
async fn format_1_still_carries_on() {
    let folder = tempfile::tempdir().unwrap();
    // Not `copy`, which would keep a read-only checkout's permissions.
    let path = folder.path().join("swarm.db");
    std::fs::write(&path, std::fs::read(FIXTURE).unwrap()).unwrap();
    assert_carries_on(&path).await;
}

/// Release 0.1.0 wrote the same JSON to NATS as to SQLite, so the fixture's mail is moved there, position by position.
#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn format_1_carries_on_with_its_unread_mail_in_nats() {
    let (folder, server) = (tempfile::tempdir().unwrap(), crate::support::nats::Server::start());
    let path = folder.path().join("swarm.db");
    std::fs::write(&path, std::fs::read(FIXTURE).unwrap()).unwrap();
    let (store, nats) =
        (Sqlite::open(&path).await.unwrap(), Nats::connect(&server.url()).await.unwrap());
    let mut pieces = std::collections::BTreeMap::new();
    for run in store.runs().await.unwrap() {
        let mailbox = format!("kept/{}", run.id.rsplit('/').next().unwrap());
        for (position, mail) in store.read(&mailbox, 0, usize::MAX).await.unwrap() {
            pieces.insert(position, (mailbox.clone(), mail));
        }
    }
    let filler = ("filler".to_owned(), Mail::for_test("filler", 1, ()));
    for position in 1..=*pieces.keys().last().unwrap() {
        let (mailbox, mail) = pieces.get(&position).unwrap_or(&filler);
        assert_eq!(nats.append(mailbox, mail, usize::MAX).await.unwrap(), Some(position));
    }
    let swarm = builder().attach_apart(store, nats, "kept").start().await.unwrap();
    assert_finishes(&swarm, &["before", "after"]).await;
}

#[tokio::test]
async fn the_present_format_carries_on_alike() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("swarm.db");
    write(&path).await;
    assert_carries_on(&path).await;
}

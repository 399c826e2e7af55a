//! One swarm with several hosts. Each host here stands for a process, and has connections of its own.
#![cfg(target_os = "linux")]

use std::time::Duration;

use jianmu::BoxError;
use jianmu::agent::Budget;
use jianmu::model::{Message, Reply};
use jianmu::prelude::*;
use jianmu::store::{Memory, Nats, Postgres};
use jianmu::swarm::{Address, AgentHandle, Role, Spawn, SwarmError};
use serde_json::Value;
use tokio::time::sleep;

use super::until;
use crate::agent::usage;
use crate::durable::Ledger;
use crate::support::{nats, postgres};

const COUNT: usize = 200;
/// How long the broker knows a repeated append for one.
const WINDOW: Duration = Duration::from_millis(100);

/// Notes each piece of mail as `id: text`, and replies with its host's name. It ends on `"stop"`.
#[role]
async fn echo(#[bind] host: &str, #[bind] ledger: &Ledger, cx: &Ctx) -> Result<String, BoxError> {
    loop {
        let mail = cx.receive().await?;
        let text: String = mail.payload()?;
        let note = async |key| cx.me().map(|me| ledger.add(format!("{key} {}: {text}", me.id())));
        cx.step("note", note).idempotent().await?;
        if mail.is_request() {
            cx.reply(&mail, host).await?;
        } else if text == "stop" {
            return Ok(host.to_owned());
        }
    }
}

/// Sends `to` the numbers below `count`, and then stops it.
#[role]
async fn counter(to: &str, count: usize, cx: &Ctx) -> Result<(), SwarmError> {
    for number in 0..count {
        cx.send(to, number.to_string()).await?;
    }
    cx.send(to, "stop").await.map(drop)
}

/// Has an attached child, and waits for mail.
#[role]
async fn parent(cx: &Ctx) -> Result<(), SwarmError> {
    cx.spawn_with(Spawn::new("echo", ()).id("child").attached()).await?;
    cx.receive().await.map(drop)
}

#[derive(Default)]
struct Site {
    memory: Memory,
    /// Used in its place, if they are there.
    servers: Option<(postgres::Server, Option<nats::Server>)>,
    ledger: Ledger,
}

impl Site {
    fn on_servers() -> Self {
        let servers = Some((postgres::Server::start(), Some(nats::Server::start())));
        Self { servers, ..Self::default() }
    }

    fn on_postgres() -> Self {
        Self { servers: Some((postgres::Server::start(), None)), ..Self::default() }
    }

    async fn host(&self, name: &'static str) -> Swarm {
        let model =
            Model::from_fn(|_| Ok(Reply::new(Message::assistant("hm")).with_usage(usage(7, 3))));
        let swarm = Swarm::builder()
            .roles(roles![
                echo(host = name.to_owned(), ledger = self.ledger.clone()),
                counter,
                parent
            ])
            .roles(Role::agent("thinker", Agent::new(model)))
            .budget(Budget::new("team").max_tokens(30))
            .mailbox_capacity(8)
            .clustered();
        let swarm = match &self.servers {
            Some((postgres, None)) => {
                swarm.attach(Postgres::connect(&postgres.url()).await.unwrap(), "s.*")
            }
            Some((postgres, Some(nats))) => {
                let store = Postgres::connect(&postgres.url()).await.unwrap();
                let envelopes = Nats::builder(&nats.url()).duplicate_window(WINDOW).connect();
                swarm.attach_apart(store, envelopes.await.unwrap(), "s.*")
            }
            None => swarm.attach(self.memory.clone(), "s.*"),
        };
        swarm.start().await.unwrap()
    }

    /// What was handled, in order. A step that ran again under its key counts once.
    fn handled(&self) -> Vec<String> {
        let mut lines = self.ledger.lines();
        lines.dedup();
        lines.iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
    }
}

async fn spawn(swarm: &Swarm, role: &str, id: &str) -> AgentHandle {
    swarm.spawn_with(Spawn::new(role, ()).id(id)).await.unwrap()
}

async fn agent(swarm: &Swarm, id: &str) -> AgentHandle {
    swarm.agent(id).await.unwrap().unwrap()
}

async fn host_of(swarm: &Swarm, id: &str) -> String {
    swarm.request(id, "where").await.unwrap()
}

async fn mail_groups_and_topics_cross_hosts(site: Site) {
    let (a, odd) = (site.host("a").await, "'\".*>\0");
    let here = Spawn::new("echo", ()).id(odd).subscribe(Address::group(odd));
    a.spawn_with(here).await.unwrap();
    assert_eq!(host_of(&a, odd).await, "a");
    let b = site.host("b").await;
    host_of(&b, odd).await;
    assert!(b.spawn_with(Spawn::new("echo", ()).id(odd)).await.is_err());
    agent(&b, odd).await.subscribe(Address::topic("a.*")).await.unwrap();
    b.send(Address::group(odd), "group").await.unwrap();
    b.send(Address::topic("a.b"), "another topic").await.unwrap();
    b.send(Address::topic("a.*"), "topic").await.unwrap();
    b.send(odd, "stop").await.unwrap();
    agent(&b, odd).await.join::<String>().await.unwrap();
    let expected =
        ["where", "where", "group", "topic", "stop"].map(|text| format!("{odd}: {text}"));
    assert_eq!(site.handled(), expected);
}

async fn another_host_pauses_and_kills(site: Site) {
    let a = site.host("a").await;
    spawn(&a, "parent", "parent").await;
    until("the child is there", async || a.agent("child").await.unwrap().is_some()).await;
    host_of(&a, "child").await;
    let b = site.host("b").await;
    let child = agent(&b, "child").await;
    child.pause().await.unwrap();
    sleep(Duration::from_secs(2)).await;
    b.send("child", "later").await.unwrap();
    sleep(Duration::from_millis(500)).await;
    assert_eq!(site.handled(), ["child: where"]);
    child.resume().await.unwrap();
    until("it goes on", async || site.handled().len() == 2).await;
    agent(&b, "parent").await.kill().await.unwrap();
    assert!(child.join::<Value>().await.unwrap_err().to_string().contains("killed"));
    assert!(b.agents().await.unwrap().is_empty());
}

async fn agents_of_a_host_that_goes_continue_elsewhere(site: Site) {
    let a = site.host("a").await;
    spawn(&a, "echo", "e").await;
    assert_eq!(host_of(&a, "e").await, "a");
    let b = site.host("b").await;
    a.close().await;
    assert_eq!(host_of(&b, "e").await, "b");
    let c = site.host("c").await;
    start_counting(&site, &b).await;
    // With no warning, as in a crash.
    drop(b);
    assert_counted(&site, &c).await;
}

async fn start_counting(site: &Site, swarm: &Swarm) {
    swarm.spawn("counter", serde_json::json!({ "to": "e", "count": COUNT })).await.unwrap();
    let is_under_way = async || site.handled().contains(&"e: 5".to_owned());
    until("the count is under way", is_under_way).await;
}

async fn assert_counted(site: &Site, swarm: &Swarm) {
    until("the count ends", async || site.handled().contains(&"e: stop".to_owned())).await;
    until("all have ended", async || swarm.agents().await.is_ok_and(|all| all.is_empty())).await;
    let texts = (0..COUNT).map(|number| number.to_string()).chain(["stop".into()]);
    let mut handled = site.handled();
    handled.retain(|line| line != "e: where");
    assert_eq!(handled, Vec::from_iter(texts.map(|text| format!("e: {text}"))));
    assert!(swarm.dead_letters(None, 1).await.unwrap().is_empty());
}

async fn hosts_share_one_budget(site: Site) {
    let hosts = [site.host("a").await, site.host("b").await];
    for (turn, host) in hosts.iter().cycle().take(4).enumerate() {
        let answer = host.spawn("thinker", "why?").await.unwrap().join::<String>().await;
        match turn {
            ..3 => assert_eq!(answer.unwrap(), "hm"),
            _ => assert!(answer.unwrap_err().to_string().ends_with("is spent: 30 of 30 tokens")),
        }
        // Hosts learn of each other's spending ten times a second.
        sleep(Duration::from_secs(1)).await;
    }
}

macro_rules! everywhere {
    ($($test:ident),*) => {
        mod in_memory {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Site::default()).await;
            })*
        }

        mod on_postgres {
            $(#[tokio::test(flavor = "multi_thread")]
            #[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
            async fn $test() {
                super::$test(super::Site::on_postgres()).await;
            })*
        }

        mod on_servers {
            $(#[tokio::test(flavor = "multi_thread")]
            #[cfg_attr(not(all(has_postgres, has_nats)), ignore = "needs both servers")]
            async fn $test() {
                super::$test(super::Site::on_servers()).await;
            })*
        }
    };
}

everywhere!(
    mail_groups_and_topics_cross_hosts,
    another_host_pauses_and_kills,
    agents_of_a_host_that_goes_continue_elsewhere,
    hosts_share_one_budget
);

async fn count_through(upset: fn(&mut postgres::Server, &mut nats::Server)) {
    let mut site = Site::on_servers();
    let hosts = [site.host("a").await, site.host("b").await];
    spawn(&hosts[0], "echo", "e").await;
    start_counting(&site, &hosts[1]).await;
    let (postgres, nats) = site.servers.as_mut().unwrap();
    upset(postgres, nats.as_mut().unwrap());
    assert_counted(&site, &hosts[1]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(all(has_postgres, has_nats)), ignore = "needs PostgreSQL and nats-server")]
async fn mail_outlasts_a_restart_of_postgres() {
    count_through(|postgres, _| postgres.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(all(has_postgres, has_nats)), ignore = "needs PostgreSQL and nats-server")]
async fn mail_outlasts_a_restart_of_nats() {
    count_through(|_, nats| nats.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(all(has_postgres, has_nats)), ignore = "needs PostgreSQL and nats-server")]
async fn mail_is_handled_once_after_pauses_longer_than_the_brokers_window() {
    let site = Site::on_servers();
    let mut host = site.host("a").await;
    spawn(&host, "echo", "e").await;
    start_counting(&site, &host).await;
    for _ in 0..5 {
        drop(host);
        sleep(5 * WINDOW).await;
        let before = site.handled().len();
        host = site.host("a").await;
        until("it goes on", async || site.handled().len() > (before + 5).min(COUNT)).await;
    }
    assert_counted(&site, &host).await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_nats), ignore = "needs nats-server")]
async fn no_mail_is_skipped_or_repeated_when_a_power_cut_takes_the_stream_back() {
    for (is_parked, is_pruned_before) in [(false, false), (true, true)] {
        let (site, mut server) = (Site::default(), nats::Server::start());
        let swarm = Swarm::builder()
            .roles(roles![echo(host = "a".to_owned(), ledger = site.ledger.clone())]);
        let mail = Nats::connect(&server.url()).await.unwrap();
        let swarm = swarm.attach_apart(site.memory.clone(), mail, "s").start().await.unwrap();
        spawn(&swarm, "echo", "e").await;
        let mut sent = Vec::new();
        let mut send = async |count| {
            for _ in 0..count {
                swarm.send("e", sent.len().to_string()).await.unwrap();
                sent.push(format!("e: {}", sent.len()));
            }
            until("all is handled", async || site.handled().len() >= sent.len()).await;
        };
        send(if is_pruned_before { 17 } else { 3 }).await;
        let disk = server.copy_data();
        send(20).await;
        if is_parked {
            sleep(Duration::from_secs(1)).await;
        }
        server.restart_with(disk);
        send(30).await;
        assert_eq!(site.handled(), sent);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn agents_spread_over_the_hosts() {
    let site = Site::on_postgres();
    let hosts = [site.host("a").await, site.host("b").await];
    let mut seen = std::collections::BTreeSet::new();
    for number in 0..200 {
        let id = spawn(&hosts[0], "echo", &number.to_string()).await.id().to_owned();
        seen.insert(host_of(&hosts[0], &id).await);
        if seen.len() == 2 {
            return;
        }
    }
    panic!("all agents ran on {seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_not_clustered_is_refused_beside_a_cluster() {
    let site = Site::default();
    let a = site.host("a").await;
    spawn(&a, "echo", "e").await;
    host_of(&a, "e").await;
    let alone = Swarm::builder().attach(site.memory.clone(), "s.*").start().await;
    assert!(alone.unwrap_err().to_string().ends_with("make all `clustered()`"));
    assert_eq!(host_of(&a, "e").await, "a");
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_closed_swarm_holds_nothing_on_postgres() {
    let schema = postgres::Schema::fresh();
    let swarm =
        Swarm::builder().roles(roles![echo(host = "a".to_owned(), ledger = Ledger::default())]);
    let swarm =
        swarm.attach_apart(schema.connect().await, Memory::new(), "s").start().await.unwrap();
    spawn(&swarm, "echo", "e").await;
    host_of(&swarm, "e").await;
    swarm.close().await;
    // This blocks the runtime, so no task can catch up.
    assert_eq!(schema.sql("SELECT count(owner) FROM runs"), "0");
}

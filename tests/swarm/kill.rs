//! Swarms on the multi-threaded runtime, in processes that are killed at random moments.
#![cfg(unix)]

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use jianmu::prelude::*;
use jianmu::store::{MailStore, Sqlite};
use jianmu::swarm::{Address, Mail, Restart, Role, Spawn, SwarmError, receive_mail, reply_to};
use jianmu::{BoxError, StepError};
use serde::{Deserialize, Serialize};

use crate::support::kill::{self, enter, lines};

const ROUNDS: usize = 3;
const WORKERS: usize = 2;

/// A kind of store.
trait Site {
    /// The stores that belong to `folder` alone, and are the same in every process.
    async fn open(folder: &Path) -> (impl Store + Clone, impl MailStore);
}

impl Site for Sqlite {
    async fn open(folder: &Path) -> (impl Store + Clone, impl MailStore) {
        let store = Sqlite::open(folder.join("swarm.db")).await.unwrap();
        (store.clone(), store)
    }
}

macro_rules! killed_on {
    ($module:ident: $site:ty) => {
        mod $module {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            #[ignore = "the process that is killed"]
            async fn child() {
                work::<$site>().await;
            }

            #[tokio::test]
            async fn mail_is_handled_once_and_in_order_and_no_agent_is_doubled() {
                check::<$site>(concat!("swarm::kill::", stringify!($module), "::child")).await;
            }
        }
    };
}

killed_on!(sqlite: Sqlite);

/// Enters `recipient sender text` in the ledger, and gives that line.
async fn handle(sender: &str, text: &str, ledger: &Path, cx: &Ctx) -> Result<String, BoxError> {
    let line = format!("{} {sender} {text}", cx.me()?.id());
    Ok(cx.step("handle", |key| enter(ledger, key, line)).await?)
}

/// Passes all its mail on to the clerk, and gives what it has handled.
#[role]
async fn worker(clerk: &str, #[bind] ledger: &Path, cx: &Ctx) -> Result<Vec<String>, BoxError> {
    let mut handled = Vec::new();
    loop {
        let mail = cx.receive().await?;
        let text: String = mail.payload()?;
        handled.push(handle(mail.from().unwrap(), &text, ledger, cx).await?);
        cx.send(clerk, &text).await?;
        if mail.is_request() {
            cx.reply(&mail, text.to_uppercase()).await?;
        } else if text == "stop" {
            return Ok(handled);
        }
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Clerk {
    handled: Vec<String>,
    mail: Option<Mail>,
    text: Option<String>,
    stamped: Option<String>,
}

#[node]
async fn file(
    mail: &Mail,
    handled: &mut Vec<String>,
    ledger: &Path,
    cx: &Ctx,
) -> Result<String, BoxError> {
    let text: String = mail.payload()?;
    handled.push(handle(mail.from().unwrap(), &text, ledger, cx).await?);
    Ok(text)
}

#[node]
fn needs_no_reply(mail: &Mail) -> bool {
    !mail.is_request()
}

#[role]
async fn stamp(text: &str, #[bind] ledger: &Path, cx: &Ctx) -> Result<String, StepError> {
    let line = format!("stamp clerk {text}");
    cx.step::<_, _, String, _>("stamp", |key| enter(ledger, key, line)).await?;
    Ok(text.to_uppercase())
}

fn clerk(ledger: PathBuf) -> Role {
    Role::tree("clerk", move |()| {
        let tree = tree! { <Clerk>
            repeat_forever {
                sequence {
                    receive_mail() -> mail,
                    file(mail, &mut handled, ledger = ledger.clone()) -> text,
                    selector {
                        needs_no_reply(mail),
                        sequence {
                            stamp(text, ledger = ledger.clone()) -> stamped,
                            reply_to(mail, payload: stamped),
                        },
                    },
                }
            }
        };
        Runner::new(tree, Clerk::default())
    })
}

#[derive(Default, Serialize, Deserialize)]
struct Report {
    clerk: String,
    workers: Vec<String>,
    replies: Vec<String>,
    handled: Vec<String>,
}

/// No child is given an id, so that a second spawn would not be refused.
#[role]
async fn lead(cx: &Ctx) -> Result<Report, SwarmError> {
    let (all, mut report, mut workers) = (Address::group("all"), Report::default(), Vec::new());
    let clerk = cx.spawn_with(Spawn::new("clerk", ()).subscribe(all.clone())).await?;
    for _ in 0..WORKERS {
        workers.push(cx.spawn_with(Spawn::new("worker", clerk.id()).subscribe(all.clone())).await?);
    }
    for round in 0..ROUNDS {
        for worker in &workers {
            // One more than a mailbox holds.
            for piece in ["a", "b", "c"] {
                cx.send(worker.id(), format!("{piece}{round}")).await?;
            }
        }
        cx.send(all.clone(), format!("all{round}")).await?;
        for agent in workers.iter().chain([&clerk]) {
            report.replies.push(cx.request(agent.id(), format!("ask{round}")).await?);
        }
    }
    for worker in &workers {
        cx.send(worker.id(), "stop").await?;
        report.handled.extend(worker.join::<Vec<String>>().await?);
        report.workers.push(worker.id().to_owned());
    }
    // Its reply shows that the clerk has handled all that came before.
    report.replies.push(cx.request(clerk.id(), "last").await?);
    Ok(Report { clerk: clerk.id().to_owned(), ..report })
}

async fn start(store: impl Store, envelopes: impl MailStore, folder: &Path) -> Swarm {
    let ledger = folder.join("ledger");
    let swarm = Swarm::builder()
        .roles(roles![lead, worker(ledger = ledger.clone())])
        .roles(clerk(ledger))
        // A restart would hide a failure.
        .restart(Restart::never())
        .max_crashes(u32::MAX)
        .mailbox_capacity(2);
    swarm.attach_apart(store, envelopes, "killed").start().await.unwrap()
}

/// Answers for the steps that a kill left in doubt, and panics if the swarm stalls without one.
async fn settle_doubts(swarm: &Swarm, folder: &Path) {
    loop {
        let waits = super::waits(swarm).await;
        let (agents, mut has_settled) = (swarm.agents().await.unwrap(), false);
        if agents.iter().all(|agent| agent.id() != "lead") {
            return;
        }
        for agent in agents {
            for request in agent.requests().await.unwrap() {
                agent.resolve(request.id(), kill::settle(folder, &request)).await.unwrap();
                has_settled = true;
            }
        }
        assert!(has_settled, "the swarm has stalled: {waits:?}");
    }
}

async fn work<S: Site>() {
    let Some(folder) = kill::started() else { return };
    let (store, envelopes) = S::open(&folder).await;
    let swarm = start(store, envelopes, &folder).await;
    let lead = swarm.spawn_with(Spawn::new("lead", ()).id("lead").or_existing()).await.unwrap();
    tokio::select! {
        report = lead.join::<Report>() => drop(report.unwrap()),
        () = settle_doubts(&swarm, &folder) => {}
    }
    swarm.close().await;
    kill::finished();
}

/// What was handled, in order, by recipient and sender.
type Streams = BTreeMap<(String, String), Vec<String>>;

fn streams<'a>(lines: impl IntoIterator<Item = &'a str>) -> Streams {
    let mut streams = Streams::new();
    for line in lines {
        let [to, from, text] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        streams.entry((to.into(), from.into())).or_default().push(text.into());
    }
    streams
}

fn texts(each_round: &[&str], last: &str) -> Vec<String> {
    let rounds = (0..ROUNDS).flat_map(|n| each_round.iter().map(move |text| format!("{text}{n}")));
    rounds.chain([last.to_owned()]).collect()
}

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    runs: usize,
    handled_once: usize,
    unknown_and_done: usize,
    unknown_and_not_done: usize,
}

async fn audit<S: Site>(folder: &Path, tally: &mut Tally) {
    let (store, envelopes) = S::open(folder).await;
    let swarm = start(store.clone(), envelopes, folder).await;
    let report: Report = swarm.agent("lead").await.unwrap().unwrap().join().await.unwrap();
    assert_eq!(super::waits(&swarm).await, [format!("`{}` waits for mail", report.clerk)]);
    assert_eq!(super::dead_letters(&swarm).await, [""; 0]);
    assert_eq!(report.replies, texts(&["ASK"; WORKERS + 1], "LAST"));
    // The lead, the clerk, the workers, and a leaf for each request to the clerk.
    assert_eq!(store.runs().await.unwrap().len(), 2 + WORKERS + ROUNDS + 1);

    let mut expected = Streams::new();
    expected.insert((report.clerk.clone(), "lead".into()), texts(&["all", "ask"], "last"));
    for worker in &report.workers {
        let texts = texts(&["a", "b", "c", "all", "ask"], "stop");
        expected.insert((worker.clone(), "lead".into()), texts.clone());
        expected.insert((report.clerk.clone(), worker.clone()), texts);
    }
    let run = swarm.agent(&report.clerk).await.unwrap().unwrap().run_id().unwrap();
    let clerk: Clerk = serde_json::from_value(store.state_at(&run, None).await.unwrap()).unwrap();
    let handled = Vec::from_iter(report.handled.iter().chain(&clerk.handled).map(String::as_str));
    tally.handled_once += handled.len();
    assert_eq!(streams(handled), expected, "by the agents' own state");

    expected.insert(("stamp".into(), "clerk".into()), texts(&["ask"], "last"));
    let ledger = lines(&folder.join("ledger"));
    let entered = ledger.iter().map(|line| line.split_once(' ').unwrap().1);
    assert_eq!(streams(entered), expected, "by the ledger");
    swarm.close().await;

    // A request is seen again if the kill came before its answer was stored.
    let unknown = HashSet::<_>::from_iter(lines(&folder.join("unknown")));
    let done = unknown.iter().filter(|line| line.ends_with("true")).count();
    tally.unknown_and_done += done;
    tally.unknown_and_not_done += unknown.len() - done;
    tally.runs += 1;
}

async fn check<S: Site>(child: &str) {
    let mut tally = Tally::default();
    for (folder, kills) in kill::runs(child, 20) {
        tally.kills += kills;
        audit::<S>(folder.path(), &mut tally).await;
    }
    println!("{tally:?}");
}

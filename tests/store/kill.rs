//! Runs on SQLite, in processes that are killed at random moments.
//!
//! `JIANMU_KILLS` sets the number of kills. The delays are seeded; where they land is up to the machine.
#![cfg(unix)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jianmu::prelude::*;
use jianmu::store::{RunStatus, Sqlite};
use jianmu::{RequestKind, StepError};
use serde::{Deserialize, Serialize};

use super::{caller, only};
use crate::agent::tool_results;

const FOLDER: &str = "JIANMU_KILL_FOLDER";
const CALLS: usize = 5;
const ITEMS: usize = 6;

#[derive(State, Default, Serialize, Deserialize)]
struct Job {
    chat: Chat,
    answer: Option<String>,
    items: Vec<String>,
    shipped: Option<Vec<String>>,
    left: Option<String>,
    right: Option<String>,
}

fn append(file: &Path, line: &str) -> io::Result<()> {
    File::options().create(true).append(true).open(file)?.write_all(format!("{line}\n").as_bytes())
}

fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(String::from).collect()
}

/// The effect. Its pauses let a kill land between the intent and the deed, or the deed and the result.
async fn enter(ledger: &Path, key: String, what: String) -> io::Result<String> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    append(ledger, &format!("{key} {what}"))?;
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(what)
}

/// Pays an invoice.
#[tool]
async fn pay(number: u32, #[bind] ledger: &Path, cx: &Ctx) -> io::Result<String> {
    enter(ledger, cx.idempotency_key(), format!("pay{number}")).await
}

#[node]
async fn ship(item: &str, ledger: &Path, cx: &Ctx) -> Result<String, StepError> {
    cx.step("pack", |key| enter(ledger, key, format!("pack-{item}"))).await?;
    cx.step("ship", |key| enter(ledger, key, format!("ship-{item}"))).await
}

fn items() -> Vec<String> {
    (0..ITEMS).map(|item| item.to_string()).collect()
}

fn job(ledger: &Path) -> Runner<Job> {
    let agent = Agent::new(caller("pay", CALLS)).tools(tools![pay(ledger = ledger.to_owned())]);
    let tree = tree! { <Job>
        sequence {
            parallel {
                react(&mut chat, prompt = "pay", agent = agent) -> answer,
                ship(item = "left", ledger = ledger.to_owned()) -> left,
            },
            parallel {
                for_each(item in items, limit = 2) { ship(item, ledger = ledger.to_owned()) } -> shipped,
                ship(item = "right", ledger = ledger.to_owned()) -> right,
            },
        }
    };
    Runner::new(tree, Job { items: items(), ..Job::default() })
}

#[tokio::test]
#[ignore = "the process that is killed"]
async fn child() {
    let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else { return };
    let ledger = folder.join("ledger");
    eprintln!("started");
    let store = Sqlite::open(folder.join("runs.db")).await.unwrap();
    let mut runner = job(&ledger).attach(store, "job").await.unwrap();
    while let Outcome::Suspended(requests) = runner.run().await.unwrap() {
        for request in requests {
            assert_eq!(request.kind(), RequestKind::UnknownOutcome);
            let key = format!("{} ", request.idempotency_key());
            let done =
                lines(&ledger).iter().find_map(|line| line.strip_prefix(&key).map(String::from));
            append(&folder.join("unknown"), &format!("{} {}", request.id(), done.is_some()))
                .unwrap();
            let answer = done.map_or(Answer::Approve, |what| Answer::Value(what.into()));
            runner.resolve(request.id(), answer).await.unwrap();
        }
    }
    eprintln!("finished");
}

/// Runs a child, and kills it after `delay`. Gives the time that it took, unless it died mid-run.
fn run_child(folder: &Path, delay: Option<Duration>) -> Option<Duration> {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(only("store::kill::child"))
        .env(FOLDER, folder)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "started");
    let start = Instant::now();
    if let Some(delay) = delay {
        std::thread::sleep(delay);
        child.kill().unwrap();
    }
    let (said, status) = (Vec::from_iter(said), child.wait().unwrap());
    if said.is_empty() && status.signal() == Some(9) {
        return None;
    }
    assert_eq!(said, ["finished"], "{status}");
    Some(start.elapsed())
}

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    runs: usize,
    unknown_and_done: usize,
    unknown_and_not_done: usize,
    repeated: usize,
    lost: usize,
}

/// Checks the state of a run that has ended, and counts its effects.
async fn audit(folder: &Path, tally: &mut Tally) {
    let store = Sqlite::open(folder.join("runs.db")).await.unwrap();
    assert_eq!(store.runs().await.unwrap()[0].status, RunStatus::Succeeded);
    let job: Job = serde_json::from_value(store.state_at("job", None).await.unwrap()).unwrap();
    let mut expected = Vec::from_iter((0..CALLS).map(|number| format!("pay{number}")));
    assert_eq!(tool_results(&job.chat), expected);
    assert_eq!(
        [job.answer, job.left, job.right].map(Option::unwrap),
        ["done", "ship-left", "ship-right"]
    );
    assert_eq!(
        job.shipped.unwrap(),
        Vec::from_iter(items().iter().map(|item| format!("ship-{item}")))
    );

    for item in items().into_iter().chain(["left".into(), "right".into()]) {
        expected.extend([format!("pack-{item}"), format!("ship-{item}")]);
    }
    let ledger = lines(&folder.join("ledger"));
    for what in expected {
        let times = ledger.iter().filter(|line| line.ends_with(&format!(" {what}"))).count();
        tally.repeated += times.saturating_sub(1);
        tally.lost += usize::from(times == 0);
    }
    // A request is seen again if the kill came before its answer was stored.
    let unknown = std::collections::HashSet::<_>::from_iter(lines(&folder.join("unknown")));
    let done = unknown.iter().filter(|line| line.ends_with("true")).count();
    tally.unknown_and_done += done;
    tally.unknown_and_not_done += unknown.len() - done;
    tally.runs += 1;
}

#[tokio::test]
async fn no_effect_is_repeated_or_lost() {
    let kills = std::env::var("JIANMU_KILLS").map_or(30, |kills| kills.parse().unwrap());
    let mut whole_run = run_child(tempfile::tempdir().unwrap().path(), None).unwrap();
    let (mut tally, mut seed) = (Tally::default(), 0x6a69_616e_6d75_u64);
    while tally.kills < kills {
        let (folder, earlier) = (tempfile::tempdir().unwrap(), tally.kills);
        loop {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let delay = whole_run.mul_f64((seed >> 32) as f64 / f64::from(u32::MAX));
            match run_child(folder.path(), (tally.kills < kills).then_some(delay)) {
                Some(_) => break,
                None => tally.kills += 1,
            }
        }
        // A run that no kill hit shows that the first was timed at a busy moment.
        if tally.kills == earlier {
            whole_run = whole_run.mul_f64(0.9);
        }
        audit(folder.path(), &mut tally).await;
    }
    println!("{tally:?}");
    assert_eq!((tally.repeated, tally.lost), (0, 0), "{tally:?}");
}

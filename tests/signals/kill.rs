//! Signals to runs whose worker is killed again and again.
//!
//! `JIANMU_KILLS` sets the number of kills. A hundred signals are sent for each.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use jianmu::Worker;
use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::store::{Postgres, Sqlite};
use serde::{Deserialize, Serialize};

use super::Add;
use crate::cluster::until;
use crate::support::postgres::Server;

const DATABASE: &str = "JIANMU_SIGNAL_DATABASE";
const RUNS: u64 = 4;
const EACH_KILL: u64 = 100;

#[derive(State, Default, Serialize, Deserialize)]
struct Tally {
    signal: Option<Add>,
    taken: u64,
    out_of_turn: Vec<u64>,
}

/// The signals of one run count from 0.
#[node]
fn take(signal: &Add, taken: &mut u64, out_of_turn: &mut Vec<u64>) {
    out_of_turn.extend((signal.0 != *taken).then_some(signal.0));
    *taken += 1;
}

async fn worker(database: &str) -> Worker {
    let store: Arc<dyn Store> = if database.starts_with('/') {
        Arc::new(Sqlite::open(Path::new(database)).await.unwrap())
    } else {
        Arc::new(
            Postgres::builder(database).lease(Duration::from_millis(100)).connect().await.unwrap(),
        )
    };
    Worker::new(store).max_crashes(u32::MAX).tree("tally", || {
        let tree = tree! { <Tally>
            repeat_forever { sequence { receive() -> signal, take(signal, &mut taken, &mut out_of_turn) } }
        };
        Runner::new(tree, Tally::default())
    })
}

#[tokio::test]
#[ignore = "the process that is killed"]
async fn child() {
    let Ok(database) = std::env::var(DATABASE) else { return };
    let worker = worker(&database).await;
    eprintln!("started");
    // Its input closes when the test has gone.
    worker.run(tokio::task::spawn_blocking(|| std::io::stdin().lines().count())).await.unwrap();
}

fn start(database: &str) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(crate::support::only("signals::kill::child")).env(DATABASE, database);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "started\n");
    child
}

async fn check(database: &str) {
    let kills = std::env::var("JIANMU_KILLS").map_or(10, |kills| kills.parse::<u64>().unwrap());
    let client = worker(database).await;
    let runs = Vec::from_iter((0..RUNS).map(|run| client.handle(run.to_string())));
    for run in &runs {
        client.submit("tally", run.id(), Tally::default()).await.unwrap();
    }
    let steps = async || {
        let mut steps = 0;
        for run in &runs {
            steps += run.info().await.unwrap().step;
        }
        steps
    };
    for kill in 0..kills {
        let (mut process, before) = (start(database), steps().await);
        // The kill comes among the sends, once this process has stored something.
        let mut sends_left = 1 + kill * 37 % (EACH_KILL / 2);
        for number in kill * EACH_KILL..(kill + 1) * EACH_KILL {
            if number % EACH_KILL == EACH_KILL / 2 {
                until("the worker has made a step", async || steps().await > before).await;
            }
            runs[(number % RUNS) as usize].send(Add(number / RUNS)).await.unwrap();
            if number % EACH_KILL >= EACH_KILL / 2 && sends_left > 0 {
                sends_left -= 1;
                if sends_left == 0 {
                    process.kill().unwrap();
                }
            }
        }
        process.wait().unwrap();
    }
    let mut last = start(database);
    for run in &runs {
        until("all are taken", async || run.info().await.unwrap().unread == 0).await;
        let Tally { taken, out_of_turn, .. } = run.state().await.unwrap();
        assert_eq!((taken, out_of_turn), (kills * EACH_KILL / RUNS, vec![]));
    }
    last.kill().unwrap();
    last.wait().unwrap();
    println!("{} signals, {kills} kills", kills * EACH_KILL);
}

#[tokio::test]
async fn each_signal_is_taken_once_and_in_order_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    check(folder.path().join("runs.db").to_str().unwrap()).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn each_signal_is_taken_once_and_in_order_on_postgres() {
    let server = Server::start();
    check(&server.url()).await;
}

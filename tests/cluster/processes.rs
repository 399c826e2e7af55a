//! Workers as real processes, which are killed and frozen, on SQLite and on a real PostgreSQL.
#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jianmu::prelude::*;
use jianmu::store::{Postgres, RunStatus, Sqlite};
use jianmu::{StepError, Worker};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::until;
use crate::support::kill::{append, enter, lines};
use crate::support::postgres::Server;

const FOLDER: &str = "JIANMU_WORKER_FOLDER";
const DATABASE: &str = "JIANMU_WORKER_DATABASE";
const RUNS: usize = 4;
const STEPS: usize = 100;

#[derive(State, Default, Serialize, Deserialize)]
struct Count {
    done: usize,
}

/// Enters its key and its process in the ledger.
#[node]
async fn count(done: &mut usize, ledger: &Path, cx: &Ctx) -> Result<(), StepError> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let process = std::process::id().to_string();
    cx.step::<_, _, String, _>("count", |key| enter(ledger, key, process)).idempotent().await?;
    *done += 1;
    Ok(())
}

#[node]
fn kill_the_process() {
    std::process::exit(3);
}

async fn open(folder: &Path, database: Option<&str>) -> Arc<dyn Store> {
    match database {
        Some(url) => Arc::new(Postgres::connect(url).await.unwrap()),
        None => Arc::new(Sqlite::open(folder.join("runs.db")).await.unwrap()),
    }
}

fn worker(store: Arc<dyn Store>, ledger: PathBuf) -> Worker {
    Worker::new(store)
        .max_crashes(3)
        .tree("count", move || {
            let tree = tree! { <Count> repeat(STEPS as u32) { count(&mut done, ledger = ledger.clone()) } };
            Runner::new(tree, Count::default())
        })
        .tree("poison", || Runner::new(tree! { <Count> kill_the_process() }, Count::default()))
}

#[tokio::test]
#[ignore = "a worker's process"]
async fn child() {
    let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else { return };
    let store = open(&folder, std::env::var(DATABASE).ok().as_deref()).await;
    append(&folder.join("ready"), &std::process::id().to_string()).unwrap();
    // Its input closes when the test has gone.
    let orphaned = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    worker(store, folder.join("ledger")).run(orphaned).await.unwrap();
}

struct Process(Child);

impl Process {
    fn signal(&self, signal: &str) {
        let script = ["-c", r#"kill -s "$0" "$1""#, signal, &self.0.id().to_string()];
        assert!(Command::new("sh").args(script).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Site {
    folder: TempDir,
    database: Option<String>,
    store: Arc<dyn Store>,
    client: Worker,
}

impl Site {
    /// With `RUNS` runs submitted.
    async fn new(database: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path(), database.as_deref()).await;
        let client = worker(store.clone(), PathBuf::new());
        for run in 0..RUNS {
            client.submit("count", &run.to_string(), Count::default()).await.unwrap();
        }
        Self { folder, database, store, client }
    }

    async fn start_worker(&self) -> Process {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(crate::support::only("cluster::processes::child"))
            .env(FOLDER, self.folder.path());
        command.envs(self.database.iter().map(|url| (DATABASE, url)));
        let process = Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        let (ready, id) = (self.folder.path().join("ready"), process.0.id().to_string());
        until("a worker is ready", async || lines(&ready).contains(&id)).await;
        process
    }

    fn ledger(&self) -> Vec<String> {
        lines(&self.folder.path().join("ledger"))
    }

    fn effects_of(&self, process: &Process) -> usize {
        let id = format!(" {}", process.0.id());
        self.ledger().iter().filter(|line| line.ends_with(&id)).count()
    }

    /// One that has claimed all the runs, and one that has none.
    async fn busy_and_idle(&self) -> (Process, Process) {
        let busy = self.start_worker().await;
        until("the runs are under way", async || self.effects_of(&busy) > 2 * RUNS).await;
        (busy, self.start_worker().await)
    }

    /// Each run may have had one effect under way at each of `upsets`, which runs again under its key.
    async fn assert_finished(&self, upsets: usize) {
        for run in (0..RUNS).map(|run| run.to_string()) {
            until("the store answers", async || self.client.join(&run).await.is_ok()).await;
            let info = self.client.join(&run).await.unwrap();
            assert_eq!((info.status, info.set_aside), (RunStatus::Succeeded, None));
            assert_eq!(self.store.state_at(&run, None).await.unwrap()["done"], STEPS);
        }
        let ledger = self.ledger();
        let keys = HashSet::<_>::from_iter(ledger.iter().map(|line| line.split(' ').next()));
        assert_eq!(keys.len(), RUNS * STEPS);
        assert!(ledger.len() <= RUNS * (STEPS + upsets), "{}", ledger.len());
    }
}

async fn kill_a_worker(site: Site) {
    let (busy, idle) = site.busy_and_idle().await;
    assert_eq!(site.effects_of(&idle), 0);
    let killed = Instant::now();
    drop(busy);
    until("the runs continue", async || site.effects_of(&idle) >= RUNS).await;
    println!("the runs continued after {:?}", killed.elapsed());
    site.assert_finished(1).await;
}

async fn poison_workers(site: Site) {
    site.client.submit("poison", "poison", Count::default()).await.unwrap();
    let (mut process, mut deaths) = (site.start_worker().await, 0);
    until("it is set aside", async || {
        if process.0.try_wait().unwrap().is_some() {
            (process, deaths) = (site.start_worker().await, deaths + 1);
        }
        site.store.run("poison").await.unwrap().unwrap().set_aside.is_some()
    })
    .await;
    let reason = site.client.join("poison").await.unwrap().set_aside.unwrap();
    assert_eq!((&*reason, deaths), ("it crashed 3 times in a row; its process died", 3));
    site.assert_finished(deaths).await;
}

#[tokio::test]
async fn a_killed_workers_runs_continue_on_sqlite() {
    kill_a_worker(Site::new(None).await).await;
}

#[tokio::test]
async fn a_run_that_kills_its_workers_is_set_aside_alone_on_sqlite() {
    poison_workers(Site::new(None).await).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_killed_workers_runs_continue_on_postgres() {
    let server = Server::start();
    kill_a_worker(Site::new(Some(server.url())).await).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_run_that_kills_its_workers_is_set_aside_alone_on_postgres() {
    let server = Server::start();
    poison_workers(Site::new(Some(server.url())).await).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_worker_that_is_frozen_past_its_lease_commits_nothing_and_then_works_again() {
    let server = Server::start();
    let site = Site::new(Some(server.url())).await;
    let (frozen, other) = site.busy_and_idle().await;
    frozen.signal("STOP");
    until("its runs are taken", async || site.effects_of(&other) > 2 * RUNS).await;
    let before = site.effects_of(&frozen);
    frozen.signal("CONT");
    site.assert_finished(1).await;
    // Only the effects whose intents it had stored.
    assert!(site.effects_of(&frozen) <= before + RUNS);
    drop(other);
    site.client.submit("count", "later", Count::default()).await.unwrap();
    assert_eq!(site.client.join("later").await.unwrap().status, RunStatus::Succeeded);
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn runs_outlast_restarts_of_postgres() {
    let server = Server::start();
    let site = Site::new(Some(server.url())).await;
    let _workers = site.busy_and_idle().await;
    for _ in 0..2 {
        server.restart();
        let before = site.ledger().len();
        until("the runs go on", async || site.ledger().len() > before + 2 * RUNS).await;
    }
    site.assert_finished(2).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn an_idle_worker_shuts_down_without_its_store() {
    let server = Server::start();
    let store = Postgres::builder(server.url()).patience(Duration::from_secs(3600)).connect();
    let worker = worker(Arc::new(store.await.unwrap()), PathBuf::new());
    server.stop();
    let shut_down = worker.run(tokio::time::sleep(Duration::from_millis(500)));
    tokio::time::timeout(Duration::from_secs(60), shut_down).await.unwrap();
}

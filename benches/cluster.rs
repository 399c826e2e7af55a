//! Durable effects a second on PostgreSQL beside `pgbench`, and the time of a claim among many suspended runs.
//!
//! It starts a throwaway server. Workers are processes. Each effect does nothing.
//! With `DBOS_PYTHON` set to a Python that has `dbos`, it measures that too.

#[path = "../tests/support/postgres.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres;
#[path = "../tests/support/programs.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod programs;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use jianmu::prelude::*;
use jianmu::store::{Postgres, Release, RunStatus};
use jianmu::{BoxError, StepError, Worker};
use serde::{Deserialize, Serialize};

/// How many workers there are, and how many runs each has.
const LOADS: [(usize, usize); 4] = [(1, 8), (2, 8), (4, 8), (1, 256)];
/// `pgbench` has a client for each run, up to this, which PostgreSQL's default `max_connections` allows.
const MAX_CLIENTS: usize = 64;
const SECONDS: u64 = 3;
const REPEATS: usize = 3;
const CLAIMS: usize = 200;

#[derive(State, Default, Serialize, Deserialize)]
struct Count {
    done: u64,
}

#[node]
async fn act(done: &mut u64, cx: &Ctx) -> Result<(), StepError> {
    cx.step("act", async |_| Ok::<_, std::io::Error>(())).await?;
    *done += 1;
    Ok(())
}

#[node]
async fn ask_count(cx: &Ctx) -> Result<u64, StepError> {
    cx.question("count", "How many?").await
}

async fn connect(url: &str, schema: &str) -> Result<(Postgres, Worker), BoxError> {
    let store = Postgres::builder(url).schema(schema).connect().await?;
    let worker = Worker::new(store.clone())
        .tree("act", || {
            Runner::new(tree! { <Count> repeat_forever { act(&mut done) } }, Count::default())
        })
        .tree("ask", || Runner::new(tree! { <Count> ask_count() -> done }, Count::default()));
    Ok((store, worker))
}

async fn steps(store: &Postgres) -> Result<u64, BoxError> {
    Ok(store.runs().await?.iter().map(|run| run.step).sum())
}

/// Gives the effects a second, the steps of an effect, and the mean size of a step.
async fn run_workers(
    url: &str,
    schema: &str,
    (workers, runs_each): (usize, usize),
) -> Result<(f64, f64, usize), BoxError> {
    let (store, client) = connect(url, schema).await?;
    for run in 0..workers * runs_each {
        client.submit("act", &run.to_string(), Count::default()).await?;
    }
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args([&runs_each.to_string(), url, schema]).kill_on_drop(true);
    let processes = Result::<Vec<_>, _>::from_iter((0..workers).map(|_| command.spawn()))?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (before, start) = (steps(&store).await?, Instant::now());
    tokio::time::sleep(Duration::from_secs(SECONDS)).await;
    let rate = (steps(&store).await? - before) as f64 / start.elapsed().as_secs_f64();
    drop(processes);
    let sample = store.load("0", None).await?;
    let step = sample.last().ok_or("the run has no step")?.number;
    let count: Count = serde_json::from_value(store.state_at("0", Some(step)).await?)?;
    let steps_each = step as f64 / count.done as f64;
    Ok((
        rate / steps_each,
        steps_each,
        sample.iter().map(|step| step.data.len()).sum::<usize>() / sample.len(),
    ))
}

fn output(command: &mut Command) -> Result<String, BoxError> {
    let output = command.stderr(Stdio::inherit()).output()?;
    output.status.success().then_some(()).ok_or("a program has failed")?;
    Ok(String::from_utf8(output.stdout)?)
}

/// Commits a second, each of one prepared insert into a table with a primary key.
fn pgbench(url: &str, clients: usize, bytes: usize) -> Result<f64, BoxError> {
    let table = "SET client_min_messages = error; DROP TABLE IF EXISTS plain; \
                 CREATE TABLE plain (key bigserial PRIMARY KEY, data bytea)";
    output(Command::new("psql").args([url, "-c", table]))?;
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, format!("INSERT INTO plain (data) VALUES ('{}')", "x".repeat(bytes)))?;
    let options = format!("-n -M prepared -j 2 -c {clients} -T {SECONDS} -f");
    let report =
        output(Command::new("pgbench").args(options.split(' ')).arg(script.path()).arg(url))?;
    let rate = report.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next());
    Ok(rate.ok_or("pgbench gave no rate")?.parse()?)
}

/// The steps a second of so many DBOS workflows in one process, if DBOS is to be had.
fn dbos(url: &str, runs: usize) -> Result<Option<f64>, BoxError> {
    let Some(python) = std::env::var_os("DBOS_PYTHON") else { return Ok(None) };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/dbos_steps.py");
    let url = url.replacen("postgres://", "postgresql://", 1);
    Ok(Some(output(Command::new(python).args([script, &url, &runs.to_string()]))?.trim().parse()?))
}

/// A store in which a worker has run 1,000 runs until they asked their question, with their rows `times` over.
async fn suspended(server: &postgres::Server, times: usize) -> Result<Postgres, BoxError> {
    let (store, worker) = connect(&server.url(), &format!("suspended_{times}")).await?;
    let fill = stream::iter(0..1000).map(async |run: u32| {
        worker.submit("ask", &run.to_string(), Count::default()).await?;
        while store.requests(&run.to_string()).await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok::<_, BoxError>(())
    });
    worker.run(fill.buffer_unordered(128).try_collect::<()>()).await?;
    let copies = format!("generate_series(10000, {}, 10000) AS copy", (times - 1) * 10_000);
    server.sql(&format!(
        "SET search_path = suspended_{times};
        -- The worker has handed its last runs back as due, before it had parked them.
        UPDATE runs SET due = NULL;
        INSERT INTO runs (key, id, status, step, queue, due) OVERRIDING SYSTEM VALUE
            SELECT key + copy, id || ('/' || copy)::bytea, status, step, queue, due FROM runs, {copies};
        INSERT INTO steps SELECT run + copy, number, token, time, is_snapshot, data FROM steps, {copies};
        INSERT INTO requests (run, id, request) SELECT run + copy, id, request FROM requests, {copies}"
    ));
    let runs = store.runs().await?;
    assert_eq!(runs.iter().filter(|run| run.status == RunStatus::Suspended).count(), times * 1000);
    Ok(store)
}

/// Answers one run, and times the claim that finds it.
async fn claim(store: &Postgres, run: usize) -> Result<f64, BoxError> {
    let request = store.requests(&run.to_string()).await?.remove(0);
    store.resolve(&run.to_string(), request.id(), Answer::Value(1.into())).await?;
    let start = Instant::now();
    let mut claims = store.claim(&["tree/ask".into()], 16, 1).await?;
    let time = start.elapsed();
    assert_eq!(claims.len(), 1);
    claims.remove(0).hold.release(Release::Done).await?;
    Ok(time.as_secs_f64() * 1e3)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    if let [_, runs, url, schema] = &Vec::from_iter(std::env::args())[..] {
        let (_, worker) = connect(url, schema).await?;
        return worker.concurrency(runs.parse()?).run(std::future::pending()).await;
    }
    let server = postgres::Server::start();
    server.sql("ALTER SYSTEM SET fsync = on");
    server.restart();
    let url = server.url();
    println!("workers  runs  effects/s  pgbench  ratio  steps each  bytes");
    for load @ (workers, runs_each) in LOADS {
        let runs = workers * runs_each;
        let (mut ours, mut theirs, mut steps, mut bytes) = (Vec::new(), Vec::new(), 0.0, 0);
        // They take turns, so that both meet the same load.
        for repeat in 0..REPEATS {
            let rate;
            (rate, steps, bytes) =
                run_workers(&url, &format!("steps_{runs}_{repeat}"), load).await?;
            ours.push(rate);
            theirs.push(pgbench(&url, runs.min(MAX_CLIENTS), bytes)?);
        }
        let (ours, theirs) = (median(ours), median(theirs));
        println!(
            "{workers:>7}{runs:>6}{ours:>11.0}{theirs:>9.0}{:>7.2}{steps:>12.2}{bytes:>7}",
            ours / theirs
        );
        if load == LOADS[0]
            && let Some(peer) = dbos(&url, runs)?
        {
            println!(
                "DBOS makes {peer:.0} steps a second, and jianmu {:.1} times as many",
                ours / peer
            );
        }
    }
    let stores = [suspended(&server, 1).await?, suspended(&server, 100).await?];
    let mut times = [Vec::new(), Vec::new()];
    for run in 0..CLAIMS {
        for (store, times) in stores.iter().zip(&mut times) {
            times.push(claim(store, run).await?);
        }
    }
    let [few, many] = times.map(median);
    println!(
        "a claim: {few:.2} ms among 1,000 suspended runs, {many:.2} ms among 100,000 ({:.2}x)",
        many / few
    );
    Ok(())
}

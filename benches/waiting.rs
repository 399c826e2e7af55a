//! Runs and agents that wait in PostgreSQL: how soon they hear from another process, and what they cost a worker.
//!
//! It starts a throwaway server. With `DBOS_PYTHON` set to a Python that has `dbos`, it measures that too.

#[path = "../tests/support/postgres.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres;
#[path = "../tests/support/programs.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod programs;

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::store::Postgres;
use jianmu::swarm::{Spawn, SwarmBuilder, SwarmError};
use jianmu::{BoxError, StepError, Worker};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::time::sleep;

const SENDS: usize = 40;
/// The pauses between sends. A worker keeps a run in memory for half a second after its last step.
const GAPS: [(&str, Duration); 2] =
    [("held", Duration::from_millis(50)), ("parked", Duration::from_millis(650))];
const IDLE: Duration = Duration::from_secs(20);

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Sent(SystemTime);

#[derive(State, Default, Serialize, Deserialize)]
struct Ages {
    sent: Option<Sent>,
    millis: Vec<f64>,
}

#[node]
async fn ask_time(cx: &Ctx) -> Result<Sent, StepError> {
    cx.question("time", "What time is it?").await
}

/// The time is read inside an at-most-once step, and so after that step's intent is stored.
#[node]
async fn note_age(sent: &Sent, millis: &mut Vec<f64>, cx: &Ctx) -> Result<(), StepError> {
    millis.push(cx.step("age", async |_| sent.0.elapsed()).await?.as_secs_f64() * 1e3);
    Ok(())
}

#[role]
async fn clerk(cx: &Ctx) -> Result<(), SwarmError> {
    loop {
        cx.reply(&cx.receive().await?, ()).await?;
    }
}

async fn connect(url: &str, schema: &str) -> Result<(Postgres, Worker, SwarmBuilder), BoxError> {
    let store = Postgres::builder(url).schema(schema).connect().await?;
    let worker = Worker::new(store.clone())
        .tree("signal", || {
            let tree = tree! { <Ages> repeat_forever { sequence { receive() -> sent, note_age(sent, &mut millis) } } };
            Runner::new(tree, Ages::default())
        })
        .tree("answer", || {
            let tree = tree! { <Ages> repeat_forever { sequence { ask_time() -> sent, note_age(sent, &mut millis) } } };
            Runner::new(tree, Ages::default())
        });
    let swarm = Swarm::builder().roles(roles![clerk]).attach(store.clone(), "s").clustered();
    Ok((store, worker, swarm))
}

fn start(what: &str, url: &str, schema: &str) -> Result<Child, BoxError> {
    Ok(Command::new(std::env::current_exe()?)
        .args([what, url, schema])
        .kill_on_drop(true)
        .spawn()?)
}

/// The median time from a send in this process to the step that it wakes in another, in ms.
async fn latency(
    client: &Worker,
    tree: &str,
    (id, gap): (&str, Duration),
) -> Result<f64, BoxError> {
    let run = client.handle(format!("{tree} {id}"));
    client.submit(tree, run.id(), Ages::default()).await?;
    sleep(Duration::from_millis(200)).await;
    for _ in 0..SENDS {
        sleep(gap).await;
        if tree == "signal" {
            run.send(Sent(SystemTime::now())).await?;
        } else {
            let request = run.requests().await?.pop().ok_or("the run has not asked")?;
            run.resolve(
                request.id(),
                Answer::Value(serde_json::to_value(Sent(SystemTime::now()))?),
            )
            .await?;
        }
    }
    sleep(gap).await;
    let mut millis = run.state::<Ages>().await?.millis;
    assert_eq!(millis.len(), SENDS);
    millis.sort_by(f64::total_cmp);
    Ok(millis[SENDS / 2])
}

async fn latencies(url: &str) -> Result<(), BoxError> {
    let mut peer = None;
    if let Some(python) = std::env::var_os("DBOS_PYTHON") {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/dbos_send.py");
        let url = url.replacen("postgres://", "postgresql://", 1);
        let output = Command::new(python)
            .args([script, &url, &SENDS.to_string()])
            .stderr(std::process::Stdio::inherit())
            .output()
            .await?;
        peer = Some(String::from_utf8(output.stdout)?.trim().parse::<f64>()?);
    }
    let ((_, client, _), _worker) =
        (connect(url, "latency").await?, start("worker", url, "latency")?);
    println!("from a send to the step that it wakes; DBOS: {peer:.1?} ms");
    for tree in ["signal", "answer"] {
        for gap in GAPS {
            let millis = latency(&client, tree, gap).await?;
            println!(
                "{tree:>8}{:>8}{millis:>8.1} ms, {:.2?} of that",
                gap.0,
                peer.map(|peer| millis / peer)
            );
        }
    }
    Ok(())
}

/// Leaves 1,000 runs and 1,000 agents waiting.
async fn fill(url: &str, schema: &str) -> Result<(), BoxError> {
    let (store, worker, swarm) = connect(url, schema).await?;
    let swarm = swarm.start().await?;
    let add = stream::iter(0..1000).map(async |number: u32| {
        worker.submit("signal", &format!("r{number}"), Ages::default()).await?;
        swarm.spawn_with(Spawn::new("clerk", ()).id(format!("a{number}"))).await?;
        Ok::<_, BoxError>(())
    });
    let parked = async {
        add.buffer_unordered(8).try_collect::<()>().await?;
        while store.count_active(&["tree/signal".into(), "swarm/\"s\"/clerk".into()], 1).await? > 0
        {
            sleep(Duration::from_millis(100)).await;
        }
        Ok::<_, BoxError>(())
    };
    worker.run(parked).await?;
    swarm.close().await;
    Ok(())
}

/// Makes a thousand of each run and agent. A copy's id has `x1`, `x2` and so on before its original's.
fn multiply(server: &postgres::Server, schema: &str) {
    let copies = "generate_series(1, 999) AS copy";
    let renamed = |bytes| {
        format!(
            r#"convert_to(regexp_replace(convert_from({bytes}, 'UTF8'), '(^|[/"])([ra]\d+)($|[/"])', '\1x' || copy || '\2\3'), 'UTF8')"#
        )
    };
    let (id, key, value) = (renamed("id"), renamed("key"), renamed("value"));
    server.sql(&format!(
        r#"SET search_path = {schema}; SET synchronous_commit = off;
        INSERT INTO runs (key, id, status, step, queue, due, signals) OVERRIDING SYSTEM VALUE
            SELECT key + copy * 10000, {id}, status, step, queue, due, signals FROM runs, {copies} WHERE status IS NOT NULL;
        INSERT INTO steps SELECT run + copy * 10000, number, token, time, is_snapshot, data FROM steps, {copies};
        INSERT INTO records SELECT {key}, {value} FROM records, {copies} WHERE key LIKE '%/live/%';
        UPDATE records SET value = convert_to(replace(convert_from(value, 'UTF8'), '1000', '1000000'), 'UTF8') WHERE key LIKE '%/head/%';
        ANALYZE"#
    ));
}

/// A process's resident memory in MB, and the CPU time of all its threads in ms.
fn usage(process: &Child) -> Result<(f64, f64), BoxError> {
    let folder = format!("/proc/{}", process.id().ok_or("it has ended")?);
    let first_number =
        |text: &str| text.split_whitespace().next().unwrap_or_default().parse::<f64>();
    let status = std::fs::read_to_string(format!("{folder}/status"))?;
    let kilobytes = first_number(status.split("VmRSS:").nth(1).unwrap_or_default())?;
    let mut nanos = 0.0;
    for thread in std::fs::read_dir(format!("{folder}/task"))? {
        nanos += first_number(&std::fs::read_to_string(thread?.path().join("schedstat"))?)?;
    }
    Ok((kilobytes / 1e3, nanos / 1e6))
}

/// Both sizes are measured at once, so that the machine's moods are the same for both.
async fn idle_costs(server: &postgres::Server) -> Result<(), BoxError> {
    let url = &server.url();
    for schema in ["few", "many"] {
        fill(url, schema).await?;
    }
    multiply(server, "many");
    let kinds = ["worker", "swarm"]
        .into_iter()
        .flat_map(|what| ["few", "many"].map(|schema| (what, schema)));
    let processes =
        Result::<Vec<_>, _>::from_iter(kinds.map(|(what, schema)| start(what, url, schema)))?;
    sleep(Duration::from_secs(3)).await;
    let before = Result::<Vec<_>, _>::from_iter(processes.iter().map(usage))?;
    sleep(IDLE).await;
    let after = Result::<Vec<_>, _>::from_iter(processes.iter().map(usage))?;
    println!("\nwaiting: 1,000, then 1,000,000");
    for (what, index) in [("runs", 0), ("agents", 2)] {
        let [few, many] =
            [index, index + 1].map(|index| (after[index].0, after[index].1 - before[index].1));
        println!(
            "{what:>8}: {:.1} and {:.1} MB ({:.2}x); {:.1} and {:.1} ms of CPU in {IDLE:?} ({:.2}x)",
            few.0,
            many.0,
            many.0 / few.0,
            few.1,
            many.1,
            many.1 / few.1
        );
    }
    // The copies are real: one of each is woken.
    let (_, client, swarm) = connect(url, "many").await?;
    let run = client.handle("x999r7");
    run.send(Sent(SystemTime::now())).await?;
    swarm.start().await?.request::<()>("x999a7", ()).await?;
    while run.state::<Ages>().await?.millis.is_empty() {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    if let [_, what, url, schema] = &Vec::from_iter(std::env::args())[..] {
        let (_, worker, swarm) = connect(url, schema).await?;
        if what == "worker" {
            return worker.run(std::future::pending()).await;
        }
        let _swarm = swarm.start().await?;
        return std::future::pending().await;
    }
    let server = postgres::Server::start();
    server.shell("echo 'fsync = on' >> postgresql.conf");
    server.restart();
    latencies(&server.url()).await?;
    server.shell("echo 'fsync = off' >> postgresql.conf");
    server.restart();
    idle_costs(&server).await
}

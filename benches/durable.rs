//! What a durable round of `react` costs on SQLite, and how long a long run takes to attach.
//!
//! A round is a model call and a tool call with a 1 kB result. Its cost is the CPU time of the whole
//! process, so it includes the store's thread and the kernel, but no waiting for the disk.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use jianmu::BoxError;
use jianmu::model::{Message, Reply, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

const ROUNDS: usize = 1000;
const WINDOWS: [Range<usize>; 2] = [80..120, 960..1000];
const REPEATS: usize = 5;

#[derive(State, Default, Serialize, Deserialize)]
struct Talk {
    chat: Chat,
    answer: Option<String>,
}

/// Reads a page.
#[tool]
fn read(page: usize) -> String {
    format!("{page:>9} ").repeat(100)
}

/// The CPU time at the start of each round.
type Marks = Arc<Mutex<Vec<ProcessTime>>>;

fn runner(marks: Marks) -> Runner<Talk> {
    let model = Model::from_fn(move |request| {
        marks.lock().unwrap().push(ProcessTime::now());
        Ok(Reply::new(match request.messages().len() / 2 {
            ROUNDS => Message::assistant("done"),
            page => Message::assistant("")
                .with_tool_calls(vec![ToolCall::new("read", serde_json::json!({ "page": page }))]),
        }))
    });
    let agent = Agent::new(model).max_rounds(u32::MAX).tools(tools![read]);
    let tree = tree! { <Talk> react(&mut chat, prompt = "read", agent = agent) -> answer };
    Runner::new(tree, Talk::default())
}

fn per_round(marks: &[ProcessTime]) -> [Duration; 2] {
    WINDOWS
        .map(|rounds| marks[rounds.end].duration_since(marks[rounds.start]) / rounds.len() as u32)
}

async fn rounds(store: Option<Sqlite>) -> Result<[Duration; 2], BoxError> {
    let marks = Marks::default();
    let mut runner = runner(marks.clone());
    if let Some(store) = store {
        runner = runner.attach(store, "run").await?;
    }
    assert!(matches!(runner.run().await?, Outcome::Succeeded));
    Ok(per_round(&marks.lock().unwrap()))
}

fn step_sizes(path: &Path) -> rusqlite::Result<Vec<u32>> {
    Connection::open(path)?
        .prepare("SELECT length(data) FROM steps ORDER BY key")?
        .query_map([], |row| row.get(0))?
        .collect()
}

/// Inserts rows of these sizes, a commit each. As in a run, one commit a round is synced.
fn bare_commits(path: &Path, sizes: &[u32]) -> rusqlite::Result<[Duration; 2]> {
    let database = Connection::open(path)?;
    database.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE steps (data BLOB)")?;
    let mut insert = database.prepare("INSERT INTO steps VALUES (?)")?;
    let mut marks = vec![ProcessTime::now()];
    for round in 0..ROUNDS {
        let commits = round * sizes.len() / ROUNDS..(round + 1) * sizes.len() / ROUNDS;
        for (index, size) in sizes[commits].iter().enumerate() {
            if let Some(level) = ["FULL", "NORMAL"].get(index) {
                database.pragma_update(None, "synchronous", level)?;
            }
            insert.execute([vec![b'x'; *size as usize]])?;
        }
        marks.push(ProcessTime::now());
    }
    Ok(per_round(&marks))
}

async fn attach(path: &Path) -> Result<Duration, BoxError> {
    let start = Instant::now();
    let runner = runner(Marks::default()).attach(Sqlite::open(path).await?, "run").await?;
    let time = start.elapsed();
    assert!(runner.state().chat.messages().len() > 2 * ROUNDS);
    Ok(time)
}

fn median_ms(times: impl IntoIterator<Item = Duration>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (mut durable, mut unattached, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    let (mut attaches, mut sizes) = (Vec::new(), Vec::new());
    // They take turns, so that all meet the same load.
    for _ in 0..REPEATS {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("runs.db");
        durable.push(rounds(Some(Sqlite::open(&path).await?)).await?);
        unattached.push(rounds(None).await?);
        sizes = step_sizes(&path)?;
        bare.push(bare_commits(&folder.path().join("bare.db"), &sizes)?);
        attaches.push(attach(&path).await?);
    }
    println!(
        "{:<28}{:>12}{:>12}",
        format!("ms of CPU, median of {REPEATS}"),
        "round 100",
        "round 1,000"
    );
    for (name, times) in
        [("on SQLite", durable), ("unattached", unattached), ("bare commits", bare)]
    {
        let [early, late] = [0, 1].map(|window| median_ms(times.iter().map(|time| time[window])));
        println!("  {name:<26}{early:>12.3}{late:>12.3}");
    }
    println!("{} commits of {} bytes in all", sizes.len(), sizes.iter().sum::<u32>());
    println!("open and attach after {ROUNDS} rounds: {:.1} ms", median_ms(attaches));
    Ok(())
}

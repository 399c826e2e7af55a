//! The CPU time of a stored tool round with a 1 kB result, in all threads and the kernel.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cpu_time::ProcessTime;
use jianmu::BoxError;
use jianmu::store::Sqlite;
use rusqlite::Connection;
use tokio::task::JoinSet;

use crate::table::{median, row, time};
use crate::trees;

const ROUNDS: usize = 120;
const WINDOW: Range<usize> = 80..ROUNDS;
const REPEATS: usize = 7;

/// A round's cost near round 100, with this many runs at once in one file.
async fn stored(path: &Path, runs: usize) -> Result<f64, BoxError> {
    let (store, marks) = (Sqlite::open(path).await?, Arc::new(Mutex::new(Vec::new())));
    let mut all = JoinSet::new();
    let marker = marks.clone();
    let model = trees::scripted(ROUNDS, move || marker.lock().unwrap().push(ProcessTime::now()));
    let (agent, mut runners) = (trees::agent(model, &"some text ".repeat(100)), Vec::new());
    for run in 0..runs {
        runners
            .push(trees::react_loop(agent.clone()).attach(store.clone(), run.to_string()).await?);
    }
    all.extend(runners.into_iter().map(|runner| trees::finish(runner, ROUNDS)));
    all.join_all().await;
    let marks = marks.lock().unwrap();
    let spent = marks[WINDOW.end * runs].duration_since(marks[WINDOW.start * runs]);
    Ok(spent.as_secs_f64() / (WINDOW.len() * runs) as f64)
}

/// Inserts rows of the sizes that a run has stored, a commit each. As in a run, every other one is synced.
fn bare_commits(stored: &Path, path: &Path) -> rusqlite::Result<f64> {
    let query = "SELECT length(data) FROM steps ORDER BY key";
    let sizes: Vec<u32> = Connection::open(stored)?
        .prepare(query)?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let database = Connection::open(path)?;
    database.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE steps (data BLOB)")?;
    let (mut insert, start) =
        (database.prepare("INSERT INTO steps VALUES (?)")?, ProcessTime::now());
    for (size, level) in sizes.into_iter().zip(["FULL", "NORMAL"].into_iter().cycle()) {
        database.pragma_update(None, "synchronous", level)?;
        insert.execute([vec![b'x'; size as usize]])?;
    }
    Ok(start.elapsed().as_secs_f64() / ROUNDS as f64)
}

#[tokio::main(flavor = "current_thread")]
pub async fn rows() -> Result<(), BoxError> {
    let mut costs = Vec::new();
    for _ in 0..REPEATS {
        let folder = tempfile::tempdir()?;
        let [one, many, bare] =
            ["one.db", "many.db", "bare.db"].map(|name| folder.path().join(name));
        costs.push([stored(&one, 1).await?, stored(&many, 32).await?, bare_commits(&one, &bare)?]);
    }
    let [one, many, bare] = [0, 1, 2].map(|who| median(costs.iter().map(|costs| costs[who])));
    let others = [("bare commits", bare)];
    row(
        "A round on SQLite at round 100, CPU",
        time,
        one,
        &others,
        Some(("1.5×", one <= 1.5 * bare)),
    );
    row("The same with 32 runs at once", time, many, &others, Some(("0.75×", many <= 0.75 * bare)));
    Ok(())
}

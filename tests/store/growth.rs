//! How much SQLite stores, and when.

use std::path::Path;
use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::{ManualClock, StepError};
use serde::{Deserialize, Serialize};

use super::{caller, suspend};
use crate::agent::{succeed, tool_results};

#[derive(State, Default, Serialize, Deserialize)]
struct Talk {
    chat: Chat,
    answer: Option<String>,
}

/// Reads a page of 1 kB, which shares no long run of bytes with another.
#[tool]
fn read(number: usize) -> String {
    (0..125).map(|word| format!("{:07} ", number * 125 + word)).collect()
}

fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

async fn size_after(rounds: usize) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let agent = Agent::new(caller("read", rounds)).max_rounds(u32::MAX).tools(tools![read]);
    let tree = tree! { <Talk> react(&mut chat, prompt = "read", agent = agent) -> answer };
    let mut runner = Runner::new(tree, Talk::default()).attach(store.clone(), "a").await.unwrap();
    succeed(&mut runner).await;
    let stored: Talk = serde_json::from_value(store.state_at("a", None).await.unwrap()).unwrap();
    assert_eq!(tool_results(&stored.chat), Vec::from_iter((0..rounds).map(read)));
    drop((runner, store));
    size(folder.path())
}

#[tokio::test]
async fn storage_grows_in_line_with_the_work() {
    let (hundred, thousand) = (size_after(100).await, size_after(1000).await);
    println!("100 rounds take {hundred} bytes, and 1,000 take {thousand}");
    assert!(hundred <= 350_000 && thousand <= 11 * hundred, "{hundred} and {thousand}");
}

#[node]
fn poll(chat: &Chat) -> Status {
    if chat.messages().is_empty() { Status::Running } else { Status::Success }
}

#[node]
async fn confirm(cx: &Ctx) -> Result<String, StepError> {
    cx.question("confirm", "Sure?").await
}

/// Ticks for an hour of the runner's time, and checks that neither file changes.
async fn assert_idle(tree: impl Node<Talk>, suspends: bool) {
    let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let store = Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let runner = Runner::new(tree, Talk::default()).clock(clock.clone());
    let mut runner = runner.attach(store.clone(), "a").await.unwrap();
    let mut files = Vec::new();
    // The first pass stores the start.
    for _ in 0..2 {
        for _ in 0..360 {
            clock.advance(Duration::from_secs(10));
            match suspends {
                true => _ = suspend(&mut runner).await,
                false => assert_eq!(runner.tick(), Status::Running),
            }
            // It queues behind any commit.
            store.runs().await.unwrap();
        }
        files.push(
            ["runs.db", "runs.db-wal"].map(|name| std::fs::read(folder.path().join(name)).unwrap()),
        );
    }
    assert!(files[0] == files[1], "{:?}", store.runs().await);
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test]
async fn a_polling_tree_writes_nothing() {
    assert_idle(tree! { <Talk> timeout(DAY) { poll(chat) } }, false).await;
}

#[tokio::test]
async fn a_suspended_run_writes_nothing() {
    assert_idle(tree! { <Talk> timeout(DAY) { confirm() -> answer } }, true).await;
}

#[tokio::test]
async fn a_claim_passes_over_many_held_runs_and_finds_those_whose_holds_have_fallen() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let (first, second, queues) = (open().await, open().await, ["jobs".to_owned()]);
    for number in 0..40 {
        first.enqueue(&number.to_string(), "jobs").await.unwrap();
    }
    let mut claims = first.claim(&queues, 99, 9).await.unwrap();
    assert_eq!((claims.len(), second.claim(&queues, 99, 9).await.unwrap().len()), (40, 0));
    claims.truncate(37);
    tokio::time::sleep(Duration::from_millis(30)).await;
    assert_eq!(second.claim(&queues, 99, 9).await.unwrap().len(), 3);
}

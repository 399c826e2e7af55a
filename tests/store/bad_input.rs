//! Files that SQLite cannot use. Each gives an error that says why, runs no effect and harms nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use jianmu::prelude::*;
use jianmu::store::{Sqlite, StoreError};
use jianmu::{RunError, StepError};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const PAGES: u32 = 20;

#[derive(State, Default, Serialize, Deserialize)]
struct Book {
    pages: Vec<String>,
}

#[node]
async fn print(
    pages: &mut Vec<String>,
    printed: &Arc<AtomicU32>,
    cx: &Ctx,
) -> Result<(), StepError> {
    let page = |key: String| async move {
        printed.fetch_add(1, Ordering::Relaxed);
        Ok::<_, std::io::Error>(key.repeat(100))
    };
    pages.push(cx.step("print", page).await?);
    Ok(())
}

/// Opens the file and runs as far as it can. Gives the number of effects too.
async fn run(path: &Path) -> (Result<Outcome, StoreError>, u32) {
    let printed = Arc::new(AtomicU32::new(0));
    let tree = tree! { <Book>
        sequence {
            go_ahead(),
            repeat(PAGES) { print(&mut pages, printed = printed.clone()) },
        }
    };
    let outcome = async {
        let store = Sqlite::open(path).await?;
        let mut runner = Runner::new(tree, Book::default()).attach(store, "book").await?;
        runner.run().await.map_err(|error| match error {
            RunError::Store(error) => error,
            other => panic!("{other}"),
        })
    };
    (outcome.await, printed.load(Ordering::Relaxed))
}

#[node]
async fn go_ahead(cx: &Ctx) -> Result<bool, StepError> {
    cx.question("go_ahead", "Print it?").await
}

/// A file whose run has been answered, so that its effects are the very next thing.
async fn ready() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("runs.db");
    let (Ok(Outcome::Suspended(requests)), 0) = run(&path).await else { panic!("it did not ask") };
    let store = Sqlite::open(&path).await.unwrap();
    store.resolve("book", requests[0].id(), Answer::Value(true.into())).await.unwrap();
    (folder, path)
}

async fn refusal(path: &Path, cause: &str) -> StoreError {
    let (outcome, effects) = run(path).await;
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(effects, 0);
    error
}

/// As `refusal`, and no byte of the file changes, and no file appears beside it.
async fn refusal_at_the_door(path: &Path, cause: &str) -> StoreError {
    let look = || (fs::read(path).unwrap(), path.parent().unwrap().read_dir().unwrap().count());
    let before = look();
    let error = refusal(path, cause).await;
    assert!(look() == before, "the files have changed");
    error
}

async fn assert_resumes(path: &Path) {
    let result = run(path).await;
    assert!(matches!(result, (Ok(Outcome::Succeeded), PAGES)), "{result:?}");
}

#[tokio::test]
async fn a_garbage_header_is_refused() {
    let (_folder, path) = ready().await;
    let mut bytes = fs::read(&path).unwrap();
    bytes[..100].fill(b'?');
    fs::write(&path, bytes).unwrap();
    let error = refusal_at_the_door(&path, "runs.db`: file is not a database").await;
    assert!(matches!(error, StoreError::Corrupt(_)));
}

#[tokio::test]
async fn a_file_cut_short_is_refused() {
    let (_folder, path) = ready().await;
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
    assert!(matches!(refusal_at_the_door(&path, "malformed").await, StoreError::Corrupt(_)));
}

/// Flips bits of one byte of the first step. Twice undoes it.
fn flip(path: &Path, offset: usize, bits: u8) {
    let first = "SELECT data FROM steps ORDER BY key LIMIT 1";
    let step: Vec<u8> =
        Connection::open(path).unwrap().query_row(first, [], |row| row.get(0)).unwrap();
    let mut bytes = fs::read(path).unwrap();
    let start = bytes.windows(step.len()).position(|window| window == step).unwrap();
    bytes[start + offset] ^= bits;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_flipped_bit_in_a_step_is_refused() {
    let (_folder, path) = ready().await;
    for offset in [1, 10, 30, 100] {
        flip(&path, offset, 1);
        let error = refusal(&path, "step 1 of the run `book` fails its checksum").await;
        assert!(matches!(error, StoreError::Corrupt(_)));
        flip(&path, offset, 1);
    }
    assert_resumes(&path).await;
}

#[tokio::test]
async fn a_newer_step_format_is_refused() {
    let (_folder, path) = ready().await;
    flip(&path, 0, b'2' ^ b'9');
    assert!(matches!(refusal(&path, "upgrade jianmu").await, StoreError::Newer { found: 9, .. }));
    flip(&path, 0, b'2' ^ b'9');
    assert_resumes(&path).await;
}

#[tokio::test]
async fn a_newer_database_is_refused() {
    let (_folder, path) = ready().await;
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 9).unwrap();
    let error = refusal_at_the_door(&path, "upgrade jianmu").await;
    assert!(matches!(error, StoreError::Newer { found: 9, .. }));
}

#[tokio::test]
async fn a_foreign_database_is_refused() {
    for mode in ["DELETE", "WAL"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let setup = format!("PRAGMA journal_mode = {mode}; CREATE TABLE runs (distance)");
        Connection::open(&path).unwrap().execute_batch(&setup).unwrap();
        refusal_at_the_door(&path, "shop.db`: the database belongs to another program").await;
    }
}

#[tokio::test]
async fn a_read_only_file_is_refused() {
    let (_folder, path) = ready().await;
    let writable = path.metadata().unwrap().permissions();
    let mut read_only = writable.clone();
    read_only.set_readonly(true);
    fs::set_permissions(&path, read_only).unwrap();
    refusal_at_the_door(&path, "runs.db`: the database is read-only").await;
    fs::set_permissions(&path, writable).unwrap();
    assert_resumes(&path).await;
}

#[tokio::test]
async fn a_path_that_is_no_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    refusal(&folder.path().join("absent/runs.db"), "runs.db`: its folder does not exist").await;
    refusal(folder.path(), "it is a folder").await;
    refusal(Path::new(":memory:"), "`store::Memory`").await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[cfg(unix)]
mod full_disk {
    use jianmu::RequestKind;

    use super::*;

    const FILE: &str = "JIANMU_FULL_FILE";

    #[tokio::test]
    #[ignore = "the process whose disk is full"]
    async fn child() {
        let Some(path) = std::env::var_os(FILE) else { return };
        let (outcome, effects) = run(path.as_ref()).await;
        eprint!("{effects} {}", outcome.unwrap_err());
    }

    /// Runs with files limited to this many blocks of 512 bytes, and gives the number of effects.
    fn run_out_of_space(path: &Path, blocks: u32) -> u32 {
        let output = std::process::Command::new("sh")
            .args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""), "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(crate::store::only("store::bad_input::full_disk::child"))
            .env(FILE, path)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && said.contains("runs.db") && said.contains("full"),
            "{said}"
        );
        said.split(' ').next().unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn a_disk_that_is_full_from_the_start_lets_no_effect_run() {
        let (_folder, path) = ready().await;
        assert_eq!(run_out_of_space(&path, 0), 0);
        assert_resumes(&path).await;
    }

    #[tokio::test]
    async fn a_disk_that_fills_during_a_run_loses_and_repeats_no_effect() {
        // About a page apart, so that both intents and results are refused.
        for blocks in (128..192).step_by(8) {
            let (_folder, path) = ready().await;
            let before = run_out_of_space(&path, blocks);
            let mut resumed = run(&path).await;
            if let (Ok(Outcome::Suspended(requests)), 0) = &resumed {
                // Its intent was stored, so it ran, and its result was what did not fit.
                assert_eq!(requests[0].kind(), RequestKind::UnknownOutcome);
                let store = Sqlite::open(&path).await.unwrap();
                store.resolve("book", requests[0].id(), Answer::Value("".into())).await.unwrap();
                resumed = run(&path).await;
            }
            assert!(matches!(resumed.0, Ok(Outcome::Succeeded)), "{resumed:?}");
            assert!(before > 0 && before + resumed.1 == PAGES, "{before}, then {resumed:?}");
        }
    }
}

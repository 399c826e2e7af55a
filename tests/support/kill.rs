//! Child processes that are killed at random moments, and a ledger of their effects.
//!
//! `JIANMU_KILLS` sets the number of kills. The delays are seeded; where they land is up to the machine.
#![cfg(unix)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jianmu::{Answer, Request, RequestKind};
use tempfile::TempDir;

const FOLDER: &str = "JIANMU_KILL_FOLDER";

pub fn append(file: &Path, line: &str) -> io::Result<()> {
    File::options().create(true).append(true).open(file)?.write_all(format!("{line}\n").as_bytes())
}

pub fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(String::from).collect()
}

/// The effect. Its pauses let a kill land between the intent and the deed, or the deed and the result.
pub async fn enter(ledger: &Path, key: String, what: String) -> io::Result<String> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    append(ledger, &format!("{key} {what}"))?;
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(what)
}

/// Answers whether an effect happened, from the folder's `ledger`, and notes that in `unknown`.
pub fn settle(folder: &Path, request: &Request) -> Answer {
    assert_eq!(request.kind(), RequestKind::UnknownOutcome);
    let (key, ledger) = (format!("{} ", request.idempotency_key()), lines(&folder.join("ledger")));
    let done = ledger.iter().find_map(|line| line.strip_prefix(&key));
    append(&folder.join("unknown"), &format!("{} {}", request.id(), done.is_some())).unwrap();
    done.map_or(Answer::Approve, |what| Answer::Value(what.into()))
}

/// In a child: its folder.
pub fn folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// In a child: its folder. Kills are timed from here.
pub fn started() -> Option<PathBuf> {
    folder().inspect(|_| eprintln!("started"))
}

pub fn finished() {
    eprintln!("finished");
}

/// Runs a child, and kills it after `delay`. Gives the time that it took, unless it died mid-run.
fn run_child(
    test: &str,
    env: &[(&str, &str)],
    folder: &Path,
    delay: Option<Duration>,
) -> Option<Duration> {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(super::only(test))
        .env(FOLDER, folder)
        .envs(env.iter().copied())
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

/// Runs the ignored test `child` to its end in one fresh folder after another, until it has been killed
/// `kills` times. Gives each folder, and the kills that it took.
pub fn runs(child: &str, kills: usize) -> impl Iterator<Item = (TempDir, usize)> {
    runs_with(child, &[], kills)
}

/// As [`runs`], with more variables in each child's environment.
pub fn runs_with(
    child: &str,
    env: &[(&str, &str)],
    kills: usize,
) -> impl Iterator<Item = (TempDir, usize)> {
    let mut left = std::env::var("JIANMU_KILLS").map_or(kills, |kills| kills.parse().unwrap());
    let mut whole_run = run_child(child, env, tempfile::tempdir().unwrap().path(), None).unwrap();
    let mut seed = 0x6a69_616e_6d75_u64;
    std::iter::from_fn(move || {
        let (folder, before) = ((left > 0).then(|| tempfile::tempdir().unwrap())?, left);
        loop {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let delay = whole_run.mul_f64((seed >> 32) as f64 / f64::from(u32::MAX));
            match run_child(child, env, folder.path(), (left > 0).then_some(delay)) {
                Some(_) => break,
                None => left -= 1,
            }
        }
        // A run that no kill hit shows that the first was timed at a busy moment.
        if left == before {
            whole_run = whole_run.mul_f64(0.9);
        }
        Some((folder, before - left))
    })
}

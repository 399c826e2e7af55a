//! Writes an index of a folder: a lead spawns a worker for each file, and a reviewer checks their summaries.
//! If it is killed, the same command carries on where it was.
//!
//! Usage: `cargo run --example swarm -- [FOLDER] [INDEX]`

mod common;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jianmu::model::{Message, ModelRequest};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use jianmu::swarm::{Mail, Restart, Role, Spawn, receive_mail, reply_to};
use jianmu::{BoxError, Event, EventKind};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::fs;
use tokio::io::AsyncReadExt;

const WORKERS_AT_ONCE: usize = 4;
/// Of each file, so that a small model's context holds it.
const MAX_BYTES: u64 = 6000;

#[role]
async fn lead(folder: &Path, index: &Path, cx: &Ctx) -> Result<usize, BoxError> {
    // As a step, the list is the same after a resume, whatever the folder holds by then.
    let names: Vec<String> = cx.step("list", |_| list(folder, index)).idempotent().await?;
    cx.spawn_with(Spawn::new("reviewer", ()).id("reviewer").attached()).await?;

    let (mut waiting, mut workers) = ((1..).zip(&names), VecDeque::new());
    let mut text = "# Index\n\n".to_owned();
    for name in &names {
        for (number, name) in waiting.by_ref().take(WORKERS_AT_ONCE - workers.len()) {
            let id = format!("worker {number} ({name:.50})");
            let order = Spawn::new("worker", folder.join(name)).id(id).attached();
            workers.push_back(cx.spawn_with(order).await?);
        }
        let Some(worker) = workers.pop_front() else { break };
        text += &format!("- `{name}`: {}\n", worker.join::<String>().await?);
    }
    cx.step::<_, _, (), _>("write", |_| fs::write(index, text)).idempotent().await?;
    Ok(names.len())
}

/// The paths of the files under `folder`, bar hidden ones and those that this program writes.
async fn list(folder: &Path, index: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    let mut subfolders = vec![String::new()];
    while let Some(subfolder) = subfolders.pop() {
        let mut entries = fs::read_dir(folder.join(&subfolder)).await?;
        while let Some(entry) = entries.next_entry().await? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') || [index, &progress_folder(index)].contains(&&*entry.path()) {
                continue;
            }
            if entry.file_type().await?.is_dir() {
                subfolders.push(format!("{subfolder}{name}/"));
            } else if fs::metadata(entry.path()).await.map_or(true, |found| found.is_file()) {
                // A broken link stays in, for its worker to report.
                names.push(format!("{subfolder}{name}"));
            }
        }
    }
    names.sort();
    if names.is_empty() { Err(io::Error::other("the folder has no files")) } else { Ok(names) }
}

/// Where the swarm's database is, until the index is written.
fn progress_folder(index: &Path) -> PathBuf {
    index.with_extension("jianmu-progress")
}

#[role]
async fn worker(file: &Path, #[bind] writer: &Agent, cx: &Ctx) -> Result<String, BoxError> {
    let text: String = match cx.step("read", |_| read_start(file)).idempotent().await {
        Ok(text) => text,
        // One bad file does not spoil the index.
        Err(error) => {
            cx.announce("note", format!("cannot read its file: {error}"));
            return Ok(format!("(not read: {error})"));
        }
    };
    let mut summary: String = ask(&text, writer, cx).await?;
    let verdict: Verdict = cx.request("reviewer", format!("{text}{SUMMARY}{summary}")).await?;
    if !verdict.accepted {
        cx.announce("note", format!("sent back: {}", verdict.advice));
        let prompt = format!("{text}{SUMMARY}{summary}{ADVICE}{}", verdict.advice);
        summary = ask(&prompt, writer, cx).await?;
    }
    Ok(Vec::from_iter(summary.split_whitespace()).join(" "))
}

async fn read_start(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(file).await?.take(MAX_BYTES).read_to_end(&mut bytes).await?;
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not text"));
    }
    Ok(format!("{FILE}{}", String::from_utf8_lossy(&bytes)))
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Verdict {
    /// Whether the summary can go into the index as it is.
    accepted: bool,
    /// What to change, if it cannot.
    advice: String,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Review {
    mail: Option<Mail>,
    draft: Option<String>,
    verdict: Option<Verdict>,
}

#[node]
fn open(mail: &Mail) -> serde_json::Result<String> {
    mail.payload()
}

fn reviewer(agent: Agent) -> Role {
    Role::tree("reviewer", move |()| {
        let tree = tree! { <Review>
            repeat_forever {
                sequence {
                    receive_mail() -> mail,
                    open(mail) -> draft,
                    ask(prompt: draft, agent = agent.clone()) -> verdict,
                    reply_to(mail, payload: verdict),
                }
            }
        };
        Runner::new(tree, Review::default())
    })
}

fn print_progress(event: &Event) {
    let news = match event.kind() {
        EventKind::AgentSpawned { .. } => "started".to_owned(),
        EventKind::MailSent { to, .. } => format!("wrote to {to}"),
        EventKind::Custom { payload, .. } => payload.as_str().unwrap_or_default().to_owned(),
        EventKind::AgentRestarting { error: Some(error), .. } => {
            format!("tries again after: {error}")
        }
        EventKind::AgentEnded { error: None, .. } => "done".to_owned(),
        EventKind::AgentEnded { .. } => "failed".to_owned(),
        _ => return,
    };
    println!("{}: {news}", event.agent().unwrap_or("swarm"));
}

/// The folder and the index, as paths that mean the same wherever the next run starts.
async fn paths() -> Result<(PathBuf, PathBuf), BoxError> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = arguments.next().unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/docs").into());
    let index = arguments.next().unwrap_or(std::env::temp_dir().join("jianmu-swarm/INDEX.md"));
    if let Err(error) = fs::read_dir(&folder).await {
        return Err(format!("cannot read the folder `{}`: {error}", folder.display()).into());
    }
    if index.is_dir() {
        return Err(format!("`{}` is a folder; name a file for the index", index.display()).into());
    }
    Ok((std::path::absolute(folder)?, std::path::absolute(index)?))
}

async fn write_index() -> Result<(), BoxError> {
    let (folder, index) = paths().await?;
    let model = common::model_or(script)?;
    let progress = progress_folder(&index);
    let (database, task) =
        (progress.join("swarm.db"), json!({ "folder": folder.to_str(), "index": index.to_str() }));
    println!("folder: {}\ndatabase: {}", folder.display(), database.display());
    fs::create_dir_all(&progress)
        .await
        .map_err(|error| format!("cannot write beside `{}`: {error}", index.display()))?;

    let swarm = Swarm::builder()
        .roles(roles![lead].restart(Restart::never()))
        .roles(roles![worker(writer = Agent::new(model.clone()).instructions(WRITER))])
        .roles(reviewer(Agent::new(model).instructions(REVIEWER)))
        .attach(Sqlite::open(&database).await?, "index");
    let (mut events, swarm) = (swarm.events(), swarm.start().await?);
    if !swarm.agents().await?.is_empty() {
        println!("carrying on");
    }
    let lead = swarm.spawn_with(Spawn::new("lead", &task).id("lead").or_existing()).await?;
    if *lead.profile().task() != task {
        let advice = format!("finish that, or remove `{}`", progress.display());
        return Err(format!("this index is being made of another folder; {advice}").into());
    }
    let mut ending = std::pin::pin!(lead.join::<usize>());
    let view = jianmu::ProgressView::of_swarm(&swarm);
    let files = loop {
        tokio::select! {
            biased;
            Some(event) = events.recv() => view.suspend(|| print_progress(&event)),
            files = &mut ending => break files,
        }
    };
    drop(view);
    swarm.close().await;

    // The job has ended, so the next run starts afresh.
    fs::remove_dir_all(progress).await?;
    println!("{} files are listed in {}", files?, index.display());
    Ok(())
}

const WRITER: &str = "You summarise a file for an index, in one sentence of at most 20 words.";
const REVIEWER: &str =
    "You check a file's summary. It must be true to the file, and at most 20 words.";
const FILE: &str = "The file:\n";
const SUMMARY: &str = "\n\nThe summary:\n";
const ADVICE: &str = "\n\nWrite the summary again. The reviewer says:\n";

/// Offers a file's first paragraph, sends that back if it is long, and then cuts it to a sentence.
fn script(request: &ModelRequest) -> Message {
    let prompt = request.messages().first().map_or("", Message::text).trim_start_matches(FILE);
    let draft = prompt.rsplit_once(SUMMARY).map(|(_, draft)| draft);
    if request.instructions().is_some_and(|role| role.starts_with(REVIEWER)) {
        let words = draft.unwrap_or_default().split_whitespace().count();
        let advice = format!("it has {words} words, and 20 are allowed");
        return Message::assistant(
            json!({ "accepted": words <= 20, "advice": advice }).to_string(),
        );
    }
    Message::assistant(match draft.and_then(|draft| draft.split_once(ADVICE)) {
        Some((draft, _)) => {
            let words = Vec::from_iter(draft.split_whitespace().take(20)).join(" ");
            let sentence = words.split_inclusive(". ").next().unwrap_or_default().trim();
            format!("{sentence}{}", if sentence.ends_with('.') { "" } else { "…" })
        }
        None => {
            let mut paragraphs = prompt.split("\n\n").map(str::trim);
            let first = paragraphs.find(|text| {
                !text.is_empty() && !text.starts_with(['#', '|']) && !text.starts_with("```")
            });
            first.unwrap_or("It has no prose.").to_owned()
        }
    })
}

#[tokio::main]
async fn main() -> ExitCode {
    if let Err(error) = write_index().await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

//! Takes notes on each Markdown file under a folder, then rewrites a report until a reviewer likes it.
//!
//! Usage: `cargo run --example research -- [FOLDER] [QUESTION] [TOKENS]`

mod common;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jianmu::agent::{Best, Budget, Evaluation, evaluate, keep_best};
use jianmu::model::{Message, ModelRequest};
use jianmu::prelude::*;
use jianmu::{BoxError, ProgressView};
use serde::Deserialize;
use serde_json::json;

const GOOD_ENOUGH: f64 = 8.0;
/// Of each file, so that a small model's context holds it.
const MAX_CHARS: usize = 6000;

#[derive(State, Default)]
struct Research {
    folder: PathBuf,
    question: String,
    draft: Option<String>,
    scores: Vec<f64>,
    best: Best,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Notes {
    /// The file's name.
    file: String,
    /// Up to three facts from the file that bear on the question.
    facts: Vec<String>,
}

#[node]
async fn list_files(folder: &Path) -> Result<Vec<PathBuf>, BoxError> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        let mut entries = tokio::fs::read_dir(folder).await?;
        while let Some(entry) = entries.next_entry().await? {
            let kind = entry.file_type().await?;
            if kind.is_dir() && !entry.file_name().to_string_lossy().starts_with('.') {
                folders.push(entry.path());
            } else if kind.is_file() && entry.path().extension() == Some("md".as_ref()) {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    if files.is_empty() { Err("the folder has no Markdown file".into()) } else { Ok(files) }
}

#[node]
async fn quote(file: &Path) -> io::Result<String> {
    let bytes = tokio::fs::read(file).await?;
    let start: String = String::from_utf8_lossy(&bytes).chars().take(MAX_CHARS).collect();
    let name = file.file_name().unwrap_or_default().display();
    Ok(format!("File: {name}\n\n{start}"))
}

#[node]
fn brief(question: &str, notes: &[Notes]) -> String {
    let mut task = format!("Answer in a short report that cites its files: {question}\n\nNotes:");
    for Notes { file, facts } in notes {
        task.extend(facts.iter().map(|fact| format!("\n- {fact} ({file})")));
    }
    task
}

async fn research() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().unwrap_or_else(|| "docs".into()).into();
    let question = arguments.next().unwrap_or_else(|| "What does this project offer?".into());
    let limit = arguments.next().map_or(Ok(50_000), |tokens| {
        tokens.parse().map_err(|_| format!("`{tokens}` is not a number of tokens"))
    })?;

    let model = common::model_or(script)?;
    let reader = Agent::new(model.clone()).instructions(READER);
    let writer = Agent::new(model.clone()).instructions(WRITER);
    let reviewer = Agent::new(model).instructions(REVIEWER);
    let tree = tree! { <Research>
        sequence {
            let files: Vec<PathBuf>; let notes: Vec<Notes>; let task: String;
            list_files(folder) -> files,
            for_each(file in files, limit = 4) {
                sequence {
                    let text: String;
                    quote(file) -> text,
                    ask(prompt: format!("{text}\n\nTake notes for this question: {question}"), agent = reader) -> return,
                }
            } -> notes,
            brief(question, notes) -> task,
            let chat = Chat::new();
            // What the writer is told next: the task, and then each review.
            let prompt = task;
            loop_until_success(3) {
                sequence {
                    let evaluation: Evaluation;
                    react(&mut chat, prompt, agent = writer) -> draft,
                    evaluate(task, answer: draft, agent = reviewer) -> evaluation,
                    keep_best(evaluation, answer: draft, &mut best),
                    scores = [&scores[..], &[evaluation.score]].concat(),
                    prompt = format!("Write the report again. The reviewer says: {}", evaluation.reflection),
                    check(|s| s.scores.last() >= Some(&GOOD_ENOUGH)),
                }
            },
        }
    };

    // On the runner, one budget covers all three agents.
    let budget = Budget::new("research").max_tokens(limit);
    let state = Research { folder, question, ..Research::default() };
    let mut runner = Runner::new(tree, state).extension(budget.clone());
    let view = ProgressView::of_runner(&mut runner);
    let outcome = runner.run().await?;
    drop(view);

    // A run that ends short of rounds or tokens may still have a draft worth reading.
    let Research { best, draft, scores, .. } = runner.into_state();
    if let Some(report) = best.answer.or(draft) {
        println!("{report}\n");
    }
    println!("scores: {scores:?}\ntokens: {} of {limit}", budget.tokens_used());
    match outcome {
        Outcome::Failed(failure) => Err(failure.into()),
        _ => Ok(()),
    }
}

const READER: &str = "You take notes on a file. Note only what it says.";
const WRITER: &str = "You write short reports from notes. Add nothing to them.";
const REVIEWER: &str = "You review reports. Each claim needs a note, and its file's name.";

/// Notes each file's first sentence, leaves out the sources at first, and marks that down.
fn script(request: &ModelRequest) -> Message {
    let prompt = request.messages().first().map_or("", Message::text);
    Message::assistant(match request.instructions() {
        Some(role) if role.starts_with(READER) => {
            let mut paragraphs = prompt.split("\n\n").filter(|text| !text.starts_with('#'));
            let file = paragraphs.next().unwrap_or_default().trim_start_matches("File: ");
            let text = paragraphs.next().unwrap_or_default().replace('\n', " ");
            json!({ "file": file, "facts": [text.split_inclusive(". ").next().map(str::trim)] })
                .to_string()
        }
        Some(role) if role.starts_with(WRITER) => {
            let is_rewrite = request.messages().len() > 1;
            let notes = prompt.lines().filter(|line| line.starts_with("- "));
            let lines = notes.map(|note| match note.rsplit_once(" (") {
                Some((fact, _source)) if !is_rewrite => fact,
                _ => note,
            });
            lines.collect::<Vec<_>>().join("\n")
        }
        _ if prompt.ends_with(".md)") => json!({ "score": 9, "reflection": "Good." }).to_string(),
        _ => json!({ "score": 5, "reflection": "Name the files." }).to_string(),
    })
}

#[tokio::main]
async fn main() -> ExitCode {
    if let Err(error) = research().await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

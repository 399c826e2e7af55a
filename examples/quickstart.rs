//! Answers a question about the files in a folder.
//!
//! Usage: `cargo run --profile quickstart -p jianmu --no-default-features --features local --example quickstart -- [FOLDER] [QUESTION]`

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use jianmu::model::{ModelError, Settings, ToolChoice};
use jianmu::prelude::*;
use jianmu::{BoxError, EventKind, Events, ProgressView};

#[derive(State, Default)]
struct Inquiry {
    question: String,
    chat: Chat,
    answer: Option<String>,
    interrupted: bool,
}

#[node]
fn still_wanted(interrupted: &bool) -> Result<(), &'static str> {
    if *interrupted { Err("interrupted by Ctrl-C") } else { Ok(()) }
}

/// Lists the names of the files. It does not show what is in them.
#[tool(idempotent)]
fn list_files(#[bind] folder: &Path) -> io::Result<String> {
    let names =
        folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(format!("The folder holds {} files: {}.", names.len(), names.join(", ")))
}

/// Reads a file, to answer a question about what is in it.
#[tool(idempotent)]
fn read_file(
    /** The file's name. */
    name: &str,
    #[bind] folder: &Path,
) -> Result<String, BoxError> {
    const LIMIT: usize = 4000;
    let path = folder.join(name).canonicalize().ok();
    let Some(path) = path.filter(|path| path.starts_with(folder) && path.is_file()) else {
        return Err(format!("that is no file's name. {}", list_files(folder)?).into());
    };
    let mut start = Vec::new();
    std::fs::File::open(path)?.take(LIMIT as u64).read_to_end(&mut start)?;
    let rest = if start.len() == LIMIT { "\n[the rest is left out]" } else { "" };
    Ok(format!("{}{rest}", String::from_utf8_lossy(&start)))
}

async fn answer(folder: PathBuf, question: String) -> Result<(), BoxError> {
    let model = model()?;
    model.prepare().await?;
    let is_tiny = model.name().to_lowercase().contains("smollm");
    let mut agent = Agent::new(model)
        .instructions("Answer questions about the files in a folder. Look before you answer.")
        .tools(tools![read_file(folder = folder.clone()), list_files(folder = folder)]);
    if is_tiny {
        // It would often answer without looking. The largest models refuse a temperature.
        agent = agent.tool_choice(ToolChoice::Required).settings(Settings::new().temperature(0.0));
    }

    let tree = tree! { <Inquiry>
        reactive_sequence {
            still_wanted(interrupted),
            retry(2) {
                timeout(Duration::from_secs(300)) {
                    react(&mut chat, prompt: question, agent = agent) -> answer
                }
            },
        }
    };

    let mut runner = Runner::new(tree, Inquiry { question, ..Inquiry::default() });
    let (handle, events) = (runner.handle(), runner.events());
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            handle.update(|inquiry| inquiry.interrupted = true);
        }
    });
    let view = ProgressView::of_runner(&mut runner);
    let (outcome, ()) = tokio::join!(async move { runner.run().await }, show(events, view));
    match outcome? {
        Outcome::Failed(failure) => Err(failure.into()),
        _ => Ok(()),
    }
}

/// Prints tool calls and answers. Meanwhile, `view` shows the answer as it arrives.
async fn show(mut events: Events, view: ProgressView) {
    while let Some(event) = events.recv().await {
        let line = match event.kind() {
            EventKind::ToolStarted { tool, arguments, .. } => format!("[{tool} {arguments}]"),
            EventKind::ModelFinished { text, .. } if !text.is_empty() => text.clone(),
            _ => continue,
        };
        view.suspend(|| println!("{line}"));
    }
}

fn model() -> Result<Model, ModelError> {
    match std::env::var_os("JIANMU_MODEL") {
        Some(name) if !name.is_empty() => Model::from_env(),
        _ => default_model(),
    }
}

#[cfg(feature = "local")]
fn default_model() -> Result<Model, ModelError> {
    jianmu::model::Local::new("HuggingFaceTB/SmolLM2-1.7B-Instruct").map(Model::new)
}

#[cfg(not(feature = "local"))]
fn default_model() -> Result<Model, ModelError> {
    use jianmu::model::{Message, Reply, Role, ToolCall};
    eprintln!(
        "A scripted model stands in. For a real one, add `--release --features local`, or set JIANMU_MODEL=openai:NAME and OPENAI_API_KEY."
    );
    Ok(Model::from_fn(|request| {
        Ok(Reply::new(match request.messages().last() {
            Some(result) if result.role() == Role::Tool => {
                Message::assistant(format!("A script cannot answer that. {}", result.text()))
            }
            _ => Message::assistant("")
                .with_tool_calls(vec![ToolCall::new("list_files", serde_json::json!({}))]),
        }))
    }))
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().unwrap_or_else(|| ".".into());
    let question =
        arguments.next().unwrap_or_else(|| "Read the file LICENSE-MIT. What does it allow?".into());
    let result = match std::fs::canonicalize(&folder) {
        Ok(path) if path.is_dir() => answer(path, question).await,
        Ok(_) => Err(format!("`{folder}` is not a folder").into()),
        Err(error) => Err(format!("cannot open `{folder}`: {error}").into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

//! Plans questions about a folder, has an agent look into each, and puts the findings in the place of the `TODO` in
//! that folder's `report.md`. All of it stays within a sum of money.
//!
//! Usage: `cargo run --example investigate -- FOLDER TASK [RECORDING]`
//!
//! If the file `RECORDING` exists, it is played back and no model is called. Otherwise the run is recorded there.

mod common;

use std::path::Path;

use jianmu::BoxError;
use jianmu::agent::Budget;
use jianmu::model::{Message, Model, ModelRequest, Prices, Role, ToolCall};
use jianmu::prelude::*;
use jianmu::testing::Recording;
use jianmu::tool::builtin::Files;
use serde::Deserialize;
use serde_json::json;

const DOLLARS: f64 = 0.50;
const PLANNER: &str = "You split a task into a few questions.";
const READER: &str = "You answer a question from the files, and say how sure you are.";
const EDITOR: &str = "You put the findings in the place of TODO in report.md.";

#[derive(State, Default)]
struct Job {
    task: String,
    findings: Option<Vec<Finding>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Plan {
    questions: Vec<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Finding {
    claim: String,
    /// From 0 to 1.
    confidence: f64,
}

fn list(findings: &[Finding]) -> String {
    findings.iter().map(|finding| format!("- {}\n", finding.claim)).collect()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let usage = "usage: investigate FOLDER TASK [RECORDING]";
    let (folder, task) = arguments.next().zip(arguments.next()).ok_or(usage)?;
    let model = match arguments.next() {
        Some(file) if Path::new(&file).exists() => Model::new(Recording::replay(file)?),
        Some(file) => Model::new(Recording::record(file, common::model_or(script)?)),
        None => common::model_or(script)?,
    };

    let agent = Agent::new(model.prices(Prices::per_million(3.0, 15.0)));
    let planner = agent.clone().instructions(PLANNER);
    let reader = agent.clone().instructions(READER).tools(Files::new(&folder).tools()?);
    let editor = agent.instructions(EDITOR).tools(Files::new(&folder).editable(true).tools()?);
    let tree = tree! { <Job>
        sequence {
            let plan: Plan;
            ask(prompt: task, agent = planner) -> plan,
            for_each(question in plan.questions, limit = 3, skip_failed) {
                sequence {
                    let chat = Chat::new();
                    let finding: Finding;
                    react(&mut chat, prompt: question, agent = reader) -> finding,
                    check(|s| s.finding.as_ref().is_some_and(|it| it.confidence > 0.5)),
                    return = finding,
                }
            } -> findings,
            let chat = Chat::new();
            react(&mut chat, prompt: list(&findings), agent = editor) -> _,
        }
    };

    let budget = Budget::new("investigation").max_cost(DOLLARS);
    let mut runner = Runner::new(tree, Job { task, ..Job::default() }).extension(budget.clone());
    if let Outcome::Failed(failure) = runner.run().await? {
        return Err(failure.into());
    }
    println!("spent ${:.4} of ${DOLLARS:.2}", budget.cost_used());
    Ok(())
}

/// Takes each word of the task for a file's name, and is sure of those that it can read.
fn script(request: &ModelRequest) -> Message {
    let [prompt, rest @ ..] = request.messages() else { return Message::assistant("") };
    let (role, prompt) = (request.instructions().unwrap_or_default(), prompt.text());
    let call = |tool, arguments| {
        Message::assistant("").with_tool_calls(vec![ToolCall::new(tool, arguments)])
    };
    let answer = |json: serde_json::Value| Message::assistant(json.to_string());
    match rest.last().filter(|last| last.role() == Role::Tool) {
        None if role.starts_with(PLANNER) => {
            answer(json!({ "questions": Vec::from_iter(prompt.split_whitespace()) }))
        }
        None if role.starts_with(READER) => call("read_file", json!({ "path": prompt })),
        None => call(
            "edit_file",
            json!({ "path": "report.md", "old_text": "TODO", "new_text": prompt }),
        ),
        Some(file) if role.starts_with(READER) => {
            answer(json!({ "claim": file.text(), "confidence": u8::from(!file.is_error()) }))
        }
        Some(_) => Message::assistant("Done."),
    }
}

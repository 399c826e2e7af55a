//! A refund that waits in one process, and is approved from another.
//!
//! ```text
//! cargo run --example approval -- start 17
//! cargo run --example approval -- list
//! cargo run --example approval -- approve 17    # or: deny 17
//! cargo run --example approval -- resume 17
//! ```
//!
//! Runs are kept in the file that `APPROVAL_DB` names, or else in the temporary folder.

mod common;

use std::process::ExitCode;

use jianmu::BoxError;
use jianmu::model::{Message, ModelError, Role, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Sqlite;
use serde::{Deserialize, Serialize};

#[derive(State, Default, Serialize, Deserialize)]
struct Ticket {
    complaint: String,
    chat: Chat,
    answer: Option<String>,
}

/// Refunds an order.
#[tool(approval)]
fn refund(order: u32) -> String {
    println!("[paying back order {order}]");
    format!("order {order} has been refunded")
}

/// Starts the order's run, or carries on from where it stands in the store.
async fn run(store: Sqlite, id: &str) -> Result<(), BoxError> {
    let order = id.parse().map_err(|_| format!("`{id}` is not an order's number"))?;
    let agent = Agent::new(model(order)?)
        .instructions("You work in customer support. Refund broken orders with the tool.")
        .tools(tools![refund]);
    let tree = tree! { <Ticket> react(&mut chat, prompt: complaint, agent = agent) -> answer };
    let complaint = format!("Order {order} arrived broken. Please refund it.");

    let ticket = Ticket { complaint, ..Ticket::default() };
    let mut runner = Runner::new(tree, ticket).attach(store, id).await?;
    match runner.run().await? {
        Outcome::Suspended(requests) => {
            requests.iter().for_each(|request| println!("order {id} waits: {request}"))
        }
        Outcome::Failed(failure) => return Err(failure.into()),
        _ => println!("{}", runner.state().answer.as_deref().unwrap_or_default()),
    }
    Ok(())
}

async fn list(store: Sqlite) -> Result<(), BoxError> {
    for run in store.runs().await? {
        for request in store.requests(&run.id).await? {
            println!("order {} waits: {request}", run.id);
        }
    }
    Ok(())
}

/// Answers the order's oldest request. That takes only the store: no tree, and no model.
async fn decide(store: Sqlite, id: &str, answer: Answer) -> Result<(), BoxError> {
    let requests = store.requests(id).await?;
    let request = requests.first().ok_or(format!("nothing waits for order {id}"))?;
    store.resolve(id, request.id(), answer).await?;
    println!("answered; `resume {id}` carries on");
    Ok(())
}

fn model(order: u32) -> Result<Model, ModelError> {
    common::model_or(move |request| match request.messages().last() {
        Some(result) if result.role() == Role::Tool => {
            Message::assistant(format!("The refund desk says: {}.", result.text()))
        }
        _ => Message::assistant("")
            .with_tool_calls(vec![ToolCall::new("refund", serde_json::json!({ "order": order }))]),
    })
}

async fn command(arguments: &[&str]) -> Result<(), BoxError> {
    let path = std::env::var_os("APPROVAL_DB")
        .map_or_else(|| std::env::temp_dir().join("jianmu-approval.db"), Into::into);
    let store = Sqlite::open(path).await?;
    match arguments {
        ["start", id] => run(store, id).await,
        ["list"] => list(store).await,
        ["approve", id] => decide(store, id, Answer::Approve).await,
        ["deny", id] => decide(store, id, Answer::Deny("it is past the 30 days".into())).await,
        ["resume", id] => {
            // Attaching would start a run that is not there.
            store.state_at(id, None).await?;
            run(store, id).await
        }
        _ => Err("usage: approval list | (start | approve | deny | resume) ORDER".into()),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Err(error) = command(&Vec::from_iter(arguments.iter().map(String::as_str))).await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

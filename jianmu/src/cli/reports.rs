//! The commands that only read.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::arguments::Status;
use super::output::{Output, cell, printable, table};
use crate::core::request::Request;
use crate::host::worker::queue_of;
use crate::run::picture::Picture;
use crate::store::{RunInfo, RunStatus, Store, StoreError};

fn status_of(run: &RunInfo) -> Status {
    match run.status {
        RunStatus::Succeeded => Status::Succeeded,
        RunStatus::Failed => Status::Failed,
        RunStatus::Cancelled => Status::Cancelled,
        _ if run.set_aside.is_some() => Status::Stuck,
        RunStatus::Running => Status::Running,
        RunStatus::Suspended => Status::Suspended,
        RunStatus::Paused => Status::Paused,
    }
}

fn describe_run(run: &RunInfo) -> Value {
    let tree = run.queue.as_deref().map(|queue| queue.strip_prefix(&queue_of("")).unwrap_or(queue));
    json!({
        "id": run.id, "status": status_of(run), "step": run.step, "tree": tree, "unread": run.unread, "reason": run.set_aside,
    })
}

fn describe_request(run: &str, request: &Request) -> Value {
    json!({
        "run": run, "id": request.id(), "kind": request.kind(), "name": request.name(), "details": request.details(),
        "note": Some(request.note()).filter(|note| !note.is_empty()), "path": request.path(), "key": request.idempotency_key(),
    })
}

fn listing(rows: Vec<Value>, columns: &[&str], if_none: &str) -> Output {
    let text = if rows.is_empty() { format!("{if_none}\n") } else { table(&rows, columns) };
    Output { json: rows.into(), text }
}

pub(super) async fn list(store: &dyn Store, status: Option<Status>) -> Result<Output, StoreError> {
    let runs = store.runs().await?;
    let wanted = runs.iter().filter(|run| status.is_none_or(|status| status == status_of(run)));
    Ok(listing(
        wanted.map(describe_run).collect(),
        &["id", "status", "step", "tree", "unread", "reason"],
        "No runs.",
    ))
}

pub(super) async fn requests(store: &dyn Store) -> Result<Output, StoreError> {
    let mut rows = Vec::new();
    for run in store.runs_with_requests().await? {
        rows.extend(
            store.requests(&run).await?.iter().map(|request| describe_request(&run, request)),
        );
    }
    Ok(listing(rows, &["run", "id", "kind", "name", "details", "note"], "No request is open."))
}

pub(super) async fn show(
    store: &dyn Store,
    run: &RunInfo,
    step: Option<u64>,
) -> Result<Output, StoreError> {
    let history = if step.is_some() { store.history(&run.id).await? } else { Vec::new() };
    let now = history
        .iter()
        .find(|it| Some(it.number) == step)
        .map_or_else(SystemTime::now, |it| it.time);
    let picture = Picture::load(store, &run.id, step.unwrap_or(run.step), now).await?;
    let mut json = describe_run(run);
    let requests = match step {
        Some(step) => {
            json = json!({ "id": run.id, "status": picture.standing, "step": step });
            picture.requests.clone()
        }
        None => store.requests(&run.id).await?,
    };
    json["failure"] = json!(picture.failure.as_ref().map(ToString::to_string));
    json["signals"] = json!(run.signals);
    let facts = ["id", "status", "step", "tree", "reason", "failure", "signals"].into_iter();
    let known = facts.filter(|name| !json[name].is_null() && json[name] != json!([]));
    let mut text = String::from_iter(known.map(|name| format!("{name}\t{}\n", cell(&json[name]))));

    let requests =
        Vec::from_iter(requests.iter().map(|request| describe_request(&run.id, request)));
    if !requests.is_empty() {
        text += &format!("\n{}", table(&requests, &["id", "kind", "name", "details", "note"]));
    }
    let (nodes, lines) = nodes(&picture);
    text += &format!(
        "\n{}",
        table(&lines, &["node", "status", "entries", "failures", "time", "failure"])
    );

    let state = serde_json::from_slice(&picture.state);
    let state: Value =
        state.map_err(|error| StoreError::Corrupt(format!("the state is unreadable: {error}")))?;
    text.extend(format!("\nSTATE\n{state:#}").lines().map(|line| printable(line) + "\n"));
    (json["requests"], json["nodes"], json["state"]) = (requests.into(), nodes.into(), state);
    Ok(Output { json, text })
}

/// Each node as JSON, and as the row of a table.
fn nodes(picture: &Picture) -> (Vec<Value>, Vec<Value>) {
    let (mut nodes, mut lines, mut depths) = (Vec::new(), Vec::new(), Vec::new());
    for (id, node) in picture.tree.iter().enumerate() {
        let Some(history) = picture.history(id) else { continue };
        let depth = node.parent().map_or(0, |parent| depths[parent] + 1);
        depths.push(depth);
        let mut json = json!({
            "path": node.path(), "status": node.status(), "entries": history.entries, "failures": history.failures,
            "seconds": history.seconds, "failure": history.failure.map(|failure| failure.message),
        });
        nodes.push(json.clone());
        json["node"] = ("  ".repeat(depth) + node.name()).into();
        json["time"] = json!(
            history.seconds.map(|seconds| format!("{:.1?}", Duration::from_secs_f64(seconds)))
        );
        lines.push(json);
    }
    (nodes, lines)
}

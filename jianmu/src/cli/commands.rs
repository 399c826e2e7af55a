//! Running a command.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::json;

use super::arguments::{Arguments, Command, Pruning};
use super::error::CliError;
use super::location::OpenStore;
use super::output::{Output, table};
use super::reports;
use crate::host::handle::RunHandle;
use crate::host::retention::age;
use crate::host::worker::queue_of;
use crate::run::archive::stored_end;
use crate::store::{RunInfo, Store, StoreError};
use crate::studio::Studio;

pub(super) async fn run(
    Arguments { store, schema, json, command }: Arguments,
) -> Result<(), CliError> {
    let lacking = || {
        CliError::Usage(
            "name the store before the command, as in `jianmu runs.db list`, or set JIANMU_STORE"
                .into(),
        )
    };
    let open = OpenStore::open(store.ok_or_else(lacking)?, schema).await?;
    let serves = matches!(command, Command::Studio { .. });
    let output = execute(&open, command).await;
    open.store().flush().await;
    output?.print(json)?;
    if serves {
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

async fn execute(open: &OpenStore, command: Command) -> Result<Output, CliError> {
    let store = open.store();
    let handle = |run: &str| RunHandle::new(store.clone(), run);
    let done = |run: &str, text: &str| Output::sentence(json!({ "run": run }), text);
    Ok(match command {
        Command::Studio { port } => {
            let studio = Studio::start_on((Ipv4Addr::LOCALHOST, port))?;
            let url = studio.watch_store(store.clone()).url();
            Output::sentence(json!({ "url": url }), url)
        }
        Command::List { status } => reports::list(&*store, status).await?,
        Command::Requests => reports::requests(&*store).await?,
        Command::Show { run, step } => {
            reports::show(&*store, &handle(&run).info().await?, step).await?
        }
        Command::Answer { run, request, answer } => {
            // This tells a run that does not exist from a request that does not.
            handle(&run).info().await?;
            handle(&run).resolve(&request, answer.into()).await?;
            done(&run, "The answer is stored.")
        }
        Command::Send { run, signal, value, key } => {
            let is_new = handle(&run).send_json(&signal, &value, key.as_deref()).await?;
            let text = if is_new {
                "The signal is stored."
            } else {
                "The run has had a signal with that key, so this one is dropped."
            };
            Output::sentence(json!({ "run": run, "stored": is_new }), text)
        }
        Command::Cancel { run } => {
            let info = unfinished(&handle(&run)).await?;
            handle(&run).cancel().await?;
            // No worker claims a run that is set aside.
            if info.set_aside.is_some() {
                handle(&run).retry().await?;
            }
            done(&run, "The cancel is stored. The run ends when its owner or a worker acts on it.")
        }
        Command::Pause { run } => {
            unfinished(&handle(&run)).await?;
            handle(&run).pause().await?;
            done(&run, "The pause is stored.")
        }
        Command::Resume { run } => {
            unfinished(&handle(&run)).await?;
            handle(&run).resume().await?;
            done(&run, "The run may carry on.")
        }
        Command::Retry { run } if handle(&run).retry().await? => {
            done(&run, "Workers may claim the run again.")
        }
        Command::Retry { run } => {
            return Err(CliError::Refused(format!(
                "the run `{run}` is not stuck; to run a part of it again, fork it"
            )));
        }
        Command::Fork { run, new_run, step, tree } => {
            let step = step.unwrap_or(handle(&run).info().await?.step);
            store.fork(&run, step, &new_run).await?;
            if let Some(tree) = &tree {
                store.enqueue(&new_run, &queue_of(tree)).await?;
            }
            let next = if tree.is_some() {
                "Workers may claim it."
            } else {
                "No worker runs it, since no `--tree` was given."
            };
            done(&new_run, &format!("`{new_run}` carries on from step {step} of `{run}`. {next}"))
        }
        Command::Prune(pruning) => prune(&store, pruning).await?,
        Command::Backup { file } => {
            open.back_up(&file).await?;
            Output::sentence(
                json!({ "file": file.to_string_lossy() }),
                &format!("The copy is in `{}`.", file.display()),
            )
        }
    })
}

async fn unfinished(run: &RunHandle) -> Result<RunInfo, CliError> {
    let info = run.info().await?;
    if info.status.has_finished() {
        return Err(CliError::Refused(format!("the run `{}` has ended already", run.id())));
    }
    Ok(info)
}

async fn prune(
    store: &Arc<dyn Store>,
    Pruning { run, keep_steps, finished, dry_run }: Pruning,
) -> Result<Output, StoreError> {
    let runs = match run {
        Some(run) => vec![RunHandle::new(store.clone(), run).info().await?],
        None => store.runs().await?,
    };
    let mut rows = Vec::new();
    for RunInfo { id, status, step, .. } in runs {
        let history = store.history(&id).await?;
        if let Some(limit) = finished.filter(|_| status.has_finished()) {
            // Release 0.1.0 did not store when a run finished.
            let age = match stored_end(&**store, &id).await?.1 {
                Some(time) => age(Some(time), SystemTime::now()),
                None => {
                    history.last().and_then(|last| last.time.elapsed().ok()).unwrap_or_default()
                }
            };
            if age >= limit && store.requests(&id).await?.is_empty() {
                let deleted = if dry_run { Ok(()) } else { store.delete(&id).await };
                match deleted {
                    Ok(()) => {
                        rows.push(json!({ "run": id, "steps": history.len(), "deleted": true }))
                    }
                    // Its owner may be about to restart it.
                    Err(StoreError::Held(_)) => {}
                    Err(error) => return Err(error),
                }
                continue;
            }
        }
        let first_kept = keep_steps.map_or(0, |kept| step.saturating_sub(kept - 1));
        let steps = history.iter().filter(|it| it.number < first_kept).count();
        if steps > 0 {
            if !dry_run {
                store.prune(&id, first_kept).await?;
            }
            rows.push(json!({ "run": id, "steps": steps, "deleted": false }));
        }
    }
    let text = match (rows.is_empty(), dry_run) {
        (true, _) => "There is nothing to prune.\n".to_owned(),
        (false, true) => table(&rows, &["run", "steps", "deleted"]) + "Nothing has been changed.\n",
        (false, false) => table(&rows, &["run", "steps", "deleted"]),
    };
    Ok(Output { json: rows.into(), text })
}

//! The lists that the page shows: of runs, of what needs a person, and of a swarm's agents.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::routes::Refusal;
use super::sources::Sources;
use crate::core::board::Standing;
use crate::store::{RunInfo, RunStatus};

/// How many runners, runs of a store, or agents of a swarm are listed.
const MAX_LISTED: usize = 500;

fn is_stuck(run: &RunInfo) -> bool {
    run.set_aside.is_some() && !run.status.has_finished()
}

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default)]
    text: String,
}

pub(super) async fn index(
    State(sources): State<Arc<Sources>>,
    Query(Search { text }): Query<Search>,
) -> Json<Value> {
    let text = text.to_lowercase();
    let matches = |name: &str| name.to_lowercase().contains(&text);
    let (runners, stores) = {
        let lists = sources.lists();
        (lists.runners.clone(), lists.stores.clone())
    };
    let runners = runners.iter().rev().filter(|(_, runner)| matches(&runner.name));
    let runners = Value::from_iter(runners.take(MAX_LISTED).map(|(source, runner)| {
        let run = runner.board.home().map(|(_, run)| run);
        let standing = match runner.board.standing() {
            Standing::Suspended if runner.open_requests().is_empty() => Standing::Answered,
            standing => standing,
        };
        json!({ "source": source, "name": runner.name, "standing": standing, "run": run })
    }));
    let mut listed = Vec::new();
    for store in stores {
        listed.push(match store.runs().await {
            Ok(mut runs) => {
                runs.retain(|run| matches(&run.id));
                runs.sort_by_key(|run| {
                    (run.status != RunStatus::Suspended, run.status != RunStatus::Running)
                });
                let shown = runs
                    .iter()
                    .take(MAX_LISTED)
                    .map(|run| json!({ "id": run.id, "standing": if is_stuck(run) { json!("stuck") } else { json!(run.status) } }));
                json!({ "runs": Value::from_iter(shown), "total": runs.len() })
            }
            Err(error) => json!({ "runs": [], "total": 0, "error": error.to_string() }),
        });
    }
    #[cfg(feature = "swarm")]
    let swarms = Vec::from_iter(
        sources
            .lists()
            .swarms
            .iter()
            .map(|swarm| Some(swarm.name.clone()).filter(|name| matches(name))),
    );
    #[cfg(not(feature = "swarm"))]
    let swarms = Vec::<String>::new();
    Json(json!({ "runners": runners, "stores": listed, "swarms": swarms }))
}

/// Lists what needs a person: open requests and stuck runs. They come from every watched store, and from each
/// watched runner whose run is in none of those stores.
pub(super) async fn attention(State(sources): State<Arc<Sources>>) -> Result<Json<Value>, Refusal> {
    let (runners, stores) = {
        let lists = sources.lists();
        (lists.runners.clone(), lists.stores.clone())
    };
    let mut asking = Vec::new();
    let mut stuck = Vec::new();
    let mut total = 0;
    for (source, store) in stores.iter().enumerate() {
        let subject = |id: &str| json!({ "kind": "store", "source": source, "id": id });
        let ids = store.runs_with_requests().await?;
        let runs = Vec::from_iter(store.runs().await?.into_iter().filter(is_stuck));
        total += ids.len() + runs.len();
        for id in ids.iter().take(MAX_LISTED) {
            asking.push((subject(id), id.clone(), store.requests(id).await?));
        }
        let describe = |run: &RunInfo| json!({ "subject": subject(&run.id), "name": run.id, "reason": run.set_aside });
        stuck.extend(runs.iter().take(MAX_LISTED).map(describe));
    }
    for (source, runner) in runners {
        let mut requests = runner.open_requests();
        requests.retain(|request| asking.iter().all(|(.., listed)| !listed.contains(request)));
        total += usize::from(!requests.is_empty());
        asking.push((
            json!({ "kind": "runner", "source": source, "id": "" }),
            runner.name.clone(),
            requests,
        ));
    }
    asking.retain(|(.., requests)| !requests.is_empty());
    let describe = |(subject, name, requests)| json!({ "subject": subject, "name": name, "requests": requests });
    Ok(Json(
        json!({ "asking": Value::from_iter(asking.into_iter().map(describe)), "stuck": stuck, "total": total }),
    ))
}

#[cfg(feature = "swarm")]
#[derive(Deserialize)]
pub(super) struct SwarmQuery {
    source: usize,
    #[serde(default)]
    seen: u64,
}

#[cfg(feature = "swarm")]
pub(super) async fn swarm(
    State(sources): State<Arc<Sources>>,
    Query(SwarmQuery { source, seen }): Query<SwarmQuery>,
) -> Result<Json<Value>, Refusal> {
    use super::subject::gone;
    let watched = sources.lists().swarms.get(source).cloned().ok_or_else(gone)?;
    let (total, agents) = match watched.swarm.upgrade() {
        Some(swarm) => swarm.overview(MAX_LISTED).await?,
        None => Default::default(),
    };
    let news = watched.log.news(seen, None);
    Ok(Json(json!({ "title": watched.name, "agents": agents, "total": total, "news": news })))
}

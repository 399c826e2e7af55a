//! What the page is told of one run. `assets/api.js` has the same shapes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::act::Order;
use super::log::LogUpdate;
use super::routes::Refusal;
use super::sources::Sources;
use super::subject::{Subject, SubjectQuery};
use crate::core::board::{Board, Standing};
use crate::core::clock::{from_unix_millis, unix_millis};
use crate::core::description::nodes::TreeDescription;
use crate::core::failure::Failure;
use crate::core::mark::NodeHistory;
use crate::core::request::Request;
use crate::run::picture::Picture;
use crate::store::{RunInfo, Store};

const MAX_STATE_BYTES: usize = 16 << 20;

/// What the page wants, and what it has already.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ViewQuery {
    /// The stored step to show. Without one, the page wants the present.
    step: Option<u64>,
    /// The node that the user has selected.
    node: Option<usize>,
    /// The digest of the tree that the page has.
    shape: String,
    /// The version of the state that the page has.
    version: String,
    /// The number of the last log entry that the page has.
    seen: u64,
    #[serde(rename = "as")]
    format: String,
}

#[derive(Serialize)]
pub(super) struct RunView {
    title: String,
    orders: &'static [Order],
    can_fork: bool,
    requests: Vec<Request>,
    news: LogUpdate,
    /// The run's id in its store, and its latest step.
    stored: Option<(String, u64)>,
    signals: Vec<String>,
    /// Why the run has been set aside.
    stuck: Option<String>,
    /// How an agent has ended.
    ending: Option<String>,
    /// Left out if the page already has this moment.
    moment: Option<Moment>,
}

/// A run at one time.
#[derive(Default, Serialize)]
struct Moment {
    standing: Standing,
    /// A digest of the tree. `tree` is left out if the page already has this shape.
    shape: String,
    tree: Option<TreeDescription>,
    /// A letter for each node.
    statuses: String,
    /// The version of the state. `state` is left out if the page already has this version.
    version: String,
    state: Option<Box<RawValue>>,
    /// Why there is no state.
    lack: Option<String>,
    failure: Option<Failure>,
    chosen: Option<SelectedNode>,
    step: Option<StoredStep>,
}

/// The node that the user has selected.
#[derive(Serialize)]
struct SelectedNode {
    node: usize,
    #[serde(flatten)]
    history: NodeHistory,
    /// When the node's time was measured, if the node may have gone on running since.
    measured: Option<u64>,
}

#[derive(Serialize)]
struct StoredStep {
    number: u64,
    first: u64,
    time: u64,
    /// The state after the step before.
    before: Option<Box<RawValue>>,
    requests: Vec<Request>,
    /// The events up to this step, if the page has asked for exactly this step.
    news: Option<LogUpdate>,
}

pub(super) async fn run(
    State(sources): State<Arc<Sources>>,
    Query(name): Query<SubjectQuery>,
    Query(query): Query<ViewQuery>,
) -> Result<Json<RunView>, Refusal> {
    let subject = Subject::find(&sources, name).await?;
    let (stored, mut moment) = load_moment(&sources, &subject, &query).await?;
    if let Some(moment) = &mut moment {
        let tree = moment.tree.take().unwrap_or(TreeDescription(Vec::new()));
        moment.statuses = tree.iter().map(|node| &node.status.word()[..1]).collect();
        let mut digest = DefaultHasher::new();
        for node in &tree {
            (node.path(), node.source.is_some()).hash(&mut digest);
        }
        moment.shape = format!("{:x}", digest.finish());
        moment.tree = Some(tree).filter(|_| moment.shape != query.shape);
    }
    Ok(Json(RunView {
        orders: subject.orders(stored.as_ref()),
        signals: subject.signals(stored.as_ref()),
        stuck: stored
            .as_ref()
            .filter(|run| !run.status.has_finished())
            .and_then(|run| run.set_aside.clone()),
        can_fork: !subject.is_agent(),
        requests: subject.requests().await?,
        news: subject.news(query.seen),
        title: subject.title,
        ending: subject.ending.map(|(_, words)| words),
        stored: stored.map(|run| (run.id, run.step)),
        moment,
    }))
}

pub(super) async fn export(
    State(sources): State<Arc<Sources>>,
    Query(name): Query<SubjectQuery>,
    Query(query): Query<ViewQuery>,
) -> Result<String, Refusal> {
    let (_, moment) = load_moment(&sources, &Subject::find(&sources, name).await?, &query).await?;
    let tree = moment.and_then(|moment| moment.tree).ok_or_else(super::subject::gone)?;
    Ok(match &*query.format {
        "mermaid" => tree.to_mermaid(),
        "dot" => tree.to_dot(),
        "json" => tree.to_json(),
        _ => tree.to_string(),
    })
}

/// Gives what the store says of the run, and the moment that the page asks for, unless the page already has
/// that.
async fn load_moment(
    sources: &Sources,
    subject: &Subject,
    query: &ViewQuery,
) -> Result<(Option<RunInfo>, Option<Moment>), Refusal> {
    let stored = match &subject.home {
        Some((store, run)) => store.run(run).await?,
        None => None,
    };
    let mut moment = match (&subject.board, &subject.home, &stored) {
        (Some(board), ..) if subject.is_live() && query.step.is_none() => Some(live(board, query)),
        (_, Some((store, run)), Some(RunInfo { step: last, .. })) => {
            let step = query.step.unwrap_or(*last).min(*last);
            let is_known = query.version == step_version(step, subject, query);
            if is_known {
                None
            } else {
                Some(stored_moment(sources, (&**store, run), step, subject, query).await?)
            }
        }
        (_, Some((_, run)), None) => return Err(Refusal(format!("there is no run `{run}`"))),
        _ => Some(Moment {
            lack: Some("Nothing is kept of its tree and its state.".to_owned()),
            ..Moment::default()
        }),
    };
    if let Some(moment) = moment.as_mut().filter(|_| query.step.is_none()) {
        moment.standing = subject.standing(moment.standing);
    }
    Ok((stored, moment))
}

fn live(board: &Board, query: &ViewQuery) -> Moment {
    let frame = board.frame();
    let version = format!("live {}", frame.version);
    let (state, lack) = match frame.state.as_deref() {
        _ if version == query.version => (None, None),
        Some(Ok(bytes)) => state(bytes),
        Some(Err(why)) => (None, Some(format!("The state cannot be shown: {why}"))),
        None => (None, Some("This runner is watched without its state.".to_owned())),
    };
    let chosen = query.node.and_then(|node| {
        Some(SelectedNode { node, history: board.history(frame.marks.get(node)?), measured: None })
    });
    let root = frame.marks.first().filter(|_| frame.standing == Standing::Failed);
    Moment {
        standing: frame.standing,
        tree: Some(board.describe(&frame)),
        failure: root.and_then(|root| board.failure(root)),
        version,
        state,
        lack,
        chosen,
        ..Moment::default()
    }
}

fn step_version(step: u64, subject: &Subject, query: &ViewQuery) -> String {
    format!(
        "step {step} {:?} {:?}",
        query.node,
        query.step.is_none().then(|| subject.standing(Standing::Idle))
    )
}

async fn stored_moment(
    sources: &Sources,
    (store, run): (&dyn Store, &str),
    step: u64,
    subject: &Subject,
    query: &ViewQuery,
) -> Result<Moment, Refusal> {
    let history = store.history(run).await?;
    let first = history.first().map_or(1, |first| first.number);
    let number = step.max(first);
    let time = history.iter().find(|it| it.number == number).map_or(0, |it| unix_millis(it.time));
    let now = if query.step.is_some() { from_unix_millis(time) } else { SystemTime::now() };
    let picture = Picture::load(store, run, number, now).await?;
    let measured = query.step.is_none().then(|| unix_millis(now));
    let chosen = query
        .node
        .and_then(|node| Some(SelectedNode { node, history: picture.history(node)?, measured }));
    let Picture { tree, state: bytes, standing, failure, requests, last_event, .. } = picture;
    let news = query.step.map(|_| subject.news_up_to(time, last_event));
    let mut before = None;
    if number > first {
        before = state(&Picture::load(store, run, number - 1, now).await?.state).0;
    }
    let (state, lack) = state(&bytes);
    Ok(Moment {
        standing,
        tree: Some(with_docs(tree, subject, sources)),
        version: step_version(step, subject, query),
        step: Some(StoredStep { number, first, time, before, requests, news }),
        state,
        lack,
        failure,
        chosen,
        ..Moment::default()
    })
}

/// Adds docs, ports and source positions to a stored tree, if a runner in this process has the same tree.
fn with_docs(stored: TreeDescription, subject: &Subject, sources: &Sources) -> TreeDescription {
    let others = Vec::from_iter(sources.lists().runners.values().map(|it| it.board.clone()));
    let same = subject.board.iter().chain(&others).find(|board| {
        board.nodes.iter().map(|node| node.path()).eq(stored.iter().map(|node| node.path()))
    });
    let Some(mut tree) = same.map(|board| board.nodes.clone()) else { return stored };
    for (node, stored) in tree.0.iter_mut().zip(&stored) {
        node.status = stored.status;
    }
    tree
}

/// The state, or why it is not shown.
fn state(bytes: &[u8]) -> (Option<Box<RawValue>>, Option<String>) {
    if bytes.len() > MAX_STATE_BYTES {
        let megabytes = MAX_STATE_BYTES >> 20;
        return (None, Some(format!("The state is over {megabytes} MiB, and is not shown.")));
    }
    match serde_json::from_slice(bytes) {
        Ok(state) => (Some(state), None),
        Err(error) => (None, Some(error.to_string())),
    }
}

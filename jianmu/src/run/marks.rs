//! A stored run's marks, which say what has become of each node. They go with commits, and never cause one.
//!
//! Only viewers need them, so one that is unreadable is left out.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::carry::shape::Shape;
use crate::core::clock::{from_unix_millis, unix_millis};
use crate::core::description::status::NodeStatus;
use crate::core::encoding::document::{Changes, Document};
use crate::core::failure::{Cause, Reason};
use crate::core::mark::{self, Mark};
use crate::core::simulation::wall_time;
use crate::text::shorten;
use crate::tick::RunState;

/// What the name of a mark's part starts with. The node's id follows.
const MARK: &str = "mark/";
const MAX_FAILURE_CHARS: usize = 500;

#[derive(Serialize, Deserialize)]
struct StoredMark(
    NodeStatus,
    /// How often the node has been entered.
    u64,
    /// [`Mark::serial`].
    u64,
    /// How many microseconds it took; or, while it runs, when it began, in milliseconds since 1970.
    u64,
    /// How often it has failed, the node that has caused the last failure, and its message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    Option<(u64, u32, String)>,
);

impl StoredMark {
    fn all(document: &Document) -> impl Iterator<Item = (usize, Self)> {
        let read = |name: &str| Some((name[MARK.len()..].parse().ok()?, document.read(name).ok()?));
        document.names(MARK).filter_map(read)
    }

    fn put(&self, node: usize, document: &mut Document, changes: &mut Changes) {
        let part = serde_json::to_vec(self).ok().map(Into::into);
        document.set(&format!("{MARK}{node}"), part, changes);
    }
}

/// Adds the marks that have changed to a commit.
pub(super) fn store(run: &mut RunState, document: &mut Document, changes: &mut Changes) {
    let Some(mut watch) = run.watch.take() else { return };
    for (node, mark) in watch.marks.iter_mut().enumerate() {
        if !std::mem::take(&mut mark.is_unstored) {
            continue;
        }
        let (status, took) = (mark.status(), mark.time().unwrap_or_default());
        let time = match status {
            NodeStatus::Running => unix_millis(wall_time()).saturating_sub(took.as_millis() as u64),
            _ => took.as_micros() as u64,
        };
        let failure = mark.failure.clone().zip(run.tree()).map(|((node, reason), tree)| {
            let failure = Cause { node, reason, ..Cause::default() }.to_failure(tree);
            (mark.failures, node, shorten(failure.message(), MAX_FAILURE_CHARS).into_owned())
        });
        StoredMark(status, mark.entries, mark.serial, time, failure).put(node, document, changes);
    }
    run.watch = Some(watch);
}

/// The marks of a run that has so many `nodes`, with their times as of `now`.
pub(super) fn load(document: &Document, nodes: usize, now: SystemTime) -> Vec<Mark> {
    let mut marks = vec![Mark::default(); nodes];
    for (node, StoredMark(ended, entries, serial, time, failure)) in StoredMark::all(document) {
        let Some(mark) = marks.get_mut(node) else { continue };
        let took = match ended {
            NodeStatus::Running => now.duration_since(from_unix_millis(time)).unwrap_or_default(),
            _ => Duration::from_micros(time),
        };
        // The counts go on from here, and must not overflow.
        let [entries, serial] = [entries, serial].map(|count| count.min(u64::MAX / 2));
        *mark = Mark {
            ended,
            entries,
            serial,
            took: mark::nanos(took),
            began: mark::now(),
            ..Mark::default()
        };
        if let Some((failures, cause, message)) = failure {
            mark.failures = failures.min(entries);
            mark.failure = Some((cause, Reason::error(message)));
        }
    }
    marks
}

/// Moves each mark to the node of a changed tree that has the same path, and drops the others.
pub(super) fn carry(old: &Shape, new: &Shape, document: &mut Document, changes: &mut Changes) {
    let marks = Vec::from_iter(StoredMark::all(document));
    for name in Vec::from_iter(document.names(MARK).map(String::from)) {
        document.set(&name, None, changes);
    }
    let ids: HashMap<_, _> = (0..new.nodes.len()).map(|id| (new.path(id), id)).collect();
    let moved = |id: usize| old.nodes.get(id).and_then(|_| ids.get(&old.path(id)).copied());
    for (node, mut mark) in marks {
        let Some(node) = moved(node) else { continue };
        if let Some((_, cause, _)) = &mut mark.4 {
            *cause = moved(*cause as usize).unwrap_or(node) as u32;
        }
        mark.put(node, document, changes);
    }
}

//! A stored run as it stood after a step, read without its tree's code.

use std::borrow::Cow;

use serde_json::Value;

use super::archive::document;
use super::header::{Fingerprint, Header, Phase, RUN, TREE};
use super::store::Store;
use crate::core::board::Standing;
use crate::core::description::nodes::{NodeDescription, PortDescription, TreeDescription};
use crate::core::description::status::NodeStatus;
use crate::core::encoding::document::{Document, STATE};
use crate::core::failure::Failure;
use crate::core::request::Request;
use crate::core::store_error::StoreError;
use crate::journal::Journal;
use crate::tick::progress::NODE;

pub(crate) struct Picture {
    /// A store keeps no docs, ports' names or source positions.
    pub tree: TreeDescription,
    pub state: Vec<u8>,
    pub standing: Standing,
    pub failure: Option<Failure>,
    pub requests: Vec<Request>,
}

impl Picture {
    pub async fn load(store: &dyn Store, run: &str, step: u64) -> Result<Self, StoreError> {
        let document = document(store, run, Some(step)).await?;
        let mut tree = nodes(document.read(TREE)?);
        let requests = Journal::stored_requests(&document)?;
        let (standing, root, failure) = match document.read::<Header>(RUN)?.phase {
            Phase::Fresh => (Standing::Idle, NodeStatus::Idle, None),
            Phase::Running if requests.is_empty() => (Standing::Running, NodeStatus::Running, None),
            Phase::Running => (Standing::Suspended, NodeStatus::Running, None),
            Phase::Succeeded => (Standing::Succeeded, NodeStatus::Success, None),
            Phase::Failed(failure) => (Standing::Failed, NodeStatus::Failure, Some(failure)),
            Phase::Cancelled => (Standing::Cancelled, NodeStatus::Halted, None),
        };
        tree.0.iter_mut().take(1).for_each(|node| node.status = root);
        mark_running(&mut tree, &document);
        if let Some(failure) = &failure {
            let path = without_items(failure.path());
            tree.iter().position(|node| node.path == path).inspect(|node| tree.fail_at(*node));
        }
        tree.infer_statuses();
        let state = document.get(STATE).unwrap_or(b"null").to_vec();
        Ok(Self { tree, state, standing, failure, requests })
    }
}

fn nodes(Fingerprint(signatures): Fingerprint) -> TreeDescription {
    let (mut nodes, mut lineage) = (Vec::<NodeDescription>::new(), Vec::<usize>::new());
    for (path, signature) in signatures {
        let below = |parent: &usize| path.strip_prefix(&nodes[*parent].path)?.strip_prefix('/');
        while lineage.pop_if(|parent| below(parent).is_none()).is_some() {}
        let name = lineage.last().and_then(below).unwrap_or(&path);
        let name = match name.rsplit_once('#') {
            Some((name, ordinal)) if ordinal.parse::<u32>().is_ok() => name.to_owned(),
            _ => name.to_owned(),
        };
        let mut words = signature.split(", ");
        let kind = words.next().filter(|kind| *kind != "node");
        let ports = words.filter_map(|words| words.split_once(' ')).map(|(verb, key)| {
            let key = Some(Cow::Owned(key.to_owned()));
            PortDescription { name: None, key, state_key: None, writes: verb == "writes" }
        });
        nodes.push(NodeDescription {
            parent: lineage.last().copied(),
            kind: kind.unwrap_or(&name).to_owned().into(),
            is_function: kind.is_none(),
            name: name.into(),
            ports: ports.collect(),
            path,
            limit: None,
            arm: None,
            doc: "",
            source: None,
            status: NodeStatus::Idle,
        });
        lineage.push(nodes.len() - 1);
    }
    // With no names for ports, only the keys outside subtrees are known to be the state's.
    let mut is_inside = Vec::with_capacity(nodes.len());
    for id in 0..nodes.len() {
        is_inside.push(nodes[id].parent.is_some_and(|it| nodes[it].is_function || is_inside[it]));
        for port in nodes[id].ports.iter_mut().filter(|_| !is_inside[id]) {
            port.state_key = port.key.as_deref().map(String::from);
        }
    }
    TreeDescription(nodes)
}

/// Follows the composites' saved progress down from a running root.
fn mark_running(tree: &mut TreeDescription, document: &Document) {
    for (id, children) in tree.children().into_iter().enumerate() {
        if tree[id].status != NodeStatus::Running {
            continue;
        }
        // The body of a `for_each` has progress for each item, and the first stands for all.
        let (name, of_item) = (format!("{NODE}{id}"), format!("{NODE}{id}["));
        let name = document.names(&of_item).find(|name| name.ends_with(']')).unwrap_or(&name);
        let progress = document.read(name).unwrap_or(Value::Null);
        for (index, child) in children.into_iter().enumerate() {
            tree.0[child].status = match (&progress, progress[index].as_str()) {
                (_, Some("succeeded")) => NodeStatus::Success,
                (_, Some("failed")) => NodeStatus::Failure,
                (_, Some("idle")) => continue,
                (Value::Number(cursor), _) if cursor.as_u64() != Some(index as u64) => continue,
                // A loop between two rounds.
                _ if progress[1] == false => continue,
                _ => NodeStatus::Running,
            };
        }
    }
}

fn without_items(path: &str) -> String {
    let names = path.split('/').map(|name| match name.rsplit_once('[') {
        Some((name, item)) if item.trim_end_matches(']').parse::<usize>().is_ok() => name,
        _ => name,
    });
    Vec::from_iter(names).join("/")
}

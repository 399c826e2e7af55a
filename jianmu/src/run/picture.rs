//! A stored run as it stood after a step, read without its tree's code.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::SystemTime;

use super::archive::document;
use super::header::{Header, Phase, RUN, TREE};
use super::store::Store;
use crate::carry::position::Position;
use crate::carry::shape::{Shape, ShapeNode};
use crate::core::board::Standing;
use crate::core::description::nodes::{NodeDescription, PortDescription, TreeDescription};
use crate::core::description::status::NodeStatus;
use crate::core::encoding::document::STATE;
use crate::core::failure::Failure;
use crate::core::local_key::{SIGIL, spelled};
use crate::core::mark::{Mark, NodeFailure, NodeHistory};
use crate::core::request::Request;
use crate::core::store_error::StoreError;
use crate::journal::Journal;

pub(crate) struct Picture {
    /// A store keeps no docs, ports' names or source positions.
    pub tree: TreeDescription,
    pub state: Vec<u8>,
    pub standing: Standing,
    pub failure: Option<Failure>,
    pub requests: Vec<Request>,
    /// The number of the last event before the step, or 0.
    pub last_event: u64,
    marks: Vec<Mark>,
}

impl Picture {
    /// The times of the running nodes are as of `now`.
    pub async fn load(
        store: &dyn Store,
        run: &str,
        step: u64,
        now: SystemTime,
    ) -> Result<Self, StoreError> {
        let document = document(store, run, Some(step)).await?;
        let shape = Shape::from_stored(document.get(TREE).unwrap_or_default())?;
        let mut tree = nodes(&shape);
        let requests = Journal::stored_requests(&document)?;
        let marks = super::marks::load(&document, tree.len(), now);
        let Header { phase, inbox, last_event, .. } = document.read(RUN)?;
        if !matches!(phase, Phase::Fresh) {
            tree.show_marks(&marks);
        }
        let (standing, root, failure) = match phase {
            Phase::Running if inbox.is_paused => (Standing::Paused, NodeStatus::Running, None),
            Phase::Fresh => (Standing::Idle, NodeStatus::Idle, None),
            Phase::Running if requests.is_empty() => (Standing::Running, NodeStatus::Running, None),
            Phase::Running => (Standing::Suspended, NodeStatus::Running, None),
            Phase::Succeeded => (Standing::Succeeded, NodeStatus::Success, None),
            Phase::Failed(failure) => (Standing::Failed, NodeStatus::Failure, Some(failure)),
            Phase::Cancelled => (Standing::Cancelled, NodeStatus::Halted, None),
        };
        tree.0.iter_mut().take(1).for_each(|node| node.status = root);
        if root == NodeStatus::Running {
            mark_running(&mut tree, &Position::read(&shape, &document)?);
        }
        if let Some(failure) = &failure {
            let path = without_items(failure.path());
            tree.iter().position(|node| node.path == path).inspect(|node| tree.fail_at(*node));
        }
        tree.infer_statuses();
        let state = document.get(STATE).unwrap_or(b"null").to_vec();
        Ok(Self { tree, state, standing, failure, requests, last_event, marks })
    }

    pub fn history(&self, node: usize) -> Option<NodeHistory> {
        let mark = self.marks.get(node)?;
        let failure = mark.failure.as_ref().map(|(cause, reason)| NodeFailure {
            path: self.tree.get(*cause as usize).map(|it| it.path.clone()).unwrap_or_default(),
            message: reason.source().map(ToString::to_string).unwrap_or_default(),
        });
        Some(mark.history(failure))
    }
}

fn nodes(shape: &Shape) -> TreeDescription {
    let describe = |(id, node): (usize, &ShapeNode)| {
        let uses = BTreeSet::from_iter(node.key_uses().map(|it| (it.mode.writes(), &*it.key)));
        let port = |(writes, key): (bool, &str)| PortDescription {
            is_local: key.starts_with(SIGIL),
            name: None,
            key: Some(Cow::Owned(spelled(key).to_owned())),
            state_key: shape
                .follow(id, key)
                .ok()
                .filter(|it| it.subtree.is_none())
                .map(|it| it.name),
            writes,
        };
        NodeDescription {
            path: shape.path(id),
            parent: node.parent,
            name: node.name.clone(),
            kind: node.kind.clone(),
            is_function: node.is_function,
            ports: uses.into_iter().map(port).collect(),
            limit: None,
            arm: None,
            doc: "",
            source: None,
            status: NodeStatus::Idle,
        }
    };
    TreeDescription(shape.nodes.iter().enumerate().map(describe).collect())
}

fn mark_running(tree: &mut TreeDescription, position: &Position) {
    for (branch, has_succeeded) in &position.ended {
        tree.0[branch.node].status =
            if *has_succeeded { NodeStatus::Success } else { NodeStatus::Failure };
    }
    for instance in &position.running {
        tree.0[instance.node].status = NodeStatus::Running;
    }
}

fn without_items(path: &str) -> String {
    let names = path.split('/').map(|name| match name.rsplit_once('[') {
        Some((name, item)) if item.trim_end_matches(']').parse::<usize>().is_ok() => name,
        _ => name,
    });
    Vec::from_iter(names).join("/")
}

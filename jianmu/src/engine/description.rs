//! A tree as plain data, and the paths of its nodes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;

use super::outline::{Label, NodeInfo};

/// Which item of a `for_each` is being worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// The id of the `for_each`'s body.
    pub body: u32,
    pub index: usize,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub info: NodeInfo,
    name: Cow<'static, str>,
    /// Counts from 1 among the siblings of the same name.
    ordinal: u32,
    parent: Option<u32>,
    item: Option<usize>,
    running: bool,
}

/// The nodes of a tree, depth first, so that a node's id is its index.
#[derive(Debug, Default)]
pub(crate) struct Description {
    entries: Vec<Entry>,
}

impl Description {
    pub fn push(
        &mut self,
        mut info: NodeInfo,
        label: Label,
        parent: Option<u32>,
        item: Option<usize>,
        running: bool,
    ) {
        info.doc = label.doc.unwrap_or(info.doc);
        let name = label.name.unwrap_or(Cow::Borrowed(info.kind));
        self.entries.push(Entry { info, name, ordinal: 1, parent, item, running });
    }

    pub fn with_ordinals(mut self) -> Self {
        let mut seen = HashMap::new();
        for entry in &mut self.entries {
            let count = seen.entry((entry.parent, entry.item, entry.name.clone())).or_insert(0);
            *count += 1;
            entry.ordinal = *count;
        }
        self
    }

    pub fn get(&self, id: u32) -> Option<&Entry> {
        self.entries.get(id as usize)
    }

    pub fn infos(&self) -> impl Iterator<Item = (u32, &NodeInfo)> {
        (0..).zip(self.entries.iter().map(|entry| &entry.info))
    }

    /// Why a run of this tree cannot be stored, if it cannot.
    pub fn unsaved(&self) -> Option<String> {
        let (id, (name, ty)) = self.infos().find_map(|(id, info)| Some((id, info.unsaved?)))?;
        let path = self.path(id, &[]);
        Some(format!(
            "`{name}` of `{path}` cannot be stored: its type `{ty}` is not `Serialize + Deserialize`"
        ))
    }

    /// Such as `sequence/for_each/fetch[3]` or `sequence/retry#2/fetch`.
    pub fn path(&self, id: u32, items: &[Item]) -> String {
        let mut lineage: Vec<_> =
            std::iter::successors(Some(id), |&id| self.get(id)?.parent).collect();
        let mut path = String::new();
        while let Some((id, entry)) = lineage.pop().and_then(|id| Some((id, self.get(id)?))) {
            if !path.is_empty() {
                path.push('/');
            }
            path.push_str(&entry.name);
            if entry.ordinal > 1 {
                let _ = write!(path, "#{}", entry.ordinal);
            }
            let item = items.iter().find(|item| item.body == id).map(|item| item.index);
            if let Some(index) = item.or(entry.item) {
                let _ = write!(path, "[{index}]");
            }
        }
        path
    }

    /// The paths of the running nodes that have no running child.
    pub fn running_tips(&self) -> Vec<String> {
        let mut is_tip: Vec<_> = self.entries.iter().map(|entry| entry.running).collect();
        for parent in
            self.entries.iter().filter(|entry| entry.running).filter_map(|entry| entry.parent)
        {
            is_tip[parent as usize] = false;
        }
        (0..).zip(is_tip).filter(|(_, is_tip)| *is_tip).map(|(id, _)| self.path(id, &[])).collect()
    }

    pub fn nodes(&self) -> Vec<NodeDescription> {
        let describe = |(id, entry): (u32, &Entry)| NodeDescription {
            path: self.path(id, &[]),
            name: entry.name.clone(),
            info: entry.info.clone(),
            running: entry.running,
        };
        (0..).zip(&self.entries).map(describe).collect()
    }
}

/// One node of a tree, from [`Runner::describe`](crate::Runner::describe).
#[derive(Clone, Debug)]
pub struct NodeDescription {
    path: String,
    name: Cow<'static, str>,
    info: NodeInfo,
    running: bool,
}

impl NodeDescription {
    /// The names from the root down to this node, joined by `/`. The second sibling of a name is
    /// `name#2`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The name given by `#[id]`, or else the kind.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The composite, decorator or function that this node is.
    pub fn kind(&self) -> &str {
        self.info.kind
    }

    /// The doc comment in the tree, or else the function's.
    pub fn doc(&self) -> &str {
        self.info.doc
    }

    /// The keys that the node reads and does not write.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.keys(false)
    }

    /// The keys that the node writes.
    pub fn writes(&self) -> impl Iterator<Item = &str> {
        self.keys(true)
    }

    /// Whether the node's last tick returned `Running`.
    pub fn is_running(&self) -> bool {
        self.running
    }

    fn keys(&self, writes: bool) -> impl Iterator<Item = &str> {
        let wires = self.info.wires.iter();
        wires.filter(move |wire| wire.writes == writes && !wire.key.is_empty()).map(|wire| wire.key)
    }
}

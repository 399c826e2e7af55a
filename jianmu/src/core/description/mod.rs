//! A tree as plain data, and the paths of its nodes.

pub(crate) mod binding;
pub(crate) mod export;
mod handlers;
pub(crate) mod neighbours;
pub(crate) mod nodes;
pub(crate) mod status;
pub(crate) mod writers;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use self::binding::{LoadedWiring, Source};
use self::nodes::{NodeDescription, PortDescription, SourcePosition, TreeDescription};
use self::status::NodeStatus;
use super::catching::ErrorPattern;
use super::local_key::{LocalKey, SIGIL, spelled};
use super::outline::{NodeInfo, Wire, Written};
use super::safety::Safety;

const ENDLESS_LOOP: &str = "repeat_forever";

/// The kind of the node in a subtree that holds its caller's child.
pub(crate) const CHILD: &str = "child";

/// What stands in the place of an arm's pattern, for the undo of a saga's step.
pub(crate) const UNDO: &str = "undo";

/// Which item of a `for_each` is being worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// The id of the `for_each`'s body.
    pub body: u32,
    pub index: usize,
}

/// The `for_each` items that a node is inside, outermost first. It is boxed to keep it one word, as most runs
/// have none.
#[derive(Clone, Debug, Default)]
#[allow(clippy::box_collection)]
pub(crate) struct Items(Option<Box<Vec<Item>>>);

impl Items {
    #[inline]
    pub fn to_mut(&mut self) -> &mut Vec<Item> {
        self.0.get_or_insert_default()
    }

    #[inline]
    pub fn set(&mut self, items: &[Item]) {
        if !(items.is_empty() && self.is_empty()) {
            items.clone_into(self.to_mut());
        }
    }
}

impl std::ops::Deref for Items {
    type Target = [Item];

    #[inline]
    fn deref(&self) -> &[Item] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

/// One node of a [`Description`].
#[derive(Clone, Debug)]
pub(crate) struct DescribedNode {
    pub info: NodeInfo,
    pub name: Cow<'static, str>,
    /// Counts from 1 among the siblings of the same name.
    pub ordinal: u32,
    pub parent: Option<u32>,
    /// The first id after those of the nodes below it.
    pub end: u32,
    pub marking: Option<Safety>,
    pub is_undo: bool,
    pub item: Option<usize>,
    pub running: bool,
    pub source: Option<SourcePosition>,
    /// Where the node is written.
    pub written: Option<&'static Written>,
    /// The same as `written`, except for the root of a spliced tree, where this is the `splice`.
    pub in_parent: Option<&'static Written>,
    pub loaded: Option<Arc<LoadedWiring>>,
    pub locals: Vec<LocalKey>,
}

impl DescribedNode {
    /// As [`Written::arm`], or [`UNDO`].
    pub fn arm(&self) -> &'static str {
        if self.is_undo { UNDO } else { self.in_parent.map_or("", |written| written.arm) }
    }
}

/// The nodes of a tree, depth first, so that a node's id is its index.
#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    entries: Vec<DescribedNode>,
    /// The signals that the tree's nodes receive.
    pub signals: Vec<super::signal::SignalType>,
    /// The errors that the arms of the tree's `catch` nodes match.
    pub error_patterns: Vec<ErrorPattern>,
}

impl Description {
    pub fn push(&mut self, entry: DescribedNode) {
        self.entries.push(entry);
    }

    pub fn with_ordinals(mut self) -> Self {
        let mut seen = HashMap::new();
        for entry in &mut self.entries {
            let count = seen.entry((entry.parent, entry.item, entry.name.clone())).or_insert(0);
            *count += 1;
            entry.ordinal = *count;
        }
        for id in (0..self.entries.len()).rev() {
            let DescribedNode { parent, end, .. } = self.entries[id];
            if let Some(parent) = parent.and_then(|parent| self.entries.get_mut(parent as usize)) {
                parent.end = parent.end.max(end);
            }
        }
        // Every agent of a swarm keeps a description, so spare capacity adds up.
        self.entries.shrink_to_fit();
        self
    }

    pub fn get(&self, id: u32) -> Option<&DescribedNode> {
        self.entries.get(id as usize)
    }

    /// The ids of one child of `parent`, and of all below that.
    pub fn subtree_of_child(&self, parent: u32, child: usize) -> Option<Range<u32>> {
        let id =
            std::iter::successors(Some(parent + 1), |id| Some(self.get(*id)?.end)).nth(child)?;
        self.get(id).filter(|entry| entry.parent == Some(parent)).map(|entry| id..entry.end)
    }

    /// Whether the node `id`, or any below it, takes a `Ctx`.
    pub fn uses_ctx(&self, id: u32) -> bool {
        let end = self.get(id).map_or(id, |entry| entry.end);
        (id..end).any(|id| self.get(id).is_some_and(|entry| entry.info.uses_ctx))
    }

    /// The node `id`, and then those around it.
    fn lineage(&self, id: u32) -> impl Iterator<Item = &DescribedNode> {
        std::iter::successors(self.get(id), |entry| self.get(entry.parent?))
    }

    /// The node `id`, and then those around it that are written in its tree, or in a tree that calls that.
    fn scopes(&self, id: u32) -> impl Iterator<Item = &DescribedNode> {
        own_lineage(self.lineage(id), |entry| (entry.info.is_function, entry.info.kind))
    }

    /// The `repeat_forever` or `while` whose round has nothing left to do once the node `id` has succeeded.
    pub fn loop_ended_by(&self, id: u32) -> Option<u32> {
        let mut child = self.get(id)?;
        loop {
            let outer = child.parent?;
            let parent = self.get(outer)?;
            match parent.info.kind {
                _ if parent.info.is_function => {}
                ENDLESS_LOOP | "while" => return Some(outer),
                "sequence" if child.end == parent.end => {}
                "if" | "match" | "timeout" | "deadline" => {}
                _ => return None,
            }
            child = parent;
        }
    }

    /// The nearest `repeat_forever` or `while` around the node `id`.
    pub fn endless_loop_around(&self, id: u32) -> Option<u32> {
        let is_loop = |entry: &DescribedNode| {
            !entry.info.is_function && [ENDLESS_LOOP, "while"].contains(&entry.info.kind)
        };
        (0..id)
            .rfind(|outer| self.get(*outer).is_some_and(|entry| entry.end > id && is_loop(entry)))
    }

    /// Whether the node `id` is in a loop that goes round on success.
    pub fn is_in_rounds(&self, id: u32) -> bool {
        self.lineage(id).any(|node| node.is_one_of(&[ENDLESS_LOOP, "while", "repeat"]))
    }

    /// The nearest `race` or `parallel_any` around the node `id`, as the ids of itself and all below it.
    pub fn race_around(&self, id: u32) -> Option<Range<u32>> {
        let mut ids = std::iter::successors(Some(id), |id| self.get(*id)?.parent);
        ids.find_map(|id| {
            Some(id..self.get(id).filter(|it| it.is_one_of(&["race", "parallel_any"]))?.end)
        })
    }

    pub fn is_inside_retry(&self, id: u32) -> bool {
        self.lineage(id).any(|entry| !entry.info.is_function && entry.info.kind == "retry")
    }

    /// Whether the node `id` is in an undo of a saga, or in a step that has one.
    pub fn is_in_undoable_work(&self, id: u32) -> bool {
        self.lineage(id).any(|entry| entry.is_undo || self.has_undo(entry))
    }

    pub fn is_in_undo(&self, id: u32) -> bool {
        self.lineage(id).any(|entry| entry.is_undo)
    }

    /// Whether `node` is a step of a saga, and has an undo.
    pub fn has_undo(&self, node: &DescribedNode) -> bool {
        self.get(node.end).is_some_and(|next| next.is_undo && next.parent == node.parent)
    }

    pub fn is_in_shield_or_saga(&self, id: u32) -> bool {
        self.lineage(id).any(|entry| matches!(entry.info.kind, "shield" | "saga"))
    }

    /// The nearest `#[read_only]` or `#[idempotent]` on the node `id`, or around it.
    pub fn marking(&self, id: u32) -> Option<Safety> {
        self.lineage(id).find_map(|entry| entry.marking)
    }

    /// Whether a port of the node `id` is given a constant, directly or through the ports of subtrees.
    pub fn is_constant<'a>(&'a self, id: u32, mut port: &'a str) -> bool {
        for call in self.scopes(id).filter(|entry| entry.info.is_function) {
            if let Some(loaded) = &call.loaded {
                let binding = loaded.bindings.iter().find(|binding| binding.port == port);
                return binding
                    .is_some_and(|binding| matches!(binding.source, Source::Constant(_)));
            }
            match call.info.wires.iter().find(|wire| wire.port == port) {
                Some(wire) if wire.key.is_empty() => return !wire.is_item,
                Some(wire) => port = wire.key.split('.').next().unwrap_or_default(),
                None => return false,
            }
        }
        false
    }

    /// Whether a store holds the key `key` of the node `id`. It holds no constant or item, and none of the `unstored` keys
    /// of the state.
    pub fn is_stored(&self, id: u32, key: &'static str, unstored: &[&str]) -> bool {
        let root_of = |key: &'static str| key.split('.').next().unwrap_or_default();
        let mut root = root_of(key);
        for call in self.scopes(id).skip(1).filter(|entry| entry.info.is_function) {
            match call.info.wires.iter().find(|wire| wire.port == root) {
                Some(wire) if wire.key.is_empty() => return false,
                Some(wire) => root = root_of(wire.key),
                None => return true,
            }
        }
        !unstored.contains(&root)
    }

    /// The name of the port at `position` of the node `id`, and that of its key.
    pub fn port_and_key(&self, id: u32, position: usize) -> (&'static str, &'static str) {
        let info = self.get(id).map(|entry| &entry.info);
        let port = info.and_then(|info| info.ports.get(position)).map_or("", |port| port.name);
        let wire = info.and_then(|info| info.wires.iter().find(|wire| wire.port == port));
        (port, wire.map_or(port, |wire| wire.key))
    }

    pub fn entries(&self) -> &[DescribedNode] {
        &self.entries
    }

    pub fn infos(&self) -> impl Iterator<Item = (u32, &NodeInfo)> {
        (0..).zip(self.entries.iter().map(|entry| &entry.info))
    }

    /// Why a run of this tree cannot be stored, if it cannot.
    pub fn unsaved(&self) -> Option<String> {
        let of_node = |id: u32, entry: &DescribedNode| {
            let local = entry.locals.iter().find_map(|it| Some((spelled(it.name), it.unsaved?)));
            let can_wait = || (id..entry.end).any(|id| self.entries[id as usize].info.can_wait);
            entry.info.unsaved.or(local.filter(|_| can_wait()))
        };
        let mut entries = (0..).zip(&self.entries);
        let (id, (name, ty)) = entries.find_map(|(id, entry)| Some((id, of_node(id, entry)?)))?;
        let path = self.path(id, &[]);
        Some(format!(
            "`{name}` of `{path}` cannot be stored: its type `{ty}` is not `Serialize + Deserialize`"
        ))
    }

    /// The path of the node `id`, such as `sequence/for_each/fetch[3]` or `sequence/retry#2/fetch`.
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

    /// The children of each node.
    pub fn children(&self) -> Vec<Vec<usize>> {
        children_of(self.entries.iter().map(|entry| entry.parent.map(|parent| parent as usize)))
    }

    /// The public description of the tree. Each node's status is `Running` or `Idle`.
    pub fn nodes(&self) -> TreeDescription {
        let some = |text: &'static str| Some(text).filter(|text| !text.is_empty());
        let port = |wire: &Wire| PortDescription {
            name: some(wire.port),
            // The value of a port's expression is no key that the tree spells.
            key: some(spelled(wire.key)).filter(|_| !wire.key.ends_with('#')).map(Cow::Borrowed),
            is_local: wire.key.starts_with(SIGIL),
            state_key: None,
            writes: wire.writes,
        };
        let describe = |(id, entry): (u32, &DescribedNode)| NodeDescription {
            path: self.path(id, &[]),
            parent: entry.parent.map(|parent| parent as usize),
            name: entry.name.clone(),
            kind: entry.info.kind.into(),
            is_function: entry.info.is_function,
            limit: entry.info.limit.map(|limit| limit.to_string()),
            arm: some(entry.arm()),
            doc: entry.info.doc,
            ports: entry.info.wires.iter().map(port).collect(),
            source: entry.source.clone(),
            status: if entry.running { NodeStatus::Running } else { NodeStatus::Idle },
        };
        let mut tree = TreeDescription((0..).zip(&self.entries).map(describe).collect());
        tree.find_state_keys();
        tree
    }
}

/// Leaves out of a node's `lineage` each subtree that the node is only lent to, as a part of its child. `describe`
/// says whether a node is a function, and gives its kind.
pub(crate) fn own_lineage<'k, T>(
    lineage: impl Iterator<Item = T>,
    describe: impl Fn(&T) -> (bool, &'k str),
) -> impl Iterator<Item = T> {
    let mut open_subtrees = 0_usize;
    lineage.enumerate().filter_map(move |(distance, node)| {
        let is_own = open_subtrees == 0;
        match describe(&node) {
            (false, CHILD) if distance > 0 => open_subtrees += 1,
            (true, _) if !is_own => open_subtrees -= 1,
            _ => return is_own.then_some(node),
        }
        None
    })
}

fn children_of(parents: impl ExactSizeIterator<Item = Option<usize>>) -> Vec<Vec<usize>> {
    let mut children = vec![Vec::new(); parents.len()];
    for (id, parent) in parents.enumerate() {
        if let Some(parent) = parent {
            children[parent].push(id);
        }
    }
    children
}

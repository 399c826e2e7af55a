//! Which nodes may write a key between two attempts at the work of a node.
//!
//! Keys are told apart only by their names, so the answers err on the side of "may".

use super::{DescribedNode, Description};
use crate::core::outline::{NodeInfo, Wire};

/// The kinds of node that can enter their children again for the same work.
pub(crate) const ATTEMPTERS: [&str; 4] =
    ["retry", "reactive_sequence", "reactive_selector", "saga"];

pub(super) fn root_of(wire: &Wire) -> &'static str {
    wire.key.split('.').next().unwrap_or_default()
}

impl Description {
    /// Whether a node may write what `port` of the leaf `id` reads, or a list whose items the leaf works on.
    pub fn may_rewrite_port(&self, id: u32, port: &str) -> bool {
        // With no such node around the leaf, only a swarm or an outer tree makes attempts, each at the whole tree.
        let nodes = self.attempted_with(id).unwrap_or(&self.entries);
        let is_written = |user: u32, wire: &Wire| {
            let mut writes = nodes.iter().flat_map(|node| node.info.wires).filter(|it| it.writes);
            writes.any(|write| self.names_key(user, wire, root_of(write)))
        };
        let wire =
            self.get(id).and_then(|leaf| leaf.info.wires.iter().find(|wire| wire.port == port));
        let mut lists = (0..id).filter_map(|outer| Some((outer, self.list_of(outer, id)?)));
        !self.is_constant(id, port)
            && (wire.is_some_and(|wire| is_written(id, wire))
                || lists.any(|(outer, list)| is_written(outer, list)))
    }

    /// The nodes that may change the list of the `for_each` `id` in place, where another attempt may then go through it.
    /// A supervisor makes its attempts at the whole tree.
    pub fn editors_of_list(
        &self,
        id: u32,
        is_supervised: bool,
    ) -> impl Iterator<Item = &DescribedNode> {
        let nodes = if is_supervised { Some(&*self.entries) } else { self.attempted_with(id) };
        let list = self.list_of(id, id);
        nodes.into_iter().flatten().filter(move |node| {
            let is_list =
                |wire: &&Wire| list.is_some_and(|it| self.names_key(id, it, root_of(wire)));
            let uses = || node.info.wires.iter().filter(is_list);
            // A result, which has no port, replaces the list, unless it is made from the list.
            let is_made_from_list =
                || node.info.kind != "for_each" && uses().any(|wire| !wire.writes);
            uses().any(|wire| wire.writes && (!wire.port.is_empty() || is_made_from_list()))
        })
    }

    /// The `loop_until_success` whose rounds are those of one turn, if that is the nearest loop around the leaf `id`.
    pub fn loop_of_turn(&self, id: u32) -> Option<u32> {
        const LOOPS: [&str; 5] =
            ["loop_until_success", "repeat", "repeat_forever", "while", "for_each"];
        let is_loop = |node: &DescribedNode| {
            node.end > id && !node.info.is_function && LOOPS.contains(&node.info.kind)
        };
        let nearest = self.entries.get(..id as usize)?.iter().rposition(is_loop)?;
        let nodes = self.entries.get(nearest..self.entries[nearest].end as usize)?;
        let is_one_turn = nodes.iter().all(|node| node.info.kind != "begin_turn");
        (nodes.first()?.info.kind == "loop_until_success" && is_one_turn).then_some(nearest as u32)
    }

    /// The list of the node `outer`, if that is a `for_each` that holds the node `id`.
    fn list_of(&self, outer: u32, id: u32) -> Option<&'static Wire> {
        let NodeInfo { kind, is_function, wires, .. } =
            self.get(outer).filter(|it| it.end > id)?.info;
        wires.first().filter(|_| kind == "for_each" && !is_function)
    }

    /// The nodes below the outermost node that can make another attempt at the node `id`.
    pub fn attempted_with(&self, id: u32) -> Option<&[DescribedNode]> {
        let is_attempter = |node: &DescribedNode| {
            node.end > id && !node.info.is_function && ATTEMPTERS.contains(&node.info.kind)
        };
        let outermost = self.entries.get(..id as usize)?.iter().position(is_attempter)?;
        self.entries.get(outermost..self.entries[outermost].end as usize)
    }

    /// Whether the key of a `wire` of the node `id` is called `name`, in the node's tree or in one that calls that.
    pub(super) fn names_key(&self, id: u32, wire: &Wire, name: &str) -> bool {
        let mut calls = self.scopes(id).skip(1).filter(|node| node.info.is_function);
        let mut names = std::iter::successors(Some(root_of(wire)), |port| {
            calls.next()?.info.wires.iter().find(|wire| wire.port == *port).map(root_of)
        });
        !name.is_empty() && names.any(|it| it == name)
    }
}

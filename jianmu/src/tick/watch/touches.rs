//! Which keys the nodes may have changed, so that a commit can pass over the others.

use crate::core::description::{DescribedNode, Description};

/// How far a node has got since the state was last encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Advance {
    #[default]
    Still,
    Ticked,
    Ended,
}

pub(crate) struct Touches {
    nodes: Vec<Advance>,
    /// Whether something has changed keys that it does not name, as the host does.
    has_unnamed: bool,
}

impl Touches {
    /// Nothing is known of the time before.
    pub(super) fn new(nodes: usize) -> Self {
        Self { nodes: vec![Advance::Still; nodes], has_unnamed: true }
    }

    pub(super) fn note(&mut self, node: u32, advance: Advance) {
        let noted = &mut self.nodes[node as usize];
        *noted = advance.max(*noted);
    }

    pub fn note_unnamed(&mut self) {
        self.has_unnamed = true;
    }

    pub fn clear(&mut self) {
        self.nodes.fill(Advance::Still);
        self.has_unnamed = false;
    }

    /// Whether only nodes whose keys are known can have changed the state.
    pub fn are_known(&self, tree: &Description) -> bool {
        !self.has_unnamed && self.advanced(tree).all(|(.., node)| node.info.names_its_keys)
    }

    pub fn include(&self, key: &str, tree: &Description) -> bool {
        self.advanced(tree).any(|(id, advance, node)| {
            // A function may change what it only reads, through a `Mutex` that serde does not show. That must be
            // stored once it will not run again: when it has ended, or when a node inside it may have.
            let has_children = node.end > id + 1;
            let reads_count = node.info.is_function && (advance == Advance::Ended || has_children);
            let mut wires = node.info.wires.iter().filter(|wire| wire.writes || reads_count);
            wires.any(|wire| wire.key.split('.').next() == Some(key))
        })
    }

    fn advanced<'a>(
        &self,
        tree: &'a Description,
    ) -> impl Iterator<Item = (u32, Advance, &'a DescribedNode)> {
        let advanced = (0..).zip(&self.nodes).filter(|(_, advance)| **advance != Advance::Still);
        advanced.filter_map(|(id, advance)| Some((id, *advance, tree.get(id)?)))
    }
}

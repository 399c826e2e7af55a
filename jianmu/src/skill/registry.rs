//! The code that the host lets skills use.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::definition::name_key;
use super::program::Program;
use super::state_keys::StateKeys;
use super::tree::given;
use super::tree::leaf::Registered;
use crate::core::state::State;
use crate::tick::node::Node;
use crate::tool::ToolSet;

/// Nodes, subtrees and tools that a `tree.yaml` can call. Make one with [`nodes!`](crate::nodes!), and give
/// it to [`Registry::nodes`].
#[derive(Clone)]
pub struct NodeSet(Vec<Registered>);

/// The value of `nodes!`.
pub fn node_set<const N: usize>(nodes: [Registered; N]) -> NodeSet {
    NodeSet(nodes.into())
}

/// The nodes, tools and trees that skills may use. Give it to
/// [`CatalogBuilder::registry`](super::CatalogBuilder::registry).
///
/// Every skill of that catalog can call all of it, so register only what you would trust any of them
/// with. A name that is registered again replaces the earlier one.
///
/// ```
/// use jianmu::prelude::*;
/// use jianmu::skill::Registry;
///
/// #[node]
/// fn count_words(text: &str) -> usize { text.split_whitespace().count() }
///
/// let registry = Registry::new().nodes(nodes![count_words]);
/// ```
#[derive(Clone)]
pub struct Registry {
    pub(super) nodes: BTreeMap<String, Registered>,
    pub(super) tools: ToolSet,
    trees: HashMap<String, (Program, StateKeys)>,
}

impl Default for Registry {
    fn default() -> Self {
        let empty = Self { nodes: BTreeMap::new(), tools: ToolSet::new(), trees: HashMap::new() };
        empty.nodes(given::built_in())
    }
}

/// The form in which a skill's name is compared with a function's. Skills have hyphens where functions have
/// underscores.
fn tree_key(name: &str) -> String {
    name_key(name).replace('-', "_")
}

impl Registry {
    /// Makes a registry that has only the built-in nodes `ask` and `log`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets a `tree.yaml` call these nodes. A node that has the name of a tree skill is that skill's tree,
    /// and its ports are the skill's inputs.
    #[must_use]
    pub fn nodes(mut self, nodes: NodeSet) -> Self {
        self.nodes.extend(nodes.0.into_iter().map(|node| (node.name.clone(), node)));
        self
    }

    /// Lets a `tree.yaml` call these tools, each of which gives text. A skill may also name them under
    /// `tools_entry`.
    #[must_use]
    pub fn tools(mut self, tools: ToolSet) -> Self {
        self.tools = tools.clone().and(self.tools);
        self.nodes(NodeSet(tools.iter().cloned().map(given::tool).collect()))
    }

    /// Registers the tree of the skill `name`, which `make` builds for each run. The tree starts with its
    /// default state, and each input of the skill is written to the key of the same name. Each output is read
    /// from the key of its name.
    #[must_use]
    pub fn tree<S, N>(mut self, name: &str, make: impl Fn() -> N + Send + Sync + 'static) -> Self
    where
        S: State + Default + Serialize + DeserializeOwned,
        N: Node<S>,
    {
        self.trees
            .insert(tree_key(name), (Program::new(move || make().boxed()), StateKeys::of::<S>()));
        self
    }

    pub(super) fn compiled_tree(&self, skill: &str) -> Option<&(Program, StateKeys)> {
        self.trees.get(&tree_key(skill))
    }

    /// The registered node that has the name of `skill`. Built-in nodes and tools do not count.
    pub(super) fn subtree(&self, skill: &str) -> Option<&Registered> {
        let wanted = tree_key(skill);
        let is_own = |name: &str| !given::NAMES.contains(&name) && self.tools.get(name).is_none();
        self.nodes.values().find(|node| tree_key(&node.name) == wanted && is_own(&node.name))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("nodes", &self.nodes.keys())
            .field("trees", &self.trees.keys())
            .finish()
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|node| &node.name)).finish()
    }
}

//! A tree as the rules see it. Nodes and uses are numbered depth first, so a branch is a range.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Composite {
    Sequence,
    Selector,
    ReactiveSequence,
    ReactiveSelector,
    Parallel,
    ParallelAny,
    Race,
}

impl Composite {
    pub const ALL: [(&str, Self); 7] = [
        ("sequence", Self::Sequence),
        ("selector", Self::Selector),
        ("reactive_sequence", Self::ReactiveSequence),
        ("reactive_selector", Self::ReactiveSelector),
        ("parallel", Self::Parallel),
        ("parallel_any", Self::ParallelAny),
        ("race", Self::Race),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(_, composite)| *composite == self).map_or("", |(name, _)| name)
    }

    /// For those that run one child at a time: whether a child's success leads to the next.
    pub fn goes_on_success(self) -> Option<bool> {
        match self {
            Self::Sequence | Self::ReactiveSequence => Some(true),
            Self::Selector | Self::ReactiveSelector => Some(false),
            Self::Parallel | Self::ParallelAny | Self::Race => None,
        }
    }

    pub fn is_reactive(self) -> bool {
        matches!(self, Self::ReactiveSequence | Self::ReactiveSelector)
    }
}

/// How a node touches a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// It needs the key, unless its port is optional.
    Read,
    /// It only looks whether, or with what, the key is set.
    Look,
    /// `&mut`.
    Hold,
    /// `->`.
    Store,
}

impl Mode {
    pub fn writes(self) -> bool {
        matches!(self, Self::Hold | Self::Store)
    }

    /// Whether one node cannot use a key in both ways.
    pub fn excludes(self, other: Self) -> bool {
        let modes = [self, other];
        modes == [Self::Store; 2] || (modes.contains(&Self::Hold) && !modes.contains(&Self::Store))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decorator {
    Invert,
    ForceSuccess,
    ForceFailure,
    Retry,
    Repeat,
    Forever,
    UntilSuccess,
    TimeLimit,
}

impl Decorator {
    pub fn loops(self) -> bool {
        matches!(self, Self::Retry | Self::Repeat | Self::Forever | Self::UntilSuccess)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Composite(Composite),
    /// It has exactly one child.
    Decorator(Decorator),
    /// Unless it is exhaustive, it can fail without entering an arm.
    Match {
        exhaustive: bool,
    },
    Has,
    Call,
    ForEach,
    /// A leaf that calls no node.
    Opaque,
}

pub struct Node {
    pub form: Form,
    /// What a message calls it.
    pub name: String,
    /// The name of the node that it calls, if it calls one.
    pub callee: Option<String>,
    pub shared: Vec<usize>,
    /// It has been reported, and is left out.
    pub refused: bool,
    /// It is an arm that its `match` enters only if the key is set.
    pub proves_key: bool,
    pub children: Vec<usize>,
    /// Its own uses: reads, then stores.
    pub uses: Range<usize>,
    /// Where the numbers of its branch's nodes and uses end.
    ends: (usize, usize),
}

/// One node's use of one key.
pub struct Use {
    pub node: usize,
    /// The numbers of the key's prefixes, shortest first, then its own.
    pub path: Vec<usize>,
    pub mode: Mode,
    pub port: Option<Port>,
}

pub struct Port {
    pub name: String,
    /// For a `&mut` port, what tells its function from others of the same name.
    pub owner: String,
    /// False if it is known not to make its key absent.
    pub may_clear: bool,
}

impl Use {
    pub fn root(&self) -> usize {
        self.path[0]
    }

    pub fn key(&self) -> usize {
        self.path[self.path.len() - 1]
    }

    /// Whether `other`'s key is this one's, or lies inside it.
    pub fn contains(&self, other: &Self) -> bool {
        other.path.get(self.path.len() - 1) == Some(&self.key())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

pub struct Outline {
    pub nodes: Vec<Node>,
    pub uses: Vec<Use>,
    /// Each key and prefix, with dots.
    pub keys: Vec<String>,
    numbers: HashMap<String, usize>,
    steps: Cell<usize>,
}

impl Outline {
    /// The rules give up after `steps` steps of the work that can grow faster than the tree.
    pub fn new(steps: usize) -> Self {
        let (numbers, steps) = (HashMap::new(), Cell::new(steps));
        Self { nodes: Vec::new(), uses: Vec::new(), keys: Vec::new(), numbers, steps }
    }

    pub fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get().saturating_sub(steps));
    }

    /// Whether the rules have given up, so that what they found means nothing.
    pub fn is_spent(&self) -> bool {
        self.steps.get() == 0
    }

    /// The number of a key that is written with dots.
    pub fn number(&mut self, key: &str) -> usize {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.numbers.insert(key.to_owned(), self.keys.len());
            self.keys.push(key.to_owned());
            self.keys.len() - 1
        })
    }

    /// Begins a node. Its uses are added next, then its children, and then it is closed.
    pub fn open(&mut self, form: Form, name: String, callee: Option<String>) -> usize {
        self.nodes.push(Node {
            form,
            name,
            callee,
            shared: Vec::new(),
            refused: false,
            proves_key: false,
            children: Vec::new(),
            uses: self.uses.len()..self.uses.len(),
            ends: (0, 0),
        });
        self.nodes.len() - 1
    }

    pub fn add_use(&mut self, node: usize, key: &str, mode: Mode, port: Option<Port>) {
        let ends = key.match_indices('.').map(|(dot, _)| dot).chain([key.len()]);
        let path = ends.map(|end| self.number(&key[..end])).collect();
        self.uses.push(Use { node, path, mode, port });
        self.nodes[node].uses.end = self.uses.len();
    }

    pub fn close(&mut self, node: usize, children: Vec<usize>) {
        self.nodes[node].ends = (self.nodes.len(), self.uses.len());
        self.nodes[node].children = children;
    }

    /// `node` and all below it.
    pub fn branch(&self, node: usize) -> Range<usize> {
        node..self.nodes[node].ends.0
    }

    /// The uses of `node` and of all below it.
    pub fn uses_in(&self, node: usize) -> Range<usize> {
        self.nodes[node].uses.start..self.nodes[node].ends.1
    }

    /// The nodes whose success is, in the same tick, that of `node`. They are in order.
    pub fn last_nodes(&self, node: usize) -> Vec<usize> {
        let Node { form, children, .. } = &self.nodes[node];
        let children = match form {
            Form::Composite(Composite::Sequence | Composite::ReactiveSequence) => {
                &children[children.len().saturating_sub(1)..]
            }
            Form::Composite(Composite::Parallel) if children.len() > 1 => &[],
            Form::Decorator(
                Decorator::Invert
                | Decorator::ForceFailure
                | Decorator::Repeat
                | Decorator::Forever,
            ) => &[],
            _ => &children[..],
        };
        [node]
            .into_iter()
            .chain(children.iter().flat_map(|child| self.last_nodes(*child)))
            .collect()
    }
}

//! A tree as it is written, which is what the rules are given.

use crate::meta::{Meta, PortMeta};

/// One `tree!` or `tree.yaml`.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// Its nodes, depth first. There is at least one.
    pub nodes: &'a [Node<'a>],
    /// The uses of those nodes, in the same order.
    pub uses: &'a [Use],
    /// Each key and each prefix of one. A key comes after the one that it lies in.
    pub keys: &'a [Key<'a>],
    /// The ports that its uses name.
    pub ports: &'a [PortMeta<'a>],
    /// How large it is with its subtrees in place.
    pub size: Size,
    /// Where its caller's child goes, if it is a subtree that takes one.
    pub(crate) opening: Option<Opening>,
}

/// The place of a [`Form::Child`], with the subtrees in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opening {
    /// How many nodes and uses come before the child.
    pub nodes: usize,
    pub uses: usize,
    /// The child's depth.
    pub depth: usize,
}

impl Opening {
    const fn of(nodes: &[Node<'_>], mut index: usize) -> Self {
        let mut depth = nodes[index].depth;
        let mut found = Self { nodes: 1, uses: nodes[index].uses, depth: depth + 1 };
        while index > 0 {
            index -= 1;
            let node = &nodes[index];
            found.nodes += 1;
            found.uses += node.uses;
            let is_around = node.depth < depth;
            if is_around {
                depth = node.depth;
            }
            match node.form.body() {
                Some(Shape { opening: Some(inner), .. }) if is_around => {
                    found.nodes += inner.nodes;
                    found.uses += inner.uses;
                    found.depth += inner.depth;
                }
                Some(body) => {
                    found.nodes += body.size.nodes;
                    found.uses += body.size.uses;
                }
                None => {}
            }
        }
        found
    }
}

/// How much room the rules need for a tree.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Size {
    pub nodes: usize,
    pub uses: usize,
    pub keys: usize,
}

impl<'a> Shape<'a> {
    /// Puts a shape together, and measures it.
    pub const fn new(
        nodes: &'a [Node<'a>],
        uses: &'a [Use],
        keys: &'a [Key<'a>],
        ports: &'a [PortMeta<'a>],
    ) -> Self {
        let mut size = Size { nodes: nodes.len(), uses: uses.len(), keys: keys.len() };
        let (mut rest, mut opening) = (nodes, None);
        while let [node, later @ ..] = rest {
            match node.form {
                Form::Call { meta: Meta { body: Some(body), .. }, .. } => {
                    size.nodes += body.size.nodes;
                    size.uses += body.size.uses;
                    size.keys += body.size.keys;
                }
                Form::Child => opening = Some(Opening::of(nodes, nodes.len() - rest.len())),
                _ => {}
            }
            rest = later;
        }
        Self { nodes, uses, keys, ports, size, opening }
    }
}

/// One node of a [`Shape`].
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    /// What kind of node it is.
    pub form: Form<'a>,
    /// What a message calls it.
    pub name: &'a str,
    /// How many nodes are around it.
    pub depth: usize,
    /// How many of the shape's uses are its own. Its stores come last.
    pub uses: usize,
    /// Whether it is an arm that its `match` enters only if the key is set.
    pub proves_key: bool,
}

/// The kinds of node.
#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    /// It has any number of children.
    Composite(Composite),
    /// It has one child.
    Decorator(Decorator),
    /// Its children are its arms.
    Match {
        /// If not, it can fail without entering an arm.
        is_exhaustive: bool,
    },
    /// Its one child is its body.
    ForEach {
        /// Whether it goes on after an item has failed.
        forgives: bool,
        /// Whether more than one item may run at once.
        is_concurrent: bool,
    },
    /// A call of a node or a subtree. If the subtree takes a child, that is the child of this node.
    Call {
        /// What is called.
        meta: &'a Meta<'a>,
        /// Whether the call has no `->`, so that a `bool` or a `Status` decides how it ends.
        has_verdict: bool,
    },
    /// `has` or `check`.
    Condition,
    /// The place in a subtree for its caller's child.
    Child,
    /// A node of which nothing is known.
    Splice,
    /// It stands in for something that has been reported.
    Refused,
}

/// The nodes that have any number of children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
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
    /// Each, with its name.
    pub const ALL: [(&str, Self); 7] = [
        ("sequence", Self::Sequence),
        ("selector", Self::Selector),
        ("reactive_sequence", Self::ReactiveSequence),
        ("reactive_selector", Self::ReactiveSelector),
        ("parallel", Self::Parallel),
        ("parallel_any", Self::ParallelAny),
        ("race", Self::Race),
    ];

    /// Its name in a tree.
    pub const fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// For those that run one child at a time: whether a child's success leads to the next.
    pub const fn goes_on_success(self) -> Option<bool> {
        match self {
            Self::Sequence | Self::ReactiveSequence => Some(true),
            Self::Selector | Self::ReactiveSelector => Some(false),
            Self::Parallel | Self::ParallelAny | Self::Race => None,
        }
    }

    /// Whether every tick starts at its first child.
    pub const fn is_reactive(self) -> bool {
        matches!(self, Self::ReactiveSequence | Self::ReactiveSelector)
    }
}

/// The nodes that have one child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Decorator {
    Invert,
    ForceSuccess,
    ForceFailure,
    Retry(Count),
    Repeat(Count),
    Forever,
    UntilSuccess {
        count: Count,
        can_abort: bool,
    },
    TimeLimit,
    /// Its own uses are those of its condition.
    While,
    Shield,
    /// The whole of a saga, and one of its undos. See [`saga::layout`](crate::saga::layout).
    Saga,
    Undo,
    /// It only passes its child's result on.
    Plain,
}

impl Decorator {
    /// For a loop: whether it goes round when its child succeeds.
    pub const fn goes_round_on_success(self) -> Option<bool> {
        match self {
            Self::Repeat(_) | Self::Forever | Self::While => Some(true),
            Self::Retry(_) | Self::UntilSuccess { .. } => Some(false),
            _ => None,
        }
    }
}

/// What is known of a loop's number of rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Count {
    Zero,
    One,
    Several,
    Unknown,
}

impl Count {
    /// A count that is written as a number.
    pub const fn of(rounds: u64) -> Self {
        match rounds {
            0 => Self::Zero,
            1 => Self::One,
            _ => Self::Several,
        }
    }
}

impl<'a> Form<'a> {
    /// The tree of the subtree that it calls, if it calls one.
    pub(crate) const fn body(self) -> Option<&'a Shape<'a>> {
        if let Self::Call { meta, .. } = self { meta.body } else { None }
    }

    /// Whether the success of a child is, in the same tick, this node's.
    pub const fn succeeds_with_child(self, is_first: bool, is_last: bool) -> bool {
        match self {
            Self::Composite(Composite::Sequence | Composite::ReactiveSequence) => is_last,
            Self::Composite(Composite::Parallel) => is_first && is_last,
            Self::Decorator(
                Decorator::Invert
                | Decorator::ForceFailure
                | Decorator::Repeat(_)
                | Decorator::Forever
                | Decorator::While
                | Decorator::Undo
                // These go on after they have lost a race.
                | Decorator::Shield
                | Decorator::Saga,
            )
            | Self::ForEach { .. } => false,
            _ => true,
        }
    }
}

/// One node's use of one key.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    /// Its place among the shape's keys.
    pub key: usize,
    /// What the node does with the key.
    pub mode: Mode,
    /// Its place among the shape's ports, or `NONE`.
    pub port: usize,
}

/// How a node touches a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It needs the key, unless its port is optional.
    Read,
    /// `&mut`.
    Hold,
    /// `->`.
    Store,
    /// It looks at the key, whether that is set or not.
    Look,
    /// The same, but it needs the keys that this one lies in.
    Peek,
    /// It succeeds only if the key is set.
    TestIsSet,
    /// It fails only if the key is set.
    TestIsAbsent,
    /// It is a `match` with arms for `Some` and `None`.
    MatchOption,
    /// It may read any key, this one among them.
    Glance,
    /// `#[shared]`.
    Share,
    /// It is a sequence, and the key is its own: absent at each entry.
    Declare,
}

impl Mode {
    /// Whether the key can change.
    pub const fn writes(self) -> bool {
        matches!(self, Self::Hold | Self::Store)
    }

    /// Whether one node cannot use a key in both ways.
    pub fn excludes(self, other: Self) -> bool {
        let modes = [self, other];
        modes == [Self::Store; 2] || (modes.contains(&Self::Hold) && !modes.contains(&Self::Store))
    }
}

/// A key, or a prefix of one.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    /// The last part of its name.
    pub name: &'a str,
    /// The key that it lies in, or `NONE`.
    pub parent: usize,
    /// In a subtree, the position of the port that it is; otherwise `NONE`.
    pub port: usize,
    /// Whether it is written on entry.
    pub is_given: bool,
    /// Whether it is known to be an `Option`. The subtree's callers rely on this, since they cannot name it.
    pub is_option: bool,
    /// Whether it is a port that lends what is inside an `Option`, so that a write needs a value there.
    pub is_lent: bool,
}

//! Seeded random trees over the keys of `nodes.rs`.

pub type Key = &'static str;

/// `a`, `b`, `u` and every `x` are `Option`s. `t` is reset before every tick, and the host adds to `n`.
const KEY_SETS: [&[Key]; 9] = [
    &["a"],
    &["a", "b"],
    &["u", "u.x"],
    &["u", "u.x", "u.x"],
    &["p", "p.x"],
    &["p", "p.x", "p.x"],
    &["a", "n"],
    &["t", "t.x", "a"],
    &["a", "u", "u.x", "p", "p.x", "n"],
];

/// In a `saga`, every second child is the undo of the one before it. In a `catch`, the later children are arms.
const IN_TURN: [&str; 7] =
    ["sequence", "sequence", "sequence", "selector", "saga", "saga", "catch"];
/// The composites that take `#[shared]`.
pub const OVERLAPPING: [&str; 7] = [
    "reactive_sequence",
    "reactive_sequence",
    "reactive_selector",
    "reactive_selector",
    "parallel",
    "parallel_any",
    "race",
];
/// Those that end in `()` are subtrees that take a child.
const DECORATORS: [&str; 18] = [
    "invert",
    "force_success",
    "force_success",
    "force_failure",
    "retry(2)",
    "repeat(2)",
    "repeat(rounds())",
    "repeat_forever",
    "loop_until_success(2)",
    "loop_until_success(3, abort = |_| toss())",
    "timeout(SECOND * 3 / 2)",
    "while toss()",
    "if toss()",
    "shield",
    "shield",
    "twice()",
    "or_else()",
    "watched()",
];

pub fn is_option(key: Key) -> bool {
    !matches!(key, "p" | "n" | "t")
}

pub fn root(key: Key) -> Key {
    &key[..1]
}

/// A linear congruential generator, so that a seed means the same everywhere.
#[derive(Default)]
pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// What a leaf does with its key. Each may also fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Act {
    Nothing,
    /// `-> key`
    Make,
    /// A required port.
    Read,
    /// An optional port.
    Peek,
    /// `&mut T`
    Add,
    /// `&mut Option<T>`, through which it may clear or replace the key.
    Take,
    /// A required port, and `-> key`.
    Bump,
}

#[derive(Clone, Copy)]
pub struct Leaf {
    pub act: Act,
    pub key: Key,
    pub is_async: bool,
    /// Its port takes an expression over the key. A sync leaf that stores is then an assignment.
    pub is_computed: bool,
}

/// How a choice on an `Option` key is written.
#[derive(Clone, Copy)]
pub enum Spelling {
    Match,
    IfNone,
    IfSome,
    IfLet,
}

pub enum Spec {
    Leaf(Leaf),
    /// With `true`, it is a `check` of `is_some()`.
    Has(Key, bool),
    /// Its first arm is for `None`, and its second for the rest.
    Match(Key, Spelling, Vec<Spec>),
    /// Its body runs while the key is absent, or with `true` while it is set.
    While(Key, bool, Vec<Spec>),
    /// A `let` that copies the key, and is read after the child.
    Let(Key, Vec<Spec>),
    /// Its body and its limit.
    ForEach(Vec<Spec>, u32),
    Form {
        head: &'static str,
        is_shared: bool,
        children: Vec<Spec>,
    },
}

impl Spec {
    pub fn random(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        // With few keys, reads and writes meet often.
        let (keys, size, is_shared) = (dice.pick(&KEY_SETS), 2 + dice.below(6), !dice.one_in(4));
        let tree = Self::grow(&mut dice, keys, size, is_shared);
        if dice.one_in(3) {
            return tree;
        }
        // With its keys known at the start, a tree tests the rules by which facts are lost.
        let mut tested = Vec::from_iter(keys.iter().copied().filter(|key| is_option(key)));
        tested.dedup();
        Self::form("sequence", tested.into_iter().map(|key| Self::Has(key, false)).chain([tree]))
    }

    fn form(head: &'static str, children: impl IntoIterator<Item = Self>) -> Self {
        Self::Form { head, is_shared: false, children: children.into_iter().collect() }
    }

    /// A tree with about `size` leaves.
    fn grow(dice: &mut Dice, keys: &[Key], size: usize, is_shared: bool) -> Self {
        let key = dice.pick(keys);
        let way_out =
            Self::Leaf(Leaf { act: Act::Nothing, key, is_async: false, is_computed: false });
        if dice.one_in(16) {
            let child = Self::grow(dice, keys, size, is_shared);
            let body = vec![Self::form("sequence", [child, way_out])];
            return match dice.below(3) {
                0 if is_option(key) => Self::While(key, dice.one_in(2), body),
                1 => Self::ForEach(body, dice.pick(&[1, 1, 2])),
                _ => Self::Let(key, body),
            };
        }
        if dice.one_in(5) {
            let (head, child) = (dice.pick(&DECORATORS), Self::grow(dice, keys, size, is_shared));
            let child = if head == "repeat_forever" {
                Self::form("sequence", [child, way_out])
            } else {
                child
            };
            return Self::form(head, [child]);
        }
        if size > 1 && is_option(key) && dice.one_in(6) {
            let arms =
                [size / 2, size - size / 2].map(|size| Self::grow(dice, keys, size, is_shared));
            let spelling =
                dice.pick(&[Spelling::Match, Spelling::IfNone, Spelling::IfSome, Spelling::IfLet]);
            return Self::Match(key, spelling, arms.into());
        }
        if size > 1 {
            let overlaps = dice.one_in(2);
            let head = dice.pick(if overlaps { &OVERLAPPING[..] } else { &IN_TURN[..] });
            let (mut children, mut left) = (Vec::new(), size);
            while left > 0 {
                let share = 1 + dice.below(left.min(size - 1));
                children.push(Self::grow(dice, keys, share, is_shared));
                left -= share;
            }
            return Self::Form { head, is_shared: overlaps && is_shared, children };
        }
        if is_option(key) && dice.one_in(5) {
            return Self::Has(key, key != "u.x" && dice.one_in(3));
        }
        use Act::{Add, Bump, Make, Nothing, Peek, Read, Take};
        let act = match dice
            .pick(&[Nothing, Make, Make, Make, Read, Read, Read, Peek, Add, Take, Bump])
        {
            Make if key == "n" => Add,
            Take if !is_option(key) => Add,
            act => act,
        };
        let is_computed = matches!(act, Make | Read | Bump) && dice.one_in(3);
        let leaf = Self::Leaf(Leaf { act, key, is_async: dice.below(5) < 2, is_computed });
        if !matches!(act, Make | Bump) && dice.one_in(8) {
            return Self::ForEach(vec![leaf], dice.pick(&[1, 1, 2]));
        }
        leaf
    }

    pub fn children(&self) -> &[Self] {
        match self {
            Self::Form { children, .. }
            | Self::Match(_, _, children)
            | Self::While(_, _, children)
            | Self::Let(_, children)
            | Self::ForEach(children, _) => children,
            _ => &[],
        }
    }

    pub fn walk(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children().iter().flat_map(Self::walk)).collect()
    }

    /// Each key that it uses, and how.
    pub fn uses(&self) -> Vec<(Key, Act)> {
        let used = |node: &Self| match *node {
            Self::Leaf(Leaf { act: Act::Nothing, .. }) | Self::Form { .. } => None,
            Self::Leaf(Leaf { act, key, .. }) => Some((key, act)),
            Self::Has(key, _) | Self::Match(key, ..) | Self::While(key, ..) => {
                Some((key, Act::Peek))
            }
            Self::Let(key, _) => Some((key, Act::Read)),
            Self::ForEach(..) => Some(("list", Act::Read)),
        };
        self.walk().into_iter().filter_map(used).collect()
    }

    /// Whether the state can make a guard wait on every tick, which no check could rule out.
    pub fn has_guard_on_state(&self) -> bool {
        let guards = self.walk().into_iter().flat_map(|node| match node {
            Self::Form { head, children, .. } if head.starts_with("reactive") => {
                &children[..children.len() - 1]
            }
            _ => &[],
        });
        guards.flat_map(Self::walk).any(|node| {
            matches!(
                node,
                Self::Has(..)
                    | Self::Match(..)
                    | Self::While(..)
                    | Self::Form { head: "repeat(rounds())", .. }
            )
        })
    }
}

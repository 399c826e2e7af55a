//! Seeded random trees as data, and random edits of them.

use super::world::KEYS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf {
    Charge,
    Transfer,
    Refund,
    Count,
    Consult,
    Flaky,
    Decline,
    Wait,
    Write(usize),
    Read(usize),
    ForEach {
        is_reworked: bool,
    },
    /// A `for_each` whose body is a tree.
    Items {
        is_reworked: bool,
    },
    React,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Leaf(Leaf, u32),
    Sequence,
    Selector,
    Parallel,
    /// The first child is the arm that is chosen.
    Match {
        is_swapped: bool,
    },
    Guarded,
    Retry,
    Repeat,
    Timeout,
    ForceSuccess,
    If,
    While,
    Catch,
    /// Each step that is one `Leaf::Charge`, in any wrappers, has an undo.
    Saga,
    Shield,
    /// A subtree that takes a child.
    Child,
}

const WRAPPERS: [Form; 9] = [
    Form::Shield,
    Form::Child,
    Form::Sequence,
    Form::Parallel,
    Form::Guarded,
    Form::Retry,
    Form::Repeat,
    Form::Timeout,
    Form::ForceSuccess,
];

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub form: Form,
    pub children: Vec<Tree>,
}

/// What an edit has done, and to which leaves.
#[derive(Debug)]
pub enum Edit {
    Add,
    Remove(Vec<u32>),
    Move(Vec<u32>),
    Wrap(Form),
    Unwrap(Form),
    Rework,
}

pub struct Grower {
    random: u64,
    leaves: u32,
    agents: u32,
}

impl Grower {
    pub fn new(seed: u64) -> Self {
        Self { random: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15), leaves: 0, agents: 0 }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) as usize % bound
    }

    fn leaf(&mut self, leaf: Leaf) -> Tree {
        self.leaves += 1;
        Tree { form: Form::Leaf(leaf, self.leaves), children: Vec::new() }
    }

    fn any_leaf(&mut self) -> Tree {
        let key = self.below(KEYS.len());
        let leaf = match self.below(17) {
            0..=2 => Leaf::Charge,
            3 => Leaf::Transfer,
            4 | 5 => Leaf::Refund,
            6 | 7 => Leaf::Count,
            8 => Leaf::Wait,
            9..=11 => Leaf::Write(key),
            12 => Leaf::Read(key),
            13 => Leaf::ForEach { is_reworked: false },
            14 if std::mem::replace(&mut self.agents, 1) == 0 => Leaf::React,
            15 => Leaf::Items { is_reworked: false },
            _ => Leaf::Consult,
        };
        self.leaf(leaf)
    }

    fn tree(&mut self, depth: u32) -> Tree {
        if depth == 0 || self.below(4) == 0 {
            return self.any_leaf();
        }
        let (choice, width) = (self.below(18), 2 + self.below(2));
        let mut some = |count: usize| Vec::from_iter((0..count).map(|_| self.tree(depth - 1)));
        let (form, mut children) = match choice {
            0..=3 => (Form::Sequence, some(width)),
            4 => (Form::Selector, some(2)),
            5 | 6 => (Form::Parallel, some(2)),
            7 => (Form::Match { is_swapped: false }, some(2)),
            8 => (Form::Retry, some(1)),
            9 => (Form::Repeat, some(1)),
            10 => (Form::Guarded, some(1)),
            11 => (Form::If, some(2)),
            12 => (Form::While, some(1)),
            13 | 14 => (Form::Catch, some(2)),
            15 => (Form::Shield, some(1)),
            16 => (Form::Child, some(1)),
            _ => (Form::Timeout, some(1)),
        };
        if let Form::Retry | Form::Selector | Form::Catch = form {
            let failing = self.leaf(if form == Form::Retry { Leaf::Flaky } else { Leaf::Decline });
            let steps = vec![self.leaf(Leaf::Charge), children[0].clone(), failing];
            children[0] = match self.below(2) {
                0 => Tree { form: Form::Saga, children: steps },
                _ => Tree { form: Form::Sequence, children: steps[1..].to_vec() },
            };
        }
        Tree { form, children }
    }

    /// A tree and an edit of it, of which neither reads a key before it is written.
    pub fn pair(&mut self) -> (Tree, Tree, Edit) {
        let old = loop {
            (self.leaves, self.agents) = (0, 0);
            let tree = Tree {
                form: Form::Sequence,
                children: vec![self.tree(3), self.tree(2), self.tree(1)],
            };
            if tree.is_sound() {
                break tree;
            }
        };
        loop {
            let mut new = old.clone();
            if let Some(edit) = self.edit(&mut new).filter(|_| new != old && new.is_sound()) {
                return (old, new, edit);
            }
        }
    }

    fn pick<'t>(&mut self, tree: &'t mut Tree) -> &'t mut Tree {
        let index = self.below(tree.size());
        tree.nth(index)
    }

    fn insert(&mut self, tree: &mut Tree, branch: Tree) -> Option<()> {
        let parent = Some(self.pick(tree)).filter(|it| it.takes_any_children())?;
        parent.children.insert(self.below(parent.children.len() + 1), branch);
        Some(())
    }

    fn take(&mut self, tree: &mut Tree) -> Option<Tree> {
        let parent =
            Some(self.pick(tree)).filter(|it| it.takes_any_children() && it.children.len() > 1)?;
        Some(parent.children.remove(self.below(parent.children.len())))
    }

    fn edit(&mut self, tree: &mut Tree) -> Option<Edit> {
        match self.below(15) {
            0..=2 => {
                let branch = self.tree(1);
                self.insert(tree, branch).map(|()| Edit::Add)
            }
            3..=6 => {
                let key = self.below(KEYS.len());
                let (write, read) = (self.leaf(Leaf::Write(key)), self.leaf(Leaf::Read(key)));
                self.insert(tree, write)?;
                tree.children.push(read);
                Some(Edit::Add)
            }
            7 | 8 => self.take(tree).map(|gone| Edit::Remove(gone.leaves())),
            9..=11 => {
                let moved = self.take(tree)?;
                let leaves = moved.leaves();
                self.insert(tree, moved).map(|()| Edit::Move(leaves))
            }
            12 if self.below(3) == 0 => {
                let (form, inner) = (WRAPPERS[self.below(WRAPPERS.len())], self.pick(tree));
                *inner = Tree { form, children: vec![inner.clone()] };
                Some(Edit::Wrap(form))
            }
            13 => {
                let outer = Some(self.pick(tree)).filter(|it| it.children.len() == 1)?;
                let form = outer.form;
                *outer = outer.children.remove(0);
                Some(Edit::Unwrap(form))
            }
            _ => match &mut self.pick(tree).form {
                Form::Match { is_swapped: it }
                | Form::Leaf(
                    Leaf::ForEach { is_reworked: it } | Leaf::Items { is_reworked: it },
                    _,
                ) => {
                    *it = true;
                    Some(Edit::Rework)
                }
                _ => None,
            },
        }
    }
}

impl Tree {
    fn size(&self) -> usize {
        1 + self.children.iter().map(Self::size).sum::<usize>()
    }

    /// Depth first.
    fn nth(&mut self, mut index: usize) -> &mut Self {
        if index == 0 {
            return self;
        }
        index -= 1;
        for child in &mut self.children {
            if index < child.size() {
                return child.nth(index);
            }
            index -= child.size();
        }
        panic!("there is no such node")
    }

    fn takes_any_children(&self) -> bool {
        matches!(self.form, Form::Sequence | Form::Selector | Form::Parallel | Form::Saga)
    }

    /// The numbers of its leaves, in the order in which they are built.
    pub fn leaves(&self) -> Vec<u32> {
        match self.form {
            Form::Leaf(_, number) => vec![number],
            Form::Match { is_swapped: true } => {
                self.children.iter().rev().flat_map(Self::leaves).collect()
            }
            _ => self.children.iter().flat_map(Self::leaves).collect(),
        }
    }

    pub fn has(&self, is_wanted: &impl Fn(Form) -> bool) -> bool {
        is_wanted(self.form) || self.children.iter().any(|child| child.has(is_wanted))
    }

    /// Whether `leaf` is in one `parallel` with any of `others`, so that its place does not say which comes first.
    pub fn runs_side_by_side(&self, leaf: u32, others: &[u32]) -> bool {
        let leaves = self.leaves();
        (self.form == Form::Parallel
            && leaves.contains(&leaf)
            && others.iter().any(|it| leaves.contains(it)))
            || self.children.iter().any(|child| child.runs_side_by_side(leaf, others))
    }

    /// Whether any of `leaves` is inside a saga.
    pub fn has_in_saga(&self, leaves: &[u32]) -> bool {
        (self.form == Form::Saga && self.leaves().iter().any(|it| leaves.contains(it)))
            || self.children.iter().any(|child| child.has_in_saga(leaves))
    }

    /// The numbers of the charges that have undos.
    pub fn undoable(&self) -> Vec<u32> {
        let steps =
            self.children.iter().filter(|step| self.form == Form::Saga && step.undo().is_some());
        steps.flat_map(Self::leaves).chain(self.children.iter().flat_map(Self::undoable)).collect()
    }

    fn is_sound(&self) -> bool {
        self.written_after(0).is_some()
    }

    /// The keys that are certainly written when it succeeds, as bits; `None` if a read comes too early.
    fn written_after(&self, before: u8) -> Option<u8> {
        let mut each = self.children.iter().map(|child| child.written_after(before));
        match self.form {
            Form::Leaf(Leaf::Write(key), _) => Some(before | 1 << key),
            Form::Leaf(Leaf::Read(key), _) => (before & 1 << key != 0).then_some(before),
            Form::Sequence | Form::Saga => {
                self.children.iter().try_fold(before, |keys, child| child.written_after(keys))
            }
            Form::Selector | Form::Match { .. } | Form::If | Form::Catch => {
                each.try_fold(u8::MAX, |all, keys| Some(all & keys?))
            }
            Form::ForceSuccess | Form::While => each.next()?.map(|_| before),
            _ => each.try_fold(before, |all, keys| Some(all | keys?)),
        }
    }
}

impl std::fmt::Display for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Form::Leaf(leaf, number) = self.form {
            return write!(f, "{number}:{leaf:?} ");
        }
        write!(f, "{:?} {{ ", self.form)?;
        self.children.iter().try_for_each(|child| child.fmt(f))?;
        f.write_str("} ")
    }
}

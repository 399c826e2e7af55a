//! Finding each node of an old shape again in a new one.
//!
//! A leaf, a subtree or a `for_each` is known by its name. Nodes of one name are told apart by the arms and the
//! `#[id]`s around them, their keys and their constants, and at last by their order. A composite has no identity of
//! its own: it is found from a leaf inside it.

mod twins;

use std::collections::{BTreeMap, BTreeSet};

use super::shape::{Form, FullKey, Shape};
use crate::core::description::binding::Source;
use crate::core::digest::digest_value;
use crate::core::local_key::LocalKind;

/// What two nodes must share, beside their name.
#[derive(Clone, Copy)]
struct Likeness {
    surroundings: bool,
    keys: bool,
    constants: bool,
}

/// The strictest comes first. Surroundings go before wiring, so that a run stays in its arm.
const LIKENESSES: [Likeness; 6] = [
    Likeness { surroundings: true, keys: true, constants: true },
    Likeness { surroundings: true, keys: true, constants: false },
    Likeness { surroundings: true, keys: false, constants: false },
    Likeness { surroundings: false, keys: true, constants: true },
    Likeness { surroundings: false, keys: true, constants: false },
    Likeness { surroundings: false, keys: false, constants: false },
];

/// Some old nodes and some new ones, each in order.
#[derive(Default)]
struct Sides {
    old: Vec<usize>,
    new: Vec<usize>,
}

impl Sides {
    /// The first old one with the first new one, and so on, if there are as many of each.
    fn in_order(&self) -> Option<Vec<(usize, usize)>> {
        let pairs = self.old.iter().copied().zip(self.new.iter().copied());
        (self.old.len() == self.new.len()).then(|| pairs.collect())
    }

    fn is_single(&self) -> bool {
        self.old.len() == 1 && self.new.len() == 1
    }
}

pub(crate) struct Matching<'a> {
    pub old: &'a Shape,
    pub new: &'a Shape,
    new_of_old: Vec<Option<usize>>,
    old_of_new: Vec<Option<usize>>,
    /// The new nodes whose wiring differs from that of their old ones, so that the match is a guess.
    rewired: BTreeSet<usize>,
    /// The old nodes that could be any of several new ones, and those new ones.
    doubtful_old: BTreeSet<usize>,
    doubtful_new: BTreeSet<usize>,
    /// The nodes that have plainly moved into a subtree or out of one, and so are no namesake's new self.
    migrants: Sides,
    /// The leaves that have moved into another `for_each`, or out of one. Their progress cannot follow them.
    pub strays: Vec<(usize, usize)>,
}

/// Whether the node is known by its name.
pub(crate) fn is_named(shape: &Shape, id: usize) -> bool {
    matches!(shape.form(id), Form::Leaf | Form::Condition | Form::Subtree | Form::ForEach)
}

/// Whether `key` is the whole item of a `for_each` whose body is a tree.
fn is_item(shape: &Shape, key: &FullKey) -> bool {
    let mut locals = key.subtree.iter().flat_map(|owner| &shape.nodes[*owner].locals);
    locals.any(|(name, kind)| *kind == LocalKind::Item && *name == key.name)
}

/// The named nodes among `ids`, less those inside them.
fn outermost_named(shape: &Shape, ids: std::ops::Range<usize>) -> Vec<usize> {
    let (mut found, mut id) = (Vec::new(), ids.start);
    while id < ids.end {
        if is_named(shape, id) {
            found.push(id);
            id = shape.nodes[id].end;
        } else {
            id += 1;
        }
    }
    found
}

impl<'a> Matching<'a> {
    /// `known` are the pairs that a migration names.
    pub fn new(old: &'a Shape, new: &'a Shape, known: &[(usize, usize)]) -> Self {
        let mut matching = Self {
            old,
            new,
            new_of_old: vec![None; old.nodes.len()],
            old_of_new: vec![None; new.nodes.len()],
            rewired: BTreeSet::new(),
            doubtful_old: BTreeSet::new(),
            doubtful_new: BTreeSet::new(),
            migrants: Sides::default(),
            strays: Vec::new(),
        };
        matching.migrants = matching.find_migrants();
        known.iter().for_each(|(old, new)| matching.pair(*old, *new));
        let (old, new) = (outermost_named(old, old.branch(0)), outermost_named(new, new.branch(0)));
        matching.match_scope(&Sides { old, new });
        matching.match_across_subtrees();
        matching.match_changed_ids();
        matching.strays = matching.find_strays();
        matching
    }

    pub fn new_of(&self, old: usize) -> Option<usize> {
        self.new_of_old[old]
    }

    pub fn old_of(&self, new: usize) -> Option<usize> {
        self.old_of_new[new]
    }

    /// Whether the new node may as well be another call of its function.
    pub fn is_guess(&self, new: usize) -> bool {
        self.rewired.contains(&new) && !self.new.nodes[new].has_id()
    }

    pub fn is_doubtful(&self, old: usize) -> bool {
        self.new_of_old[old].is_none() && self.doubtful_old.contains(&old)
    }

    /// The old nodes that this new one could be, if it cannot be told which it is.
    pub fn candidates(&self, new: usize) -> impl Iterator<Item = usize> {
        let is_doubtful = self.old_of_new[new].is_none() && self.doubtful_new.contains(&new);
        self.doubtful_old.iter().copied().filter(move |old| {
            is_doubtful
                && self.is_doubtful(*old)
                && self.old.nodes[*old].name == self.new.nodes[new].name
        })
    }

    fn pair(&mut self, old: usize, new: usize) {
        if self.new_of_old[old].is_none() && self.old_of_new[new].is_none() {
            (self.new_of_old[old], self.old_of_new[new]) = (Some(new), Some(old));
        }
    }

    /// Matches the nodes of one tree or subtree, and then what is inside them.
    fn match_scope(&mut self, scope: &Sides) {
        for likeness in LIKENESSES {
            let is_exact = likeness.keys && likeness.constants;
            let staying = |nodes: &[usize], migrants: &[usize]| {
                nodes.iter().copied().filter(|id| is_exact || !migrants.contains(id)).collect()
            };
            let old = staying(&scope.old, &self.migrants.old);
            let free = Sides { old, new: staying(&scope.new, &self.migrants.new) };
            let groups = self.group(&free, |shape, id| self.signature(shape, id, likeness));
            let (single, twins): (Vec<_>, Vec<_>) = groups.into_iter().partition(Sides::is_single);
            let mut pairs = Vec::from_iter(single.iter().map(|it| (it.old[0], it.new[0])));
            pairs.iter().for_each(|(old, new)| self.pair(*old, *new));
            let anchors = self.anchors(scope);
            for group in &twins {
                pairs.extend(self.match_twins(group, &anchors));
            }
            if !is_exact {
                self.rewired.extend(pairs.iter().map(|(_, new)| *new));
            }
        }
        self.drop_crossed_guesses(scope);
        for &old in &scope.old {
            if let Some(new) = self.new_of_old[old] {
                self.match_inside(old, new);
            }
        }
    }

    fn match_inside(&mut self, old: usize, new: usize) {
        let inside = |shape: &Shape, id: usize| outermost_named(shape, id + 1..shape.nodes[id].end);
        let scope = Sides { old: inside(self.old, old), new: inside(self.new, new) };
        if !scope.old.is_empty() && !scope.new.is_empty() {
            self.match_scope(&scope);
        }
    }

    /// The unmatched nodes that have the same `signature` on both sides.
    fn group(&self, nodes: &Sides, signature: impl Fn(&Shape, usize) -> Vec<String>) -> Vec<Sides> {
        let mut groups = BTreeMap::<_, Sides>::new();
        for &old in nodes.old.iter().filter(|old| self.new_of_old[**old].is_none()) {
            groups.entry(signature(self.old, old)).or_default().old.push(old);
        }
        for &new in nodes.new.iter().filter(|new| self.old_of_new[**new].is_none()) {
            groups.entry(signature(self.new, new)).or_default().new.push(new);
        }
        groups.into_values().filter(|it| !it.old.is_empty() && !it.new.is_empty()).collect()
    }

    fn signature(&self, shape: &Shape, id: usize, likeness: Likeness) -> Vec<String> {
        let (node, is_v1) = (&shape.nodes[id], self.old.is_v1);
        let mut words = vec![node.name.to_string(), (shape.form(id) == Form::ForEach).to_string()];
        if likeness.surroundings {
            let around = shape.ancestors(id).take_while(|outer| !is_named(shape, *outer));
            for outer in [id].into_iter().chain(around) {
                let outer_node = &shape.nodes[outer];
                words.extend(
                    (outer != id && outer_node.has_id()).then(|| outer_node.name.to_string()),
                );
                words.extend(
                    (!is_v1 && !outer_node.arm.is_empty()).then(|| outer_node.arm.to_string()),
                );
            }
        }
        if likeness.keys && is_v1 {
            words.push(format!("{:?}", node.v1_wiring()));
        } else if likeness.keys {
            let counts =
                |source: &Source| likeness.constants || !matches!(source, Source::Constant(_));
            let bindings = node.bindings.iter().filter(|binding| counts(&binding.source));
            words.extend(bindings.map(ToString::to_string));
        }
        // A `for_each` is called after its body.
        if shape.form(id) == Form::ForEach && likeness.keys {
            words.extend(self.signature(shape, id + 1, likeness));
        }
        words
    }

    /// Nodes of one name that have changed both their wiring and their order could be each other.
    fn drop_crossed_guesses(&mut self, scope: &Sides) {
        let mut namesakes = BTreeMap::<_, Vec<_>>::new();
        for (old, new) in scope.old.iter().filter_map(|old| Some((*old, self.new_of(*old)?))) {
            let alone = Likeness { surroundings: true, keys: false, constants: false };
            namesakes.entry(self.signature(self.old, old, alone)).or_default().push((old, new));
        }
        for pairs in namesakes.into_values() {
            if !pairs.is_sorted_by_key(|(_, new)| *new)
                && pairs.iter().any(|(_, new)| self.is_guess(*new))
            {
                for (old, new) in pairs {
                    (self.new_of_old[old], self.old_of_new[new]) = (None, None);
                    self.doubtful_old.insert(old);
                    self.doubtful_new.insert(new);
                }
            }
        }
    }

    /// The unmatched nodes of both whole shapes, by their names and wiring.
    fn group_everywhere(&self) -> Vec<Sides> {
        let named = |shape: &Shape| shape.branch(0).filter(|id| is_named(shape, *id)).collect();
        let all = Sides { old: named(self.old), new: named(self.new) };
        self.group(&all, |shape, id| self.full_signature(shape, id))
    }

    fn find_migrants(&self) -> Sides {
        fn subtrees(shape: &Shape, id: usize) -> impl Iterator<Item = &str> {
            let around = shape.ancestors(id).map(|outer| &shape.nodes[outer]);
            around.filter(|outer| outer.is_function).map(|outer| &*outer.name)
        }
        let single = self.group_everywhere().into_iter().filter(Sides::is_single);
        let pairs = single.map(|group| (group.old[0], group.new[0]));
        let (old, new) = pairs
            .filter(|(old, new)| !subtrees(self.old, *old).eq(subtrees(self.new, *new)))
            .unzip();
        Sides { old, new }
    }

    /// Finds the nodes that have moved into a subtree or out of one. They must be wired as they were.
    fn match_across_subtrees(&mut self) {
        loop {
            let mut groups = self.group_everywhere();
            groups.sort_by_key(|group| group.old[0]);
            let mut has_matched = false;
            for group in groups.iter().filter(|group| group.is_single()) {
                let (old, new) = (group.old[0], group.new[0]);
                let is_free = self.new_of(old).is_none() && self.old_of(new).is_none();
                if is_free && !self.is_doubtful(old) && self.are_in_same_lists(old, new) {
                    self.pair(old, new);
                    self.match_inside(old, new);
                    has_matched = true;
                }
            }
            if !has_matched {
                for group in groups.iter().filter(|group| !group.is_single()) {
                    self.doubtful_old.extend(&group.old);
                    self.doubtful_new.extend(&group.new);
                }
                return;
            }
        }
    }

    /// Finds the calls and the `for_each`s that have only gained an `#[id]`, or lost one.
    fn match_changed_ids(&mut self) {
        let calls = |shape: &Shape| {
            shape
                .branch(0)
                .filter(|id| shape.nodes[*id].is_function || shape.form(*id) == Form::ForEach)
                .collect()
        };
        let groups =
            self.group(&Sides { old: calls(self.old), new: calls(self.new) }, |shape, id| {
                let mut words = self.full_signature(shape, id);
                words[0] = shape.nodes[id].kind.to_string();
                words.extend(
                    (shape.form(id) == Form::ForEach).then(|| shape.nodes[id + 1].name.to_string()),
                );
                words
            });
        for (old, new) in groups.iter().filter(|it| it.is_single()).map(|it| (it.old[0], it.new[0]))
        {
            if self.old.nodes[old].has_id() != self.new.nodes[new].has_id()
                && self.are_in_same_lists(old, new)
            {
                self.pair(old, new);
                self.match_inside(old, new);
            }
        }
    }

    fn find_strays(&self) -> Vec<(usize, usize)> {
        let groups =
            self.group_everywhere().into_iter().filter(|it| self.old.form(it.old[0]) == Form::Leaf);
        let pairs = groups.flat_map(|it| {
            Vec::from_iter(it.old.iter().flat_map(|old| it.new.iter().map(|new| (*old, *new))))
        });
        pairs.filter(|(old, new)| !self.are_in_same_lists(*old, *new)).collect()
    }

    /// Pairs the leaves with effects that are gone with new ones that may be the same, renamed.
    pub fn likely_renamed(&self) -> Vec<(usize, usize)> {
        let leaves = |shape: &Shape| {
            shape.branch(0).filter(|id| shape.nodes[*id].marks.has_effects).collect()
        };
        let all = Sides { old: leaves(self.old), new: leaves(self.new) };
        let alike = self.group(&all, |shape, id| self.full_signature(shape, id).split_off(1));
        let mut pairs = Vec::from_iter(alike.iter().filter_map(Sides::in_order).flatten());
        let mut rest = self.group(&all, |_, _| Vec::new()).pop().unwrap_or_default();
        rest.old.retain(|id| pairs.iter().all(|(old, _)| old != id));
        rest.new.retain(|id| pairs.iter().all(|(_, new)| new != id));
        pairs.extend(rest.in_order().into_iter().flatten());
        pairs
    }

    /// A node's name and wiring, wherever it stands.
    pub fn full_signature(&self, shape: &Shape, id: usize) -> Vec<String> {
        let node = &shape.nodes[id];
        let mut words = vec![node.name.to_string()];
        if self.old.is_v1 {
            words.push(format!("{:?}", node.v1_wiring()));
            return words;
        }
        words.extend(node.bindings.iter().map(|binding| {
            let source = match &binding.source {
                Source::Key(used) => shape.follow(id, &used.key),
                other => Err(other),
            };
            match source {
                Ok(key) if key.subtree.is_none() => format!("{}: {}", binding.port, key.name),
                Ok(key) if is_item(shape, &key) => format!("{} = item", binding.port),
                Ok(_) => format!("{}: a private key", binding.port),
                Err(Source::Constant(digest)) => format!("{} = {digest}", binding.port),
                Err(_) => format!("{} = item", binding.port),
            }
        }));
        words
    }

    /// What a branch is known by while it is in neither tree.
    pub fn digest_of(&self, shape: &Shape, id: usize) -> u64 {
        let named = shape.branch(id).filter(|it| is_named(shape, *it));
        digest_value(&Vec::from_iter(named.map(|it| self.full_signature(shape, it))))
    }

    pub fn are_in_same_lists(&self, old: usize, new: usize) -> bool {
        let lists = self.old.lists_around(old).map(|list| self.new_of(list));
        lists.eq(self.new.lists_around(new).map(Some))
    }

    /// Pairs the nodes around `old` with those around `new`, given that these two are one node.
    pub fn align(&self, old: usize, new: usize) -> Vec<(usize, usize)> {
        let mut free = Vec::from_iter(self.new.ancestors(new));
        let old_size = |id| self.old.branch(id).filter(|it| self.new_of(*it).is_some()).count();
        let new_size = |id| self.new.branch(id).filter(|it| self.old_of(*it).is_some()).count();
        let mut pairs = Vec::new();
        for outer in self.old.ancestors(old) {
            let node = &self.old.nodes[outer];
            let fits = |other: &usize| match is_named(self.old, outer) {
                true => self.new_of(outer) == Some(*other),
                false => {
                    let other = &self.new.nodes[*other];
                    !other.is_function && other.kind == node.kind
                }
            };
            pairs.extend(free.iter().copied().filter(fits).map(|other| (outer, other)));
        }
        // Among several of one kind, the most alike pair up first, and then the innermost.
        let distance = |&(old, new): &(usize, usize)| {
            let (old_node, new_node) = (&self.old.nodes[old], &self.new.nodes[new]);
            let is_rewired = old_node.v1_wiring() != new_node.v1_wiring();
            let sizes = old_size(old).abs_diff(new_size(new));
            (old_node.name != new_node.name, is_rewired, sizes, std::cmp::Reverse((old, new)))
        };
        pairs.sort_by_cached_key(distance);
        let mut taken = BTreeSet::new();
        pairs.retain(|(old, new)| {
            let is_free = free.contains(new) && taken.insert(*old);
            free.retain(|other| !(is_free && other == new));
            is_free
        });
        pairs
    }

    /// What the old node is in the new shape.
    pub fn counterpart(&self, old: usize) -> Option<usize> {
        if is_named(self.old, old) {
            return self.new_of(old);
        }
        let inside = self.old.branch(old).filter_map(|it| Some((it, self.new_of(it)?)));
        let aligned = inside.flat_map(|(inner, new)| self.align(inner, new)).find(|it| it.0 == old);
        aligned.map(|(_, new)| new).or_else(|| {
            // All inside it has been replaced.
            let is_alike = |new: &usize| self.new.nodes[*new].kind == self.old.nodes[old].kind;
            let path = self.old.path(old);
            self.new.find(&path).into_iter().find(|it| is_alike(it) && self.new.path(*it) == path)
        })
    }
}

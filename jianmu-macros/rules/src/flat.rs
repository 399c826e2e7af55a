//! A tree with the body of each subtree in the place of its call.
//!
//! Nodes and uses are numbered depth first, so a branch is a range. A subtree's ports become its caller's keys.
//! Its uses of private keys and of constants are left without a key, since no caller can affect those. A child that
//! a call gives to a subtree goes below that subtree's [`Form::Child`].

use crate::NONE;
use crate::marks::Marks;
use crate::meta::{Meta, PortMeta};
use crate::shape::{Form, Mode, Shape};
use crate::text::same;
use crate::timing::{Position, Ways};

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub form: Form<'a>,
    pub name: &'a str,
    pub proves_key: bool,
    depth: usize,
    pub parent: usize,
    /// The first number after those of its branch.
    pub end: usize,
    /// Where its own uses start and end, and where those of its branch end.
    pub first_use: usize,
    pub own_uses_end: usize,
    pub uses_end: usize,
    /// The node of the checked shape that it is, or that calls the subtree that it is in.
    pub site: usize,
    pub is_in_subtree: bool,
    /// Whether it is in a subtree that has been checked by itself, with all that is below it.
    pub is_checked: bool,
    /// For a call that has a child: the nearest such call around it, and how many nodes and uses the child has.
    outer_lender: usize,
    child_size: (usize, usize),
    pub ways: Ways,
    pub position: Position,
}

impl Node<'_> {
    pub const EMPTY: Self = Self {
        form: Form::Refused,
        name: "",
        proves_key: false,
        depth: 0,
        parent: NONE,
        end: 0,
        first_use: 0,
        own_uses_end: 0,
        uses_end: 0,
        site: 0,
        is_in_subtree: false,
        is_checked: false,
        outer_lender: NONE,
        child_size: (0, 0),
        ways: Ways::ANY_END,
        position: Position::ALONE,
    };
}

#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub node: usize,
    /// `NONE` if no rule applies.
    pub key: usize,
    pub mode: Mode,
    pub port: &'a PortMeta<'a>,
    /// Whether it only lends the key to a subtree, whose own uses say what becomes of it.
    pub is_passed_on: bool,
    /// Whether it is a store that needs a value in the key itself.
    pub overwrites: bool,
    /// The use of the checked shape that it is, or that lends it its key; and the depth of that use's key.
    pub origin: usize,
    pub origin_depth: usize,
}

impl Use<'_> {
    pub const EMPTY: Self = Self {
        node: 0,
        key: NONE,
        mode: Mode::Look,
        port: &PortMeta::PLAIN,
        is_passed_on: false,
        overwrites: false,
        origin: NONE,
        origin_depth: 0,
    };

    /// Whether the node itself reads or writes the key.
    pub const fn touches(&self) -> bool {
        self.key != NONE && !self.is_passed_on && !matches!(self.mode, Mode::Share | Mode::Declare)
    }

    pub const fn writes(&self) -> bool {
        self.mode.writes() && self.touches()
    }

    /// Whether it can make its key absent.
    pub const fn clears(&self) -> bool {
        self.port.whole && matches!(self.mode, Mode::Hold) && self.touches()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub name: &'a str,
    pub parent: usize,
    pub root: usize,
    /// How many keys it lies in.
    pub depth: usize,
    first_field: usize,
    next_field: usize,
    /// For a key of a subtree: the caller's key that it is, or `NONE`; and the use that lends it.
    same_as: usize,
    lender: usize,
    /// Its place in a set of keys, or `NONE` if it is the same as another.
    pub bit: usize,
    pub is_given: bool,
    pub is_option: bool,
    /// A use that can make it absent, or `NONE`.
    pub clearer: usize,
    /// The sequence whose own key it is, or `NONE`.
    pub owner: usize,
    pub marks: Marks,
    /// Among the keys that are being followed: itself, itself and those around it, and those inside it.
    pub own: u128,
    pub path: u128,
    pub inside: u128,
}

impl Key<'_> {
    pub const EMPTY: Self = Self {
        name: "",
        parent: NONE,
        root: NONE,
        depth: 0,
        first_field: NONE,
        next_field: NONE,
        same_as: NONE,
        lender: NONE,
        bit: NONE,
        is_given: false,
        is_option: false,
        clearer: NONE,
        owner: NONE,
        marks: Marks::EMPTY,
        own: 0,
        path: 0,
        inside: 0,
    };
}

/// Where the next node of a shape goes.
struct Cursor {
    node: usize,
    used: usize,
    /// What is added to its depth in the shape.
    depth: usize,
    /// The innermost call whose child it is in, or `NONE`.
    lender: usize,
}

impl Cursor {
    const fn skip(&mut self, nodes: usize, uses: usize) {
        self.node += nodes;
        self.used += uses;
    }
}

pub(crate) struct Flat<'s, 'a> {
    pub nodes: &'s mut [Node<'a>],
    pub uses: &'s mut [Use<'a>],
    pub keys: &'s mut [Key<'a>],
    /// How many different keys there are.
    pub bits: usize,
}

impl<'a> Flat<'_, 'a> {
    pub const fn fill(&mut self, shape: &Shape<'a>) {
        self.place(shape, NONE, 0);
        let (mut node, mut first_key) = (0, shape.keys.len());
        // A body is placed after its call, so this loop comes to the calls inside it too.
        while node < self.nodes.len() {
            if let Form::Call { meta: Meta { body: Some(body), .. }, .. } = self.nodes[node].form {
                self.place(body, node, first_key);
                first_key += body.keys.len();
            }
            self.link(node);
            node += 1;
        }
    }

    /// Copies `shape` to its place below the node `call`, with gaps for the bodies of the subtrees that it calls.
    const fn place(&mut self, shape: &Shape<'a>, call: usize, first_key: usize) {
        self.place_keys(shape, call, first_key);
        let is_in_subtree = call != NONE;
        let mut next = Cursor { node: 0, used: 0, depth: 0, lender: NONE };
        if is_in_subtree {
            let call_node = &self.nodes[call];
            (next.node, next.used) = (call + 1, call_node.own_uses_end);
            next.depth = call_node.depth + 1;
        }
        let is_checked = is_in_subtree && shape.opening.is_none();
        let (mut index, mut source_use) = (0, 0);
        while index < shape.nodes.len() {
            let source = &shape.nodes[index];
            if next.lender != NONE {
                self.end_children(&mut next, source.depth);
            }
            let (number, body) = (next.node, source.form.body());
            let own_uses_end = next.used + source.uses;
            self.nodes[number] = Node {
                form: source.form,
                name: source.name,
                proves_key: source.proves_key,
                depth: next.depth + source.depth,
                end: number + 1,
                first_use: next.used,
                own_uses_end,
                uses_end: own_uses_end,
                site: if is_in_subtree { self.nodes[call].site } else { index },
                is_in_subtree,
                is_checked,
                ..Node::EMPTY
            };
            while next.used < own_uses_end {
                let mut used = self.use_of(shape, source_use, first_key, is_in_subtree);
                used.node = number;
                used.is_passed_on = body.is_some() && shape.uses[source_use].port != NONE;
                if used.port.whole && used.clears() {
                    self.keys[used.key].clearer = next.used;
                } else if matches!(used.mode, Mode::Declare) && used.key != NONE {
                    self.keys[used.key].owner = number;
                }
                self.uses[next.used] = used;
                next.used += 1;
                source_use += 1;
            }
            next.node += 1;
            index += 1;
            match body {
                Some(Shape { opening: Some(opening), .. }) => {
                    self.nodes[number].outer_lender = std::mem::replace(&mut next.lender, number);
                    next.skip(opening.nodes, opening.uses);
                    next.depth += opening.depth;
                }
                Some(body) => next.skip(body.size.nodes, body.size.uses),
                None if is_in_subtree && matches!(source.form, Form::Child) => {
                    next.skip(self.nodes[call].child_size.0, self.nodes[call].child_size.1);
                }
                None => {}
            }
        }
        self.end_children(&mut next, 0);
    }

    /// Leaves each call's child that a node at `depth` in its shape is not inside, and passes the rest of that subtree.
    const fn end_children(&mut self, next: &mut Cursor, depth: usize) {
        while next.lender != NONE
            && let Some(Shape { opening: Some(opening), size, .. }) =
                self.nodes[next.lender].form.body()
            && next.depth - opening.depth + depth <= self.nodes[next.lender].depth
        {
            let call = &mut self.nodes[next.lender];
            call.child_size = (
                next.node - (next.lender + 1 + opening.nodes),
                next.used - (call.own_uses_end + opening.uses),
            );
            next.lender = call.outer_lender;
            next.skip(size.nodes - opening.nodes, size.uses - opening.uses);
            next.depth -= opening.depth;
        }
    }

    const fn use_of(
        &self,
        shape: &Shape<'a>,
        index: usize,
        first_key: usize,
        is_in_subtree: bool,
    ) -> Use<'a> {
        let source = shape.uses[index];
        let key = &self.keys[first_key + source.key];
        let mut used = Use {
            key: key.same_as,
            mode: source.mode,
            overwrites: shape.keys[source.key].is_lent,
            origin: index,
            origin_depth: key.depth,
            ..Use::EMPTY
        };
        if source.port != NONE {
            used.port = &shape.ports[source.port];
        }
        if is_in_subtree && used.key != NONE {
            let lender = &self.uses[key.lender];
            (used.origin, used.origin_depth) = (lender.origin, lender.origin_depth);
        }
        used
    }

    const fn place_keys(&mut self, shape: &Shape<'a>, call: usize, first_key: usize) {
        let mut index = 0;
        while index < shape.keys.len() {
            let (source, number) = (&shape.keys[index], first_key + index);
            if call == NONE {
                self.add_key(number, source.name, source.parent);
                self.keys[number].is_given = source.is_given;
            } else if source.parent == NONE {
                self.lend_key(number, call, source.port);
            } else {
                let Key { same_as: parent, lender, .. } = self.keys[first_key + source.parent];
                if parent != NONE {
                    let field = self.field(parent, source.name, number);
                    self.keys[field].is_option |= source.is_option;
                    (self.keys[number].same_as, self.keys[number].lender) = (field, lender);
                }
            }
            index += 1;
        }
    }

    /// Makes the key `number` stand for whichever key `call` lends to its port at `position`.
    const fn lend_key(&mut self, number: usize, call: usize, position: usize) {
        let mut used = self.nodes[call].first_use;
        while used < self.nodes[call].own_uses_end && position != NONE {
            if self.uses[used].port.position == position {
                (self.keys[number].same_as, self.keys[number].lender) = (self.uses[used].key, used);
            }
            used += 1;
        }
    }

    /// The field `name` of `parent`. If it is new, it becomes the key `free`.
    const fn field(&mut self, parent: usize, name: &'a str, free: usize) -> usize {
        let mut field = self.keys[parent].first_field;
        while field != NONE {
            if same(self.keys[field].name, name) {
                return field;
            }
            field = self.keys[field].next_field;
        }
        self.add_key(free, name, parent);
        free
    }

    const fn add_key(&mut self, number: usize, name: &'a str, parent: usize) {
        let mut key =
            Key { name, parent, root: number, same_as: number, bit: self.bits, ..Key::EMPTY };
        if parent != NONE {
            let outer = &mut self.keys[parent];
            (key.root, key.depth) = (outer.root, outer.depth + 1);
            key.next_field = std::mem::replace(&mut outer.first_field, number);
        }
        self.keys[number] = key;
        self.bits += 1;
    }

    /// Finds the parent of `node`. The branches that do not hold it end here, and after the last node all do.
    const fn link(&mut self, node: usize) {
        if node > 0 {
            self.nodes[node].parent = self.close(node - 1, self.nodes[node].depth);
        }
        if node + 1 == self.nodes.len() {
            self.close(node, 0);
        }
    }

    /// Ends, at `last`, the branches around it that start at `depth` or deeper. Gives the node around those.
    const fn close(&mut self, last: usize, depth: usize) -> usize {
        let (mut open, uses_end) = (last, self.nodes[last].own_uses_end);
        while open != NONE && self.nodes[open].depth >= depth {
            let node = &mut self.nodes[open];
            (node.end, node.uses_end) = (last + 1, uses_end);
            open = node.parent;
        }
        open
    }

    /// Whether one of two keys is the other, or lies inside it.
    pub const fn overlap(&self, mut a: usize, mut b: usize) -> bool {
        while self.keys[a].depth > self.keys[b].depth {
            a = self.keys[a].parent;
        }
        while self.keys[b].depth > self.keys[a].depth {
            b = self.keys[b].parent;
        }
        a == b
    }

    /// Whether the use writes back a copy of its key that it took before a wait: through an async node's `&mut`
    /// port, or as the result of a node that has read the same key.
    pub const fn holds_copy(&self, used: usize) -> bool {
        let store = &self.uses[used];
        if !store.writes() || !matches!(store.mode, Mode::Store) {
            return store.port.held && store.writes();
        }
        let node = &self.nodes[store.node];
        let is_sync_call =
            matches!(node.form, Form::Call { meta: Meta { body: None, is_async: false, .. }, .. });
        let mut read = node.first_use;
        while read < used && node.ways.waits && !is_sync_call {
            let Use { key, mode, .. } = self.uses[read];
            if key != NONE && matches!(mode, Mode::Read) && self.overlap(key, store.key) {
                return true;
            }
            read += 1;
        }
        false
    }
}

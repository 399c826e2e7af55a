//! Marks on keys, by which the rules compare one child of a composite with the others in linear time.

use crate::NONE;
use crate::flat::Flat;
use crate::shape::Mode;

/// What a mark says that a use does with its key.
#[derive(Clone, Copy)]
pub(crate) enum Touch {
    Read,
    Write,
    /// It stores a result, and that ends its branch in success.
    Win,
    /// It writes back a copy that does not take in what others wrote.
    Overwrite,
    /// It answers the tool calls of a chat.
    AnswerCalls,
    /// It is in a guard, and writes on a tick that may go on to halt the later children.
    WriteBeforeHalt,
    /// The same, where the write replaces the value.
    StoreBeforeHalt,
}

const TOUCHES: usize = 7;

#[derive(Clone, Copy)]
pub(crate) struct Marks {
    /// The composite that the marks are about.
    composite: usize,
    /// The first use, for each kind of touch, of exactly this key; and of it or of one inside it.
    at: [usize; TOUCHES],
    within: [usize; TOUCHES],
    /// The key is shared in the nodes before this one.
    shared_until: usize,
    /// The last branch for which a race on this key, or inside it, has been reported.
    pub reported_in: usize,
}

impl Marks {
    pub const EMPTY: Self = Self {
        composite: NONE,
        at: [NONE; TOUCHES],
        within: [NONE; TOUCHES],
        shared_until: 0,
        reported_in: NONE,
    };
}

pub(crate) const fn earlier(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

impl Flat<'_, '_> {
    pub const fn clear_marks(&mut self) {
        let mut key = 0;
        while key < self.keys.len() {
            self.keys[key].marks = Marks::EMPTY;
            key += 1;
        }
    }

    /// Takes in the `#[shared]` of a composite. Composites must come in order.
    pub const fn share_keys_of(&mut self, composite: usize) {
        let (mut used, end) = (self.nodes[composite].first_use, self.nodes[composite].end);
        while used < self.nodes[composite].own_uses_end {
            if matches!(self.uses[used].mode, Mode::Share) && self.uses[used].key != NONE {
                let marks = &mut self.keys[self.uses[used].key].marks;
                if marks.shared_until < end {
                    marks.shared_until = end;
                }
            }
            used += 1;
        }
    }

    pub const fn is_shared(&self, used: usize, composite: usize) -> bool {
        let mut key = self.uses[used].key;
        while key != NONE {
            if self.keys[key].marks.shared_until > composite {
                return true;
            }
            key = self.keys[key].parent;
        }
        false
    }

    pub const fn mark(&mut self, used: usize, touch: Touch, composite: usize) {
        let (mut key, touch) = (self.uses[used].key, touch as usize);
        while key != NONE {
            let marks = &mut self.keys[key].marks;
            if marks.composite != composite {
                (marks.composite, marks.at, marks.within) =
                    (composite, [NONE; TOUCHES], [NONE; TOUCHES]);
            }
            if key == self.uses[used].key {
                marks.at[touch] = earlier(marks.at[touch], used);
            }
            marks.within[touch] = earlier(marks.within[touch], used);
            key = self.keys[key].parent;
        }
    }

    /// The first use with this mark whose key overlaps that of `used`, or `NONE`.
    pub const fn marked(&self, used: usize, touch: Touch, composite: usize) -> usize {
        let (mut key, mut found) = (self.uses[used].key, NONE);
        while key != NONE {
            let marks = &self.keys[key].marks;
            if marks.composite == composite {
                let uses = if key == self.uses[used].key { &marks.within } else { &marks.at };
                found = earlier(found, uses[touch as usize]);
            }
            key = self.keys[key].parent;
        }
        found
    }
}

//! What the rules find.
//!
//! Only rustc knows which keys are `Option`s and which are reset. So some findings are no mistakes yet: they say
//! what would be wrong for such a key, and `tree!` turns each into a bound on the key's type.

use crate::messages::Dialect;
use crate::text::Text;

/// How many of its mistakes one `tree!` reports.
pub(crate) const MAX_FIXED_MISTAKES: usize = 32;

/// What is known of one use of a key. In each set, bit `n` is for the key's prefix with `n` fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UseFinding {
    pub(crate) unwritten: u64,
    pub(crate) replaced: u64,
    pub(crate) stale: u64,
    pub(crate) lasting: u64,
    /// Whether it is part of a mistake, so that no more need be said of it.
    pub(crate) is_reported: bool,
}

pub(crate) const fn depth_bit(depth: usize) -> u64 {
    1 << if depth < 63 { depth } else { 63 }
}

impl UseFinding {
    pub(crate) const SOUND: Self =
        Self { unwritten: 0, replaced: 0, stale: 0, lasting: 0, is_reported: false };

    /// Whether the prefix is needed, and nothing has certainly written it.
    pub const fn is_unwritten(&self, depth: usize) -> bool {
        !self.is_reported && self.unwritten & depth_bit(depth) != 0
    }

    /// Whether the prefix is needed, and a key around it may have been written since it was.
    pub const fn is_replaced(&self, depth: usize) -> bool {
        !self.is_reported && (self.replaced & !self.unwritten) & depth_bit(depth) != 0
    }

    /// Whether the prefix is needed, and was last written or tested before a wait.
    pub const fn outlives_a_wait(&self, depth: usize) -> bool {
        self.lasting & depth_bit(depth) != 0
    }

    /// Whether the prefix may hold an earlier round's value, in place of one that this round missed.
    pub const fn is_stale(&self, depth: usize) -> bool {
        !self.is_reported && self.stale & depth_bit(depth) != 0
    }
}

/// What is known of one key that lies in no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyFinding {
    /// Whether it is certainly written when the tree succeeds.
    pub is_written_at_end: bool,
    /// Whether a node counts on a part of it being still written after a wait.
    pub part_outlives_a_wait: bool,
    /// Whether a node reads on a later tick what an earlier node wrote for it.
    pub is_read_late: bool,
    /// Whether a node takes a copy of it, or of a part of it, waits, and writes that back. It is the same if a later node
    /// stores over the key.
    pub is_held: bool,
    /// Whether a node reads it, and waits.
    pub(crate) is_read_across_wait: bool,
}

impl KeyFinding {
    pub(crate) const UNUSED: Self = Self {
        is_written_at_end: false,
        part_outlives_a_wait: false,
        is_read_late: false,
        is_held: false,
        is_read_across_wait: false,
    };
}

/// A node or a use of the shape that was checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Place {
    Node(usize),
    Use(usize),
}

/// Something that is wrong whatever the types of the keys.
#[derive(Clone, Copy, Debug)]
pub struct Mistake {
    /// Where it is.
    pub place: Place,
    /// What it is, and how to mend it.
    pub text: Text,
}

impl Mistake {
    pub(crate) const NONE: Self = Self { place: Place::Node(0), text: Text::EMPTY };
}

/// What [`check`](crate::check) has found.
#[derive(Debug)]
pub struct Findings {
    /// It starts with one for each use of the shape.
    pub uses: Vec<UseFinding>,
    /// It starts with one for each key of the shape.
    pub keys: Vec<KeyFinding>,
    /// The first mistakes.
    pub mistakes: Vec<Mistake>,
}

/// What [`check_fixed`](crate::check_fixed) has found.
#[derive(Debug)]
pub struct FixedFindings<const USES: usize, const KEYS: usize> {
    /// It starts with one for each use of the shape.
    pub uses: [UseFinding; USES],
    /// It starts with one for each key of the shape.
    pub keys: [KeyFinding; KEYS],
    /// Whether the tree can return `Running`.
    pub can_wait: bool,
    /// Whether a node in it waits, and then writes over a key that it has read.
    pub has_holder: bool,
    /// Whether it can succeed.
    pub can_succeed: bool,
    pub(crate) mistakes: [Mistake; MAX_FIXED_MISTAKES],
    pub(crate) count: usize,
}

impl<const USES: usize, const KEYS: usize> FixedFindings<USES, KEYS> {
    /// The mistake at `place`, if there is one.
    pub const fn mistake_at(&self, place: Place) -> Option<&str> {
        let mut index = 0;
        while index < self.count {
            let mistake = &self.mistakes[index];
            if let (Place::Node(a), Place::Node(b)) | (Place::Use(a), Place::Use(b)) =
                (mistake.place, place)
                && a == b
            {
                return Some(mistake.text.as_str());
            }
            index += 1;
        }
        None
    }
}

/// Where the rules put what they find.
pub(crate) struct Report<'r> {
    pub dialect: Dialect,
    pub uses: &'r mut [UseFinding],
    pub keys: &'r mut [KeyFinding],
    mistakes: &'r mut [Mistake],
    pub count: usize,
}

impl<'r> Report<'r> {
    pub const fn new(
        dialect: Dialect,
        uses: &'r mut [UseFinding],
        keys: &'r mut [KeyFinding],
        mistakes: &'r mut [Mistake],
    ) -> Self {
        Self { dialect, uses, keys, mistakes, count: 0 }
    }

    /// Notes a mistake, unless it is at a use that has one.
    pub const fn add(&mut self, place: Place, text: &Text) {
        if let Place::Use(used) = place
            && std::mem::replace(&mut self.uses[used].is_reported, true)
        {
            return;
        }
        if self.count < self.mistakes.len() {
            self.mistakes[self.count] = Mistake { place, text: *text };
            self.count += 1;
        }
    }
}

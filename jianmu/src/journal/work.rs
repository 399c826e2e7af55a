//! Where in a tree a piece of work is.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A node, and which of its rounds or items is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Frame(pub u32, pub u64);

impl Frame {
    /// From this value on, the last frame of a place marks where some work began, and stands for no leaf.
    pub const FIRST_MARK: u64 = u64::MAX - 1;

    /// The last frame of a place with this value is a bookmark: the frame before it is the round at which a `while` has stopped.
    pub const BOOKMARK: u64 = Self::FIRST_MARK - 1;

    /// The first frame of all that runs in the nested tree of this number.
    pub fn of_tree(number: u64) -> Self {
        Self(u32::MAX, number)
    }

    pub fn is_of_tree(self) -> bool {
        self.0 == u32::MAX
    }
}

/// The nodes with these ids, in the work that `frames` name.
#[derive(Clone)]
pub(crate) struct Region<'a> {
    pub frames: &'a [Frame],
    pub nodes: Range<u32>,
}

/// Where a deploy puts a piece of work.
pub(crate) struct NewPlace {
    pub place: Vec<Frame>,
    /// The index of the frame of a loop that is new around the work, if there is one. The work is put in the first round
    /// that no earlier work has.
    pub new_round: Option<usize>,
    /// Where it waits for a rollback, if later work gets the same place.
    pub aside: Vec<Frame>,
}

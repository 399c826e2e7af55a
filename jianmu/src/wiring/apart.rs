//! Counting the writes that a tree's checks could not see: the host's, a `splice`'s, and those of other trees.
//!
//! An async node relies on that count when the type of its key cannot be compared.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::outline::Outline;
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

pin_project! {
    /// A `tree!` or a `splice`, which was checked apart from what is around it. It is not a node of its own.
    pub struct Apart<N, C> {
        // The run's writes when this was last ticked, and the tree's unseen writes; or nothing.
        counts: C,
        #[pin]
        node: N,
    }
}

/// How many counts a tree keeps. It needs none unless a node in it waits to write over a key.
pub const fn counts(has_holder: bool) -> usize {
    if has_holder { 2 } else { 0 }
}

/// Sets `node` apart.
pub fn apart<const COUNTS: usize, N>(node: N) -> Apart<N, [u32; COUNTS]> {
    Apart { counts: [0; COUNTS], node }
}

impl<S, N: Node<S>, const COUNTS: usize> Node<S> for Apart<N, [u32; COUNTS]> {
    #[inline(always)]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let [writes, unseen_writes] = &mut this.counts[..] else {
            return this.node.tick(state, tick);
        };
        let (before, around) = (tick.count_writes(), tick.run.unseen_writes);
        tick.run.unseen_writes = unseen_writes.wrapping_add(before.wrapping_sub(*writes));
        let status = this.node.tick(state, tick);
        (*writes, *unseen_writes) = (tick.count_writes(), tick.run.unseen_writes);
        tick.run.unseen_writes = around.wrapping_add(writes.wrapping_sub(before));
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.project().node.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.project().node.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        self.node.describe(outline);
    }
}

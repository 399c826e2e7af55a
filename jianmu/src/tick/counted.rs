//! The `while` loops whose rounds are remembered by their numbers, because a node around them sets their counters afresh.
//!
//! A guard or a `retry` further in may enter such a loop again with its counter as it was. The loop must then go on at the
//! number that it had, so it leaves a bookmark in the journal whenever it stops. The node that sets the counter afresh
//! removes the bookmark.

use super::Tick;
use crate::core::outline::NodeId;
use crate::journal::work::{Frame, Region};

/// A `while` whose counter each attempt of some node around it sets afresh.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CountedLoop {
    pub id: u32,
    /// The innermost `retry`, reactive composite or saga that starts the loop over.
    pub restarted_by: u32,
    /// Whether another such node lies between the two, after which the loop goes on where it was.
    pub can_go_on: bool,
}

impl Tick<'_> {
    #[inline]
    pub(crate) fn counted_loop(&self, id: u32) -> Option<CountedLoop> {
        self.run.work.as_ref()?.counted_loops.iter().find(|counted| counted.id == id).copied()
    }

    /// Notes that the `while` of this `id` has stopped after `rounds` rounds.
    #[inline]
    pub(crate) fn leave_bookmark(&self, id: &NodeId, rounds: u64) {
        if let Some(frames) = self.frames_of_bookmark(id).filter(|_| rounds > 0) {
            self.run.shared().journal.set_bookmark(frames, Frame(id.index(), rounds));
        }
    }

    /// The number of the round with which the `while` of this `id` begins.
    #[inline]
    pub(crate) fn take_bookmark(&self, id: &NodeId) -> u64 {
        let Some(frames) = self.frames_of_bookmark(id) else { return 0 };
        let region = Region { frames, nodes: id.index()..id.index() + 1 };
        let journal = &self.run.shared().journal;
        journal.take_bookmarks(region, &|looping| looping == id.index()).unwrap_or(0)
    }

    /// The rounds and items around the loop `id`, if it is one that needs a bookmark.
    #[inline]
    fn frames_of_bookmark(&self, id: &NodeId) -> Option<&[Frame]> {
        self.counted_loop(id.index()).filter(|counted| counted.can_go_on)?;
        Some(&self.run.work.as_ref()?.frames)
    }

    /// Says that the `retry`, reactive composite or saga `id` is about to make a new attempt at its children.
    #[inline]
    pub(crate) fn restart_loops(&self, id: &NodeId) {
        if self.run.work.as_ref().is_some_and(|work| !work.counted_loops.is_empty())
            && let Some(region) = self.region_below(id)
        {
            self.restart_loops_in(id, region);
        }
    }

    /// As [`restart_loops`](Self::restart_loops), for those of its children that are in `region`.
    #[inline(never)]
    pub(super) fn restart_loops_in(&self, id: &NodeId, region: Region<'_>) {
        let Some(work) = &self.run.work else { return };
        // An outer node has a smaller id.
        let starts_over =
            |counted: &CountedLoop| counted.can_go_on && id.index() <= counted.restarted_by;
        if work.counted_loops.iter().any(starts_over) {
            let is_taken = |looping| self.counted_loop(looping).is_some_and(|it| starts_over(&it));
            self.run.shared().journal.take_bookmarks(region, &is_taken);
        }
    }
}

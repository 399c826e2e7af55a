//! The `while` loops whose rounds are remembered by their numbers, because a node around them sets their counters afresh.
//!
//! A guard or a `retry` further in may enter such a loop again with its counter as it was. The loop must then go on at the
//! number that it had, so it leaves a bookmark in the journal whenever it stops. The node that sets the counter afresh
//! removes the bookmark.
//!
//! Where the tree does not show whether the counter has been reset, each round leaves a digest of the counter as well. An
//! attempt that finds the counter as an earlier round found it is another attempt at that round.

use super::Tick;
use crate::core::digest::digest_after;
use crate::core::outline::NodeId;
use crate::journal::work::{Frame, Region};

/// A `while` whose counter each attempt of some node around it sets afresh, or may set.
#[derive(Debug)]
pub(crate) struct CountedLoop {
    pub id: u32,
    /// The innermost `retry`, reactive composite or saga that always starts the loop over.
    pub restarted_by: Option<u32>,
    /// Whether a node nearer to the loop may enter it again with its counter as it was.
    pub can_go_on: bool,
    /// The keys that make up the counter, if only their values can show whether it has been reset.
    pub compared_keys: Vec<String>,
}

impl Tick<'_> {
    #[inline]
    pub(crate) fn counted_loop(&self, id: u32) -> Option<&CountedLoop> {
        self.run.work.as_ref()?.counted_loops.iter().find(|counted| counted.id == id)
    }

    /// Notes that the `while` of this `id` has stopped after `rounds` rounds.
    #[inline]
    pub(crate) fn leave_bookmark(&self, id: &NodeId, rounds: u64) {
        if let Some(frames) = self.frames_of_bookmark(id).filter(|_| rounds > 0) {
            self.run.shared().journal.set_bookmark(frames, Frame(id.index(), rounds));
        }
    }

    /// The number of the round that the `while` of this `id` is about to begin, after `rounds` rounds since it was
    /// entered. `digest_of` gives the digest of a key's value.
    #[inline]
    pub(crate) fn begin_round(
        &self,
        id: &NodeId,
        rounds: u64,
        mut digest_of: impl FnMut(&str) -> Option<u64>,
    ) -> u64 {
        match self.frames_of_bookmark(id) {
            Some(frames) => self.find_round(id.index(), frames, rounds, &mut digest_of),
            None => rounds,
        }
    }

    #[inline(never)]
    fn find_round(
        &self,
        id: u32,
        frames: &[Frame],
        rounds: u64,
        digest_of: &mut dyn FnMut(&str) -> Option<u64>,
    ) -> u64 {
        let journal = &self.run.shared().journal;
        let keys = self.counted_loop(id).map(|it| &it.compared_keys).filter(|it| !it.is_empty());
        let counter = keys.and_then(|keys| {
            keys.iter()
                .try_fold(0, |all, key| Some(digest_after(all, &digest_of(key)?.to_le_bytes())))
        });
        let mut round = rounds;
        if rounds == 0 {
            let region = Region { frames, nodes: id..id + 1 };
            let bookmark = journal.take_bookmarks(region.clone(), &|looping| looping == id);
            let alike = counter.map_or(Vec::new(), |it| journal.rounds_begun_at(region, it));
            round = match (bookmark, alike.first()) {
                (Some(bookmark), _) if alike.contains(&bookmark) => bookmark,
                (_, Some(earliest)) => *earliest,
                (bookmark, None) => bookmark.unwrap_or(0),
            };
        }
        if let Some(counter) = counter {
            journal.note_round_start(frames, Frame(id, round), counter);
        }
        round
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
        let starts_over = |counted: &CountedLoop| {
            counted.can_go_on && counted.restarted_by.is_some_and(|inner| id.index() <= inner)
        };
        if work.counted_loops.iter().any(starts_over) {
            let is_taken = |looping| self.counted_loop(looping).is_some_and(starts_over);
            self.run.shared().journal.take_bookmarks(region, &is_taken);
        }
    }
}

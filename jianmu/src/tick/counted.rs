//! The `while` loops whose rounds are remembered by their numbers, because a node around them sets their counters afresh.
//!
//! A guard or a `retry` further in may enter such a loop again with its counter as it was. The loop must then go on at the
//! number that it had, so it leaves a bookmark in the journal whenever it stops. The node that sets the counter afresh
//! removes the bookmark.
//!
//! Where the tree does not show whether the counter has been reset, each round leaves a digest of the counter as well. An
//! attempt that finds the counter as an earlier round found it is another attempt at that round. If only a part of
//! an [`UnclearCounter`] is as that round found it, the loop fails before it can repeat an effect.

use super::Tick;
use crate::core::description::binding::Name;
use crate::core::digest::digest_after;
use crate::core::failure::{Fatal, Reason};
use crate::core::local_key::spelled;
use crate::core::outline::NodeId;
use crate::journal::places::Acts;
use crate::journal::work::{Frame, Region};

/// What the engine knows of the loops of a whole tree.
#[derive(Debug, Default)]
pub(crate) struct Loops {
    /// The `while`s whose rounds are remembered by their numbers.
    pub counted: Vec<CountedLoop>,
    /// Each leaf that holds the counter of a loop around it as `&mut`, with that port. The counter says which work
    /// the leaf does, so it is a part of the leaf's input.
    pub counter_ports: Vec<(u32, Name)>,
    /// The loops other than `while` and `repeat` that another attempt may start over, and whose rounds are remembered by
    /// their numbers.
    pub windows: Vec<u32>,
    pub early_ends: Vec<EarlyEnd>,
}

/// A `while` whose counter each attempt of some node around it sets afresh, or may set. A [window](Loops::windows) whose keys may
/// have been emptied is one too.
#[derive(Debug, Default)]
pub(crate) struct CountedLoop {
    pub id: u32,
    /// The innermost `retry`, reactive composite or saga that always starts the loop over.
    pub restarted_by: Option<u32>,
    /// Whether a swarm's restart always starts the loop over.
    pub starts_over_with_tree: bool,
    /// Whether a node nearer to the loop may enter it again with its counter as it was.
    pub can_go_on: bool,
    /// The keys that make up the counter, if only their values can show whether it has been reset.
    pub compared_keys: Vec<String>,
    /// Whether an attempt starts the loop over if those keys have no digests.
    pub starts_over_if_unsure: bool,
    pub unclear_counter: Option<UnclearCounter>,
}

/// A `while` whose round has had all its effects once it changes the condition, but may go on, as with a pause.
///
/// An attempt at such a round would reuse the effects and change the condition again, and so leave out a round. So the
/// round's work ends with that change.
#[derive(Debug)]
pub(crate) struct EarlyEnd {
    pub id: u32,
    /// The first node that can write a key of the condition.
    pub writer: u32,
    /// The keys of the condition that the loop writes.
    pub keys: Vec<String>,
}

/// The keys of a condition, of which an attempt resets only some, in a loop whose effects read none of them.
///
/// Either part may count the work, while the other is only a limit. So the tree does not show whether the next attempt
/// does the same rounds again, or goes on to new ones.
#[derive(Debug)]
pub(crate) struct UnclearCounter {
    pub reset_keys: Vec<String>,
    pub kept_keys: Vec<String>,
    /// Whether a node with effects holds a kept key as `&mut`, so that its step keys can say which work is meant.
    pub trusts_step_keys: bool,
}

impl UnclearCounter {
    fn refusal(&self) -> Reason {
        let list = |keys: &[String]| {
            Vec::from_iter(keys.iter().map(|key| format!("`{}`", spelled(key)))).join(" and ")
        };
        Reason::error(Fatal::new(format!(
            "this attempt has reset {} but not {}, so it is unclear whether the loop is to do its earlier rounds again, \
             or new ones; give the key that counts the work to the node that acts, as a read-only port",
            list(&self.reset_keys),
            list(&self.kept_keys),
        )))
    }
}

impl Loops {
    #[inline(never)]
    fn digest_of_early_end(&self, id: &NodeId, digest_of: DigestOf<'_>) -> Option<(u32, u64)> {
        let end = self.early_ends.iter().find(|it| it.id == id.index())?;
        Some((end.writer, digest_of_all(&end.keys, digest_of)?))
    }
}

/// Gives the digest of a named key's value.
type DigestOf<'a> = &'a mut dyn FnMut(&str) -> Option<u64>;

/// The digest of the values of `keys`, if there are any.
fn digest_of_all(keys: &[String], digest_of: DigestOf<'_>) -> Option<u64> {
    let count = Some(keys.len() as u64).filter(|count| *count > 0)?;
    keys.iter().try_fold(count, |all, key| Some(digest_after(all, &digest_of(key)?.to_le_bytes())))
}

impl Tick<'_> {
    #[inline]
    pub(crate) fn counted_loop(&self, id: u32) -> Option<&CountedLoop> {
        self.run.work.as_ref()?.loops.counted.iter().find(|counted| counted.id == id)
    }

    /// If the `while` of this `id` has an [`EarlyEnd`], its writer, and the digest of its keys.
    #[inline]
    pub(crate) fn look_for_early_end(
        &self,
        id: &NodeId,
        mut digest_of: impl FnMut(&str) -> Option<u64>,
    ) -> Option<(u32, u64)> {
        self.run.work.as_ref()?.loops.digest_of_early_end(id, &mut digest_of)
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
    ) -> Result<u64, Reason> {
        match self.counted_loop(id.index()).zip(self.frames_of_bookmark(id)) {
            Some((counted, frames)) => self.find_round(counted, frames, rounds, &mut digest_of),
            None => Ok(rounds),
        }
    }

    #[inline(never)]
    fn find_round(
        &self,
        counted: &CountedLoop,
        frames: &[Frame],
        rounds: u64,
        digest_of: DigestOf<'_>,
    ) -> Result<u64, Reason> {
        let (journal, id) = (&self.run.shared().journal, counted.id);
        let counter = digest_of_all(&counted.compared_keys, digest_of);
        let mut round = rounds;
        if rounds == 0 {
            let region = Region { frames, nodes: id..id + 1 };
            let bookmark = journal.take_bookmarks(region.clone(), &|looping| looping == id);
            let alike =
                counter.map_or(Vec::new(), |it| journal.rounds_begun_at(region.clone(), it));
            round = match (bookmark, alike.first()) {
                (Some(bookmark), _) if alike.contains(&bookmark) => bookmark,
                (_, Some(earliest)) => *earliest,
                _ if counter.is_none() && counted.starts_over_if_unsure => 0,
                (bookmark, None) => bookmark.unwrap_or(0),
            };
            if let Some(unclear) = counted.unclear_counter.as_ref().filter(|_| alike.is_empty())
                && self.may_repeat_rounds(unclear, region, round, digest_of)
            {
                journal.set_bookmark(frames, Frame(id, round));
                return Err(unclear.refusal());
            }
        }
        if let Some(counter) = counter {
            journal.note_round_start(frames, Frame(id, round), counter);
        }
        self.note_reset_keys(counted, frames, round, digest_of);
        Ok(round)
    }

    /// Whether the reset keys have gone back to a round before `next`, and some round since that one has acted.
    fn may_repeat_rounds(
        &self,
        unclear: &UnclearCounter,
        looping: Region<'_>,
        next: u64,
        digest_of: DigestOf<'_>,
    ) -> bool {
        let journal = &self.run.shared().journal;
        let Some(reset) = digest_of_all(&unclear.reset_keys, digest_of) else { return false };
        let alike = journal.rounds_begun_at(looping.clone(), reset);
        let harmless = if unclear.trusts_step_keys { Acts::ByStepKey } else { Acts::Never };
        alike.first().is_some_and(|earliest| {
            !alike.contains(&next) && journal.acts_of_rounds(looping, *earliest..next) > harmless
        })
    }

    /// Whether the `while` of this `id` remembers the round that it has just finished.
    #[inline]
    pub(crate) fn counts_round(
        &self,
        id: &NodeId,
        mut digest_of: impl FnMut(&str) -> Option<u64>,
    ) -> bool {
        let counted = self.counted_loop(id.index());
        counted.is_some_and(|counted| !self.has_only_served(id, counted, &mut digest_of))
    }

    /// Whether an agent's round has taken a message, and left the counter as it was. The loop may do that for ever, and no
    /// restart comes back to such a round.
    #[inline(never)]
    fn has_only_served(&self, id: &NodeId, counted: &CountedLoop, digest_of: DigestOf<'_>) -> bool {
        let journal = &self.run.shared().journal;
        let is_supervised = counted.restarted_by.is_none() && journal.is_supervised();
        let Some(round) = self.region_below(id).filter(|_| is_supervised) else { return false };
        let frames = round.frames;
        journal.has_taken_message(round)
            && digest_of_all(&counted.compared_keys, digest_of)
                .is_none_or(|counter| journal.has_round_begun_at(frames, counted.id, counter))
    }

    /// Notes what a finished round has left for the `next` one, which a halt may keep from beginning.
    #[inline]
    pub(crate) fn finish_counted_round(
        &self,
        id: &NodeId,
        next: u64,
        mut digest_of: impl FnMut(&str) -> Option<u64>,
    ) {
        if let Some((counted, frames)) =
            self.counted_loop(id.index()).zip(self.frames_of_bookmark(id))
        {
            self.note_reset_keys(counted, frames, next, &mut digest_of);
        }
    }

    #[inline(never)]
    fn note_reset_keys(
        &self,
        counted: &CountedLoop,
        frames: &[Frame],
        round: u64,
        digest_of: DigestOf<'_>,
    ) {
        let unclear = counted.unclear_counter.as_ref();
        if let Some(reset) = unclear.and_then(|it| digest_of_all(&it.reset_keys, digest_of)) {
            self.run.shared().journal.note_round_start(frames, Frame(counted.id, round), reset);
        }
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
        if self.run.work.as_ref().is_some_and(|work| !work.loops.counted.is_empty())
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
        if work.loops.counted.iter().any(starts_over) {
            let is_taken = |looping| self.counted_loop(looping).is_some_and(starts_over);
            self.run.shared().journal.take_bookmarks(region, &is_taken);
        }
    }
}

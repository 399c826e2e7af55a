//! What the journal knows of the rounds of a [counted](crate::tick::counted) `while`: where the loop has stopped, and what
//! its counter was when each round began. Each is a place with no records, so it is stored and forgotten with its work.

use std::ops::Range;

use super::Journal;
use super::places::{Acts, Remembered};
use super::work::{Frame, Region};

/// The value of the last frame of a place that notes a counter's digest. It is neither a leaf's 0 nor another mark.
fn counter_mark(digest: u64) -> u64 {
    digest.clamp(1, Frame::BOOKMARK - 1)
}

impl Journal {
    /// Remembers the `round` at which a `while` inside `frames` has stopped.
    pub fn set_bookmark(&self, frames: &[Frame], round: Frame) {
        self.mark_round(frames, round, Frame::BOOKMARK);
    }

    /// Removes the bookmarks in `region` of the loops whose ids `is_taken` accepts. Gives the round of the last one.
    pub fn take_bookmarks(
        &self,
        region: Region<'_>,
        is_taken: &dyn Fn(u32) -> bool,
    ) -> Option<u64> {
        let table = &mut *self.table();
        let mut last_round = None;
        for entry in table.places.entries_in(region) {
            let place = table.places.of(entry).map(Remembered::place);
            if let Some(&[.., Frame(looping, round), Frame(_, Frame::BOOKMARK)]) = place
                && is_taken(looping)
            {
                table.places.remove(entry);
                table.note_place(entry);
                last_round = Some(round);
            }
        }
        last_round
    }

    /// Remembers the digest of the `counter` with which a `round` of a `while` inside `frames` begins.
    pub fn note_round_start(&self, frames: &[Frame], round: Frame, counter: u64) {
        self.mark_round(frames, round, counter_mark(counter));
    }

    /// Whether the round that `frames` end with has begun with this digest of the `counter` of the loop `id`.
    pub fn has_round_begun_at(&self, frames: &[Frame], id: u32, counter: u64) -> bool {
        let place = [frames, &[Frame(id + 1, counter_mark(counter))]].concat();
        self.table().places.entry_at(&place).is_some()
    }

    /// The rounds of the loop in `region` that began with this digest of its counter, earliest first.
    pub fn rounds_begun_at(&self, region: Region<'_>, counter: u64) -> Vec<u64> {
        let places = &self.table().places;
        let round_of = |entry| match places.of(entry)?.place()[region.frames.len()..] {
            [Frame(_, round), Frame(_, mark)] if mark == counter_mark(counter) => Some(round),
            _ => None,
        };
        places.entries_in(region.clone()).into_iter().filter_map(round_of).collect()
    }

    /// How far these `rounds` of the loop in `region` may have changed the world.
    pub fn acts_of_rounds(&self, region: Region<'_>, rounds: Range<u64>) -> Acts {
        let places = &self.table().places;
        let inside =
            places.entries_in(region.clone()).into_iter().filter_map(|entry| places.of(entry));
        let in_rounds = inside.filter(|it| rounds.contains(&it.place()[region.frames.len()].1));
        in_rounds.map(|it| it.acts).max().unwrap_or(Acts::Never)
    }

    fn mark_round(&self, frames: &[Frame], round: Frame, mark: u64) {
        let table = &mut *self.table();
        let entry = table.new_entry();
        table.remember_as(
            entry,
            &[frames, &[round, Frame(round.0 + 1, mark)]].concat(),
            Acts::Never,
        );
    }
}

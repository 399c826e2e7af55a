//! What a supervised run remembers of its work from one attempt to the next.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Journal;
use super::attempts::Ending;
use super::ctx::Ctx;
use super::record::Key;
use super::recorder::{is_of_mail, is_operation, is_receive};
use super::table::Table;
use super::work::{Frame, Region};

/// Where a piece of work begins that no node of the tree stands for, such as the handling of one piece of mail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkMark {
    /// The last entry that began before the work.
    last_entry: u64,
    /// An entry that is remembered for as long as the round of the `repeat_forever` or `while` around the work lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    endless_round: Option<u64>,
    /// The entry of the leaf that has made the mark, by receiving mail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    receiver: Option<u64>,
}

/// Mail that a tree had in hand, and that is becoming a dead letter.
pub(crate) struct DeadLetter<'a> {
    pub work: &'a WorkMark,
    /// A digest of its id.
    pub digest: u64,
    /// The nodes of the round that has received it, unless a key may have brought earlier mail into that round.
    pub round: Option<Range<u32>>,
}

impl Ctx {
    /// Marks the start of work that the leaves after this one will do.
    pub(crate) fn mark_work(&self) -> WorkMark {
        let frames = self.place.split_last().map(|(_, frames)| frames).unwrap_or_default();
        let table = &mut *self.shared.journal.table();
        // A nested tree, or code inside an effect, has its rounds within those of the leaf around it.
        let is_in_own_tree =
            !self.place.is_empty() && frames.iter().all(|frame| frame.0 < self.node);
        let endless_loop =
            self.tree().filter(|_| is_in_own_tree).and_then(|it| it.endless_loop_around(self.node));
        let endless_round = endless_loop.map(|node| {
            let outer = frames.iter().copied().take_while(|frame| frame.0 <= node);
            let place = Vec::from_iter(outer.chain([Frame(node + 1, Frame::FIRST_MARK + 1)]));
            let entry = table.places.entry_at(&place).unwrap_or_else(|| table.new_entry());
            table.remember(entry, &place);
            entry
        });
        WorkMark { last_entry: table.counters.entries, endless_round, receiver: Some(self.entry) }
    }
}

impl Journal {
    /// Makes the run keep the records of failed work, until its supervisor has decided on a restart. A restart starts the
    /// `replayed_loops` over.
    pub fn supervise(&self, replayed_loops: Vec<u32>) {
        let table = &mut *self.table();
        (table.failed_rounds, table.replayed_loops) = (Some(Vec::new()), replayed_loops);
    }

    pub fn is_supervised(&self) -> bool {
        self.table().failed_rounds.is_some()
    }

    /// Ends a round that has failed. A supervised run forgets it only at [`settle_failed_rounds`].
    ///
    /// [`settle_failed_rounds`]: Self::settle_failed_rounds
    pub fn end_failed_round(&self, region: Region<'_>) {
        self.change(|table| {
            let entries = table.places.entries_in(region);
            match &mut table.failed_rounds {
                Some(failed) => failed.extend(entries),
                None => table.endings.extend(entries.into_iter().map(Ending::Work)),
            }
        });
    }

    /// After a tick: forgets its failed rounds, unless they have failed the whole run.
    pub fn settle_failed_rounds(&self, has_run_failed: bool) {
        self.change(|table| {
            let failed = table.failed_rounds.as_mut().map(std::mem::take).unwrap_or_default();
            if !has_run_failed {
                table.endings.extend(failed.into_iter().map(Ending::Work));
            }
        });
    }

    /// Whether the round of `mark` has been forgotten, or is a remembered round that its `while` has gone past for good.
    pub fn has_marked_round_ended(&self, mark: &WorkMark) -> bool {
        let Some(entry) = mark.endless_round else { return false };
        let Table { places, replayed_loops, .. } = &*self.table();
        let Some(marked) = places.of(entry) else { return true };
        let [frames @ .., Frame(looping, round), Frame(body, _)] = marked.place() else {
            return false;
        };
        let is_later = |entry: u64| {
            let frame = places.of(entry).and_then(|it| it.place().get(frames.len()));
            frame.is_some_and(|frame| frame.1 > *round)
        };
        // A `repeat_forever` has no frame of its own.
        *body == looping + 1
            && !replayed_loops.contains(looping)
            && places
                .entries_in(Region { frames, nodes: *looping..*body })
                .into_iter()
                .any(is_later)
    }

    /// The leaf that has made `mark`, if it is in the run's own tree.
    pub fn receiver_of(&self, mark: &WorkMark) -> Option<u32> {
        let table = self.table();
        let place = table.place_of(mark.receiver?);
        place.last().filter(|_| !is_in_nested_tree(place)).map(|frame| frame.0)
    }

    /// Whether a send or a spawn that came with `letter` in hand may have been for other mail.
    pub fn has_shared_operations(&self, letter: &DeadLetter<'_>) -> bool {
        let keys = self.table().records_in_doubt(letter);
        keys.iter().any(|key| is_operation(&key.name) && !is_receive(&key.name))
    }

    /// Forgets the work on `letter`, and sets aside what may have been for other mail.
    pub fn end_work_on(&self, letter: &DeadLetter<'_>) {
        self.change(|table| {
            let keys = table.records_in_doubt(letter);
            table.set_aside_for_later_mail(keys);
            let entries = table.places.entries_after(letter.work.last_entry);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }
}

fn is_in_nested_tree(place: &[Frame]) -> bool {
    place.first().is_some_and(|frame| *frame == Frame::of_tree(frame.1))
}

impl Table {
    fn place_of(&self, entry: u64) -> &[Frame] {
        self.places.of(entry).map(|it| it.place()).unwrap_or_default()
    }

    /// The records that were made with `letter` in hand, and that may have been for other mail.
    fn records_in_doubt(&self, letter: &DeadLetter<'_>) -> Vec<Key> {
        let mut entries = self.places.entries_after(letter.work.last_entry);
        let mut keys = Vec::new();
        if let Some(own) = self.entries_of_letter_alone(letter) {
            // The records of a nested tree are set aside with the record that holds the tree.
            entries.retain(|it| !own.contains(it) && !is_in_nested_tree(self.place_of(*it)));
        } else if let Some(receiver) = letter.work.receiver {
            keys = self.keys_within(receiver, "");
            keys.retain(|key| is_of_mail(&key.name, letter.digest));
        }
        keys.extend(entries.into_iter().flat_map(|entry| self.keys_within(entry, "")));
        keys
    }

    /// The entries of the round that has received `letter`, if that round has had no other mail.
    fn entries_of_letter_alone(&self, letter: &DeadLetter<'_>) -> Option<Vec<u64>> {
        let nodes = letter.round.clone()?;
        let receiver = letter.work.receiver?;
        let (_, frames) = self.place_of(receiver).split_last()?;
        let depth = frames.iter().take_while(|frame| frame.0 < nodes.start).count();
        let entries = self.places.entries_in(Region { frames: &frames[..depth], nodes });
        let records = entries.iter().flat_map(|entry| self.within(*entry, ""));
        let receives = records.filter(|(key, _)| is_receive(&key.name));
        // A receiver that has kept no record of this mail has kept none of earlier mail either.
        let is_alone = receives.map(|(key, _)| key.entry).eq([receiver]);
        is_alone.then_some(entries)
    }
}

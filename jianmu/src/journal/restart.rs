//! What a supervised run remembers of its work from one attempt to the next.

use serde::{Deserialize, Serialize};

use super::Journal;
use super::attempts::Ending;
use super::ctx::Ctx;
use super::work::{Frame, Region};

/// Where a piece of work begins that no node of the tree stands for, such as the handling of one piece of mail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkMark {
    /// The last entry that began before the work.
    last_entry: u64,
    /// An entry that is remembered for as long as the round of the `repeat_forever` or `while` around the work lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    endless_round: Option<u64>,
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
        WorkMark { last_entry: table.counters.entries, endless_round }
    }
}

impl Journal {
    /// Makes the run keep the records of failed work, until its supervisor has decided on a restart.
    pub fn supervise(&self) {
        self.table().failed_rounds = Some(Vec::new());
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

    /// Whether the round of `mark` has been forgotten, or is a remembered round that its `while` has gone past.
    pub fn has_marked_round_ended(&self, mark: &WorkMark) -> bool {
        let Some(entry) = mark.endless_round else { return false };
        let places = &self.table().places;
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
            && places
                .entries_in(Region { frames, nodes: *looping..*body })
                .into_iter()
                .any(is_later)
    }

    /// Forgets the work of `mark`, which will get no other attempt.
    pub fn end_marked_work(&self, mark: &WorkMark) {
        self.change(|table| {
            let entries = table.places.entries_after(mark.last_entry);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }
}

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
    /// An entry whose place has the rounds of `repeat`s in which the work began. A deploy keeps that up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_rounds: Option<u64>,
    /// An entry that is remembered for as long as the round of the `repeat_forever` or `while` around the work lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    endless_round: Option<u64>,
}

impl Ctx {
    /// Marks the start of work that the leaves after this one will do.
    pub(crate) fn mark_work(&self) -> WorkMark {
        let frames = self.place.split_last().map(|(_, frames)| frames).unwrap_or_default();
        let table = &mut *self.shared.journal.table();
        let mut entry_at = |place: Vec<Frame>| {
            let entry = table.places.entry_at(&place).unwrap_or_else(|| table.new_entry());
            table.remember(entry, &place);
            entry
        };
        // A nested tree, or code inside an effect, has its rounds within those of the leaf around it.
        let is_in_own_tree =
            !self.place.is_empty() && frames.iter().all(|frame| frame.0 < self.node);
        let endless_loop =
            self.tree().filter(|_| is_in_own_tree).and_then(|it| it.endless_loop_around(self.node));
        let endless_round = endless_loop.map(|node| {
            let outer = frames.iter().copied().take_while(|frame| frame.0 <= node);
            entry_at(outer.chain([Frame(node + 1, Frame::FIRST_MARK + 1)]).collect())
        });
        // A restart goes through the items of a `for_each` again, so those keep their places.
        let in_rounds = (is_in_own_tree && !frames.is_empty() && self.items.is_empty())
            .then(|| entry_at([frames, &[Frame(self.node, Frame::FIRST_MARK)]].concat()));
        WorkMark { last_entry: table.counters.entries, in_rounds, endless_round }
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

    pub fn has_marked_round_ended(&self, mark: &WorkMark) -> bool {
        mark.endless_round.is_some_and(|entry| self.table().places.of(entry).is_none())
    }

    /// Readies the work of `mark` for an attempt in which each `repeat` around it starts at its first round.
    pub fn return_to_work(&self, mark: &mut WorkMark) {
        let place =
            mark.in_rounds.and_then(|it| Some(self.table().places.of(it)?.place().to_vec()));
        let rounds = place.as_ref().and_then(|it| it.split_last()).map_or(&[][..], |(_, it)| it);
        let Some(&Frame(outermost, _)) = rounds.first() else { return };
        let first_rounds = Vec::from_iter(rounds.iter().map(|Frame(node, _)| Frame(*node, 0)));
        let region = Region { frames: &[], nodes: outermost..outermost + 1 };
        let mut moved = Vec::new();
        self.change(|table| {
            for entry in table.places.entries_in(region) {
                let place = table.places.of(entry).map(|it| it.place()).unwrap_or_default();
                match place.strip_prefix(rounds) {
                    Some(inner) => moved.push((entry, [&first_rounds[..], inner].concat())),
                    None => table.endings.push(Ending::Work(entry)),
                }
            }
            table.finish_endings();
            for (entry, _) in &moved {
                table.places.remove(*entry);
            }
            for (entry, place) in &moved {
                table.remember(*entry, place);
            }
        });
        mark.endless_round.take_if(|entry| self.table().places.of(*entry).is_none());
    }

    /// Forgets the work of `mark`, which will get no other attempt.
    pub fn end_marked_work(&self, mark: &WorkMark) {
        self.change(|table| {
            let entries = table.places.entries_after(mark.last_entry);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }
}

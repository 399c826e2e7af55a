//! What a supervised run remembers of its work from one attempt to the next.

use serde::{Deserialize, Serialize};

use super::Journal;
use super::attempts::{Acts, Ending};
use super::ctx::Ctx;
use super::dead_letters::EarlierMail;
use super::recorder::is_receive;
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
    /// Whether the tree did not act on the mail before this one, and so may have saved that mail in its state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    follows_deferred_mail: bool,
}

impl Ctx {
    /// Whether the run is known to have acted since the last call.
    pub(crate) fn take_has_acted(&self) -> bool {
        std::mem::take(&mut self.shared.journal.table().has_acted)
    }

    /// Marks the start of work that the leaves after this one will do.
    pub(crate) fn mark_work(&self, follows_deferred_mail: bool) -> WorkMark {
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
        WorkMark {
            last_entry: table.counters.entries,
            endless_round,
            receiver: Some(self.entry),
            follows_deferred_mail,
        }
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

    /// Forgets the work of `mark`, whose mail is a dead letter, except what may have been for earlier mail.
    pub fn end_marked_work(&self, mark: &WorkMark) {
        self.change(|table| {
            let entries = table.places.entries_after(mark.last_entry);
            table.set_aside_shared_work(mark, &entries);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }
}

impl Table {
    /// Sets aside the effects of those `entries` that may have been for mail before that of `mark`.
    fn set_aside_shared_work(&mut self, mark: &WorkMark, entries: &[u64]) {
        let Some(receiver) = mark.receiver.filter(|it| self.places.of(*it).is_some()) else {
            return;
        };
        // The rounds of an endless loop are forgotten, so no record shows the mail that they have saved.
        let may_have_saved_mail = mark.follows_deferred_mail && mark.endless_round.is_some();
        let other_receivers = self.other_receivers(mark, receiver);
        let mut is_holder = false;
        for &entry in entries {
            let mut earlier = self.mail_before(entry, receiver, &other_receivers);
            if may_have_saved_mail {
                earlier = earlier.max(EarlierMail::ActedOn);
            }
            if earlier == EarlierMail::None {
                continue;
            }
            if !std::mem::replace(&mut is_holder, true) {
                // The records last as long as the receiver's work, so no later wait forgets them.
                self.add_dead_letter_holder(receiver, (Some(u64::MAX), u32::MAX));
            }
            for key in self.keys_within(entry, "") {
                self.set_aside_for_next_mail(&key, receiver, earlier);
            }
        }
    }

    fn place_of(&self, entry: u64) -> &[Frame] {
        self.places.of(entry).map(|it| it.place()).unwrap_or_default()
    }

    /// For each piece of mail before that of `mark`, the entry that has received it, in order. Mail from before the
    /// endless loop around `receiver` is left out.
    fn other_receivers(&self, mark: &WorkMark, receiver: u64) -> Vec<u64> {
        let receives = self.records.keys().filter(|key| is_receive(&key.name));
        let mut entries = Vec::from_iter(receives.map(|key| key.entry));
        if let Some(own) = entries.iter().position(|entry| *entry == receiver) {
            entries.remove(own);
        }
        entries.retain(|entry| *entry <= mark.last_entry);
        if let Some([frames @ .., Frame(body, _)]) = mark.endless_round.map(|it| self.place_of(it))
        {
            let mut in_round = self.places.entries_in(Region { frames, nodes: *body..u32::MAX });
            in_round.sort_unstable();
            entries.retain(|entry| in_round.binary_search(entry).is_ok());
        }
        entries
    }

    /// What the tree had done about its earlier mail, in the innermost round that holds both `entry` and `receiver`.
    fn mail_before(&self, entry: u64, receiver: u64, other_receivers: &[u64]) -> EarlierMail {
        let place = self.place_of(receiver);
        let depth = place.iter().zip(self.place_of(entry)).take_while(|(a, b)| a == b).count();
        let is_in_round = |other: &&u64| self.place_of(**other).starts_with(&place[..depth]);
        let Some(&other) = other_receivers.iter().rfind(is_in_round) else {
            return EarlierMail::None;
        };
        let acts = |entry| self.places.of(entry).is_some_and(|it| it.acts != Acts::Never);
        if self.places.entries_after(other).into_iter().take_while(|it| *it < receiver).any(acts) {
            EarlierMail::ActedOn
        } else {
            EarlierMail::Batched
        }
    }
}

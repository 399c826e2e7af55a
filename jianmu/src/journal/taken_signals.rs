//! The signals that `receive` nodes have taken, kept so that another attempt loses none.

use serde::Serialize;
use serde_json::Value;

use super::attempts::Ending;
use super::handlers::Doubt;
use super::neighbours::Beside;
use super::places::Remembered;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::table::Table;
use super::work::{Frame, Region};
use super::{Journal, RUN_ENTRY};
use crate::core::description::Description;
use crate::core::description::neighbours::Composite;
use crate::core::encoding::json::Json;
use crate::core::event::{Event, EventKind};
use crate::core::request::Answer;
use crate::core::store_error::StoreError;

/// What the name of the record of a taken signal starts with. The signal's name follows.
const RECEIVED: &str = "%received ";

/// What the names of the run's records of dropped signals start with. The rest is `signal's name/number`.
pub(super) const DROPPED: &str = "/dropped signal/";

const IS_UNREACHED: &str = "this signal was taken by an earlier attempt at a loop, which has now ended without it; \
    approve to receive the signal again, or deny to drop it";

const IS_HALTED: &str = "this signal was taken by a branch that a guard then halted, and the round of its loop has ended; \
    approve to receive the signal again, or deny to drop it; to have the halted branch continue by itself, end the \
    interrupting branch in a `force_failure`";

impl Table {
    /// The record of the signal that the leaf of `entry` has taken.
    fn signal_of(&self, entry: u64) -> Option<(&Key, &Json)> {
        let (key, record) = self.within(entry, RECEIVED).next()?;
        Some((key, record.result()?))
    }

    /// Takes the signal of this `name` from a leaf that an earlier attempt has run in place of the leaf at `place`.
    fn take_from_other_branch(
        &mut self,
        place: &[Frame],
        tree: &Description,
        name: &str,
    ) -> Option<Json> {
        let choices =
            Beside::leaf_at(tree, place).filter(|it| it.neighbours.composite == Composite::Arms);
        let arms =
            choices.flat_map(|it| [it.before(), it.after()].map(|arm| (it.neighbours.parent, arm)));
        let mut entries = arms.flat_map(|(choice, arm)| {
            let leaf_of = |entry: &u64| self.places.of(*entry).map_or(0, |it| it.leaf());
            let mut entries = self.places.unreached_in(arm);
            entries.retain(|entry| !tree.settles_own_condition(choice, leaf_of(entry)));
            entries
        });
        let (key, signal) = entries.find_map(|entry| {
            let (key, signal) = self.signal_of(entry)?;
            (key.name[RECEIVED.len()..] == *name).then(|| (key.clone(), signal.clone()))
        })?;
        self.remove(&key);
        Some(signal)
    }

    /// Takes a dropped signal of this `name` that the host wants received again, and forgets those that it does not.
    fn take_dropped(&mut self, name: &str) -> Option<Json> {
        if !self.has_dropped_signals {
            return None;
        }
        for key in self.keys_within(RUN_ENTRY, &format!("{DROPPED}{name}/")) {
            let record = &self.records[&key];
            if record.request().is_none() {
                let signal =
                    record.edited.clone().filter(|_| matches!(record.stage, Stage::Allowed));
                self.remove(&key);
                if let Some(signal) = signal {
                    return Json::of(&signal[0]).ok();
                }
            }
        }
        None
    }

    /// Tells the signal's sender, if the request at `key` is about a dropped signal that the `answer` does not want back.
    pub fn report_dropped_signal(&mut self, key: &Key, answer: &Answer) {
        let question = self.records.get(key).and_then(Record::request);
        let is_dropped = key.name.starts_with(DROPPED) && *answer != Answer::Approve;
        let Some(question) = question.filter(|_| is_dropped) else { return };
        let (signal, request) = (question.name.clone(), question.details["request"].as_u64());
        let event = Event::new(question.path.clone(), EventKind::SignalDropped { signal, request });
        self.events.push((0, event));
    }

    fn keep_signal(&mut self, place: &[Frame], name: &str, signal: Json) {
        let entry = self.places.entry_at(place).unwrap_or_else(|| self.new_entry());
        self.remember(entry, place);
        let record = Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(signal)) };
        self.put(Key { entry, name: [RECEIVED, name].concat() }, record);
    }
}

impl Journal {
    /// The signal of this `name` that the leaf at `place` is to get before any new signal.
    pub fn received(
        &self,
        place: &[Frame],
        tree: Option<&Description>,
        name: &str,
    ) -> Option<Json> {
        let table = &mut *self.table();
        if let Some(entry) = table.places.entry_at(place)
            && let Some(signal) = table.signal_of(entry).map(|(_, signal)| signal.clone())
        {
            table.places.note_reuse(entry, "receive");
            table.set_unreached(entry, false);
            return Some(signal);
        }
        let signal = tree.and_then(|tree| table.take_from_other_branch(place, tree, name));
        let signal = signal.or_else(|| table.take_dropped(name))?;
        table.keep_signal(place, name, signal.clone());
        Some(signal)
    }

    /// Whether the leaf at `place` gave up its wait in an earlier attempt, and took a signal in a later round. It must give up
    /// again, because a new signal would come ahead of the remembered ones.
    pub fn had_no_signal(&self, place: &[Frame], tree: &Description) -> bool {
        let [frames @ .., Frame(looping, round), Frame(leaf, _)] = place else { return false };
        let table = self.table();
        if !(table.places.has_unreached() && tree.may_give_up_in(*looping, *leaf)) {
            return false;
        }
        let is_later = |entry: u64| {
            table
                .places
                .of(entry)
                .is_some_and(|it| it.leaf() == *leaf && it.place()[frames.len()].1 > *round)
        };
        let unreached = table.places.unreached_in(Region { frames, nodes: *looping..looping + 1 });
        unreached.into_iter().any(|entry| is_later(entry) && table.signal_of(entry).is_some())
    }

    /// Keeps a signal for later attempts of the leaf at `place`.
    pub fn keep_received(&self, place: &[Frame], name: &str, signal: &impl Serialize) {
        match Json::of(signal) {
            Ok(_) if place.is_empty() => {}
            Ok(signal) => self.change(|table| table.keep_signal(place, name, signal)),
            Err(error) => self.refuse(StoreError::unencodable(error)),
        }
    }

    /// Whether the work in `region` has taken a signal, or has come to receive mail.
    pub fn has_taken_message(&self, region: Region<'_>) -> bool {
        let table = self.table();
        table.places.entries_in(region).into_iter().any(|entry| {
            let last = table.places.of(entry).and_then(|it| it.place().last());
            last.is_some_and(|frame| frame.1 >= Frame::FIRST_MARK)
                || table.signal_of(entry).is_some()
        })
    }

    /// Forgets the work in `region`, except that another attempt gets the signals that the work has taken.
    pub fn end_work_but_keep_signals(&self, region: Region<'_>) {
        self.change(|table| {
            let mut entries = table.places.entries_in(region);
            entries.retain(|entry| table.signal_of(*entry).is_none());
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Asks the host about each signal of a [halted branch](super::halted_rounds) in this `round`, which is ending. The
    /// guard may have interrupted the work on the signal, or have called that work off.
    pub fn ask_about_halted_signals(&self, round: Region<'_>, path_of: impl Fn(u32) -> String) {
        self.ask_about_dropped_signals(round, |it| it.preempted_by.is_some(), path_of, IS_HALTED);
    }

    /// Asks the host about each signal that only an earlier attempt has taken in these `rounds`, whose loop has succeeded.
    pub fn ask_about_unreached_signals(&self, rounds: Region<'_>, path_of: impl Fn(u32) -> String) {
        self.ask_about_dropped_signals(rounds, |_| true, path_of, IS_UNREACHED);
    }

    fn ask_about_dropped_signals(
        &self,
        region: Region<'_>,
        is_dropped: fn(&Remembered) -> bool,
        path_of: impl Fn(u32) -> String,
        note: &str,
    ) {
        if !self.table().places.has_unreached() {
            return;
        }
        self.change(|table| {
            for entry in table.places.unreached_in(region) {
                let dropped = table.places.of(entry).filter(|it| is_dropped(it));
                let Some((leaf, (key, signal))) =
                    dropped.map(|it| it.leaf()).zip(table.signal_of(entry))
                else {
                    continue;
                };
                let name = key.name[RECEIVED.len()..].to_owned();
                let details: Value = signal.decode().unwrap_or_default();
                let question = Key::of_run(&format!("{DROPPED}{name}/{entry:020}"));
                let record = Record {
                    lifetime: Lifetime::Work,
                    // In a list, since a signal with no fields is `null`.
                    edited: Some(Value::from([details.clone()])),
                    subject: Some(Box::new(Subject { path: path_of(leaf), name, details })),
                    doubt: Doubt::AskedBeforeRun,
                    ..Record::new(Stage::Unrecorded)
                };
                table.remove(&key.clone());
                table.put(question.clone(), record);
                table.put_to_host(&question, note);
            }
        });
    }
}

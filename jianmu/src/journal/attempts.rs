//! What is remembered when an attempt ends, and forgotten when its work does.

use super::earlier_errors::EarlierErrors;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Stage};
use super::table::Table;
use super::work::{Frame, Region};
use super::{Journal, LASTING_ENTRY};
use crate::core::encoding::json::Json;

/// The name of the record that a node leaves for its next attempt.
const LEFT: &str = "left";

/// Something that has ended, whose records are still to be dealt with.
pub(super) enum Ending {
    /// One attempt, in this entry.
    Attempt(u64),
    /// The work of this entry.
    Work(u64),
    /// The work of the nested tree of this number.
    Tree(u64),
}

impl Key {
    /// Where it is noted that an earlier attempt was halted in the tool call at this key, which had this `input`.
    pub fn of_halted_call(&self, input: Option<u64>) -> Self {
        let name = format!("{}%halted {:016x}", self.outer_scope(), input.unwrap_or_default());
        Self { entry: self.entry, name }
    }
}

impl Table {
    pub fn finish_endings(&mut self) {
        while let Some(ending) = self.endings.pop() {
            match ending {
                Ending::Attempt(entry) => {
                    self.expiries.remove(&entry);
                    self.claims.forget_entry(entry);
                    if let Some(scope) = self.interrupted_in(entry).map(Key::scope) {
                        self.end_attempt(entry, &scope);
                    } else if self.places.of(entry).is_some() {
                        if self.has_other_attempts {
                            self.note_left_out_steps(entry);
                            self.note_success_with_other_key(entry);
                            self.note_dropped_fallbacks(entry);
                        }
                        self.end_attempt(entry, "");
                    } else {
                        self.end_work(entry, "");
                    }
                }
                Ending::Work(entry) => {
                    self.changed_lists.remove(&entry);
                    if self.places.remove(entry).is_some() {
                        self.note_place(entry);
                    }
                    self.end_work(entry, "");
                }
                Ending::Tree(number) => {
                    let region = Region { frames: &[Frame::of_tree(number)], nodes: 0..u32::MAX };
                    let entries = self.places.entries_in(region);
                    self.endings.extend(entries.into_iter().map(Ending::Work));
                }
            }
        }
    }

    /// The records in `scope` that no future works on. Those that were under way have been interrupted.
    fn idle_records(&mut self, entry: u64, scope: &str) -> Vec<Key> {
        let mut keys = self.keys_within(entry, scope);
        keys.retain(|key| !self.claims.is_claimed(key));
        // Inner ones come first, since an outer one may move and take them along.
        for key in keys.iter().rev() {
            self.interrupt(key);
        }
        keys
    }

    /// Keeps, of the records in `scope`, what another attempt needs.
    pub fn end_attempt(&mut self, entry: u64, scope: &str) {
        if self.has_failures {
            self.note_similar_successes(entry, scope);
            self.forget_failed_step_keys(entry, scope);
        }
        for key in self.idle_records(entry, scope) {
            let Some(record) = self.records.get(&key) else { continue };
            if let Some(tree) = record.tree {
                self.await_attempt(Region { frames: &[Frame::of_tree(tree)], nodes: 0..u32::MAX });
            }
            let record = &self.records[&key];
            if record.is_finished_private_call() {
                self.keep_finished_call(&key);
                continue;
            }
            let may_last = matches!(record.lifetime, Lifetime::Work | Lifetime::Unstated);
            if !(record.earlier_errors.is_empty() || matches!(record.stage, Stage::FailedEarlier)) {
                self.edit(&key, |record| record.earlier_errors = EarlierErrors::default());
            }
            self.note_halted_call(&key);
            let record = &self.records[&key];
            if record.is_sent() {
                self.set_stage(&key, Stage::Sent);
                self.edit(&key, |record| record.is_earlier = true);
            } else if !(record.is_unknown() || (may_last && record.is_decided())) {
                self.remove_and_note_failure(&key);
            } else if !record.is_earlier || record.is_reached {
                self.edit(&key, |record| {
                    record.is_earlier = true;
                    record.is_reached = false;
                    record.is_replay_due = false;
                });
            }
        }
    }

    /// Notes it if the record at `key` is of a tool call that has been halted, and may simply run again. Budgets have
    /// counted that call.
    fn note_halted_call(&mut self, key: &Key) {
        let call = &self.records[key];
        if call.is_tool_call && matches!(call.stage, Stage::Begun) {
            let note =
                Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(Json::null())) };
            self.put(key.of_halted_call(call.input), note);
        }
    }

    /// Removes the records in `scope`, except for unknown outcomes. Any other question about an effect is withdrawn.
    pub fn end_work(&mut self, entry: u64, scope: &str) {
        self.forget_failed_step_keys(entry, scope);
        for key in self.idle_records(entry, scope) {
            self.report_unused_result(&key);
            if self.unknown.contains(&key) && !self.records[&key].doubt.is_asked() {
                let seed = self.seed_of(&key);
                self.edit(&key, |record| {
                    record.lifetime = Lifetime::Request;
                    record.seed = Some(seed);
                });
            } else {
                self.remove(&key);
            }
        }
    }

    /// The interrupted call that has `entry` to itself, if one has.
    fn interrupted_in(&self, entry: u64) -> Option<&Key> {
        self.interrupted
            .range(Key { entry, name: String::new() }..)
            .next()
            .filter(|key| key.entry == entry)
    }

    /// Whether a model that makes this interrupted call again, in any later turn, must be told of it.
    fn outlasts_run(&self, call: &Key) -> bool {
        self.records
            .get(call)
            .is_some_and(|it| !matches!(it.stage, Stage::Begun | Stage::Failed(_)))
    }
}

impl Journal {
    /// What an earlier attempt of the node at `place` has left with [`leave_for_next_attempt`](Self::leave_for_next_attempt).
    pub fn left_by_last_attempt(&self, place: &[Frame]) -> Option<Json> {
        let table = self.table();
        let key = Key { entry: table.places.entry_at(place)?, name: LEFT.to_owned() };
        let Stage::Done(value) = &table.records.get(&key)?.stage else { return None };
        Some(value.clone())
    }

    /// Keeps a `value` for the node at `place`, which has no effects of its own, until its work ends.
    pub fn leave_for_next_attempt(&self, place: &[Frame], value: Json) {
        let entry = self.entry_at(place);
        self.change(|table| {
            table.remember_as(entry, place, Acts::Never);
            let record = Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(value)) };
            table.put(Key { entry, name: LEFT.to_owned() }, record);
        });
    }

    /// Notes that the code of a leaf has returned an error.
    pub fn note_failed_leaf(&self, entry: u64) {
        self.table().note_failed_code(entry, "");
    }

    /// Notes that a leaf has ended or been halted.
    pub fn end_attempt(&self, entry: u64) {
        self.change(|table| table.endings.push(Ending::Attempt(entry)));
    }

    /// Notes that the code inside an effect is to run again from its top.
    pub(super) fn end_attempt_inside(&self, key: &Key) {
        self.change(|table| {
            table.has_other_attempts = true;
            table.end_attempt(key.entry, &key.scope());
        });
    }

    pub fn end_work(&self, region: Region<'_>) {
        self.change(|table| {
            let entries = table.places.entries_in(region);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Keeps the round with which the loop `looping` has succeeded, for the next attempt at that loop.
    pub fn keep_last_round(&self, round: Region<'_>, looping: u32) {
        let table = &mut *self.table();
        for entry in table.places.entries_in(round) {
            // An outer node has a smaller id.
            if let Some(remembered) = table.places.get_mut(entry)
                && remembered.in_success_of.is_none_or(|other| other > looping)
            {
                remembered.in_success_of = Some(looping);
                table.note_place(entry);
            }
        }
    }

    /// Forgets a round after which `looping` tries afresh, but not the parts of an earlier success that it did not reach.
    pub fn end_unsuccessful_round(&self, round: Region<'_>, looping: u32) {
        self.change(|table| {
            let mut entries = table.places.entries_in(round);
            entries.retain(|entry| {
                let succeeded = table.places.of(*entry).and_then(|it| it.in_success_of);
                succeeded.is_none_or(|other| other > looping)
            });
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Forgets a reactive branch that has ended by itself, but not what a guard inside it has halted.
    pub fn end_branch(&self, region: Region<'_>) {
        self.change(|table| {
            let mut entries = table.places.entries_in(region);
            entries.retain(|entry| {
                table.places.of(*entry).is_some_and(|it| it.preempted_by.is_none())
            });
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Notes that `composite` has halted this branch, or has returned to it.
    pub fn set_preempted(&self, branch: Region<'_>, composite: u32, is_preempted: bool) {
        let table = &mut *self.table();
        let (old, new) =
            if is_preempted { (None, Some(composite)) } else { (Some(composite), None) };
        if is_preempted {
            table.await_attempt(branch.clone());
        }
        for entry in table.places.entries_in(branch) {
            if let Some(remembered) = table.places.get_mut(entry)
                && remembered.preempted_by == old
            {
                remembered.preempted_by = new;
                table.note_place(entry);
            }
        }
    }

    pub fn reused_in(&self, region: Region<'_>) -> Option<String> {
        let places = &self.table().places;
        places.entries_in(region).into_iter().find_map(|entry| places.of(entry)?.reused.clone())
    }

    /// Ends all work, for a run that has finished or starts afresh.
    pub fn clear(&self) {
        {
            let table = &mut *self.table();
            if table.records.is_empty() && table.places.is_empty() {
                table.counters.restarts += 1;
                return;
            }
        }
        self.change(|table| {
            let with_records = table.records.keys().map(|key| key.entry);
            let mut entries = Vec::from_iter(with_records.chain(table.places.entries_after(0)));
            entries.dedup();
            entries
                .retain(|entry| *entry != LASTING_ENTRY && table.interrupted_in(*entry).is_none());
            table.endings.extend(entries.into_iter().map(Ending::Work));
            table.finish_endings();
            let ended = table.interrupted.iter().filter(|call| !table.outlasts_run(call));
            for call in Vec::from_iter(ended.cloned()) {
                table.drop_interrupted(&call);
            }
            table.finish_endings();
            table.expiries.clear();
            table.counters.restarts += 1;
        });
    }
}

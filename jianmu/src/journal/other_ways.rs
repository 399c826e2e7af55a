//! Whether an attempt is going another way than an earlier attempt, and so is leaving an effect behind.
//!
//! An attempt that retraces the earlier one reuses each finished effect, and then goes on. But a declined card may work
//! the second time, or a model may choose another arm of a `match`. The effect that is left behind may then have done the
//! job of a new effect, as a bank transfer has, or undone what the new effect relies on, as a refund has. The journal
//! cannot tell, so the host is asked before the new effect runs.

use super::Journal;
use super::ctx::Ctx;
use super::handlers::Doubt;
use super::hidden::RunningLeaf;
use super::neighbours::Beside;
use super::places::Acts;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::recorder::{is_operation, is_receive};
use super::shared::Shared;
use super::table::Table;
use super::verdict::Verdict;
use super::work::{Frame, Region};
use crate::core::description::neighbours::Composite;
use crate::core::digest::digest_value;
use crate::core::encoding::json::Json;

/// What follows an effect's name in the name of the record which says that the effect has failed in an earlier attempt.
pub(super) const FAILED: &str = " failed";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EffectKind {
    /// A step, a tool leaf or a role leaf that happens at most once.
    AtMostOnce,
    Idempotent,
    ModelsCall,
    /// A send or a spawn.
    Operation,
}

/// An effect that has not succeeded, and is about to run.
pub(super) struct NewEffect<'a> {
    pub kind: EffectKind,
    pub key: &'a Key,
    /// For a send, a spawn or a role leaf, a digest of what it is given.
    pub input: Option<u64>,
    /// The name under which its code has noted its failure.
    pub name: &'a str,
    pub shared: &'a Shared,
    pub leaf: &'a RunningLeaf,
    pub place: &'a [Frame],
    /// Whether it runs inside another effect of its leaf. The neighbours of the leaf have been searched for that effect.
    pub is_inside_effect: bool,
}

impl Key {
    pub fn of_failure(&self) -> Self {
        Self { entry: self.entry, name: [&self.name, FAILED].concat() }
    }
}

impl Record {
    /// Whether it is from an earlier attempt or from before a resume, and the code has not come to it since.
    pub fn is_unreached(&self) -> bool {
        let is_earlier = self.is_earlier || matches!(self.stage, Stage::Settled(_));
        (is_earlier && !self.is_reached) || (self.replays_due > 0 && self.error().is_none())
    }
}

impl NewEffect<'_> {
    /// What to tell the host, if the effect would leave another behind.
    pub fn note(&self, table: &Table) -> Option<String> {
        let mut left = self.left_behind_in_code(table);
        left.extend(self.left_behind_in_tree(table));
        let Some(first) = left.first() else { return table.note_of_halted_round(self.input) };
        Some(format!(
            "it has not succeeded, but an earlier attempt went another way and ran `{}`, which may have done its job or \
            undone earlier work; deny it to run nothing, or approve to run it as well; to be spared this question, mark \
            a check or a handler that changes nothing `read_only`",
            table.name_of(first)
        ))
    }

    /// Notes that the host has allowed the effect, and with it the rest of its way.
    pub fn allow(&self, table: &mut Table) {
        for key in self.left_behind_in_code(table) {
            table.note_reached(&key);
        }
        for key in self.left_behind_in_tree(table) {
            table.edit(&key, |record| record.is_no_fallback = true);
        }
    }

    /// Whether its function has not come to a step that an earlier attempt has finished.
    pub fn passes_over_step(&self, table: &Table) -> bool {
        self.is_first_try(table) && !self.left_behind_in_code(table).is_empty()
    }

    /// The effects of the same function that it would leave behind.
    fn left_behind_in_code(&self, table: &Table) -> Vec<Key> {
        if !table.has_other_attempts || self.kind == EffectKind::ModelsCall {
            return Vec::new();
        }
        let is_first_try = self.is_first_try(table);
        if !(is_first_try || table.has_handlers) {
            return Vec::new();
        }
        let is_left = |(key, record): &(&Key, &Record)| {
            let is_fallback = record.follows_failure_of.contains(self.name)
                && (record.is_unreached()
                    || (record.is_earlier && self.kind != EffectKind::Operation));
            let is_passed_over = is_first_try && record.is_unreached() && !record.is_kept_call();
            (is_fallback || is_passed_over)
                && key.outer_scope() == self.key.outer_scope()
                && (key.tag().zip(self.key.tag()).is_none_or(|(other, own)| other == own)
                    || (is_fallback
                        && self.has_failed_before(table)
                        && table.is_only_success(key, self.key)))
                && table.still_stands(key)
        };
        let steps = table.within(self.key.entry, self.key.outer_scope());
        steps.filter(is_left).map(|(key, _)| key.clone()).collect()
    }

    /// Whether no attempt has come to this step, with any step key, or to an operation of this kind.
    fn is_first_try(&self, table: &Table) -> bool {
        let Key { entry, .. } = *self.key;
        let stem = self.key.stem();
        // A deploy may give a step a step key or `once_per_run`, or take that away.
        let form_of = |key: &Key| (key.tag().is_some(), key.is_of_once_per_run());
        match self.kind {
            EffectKind::AtMostOnce => table.within(entry, stem).all(|(key, record)| {
                key.stem() != stem
                    || form_of(key) != form_of(self.key)
                    || (key == self.key && record.is_waiting_to_run())
            }),
            // The stem of an operation ends in a digest of what the operation is given.
            EffectKind::Operation => {
                let kind = stem.rsplit_once(' ').map_or(stem, |(kind, _)| kind);
                table.within(entry, kind).next().is_none()
            }
            EffectKind::Idempotent | EffectKind::ModelsCall => false,
        }
    }

    /// The effects of other leaves that it would leave behind.
    fn left_behind_in_tree(&self, table: &Table) -> Vec<Key> {
        let mut left = Vec::new();
        if self.is_inside_effect || table.places.is_last_and_all_reached(self.key.entry) {
            return left;
        }
        let own_tree = self.leaf.tree(self.shared);
        for beside in self.leaf.beside(self.shared, table, self.place) {
            // The trees around a model's call have been searched for that call.
            let is_own_tree = own_tree.is_some_and(|tree| std::ptr::eq(tree, beside.tree));
            if is_own_tree || self.kind == EffectKind::ModelsCall || !self.is_below_models_call() {
                left.extend(self.left_behind_beside(table, &beside));
            }
        }
        if self.has_failed_before(table) {
            left.extend(self.success_in_later_round(table));
            left.extend(table.orphans_after(self.key.entry));
        }
        left.retain(|key| table.still_stands(key) && !table.records[key].is_no_fallback);
        left
    }

    /// The one success of this leaf in a `while`, if a later round has had it. That is how a loop tries one provider after
    /// another.
    fn success_in_later_round(&self, table: &Table) -> Vec<Key> {
        let Some(own) = table.places.of(self.key.entry) else { return Vec::new() };
        let [frames @ .., Frame(looping, _), _] = own.place() else { return Vec::new() };
        let node = self.leaf.tree(self.shared).and_then(|tree| tree.get(*looping));
        if !node.is_some_and(|node| node.is_one_of(&["while"])) {
            return Vec::new();
        }
        let mut entries = table.places.entries_in(Region { frames, nodes: *looping..looping + 1 });
        entries.retain(|entry| table.places.of(*entry).is_some_and(|it| it.leaf() == own.leaf()));
        let mut successes =
            entries.iter().map(|it| table.effects_of(*it)).filter(|it| !it.is_empty());
        match (successes.next(), successes.next()) {
            (Some(only), None) if only[0].entry > self.key.entry => only,
            _ => Vec::new(),
        }
    }

    fn is_below_models_call(&self) -> bool {
        self.leaf.lineage().any(|leaf| leaf.is_in_models_call)
    }

    fn left_behind_beside(&self, table: &Table, beside: &Beside<'_>) -> Vec<Key> {
        let (tree, parent) = (beside.tree, beside.neighbours.parent);
        let composite = beside.neighbours.composite;
        let leaf_of = |entry: &u64| table.places.of(*entry).map_or(0, |it| it.leaf());
        let mut before = table.places.unreached_in(beside.before());
        let mut after = Vec::new();
        match composite {
            Composite::Fallbacks => after = table.places.entries_in(beside.after()),
            Composite::Arms => {
                before.extend(table.places.entries_in(beside.after()));
                before.retain(|entry| !tree.settles_own_condition(parent, leaf_of(entry)));
            }
            Composite::Sequence => {
                let is_optional = tree.is_optional_in(parent, beside.leaf);
                // What was left out may be an alternative to this effect, or the undo of an earlier effect.
                before.retain(|entry| {
                    tree.can_be_left_out_of(parent, leaf_of(entry))
                        && (is_optional || table.has_effect_before(*entry))
                });
                if is_optional || self.has_failed_before(table) {
                    after = table.places.entries_in(beside.after());
                    let is_inverted = tree.is_inverted_in(parent, beside.leaf);
                    after.retain(|entry| {
                        let leaf = leaf_of(entry);
                        is_inverted
                            || tree.is_conditional_in(parent, leaf)
                            || tree.reads_result_of(leaf, beside.leaf)
                    });
                }
            }
        }
        // A motion or a status update is idempotent, and a changed world is reason enough to make another.
        let mut left = table.records_of(before);
        left.retain(|key| {
            self.kind != EffectKind::Idempotent
                && !(composite == Composite::Sequence && table.records[key].is_kept_call())
        });
        left.extend(table.records_of(after));
        // `repeats` compares one call of a model with that of a fallback agent.
        if self.kind == EffectKind::ModelsCall && composite == Composite::Fallbacks {
            left.retain(|key| table.records[key].identity.is_none());
        }
        left
    }

    fn has_failed_before(&self, table: &Table) -> bool {
        table.has_other_attempts && table.records.contains_key(&self.key.of_failure())
    }

    /// Notes that the effect runs. If an earlier attempt has failed at it, the two attempts are on the same way again.
    pub fn note_run(&self, table: &mut Table) {
        if !self.has_failed_before(table) {
            return;
        }
        table.remove(&self.key.of_failure());
        for key in table.keys_within(self.key.entry, self.key.outer_scope()) {
            if table.records[&key].is_unreached() {
                table.note_reached(&key);
            }
        }
    }

    /// Asks the host, if the effect would leave another behind, and has no record of its own to hold the request. Gives
    /// the reason, if the effect is not to run.
    pub async fn ask(&self, outer: Option<u64>, subject: Subject) -> Result<(), String> {
        let journal: &Journal = &self.shared.journal;
        let verdict = journal.wait_for((self.key.entry, outer), |table| {
            let Some(note) = self.note(table) else { return Ok(Verdict::Unrelated) };
            table.remember(self.key.entry, self.place);
            let question = self.key.of_question();
            let verdict = table.ask_for_verdict(self.key, &question, || subject.clone(), &note)?;
            table.forget_halted(self.input);
            if let Verdict::NewWork(_) = verdict {
                self.allow(table);
            }
            Ok(verdict)
        });
        match verdict.await {
            Verdict::Unrelated | Verdict::NewWork(_) => Ok(()),
            Verdict::SameWork => Err(ALREADY_DONE.to_owned()),
            Verdict::Denied(reason) => Err(reason),
        }
    }
}

/// Why a send, a spawn or a role leaf does not run, if the host has answered with a value.
pub(super) const ALREADY_DONE: &str = "its job has been done in another way";

impl Record {
    /// Whether it is the record of an effect that has not run, and that the host has been asked about.
    pub fn is_waiting_to_run(&self) -> bool {
        self.doubt == Doubt::AskedBeforeRun || matches!(self.stage, Stage::Allowed)
    }
}

impl Table {
    /// Whether the record at `key` is of an effect that has happened, and that nothing has put in doubt. A handler that is
    /// in doubt was a refund, and the host has had the charge made again.
    pub fn still_stands(&self, key: &Key) -> bool {
        self.records[key].doubt.is_none() && self.has_happened(key) && !is_receive(&key.name)
    }

    pub fn note_reached(&mut self, key: &Key) {
        self.edit(key, |record| (record.is_reached, record.replays_due) = (true, 0));
    }

    /// Notes it if the leaf of `entry`, whose attempt is ending, has left out one of its finished steps.
    pub fn note_left_out_steps(&mut self, entry: u64) {
        let is_left_out = |(key, record): (&Key, &Record)| {
            record.is_unreached() && !record.is_kept_call() && self.still_stands(key)
        };
        if self.has_other_attempts && self.within(entry, "").any(is_left_out) {
            self.set_unreached(entry, true);
        }
    }

    /// Whether the record at `key` is of the same step as `other`, and no other use of that step has happened.
    fn is_only_success(&self, key: &Key, other: &Key) -> bool {
        let mut uses = self.within(key.entry, key.stem()).map(|(key, _)| key);
        key.stem() == other.stem()
            && uses.all(|it| it == key || it.stem() != key.stem() || !self.has_happened(it))
    }

    /// Replaces the record at `key`, whose attempt has ended, by a note that its effect has failed, if it has.
    pub fn remove_and_note_failure(&mut self, key: &Key) {
        let has_failed = self.records.get(key).is_some_and(|record| {
            matches!(record.stage, Stage::Failed(_) | Stage::FailedFatally(_))
                && matches!(record.lifetime, Lifetime::Work | Lifetime::Idempotent)
        });
        self.remove(key);
        if has_failed && !is_operation(&key.name) {
            let note = Record::new(Stage::FailedEarlier);
            self.put(key.of_failure(), Record { lifetime: Lifetime::Work, ..note });
        }
    }
}

impl Journal {
    /// Notes at the place of the loop `looping` that its `round`, which is about to be forgotten, has had an effect, if it has.
    pub fn note_acts_of_round(&self, round: Region<'_>, looping: u32) {
        const NAME: &str = "a loop#1";
        let table = &mut *self.table();
        if table.places.is_empty() {
            return;
        }
        let outer = round.frames.iter().copied().take_while(|frame| frame.0 != looping);
        let place = &Vec::from_iter(outer.chain([Frame(looping, 0)]));
        let own = table.places.entry_at(place);
        if own.is_some_and(|entry| table.within(entry, NAME).next().is_some()) {
            return;
        }
        let has_acted =
            table.places.entries_in(round).iter().any(|it| !table.effects_of(*it).is_empty());
        if has_acted && let Ok(nothing) = Json::of(&()) {
            let entry = own.unwrap_or_else(|| table.new_entry());
            table.remember_as(entry, place, Acts::Never);
            let note = Record {
                lifetime: Lifetime::Work,
                input: Some(0),
                ..Record::new(Stage::Done(nothing))
            };
            table.put(Key { entry, name: NAME.to_owned() }, note);
        }
    }
}

impl Ctx {
    /// Asks the host, if the role leaf `name` would leave an effect behind. Its work is kept as the value `work`. Gives the
    /// reason, if the leaf is not to run.
    pub(crate) async fn ask_if_leaf_may_run(
        &self,
        name: &str,
        work: &str,
        task: &serde_json::Value,
    ) -> Result<(), String> {
        let effect = NewEffect {
            kind: EffectKind::Operation,
            key: &self.key(work, 1),
            input: Some(digest_value(task)),
            name,
            shared: &self.shared,
            leaf: &self.running_leaf(),
            place: &self.place,
            is_inside_effect: !self.scope.is_empty(),
        };
        let subject = Subject { path: self.path(), name: name.to_owned(), details: task.clone() };
        effect.ask(self.outer, subject).await
    }
}

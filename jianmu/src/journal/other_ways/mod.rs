//! Whether an attempt is going another way than an earlier attempt, and so is leaving an effect behind.
//!
//! An attempt that retraces the earlier one reuses each finished effect, and then goes on. But a declined card may work
//! the second time, or a model may choose another arm of a `match`. The effect that is left behind may then have done the
//! job of a new effect, as a bank transfer has, or undone what the new effect relies on, as a refund has. The journal
//! cannot tell, so the host is asked before the new effect runs.

mod in_function;
mod in_tree;
mod similar_keys;

pub(super) use self::in_function::FAILED;
pub(super) use self::similar_keys::OtherFields;
use crate::core::digest::digest_value;
use crate::journal::Journal;
use crate::journal::ctx::Ctx;
use crate::journal::handlers::Doubt;
use crate::journal::hidden::RunningLeaf;
use crate::journal::record::{Key, Record, Stage, Subject};
use crate::journal::recorder::is_receive;
use crate::journal::shared::Shared;
use crate::journal::table::Table;
use crate::journal::verdict::Verdict;
use crate::journal::work::Frame;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum EffectKind {
    /// A step, a tool leaf or a role leaf that happens at most once.
    AtMostOnce,
    Idempotent,
    ModelsCall,
    /// A send or a spawn.
    Operation,
}

/// An effect that has not succeeded, and is about to run.
pub(in crate::journal) struct NewEffect<'a> {
    pub kind: EffectKind,
    pub key: &'a Key,
    /// For a send, a spawn or a role leaf, a digest of what it is given.
    pub input: Option<u64>,
    pub is_tool_call: bool,
    /// The name under which its code has noted its failure.
    pub name: &'a str,
    pub shared: &'a Shared,
    pub leaf: &'a RunningLeaf,
    pub place: &'a [Frame],
    /// Whether it runs inside another effect of its leaf. The neighbours of the leaf have been searched for that effect.
    pub is_inside_effect: bool,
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
        let in_code = self.left_behind_in_code(table);
        for key in &in_code {
            table.note_reached(key);
        }
        for key in [in_code, self.left_behind_in_tree(table)].concat() {
            table.edit(&key, |record| record.is_no_fallback = true);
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

    /// The same, but a handler that has not failed may be a fallback all the same. The host may have let an earlier effect
    /// run again because that is harmless, and not because the handler had undone it.
    pub fn may_have_done_job(&self, key: &Key) -> bool {
        let Record { doubt, is_of_failed_handler, .. } = &self.records[key];
        self.still_stands(key) || (matches!(doubt, Doubt::Precedes(_)) && !is_of_failed_handler)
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
            is_tool_call: false,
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

//! An effect that may have been done before, with a [dead letter](crate::journal::dead_letters) in hand.
//!
//! An idempotent effect may have acted though it has failed or been halted, and its record then goes with its attempt. So in
//! an agent, such an effect leaves a *trace*: a second record, which holds its idempotency key until its work ends.

use super::{Effect, Intent, Owner};
use crate::journal::claim::Activity;
use crate::journal::dead_letters::Sought;
use crate::journal::record::{Key, Lifetime, Record, Seed, Stage};
use crate::journal::table::Table;
use crate::journal::verdict::Verdict;

impl Effect<'_> {
    /// Where its trace is kept, if it leaves one.
    fn trace_key(&self, table: &Table) -> Option<Key> {
        let is_idempotent =
            self.lifetime == Lifetime::Idempotent && matches!(self.owner, Owner::Node(_));
        (is_idempotent && table.failed_rounds.is_some()).then(|| self.key.of_trace())
    }

    /// Notes that it is about to begin.
    pub(super) fn leave_trace(&self, table: &mut Table) {
        let Some(key) = self.trace_key(table) else { return };
        let seed = Some(table.seed_of(&self.key));
        let trace = Record::new(Stage::Tried);
        table.put(key, Record { lifetime: Lifetime::Work, input: self.input, seed, ..trace });
    }

    /// The seed under which the same work has been tried.
    pub(super) fn traced_seed(&self, table: &Table) -> Option<Seed> {
        table.records.get(&self.trace_key(table)?).filter(|trace| trace.input == self.input)?.seed
    }

    /// Asks the host whether it is the same work as an effect that was set aside. Gives the reason, if the host denies it.
    pub(super) fn ask_about_dead_letter(
        &self,
        table: &mut Table,
        intent: Intent<'_>,
    ) -> Result<Option<String>, Activity> {
        if !table.has_had_dead_letter() {
            return Ok(None);
        }
        let trace = self.trace_key(table);
        let is_node_work = matches!(self.owner, Owner::Node(_)) && self.lifetime == Lifetime::Work;
        if !(is_node_work || trace.is_some() || self.is_in_private_chat) {
            return Ok(None);
        }
        let sought = Sought {
            key: trace.as_ref().unwrap_or(&self.key),
            input: self.input,
            place: &self.cx.place,
            held_calls: self.is_in_private_chat.then_some(self.held_calls),
        };
        match table.verdict_on(&sought, || self.subject(intent.name, intent.details)) {
            Err(flush) => {
                self.wait_for_flush(table, flush);
                Err(Activity::Settling)
            }
            Ok(Verdict::Denied(reason)) => Ok(Some(reason)),
            Ok(Verdict::SameWork) if self.is_in_private_chat => {
                table.edit(&self.key, |record| {
                    record.lifetime = self.lifetime;
                    record.is_earlier = false;
                    record.caller = self.cx.caller;
                });
                Ok(None)
            }
            Ok(_) => Ok(None),
        }
    }
}

//! Asking the host whether an effect that is coming up is the same work as an effect that has happened.
//!
//! The request has a record of its own, so the effect's record stays as it is until the host has answered.

use super::Journal;
use super::claim::Activity;
use super::dead_letters::Sought;
use super::handlers::Doubt;
use super::record::{Key, Lifetime, Record, Stage, Subject};
use super::table::Table;
use crate::core::digest::digest;
use crate::core::encoding::json::Json;

/// What is to be done about an effect that is coming up.
pub(crate) enum Verdict {
    /// There was nothing to ask.
    Unrelated,
    /// It is the same work, and has the earlier effect's record.
    SameWork,
    /// It is new work. The earlier effect had this result.
    NewWork(Option<Json>),
    Denied(String),
}

impl Key {
    /// Where a request about the effect at this key is kept. The request ends with the effect's work.
    pub fn of_question(&self) -> Self {
        let name = format!("{}%asked {:016x}", self.outer_scope(), digest([self.name.as_bytes()]));
        Self { entry: self.entry, name }
    }
}

impl Table {
    /// Asks the host about the record at `earlier`, and keeps the request at `question`. While the host has not answered,
    /// the error is the flush that stores the request.
    pub fn ask_for_verdict(
        &mut self,
        earlier: &Key,
        question: &Key,
        subject: impl FnOnce() -> Subject,
        note: &str,
    ) -> Result<Verdict, u64> {
        if !self.records.contains_key(question) {
            let record = Record {
                lifetime: Lifetime::Work,
                seed: Some(self.seed_of(earlier)),
                subject: Some(Box::new(subject())),
                doubt: Doubt::AskedBeforeRun,
                ..Record::new(Stage::Unrecorded)
            };
            self.put(question.clone(), record);
            self.put_to_host(question, note);
        }
        let verdict = match self.records.get(question).map(|record| &record.stage) {
            Some(Stage::Asked { flush, .. }) => return Err(*flush),
            Some(Stage::Allowed) => {
                Verdict::NewWork(self.records.get(earlier).and_then(Record::result).cloned())
            }
            Some(Stage::Denied(reason)) => Verdict::Denied(reason.clone()),
            _ => Verdict::SameWork,
        };
        self.remove(question);
        Ok(verdict)
    }
}

impl Journal {
    /// Waits for [`Table::verdict_on`], in the leaf of this `entry`, and inside the effect whose claim has the number `outer`.
    pub(super) async fn wait_for_verdict(
        &self,
        sought: Sought<'_>,
        inside: (u64, Option<u64>),
        subject: Subject,
    ) -> Verdict {
        self.wait_for(inside, |table| table.verdict_on(&sought, || subject.clone())).await
    }

    /// The same, for the verdict that `ask` gives.
    pub(super) async fn wait_for(
        &self,
        (entry, outer): (u64, Option<u64>),
        ask: impl Fn(&mut Table) -> Result<Verdict, u64>,
    ) -> Verdict {
        let waiter = self.waiter(entry, outer);
        self.until(|table, waker| {
            let verdict = ask(table);
            if let Err(flush) = verdict {
                table.claims.edit(waiter.1, |claim| {
                    claim.activity = Activity::Settling;
                    claim.flush = flush;
                    claim.waker = waker;
                });
            }
            verdict.ok()
        })
        .await
    }
}

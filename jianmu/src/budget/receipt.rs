//! Receipts, by which a store adds a charge only once.
//!
//! Spending is stored before the run's commit, so a crash between the two writes leaves a tool call that is paid for and
//! that the run does not know of. So a run numbers its tool calls, and the store keeps a receipt of each charge until the
//! commit has landed. A resumed run that finds the receipt for its next call is not charged again.

use std::sync::Arc;

use super::stored::{key, read};
use super::{Budget, Home};
use crate::journal::Journal;
use crate::journal::ctx::Ctx;
use crate::store::{Store, StoreError, Swap};

/// The key of a record that is written together with one charge.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Receipt(String);

impl Receipt {
    pub(super) fn new(name: &str) -> Self {
        Self(key("budget-receipt", name))
    }

    pub async fn is_stored(&self, store: &dyn Store) -> Result<bool, StoreError> {
        Ok(read(store, &self.0).await?.is_some())
    }

    /// The change that stores it.
    pub fn issue(&self) -> Swap {
        Swap::new(&self.0, None, Some(Vec::new()))
    }

    async fn remove(self, store: Arc<dyn Store>) -> Result<(), StoreError> {
        store.swap_records(vec![Swap::new(self.0, Some(Vec::new()), None)]).await.map(drop)
    }
}

/// The receipts of one tool call. Drop this once the call's intent is stored, and the next commit removes them.
#[must_use]
pub(crate) struct CallReceipts<'a> {
    pub(super) cx: &'a Ctx,
    pub(super) receipts: Vec<Receipt>,
}

impl Drop for CallReceipts<'_> {
    fn drop(&mut self) {
        let Some((store, _)) = self.cx.shared.home() else { return };
        for receipt in self.receipts.drain(..) {
            self.cx.shared.journal.before_next_commit(Box::pin(receipt.remove(store.clone())));
        }
    }
}

impl Budget {
    /// The name of the note in which a run counts the tool calls that it has charged to this budget.
    fn note_of_calls(&self) -> String {
        format!("/budget-calls/{}", self.name)
    }

    fn calls_of_run(&self, journal: &Journal) -> u64 {
        journal.note(&self.note_of_calls()).unwrap_or(0)
    }

    /// What the keys of the run's receipts start with, if its spending is stored apart from its commits.
    fn receipts_prefix(&self, cx: &Ctx) -> Option<String> {
        let (_, run) = cx.shared.home().filter(|_| !matches!(self.home, Home::Run(_)))?;
        let (nonce, restarts) = cx.shared.journal.identity();
        Some(Receipt::new(&format!("{run}/{nonce}/{restarts}/{}", self.name)).0 + "/")
    }

    /// The run's receipts that are in the store.
    pub(super) async fn stored_receipts(&self, cx: &Ctx) -> Result<Vec<Receipt>, StoreError> {
        let Some((prefix, (store, _))) = self.receipts_prefix(cx).zip(cx.shared.home()) else {
            return Ok(Vec::new());
        };
        Ok(store.records(&prefix).await?.into_iter().map(|(key, _)| Receipt(key)).collect())
    }

    /// The receipt for the run's next tool call, if that needs one.
    pub(super) fn next_receipt(&self, cx: &Ctx) -> Option<Receipt> {
        let prefix = self.receipts_prefix(cx)?;
        Some(Receipt(format!("{prefix}{}", self.calls_of_run(&cx.shared.journal))))
    }

    /// Gives the run's next tool call another receipt.
    pub(super) fn count_call(&self, journal: &Journal) {
        journal.set_note(self.note_of_calls(), &self.calls_of_run(journal).saturating_add(1));
    }
}

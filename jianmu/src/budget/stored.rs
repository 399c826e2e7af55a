//! What a budget has spent, as a record in the store that all runs and processes share.

use std::sync::Arc;

use super::receipt::Receipt;
use super::{Budget, Spent};
use crate::core::lock;
use crate::store::{Store, StoreError, Swap};

/// The quotes keep one name from being the start of another.
pub(super) fn key(kind: &str, name: &str) -> String {
    format!("{kind}/{}", serde_json::Value::from(name))
}

pub(super) async fn read(store: &dyn Store, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
    let records = store.records(key).await?;
    Ok(records.into_iter().find(|(found, _)| found == key).map(|(_, value)| value))
}

impl Budget {
    /// Reads what has been spent under its name. Gives that, and the record as it stands.
    pub(super) async fn read_spending(
        &self,
        store: &dyn Store,
    ) -> Result<(Spent, Option<Vec<u8>>), StoreError> {
        let record = read(store, &key("budget", &self.name)).await?;
        let spent = record.as_deref().map(serde_json::from_slice).transpose().map_err(|error| {
            StoreError::Corrupt(format!("the budget `{}` is unreadable: {error}", self.name))
        })?;
        let spent = spent.unwrap_or_default();
        self.note_stored(spent);
        Ok((spent, record))
    }

    fn note_stored(&self, spent: Spent) {
        let total = &mut lock(&self.account).total;
        *total = total.combine(spent, u64::max);
    }

    /// Adds `amount` to what has been spent under its name. With a `receipt`, it does so only once.
    pub(super) async fn add_spending(
        self,
        store: Arc<dyn Store>,
        amount: Spent,
        receipt: Option<Receipt>,
    ) -> Result<(), StoreError> {
        // The runs of one process take turns, so that only other processes can make a swap fail.
        let _turn = self.writing.lock().await;
        loop {
            if let Some(receipt) = &receipt
                && receipt.is_stored(&*store).await?
            {
                return Ok(());
            }
            let (before, record) = self.read_spending(&*store).await?;
            let after = before.combine(amount, u64::saturating_add);
            let new = serde_json::to_vec(&after).map_err(StoreError::unencodable)?;
            let mut swaps = vec![Swap::new(key("budget", &self.name), record, Some(new))];
            swaps.extend(receipt.iter().map(Receipt::issue));
            if store.swap_records(swaps).await? {
                self.note_stored(after);
                return Ok(());
            }
        }
    }
}

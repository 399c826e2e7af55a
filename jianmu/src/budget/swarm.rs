//! What a swarm's agents have spent, on its way to the swarm's record.
//!
//! One task of the swarm writes the record. An agent's next commit waits for that write, so a crash cannot keep an
//! agent's progress and lose what the progress cost.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::receipt::Receipt;
use super::{Account, Budget, Home, Spent};
use crate::core::lock;
use crate::store::StoreError;

#[derive(Debug, Default)]
pub(crate) struct SwarmSpending {
    /// Told of each charge.
    pub charged: Notify,
    /// How many of this process's charges the record has.
    stored_charges: watch::Sender<u64>,
}

/// The swarm's part of a budget's account.
#[derive(Debug, Default)]
pub(super) struct Amounts {
    /// How many charges this process has made.
    charges: u64,
    /// The sum of the charges that the record does not have yet.
    unstored: Spent,
    /// The receipts of those charges.
    receipts: Vec<Receipt>,
    /// What the record held when it was last read.
    stored: Spent,
}

/// A new value for the swarm's record.
pub(crate) struct SpendingUpdate {
    pub total: Spent,
    /// These are to be stored together with `total`.
    pub receipts: Vec<Receipt>,
    /// The part of `total` that this update adds.
    added: Spent,
    /// How many of this process's charges `total` includes.
    charges: u64,
}

impl SwarmSpending {
    /// Adds a charge, and gives its number.
    pub(super) fn add(&self, cost: Spent, receipt: Option<Receipt>, amounts: &mut Amounts) -> u64 {
        amounts.receipts.extend(receipt);
        amounts.unstored = amounts.unstored.plus(cost);
        amounts.charges += 1;
        self.charged.notify_one();
        amounts.charges
    }

    /// Waits until the record has the charge of this number.
    pub(super) async fn until_stored(self: Arc<Self>, charge: u64) -> Result<(), StoreError> {
        // The wait cannot fail, since `self` keeps the sender.
        let _ = self.stored_charges.subscribe().wait_for(|stored| *stored >= charge).await;
        Ok(())
    }
}

impl Budget {
    pub(crate) fn of_swarm(self, spending: Arc<SwarmSpending>) -> Self {
        Self { home: Home::Swarm(spending), ..self }
    }

    /// What the swarm's record is to hold in place of `stored`.
    pub(crate) fn update_of(&self, stored: Spent) -> SpendingUpdate {
        let Amounts { charges, unstored, ref receipts, .. } = lock(&self.account).swarm;
        SpendingUpdate {
            total: stored.plus(unstored),
            receipts: receipts.clone(),
            added: unstored,
            charges,
        }
    }

    /// Notes that `update` is stored, and counts what other processes have spent.
    pub(crate) fn note_update(&self, update: &SpendingUpdate) {
        let Account { total, swarm: amounts, .. } = &mut *lock(&self.account);
        let spent_by_others = update.total.minus(update.added).minus(amounts.stored);
        *total = total.plus(spent_by_others);
        amounts.unstored = amounts.unstored.minus(update.added);
        amounts.receipts.drain(..update.receipts.len());
        amounts.stored = update.total;
        if let Home::Swarm(spending) = &self.home {
            spending.stored_charges.send_replace(update.charges);
        }
    }
}

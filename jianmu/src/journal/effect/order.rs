//! The order in which the effects of one function have ended, if they ran side by side.
//!
//! A replay gives their results in that order. So the same step wins a race again, and equal questions or model calls
//! come up in the order in which they are numbered.

use super::{Effect, Owner};
use crate::core::future::yield_once;
use crate::journal::table::Table;

/// Each turn polls all the waiting effects, so an effect waits only for so many.
pub(super) const MAX_TURNS: u32 = 64;

impl Effect<'_> {
    /// Notes the effect's place among those beside it, now that it has ended. A batch orders a model's calls.
    pub(super) fn note_rank(&self, table: &mut Table) {
        let claim = self.claim.filter(|_| self.owner != Owner::Itself);
        if let Some(rank) = claim.and_then(|claim| table.claims.finish(claim)) {
            table.edit(&self.key, |record| record.rank = rank);
        }
    }

    /// Lets the effects that ended before this one give their recorded results first.
    pub(super) async fn wait_for_turn(&self) {
        let journal = self.journal();
        let rank = journal.table().records.get(&self.key).map_or(0, |record| record.rank);
        let Some(claim) = self.claim.filter(|_| rank > 0) else { return };
        journal.table().claims.queue_for_turn(claim, rank);
        for _ in 0..MAX_TURNS {
            yield_once().await;
            if journal.table().claims.is_next(claim, rank) {
                break;
            }
        }
        journal.table().claims.take_turn(claim, rank);
    }
}

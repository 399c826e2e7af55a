//! A failure that a node holds while other nodes run, and then gives as its own.

use std::sync::Arc;

use super::Tick;
use super::progress::Progress;
use crate::core::failure::{Cause, Failure, Reason};
use crate::core::outline::NodeId;
use crate::core::status::Status;

/// The buffer outlasts the failure, so that a warm tick allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct KeptCause {
    cause: Option<Box<Cause>>,
    is_kept: bool,
}

impl KeptCause {
    /// Keeps the run's latest failure.
    pub fn keep(&mut self, tick: &Tick<'_>) {
        self.cause.get_or_insert_default().set(&tick.run.cause);
        self.is_kept = true;
    }

    pub fn get(&self) -> Option<&Cause> {
        self.cause.as_deref().filter(|_| self.is_kept)
    }

    pub fn clear(&mut self) {
        self.is_kept = false;
    }

    /// Makes the kept failure the run's latest again, or with none fails at `id`.
    pub fn fail(&mut self, id: &NodeId, tick: &mut Tick<'_>) -> Status {
        let Some(cause) = self.get() else { return tick.fail_for(id, Reason::Status) };
        tick.run.cause.set(cause);
        tick.run.cause.explained = true;
        self.clear();
        Status::Failure
    }

    /// Saves or restores it as the value `field` of the node `id`. A store keeps no error, but only its message.
    pub fn persist(&mut self, id: &NodeId, field: &str, progress: &mut Progress<'_>) {
        let own = self.get().zip(progress.run.tree());
        let mut failure: Option<Failure> = own.map(|(cause, tree)| cause.to_failure(tree));
        if failure.is_some() || progress.is_restoring() {
            progress.field(id, field, &mut failure);
        }
        if let Some(failure) = failure.filter(|_| progress.is_restoring()) {
            let cause = self.cause.get_or_insert_default();
            (cause.node, cause.reason) = (id.index(), Reason::Stored(Arc::new(failure)));
            self.is_kept = true;
        }
    }
}

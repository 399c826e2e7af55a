//! Where a run is stored, for the code inside it and for its viewers.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::archive::check_survives_cancel;
use super::store::Store;
use crate::core::board::Board;
use crate::core::lock;
use crate::core::request::Answer;
use crate::core::store_error::StoreError;
use crate::journal::shared::Shared;

/// A store, and the run's id in it.
pub(crate) type Home = (Arc<dyn Store>, String);

impl Shared {
    pub fn home(&self) -> Option<&Home> {
        self.home.get()?.downcast_ref()
    }

    /// Answers through the store, if there is one, so that the answer is not lost with the process.
    pub async fn resolve(&self, request: &str, answer: Answer) -> Result<(), StoreError> {
        self.journal.check_in_time(request)?;
        if self.is_cancel_pending.load(Ordering::Acquire) {
            check_survives_cancel(&self.journal.open_requests(), request)?;
        }
        let Some((store, run)) = self.home() else {
            return Ok(self.journal.answer(request, answer)?);
        };
        match store.resolve(run, request, answer.clone()).await {
            // A worker has set the run aside, but this runner has it now.
            Ok(()) | Err(StoreError::Stuck { .. }) => {}
            Err(error) => return Err(error),
        }
        self.journal.take_answers([(request.to_owned(), answer)]);
        Ok(())
    }
}

impl Board {
    pub fn home(&self) -> Option<Home> {
        lock(&self.frame).home.as_ref()?.downcast_ref().cloned()
    }
}

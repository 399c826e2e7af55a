//! What the explorer's host checks after each tick, and at the end of a schedule.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Host, store_fault};
use crate::store::{RunStatus, Store};
use crate::testing::report::{Fault, Violation};
use crate::testing::search::ScheduleEnd;
use crate::testing::storage::{RUN, now_or_error};
use crate::testing::story::unordered_digest;
use crate::testing::world::HORIZON;
use crate::{Outcome, RequestKind, Runner, State};

impl<W: Default, S: State + Serialize + DeserializeOwned> Host<'_, '_, W, S> {
    /// What must hold after every tick.
    pub(super) fn check(&self, runner: &mut Runner<S>) -> Result<(), Violation> {
        let timer =
            runner.next_timer().and_then(|left| Instant::now().checked_add(left.min(HORIZON)));
        let (explorer, state) = (self.explorer, runner.state());
        {
            let record = &mut *self.world.record();
            record.next_timer = timer;
            if let Some(story) = record.story.as_mut().filter(|_| !record.is_killed) {
                story
                    .tell_state(self.world.time(), serde_json::to_value(state).unwrap_or_default());
            }
        }
        if let Some((name, _)) =
            explorer.invariants.iter().find(|(_, holds)| !holds(&self.outside, state))
        {
            return Err(Fault::Property.because(name.clone()));
        }
        self.check_order(false)?;
        self.world.record().violation.take().map_or(Ok(()), Err)
    }

    fn check_order(&self, has_ended: bool) -> Result<(), Violation> {
        let history = &self.world.record().ledger.history;
        let broken = self.explorer.rules.iter().find(|rule| rule.is_broken(history, has_ended));
        broken.map_or(Ok(()), |rule| Err(Fault::Property.because(rule.to_string())))
    }

    pub(super) fn check_end(
        &self,
        runner: &Runner<S>,
        outcome: &Outcome,
    ) -> Result<ScheduleEnd, Violation> {
        let (status, words) = match outcome {
            Outcome::Succeeded => (RunStatus::Succeeded, "succeeds"),
            Outcome::Cancelled => (RunStatus::Cancelled, "ends as cancelled"),
            _ => (RunStatus::Failed, "fails"),
        };
        self.world.tell(|| format!("the run {words}"));
        let mut properties = self.explorer.final_properties.iter();
        if let Some((name, _)) =
            properties.find(|(_, holds)| !holds(&self.outside, runner.state(), outcome))
        {
            return Err(Fault::Property.because(name.clone()));
        }
        self.check_order(true)?;

        // The store is read as a power cut would leave it: an outcome that has been returned must last.
        let store = &self.storage.store;
        let stored_status =
            now_or_error(store.run(RUN)).map_err(store_fault)?.map(|run| run.status);
        let stored_state = now_or_error(store.state_at(RUN, None)).map_err(store_fault)?;
        let state =
            serde_json::to_vec(runner.state()).and_then(|json| serde_json::from_slice(&json));
        // A change that comes as the end is being stored is too late for it.
        let is_same = self.made_changes.iter().any(Option::is_some)
            || state.is_ok_and(|state| {
                state == stored_state || unordered_digest(&state) == unordered_digest(&stored_state)
            });
        if stored_status != Some(status) || !is_same {
            return Err(Fault::LostWork
                .because("the run has ended, but the store has not got its end".to_owned()));
        }
        let open = now_or_error(store.requests(RUN)).map_err(store_fault)?;
        if let Some(request) =
            open.iter().find(|request| request.kind() != RequestKind::UnknownOutcome)
        {
            return Err(Fault::LostWork
                .because(format!("the run has ended, and \"{request}\" is still open")));
        }
        self.world.record().ledger.discarded_outcome(&open).map_or(Ok(ScheduleEnd::Finished), Err)
    }

    pub(super) fn without_end(
        &self,
        runner: &Runner<S>,
        how: &str,
    ) -> Result<ScheduleEnd, Violation> {
        if self.explorer.is_endless {
            return Ok(ScheduleEnd::CutOff);
        }
        let mut why = format!("the run {how}, at `{}`", runner.running().join("` and `"));
        if let Some(request) = runner.requests().first() {
            why += &format!("; it asks \"{request}\", but `run` never returns that to its host");
        }
        Err(Fault::NoEnd.because(why))
    }
}

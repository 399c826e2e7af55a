//! What becomes of an operation in a replay: it gives its recorded result, or runs, or shows that the replay has gone
//! another way.

use std::time::Duration;

use tokio::time::Instant;

use super::differs;
use super::log::{Address, RECEIVE, Value};
use super::operation::{Action, Operation, Stage};
use crate::core::future::yield_once;

/// How much longer than the first time a replay sits out a wait that was given up.
const REPLAY_SLACK: Duration = Duration::from_secs(5);
/// How often an operation that is held looks at the replay.
const HOLD_INTERVAL: Duration = Duration::from_millis(10);

/// How long a replay waits for the code to give up again, if the code `waited` so long the first time.
pub(in crate::journal) fn time_to_sit_out(waited: Duration) -> Duration {
    waited.saturating_mul(2).saturating_add(REPLAY_SLACK)
}

/// What the record says is to be done.
enum Replay<T> {
    Run,
    Give(T),
    SitOut(Duration),
    /// It is new, so it may run only once the replay has come to all that is recorded. If the replay never does,
    /// this says how it differs.
    Hold(String),
    Stop(String),
}

impl<T> Replay<T> {
    fn forget_value(self) -> Replay<()> {
        match self {
            Self::Run => Replay::Run,
            Self::Give(_) => Replay::Give(()),
            Self::SitOut(waited) => Replay::SitOut(waited),
            Self::Hold(how) => Replay::Hold(how),
            Self::Stop(why) => Replay::Stop(why),
        }
    }
}

impl Operation<'_> {
    /// Its recorded result, if it is not to run. `may_reuse` says whether the result of an attempt that has
    /// failed is good for this one. If the code gave it up the first time, this waits for the code to do so again.
    pub async fn replay<T: Value>(&mut self, may_reuse: impl FnOnce(&T) -> bool) -> Option<T> {
        match self.read_record(may_reuse) {
            Replay::Run => None,
            Replay::Give(value) => Some(value),
            replay => {
                Box::pin(self.wait_or_stop(replay.forget_value())).await;
                None
            }
        }
    }

    /// Returns only if the operation may run.
    async fn wait_or_stop(&mut self, replay: Replay<()>) {
        let (recorder, name) = (self.recorder, self.address.name);
        let why = match replay {
            Replay::Run | Replay::Give(()) => return,
            Replay::Stop(why) => why,
            Replay::Hold(how) => {
                let deadline = Instant::now() + REPLAY_SLACK;
                yield_once().await;
                while recorder.state().attempt.unreplayed.0 > 0 && Instant::now() < deadline {
                    tokio::time::sleep(HOLD_INTERVAL).await;
                }
                if recorder.state().attempt.unreplayed.0 == 0 {
                    return;
                }
                differs(&how)
            }
            Replay::SitOut(waited) => {
                self.stage = Stage::Replayed;
                tracing::debug!(name, ?waited, "a replay sits out a wait that was given up");
                tokio::time::sleep(time_to_sit_out(waited)).await;
                differs(&format!("it gave up a `{name}` after {waited:?}, and now does not"))
            }
        };
        self.stage = Stage::Finished;
        recorder.stop(why).await
    }

    fn read_record<T: Value>(&mut self, may_reuse: impl FnOnce(&T) -> bool) -> Replay<T> {
        let (recorder, Address { name, count, .. }) = (self.recorder, self.address);
        let noted = {
            let state = recorder.state();
            if !state.log.may_have_records() {
                return Replay::Run;
            }
            state.log.read::<T>(recorder, &self.address)
        };
        let noted = match noted {
            Ok(Some(noted)) => noted,
            Ok(None) => return self.unrecorded(),
            Err(why) => return Replay::Stop(why),
        };
        let is_same_input = noted.input.is_none_or(|input| input == self.input());
        if noted.is_earlier {
            let Some(value) = noted.result.ok().filter(|it| is_same_input && may_reuse(it)) else {
                return self.unrecorded();
            };
            recorder.state().log.take_up(recorder, &self.address);
            return Replay::Give(value);
        }
        if self.address.step.is_none() {
            let (all, waits) = &mut recorder.state().attempt.unreplayed;
            *all = all.saturating_sub(1);
            *waits = waits.saturating_sub(u32::from(name == RECEIVE));
        }
        match noted.result {
            Ok(_) if !is_same_input => Replay::Stop(differs(&format!(
                "its `{name}` number {count} has another recipient or other content"
            ))),
            Ok(value) => {
                self.has_v1_record = noted.input.is_none();
                Replay::Give(value)
            }
            Err(waited) => Replay::SitOut(waited),
        }
    }

    /// What to do with an operation that has no record.
    fn unrecorded<T>(&self) -> Replay<T> {
        let (recorder, state) = (self.recorder, self.recorder.state());
        let is_in_history = state.attempt.unreplayed.0 > 0 && self.address.step.is_none();
        match self.action {
            Action::Receive if self.is_v1() && state.log.has_later(recorder, &self.address) => {
                Replay::SitOut(Duration::MAX / 4)
            }
            Action::Receive if recorder.has_lost_its_loop(&state) => Replay::Stop(
"it has stored `#[carry]` variables, but now waits for new mail outside its main loop".to_owned()),
            Action::Receive if is_in_history && !recorder.is_v1 => Replay::Hold(
                "it waits for new mail before it has done all that it had done".to_owned(),
            ),
            Action::Write(name, _) if is_in_history => Replay::Hold(format!(
                "it makes a `{name}` that it did not make then, or gives it other content"
            )),
            _ => Replay::Run,
        }
    }
}

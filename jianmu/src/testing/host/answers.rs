//! How the explorer's host answers a run's requests, and when.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Host, store_fault};
use crate::store::StoreError;
use crate::testing::choices::{Disturbance, Site};
use crate::testing::report::{Fault, Violation};
use crate::testing::storage::now_or_error;
use crate::testing::world::INSTANT;
use crate::{Answer, AnswerError, Request, RequestKind, Runner, State};

/// How often the host of one schedule has a failed undo tried again.
const MAX_RETRIED_UNDOS: usize = 3;

impl<W: Default, S: State + Serialize + DeserializeOwned> Host<'_, '_, W, S> {
    /// Answers the open requests, but those that are to wait. Says whether it answered any.
    pub(super) fn answer_requests(&mut self, runner: &Runner<S>) -> Result<bool, Violation> {
        let mut has_answered = false;
        for request in runner.requests() {
            if !self.is_time_to_answer(&request) {
                continue;
            }
            let answer = self.choose_answer(&request)?;
            self.world
                .tell(|| format!("asked \"{request}\", the host answers {}", describe(&answer)));
            match now_or_error(runner.resolve(request.id(), answer.clone())) {
                Err(StoreError::Answer(AnswerError::NotOpen(_)))
                    if !request.kind().settles_effect() =>
                {
                    self.world.tell(|| "the answer is too late, and is refused".to_owned());
                    continue;
                }
                resolved => resolved.map_err(store_fault)?,
            }
            let violation = self.world.record().ledger.answer(&request, &answer);
            violation.map_or(Ok(()), Err)?;
            has_answered = true;
        }
        Ok(has_answered)
    }

    fn is_time_to_answer(&mut self, request: &Request) -> bool {
        if let Some((_, due)) = self.late_answers.iter().find(|(id, _)| id == request.id()) {
            return *due <= Instant::now();
        }
        let Some(timer) = self.world.record().next_timer else { return true };
        if self.world.choose(Site::AnswerTime, [(1, Some(Disturbance::AnswerTiming))]) == 0 {
            return true;
        }
        self.world.tell(|| format!("* asked \"{request}\", the host takes its time"));
        self.late_answers.push((request.id().to_owned(), timer.max(Instant::now()) + INSTANT));
        false
    }

    fn choose_answer(&self, request: &Request) -> Result<Answer, Violation> {
        if let (RequestKind::Decision, Some(decide)) = (request.kind(), &self.explorer.decide) {
            return Ok(decide(request));
        }
        let mut answers = match request.kind() {
            RequestKind::UnknownOutcome | RequestKind::Decision => {
                return Ok(self.world.record().ledger.truth(request));
            }
            // A host does not give up on an undo at once, nor try it for ever.
            RequestKind::FailedUndo
                if self.world.record().ledger.retried_undos < MAX_RETRIED_UNDOS =>
            {
                return Ok(Answer::Approve);
            }
            RequestKind::FailedUndo => return Ok(Answer::Deny("the explorer gives up".to_owned())),
            RequestKind::Approval => vec![Answer::Approve],
            RequestKind::Question => {
                let listed =
                    self.explorer.answers.iter().filter(|(name, _)| name == request.name());
                Vec::from_iter(listed.map(|(_, value)| Answer::Value(value.clone())))
            }
        };
        let name = request.name();
        if answers.is_empty() {
            let why =
                format!("the run asks `{name}`; list its answers with `.answers(\"{name}\", […])`");
            return Err(Fault::Setup.because(why));
        }
        if request.kind() == RequestKind::Question && !request.note().is_empty() {
            return Err(Fault::Setup
                .because(format!("an answer that is listed for `{name}`: {}", request.note())));
        }
        answers.push(Answer::Deny("the explorer denies it".to_owned()));
        let option =
            self.world.choose(Site::Answer, (1..answers.len()).map(|option| (option, None)));
        Ok(answers.swap_remove(option))
    }
}

fn describe(answer: &Answer) -> String {
    match answer {
        Answer::Approve => "`Approve`".to_owned(),
        Answer::Deny(_) => "`Deny`".to_owned(),
        Answer::Edit(value) | Answer::Value(value) => {
            crate::text::shorten(&value.to_string(), 100).into_owned()
        }
    }
}

//! The explorer's own record of which effects ran. It never reads the journal, so it can find the journal's
//! mistakes.

use serde_json::Value;

use super::order::{Happening, Occurrence};
use super::report::{Fault, Violation};
use crate::core::request::{Answer, Request, RequestKind};
use crate::core::safety::Safety;
use crate::core::simulation::{Body, BodyError};
use crate::journal::halted_rounds::HALTED_ROUND;

#[derive(Default)]
pub(super) struct Ledger {
    effects: Vec<Effect>,
    /// The idempotency keys of the calls that the host has approved.
    approved: Vec<String>,
    /// The ids of the requests that the host has answered.
    answered: Vec<String>,
    /// How often the host has had a failed undo tried again.
    pub retried_undos: usize,
    pub history: Vec<Occurrence>,
}

pub(super) struct Effect {
    pub body: Body,
    /// `None` until the body ends.
    result: Option<Result<Value, BodyError>>,
    awareness: Awareness,
    /// Its place in the history, which it shares with others of its key.
    occurrence: usize,
}

/// Whether the run, or its host, knows how an effect ended.
#[derive(Clone, Copy, PartialEq)]
enum Awareness {
    /// Its result is on its way to the run.
    Awaited,
    /// It was halted, or a crash has lost its result.
    Unaware,
    /// The run got the result after it had begun so many commits, and a crash can still lose that.
    InMemory {
        commits_before: u64,
    },
    Lasting,
}

impl Effect {
    /// Whether the run has stored that the effect failed. A request under the effect's key is then about a later
    /// attempt, which has not begun to act.
    fn is_known_to_have_failed(&self) -> bool {
        matches!(self.result, Some(Err(_))) && self.awareness == Awareness::Lasting
    }

    /// Whether it is at most once and has happened, and neither the run nor its host knows.
    fn is_unknown(&self) -> bool {
        self.body.safety == Safety::AtMostOnce
            && matches!(self.result, Some(Ok(_)))
            && self.awareness == Awareness::Unaware
    }
}

impl Ledger {
    pub fn effect(&self, number: usize) -> &Effect {
        &self.effects[number]
    }

    /// Adds an effect. Gives its number, and the rule that it breaks by running, if any.
    pub fn begin(&mut self, body: Body) -> (usize, Option<Violation>) {
        let Body { name, path, idempotency_key: key, .. } = &body;
        let earlier = self.latest(key);
        let has_succeeded = earlier.is_some_and(|earlier| matches!(earlier.result, Some(Ok(_))));
        let violation = if has_succeeded && body.safety == Safety::AtMostOnce {
            Some(
                Fault::RepeatedEffect
                    .because(format!("`{name}` at `{path}` ran twice under one key")),
            )
        } else if self
            .effects
            .iter()
            .any(|other| other.is_unknown() && other.body.identity == body.identity)
        {
            let why = format!(
                "`{name}` at `{path}` ran while the outcome of the same effect was unknown"
            );
            Some(Fault::RepeatedEffect.because(why))
        } else if body.needs_approval && !self.approved.contains(key) {
            Some(
                Fault::UnapprovedEffect
                    .because(format!("`{name}` at `{path}` ran with no approval")),
            )
        } else {
            None
        };
        let occurrence = earlier.map(|earlier| earlier.occurrence).unwrap_or_else(|| {
            self.history.push(Occurrence { what: Happening::effect(name), has_succeeded: false });
            self.history.len() - 1
        });
        self.effects.push(Effect { body, result: None, awareness: Awareness::Awaited, occurrence });
        (self.effects.len() - 1, violation)
    }

    pub fn end(&mut self, number: usize, result: Result<Value, BodyError>) {
        let effect = &mut self.effects[number];
        self.history[effect.occurrence].has_succeeded |= result.is_ok();
        effect.result = Some(result);
    }

    /// Notes that the run has been given an effect's result.
    pub fn deliver(&mut self, number: usize, commits_before: u64) {
        self.effects[number].awareness = Awareness::InMemory { commits_before };
    }

    /// Notes that an effect was halted before the run had its result.
    pub fn halt(&mut self, number: usize) {
        self.effects[number].awareness = Awareness::Unaware;
    }

    /// Notes a crash, after which the store has what the run knew when it began commit `last_stored`.
    pub fn crash(&mut self, last_stored: u64) {
        for effect in &mut self.effects {
            effect.awareness = match effect.awareness {
                Awareness::InMemory { commits_before } if commits_before < last_stored => {
                    Awareness::Lasting
                }
                Awareness::Lasting => Awareness::Lasting,
                _ => Awareness::Unaware,
            };
        }
    }

    fn latest(&self, key: &str) -> Option<&Effect> {
        self.effects.iter().rfind(|effect| effect.body.idempotency_key == key)
    }

    /// The true answer to whether an effect happened.
    pub fn truth(&self, request: &Request) -> Answer {
        let latest = self.latest(request.idempotency_key());
        match latest.filter(|effect| !effect.is_known_to_have_failed()).map(|effect| &effect.result)
        {
            None => self.result_of_same_call(request).map_or(Answer::Approve, Answer::Value),
            Some(Some(Ok(value))) => Answer::Value(value.clone()),
            Some(Some(Err(error))) if error.may_have_acted => Answer::Deny(error.message.clone()),
            Some(Some(Err(_))) => Answer::Approve,
            Some(None) => Answer::Deny("it was begun, and never ended".to_owned()),
        }
    }

    /// The result of an earlier call with the same name and arguments, if the request asks whether a call repeats one.
    fn result_of_same_call(&self, request: &Request) -> Option<Value> {
        // Each round is new work, unless the host knows better.
        if request.note().starts_with(HALTED_ROUND) {
            return None;
        }
        let is_same = |Effect { body, .. }: &&Effect| {
            body.name == request.name() && !body.input.is_null() && body.input == *request.details()
        };
        let mut same =
            self.effects.iter().rev().filter(|_| !request.note().is_empty()).filter(is_same);
        same.find_map(|effect| effect.result.as_ref()?.as_ref().ok().cloned())
    }

    /// Notes the host's answer. Gives the rule that the run broke by asking, if any.
    pub fn answer(&mut self, request: &Request, answer: &Answer) -> Option<Violation> {
        let name = request.name();
        if self.answered.iter().any(|id| id == request.id()) {
            return Some(Fault::LostWork.because(format!("the answer to \"{request}\" was lost")));
        }
        self.answered.push(request.id().to_owned());
        let what = match (request.kind(), answer) {
            (RequestKind::UnknownOutcome | RequestKind::Decision, _) => {
                return self.settle(request);
            }
            (_, Answer::Deny(_)) => Happening::denial(name),
            (RequestKind::Approval, _) => {
                self.approve(request);
                Happening::approval(name)
            }
            (RequestKind::Question, _) => Happening::answer(name),
            (RequestKind::FailedUndo, _) => {
                self.retried_undos += 1;
                return None;
            }
        };
        self.history.push(Occurrence { what, has_succeeded: true });
        None
    }

    /// Notes that the host allows the call of this approval.
    pub fn approve(&mut self, request: &Request) {
        self.approved.push(request.idempotency_key().to_owned());
    }

    fn settle(&mut self, request: &Request) -> Option<Violation> {
        let is_asked_about =
            |effect: &&mut Effect| effect.body.idempotency_key == request.idempotency_key();
        let effect = self.effects.iter_mut().rfind(is_asked_about);
        let effect = effect.filter(|effect| !effect.is_known_to_have_failed())?;
        let was_known =
            std::mem::replace(&mut effect.awareness, Awareness::Lasting) == Awareness::Lasting;
        let why =
            format!("the run asks \"{request}\", though it had stored the result or been told");
        // A note gives another reason for asking, such as an input that has changed.
        (was_known && request.note().is_empty()).then(|| Fault::LostWork.because(why))
    }

    /// At a run's end: an effect that happened, of which nobody knows or is asked.
    pub fn discarded_outcome(&self, open: &[Request]) -> Option<Violation> {
        let Effect { body: Body { name, path, .. }, .. } = self.effects.iter().find(|effect| {
            effect.is_unknown()
                && open
                    .iter()
                    .all(|request| request.idempotency_key() != effect.body.idempotency_key)
        })?;
        let why = format!(
            "`{name}` at `{path}` happened, but the run never got its result and asks nobody"
        );
        Some(Fault::DiscardedOutcome.because(why))
    }
}

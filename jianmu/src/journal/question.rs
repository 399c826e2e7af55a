//! `Ctx::question`: asking the host for a value.

use std::pin::pin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ctx::Ctx;
use super::effect::Effect;
use crate::core::digest::{canonical, digest};
use crate::core::encoding::codec::finite_value;
use crate::core::encoding::json::Json;
use crate::core::failure::StepError;

/// A question, which is asked again until its answer fits.
pub(crate) struct Question<'a> {
    effect: Effect<'a>,
    name: &'a str,
    question: &'a Value,
}

impl<'a> Question<'a> {
    /// `key` names its record, and `name` is what the host is shown.
    pub fn new(cx: &'a Ctx, key: &str, name: &'a str, question: &'a Value) -> Self {
        let input = digest([canonical(question).as_bytes()]);
        Self { effect: cx.effect_of_attempt(key, Some(input)), name, question }
    }

    /// The first answer that `read` takes, or the host's reason for giving none.
    pub async fn answer<T>(
        mut self,
        read: impl Fn(&Json) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut note = String::new();
        loop {
            match read(&self.effect.answer(self.name, self.question, &note).await?) {
                Ok(value) => return Ok(value),
                Err(why) => note = format!("the last answer does not fit: {why}"),
            }
        }
    }
}

impl Ctx {
    /// Suspends until the host answers `question` with a `T`, in an [`Answer::Value`](crate::Answer::Value).
    ///
    /// An answer that is not a `T` is asked for again, under a new id and with a note. After a resume, a node
    /// runs again from its top and the question is not asked twice, so put any effect that comes before it in
    /// a [`step`](Self::step). A tool does so too if it is `journaled` or `idempotent`. Any other tool may
    /// have acted before it asked, so a resume first puts its outcome to the host.
    ///
    /// # Errors
    ///
    /// [`StepError::Denied`], if the host declines.
    pub async fn question<T: DeserializeOwned>(
        &self,
        name: &str,
        question: impl Serialize,
    ) -> Result<T, StepError> {
        let question = finite_value(&question)
            .map_err(|source| StepError::Value { name: name.to_owned(), source })?;
        let read = |answer: &Json| {
            let value = answer.decode().map_err(|error| error.to_string())?;
            self.add_to_answers(digest([name.as_bytes(), answer.text().as_bytes()]));
            Ok(value)
        };
        // A question that is denied or given up has no answer, and that counts too.
        self.add_to_answers(digest([name.as_bytes()]));
        let mut question = Question::new(self, name, name, &question);
        let watch = question.effect.watch();
        watch.over(pin!(question.answer(read))).await.map_err(StepError::Denied)
    }

    /// Waits for `answer` inside a tool that can carry on after a resume with nothing done twice.
    pub(crate) async fn parked<T>(&self, answer: impl Future<Output = T>) -> T {
        use super::claim::Activity;
        use super::record::{Key, Stage};
        let journal = &self.shared.journal;
        let key = Key { entry: self.entry, name: self.scope.trim_end_matches('/').to_owned() };
        let set = |is_parked: bool| {
            journal.change(|table| {
                let record = table.records.get(&key)?;
                record.subject.as_ref()?;
                let (stage, activity) = match is_parked {
                    true => (Stage::Parked, Activity::Working),
                    false => (Stage::Begun, Activity::Acting),
                };
                table.set_stage(&key, stage);
                table.claims.edit((self.entry, self.outer?), |claim| claim.activity = activity);
                Some(table.flush(true))
            })
        };
        set(true);
        let answer = answer.await;
        if let Some(flush) = set(false) {
            journal.until_stored(flush).await;
        }
        answer
    }
}

//! `Ctx::step`: the journal, for users' own code.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ctx::Ctx;
use super::effect::{Cleared, Effect, Found, Intent};
use super::identity::StepName;
use super::recorder::{differs, inside_step};
use crate::core::BoxError;
use crate::core::digest::{digest, digest_identity};
use crate::core::encoding::json::Json;
use crate::core::failure::StepError;
use crate::core::failure::{MayHaveActed, error_chain, fact_of_type, stops_retries};
use crate::core::future::yield_once;
use crate::core::safety::Safety;
use crate::core::simulation::{self, Body, run_body};

impl Ctx {
    /// Runs an effect through the journal, so that it happens at most once, whatever is around it.
    ///
    /// The intent is stored, then `effect` runs with its idempotency key, then its result is stored. In a later
    /// attempt at the same work, after a `retry`, a pre-emption or a crash, a step that has succeeded gives its
    /// recorded result. One that was interrupted is put to the host.
    ///
    /// A step that comes up more than once in a node needs a [`key`](Step::key).
    ///
    /// ```
    /// use jianmu::prelude::*;
    /// # async fn post_payment(_: u32, _: &str) -> std::io::Result<String> { Ok(String::new()) }
    ///
    /// #[node]
    /// async fn charge(cents: u32, cx: &Ctx) -> Result<String, jianmu::StepError> {
    ///     cx.step("charge", |key| async move { post_payment(cents, &key).await }).await
    /// }
    /// ```
    pub fn step<'a, F, Fut, T, E>(&'a self, name: &str, effect: F) -> Step<'a, F>
    where
        F: FnOnce(String) -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        let safety = self.marking.unwrap_or(Safety::AtMostOnce);
        let (name, details) = (name.to_owned(), Value::Null);
        Step { cx: self, name, effect, key: None, details, safety, is_once_per_run: false }
    }
}

/// An effect that runs when it is awaited. See [`Ctx::step`].
#[must_use = "a step does nothing until it is awaited"]
pub struct Step<'a, F> {
    cx: &'a Ctx,
    name: String,
    effect: F,
    key: Option<u64>,
    /// The key, as the host is shown it.
    details: Value,
    safety: Safety,
    is_once_per_run: bool,
}

impl<F> Step<'_, F> {
    /// Says what the step acts on, such as an invoice's number. Steps of one name and key are one effect, in
    /// whatever order they come up, and whatever else the node reads.
    ///
    /// If the step's outcome is unknown, the request shows the key as its [`details`](crate::Request::details), so
    /// do not use a secret as a key.
    pub fn key(mut self, key: impl Serialize) -> Self {
        self.key = Some(digest_identity(&key));
        self.details = serde_json::to_value(&key).unwrap_or_default();
        self
    }

    /// Says that running it twice under one idempotency key is as good as once. Each attempt then runs it,
    /// and an interruption needs nobody's attention.
    pub fn idempotent(mut self) -> Self {
        self.safety = Safety::Idempotent;
        self
    }

    /// Says that it changes nothing, as a status poll does. Each attempt runs it, and no intent is stored.
    pub fn read_only(mut self) -> Self {
        self.safety = Safety::Harmless;
        self
    }

    /// Makes it succeed at most once in the whole run, for each [`key`](Self::key) or else each item of a
    /// `for_each`. Any later such step, in any node, gets the same result. One that failed is tried again.
    pub fn once_per_run(mut self) -> Self {
        self.is_once_per_run = true;
        self
    }
}

impl<'a, F, Fut, T, E> IntoFuture for Step<'a, F>
where
    F: FnOnce(String) -> Fut + Send + 'a,
    Fut: Future<Output = Result<T, E>> + Send,
    T: Serialize + DeserializeOwned + Send,
    E: Into<BoxError>,
{
    type Output = Result<T, StepError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, name, effect: work, key, details, safety, is_once_per_run } = self;
        let effect = cx.effect_of_step(&StepName { name: &name, key, safety, is_once_per_run });
        Box::pin(async move {
            if is_once_per_run && cx.tree().is_some_and(|tree| tree.is_in_undoable_work(cx.node)) {
                return Err(StepError::CannotBeOncePerRun(name));
            }
            let Some(mut effect) = effect else { return Err(StepError::NeedsKey(name)) };
            let (watch, intent) =
                (effect.watch(), Intent { details: &details, ..Intent::plain(&name, safety) });
            watch.over(pin!(replay_or_run(effect, intent, work, cx))).await
        })
    }
}

async fn replay_or_run<Fut, T, E>(
    effect: Effect<'_>,
    intent: Intent<'_>,
    work: impl FnOnce(String) -> Fut,
    cx: &Ctx,
) -> Result<T, StepError>
where
    Fut: Future<Output = Result<T, E>>,
    T: Serialize + DeserializeOwned,
    E: Into<BoxError>,
{
    let Intent { name, safety, .. } = intent;
    if let Some(recorder) = cx.recorder_in_use()
        && safety == Safety::AtMostOnce
        && recorder.is_in_history()
        && !effect.is_recorded()
    {
        let how = format!("it comes to the step `{name}`, which it did not run then");
        return Box::pin(recorder.stop(differs(&how))).await;
    }
    let failed_before = cx.take_failures_before(safety);
    let mut found = effect.after(&failed_before).after_answers().look_up(intent).await;
    let result = loop {
        found = match found {
            Found::Cleared(cleared) => break run(cleared, intent, work, cx).await,
            Found::Succeeded(recorded) => {
                let why = match recorded.result.decode() {
                    Ok(value) => {
                        recorded.accept(name);
                        return Ok(value);
                    }
                    Err(error) => format!("the result does not fit: {error}"),
                };
                recorded.doubt(intent, &why).await
            }
            Found::Failed(error) => break Err(StepError::Failed(error.into_error().into())),
            Found::Refused(reason) => break Err(StepError::Failed(reason.into())),
            Found::Denied(reason) => break Err(StepError::Denied(reason)),
        }
    };
    if result.is_err() {
        cx.note_failure_after(failed_before.clone(), name);
    }
    result
}

async fn run<Fut, T, E>(
    cleared: Cleared<'_>,
    intent: Intent<'_>,
    work: impl FnOnce(String) -> Fut,
    cx: &Ctx,
) -> Result<T, StepError>
where
    Fut: Future<Output = Result<T, E>>,
    T: Serialize + DeserializeOwned,
    E: Into<BoxError>,
{
    let Intent { name, safety, .. } = intent;
    let begun = cleared.begin(intent).await;
    let key = begun.idempotency_key();
    let step = digest([key.as_bytes()]);
    let (journal, claim) = (&cx.shared.journal, begun.claim());
    let work = |key| async move {
        let mut body = pin!(work(key));
        poll_fn(|task| {
            journal.inside_claim(claim, || inside_step(step, || body.as_mut().poll(task)))
        })
        .await
    };
    let result = match simulation::current() {
        None => work(key).await.map_err(Into::into),
        Some(simulation) => {
            let body = Body {
                name: name.to_owned(),
                path: cx.path(),
                idempotency_key: key.clone(),
                input: Value::Null,
                identity: begun.input(),
                safety,
                needs_approval: false,
            };
            let work = async move { work(key).await.map_err(Into::into) };
            let encode = |value: &T| serde_json::to_value(value).unwrap_or_default();
            Box::pin(run_body(simulation, body, work, encode)).await
        }
    };
    match result {
        Ok(value) => {
            let ended = begun.succeed(name, || Json::readable(&value));
            ended
                .map_err(|source| StepError::Value { name: name.to_owned(), source })?
                .stored()
                .await;
            Ok(value)
        }
        Err(error) => {
            // A loop of failing steps must not keep the run's thread. Any other step has waited for its intent.
            if safety == Safety::Harmless && journal.is_attached() {
                yield_once().await;
            }
            let message = error_chain(&*error);
            let ended = if MayHaveActed::marks(&*error) {
                begun.cut_off(message.clone(), false)
            } else {
                begun.fail(message.clone(), Some(&*error), stops_retries(&*error))
            };
            Err(StepError::Failed(ended.into_failure(error, message, fact_of_type::<E>).await))
        }
    }
}

impl<F> std::fmt::Debug for Step<'_, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}

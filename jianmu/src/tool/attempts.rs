//! The attempts at one tool call: its time limit, its retries, and its panics.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::invoke::{Attempt, CallAdapter, Invocation};
use crate::core::BoxError;
use crate::core::event::EventKind;
use crate::core::failure::panic_message;
use crate::core::failure::{Fatal, MayHaveActed, error_chain, stops_retries};
use crate::core::simulation::{self, Body, run_body};
use crate::journal::ctx::Ctx;
use crate::journal::effect::Begun;
use crate::tick::timer::{Countdown, Remaining};

/// The message of a tool's panic.
#[derive(Debug, thiserror::Error)]
#[error("the tool panicked: {0}")]
pub(crate) struct ToolPanic(String);

/// Why an attempt gave no value.
pub(super) enum AttemptError {
    Error(BoxError),
    /// It timed out, panicked or lost its connection, so nobody knows how far it got.
    CutOff(BoxError),
}

impl AttemptError {
    fn of(error: BoxError) -> Self {
        if MayHaveActed::marks(&*error) { Self::CutOff(error) } else { Self::Error(error) }
    }

    pub fn into_error(self) -> BoxError {
        let (Self::Error(error) | Self::CutOff(error)) = self;
        error
    }
}

impl Invocation {
    /// Tries the call, and an idempotent one again as often as the policy says.
    pub(super) async fn try_until_done<F: CallAdapter>(
        &self,
        begun: &Begun<'_>,
        adapter: &F,
    ) -> Result<F::Value, AttemptError> {
        let (retries, backoff) =
            if self.traits.idempotent { self.policies.retries() } else { Default::default() };
        let call = self.call();
        let mut failures = 0_u32;
        loop {
            let mut cx = begun.inside();
            self.budgets.hand_down(&mut cx);
            let error = match self.with_limits(self.start_attempt(adapter, &cx), &cx).await {
                Err(AttemptError::Error(error))
                    if failures < retries && !stops_retries(&*error) =>
                {
                    error
                }
                Err(AttemptError::CutOff(error)) if failures < retries => error,
                result => return result,
            };
            failures += 1;
            cx.emit(|| EventKind::ToolRetrying {
                call: call.id().to_owned(),
                tool: call.name().to_owned(),
                attempt: failures.saturating_add(1),
                error: (!self.policies.has_hooks()).then(|| {
                    let mut error = error_chain(&*error);
                    self.policies.cap(&mut error);
                    error
                }),
            });
            begun.try_again();
            sleep(backoff.after(failures.into())).await;
        }
    }

    /// Starts one attempt. Under the explorer, the attempt runs through the simulation. That of a journaled tool does
    /// not, because its only effects are its steps, and each of those goes through the simulation itself.
    fn start_attempt<'a, F: CallAdapter>(
        &'a self,
        adapter: &'a F,
        cx: &'a Ctx,
    ) -> Attempt<'a, F::Value> {
        let attempt = adapter.attempt(self.call().arguments(), cx);
        let Some(simulation) = simulation::current().filter(|_| !self.traits.journaled) else {
            return attempt;
        };
        let body = Body {
            name: self.call().name().to_owned(),
            path: cx.path(),
            idempotency_key: cx.idempotency_key(),
            input: self.call().arguments().clone(),
            identity: Some(self.checked.digest),
            safety: self.traits.safety(),
            needs_approval: self.needs_approval(),
        };
        let stored = |value: &F::Value| {
            let encoded = adapter.encode(value).and_then(Result::ok);
            encoded.and_then(|json| json.decode().ok()).unwrap_or_default()
        };
        Box::pin(run_body(simulation, body, attempt, stored))
    }

    /// Cuts an attempt off if it panics, or takes too long.
    async fn with_limits<V>(
        &self,
        mut attempt: Attempt<'_, V>,
        cx: &Ctx,
    ) -> Result<V, AttemptError> {
        let contained =
            poll_fn(|task| match catch_unwind(AssertUnwindSafe(|| attempt.as_mut().poll(task))) {
                Ok(polled) => polled.map_err(AttemptError::of),
                Err(panic) => {
                    let error = Fatal::new(ToolPanic(panic_message(&*panic).to_string()));
                    Poll::Ready(Err(AttemptError::CutOff(error.into())))
                }
            });
        let Some(limit) = self.policies.timeout() else { return contained.await };
        let caveat = if self.traits.read_only { "" } else { ", and may have had its effect" };
        Box::pin(within(limit, contained, cx)).await.unwrap_or_else(|| {
            Err(AttemptError::CutOff(format!("the tool timed out after {limit:?}{caveat}").into()))
        })
    }
}

/// What `work` gives, unless it takes longer than `limit` as a `timeout` node counts time. `cx` is the context
/// inside the call.
async fn within<T>(limit: Duration, work: impl Future<Output = T>, cx: &Ctx) -> Option<T> {
    let start = Instant::now();
    let paused_before = cx.shared.paused_time();
    let now = || start.elapsed().saturating_sub(cx.shared.paused_time() - paused_before);
    let mut work = pin!(work);
    let mut alarm = pin!(sleep(limit));
    let mut countdown = Countdown::Idle;
    poll_fn(|task| {
        countdown.run(limit, now());
        if let Poll::Ready(value) = work.as_mut().poll(task) {
            return Poll::Ready(Some(value));
        }
        let is_held =
            cx.outer.is_some_and(|call| cx.shared.journal.is_held_inside((cx.entry, call)));
        match countdown.check(is_held, now()) {
            Remaining::None => return Poll::Ready(None),
            Remaining::Unlimited => {}
            Remaining::Time(left) => {
                alarm.set(sleep(left));
                if alarm.as_mut().poll(task).is_ready() {
                    task.waker().wake_by_ref();
                }
            }
        }
        Poll::Pending
    })
    .await
}

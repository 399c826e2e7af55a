//! Waiting for a store that is away.

use std::time::Duration;

use super::SwarmError;
use crate::store::StoreError;
use crate::tree::Backoff;

/// Waits before attempt number `failures + 1` at something that the store has failed.
pub(super) async fn back_off(error: &StoreError, failures: u64) {
    tracing::warn!(%error, "a swarm waits for its store");
    Box::pin(tokio::time::sleep(
        Backoff::doubling(Duration::from_millis(50)).up_to(Duration::from_secs(2)).after(failures),
    ))
    .await;
}

/// Tries until the store answers. An agent pauses while its store is away, and loses nothing.
pub(super) async fn patiently<T, F: Future<Output = Result<T, StoreError>>>(
    attempt: impl Fn() -> F,
) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => {
                failures += 1;
                back_off(&error, failures).await;
            }
        }
    }
}

/// As [`patiently`], for what can also be refused.
pub(super) async fn until_answered<T, F: Future<Output = Result<T, SwarmError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, SwarmError> {
    let answered = || async {
        match attempt().await {
            Err(SwarmError::Store(error)) => Err(error),
            answer => Ok(answer),
        }
    };
    patiently(answered).await
}

//! Retrying while the store cannot be reached.

use std::time::Duration;

use super::SwarmError;
use crate::store::StoreError;
use crate::tree::Backoff;

/// Waits before the next attempt, after the store has failed `failures` times.
pub(super) async fn back_off(error: &StoreError, failures: u64) {
    tracing::warn!(%error, "a swarm waits for its store");
    Box::pin(tokio::time::sleep(
        Backoff::doubling(Duration::from_millis(50)).up_to(Duration::from_secs(2)).after(failures),
    ))
    .await;
}

/// Tries until the store answers. So an agent pauses while its store cannot be reached, and loses nothing.
pub(super) async fn retry_store<T, F: Future<Output = Result<T, StoreError>>>(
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

/// Like [`retry_store`], for an attempt that can also be refused. Only errors of the store are retried.
pub(super) async fn retry_store_errors<T, F: Future<Output = Result<T, SwarmError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, SwarmError> {
    let answered = || async {
        match attempt().await {
            Err(SwarmError::Store(error)) => Err(error),
            answer => Ok(answer),
        }
    };
    retry_store(answered).await
}

//! Workers, and swarms that span processes.

mod explore;
mod processes;
mod swarm;
mod worker;

use std::time::Duration;

/// Waits until `check` holds. The limit is only there to end a test that has failed.
pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let looks = async {
        while !check().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let limit = tokio::time::timeout(Duration::from_secs(90), looks);
    limit.await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

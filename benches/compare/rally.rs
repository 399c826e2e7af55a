//! One small message that goes back and forth. Each delivery counts as one.

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::{Spawn, SwarmError};
use tokio::sync::mpsc;

/// Sends each number back, one higher, until it reaches `last`.
#[role]
pub async fn player(last: u64, other: &str, cx: &Ctx) -> Result<u64, BoxError> {
    loop {
        let ball: u64 = cx.receive().await?.payload()?;
        if ball < last {
            cx.send(other, ball + 1).await?;
        }
        if ball + 1 >= last {
            return Ok(ball);
        }
    }
}

pub async fn rally(swarm: &Swarm, last: u64) -> Result<(), SwarmError> {
    let order = |id, other| {
        Spawn::new("player", serde_json::json!({ "last": last, "other": other })).id(id)
    };
    let (a, b) =
        (swarm.spawn_with(order("a", "b")).await?, swarm.spawn_with(order("b", "a")).await?);
    swarm.send("a", 1).await?;
    assert_eq!(a.join::<u64>().await?.max(b.join().await?), last);
    assert!(swarm.forget("a").await? && swarm.forget("b").await?);
    Ok(())
}

pub async fn bare_rally(last: u64) -> Result<(), BoxError> {
    let play = |mut balls: mpsc::Receiver<u64>, other: mpsc::Sender<u64>| async move {
        while let Some(ball) = balls.recv().await {
            if ball == last || other.send(ball + 1).await.is_err() {
                return ball;
            }
        }
        0
    };
    let ((to_a, at_a), (to_b, at_b)) = (mpsc::channel(1024), mpsc::channel(1024));
    to_a.send(1).await?;
    let (a, b) = (tokio::spawn(play(at_a, to_b)), tokio::spawn(play(at_b, to_a)));
    assert_eq!(a.await?.max(b.await?), last);
    Ok(())
}

//! Mail between two agents, beside bare Tokio channels; and what waiting agents cost.

#[path = "compare/rally.rs"]
mod rally;

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::swarm::SwarmError;
use rally::{bare_rally, player, rally};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

const MESSAGES: u64 = 1_000_000;
const RUNS: usize = 5;

#[role]
async fn source(count: u64, to: &str, cx: &Ctx) -> Result<(), SwarmError> {
    for number in 0..count {
        cx.send(to, number).await?;
    }
    Ok(())
}

#[role]
async fn sink(count: u64, cx: &Ctx) -> Result<u64, BoxError> {
    let mut sum = 0;
    for _ in 0..count {
        sum += cx.receive().await?.payload::<u64>()?;
    }
    Ok(sum)
}

#[role]
async fn waiter(cx: &Ctx) -> Result<(), SwarmError> {
    cx.receive().await.map(drop)
}

async fn swarm_with(waiters: usize) -> Result<Swarm, SwarmError> {
    let swarm = Swarm::builder().roles(roles![player, source, sink, waiter]);
    let swarm = swarm.max_hops(u32::MAX).max_agents(u64::MAX).start().await?;
    for _ in 0..waiters {
        swarm.spawn("waiter", ()).await?;
    }
    assert_eq!(swarm.idle().await?.len(), waiters);
    Ok(swarm)
}

async fn stream(swarm: &Swarm) -> Result<(), SwarmError> {
    let sink = swarm.spawn("sink", MESSAGES).await?;
    swarm.spawn("source", serde_json::json!({ "count": MESSAGES, "to": sink.id() })).await?;
    assert_eq!(sink.join::<u64>().await?, (0..MESSAGES).sum::<u64>());
    Ok(())
}

async fn bare_stream() -> Result<(), BoxError> {
    let (sender, mut receiver) = mpsc::channel(1024);
    tokio::spawn(async move {
        for number in 0..MESSAGES {
            let _ = sender.send(number).await;
        }
    });
    let sink = tokio::spawn(async move {
        let mut sum = 0;
        while let Some(number) = receiver.recv().await {
            sum += number;
        }
        sum
    });
    assert_eq!(sink.await?, (0..MESSAGES).sum::<u64>());
    Ok(())
}

/// Millions of messages a second, at best.
fn rate<E: Into<BoxError>>(
    runtime: &Runtime,
    work: impl AsyncFn() -> Result<(), E>,
) -> Result<f64, BoxError> {
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let start = Instant::now();
        runtime.block_on(work()).map_err(Into::into)?;
        best = best.min(start.elapsed());
    }
    Ok(MESSAGES as f64 / best.as_secs_f64() / 1e6)
}

fn rates() -> Result<(), BoxError> {
    let runtime = Runtime::new()?;
    let (bare_rally, bare_stream) =
        (rate(&runtime, async || bare_rally(MESSAGES).await)?, rate(&runtime, bare_stream)?);
    println!("{:32}{:>18}{:>18}", "million messages a second", "back and forth", "one way");
    println!("{:32}{bare_rally:>10.2}{bare_stream:>18.2}", "Tokio channels");
    for waiters in [0, 10_000, 100_000] {
        let swarm = runtime.block_on(swarm_with(waiters))?;
        let rally = rate(&runtime, async || rally(&swarm, MESSAGES).await)?;
        let stream = rate(&runtime, async || stream(&swarm).await)?;
        let label = format!("jianmu, {waiters} others waiting");
        println!(
            "{label:32}{rally:>10.2} ({:.2}x){stream:>10.2} ({:.2}x)",
            rally / bare_rally,
            stream / bare_stream
        );
    }
    Ok(())
}

/// Allocations are counted by thread, so this runs on one.
fn memory() -> Result<(), BoxError> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    println!(
        "\n{:>10}{:>14}{:>12}{:>24}",
        "waiting", "bytes each", "to spawn", "CPU in 2 s of waiting"
    );
    for waiters in [10_000, 100_000] {
        let (mut swarm, start) = (None, Instant::now());
        let counted =
            allocation_counter::measure(|| swarm = Some(runtime.block_on(swarm_with(waiters))));
        let (spawning, _swarm) = (start.elapsed(), swarm.transpose()?);
        let rest = |seconds| {
            runtime.block_on(async { tokio::time::sleep(Duration::from_secs(seconds)).await })
        };
        rest(1);
        let cpu = ProcessTime::now();
        rest(2);
        println!(
            "{waiters:>10}{:>14}{spawning:>12.2?}{:>24.2?}",
            counted.bytes_current / waiters as i64,
            cpu.elapsed()
        );
    }
    println!("\n{:>10}{:>24}", "messages", "most bytes in use");
    for messages in [100_000, 10_000_000] {
        let (swarm, mut result) = (runtime.block_on(swarm_with(0))?, Ok(()));
        let counted =
            allocation_counter::measure(|| result = runtime.block_on(rally(&swarm, messages)));
        result?;
        println!("{messages:>10}{:>24}", counted.bytes_max);
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    rates()?;
    memory()
}

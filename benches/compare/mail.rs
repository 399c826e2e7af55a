//! Messages between two agents on one thread, beside two tasks with Tokio's channels.

use jianmu::BoxError;
use jianmu::prelude::*;

use crate::rally::{bare_rally, player, rally};
use crate::table::{best, job, row};

const MESSAGES: u64 = 100_000;

pub fn rows() -> Result<(), BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let swarm =
        runtime.block_on(Swarm::builder().roles(roles![player]).max_hops(u32::MAX).start())?;
    let agents = job(|| runtime.block_on(rally(&swarm, MESSAGES)).unwrap());
    let tasks = job(|| runtime.block_on(bare_rally(MESSAGES)).unwrap());
    let [ours, tokio] = best(30, 1, [agents, tasks]).map(|seconds| MESSAGES as f64 / seconds);
    let (show, goal) =
        (|rate: f64| format!("{:.2} million", rate / 1e6), ("0.25×", ours >= tokio / 4.0));
    row(
        "Messages a second between two agents",
        show,
        ours,
        &[("Tokio's channels", tokio)],
        Some(goal),
    );
    Ok(())
}

//! The cost of a tool round with a scripted model, beside rig's.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jianmu::BoxError;
use rig::agent::AgentBuilder;
use rig::core::test_utils::MockScript;

use crate::rig_agent::{Noop, Script};
use crate::table::{median, row, time};
use crate::trees;

/// A round's cost is the mean of this many, ending at the round in question.
const WINDOW: usize = 20;
const RUNS: usize = 101;

/// When each round began.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<Vec<Instant>>>);

impl Starts {
    fn marker(&self) -> impl Fn() + use<> {
        let starts = self.0.clone();
        move || starts.lock().unwrap().push(Instant::now())
    }

    fn cost(&self, round: usize) -> f64 {
        let starts = self.0.lock().unwrap();
        (starts[round] - starts[round - WINDOW]).as_secs_f64() / WINDOW as f64
    }
}

async fn ours() -> [f64; 2] {
    let starts = Starts::default();
    trees::finish(
        trees::react_loop(trees::agent(trees::scripted(1000, starts.marker()), "ok")),
        1000,
    )
    .await;
    [starts.cost(100), starts.cost(1000)]
}

async fn rig(rounds: usize) -> Result<f64, BoxError> {
    let (starts, tool) = (Starts::default(), Noop::default());
    let script = Script { rounds, tool: tool.clone(), mark: Arc::new(starts.marker()) };
    let agent = AgentBuilder::new(rig::driver::Model::new(MockScript::new("mock"), script))
        .tool(tool.clone())
        .build();
    let answer = agent.prompt("go").max_turns(rounds + 1).await?;
    assert_eq!((&*answer.to_string(), tool.0.load(Ordering::Relaxed)), ("done", rounds));
    Ok(starts.cost(rounds))
}

#[tokio::main(flavor = "current_thread")]
pub async fn rows() -> Result<(), BoxError> {
    let (mut runs, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        runs.push(ours().await);
        peer.push(rig(100).await?);
    }
    let [early, late] = [0, 1].map(|round| median(runs.iter().map(|costs| costs[round])));
    row(
        "A tool round, scripted model, at round 100",
        time,
        early,
        &[("rig", median(peer))],
        Some(("10 µs", early <= 10e-6)),
    );
    let others = [("at round 100", early), ("rig", rig(1000).await?)];
    row(
        "The same at round 1,000",
        time,
        late,
        &others,
        Some(("10 µs, and 1.1×", late <= (1.1 * early).min(10e-6))),
    );
    Ok(())
}

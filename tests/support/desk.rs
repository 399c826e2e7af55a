//! Runs that need an operator, for the tests of Studio and of the program `jianmu`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::{StepError, Worker};
use serde::{Deserialize, Serialize};

/// It is in each of the texts that come from a run.
pub const HOSTILE: &str = "<img src=x onerror='window.pwned=1'>\u{1b}[2J";

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Packed {
    label: String,
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Job {
    kind: String,
    tries: u32,
    packed: Option<Packed>,
    pub answer: Option<String>,
}

#[node]
async fn look_up(tries: &mut u32) -> Result<(), String> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    *tries += 1;
    if *tries < 3 { Err(format!("it is busy {HOSTILE}")) } else { Ok(()) }
}

#[node]
async fn choose(cx: &Ctx) -> Result<String, StepError> {
    cx.question("colour", HOSTILE).await
}

/// Never returns.
#[tool]
async fn charge() -> String {
    std::future::pending().await
}

#[tool(approval)]
fn pay(cents: u32) -> String {
    format!("paid {cents}")
}

#[node]
fn fragile(is_mended: &Arc<AtomicBool>) -> String {
    assert!(is_mended.load(Ordering::Relaxed), "a bug");
    "mended".into()
}

#[node]
fn jam() -> Result<String, &'static str> {
    Err("the gate is jammed")
}

pub fn worker(store: impl Store, is_mended: bool) -> Worker {
    let is_mended = Arc::new(AtomicBool::new(is_mended));
    Worker::new(store).max_crashes(1).tree("job", move || {
        let tree = tree! { <Job>
            sequence {
                retry(3) { look_up(&mut tries) },
                match kind.as_str() {
                    "question" => choose() -> answer,
                    "approval" => pay(cents = 5) -> answer,
                    "unknown" => timeout(Duration::from_millis(500)) { charge() -> answer },
                    "signal" => sequence { receive() -> packed, answer = packed.label.clone() },
                    "stuck" => fragile(is_mended = is_mended.clone()) -> answer,
                    _ => jam() -> answer,
                },
            }
        };
        Runner::new(tree, Job::default())
    })
}

/// Leaves a run of each kind in `store`, under that kind as its id, with no worker running.
pub async fn fill(store: impl Store + Clone) {
    let worker = worker(store.clone(), false);
    for kind in ["approval", "failed", "question", "signal", "stuck", "unknown"] {
        worker.submit("job", kind, Job { kind: kind.into(), ..Job::default() }).await.unwrap();
    }
    let settle = async {
        for run in ["failed", "stuck", "unknown"] {
            worker.join(run).await.unwrap();
        }
        let has_looked_up =
            async || worker.handle("signal").state::<Job>().await.unwrap().tries == 3;
        while store.runs_with_requests().await.unwrap().len() < 3 || !has_looked_up().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    worker.run(settle).await;
}

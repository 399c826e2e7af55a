//! What a stored step costs as the run grows.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use jianmu::{BoxError, Runner};

use crate::stored_trees::{self as stored, STARTS, Work};
use crate::table::{median, row, time};
use crate::trees;

const REPEATS: usize = 9;
const STEPS: u32 = 100;

/// The mean time between the last `count` of `starts`.
fn mean_gap(starts: &[Instant], count: usize) -> f64 {
    let last = starts.len() - 1;
    (starts[last] - starts[last - count]).as_secs_f64() / count as f64
}

/// The mean of the later half of the steps.
async fn step(runner: Runner<Work>) -> f64 {
    stored::finish(&mut stored::attached(runner).await).await;
    let starts = STARTS.take();
    mean_gap(&starts, starts.len() / 2)
}

/// The mean of the last 100 rounds.
async fn round(rounds: usize) -> f64 {
    let starts = Arc::new(Mutex::new(Vec::new()));
    let marker = starts.clone();
    let model = trees::scripted(rounds, move || marker.lock().unwrap().push(Instant::now()));
    let runner = trees::react_loop(trees::agent(model, &"some text ".repeat(100)));
    trees::finish(stored::attached(runner).await, rounds).await;
    mean_gap(&starts.lock().unwrap(), 100)
}

/// Prints the cost at the second size, beside that at the first. The two take turns.
async fn compare(
    (work, smaller): (&str, &str),
    sizes: [usize; 2],
    goal: Option<f64>,
    cost: impl AsyncFn(usize) -> f64,
) {
    let mut costs = Vec::new();
    for _ in 0..REPEATS {
        costs.push([cost(sizes[0]).await, cost(sizes[1]).await]);
    }
    let [small, large] = [0, 1].map(|size| median(costs.iter().map(|costs| costs[size])));
    let goal = goal.map(|ratio| (format!("{ratio}×"), large <= ratio * small));
    row(work, time, large, &[(smaller, small)], goal.as_ref().map(|(goal, met)| (&**goal, *met)));
}

#[tokio::main(flavor = "current_thread")]
pub async fn rows() -> Result<(), BoxError> {
    let work = ("A stored step beside an untouched key of 1 MB", "of 10 kB");
    let cost = async |bytes| step(stored::beside_a_document(bytes, STEPS)).await;
    compare(work, [10_000, 1_000_000], Some(1.5), cost).await;

    compare(("A chat's stored round, at round 2,000", "at 200"), [200, 2000], Some(1.2), round)
        .await;

    let work = ("A step that adds to a `List` of 10,000 lines", "of 1,000");
    let cost = async |lines| step(stored::adding_to_a_list(lines, STEPS)).await;
    compare(work, [1000, 10_000], Some(1.5), cost).await;
    let cost = async |lines| step(stored::adding_to_a_vec(lines, STEPS)).await;
    compare(("The same with a `Vec`", "of 1,000"), [1000, 10_000], None, cost).await;

    let work = ("A step of a `for_each` over 2,000 items", "over 200");
    let cost = async |items| step(stored::going_through(items as u32)).await;
    compare(work, [200, 2000], Some(1.2), cost).await;

    let work = ("A step of a node that has asked a question, of 2,000", "of 200");
    let cost = async |steps| step(stored::after_a_question(steps as u32)).await;
    compare(work, [200, 2000], Some(1.2), cost).await;
    Ok(())
}

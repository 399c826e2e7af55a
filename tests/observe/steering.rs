//! Pausing a run, and taking it a step at a time.

use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

const SECOND: Duration = Duration::from_secs(1);

#[derive(State, Default, Serialize, Deserialize)]
struct Count {
    done: u32,
}

#[node]
async fn slowly(done: &mut u32) {
    tokio::time::sleep(SECOND).await;
    *done += 1;
}

fn three() -> Runner<Count> {
    Runner::new(
        tree! { <Count> sequence { slowly(&mut done), slowly(&mut done), slowly(&mut done) } },
        Count::default(),
    )
}

async fn is_still_running(runner: &mut Runner<Count>) -> bool {
    timeout(60 * SECOND, runner.run()).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn each_step_waits_for_the_next_thing_to_happen() {
    for mut runner in [three(), three().attach(Memory::new(), "run").await.unwrap()] {
        let handle = runner.handle();
        handle.pause();
        assert!(is_still_running(&mut runner).await && runner.running().is_empty());
        for done in [0, 1, 2] {
            handle.step();
            assert!(is_still_running(&mut runner).await);
            assert_eq!((runner.state().done, runner.running().len()), (done, 1));
        }
        handle.resume();
        assert!(matches!(runner.run().await, Ok(Outcome::Succeeded)));
        assert_eq!(runner.state().done, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_run_keeps_updates_for_later_and_can_be_cancelled() {
    let mut runner =
        Runner::new(tree! { <Count> wait(duration = SECOND) }, Count::default()).max_ticks(10);
    let handle = runner.handle();
    runner.tick();
    handle.pause();
    handle.update(|count| count.done = 7);
    // A timer that is due must not make it spin up to its limit of ticks.
    assert!(is_still_running(&mut runner).await);
    assert_eq!(runner.state().done, 0);
    handle.cancel();
    handle.pause();
    assert!(matches!(runner.run().await, Ok(Outcome::Cancelled)));
    assert_eq!(runner.state().done, 7);
}

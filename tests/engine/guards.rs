//! Pre-emption: who is halted when, and when async work may start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::nodes::{wait, wait_forever};
use jianmu::prelude::*;

#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<String>>>);

impl Trace {
    fn add(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

struct Cleanup<'a>(&'a Trace, &'a str);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.0.add(format!("end {}", self.1));
    }
}

#[derive(State, Default)]
struct Keys {
    trace: Trace,
    urgent: bool,
    charge: u32,
}

#[node]
async fn work(name: &str, trace: &Trace) {
    trace.add(format!("start {name}"));
    let _cleanup = Cleanup(trace, name);
    std::future::pending().await
}

#[node]
async fn effect(name: &str, trace: &Trace) {
    trace.add(name.to_owned());
}

#[node]
fn raise(urgent: &mut bool) {
    *urgent = true;
}

fn ticks(runner: &mut Runner<Keys>, count: usize) -> Vec<String> {
    for _ in 0..count {
        runner.tick();
    }
    runner.state().trace.take()
}

#[test]
fn the_displaced_branch_is_halted_before_the_new_one_starts() {
    let tree = tree! { <Keys>
        reactive_selector { sequence { check(|s| s.urgent), work(name = "new", trace) }, work(name = "old", trace) }
    };
    let mut runner = Runner::new(tree, Keys::default());
    assert_eq!(
        ticks(&mut runner, 5),
        ["start old"],
        "a branch that fails at once displaces nothing"
    );
    runner.state_mut().urgent = true;
    assert_eq!(ticks(&mut runner, 5), ["end old", "start new"]);
}

#[test]
fn every_started_node_ends_exactly_once() {
    let racing = || tree! { <Keys> parallel { work(name = "a", trace), work(name = "b", trace) } };
    let ended = ["start a", "start b", "end a", "end b"];
    let losers = [
        tree! { <Keys> race { splice(racing()), check(|_| true) } }.boxed(),
        tree! { <Keys> parallel { splice(racing()), check(|_| false) } }.boxed(),
        tree! { <Keys> timeout(Duration::ZERO) { splice(racing()) } }.boxed(),
    ];
    for tree in losers {
        let mut runner = Runner::new(tree, Keys::default());
        assert_eq!(ticks(&mut runner, 1), ended);
        assert!(runner.into_state().trace.take().is_empty());
    }

    let mut runner = Runner::new(racing(), Keys::default());
    runner.tick();
    runner.handle().cancel();
    assert_eq!(ticks(&mut runner, 1), ended);
    runner.tick();
    assert_eq!(runner.into_state().trace.take(), ended);
}

#[test]
fn a_halt_clears_counts_and_positions() {
    let tree = tree! { <Keys>
        reactive_selector {
            check(|s| s.urgent),
            sequence { effect(name = "first", trace), retry(2) { force_failure { effect(name = "try", trace) } } },
        }
    };
    let mut runner = Runner::new(tree, Keys::default());
    assert_eq!(ticks(&mut runner, 3), ["first", "try"]);
    runner.state_mut().urgent = true;
    runner.tick();
    runner.state_mut().urgent = false;
    assert_eq!(ticks(&mut runner, 5), ["first", "try", "try"]);
    assert!(runner.failure().is_some());
}

#[tokio::test]
async fn an_effect_does_not_start_after_an_earlier_step_has_made_the_guard_false() {
    let tree = tree! { <Keys>
        reactive_sequence { check(|s| !s.urgent), sequence { raise(&mut urgent), effect(name = "late", trace) } }
    };
    let mut runner = Runner::new(tree, Keys::default());
    assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
    assert!(runner.state().trace.take().is_empty());
}

#[tokio::test]
async fn an_effect_does_not_start_after_a_parallel_sibling_has_made_the_guard_false() {
    #[node]
    async fn alarm() -> bool {
        true
    }
    let tree = tree! { <Keys>
        reactive_sequence { check(|s| !s.urgent), parallel { alarm() -> urgent, effect(name = "late", trace) } }
    };
    let mut runner = Runner::new(tree, Keys::default());
    assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
    assert!(runner.state().trace.take().is_empty());
}

#[test]
fn a_sibling_that_writes_on_every_tick_does_not_starve_an_effect() {
    #[node]
    fn drain(charge: &mut u32) -> Status {
        *charge += 1;
        Status::Running
    }
    let tree = tree! { <Keys>
        reactive_sequence { check(|s| !s.urgent), parallel { drain(&mut charge), parallel { effect(name = "done", trace) } } }
    };
    assert_eq!(ticks(&mut Runner::new(tree, Keys::default()), 3), ["done"]);
}

#[tokio::test(start_paused = true)]
async fn guards_see_a_write_even_if_the_tree_then_waits() {
    let tree = tree! { <Keys>
        #[shared(urgent)]
        race {
            reactive_selector { check(|s| s.urgent), wait_forever() },
            sequence { wait(duration = Duration::from_secs(1)), raise(&mut urgent), wait_forever() },
        }
    };
    let mut runner = Runner::new(tree, Keys::default()).timeout(Duration::from_secs(60));
    let start = tokio::time::Instant::now();
    assert!(matches!(runner.run().await, Ok(Outcome::Succeeded)));
    assert_eq!(start.elapsed(), Duration::from_secs(1));
}

#[test]
fn a_reactive_composite_asks_its_guards_again_but_leaves_running_work_alone() {
    #[node]
    fn asked(charge: &mut u32) {
        *charge += 1;
    }
    let tree = tree! { <Keys>
        reactive_sequence { asked(&mut charge), sequence { effect(name = "paid", trace), work(name = "long", trace) } }
    };
    let mut runner = Runner::new(tree, Keys::default());
    assert_eq!(ticks(&mut runner, 10), ["paid", "start long"]);
    assert_eq!(runner.state().charge, 10);
}

//! Which branches and rounds are remembered, and which are new work.

use std::pin::Pin;

use jianmu::nodes::{wait, wait_forever};
use jianmu::{NodeId, NodeInfo, Outline, Tick};

use super::*;
use crate::agent::{failure_of, succeed};

/// Sets `is_held` to each of `values` in turn, with a second of running before and after each.
async fn flicker(runner: &mut Runner<Order>, values: impl IntoIterator<Item = bool>) {
    for is_held in values.into_iter().chain([runner.state().is_held]) {
        tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
        runner.state_mut().is_held = is_held;
    }
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_a_guard_has_halted_is_remembered_even_if_the_branch_around_it_ended() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        reactive_selector {
            reactive_sequence {
                check(|s| !s.is_held),
                sequence { charge(bank = bank.clone(), who = "a", delay = NOW) -> _, wait_forever() },
            },
            wait_forever(),
        }
    });
    flicker(&mut runner, [true, false, true, false]).await;
    assert_eq!(bank.done().len(), 1);
}

#[node]
fn release(is_held: &mut bool) -> bool {
    *is_held = false;
    false
}

#[tokio::test(start_paused = true)]
async fn a_reactive_branch_that_ended_by_itself_is_new_work_the_next_time() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        reactive_selector {
            sequence { check(|s| s.is_held), charge(bank = bank.clone(), who = "alarm", delay = NOW) -> _, release(&mut is_held) },
            sequence { charge(bank = bank.clone(), who = "work", delay = NOW) -> _, wait_forever() },
        }
    });
    flicker(&mut runner, [true, true]).await;
    assert_eq!(bank.done(), ["work", "alarm", "alarm"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_loops_for_ever_under_a_flickering_guard_keeps_a_journal_of_constant_size() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = tree! { <Order>
        reactive_selector {
            reactive_sequence { check(|s| s.is_held), wait_forever() },
            repeat_forever { sequence {
                repeat(2) { for_each(who in customers) { charge(bank = bank.clone(), who, delay = NOW) } -> _ },
                pay(who = "fee", bank = bank.clone(), delay = NOW) -> _,
                wait(duration = SECOND * 2 / 3),
            } },
        }
    };
    let mut runner = stored(tree, &store).await;
    let mut sizes = Vec::new();
    for flickers in [10, 200] {
        flicker(&mut runner, (0..2 * flickers).map(|number| number % 2 == 0)).await;
        let last = store.run("run").await.unwrap().unwrap().step;
        store.prune("run", last).await.unwrap();
        sizes.push(store.load("run", None).await.unwrap()[0].data.len());
    }
    assert!(bank.done().len() > 1400 && bank.keys().len() == bank.done().len());
    // Only the numbers in it grow longer.
    assert!(sizes[1] < sizes[0] + 150, "{sizes:?}");
}

/// Ticks its child until that has succeeded twice.
struct Twice {
    id: NodeId,
    is_second: bool,
    child: BoxNode<Order>,
}

impl Node<Order> for Twice {
    fn tick(self: Pin<&mut Self>, order: &mut Order, tick: &mut Tick<'_>) -> Status {
        let this = self.get_mut();
        let status = Pin::new(&mut this.child).tick(order, tick);
        if status == Status::Running || std::mem::replace(&mut this.is_second, true) {
            return status;
        }
        tick.end_round(&this.id);
        tick.tick_again();
        Status::Running
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.get_mut().child).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("twice"), &self.id, |outline| self.child.describe(outline));
    }
}

#[tokio::test]
async fn a_loop_that_is_written_by_hand_can_end_its_rounds() {
    let bank = Bank::default();
    let child = tree! { <Order> charge(bank = bank.clone(), who = "a", delay = NOW) -> _ }.boxed();
    succeed(&mut runner(Twice { id: NodeId::new(), is_second: false, child })).await;
    assert_eq!(bank.keys().len(), 2);
}

#[tokio::test]
async fn the_rounds_of_a_repeat_are_remembered_by_their_numbers() {
    let bank = Bank::default();
    let tree = tree! { <Order>
        retry(2) { sequence { repeat(3) { charge(bank = bank.clone(), who = "a", delay = NOW) -> _ }, fail() } }
    };
    failure_of(&mut runner(tree)).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (3, 3));
}

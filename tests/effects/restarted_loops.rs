//! Another attempt enters a loop that has collected signals or counted its rounds.

use jianmu::nodes::{receive, wait};

use super::shop::*;
use super::*;

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Item(u32);

#[subtree]
fn collect_one(queue: &mut Vec<u32>) {
    tree! { sequence {
        let item: Item;
        receive() -> item, step(what = "mail", id: item.0) -> _, push(id: item.0, &mut queue),
    } }
}

#[node]
fn push(id: u32, queue: &mut Vec<u32>) {
    queue.push(id);
}

#[node]
fn wipe(queue: &mut Vec<u32>) {
    queue.clear();
}

#[node]
fn sort(queue: &mut [u32]) {
    queue.sort_unstable();
}

/// Runs `attempt` twice, with a kill after each, and ships what it has collected from the signals 1 to 4.
async fn collected_by(attempt: Tree) -> String {
    let (world, store) = (World::default(), Memory::new());
    let attach = async || {
        let tree = tree! { <Shop> retry(2) { sequence {
            splice(attempt()), confirm(), fail_once(&mut tries), for_each(id in queue) { step(what = "ship", id) -> _ },
        } } };
        let runner = Runner::new(tree, Shop::default()).extension(world.clone());
        runner.attach(store.clone(), "run").await.unwrap()
    };
    let mut runner = attach().await;
    let handle = runner.handle();
    let send = async {
        for id in 1..=3 {
            sleep(SECOND * 5).await;
            handle.send(Item(id)).await.unwrap();
        }
    };
    let (mut question, ()) = tokio::join!(request_of(&mut runner, RequestKind::Question), send);
    runner.handle().send(Item(4)).await.unwrap();
    loop {
        drop(runner);
        runner = attach().await;
        runner.resolve(question.id(), Answer::Value(true.into())).await.unwrap();
        match runner.run().await.unwrap() {
            Outcome::Suspended(requests) => question = requests[0].clone(),
            _ => return world.done().join(", "),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_gets_all_its_signals_again_however_its_list_is_emptied() {
    macro_rules! attempt {
        ($($round:tt)*) => { || tree! { <Shop> sequence { $($round)* } }.boxed() };
    }
    let attempts: [Tree; 7] = [
        attempt!(queue = Vec::new(), while queue.len() < 3 { force_success { timeout(SECOND * 2) { collect_one(&mut queue) } } }),
        attempt!(queue = Vec::new(), loop_until_success(9) { sequence { collect_one(&mut queue), check(|s| s.queue.len() == 3) } }),
        attempt!(wipe(&mut queue), loop_until_success(9) { sequence { collect_one(&mut queue), check(|s| s.queue.len() == 3) } }),
        attempt!(wipe(&mut queue), retry(9, afresh) { sequence { collect_one(&mut queue), check(|s| s.queue.len() == 3) } }),
        attempt!(if tries > 0 { queue = Vec::new() }, invert { repeat_forever { sequence { collect_one(&mut queue), check(|s| s.queue.len() < 3) } } }),
        attempt!(wipe(&mut queue), reactive_selector { check(|s| s.queue.len() == 3), repeat_forever { collect_one(&mut queue) } }),
        attempt!(queue = Vec::new(), loop_until_success(99) { sequence { timeout(SECOND * 2) { collect_one(&mut queue) }, check(|s| s.queue.len() == 3) } }),
    ];
    for (number, attempt) in attempts.into_iter().enumerate() {
        assert_eq!(
            collected_by(attempt).await,
            "mail 1, mail 2, mail 3, ship 1, ship 2, ship 3",
            "{number}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_whose_list_is_changed_but_not_emptied_goes_on_where_it_was() {
    let attempt = || {
        tree! { <Shop> sequence {
        sort(&mut queue),
        reactive_selector { check(|s| s.queue.len() == 3 + s.tries as usize), repeat_forever { collect_one(&mut queue) } },
    } }.boxed()
    };
    assert_eq!(
        collected_by(attempt).await,
        "mail 1, mail 2, mail 3, mail 4, ship 1, ship 2, ship 3, ship 4"
    );
}

#[tokio::test]
async fn a_loop_of_any_kind_whose_counter_is_reset_repeats_no_payment() {
    let attempts: [Tree; 3] = [
        || {
            tree! { <Shop> sequence { id = 0, reactive_selector { check(|s| s.id == 3), repeat_forever { sequence { bill(id) -> _, id = id + 1 } } } } }.boxed()
        },
        || {
            tree! { <Shop> sequence { id = 0, force_success { repeat_forever { sequence { check(|s| s.id < 3), bill(id) -> _, id = id + 1 } } } } }.boxed()
        },
        || {
            tree! { <Shop> sequence { id = 0, loop_until_success(9) { sequence { bill(id) -> _, id = id + 1, check(|s| s.id == 3) } } } }.boxed()
        },
    ];
    for attempt in attempts {
        expect(twice(attempt), &[], denial(), "bill 0, bill 1, bill 2").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_is_halted_in_the_pause_after_its_count_is_not_counted_again() {
    #[subtree]
    fn instalments(bank: &Bank, token: &mut u32) {
        tree! { while token < 3 { sequence {
            charge(bank, who = "ann", delay = NOW) -> _, token = token + 1, wait(duration = SECOND * 4),
        } } }
    }
    for kill in [None, Some(SECOND), Some(SECOND * 5)] {
        let (bank, store) = (Bank::default(), Memory::new());
        let tree = || tree! { <Order> retry(9) { timeout(SECOND * 6) { instalments(bank = bank.clone(), &mut token) } } };
        if let Some(time) = kill {
            crash_after(time, stored(tree(), &store).await).await;
        }
        crate::agent::succeed(&mut stored(tree(), &store).await).await;
        assert_eq!(bank.keys().len(), 3);
        assert_eq!(bank.done().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_is_asked_about_the_signal_of_a_halted_branch_in_a_repeat() {
    let tree = tree! { <Shop> repeat(2) { reactive_selector {
        sequence { check(|s| s.is_paid), is_paid = false },
        sequence { collect_one(&mut queue), is_paid = true, wait(duration = SECOND) },
    } } };
    let mut runner = Runner::new(tree, Shop::default()).extension(World::default());
    runner.handle().send(Item(1)).await.unwrap();
    assert_eq!(*request_of(&mut runner, RequestKind::Decision).await.details(), 1);
}

#[tokio::test]
async fn a_loop_gets_its_signals_again_though_only_the_host_reads_what_it_collects() {
    let tree = tree! { <Shop> retry(2) { sequence {
        queue = Vec::new(),
        loop_until_success(9) { sequence { collect_one(&mut queue), check(|s| s.queue.len() == 2) } },
        fail_once(&mut tries),
    } } };
    let mut runner = Runner::new(tree, Shop::default()).extension(World::default());
    for id in 1..=3 {
        runner.handle().send(Item(id)).await.unwrap();
    }
    crate::agent::succeed(&mut runner).await;
    assert_eq!(runner.state().queue, [1, 2]);
}

//! What the checks cannot see: the host or a `splice` changes a key while a node waits.

use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::{Failure, FailureKind};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

/// It cannot be compared in any way.
#[derive(Clone, Default)]
struct Opaque(u32);

/// It cannot be copied.
#[derive(Hash)]
struct Ticket(u32);

/// Equal to any other of its id.
#[derive(Clone, Debug, Default, serde::Serialize)]
struct Customer {
    id: u32,
    visits: u32,
    #[serde(skip)]
    is_blocked: bool,
}

impl PartialEq for Customer {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(State, Default)]
struct Keys {
    log: Vec<u32>,
    list: Vec<u32>,
    other: u32,
    share: f64,
    opaque: Opaque,
    tickets: Vec<Ticket>,
    customer: Customer,
    results: Option<Vec<u32>>,
}

#[node]
async fn add(log: &mut Vec<u32>, entry: u32) {
    sleep(2 * SECOND).await;
    log.push(entry);
}

#[node]
async fn longer(log: &[u32]) -> Vec<u32> {
    sleep(2 * SECOND).await;
    [log, &[1]].concat()
}

#[node]
async fn double(number: u32) -> u32 {
    sleep(2 * SECOND).await;
    2 * number
}

/// Runs the tree. The host makes its `change` after a second.
async fn run(tree: BoxNode<Keys>, keys: Keys, change: fn(&mut Keys)) -> (Option<Failure>, Keys) {
    let mut runner = Runner::new(tree, keys);
    let handle = runner.handle();
    let host = async {
        sleep(SECOND).await;
        handle.update(change);
    };
    match tokio::join!(runner.run(), host).0.unwrap() {
        Outcome::Succeeded => (None, runner.into_state()),
        Outcome::Failed(failure) => (Some(failure), runner.into_state()),
        other => panic!("{other:?}"),
    }
}

fn conflict(failure: Option<Failure>) -> String {
    let failure = failure.expect("a failure");
    assert_eq!(failure.kind(), FailureKind::Conflict);
    failure.message().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_node_fails_and_does_not_undo_the_hosts_write() {
    for tree in [tree! { <Keys> add(&mut log, entry = 1) }, tree! { <Keys> longer(log) -> log }] {
        let (failure, keys) = run(tree, Keys::default(), |keys| keys.log.push(9)).await;
        assert!(conflict(failure).contains("the key `log` was changed"));
        assert_eq!(keys.log, [9]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_equality_does_not_show_is_not_undone() {
    #[node]
    async fn visit(customer: &mut Customer) {
        sleep(2 * SECOND).await;
        customer.visits += 1;
    }
    let tree = tree! { <Keys> retry(2) { visit(&mut customer) } };
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.customer.is_blocked = true).await;
    assert!(failure.is_none());
    assert_eq!((keys.customer.visits, keys.customer.is_blocked), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_subtree_does_not_undo_a_write_that_serde_does_not_show() {
    #[node]
    async fn copy(customer: &Customer) -> Customer {
        sleep(2 * SECOND).await;
        customer.clone()
    }
    #[subtree]
    fn copied(customer: &Customer) -> Customer {
        tree! { copy(customer) -> return }
    }
    let tree = tree! { <Keys> copied(customer) -> customer }.boxed();
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.customer.is_blocked = true).await;
    conflict(failure);
    assert!(keys.customer.is_blocked);
}

#[tokio::test(start_paused = true)]
async fn a_retry_works_on_what_the_host_wrote() {
    let tree = tree! { <Keys> retry(2) { add(&mut log, entry = 1) } };
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.log.push(9)).await;
    assert_eq!((failure.is_none(), keys.log), (true, vec![9, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_change_to_another_key_is_no_conflict() {
    let tree = tree! { <Keys> add(&mut log, entry = 1) };
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.other = 9).await;
    assert_eq!((failure.is_none(), keys.log, keys.other), (true, vec![1], 9));
}

#[tokio::test(start_paused = true)]
async fn a_subtrees_node_does_not_undo_the_hosts_write() {
    #[subtree]
    fn add_one(log: &mut Vec<u32>) {
        tree! { timeout(9 * SECOND) { add(&mut log, entry = 1) } }
    }
    let tree = tree! { <Keys> add_one(&mut log) };
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.log.push(9)).await;
    conflict(failure);
    assert_eq!(keys.log, [9]);
}

#[tokio::test(start_paused = true)]
async fn a_subtree_or_a_for_each_does_not_store_over_the_hosts_write() {
    #[subtree]
    fn extended(log: &[u32]) -> Vec<u32> {
        tree! { longer(log) -> return }
    }
    #[subtree]
    fn extend(log: &mut Vec<u32>) {
        tree! { extended(log) -> log }
    }
    type Tree = fn() -> BoxNode<Keys>;
    let trees: [(Tree, &[u32]); 3] = [
        (|| tree! { <Keys> extended(log) -> log }, &[3, 1]),
        (|| tree! { <Keys> extend(&mut log) }, &[3, 1]),
        (|| tree! { <Keys> for_each(number in log) { double(number) } -> log }, &[6]),
    ];
    let keys = || Keys { log: vec![3], ..Keys::default() };
    for (tree, undisturbed) in trees {
        assert_eq!(run(tree(), keys(), |keys| keys.other = 9).await.1.log, undisturbed);
        let (failure, keys) = run(tree(), keys(), |keys| keys.log.push(9)).await;
        assert!(conflict(failure).contains("`log`"));
        assert_eq!(keys.log, [3, 9]);
    }
}

#[tokio::test(start_paused = true)]
async fn skip_failed_does_not_hide_a_conflict() {
    let tree = tree! { <Keys> for_each(entry in list, skip_failed) { add(&mut log, entry) } };
    let keys = Keys { list: vec![1, 2], ..Keys::default() };
    conflict(run(tree, keys, |keys| keys.log.push(9)).await.0);
}

#[tokio::test(start_paused = true)]
async fn a_splice_does_not_undo_anothers_write() {
    let part = |entry| tree! { <Keys> retry(2) { add(&mut log, entry = entry) } };
    let tree = tree! { <Keys> parallel { splice(part(1)), splice(part(2)) } };
    let (failure, keys) = run(tree, Keys::default(), |_| {}).await;
    assert_eq!((failure.is_none(), keys.log), (true, vec![1, 2]));
}

#[node]
async fn turn(opaque: &mut Opaque) {
    sleep(2 * SECOND).await;
    opaque.0 += 1;
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_compared_is_safe_from_other_trees_and_its_own() {
    #[node]
    fn bump(other: &mut u32) {
        *other += 1;
    }
    let retried = || tree! { <Keys> retry(2) { turn(&mut opaque) } };
    let setter = || tree! { <Keys> sequence { wait(duration = SECOND), set(&mut opaque) } };
    let busy = || {
        tree! { <Keys> parallel {
            sequence { bump(&mut other), wait(duration = SECOND), bump(&mut other) },
            turn(&mut opaque),
        } }
    };
    #[node]
    fn set(opaque: &mut Opaque) {
        opaque.0 = 10;
    }
    let trees = [
        (tree! { <Keys> parallel { splice(retried()), splice(retried()) } }, 2),
        (jianmu::tree::parallel([retried(), retried()]), 2),
        (tree! { <Keys> parallel { retry(2) { turn(&mut opaque) }, splice(setter()) } }, 11),
        (tree! { <Keys> sequence { bump(&mut other), splice(busy()) } }, 1),
        (tree! { <Keys> parallel { splice(busy()), double(number = 1) -> _ } }, 1),
    ];
    for (tree, turns) in trees {
        let mut runner = Runner::new(tree, Keys::default());
        assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
        assert_eq!(runner.state().opaque.0, turns);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_compared_may_have_been_changed_by_any_update() {
    let tree = tree! { <Keys> turn(&mut opaque) };
    let (failure, keys) = run(tree, Keys::default(), |keys| keys.opaque.0 = 9).await;
    assert!(conflict(failure).contains("derive `PartialEq`"));
    assert_eq!(keys.opaque.0, 9);
}

#[tokio::test(start_paused = true)]
async fn a_nan_that_nobody_has_changed_is_no_conflict() {
    #[node]
    async fn settle(share: &mut f64) {
        sleep(SECOND / 2).await;
        *share = 0.5;
    }
    let keys = Keys { share: f64::NAN, ..Keys::default() };
    let (failure, keys) = run(tree! { <Keys> settle(&mut share) }, keys, |_| {}).await;
    assert_eq!((failure.is_none(), keys.share), (true, 0.5));
}

#[tokio::test(start_paused = true)]
async fn for_each_keeps_the_list_as_it_was_on_entry() {
    let changes: [fn(&mut Keys); 3] =
        [|keys| keys.log.clear(), |keys| keys.log.reverse(), |keys| keys.log.insert(0, 9)];
    for change in changes {
        let tree = tree! { <Keys> for_each(number in log) { double(number) } -> results };
        let (_, keys) = run(tree, Keys { log: vec![1, 2, 3], ..Keys::default() }, change).await;
        assert_eq!(keys.results.unwrap(), [2, 4, 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn for_each_fails_if_items_that_it_cannot_copy_have_changed() {
    #[node]
    fn number(ticket: &Ticket) -> u32 {
        ticket.0
    }
    #[subtree]
    fn serve(ticket: &Ticket) -> u32 {
        tree! { sequence { double(number = 0) -> _, number(ticket) -> return } }
    }
    let tree = || tree! { <Keys> for_each(ticket in tickets) { serve(ticket) } -> results };
    let keys = || Keys { tickets: vec![Ticket(1), Ticket(2)], ..Keys::default() };
    assert_eq!(run(tree(), keys(), |keys| keys.other = 9).await.1.results.unwrap(), [1, 2]);
    let (failure, keys) = run(tree(), keys(), |keys| keys.tickets.reverse()).await;
    assert!(conflict(failure).contains("derive `Clone`"));
    assert_eq!(keys.results, None);
}

//! Subtrees that take a child, and subtrees that call themselves.

use jianmu::nodes::wait_forever;

use super::*;

#[subtree]
fn counted(label: &str, tries: &mut u32, body: impl Node) {
    tree! { let first = tries;
        retry(3) { sequence { tries = tries + 1, body(), say(what: format!("{label}{}", tries - first)) } }
    }
}

#[subtree]
fn unless(is_stopped: bool, body: impl Node) {
    tree! { reactive_sequence { check(|s| !s.is_stopped), body() } }
}

/// It hands its own child on.
#[subtree]
fn carefully(is_stopped: bool, tries: &mut u32, body: impl Node) -> u32 {
    tree! { sequence { unless(is_stopped) { counted(label = "try", &mut tries) { body() } }, return = tries } }
}

#[tokio::test]
async fn a_child_works_on_its_callers_keys_and_proves_them() {
    let tree = || {
        tree! { <Shop> sequence {
            let label = String::from("mine");
            carefully(is_stopped: is_withdrawn, tries: &mut left) { sequence {
                act(what: label) -> receipt,
                confirm(),
                if left < 2 { refuse() },
            } } -> total,
            say(what: receipt),
        } }
    };
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, ending.shop.total), ("mine try2 mine", 2));
}

#[test]
fn a_subtree_sees_at_once_what_its_child_has_written() {
    #[subtree]
    fn until(is_done: bool, body: impl Node) {
        tree! { retry(9) { sequence { body(), check(|s| s.is_done) } } }
    }
    let mut runner =
        Runner::new(tree! { <Shop> until(is_done: is_withdrawn) { is_withdrawn = true } }, shop());
    assert_eq!(runner.tick(), Status::Success);
}

#[test]
fn a_guard_in_the_subtree_halts_the_child() {
    let tree = tree! { <Shop> unless(is_stopped: is_withdrawn) { sequence { total = left, wait_forever() } } };
    let mut runner = Runner::new(tree, shop());
    runner.tick();
    assert_eq!(runner.running(), ["unless/reactive_sequence/child/sequence/wait_forever"]);
    let nodes = runner.describe();
    let set = nodes.iter().find(|node| node.kind() == "set").unwrap();
    assert_eq!(
        Vec::from_iter(set.ports().iter().filter_map(|port| port.state_key())),
        ["left", "total"]
    );
    runner.state_mut().is_withdrawn = true;
    assert_eq!((runner.tick(), runner.running().len()), (Status::Failure, 0));
}

#[tokio::test]
async fn each_item_has_a_child_of_its_own() {
    let tree = || tree! { <Shop> for_each(url in urls, limit = 3) { unless(is_stopped: is_withdrawn) { sequence { confirm(), say(what: url) } } } };
    assert_eq!(run(tree, shop()).await.said, "a bb ccc");
}

#[subtree(depth = 3)]
fn factorial(number: u32) -> u32 {
    tree! {
        if number <= 1 { return = 1 } else { sequence {
            let below: u32;
            confirm(),
            factorial(number: number - 1) -> below,
            return = below * number,
        } }
    }
}

#[tokio::test]
async fn a_subtree_calls_itself_down_to_its_depth_and_fails_below_that() {
    let tree = || tree! { <Shop> factorial(number: left) -> total };
    assert_eq!(run(tree, Shop { left: 3, ..shop() }).await.shop.total, 6);
    let failure = run(tree, Shop { left: 4, ..shop() }).await.failure.unwrap();
    assert_eq!(failure.message(), "`factorial` is nested deeper than its `depth = 3` allows");
    assert_eq!(failure.path().matches("factorial").count(), 4);
}

//! Loops and conditions.

use jianmu::FailureKind;
use jianmu::prelude::*;

use crate::agent::failure_of;
use crate::durable::settle;

#[derive(State, Default)]
struct Keys {
    tries: u32,
    is_enabled: bool,
    city: Option<String>,
}

#[node]
fn miss(tries: &mut u32) -> bool {
    *tries += 1;
    false
}

#[tokio::test]
async fn a_loop_has_all_its_rounds_at_each_entry_and_always_has_one() {
    for (limit, tries_per_entry) in [(3, 3), (0, 1)] {
        let tree = tree! { <Keys> loop_until_success(limit) { miss(&mut tries) } };
        let mut runner = Runner::new(tree, Keys::default());
        for entries in 1..=2 {
            assert_eq!(failure_of(&mut runner).await.kind(), FailureKind::RoundLimit);
            assert_eq!(runner.state().tries, entries * tries_per_entry);
        }
    }
}

#[test]
fn a_condition_compares_a_key_or_asks_whether_it_is_present() {
    for (tries, city, expected) in [
        (2, Some("Oslo"), Status::Success),
        (2, Some(""), Status::Success),
        (1, Some("Oslo"), Status::Failure),
        (2, None, Status::Failure),
    ] {
        let tree = tree! { <Keys> sequence { check(|s| s.tries >= 2), has(city) } };
        let keys = Keys { tries, city: city.map(String::from), ..Keys::default() };
        assert_eq!(Runner::new(tree, keys).tick(), expected, "{tries}, {city:?}");
    }
}

#[test]
fn a_leaf_under_a_false_if_is_skipped_and_the_if_succeeds() {
    let tree = tree! { <Keys> if is_enabled { miss(&mut tries) } };
    let mut runner = Runner::new(tree, Keys::default());
    assert_eq!(settle(&mut runner), Status::Success);
    assert_eq!(runner.state().tries, 0);
}

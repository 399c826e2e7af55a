//! `if`, `while` and `match`, with their bindings.

use jianmu::FailureKind;
use jianmu::nodes::{clear, wait_forever};

use super::*;

#[tokio::test]
async fn the_first_condition_that_holds_chooses_the_arm() {
    let tree = || {
        tree! { <Shop> sequence {
            if total > 100 { say(what = "large") } else if total > 10 && !is_withdrawn { say(what = "fair") } else { say(what = "small") },
            if total == 0 { say(what = "nothing") },
        } }
    };
    for (total, said) in [(101, "large"), (11, "fair"), (1, "small"), (0, "small nothing")] {
        assert_eq!(run(tree, Shop { total, ..shop() }).await.said, said);
    }
}

#[tokio::test]
async fn an_arm_is_kept_when_its_condition_changes_and_its_failure_is_that_of_the_if() {
    let tree = || tree! { <Shop> if total == 0 { sequence { total = 5, confirm(), refuse() } } else { say(what = "else") } };
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, &*ending.failure()), ("", "`if/sequence/refuse` failed: no"));
}

#[tokio::test]
async fn a_test_of_an_option_proves_it_in_the_right_arm() {
    let tree = || {
        tree! { <Shop> sequence {
            if coupon.is_some() { say(what: coupon) },
            if coupon.is_none() { say(what = "none") } else { say(what: coupon) },
            if let Some(code) = coupon { say(what: code) },
            if let Some(coupon) = coupon { coupon = format!("{coupon}!") },
            if coupon.as_deref() == Some("X!") { say(what: coupon) },
        } }
    };
    assert_eq!(run(tree, Shop { coupon: Some("X".into()), ..shop() }).await.said, "X X X X!");
    assert_eq!(run(tree, shop()).await.said, "none");
}

#[tokio::test]
async fn a_binding_keeps_the_value_that_it_had_on_entry() {
    let tree = || {
        tree! { <Shop> match route {
            Route::Refund { order, note } if order > total => sequence {
                route = Route::Talk,
                confirm(),
                total = order,
                if let Some(text) = note { say(what: text) },
            }
            Route::Refund { .. } => say(what = "too small"),
            Route::Talk => say(what = "talk"),
        } }
    };
    let refund = |order| Shop {
        route: Route::Refund { order, note: Some("late".into()) },
        total: 3,
        ..shop()
    };
    let ending = run(tree, refund(7)).await;
    assert_eq!((&*ending.said, ending.shop.total), ("late", 7));
    assert_eq!(run(tree, refund(2)).await.said, "too small");
}

#[tokio::test]
async fn a_match_takes_any_expression() {
    const NONE_LEFT: u32 = 0;
    let least = 2;
    let tree = || {
        tree! { <Shop> sequence {
            match (coupon, left) {
                (Some(code), count) if count > { least } => say(what: format!("{code}x{count}")),
                _ => say(what = "plain"),
            },
            match urls.first() { Some(first) => say(what: first), None => sequence {} },
            match urls[1].as_str() { "a" => refuse(), other => say(what: other) },
            match left { NONE_LEFT => refuse(), few @ 1..=5 => total = few * 2, _ => refuse() },
            match user.nick { Some(nick) if nick == "x" => refuse(), Option::Some(_) => refuse(), None => say(what: user.name) },
        } }
    };
    let user = User { name: "Bo".into(), nick: None };
    let ending = run(tree, Shop { coupon: Some("C".into()), left: 3, user, ..shop() }).await;
    assert_eq!((&*ending.said, ending.shop.total), ("Cx3 a bb Bo", 6));
}

#[tokio::test]
async fn each_round_of_a_while_is_new_work() {
    let tree = || tree! { <Shop> while left > 0 { sequence { act(what = "take") -> _, left = left - 1 } } };
    assert_eq!(run(tree, Shop { left: 3, ..shop() }).await.said, "take take take");
    assert!(run(tree, shop()).await.failure.is_none());
}

#[tokio::test]
async fn a_while_proves_what_its_condition_says() {
    let tree = || {
        tree! { <Shop> sequence {
            while let Some(code) = coupon { sequence { clear(key: &mut coupon), confirm(), say(what: code) } },
            while receipt.is_none() { act(what = "pay") -> receipt },
            say(what: receipt),
        } }
    };
    assert_eq!(run(tree, Shop { coupon: Some("C".into()), ..shop() }).await.said, "C pay pay");
}

#[test]
fn a_guard_stops_a_while_between_its_rounds() {
    let tree = tree! { <Shop> reactive_sequence { check(|s| s.total < 3), while true { total = total + 1 } } };
    let mut runner = Runner::new(tree, shop());
    assert_eq!([(); 4].map(|()| runner.tick()).last(), Some(&Status::Failure));
    assert_eq!(runner.state().total, 3);
}

#[test]
fn a_key_that_the_host_has_cleared_fails_the_condition_by_name() {
    let tree = tree! { <Shop> sequence { has(coupon), while coupon.len() < 9 { total = 1 }, wait_forever() } };
    let mut runner = Runner::new(tree, Shop { coupon: Some("C".into()), ..shop() });
    runner.tick();
    runner.state_mut().coupon = None;
    assert_eq!(runner.tick(), Status::Failure);
    let failure = runner.failure().unwrap();
    assert_eq!(
        (failure.kind(), failure.message()),
        (FailureKind::Absent, "the key `coupon` is absent")
    );
}

#[test]
fn the_new_forms_are_described_with_their_arms_and_keys() {
    let tree = tree! { <Shop> sequence {
        let twice = total * 2;
        if twice > left { say(what: format!("{name}")) },
        saga { act(what = "a") -> receipt undo { act(what: receipt) -> _ } },
    } };
    let nodes = Runner::new(tree, shop()).describe();
    let keys = |path: &str| {
        let node = nodes.iter().find(|node| node.path() == path).unwrap();
        Vec::from_iter(node.ports().iter().filter_map(|port| Some((port.key()?, port.state_key()))))
    };
    assert_eq!(keys("sequence/set"), [("total", Some("total")), ("twice", None)]);
    assert_eq!(keys("sequence/if"), [("twice", None), ("left", Some("left"))]);
    assert_eq!(keys("sequence/if/say"), [("name", Some("name"))]);
    let json = serde_json::to_value(&nodes).unwrap();
    let arms =
        Vec::from_iter(json.as_array().unwrap().iter().filter_map(|node| node["arm"].as_str()));
    assert_eq!(arms, ["then if twice > left", "else if !(twice > left)", "undo"]);
}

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
async fn a_retry_does_not_repeat_the_effects_of_a_round_that_has_failed() {
    let tree = || {
        tree! { <Shop> retry(2) { while left > 0 { sequence {
            act(what = "take") -> _,
            total = total + 1,
            if total == 1 { refuse() },
            left = left - 1,
        } } } }
    };
    assert_eq!(run(tree, Shop { left: 2, ..shop() }).await.said, "take take");
}

#[tokio::test]
async fn a_loop_that_counts_in_a_let_repeats_no_effect_when_it_starts_over() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            let round = 0;
            while round < 3 { sequence {
                act(what: format!("{round}")) -> receipt,
                say(what: format!("got{receipt}")),
                if round == 2 && total == 0 { sequence { total = 1, refuse() } },
                round = round + 1,
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "0 got0 1 got1 2 got2 got0 got1 got2");
}

#[tokio::test]
async fn a_loop_whose_let_outlasts_a_retry_goes_on_where_it_was() {
    let tree = || {
        tree! { <Shop> let round = 0_u32; let tries = 2_u32;
            retry(|s| s.tries) { while round < 3 { sequence {
                act(what = "take") -> _,
                check(|s| s.round < 3),
                if round == 1 && total == 0 { sequence { total = 1, refuse() } },
                round = round + 1,
            } } }
        }
    };
    assert_eq!(run(tree, shop()).await.said, "take take take");
}

#[tokio::test]
async fn a_loop_starts_over_only_if_its_counter_depends_on_nothing_that_it_leaves() {
    #[subtree]
    fn take(what: &str, total: &mut u32) {
        tree! { sequence { act(what) -> _, total = total + 1, if total == 2 { refuse() } } }
    }
    let loops: [&dyn Fn() -> BoxNode<Shop>; 4] = [
        &|| tree! { <Shop> sequence { left = 0, while left < 3 { sequence { take(what: urls[left as usize], &mut total), left = left + 1 } } } },
        &|| tree! { <Shop> let next = left; while next < 3 { sequence { take(what: urls[next as usize], &mut total), next = next + 1, left = next } } },
        &|| tree! { <Shop> let rounds = 0; while !urls.is_empty() && rounds < 9 { sequence { take(what: urls[0], &mut total), urls = urls[1..], rounds = rounds + 1 } } },
        &|| tree! { <Shop> let is_done = false; while !is_done { sequence { take(what: urls[left as usize], &mut total), left = left + 1, if left == 3 { is_done = true } } } },
    ];
    for looping in loops {
        assert_eq!(
            run(|| tree! { <Shop> retry(2) { splice(looping()) } }, shop()).await.said,
            "a bb ccc"
        );
    }
}

#[tokio::test]
async fn a_loop_goes_on_under_an_inner_node_and_starts_over_under_the_one_that_sets_its_counter() {
    /// Fails in its second and its fourth round of all, or withdraws the work there.
    #[subtree]
    fn take_three(left: &mut u32, total: &mut u32, is_withdrawn: &mut bool, withdraws: bool) {
        tree! { while left < 3 { sequence {
            act(what: format!("{left}")) -> _,
            total = total + 1,
            if total == 2 || total == 4 {
                if withdraws { sequence { is_withdrawn = true, wait_forever() } } else { refuse() }
            },
            left = left + 1,
        } } }
    }
    let looping = |withdraws: bool| tree! { <Shop> take_three(&mut left, &mut total, &mut is_withdrawn, withdraws = withdraws) };
    let interrupted = |work: BoxNode<Shop>| {
        tree! { <Shop> reactive_selector {
            sequence { check(|s| s.is_withdrawn), confirm(), is_withdrawn = false, confirm(), refuse() },
            splice(work),
        } }
    };
    let fails_once =
        || tree! { <Shop> if receipt.is_none() { sequence { receipt = String::new(), refuse() } } };
    let trees: [&dyn Fn() -> BoxNode<Shop>; 4] = [
        &|| tree! { <Shop> retry(3) { sequence { left = 0, retry(2) { splice(looping(false)) } } } },
        &|| tree! { <Shop> retry(3) { sequence { left = 0, splice(interrupted(looping(true))), splice(fails_once()) } } },
        &|| tree! { <Shop> retry(3) { sequence { left = 0, reactive_sequence { check(|s| s.total < 99), splice(looping(false)) } } } },
        &|| interrupted(tree! { <Shop> sequence { left = 0, retry(2) { splice(looping(true)) } } }),
    ];
    for tree in trees {
        let ending = run(tree, shop()).await;
        assert_eq!((&*ending.said, ending.shop.left), ("0 1 2", 3));
    }
}

#[tokio::test]
async fn a_loop_starts_over_whichever_form_sets_its_counter() {
    #[subtree]
    fn take(left: &mut u32) {
        tree! { sequence { act(what: format!("{left}")) -> _, left = left + 1 } }
    }
    #[subtree]
    fn wrap(body: impl Node) {
        tree! { sequence { body() } }
    }
    let beginnings: [&dyn Fn() -> BoxNode<Shop>; 7] = [
        &|| tree! { <Shop> sequence { left = 0, while left < 2 { take(&mut left) } } },
        &|| tree! { <Shop> sequence { left = 0, take(&mut left) } },
        &|| tree! { <Shop> parallel { left = 0, name = String::new() } },
        &|| tree! { <Shop> if is_withdrawn { left = 1 } else { left = 0 } },
        &|| tree! { <Shop> selector { sequence { refuse(), left = 1 }, left = 0 } },
        &|| tree! { <Shop> timeout(SECOND) { retry(2) { left = 0 } } },
        &|| tree! { <Shop> wrap() { left = 0 } },
    ];
    for beginning in beginnings {
        let tree = || {
            tree! { <Shop> retry(2) { sequence {
                splice(beginning()),
                while left < 4 { take(&mut left) },
                if total == 0 { sequence { total = 1, refuse() } },
            } } }
        };
        assert_eq!(run(tree, shop()).await.said, "0 1 2 3");
    }
}

#[tokio::test]
async fn a_loop_goes_on_if_only_the_first_attempt_sets_its_counter() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            if total == 0 { left = 0 },
            while left < 3 { sequence {
                act(what = "take") -> _,
                total = total + 1,
                if total == 2 { refuse() },
                left = left + 1,
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "take take take");
}

#[tokio::test]
async fn a_loop_in_a_subtree_starts_over_if_its_caller_sets_the_counter() {
    #[subtree]
    fn take_three(left: &mut u32, total: &mut u32) {
        tree! { while left < 3 { sequence {
            act(what: format!("{left}")) -> _,
            total = total + 1,
            if total == 2 { refuse() },
            left = left + 1,
        } } }
    }
    #[subtree]
    fn zero(left: &mut u32) {
        tree! { left = 0 }
    }
    let trees: [&dyn Fn() -> BoxNode<Shop>; 3] = [
        &|| {
            tree! { <Shop> retry(2) { sequence { left = 0, take_three(&mut left, &mut total) } } }
                .boxed()
        },
        &|| {
            tree! { <Shop> retry(2) { sequence { zero(&mut left), take_three(&mut left, &mut total) } } }.boxed()
        },
        &|| {
            tree! { <Shop> sequence { left = 0, retry(2) { take_three(&mut left, &mut total) } } }
                .boxed()
        },
    ];
    for tree in trees {
        assert_eq!(run(tree, shop()).await.said, "0 1 2");
    }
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

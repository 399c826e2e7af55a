//! `let`, assignments, expressions as ports, limits from the state, and results that are taken apart.

use jianmu::nodes::{wait, wait_forever};
use jianmu::store::StoreError;
use jianmu::{FailureKind, ManualClock};

use super::*;

#[node]
fn maybe(what: Option<&str>, cx: &Ctx) {
    ledger(cx).add(what.unwrap_or("-"));
}

#[node]
fn show(value: &serde_json::Value, cx: &Ctx) {
    ledger(cx).add(value.to_string());
}

#[node]
async fn slow_copy(number: u32) -> u32 {
    tokio::time::sleep(SECOND).await;
    number
}

#[tokio::test]
async fn a_port_takes_an_expression_over_keys() {
    let mark = String::from("!");
    let tree = || {
        let mark = mark.clone();
        tree! { <Shop> sequence {
            say(what: format!("{name}:{:>left$}", urls.len(), left = 2)),
            say(what: urls[1]),
            say(what: name[1..]),
            say(what: name.trim()),
            say(what: urls.iter().map(|url| url.len().to_string() + &{ mark }).collect::<String>()),
            maybe(what: urls.get(7)),
            maybe(what: coupon.as_deref().or(Some(name.as_str()))),
            show(value: serde_json::json!({ "all": [total + 1, null], "who": name })),
            act(what: format!("{}{total}", user.name)) -> _,
        } }
    };
    assert_eq!(
        run(tree, shop()).await.said,
        r#"Ada: 3 bb da Ada 1!2!3! - Ada {"all":[1,null],"who":"Ada"} 0"#
    );
}

#[tokio::test]
async fn a_subtree_keeps_the_value_that_an_expression_had_on_entry() {
    #[subtree]
    fn twice(before: u32, total: &mut u32) {
        tree! { sequence { total = total + before, confirm(), total = total + before } }
    }
    let tree = || tree! { <Shop> twice(before: total + 1, &mut total) };
    assert_eq!(run(tree, Shop { total: 9, ..shop() }).await.shop.total, 29);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_not_stored_over_a_key_that_its_expression_read_before_the_host_changed_it() {
    let mut runner = Runner::new(tree! { <Shop> slow_copy(number: total + 1) -> total }, shop());
    runner.tick();
    runner.state_mut().total = 50;
    let _ = runner.run().await.unwrap();
    assert_eq!(
        (runner.failure().unwrap().kind(), runner.state().total),
        (FailureKind::Conflict, 50)
    );
}

#[tokio::test]
async fn an_expression_is_a_part_of_an_effects_input() {
    let tree = tree! { <Shop> retry(2) { sequence { act(what: format!("{total}")) -> _, total = 1, refuse() } } };
    let (mut runner, ledger) = runner(tree, shop());
    let requests = crate::durable::requests_of(&mut runner).await;
    assert!(requests[0].note().contains("input has changed"), "{requests:?}");
    assert_eq!(ledger.lines(), ["0"]);
}

#[tokio::test]
async fn a_let_lasts_as_long_as_its_sequence_and_starts_afresh_at_each_entry() {
    let tree = || {
        tree! { <Shop> let greeting = format!("hi {name}"); let unset: u32;
            repeat(2) { sequence {
                let seen: String;
                maybe(what: seen),
                let total: u32 = total + 10;
                act(what: greeting) -> seen,
                confirm(),
                say(what: format!("{seen}/{total}")),
                invert { has(unset) },
                check(|s| s.seen.is_some() && s.left == 0),
                splice(tree! { <Shop> total = total + 1 }),
            } }
        }
    };
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, ending.shop.total), ("- hi Ada hi Ada/10 - hi Ada hi Ada/11", 2));
}

#[tokio::test]
async fn a_subtree_has_lets_with_first_values_and_assigns_its_result() {
    #[subtree]
    fn sum_to(last: u32, bonus: Option<u32>) -> u32 {
        tree! { let sum = bonus.copied().unwrap_or(0); let next: u32 = 1;
            sequence { while next <= last { sequence { sum = sum + next, confirm(), next = next + 1 } }, return = sum }
        }
    }
    let tree = || tree! { <Shop> sum_to(last = 4, bonus = Some(100)) -> total };
    assert_eq!(run(tree, shop()).await.shop.total, 110);
}

#[tokio::test]
async fn attach_refuses_a_let_that_cannot_be_stored_only_if_it_lasts_across_a_wait() {
    #[derive(Clone)]
    struct Socket;
    let waits = tree! { <Shop> sequence { let socket = Socket; has(socket), confirm() } };
    let error = Runner::new(waits, shop()).attach(Memory::new(), "run").await.unwrap_err();
    assert!(
        matches!(&error, StoreError::Value(why) if why.starts_with("`socket` of `sequence` cannot be stored")),
        "{error}"
    );
    let instant =
        tree! { <Shop> sequence { sequence { let socket = Socket; has(socket) }, confirm() } };
    assert!(Runner::new(instant, shop()).attach(Memory::new(), "run").await.is_ok());
}

#[tokio::test]
async fn a_value_that_is_made_of_a_skipped_key_is_not_stored() {
    #[derive(State, Serialize, Deserialize)]
    struct Session {
        #[serde(skip)]
        token: String,
    }
    #[subtree]
    fn call(header: &str) {
        tree! { sequence { confirm(), say(what: header) } }
    }
    let ledger = Ledger::default();
    let runner = |token: &str| {
        let tree = tree! { <Session> call(header: format!("Bearer {token}")) };
        Runner::new(tree, Session { token: token.into() }).extension(ledger.clone())
    };
    let mut first = runner("old-secret");
    let request = crate::durable::requests_of(&mut first).await.remove(0);
    let saved = first.save().unwrap();
    assert!(!String::from_utf8_lossy(&saved).contains("secret"));
    let mut second = runner("new").load(&saved).unwrap();
    second.resolve(request.id(), Answer::Value(true.into())).await.unwrap();
    let _ = second.run().await.unwrap();
    assert_eq!(ledger.lines(), ["Bearer new"]);
}

#[tokio::test]
async fn a_count_is_read_on_entry_and_kept() {
    let tree = || tree! { <Shop> repeat(|s| s.left) { sequence { left = 0, confirm(), total = total + 1 } } };
    assert_eq!(run(tree, Shop { left: 3, ..shop() }).await.shop.total, 3);
    assert_eq!(run(tree, shop()).await.shop.total, 0);
}

#[test]
fn a_time_limit_comes_from_the_state_or_from_a_parameter() {
    #[subtree]
    fn patiently(limit: Duration) {
        tree! { deadline(|s| s.limit * 2) { wait_forever() } }
    }
    let clock = ManualClock::new();
    let tree = tree! { <Shop> selector { timeout(|s| s.sla) { wait(duration: sla * 9) }, patiently(limit: sla) } };
    let mut runner = Runner::new(tree, Shop { sla: SECOND, ..shop() }).clock(clock.clone());
    let statuses = [(); 4].map(|()| {
        let status = runner.tick();
        clock.advance(SECOND);
        status
    });
    assert_eq!(statuses, [Status::Running, Status::Running, Status::Running, Status::Failure]);
    assert_eq!(
        runner.failure().unwrap().to_string(),
        "`selector/patiently/deadline` failed: timed out after 2s"
    );
}

struct Directory;

#[node]
impl Directory {
    /// Finds a user.
    #[node]
    async fn find(name: &str) -> User {
        User { name: Self::title(name), nick: None }
    }

    #[node]
    fn count(#[local] calls: &mut u32, total: &mut u32) {
        *total += *calls + 1;
    }

    fn title(name: &str) -> String {
        format!("Dr {name}")
    }
}

#[tokio::test]
async fn an_associated_function_is_a_node_and_a_struct_is_taken_apart() {
    let tree = || tree! { <Shop> sequence { Directory::find(name) -> User { name: receipt, .. }, Directory::count(&mut total), say(what: receipt) } };
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, ending.shop.total), ("Dr Ada", 1));
}

#[test]
fn a_port_whose_type_is_an_alias_of_an_option_sees_the_key_as_it_is() {
    type Slot = Option<String>;
    #[node]
    fn take(from: &mut Slot) -> bool {
        from.take().is_some()
    }
    #[node]
    async fn is_empty(slot: &Slot) -> bool {
        slot.is_none()
    }
    let tree = tree! { <Shop> sequence { take(from: &mut coupon), is_empty(slot: coupon), is_empty(slot = { Slot::None }) } };
    let mut runner = Runner::new(tree, Shop { coupon: Some("C".into()), ..shop() });
    assert_eq!(crate::durable::settle(&mut runner), Status::Success);
    assert_eq!(runner.tick(), Status::Failure);
}

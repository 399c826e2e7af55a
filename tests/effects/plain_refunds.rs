//! A refund in an arm of an `if`, with no `catch` and no `force_failure` to show that it is one.

use super::shop::*;
use super::*;

#[tokio::test]
async fn a_refund_in_a_plain_arm_puts_the_charge_in_doubt_if_the_same_condition_ends_the_try() {
    let tested_again = || {
        tree! { <Shop> retry(2) { sequence {
        bill(id) -> _, tries = tries + 1, if tries == 1 { refund(id) -> _ }, check(|s| s.tries > 1),
    } } }.boxed()
    };
    let failing_arm = || {
        tree! { <Shop> retry(2) { sequence {
        bill(id) -> _, tries = tries + 1, if tries == 1 { sequence { refund(id) -> _, fail() } },
    } } }.boxed()
    };
    for tree in [tested_again as Tree, failing_arm] {
        expect(tree, &[], Answer::Approve, "bill 1, refund 1, bill?, bill 1").await;
    }
    let gift = twice(|| {
        tree! { <Shop> sequence { bill(id) -> _, if id == 1 { step(what = "gift", id) -> _ } } }
            .boxed()
    });
    expect(gift, &[], Answer::Approve, "bill 1, gift 1").await;
}

#[tokio::test]
async fn an_arm_that_may_be_a_refund_may_also_have_done_the_job_of_another_arm() {
    let attempts = || {
        tree! { <Shop> retry(2) { sequence {
            step(what = "hold", id) -> _,
            tries = tries + 1,
            if tries == 1 { step(what = "bank", id) -> _ } else { step(what = "card", id) -> _ },
            check(|s| s.tries > 1),
        } } }
        .boxed()
    };
    expect(attempts, &[], Answer::Approve, "hold 1, bank 1, hold?, hold 1, card?, card 1").await;
}

#[tokio::test]
async fn an_effect_after_the_refunds_arm_does_not_hide_the_refund() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            bill(id) -> _,
            tries = tries + 1,
            if tries == 1 { refund(id) -> _ },
            step(what = "audit", id) -> _,
            check(|s| s.tries > 1),
            step(what = "ship", id) -> _,
        } } }
        .boxed()
    };
    expect(tree, &[], denial(), "bill 1, refund 1, audit 1, bill?").await;
    expect(tree, &["audit 1"], denial(), "bill 1, refund 1, audit?").await;
}

#[tokio::test]
async fn an_arm_that_fails_at_a_test_of_its_own_work_is_no_refund() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            bill(id) -> _,
            if id == 1 { sequence { step(what = "ship", id) -> _, fail_once(&mut tries) } },
        } } }
        .boxed()
    };
    expect(tree, &[], denial(), "bill 1, ship 1").await;
}

#[tokio::test]
async fn a_refund_is_seen_inside_a_subtree_under_a_guard_and_a_timeout() {
    #[subtree]
    fn sell(id: u32, tries: &mut u32) {
        tree! { sequence {
            bill(id) -> _, tries = tries + 1, if tries == 1 { sequence { refund(id) -> _, fail() } },
        } }
    }
    let tree = || {
        tree! { <Shop> reactive_sequence {
            check(|s| !s.is_paid),
            retry(2) { timeout(SECOND * 9) { sell(id, &mut tries) } },
        } }
        .boxed()
    };
    expect(tree, &[], Answer::Approve, "bill 1, refund 1, bill?, bill 1").await;
}

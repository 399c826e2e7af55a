//! `catch`, and failures that pass through a clean-up.

use jianmu::FailureKind;
use jianmu::nodes::wait_forever;

use super::*;

#[derive(Debug, thiserror::Error)]
#[error("no carrier")]
struct NoCarrier;

#[derive(Debug, thiserror::Error)]
enum Customs {
    #[error("held for {0} days")]
    Held(u32),
    #[error("seized")]
    Seized,
}

/// An effect that fails in the way that `how` says.
#[node]
async fn ship(how: u32, cx: &Ctx) -> Result<(), StepError> {
    let fail = async |_| {
        ledger(cx).add("ship");
        Err::<(), jianmu::BoxError>(match how {
            0 => NoCarrier.into(),
            1 => Customs::Held(3).into(),
            2 => Customs::Seized.into(),
            _ => "lost".into(),
        })
    };
    cx.step("ship", fail).await
}

#[node]
fn apologise(failure: &Failure, cx: &Ctx) {
    ledger(cx).add(failure.to_string());
}

#[tokio::test]
async fn the_first_arm_that_fits_the_error_runs_even_after_a_kill() {
    let tree = || {
        tree! { <Shop> catch {
            ship(how: total),
            NoCarrier => say(what = "hold"),
            Customs::Held(_) if left == 0 => say(what = "wait"),
            failure @ Customs => sequence { confirm(), say(what: failure.message()) },
            failure => apologise(failure),
        } }
    };
    let said = async |total, left| run(tree, Shop { total, left, ..shop() }).await.said;
    assert_eq!(said(0, 0).await, "ship hold");
    assert_eq!(said(1, 0).await, "ship wait");
    assert_eq!(said(1, 1).await, "ship held for 3 days");
    assert_eq!(said(2, 0).await, "ship seized");
    assert_eq!(said(3, 0).await, "ship `catch/ship` failed: lost");
}

#[tokio::test]
async fn a_failure_that_no_arm_takes_passes_on_and_a_success_runs_no_arm() {
    let tree = || tree! { <Shop> catch { if total == 0 { ship(how = 2) }, NoCarrier | Customs::Held(..) => say(what = "arm") } };
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, &*ending.failure()), ("ship", "`catch/if/ship` failed: seized"));
    assert_eq!(run(tree, Shop { total: 1, ..shop() }).await.said, "");
}

#[tokio::test(start_paused = true)]
async fn an_arm_takes_a_kind_of_failure() {
    let tree = || {
        tree! { <Shop> catch {
            timeout(SECOND) { wait_forever() },
            FailureKind::Condition => say(what = "no"),
            failure @ FailureKind::TimedOut => apologise(failure),
        } }
    };
    assert_eq!(run(tree, shop()).await.said, "`catch/timeout` failed: timed out after 1s");
}

#[tokio::test]
async fn a_clean_up_keeps_the_first_cause_with_its_type() {
    let tree = || {
        tree! { <Shop> catch {
            catch {
                selector { ship(how: total), force_failure { confirm() } },
                _ => sequence { confirm(), force_failure { say(what = "tidy") } },
            },
            NoCarrier => say(what = "hold"),
        } }
    };
    assert_eq!(run(tree, shop()).await.said, "ship tidy hold");
    assert_eq!(
        run(tree, Shop { total: 2, ..shop() }).await.failure(),
        "`catch/catch/selector/ship` failed: seized"
    );
}

#[tokio::test]
async fn a_second_failure_is_mentioned_beside_the_one_that_counts() {
    let cleaning = || tree! { <Shop> selector { ship(how = 0), force_failure { sequence { confirm(), refuse() } } } };
    let expected = "`selector/ship` failed: no carrier (then `selector/force_failure/sequence/refuse` failed: no)";
    assert_eq!(run(cleaning, shop()).await.failure(), expected);
    let recovering =
        || tree! { <Shop> catch { ship(how = 0), _ => sequence { confirm(), refuse() } } };
    let expected =
        "`catch/match/sequence/refuse` failed: no (after `catch/ship` failed: no carrier)";
    assert_eq!(run(recovering, shop()).await.failure(), expected);
}

#[tokio::test]
async fn a_fatal_error_still_stops_a_retry_after_its_clean_up() {
    #[node]
    fn log_in() -> Result<(), jianmu::Fatal> {
        Err(jianmu::Fatal::new("no password"))
    }
    let tree = || tree! { <Shop> retry(3) { selector { log_in(), force_failure { sequence { confirm(), say(what = "tidy") } } } } };
    assert_eq!(run(tree, shop()).await.said, "tidy");
}

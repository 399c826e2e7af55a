//! A `while` that tests two counters, of which an attempt resets one, and whose effects read neither.

use super::*;

/// Fails the first time that the run gets here.
#[subtree]
fn fail_once(receipt: &mut Option<String>) {
    tree! { if receipt.is_none() { sequence { receipt = String::new(), refuse() } } }
}

async fn retried(work: impl Fn() -> BoxNode<Shop>) -> Ending {
    run(|| tree! { <Shop> retry(3) { splice(work()) } }, shop()).await
}

#[tokio::test]
async fn the_loop_fails_before_it_repeats_an_effect() {
    let take = || tree! { <Shop> act(what = "take") -> _ };
    let trees: [&dyn Fn() -> BoxNode<Shop>; 5] = [
        &|| tree! { <Shop> sequence { left = 0, while left < 2 && total < 99 { sequence { splice(take()), total = total + 1, left = left + 1 } }, fail_once(&mut receipt) } },
        &|| tree! { <Shop> sequence { left = 0, while left < 2 { sequence { splice(take()), total = total + 1, if total < 99 { left = left + 1 } } }, fail_once(&mut receipt) } },
        &|| tree! { <Shop> sequence { left = 0, while left < 3 && total < 99 { sequence { splice(take()), if left == 1 { fail_once(&mut receipt) }, total = total + 1, left = left + 1 } } } },
        &|| tree! { <Shop> sequence { left = 0, while left < 2 && total < 99 { sequence { #[idempotent] act(what = "take") -> _, total = total + 1, left = left + 1 } }, fail_once(&mut receipt) } },
        &|| tree! { <Shop> sequence { if !is_withdrawn { left = 0 }, while left < 2 && total < 99 { sequence { splice(take()), total = total + 1, left = left + 1 } }, fail_once(&mut receipt) } },
    ];
    for (index, tree) in trees.into_iter().enumerate() {
        let ending = retried(tree).await;
        assert_eq!(ending.said, "take take", "tree {index}");
        assert!(
            ending.failure().contains("has reset `left` but not `total`"),
            "{}",
            ending.failure()
        );
        assert!(ending.failure.unwrap().is_fatal());
    }
}

#[tokio::test]
async fn the_counter_that_the_effect_is_given_decides() {
    let starts_over = || {
        tree! { <Shop> sequence {
            let round = 0;
            while round < 2 && total < 99 { sequence { act(what: format!("{round}")) -> _, total = total + 1, round = round + 1 } },
            fail_once(&mut receipt),
        } }
    };
    let goes_on = || {
        tree! { <Shop> sequence {
            let round = 0;
            while round < 2 && total < 99 { sequence { act(what: format!("{total}")) -> _, total = total + 1, round = round + 1 } },
            fail_once(&mut receipt),
        } }
    };
    assert_eq!(retried(starts_over).await.said, "0 1");
    assert_eq!(retried(goes_on).await.said, "0 1 2 3");
}

#[tokio::test]
async fn the_loop_goes_on_if_nothing_could_be_repeated() {
    #[node]
    async fn take_next(urls: &mut Vec<String>, cx: &Ctx) -> Result<(), StepError> {
        let url = urls.remove(0);
        let take = async |_| {
            ledger(cx).add(&url);
            Ok::<_, String>(())
        };
        cx.step("take", take).key(&url).await
    }
    // The step keys say which work is meant.
    let keyed = || tree! { <Shop> sequence { let tries = 0; while !urls.is_empty() && tries < 2 { sequence { take_next(&mut urls), tries = tries + 1 } }, fail_once(&mut receipt) } };
    assert_eq!(retried(keyed).await.said, "a bb ccc");
    // A poll changes nothing.
    let polls = || tree! { <Shop> sequence { let tries = 0; while total < 3 && tries < 2 { sequence { #[read_only] act(what = "poll") -> _, total = total + 1, tries = tries + 1 } }, fail_once(&mut receipt) } };
    assert_eq!(retried(polls).await.said, "poll poll poll");
    // No round had finished.
    let first = || tree! { <Shop> let tries = 0; while total < 2 && tries < 9 { sequence { act(what = "take") -> _, fail_once(&mut receipt), total = total + 1, tries = tries + 1 } } };
    assert_eq!(retried(first).await.said, "take take");
    // The reset has changed nothing.
    let flag = || tree! { <Shop> let goes_on = true; while goes_on { sequence { act(what = "take") -> _, if total == 1 { fail_once(&mut receipt) }, total = total + 1, if total == 3 { goes_on = false } } } };
    assert_eq!(retried(flag).await.said, "take take take");
}

#[tokio::test(start_paused = true)]
async fn the_loop_fails_before_a_swarms_restart_repeats_an_effect() {
    let ledger = Ledger::default();
    let witness = ledger.clone();
    let role = jianmu::swarm::Role::tree("counter", move |(): ()| {
        let tree = tree! { <Shop> let round = 0; sequence {
            while round < 2 && total < 99 { sequence { act(what = "take") -> _, total = total + 1, round = round + 1 } },
            fail_once(&mut receipt),
        } };
        Runner::new(tree, shop()).extension(witness.clone())
    });
    let swarm = Swarm::builder().roles(role).start().await.unwrap();
    let ending = swarm.spawn("counter", ()).await.unwrap().join::<serde_json::Value>().await;
    assert!(ending.unwrap_err().to_string().contains("has reset `round` but not `total`"));
    assert_eq!(ledger.lines(), ["take", "take"]);
}

//! The queues from which workers claim runs.

use super::records::{records, swap};
use super::*;

/// Claims from the queue `q`.
async fn claim(store: &impl Store, limit: usize, max_crashes: u32) -> Vec<Claim> {
    store.claim(&["q".into()], limit, max_crashes).await.unwrap()
}

async fn is_idle(store: &impl Store) -> bool {
    claim(store, 9, u32::MAX).await.is_empty()
}

/// Waits for a run, as a worker does.
async fn next(store: &impl Store) -> Claim {
    let (start, mut seen) = (Instant::now(), 0);
    loop {
        if let Some(claim) = claim(store, 1, u32::MAX).await.pop() {
            return claim;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "no run became due");
        seen = store.wait_for_work(seen).await;
    }
}

fn ids(claims: &[Claim]) -> Vec<&str> {
    claims.iter().map(|claim| &*claim.run).collect()
}

pub async fn long_names_are_told_apart(site: impl Site) {
    let store = site.open().await;
    // Too varied to be compressed into an index entry.
    let stem = String::from_iter(
        (1..1000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
    );
    let [a, b] = ["a", "b"].map(|end| format!("{stem}{end}"));
    let swaps = vec![swap(&b, None, Some("2")), swap(&a, None, Some("1"))];
    assert!(store.swap_records(swaps).await.unwrap());
    assert_eq!(records(&store, &stem).await, [format!("{a}=1"), format!("{b}=2")]);
    assert_eq!(records(&store, &b).await.len(), 1);
    for name in [&a, &b] {
        store.enqueue(name, name).await.unwrap();
    }
    assert_eq!(ids(&store.claim(std::slice::from_ref(&b), 9, 0).await.unwrap()), [&b]);
}

pub async fn claims_take_free_runs_of_their_queues_longest_due_first(site: impl Site) {
    let (store, odd) = (site.open().await, "it's\0\"odd\"");
    let runs = [("held", "q"), ("c", "q"), (odd, odd), ("a", "q"), ("other", "r"), ("c", "r")];
    for (run, queue) in runs {
        store.enqueue(run, queue).await.unwrap();
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    let _held = store.hold("held").await.unwrap();
    assert!(claim(&store, 0, 0).await.is_empty());
    let first = store.claim(&[odd.into(), "q".into(), "q".into()], 2, 0).await.unwrap();
    assert_eq!(ids(&first), ["c", odd]);
    assert_eq!((&*first[0].queue, &*first[1].queue, first[0].crashes), ("q", odd, 0));
    assert!(matches!(store.hold("c").await, Err(StoreError::Held(_))));
    assert_eq!(ids(&claim(&site.open().await, usize::MAX, 0).await), ["a"]);
    assert_eq!(store.run("c").await.unwrap(), None);
}

pub async fn concurrent_claims_share_no_run(site: impl Site) {
    let (here, there) = (site.open().await, site.open().await);
    let runs = Vec::from_iter((10..50).map(|run| run.to_string()));
    for run in &runs {
        here.enqueue(run, "q").await.unwrap();
    }
    let take = async |store: &Arc<dyn Store>| {
        let mut taken = Vec::new();
        while let batch @ [_, ..] = &mut *claim(store, 3, 9).await {
            for claim in batch {
                claim.hold.release(Release::Done).await.unwrap();
                taken.push(claim.run.clone());
            }
        }
        taken
    };
    let mut taken = <[_; 3]>::from(tokio::join!(take(&here), take(&here), take(&there))).concat();
    taken.sort();
    assert_eq!(taken, runs);
}

pub async fn a_released_run_is_due_when_it_was_told_to_be(site: impl Site) {
    let store = site.open().await;
    for (run, pause) in [("never", None), ("late", Some(Duration::MAX))] {
        store.enqueue(run, "q").await.unwrap();
        next(&store).await.hold.release(Release::Wait(pause)).await.unwrap();
        store.enqueue(run, "q").await.unwrap();
        assert!(is_idle(&store).await);
    }
    store.enqueue("a", "q").await.unwrap();
    let (first, start) = (next(&store).await, Instant::now());
    first.hold.release(Release::Wait(Some(Duration::from_millis(200)))).await.unwrap();
    let second = next(&store).await;
    assert!(start.elapsed() >= Duration::from_millis(199));
    assert_eq!((&*second.run, second.crashes), ("a", 0));

    assert!(matches!(first.hold.release(Release::Done).await, Err(StoreError::Lost(_))));
    drop(first);
    assert!(matches!(store.hold("a").await, Err(StoreError::Held(_))));
    second.hold.release(Release::Done).await.unwrap();
    assert!(is_idle(&store).await);
    store.enqueue("a", "q").await.unwrap();
    assert_eq!(ids(&claim(&store, 9, 0).await), ["a"]);
}

pub async fn an_answer_makes_a_run_due(site: impl Site) {
    let store = site.open().await;
    for (run, comes_first) in [("a", false), ("b", true)] {
        let request = start(&site, run, &Bank::default()).await;
        let answer = async || store.resolve(run, &request, Answer::Value(7.into())).await.unwrap();
        store.enqueue(run, "q").await.unwrap();
        let claimed = next(&store).await;
        if comes_first {
            answer().await;
        }
        claimed.hold.release(Release::Wait(None)).await.unwrap();
        if !comes_first {
            assert!(is_idle(&store).await);
            answer().await;
        }
        let woken = claim(&store, 9, 0).await;
        assert_eq!(ids(&woken), [run]);
        assert_eq!(woken[0].hold.answers().await.unwrap(), [(request, Answer::Value(7.into()))]);
        woken[0].hold.release(Release::Wait(None)).await.unwrap();
        assert!(is_idle(&store).await);
    }
}

pub async fn crashes_are_counted_until_a_step_or_a_clean_release(site: impl Site) {
    let store = site.open().await;
    let crash = || Release::Crashed { reason: "it\0broke".into(), after: Duration::ZERO };
    store.enqueue("a", "q").await.unwrap();
    drop(next(&store).await);
    for (crashes, reason) in [(1, None), (2, Some("it\0broke"))] {
        let claimed = next(&store).await;
        assert_eq!((claimed.crashes, claimed.reason.as_deref()), (crashes, reason));
        claimed.hold.release(crash()).await.unwrap();
    }
    assert!(claim(&store, 9, 2).await.is_empty());
    claim(&store, 9, 3).await[0].hold.release(crash()).await.unwrap();

    start(&site, "a", &Bank::default()).await;
    let claimed = next(&store).await;
    assert_eq!(claimed.crashes, 1);
    claimed.hold.release(Release::Wait(Some(Duration::ZERO))).await.unwrap();
    let claimed = next(&store).await;
    assert_eq!((claimed.crashes, claimed.reason), (0, None));
}

pub async fn a_run_is_set_aside_until_it_is_enqueued_again(site: impl Site) {
    let store = site.open().await;
    let request = start(&site, "a", &Bank::default()).await;
    let info = async || store.run("a").await.unwrap().unwrap();
    store.enqueue("a", "q").await.unwrap();
    next(&store).await.hold.release(Release::SetAside("why".into())).await.unwrap();
    let answered = store.resolve("a", &request, Answer::Value(7.into())).await;
    assert!(matches!(answered, Err(StoreError::Stuck { reason, .. }) if reason == "why"));
    store.hold("a").await.unwrap().release(Release::Wait(Some(Duration::ZERO))).await.unwrap();
    assert!(is_idle(&store).await);
    assert_eq!(info().await.set_aside.as_deref(), Some("why"));
    assert_eq!(store.runs().await.unwrap(), [info().await]);

    store.enqueue("a", "q").await.unwrap();
    let claimed = next(&store).await;
    assert_eq!((claimed.crashes, claimed.reason, info().await.set_aside), (0, None, None));
}

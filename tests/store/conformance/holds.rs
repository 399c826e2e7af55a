//! A run has one owner at a time.

use super::*;

pub async fn a_run_has_one_owner_and_is_free_once_that_is_dropped(site: impl Site) {
    let (here, there, bank) = (site.open().await, site.open().await, Bank::default());
    for owning in [&here, &there, &there] {
        let _owner = order(&bank).attach(owning.clone(), "a").await.unwrap();
        for store in [&here, &there] {
            let refusal = order(&bank).attach(store.clone(), "a").await.err();
            assert!(matches!(&refusal, Some(StoreError::Held(run)) if run == "a"), "{refusal:?}");
            assert!(store.hold("b").await.is_ok());
        }
    }
}

pub async fn a_stale_owner_cannot_commit_and_its_effect_is_unknown(site: impl Site) {
    let gate = Arc::new(Notify::new());
    let bank = Bank { gate: Some(gate.clone()), ..Bank::default() };
    let mut stale = attach(&site, "a", &bank).await;
    while bank.keys().is_empty() {
        assert_eq!(stale.tick(), Status::Running);
        tokio::task::yield_now().await;
    }
    site.revoke("a");
    let mut next = attach(&site, "a", &bank).await;
    gate.notify_one();
    let outcome = stale.run().await;
    assert!(matches!(outcome, Err(RunError::Store(StoreError::Lost(_)))), "{outcome:?}");
    drop(stale);

    let requests = suspend(&mut next).await;
    assert_eq!(requests[0].kind(), RequestKind::UnknownOutcome);
    assert_eq!(bank.keys(), [requests[0].idempotency_key()]);
    assert!(matches!(site.open().await.hold("a").await, Err(StoreError::Held(_))));
}

pub async fn a_revoked_owner_begins_no_effect(site: impl Site) {
    let bank = Bank::default();
    let mut stale = attach(&site, "a", &bank).await;
    site.revoke("a");
    let _next = attach(&site, "a", &bank).await;
    assert!(matches!(stale.run().await, Err(RunError::Store(StoreError::Lost(_)))));
    assert_eq!((bank.keys().len(), steps(&site.open().await, "a").await), (0, vec![1]));
}

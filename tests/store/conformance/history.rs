//! Listing, reading, forking, pruning and deleting runs.

use super::requests::refusal;
use super::*;

pub async fn runs_history_and_requests_are_listed(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let waiting = suspend(&mut attach(&site, "waiting", &bank).await).await;
    finish(&site, "done", &bank, &start(&site, "done", &bank).await, 1).await;
    drop(attach(&site, "new", &bank).await);
    let _hold = store.hold("never committed").await.unwrap();

    let runs = store.runs().await.unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| (&*run.id, run.status))),
        [
            ("done", RunStatus::Succeeded),
            ("new", RunStatus::Running),
            ("waiting", RunStatus::Suspended)
        ]
    );
    for run in runs {
        assert_eq!(steps(&store, &run.id).await, Vec::from_iter(1..=run.step));
    }
    assert_eq!(store.requests("waiting").await.unwrap(), waiting);
    for run in ["done", "new", "absent"] {
        assert_eq!(store.requests(run).await.unwrap(), []);
    }
    assert!(steps(&store, "absent").await.is_empty());
}

pub async fn the_state_is_read_at_any_step(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    finish(&site, "a", &bank, &start(&site, "a", &bank).await, 7).await;
    let (steps, mut paid) = (steps(&store, "a").await, Vec::new());
    for step in &steps {
        paid.push(store.state_at("a", Some(*step)).await.unwrap()["paid"].clone());
    }
    paid.dedup();
    assert_eq!(paid, [0, 1, 2, 3, 4]);
    assert_eq!(store.state_at("a", None).await.unwrap(), json!({"note": "", "paid": 4, "size": 7}));
    let beyond = steps.len() as u64 + 1;
    for (run, step) in [("b", None), ("a", Some(0)), ("a", Some(beyond)), ("a", Some(u64::MAX))] {
        assert!(
            matches!(store.state_at(run, step).await, Err(StoreError::NotFound(_))),
            "{step:?}"
        );
    }
}

pub async fn a_fork_from_before_an_answer_asks_afresh(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let request = start(&site, "a", &bank).await;
    let step = store.runs().await.unwrap()[0].step;
    finish(&site, "a", &bank, &request, 7).await;

    store.fork("a", step, "b").await.unwrap();
    let listed = store.requests("b").await.unwrap();
    assert_eq!(suspend(&mut attach(&site, "b", &bank).await).await, listed);
    finish(&site, "b", &bank, listed[0].id(), 8).await;
    let keys = bank.keys();
    assert!(keys.len() == 5 && keys[3] != keys[4], "{keys:?}");
    assert_eq!(store.state_at("a", None).await.unwrap()["size"], 7);
}

pub async fn a_fork_needs_a_free_id_and_a_step(site: impl Site) {
    let store = site.open().await;
    start(&site, "a", &Bank::default()).await;
    let runs = store.runs().await.unwrap();
    assert!(matches!(store.fork("a", 1, "a").await, Err(StoreError::Exists(_))));
    assert!(matches!(store.fork("a", 999, "b").await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.fork("c", 1, "b").await, Err(StoreError::NotFound(_))));
    // No runner could attach to it.
    assert!(matches!(store.fork("a", 1, "").await, Err(StoreError::Value(_))));
    assert_eq!(store.runs().await.unwrap(), runs);
}

pub async fn pruning_forgets_history_and_keeps_the_run(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    start(&site, "other", &Bank::default()).await;
    let mut owner = attach(&site, "a", &bank).await;
    let request = suspend(&mut owner).await.remove(0);
    let (before, other) = (steps(&store, "a").await, steps(&store, "other").await);
    for from in [2, before.len() - 1] {
        let state = store.state_at("a", Some(before[from])).await.unwrap();
        store.prune("a", before[from]).await.unwrap();
        assert_eq!(steps(&store, "a").await, before[from..]);
        assert_eq!(store.state_at("a", Some(before[from])).await.unwrap(), state);
    }
    assert!(matches!(store.prune("a", 1).await, Err(StoreError::NotFound(_))));
    assert_eq!(steps(&store, "other").await, other);

    store.resolve("a", request.id(), Answer::Value(7.into())).await.unwrap();
    succeed(&mut owner).await;
    drop(owner);
    finish(&site, "a", &bank, request.id(), 7).await;
    assert_eq!(bank.keys().len(), 4);
}

pub async fn only_a_free_run_is_deleted(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let (request, kept) = (start(&site, "a", &bank).await, start(&site, "b", &bank).await);
    let owner = attach(&site, "a", &bank).await;
    assert!(matches!(store.delete("a").await, Err(StoreError::Held(_))));
    drop(owner);
    for _ in 0..2 {
        store.delete("a").await.unwrap();
    }
    assert_eq!(store.runs().await.unwrap().len(), 1);
    assert!(steps(&store, "a").await.is_empty());
    assert_eq!(attach(&site, "a", &bank).await.state().paid, 0);
    assert_eq!(store.requests("a").await.unwrap(), []);
    assert!(matches!(
        refusal(&store, "a", &request, Answer::Value(7.into())).await,
        AnswerError::NotOpen(_)
    ));
    finish(&site, "b", &bank, &kept, 7).await;
}

pub async fn ids_and_state_hold_any_text(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let mut texts =
        ["it's \"so\"; --", "a", "A", "a\0b", "a\0c", "建木 🌳", "../%_\\\n", "1", "01"];
    for text in texts {
        let mut runner = attach(&site, text, &bank).await;
        runner.state_mut().note = text.into();
        let request = suspend(&mut runner).await.remove(0);
        drop(runner);
        store.resolve(text, request.id(), Answer::Deny(text.into())).await.unwrap();
        let mut runner = attach(&site, text, &bank).await;
        assert_eq!(runner.state().note, text);
        assert!(matches!(runner.run().await, Ok(Outcome::Failed(_))));
        assert_eq!(store.state_at(text, None).await.unwrap()["note"], text);
    }
    texts.sort();
    assert_eq!(Vec::from_iter(store.runs().await.unwrap().into_iter().map(|run| run.id)), texts);
}

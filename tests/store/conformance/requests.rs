//! Answers to the requests of a stored run.

use super::*;

pub async fn refusal(store: &impl Store, run: &str, request: &str, answer: Answer) -> AnswerError {
    match store.resolve(run, request, answer).await {
        Err(StoreError::Answer(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

pub async fn a_request_takes_one_answer_of_its_kind(site: impl Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let mut owner = attach(&site, "a", &bank).await;
    let id = suspend(&mut owner).await[0].id().to_owned();
    let size = |size: u32| Answer::Value(size.into());
    assert!(matches!(
        refusal(&store, "a", &id, Answer::Approve).await,
        AnswerError::Unsuitable { .. }
    ));
    assert_eq!(refusal(&store, "b", &id, size(7)).await, AnswerError::NotOpen(id.clone()));
    assert_eq!(refusal(&store, "a", "x", size(7)).await, AnswerError::NotOpen("x".into()));

    store.resolve("a", &id, size(7)).await.unwrap();
    // Before the owner has acted on it, and after.
    for _ in 0..2 {
        store.resolve("a", &id, size(7)).await.unwrap();
        assert_eq!(
            refusal(&store, "a", &id, size(8)).await,
            AnswerError::AlreadyAnswered(id.clone())
        );
        assert_eq!(store.requests("a").await.unwrap(), []);
        succeed(&mut owner).await;
    }
    assert_eq!((owner.state().size, bank.keys().len()), (Some(7), 4));
}

pub async fn a_withdrawn_request_takes_no_answer(site: impl Site) {
    let store = site.open().await;
    let mut owner = attach(&site, "a", &Bank::default()).await;
    let id = suspend(&mut owner).await[0].id().to_owned();
    owner.handle().cancel();
    assert!(matches!(owner.run().await, Ok(Outcome::Cancelled)));
    assert_eq!(store.requests("a").await.unwrap(), []);
    assert_eq!(refusal(&store, "a", &id, Answer::Value(7.into())).await, AnswerError::NotOpen(id));
    assert_eq!(store.runs().await.unwrap()[0].status, RunStatus::Cancelled);
}

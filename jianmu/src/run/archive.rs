//! Reading, forking and pruning stored runs, the same way on every store.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::attach::check_id;
use super::header::{Header, InboxProgress, RUN};
use super::outcome::Outcome;
use super::store::{Commit, Store};
use crate::core::encoding::codec::{decode, encode};
use crate::core::encoding::document::Step;
use crate::core::encoding::document::{Changes, Document, STATE};
use crate::core::request::{AnswerError, Request};
use crate::core::signal::InboxEntry;
use crate::core::store_error::StoreError;
use crate::journal::lasting::StoredLasting;
use crate::journal::{Counters, Journal};

pub(crate) async fn document(
    store: &(impl Store + ?Sized),
    run: &str,
    step: Option<u64>,
) -> Result<Document, StoreError> {
    match (store.load(run, step).await?, step) {
        (steps, None) if steps.is_empty() => Err(StoreError::no_such_run(run)),
        (steps, Some(step)) if steps.is_empty() => {
            Err(StoreError::NotFound(format!("there is no step {step} of a run `{run}`")))
        }
        (steps, _) => Document::replay(run, &steps),
    }
}

/// Refuses an answer to a request that a cancel in the inbox of `run` is about to withdraw.
pub(crate) async fn check_not_cancelled(
    store: &(impl Store + ?Sized),
    run: &str,
    request: &str,
) -> Result<(), StoreError> {
    let is_cancel = |(position, bytes): &(u64, Vec<u8>)| {
        matches!(InboxEntry::from_bytes(run, *position, bytes), Ok(InboxEntry::Cancel))
    };
    if !store.inbox(run, 0).await?.iter().any(is_cancel) {
        return Ok(());
    }
    Ok(check_survives_cancel(&store.requests(run).await?, request)?)
}

/// Refuses an answer to `request` if that is among the `open` ones, and a cancel withdraws it.
pub(super) fn check_survives_cancel(open: &[Request], request: &str) -> Result<(), AnswerError> {
    if open.iter().any(|open| open.id() == request && open.is_withdrawn_by_cancel()) {
        return Err(AnswerError::NotOpen(request.to_owned()));
    }
    Ok(())
}

/// Refuses to call an answer to `run` done, if that has been set aside. The answer is stored already.
pub(crate) async fn check_not_stuck(
    store: &(impl Store + ?Sized),
    run: &str,
) -> Result<(), StoreError> {
    match store
        .run(run)
        .await
        .ok()
        .flatten()
        .filter(|it| !it.status.has_finished())
        .and_then(|it| it.set_aside)
    {
        Some(reason) => Err(StoreError::Stuck { run: run.to_owned(), reason }),
        None => Ok(()),
    }
}

pub(super) async fn state_at(
    store: &(impl Store + ?Sized),
    run: &str,
    step: Option<u64>,
) -> Result<Value, StoreError> {
    document(store, run, step).await?.read(STATE)
}

/// The state of `run` as it was last stored, with each `Some(null)` in its place.
pub(crate) async fn stored_state<S: DeserializeOwned>(
    store: &dyn Store,
    run: &str,
) -> Result<S, StoreError> {
    let document = document(store, run, None).await?;
    decode(document.get(STATE).unwrap_or_default()).map_err(|error| {
        let name = std::any::type_name::<S>();
        StoreError::Value(format!("the state of the run `{run}` does not fit `{name}`: {error}"))
    })
}

/// How `run` has ended, if it has; and when, in milliseconds since 1970.
pub(crate) async fn stored_end(
    store: &dyn Store,
    run: &str,
) -> Result<(Option<Outcome>, Option<u64>), StoreError> {
    let header = document(store, run, None).await?.read::<Header>(RUN)?;
    Ok((header.phase.outcome(), header.finished_at))
}

pub(super) async fn prune(
    store: &(impl Store + ?Sized),
    run: &str,
    step: u64,
) -> Result<(), StoreError> {
    let snapshot = document(store, run, Some(step)).await?.snapshot(None);
    store.compact(run, Step::new(step, true, snapshot)).await
}

pub(super) async fn fork(
    store: &(impl Store + ?Sized),
    run: &str,
    step: u64,
    new_run: &str,
) -> Result<(), StoreError> {
    check_id(new_run)?;
    let mut document = document(store, run, Some(step)).await?;
    let hold = match store.hold(new_run).await {
        Err(StoreError::Held(run)) => Err(StoreError::Exists(run)),
        other => other,
    }?;
    if !store.load(new_run, None).await?.is_empty() {
        return Err(StoreError::Exists(new_run.to_owned()));
    }
    super::pages::copy(store, run, new_run).await?;
    // Its effects are its own, so its idempotency keys must differ.
    let mut header: Header = document.read(RUN)?;
    header.counters.nonce = Counters::default().nonce;
    // Its inbox is its own too, and starts empty.
    header.inbox = InboxProgress::default();
    header.last_event = 0;
    document.set(
        RUN,
        Some(encode(&header).map_err(StoreError::unencodable)?),
        &mut Changes::default(),
    );

    let opened = Journal::stored_requests(&document)?;
    let status = header.phase.status(!opened.is_empty(), header.inbox);
    hold.commit(Commit {
        step: Step::new(1, true, document.snapshot(None)),
        status,
        opened,
        closed: Vec::new(),
        taken: Vec::new(),
        signals: store.run(run).await?.map(|run| run.signals),
        events: None,
        sync: true,
    })
    .await
}

impl StoredLasting {
    pub async fn load(store: &dyn Store, run: &str) -> Result<Self, StoreError> {
        Document::replay(run, &store.load(run, None).await?).map(Self::new)
    }
}

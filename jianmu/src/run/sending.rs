//! Sending to a stored run, from any process.

use super::delivery::{Delivered, Delivery};
use super::store::Store;
use crate::core::encoding::codec::decode;
use crate::core::event::{Event, EventKind};
use crate::core::signal::{InboxEntry, Signal, SignalError, check_key};
use crate::core::store_error::StoreError;

/// Stores `entry` in the inbox of `run`. Gives `false` if its `key` has been used before. Only the run's
/// owner can know that it `is_restarted` before that is stored.
pub(crate) async fn deliver(
    store: &dyn Store,
    run: &str,
    entry: &InboxEntry,
    key: Option<&str>,
    is_restarted: bool,
) -> Result<bool, StoreError> {
    key.map_or(Ok(()), check_key)?;
    let delivery = Delivery::new(entry.to_bytes()?, key, entry.is_order(), is_restarted);
    let refusal = match store.deliver(run, delivery).await? {
        Delivered::Added => return Ok(true),
        Delivered::Duplicate => return Ok(false),
        Delivered::NoSuchRun => SignalError::NoSuchRun,
        Delivered::Ended => SignalError::Ended,
        Delivered::Full => SignalError::InboxFull,
    };
    Err(refusal(run.to_owned()).into())
}

/// The reply to the signal that was sent as `request`, if `event` holds that.
pub(crate) fn reply_in<T: Signal>(
    event: &Event,
    request: u64,
) -> Option<Result<T::Reply, StoreError>> {
    if let EventKind::SignalDropped { signal, request: dropped } = event.kind() {
        return (*dropped == Some(request))
            .then(|| Err(SignalError::Dropped(signal.clone()).into()));
    }
    let EventKind::Replied { request: answered, reply } = event.kind() else { return None };
    (*answered == request).then(|| {
        decode(reply.as_bytes()).map_err(|error| {
            StoreError::Value(format!("the reply to `{}` does not fit: {error}", T::NAME))
        })
    })
}

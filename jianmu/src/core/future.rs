//! A few helpers for futures. A crate of combinators would add more to the smallest build than these are
//! worth.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Waits for the first of two futures, and drops the other. If both are ready, the left one wins.
pub(crate) async fn first<T>(left: impl Future<Output = T>, right: impl Future<Output = T>) -> T {
    let mut left = pin!(left);
    let mut right = pin!(right);
    poll_fn(|task| match left.as_mut().poll(task) {
        Poll::Pending => right.as_mut().poll(task),
        ready => ready,
    })
    .await
}

/// Returns `Pending` once, so that the runner ticks the tree again before the caller goes on.
pub(crate) async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

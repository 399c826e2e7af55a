//! Small things about futures, for which a crate of combinators would be too much.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What the first of two futures gives. If both are ready, the left one counts.
pub(crate) async fn first<T>(left: impl Future<Output = T>, right: impl Future<Output = T>) -> T {
    let (mut left, mut right) = (pin!(left), pin!(right));
    poll_fn(|task| match left.as_mut().poll(task) {
        Poll::Pending => right.as_mut().poll(task),
        ready => ready,
    })
    .await
}

/// Lets the runner tick once more before this goes on.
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

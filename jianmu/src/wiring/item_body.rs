//! What a `for_each` runs for each item: a call of one leaf, or a whole tree.

use std::marker::PhantomData;
use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, describe};
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tree::inline::Stop;

/// One copy of the body. `id` is the id of the body, which all copies share.
pub trait ItemBody: Send + 'static {
    /// Whether it is a sync function.
    const IS_SYNC: bool;

    /// The status for what one tick has come to.
    fn status(result: Result<(), Stop>, id: &NodeId, tick: &mut Tick<'_>) -> Status;

    /// Forgets its item, after that has ended or to halt it.
    fn leave_item(self: Pin<&mut Self>, tick: &mut Tick<'_>);

    /// Saves or restores the progress of its item.
    fn persist_item(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>);

    /// Describes it.
    fn describe_body(&self, id: &NodeId, outline: &mut Outline);
}

#[diagnostic::do_not_recommend]
impl<L: Leaf> ItemBody for L {
    const IS_SYNC: bool = L::IS_SYNC;

    #[inline(always)]
    fn status(result: Result<(), Stop>, id: &NodeId, tick: &mut Tick<'_>) -> Status {
        Stop::status(result, L::IS_SYNC, id, tick)
    }

    #[inline(always)]
    fn leave_item(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.leave(tick);
    }

    fn persist_item(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.persist(id, progress);
    }

    fn describe_body(&self, id: &NodeId, outline: &mut Outline) {
        describe(self, id, outline);
    }
}

pin_project! {
    /// The tree `N` as a body. `S` is the state that it works on, with any lifetime.
    pub struct TreeBody<S, N> {
        is_running: bool,
        has_item: bool,
        #[pin]
        node: N,
        state: PhantomData<fn(S)>,
    }
}

impl<S, N> TreeBody<S, N> {
    pub(super) fn new(node: N) -> Self {
        Self { is_running: false, has_item: false, node, state: PhantomData }
    }

    /// Whether it has been given its item. It has not on its first tick, nor on that after a resume.
    #[inline]
    pub fn has_item(&self) -> bool {
        self.has_item
    }

    /// Ticks the tree.
    #[inline]
    pub fn step<V>(self: Pin<&mut Self>, state: &mut V, tick: &mut Tick<'_>) -> Result<(), Stop>
    where
        N: Node<V>,
    {
        let this = self.project();
        let status = this.node.tick(state, tick);
        (*this.is_running, *this.has_item) = (status == Status::Running, true);
        match status {
            Status::Success => Ok(()),
            Status::Running => Err(Stop::Waiting),
            Status::Failure => Err(Stop::FailedInside),
        }
    }
}

impl<S: 'static, N: Node<S>> ItemBody for TreeBody<S, N> {
    const IS_SYNC: bool = false;

    /// The tree's own nodes have told the listeners.
    fn status(result: Result<(), Stop>, id: &NodeId, tick: &mut Tick<'_>) -> Status {
        match result {
            Ok(()) => Status::Success,
            Err(Stop::Waiting | Stop::Polling) => Status::Running,
            Err(Stop::Failed(reason)) => tick.fail_for(id, reason),
            Err(Stop::FailedInside) => Status::Failure,
        }
    }

    fn leave_item(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        *this.has_item = false;
        if std::mem::take(this.is_running) || tick.is_unwinding() {
            this.node.halt(tick);
        }
    }

    fn persist_item(self: Pin<&mut Self>, _: &NodeId, progress: &mut Progress<'_>) {
        let this = self.project();
        *this.is_running = true;
        this.node.persist(progress);
    }

    fn describe_body(&self, id: &NodeId, outline: &mut Outline) {
        outline.share_next_id(id);
        self.node.describe(outline);
    }
}

/// Makes any number of copies of a body, from a closure that makes one.
pub fn copies_of<B>(
    make: impl FnOnce() -> B + Clone + Send + 'static,
) -> impl Fn() -> B + Send + 'static {
    move || make.clone()()
}

//! What a node or a tool can learn of the run that it is in.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use super::description::Item;
use super::event::EventKind;
use super::lock;
use super::outline::NodeId;
use super::shared::Shared;
use super::tick::Tick;

/// A node's or a tool's link to its run. Declare a `&Ctx` parameter to get one.
pub struct Ctx {
    pub(crate) shared: Arc<Shared>,
    node: u32,
    items: Vec<Item>,
}

impl Ctx {
    /// A context that belongs to no run, for calling a node or a tool from a unit test.
    pub fn for_test() -> Self {
        Self { shared: Shared::new(), node: 0, items: Vec::new() }
    }

    /// The path of this node, such as `sequence/retry/fetch`.
    pub fn path(&self) -> String {
        self.shared.path(self.node, &self.items)
    }

    /// The value of type `T` that the host gave to [`Runner::extension`](crate::Runner::extension).
    pub fn extension<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.shared.extensions).get(&TypeId::of::<T>())?.clone().downcast().ok()
    }

    /// A context of the same node, for a future that must own one.
    #[cfg(feature = "agent")]
    pub(crate) fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), node: self.node, items: self.items.clone() }
    }

    pub(crate) fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.shared.emit(self.node, &self.items, kind);
    }

    /// Returns once the keys marked `reset = "call"` have been reset, which takes a tick.
    #[cfg(feature = "agent")]
    pub(crate) async fn reset_call_keys(&self) {
        use std::sync::atomic::Ordering::Relaxed;
        use std::task::Poll;
        let Some(due) = self.shared.call_reset.get() else { return };
        due.store(true, Relaxed);
        self.shared.waker.wake_by_ref();
        let mut first = true;
        let next_tick = |_: &mut std::task::Context<'_>| match std::mem::take(&mut first) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        };
        std::future::poll_fn(next_tick).await;
    }
}

impl fmt::Debug for Ctx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ctx").field("path", &self.path()).finish_non_exhaustive()
    }
}

/// Where a leaf keeps its [`Ctx`] between entries, so that only the first one allocates.
#[derive(Debug, Default)]
pub struct CtxSlot {
    ctx: Option<Ctx>,
    entered: bool,
}

impl CtxSlot {
    /// The context of the leaf's present entry.
    pub fn enter(&mut self, id: &NodeId, tick: &mut Tick<'_>) -> &Ctx {
        let fresh =
            || Ctx { shared: tick.run.shared().clone(), node: id.index(), items: Vec::new() };
        let ctx = self.ctx.get_or_insert_with(fresh);
        if !std::mem::replace(&mut self.entered, true) {
            ctx.items.clone_from(&tick.run.items);
        }
        ctx
    }

    /// The context, if the leaf has been entered.
    pub fn get(&self) -> Option<&Ctx> {
        self.ctx.as_ref()
    }

    pub(crate) fn leave(&mut self) {
        self.entered = false;
    }
}

//! A count or a duration that is read from the state when its node is entered.

use std::pin::Pin;

use pin_project_lite::pin_project;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inline::Stop;
use crate::core::outline::{Label, NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::PanicSite;

/// A node that has a count or a duration.
pub trait Limited {
    /// The type of that.
    type Limit: Copy + Serialize + DeserializeOwned + Send + 'static;

    /// Sets it, before a tick.
    fn set_limit(self: Pin<&mut Self>, limit: Self::Limit);
}

pin_project! {
    /// The node `N`, and the closure `F` that reads its limit. It is not a node of its own.
    pub struct LimitFromState<F, N: Limited> {
        id: NodeId,
        read: F,
        // It is present while the node runs.
        limit: Option<N::Limit>,
        #[pin]
        node: N,
    }
}

impl<F, N: Limited> LimitFromState<F, N> {
    pub(crate) fn new(read: F, node: N) -> Self {
        Self { id: NodeId::new(), read, limit: None, node }
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, N: Node<S> + Limited> Node<S> for LimitFromState<F, N>
where
    F: Fn(&mut S) -> Result<N::Limit, Stop> + Send + 'static,
{
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        let read = || PanicSite::mark(this.id, tick, |_| (this.read)(state));
        let limit = match this.limit.map_or_else(read, Ok) {
            Ok(limit) => limit,
            Err(stop) => return Stop::status(Err(stop), true, this.id, tick),
        };
        this.node.as_mut().set_limit(limit);
        let status = this.node.tick(state, tick);
        *this.limit = (status == Status::Running).then_some(limit);
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        *this.limit = None;
        this.node.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        progress.field(this.id, "limit", this.limit);
        this.node.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.share_next_id(&self.id);
        outline.label_next(&Label { has_open_limit: true, ..Label::default() });
        self.node.describe(outline);
    }
}

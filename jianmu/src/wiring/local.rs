//! A key that belongs to one node: a `let`, a binding, an item, or the value of a port's expression.
//!
//! The closures of a tree reach each such key in a **slot** beside the state. Between ticks, the value of a running node
//! is with that node. So each item of a `for_each` has its own value, and a value is stored with its node's progress.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::encoding::codec::Codec;
use crate::core::local_key::{LocalKey, LocalKind, spelled};
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

pin_project! {
    /// The node `N` with one key of its own, whose slot the closure `F` finds. It is not a node of its own.
    pub struct Local<T, F, N> {
        id: NodeId,
        kind: LocalKind,
        is_running: bool,
        codec: Codec<T>,
        slot: F,
        value: Option<T>,
        #[pin]
        node: N,
    }
}

impl<T, F, N> Local<T, F, N> {
    pub(super) fn new(kind: LocalKind, codec: Codec<T>, slot: F, node: N) -> Self {
        Self { id: NodeId::new(), kind, is_running: false, codec, slot, value: None, node }
    }
}

/// Whether all the keys that the expressions of the call `id` read are stored. If not, their values may hold a secret.
fn reads_only_stored_keys(id: &NodeId, progress: &Progress<'_>) -> bool {
    let unstored = progress.run.shared().unstored_keys.get().copied().unwrap_or_default();
    let Some(tree) = progress.run.tree() else { return false };
    let wires = tree.get(id.index()).map_or(&[][..], |entry| entry.info.wires);
    let mut reads = wires.iter().filter(|wire| wire.port.is_empty() && !wire.writes);
    reads.all(|wire| tree.is_stored(id.index(), wire.key, unstored))
}

impl<S, T: Send + 'static, F, N: Node<S>> Node<S> for Local<T, F, N>
where
    F: for<'s> Fn(&'s mut S) -> &'s mut Option<T> + Send + 'static,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        if *this.is_running {
            std::mem::swap(this.value, (this.slot)(state));
        } else if matches!(this.kind, LocalKind::Let | LocalKind::Result) {
            *(this.slot)(state) = None;
        }
        let status = this.node.tick(state, tick);
        *this.is_running = status == Status::Running;
        if *this.is_running {
            std::mem::swap(this.value, (this.slot)(state));
        } else if *this.kind == LocalKind::Let {
            *(this.slot)(state) = None;
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        *this.is_running = false;
        if matches!(this.kind, LocalKind::Let | LocalKind::Result) {
            *this.value = None;
        }
        this.node.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        // The `for_each` gives an item again.
        if progress.is_restoring() {
            *this.is_running = *this.kind != LocalKind::Item;
        }
        let is_subtree = |progress: &Progress<'_>| {
            let entry = progress.run.tree().and_then(|tree| tree.get(this.id.index()));
            entry.is_some_and(|entry| entry.end > this.id.index() + 1)
        };
        match (*this.kind, this.codec.lack()) {
            (LocalKind::Item, _) => {}
            // A function starts again after a resume, and so gets its ports again.
            (LocalKind::Port, _)
                if !is_subtree(progress) || !reads_only_stored_keys(this.id, progress) => {}
            (LocalKind::Let | LocalKind::Binding, Some((name, ty))) => {
                let why = format!("its type `{ty}` is not `Serialize + Deserialize`");
                progress.refuse(this.id, spelled(name), why);
            }
            _ => progress.local(this.id, this.codec, this.value),
        }
        this.node.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        let must_be_stored = matches!(self.kind, LocalKind::Let | LocalKind::Binding);
        let unsaved = self.codec.lack().filter(|_| must_be_stored).map(|(_, ty)| ty);
        outline.share_next_id(&self.id);
        outline.declare_next(LocalKey { name: self.codec.name, kind: self.kind, unsaved });
        self.node.describe(outline);
    }
}

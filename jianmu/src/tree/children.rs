//! A composite's children: a balanced tree of pairs from `tree!`, or a `Vec` at run time.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::{BoxNode, Node};
use crate::tick::progress::Progress;

/// An ordered list of nodes. An index must be below `count`.
pub trait Children<S>: Send + 'static {
    /// How many there are.
    fn count(&self) -> usize;

    /// Ticks the children from `from` on while they return `go_on`. Gives the first that does not. The run must
    /// not be watched. `ARE_IDLE` says that none of those children is running.
    fn tick_while<const ARE_IDLE: bool>(
        self: Pin<&mut Self>,
        from: usize,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)>;

    /// Ticks all the children of the node `id` while they return `go_on`, telling the run's watch of each.
    #[inline(always)]
    fn tick_from_first(
        self: Pin<&mut Self>,
        id: &NodeId,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        match tick.is_watched() {
            false => self.tick_while::<false>(0, go_on, state, tick),
            true => self.tick_watched(id, 0, go_on, state, tick),
        }
    }

    /// The same, from the `running` child on, if one is running. All the other children are idle.
    #[inline(always)]
    fn tick_from(
        mut self: Pin<&mut Self>,
        id: &NodeId,
        running: Cursor,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        if tick.is_watched() {
            return self.tick_watched(id, running.or_first(), go_on, state, tick);
        }
        let mut next = 0;
        if let Some(index) = running.get() {
            let status = self.as_mut().tick_at(index, state, tick);
            next = index + 1;
            if status != go_on || next == self.count() {
                return (status != go_on).then_some((index, status));
            }
        }
        self.tick_while::<true>(next, go_on, state, tick)
    }

    /// As `tick_while`, for a run that is watched.
    #[cold]
    #[inline(never)]
    fn tick_watched(
        mut self: Pin<&mut Self>,
        id: &NodeId,
        from: usize,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        for index in from..self.count() {
            let status = tick.child(id, index, |tick| self.as_mut().tick_at(index, state, tick));
            if status != go_on {
                return Some((index, status));
            }
        }
        None
    }

    /// Ticks one child.
    fn tick_at(self: Pin<&mut Self>, index: usize, state: &mut S, tick: &mut Tick<'_>) -> Status;

    /// Halts one child.
    fn halt_at(self: Pin<&mut Self>, index: usize, tick: &mut Tick<'_>);

    /// Describes one child.
    fn describe_at(&self, index: usize, outline: &mut Outline);

    /// Saves or restores one child.
    fn persist_at(self: Pin<&mut Self>, index: usize, progress: &mut Progress<'_>);

    /// Saves or restores which child of the node `id` is running, and then that child. None is, if a deploy has
    /// put the run at the start of this node.
    fn persist_one(
        self: Pin<&mut Self>,
        id: &NodeId,
        running: &mut Cursor,
        progress: &mut Progress<'_>,
    ) {
        let Some(index) = progress.value_if_any(id, running.get()) else { return };
        if index >= self.count() {
            return progress.refuse(id, "", "it has no such child");
        }
        *running = Cursor::at(index);
        self.persist_at(index, progress);
    }

    /// Halts the children that are running, left to right; after a panic, all of them.
    fn halt_where(
        mut self: Pin<&mut Self>,
        is_running: &dyn Fn(usize) -> bool,
        tick: &mut Tick<'_>,
    ) {
        for index in 0..self.count() {
            if is_running(index) || tick.is_unwinding() {
                self.as_mut().halt_at(index, tick);
            }
        }
    }

    /// Halts the one running child, if there is one; after a panic, all of them.
    fn halt_one(self: Pin<&mut Self>, running: Cursor, tick: &mut Tick<'_>) {
        match running.get() {
            _ if tick.is_unwinding() => self.halt_where(&|_| true, tick),
            Some(index) => self.halt_at(index, tick),
            None => {}
        }
    }

    /// Describes all the children.
    fn describe_all(&self, is_running: &dyn Fn(usize) -> bool, outline: &mut Outline) {
        for index in 0..self.count() {
            outline.child(is_running(index), |outline| self.describe_at(index, outline));
        }
    }
}

/// Which child is running, for a composite that runs one at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u32);

impl Cursor {
    pub(crate) const IDLE: Self = Self(0);

    #[inline]
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32 + 1)
    }

    #[inline]
    pub(crate) fn get(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }

    /// The running child, or the first.
    #[inline]
    pub(crate) fn or_first(self) -> usize {
        (self.0 as usize).saturating_sub(1)
    }
}

pin_project! {
    /// One child.
    #[allow(missing_docs)]
    pub struct One<N> {
        #[pin]
        pub node: N,
    }
}

impl<S, N: Node<S>> Children<S> for One<N> {
    #[inline(always)]
    fn count(&self) -> usize {
        1
    }

    #[inline(always)]
    fn tick_while<const ARE_IDLE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        let node = self.project().node;
        let status = if ARE_IDLE { node.__enter(state, tick) } else { node.tick(state, tick) };
        (status != go_on).then_some((0, status))
    }

    #[inline]
    fn tick_at(self: Pin<&mut Self>, _: usize, state: &mut S, tick: &mut Tick<'_>) -> Status {
        self.project().node.tick(state, tick)
    }

    fn halt_at(self: Pin<&mut Self>, _: usize, tick: &mut Tick<'_>) {
        self.project().node.halt(tick);
    }

    fn describe_at(&self, _: usize, outline: &mut Outline) {
        self.node.describe(outline);
    }

    fn persist_at(self: Pin<&mut Self>, _: usize, progress: &mut Progress<'_>) {
        self.project().node.persist(progress);
    }
}

pin_project! {
    /// Two lists of children, one after the other.
    #[allow(missing_docs)]
    pub struct Pair<A, B> {
        #[pin]
        pub left: A,
        #[pin]
        pub right: B,
    }
}

impl<S, A: Children<S>, B: Children<S>> Children<S> for Pair<A, B> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.left.count() + self.right.count()
    }

    #[inline]
    fn tick_while<const ARE_IDLE: bool>(
        self: Pin<&mut Self>,
        from: usize,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        let split = self.left.count();
        let this = self.project();
        let from = match from.checked_sub(split) {
            Some(from) => from,
            None => match this.left.tick_while::<ARE_IDLE>(from, go_on, state, tick) {
                None => 0,
                stop => return stop,
            },
        };
        let (index, status) = this.right.tick_while::<ARE_IDLE>(from, go_on, state, tick)?;
        Some((split + index, status))
    }

    #[inline]
    fn tick_at(self: Pin<&mut Self>, index: usize, state: &mut S, tick: &mut Tick<'_>) -> Status {
        match index.checked_sub(self.left.count()) {
            None => self.project().left.tick_at(index, state, tick),
            Some(index) => self.project().right.tick_at(index, state, tick),
        }
    }

    fn halt_at(self: Pin<&mut Self>, index: usize, tick: &mut Tick<'_>) {
        match index.checked_sub(self.left.count()) {
            None => self.project().left.halt_at(index, tick),
            Some(index) => self.project().right.halt_at(index, tick),
        }
    }

    fn describe_at(&self, index: usize, outline: &mut Outline) {
        match index.checked_sub(self.left.count()) {
            None => self.left.describe_at(index, outline),
            Some(index) => self.right.describe_at(index, outline),
        }
    }

    fn persist_at(self: Pin<&mut Self>, index: usize, progress: &mut Progress<'_>) {
        match index.checked_sub(self.left.count()) {
            None => self.project().left.persist_at(index, progress),
            Some(index) => self.project().right.persist_at(index, progress),
        }
    }
}

/// No children.
#[derive(Debug)]
pub struct Empty;

impl<S> Children<S> for Empty {
    fn count(&self) -> usize {
        0
    }

    fn tick_while<const ARE_IDLE: bool>(
        self: Pin<&mut Self>,
        _: usize,
        _: Status,
        _: &mut S,
        _: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        None
    }

    fn tick_at(self: Pin<&mut Self>, _: usize, _: &mut S, _: &mut Tick<'_>) -> Status {
        Status::Failure
    }

    fn halt_at(self: Pin<&mut Self>, _: usize, _: &mut Tick<'_>) {}

    fn describe_at(&self, _: usize, _: &mut Outline) {}

    fn persist_at(self: Pin<&mut Self>, _: usize, _: &mut Progress<'_>) {}
}

impl<S: 'static> Children<S> for Vec<BoxNode<S>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn tick_while<const ARE_IDLE: bool>(
        self: Pin<&mut Self>,
        from: usize,
        go_on: Status,
        state: &mut S,
        tick: &mut Tick<'_>,
    ) -> Option<(usize, Status)> {
        let rest = self.get_mut().iter_mut().enumerate().skip(from);
        rest.map(|(index, child)| (index, Pin::new(child).tick(state, tick)))
            .find(|(_, status)| *status != go_on)
    }

    fn tick_at(self: Pin<&mut Self>, index: usize, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let child = self.get_mut().as_mut_slice().get_mut(index);
        child.map_or(Status::Failure, |child| Pin::new(child).tick(state, tick))
    }

    fn halt_at(self: Pin<&mut Self>, index: usize, tick: &mut Tick<'_>) {
        if let Some(child) = self.get_mut().as_mut_slice().get_mut(index) {
            Pin::new(child).halt(tick);
        }
    }

    fn describe_at(&self, index: usize, outline: &mut Outline) {
        if let Some(child) = self.get(index) {
            child.describe(outline);
        }
    }

    fn persist_at(self: Pin<&mut Self>, index: usize, progress: &mut Progress<'_>) {
        if let Some(child) = self.get_mut().as_mut_slice().get_mut(index) {
            Pin::new(child).persist(progress);
        }
    }
}

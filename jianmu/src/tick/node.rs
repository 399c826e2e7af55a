//! The trait that every node implements.

use std::fmt;
use std::pin::Pin;

use super::Tick;
use super::progress::Progress;
use super::unwind::PanicSite;
use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;

/// A piece of a behaviour tree over the state `S`.
///
/// [`tree!`](macro@crate::tree) writes these for you. Implement it by hand only for a new kind of
/// composite or decorator.
///
/// # Contract
///
/// - A node that returns [`Status::Running`] is later ticked again or halted, never both at once.
///   It says why it should be ticked again, through [`Tick::waker`], [`Tick::wake_at`],
///   [`Tick::poll_again`] or [`Tick::tick_again`], unless a child has done so.
/// - A node that finishes or is halted halts its running children, left to right, and forgets its
///   progress. Its next tick is a fresh entry.
/// - An idle node is never halted, with one exception: after a panic nobody knows which nodes had
///   started, so all of them are halted, and [`Tick::is_unwinding`] is true.
/// - `tick` does not block.
/// - A node that has children implements [`describe`](Self::describe) and [`persist`](Self::persist), and passes
///   both calls on. Otherwise jianmu refuses an at-most-once effect below it, before the effect acts.
///
/// ```
/// use std::pin::Pin;
/// use jianmu::{Node, Runner, State, Status, Tick};
///
/// #[derive(State)]
/// struct Fuse { length: u32 }
///
/// struct Burn;
///
/// impl Node<Fuse> for Burn {
///     fn tick(self: Pin<&mut Self>, fuse: &mut Fuse, tick: &mut Tick<'_>) -> Status {
///         if fuse.length == 0 {
///             return Status::Success;
///         }
///         fuse.length -= 1;
///         tick.state_changed();
///         tick.poll_again();
///         Status::Running
///     }
///
///     fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}
/// }
///
/// let mut runner = Runner::new(Burn, Fuse { length: 1 });
/// assert_eq!(runner.tick(), Status::Running);
/// assert_eq!(runner.tick(), Status::Success);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a node over the state `{S}`",
    label = "expected a node",
    note = "make one with `tree! {{ <{S}> … }}`"
)]
pub trait Node<S>: Send + 'static {
    /// Advances the node as far as it can go without waiting.
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status;

    /// Stops a running node.
    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>);

    /// Adds this node, and then its children, to `outline`. The default is a leaf named after its
    /// type.
    ///
    /// A node that has children must pass this on, because a later attempt finds an effect's record by its node.
    /// Below a node that does not, an at-most-once step or tool leaf fails with a [fatal](crate::Fatal) error instead
    /// of acting. A stored run stops with an error there, and also at a model's call of such a tool.
    fn describe(&self, outline: &mut Outline) {
        let path = std::any::type_name::<Self>();
        let path = path.split('<').next().unwrap_or(path);
        let name = path.rsplit("::").next().unwrap_or(path);
        outline.node(NodeInfo::new(name), &NodeId::new(), |_| {});
    }

    /// Saves or restores the progress of a running node, and then that of its running children.
    ///
    /// The default keeps nothing, so after a resume the node starts afresh. A node that has children
    /// must pass this on. Below a node that does not, a stored run stops with an error before an
    /// at-most-once effect acts, because a resume could repeat it. A node that saves a value keeps a
    /// [`NodeId`], and gives that to both [`Progress::value`] and, in `describe`, [`Outline::node`].
    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let _ = progress;
    }

    /// As `tick`, for a caller that knows that the node is idle, and that nothing watches the run.
    #[doc(hidden)]
    #[inline(always)]
    fn __enter(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        Self: Sized,
    {
        self.tick(state, tick)
    }

    /// Erases the node's type.
    fn boxed(self) -> BoxNode<S>
    where
        Self: Sized,
    {
        BoxNode { id: NodeId::new(), node: Box::pin(self) }
    }
}

impl<S, N: Node<S> + ?Sized> Node<S> for Pin<Box<N>> {
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        N::tick(self.get_mut().as_mut(), state, tick)
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        N::halt(self.get_mut().as_mut(), tick);
    }

    fn describe(&self, outline: &mut Outline) {
        N::describe(self, outline);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        N::persist(self.get_mut().as_mut(), progress);
    }
}

/// A node of any type, on the heap.
#[must_use]
pub struct BoxNode<S> {
    /// The id of `node`, which may keep none itself.
    id: NodeId,
    node: Pin<Box<dyn Node<S>>>,
}

impl<S: 'static> BoxNode<S> {
    #[inline(always)]
    pub(crate) fn tick_unwatched(&mut self, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let Self { id, node } = self;
        tick.run.cause.explained = false;
        let status = PanicSite::mark(id, tick, |tick| node.as_mut().tick(state, tick));
        if status == Status::Failure && !tick.run.cause.explained {
            tick.fail_for(id, Reason::Status);
        }
        status
    }
}

impl<S: 'static> Node<S> for BoxNode<S> {
    #[inline]
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        tick.node(self.id.index(), |tick| self.tick_unwatched(state, tick))
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let Self { id, node } = self.get_mut();
        node.as_mut().halt(tick);
        tick.flags.has_halted = true;
        tick.halted_node(id);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.share_next_id(&self.id);
        <dyn Node<S>>::describe(&*self.node, outline);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.get_mut().node.as_mut().persist(progress);
    }

    fn boxed(self) -> Self {
        self
    }
}

impl<S> fmt::Debug for BoxNode<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxNode").finish_non_exhaustive()
    }
}

//! Halts that have to wait: a `shield` finishes its child first, and a `saga` undoes its steps.
//!
//! Such a node is **lingering** while it runs. Before a parent halts a child, it looks for a lingering node in that
//! branch. If there is one, the parent goes on ticking the branch, in a mode in which it is **stopping**. Only the
//! nodes on the way to a lingering one are ticked in that mode, and all of them return `Running`, so no composite moves
//! on. When nothing in the branch lingers any more, the parent halts it as it would any other.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kept_cause::KeptCause;
use super::progress::Progress;
use super::{RunState, Tick};
use crate::core::outline::NodeId;
use crate::core::status::Status;
use crate::journal::lingering::LingeringKind;

/// The name, in a reactive composite's progress, of the child that waits for a displaced one to stop.
pub(crate) const WAITING_CHILD: &str = "waiting-child";

/// Why a whole run is being stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunStop {
    Cancel,
    TickLimit(u64),
    TimeLimit(Duration),
    Restart,
    /// Its host waits until it can halt the tree, and then makes another attempt at the work.
    Preemption,
}

#[derive(Debug)]
struct LingeringNode {
    number: u64,
    kind: LingeringKind,
    node: u32,
    /// If it is a leaf with a tree inside, its entry.
    entry: Option<u64>,
    /// The items of the `for_each`s around it.
    items: Vec<usize>,
}

/// The lingering nodes of one tree.
#[derive(Debug, Default)]
pub(crate) struct Lingering {
    nodes: Vec<LingeringNode>,
    added: u64,
}

impl Lingering {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}

/// A node's place among the lingering nodes, if it has one.
#[derive(Debug, Default)]
pub(crate) struct LingeringSlot(Option<u64>);

impl LingeringSlot {
    pub fn begin(&mut self, kind: LingeringKind, id: &NodeId, run: &mut RunState) {
        self.0 = self.0.or_else(|| run.add_lingering(kind, id, None));
    }

    /// Says whether a halt would have waited for the node until now.
    pub fn end(&mut self, run: &mut RunState) -> bool {
        let (Some(number), Some(work)) = (self.0.take(), &mut run.work) else { return false };
        let nodes = &mut work.lingering.nodes;
        nodes.iter().position(|it| it.number == number).map(|index| nodes.remove(index)).is_some()
    }
}

impl RunState {
    /// Gives the node's number among the lingering ones.
    fn add_lingering(
        &mut self,
        kind: LingeringKind,
        id: &NodeId,
        entry: Option<u64>,
    ) -> Option<u64> {
        let Lingering { nodes, added } = &mut self.work.as_mut()?.lingering;
        *added += 1;
        let items = self.items.iter().map(|item| item.index).collect();
        nodes.push(LingeringNode { number: *added, kind, node: id.index(), entry, items });
        Some(*added)
    }

    /// Says what a halt of the leaf `id` must wait for, in the trees inside its `entry`.
    pub fn set_leaf_lingering(&mut self, entry: u64, id: &NodeId, kind: Option<LingeringKind>) {
        self.end_leaf_lingering(entry);
        if let Some(kind) = kind {
            self.add_lingering(kind, id, Some(entry));
        }
    }

    pub fn end_leaf_lingering(&mut self, entry: u64) {
        if let Some(work) = &mut self.work {
            work.lingering.nodes.retain(|node| node.entry != Some(entry));
        }
    }

    /// The kinds of the lingering nodes among `nodes`, in the present items.
    pub fn lingering_in(&self, nodes: Range<u32>) -> impl Iterator<Item = LingeringKind> {
        let is_inside = move |it: &&LingeringNode| {
            nodes.contains(&it.node)
                && self.items.iter().zip(&it.items).all(|(item, index)| item.index == *index)
        };
        let all = self.work.iter().flat_map(|work| &work.lingering.nodes);
        all.filter(is_inside).map(|it| it.kind)
    }

    #[inline]
    pub fn has_lingering(&self) -> bool {
        self.work.as_ref().is_some_and(|work| !work.lingering.is_empty())
    }
}

impl Tick<'_> {
    /// Whether a node further out is waiting to halt this one, which has a `shield` or a `saga` at work below it.
    ///
    /// A hand-written node that can have several running children, or that ticks its guards, must then only call
    /// [`stop_child`](Self::stop_child) for each running child, and return `Running`.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.run.work.as_ref().is_some_and(|work| work.is_stopping)
    }

    /// Readies a running child of the node `id` for its halt, and says whether it can be halted now.
    ///
    /// If a `shield` or a `saga` is at work in that child, this ticks it by `tick_child`, so that the shield can finish
    /// and the saga can undo its steps. Call it on every tick until it gives `true`. Otherwise it gives `true` at once.
    pub fn stop_child(
        &mut self,
        id: &NodeId,
        child: usize,
        tick_child: impl FnOnce(&mut Self) -> Status,
    ) -> bool {
        let nodes = self.nodes_of_child(id, child);
        self.stop_nodes(nodes, |tick| tick.child(id, child, tick_child))
    }

    /// As `stop_child`, for the node `id` and all below it.
    pub(crate) fn stop_branch(&mut self, id: u32, tick: impl FnOnce(&mut Self) -> Status) -> bool {
        let end = self.run.tree().and_then(|tree| tree.get(id)).map_or(id, |entry| entry.end);
        self.stop_nodes(id..end, tick)
    }

    pub(crate) fn stop_nodes(
        &mut self,
        nodes: Range<u32>,
        tick: impl FnOnce(&mut Self) -> Status,
    ) -> bool {
        if self.run.lingering_in(nodes.clone()).next().is_none() {
            return true;
        }
        let (was_stopping, is_narrow) = (self.set_stopping(true), self.run.is_narrow);
        // Every item of a `for_each` must hear of it.
        self.run.is_narrow = false;
        tick(self);
        self.set_stopping(was_stopping);
        self.run.is_narrow = is_narrow;
        self.run.lingering_in(nodes).next().is_none()
    }

    /// Gives what it was before.
    fn set_stopping(&mut self, is_stopping: bool) -> bool {
        let work = self.run.work.as_mut();
        work.is_some_and(|work| std::mem::replace(&mut work.is_stopping, is_stopping))
    }

    pub(crate) fn nodes_of_child(&self, id: &NodeId, child: usize) -> Range<u32> {
        let tree = self.run.tree();
        tree.and_then(|tree| tree.subtree_of_child(id.index(), child)).unwrap_or_default()
    }

    /// Whether halting this child of `id` would have to wait.
    #[inline]
    pub(crate) fn lingers_in_child(&self, id: &NodeId, child: usize) -> bool {
        self.run.has_lingering()
            && self.run.lingering_in(self.nodes_of_child(id, child)).next().is_some()
    }

    /// Whether halting the children of `id` would have to wait.
    #[inline]
    pub(crate) fn lingers_below(&self, id: &NodeId) -> bool {
        let end = || self.run.tree()?.get(id.index()).map(|entry| entry.end);
        self.run.has_lingering()
            && self.run.lingering_in(id.index() + 1..end().unwrap_or(0)).next().is_some()
    }

    /// Ticks `work` as if no guard, race, time limit or halt were around it.
    pub(crate) fn undisturbed<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let was_stopping = self.set_stopping(false);
        let guarded = std::mem::take(&mut self.flags.is_guarded);
        let limits = self.run.work.as_mut().map(|work| (work.deadline.take(), work.asking.len()));
        let result = self.unbeaten(work);
        if let Some((work, (deadline, asking))) = self.run.work.as_mut().zip(limits) {
            work.deadline = deadline;
            work.asking.truncate(asking);
        }
        self.flags.is_guarded = guarded;
        self.set_stopping(was_stopping);
        result
    }

    /// Ticks `work` so that it stores its results, even if another branch has won a race around it.
    pub(crate) fn unbeaten<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        if !self.flags.is_beaten {
            return work(self);
        }
        self.set_beaten(false);
        let result = work(self);
        self.set_beaten(true);
        result
    }
}

/// What a node will come to, once the children that it is stopping can be halted.
#[derive(Debug, Default)]
pub(crate) struct Postponed(Option<Box<Ending>>);

#[derive(Debug)]
struct Ending {
    status: Status,
    cause: KeptCause,
    waiting_child: Option<usize>,
}

impl Postponed {
    /// Whether the node must only stop its children, for its own sake or for that of a node further out.
    #[inline(always)]
    pub fn must_stop(&self, tick: &Tick<'_>) -> bool {
        tick.run.work.as_ref().is_some_and(|work| work.is_stopping || self.0.is_some())
    }

    /// Keeps `status`, and with a failure its cause. A reactive composite may have a `waiting_child`, which is running.
    #[cold]
    pub fn begin(&mut self, status: Status, waiting_child: Option<usize>, tick: &Tick<'_>) {
        let mut cause = KeptCause::default();
        if status == Status::Failure {
            cause.keep(tick);
        }
        self.0 = Some(Box::new(Ending { status, cause, waiting_child }));
    }

    pub fn waiting_child(&self) -> Option<usize> {
        self.0.as_ref()?.waiting_child
    }

    /// The node's result, unless it must go on waiting: because its children do not let it `halt` yet, or
    /// because a node further out is stopping it.
    pub fn finish(&mut self, can_halt: bool, id: &NodeId, tick: &mut Tick<'_>) -> Option<Status> {
        let mut ending = self.0.take_if(|_| can_halt && !tick.is_stopping())?;
        (tick.flags.has_halted, tick.flags.has_changed) = (true, true);
        Some(if ending.status == Status::Failure {
            ending.cause.fail(id, tick)
        } else {
            ending.status
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0 = None;
    }

    pub fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        if progress.run.work.is_none() || !(self.0.is_some() || progress.is_restoring()) {
            return;
        }
        let mut status = self.0.as_ref().map(|ending| ending.status);
        progress.field(id, "postponed-status", &mut status);
        let Some(status) = status else { return };
        let fresh =
            || Box::new(Ending { status, cause: KeptCause::default(), waiting_child: None });
        let ending = self.0.get_or_insert_with(fresh);
        ending.cause.persist(id, "postponed-failure", progress);
        progress.field(id, WAITING_CHILD, &mut ending.waiting_child);
    }
}

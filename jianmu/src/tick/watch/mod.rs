//! Following a run node by node, for traces, for viewers and for commits.
//!
//! A parent tells the watch of each child that it ticks, so a tree that nobody watches pays one test for
//! each composite, and nothing for a leaf.

pub(crate) mod passed;
pub(crate) mod spans;
mod touches;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use self::passed::Passed;
use self::spans::NodeSpan;
use self::touches::{Advance, Touches};
use super::{RunState, Tick};
use crate::core::board::{Board, Standing};
use crate::core::description::status::NodeStatus;
use crate::core::failure::Reason;
use crate::core::lock;
use crate::core::mark::{self, Mark, Nanos};
use crate::core::outline::NodeId;
use crate::core::simulation;
use crate::core::status::Status;

/// The `for_each` items that a node is inside, and its id.
type Instance = (Vec<usize>, u32);

/// One entry of a node, from its first tick to its end.
struct Visit {
    id: u32,
    began: Nanos,
    /// How long it had run before a resume.
    earlier: Nanos,
    span: Option<Box<NodeSpan>>,
    /// How many reports of this same tick have not ended: a parent and a box may both give one.
    echoes: u32,
}

/// Where a node's relatives are in the tree.
#[derive(Clone, Copy)]
struct Family {
    /// Where its children begin in [`Watch::children`], and how many it has.
    first_child: u32,
    child_count: u32,
    /// The last node below it, or the node itself.
    last_below: u32,
}

/// The time, as of the start of the tick or the end of the last leaf. Reading it at every entry and end would double the cost of
/// a watched node.
struct Clock {
    now: Nanos,
    /// Whether a node has been entered since the last reading.
    is_behind: bool,
}

pub(crate) struct Watch {
    families: Vec<Family>,
    /// The children of all nodes, one node after the other.
    children: Vec<u32>,
    clock: Clock,
    /// The nodes that are being ticked, outermost first.
    stack: Vec<Visit>,
    /// The other running nodes.
    waiting: BTreeMap<Instance, Visit>,
    pub marks: Vec<Mark>,
    entries: u64,
    /// How many nodes were running when the run was loaded, and have not been ticked or halted since.
    resumed: usize,
    pub publisher: Option<Publisher>,
    pub passed: Passed,
    pub touches: Touches,
}

impl RunState {
    /// Starts the watch, unless there is one. The tree must have been described.
    pub fn watch(&mut self) -> &mut Watch {
        let watch = self.watch.take().unwrap_or_else(|| {
            Box::new(Watch::new(&self.tree().map(|tree| tree.children()).unwrap_or_default()))
        });
        self.watch.insert(watch)
    }

    /// Notes that a node is about to be ticked. Gives its status instead, if it is to be passed.
    #[cold]
    #[inline(never)]
    fn enter(&mut self, place: Place) -> Option<Status> {
        let watch = self.watch.as_deref_mut()?;
        let top = watch.stack.last().map(|visit| visit.id);
        let Some(id) = watch.find(place).filter(|id| Some(*id) != top) else {
            watch.stack.last_mut()?.echoes += 1;
            return None;
        };
        let mut watch = self.watch.take()?;
        let passed = if watch.passed.nodes.is_empty() { None } else { watch.pass(id, self) };
        if passed.is_none() {
            watch.enter(id, self);
        }
        self.watch = Some(watch);
        passed
    }

    /// Notes that the node which was entered last has come to `status`.
    #[cold]
    #[inline(never)]
    fn leave(&mut self, status: Status) {
        let top = self.watch.as_deref_mut().and_then(|watch| watch.stack.last_mut());
        if let Some(visit) = top.filter(|visit| visit.echoes > 0) {
            visit.echoes -= 1;
        } else if let Some(mut watch) = self.watch.take() {
            watch.leave(status, self);
            self.watch = Some(watch);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_halt_of(&mut self, place: Place) {
        let Some(mut watch) = self.watch.take() else { return };
        if let Some(id) = watch.find(place) {
            watch.halt(id, self);
        }
        self.watch = Some(watch);
    }

    /// Notes that the whole tree has been halted, perhaps in the middle of a tick that panicked.
    pub fn note_halt(&mut self) {
        let Some(mut watch) = self.watch.take() else { return };
        let standing = if watch.stack.is_empty() { Standing::Stopped } else { Standing::Failed };
        watch.clock.now = mark::now();
        while let Some(visit) = watch.stack.pop() {
            if let Some(span) = &visit.span {
                span.exit();
            }
            watch.end(visit, NodeStatus::Failure, self);
        }
        watch.halt(0, self);
        watch.publish_halt(standing);
        self.watch = Some(watch);
    }
}

#[derive(Clone, Copy)]
enum Place {
    Node(u32),
    /// A parent, and an index among its children.
    Child(u32, usize),
}

impl Watch {
    /// For a tree whose nodes have these `children`.
    fn new(children: &[Vec<usize>]) -> Self {
        let (mut families, mut all_children) = (Vec::new(), Vec::new());
        for (id, own) in children.iter().enumerate() {
            let last_child = |id: &usize| children.get(*id)?.last().copied();
            let last_below = std::iter::successors(Some(id), last_child).last().unwrap_or(id);
            families.push(Family {
                first_child: all_children.len() as u32,
                child_count: own.len() as u32,
                last_below: last_below as u32,
            });
            all_children.extend(own.iter().map(|child| *child as u32));
        }
        Self {
            families,
            children: all_children,
            clock: Clock { now: mark::now(), is_behind: false },
            stack: Vec::new(),
            waiting: BTreeMap::new(),
            marks: vec![Mark::default(); children.len()],
            entries: 0,
            resumed: 0,
            publisher: None,
            passed: Passed::default(),
            touches: Touches::new(children.len()),
        }
    }

    /// For each node, whether it has been ticked.
    pub fn reached(&self) -> impl Iterator<Item = bool> {
        self.marks.iter().map(|mark| mark.entries > 0)
    }

    /// Goes on from the marks of a stored run, which has as many nodes.
    pub fn restore(&mut self, marks: Vec<Mark>) {
        self.entries = marks.iter().map(|mark| mark.serial).max().unwrap_or(0);
        self.resumed = marks.iter().filter(|mark| mark.is_resumed()).count();
        self.marks = marks;
    }

    /// Gives `None` below a hand-written node that does not describe its children: their ids are all 0.
    fn find(&self, place: Place) -> Option<u32> {
        match place {
            Place::Node(0) if !self.stack.is_empty() => None,
            Place::Child(0, _) if self.stack.len() != 1 => None,
            Place::Node(id) => Some(id),
            Place::Child(parent, index) => {
                let family = self.families.get(parent as usize)?;
                let position = family.first_child as usize + index;
                self.children.get(position).copied().filter(|_| index < family.child_count as usize)
            }
        }
        .filter(|id| (*id as usize) < self.marks.len())
    }

    #[inline(always)]
    fn enter(&mut self, id: u32, run: &RunState) {
        if self.stack.is_empty() {
            self.clock.now = mark::now();
        }
        self.clock.is_behind = true;
        self.touches.note(id, Advance::Ticked);
        let mark = &mut self.marks[id as usize];
        let waiting = if mark.running > 0 { self.waiting.remove(&instance(id, run)) } else { None };
        let visit = waiting.unwrap_or_else(|| {
            let began = self.clock.now;
            self.entries += 1;
            self.resumed -= usize::from(mark.is_resumed());
            let earlier = mark.begin(self.entries, began);
            Visit { id, began, earlier, span: NodeSpan::if_traced(id, run), echoes: 0 }
        });
        if let Some(span) = &visit.span {
            span.enter();
        }
        self.stack.push(visit);
    }

    #[inline(always)]
    fn leave(&mut self, status: Status, run: &RunState) {
        let Some(visit) = self.stack.pop() else { return };
        if let Some(span) = &visit.span {
            span.exit();
        }
        if std::mem::take(&mut self.clock.is_behind) {
            self.clock.now = mark::now();
        }
        if status == Status::Running {
            self.waiting.insert(instance(visit.id, run), visit);
            return;
        }
        // A node that finishes has halted whatever ran below it.
        if self.may_have_running_children(visit.id) {
            self.halt_from(visit.id + 1, visit.id, run);
        }
        self.end(visit, status.into(), run);
    }

    fn may_have_running_children(&self, id: u32) -> bool {
        let Family { first_child, child_count, .. } = self.families[id as usize];
        let children = &self.children[first_child as usize..][..child_count as usize];
        self.resumed > 0
            || !self.passed.is_empty()
            || children.iter().any(|child| self.marks[*child as usize].running > 0)
    }

    fn halt(&mut self, id: u32, run: &RunState) {
        self.clock.now = mark::now();
        self.halt_from(id, id, run);
    }

    /// Ends the waiting nodes from `first` to the last one below `top`, the deepest first.
    #[inline(never)]
    fn halt_from(&mut self, first: u32, top: u32, run: &RunState) {
        let last = self.families.get(top as usize).map_or(top, |family| family.last_below);
        if self.resumed > 0 {
            let marks = self.marks.iter_mut().take(last as usize + 1).skip(first as usize);
            for mark in marks.filter(|mark| mark.is_resumed()) {
                mark.end(NodeStatus::Halted, mark.nanos_so_far(), &run.cause);
                self.resumed -= 1;
            }
        }
        if first > last || (self.waiting.is_empty() && self.passed.is_empty()) {
            return;
        }
        let start = instance(first, run);
        self.forget_passed(&start, last);
        let inside = self.waiting.range(&start..).map(|(instance, _)| instance);
        let inside = inside.take_while(|(items, _)| items.starts_with(&start.0));
        let halted = Vec::from_iter(inside.filter(|(_, id)| (first..=last).contains(id)).cloned());
        for instance in halted.iter().rev() {
            if let Some(visit) = self.waiting.remove(instance) {
                self.end(visit, NodeStatus::Halted, run);
            }
        }
    }

    #[inline(always)]
    fn end(&mut self, visit: Visit, status: NodeStatus, run: &RunState) {
        if !self.passed.is_empty() {
            self.forget_passed(&instance(visit.id, run), visit.id);
        }
        if status == NodeStatus::Failure
            && run.cause.node == visit.id
            && let Some((simulation, tree)) = simulation::current().zip(run.tree())
        {
            let is_absent_key =
                matches!(run.cause.reason, Reason::AbsentPort(_) | Reason::AbsentKey(_));
            // An agent goes on to its next round by way of this failure.
            let is_next_round = matches!(run.cause.reason, Reason::NoValue)
                && tree.get(visit.id).is_some_and(|node| node.info.kind == "take_answer");
            if !is_next_round {
                simulation.node_fails(is_absent_key, &|| run.cause.to_failure(tree));
            }
        }
        self.touches.note(visit.id, Advance::Ended);
        let took = visit.earlier.saturating_add(self.clock.now.saturating_sub(visit.began));
        self.marks[visit.id as usize].end(status, took, &run.cause);
        if let Some(span) = visit.span {
            span.end(status, run);
        }
    }
}

fn instance(id: u32, run: &RunState) -> Instance {
    (run.items.iter().map(|item| item.index).collect(), id)
}

impl Tick<'_> {
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        self.run.watch.is_some()
    }

    /// Ticks the node `id` by `work`.
    #[inline(always)]
    pub(crate) fn node(&mut self, id: u32, work: impl FnOnce(&mut Self) -> Status) -> Status {
        self.visit(|| Place::Node(id), work)
    }

    /// Ticks a child of `parent` by `work`.
    #[inline(always)]
    pub(crate) fn child(
        &mut self,
        parent: &NodeId,
        index: usize,
        work: impl FnOnce(&mut Self) -> Status,
    ) -> Status {
        self.visit(|| Place::Child(parent.index(), index), work)
    }

    #[inline(always)]
    fn visit(
        &mut self,
        place: impl FnOnce() -> Place,
        work: impl FnOnce(&mut Self) -> Status,
    ) -> Status {
        if self.is_watched()
            && let Some(status) = self.run.enter(place())
        {
            return status;
        }
        let status = work(self);
        if self.is_watched() {
            self.run.leave(status);
        }
        status
    }

    /// Notes that a child has been halted by a parent that goes on.
    #[inline]
    pub(crate) fn halted_child(&mut self, parent: &NodeId, index: usize) {
        if self.is_watched() {
            self.run.note_halt_of(Place::Child(parent.index(), index));
        }
    }

    pub(crate) fn halted_node(&mut self, id: &NodeId) {
        if self.is_watched() && id.index() != 0 {
            self.run.note_halt_of(Place::Node(id.index()));
        }
    }
}

/// The board that a watched run shows itself on.
pub(crate) struct Publisher {
    pub board: Arc<Board>,
    pub is_stale: bool,
    pub encoded: Option<Instant>,
}

impl Watch {
    pub fn state_changed(&mut self) {
        self.touches.note_unnamed();
        self.publisher.iter_mut().for_each(|publisher| publisher.is_stale = true);
    }

    fn publish_halt(&self, standing: Standing) {
        if let Some(publisher) = &self.publisher {
            let mut frame = lock(&publisher.board.frame);
            frame.show(&self.marks);
            frame.standing = standing;
        }
    }
}

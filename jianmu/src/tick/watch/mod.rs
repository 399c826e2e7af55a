//! Following a run node by node, for traces, for viewers and for commits.
//!
//! A parent tells the watch of each child that it ticks, so a tree that nobody watches pays one test for
//! each composite, and nothing for a leaf.

pub(crate) mod passed;
pub(crate) mod spans;
mod touches;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::passed::Passed;
use self::spans::NodeSpan;
use self::touches::{Advance, Touches};
use super::{RunState, Tick};
use crate::core::board::{Board, Standing};
use crate::core::description::status::NodeStatus;
use crate::core::failure::Reason;
use crate::core::lock;
use crate::core::mark::Mark;
use crate::core::outline::NodeId;
use crate::core::simulation;
use crate::core::status::Status;

/// The `for_each` items that a node is inside, and its id.
type Instance = (Vec<usize>, u32);

/// One entry of a node, from its first tick to its end.
struct Visit {
    instance: Instance,
    began: Instant,
    /// How long it had run before a resume.
    earlier: Duration,
    span: NodeSpan,
    /// How many reports of this same tick have not ended: a parent and a box may both give one.
    echoes: u32,
}

pub(crate) struct Watch {
    children: Vec<Vec<usize>>,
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
            let children = self.tree().map(|tree| tree.children()).unwrap_or_default();
            Box::new(Watch {
                marks: vec![Mark::default(); children.len()],
                touches: Touches::new(children.len()),
                children,
                stack: Vec::new(),
                waiting: BTreeMap::new(),
                entries: 0,
                resumed: 0,
                publisher: None,
                passed: Passed::default(),
            })
        });
        self.watch.insert(watch)
    }

    /// Notes that a node is about to be ticked. Gives its status instead, if it is to be passed.
    #[cold]
    #[inline(never)]
    fn enter(&mut self, place: Place) -> Option<Status> {
        let mut watch = self.watch.take()?;
        let id = watch.find(place);
        let passed = id.and_then(|id| watch.pass(id, self));
        if passed.is_none() {
            watch.enter(id, self);
        }
        self.watch = Some(watch);
        passed
    }

    #[cold]
    #[inline(never)]
    fn tell(&mut self, news: News) {
        let Some(mut watch) = self.watch.take() else { return };
        match news {
            News::Leave(status) => watch.leave(status, self),
            News::Halt(place) => watch.find(place).into_iter().for_each(|id| watch.halt(id, self)),
        }
        self.watch = Some(watch);
    }

    /// Notes that the whole tree has been halted, perhaps in the middle of a tick that panicked.
    pub fn note_halt(&mut self) {
        let Some(mut watch) = self.watch.take() else { return };
        let standing = if watch.stack.is_empty() { Standing::Stopped } else { Standing::Failed };
        while let Some(visit) = watch.stack.pop() {
            visit.span.exit();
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

enum News {
    Leave(Status),
    Halt(Place),
}

impl Watch {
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
                Some(*self.children.get(parent as usize)?.get(index)? as u32)
            }
        }
        .filter(|id| (*id as usize) < self.marks.len())
    }

    fn enter(&mut self, id: Option<u32>, run: &RunState) {
        let top = self.stack.last().map(|visit| visit.instance.1);
        let Some(id) = id.filter(|id| Some(*id) != top) else {
            return self.stack.last_mut().into_iter().for_each(|visit| visit.echoes += 1);
        };
        self.touches.note(id, Advance::Ticked);
        let instance = instance(id, run);
        let visit = self.waiting.remove(&instance).unwrap_or_else(|| {
            let began = Instant::now();
            self.entries += 1;
            let mark = &mut self.marks[id as usize];
            self.resumed -= usize::from(mark.is_resumed());
            let earlier = mark.begin(self.entries, began);
            Visit { instance, began, earlier, span: NodeSpan::new(id, run), echoes: 0 }
        });
        visit.span.enter();
        self.stack.push(visit);
    }

    fn leave(&mut self, status: Status, run: &RunState) {
        let Some(visit) = self.stack.pop_if(|visit| visit.echoes == 0) else {
            return self.stack.last_mut().into_iter().for_each(|visit| visit.echoes -= 1);
        };
        visit.span.exit();
        if status == Status::Running {
            self.waiting.insert(visit.instance.clone(), visit);
        } else {
            // A node that finishes has halted whatever ran below it.
            self.halt_from(visit.instance.1 + 1, visit.instance.1, run);
            self.end(visit, status.into(), run);
        }
    }

    fn halt(&mut self, id: u32, run: &RunState) {
        self.halt_from(id, id, run);
    }

    /// Ends the waiting nodes from `first` to the last one below `top`, the deepest first.
    fn halt_from(&mut self, first: u32, top: u32, run: &RunState) {
        let last_child = |id: &usize| self.children.get(*id)?.last().copied();
        let last = std::iter::successors(Some(top as usize), last_child).last().unwrap_or(0) as u32;
        if self.resumed > 0 {
            let marks = self.marks.iter_mut().take(last as usize + 1).skip(first as usize);
            for mark in marks.filter(|mark| mark.is_resumed()) {
                mark.end(NodeStatus::Halted, mark.time().unwrap_or_default(), &run.cause);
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

    fn end(&mut self, visit: Visit, status: NodeStatus, run: &RunState) {
        self.forget_passed(&visit.instance, visit.instance.1);
        if status == NodeStatus::Failure
            && run.cause.node == visit.instance.1
            && let Some((simulation, tree)) = simulation::current().zip(run.tree())
        {
            let is_absent_key =
                matches!(run.cause.reason, Reason::AbsentPort(_) | Reason::AbsentKey(_));
            simulation.node_fails(is_absent_key, &|| run.cause.to_failure(tree));
        }
        self.touches.note(visit.instance.1, Advance::Ended);
        let took = visit.earlier + visit.began.elapsed();
        self.marks[visit.instance.1 as usize].end(status, took, &run.cause);
        visit.span.end(status, run);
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
            self.run.tell(News::Leave(status));
        }
        status
    }

    /// Notes that a child has been halted by a parent that goes on.
    #[inline]
    pub(crate) fn halted_child(&mut self, parent: &NodeId, index: usize) {
        if self.is_watched() {
            self.run.tell(News::Halt(Place::Child(parent.index(), index)));
        }
    }

    pub(crate) fn halted_node(&mut self, id: &NodeId) {
        if self.is_watched() && id.index() != 0 {
            self.run.tell(News::Halt(Place::Node(id.index())));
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
            frame.marks.clone_from(&self.marks);
            frame.standing = standing;
        }
    }
}

//! `for_each`: one leaf for each item of a list, a limited number at a time.
//!
//! Items start in order, and results are stored in that order once all have ended. When an item
//! fails, the running ones are halted and the node fails, unless it skips failed items. The number
//! of items is read on entry.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, Place, Site};
use crate::engine::description::Item;
use crate::engine::node::{Node, Status};
use crate::engine::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::engine::tick::Tick;
use crate::engine::unwind::Blame;
use crate::tree::inline::Stop;

/// What a `for_each` says in its parentheses, and what its body calls.
#[derive(Debug)]
pub struct Plan {
    /// The list and the result.
    pub wires: &'static [Wire],
    /// The body.
    pub body: &'static Site,
    /// How many items may run at once.
    pub limit: u64,
    /// Whether a failed item is left out instead of failing the node.
    pub skip_failed: bool,
}

/// The closures of a `for_each`.
pub(super) struct Wiring<Count, Work, Store> {
    pub count: Count,
    pub work: Work,
    pub store: Store,
}

/// A copy of the body, which works on one item after another.
struct Worker<L> {
    leaf: Pin<Box<L>>,
    item: Option<usize>,
}

pin_project! {
    /// A `for_each` whose body is the leaf `L`, with constants `C` and results `V`.
    pub struct ForEach<L, C, V, Count, Work, Store> {
        id: NodeId,
        plan: Plan,
        body: Place,
        make: fn() -> L,
        constants: C,
        wiring: Wiring<Count, Work, Store>,
        // Never empty: the first stands for the body in descriptions.
        workers: Vec<Worker<L>>,
        running: bool,
        started: usize,
        results: Vec<Option<V>>,
    }
}

impl<L: Leaf, C, V, Count, Work, Store> ForEach<L, C, V, Count, Work, Store> {
    pub(super) fn new(
        plan: Plan,
        make: fn() -> L,
        constants: C,
        wiring: Wiring<Count, Work, Store>,
    ) -> Self {
        Self {
            id: NodeId::new(),
            body: Place::new(plan.body),
            plan,
            make,
            constants,
            wiring,
            workers: vec![Worker { leaf: Box::pin(make()), item: None }],
            running: false,
            started: 0,
            results: Vec::new(),
        }
    }

    /// Makes room for a list of `count` items.
    fn enter(self: Pin<&mut Self>, count: usize) {
        let this = self.project();
        *this.running = true;
        this.results.resize_with(count, || None);
        let workers = usize::try_from(this.plan.limit).map_or(count, |limit| limit.min(count));
        while this.workers.len() < workers {
            let leaf = Box::pin((this.make)());
            Outline::number(this.body.id.index() + 1, |outline| leaf.describe_inside(outline));
            this.workers.push(Worker { leaf, item: None });
        }
    }
}

impl<S, L: Leaf, C, V, Count, Work, Store> Node<S> for ForEach<L, C, V, Count, Work, Store>
where
    C: Send + 'static,
    V: Send + 'static,
    Count: Fn(&mut S) -> Result<usize, Stop> + Send + 'static,
    Work: Fn(&mut S, usize, Pin<&mut L>, &C, &Place, &mut Tick<'_>) -> Result<V, Stop>
        + Send
        + 'static,
    Store: Fn(&mut S, Vec<V>, &mut Tick<'_>) -> Result<(), Stop> + Send + 'static,
{
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        if !self.running {
            match (self.wiring.count)(state) {
                Ok(count) => self.as_mut().enter(count),
                Err(stop) => return Stop::status(Err(stop), &self.id, tick),
            }
        }

        let this = self.as_mut().project();
        let body = &*this.body;
        let mut status = Status::Success;
        'workers: for worker in this.workers.iter_mut() {
            while let Some(index) =
                worker.item.or_else(|| take_next(this.started, this.results.len()))
            {
                worker.item = Some(index);
                tick.run.items.push(Item { body: body.id.index(), index });
                let result = Blame::on(&body.id, tick, |tick| {
                    (this.wiring.work)(
                        state,
                        index,
                        worker.leaf.as_mut(),
                        this.constants,
                        body,
                        tick,
                    )
                });
                let result = result.map(|value| this.results[index] = Some(value));
                let item_status = Stop::status(result, &body.id, tick);
                tick.run.items.pop();
                if item_status == Status::Running {
                    status = Status::Running;
                    break;
                }
                worker.item = None;
                worker.leaf.as_mut().leave(tick);
                if item_status == Status::Failure && !this.plan.skip_failed {
                    status = Status::Failure;
                    break 'workers;
                }
            }
        }

        if status == Status::Success {
            let results = this.results.drain(..).flatten().collect();
            status = Stop::status((this.wiring.store)(state, results, tick), this.id, tick);
        }
        if status != Status::Running {
            Node::<S>::halt(self, tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        for worker in this.workers.iter_mut() {
            if worker.item.take().is_some() {
                worker.leaf.as_mut().leave(tick);
            }
        }
        (*this.running, *this.started) = (false, 0);
        this.results.clear();
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(
            NodeInfo { wires: self.plan.wires, ..NodeInfo::new("for_each") },
            &self.id,
            |outline| {
                let shown = if outline.lists_items() { self.workers.len() } else { 1 };
                for worker in self.workers.iter().take(shown) {
                    if let Some(index) = worker.item.filter(|_| outline.lists_items()) {
                        outline.item_next(index);
                    }
                    outline.child(worker.item.is_some(), |outline| {
                        self.body.describe(&*worker.leaf, outline)
                    });
                }
            },
        );
    }
}

fn take_next(started: &mut usize, count: usize) -> Option<usize> {
    (*started < count).then(|| std::mem::replace(started, *started + 1))
}

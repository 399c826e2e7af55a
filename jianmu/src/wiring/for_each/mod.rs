//! `for_each`: one run of its body for each item of a list, a limited number at a time.
//!
//! Items start in order, and results are stored in that order once all have ended. When an item
//! fails, the running ones are halted and the node fails, unless it skips or keeps failures that
//! a retry may mend. The items are those that the list had on entry.

mod progress;

use std::pin::Pin;

use pin_project_lite::pin_project;

use self::progress::keep;
use super::edited_items::ListChanges;
use super::item_body::ItemBody;
use super::item_wakers::ItemWakers;
use super::list::{ItemTraits, Snapshot};
use super::overwriting::Identified;
use crate::core::description::Item;
use crate::core::encoding::codec::Codec;
use crate::core::failure::Failure;
use crate::core::outline::{Label, NodeId, NodeInfo, Outline, Wire};
use crate::core::status::Status;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tick::entry::Entry;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::Postponed;
use crate::tick::unwind::PanicSite;
use crate::tree::inline::Stop;
use crate::tree::limit::Limited;

/// What a `for_each` says in its parentheses, and what its body calls.
#[derive(Debug)]
pub struct Plan<V> {
    /// The list and the result.
    pub wires: &'static [Wire],
    /// The `#[id]` of a body that is a plain call, or nothing.
    pub call_id: &'static str,
    /// How many items may run at once.
    pub limit: u64,
    /// Whether the list can change while the items run: the body waits, or writes.
    pub can_change: bool,
    /// What becomes of an item that fails.
    pub on_failure: OnFailure<V>,
}

/// What a `for_each` does when an item fails.
#[derive(Debug)]
pub enum OnFailure<V> {
    /// It fails too.
    Fail,
    /// It leaves the item out.
    Skip,
    /// It makes the failure the item's result.
    Keep(fn(Failure) -> V),
}

/// The closures of a `for_each`.
pub(crate) struct Wiring<Count, Work, Store> {
    pub count: Count,
    pub work: Work,
    pub store: Store,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Running,
    /// It has been restored with its list.
    Restored,
    /// It has been restored, and its list must be read again.
    RestoredWithoutList,
}

/// A copy of the body, which works on one item after another.
struct Worker<L> {
    leaf: Pin<Box<L>>,
    item: Option<usize>,
}

pin_project! {
    /// A `for_each` whose body is `L`, with items `I`, constants `C` and results `V`.
    pub struct ForEach<L, I, C, V, Count, Work, Store> {
        id: NodeId,
        plan: Plan<V>,
        body: NodeId,
        make: Box<dyn Fn() -> L + Send>,
        constants: C,
        wiring: Wiring<Count, Work, Store>,
        // Never empty: the first stands for the body in descriptions.
        workers: Vec<Worker<L>>,
        item_wakers: ItemWakers,
        list: Snapshot<I>,
        phase: Phase,
        count: usize,
        started: usize,
        // Each with its item's index, so that a stored count takes no memory.
        results: Vec<(usize, V)>,
        codec: Codec<V>,
        // The journal keeps each finished result under it, so a commit does not encode them all.
        entry: Entry,
        postponed: Postponed,
    }
}

impl<L: ItemBody, I, C, V, Count, Work, Store> ForEach<L, I, C, V, Count, Work, Store> {
    pub(crate) fn new(
        plan: Plan<V>,
        make: impl Fn() -> L + Send + 'static,
        constants: C,
        wiring: Wiring<Count, Work, Store>,
        (items, codec): (ItemTraits<I>, Codec<V>),
    ) -> Self {
        Self {
            list: Snapshot::new(items, plan.can_change),
            id: NodeId::new(),
            body: NodeId::new(),
            plan,
            constants,
            wiring,
            workers: vec![Worker { leaf: Box::pin(make()), item: None }],
            make: Box::new(make),
            item_wakers: ItemWakers::default(),
            phase: Phase::Idle,
            count: 0,
            started: 0,
            results: Vec::new(),
            codec,
            entry: Entry::default(),
            postponed: Postponed::default(),
        }
    }

    /// Sets out on `count` items, with room for the `left` of them that have not ended.
    fn enter(mut self: Pin<&mut Self>, count: usize, left: usize) {
        let this = self.as_mut().project();
        (*this.phase, *this.count) = (Phase::Running, count);
        this.results.reserve(left);
        let workers = usize::try_from(this.plan.limit).map_or(left, |limit| limit.min(left));
        self.hire(workers);
    }

    /// Goes on after a restore, with a list that now has `length` items.
    fn carry_on(self: Pin<&mut Self>, length: usize) {
        // Every item past the list's end fails alike, so one stands for them all.
        let count = self.count.min(length.max(self.started).saturating_add(1));
        let busy = self.workers.iter().filter(|worker| worker.item.is_some()).count();
        let left = count - self.started + busy;
        self.enter(count, left);
    }

    fn hire(self: Pin<&mut Self>, workers: usize) {
        let this = self.project();
        while this.workers.len() < workers {
            let leaf = Box::pin((this.make)());
            // A body that has no id is hidden by a hand-written node. Its nodes must not take the ids of others.
            if this.body.index() != 0 {
                Outline::number(this.body.index(), |outline| {
                    leaf.describe_body(this.body, outline)
                });
            }
            this.workers.push(Worker { leaf, item: None });
        }
    }

    /// A tick on which the running items are being stopped. Each is halted as soon as it can be.
    #[cold]
    #[inline(never)]
    fn stop<S>(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status
    where
        Self: Node<S>,
        Work: Fn(
            &mut S,
            (&Snapshot<I>, usize),
            Pin<&mut L>,
            &C,
            &NodeId,
            &mut Tick<'_>,
        ) -> Result<V, Stop>,
    {
        let this = self.as_mut().project();
        let (body, list) = (&*this.body, &*this.list);
        for Worker { leaf, item } in this.workers.iter_mut() {
            let Some(index) = *item else { continue };
            let work = |tick: &mut Tick<'_>| {
                let result = (this.wiring.work)(
                    state,
                    (list, index),
                    leaf.as_mut(),
                    this.constants,
                    body,
                    tick,
                );
                L::status(result.map(drop), body, tick)
            };
            let stop = |tick: &mut Tick<'_>| {
                tick.stop_branch(body.index(), |tick| tick.node(body.index(), work))
            };
            if in_item(body, (list, index), tick, stop) {
                (*item, tick.flags.has_halted) = (None, true);
                leaf.as_mut().leave_item(tick);
            }
        }
        let can_halt = this.workers.iter().all(|worker| worker.item.is_none());
        let status = this.postponed.finish(can_halt, this.id, tick);
        status.inspect(|_| Node::<S>::halt(self, tick)).unwrap_or(Status::Running)
    }
}

/// Lets the items of the `for_each` `id` keep their identities, if they can have changed since an earlier attempt.
#[inline(never)]
fn follow_changes<I>(list: &mut Snapshot<I>, phase: Phase, [id, body]: [u32; 2], tick: &Tick<'_>) {
    let (Some(work), Some(tree)) = (&tick.run.work, tick.run.tree()) else { return };
    let journal = &tick.run.shared().journal;
    let is_supervised = journal.is_supervised();
    let changes = match tree.editors_of_list(id, is_supervised).map(|editor| editor.end).min() {
        Some(end) if end <= id && phase == Phase::Idle => ListChanges::InPlaceBeforeEntry,
        Some(_) => ListChanges::InPlace,
        None if is_supervised || tree.attempted_with(id).is_some() => ListChanges::Replaced,
        None if journal.is_attached() => ListChanges::ByDeploy,
        None => return,
    };
    let place = [&work.frames[..], &[Frame(id, 0)]].concat();
    list.follow_changes(changes, journal, &place, body);
}

/// Whether the node `id` is a step of a saga, and has an undo.
#[cold]
fn has_undo(id: &NodeId, tick: &Tick<'_>) -> bool {
    tick.run.tree().is_some_and(|tree| tree.get(id.index()).is_some_and(|it| tree.has_undo(it)))
}

/// Does `work` inside one item.
#[inline(always)]
fn in_item<I, R>(
    body: &NodeId,
    (list, index): (&Snapshot<I>, usize),
    tick: &mut Tick<'_>,
    work: impl FnOnce(&mut Tick<'_>) -> R,
) -> R {
    tick.run.items.to_mut().push(Item { body: body.index(), index });
    let identity = list.identities.get(index);
    if let Some(identity) = identity {
        tick.run.enter_frame(Frame(body.index(), identity));
    }
    let result = work(tick);
    if identity.is_some() {
        tick.run.leave_frame();
    }
    tick.run.items.to_mut().pop();
    result
}

impl<L, I, C, V, Count, Work, Store> Limited for ForEach<L, I, C, V, Count, Work, Store> {
    type Limit = u64;

    fn set_limit(self: Pin<&mut Self>, limit: u64) {
        self.project().plan.limit = limit;
    }
}

impl<L, I, C, V, Count, Work, Store> Identified for ForEach<L, I, C, V, Count, Work, Store> {
    fn id(&self) -> &NodeId {
        &self.id
    }
}

#[diagnostic::do_not_recommend]
impl<S, L: ItemBody, I, C, V, Count, Work, Store> Node<S>
    for ForEach<L, I, C, V, Count, Work, Store>
where
    I: Send + 'static,
    C: Send + 'static,
    V: Send + 'static,
    Count: Fn(&mut S, &mut Snapshot<I>) -> Result<(), Stop> + Send + 'static,
    Work: Fn(
            &mut S,
            (&Snapshot<I>, usize),
            Pin<&mut L>,
            &C,
            &NodeId,
            &mut Tick<'_>,
        ) -> Result<V, Stop>
        + Send
        + 'static,
    Store: Fn(&mut S, Vec<V>, &mut Tick<'_>) -> Result<(), Stop> + Send + 'static,
{
    fn tick(mut self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let phase = self.phase;
        let is_narrow = phase != Phase::Idle && tick.run.is_narrow;
        if phase != Phase::Running {
            let this = self.as_mut().project();
            this.list.identities.are_needed = !L::IS_SYNC
                && tick.run.work.is_some()
                && tick.run.tree().is_some_and(|tree| tree.uses_ctx(this.body.index()));
            let taken = if phase == Phase::Restored {
                this.list.identify();
                Ok(())
            } else {
                (this.wiring.count)(state, this.list)
            };
            if this.list.identities.are_needed && taken.is_ok() {
                follow_changes(this.list, phase, [this.id.index(), this.body.index()], tick);
            }
            match taken.map(|()| this.list.count()) {
                length if phase != Phase::Idle => self.as_mut().carry_on(length.unwrap_or(0)),
                Ok(count) => self.as_mut().enter(count, count),
                Err(stop) => return Stop::status(Err(stop), false, &self.id, tick),
            }
        }

        if self.postponed.must_stop(tick) {
            return self.stop(state, tick);
        }

        let this = self.as_mut().project();
        let (body, workers) = (&*this.body, this.workers.len());
        let mut advance = |worker: usize, tick: &mut Tick<'_>| {
            // An earlier entry may have had a higher limit, and left more workers.
            let count = if (worker as u64) < this.plan.limit.max(1) { *this.count } else { 0 };
            let (worker, list) = (&mut this.workers[worker], &*this.list);
            while let Some(index) = worker.item.or_else(|| take_next(this.started, count)) {
                worker.item = Some(index);
                let work = |tick: &mut Tick<'_>| {
                    let leaf = worker.leaf.as_mut();
                    let result = PanicSite::mark(body, tick, |tick| {
                        (this.wiring.work)(state, (list, index), leaf, this.constants, body, tick)
                    });
                    let result = result.map(|value| {
                        keep(&value, index, this.codec, this.entry, tick);
                        this.results.push((index, value));
                    });
                    L::status(result, body, tick)
                };
                let item_status = in_item(body, (list, index), tick, |tick| {
                    let status = tick.node(body.index(), work);
                    if status == Status::Success && list.identities.are_needed {
                        tick.end_remembered_round(this.id);
                    }
                    status
                });
                if item_status == Status::Running {
                    return Status::Running;
                }
                worker.item = None;
                worker.leaf.as_mut().leave_item(tick);
                if item_status == Status::Success {
                    continue;
                }
                let cause = &tick.run.cause;
                match (&this.plan.on_failure, tick.run.tree()) {
                    _ if cause.reason.stops_retries() => return Status::Failure,
                    // The item is not at fault, so leaving it out would lose its work unseen.
                    (OnFailure::Skip, _) if cause.reason.is_conflict() => return Status::Failure,
                    (OnFailure::Skip, _) => {}
                    (OnFailure::Keep(as_result), Some(tree)) => {
                        let value = as_result(cause.to_failure(tree));
                        keep(&value, index, this.codec, this.entry, tick);
                        this.results.push((index, value));
                    }
                    _ => return Status::Failure,
                }
            }
            Status::Success
        };
        // A sync body has no waker.
        let due =
            if L::IS_SYNC { workers } else { this.item_wakers.begin(workers, is_narrow, tick) };
        let mut status = Status::Success;
        for nth in 0..due {
            match if L::IS_SYNC {
                advance(nth, tick)
            } else {
                this.item_wakers.tick(nth, tick, &mut advance)
            } {
                Status::Success => {}
                other => status = other,
            }
            if status == Status::Failure {
                break;
            }
        }
        if status != Status::Failure && this.item_wakers.end(tick) {
            status = Status::Running;
        }

        // An undo needs the results of the items that have finished.
        if status == Status::Success || (status == Status::Failure && has_undo(this.id, tick)) {
            this.results.sort_unstable_by_key(|(index, _)| *index);
            let results = this.results.drain(..).map(|(_, value)| value).collect();
            let stored = (this.wiring.store)(state, results, tick);
            if status == Status::Success {
                status = Stop::status(stored, false, this.id, tick);
            }
        }
        if status == Status::Failure && tick.lingers_below(this.id) {
            this.postponed.begin(status, None, tick);
            status = self.as_mut().stop(state, tick);
        } else if status != Status::Running {
            Node::<S>::halt(self.as_mut(), tick);
        }
        if status == Status::Running && matches!(phase, Phase::Idle | Phase::RestoredWithoutList) {
            self.keep_list(tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        for worker in this.workers.iter_mut() {
            if worker.item.take().is_some() {
                tick.flags.has_halted = true;
                worker.leaf.as_mut().leave_item(tick);
            }
        }
        *this.phase = Phase::Idle;
        (*this.count, *this.started) = (0, 0);
        this.results.clear();
        this.item_wakers.clear();
        this.postponed.clear();
        this.entry.end(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        self.persist_items(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(
            NodeInfo {
                wires: self.plan.wires,
                unsaved: self.codec.lack(),
                can_wait: true,
                // A failure has a path, for which the tree must be described.
                uses_ctx: matches!(self.plan.on_failure, OnFailure::Keep(_)),
                skips_failures: matches!(self.plan.on_failure, OnFailure::Skip),
                ..NodeInfo::built_in("for_each")
            },
            &self.id,
            |outline| {
                let copies = self.workers.iter().map(|worker| (&*worker.leaf, worker.item));
                let name = Some(self.plan.call_id.into()).filter(|_| !self.plan.call_id.is_empty());
                let label = Label { name, ..Label::default() };
                outline.copies(copies, |leaf, outline| {
                    if label.name.is_some() {
                        outline.label_next(&label);
                    }
                    leaf.describe_body(&self.body, outline);
                });
            },
        );
    }
}

fn take_next(started: &mut usize, count: usize) -> Option<usize> {
    (*started < count).then(|| std::mem::replace(started, *started + 1))
}

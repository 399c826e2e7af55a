//! `for_each`: one leaf for each item of a list, a limited number at a time.
//!
//! Items start in order, and results are stored in that order once all have ended. When an item
//! fails, the running ones are halted and the node fails, unless it skips or keeps failures that
//! a retry may mend. The items are those that the list had on entry.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::bells::Bells;
use super::leaf::{Leaf, describe};
use super::list::{ItemTraits, Snapshot};
use super::overwriting::Identified;
use crate::core::description::{Description, Item};
use crate::core::encoding::codec::Codec;
use crate::core::encoding::json::Json;
use crate::core::failure::Failure;
use crate::core::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::core::status::Status;
use crate::core::store_error::StoreError;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tick::entry::Entry;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::Blame;
use crate::tree::inline::Stop;

/// The name under which the journal keeps the list, beside the results under their indices.
const LIST: &str = "list";

/// What a `for_each` says in its parentheses, and what its body calls.
#[derive(Debug)]
pub struct Plan<V> {
    /// The list and the result.
    pub wires: &'static [Wire],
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
    /// A `for_each` whose body is the leaf `L`, with items `I`, constants `C` and results `V`.
    pub struct ForEach<L, I, C, V, Count, Work, Store> {
        id: NodeId,
        plan: Plan<V>,
        body: NodeId,
        make: Box<dyn Fn() -> L + Send>,
        constants: C,
        wiring: Wiring<Count, Work, Store>,
        // Never empty: the first stands for the body in descriptions.
        workers: Vec<Worker<L>>,
        bells: Bells,
        list: Snapshot<I>,
        phase: Phase,
        count: usize,
        started: usize,
        // Each with its item's index, so that a stored count takes no memory.
        results: Vec<(usize, V)>,
        codec: Codec<V>,
        // The journal keeps each finished result under it, so a commit does not encode them all.
        entry: Entry,
    }
}

impl<L: Leaf, I, C, V, Count, Work, Store> ForEach<L, I, C, V, Count, Work, Store> {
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
            bells: Bells::default(),
            phase: Phase::Idle,
            count: 0,
            started: 0,
            results: Vec::new(),
            codec,
            entry: Entry::default(),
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
            Outline::number(this.body.index() + 1, |outline| leaf.describe_inside(outline));
            this.workers.push(Worker { leaf, item: None });
        }
    }

    /// Hands the list to the journal, if the run is stored, and so is the key that the list comes from.
    fn keep_list(self: Pin<&mut Self>, tick: &Tick<'_>) {
        let this = self.project();
        let Some(shared) = tick.run.shared.get().filter(|it| it.journal.is_attached()) else {
            return;
        };
        let unstored = shared.unstored_keys.get().copied().unwrap_or_default();
        let is_stored = |(list, tree): (&Wire, &Description)| {
            tree.is_stored(this.id.index(), list.key, unstored)
        };
        if this.plan.wires.first().zip(tick.run.tree()).is_none_or(is_stored)
            && let Some(list) = this.list.encode()
        {
            shared.journal.keep(this.entry.begin(&[], tick), LIST.to_owned(), Ok(list));
        }
    }

    fn restore(
        mut self: Pin<&mut Self>,
        (count, started, busy): (usize, usize, Vec<usize>),
        progress: &mut Progress<'_>,
    ) {
        if started > count || busy.iter().any(|index| *index >= started) {
            return progress.refuse(&self.id, "", "it names an item that has not started");
        }
        self.as_mut().hire(busy.len());
        let this = self.project();
        *this.phase = Phase::RestoredWithoutList;
        (*this.count, *this.started) = (count, started);
        this.workers.iter_mut().zip(busy).for_each(|(worker, index)| worker.item = Some(index));
        let Some(entry) = this.entry.get() else { return };
        for (name, value) in progress.run.shared().journal.kept(entry) {
            if name == LIST {
                match this.list.restore(value.text().as_bytes()) {
                    Ok(true) => *this.phase = Phase::Restored,
                    Ok(false) => {}
                    Err(error) => progress.refuse(this.id, LIST, error),
                }
                continue;
            }
            // With no key for them, results that an earlier release has kept are not needed.
            let decoder = this.codec.functions.filter(|_| !this.codec.name.is_empty());
            let Some((_, decode)) = decoder else { continue };
            let index = name.parse().ok().filter(|index| *index < started);
            match (index, decode(value.text().as_bytes())) {
                (Some(index), Ok(value)) => this.results.push((index, value)),
                (None, _) => progress.refuse(this.id, this.codec.name, "it has no such item"),
                (_, Err(error)) => progress.refuse(this.id, this.codec.name, error),
            }
        }
    }
}

impl<L, I, C, V, Count, Work, Store> Identified for ForEach<L, I, C, V, Count, Work, Store> {
    fn id(&self) -> &NodeId {
        &self.id
    }
}

/// Hands a finished item's result to the journal, if the run is stored.
fn keep<V>(value: &V, index: usize, codec: &Codec<V>, entry: &mut Entry, tick: &Tick<'_>) {
    let shared = tick.run.shared.get().filter(|shared| shared.journal.is_attached());
    if let (Some(shared), Some((encode, _))) = (shared, codec.functions) {
        let refuse = |error| {
            StoreError::Value(format!("item {index} of `{}` cannot be stored: {error}", codec.name))
        };
        let value = encode(value).map(Json::from).map_err(refuse);
        shared.journal.keep(entry.begin(&[], tick), index.to_string(), value);
    }
}

#[diagnostic::do_not_recommend]
impl<S, L: Leaf, I, C, V, Count, Work, Store> Node<S> for ForEach<L, I, C, V, Count, Work, Store>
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
            match taken.map(|()| this.list.count()) {
                length if phase != Phase::Idle => self.as_mut().carry_on(length.unwrap_or(0)),
                Ok(count) => self.as_mut().enter(count, count),
                Err(stop) => return Stop::status(Err(stop), false, &self.id, tick),
            }
        }

        let this = self.as_mut().project();
        let (body, workers) = (&*this.body, this.workers.len());
        let mut advance = |worker: usize, tick: &mut Tick<'_>| {
            let worker = &mut this.workers[worker];
            while let Some(index) = worker.item.or_else(|| take_next(this.started, *this.count)) {
                worker.item = Some(index);
                tick.run.items.to_mut().push(Item { body: body.index(), index });
                let identity = this.list.identities.get(index);
                if let Some(identity) = identity {
                    tick.run.enter_frame(Frame(body.index(), identity));
                }
                let item_status = tick.node(body.index(), |tick| {
                    let result = Blame::on(body, tick, |tick| {
                        (this.wiring.work)(
                            state,
                            (this.list, index),
                            worker.leaf.as_mut(),
                            this.constants,
                            body,
                            tick,
                        )
                    });
                    let result = result.map(|value| {
                        keep(&value, index, this.codec, this.entry, tick);
                        this.results.push((index, value));
                    });
                    Stop::status(result, L::IS_SYNC, body, tick)
                });
                if identity.is_some() {
                    tick.run.leave_frame();
                }
                tick.run.items.to_mut().pop();
                if item_status == Status::Running {
                    return Status::Running;
                }
                worker.item = None;
                worker.leaf.as_mut().leave(tick);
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
        let due = if L::IS_SYNC { workers } else { this.bells.begin(workers, is_narrow, tick) };
        let mut status = Status::Success;
        for nth in 0..due {
            match if L::IS_SYNC {
                advance(nth, tick)
            } else {
                this.bells.tick(nth, tick, &mut advance)
            } {
                Status::Success => {}
                other => status = other,
            }
            if status == Status::Failure {
                break;
            }
        }
        if status != Status::Failure && this.bells.end(tick) {
            status = Status::Running;
        }

        if status == Status::Success {
            this.results.sort_unstable_by_key(|(index, _)| *index);
            let results = this.results.drain(..).map(|(_, value)| value).collect();
            status = Stop::status((this.wiring.store)(state, results, tick), false, this.id, tick);
        }
        if status != Status::Running {
            Node::<S>::halt(self, tick);
        } else if matches!(phase, Phase::Idle | Phase::RestoredWithoutList) {
            self.keep_list(tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        for worker in this.workers.iter_mut() {
            if worker.item.take().is_some() {
                tick.flags.has_halted = true;
                worker.leaf.as_mut().leave(tick);
            }
        }
        *this.phase = Phase::Idle;
        (*this.count, *this.started) = (0, 0);
        this.results.clear();
        this.bells.clear();
        this.entry.end(tick);
    }

    fn persist(mut self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let busy: Vec<_> = self.workers.iter().filter_map(|worker| worker.item).collect();
        let own = (self.phase != Phase::Idle).then_some((self.count, self.started, busy));
        let Some(stored) = progress.value_if_any(&self.id, own) else { return };
        let this = self.as_mut().project();
        this.entry.persist(this.id, progress);
        if progress.is_restoring() {
            self.as_mut().restore(stored, progress);
        }
        let this = self.project();
        for Worker { leaf, item } in this.workers.iter_mut() {
            let Some(index) = *item else { continue };
            progress.run.items.to_mut().push(Item { body: this.body.index(), index });
            leaf.as_mut().persist(this.body, progress);
            progress.run.items.to_mut().pop();
        }
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(
            NodeInfo {
                wires: self.plan.wires,
                unsaved: self.codec.lack(),
                can_wait: true,
                // A failure has a path, for which the tree must be described.
                uses_ctx: matches!(self.plan.on_failure, OnFailure::Keep(_)),
                ..NodeInfo::new("for_each")
            },
            &self.id,
            |outline| {
                let copies = self.workers.iter().map(|worker| (&*worker.leaf, worker.item));
                outline.copies(copies, |leaf, outline| describe(leaf, &self.body, outline));
            },
        );
    }
}

fn take_next(started: &mut usize, count: usize) -> Option<usize> {
    (*started < count).then(|| std::mem::replace(started, *started + 1))
}

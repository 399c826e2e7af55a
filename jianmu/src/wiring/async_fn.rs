//! An async `#[node]`: its future lives inside the tree, and works on a copy of its ports.
//!
//! If it waits, it also keeps the keys that it will write as they were. It fails, and writes nothing, rather
//! than undo what the host or a `splice` has written to one of them meanwhile.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::copies::{ConcurrentWrites, Conflict, Copyable};
use super::leaf::{Leaf, require};
use super::sync_fn::Memory;
use crate::core::failure::Reason;
use crate::core::outline::NodeId;
use crate::tick::Tick;
use crate::tick::ctx_slot::CtxSlot;
use crate::tick::entry::{Entry, Probe};
use crate::tick::progress::Progress;
use crate::tree::inline::{Gate, Stop};

/// A [`CtxSlot`] for a node that takes a `&Ctx`, and `()` for one that does not.
pub trait MaybeCtx: Memory {
    /// Whether it is a `CtxSlot`.
    const EXISTS: bool = false;

    /// Readies it for a new entry.
    #[inline]
    fn prepare(&mut self, _: &mut Entry, _: &NodeId, _: &mut Tick<'_>) {}
}

impl MaybeCtx for () {}

impl MaybeCtx for CtxSlot {
    const EXISTS: bool = true;

    fn prepare(&mut self, entry: &mut Entry, id: &NodeId, tick: &mut Tick<'_>) {
        self.enter_as(entry, id, tick);
    }
}

/// What the future owns while it runs, and gives back when it ends or is halted. It is boxed once, since
/// moving it in and out of each future would cost more than all else.
pub struct Held<Copies, C> {
    /// The copy of the ports.
    pub copies: Copies,
    /// The context.
    pub ctx: C,
}

pin_project! {
    /// The user's future. Polled with the no-op waker, which no runner uses, it gives up: that is how
    /// a halt drops it and yet gets the buffers back.
    #[allow(missing_docs)]
    pub struct Haltable<F> {
        #[pin]
        pub future: F,
    }
}

/// A [`Stop`] in one word, since a large result is slow to hand out of a future. `None` is a halt, which must
/// not allocate.
pub type Stopped = Option<Box<Stop>>;

impl<R, F: Future<Output = Result<R, Stop>>> Future for Haltable<F> {
    type Output = Result<R, Stopped>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if cx.waker().data() == Waker::noop().data() {
            return Poll::Ready(Err(None));
        }
        self.project().future.poll(cx).map_err(|stop| Some(Box::new(stop)))
    }
}

/// The keys that a waiting node will write, as they were when it started.
struct Originals<Copies> {
    keys: Copies,
    unseen_writes: u32,
}

impl<Copies> Originals<Copies> {
    #[inline(never)]
    fn keep<P: Copyable<Copies = Copies>>(
        originals: &mut Option<Box<Self>>,
        sockets: &P::Sockets<'_>,
        stored_over: u32,
        unseen_writes: u32,
    ) {
        let originals =
            originals.get_or_insert_with(|| Box::new(Self { keys: P::copies(), unseen_writes }));
        originals.unseen_writes = unseen_writes;
        P::keep_originals(sockets, &mut originals.keys, stored_over);
    }
}

pin_project! {
    /// The leaf of an async function with ports `P`, context `C` and result shape `S`. `K` gives the comparisons
    /// of its ports.
    pub struct AsyncFn<P: Copyable, C, S, K, F, Fut> {
        gate: Gate,
        entry: Entry,
        spare: Option<Box<Held<P::Copies, C>>>,
        originals: Option<Box<Originals<P::Copies>>>,
        stored_over: u32,
        comparisons: K,
        start: F,
        #[pin]
        future: Option<Fut>,
        shape: PhantomData<fn(S)>,
    }
}

impl<P: Copyable, C, S, K, F, Fut> AsyncFn<P, C, S, K, F, Fut>
where
    K: Fn() -> P::Comparisons,
    F: Fn(Box<Held<P::Copies, C>>) -> Fut,
{
    /// An idle one.
    pub fn new(comparisons: K, start: F) -> Self {
        Self {
            gate: Gate::default(),
            entry: Entry::default(),
            spare: None,
            originals: None,
            stored_over: 0,
            comparisons,
            start,
            future: None,
            shape: PhantomData,
        }
    }

    #[inline(never)]
    fn interrupt<R>(self: Pin<&mut Self>, tick: &mut Tick<'_>)
    where
        C: MaybeCtx,
        Fut: Future<Output = (Box<Held<P::Copies, C>>, R)>,
    {
        let mut this = self.project();
        // A future that has panicked must not be polled again.
        if let Some(future) = this.future.as_mut().as_pin_mut().filter(|_| !tick.is_unwinding())
            && let Poll::Ready((mut held, _)) = future.poll(&mut Context::from_waker(Waker::noop()))
        {
            held.ctx.leave();
            *this.spare = Some(held);
        }
        this.future.set(None);
        this.entry.end(tick);
    }
}

impl<P: Copyable, C: MaybeCtx, S: 'static, K, F, Fut, R> Leaf for AsyncFn<P, C, S, K, F, Fut>
where
    K: Fn() -> P::Comparisons + Send + 'static,
    F: Fn(Box<Held<P::Copies, C>>) -> Fut + Send + 'static,
    Fut: Future<Output = (Box<Held<P::Copies, C>>, Result<R, Stopped>)> + Send + 'static,
{
    type Ports = P;
    type Output = R;
    type Shape = S;

    #[inline(always)]
    fn step(
        self: Pin<&mut Self>,
        sockets: P::Sockets<'_>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<R, Stop> {
        let mut this = self.project();
        let starting = this.future.is_none();
        let is_stopping = C::EXISTS && this.entry.pass_on_stop(tick);
        if starting {
            require::<P>(&sockets)?;
            if !is_stopping {
                this.gate.pass(tick)?;
            }
            let mut held = this
                .spare
                .take()
                .unwrap_or_else(|| Box::new(Held { copies: P::copies(), ctx: C::default() }));
            P::copy(&sockets, &mut held.copies);
            held.ctx.prepare(this.entry, id, tick);
            this.future.set(Some((this.start)(held)));
        }

        let probe = if C::EXISTS { Probe::new(tick.run) } else { None };
        let mut cx =
            Context::from_waker(probe.as_ref().map_or_else(|| tick.run.waker(), |it| &it.waker));
        let Some(Poll::Ready((mut held, result))) =
            this.future.as_mut().as_pin_mut().map(|future| future.poll(&mut cx))
        else {
            if starting && (P::WRITES || *this.stored_over != 0) {
                let (stored_over, updates) = (*this.stored_over, tick.run.unseen_writes);
                Originals::keep::<P>(this.originals, &sockets, stored_over, updates);
            }
            tick.flags.has_moved |= starting;
            this.entry.wait(id, probe, tick);
            return Err(Stop::Waiting);
        };
        this.future.set(None);
        if C::EXISTS {
            this.entry.note_return(id, tick);
        }
        this.entry.end(tick);
        held.ctx.leave();
        if is_stopping {
            *this.spare = Some(held);
            return Err(Stop::Waiting);
        }
        if !starting && let Some(originals) = this.originals {
            let writes = ConcurrentWrites {
                stored_over: if result.is_ok() { *this.stored_over } else { 0 },
                has_unseen_write: originals.unseen_writes != tick.run.unseen_writes,
            };
            let copies = (&mut held.copies, &originals.keys);
            if let Err(Conflict { port, is_certain }) =
                P::reconcile(&sockets, copies, &(this.comparisons)(), writes)
            {
                *this.spare = Some(held);
                return Err(Stop::Failed(Reason::Changed { port, is_certain }));
            }
        }
        P::write_back(sockets, &mut held.copies);
        *this.spare = Some(held);
        tick.flags.has_changed = true;
        if P::WRITES {
            tick.keys_changed();
        }
        result.map_err(|stop| stop.map_or(Stop::Waiting, |stop| *stop))
    }

    #[inline]
    fn leave(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        *self.as_mut().project().gate = Gate::default();
        if self.future.is_some() || self.entry.get().is_some() {
            self.interrupt(tick);
        }
    }

    #[inline(always)]
    fn has_started(&self) -> bool {
        self.future.is_some()
    }

    #[inline(always)]
    fn stores_over(self: Pin<&mut Self>, ports: u32) {
        *self.project().stored_over = ports;
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.project().entry.persist_leaf(id, progress);
    }
}

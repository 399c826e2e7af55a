//! The nodes by which a tree takes signals, and replies to them.

use std::marker::PhantomData;
use std::pin::Pin;

use jianmu_macros::{leaf, node};

use crate::core::clock::Time;
use crate::core::encoding::json::Json;
use crate::core::event::{Event, EventKind};
use crate::core::outline::{NodeId, Outline};
use crate::core::signal::{Receivable, ReturnAddress, Signal, SignalType};
use crate::journal::ctx::Ctx;
use crate::journal::work::Frame;
use crate::tick::Tick;
use crate::tree::inline::{Gate, Stop};
use crate::wiring::leaf::Leaf;
use crate::wiring::result::{AsDeclared, NoLayers, Shape};

/// Waits for the next signal of the key's type, and gives it. A signal that has come early is there at once.
/// To [`reply`](fn@reply) to it, give the key the type [`Asked`](crate::Asked).
///
/// Each signal is taken once, in the order of sending. A `retry`, or a guard that lets its branch run again, makes
/// another attempt at the same work, which gets the same signal. For a new signal in each try, write
/// `retry(n, afresh)`.
///
/// ```
/// use jianmu::nodes::receive;
/// use jianmu::prelude::*;
///
/// #[derive(Signal, serde::Serialize, serde::Deserialize)]
/// struct Packed { label: String }
///
/// #[derive(State, Default)]
/// struct Order { packed: Option<Packed> }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
/// let mut runner = Runner::new(tree! { <Order> receive() -> packed }, Order::default());
/// assert_eq!(runner.tick(), Status::Running);
/// runner.send(Packed { label: "A-7".into() }).await?;
/// assert_eq!(runner.tick(), Status::Success);
/// # Ok(()) }
/// ```
#[leaf]
pub fn receive<T: Receivable>(cx: &Ctx) -> T {
    Receive::<T> {
        gate: Gate::default(),
        is_waiting: false,
        gives_way: false,
        place: Vec::new(),
        signal: PhantomData,
    }
}

/// Answers the signal `to` with `reply`, for a sender that waits in
/// [`RunHandle::request`](crate::RunHandle::request). `to` is a key of the type [`Asked`](crate::Asked). Only
/// the first reply counts. It does nothing if the signal was sent with `send`.
///
/// # Errors
///
/// If the reply cannot be stored.
#[node]
pub fn reply<T: ReturnAddress>(to: &T, reply: &T::Reply, cx: &Ctx) -> serde_json::Result<()> {
    let reply = Json::readable(reply)?.text().to_owned();
    if let Some(request) = to.request_number() {
        cx.shared.journal.flush(true);
        cx.shared.events.send_stored(Event::new(cx.path(), EventKind::Replied { request, reply }));
    }
    Ok(())
}

struct Receive<T> {
    gate: Gate,
    is_waiting: bool,
    /// Whether it takes no new signal in this tick.
    gives_way: bool,
    /// Where the leaf is, for later attempts to find its signal by.
    place: Vec<Frame>,
    signal: PhantomData<fn() -> T>,
}

impl<T: Receivable> Receive<T> {
    fn take(&mut self, id: &NodeId, tick: &mut Tick<'_>) -> Option<T> {
        let run = &*tick.run;
        let shared = run.shared();
        run.find_place(id, &mut self.place);
        let is_at_most_once = run.tree().is_some_and(|tree| tree.marking(id.index()).is_none());
        let gives_way = std::mem::take(&mut self.gives_way);
        if let Some(earlier) = shared
            .journal
            .received(&self.place, run.tree(), T::Signal::NAME)
            .and_then(|it| it.decode().ok())
        {
            return Some(earlier);
        }
        if gives_way
            || run.tree().is_some_and(|tree| shared.journal.had_no_signal(&self.place, tree))
        {
            return None;
        }
        // A signal's time is the real one, which says nothing on a clock of the user's.
        let is_real_time = !matches!(run.time, Time::Host(_));
        let deadline = run.work.as_ref().and_then(|work| work.deadline).filter(|_| is_real_time);
        loop {
            let (position, sent) =
                shared.with_inbox(|inbox| inbox.pop(T::Signal::NAME, deadline))?;
            let signal = match sent.value.decode() {
                Ok(signal) => T::received(signal, sent.request),
                Err(error) => {
                    shared.report_unreadable(T::Signal::NAME, &error);
                    continue;
                }
            };
            shared.with_inbox(|inbox| inbox.mark_taken(position));
            if is_at_most_once {
                shared.journal.keep_received(&self.place, T::Signal::NAME, &signal);
            }
            run.emit(id, || EventKind::SignalTaken { signal: sent.name });
            return Some(signal);
        }
    }
}

impl<T: Receivable> Leaf for Receive<T> {
    type Ports = ();
    type Output = T;
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(self: Pin<&mut Self>, (): (), id: &NodeId, tick: &mut Tick<'_>) -> Result<T, Stop> {
        let this = self.get_mut();
        if !this.is_waiting {
            this.gate.pass(tick)?;
            this.is_waiting = true;
            tick.flags.has_moved = true;
            // A signal that an earlier attempt has taken goes first. It would be lost if a new signal won the race.
            if tick.has_race_taken_message(id) {
                tick.tick_again();
                this.gives_way = true;
            }
        }
        // A branch that has lost its race stores no result, so it must leave the signal for another.
        if tick.flags.is_beaten {
            return Err(Stop::Waiting);
        }
        let signal = this.take(id, tick).ok_or(Stop::Waiting)?;
        tick.flags.has_changed = true;
        Ok(signal)
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        let this = self.get_mut();
        this.gate = Gate::default();
        this.is_waiting = false;
        this.gives_way = false;
    }

    fn describe_inside(&self, outline: &mut Outline) {
        outline.receives(SignalType::of::<T::Signal>());
    }
}

//! The leaves that begin a turn, watch the inbox during it, and end it. Each changes the chat, the inbox and the
//! journal in one tick, so that one commit has all three.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use jianmu_macros::leaf;

use super::signals::{Say, Stop as StopSignal, Waiting};
use super::turn::{OpenTurn, Streaming};
use crate::agent::Chat;
use crate::agent::stream::Streamed;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::event::TurnEnding;
use crate::core::outline::{NodeId, Outline};
use crate::core::signal::SignalType;
use crate::core::store_error::StoreError;
use crate::journal::work::Frame;
use crate::store::Store;
use crate::tick::Tick;
use crate::tree::inline::{Gate, Stop};
use crate::wiring::leaf::{Leaf, Sockets, required};
use crate::wiring::port::{Port, Required, SameType, Write};
use crate::wiring::result::{AsDeclared, NoLayers, Shape};

/// How many batches of events are read at once.
const BATCHES: usize = 64;

const HALTED_FOR_GOOD: &str = "a time limit or a race has halted the turn";

type Reading = Pin<Box<dyn Future<Output = Result<String, StoreError>> + Send>>;

type ChatPort = (Port<Write, Required, SameType, Chat>, ());

/// Waits for a message, and puts it in the chat. After a pre-emption, it goes back to the turn that was halted.
#[leaf]
pub(super) fn open_turn(chat: &mut Chat, cx: &Ctx) {
    Opener::default()
}

/// Succeeds when a stop or an interruption ends the turn.
#[leaf]
pub(crate) fn listen(cx: &Ctx) {
    Listener
}

/// Tells the senders how the turn has ended, and leaves the chat ready for the next.
#[leaf]
pub(crate) fn close_turn(chat: &mut Chat, cx: &Ctx) {
    Closer::default()
}

#[derive(Default)]
struct Opener {
    gate: Gate,
    is_waiting: bool,
}

impl Leaf for Opener {
    type Ports = ChatPort;
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(
        self: Pin<&mut Self>,
        (chat, ()): Sockets<'_, Self>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<(), Stop> {
        let (this, chat, shared) =
            (self.get_mut(), required(chat.get_mut())?, tick.run.shared().clone());
        if !this.is_waiting {
            this.gate.pass(tick)?;
            this.is_waiting = true;
            tick.flags.has_moved = true;
        }
        if tick.flags.is_beaten {
            return Err(Stop::Waiting);
        }
        if let Some(mut turn) = OpenTurn::get(&shared) {
            if is_forgotten(id, tick) {
                turn.ending.get_or_insert(TurnEnding::Failed(HALTED_FOR_GOOD.to_owned()));
            }
            if !turn.hear(&shared) {
                return Ok(());
            }
            turn.end(chat, Streamed::take(&shared).unwrap_or_default(), &shared);
            tick.keys_changed();
        }
        if chat.serving().is_none() && !has_signals(tick) {
            return Err(Stop::Waiting);
        }
        tick.keys_changed();
        if !OpenTurn::begin(chat, tick.run.path(id), &shared) {
            return Err(Stop::Waiting);
        }
        if let Some(place) = place_below_limit(id, tick) {
            shared.journal.leave_for_next_attempt(&place, Json::null());
        }
        Ok(())
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        *self.get_mut() = Self::default();
    }

    fn describe_inside(&self, outline: &mut Outline) {
        outline.receives(SignalType::of::<Say>());
    }
}

/// The place of the opener `id`, if a time limit or a race can halt its turn. The opener leaves a record there, which lasts
/// as long as the records of the turn's effects.
fn place_below_limit(id: &NodeId, tick: &Tick<'_>) -> Option<Vec<Frame>> {
    tick.run.tree().filter(|tree| tree.is_below_limit(id.index()))?;
    let mut place = Vec::new();
    tick.run.find_place(id, &mut place);
    Some(place)
}

/// Whether a loop around the conversation has begun new work since the turn was halted. The turn would repeat its effects.
fn is_forgotten(id: &NodeId, tick: &Tick<'_>) -> bool {
    let journal = &tick.run.shared().journal;
    place_below_limit(id, tick).is_some_and(|place| journal.left_by_last_attempt(&place).is_none())
}

fn has_signals(tick: &Tick<'_>) -> bool {
    Waiting::<Say>::exists(tick.run.shared()) || Waiting::<StopSignal>::exists(tick.run.shared())
}

struct Listener;

impl Leaf for Listener {
    type Ports = ();
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(self: Pin<&mut Self>, (): (), _: &NodeId, tick: &mut Tick<'_>) -> Result<(), Stop> {
        let shared = tick.run.shared();
        let turn = (has_signals(tick) && !tick.flags.is_beaten).then(|| OpenTurn::get(shared));
        if !turn.flatten().is_some_and(|mut turn| turn.hear(shared)) {
            return Err(Stop::Waiting);
        }
        tick.flags.has_changed = true;
        Ok(())
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {}

    fn describe_inside(&self, outline: &mut Outline) {
        outline.receives(SignalType::of::<StopSignal>());
    }
}

#[derive(Default)]
struct Closer {
    /// Reads the cut reply from the stored events, if another process has streamed it.
    reading: Option<Reading>,
}

impl Closer {
    fn cut_reply(&mut self, turn: &OpenTurn, tick: &mut Tick<'_>) -> Poll<String> {
        let shared = tick.run.shared().clone();
        let streamed = Streamed::take(&shared);
        let (Some(streaming), Some(_)) = (&turn.streaming, &turn.ending) else {
            return Poll::Ready(String::new());
        };
        let (None, Some((store, run))) = (&streamed, shared.home()) else {
            return Poll::Ready(streamed.unwrap_or_default());
        };
        let read = || Box::pin(read_reply(store.clone(), run.clone(), streaming.clone())) as _;
        let polled = self
            .reading
            .get_or_insert_with(read)
            .as_mut()
            .poll(&mut Context::from_waker(tick.waker()));
        match polled {
            Poll::Ready(Ok(text)) => Poll::Ready(text),
            Poll::Ready(Err(error)) => {
                self.reading = Some(Box::pin(std::future::pending()));
                shared.journal.refuse(error);
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        }
    }
}

impl Leaf for Closer {
    type Ports = ChatPort;
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(
        self: Pin<&mut Self>,
        (chat, ()): Sockets<'_, Self>,
        _: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<(), Stop> {
        let Some(turn) = OpenTurn::get(tick.run.shared()) else { return Ok(()) };
        let Poll::Ready(cut) = self.get_mut().cut_reply(&turn, tick) else {
            return Err(Stop::Waiting);
        };
        turn.end(required(chat.get_mut())?, cut, tick.run.shared());
        tick.keys_changed();
        Ok(())
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        self.get_mut().reading = None;
    }
}

async fn read_reply(
    store: Arc<dyn Store>,
    run: String,
    Streaming { path, mut after }: Streaming,
) -> Result<String, StoreError> {
    let mut reply = String::new();
    loop {
        let batches = store.events(&run, after, BATCHES).await?;
        for batch in &batches {
            for event in
                batch.events(&run)?.iter().filter(|it| it.number() > after && it.path() == path)
            {
                match event.kind() {
                    EventKind::Text { text } => reply.push_str(text),
                    EventKind::Discard {} | EventKind::ModelFailed { .. } => reply.clear(),
                    _ => {}
                }
            }
            after = batch.last;
        }
        if batches.len() < BATCHES {
            return Ok(reply);
        }
    }
}

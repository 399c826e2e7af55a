//! The node that runs tools. It writes each result to the chat as it arrives, which an ordinary async
//! node could not, so a halt loses none.

use std::pin::Pin;
use std::task::{Context, Poll};

use jianmu_macros::leaf;

use super::chat::Chat;
use super::config::Agent;
use crate::engine::ctx::{Ctx, CtxSlot};
use crate::engine::durable::progress::Progress;
use crate::engine::journal::entry::Entry;
use crate::engine::outline::NodeId;
use crate::engine::tick::Tick;
use crate::model::{Message, ToolCall};
use crate::tool::invoke::{call_digest, invoke};
use crate::tree::inline::Stop;
use crate::wiring::leaf::{Gate, Leaf, Place, Sockets, required};
use crate::wiring::port::{Borrowed, Port, Read, Required, SameType, Write};
use crate::wiring::result::{AsDeclared, NoLayers, Shape};

/// Runs the chat's pending calls, and adds one result for each, in call order.
///
/// An unknown tool, bad arguments, an error or a panic becomes a result that the model reads, and the
/// node still succeeds. With no pending calls it succeeds at once.
#[leaf]
pub fn run_tools(chat: &mut Chat, agent: &Agent, cx: &Ctx) {
    Executor::default()
}

#[derive(Default)]
struct Executor {
    gate: Gate,
    ctx: CtxSlot,
    entry: Entry,
    running: Option<RunningCall>,
    /// The commit that must land before the node goes on.
    flush: u64,
}

struct RunningCall {
    /// Its position in the reply.
    index: usize,
    future: Pin<Box<dyn Future<Output = Message> + Send>>,
}

impl Leaf for Executor {
    type Ports =
        (Port<Write, Required, SameType, Chat>, (Port<Read, Required, Borrowed, Agent>, ()));
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(
        self: Pin<&mut Self>,
        sockets: Sockets<'_, Self>,
        place: &Place,
        tick: &mut Tick<'_>,
    ) -> Result<(), Stop> {
        place.require::<Self::Ports>(&sockets)?;
        let (this, (chat, (agent, ()))) = (self.get_mut(), sockets);
        let (chat, agent) = (required(chat.get_mut())?, required(agent.get())?);
        let (entry, shared) = (this.entry.begin(tick), tick.run.shared().clone());
        // Nothing may follow a call until its result is stored, or a crash there would make it unknown.
        while shared.journal.is_stored(this.flush) {
            let running = match &mut this.running {
                Some(running) => running,
                idle => {
                    let Some((index, call)) = chat.unfinished().next() else { return Ok(()) };
                    this.gate.pass(tick)?;
                    let cx = this.ctx.enter_as(entry, &place.id, tick).within(String::new());
                    idle.insert(RunningCall::new(index, call.clone(), agent.clone(), cx))
                }
            };
            let Poll::Ready(result) =
                running.future.as_mut().poll(&mut Context::from_waker(&shared.waker))
            else {
                if this.ctx.get().is_some_and(|cx| cx.has_begun(&effect_name(running.index)))
                    && chat.begin_call(running.index)
                {
                    tick.state_changed();
                }
                this.entry.wait(tick);
                return Err(Stop::Waiting);
            };
            chat.finish_call(running.index, result);
            (this.running, this.flush) = (None, shared.journal.flush(false));
            tick.state_changed();
        }
        tick.flags.busy = true;
        Err(Stop::Waiting)
    }

    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.get_mut();
        (this.gate, this.running) = Default::default();
        this.ctx.leave();
        this.entry.end(tick);
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.get_mut().entry.persist(id, progress);
    }
}

fn effect_name(index: usize) -> String {
    format!("call{index}")
}

impl RunningCall {
    fn new(index: usize, call: ToolCall, agent: Agent, cx: Ctx) -> Self {
        let future = Box::pin(async move {
            let mut effect = cx.effect(&effect_name(index), call_digest(&call, &cx));
            let result = invoke(&agent.0.tools, &call, &mut effect).await;
            // The chat takes the result in this very tick, so it is stored once.
            effect.forget();
            result
        });
        Self { index, future }
    }
}

//! The node that runs tools. It writes each result to the chat as it arrives, which an ordinary async
//! node could not, so a halt loses none.

use std::pin::Pin;
use std::task::{Context, Poll};

use jianmu_macros::leaf;

use super::chat::Chat;
use super::config::Agent;
use crate::engine::ctx::CtxSlot;
use crate::engine::tick::Tick;
use crate::model::Message;
use crate::tool::invoke::invoke;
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
    running: Option<RunningCall>,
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
        loop {
            let running = match &mut this.running {
                Some(running) => running,
                idle => {
                    let Some((index, call)) = chat.unfinished().next() else { return Ok(()) };
                    this.gate.pass(tick)?;
                    let (agent, call, cx) =
                        (agent.clone(), call.clone(), this.ctx.enter(&place.id, tick).fork());
                    chat.begin_call(index);
                    tick.state_changed();
                    idle.insert(RunningCall {
                        index,
                        future: Box::pin(async move { invoke(&agent.0.tools, &call, &cx).await }),
                    })
                }
            };
            let Poll::Ready(result) =
                running.future.as_mut().poll(&mut Context::from_waker(tick.waker()))
            else {
                return Err(Stop::Waiting);
            };
            chat.finish_call(running.index, result);
            this.running = None;
            tick.state_changed();
        }
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        let this = self.get_mut();
        (this.gate, this.running) = Default::default();
        this.ctx.leave();
    }
}

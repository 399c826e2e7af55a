//! The node that runs tools. It is a hand-written leaf, so that it can write each result to the chat as it
//! arrives. An ordinary async node writes only when it ends, so a halt would lose the results so far.

use std::pin::Pin;
use std::task::{Context, Poll};

use jianmu_macros::leaf;

use super::batch::Batch;
use super::chat::Chat;
use super::config::Agent;
use super::turns::aside::Aside;
use crate::core::failure::{Fatal, Reason};
use crate::core::outline::NodeId;
use crate::journal::callers::TurnAttempts;
use crate::tick::Tick;
use crate::tick::ctx_slot::CtxSlot;
use crate::tick::entry::{Entry, Probe};
use crate::tick::progress::Progress;
use crate::tool::invoke::StoredBy;
use crate::tree::inline::{Gate, Stop};
use crate::wiring::leaf::{Leaf, Sockets, require, required};
use crate::wiring::port::{Borrowed, Port, Read, Required, SameType, Write};
use crate::wiring::result::{AsDeclared, NoLayers, Shape};

/// Runs the chat's pending calls, under the agent's [`ToolPolicy`](crate::tool::ToolPolicy), and adds
/// one result for each, in call order.
///
/// An unknown tool, bad arguments, a denial, an error or a panic becomes a result that the model reads,
/// and the node still succeeds. It fails only if a hook does, or a result policy says so. With no
/// pending calls it succeeds at once.
#[leaf]
pub fn run_tools(chat: &mut Chat, agent: &Agent, cx: &Ctx) {
    Executor::default()
}

#[derive(Default)]
struct Executor {
    gate: Gate,
    ctx: CtxSlot,
    entry: Entry,
    batch: Batch,
    aside: Aside,
    /// It is worked out once, since the tree does not change.
    attempts: Option<TurnAttempts>,
}

impl Leaf for Executor {
    type Ports =
        (Port<Write, Required, SameType, Chat>, (Port<Read, Required, Borrowed, Agent>, ()));
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(
        self: Pin<&mut Self>,
        sockets: Sockets<'_, Self>,
        id: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<(), Stop> {
        require::<Self::Ports>(&sockets)?;
        let Self { gate, ctx, entry, batch, aside, attempts } = self.get_mut();
        let (chat, (agent, ())) = sockets;
        let chat = required(chat.get_mut())?;
        let agent = required(agent.get())?;
        let cx = ctx.enter_as(entry, id, tick);
        batch.attempts = *attempts.get_or_insert_with(|| cx.turn_attempts());
        let probe = Probe::new(tick.run);
        let waker = probe.as_ref().map_or_else(|| tick.run.waker(), |it| &it.waker).clone();
        let is_stopping = entry.pass_on_stop(tick);
        let may_start = &mut || is_stopping || gate.pass(tick).is_ok();
        let polled = batch.poll(
            chat,
            (agent, cx, StoredBy::Caller),
            may_start,
            &mut Context::from_waker(&waker),
        );
        if polled.is_ready() || chat.pending_calls().next().is_none() {
            aside.abandon(cx);
        } else if chat.serving().is_some() && !is_stopping {
            batch.wrote |=
                aside.poll(chat, (agent, cx), may_start, &mut Context::from_waker(&waker));
        }
        if std::mem::take(&mut batch.wrote) {
            tick.keys_changed();
        }
        let (Poll::Ready(result), false) = (polled, is_stopping) else {
            let is_storing = batch.is_storing(cx);
            tick.flags.is_busy |= is_storing;
            tick.flags.is_held |= is_storing;
            drop(waker);
            entry.wait(id, probe, tick);
            return Err(Stop::Waiting);
        };
        result.map_err(|error| Stop::Failed(Reason::error(Fatal::from(error))))
    }

    fn leave(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.get_mut();
        this.gate = Gate::default();
        this.batch = Batch::default();
        this.aside = Aside::default();
        this.ctx.leave();
        this.entry.end(tick);
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.get_mut().entry.persist_leaf(id, progress);
    }
}

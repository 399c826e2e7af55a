//! Giving a leaf its [`Ctx`].

use super::Tick;
use super::entry::Entry;
use crate::core::description::binding::Name;
use crate::core::digest::digest_after;
use crate::core::outline::NodeId;
use crate::journal::ctx::Ctx;
use crate::journal::work::Frame;

/// Where a leaf keeps its [`Ctx`] between entries, so that only the first one allocates.
#[derive(Debug, Default)]
pub struct CtxSlot {
    ctx: Option<Ctx>,
    entered: bool,
    /// The `&mut` ports that are a part of the leaf's input.
    counter_ports: Vec<Name>,
}

impl CtxSlot {
    /// The context of the leaf's present entry.
    pub fn enter(&mut self, id: &NodeId, tick: &mut Tick<'_>) -> &Ctx {
        self.enter_with(None, id, tick)
    }

    /// The same, for a leaf that can have effects. It begins the journal's `entry`.
    pub(crate) fn enter_as(&mut self, entry: &mut Entry, id: &NodeId, tick: &mut Tick<'_>) -> &Ctx {
        self.enter_with(Some(entry), id, tick)
    }

    fn enter_with(&mut self, entry: Option<&mut Entry>, id: &NodeId, tick: &mut Tick<'_>) -> &Ctx {
        if self.ctx.is_none() && tick.run.shared().time.get().is_none() {
            // Reading the clock starts it, so that its copies agree.
            tick.now();
            let _ = tick.run.shared().time.set(tick.run.time.clone());
        }
        let run = &*tick.run;
        if let Some(work) = run.work.as_ref().filter(|_| self.ctx.is_none()) {
            let own = work.loops.counter_ports.iter().filter(|(leaf, _)| *leaf == id.index());
            self.counter_ports = own.map(|(_, port)| port.clone()).collect();
        }
        let of_leaf = || Ctx::of_leaf(run.shared().clone(), run.within.clone(), id.index());
        let ctx = self.ctx.get_or_insert_with(of_leaf);
        if std::mem::replace(&mut self.entered, true) {
            return ctx;
        }
        run.items[..].clone_into(&mut ctx.items);
        ctx.begin_attempt();
        if let Some(entry) = entry {
            run.find_place(id, &mut ctx.place);
            ctx.entry = entry.begin(&ctx.place, tick);
            (ctx.inferred_input, ctx.has_unseen_input) = (Ctx::NO_INPUT, false);
            ctx.deadline = run.work.as_ref().and_then(|work| work.deadline);
            ctx.saga_step = run.work.as_ref().and_then(|work| work.saga_step);
            let is_item = |Frame(node, _): &&Frame| run.items.iter().any(|item| item.body == *node);
            let outer = run.within.as_ref().and_then(|within| within.items_identity);
            ctx.items_identity = ctx
                .place
                .split_last()
                .into_iter()
                .flat_map(|(_, frames)| frames)
                .filter(is_item)
                .fold(outer, |outer, Frame(_, item)| {
                    Some(digest_after(outer.unwrap_or_default(), &item.to_le_bytes()))
                });
        }
        ctx
    }

    /// Adds the port `name`, which the node only reads, to its inferred input, unless it is given a constant.
    pub fn infer_input(&mut self, name: &'static str, digest: impl FnOnce() -> Option<u64>) {
        if let Some(ctx) = &mut self.ctx
            && !ctx.has_constant(name)
            && let Some(digest) = digest()
        {
            ctx.inferred_input = digest_after(ctx.inferred_input, &digest.to_le_bytes());
        }
    }

    /// The same, for a `&mut` port, which counts only if it is the counter of a loop around the leaf.
    pub fn infer_held_input(&mut self, name: &'static str, digest: impl FnOnce() -> Option<u64>) {
        if self.counter_ports.iter().any(|port| port == name) {
            self.infer_input(name, digest);
        } else if let Some(ctx) = self.ctx.as_mut().filter(|it| it.place.len() > 1) {
            // In a loop, a node that reads no other key may be taking its work from this one, as from a queue.
            let node = ctx.tree().and_then(|tree| tree.get(ctx.node));
            let only_holds = node.is_some_and(|it| it.info.wires.iter().all(|wire| wire.writes));
            ctx.has_unseen_input |= only_holds && self.counter_ports.is_empty();
        }
    }

    /// The same, for a port of a generic type, whose bounds may hide that it has a digest.
    pub fn infer_generic_input(&mut self, name: &'static str, digest: Option<u64>) {
        self.infer_input(name, || digest);
        if let Some(ctx) = self.ctx.as_mut().filter(|_| digest.is_none()) {
            let may_change = ctx.tree().is_some_and(|tree| tree.may_rewrite_port(ctx.node, name));
            ctx.has_unseen_input |= may_change;
        }
    }

    /// The context, if the leaf has been entered.
    pub fn get(&self) -> Option<&Ctx> {
        self.ctx.as_ref()
    }

    pub(crate) fn leave(&mut self) {
        self.entered = false;
    }
}

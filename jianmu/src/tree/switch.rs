//! `match`: one child is chosen on entry, and runs to its end whatever happens to the key.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::children::{Children, Cursor};
use crate::core::failure::Reason;
use crate::core::outline::{NodeId, NodeInfo, Outline, Wire};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::unwind::Blame;

pin_project! {
    /// A `match`.
    pub struct Switch<F, C> {
        id: NodeId,
        running: Cursor,
        key: &'static [Wire; 1],
        // Gives `None` if the key is absent.
        choose: F,
        #[pin]
        arms: C,
    }
}

impl<F, C> Switch<F, C> {
    pub(crate) fn new(key: &'static [Wire; 1], choose: F, arms: C) -> Self {
        Self { id: NodeId::new(), running: Cursor::IDLE, key, choose, arms }
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, C> Node<S> for Switch<F, C>
where
    F: Fn(&mut S) -> Option<usize> + Send + 'static,
    C: Children<S>,
{
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        let chosen = std::mem::take(this.running).get();
        let Some(arm) = chosen.or_else(|| Blame::on(this.id, tick, |_| (this.choose)(state)))
        else {
            return tick.fail_for(this.id, Reason::AbsentKey(this.key[0].key));
        };
        let status = tick.child(this.id, arm, |tick| this.arms.tick_at(arm, state, tick));
        if status == Status::Running {
            *this.running = Cursor::at(arm);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.arms.halt_one(std::mem::take(this.running), tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.arms.persist_one(this.id, this.running, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo { wires: self.key, ..NodeInfo::new("match") }, &self.id, |outline| {
            self.arms.describe_all(&|index| self.running == Cursor::at(index), outline);
        });
    }
}

//! `shield`: once its child has started, a halt waits until that child has ended.
//!
//! Below a guard it starts as an async node does, after the guards have passed once more. From then on, no guard, race or
//! time limit around it has a say in what its child does.

use std::pin::Pin;

use pin_project_lite::pin_project;
use serde::{Deserialize, Serialize};

use super::inline::Gate;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::lingering::LingeringKind;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tick::stopping::LingeringSlot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    /// Its child has not started.
    Idle,
    Shielding,
    /// Its child has ended, and it waits for the halt that had to wait for that.
    Over,
}

pin_project! {
    /// A `shield`.
    pub struct Shield<N> {
        id: NodeId,
        gate: Gate,
        phase: Phase,
        linger: LingeringSlot,
        #[pin]
        child: N,
    }
}

impl<N> Shield<N> {
    /// An idle one.
    pub fn new(child: N) -> Self {
        let (id, gate, linger) = Default::default();
        Self { id, gate, phase: Phase::Idle, linger, child }
    }
}

impl<S, N: Node<S>> Node<S> for Shield<N> {
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        // A branch that has just lost its race starts nothing that would have to be waited for.
        if *this.phase != Phase::Shielding
            && (tick.flags.is_beaten || this.gate.pass(tick).is_err())
        {
            return Status::Running;
        }
        let status =
            tick.undisturbed(|tick| tick.child(this.id, 0, |tick| this.child.tick(state, tick)));
        if status == Status::Running {
            *this.phase = Phase::Shielding;
            this.linger.begin(LingeringKind::Shield, this.id, tick.run);
            return status;
        }
        this.linger.end(tick.run);
        if tick.is_stopping() {
            if status == Status::Success {
                tick.note_late_success(this.id);
            }
            *this.phase = Phase::Over;
            return Status::Running;
        }
        *this.phase = Phase::Idle;
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.linger.end(tick.run);
        *this.gate = Gate::default();
        if std::mem::replace(this.phase, Phase::Idle) == Phase::Shielding || tick.is_unwinding() {
            this.child.halt(tick);
        }
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        // A deploy that puts a shield around a running node stores nothing for it.
        if progress.is_restoring() {
            *this.phase = Phase::Shielding;
        }
        progress.field(this.id, "shield", this.phase);
        if *this.phase == Phase::Shielding {
            this.linger.begin(LingeringKind::Shield, this.id, progress.run);
            this.child.persist(progress);
        }
    }

    fn describe(&self, outline: &mut Outline) {
        // A halt finds it by the tree's description.
        outline.node(
            NodeInfo { uses_ctx: true, ..NodeInfo::built_in("shield") },
            &self.id,
            |outline| {
                outline
                    .child(self.phase == Phase::Shielding, |outline| self.child.describe(outline));
            },
        );
    }
}

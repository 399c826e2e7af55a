//! `catch`: a selector of two children, whose second is a `match` on the failure of the first.
//!
//! If no arm takes the failure, it passes on. So it does if the arm only cleans up and then ends in `force_failure`.
//! Any other failure of an arm is that of the `catch`, and its message mentions the first.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::chain::Order;
use crate::core::catching::ErrorPattern;
use crate::core::failure::{Failure, FailureKind, Reason};
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::kept_cause::KeptCause;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// Goes on to the arms if the body fails.
#[derive(Debug)]
pub struct Catch;

impl Order for Catch {
    const GO_ON: Status = Status::Failure;
    const NAME: &'static str = "catch";
    const REACTIVE_NAME: &'static str = "catch";
}

/// Whether the run's latest failure fits `pattern`.
pub fn is_caught(tick: &Tick<'_>, pattern: &ErrorPattern) -> bool {
    tick.run.cause.reason.is_caught_by(pattern)
}

/// The kind of the run's latest failure.
pub fn failure_kind(tick: &Tick<'_>) -> FailureKind {
    tick.run.cause.reason.kind()
}

/// The run's latest failure.
pub fn failure(tick: &Tick<'_>) -> Failure {
    match tick.run.tree() {
        Some(tree) => tick.run.cause.to_failure(tree),
        None => tick.run.cause.to_failure(&Default::default()),
    }
}

pin_project! {
    /// The `match` of a `catch`, with the failure that it handles. It is not a node of its own.
    pub struct Handling<N> {
        id: NodeId,
        patterns: Vec<ErrorPattern>,
        handled: KeptCause,
        #[pin]
        arms: N,
    }
}

impl<N> Handling<N> {
    /// An idle one, whose arms test these `patterns`.
    pub fn new(patterns: &[ErrorPattern], arms: N) -> Self {
        Self { id: NodeId::new(), patterns: patterns.to_vec(), handled: KeptCause::default(), arms }
    }
}

impl<S, N: Node<S>> Node<S> for Handling<N> {
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let this = self.project();
        if this.handled.get().is_none() {
            this.handled.keep(tick);
        }
        let status = this.arms.tick(state, tick);
        if status == Status::Running {
            return status;
        }
        let cause = &mut tick.run.cause;
        match this.handled.get().filter(|_| status == Status::Failure) {
            Some(_) if matches!(cause.reason, Reason::ChildSucceeded) => {
                return this.handled.fail(this.id, tick);
            }
            // A cause at a node below is the arm's own.
            Some(handled) if cause.node > this.id.index() && !cause.reason.is_stored() => {
                cause.mention("after", handled);
            }
            _ => {}
        }
        this.handled.clear();
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        this.handled.clear();
        this.arms.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.handled.persist(this.id, "handled", progress);
        this.arms.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.share_next_id(&self.id);
        outline.catches(&self.patterns);
        self.arms.describe(outline);
    }
}

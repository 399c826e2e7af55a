//! The root of a tree, with all that it keeps from tick to tick.

use std::pin::Pin;

use super::node::{BoxNode, Node};
use super::{RunState, Tick};
use crate::core::status::Status;

/// The tree and its progress. It is apart from the state so that it can halt when dropped.
pub(crate) struct RootTree<S: 'static> {
    pub root: BoxNode<S>,
    pub run: RunState,
}

impl<S> RootTree<S> {
    pub fn is_running(&self) -> bool {
        self.run.status == Some(Status::Running)
    }

    /// Says that a stored run is about to be halted in memory alone.
    pub fn abandon(&self) {
        if let Some(shared) = self.run.shared.get().filter(|shared| shared.journal.is_attached()) {
            shared.is_abandoned.store(true, std::sync::atomic::Ordering::Release);
        }
    }

    pub fn halt(&mut self, unwinding: bool) {
        if self.is_running() || unwinding {
            self.run.status = None;
            self.run.items.set(&[]);
            self.run.item_waker = None;
            if let Some(work) = self.run.work.as_mut().filter(|_| self.run.within.is_none()) {
                work.reset();
            }
            let mut tick = Tick::new(&mut self.run, None);
            tick.flags.unwinding = unwinding;
            Pin::new(&mut self.root).halt(&mut tick);
            self.run.note_halt();
        }
    }
}

impl<S> Drop for RootTree<S> {
    fn drop(&mut self) {
        if self.run.within.is_none() {
            self.abandon();
        }
        self.halt(false);
    }
}

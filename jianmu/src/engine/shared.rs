//! What a runner shares with its nodes' futures.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use super::description::{Description, Item};
use super::event::{Event, EventKind, Hub};
use super::journal::Journal;
use super::signal::Signal;

pub(crate) type Extensions = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// Made on first need, so that a tree of sync nodes never has one.
pub(crate) struct Shared {
    pub signal: Arc<Signal>,
    pub waker: Waker,
    /// Set before any node gets a `Ctx`.
    pub tree: OnceLock<Description>,
    pub extensions: Mutex<Extensions>,
    pub events: Hub,
    pub journal: Journal,
    /// Present if the state has keys to reset for each model call; true while a reset is due.
    pub call_reset: OnceLock<AtomicBool>,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        let signal = Arc::new(Signal::default());
        Arc::new(Self {
            waker: Waker::from(signal.clone()),
            signal,
            tree: OnceLock::new(),
            extensions: Mutex::default(),
            events: Hub::default(),
            journal: Journal::default(),
            call_reset: OnceLock::new(),
        })
    }

    pub fn path(&self, node: u32, items: &[Item]) -> String {
        self.tree.get().map(|tree| tree.path(node, items)).unwrap_or_default()
    }

    /// Builds the event only if someone listens.
    pub fn emit(&self, node: u32, items: &[Item], kind: impl FnOnce() -> EventKind) {
        self.events.send(|| Event::new(self.path(node, items), kind()));
    }
}

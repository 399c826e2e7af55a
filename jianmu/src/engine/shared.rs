//! What a runner shares with its nodes' futures.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use super::description::{Description, Item};
use super::event::Hub;
use super::journal::Journal;
use super::signal::Signal;

pub(crate) type Extensions = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// What the code around a node or a tool passes down to it, outermost first.
pub(crate) type Inherited = Vec<Arc<dyn Any + Send + Sync>>;

/// A tree that runs inside a node or a tool of the run.
#[cfg_attr(not(feature = "skill"), allow(dead_code))]
pub(crate) struct Within {
    /// The path of that node.
    pub path: String,
    pub tree: Description,
    pub inherited: Inherited,
}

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

    pub fn path(&self, within: Option<&Within>, node: u32, items: &[Item]) -> String {
        match within {
            Some(Within { path, tree, .. }) => format!("{path}/{}", tree.path(node, items)),
            None => self.tree.get().map(|tree| tree.path(node, items)).unwrap_or_default(),
        }
    }
}

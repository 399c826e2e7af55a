//! One entry of a node, as the journal counts them.

use std::num::NonZeroU64;

use crate::engine::durable::progress::Progress;
use crate::engine::outline::NodeId;
use crate::engine::tick::Tick;

/// The number that a running node's records are kept under. A resume keeps it; a new entry does not.
#[derive(Debug, Default)]
pub struct Entry(Option<NonZeroU64>);

impl Entry {
    pub fn get(&self) -> Option<u64> {
        self.0.map(NonZeroU64::get)
    }

    pub fn begin(&mut self, tick: &Tick<'_>) -> u64 {
        self.0 = self.0.or_else(|| NonZeroU64::new(tick.run.shared().journal.new_entry()));
        self.get().unwrap_or_default()
    }

    /// Drops its records, and withdraws its requests.
    #[inline]
    pub fn end(&mut self, tick: &Tick<'_>) {
        if let Some(entry) = self.0.take() {
            tick.run.shared().journal.end_entry(entry.get());
        }
    }

    /// Notes that the node's future is pending: on the host alone, or on work that goes on.
    #[inline]
    pub fn wait(&self, tick: &mut Tick<'_>) {
        if !self.get().is_some_and(|entry| tick.run.shared().journal.is_parked(entry)) {
            tick.note_pending();
        }
    }

    pub fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        if self.0.is_some() || progress.is_restoring() {
            progress.field(id, "entry", &mut self.0);
            progress.note_entry(self.get());
        }
    }
}

//! A run's inbox in this process's memory.

use std::collections::{BTreeMap, HashSet};

use crate::store::{Delivered, Delivery, RunStatus};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Each entry by its position, with whether it is an order.
    entries: BTreeMap<u64, (Vec<u8>, bool)>,
    bytes: u64,
    last_position: u64,
    keys: HashSet<String>,
}

impl Inbox {
    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn deliver(&mut self, delivery: Delivery, status: RunStatus) -> Delivered {
        let is_known = delivery.key.as_ref().is_some_and(|key| self.keys.contains(key));
        let verdict = delivery.verdict(Some(status), is_known, (self.len(), self.bytes));
        if verdict == Delivered::Added {
            self.keys.extend(delivery.key);
            self.last_position += 1;
            self.bytes += delivery.data.len() as u64;
            self.entries.insert(self.last_position, (delivery.data, delivery.is_order));
        }
        verdict
    }

    pub fn read(&self, after: u64) -> Vec<(u64, Vec<u8>)> {
        let later = self.entries.range(after.saturating_add(1)..);
        later.map(|(position, (data, _))| (*position, data.clone())).collect()
    }

    pub fn remove(&mut self, mut positions: Vec<u64>, status: RunStatus) {
        if status.has_finished() {
            let orders = self.entries.iter().filter(|(_, (_, is_order))| *is_order);
            positions.extend(orders.map(|(position, _)| position));
        }
        for (data, _) in positions.iter().filter_map(|position| self.entries.remove(position)) {
            self.bytes -= data.len() as u64;
        }
    }
}

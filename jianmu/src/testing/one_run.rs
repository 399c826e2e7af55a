//! One run as the subject of a search.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use super::explorer::Explorer;
use super::host::Host;
use super::report::{Fault, Report, Violation};
use super::search::{ScheduleEnd, Subject};
use super::storage::Storage;
use super::world::{World, simulated_runtime};
use crate::State;
use crate::store::{Commit, StoreError};

pub(super) struct OneRun<'a, 'e, W, S: 'static> {
    explorer: &'a Explorer<'e, W, S>,
    /// For each node, whether any schedule has ticked it.
    reached: Vec<bool>,
    /// For each rule of order, whether what it is about has ever happened.
    exercised: Vec<bool>,
}

impl<'a, 'e, W, S> OneRun<'a, 'e, W, S> {
    pub fn new(explorer: &'a Explorer<'e, W, S>) -> Self {
        Self { explorer, reached: Vec::new(), exercised: vec![false; explorer.rules.len()] }
    }
}

impl<W: Default, S: State + Serialize + DeserializeOwned> Subject for OneRun<'_, '_, W, S> {
    fn run(
        &mut self,
        runtime: &Runtime,
        world: &Arc<World>,
    ) -> (Result<ScheduleEnd, Violation>, Vec<Commit>) {
        let store_fault = |error: StoreError| Fault::Store.because(error.to_string());
        let storage = match Storage::new(world.clone()) {
            Ok(storage) => storage,
            Err(error) => return (Err(store_fault(error)), Vec::new()),
        };
        let result = Host::new(self.explorer, runtime, world, &storage, &mut self.reached).run();
        let result = storage.sync().map_err(store_fault).and(result);
        let history = &world.record().ledger.history;
        for (rule, is_exercised) in self.explorer.rules.iter().zip(&mut self.exercised) {
            *is_exercised |= history.iter().any(|it| it.what == *rule.subject());
        }
        (result, storage.take_log())
    }

    fn add_gaps(&self, report: &mut Report) {
        // Making a runner may need a runtime, as it may in a schedule.
        let runtime = simulated_runtime();
        let _in_runtime = runtime.as_ref().map(|runtime| runtime.enter());
        let runner = (self.explorer.make_runner)(&W::default());
        let tree = runner.description();
        let unreached = tree.infos().zip(&self.reached).filter(|(_, is_reached)| !**is_reached);
        report.unreached = unreached.map(|((id, _), _)| tree.path(id, &[])).collect();
        let idle = self
            .explorer
            .rules
            .iter()
            .zip(&self.exercised)
            .filter(|(_, is_exercised)| !**is_exercised);
        report.idle_rules = idle.map(|(rule, _)| rule.to_string()).collect();
    }
}

//! The trees that a worker has been given, and their states as bytes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::carry::report::Verdict;
use crate::core::clock::Time;
use crate::core::encoding::codec::{decode, encode};
use crate::core::encoding::document::Document;
use crate::core::state::State;
use crate::host::hosted::HostedRun;
use crate::run::runner::Runner;
use crate::store::StoreError;

/// A worker's trees, by the names of their queues.
pub(in crate::host) type Trees = Arc<BTreeMap<String, Arc<dyn RegisteredTree>>>;

/// A registered tree, with the type of its state erased.
pub(in crate::host) trait RegisteredTree: Send + Sync {
    /// A runner that is not attached, with this state if one is given.
    fn runner(&self, state: Option<&[u8]>, clock: &Time) -> Result<HostedRun, StoreError>;

    /// The names of the signals that the tree receives.
    fn signals(&self) -> &[&'static str];

    /// Where a stored run rests, and what would become of it in this tree.
    fn rehearse(&self, stored: Document) -> (String, Verdict);
}

pub(super) struct TypedTree<S: 'static> {
    make: Box<dyn Fn() -> Runner<S> + Send + Sync>,
    signals: OnceLock<Vec<&'static str>>,
}

impl<S> TypedTree<S> {
    pub fn new(make: impl Fn() -> Runner<S> + Send + Sync + 'static) -> Self {
        Self { make: Box::new(make), signals: OnceLock::new() }
    }
}

impl<S: State + Serialize + DeserializeOwned> RegisteredTree for TypedTree<S> {
    fn runner(&self, state: Option<&[u8]>, clock: &Time) -> Result<HostedRun, StoreError> {
        let mut runner = (self.make)();
        runner.store_events_by_default();
        runner.follow_by_default(clock);
        if let Some(state) = state {
            *runner.state_mut() = decode(state).map_err(unfit)?;
        }
        Ok(HostedRun::new(runner, |_| Ok(Value::Null)))
    }

    fn signals(&self) -> &[&'static str] {
        self.signals.get_or_init(|| (self.make)().signals())
    }

    fn rehearse(&self, stored: Document) -> (String, Verdict) {
        (self.make)().rehearse(stored)
    }
}

/// The first state of a run. An error in encoding it is kept for later, because it matters only if the run is new.
pub(crate) type EncodedState = Result<Vec<u8>, StoreError>;

pub(crate) fn encode_state(state: &impl Serialize) -> EncodedState {
    encode(state).map(|state| state.bytes).map_err(unfit)
}

fn unfit(error: serde_json::Error) -> StoreError {
    StoreError::Value(format!("the state does not fit the tree: {error}"))
}

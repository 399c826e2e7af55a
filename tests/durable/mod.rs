//! Resuming and suspending, on the memory store. A crash here is a runner that is dropped.

mod approvals;
mod every_write;
mod forged;
mod hidden;
mod own_nodes;
mod progress;
mod relied_on;
mod steps;
mod stored_state;

use std::sync::{Arc, Mutex};

use jianmu::Request;
use jianmu::prelude::*;
use jianmu::store::Memory;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The effects that have happened, kept outside any run.
#[derive(Clone, Debug, Default)]
pub struct Ledger(Arc<Mutex<Vec<String>>>);

impl Ledger {
    pub fn add(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub async fn attached<S>(tree: impl Node<S>, store: &Memory) -> Runner<S>
where
    S: State + Default + Serialize + DeserializeOwned,
{
    Runner::new(tree, S::default()).attach(store.clone(), "run").await.unwrap()
}

/// Ticks until all that can happen at once has.
pub fn settle<S: State>(runner: &mut Runner<S>) -> Status {
    (0..50)
        .map(|_| runner.tick())
        .find(|status| *status != Status::Running)
        .unwrap_or(Status::Running)
}

pub async fn requests_of<S: State>(runner: &mut Runner<S>) -> Vec<Request> {
    match runner.run().await {
        Ok(Outcome::Suspended(requests)) => requests,
        other => panic!("expected a suspension, got {other:?}"),
    }
}

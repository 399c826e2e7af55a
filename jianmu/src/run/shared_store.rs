//! A store behind an `Arc` is a store.

use std::sync::Arc;
use std::task::Waker;

use async_trait::async_trait;
use serde_json::Value;

use super::delivery::{Delivered, Delivery, EventBatch, Subscription, Topic};
use super::queue::Claim;
use super::store::{Hold, RunInfo, StepInfo, Store, Swap};
use crate::core::encoding::document::Step;
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;

#[warn(clippy::missing_trait_methods)]
#[async_trait]
impl<T: Store + ?Sized> Store for Arc<T> {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        T::hold(self, run).await
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        T::runs(self).await
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        T::history(self, run).await
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        T::load(self, run, step).await
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        T::compact(self, run, snapshot).await
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        T::requests(self, run).await
    }

    async fn runs_with_requests(&self) -> Result<Vec<String>, StoreError> {
        T::runs_with_requests(self).await
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        T::resolve(self, run, request, answer).await
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        T::deliver(self, run, delivery).await
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        T::inbox(self, run, after).await
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        T::events(self, run, after, limit).await
    }

    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        T::wake(self, run, tells_owner).await
    }

    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        T::subscribe(self, run, topic, waker)
    }

    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        T::count_active(self, queues, limit).await
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        T::records(self, prefix).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        T::swap_records(self, swaps).await
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        T::run(self, run).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        T::enqueue(self, run, queue).await
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        T::claim(self, queues, limit, max_crashes).await
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        T::wait_for_work(self, seen).await
    }

    async fn flush(&self) {
        T::flush(self).await;
    }

    async fn state_at(&self, run: &str, step: Option<u64>) -> Result<Value, StoreError> {
        T::state_at(self, run, step).await
    }

    async fn fork(&self, run: &str, step: u64, new_run: &str) -> Result<(), StoreError> {
        T::fork(self, run, step, new_run).await
    }

    async fn prune(&self, run: &str, step: u64) -> Result<(), StoreError> {
        T::prune(self, run, step).await
    }

    async fn delete(&self, run: &str) -> Result<(), StoreError> {
        T::delete(self, run).await
    }
}

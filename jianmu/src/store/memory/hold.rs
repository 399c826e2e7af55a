//! A hold on a run in this process's memory.

use std::time::SystemTime;

use async_trait::async_trait;

use super::{Contents, Memory, Run, StoredRequest};
use crate::core::lock;
use crate::core::request::Answer;
use crate::store::{Commit, EventBatch, Hold, Release, StoreError, Topic};

pub(super) struct MemoryHold {
    pub store: Memory,
    pub run: String,
    pub number: u64,
}

impl MemoryHold {
    fn check(&self, contents: &Contents) -> Result<(), StoreError> {
        if contents.holders.get(&self.run) == Some(&self.number) {
            Ok(())
        } else {
            Err(StoreError::Lost(self.run.clone()))
        }
    }
}

#[async_trait]
impl Hold for MemoryHold {
    async fn commit(
        &self,
        Commit { step, status, opened, closed, taken, signals, events, .. }: Commit,
    ) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        contents.commits += 1;
        let failing = contents.failing.filter(|(number, _)| *number == contents.commits);
        if failing.is_none_or(|(_, is_stored)| is_stored) {
            let run = contents.runs.entry(self.run.clone()).or_insert_with(|| Run {
                status,
                steps: Vec::new(),
                requests: Vec::new(),
                inbox: Default::default(),
                signals: Vec::new(),
                events: Vec::new(),
            });
            run.status = status;
            run.inbox.remove(taken, status);
            if let Some(signals) = signals {
                run.signals = signals;
            }
            run.events.extend(events.map(|events| (step.number, events)));
            run.steps.push((step, SystemTime::now()));
            run.requests.extend(opened.into_iter().map(|request| StoredRequest {
                request,
                answer: None,
                is_open: true,
            }));
            for id in closed {
                let latest = run.requests.iter_mut().rev().find(|asked| asked.request.id() == id);
                if let Some(asked) = latest {
                    asked.is_open = false;
                }
            }
        }
        contents.subscribers.notify(&self.run, Topic::Progress);
        failing.map_or(Ok(()), |(number, _)| {
            Err(StoreError::backend(format!("commit {number} was told to fail")))
        })
    }

    async fn answers(&self) -> Result<Vec<(String, Answer)>, StoreError> {
        self.store.with_run(&self.run, |run| {
            let open = run.requests.iter().filter(|asked| asked.is_open);
            open.filter_map(|asked| Some((asked.request.id().to_owned(), asked.answer.clone()?)))
                .collect()
        })
    }

    async fn add_events(&self, events: EventBatch) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        if let Some(run) = contents.runs.get_mut(&self.run) {
            run.events.push((run.last_step(), events));
        }
        contents.subscribers.notify(&self.run, Topic::Progress);
        Ok(())
    }

    async fn delete(&self) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        contents.queues.remove(&self.run);
        contents.runs.remove(&self.run);
        Ok(())
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        contents.holders.remove(&self.run);
        contents.queues.release(&self.run, how);
        contents.subscribers.announce_work();
        contents.subscribers.notify(&self.run, Topic::Progress);
        Ok(())
    }

    fn stands(&self) -> bool {
        self.check(&lock(&self.store.0)).is_ok()
    }
}

impl Drop for MemoryHold {
    fn drop(&mut self) {
        let contents = &mut *lock(&self.store.0);
        if self.check(contents).is_ok() {
            contents.holders.remove(&self.run);
            contents.subscribers.announce_work();
        }
    }
}

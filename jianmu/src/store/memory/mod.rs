//! A store in this process's memory.

#[cfg(feature = "swarm")]
mod mail;
mod queue;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;

use super::{Claim, Commit, Hold, Release, RunInfo, RunStatus, Step, Store, StoreError, Swap};
use crate::core::lock;
use crate::core::request::{Answer, AnswerError, Request};
use crate::store::StepInfo;

/// A store for tests, which can fail on demand. Clones share its runs.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    runs: BTreeMap<String, Run>,
    holders: HashMap<String, u64>,
    records: BTreeMap<String, Vec<u8>>,
    queued: BTreeMap<String, queue::Queued>,
    #[cfg(feature = "swarm")]
    mail: mail::Mailboxes,
    holds_given: u64,
    commits: u64,
    /// The commit that is to fail, and whether it is stored all the same.
    failing: Option<(u64, bool)>,
}

#[derive(Debug)]
struct Run {
    status: RunStatus,
    steps: Vec<(Step, SystemTime)>,
    requests: Vec<Asked>,
}

#[derive(Debug)]
struct Asked {
    request: Request,
    answer: Option<Answer>,
    is_open: bool,
}

impl Contents {
    fn info(&self, id: &str) -> Option<RunInfo> {
        let (run, aside) =
            (self.runs.get(id)?, self.queued.get(id).filter(|queued| queued.is_aside));
        let step = run.steps.last().map_or(0, |(step, _)| step.number);
        Some(RunInfo::new(
            id.to_owned(),
            run.status,
            step,
            aside.and_then(|queued| queued.reason.clone()),
        ))
    }
}

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many commits have been tried.
    pub fn commits(&self) -> u64 {
        lock(&self.0).commits
    }

    /// Makes commit number `number`, counting from 1, fail and store nothing.
    pub fn fail_commit(&self, number: u64) {
        lock(&self.0).failing = Some((number, false));
    }

    /// Makes commit number `number` be stored and yet fail, as when a reply is lost.
    pub fn fail_after_commit(&self, number: u64) {
        lock(&self.0).failing = Some((number, true));
    }

    /// Takes a run away from its owner, as when a lease runs out.
    pub fn revoke(&self, run: &str) {
        lock(&self.0).holders.remove(run);
    }

    fn give_hold(&self, contents: &mut Contents, run: &str) -> Box<dyn Hold> {
        contents.holds_given += 1;
        contents.holders.insert(run.to_owned(), contents.holds_given);
        Box::new(MemoryHold {
            store: self.clone(),
            run: run.to_owned(),
            number: contents.holds_given,
        })
    }

    fn with_run<T: Default>(
        &self,
        run: &str,
        read: impl FnOnce(&mut Run) -> T,
    ) -> Result<T, StoreError> {
        Ok(lock(&self.0).runs.get_mut(run).map(read).unwrap_or_default())
    }
}

#[async_trait]
impl Store for Memory {
    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        let contents = &mut *lock(&self.0);
        if contents.holders.contains_key(run) {
            return Err(StoreError::Held(run.to_owned()));
        }
        Ok(self.give_hold(contents, run))
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        let contents = lock(&self.0);
        Ok(contents.runs.keys().filter_map(|run| contents.info(run)).collect())
    }

    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        Ok(lock(&self.0).info(run))
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        let queued = &mut lock(&self.0).queued;
        if queued.get(run).is_none_or(|queued| queued.is_aside) {
            queued.insert(run.to_owned(), queue::Queued::new(queue));
        }
        Ok(())
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        let contents = &mut *lock(&self.0);
        let claimed = contents.claim(queues, limit, max_crashes).into_iter();
        let claim = |(run, queue, crashes, reason): (String, _, _, _)| {
            let hold = self.give_hold(contents, &run);
            Claim::new(run, queue, crashes, reason, hold)
        };
        Ok(claimed.map(claim).collect())
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        self.with_run(run, |run| {
            run.steps.iter().map(|(step, time)| StepInfo::new(step.number, *time)).collect()
        })
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        self.with_run(run, |run| {
            let end = run
                .steps
                .iter()
                .rposition(|(kept, _)| step.is_none_or(|step| kept.number == step))
                .map_or(0, |last| last + 1);
            let start =
                run.steps[..end].iter().rposition(|(step, _)| step.is_snapshot).unwrap_or(0);
            run.steps[start..end].iter().map(|(step, _)| step.clone()).collect()
        })
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        self.with_run(run, |run| {
            if let Some(index) =
                run.steps.iter().position(|(step, _)| step.number == snapshot.number)
            {
                run.steps[index].0 = snapshot;
                run.steps.drain(..index);
            }
        })
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        self.with_run(run, |run| {
            let open = run.requests.iter().filter(|asked| asked.is_open && asked.answer.is_none());
            open.map(|asked| asked.request.clone()).collect()
        })
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.0);
        let asked = contents
            .runs
            .get_mut(run)
            .and_then(|run| run.requests.iter_mut().find(|asked| asked.request.id() == request));
        let asked = asked.ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?;
        if asked.request.admit(&answer, asked.answer.as_ref(), asked.is_open)? {
            asked.answer = Some(answer);
            contents.queued.get_mut(run).into_iter().for_each(queue::Queued::wake);
        }
        Ok(())
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let records = &lock(&self.0).records;
        let found =
            records.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        let records = &mut lock(&self.0).records;
        if swaps.iter().any(|swap| records.get(&swap.key) != swap.expected.as_ref()) {
            return Ok(false);
        }
        for Swap { key, new, .. } in swaps {
            match new {
                Some(new) => records.insert(key, new),
                None => records.remove(&key),
            };
        }
        Ok(true)
    }
}

struct MemoryHold {
    store: Memory,
    run: String,
    number: u64,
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
        Commit { step, status, opened, closed, .. }: Commit,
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
            });
            run.status = status;
            run.steps.push((step, SystemTime::now()));
            run.requests.extend(opened.into_iter().map(|request| Asked {
                request,
                answer: None,
                is_open: true,
            }));
            for id in closed {
                run.requests
                    .iter_mut()
                    .rev()
                    .find(|asked| asked.request.id() == id)
                    .into_iter()
                    .for_each(|asked| asked.is_open = false);
            }
        }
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

    async fn delete(&self) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        contents.queued.remove(&self.run);
        contents.runs.remove(&self.run);
        Ok(())
    }

    async fn release(&self, how: Release) -> Result<(), StoreError> {
        let contents = &mut *lock(&self.store.0);
        self.check(contents)?;
        contents.holders.remove(&self.run);
        contents.release(&self.run, how);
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
        }
    }
}

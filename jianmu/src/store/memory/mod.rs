//! A store in this process's memory.

mod hold;
mod inbox;
#[cfg(feature = "swarm")]
mod mail;
mod queue;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::SystemTime;

use async_trait::async_trait;

use self::hold::MemoryHold;
use super::subscribers::Subscribers;
use super::{
    Claim, Delivered, Delivery, EventBatch, Hold, LOCAL_WORK_INTERVAL, RunInfo, RunStatus, Step,
    StepInfo, Store, StoreError, Subscription, Swap, Topic,
};
use crate::core::lock;
use crate::core::request::{Answer, AnswerError, Request};
use crate::run::archive::{check_not_cancelled, check_not_stuck};

/// A store that keeps runs in memory, for tests and examples. Everything is lost when the process ends. A
/// test can make its commits fail. Clones share the same runs.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    runs: BTreeMap<String, Run>,
    /// The number of the hold on each run that is held.
    holders: HashMap<String, u64>,
    records: BTreeMap<String, Vec<u8>>,
    queues: queue::Queues,
    subscribers: Subscribers,
    #[cfg(feature = "swarm")]
    mail: mail::Mailboxes,
    holds_given: u64,
    commits: u64,
    /// The number of the commit that is to fail, and whether that commit is stored all the same.
    failing: Option<(u64, bool)>,
}

#[derive(Debug)]
struct Run {
    status: RunStatus,
    steps: Vec<(Step, SystemTime)>,
    requests: Vec<StoredRequest>,
    inbox: inbox::Inbox,
    signals: Vec<String>,
    /// Each batch of events, with the number of the run's last step when the batch was stored.
    events: Vec<(u64, EventBatch)>,
}

#[derive(Debug)]
struct StoredRequest {
    request: Request,
    answer: Option<Answer>,
    is_open: bool,
}

impl Run {
    fn last_step(&self) -> u64 {
        self.steps.last().map_or(0, |(step, _)| step.number)
    }
}

impl Contents {
    fn info(&self, id: &str) -> Option<RunInfo> {
        let run = self.runs.get(id)?;
        let queued = self.queues.get(id);
        let set_aside = queued.filter(|queued| queued.is_aside).and_then(|it| it.reason.clone());
        Some(RunInfo {
            queue: queued.map(|queued| queued.queue.clone()),
            signals: run.signals.clone(),
            unread: run.inbox.len(),
            last_event: run.events.last().map_or(0, |(_, events)| events.last),
            ..RunInfo::new(id.to_owned(), run.status, run.last_step(), set_aside)
        })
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

    /// Makes commit number `number` be stored and yet report an error, as when a database's reply is lost.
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
        let contents = &mut *lock(&self.0);
        contents.queues.enqueue(run, queue);
        contents.subscribers.announce_work();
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
                let older = run.events.partition_point(|(step, _)| *step < snapshot.number);
                run.events.drain(..older.min(run.events.len().saturating_sub(1)));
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
        check_not_cancelled(self, run, request).await?;
        {
            let contents = &mut *lock(&self.0);
            let asked = contents.runs.get_mut(run).and_then(|run| {
                run.requests.iter_mut().find(|asked| asked.request.id() == request)
            });
            let asked = asked.ok_or_else(|| AnswerError::NotOpen(request.to_owned()))?;
            if asked.request.admit(&answer, asked.answer.as_ref(), asked.is_open)? {
                asked.answer = Some(answer);
                contents.wake(run, true);
            }
        }
        check_not_stuck(self, run).await
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        let contents = &mut *lock(&self.0);
        let Some(found) = contents.runs.get_mut(run) else { return Ok(Delivered::NoSuchRun) };
        let delivered = found.inbox.deliver(delivery, found.status);
        if delivered == Delivered::Added {
            contents.wake(run, true);
        }
        Ok(delivered)
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        self.with_run(run, |run| run.inbox.read(after))
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        self.with_run(run, |run| {
            let first = run.events.partition_point(|(_, events)| events.last <= after);
            run.events[first..].iter().take(limit).map(|(_, events)| events.clone()).collect()
        })
    }

    async fn wake(&self, run: &str, tells_owner: bool) -> Result<(), StoreError> {
        lock(&self.0).wake(run, tells_owner);
        Ok(())
    }

    fn subscribe(&self, run: &str, topic: Topic, waker: Waker) -> Option<Subscription> {
        Some(lock(&self.0).subscribers.subscribe(run, topic, waker))
    }

    async fn count_active(&self, queues: &[String], limit: u64) -> Result<u64, StoreError> {
        Ok(lock(&self.0).queues.count_active(queues, limit.try_into().unwrap_or(usize::MAX)))
    }

    async fn wait_for_work(&self, seen: u64) -> u64 {
        let subscribers = lock(&self.0).subscribers.clone();
        subscribers.wait_for_work(seen, LOCAL_WORK_INTERVAL).await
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

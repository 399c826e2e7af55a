//! Queues of runs in this process's memory.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::Contents;
use crate::store::{Release, Topic};

#[derive(Debug, Default)]
pub(super) struct Queues {
    by_run: HashMap<String, Queued>,
    by_due: BTreeSet<(Instant, String)>,
}

/// A run's place in a queue.
#[derive(Debug)]
pub(super) struct Queued {
    pub queue: String,
    due: Option<Instant>,
    /// The run's step when it was last claimed. A clean release clears it, so finding it set means that an
    /// owner crashed.
    claimed_at: Option<u64>,
    crashes: u32,
    pub reason: Option<String>,
    pub is_aside: bool,
    /// Whether the run has been woken since it was claimed.
    has_news: bool,
}

impl Queued {
    fn new(queue: String, due: Option<Instant>) -> Self {
        Self {
            queue,
            due,
            claimed_at: None,
            crashes: 0,
            reason: None,
            is_aside: false,
            has_news: false,
        }
    }
}

impl Queues {
    pub fn get(&self, run: &str) -> Option<&Queued> {
        self.by_run.get(run)
    }

    pub fn remove(&mut self, run: &str) -> Option<Queued> {
        let (run, queued) = self.by_run.remove_entry(run)?;
        if let Some(due) = queued.due {
            self.by_due.remove(&(due, run));
        }
        Some(queued)
    }

    fn insert(&mut self, run: &str, queued: Queued) {
        self.by_due.extend(queued.due.map(|due| (due, run.to_owned())));
        self.by_run.insert(run.to_owned(), queued);
    }

    pub fn enqueue(&mut self, run: &str, queue: &str) {
        let kept = self.remove(run).filter(|queued| !queued.is_aside);
        self.insert(
            run,
            kept.unwrap_or_else(|| Queued::new(queue.to_owned(), Some(Instant::now()))),
        );
    }

    pub fn count_active(&self, queues: &[String], limit: usize) -> u64 {
        let active = self.by_due.iter().filter(|(_, run)| queues.contains(&self.by_run[run].queue));
        active.take(limit).count() as u64
    }

    pub fn release(&mut self, run: &str, how: Release) {
        let Some(mut queued) = self.remove(run) else { return };
        let after = |pause: Duration| Instant::now().checked_add(pause);
        match how {
            Release::Wait(_) | Release::Crashed { .. } if queued.is_aside => {}
            Release::Wait(_) if queued.has_news => {
                queued = Queued::new(queued.queue, after(Duration::ZERO))
            }
            Release::Wait(pause) => queued = Queued::new(queued.queue, pause.and_then(after)),
            Release::Crashed { reason, after: pause } => {
                queued = Queued { due: after(pause), reason: Some(reason), ..queued };
            }
            Release::SetAside(reason) => {
                queued = Queued { due: None, reason: Some(reason), is_aside: true, ..queued };
            }
            Release::Done => return,
        }
        self.insert(run, queued);
    }
}

impl Contents {
    pub(super) fn wake(&mut self, run: &str, tells_owner: bool) {
        if self.queues.get(run).is_some_and(|queued| !queued.is_aside)
            && let Some(queued) = self.queues.remove(run)
        {
            self.queues.insert(run, Queued { due: Some(Instant::now()), has_news: true, ..queued });
        }
        if !self.holders.contains_key(run) {
            self.subscribers.announce_work();
        } else if tells_owner {
            self.subscribers.notify(run, Topic::Inbox);
        }
    }

    /// Marks runs as claimed, and gives each with its queue, crashes and reason.
    pub(super) fn claim(
        &mut self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Vec<(String, String, u32, Option<String>)> {
        let now = Instant::now();
        let Queues { by_run, by_due } = &mut self.queues;
        let due = by_due.iter().take_while(|(due, _)| *due <= now).map(|(_, run)| run);
        let claims = due.filter(|run| !self.holders.contains_key(*run)).filter_map(|run| {
            let queued = by_run.get_mut(run).filter(|queued| queues.contains(&queued.queue))?;
            let step = self.runs.get(run).map_or(0, |run| run.last_step());
            let crashes =
                queued.claimed_at.map_or(0, |at| if step > at { 1 } else { queued.crashes + 1 });
            (crashes <= max_crashes).then(|| {
                queued.claimed_at = Some(step);
                queued.crashes = crashes;
                queued.has_news = false;
                (run.clone(), queued.queue.clone(), crashes, queued.reason.clone())
            })
        });
        claims.take(limit).collect()
    }
}

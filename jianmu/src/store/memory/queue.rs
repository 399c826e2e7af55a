//! Queues of runs in this process's memory.

use std::time::Duration;

use tokio::time::Instant;

use super::Contents;
use crate::store::Release;

#[derive(Debug)]
pub(super) struct Queued {
    pub queue: String,
    pub due: Option<Instant>,
    /// The run's step when it was claimed, until a clean release.
    claimed_at: Option<u64>,
    crashes: u32,
    pub reason: Option<String>,
    pub is_aside: bool,
    /// Whether a request has been answered since it was claimed.
    is_answered: bool,
}

impl Queued {
    pub fn new(queue: &str) -> Self {
        Self {
            queue: queue.to_owned(),
            due: Some(Instant::now()),
            claimed_at: None,
            crashes: 0,
            reason: None,
            is_aside: false,
            is_answered: false,
        }
    }

    pub fn wake(&mut self) {
        if !self.is_aside {
            (self.due, self.is_answered) = (Some(Instant::now()), true);
        }
    }
}

impl Contents {
    /// Marks runs as claimed, and gives each with its queue, crashes and reason.
    pub(super) fn claim(
        &mut self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Vec<(String, String, u32, Option<String>)> {
        let now = Instant::now();
        let is_free = |(run, queued): &(&String, &mut Queued)| {
            queued.due.is_some_and(|due| due <= now)
                && queues.contains(&queued.queue)
                && !self.holders.contains_key(*run)
        };
        let mut due = Vec::from_iter(self.queued.iter_mut().filter(is_free));
        due.sort_by_key(|(_, queued)| queued.due);
        let claims = due.into_iter().filter_map(|(run, queued)| {
            let step = self
                .runs
                .get(run)
                .and_then(|run| run.steps.last())
                .map_or(0, |(step, _)| step.number);
            let crashes =
                queued.claimed_at.map_or(0, |at| if step > at { 1 } else { queued.crashes + 1 });
            (crashes <= max_crashes).then(|| {
                (queued.claimed_at, queued.crashes, queued.is_answered) =
                    (Some(step), crashes, false);
                (run.clone(), queued.queue.clone(), crashes, queued.reason.clone())
            })
        });
        claims.take(limit).collect()
    }

    pub(super) fn release(&mut self, run: &str, how: Release) {
        let Some(queued) = self.queued.get_mut(run) else { return };
        let after = |pause: Duration| Instant::now().checked_add(pause);
        match how {
            Release::Wait(_) | Release::Crashed { .. } if queued.is_aside => {}
            Release::Wait(pause) => {
                let due =
                    if queued.is_answered { Some(Instant::now()) } else { pause.and_then(after) };
                *queued = Queued { due, ..Queued::new(&queued.queue) };
            }
            Release::Crashed { reason, after: pause } => {
                (queued.due, queued.reason) = (after(pause), Some(reason))
            }
            Release::SetAside(reason) => {
                (queued.due, queued.reason, queued.is_aside) = (None, Some(reason), true)
            }
            Release::Done => _ = self.queued.remove(run),
        }
    }
}

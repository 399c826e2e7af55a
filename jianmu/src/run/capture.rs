//! Working out a commit: what has changed in a run since its last one.

use std::pin::Pin;
use std::sync::Arc;

use tokio::time::Instant;

use super::attachment::Attachment;
use super::delivery::EventBatch;
use super::header::{Header, Phase, RUN};
use super::store::{Commit, Hold, RunStatus};
use crate::core::encoding::codec::encode;
use crate::core::encoding::document::Step;
use crate::core::store_error::StoreError;
use crate::journal::Chore;
use crate::journal::shared::Shared;
use crate::tick::RunState;
use crate::tick::node::Node;
use crate::tick::progress::{NODE, Progress, Saved};
use crate::tick::root::RootTree;

/// A snapshot is taken once the steps since the last are this many times its size, and not tiny. So
/// snapshots take a bounded share of the space, and loading a bounded multiple of the least time.
const SNAPSHOT_RATIO: usize = 4;
const SNAPSHOT_FLOOR: usize = 64 * 1024;

/// What a run is about to do. Unless it works on, its whole state is compared with what is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Working,
    /// It has ended, is paused, or waits only for a signal or a timer.
    Resting,
    /// It waits only for an answer.
    Suspended,
}

/// What brings the store up to now.
pub(super) struct Capture {
    /// `None` if the run itself is up to date.
    pub commit: Option<Commit>,
    pub chores: Vec<Chore>,
    /// The flush of the journal that it covers.
    pub flush: u64,
}

impl<S: 'static> Attachment<S> {
    pub(super) fn take_events(
        &mut self,
        shared: &Shared,
    ) -> Result<Option<EventBatch>, StoreError> {
        let events = EventBatch::of(&shared.events.take_unstored())?;
        if events.is_some() {
            self.last_events = Some(Instant::now());
        }
        Ok(events)
    }

    pub(super) fn capture(
        &mut self,
        state: &S,
        tree: &mut RootTree<S>,
        pace: Pace,
    ) -> Result<Capture, StoreError> {
        // A run may rest with no progress to store, and a deploy must still know that it has started.
        if tree.is_running()
            && !matches!(std::mem::replace(&mut self.phase, Phase::Running), Phase::Running)
        {
            self.status = None;
        }
        let journal = tree.run.shared().journal.take_changes()?;
        let Saved { mut parts, ticking, .. } = match tree.is_running() {
            true => Progress::save(&mut tree.run, |progress| {
                Pin::new(&mut tree.root).persist(progress)
            })?,
            false => Saved::default(),
        };
        tree.run.shared().check_persisted()?;
        let Self { document, changes, .. } = self;
        let gone: Vec<_> = document
            .names(NODE)
            .filter(|name| !parts.contains_key(*name))
            .map(String::from)
            .collect();
        let ticking: Vec<_> = ticking
            .iter()
            .filter(|name| document.get(name).is_some())
            .filter_map(|name| parts.remove_entry(name))
            .collect();
        let edits = gone
            .into_iter()
            .map(|name| (name, None))
            .chain(parts.into_iter().map(|(name, part)| (name, Some(part))));
        for (name, part) in edits.chain(journal.parts) {
            document.set(&name, part, changes);
        }

        let shared = &tree.run.shared().clone();
        let taken = shared.with_inbox(|inbox| inbox.take_taken());
        let status = self.phase.status(pace == Pace::Suspended, self.inbox);
        if std::mem::take(&mut self.state_changed)
            || !self.changes.is_empty()
            || self.status != Some(status)
            || (pace != Pace::Working && self.stored_state.is_provisional())
        {
            self.capture_state(state, &mut tree.run, pace)?;
        }
        let Self { document, changes, stored_state, .. } = self;
        let has_news = !taken.is_empty() || self.unstored_signals.is_some();
        if changes.is_empty() && self.status == Some(status) && !has_news {
            return Ok(Capture { commit: None, chores: journal.chores, flush: journal.flush });
        }
        let header = encode(&Header {
            phase: self.phase.clone(),
            counters: journal.counters,
            inbox: self.inbox,
            finished_at: self.finished_at,
            last_event: shared.events.last_number(),
        })
        .map_err(StoreError::unencodable)?;
        for (name, part) in ticking.into_iter().chain([(RUN.to_owned(), header)]) {
            document.set(&name, Some(part), changes);
        }

        super::marks::store(&mut tree.run, document, changes);

        self.step += 1;
        let changes = std::mem::take(changes);
        let is_snapshot = self.step == 1
            || self.bytes_since_snapshot
                > SNAPSHOT_FLOOR.max(SNAPSHOT_RATIO * (document.size() + stored_state.size()));
        let data =
            if is_snapshot { document.snapshot(Some(stored_state)) } else { changes.into_bytes() };
        self.bytes_since_snapshot =
            if is_snapshot { 0 } else { self.bytes_since_snapshot + data.len() };
        self.status = Some(status);
        let (step, sync) =
            (Step::new(self.step, is_snapshot, data), journal.sync || status != RunStatus::Running);
        let commit = Commit {
            step,
            status,
            opened: journal.opened,
            closed: journal.closed,
            taken,
            signals: self.unstored_signals.take(),
            events: self.take_events(shared)?,
            sync,
        };
        Ok(Capture { commit: Some(commit), chores: journal.chores, flush: journal.flush })
    }

    fn capture_state(
        &mut self,
        state: &S,
        run: &mut RunState,
        pace: Pace,
    ) -> Result<(), StoreError> {
        let touches = run.watch.as_ref().map(|watch| &watch.touches).zip(run.tree());
        let known =
            touches.filter(|(touches, tree)| pace == Pace::Working && touches.are_known(tree));
        let is_touched = known.map(|(touches, tree)| move |key: &str| touches.include(key, tree));
        let is_touched = is_touched.as_ref().map(|it| it as _);
        (self.update_state)(&mut self.stored_state, state, is_touched, &mut self.changes)
            .map_err(|error| StoreError::Value(format!("the state cannot be stored: {error}")))?;
        run.watch().touches.clear();
        Ok(())
    }
}

impl Capture {
    /// Gives the flush of the journal that is then stored.
    pub async fn store(self, hold: Arc<dyn Hold>) -> Result<u64, StoreError> {
        for chore in self.chores {
            chore.await?;
        }
        if let Some(commit) = self.commit {
            hold.commit(commit).await?;
        }
        Ok(self.flush)
    }
}

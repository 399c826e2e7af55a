//! `Runner::attach`: taking a run from a store, or making it there.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachment::Attachment;
use super::capture::Pace;
use super::header::Header;
use super::inbox_watch::InboxWatch;
use super::resume::{Draft, Resumed};
use super::runner::Runner;
use super::store::{Hold, RunStatus, Store};
use crate::core::encoding::document::{Document, STATE};
use crate::core::encoding::state::StoredState;
use crate::core::simulation::wall_time;
use crate::core::state::State;
use crate::core::store_error::StoreError;

/// Above any id that people use, and short enough for every database's keys.
const MAX_ID_BYTES: usize = 1024;

pub(crate) fn check_id(id: &str) -> Result<(), StoreError> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(()),
        length => Err(StoreError::Value(format!(
            "a run's id has 1 to {MAX_ID_BYTES} bytes, and this has {length}"
        ))),
    }
}

impl<S: State + Serialize + DeserializeOwned> Runner<S> {
    /// Loads the run `id` from `store`, or makes it there, and keeps it there from now on.
    ///
    /// A loaded run's state replaces the one given to [`new`](Self::new), except for keys that are
    /// marked `#[serde(skip)]` or were added since. A run that has finished stays finished:
    /// [`run`](Self::run) returns its outcome until [`restart`](Self::restart).
    ///
    /// # Errors
    ///
    /// If another owner holds the run, if it cannot be [carried over](crate::deploy) to this tree, if loading its state would lose
    /// data, if the state or a subtree's key cannot be stored, or if the store fails. What is stored is then
    /// unchanged.
    pub async fn attach(self, store: impl Store, id: impl AsRef<str>) -> Result<Self, StoreError> {
        let (store, id) = (Arc::new(store), id.as_ref().to_owned());
        self.check_attachable(&id)?;
        let hold = store.hold(&id).await?;
        self.attach_held(store, id, hold.into()).await
    }

    pub(crate) async fn attach_held(
        mut self,
        store: Arc<dyn Store>,
        id: String,
        hold: Arc<dyn Hold>,
    ) -> Result<Self, StoreError> {
        self.check_attachable(&id)?;
        let shared = self.tree.run.shared().clone();
        let signals = Vec::from_iter(self.signals().into_iter().map(String::from));
        let stores_events = self.options.as_ref().is_some_and(|it| it.stores_events == Some(true));

        let inbox_watch = InboxWatch::new(&*store, &id, shared.waker.clone());
        let steps = store.load(&id, None).await?;
        let is_new = steps.is_empty();
        let info = if is_new { None } else { store.run(&id).await? };
        let document = Document::replay(&id, &steps)?;
        let mut attachment =
            Attachment::new(hold.clone(), document, inbox_watch, StoredState::update::<S>);
        attachment.step = steps.last().map_or(0, |step| step.number);
        attachment.loaded_step = attachment.step;
        attachment.bytes_since_snapshot = steps.iter().skip(1).map(|step| step.data.len()).sum();
        let known_signals = info.as_ref().map_or(&[][..], |info| &info.signals);
        attachment.unstored_signals = (known_signals != signals).then_some(signals);

        shared.events.attach(&id, info.map_or(0, |info| info.last_event), stores_events);
        if stores_events {
            self.tree.run.has_listeners.set(true);
        }
        shared.journal.attach(id.clone());
        shared.home.get_or_init(|| Arc::new((store, id)));
        shared.unstored_keys.get_or_init(|| S::__UNSTORED);
        let news = attachment.inbox_watch.look(hold.clone(), &shared, true).await?;
        let draft = Draft { document: &mut attachment.document, changes: &mut attachment.changes };
        let other_keys = if is_new {
            self.begin_document(draft)?;
            Vec::new()
        } else {
            let Resumed { header, other_keys, has_moved, .. } =
                self.resume(draft, !news.answers.is_empty())?;
            let Header { phase, inbox, finished_at, .. } = header;
            attachment.status = Some(phase.status(shared.journal.has_open_requests(), inbox));
            (attachment.phase, attachment.inbox) = (phase, inbox);
            (attachment.finished_at, attachment.state_changed) = (finished_at, has_moved);
            other_keys
        };
        attachment.stored_state = StoredState::new(attachment.document.take(STATE), other_keys);
        news.hand_over(&shared);
        let watch = self.tree.run.watch();
        watch.touches.note_unnamed();
        watch.restore(super::marks::load(&attachment.document, watch.marks.len(), wall_time()));

        // From now on, the store takes the signals of this tree.
        if is_new || attachment.state_changed || attachment.unstored_signals.is_some() {
            let is_suspended = attachment.status == Some(RunStatus::Suspended);
            let pace = if is_suspended { Pace::Suspended } else { Pace::Resting };
            let capture = attachment.capture(&self.state, &mut self.tree, pace)?;
            shared.journal.stored(capture.store(hold).await?, &shared.waker);
        }
        let is_paused = attachment.inbox.is_paused;
        self.attachment = Some(Box::new(attachment));
        if is_paused {
            self.set_stored_pause(true);
        }
        Ok(self)
    }

    /// Commits what has changed, with no tick. No other commit may be under way.
    pub(crate) fn commit_now(&mut self) -> impl Future<Output = Result<(), StoreError>> + use<S> {
        let captured = self.attachment.as_mut().map(|attachment| {
            Ok::<_, StoreError>((
                attachment.hold.clone()?,
                attachment.capture(&self.state, &mut self.tree, Pace::Resting)?,
            ))
        });
        async move {
            if let Some((hold, mut capture)) = captured.transpose()? {
                if let Some(commit) = &mut capture.commit {
                    commit.sync = true;
                }
                capture.store(hold).await?;
            }
            Ok(())
        }
    }

    fn check_attachable(&self, id: &str) -> Result<(), StoreError> {
        check_id(id)?;
        if self.attachment.is_some() || self.tree.is_running() {
            let why = "this runner is already attached, or in the middle of a run";
            return Err(StoreError::Value(why.into()));
        }
        let shared = self.tree.run.shared.get();
        if shared.is_some_and(|shared| shared.with_inbox(|inbox| inbox.has_unstored())) {
            let why =
                "this runner has signals that no store holds; attach it before you send to it";
            return Err(StoreError::Value(why.into()));
        }
        self.check_storable()
    }

    pub(super) fn check_storable(&self) -> Result<(), StoreError> {
        let tree = self.description();
        let lack = tree.unsaved().or_else(|| super::skipped::find::<S>(tree));
        lack.map_or(Ok(()), |lack| Err(StoreError::Value(lack)))
    }
}

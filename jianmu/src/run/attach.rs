//! `Runner::attach`: taking a run from a store, or making it there.

use std::pin::Pin;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachment::{Attachment, PARKED};
use super::header::{Fingerprint, Header, Phase, RUN, TREE};
use super::lookout::Lookout;
use super::runner::Runner;
use super::state::{self, Loaded};
use super::store::{Hold, RunStatus, Store};
use crate::core::encoding::codec::{encode, encode_readable};
use crate::core::encoding::document::{Document, STATE};
use crate::core::state::State;
use crate::core::status::Status;
use crate::core::store_error::StoreError;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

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
    /// If another owner holds the run, if it was stored by a different tree, if loading its state would lose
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
        let fingerprint = Fingerprint::of(self.description());
        let signals = Vec::from_iter(self.signals().into_iter().map(String::from));
        let stores_events = self.options.as_ref().is_some_and(|it| it.stores_events == Some(true));

        let lookout = Lookout::new(&*store, &id, shared.waker.clone());
        let steps = store.load(&id, None).await?;
        let is_new = steps.is_empty();
        let info = if is_new { None } else { store.run(&id).await? };
        let document = Document::replay(&id, &steps)?;
        let mut attachment = Attachment::new(hold.clone(), document, lookout, encode_readable::<S>);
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
        let news = attachment.lookout.look(hold.clone(), &shared, true).await?;
        let must_write =
            is_new || self.resume(&mut attachment, &fingerprint, !news.answers.is_empty())?;
        news.hand_over(&shared);

        if must_write {
            let fingerprint = encode(&fingerprint).map_err(StoreError::unencodable)?;
            attachment.document.set(TREE, Some(fingerprint), &mut attachment.changes);
        }
        // From now on, the store takes the signals of this tree.
        if must_write || attachment.unstored_signals.is_some() {
            let is_suspended = attachment.status == Some(RunStatus::Suspended);
            let capture =
                attachment.capture(&self.state, &mut self.tree, is_suspended && !must_write)?;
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
                attachment.capture(&self.state, &mut self.tree, false)?,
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
        self.description()
            .unsaved(S::__UNSTORED)
            .map_or(Ok(()), |lack| Err(StoreError::Value(lack)))
    }

    /// Takes up a stored run. Says whether it has been restarted for a changed tree.
    fn resume(
        &mut self,
        attachment: &mut Attachment<S>,
        fingerprint: &Fingerprint,
        has_answers: bool,
    ) -> Result<bool, StoreError> {
        let document = &attachment.document;
        let change = document.read::<Fingerprint>(TREE)?.first_difference(fingerprint);
        if let Some((path, difference)) = change
            .clone()
            .filter(|_| !self.options.as_ref().is_some_and(|options| options.restart_if_changed))
        {
            return Err(StoreError::TreeChanged { path, difference });
        }
        let Header { phase, counters, inbox, finished_at } = document.read(RUN)?;
        attachment.inbox = inbox;
        attachment.finished_at = finished_at;
        let forgotten = self.options.as_ref().map(|it| it.forgotten_fields).unwrap_or_default();
        let Loaded { mut state, encoded, other_keys } =
            state::load(document.get(STATE).unwrap_or_default(), &self.state, forgotten)?;
        attachment.other_keys = other_keys;
        state.__swap_unstored(&mut self.state);
        self.state = state;

        let shared = self.tree.run.shared().clone();
        shared.journal.restore(document, counters)?;
        attachment.status = Some(phase.status(shared.journal.has_open_requests(), inbox));
        attachment.phase = match phase {
            Phase::Running if change.is_some() => {
                shared.journal.clear();
                Phase::Fresh
            }
            Phase::Running => {
                self.tree.run.status = Some(Status::Running);
                let wall = self.tree.run.time.wall();
                let parked =
                    shared.journal.note(PARKED).and_then(|since| wall.duration_since(since).ok());
                shared.journal.remove_note(PARKED);
                let parked = *shared.parked_for.get_or_init(|| parked.unwrap_or_default());
                Progress::restore(document, &mut self.tree.run, |progress| {
                    progress.parked = parked;
                    progress.has_answers = has_answers;
                    Pin::new(&mut self.tree.root).persist(progress)
                })?;
                phase
            }
            _ => phase,
        };

        // The same bytes, but with their fields marked, so that the next step is a small one.
        if let Some(part) =
            encoded.filter(|part| Some(&part.bytes[..]) == attachment.document.get(STATE))
        {
            attachment.document.set(STATE, Some(part), &mut attachment.changes);
        }
        Ok(change.is_some())
    }
}

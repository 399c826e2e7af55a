//! `Runner::attach`: taking a run from a store, or making it there.

use std::pin::Pin;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachment::{Attachment, Capture, PARKED};
use super::header::{Fingerprint, Header, Phase, RUN, TREE};
use super::runner::Runner;
use super::state::{self, Loaded};
use super::store::{Hold, Store};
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
        let steps = store.load(&id, None).await?;
        let answers = hold.answers().await?;

        let mut attachment =
            Attachment::new(hold, Document::replay(&id, &steps)?, encode_readable::<S>);
        attachment.step = steps.last().map_or(0, |step| step.number);
        attachment.bytes_since_snapshot = steps.iter().skip(1).map(|step| step.data.len()).sum();
        let shared = self.tree.run.shared().clone();
        shared.journal.attach(id.clone());
        shared.home.get_or_init(|| Arc::new((store, id)));
        shared.unstored_keys.get_or_init(|| S::__UNSTORED);
        let fingerprint = Fingerprint::of(self.description());
        let must_write =
            steps.is_empty() || self.resume(&mut attachment, &fingerprint, !answers.is_empty())?;
        shared.journal.take_answers(answers);

        if must_write {
            attachment.document.set(
                TREE,
                Some(encode(&fingerprint).map_err(StoreError::unencodable)?),
                &mut attachment.changes,
            );
            if let Capture { commit: Some(commit), flush, .. } =
                attachment.capture(&self.state, &mut self.tree, false)?
            {
                attachment.hold.clone()?.commit(commit).await?;
                shared.journal.stored(flush, &shared.waker);
            }
        }
        self.attachment = Some(Box::new(attachment));
        Ok(self)
    }

    fn check_attachable(&self, id: &str) -> Result<(), StoreError> {
        check_id(id)?;
        if self.attachment.is_some() || self.tree.is_running() {
            let why = "this runner is already attached, or in the middle of a run";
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
        let Header { phase, counters } = document.read(RUN)?;
        let forgotten = self.options.as_ref().map(|it| it.forgotten_fields).unwrap_or_default();
        let Loaded { mut state, encoded, other_keys } =
            state::load(document.get(STATE).unwrap_or_default(), &self.state, forgotten)?;
        attachment.other_keys = other_keys;
        state.__swap_unstored(&mut self.state);
        self.state = state;

        let shared = self.tree.run.shared().clone();
        shared.journal.restore(document, counters)?;
        attachment.status = Some(phase.status(shared.journal.has_open_requests()));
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
                Progress::restore(document, &mut self.tree.run, |progress| {
                    progress.parked = parked.unwrap_or_default();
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

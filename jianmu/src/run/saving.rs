//! Saving a runner to bytes and loading it again, with no store and no async runtime.

use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::header::{Header, InboxProgress, Phase, RUN};
use super::resume::Draft;
use super::runner::Runner;
use crate::core::encoding::codec::{encode, encode_readable};
use crate::core::encoding::document::{Changes, Document, STATE, Step};
use crate::core::state::State;
use crate::core::store_error::StoreError;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

/// What errors call a saved run.
const NAME: &str = "the saved run";

impl<S: State + Serialize + DeserializeOwned> Runner<S> {
    /// The state and the progress of the run, as bytes for [`load`](Self::load). It needs no store and no async runtime.
    ///
    /// Timers are saved by the runner's clock, so a game saves and restores its [`ManualClock`](crate::ManualClock) too.
    ///
    /// ```
    /// use jianmu::prelude::*;
    ///
    /// #[derive(State, Default, serde::Serialize, serde::Deserialize)]
    /// struct Guard { steps: u32 }
    ///
    /// let guard = || Runner::new(tree! { <Guard> repeat(3) { steps = steps + 1 } }, Guard::default());
    /// let mut runner = guard();
    /// runner.tick();
    /// let saved = runner.save()?;
    ///
    /// let mut runner = guard().load(&saved)?;
    /// assert_eq!((runner.tick(), runner.tick()), (Status::Running, Status::Success));
    /// assert_eq!(runner.state().steps, 3);
    /// # Ok::<(), jianmu::store::StoreError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the runner is attached to a store, if it has a signal that it has not taken, or if its state or a key of its
    /// tree cannot be stored.
    pub fn save(&mut self) -> Result<Vec<u8>, StoreError> {
        self.check_savable()?;
        let (mut document, mut changes) = (Document::default(), Changes::default());
        self.begin_document(Draft { document: &mut document, changes: &mut changes })?;
        let (mut parts, counters) = self.tree.run.shared().journal.save()?;
        let mut phase = Phase::Fresh;
        if self.tree.is_running() {
            let root = &mut self.tree.root;
            let saved =
                Progress::save(&mut self.tree.run, |progress| Pin::new(root).persist(progress))?;
            parts.extend(saved.parts);
            phase = Phase::Running;
        }
        let state = encode_readable(&self.state, Default::default())
            .map_err(|error| StoreError::Value(format!("the state cannot be stored: {error}")))?;
        let header = Header {
            phase,
            counters,
            inbox: InboxProgress::default(),
            finished_at: None,
            last_event: 0,
        };
        let header = encode(&header).map_err(StoreError::unencodable)?;
        for (name, part) in
            parts.into_iter().chain([(STATE.to_owned(), state), (RUN.to_owned(), header)])
        {
            document.set(&name, Some(part), &mut changes);
        }
        Ok(document.snapshot(None))
    }

    /// Takes up the run that [`save`](Self::save) has given, as [`attach`](Self::attach) takes up a stored one: through
    /// its migrations, and into a tree that has changed. An async node that was running starts again.
    ///
    /// # Errors
    ///
    /// If the runner is attached or running, if `saved` is no saved run, or if that cannot be
    /// [carried over](crate::deploy) to this tree.
    pub fn load(mut self, saved: &[u8]) -> Result<Self, StoreError> {
        self.check_savable()?;
        if self.tree.is_running() {
            return Err(StoreError::Value("this runner is in the middle of a run".into()));
        }
        let mut document = Document::replay(NAME, &[Step::new(1, true, saved.to_vec())])?;
        self.resume(Draft { document: &mut document, changes: &mut Changes::default() }, false)?;
        Ok(self)
    }

    fn check_savable(&self) -> Result<(), StoreError> {
        let shared = self.tree.run.shared();
        if self.attachment.is_some() {
            return Err(StoreError::Value("this runner is attached, so its store keeps it".into()));
        }
        if shared.with_inbox(|inbox| inbox.has_unstored()) {
            return Err(StoreError::Value("this runner has a signal that it has not taken".into()));
        }
        shared.unstored_keys.get_or_init(|| S::__UNSTORED);
        self.check_storable()
    }
}

//! Taking up a stored run in memory, through its migrations and any change of its tree. Nothing here commits.

use std::collections::BTreeSet;
use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachment::PARKED;
use super::carrying::{Carried, Carrying, NotCarried};
use super::header::{Header, MIGRATIONS, Phase, RUN, TREE};
use super::runner::Runner;
use super::state::{self, Loaded};
use crate::carry::migration::{Migration, Reshaping};
use crate::carry::plan::Advice;
use crate::carry::position::Position;
use crate::carry::report::{Report, Verdict};
use crate::carry::shape::{Shape, split_key};
use crate::core::encoding::codec::encode;
use crate::core::encoding::document::{Changes, Document, STATE};
use crate::core::state::State;
use crate::core::status::Status;
use crate::core::store_error::StoreError;
use crate::tick::node::Node;
use crate::tick::progress::{NODE, Progress};

/// A run's document, and the edits to it that wait for the next commit.
pub(super) struct Draft<'a> {
    pub document: &'a mut Document,
    pub changes: &'a mut Changes,
}

impl Draft<'_> {
    fn set(&mut self, name: &str, bytes: Vec<u8>) {
        self.document.set(name, Some(bytes.into()), self.changes);
    }
}

pub(super) struct Resumed {
    pub header: Header,
    /// The stored keys that the state's type lacks.
    pub other_keys: Vec<u8>,
    /// Whether it has been migrated or carried over, which must be stored before it goes on.
    pub has_moved: bool,
    pub verdict: Verdict,
}

impl<S: State> Runner<S> {
    /// The nodes of its tree and their wiring, to commit as a file. See [`deploy`](crate::deploy).
    pub fn shape(&self) -> Shape {
        Shape::of(self.description())
    }

    /// Applies `migration` to the stored runs that it [attaches](Self::attach) to, after those given earlier.
    #[must_use]
    pub fn migrate(mut self, migration: Migration<S>) -> Self {
        self.migrations.get_or_insert_default().push(migration);
        self
    }

    fn migrations(&self) -> &[Migration<S>] {
        self.migrations.as_deref().map_or(&[], Vec::as_slice)
    }

    fn advice(&self) -> Advice {
        let may_restart = self.options.as_ref().is_some_and(|options| options.restart_if_changed);
        let mut advice = Advice { may_restart, ..Advice::default() };
        self.migrations().iter().for_each(|migration| migration.add_to(&mut advice));
        advice
    }

    /// What would become of a run of `old`, at each position.
    pub(crate) fn check_against(&self, old: &Shape) -> Report {
        if let Err(error) = self.check_migrations() {
            return Report::refusing_all(Verdict::refused(error.to_string()));
        }
        let mut old = old.clone();
        for (from, to) in self.migrations().iter().flat_map(Migration::renamed_keys) {
            // The old release may have had this migration already, and given the old name to another key.
            let mut keys = old.branch(0).flat_map(|id| old.full_keys(id));
            let is_renamed =
                keys.any(|(key, _)| key.subtree.is_none() && split_key(&key.name).0 == to);
            drop(keys);
            if !is_renamed {
                old.rename_key(from, to);
            }
        }
        Report::of_shapes(&old, &self.shape(), &self.advice(), |key| self.state.__presence(key))
    }

    /// Gives a new run its tree, and the names of the migrations that it does not need.
    pub(super) fn begin_document(&self, mut draft: Draft<'_>) -> Result<(), StoreError> {
        draft.set(TREE, self.shape().to_stored().into_bytes());
        self.note_migrations(Vec::new(), &mut draft)
    }

    fn check_migrations(&self) -> Result<(), StoreError> {
        let mut names = BTreeSet::new();
        match self.migrations().iter().find(|migration| !names.insert(&migration.name)) {
            Some(Migration { name, .. }) => Err(StoreError::Value(format!(
                "two migrations are called `{name}`; give each a name of its own"
            ))),
            None => Ok(()),
        }
    }

    /// Stores the names of its migrations, beside those that the run has `applied` before.
    fn note_migrations(
        &self,
        mut applied: Vec<String>,
        draft: &mut Draft<'_>,
    ) -> Result<(), StoreError> {
        let known = applied.len();
        self.check_migrations()?;
        for Migration { name, .. } in self.migrations() {
            if !applied.iter().any(|applied| applied == name) {
                applied.push(name.to_string());
            }
        }
        if applied.len() > known {
            draft.set(MIGRATIONS, encode(&applied).map_err(StoreError::unencodable)?.bytes);
        }
        Ok(())
    }
}

impl<S: State + Serialize + DeserializeOwned> Runner<S> {
    /// `has_answers` says that the store has answers which no owner has acted on.
    pub(super) fn resume(
        &mut self,
        mut draft: Draft<'_>,
        has_answers: bool,
    ) -> Result<Resumed, NotCarried> {
        let header: Header = draft.document.read(RUN)?;
        let applied: Vec<String> = match draft.document.get(MIGRATIONS) {
            Some(_) => draft.document.read(MIGRATIONS)?,
            None => Vec::new(),
        };
        let migrations = self.migrations.as_deref().map_or(&[][..], Vec::as_slice);
        let due = Vec::from_iter(
            migrations.iter().filter(|it| !applied.iter().any(|name| *name == it.name)),
        );
        let Loaded { mut state, encoded, other_keys } = self.load_state(draft.document, &due)?;
        let mut has_moved = !due.is_empty();
        self.note_migrations(applied, &mut draft)?;
        state.__swap_unstored(&mut self.state);
        due.iter().flat_map(|migration| &migration.changes).for_each(|change| change(&mut state));

        let shared = self.tree.run.shared().clone();
        shared.journal.restore(draft.document, header.counters)?;
        let is_running = matches!(header.phase, Phase::Running);
        let (new, mut verdict) = (self.shape(), Verdict::UNCHANGED);
        let stored_shape = new.to_stored().into_bytes();
        // A migration may have cleared a key that the run needs.
        if has_moved || draft.document.get(TREE) != Some(&stored_shape) {
            let mut old = Shape::from_stored(draft.document.get(TREE).unwrap_or_default())?;
            due.iter()
                .flat_map(|it| it.renamed_keys())
                .for_each(|(from, to)| old.rename_key(from, to));
            let (advice, progress) = (&self.advice(), is_running.then_some(&*draft.document));
            let carrying = Carrying {
                old: &old,
                new: &new,
                advice,
                journal: &shared.journal,
                nested: None,
                progress,
            };
            let supply = |key: &str, state: &mut S| {
                let mut supplies =
                    migrations.iter().rev().flat_map(|migration| &migration.supplies);
                supplies
                    .find(|(supplied, _)| supplied == key)
                    .into_iter()
                    .for_each(|(_, write)| write(state));
            };
            let Carried { progress, verdict: found } = carrying.carry(&mut state, supply)?;
            verdict = found;
            if let Some(progress) = progress {
                has_moved = true;
                for name in Vec::from_iter(draft.document.names(NODE).map(String::from)) {
                    draft.document.set(&name, None, draft.changes);
                }
                progress.parts.into_iter().for_each(|(name, part)| draft.set(&name, part.bytes));
            }
            super::marks::carry(&old, &new, draft.document, draft.changes);
            draft.set(TREE, stored_shape);
        }
        self.state = state;
        if is_running {
            self.restore_progress(draft.document, has_answers)?;
        }
        // The same bytes, but with their fields marked, so that the next step is a small one.
        if let Some(part) =
            encoded.filter(|part| Some(&part.bytes[..]) == draft.document.get(STATE))
        {
            draft.document.set(STATE, Some(part), draft.changes);
        }
        Ok(Resumed { header, other_keys, has_moved, verdict })
    }

    fn load_state(
        &self,
        document: &Document,
        due: &[&Migration<S>],
    ) -> Result<Loaded<S>, StoreError> {
        let mut stored = std::borrow::Cow::from(document.get(STATE).unwrap_or_default());
        for migration in due {
            for reshaping in &migration.reshapings {
                let reshaped = match reshaping {
                    Reshaping::RenameKey { from, to } => state::rename_key(&stored, from, to),
                    Reshaping::Convert(convert) => {
                        convert(&stored).map_err(|error| error.to_string())
                    }
                };
                let unfit = |why| {
                    format!(
                        "the stored state does not fit the migration `{}`: {why}",
                        migration.name
                    )
                };
                stored = reshaped.map_err(|why| StoreError::Value(unfit(why)))?.into();
            }
        }
        let forgotten = self.options.as_ref().map(|it| it.forgotten_fields).unwrap_or_default();
        state::load(&stored, &self.state, forgotten)
    }

    fn restore_progress(
        &mut self,
        document: &Document,
        has_answers: bool,
    ) -> Result<(), StoreError> {
        let shared = self.tree.run.shared().clone();
        self.tree.run.status = Some(Status::Running);
        self.restore_run_stop();
        let wall = self.tree.run.time.wall();
        let parked = shared.journal.note(PARKED).and_then(|since| wall.duration_since(since).ok());
        shared.journal.remove_note(PARKED);
        let parked = *shared.parked_for.get_or_init(|| parked.unwrap_or_default());
        Progress::restore(document, &mut self.tree.run, |progress| {
            progress.parked = parked;
            progress.has_answers = has_answers;
            Pin::new(&mut self.tree.root).persist(progress)
        })
    }

    /// Takes up a copy of a stored run, as `attach` would. Says where the run rests, and what would become of it.
    pub(crate) fn rehearse(mut self, mut document: Document) -> (String, Verdict) {
        let position = describe_position(&document).unwrap_or_else(|_| "unreadable".to_owned());
        let draft = Draft { document: &mut document, changes: &mut Changes::default() };
        let verdict = match self
            .check_storable()
            .map_err(NotCarried::from)
            .and_then(|()| self.resume(draft, false))
        {
            Ok(resumed) => resumed.verdict,
            Err(NotCarried::Refused(refusal)) => refusal.into(),
            Err(NotCarried::Unfit(error)) => Verdict::refused(error.to_string()),
        };
        (position, verdict)
    }
}

fn describe_position(document: &Document) -> Result<String, StoreError> {
    Ok(match document.read::<Header>(RUN)?.phase {
        Phase::Fresh => "not started".to_owned(),
        Phase::Running => {
            let shape = Shape::from_stored(document.get(TREE).unwrap_or_default())?;
            Position::read(&shape, document)?.describe(&shape)
        }
        _ => "finished".to_owned(),
    })
}

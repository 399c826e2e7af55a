//! Moving one stored run into a changed tree: its own, or one that runs inside a leaf.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::carry::places::NewPlaces;
use crate::carry::plan::{Advice, Change, Keys, Plan};
use crate::carry::position::{Instance, Position};
use crate::carry::refusal::Refusal;
use crate::carry::report::Verdict;
use crate::carry::rewrite::NewProgress;
use crate::carry::shape::{Shape, split_key};
use crate::core::encoding::document::Document;
use crate::core::state::{Presence, State};
use crate::core::store_error::StoreError;
use crate::journal::Journal;

/// Why a run has not been carried over.
pub(crate) enum NotCarried {
    Refused(Refusal),
    Unfit(StoreError),
}

impl From<Refusal> for NotCarried {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for NotCarried {
    fn from(error: StoreError) -> Self {
        Self::Unfit(error)
    }
}

impl From<NotCarried> for StoreError {
    fn from(cause: NotCarried) -> Self {
        match cause {
            NotCarried::Refused(refusal) => refusal.into(),
            NotCarried::Unfit(error) => error,
        }
    }
}

/// A stored run, and the two trees.
pub(super) struct Carrying<'a> {
    pub old: &'a Shape,
    pub new: &'a Shape,
    pub advice: &'a Advice,
    pub journal: &'a Journal,
    /// The number of the tree in the journal, if it is a nested one.
    pub nested: Option<u64>,
    /// The stored progress, if the tree is running.
    pub progress: Option<&'a Document>,
}

pub(super) struct Carried {
    /// What replaces the stored progress, unless that stays as it is.
    pub progress: Option<NewProgress>,
    pub verdict: Verdict,
}

impl Carrying<'_> {
    /// Changes the journal in memory. `supply` runs the migration that writes a key.
    pub fn carry<S: State + Serialize>(
        &self,
        state: &mut S,
        supply: impl Fn(&str, &mut S),
    ) -> Result<Carried, NotCarried> {
        let mut carried = Carried { progress: None, verdict: Verdict::UNCHANGED };
        if self.old.is_v1_of(self.new) {
            return Ok(carried);
        }
        let change = Change::new(self.old, self.new, self.advice)?;
        let mut renamed = BTreeMap::new();
        if let Some(progress) = self.progress {
            let position = Position::read(self.old, progress)?;
            let plan = change.plan(&position, &self.keys(state, progress))?;
            plan.supplied.iter().for_each(|key| supply(key, state));
            self.check_supplied(&plan, &self.keys(state, progress))?;
            let progress = NewProgress::of(&change.matching, &plan, progress)?;
            progress.halted.iter().for_each(|entry| self.journal.end_attempt(*entry));
            match plan.unwritten.is_empty() {
                true => self.journal.remove_note(&self.unwritten_note()),
                false => self.journal.set_note(self.unwritten_note(), &plan.unwritten),
            }
            carried =
                Carried { progress: Some(progress), verdict: Verdict::of_plan(&plan, self.new) };
            renamed = plan.renamed;
        }
        let places = NewPlaces::new(&change.matching, &renamed);
        self.journal.move_places(self.nested, |place| places.of(place), |node| places.node(node));
        Ok(carried)
    }

    /// The name of the journal's note of [`Keys::unwritten`].
    fn unwritten_note(&self) -> String {
        self.nested.map_or_else(|| "/unwritten".to_owned(), |tree| format!("/unwritten {tree}"))
    }

    fn keys<'k, S>(&self, state: &'k S, progress: &'k Document) -> StoredKeys<'k, S> {
        let unwritten = self.journal.note(&self.unwritten_note()).unwrap_or_default();
        StoredKeys { state, json: OnceCell::new(), progress, unwritten }
    }

    fn check_supplied(&self, plan: &Plan, keys: &dyn Keys) -> Result<(), Refusal> {
        let Some(key) =
            plan.supplied.iter().find(|key| keys.of_state(key) == Some(Presence::Absent))
        else {
            return Ok(());
        };
        let why = format!("a migration is to supply the key `{key}`, and has left it `None`");
        Err(Refusal { path: self.new.path(0), why, missing_keys: vec![key.clone()] })
    }
}

struct StoredKeys<'a, S> {
    state: &'a S,
    json: OnceCell<Value>,
    progress: &'a Document,
    unwritten: Vec<String>,
}

/// Whether the value at `fields`, such as `.address.zip`, is there. Serde may call a field something else, or leave it
/// out, so one that is not found is not known to be absent.
fn presence_inside(value: &Value, fields: &str) -> Option<Presence> {
    let mut inner = value;
    for field in fields.split('.').skip(1) {
        inner = match inner {
            Value::Null => break,
            Value::Array(items) => items.get(field.parse::<usize>().ok()?)?,
            _ => inner.get(field)?,
        };
    }
    Some(if inner.is_null() { Presence::Absent } else { Presence::Plain })
}

impl<S: State + Serialize> Keys for StoredKeys<'_, S> {
    fn of_state(&self, key: &str) -> Option<Presence> {
        let (root, fields) = split_key(key);
        match self.state.__presence(root) {
            Some(presence) if fields.is_empty() || presence == Presence::Absent => Some(presence),
            _ => {
                let json =
                    self.json.get_or_init(|| serde_json::to_value(self.state).unwrap_or_default());
                presence_inside(json.get(root)?, fields)
            }
        }
    }

    fn is_in_state(&self, root: &str) -> bool {
        self.state.__presence(root).is_some()
    }

    fn of_subtree(&self, subtree: &Instance, key: &str) -> Option<Presence> {
        let (root, fields) = split_key(key);
        match self.progress.get(&subtree.part_name(root)) {
            None => Some(Presence::Absent),
            Some(_) if fields.is_empty() => Some(Presence::Set),
            Some(json) => presence_inside(&serde_json::from_slice(json).ok()?, fields),
        }
    }

    fn unwritten(&self) -> &[String] {
        &self.unwritten
    }
}

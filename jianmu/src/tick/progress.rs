//! The walk by which running nodes save their progress, and get it back.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::RunState;
use crate::core::encoding::codec::{Codec, Part, decode, encode, encode_readable};
use crate::core::encoding::document::Document;
use crate::core::outline::NodeId;
use crate::core::store_error::StoreError;

/// The start of the name of every part that holds progress.
pub(crate) const NODE: &str = "node/";

/// The part that holds what is [`Passed`](super::watch::passed::Passed).
pub(crate) const PASSED: &str = "node/passed";

/// The name of the part that holds the value `field` of a node, in these items of the `for_each`s around it.
pub(crate) fn part_name(node: usize, items: impl Iterator<Item = usize>, field: &str) -> String {
    let mut name = format!("{NODE}{node}");
    for item in items {
        let _ = write!(name, "[{item}]");
    }
    if !field.is_empty() {
        let _ = write!(name, "/{field}");
    }
    name
}

/// What the running nodes saved.
#[derive(Default)]
pub(crate) struct Saved {
    pub parts: BTreeMap<String, Part>,
    /// Parts that change as time passes, and so are no reason for a commit.
    pub ticking: Vec<String>,
    /// The journal's numbers for the running nodes of a nested tree.
    pub entries: Vec<u64>,
}

enum Direction<'a> {
    Save(Saved),
    Restore(&'a Document),
}

/// Saves or restores the progress of running nodes. See [`Node::persist`](crate::Node::persist).
pub struct Progress<'a> {
    direction: Direction<'a>,
    pub(crate) run: &'a mut RunState,
    /// One moment, on the runner's clock and since 1970.
    pub(crate) now: (Duration, Duration),
    /// How long the run has waited in its store, as opposed to being down.
    pub(crate) parked: Duration,
    /// Whether the store has answers that no owner has acted on.
    pub(crate) has_answers: bool,
    error: Option<StoreError>,
}

impl<'a> Progress<'a> {
    fn walk(
        direction: Direction<'a>,
        run: &'a mut RunState,
        walk: impl FnOnce(&mut Self),
    ) -> Result<Saved, StoreError> {
        let now = (
            run.time.now(),
            run.time.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        );
        let mut progress =
            Self { direction, run, now, parked: Duration::ZERO, has_answers: false, error: None };
        progress.passed_nodes()?;
        walk(&mut progress);
        match (progress.error, progress.direction) {
            (Some(error), _) => Err(error),
            (None, Direction::Save(saved)) => Ok(saved),
            (None, Direction::Restore(_)) => Ok(Saved::default()),
        }
    }

    /// Saves or restores the list of finished nodes that a deploy has moved ahead of the run.
    fn passed_nodes(&mut self) -> Result<(), StoreError> {
        match &mut self.direction {
            Direction::Save(saved) => {
                if let Some(watch) = self.run.watch.as_ref().filter(|it| !it.passed.is_empty()) {
                    let part = encode(&watch.passed).map_err(StoreError::unencodable)?;
                    saved.parts.insert(PASSED.to_owned(), part);
                }
            }
            Direction::Restore(document) if document.get(PASSED).is_some() => {
                self.run.watch().passed = document.read(PASSED)?;
            }
            Direction::Restore(_) => {}
        }
        Ok(())
    }

    pub(crate) fn save(
        run: &'a mut RunState,
        walk: impl FnOnce(&mut Self),
    ) -> Result<Saved, StoreError> {
        Self::walk(Direction::Save(Saved::default()), run, walk)
    }

    pub(crate) fn restore(
        document: &'a Document,
        run: &'a mut RunState,
        walk: impl FnOnce(&mut Self),
    ) -> Result<(), StoreError> {
        Self::walk(Direction::Restore(document), run, walk).map(drop)
    }

    /// Whether values are being restored, not saved.
    pub fn is_restoring(&self) -> bool {
        matches!(self.direction, Direction::Restore(_))
    }

    /// Saves `value` as the progress of the node `id`, or replaces it by what was saved.
    pub fn value<T: Serialize + DeserializeOwned>(&mut self, id: &NodeId, value: &mut T) {
        self.field(id, "", value);
    }

    /// As [`value`](Self::value), for a node that may have none. Gives the one that it now has.
    pub(crate) fn value_if_any<T: Serialize + DeserializeOwned>(
        &mut self,
        id: &NodeId,
        value: Option<T>,
    ) -> Option<T> {
        let encode = |value: &T| encode_readable(value, Part::default());
        self.exchange(id, "", value.as_ref(), encode, decode).or(value)
    }

    /// One of several values of a node.
    pub(crate) fn field<T: Serialize + DeserializeOwned>(
        &mut self,
        id: &NodeId,
        field: &str,
        value: &mut T,
    ) {
        let encode = |value: &T| encode_readable(value, Part::default());
        if let Some(restored) = self.exchange(id, field, Some(&*value), encode, decode) {
            *value = restored;
        }
    }

    /// As `field`, for a value that changes as time passes.
    pub(crate) fn ticking_field<T: Serialize + DeserializeOwned>(
        &mut self,
        id: &NodeId,
        field: &str,
        value: &mut T,
    ) {
        self.field(id, field, value);
        let name = self.name(id, field);
        if let Direction::Save(saved) = &mut self.direction {
            saved.ticking.push(name);
        }
    }

    pub(crate) fn note_entry(&mut self, entry: Option<u64>) {
        if let (Direction::Save(saved), Some(_)) = (&mut self.direction, &self.run.within) {
            saved.entries.extend(entry);
        }
    }

    /// A subtree's private key. `attach` has refused any that has no codec and needs one.
    pub(crate) fn local<T>(&mut self, id: &NodeId, codec: &Codec<T>, value: &mut Option<T>) {
        let Some((encode, decode)) = codec.functions else { return };
        if let Some(restored) = self.exchange(id, codec.name, value.as_ref(), encode, decode) {
            *value = Some(restored);
        }
    }

    /// Stops the save or the restore, over the value `what` of the node `id`, or with `""` over all its progress.
    pub fn refuse(&mut self, id: &NodeId, what: &str, why: impl std::fmt::Display) {
        let path = self.run.path(id);
        let what = if what.is_empty() { "the progress".to_owned() } else { format!("`{what}`") };
        let verb = if self.is_restoring() { "restored" } else { "stored" };
        self.error.get_or_insert(StoreError::Value(format!(
            "{what} of `{path}` cannot be {verb}: {why}"
        )));
    }

    fn exchange<T>(
        &mut self,
        id: &NodeId,
        field: &str,
        value: Option<&T>,
        encode: fn(&T) -> serde_json::Result<Part>,
        decode: fn(&[u8]) -> serde_json::Result<T>,
    ) -> Option<T> {
        let name = self.name(id, field);
        let result = match &mut self.direction {
            Direction::Save(saved) => {
                encode(value?).and_then(|part| match saved.parts.insert(name, part) {
                    None => Ok(None),
                    Some(_) => Err(serde::ser::Error::custom(
                        "two values have its id; a node that saves one must give its own `NodeId` to `Outline::node` in `describe`",
                    )),
                })
            }
            Direction::Restore(document) => decode(document.get(&name)?).map(Some),
        };
        result.map_err(|error| self.refuse(id, field, error)).ok()?
    }

    fn name(&self, id: &NodeId, field: &str) -> String {
        part_name(id.index() as usize, self.run.items.iter().map(|item| item.index), field)
    }
}

impl std::fmt::Debug for Progress<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Progress")
            .field("is_restoring", &self.is_restoring())
            .finish_non_exhaustive()
    }
}

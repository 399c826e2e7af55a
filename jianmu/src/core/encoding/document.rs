//! A run as named parts, and a step as the changes to those parts.
//!
//! A step's bytes are the format's version, a space, a checksum, a space, the edits as JSON, a newline, and
//! the new bytes that the edits refer to.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::codec::Part;
use super::diff::{Piece, apply, diff};
use super::state::StoredState;
use crate::core::digest::digest;
use crate::core::store_error::StoreError;

/// The version of the format of steps and of what is in them.
pub(crate) const FORMAT: u32 = 2;

/// The part that holds the state.
pub(crate) const STATE: &str = "state";

/// One stored change to a run. Only the author of a [`Store`](crate::store::Store) handles these, and a store
/// need not understand their data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Counts from 1, without gaps.
    pub number: u64,
    /// Whether the step holds the whole run, and so needs no step before it.
    pub is_snapshot: bool,
    /// The step's bytes, which a store must give back unchanged.
    pub data: Vec<u8>,
}

impl Step {
    /// A step as a store reads it back.
    pub fn new(number: u64, is_snapshot: bool, data: Vec<u8>) -> Self {
        Self { number, is_snapshot, data }
    }
}

/// All the parts of a run, by name.
#[derive(Debug, Default)]
pub(crate) struct Document {
    parts: BTreeMap<String, Part>,
    size: usize,
}

/// The changes of one step, as they are collected.
#[derive(Default)]
pub(crate) struct Changes {
    /// Each part that has changed, with the pieces of its new bytes. `None` removes the part.
    pub(super) edits: Vec<(String, Option<Vec<Piece>>)>,
    pub(super) literals: Vec<u8>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        // Names and numbers cannot fail to encode.
        let edits = serde_json::to_vec(&self.edits).unwrap_or_default();
        let head = format!("{FORMAT} {:016x} ", digest([&edits[..], b"\n", &self.literals]));
        [head.as_bytes(), &edits, b"\n", &self.literals].concat()
    }
}

impl Document {
    pub(crate) fn of(parts: impl Iterator<Item = (String, Part)>) -> Self {
        Self { parts: parts.collect(), size: 0 }
    }

    /// Replays steps, of which the first is a snapshot.
    pub fn replay(run: &str, steps: &[Step]) -> Result<Self, StoreError> {
        let mut document = Self::default();
        let first = steps.first().map_or(0, |step| step.number);
        for (number, step) in (first..=u64::MAX).zip(steps) {
            let corrupt =
                |why: &str| StoreError::Corrupt(format!("step {number} of the run `{run}` {why}"));
            if step.number != number || (number == first && !step.is_snapshot) {
                return Err(corrupt("is missing, or a step before it is"));
            }
            let mut fields = step.data.splitn(3, |byte| *byte == b' ');
            let mut number =
                |radix| u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, radix).ok();
            let (format, checksum, body) =
                (number(10), number(16), fields.next().unwrap_or_default());
            match format {
                Some(found) if found > FORMAT.into() => {
                    return Err(StoreError::Newer { found, known: FORMAT.into() });
                }
                Some(1 | 2) if checksum == Some(digest([body])) => document
                    .apply(body)
                    .ok_or_else(|| corrupt("does not fit the steps before it"))?,
                _ => return Err(corrupt("fails its checksum")),
            }
        }
        document.size = document.parts.values().map(|part| part.bytes.len()).sum();
        Ok(document)
    }

    fn apply(&mut self, body: &[u8]) -> Option<()> {
        let mut halves = body.splitn(2, |byte| *byte == b'\n');
        let edits: Vec<(String, Option<Vec<Piece>>)> =
            serde_json::from_slice(halves.next()?).ok()?;
        let mut literals = halves.next()?;
        for (name, pieces) in edits {
            match pieces {
                Some(pieces) => {
                    apply(&mut self.parts.entry(name).or_default().bytes, &pieces, &mut literals)?
                }
                None => {
                    self.parts.remove(&name)?;
                }
            }
        }
        Some(())
    }

    /// The whole document as the bytes of one step. `state` is the state's part, if that has been taken out.
    pub fn snapshot(&self, state: Option<&StoredState>) -> Vec<u8> {
        let parts = self.parts.iter().map(|(name, part)| (name.as_str(), part.bytes.len()));
        let edits = parts
            .chain(state.map(|state| (STATE, state.size())))
            .map(|(name, size)| (name.to_owned(), Some(vec![Piece::New(size)])));
        let literals = self.parts.values().map(|part| &part.bytes[..]);
        let literals =
            Vec::from_iter(literals.chain(state.into_iter().flat_map(StoredState::bytes)));
        Changes { edits: edits.collect(), literals: literals.concat() }.into_bytes()
    }

    /// Takes a part out, for the caller to keep. This is not recorded as a change to the run.
    pub fn take(&mut self, name: &str) -> Option<Part> {
        self.parts.remove(name).inspect(|part| self.size -= part.bytes.len())
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.parts.get(name).map(|part| &part.bytes[..])
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T, StoreError> {
        let bytes = self
            .get(name)
            .ok_or_else(|| StoreError::Corrupt(format!("the run has no part `{name}`")))?;
        serde_json::from_slice(bytes).map_err(|error| {
            StoreError::Corrupt(format!("the part `{name}` is unreadable: {error}"))
        })
    }

    pub fn names<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let from = (std::ops::Bound::Included(prefix), std::ops::Bound::Unbounded);
        self.parts
            .range::<str, _>(from)
            .map(|(name, _)| name.as_str())
            .take_while(move |name| name.starts_with(prefix))
    }

    /// Sets or removes a part, and notes any change.
    pub(crate) fn set(&mut self, name: &str, part: Option<Part>, changes: &mut Changes) {
        let Some(new) = part else {
            if let Some((name, old)) = self.parts.remove_entry(name) {
                self.size -= old.bytes.len();
                changes.edits.push((name, None));
            }
            return;
        };
        self.size += new.bytes.len();
        let mut note = |old: &Part| {
            let pieces = diff(old, &new, &mut changes.literals);
            changes.edits.push((name.to_owned(), Some(pieces)));
        };
        if let Some(old) = self.parts.get_mut(name) {
            if old.bytes != new.bytes {
                note(old);
            }
            self.size -= std::mem::replace(old, new).bytes.len();
        } else {
            note(&Part::default());
            self.parts.insert(name.to_owned(), new);
        }
    }
}

//! Finding a key, or a field inside one, that a tree writes, and counts on across a wait, though serde skips it.

use std::cell::Cell;
use std::collections::BTreeSet;

use jianmu_rules::Mode;
use serde::de::value::{Error, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

use crate::carry::proof;
use crate::carry::shape::{FullKey, Shape, split_key};
use crate::core::description::Description;
use crate::core::outline::Wire;
use crate::core::state::State;

/// Why a run of this tree over the state `S` cannot be stored, if it counts on such a key or field.
pub(super) fn find<S: State + DeserializeOwned>(tree: &Description) -> Option<String> {
    let may_be_skipped =
        |wire: &Wire| wire.key.contains('.') || (wire.writes && S::__UNSTORED.contains(&wire.key));
    tree.infos().flat_map(|(_, info)| info.wires).find(|wire| may_be_skipped(wire))?;
    let (shape, mut used, mut set) = (Shape::of(tree), BTreeSet::new(), BTreeSet::new());
    for id in shape.branch(0) {
        for key_use in shape.nodes[id].key_uses() {
            let Some(key) = shape.follow(id, &key_use.key).ok().filter(|key| key.subtree.is_none())
            else {
                continue;
            };
            if key_use.mode == Mode::Store || (key_use.mode == Mode::Hold && key_use.is_whole) {
                set.insert(key.clone());
            }
            used.insert(key);
        }
    }
    used.iter().find_map(|key| {
        let (name, root) = (&key.name, split_key(&key.name).0);
        let why = match unknown_field::<S>(name) {
            _ if S::__UNSTORED.contains(&root) => format!(
                "serde skips it, so a resume would lose it; store the key, write it after the wait, or test it there \
                with `has({name})`"
            ),
            Some(field) => format!(
                "serde has no field `{field}` there, so a resume would lose it; if serde skips that field, store it, or \
                write it after the wait; if serde renames it, add `#[serde(alias = \"{field}\")]`"
            ),
            None => return None,
        };
        let is_counted_on = |written: &FullKey| written.overlaps(key) && proof::outlives_a_wait(&shape, written, key);
        set.iter().any(is_counted_on).then(|| format!("the key `{name}` is written before a wait and needed after it, but {why}"))
    })
}

/// The first field inside `key` that the `Deserialize` of its struct does not read.
fn unknown_field<S: DeserializeOwned>(key: &str) -> Option<&str> {
    let (path, unknown) = (Vec::from_iter(key.split('.')), Cell::new(None));
    drop(S::deserialize(FieldFinder { path: &path, depth: 0, unknown: &unknown }));
    // The derive of the state knows which of its own keys are skipped.
    unknown.get().filter(|depth| *depth > 0).map(|depth| path[depth])
}

/// Leads a type's `Deserialize` down `path`, and gives up at its end, or at anything but a struct.
struct FieldFinder<'a> {
    path: &'a [&'a str],
    depth: usize,
    /// The depth at which a struct has no such field.
    unknown: &'a Cell<Option<usize>>,
}

/// A name as any `rename_all` leaves it.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

impl<'de> Deserializer<'de> for FieldFinder<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("the descent ends here"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(wanted) = self.path.get(self.depth) else { return self.deserialize_any(visitor) };
        let Some(field) = fields.iter().find(|field| letters(field).eq(letters(wanted))) else {
            self.unknown.set(Some(self.depth));
            return self.deserialize_any(visitor);
        };
        let inside = Self { depth: self.depth + 1, ..self };
        visitor.visit_map(MapDeserializer::new([(*field, inside)].into_iter()))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for FieldFinder<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

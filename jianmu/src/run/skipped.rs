//! Finding a field inside a key that a tree writes, and counts on across a wait, though serde skips it.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::de::value::{Error, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

use crate::carry::proof;
use crate::carry::shape::Shape;
use crate::core::description::Description;

/// Why a run of this tree over the state `S` cannot be stored, if it has such a field.
pub(super) fn find<S: DeserializeOwned>(tree: &Description) -> Option<String> {
    tree.infos().flat_map(|(_, info)| info.wires).find(|wire| wire.key.contains('.'))?;
    let shape = Shape::of(tree);
    let written =
        shape.branch(0).flat_map(|id| shape.full_keys(id)).filter(|(_, mode)| mode.writes());
    let written =
        BTreeSet::from_iter(written.map(|(key, _)| key).filter(|key| key.subtree.is_none()));
    written.iter().find_map(|key| {
        let field = unknown_field::<S>(&key.name)?;
        proof::outlives_a_wait(&shape, key).then(|| {
            format!(
                "the key `{}` is written before a wait and needed after it, but serde has no field `{field}` there, so \
                a resume would lose it; if serde skips that field, store it, or write it after the wait; if serde \
                renames it, add `#[serde(alias = \"{field}\")]`",
                key.name
            )
        })
    })
}

/// The first field inside `key` that the `Deserialize` of its struct does not read.
fn unknown_field<S: DeserializeOwned>(key: &str) -> Option<&str> {
    let (path, unknown) = (Vec::from_iter(key.split('.')), Cell::new(None));
    drop(S::deserialize(Descent { path: &path, depth: 0, unknown: &unknown }));
    // The derive of the state knows which of its own keys are skipped.
    unknown.get().filter(|depth| *depth > 0).map(|depth| path[depth])
}

/// Leads a type's `Deserialize` down `path`, and gives up at its end, or at anything but a struct.
struct Descent<'a> {
    path: &'a [&'a str],
    depth: usize,
    /// The depth at which a struct has no such field.
    unknown: &'a Cell<Option<usize>>,
}

/// A name as any `rename_all` leaves it.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

impl<'de> Deserializer<'de> for Descent<'_> {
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

impl IntoDeserializer<'_, Error> for Descent<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

//! The keys of a compiled tree's state, as serde names them.

use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use super::program::RESULT;
use super::{Skill, values};
use jianmu_rules::spelling::suggest;

/// The keys that a state can be read from, and those that it writes.
#[derive(Clone, Debug)]
pub(super) struct StateKeys {
    read: Vec<String>,
    written: Vec<String>,
    /// False if serde does not list the fields, as with `flatten`. The lists may then lack some keys.
    pub is_complete: bool,
}

impl StateKeys {
    pub fn of<S: Default + Serialize + DeserializeOwned>() -> Self {
        let mut fields = None;
        let _ = S::deserialize(FieldNames(&mut fields));
        let default = serde_json::to_value(S::default()).unwrap_or_default();
        let listed = Vec::from_iter(fields.into_iter().flatten().map(|name| (*name).to_owned()));
        // The default alone would lack what `skip_serializing_if` leaves out.
        let shown = default.as_object().into_iter().flat_map(|keys| keys.keys());
        let written =
            Vec::from_iter(listed.iter().chain(shown.filter(|key| !listed.contains(key))).cloned());
        let read = if fields.is_some() { listed } else { written.clone() };
        Self { read, written, is_complete: fields.is_some() }
    }

    /// A message for each input and output of `skill` that is not a key of the state.
    pub fn unknown_keys(&self, skill: &Skill) -> Vec<String> {
        // An output may also be the result, or a field of it.
        let outputs = skill.outputs().filter(|_| !self.written.iter().any(|key| key == RESULT));
        let mut found = Vec::new();
        for (what, schema, keys) in
            [("input", skill.inputs(), &self.read), ("output", outputs, &self.written)]
        {
            let names = schema.into_iter().flat_map(values::properties).map(|(name, _)| name);
            found.extend(names.filter(|name| !keys.contains(name)).map(|name| {
                let advice = suggest(name, keys.iter().map(String::as_str), "keys");
                format!("Tree: the {what} `{name}` is not a key of its state; {advice}")
            }));
        }
        found
    }
}

/// A deserializer that only records which fields a struct asks for, and then fails.
struct FieldNames<'a>(&'a mut Option<&'static [&'static str]>);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = Some(fields);
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

//! Reads YAML into values that know their line numbers, within limits on size and depth.

use std::{fmt, panic, thread};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::mistake::Mistake;
use crate::skill::yaml::{Limits, complaint};

const MAX_BYTES: usize = 1 << 20;
const LIMITS: Limits = Limits { depth: 64, values: 200_000, text_mib: 2 };
/// A debug build of the YAML parser needs more than a thread's usual 2 MiB at that depth.
const STACK_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Yaml {
    pub line: u64,
    pub data: Data,
}

#[derive(Clone)]
pub(super) enum Data {
    Scalar(Value),
    List(Vec<Yaml>),
    Map(Vec<MapEntry>),
}

/// One key of a map, with its value.
#[derive(Clone)]
pub(super) struct MapEntry {
    pub name: String,
    pub line: u64,
    pub value: Yaml,
}

impl Yaml {
    pub fn scalar(&self) -> Option<&Value> {
        if let Data::Scalar(value) = &self.data { Some(value) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }
}

/// Parses `text` on a thread of its own, which has a stack large enough for the deepest file that is allowed.
pub(super) fn read(text: &str) -> Result<Yaml, Mistake> {
    if text.len() > MAX_BYTES {
        let message = format!("the file has {} bytes, and the limit is 1 MiB", text.len());
        return Err(Mistake { line: 1, message });
    }
    thread::scope(|scope| {
        let reader =
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || decode(text));
        let reader = reader.map_err(|error| Mistake {
            line: 1,
            message: format!("cannot start a thread to read the file: {error}"),
        })?;
        reader.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

fn decode(text: &str) -> Result<Yaml, Mistake> {
    serde_saphyr::from_str_with_options(text, LIMITS.options()).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line().max(1));
        let message = LIMITS.breach(&error).unwrap_or_else(|| {
            let advice = text.lines().nth(line as usize - 1).and_then(placeholder);
            let advice = advice.map(|key| format!("; to read a key, write `${key:.128}`"));
            let advice = advice.or_else(|| {
                let line = text.lines().position(|line| line.contains('\u{a0}'))? + 1;
                Some(format!(
                    "; line {line} has a no-break space, which YAML does not take for a space"
                ))
            });
            format!("this is not valid YAML: {}{}", complaint(&error), advice.unwrap_or_default())
        });
        Mistake { line, message }
    })
}

/// The name in a template's `{{name}}`.
fn placeholder(line: &str) -> Option<&str> {
    Some(line.split_once("{{")?.1.split_once("}}")?.0.trim())
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Data>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line().max(1), data: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Data, E> {
        Ok(Data::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Data, E> {
        Ok(Data::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Data, E> {
        Ok(Data::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Data, E> {
        Ok(Data::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Data, E> {
        Ok(Data::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Data, E> {
        Ok(Data::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Data, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Data::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Data, A::Error> {
        let mut entries = Vec::new();
        while let Some(name) = map.next_key::<Spanned<String>>()? {
            let line = name.referenced.line().max(1);
            entries.push(MapEntry { name: name.value, line, value: map.next_value()? });
        }
        Ok(Data::Map(entries))
    }
}

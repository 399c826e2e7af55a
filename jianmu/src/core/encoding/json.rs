//! A value that is kept as JSON until it is needed.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::codec::{Part, decode, encode, encode_readable};
use super::somes::MARK;

/// How the stored form starts of a value that is put in a string.
const QUOTED: &str = r#"{"$json":"#;

/// An encoded value. It is stored as itself, unless it starts with a mark, which a reader would skip.
#[derive(Clone, Debug)]
pub(crate) struct Json(Arc<str>);

#[derive(Serialize, Deserialize)]
struct Quoted {
    #[serde(rename = "$json")]
    text: Arc<str>,
}

impl Json {
    /// A value of jianmu's own, or one that is only ever read as JSON.
    pub fn of(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        encode(value).map(Self::from)
    }

    /// The value of a record that says all by being there.
    pub fn null() -> Self {
        Self("null".into())
    }

    /// A value that is refused unless it can be read back.
    pub fn readable<T: Serialize + DeserializeOwned>(value: &T) -> serde_json::Result<Self> {
        encode_readable(value, Part::default()).map(Self::from)
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        decode(self.0.as_bytes())
    }
}

impl From<Part> for Json {
    fn from(part: Part) -> Self {
        Self(String::from_utf8_lossy(&part.bytes).into())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.starts_with(char::from(MARK)) || self.0.starts_with(QUOTED) {
            return Quoted { text: self.0.clone() }.serialize(serializer);
        }
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        if !raw.get().starts_with(QUOTED) {
            return Ok(Self(raw.get().into()));
        }
        let quoted: Quoted = serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
        Ok(Self(quoted.text))
    }
}

//! The limits on a swarm's messages and names.

use serde::Serialize;
use serde_json::Value;

use super::core::Core;
use super::{Address, SwarmError};
use crate::core::encoding::codec::exact_value;

/// How deep a message may nest. It is below the store's limit, since a stored message is itself nested in
/// other data.
const MAX_DEPTH: usize = 64;
/// A run's id holds three names, and must fit the store's limit on ids.
const MAX_NAME_BYTES: usize = 256;

impl Core {
    /// A payload as JSON, if it is within the limits.
    pub fn payload(&self, payload: impl Serialize) -> Result<Value, SwarmError> {
        let value = exact_value(&payload).map_err(|error| {
            SwarmError::Invalid(format!("the message cannot be turned into JSON: {error}"))
        })?;
        check_depth("the message", &value)?;
        let mut size = Size(0);
        let limit = self.settings.max_message_bytes;
        let _ = serde_json::to_writer(&mut size, &value);
        if size.0 > limit { Err(SwarmError::TooLarge { bytes: size.0, limit }) } else { Ok(value) }
    }
}

/// A writer that only counts bytes.
struct Size(usize);

impl std::io::Write for Size {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn check_depth(what: &str, value: &Value) -> Result<(), SwarmError> {
    if crate::model::depth::exceeds(value, MAX_DEPTH) {
        return Err(SwarmError::Invalid(format!("{what} nests more than {MAX_DEPTH} levels deep")));
    }
    Ok(())
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), SwarmError> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        length => Err(SwarmError::Invalid(format!(
            "{what} has 1 to {MAX_NAME_BYTES} bytes, and this has {length}"
        ))),
    }
}

pub(super) fn check_channel(channel: &Address) -> Result<(), SwarmError> {
    match channel {
        Address::Group(name) | Address::Topic(name) => {
            check_name("the name of a group or a topic", name)
        }
        other => Err(SwarmError::Invalid(format!("{other} is not a group or a topic"))),
    }
}

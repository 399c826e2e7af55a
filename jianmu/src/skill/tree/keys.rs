//! The state of a `tree.yaml`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ast::Key;
use crate::core::state::{Presence, State};

/// The state of a tree that was read from YAML: a JSON object, in which a key that is `null` counts as
/// absent.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Keys(pub Map<String, Value>);

impl State for Keys {
    fn __presence(&self, key: &str) -> Option<Presence> {
        let is_set = self.0.get(key).is_some_and(|value| !value.is_null());
        Some(if is_set { Presence::Set } else { Presence::Absent })
    }
}

/// Follows `fields` down into `value`. A number picks an item of a list. `null` counts as nothing.
pub(super) fn inside<'v>(value: &'v Value, fields: &[String]) -> Option<&'v Value> {
    let found = fields.iter().try_fold(value, |value, field| match value {
        Value::Array(items) => items.get(field.parse::<usize>().ok()?),
        _ => value.get(field),
    });
    found.filter(|value| !value.is_null())
}

impl Keys {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        let (root, fields) = key.0.split_first()?;
        inside(self.0.get(root)?, fields)
    }

    /// Writes `value` at `key`. The objects on the way to it must exist.
    pub fn set(&mut self, key: &Key, value: Value) -> Result<(), String> {
        let place = key.0.split_last().and_then(|(last, outer)| {
            let object = outer
                .iter()
                .try_fold(&mut self.0, |object, field| object.get_mut(field)?.as_object_mut());
            Some((object?, last))
        });
        let (object, last) = place.ok_or_else(|| format!("`{key}` is not inside an object"))?;
        object.insert(last.clone(), value);
        Ok(())
    }
}

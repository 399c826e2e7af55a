//! Values that commit with a run, and outlast its restarts: an agent's place in its mail.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{Key, Record, Stage};
use super::{Journal, LASTING_ENTRY};
use crate::core::encoding::document::Document;
use crate::core::encoding::json::Json;
use crate::core::store_error::StoreError;

fn key(name: &str) -> Key {
    Key { entry: LASTING_ENTRY, name: name.to_owned() }
}

fn value<T: DeserializeOwned>(name: &str, record: &Record) -> Result<T, StoreError> {
    let json = if let Stage::Done(json) = &record.stage { json.text() } else { "" };
    serde_json::from_str(json)
        .map_err(|error| StoreError::Corrupt(format!("`{name}` is unreadable: {error}")))
}

impl Journal {
    pub fn lasting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.table().records.get(&key(name)).map(|record| value(name, record)).transpose()
    }

    /// Those whose names start with `prefix`, by name.
    pub fn all_lasting<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, StoreError> {
        self.table()
            .within(LASTING_ENTRY, prefix)
            .map(|(key, record)| value(&key.name, record))
            .collect()
    }

    pub fn set_lasting(&self, name: String, value: &impl Serialize) {
        self.keep(LASTING_ENTRY, name, Json::of(value).map_err(StoreError::unencodable));
    }

    pub fn remove_lasting(&self, name: &str) {
        self.change(|table| table.remove(&key(name)));
    }
}

/// The values as a run last stored them. One that has stored nothing has none.
pub(crate) struct StoredLasting(Document);

impl StoredLasting {
    pub fn new(document: Document) -> Self {
        Self(document)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.read(&key(name))
    }

    /// As [`Journal::note`].
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.read(&Key::of_run(name))
    }

    fn read<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, StoreError> {
        let part = key.part_name();
        self.0.get(&part).map(|_| value(&key.name, &self.0.read(&part)?)).transpose()
    }

    /// Those whose names start with `prefix`, by name.
    pub fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, StoreError> {
        let prefix = key(prefix).part_name();
        self.0.names(&prefix).map(|part| value(part, &self.0.read(part)?)).collect()
    }
}

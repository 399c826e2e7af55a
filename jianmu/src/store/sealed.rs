//! Requests and answers as a database keeps them, with a checksum.
//!
//! Version 1 wrote them bare. The answer to such a request is bare too, so that an owner of that version
//! can still read it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::StoreError;
use crate::core::digest::digest;
use crate::core::request::{Answer, Request};

const SEAL: &[u8] = br#"{"checksum":"#;

#[derive(Serialize, Deserialize)]
struct Sealed<'a> {
    checksum: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

/// It covers the request's id, so that a value in the wrong row fails too.
fn checksum(id: &str, json: &str) -> String {
    format!("{:016x}", digest([id.as_bytes(), b" ", json.as_bytes()]))
}

fn seal(id: &str, value: &impl Serialize) -> Result<String, StoreError> {
    let value = serde_json::value::to_raw_value(value).map_err(StoreError::unencodable)?;
    let sealed = Sealed { checksum: checksum(id, value.get()), value: &value };
    serde_json::to_string(&sealed).map_err(StoreError::unencodable)
}

fn open<T: DeserializeOwned>(
    what: &str,
    id: &str,
    stored: &[u8],
    is_sealed: bool,
) -> Result<T, StoreError> {
    let corrupt = |why: String| StoreError::Corrupt(format!("{what} `{id}` {why}"));
    let unreadable = |error| corrupt(format!("is unreadable: {error}"));
    if !is_sealed {
        return serde_json::from_slice(stored).map_err(unreadable);
    }
    let sealed: Sealed = serde_json::from_slice(stored).map_err(unreadable)?;
    if sealed.checksum != checksum(id, sealed.value.get()) {
        return Err(corrupt("fails its checksum".to_owned()));
    }
    serde_json::from_str(sealed.value.get()).map_err(unreadable)
}

pub(super) fn seal_request(request: &Request) -> Result<String, StoreError> {
    seal(request.id(), request)
}

/// The row of a request.
pub(super) struct RequestRow<'a> {
    pub id: &'a str,
    pub request: &'a [u8],
}

impl RequestRow<'_> {
    pub fn request(&self) -> Result<Request, StoreError> {
        open("the request", self.id, self.request, self.request.starts_with(SEAL))
    }

    pub fn read_answer(&self, answer: &[u8]) -> Result<Answer, StoreError> {
        open("the answer to the request", self.id, answer, self.request.starts_with(SEAL))
    }

    pub fn write_answer(&self, answer: &Answer) -> Result<String, StoreError> {
        if self.request.starts_with(SEAL) {
            seal(self.id, answer)
        } else {
            serde_json::to_string(answer).map_err(StoreError::unencodable)
        }
    }
}

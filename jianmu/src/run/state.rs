//! Loading a stored state into this release's type, with nothing erased in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::core::digest::digest_value;
use crate::core::encoding::codec::{Part, decode, encode};
use crate::core::encoding::somes::MARK;
use crate::core::encoding::state::add_members;
use crate::core::store_error::StoreError;

/// A value that any field which is read at all will refuse, or be changed by.
const JUNK: &[u8] = br#"{"\u0000":[[]]}"#;

pub(super) struct Loaded<S> {
    pub state: S,
    /// The state as this release writes it.
    pub encoded: Option<Part>,
    /// The stored keys that its type lacks, as members of a JSON object. They are written back with it.
    pub other_keys: Vec<u8>,
}

/// A stored field that holds data, and that the type does not write.
struct Field {
    /// The names that lead to it. Positions in lists are left out.
    path: Vec<String>,
    /// Where its value is.
    value: Range<usize>,
}

/// Loads `stored`. If that lacks a key that serde has no default for, `initial` supplies it.
///
/// A key that the type lacks is kept, so that a rollback loses nothing. If it may have been renamed, or if it
/// is inside another key, the state is refused, unless the field is among `forgotten`.
pub(super) fn load<S: Serialize + DeserializeOwned>(
    stored: &[u8],
    initial: &S,
    forgotten: &[&str],
) -> Result<Loaded<S>, StoreError> {
    let name = std::any::type_name::<S>();
    let unfit = |why| StoreError::Value(format!("the stored state does not fit `{name}`: {why}"));
    let mut whole = stored.to_vec();
    let state: S = decode(stored)
        .or_else(|error| {
            whole = completed(stored, initial).ok_or(error)?;
            decode(&whole)
        })
        .map_err(|error| unfit(error.to_string()))?;
    let Ok(encoded) = encode(&state) else {
        return Ok(Loaded { state, encoded: None, other_keys: Vec::new() });
    };

    let mut fields = Vec::new();
    find_unwritten(&whole, 0..whole.len(), &encoded.bytes, &mut Vec::new(), &mut fields);
    let mut seen = BTreeSet::new();
    fields.retain(|Field { path, value }| {
        let dotted = format!(".{}", path.join("."));
        !forgotten.iter().any(|field| dotted.ends_with(&format!(".{field}")))
            && seen.insert((path.len(), path.first().cloned(), path.last().cloned()))
            // A field that is read under another name is not lost.
            && with_value::<S>(&whole, value.clone(), JUNK) == Some(digest_value(&state))
    });

    let stored_keys = members(stored, 0..stored.len()).unwrap_or_default();
    let own_keys = members(&encoded.bytes, 0..encoded.bytes.len()).unwrap_or_default();
    let new_keys =
        Vec::from_iter(own_keys.iter().filter(|(key, _)| !stored_keys.contains_key(*key)));
    let mut other_keys = Vec::new();
    for Field { path, value } in fields {
        let field = path.join(".");
        let would_change = |place: &Range<usize>| {
            let changed = with_value::<S>(&encoded.bytes, place.clone(), &whole[value.clone()]);
            changed.is_some_and(|changed| changed != digest_value(&state))
        };
        let refusal = match new_keys
            .iter()
            .find(|(_, place)| path.len() == 1 && would_change(place))
        {
            Some((key, _)) => {
                Some(format!("it holds `{field}`, and lacks `{key}`, which may be its new name"))
            }
            None => (path.len() > 1).then(|| format!("it holds `{field}`, which would be lost")),
        };
        if let Some(refusal) = refusal {
            return Err(unfit(format!(
                "{refusal}; if the field was only renamed, give it `#[serde(alias = \"{}\")]`; if its meaning has \
                changed, add a `Migration` of a name that this run has not had; if it is gone for \
                good, call `Runner::forget_fields(&[\"{field}\"])`",
                path.last().map_or("", String::as_str),
            )));
        }
        push_member(&mut other_keys, &field, &whole[value]);
    }
    Ok(Loaded { state, encoded: Some(encoded), other_keys })
}

/// `stored`, with its key `from` called `to`. A state that lacks that key stays as it is.
pub(super) fn rename_key(stored: &[u8], from: &str, to: &str) -> Result<Vec<u8>, String> {
    let mut keys = members(stored, 0..stored.len()).unwrap_or_default();
    let Some(value) = keys.remove(from) else { return Ok(stored.to_vec()) };
    if keys.insert(to.to_owned(), value).is_some_and(|replaced| stored[replaced] != *b"null") {
        return Err(format!("it holds both `{from}` and `{to}`, and one would be lost"));
    }
    let (mut renamed, mut all) = (b"{}".to_vec(), Vec::new());
    keys.into_iter().for_each(|(key, value)| push_member(&mut all, &key, &stored[value]));
    add_members(&mut renamed, &all);
    Ok(renamed)
}

fn push_member(members: &mut Vec<u8>, name: &str, value: &[u8]) {
    members.extend(format!(",{}:", serde_json::Value::from(name)).bytes());
    members.extend(value);
}

/// `stored`, with the keys of `initial` that it lacks.
fn completed(stored: &[u8], initial: &impl Serialize) -> Option<Vec<u8>> {
    let (known, initial) = (members(stored, 0..stored.len())?, encode(initial).ok()?.bytes);
    let mut added = Vec::new();
    for (name, value) in members(&initial, 0..initial.len())? {
        if !known.contains_key(&name) {
            push_member(&mut added, &name, &initial[value]);
        }
    }
    let mut whole = stored.to_vec();
    add_members(&mut whole, &added);
    Some(whole)
}

/// Where `value`, which borrows from `json`, is in it, with any marks before it.
fn span(json: &[u8], value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - json.as_ptr().addr();
    let marks = json[..start].iter().rev().take_while(|byte| **byte == MARK).count();
    start - marks..start + value.get().len()
}

/// Where the members of the object at `object` are, if it is one.
fn members(json: &[u8], object: Range<usize>) -> Option<BTreeMap<String, Range<usize>>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(&json[object]).ok()?;
    Some(members.into_iter().map(|(name, value)| (name, span(json, value))).collect())
}

fn elements(json: &[u8], list: Range<usize>) -> Option<Vec<Range<usize>>> {
    let elements: Vec<&RawValue> = serde_json::from_slice(&json[list]).ok()?;
    Some(elements.into_iter().map(|value| span(json, value)).collect())
}

/// Finds the fields of `stored[value]` that `written` lacks.
fn find_unwritten(
    stored: &[u8],
    value: Range<usize>,
    written: &[u8],
    path: &mut Vec<String>,
    found: &mut Vec<Field>,
) {
    let all = 0..written.len();
    if stored[value.clone()] == *written {
        return;
    }
    if let Some(old) = members(stored, value.clone()) {
        let new = members(written, all).unwrap_or_default();
        for (name, value) in old {
            let kept = new.get(&name).cloned();
            path.push(name);
            match kept {
                Some(kept) => find_unwritten(stored, value, &written[kept], path, found),
                None if stored[value.clone()] == *b"null" => {}
                None => found.push(Field { path: path.clone(), value }),
            }
            path.pop();
        }
    } else if let Some((old, new)) = elements(stored, value).zip(elements(written, all)) {
        for (value, kept) in old.into_iter().zip(new) {
            find_unwritten(stored, value, &written[kept], path, found);
        }
    }
}

/// A digest of the state that `json` gives with `value` at `place`, if it gives one.
fn with_value<S: Serialize + DeserializeOwned>(
    json: &[u8],
    place: Range<usize>,
    value: &[u8],
) -> Option<u64> {
    let changed = [&json[..place.start], value, &json[place.end..]].concat();
    decode::<S>(&changed).ok().map(|state| digest_value(&state))
}

//! Reads the values that follow a node's words, such as the `3` of `retry: 3`. Each error completes a
//! sentence that starts with the word.

use std::time::Duration;

use serde_json::Value;

use super::ast::{Key, PortSource};
use super::yaml::{Data, Yaml};
use crate::skill::duration;

pub(super) const MAX_NAME: usize = 128;
const MAX_KEY_PARTS: usize = 16;

fn starts_name(letter: char) -> bool {
    letter.is_alphabetic() || letter == '_'
}

fn key_from(text: &str) -> Option<Key> {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    let fits = text.len() <= MAX_NAME && text.split('.').count() <= MAX_KEY_PARTS;
    (fits && text.starts_with(starts_name) && text.split('.').all(is_part))
        .then(|| Key(text.split('.').map(String::from).collect()))
}

fn needs_key() -> String {
    format!(
        "needs a key, such as `$page` or `$user.name`, of at most {MAX_NAME} bytes and {MAX_KEY_PARTS} parts"
    )
}

pub(super) fn key(yaml: &Yaml) -> Result<Key, String> {
    yaml.text()
        .and_then(|text| key_from(text.strip_prefix('$').unwrap_or(text)))
        .ok_or_else(needs_key)
}

pub(super) fn keys(yaml: &Yaml) -> Result<Vec<Key>, String> {
    match &yaml.data {
        Data::List(items) => items.iter().map(key).collect(),
        _ => Ok(vec![key(yaml)?]),
    }
}

pub(super) fn item(yaml: &Yaml) -> Result<String, String> {
    let key = key(yaml).ok().filter(|key| key.0.len() == 1);
    key.map(|key| key.to_string()).ok_or_else(|| "needs a name for the item, such as `url`".into())
}

pub(super) fn id(yaml: &Yaml) -> Result<String, String> {
    let is_legal =
        |text: &&str| text.len() <= MAX_NAME && jianmu_rules::spelling::is_path_name(text);
    yaml.text().filter(is_legal).map(String::from).ok_or_else(|| {
        format!("is part of a path, so it needs a text of 1 to {MAX_NAME} bytes with no `/`, `#`, `[`, `]` or control character")
    })
}

pub(super) fn version(yaml: &Yaml) -> Result<(), String> {
    match count(yaml) {
        Ok(1) => Ok(()),
        Ok(later @ 2..) => Err(format!(
            "is {later}, and this jianmu reads only version 1; the skill needs a newer jianmu"
        )),
        _ => Err("must be the number 1".into()),
    }
}

pub(super) fn count(yaml: &Yaml) -> Result<u64, String> {
    yaml.scalar().and_then(Value::as_u64).ok_or_else(|| "needs a whole number, such as 3".into())
}

pub(super) fn limit(yaml: &Yaml) -> Result<u64, String> {
    count(yaml)
        .ok()
        .filter(|limit| *limit > 0)
        .ok_or_else(|| "needs a whole number, at least 1".into())
}

pub(super) fn flag(yaml: &Yaml) -> Result<bool, String> {
    yaml.scalar().and_then(Value::as_bool).ok_or_else(|| "needs `true` or `false`".into())
}

pub(super) fn duration(yaml: &Yaml) -> Result<Duration, String> {
    yaml.scalar()
        .and_then(duration::parse)
        .ok_or_else(|| format!("needs a duration: {}", duration::FORMS))
}

/// The text after the `$`, if `text` is meant as a key. `${page}` is meant as one, and `$5` is not.
fn reference(text: &str) -> Option<&str> {
    text.strip_prefix('$')
        .filter(|rest| rest.starts_with(|first| starts_name(first) || first == '{'))
}

/// Reads a port's value: a `$key` or a constant.
pub(super) fn source(yaml: &Yaml) -> Result<PortSource, String> {
    match yaml.text().and_then(reference) {
        Some(text) => key_from(text).map(PortSource::Key).ok_or_else(|| {
            format!("starts with `$`, so it {}; for a text, start with `$$`", needs_key())
        }),
        None => constant(yaml).map(PortSource::Constant),
    }
}

fn constant(yaml: &Yaml) -> Result<Value, String> {
    match &yaml.data {
        Data::Scalar(Value::String(text)) if reference(text).is_some() => Err(format!(
            "has `{text:.40}` inside a list or map, which is a constant and reads no key; give the key a port of its own, or start with `$$` for a text"
        )),
        Data::Scalar(Value::String(text)) if text.starts_with("$$") => Ok(text[1..].into()),
        Data::Scalar(value) => Ok(value.clone()),
        Data::List(items) => items.iter().map(constant).collect(),
        Data::Map(entries) => {
            entries.iter().map(|entry| Ok((entry.name.clone(), constant(&entry.value)?))).collect()
        }
    }
}

/// Reads the value of an `is` or `is_not`, as text. A `match` compares its cases in the same way.
pub(super) fn compared(yaml: &Yaml) -> Result<String, String> {
    match source(yaml)? {
        PortSource::Constant(value) if yaml.scalar().is_some() && !value.is_null() => Ok(crate::tool::text_of(&value)),
        _ => Err("needs a text, a number, `true` or `false`; to compare two keys, or to test for an absent one, use a node or `has`".into()),
    }
}

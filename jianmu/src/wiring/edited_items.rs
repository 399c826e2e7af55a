//! Knowing the items of a list again after the tree has changed the list in place, or a deploy has changed their type.
//!
//! An item is an earlier item of the same value. Failing that, it is an earlier item that is gone, if the two have the same
//! values in other fields. In a list that is changed in place, it is enough that they share a field that no other earlier
//! item had, such as an id. If it has also lost such a field, and has no field `id`, the match is only a guess.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::core::digest::{digest_after, digest_value};
use crate::core::layout::Layout;

/// How the items of a list can change and still be the same work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListChanges {
    /// Only their type can change, and only a resume comes to the list again.
    ByDeploy,
    /// Another attempt may also have another list.
    Replaced,
    /// The tree also changes them.
    InPlace,
    /// The same, and a node before the `for_each` has just had its turn to add the same items again.
    InPlaceBeforeEntry,
}

/// One item, as an attempt has seen it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SeenItem {
    pub identity: u64,
    /// A digest of its value.
    pub value: u64,
    /// A digest of each field that could say which item it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// A digest of its field `id`, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(default, skip_serializing_if = "Origin::is_first")]
    pub origin: Origin,
}

/// How an item has come into its list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    /// The first attempt had it.
    #[default]
    First,
    Added,
    /// The tree has added it, and the list already had an equal item.
    Copied,
}

impl Origin {
    fn is_first(&self) -> bool {
        *self == Self::First
    }
}

/// The digests of the fields of a struct or a tuple, each with its name. A flag tells no items apart.
pub(super) fn fields_of(item: &Value) -> Vec<u64> {
    fn collect(value: &Value, path: u64, fields: &mut Vec<u64>) {
        let below = |name: &[u8]| digest_after(path, name);
        match value {
            Value::Object(inner) => {
                inner.iter().for_each(|(name, it)| collect(it, below(name.as_bytes()), fields))
            }
            Value::Array(inner) => (0_u64..)
                .zip(inner)
                .for_each(|(index, it)| collect(it, below(&index.to_le_bytes()), fields)),
            Value::Null | Value::Bool(_) => {}
            plain => fields.push(below(&digest_value(plain).to_le_bytes())),
        }
    }
    let mut fields = Vec::new();
    collect(item, 1, &mut fields);
    fields
}

/// Gives each of the `present` items the identity of the `earlier` item that it is. Returns the identities that are guesses.
pub(super) fn inherit_identities(
    earlier: &[SeenItem],
    present: &mut [SeenItem],
    changes: ListChanges,
) -> BTreeSet<u64> {
    let mut unmatched = BTreeMap::<u64, VecDeque<u64>>::new();
    for item in earlier {
        unmatched.entry(item.value).or_default().push_back(item.identity);
    }
    let mut counts = BTreeMap::<u64, usize>::new();
    present.iter().for_each(|item| *counts.entry(item.value).or_default() += 1);
    let mut gone = BTreeMap::new();
    for (value, identities) in &mut unmatched {
        let missing = identities.len().saturating_sub(counts.get(value).copied().unwrap_or(0));
        let missing = match changes {
            // Of equal items, the first ones were done first, so those are the ones that have been changed or removed.
            ListChanges::InPlace | ListChanges::InPlaceBeforeEntry => 0..missing,
            ListChanges::ByDeploy | ListChanges::Replaced => {
                identities.len() - missing..identities.len()
            }
        };
        gone.insert(*value, VecDeque::from_iter(identities.drain(missing)));
    }

    let owners = owners_of_fields(earlier);
    let mut layouts =
        VecDeque::from_iter(earlier.iter().filter_map(|it| Some((it.value, it.layout.as_ref()?))));
    let earlier_names = BTreeSet::from_iter(layouts.iter().map(|(_, layout)| layout.names));
    let mut taken = BTreeSet::from_iter(earlier.iter().map(|item| item.identity));
    let by_value = BTreeMap::from_iter(earlier.iter().map(|item| (item.value, item)));
    let mut by_fields = BTreeMap::<&[u64], BTreeSet<u64>>::new();
    for item in earlier.iter().filter(|item| !item.fields.is_empty()) {
        by_fields.entry(&item.fields).or_default().insert(item.value);
    }
    let mut guessed = BTreeSet::new();
    for item in present {
        let same = unmatched.get_mut(&item.value).and_then(VecDeque::pop_front);
        let same = same.or_else(|| {
            let own = item.layout.as_ref().filter(|it| !earlier_names.contains(&it.names))?;
            let is_same = |(value, layout): &(u64, &Layout)| {
                own.may_be_same_value(layout) && gone.get(value).is_some_and(|it| !it.is_empty())
            };
            let (value, _) = layouts.remove(layouts.iter().position(is_same)?)?;
            gone.get_mut(&value)?.pop_front()
        });
        // Only its flags have changed.
        let same = same.or_else(|| {
            let mut values = by_fields.get(&item.fields[..])?.iter();
            values.find_map(|value| gone.get_mut(value)?.pop_front())
        });
        let known = same.or_else(|| {
            let mut votes = BTreeMap::<u64, usize>::new();
            for owner in item.fields.iter().filter_map(|field| *owners.get(field)?) {
                *votes.entry(owner).or_default() += 1;
            }
            votes.retain(|value, _| gone.get(value).is_some_and(|it| !it.is_empty()));
            votes.retain(|value, _| by_value[value].id.is_none_or(|id| Some(id) == item.id));
            let (value, shared) = votes.into_iter().max_by_key(|(_, count)| *count)?;
            let identity = gone.get_mut(&value)?.pop_front()?;
            let is_own = |field: &&u64| owners.get(field).is_some_and(Option::is_some);
            let old = by_value[&value];
            if old.id.is_none() && shared < old.fields.iter().filter(is_own).count() {
                guessed.insert(identity);
            }
            Some(identity)
        });
        match known {
            Some(identity) => item.identity = identity,
            None => {
                while !taken.insert(item.identity) {
                    item.identity = digest_after(item.identity, b"another");
                }
            }
        }
    }
    guessed
}

/// Sets the origin of each of the `present` items, which have inherited their identities.
pub(super) fn trace_origins(earlier: &[SeenItem], present: &mut [SeenItem], changes: ListChanges) {
    let origins = BTreeMap::from_iter(earlier.iter().map(|item| (item.identity, item.origin)));
    let values = BTreeSet::from_iter(earlier.iter().map(|item| item.value));
    let kept = present.iter().filter(|item| origins.contains_key(&item.identity)).count();
    let has_only_grown = changes == ListChanges::InPlaceBeforeEntry && kept == earlier.len();
    for item in present {
        let is_copy = has_only_grown && values.contains(&item.value);
        let new = if is_copy { Origin::Copied } else { Origin::Added };
        item.origin = origins.get(&item.identity).copied().unwrap_or(new);
    }
}

/// For each field, the value of the items that have it, unless items of several values do.
fn owners_of_fields(items: &[SeenItem]) -> BTreeMap<u64, Option<u64>> {
    let mut owners = BTreeMap::new();
    for item in items {
        for field in &item.fields {
            owners.entry(*field).or_insert(Some(item.value)).take_if(|owner| *owner != item.value);
        }
    }
    owners
}

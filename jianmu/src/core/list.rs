//! A list whose stored step costs what was added, however long it is.

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::encoding::growth::Edition;

/// A list for a large key that mostly grows. It is a `Vec` that knows when items have only been appended, so
/// that a commit encodes only the new items.
///
/// [`push`](Self::push) and `extend` keep that knowledge. After any other change, the next commit encodes all items.
/// It has every method of `Vec`, and is stored as one is, so a key can change from either type to the other.
///
/// An async node works on a copy of its keys, so it still clones each item. A sync node clones none.
///
/// ```
/// use jianmu::List;
/// use jianmu::prelude::*;
///
/// #[derive(State, Default)]
/// struct Crawl { seen: List<String> }
///
/// #[node]
/// fn note(seen: &mut List<String>, url: &str) { seen.push(url.to_owned()) }
///
/// let mut runner = Runner::new(tree! { <Crawl> note(&mut seen, url = "a") }, Crawl::default());
/// runner.tick();
/// assert_eq!(runner.state().seen[0], "a");
/// ```
pub struct List<T> {
    items: Vec<T>,
    edition: Edition,
}

impl<T> List<T> {
    /// An empty list.
    pub const fn new() -> Self {
        Self { items: Vec::new(), edition: Edition::new() }
    }

    /// Adds an item at the end.
    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }
}

impl<T: Clone> List<T> {
    /// Makes it a copy of `source`, whose first `shared` items it has already.
    pub(crate) fn catch_up(&mut self, source: &Self, shared: usize) {
        let items = self.deref_mut();
        items.truncate(shared);
        items.extend_from_slice(&source[shared..]);
        self.edition = source.edition.of_copy(source.len());
    }
}

impl<T> Extend<T> for List<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.items.extend(items);
    }
}

impl<T> Deref for List<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.items
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        self.edition = Edition::new();
        &mut self.items
    }
}

/// So a port of the type `&[T]` takes it.
impl<T> Borrow<[T]> for List<T> {
    fn borrow(&self) -> &[T] {
        &self.items
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> Clone for List<T> {
    fn clone(&self) -> Self {
        Self { items: self.items.clone(), edition: self.edition.of_copy(self.len()) }
    }

    fn clone_from(&mut self, source: &Self) {
        self.deref_mut().clone_from(source);
        self.edition = source.edition.of_copy(source.len());
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.fmt(f)
    }
}

impl<T: PartialEq> PartialEq for List<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<T: Eq> Eq for List<T> {}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, edition: Edition::new() }
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T> IntoIterator for List<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

impl<T: Serialize> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.edition.serialize(&self.items, serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}

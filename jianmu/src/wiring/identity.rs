//! Digests of a node's inputs and of a `for_each`'s items, for whatever traits their types have.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use serde::Serialize;
use serde_json::Value;

use crate::core::digest::{digest_after, digest_debug, digest_hash, digest_identity, digest_value};

/// A value that may be absent. The inherent method applies if it is `Serialize`, then [`ByHash`]'s, and then
/// [`NoDigest`]'s.
pub struct Digestible<'a, T: ?Sized>(pub Option<&'a T>);

impl<T: Serialize + ?Sized> Digestible<'_, T> {
    /// A digest that is the same in every process.
    pub fn __digest(self) -> Option<u64> {
        Some(digest_value(&self.0))
    }

    /// A digest that is also the same in a release that has added an empty field.
    pub fn __identity(self) -> Option<u64> {
        Some(digest_identity(&self.0))
    }

    /// Its fields, as JSON.
    pub fn __fields(self) -> Option<Value> {
        Some(serde_json::to_value(self.0).unwrap_or_default())
    }
}

/// The first fallback of [`Digestible`].
pub trait ByHash: Sized {
    /// A digest by `Hash`.
    fn __digest(self) -> Option<u64>;

    /// The same.
    fn __identity(self) -> Option<u64> {
        self.__digest()
    }
}

impl<T: Hash + ?Sized> ByHash for Digestible<'_, T> {
    fn __digest(self) -> Option<u64> {
        Some(digest_hash(&self.0))
    }
}

/// The last fallback of [`Digestible`], [`Printable`] and [`Displayable`].
pub trait NoDigest {
    /// Nothing: the value cannot be compared.
    fn __digest(&self) -> Option<u64> {
        None
    }

    /// The same.
    fn __identity(&self) -> Option<u64> {
        None
    }

    /// Nothing: the value shows no fields.
    fn __fields(&self) -> Option<Value> {
        None
    }
}

impl<T: ?Sized> NoDigest for Digestible<'_, T> {}

/// An item that is neither `Serialize` nor `Hash`. A port is never known by its `Debug` text, since that of a
/// client or a pool changes by itself.
pub struct Printable<'a, T>(pub &'a T);

impl<T: Debug> Printable<'_, T> {
    /// A digest of its `Debug` text.
    pub fn __digest(self) -> Option<u64> {
        digest_debug(self.0)
    }
}

impl<T> NoDigest for Printable<'_, T> {}

/// A value that may be absent, and whose generic type shows only that it is `Display`.
pub struct Displayable<'a, T: ?Sized>(pub Option<&'a T>);

impl<T: Display + ?Sized> Displayable<'_, T> {
    /// A digest of its text.
    pub fn __identity(self) -> Option<u64> {
        self.0.map_or(Some(0), |value| digest_debug(&format_args!("{value}")))
    }
}

impl<T: ?Sized> NoDigest for Displayable<'_, T> {}

/// What each item of a `for_each` is known by: its value, and the number of equal items before it.
#[derive(Debug, Default)]
pub(super) struct Identities {
    /// Whether the body can have effects. If not, there are no identities.
    pub(super) are_needed: bool,
    /// Each identity, with the index of its item.
    items: Vec<(u64, usize)>,
}

impl Identities {
    /// Reads those of `count` items, given the `digest` of the value at each index.
    #[inline]
    pub(super) fn read(&mut self, count: usize, digest: impl Fn(usize) -> Option<u64>) {
        if self.are_needed {
            self.items.clear();
            self.items.extend((0..count).map(|index| (digest(index).unwrap_or_default(), index)));
            self.number_equal_items();
        }
    }

    fn number_equal_items(&mut self) {
        self.items.sort_unstable();
        for equal in self.items.chunk_by_mut(|one, other| one.0 == other.0) {
            for (before, (identity, _)) in (0_u64..).zip(equal) {
                *identity = digest_after(*identity, &before.to_le_bytes());
            }
        }
        self.items.sort_unstable_by_key(|(_, index)| *index);
    }

    /// Takes other `identities`, which are in the order of the list.
    pub(super) fn replace(&mut self, identities: impl Iterator<Item = u64>) {
        self.items.iter_mut().zip(identities).for_each(|((old, _), new)| *old = new);
    }

    /// All of them, in the order of the list.
    pub(super) fn all(&self) -> impl Iterator<Item = u64> {
        self.items.iter().map(|(identity, _)| *identity)
    }

    /// An item past the end of a list that has shrunk is known by its index.
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<u64> {
        self.are_needed
            .then(|| self.items.get(index).map_or(index as u64, |(identity, _)| *identity))
    }
}

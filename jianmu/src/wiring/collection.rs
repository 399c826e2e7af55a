//! A key that a `for_each` goes through. A [`List`] can be read in place, and any other collection is copied on entry.
//!
//! The inherent methods apply to lists and to the hash collections, and [`AnyCollection`]'s to the rest.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::list::{List, Snapshot};
use crate::core::digest::digest_hash;
use crate::core::failure::Reason;
use crate::tree::inline::Stop;

/// The value of such a key.
pub struct Collection<'a, C: ?Sized>(pub &'a C);

#[allow(missing_docs)]
impl<'a, C: List + ?Sized> Collection<'a, C> {
    #[inline]
    pub fn __take(self, snapshot: &mut Snapshot<C::Item>) {
        snapshot.take(self.0);
    }

    #[inline]
    pub fn __item(
        self,
        (snapshot, index): (&Snapshot<C::Item>, usize),
        key: &'static str,
    ) -> Result<&'a C::Item, Stop> {
        snapshot.unchanged(self.0, index, key)
    }
}

// The order of a hash collection differs from process to process, so its items are given one that does not.
#[allow(missing_docs)]
impl<T: Clone + Hash, H> Collection<'_, HashSet<T, H>> {
    pub fn __take(self, snapshot: &mut Snapshot<T>) {
        snapshot.take_copies(self.0, |items| items.sort_unstable_by_key(digest_hash));
    }
}

#[allow(missing_docs)]
impl<K: Clone + Hash, V: Clone, H> Collection<'_, HashMap<K, V, H>> {
    pub fn __take(self, snapshot: &mut Snapshot<(K, V)>) {
        snapshot
            .take_copies(self.0, |items| items.sort_unstable_by_key(|(key, _)| digest_hash(key)));
    }
}

/// An item as a collection lends it.
pub trait LentItem {
    /// The type of a copy.
    type Owned;

    /// Puts a copy at `index`, which is at most the length of `copies`. The buffers that are there are reused.
    fn copy_to(self, index: usize, copies: &mut Vec<Self::Owned>);
}

impl<T: Clone> LentItem for &T {
    type Owned = T;

    fn copy_to(self, index: usize, copies: &mut Vec<T>) {
        match copies.get_mut(index) {
            Some(copy) => copy.clone_from(self),
            None => copies.push(self.clone()),
        }
    }
}

impl<K: Clone, V: Clone> LentItem for (&K, &V) {
    type Owned = (K, V);

    fn copy_to(self, index: usize, copies: &mut Vec<(K, V)>) {
        match copies.get_mut(index) {
            Some((key, value)) => {
                key.clone_from(self.0);
                value.clone_from(self.1);
            }
            None => copies.push((self.0.clone(), self.1.clone())),
        }
    }
}

/// A collection that is no list.
#[diagnostic::on_unimplemented(
    message = "`for_each` needs a collection, and this key is `{Self}`",
    label = "expected a list, or a set or a map whose items are `Clone`"
)]
pub trait Iterable<'a> {
    /// The type of a copy of an item.
    type Item;

    /// Copies all its items.
    fn copy_to(&'a self, snapshot: &mut Snapshot<Self::Item>);
}

#[diagnostic::do_not_recommend]
impl<'a, C: ?Sized + 'a> Iterable<'a> for C
where
    &'a C: IntoIterator<Item: LentItem>,
{
    type Item = <<&'a C as IntoIterator>::Item as LentItem>::Owned;

    fn copy_to(&'a self, snapshot: &mut Snapshot<Self::Item>) {
        snapshot.take_copies(self, |_| {});
    }
}

/// The fallback of [`Collection`].
pub trait AnyCollection<'a, C: ?Sized>: Sized {
    /// Copies the items to `snapshot`.
    fn __take(self, snapshot: &mut Snapshot<C::Item>)
    where
        C: Iterable<'a>;

    /// Only an item that has no copy is asked for, and that is one which the collection has lost in a resume.
    fn __item<I>(self, _: (&Snapshot<I>, usize), key: &'static str) -> Result<&'a I, Stop> {
        Err(Stop::Failed(Reason::ListChanged(key)))
    }
}

impl<'a, C: ?Sized> AnyCollection<'a, C> for Collection<'a, C> {
    fn __take(self, snapshot: &mut Snapshot<C::Item>)
    where
        C: Iterable<'a>,
    {
        self.0.copy_to(snapshot);
    }
}

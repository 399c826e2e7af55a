//! Telling whether a key has changed while an async node worked on a copy of it.
//!
//! A port's type need only be `Clone`, so `#[node]` finds the best way to compare it by method lookup: each
//! impl of [`Compare`] is for one reference fewer than the last, and so applies only if those before it do not.

use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;

use serde::Serialize;

use crate::core::digest::{digest_debug, digest_hash, digest_value};

/// A value whose copy can take in what was done to the original meanwhile.
pub trait Merge {
    /// Whether `now` is still `original`.
    fn is_unchanged(original: &Self, now: &Self) -> bool;

    /// Adds to this copy of `original` the changes that have made `now` of it. Says whether it could.
    fn merge(&mut self, original: &Self, now: &Self) -> bool;
}

/// How values of the type `T` are compared and merged.
pub struct Comparison<T: ?Sized> {
    /// Gives `None` if it cannot tell.
    is_equal: fn(&T, &T) -> Option<bool>,
    /// A slower look, for what the type's `PartialEq` leaves out.
    looks_same: fn(&T, &T) -> bool,
    pub(super) merge: fn(&mut T, &T, &T) -> bool,
}

impl<T: ?Sized> Comparison<T> {
    fn by(is_equal: fn(&T, &T) -> Option<bool>) -> Self {
        Self::by_both(is_equal, |_, _| true)
    }

    fn by_both(is_equal: fn(&T, &T) -> Option<bool>, looks_same: fn(&T, &T) -> bool) -> Self {
        Self { is_equal, looks_same, merge: |_, _, _| false }
    }

    /// Gives `None` if it cannot tell. It need look closely only after a write that the checks have not seen.
    pub(super) fn is_same(&self, a: &T, b: &T, looks_closely: bool) -> Option<bool> {
        if looks_closely && !(self.looks_same)(a, b) { Some(false) } else { (self.is_equal)(a, b) }
    }
}

// A value that holds NaN is not even equal to itself.
#[allow(clippy::eq_op)]
fn is_equal<T: PartialEq + ?Sized>(a: &T, b: &T) -> Option<bool> {
    if a == b { Some(true) } else { (a == a || b == b).then_some(false) }
}

fn serializes_alike<T: Serialize + ?Sized>(a: &T, b: &T) -> bool {
    digest_value(a) == digest_value(b)
}

fn prints_alike<T: Debug + ?Sized>(a: &T, b: &T) -> bool {
    digest_debug(a) == digest_debug(b)
}

/// The type `T`, to ask what it implements.
pub struct TypeOf<T: ?Sized>(pub PhantomData<T>);

impl<T: Merge + ?Sized> TypeOf<T> {
    /// Whether it is [`Merge`].
    pub const __MERGES: bool = true;
}

impl<T: crate::core::state::State> TypeOf<T> {
    /// Whether it is a state.
    pub const __IS_STATE: bool = true;
}

impl<T> TypeOf<Option<T>> {
    /// Whether it is an `Option`, under whatever alias.
    pub const __IS_OPTION: bool = true;
}

impl<T, E> TypeOf<Result<T, E>> {
    /// Whether it is a `Result`, under whatever alias.
    pub const __IS_RESULT: bool = true;
}

/// The fallbacks of the constants of [`TypeOf`].
#[allow(missing_docs)]
pub trait AnyType {
    const __MERGES: bool = false;
    const __IS_STATE: bool = false;
    const __IS_OPTION: bool = false;
    const __IS_RESULT: bool = false;
}

impl<T: ?Sized> AnyType for TypeOf<T> {}

/// Call its method on `&&&&&&&&&&TypeOf<T>`.
pub trait Compare<T: ?Sized> {
    /// The best comparison that `T` has.
    fn __comparison(self) -> Comparison<T>;
}

impl<T: Merge + ?Sized> Compare<T> for &&&&&&&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison { merge: T::merge, ..Comparison::by(|a, b| Some(T::is_unchanged(a, b))) }
    }
}

impl<T: PartialEq + Serialize + Debug + ?Sized> Compare<T> for &&&&&&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by_both(is_equal, |a, b| serializes_alike(a, b) && prints_alike(a, b))
    }
}

impl<T: PartialEq + Serialize + ?Sized> Compare<T> for &&&&&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by_both(is_equal, serializes_alike)
    }
}

impl<T: PartialEq + Debug + ?Sized> Compare<T> for &&&&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by_both(is_equal, prints_alike)
    }
}

impl<T: PartialEq + ?Sized> Compare<T> for &&&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by(is_equal)
    }
}

impl<T: Serialize + Debug + ?Sized> Compare<T> for &&&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by_both(|a, b| Some(serializes_alike(a, b)), prints_alike)
    }
}

impl<T: Serialize + ?Sized> Compare<T> for &&&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by(|a, b| Some(serializes_alike(a, b)))
    }
}

impl<T: Hash + Debug + ?Sized> Compare<T> for &&&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by_both(|a, b| Some(digest_hash(a) == digest_hash(b)), prints_alike)
    }
}

impl<T: Hash + ?Sized> Compare<T> for &&TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by(|a, b| Some(digest_hash(a) == digest_hash(b)))
    }
}

impl<T: Debug + ?Sized> Compare<T> for &TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by(|a, b| Some(digest_debug(a)? == digest_debug(b)?))
    }
}

impl<T: ?Sized> Compare<T> for TypeOf<T> {
    fn __comparison(self) -> Comparison<T> {
        Comparison::by(|_, _| None)
    }
}

impl<T: ?Sized> Clone for TypeOf<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for TypeOf<T> {}

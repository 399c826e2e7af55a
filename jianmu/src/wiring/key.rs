//! Keys: telling an `Option` key from a plain one, and reading or writing either.
//!
//! `tree!` cannot see a key's type. It calls `Key(…).__open()`, and method lookup prefers the inherent
//! method, which exists only for `Option`, to that of [`OpenPlain`].

use std::marker::PhantomData;

use super::port::{Lent, Optional, Required, Whole, markers};
use crate::core::state::Presence;

markers! {
    /// The key always has a value.
    Plain,
    /// The key is an `Option`.
    MayBeAbsent,
    /// The key is an optional port of the subtree around it.
    OptionalPort,
}

/// A key of unknown kind.
pub struct Key<'a, K: ?Sized>(pub Lent<'a, K>);

impl<'a, T> Key<'a, Option<T>> {
    /// An `Option` key.
    #[inline(always)]
    pub fn __open(self) -> Slot<'a, MayBeAbsent, Option<T>> {
        Slot::new(self.0)
    }
}

/// Opens any key that is not an `Option`.
pub trait OpenPlain<'a, K: ?Sized> {
    /// A plain key.
    fn __open(self) -> Slot<'a, Plain, K>;
}

impl<'a, K: ?Sized> OpenPlain<'a, K> for Key<'a, K> {
    #[inline(always)]
    fn __open(self) -> Slot<'a, Plain, K> {
        Slot::new(self.0)
    }
}

/// A key of kind `G`, stored as a `K`.
pub struct Slot<'a, G, K: ?Sized> {
    lent: Lent<'a, K>,
    kind: PhantomData<G>,
}

impl<'a, G, K: ?Sized> Slot<'a, G, K> {
    /// A key whose kind the macro knows.
    #[inline(always)]
    pub fn new(lent: Lent<'a, K>) -> Self {
        Self { lent, kind: PhantomData }
    }

    /// Does nothing: this one is open.
    #[inline(always)]
    pub fn __open(self) -> Self {
        self
    }

    /// The key's kind.
    #[inline(always)]
    pub fn kind(&self) -> PhantomData<G> {
        PhantomData
    }

    /// The key's value, less its `Option`.
    #[inline(always)]
    pub fn value(self) -> Lent<'a, G::Value>
    where
        G: Gives<K, Required>,
    {
        G::give(self.lent)
    }

    /// Whether the key has a value.
    pub fn presence(self) -> Presence
    where
        G: Kind + Gives<K, Required>,
    {
        match self.value().get() {
            _ if !G::IS_OPTION => Presence::Plain,
            Some(_) => Presence::Set,
            None => Presence::Absent,
        }
    }

    /// The key as a port with this need sees it.
    #[inline(always)]
    pub fn value_for<N>(self, _: PhantomData<N>) -> Lent<'a, G::Value>
    where
        G: Gives<K, N>,
    {
        G::give(self.lent)
    }

    /// Writes the key, and says whether it could.
    #[inline(always)]
    pub fn put(self, value: G::Value) -> bool
    where
        G: Takes<K>,
    {
        self.lent.get_mut().map(|key| G::put(key, value)).is_some()
    }
}

/// What a kind of key, stored as a `K`, gives a port with need `N`.
pub trait Gives<K: ?Sized, N> {
    /// The type that the port sees.
    type Value: ?Sized;

    /// Converts the borrow.
    fn give(key: Lent<'_, K>) -> Lent<'_, Self::Value>;
}

macro_rules! gives_as_stored {
    ($($kind:ty => $need:ty),*) => {$(
        impl<K: ?Sized> Gives<K, $need> for $kind {
            type Value = K;

            #[inline(always)]
            fn give(key: Lent<'_, K>) -> Lent<'_, K> {
                key
            }
        }
    )*};
}

gives_as_stored!(Plain => Required, Plain => Optional, Plain => Whole, MayBeAbsent => Whole);
gives_as_stored!(OptionalPort => Required, OptionalPort => Optional, OptionalPort => Whole);

macro_rules! gives_contents {
    ($($need:ty),*) => {$(
        impl<T> Gives<Option<T>, $need> for MayBeAbsent {
            type Value = T;

            #[inline(always)]
            fn give(key: Lent<'_, Option<T>>) -> Lent<'_, T> {
                match key {
                    Lent::Shared(Some(value)) => Lent::Shared(value),
                    Lent::Exclusive(Some(value)) => Lent::Exclusive(value),
                    _ => Lent::Absent,
                }
            }
        }
    )*};
}

gives_contents!(Required, Optional);

/// What can be written to a kind of key that is stored as a `K`.
pub trait Takes<K: ?Sized> {
    /// The type of the value.
    type Value;

    /// Writes it.
    fn put(key: &mut K, value: Self::Value);
}

impl<T> Takes<Option<T>> for MayBeAbsent {
    type Value = T;

    #[inline(always)]
    fn put(key: &mut Option<T>, value: T) {
        *key = Some(value);
    }
}

macro_rules! takes_as_stored {
    ($($kind:ty),*) => {$(
        impl<K> Takes<K> for $kind {
            type Value = K;

            #[inline(always)]
            fn put(key: &mut K, value: K) {
                *key = value;
            }
        }
    )*};
}

takes_as_stored!(Plain, OptionalPort);

/// A kind of key that may be used in a place that is `SOUND` for an `Option` key, or is not.
pub trait Usable<const SOUND: bool> {}

impl<const SOUND: bool> Usable<SOUND> for Plain {}
impl Usable<true> for MayBeAbsent {}
impl Usable<true> for OptionalPort {}

/// A kind of key.
pub trait Kind {
    /// Whether it is an `Option`.
    const IS_OPTION: bool = false;
}

impl Kind for Plain {}

impl Kind for MayBeAbsent {
    const IS_OPTION: bool = true;
}

/// Whether the key that a function opens is an `Option`. The function is not called.
pub const fn is_option<T: ?Sized, G: Kind>(_open: fn(&T) -> Option<PhantomData<G>>) -> bool {
    G::IS_OPTION
}

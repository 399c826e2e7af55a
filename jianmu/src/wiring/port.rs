//! Ports as types, and the sockets through which keys are lent to them for one tick.

use std::borrow::{Borrow, BorrowMut};
use std::marker::PhantomData;

/// A key's value, borrowed for one tick.
#[derive(Debug)]
pub enum Lent<'a, T: ?Sized> {
    /// It has none.
    Absent,
    /// To read.
    Shared(&'a T),
    /// To read and write.
    Exclusive(&'a mut T),
}

impl<'a, T: ?Sized> Lent<'a, T> {
    /// Lends `value` to read, if there is one.
    #[inline(always)]
    pub fn of(value: Option<&'a T>) -> Self {
        value.map_or(Self::Absent, Self::Shared)
    }

    /// The value, to read.
    #[inline(always)]
    pub fn get(self) -> Option<&'a T> {
        match self {
            Self::Absent => None,
            Self::Shared(value) => Some(value),
            Self::Exclusive(value) => Some(value),
        }
    }

    /// The value, to write.
    #[inline(always)]
    pub fn get_mut(self) -> Option<&'a mut T> {
        match self {
            Self::Exclusive(value) => Some(value),
            _ => None,
        }
    }

    /// Lends it on, to read.
    #[inline(always)]
    pub fn share(&self) -> Lent<'_, T> {
        match self {
            Self::Absent => Lent::Absent,
            Self::Shared(value) => Lent::Shared(value),
            Self::Exclusive(value) => Lent::Shared(value),
        }
    }

    /// Lends it on, to write.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Lent<'_, T> {
        match self {
            Self::Exclusive(value) => Lent::Exclusive(value),
            other => other.share(),
        }
    }
}

/// Declares unit structs that only ever stand in types.
macro_rules! markers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
    )*};
}
pub(super) use markers;

markers! {
    /// The port is `&T`.
    Read,
    /// The port is `&mut T`.
    Write,
    /// The port is `T`.
    Own,
    /// The port needs a value.
    Required,
    /// The port is an `Option` of its access.
    Optional,
    /// The port is a reference to an `Option`, and sees the key as it is stored.
    Whole,
    /// The key must have the port's very type.
    SameType,
    /// The key must borrow as the port's type.
    Borrowed,
    /// The key must borrow mutably as the port's type.
    BorrowedMut,
}

/// Whether a port writes.
pub trait Access: 'static {
    /// True for `&mut`.
    const WRITES: bool = false;
}

impl Access for Read {}
impl Access for Own {}
impl Access for Write {
    const WRITES: bool = true;
}

/// What a port does about an absent key.
pub trait Need: 'static {
    /// True unless it accepts having no value.
    const REQUIRED: bool = true;
}

impl Need for Required {}

impl Need for Whole {}

impl Need for Optional {
    const REQUIRED: bool = false;
}

/// The need of a reference to a type, which is an `Option` by another name if `IS_OPTION`.
pub type WholeIf<const IS_OPTION: bool> = <() as NeedOf<IS_OPTION>>::Need;

/// Chooses for [`WholeIf`].
pub trait NeedOf<const IS_OPTION: bool> {
    /// The choice.
    type Need: Need;
}

impl NeedOf<true> for () {
    type Need = Whole;
}

impl NeedOf<false> for () {
    type Need = Required;
}

/// How a key of type `K` is lent to a port of type `T`.
pub trait Fit<K: ?Sized, T: ?Sized> {
    /// Converts the borrow.
    fn fit(key: Lent<'_, K>) -> Lent<'_, T>;
}

impl<T: ?Sized> Fit<T, T> for SameType {
    #[inline(always)]
    fn fit(key: Lent<'_, T>) -> Lent<'_, T> {
        key
    }
}

impl<K: Borrow<T> + ?Sized, T: ?Sized> Fit<K, T> for Borrowed {
    #[inline(always)]
    fn fit(key: Lent<'_, K>) -> Lent<'_, T> {
        key.get().map_or(Lent::Absent, |key| Lent::Shared(key.borrow()))
    }
}

impl<K: BorrowMut<T> + ?Sized, T: ?Sized> Fit<K, T> for BorrowedMut {
    #[inline(always)]
    fn fit(key: Lent<'_, K>) -> Lent<'_, T> {
        key.get_mut().map_or(Lent::Absent, |key| Lent::Exclusive(key.borrow_mut()))
    }
}

/// A port with access `A`, need `N`, fit `F` and type `T`.
pub struct Port<A, N, F, T: ?Sized>(PhantomData<(A, N, F)>, PhantomData<T>);

/// A port for one tick. It starts absent.
pub struct Socket<'a, N, F, T: ?Sized> {
    /// What has been lent to it.
    pub lent: Lent<'a, T>,
    kind: PhantomData<(N, F)>,
}

impl<'a, N: Need, F, T: ?Sized> Socket<'a, N, F, T> {
    /// The argument of a `&T` port.
    #[inline(always)]
    pub fn get(self) -> Option<&'a T> {
        self.lent.get()
    }

    /// The argument of a `&mut T` port.
    #[inline(always)]
    pub fn get_mut(self) -> Option<&'a mut T> {
        self.lent.get_mut()
    }

    /// The argument of a `T` port.
    #[inline(always)]
    pub fn own(self) -> Option<T>
    where
        T: Clone,
    {
        self.lent.get().cloned()
    }

    /// The port's need.
    #[inline(always)]
    pub fn need(&self) -> PhantomData<N> {
        PhantomData
    }
}

/// A node's ports, as nested pairs that end in `()`.
pub trait Ports: 'static {
    /// A socket for each, in the same shape.
    type Sockets<'a>;
    /// Whether any is `&mut`.
    const WRITES: bool;

    /// Sockets with nothing lent to them.
    fn sockets<'a>() -> Self::Sockets<'a>;

    /// The position of the first required port that has no value.
    fn first_absent(sockets: &Self::Sockets<'_>) -> Option<usize>;

    /// Lends the same values for a shorter time.
    fn shorten<'short, 'long: 'short>(sockets: Self::Sockets<'long>) -> Self::Sockets<'short>;
}

impl Ports for () {
    type Sockets<'a> = ();
    const WRITES: bool = false;

    #[inline(always)]
    fn sockets<'a>() -> Self::Sockets<'a> {}

    #[inline(always)]
    fn first_absent((): &()) -> Option<usize> {
        None
    }

    #[inline(always)]
    fn shorten<'short, 'long: 'short>((): Self::Sockets<'long>) -> Self::Sockets<'short> {}
}

impl<A: Access, N: Need, F: 'static, T: ?Sized + 'static, Rest: Ports> Ports
    for (Port<A, N, F, T>, Rest)
{
    type Sockets<'a> = (Socket<'a, N, F, T>, Rest::Sockets<'a>);
    const WRITES: bool = A::WRITES || Rest::WRITES;

    #[inline(always)]
    fn sockets<'a>() -> Self::Sockets<'a> {
        (Socket { lent: Lent::Absent, kind: PhantomData }, Rest::sockets())
    }

    #[inline(always)]
    fn first_absent((socket, rest): &Self::Sockets<'_>) -> Option<usize> {
        match socket.lent {
            Lent::Absent if N::REQUIRED => Some(0),
            _ => Some(Rest::first_absent(rest)? + 1),
        }
    }

    #[inline(always)]
    fn shorten<'short, 'long: 'short>(
        (socket, rest): Self::Sockets<'long>,
    ) -> Self::Sockets<'short> {
        (socket, Rest::shorten(rest))
    }
}

/// The position of the first port.
#[derive(Clone, Copy, Debug)]
pub struct First;

/// The position after `I`.
#[derive(Clone, Copy, Debug)]
pub struct After<I>(pub I);

/// Nested pairs that have an element at position `I`.
pub trait Pick<I> {
    /// That element.
    type Picked;

    /// Borrows it.
    fn pick(&mut self, position: I) -> &mut Self::Picked;
}

impl<Head, Rest> Pick<First> for (Head, Rest) {
    type Picked = Head;

    #[inline(always)]
    fn pick(&mut self, _: First) -> &mut Head {
        &mut self.0
    }
}

impl<I, Head, Rest: Pick<I>> Pick<After<I>> for (Head, Rest) {
    type Picked = Rest::Picked;

    #[inline(always)]
    fn pick(&mut self, position: After<I>) -> &mut Rest::Picked {
        self.1.pick(position.0)
    }
}

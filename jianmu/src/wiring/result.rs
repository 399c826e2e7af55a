//! Reading what a function returned: `Err` and `None` fail, and the rest is a verdict or a value.
//!
//! As with keys, an inherent method that exists only for `Result` or `Option` is preferred to the
//! fallback in [`Unpeeled`]. That sees through aliases, which a macro cannot.

use std::marker::PhantomData;

use jianmu_rules::When;

use super::bounds::NodeError;
use super::port::{After, First};
use crate::core::failure::Reason;
use crate::core::status::Status;
use crate::tree::inline::Stop;

/// How a result is read: up to `Layers` wrappers come off, and `-> _` is handled by `Unused`.
///
/// The count stops at a generic parameter, which would otherwise be guessed to be an `Option`.
pub struct Shape<Layers, Unused>(PhantomData<(Layers, Unused)>);

/// No wrapper comes off.
pub type NoLayers = First;

/// What a leaf's tick came to.
pub struct Step<V, S>(Result<V, Stop>, PhantomData<S>);

impl<V, S> Step<V, S> {
    #[inline(always)]
    pub(crate) fn new(result: Result<V, Stop>) -> Self {
        Self(result, PhantomData)
    }

    /// The value, for a key.
    #[inline(always)]
    pub fn value(self) -> Result<V, Stop> {
        self.0
    }
}

impl<V, L, U: Discards<V>> Step<V, Shape<L, U>> {
    /// The value, when no key gives its type.
    #[inline(always)]
    pub fn unused_value(self) -> Result<V, Stop> {
        self.0
    }
}

impl<T, E, L, U> Step<Result<T, E>, Shape<After<L>, U>> {
    /// Fails on `Err`.
    #[inline(always)]
    pub fn peel_node_result(self) -> Step<T, Shape<L, U>>
    where
        E: NodeError,
    {
        Step::new(self.0.and_then(|result| {
            result.map_err(|error| Stop::Failed(Reason::error(error.into_boxed())))
        }))
    }
}

impl<T, L, U> Step<Option<T>, Shape<After<L>, U>> {
    /// Fails on `None`.
    #[inline(always)]
    pub fn __peel_option(self) -> Step<T, Shape<L, U>> {
        Step::new(self.0.and_then(|option| Stop::if_none(option, Reason::NoValue)))
    }
}

/// Leaves alone what is not a `Result` or an `Option`.
pub trait Unpeeled: Sized {
    /// Does nothing.
    #[inline(always)]
    fn peel_node_result(self) -> Self {
        self
    }

    /// Does nothing.
    #[inline(always)]
    fn __peel_option(self) -> Self {
        self
    }
}

impl<V, S> Unpeeled for Step<V, S> {}

/// A sync function that returns `R`. The inherent constants are for the types that can wait or fail, and
/// [`AnyReturn`]'s for the rest.
pub struct Returning<R>(PhantomData<R>);

macro_rules! returning {
    ($constant:ident = $when:ident for $(<$($generic:ident),*> $output:ty),*) => {$(
        impl<$($generic),*> Returning<$output> {
            #[allow(missing_docs)]
            pub const $constant: When = When::$when;
        }
    )*};
}

returning!(__CAN_FAIL = Always for <T, E> Result<T, E>, <T> Option<T>);
returning!(__CAN_FAIL = ByVerdict for <> bool, <> Status);
returning!(__CAN_WAIT = ByVerdict for <> Status, <> Option<Status>, <E> Result<Status, E>, <E> Result<Option<Status>, E>);

/// The fallbacks of the constants of [`Returning`].
#[allow(missing_docs)]
pub trait AnyReturn {
    const __CAN_FAIL: When = When::Never;
    const __CAN_WAIT: When = When::Never;
}

impl<R> AnyReturn for Returning<R> {}

/// Settles the type of a result that no key takes.
pub trait Discards<V> {}

/// The function's signature settles it.
pub struct AsDeclared;

impl<V> Discards<V> for AsDeclared {}

/// It is a `V`.
pub struct Assume<V>(PhantomData<V>);

impl<V> Discards<V> for Assume<V> {}

/// A result that can stand without `->`.
pub trait Verdict {
    /// What it means.
    fn verdict(self) -> Result<(), Stop>;
}

impl Verdict for () {
    #[inline(always)]
    fn verdict(self) -> Result<(), Stop> {
        Ok(())
    }
}

impl Verdict for bool {
    #[inline(always)]
    fn verdict(self) -> Result<(), Stop> {
        if self { Ok(()) } else { Err(Stop::Failed(Reason::False)) }
    }
}

impl Verdict for Status {
    #[inline(always)]
    fn verdict(self) -> Result<(), Stop> {
        match self {
            Self::Success => Ok(()),
            Self::Failure => Err(Stop::Failed(Reason::Status)),
            Self::Running => Err(Stop::Polling),
        }
    }
}

//! Telling, by type, whether a key of a state is reset or set by a signal in the middle of a run.

use std::marker::PhantomData;

use super::port::markers;

markers! {
    /// The key is reset at most once a run.
    Lasting,
    /// The key is reset before every tick.
    EachStep,
    /// The key is reset before each model call.
    EachCall,
    /// A signal can set the key before any tick.
    BySignal,
}

/// A state that resets the key whose name has this digest.
pub trait Resets<const NAME: u64> {
    /// [`EachStep`], [`EachCall`] or [`BySignal`].
    type When;
}

/// The key `NAME` of the state `S`. The inherent method applies if it is reset, and [`NeverReset`]'s if not.
pub struct ResetOf<S, const NAME: u64>(pub PhantomData<S>);

impl<S: Resets<NAME>, const NAME: u64> ResetOf<S, NAME> {
    /// When it is reset.
    #[inline(always)]
    pub fn __when(self) -> PhantomData<S::When> {
        PhantomData
    }
}

/// The fallback of [`ResetOf`].
pub trait NeverReset: Sized {
    /// It is not reset.
    #[inline(always)]
    fn __when(self) -> PhantomData<Lasting> {
        PhantomData
    }
}

impl<S, const NAME: u64> NeverReset for ResetOf<S, NAME> {}

/// A scope that suits a tree. `IN_TIME` says that the tree reads the key on the tick that writes it, and
/// `NO_PART_WAITS` that it counts on no part of the key across a wait.
pub trait Suits<const IN_TIME: bool, const NO_PART_WAITS: bool> {}

impl<const IN_TIME: bool, const NO_PART_WAITS: bool> Suits<IN_TIME, NO_PART_WAITS> for Lasting {}
impl<const IN_TIME: bool> Suits<IN_TIME, true> for EachCall {}
impl Suits<true, true> for EachStep {}
impl<const IN_TIME: bool, const NO_PART_WAITS: bool> Suits<IN_TIME, NO_PART_WAITS> for BySignal {}

/// A key that suits a tree as far as signals go. `NO_COPY` says that no node writes it back after a wait, and
/// `NO_PART_WAITS` that the tree counts on no part of it across a wait.
pub trait SuitsSignals<const NO_COPY: bool, const NO_PART_WAITS: bool> {}

impl<const NO_COPY: bool, const NO_PART_WAITS: bool> SuitsSignals<NO_COPY, NO_PART_WAITS>
    for Lasting
{
}
impl<const NO_COPY: bool, const NO_PART_WAITS: bool> SuitsSignals<NO_COPY, NO_PART_WAITS>
    for EachStep
{
}
impl<const NO_COPY: bool, const NO_PART_WAITS: bool> SuitsSignals<NO_COPY, NO_PART_WAITS>
    for EachCall
{
}
impl SuitsSignals<true, true> for BySignal {}

//! Adding our own explanation to an error that rustc gives for an unknown name.
//!
//! The generated code passes a probe to something reached through that name. If the name resolves,
//! the probe's type becomes `Found`. If not, the type is still open when `__outcome` is looked up,
//! so the inherent method is chosen, and its result fails a bound that carries our message.

use std::marker::PhantomData;

use super::key::Key;
use super::port::{Socket, markers};

markers! {
    /// The name resolved.
    Found,
    /// It did not.
    NotFound,
}

/// Learns whether a name resolved.
pub struct Probe<T>(pub PhantomData<T>);

impl Probe<NotFound> {
    /// The name did not resolve.
    #[inline(always)]
    pub fn __outcome(self) -> NotFound {
        NotFound
    }
}

/// The outcome of a probe whose name resolved.
pub trait Resolved: Sized {
    /// The name resolved.
    #[inline(always)]
    fn __outcome(self) -> Found {
        Found
    }
}

impl Resolved for Probe<Found> {}

impl<K: ?Sized> Key<'_, K> {
    /// Confirms that the key exists.
    #[inline(always)]
    pub fn confirm(self, _: &Probe<Found>) -> Self {
        self
    }
}

impl<N, F, T: ?Sized> Socket<'_, N, F, T> {
    /// Passes an outcome on only if the port exists, so that one slip gets one explanation.
    #[inline(always)]
    pub fn if_known<O>(&self, outcome: O) -> O {
        outcome
    }
}

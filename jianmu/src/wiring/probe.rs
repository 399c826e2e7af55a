//! Adding our own explanation to an error that rustc gives for an unknown name.
//!
//! The generated code passes a probe to something reached through that name. If the name resolves,
//! the probe's type becomes `Found`. If not, the type is still open when `__outcome` is looked up,
//! so the inherent method is chosen, and its result fails a bound that carries our message.

use std::marker::PhantomData;

use super::port::markers;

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

/// Comes first in a `tree!`, so that a missing derive is the first error.
#[inline(always)]
pub fn is_state<S: crate::core::state::State>() {}

/// The ports `P` of a node, once a constant has found one of them to be bound in the right way. If it has not, this
/// type is an error, and rustc says no more about the port or its key.
pub struct CheckedPorts<P, const IS_RIGHT: bool>(P);

impl<P, const IS_RIGHT: bool> CheckedPorts<P, IS_RIGHT> {
    /// Wraps them.
    #[inline(always)]
    pub fn new(ports: P) -> Self {
        Self(ports)
    }
}

impl<P, const IS_RIGHT: bool> std::ops::Deref for CheckedPorts<P, IS_RIGHT> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        &self.0
    }
}

/// Says that `Self` has a node among its associated functions. `NAME` is a digest of that function's name.
pub trait HasNode<const NAME: u64> {
    /// The node's marker struct.
    type Node;
}

/// Learns whether `T` has that node.
pub struct NodeOf<T, const NAME: u64>(PhantomData<T>);

impl<T: HasNode<NAME>, const NAME: u64> NodeOf<T, NAME> {
    /// It has.
    pub const __EXISTS: bool = true;
}

/// The fallback of [`NodeOf`].
pub trait NoNode {
    /// It has not.
    const __EXISTS: bool = false;
}

impl<T, const NAME: u64> NoNode for NodeOf<T, NAME> {}
